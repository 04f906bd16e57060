//! `impl = "reentrant"`: its typed front, from the attribute to the gradients.

use std::cell::Cell;

use tch::nn::{self, Module, ModuleT};
use tch::{Device, Kind, TchError, Tensor};
use tch_checkpoint::{Shared, Tensors, checkpoint, is_recomputing, reentrant};
use xtask::scratch::Scratch;

use crate::support::{BUILT, WIDTH, compare_with_plain, fail, lock_libtorch, succeed};

#[derive(Debug)]
struct Layer {
    linear: nn::Linear,
    norm: nn::BatchNorm,
    /// How often it ran in forward, and how often in backward.
    runs: Cell<[usize; 2]>,
}

#[derive(Clone)]
struct Scale(f64);

#[derive(Tensors)]
struct Extras<T> {
    bias: T,
    #[tensors(clone)]
    scale: Scale,
}

#[derive(Tensors)]
enum Output {
    Hidden { hidden: Tensor, unused: Vec<Tensor> },
    Nothing,
}

impl Layer {
    fn forward_with(
        &self,
        x: &Tensor,
        mask: Option<&Tensor>,
        (extras, undefined): (Extras<Tensor>, Tensor),
        shape: &[i64],
        cache: Option<Tensor>,
        approximation: &str,
    ) -> Result<Output, TchError> {
        assert!(cache.is_none() && !undefined.defined());
        let Some(mask) = mask else {
            return Ok(Output::Nothing);
        };
        let hidden = (self.forward(x) * mask + extras.bias)
            .f_view(shape)?
            .gelu(approximation);
        let unused = vec![hidden.cos(), hidden.argmax(0, false)];
        Ok(Output::Hidden {
            hidden: hidden * extras.scale.0,
            unused,
        })
    }
}

impl Module for Layer {
    fn forward(&self, x: &Tensor) -> Tensor {
        let mut runs = self.runs.get();
        runs[usize::from(is_recomputing())] += 1;
        self.runs.set(runs);
        self.norm
            .forward_t(&x.apply(&self.linear), true)
            .sin()
            .dropout(0.1, true)
            .sin()
    }
}

fn layer(path: nn::Path) -> Layer {
    Layer {
        linear: nn::linear(&path / "linear", WIDTH, WIDTH, Default::default()),
        norm: nn::batch_norm1d(&path / "norm", WIDTH, Default::default()),
        runs: Cell::default(),
    }
}

fn layers(path: &nn::Path) -> Vec<Shared<Layer>> {
    (0..4)
        .map(|index| Shared::new(layer(path / index)))
        .collect()
}

#[checkpoint(impl = "reentrant")]
fn with_all_arguments(
    layers: &[Shared<Layer>],
    mut x: Tensor,
    shape: &[i64],
) -> Result<Tensor, TchError> {
    let (mask, approximation) = (x.gt(0.0), String::from("tanh"));
    for layer in layers {
        let bias = layer.lock().linear.ws.get(0).detach();
        let extras = (
            Extras {
                bias,
                scale: Scale(0.5),
            },
            Tensor::new(),
        );
        let output =
            layer
                .lock()
                .forward_with(&x, Some(&mask), extras, shape, None, &approximation)?;
        if let Output::Hidden { hidden, .. } = output {
            x = hidden;
        }
    }
    Ok(x)
}

#[test]
fn borrowed_arguments_and_derived_results_train_identically() {
    let sites = compare_with_plain(layers, |layers, x| {
        with_all_arguments(layers, x, &[-1, WIDTH]).unwrap()
    });
    assert_eq!((sites[0].layer_type, sites[0].regions), (Some("Layer"), 4));
}

#[test]
fn an_error_comes_back_as_it_would() {
    let _libtorch = lock_libtorch();
    let layers = layers(&nn::VarStore::new(Device::Cpu).root());
    let x = Tensor::randn([4, WIDTH], (Kind::Float, Device::Cpu));
    let error = with_all_arguments(&layers, x, &[3]).unwrap_err();
    assert!(
        error.to_string().contains("is invalid for input"),
        "{error}"
    );
}

#[checkpoint(impl = "reentrant", every = 2)]
fn applied(layers: &[Shared<Layer>], x: &Tensor) -> Tensor {
    let (last, others) = layers.split_last().unwrap();
    others
        .iter()
        .fold(x.detach(), |x, layer| x.apply(layer))
        .apply(last)
}

#[test]
fn only_checkpointed_layers_run_again_and_weights_behind_a_frozen_input_train() {
    let kept = Cell::new(Vec::new());
    compare_with_plain(layers, |layers, x| {
        kept.set(layers.clone());
        applied(layers, &x)
    });
    let runs: Vec<_> = kept
        .take()
        .iter()
        .map(|layer| layer.lock().runs.get())
        .collect();
    assert_eq!(runs, [[1, 0], [1, 1], [1, 0], [1, 1]]);
}

#[test]
fn by_hand_a_layer_that_is_used_twice_gets_both_gradients() {
    let new = |path: &nn::Path| Shared::new(layer(path / "shared"));
    let sites = compare_with_plain(new, |layer, x| {
        let once = |x| {
            reentrant(layer, (x, 2.0), |layer, (x, scale)| {
                layer.forward(&x) * scale
            })
        };
        once(once(x.detach()))
    });
    assert_eq!(sites[0].regions, 2);
}

#[test]
fn a_builder_loop_needs_no_handle() {
    #[checkpoint(impl = "reentrant")]
    fn build(path: &nn::Path) -> (nn::Sequential, nn::SequentialT) {
        let (mut first, mut second) = (nn::seq(), nn::seq_t());
        for index in 0..2 {
            first = first.add(layer(path / "first" / index));
            second = second.add(layer(path / "second" / index));
        }
        (first, second)
    }
    let sites = compare_with_plain(build, |(first, second), x| {
        x.apply(first).apply_t(second, true)
    });
    assert_eq!((sites[0].regions, sites[0].replayed_operators), (4, 0));
}

#[test]
fn code_that_cannot_be_owned_is_told_what_to_change() {
    let scratch = Scratch::new(&BUILT, include_str!("programs/reentrant_mistakes.rs")).unwrap();
    let errors = fail(scratch.clippy("2024").unwrap().arg("--error-format=short"));
    let errors = errors
        .lines()
        .filter_map(|line| line.split_once("main.rs:"));
    let errors: Vec<_> = errors.map(|(_, error)| error).collect();
    let expected = [
        ("33:", "`Layer` is not a `Shared` one"),
        ("34:", "cannot own `&Cache`"),
        ("35:", "cannot own `&mut"),
        ("35:", "cannot find the tensors in `&mut"),
        ("36:", "in the result `Cache`"),
        ("40:", "cannot find the tensors in `Cache`"),
    ];
    assert_eq!(errors.len(), expected.len(), "{errors:#?}");
    for (line, words) in expected {
        assert!(
            errors
                .iter()
                .any(|error| error.starts_with(line) && error.contains(words)),
            "{errors:#?}"
        );
    }
}

#[test]
fn keep_on_the_struct_is_a_compile_error() {
    let scratch = Scratch::new(&BUILT, include_str!("programs/reentrant_struct.rs")).unwrap();
    let error = fail(&mut scratch.compiler().unwrap());
    assert!(error.contains("on the struct conflict with"), "{error}");
}

#[test]
fn the_example_trains() {
    assert!(succeed(&mut BUILT.program("reentrant").unwrap()).contains("identical"));
}
