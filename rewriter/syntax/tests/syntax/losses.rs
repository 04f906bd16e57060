//! A loss as a site, beside each way of choosing the others.

use tch_checkpoint_syntax::snapshot::expand;
use tch_checkpoint_syntax::source::{Emit, Job, undo};

use crate::{LOSSES, job, rewrite};

const LOSS: &str = "logits.view([-1, 9]).cross_entropy_for_logits(y)";

const MODEL: &str = "\
impl Model {
    fn forward(&self, mut x: Tensor, y: &Tensor) -> Tensor {
        for layer in &self.layers {
            x = layer.forward(&x);
        }
        let logits = self.head.forward(&x);
        logits.view([-1, 9]).cross_entropy_for_logits(y)
    }
}
";

fn with_wrapped_loss(text: &str) -> String {
    text.replace(LOSS, &format!("tch_checkpoint::cross_entropy!({LOSS})"))
}

fn at_line(line: usize) -> Job {
    Job {
        lines: vec![line],
        ..Job::default()
    }
}

#[test]
fn every_loss_is_undone_and_updated() {
    for emit in [Emit::Calls, Emit::Attribute] {
        let first = rewrite(
            LOSSES,
            &Job {
                emit,
                ..job("every = 2")
            },
        )
        .text;
        assert_ne!(first, LOSSES);
        assert_eq!(undo(&first).unwrap(), LOSSES);
        let update = job("first = 3");
        assert_eq!(rewrite(&first, &update).text, rewrite(LOSSES, &update).text);
    }
}

#[test]
fn a_loss_is_wrapped_without_options_whatever_else_is_chosen() {
    let by_type = |name: &str| Job {
        types: vec![name.to_owned()],
        ..job("peak = \"auto\"")
    };
    for job in [
        job("every = 2"),
        job("whole"),
        job("modules = \"head\""),
        job("impl = \"reentrant\""),
        by_type("Model"),
        by_type("Other"),
    ] {
        let text = rewrite(MODEL, &job).text;
        assert!(text.contains(&with_wrapped_loss(LOSS)), "{text}");
    }
}

#[test]
fn test_code_and_other_libraries_keep_their_losses() {
    for before in [
        "#[cfg(test)]",
        "use candle_core::Tensor;",
        "#[checkpoint(skip)]",
    ] {
        let text = format!("{before} {MODEL}");
        assert_eq!(rewrite(&text, &job("")).text, text);
    }
    let on_burn = MODEL.replace("Tensor", "Tensor<B, 2>");
    assert_eq!(rewrite(&on_burn, &job("")).text, on_burn);
}

#[test]
fn a_line_chooses_the_loss_or_the_loop() {
    let loss = rewrite(MODEL, &at_line(7)).text;
    assert_eq!(loss, with_wrapped_loss(MODEL));
    assert!(!rewrite(MODEL, &at_line(3)).text.contains("cross_entropy!"));
    assert_eq!(
        rewrite(&loss, &at_line(3)).text,
        rewrite(MODEL, &job("")).text
    );
}

#[test]
fn a_line_finds_a_loop_again_whose_layer_is_called_inside_a_loss() {
    let text = rewrite(LOSSES, &job("")).text;
    for code in ["losses.push(", "total += "] {
        let line = text.lines().position(|line| line.contains(code)).unwrap() + 1;
        let again = rewrite(&text, &at_line(line - 1));
        assert!(again.lines_without_site.is_empty());
        assert_eq!(again.text, text);
    }
}

#[test]
fn what_the_attribute_made_one_region_is_still_one() {
    let function = format!("fn forward(logits: &Tensor, y: &Tensor) -> Tensor {{ {LOSS} }}");
    for text in [
        format!("#[checkpoint(every = 2)] {function}"),
        format!("#[checkpoint(loops)] {function}"),
        format!("#[checkpoint] impl Head {{ {function} }}"),
        format!("#[checkpoint(skip)] impl Head {{ #[checkpoint(whole)] {function} }}"),
    ] {
        let expanded = expand(&text).unwrap();
        assert!(
            expanded.contains("whole!(") && expanded.contains("cross_entropy!("),
            "{expanded}"
        );
    }
}

#[test]
fn an_emitted_attribute_wraps_no_more_than_the_calls_would() {
    let plain = format!("fn loss(logits: &Tensor, y: &Tensor) -> Tensor {{ {LOSS} }}");
    let attributes = Job {
        emit: Emit::Attribute,
        ..job("every = 2")
    };
    let text = rewrite(&plain, &attributes).text;
    assert_eq!(
        text,
        format!("#[tch_checkpoint::checkpoint(loss_only)]\n{plain}")
    );
    assert_eq!(
        expand(&text).unwrap(),
        expand(&with_wrapped_loss(&plain)).unwrap()
    );
}

#[test]
fn an_option_that_would_apply_to_nothing_is_an_error() {
    let main = format!("fn main() {{ {LOSS}.backward(); }}");
    assert!(
        expand(&format!("#[checkpoint] {main}"))
            .unwrap()
            .contains("cross_entropy!(")
    );
    for (text, words) in [
        (
            format!("#[checkpoint(every = 2)] {main}"),
            "no forward code",
        ),
        (
            format!("#[checkpoint(loss_only, every = 2)] {main}"),
            "no other option",
        ),
        (
            "#[checkpoint(loss_only)] fn f(x: Tensor) -> Tensor { x }".to_owned(),
            "no cross-entropy",
        ),
    ] {
        let error = expand(&text).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}
