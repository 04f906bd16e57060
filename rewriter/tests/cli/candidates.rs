//! Code without a loop over layers.

use crate::project::{LIB, Project};

const NAMED_FIELDS: &str = "\
use tch::Tensor;

impl Block {
    fn forward(&self, x: &Tensor) -> Tensor {
        let x = x + self.self_attn.forward(x);
        let x = &x + self.cross_attn.forward(&x);
        &x + self.mlp.forward(&x)
    }
}

struct Net {
    down: Block,
    up: Block,
}

impl Net {
    fn forward(&self, x: &Tensor) -> Tensor {
        self.up.forward(&self.down.forward(x))
    }
}
";

#[test]
fn the_list_gives_each_candidate_its_command() {
    let listing = Project::with(NAMED_FIELDS).run("--list").exits(2);
    insta::assert_snapshot!(listing.stdout + &listing.stderr);
}

#[test]
fn whole_wraps_only_the_outermost_model() {
    let project = Project::with(NAMED_FIELDS);
    project.run("").exits(2).says("--whole --peak auto");
    project.edit("--whole --peak auto --runtime stand-in");
    let rewritten = project.read(LIB);
    let (block, net) = rewritten.split_once("impl Net").unwrap();
    assert!(!block.contains("whole!") && net.contains("whole!(Self, peak = \"auto\")"));
    project.edit("--undo");
    project.assert_untouched();
}

#[test]
fn a_star_stands_for_any_text() {
    let project = Project::with(NAMED_FIELDS);
    let sites = |flags| {
        let listing = project.run(&format!("--list --message-format json {flags}"));
        listing.exits(0).sites()
    };
    assert_eq!(sites("--modules *_attn"), ["src/lib.rs:5", "src/lib.rs:6"]);
    assert_eq!(sites("--types B*k"), ["src/lib.rs:4"]);
    project.run("--modules *_norm").exits(2).says("*_norm");
}

const NOTHING_TO_SAVE: &str = "\
use tch::{nn, Tensor};

struct Noise { rate: f64 }
impl Noise {
    fn forward_t(&self, x: &Tensor, train: bool) -> Tensor { x.dropout(self.rate, train) }
}

struct DropPath { rate: f64 }
impl DropPath {
    fn forward(&self, x: &Tensor) -> Tensor { x * x.rand_like().ge(self.rate) / self.rate }
}

struct Net { body: nn::Sequential, noise: Noise, drop: DropPath, head: nn::Linear }
impl Net {
    fn forward(&self, x: &Tensor) -> Tensor {
        let x = self.noise.forward_t(&self.body.forward(x), true);
        self.head.forward(&self.drop.forward(&x))
    }

    fn continue_text(&self, mut tokens: Tensor) -> Tensor {
        for _ in 0..9 {
            let next = self.forward(&tokens).multinomial(1, false);
            tokens = Tensor::cat(&[tokens, next], 1);
        }
        tokens
    }

    fn denoise(&self, mut x: Tensor) -> Tensor {
        let _guard = tch::no_grad_guard();
        for _ in 0..9 {
            x = self.body.forward(&x);
        }
        x
    }

    fn sample(&self, mut x: Tensor) -> Tensor {
        for _ in 0..9 {
            x = self.body.forward(&x);
        }
        x
    }

    fn accuracy(&self, x: &Tensor) -> f64 { self.body.forward(x).double_value(&[]) }
}

impl Muon {
    fn step(&mut self, weights: &[Tensor], mut momentum: Tensor) {
        for weight in weights {
            momentum = self.blend(&momentum, &weight.grad());
        }
    }

    fn total(&self, weights: &[Tensor], mut total: Tensor) -> Tensor {
        for weight in weights {
            total = self.blend(&total, &weight.grad());
        }
        total
    }
}
";

#[test]
fn only_what_can_save_memory_is_a_candidate() {
    let listing = Project::empty().pipe("- --list --message-format json", NOTHING_TO_SAVE);
    let messages = listing.messages();
    let commands: Vec<_> = messages
        .iter()
        .filter_map(|one| one["command"].as_str())
        .collect();
    assert_eq!(
        commands,
        [
            "cargo checkpoint-rewrite - --types Net",
            "cargo checkpoint-rewrite - --modules body"
        ]
    );
}
