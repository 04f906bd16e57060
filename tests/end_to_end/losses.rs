//! A wrapped loss of every form compiles without a warning, and trains as the plain one does.

use tch::Tensor;
use tch::nn::{self, Module};
use tch_checkpoint::checkpoint;
use xtask::scratch::Scratch;

use crate::support::{BUILT, WIDTH, compare_with_plain, succeed};

const LOSSES: &str = include_str!("../../rewriter/syntax/tests/fixtures/losses.rs");

#[test]
fn each_trains_identically_in_less_memory() {
    let scratch = Scratch::new(&BUILT, include_str!("programs/each_loss.rs")).unwrap();
    scratch.write("plain.rs", LOSSES).unwrap();
    for (file, form) in [
        ("calls.rs", "--emit=calls"),
        ("attributes.rs", "--emit=attribute"),
    ] {
        scratch.write(file, LOSSES).unwrap();
        succeed(scratch.rewriter(file).unwrap().arg(form));
    }
    succeed(&mut scratch.lint_and_build().unwrap());
}

#[derive(Debug)]
struct Head(nn::Linear);

impl Module for Head {
    fn forward(&self, x: &Tensor) -> Tensor {
        x.apply(&self.0).sin().sin().sin()
    }
}

fn heads(path: &nn::Path) -> Vec<Head> {
    let head = |index: i32| Head(nn::linear(path / index, WIDTH, WIDTH, Default::default()));
    (0..3).map(head).collect()
}

#[test]
fn a_layer_that_is_called_inside_a_loss_keeps_its_type() {
    #[checkpoint]
    fn forward(heads: &[Head], x: &Tensor) -> Tensor {
        let labels = x.argmax(-1, false);
        let mut losses = Vec::new();
        for head in heads {
            losses.push(head.forward(x).cross_entropy_for_logits(&labels));
        }
        Tensor::stack(&losses, 0)
    }
    let sites = compare_with_plain(heads, |heads, x| forward(heads, &x));
    let site = sites.iter().find(|site| site.name.ends_with(".heads"));
    assert_eq!(site.unwrap().layer_type, Some("Head"));
}

/// The region once began after the model, and took in only the last call of the statement.
#[test]
fn a_marked_statement_is_one_region_from_its_model_to_its_loss() {
    #[checkpoint]
    fn up_to_the_loss(heads: &[Head], x: &Tensor) -> Tensor {
        let model = &heads[0];
        #[checkpoint]
        let loss = model.forward(x).mean(None);
        loss * 2
    }
    #[checkpoint]
    fn through_two_layers(heads: &[Head], x: &Tensor) -> Tensor {
        #[checkpoint]
        let y = x.apply(&heads[0]).apply(&heads[1]);
        y * 2
    }
    for (forward, layers) in [
        (up_to_the_loss as fn(&[Head], &Tensor) -> Tensor, 1),
        (through_two_layers, 2),
    ] {
        let sites = compare_with_plain(heads, |heads, x| forward(heads, &x));
        let bytes_of_a_result = 64 * WIDTH as usize * size_of::<f32>();
        assert!(
            sites[0].saved_bytes >= 3 * layers * bytes_of_a_result,
            "{sites:?}"
        );
    }
}

#[test]
fn a_closure_trains_as_one_region_and_the_printed_edit_gives_the_same_loss() {
    let model = include_str!("programs/language_model.rs");
    let scratch = Scratch::new(&BUILT, include_str!("programs/closure_model.rs")).unwrap();
    for file in ["plain.rs", "whole.rs"] {
        scratch.write(file, model).unwrap();
    }
    let mut rewriter = scratch.rewriter("whole.rs").unwrap();
    succeed(rewriter.args(["--whole", "--function=body"]));

    let listing = succeed(scratch.rewriter("plain.rs").unwrap().arg("--list"));
    let mut quoted = listing.split('`');
    let edit = quoted.find(|code| code.contains("linear_cross_entropy"));
    let (before_the_head, _) = model.split_once("let logits").unwrap();
    let edited = format!("{before_the_head}{}}}}}", edit.unwrap());
    scratch.write("edited.rs", &edited).unwrap();
    succeed(&mut scratch.lint_and_build().unwrap());
}
