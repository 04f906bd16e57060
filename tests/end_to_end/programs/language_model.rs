//! A language model with no method named `forward`, whose body is a closure.

use tch::Tensor;
use tch::nn::{self, Linear, ModuleT};

pub const CLASSES: i64 = 64;
const WIDTH: i64 = 32;

fn body(path: &nn::Path) -> Box<dyn ModuleT> {
    let embedding = nn::embedding(path / "embedding", CLASSES, WIDTH, Default::default());
    let up = nn::linear(path / "up", WIDTH, 4 * WIDTH, Default::default());
    let down = nn::linear(path / "down", 4 * WIDTH, WIDTH, Default::default());
    Box::new(nn::func_t(move |tokens, _| {
        let x = tokens.apply(&embedding);
        x.apply(&up).gelu("none").sin().sin().sin().apply(&down)
    }))
}

pub struct Model {
    body: Box<dyn ModuleT>,
    head: Linear,
}

impl Model {
    pub fn new(path: &nn::Path) -> Self {
        let head = nn::linear(path / "head", WIDTH, CLASSES, Default::default());
        let body = body(path);
        Self { body, head }
    }

    pub fn loss(&self, tokens: &Tensor, next: &Tensor) -> Tensor {
        let states = self.body.forward_t(tokens, true);
        let logits = states.apply(&self.head).view([-1, CLASSES]);
        logits.cross_entropy_for_logits(&next.view(-1))
    }
}
