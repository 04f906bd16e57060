//! The finder against fixtures whose comments say what it must find.

use tch_checkpoint_syntax::source::{Reason, Verdict};

use crate::{LOSSES, SHAPES, job, rewrite};

#[track_caller]
fn assert_finds_what_the_comments_say(text: &str) {
    let findings = rewrite(text, &job("")).findings;
    let mut mistakes = Vec::new();
    for (line, code) in (1..).zip(text.lines()) {
        let comments = code.split("// ").skip(1).map(str::trim);
        let mut expected: Vec<_> = comments
            .filter_map(|comment| comment.split_once(": "))
            .collect();
        expected.retain(|(what, _)| ["site", "passed over"].contains(what));
        for finding in findings.iter().filter(|finding| finding.line == line) {
            let is_described = |(what, detail): &(&str, &str)| match &finding.verdict {
                Verdict::Site { kind, label, .. } => {
                    *what == "site" && format!("{kind} {label}").trim() == *detail
                }
                Verdict::PassedOver(why) => {
                    *what == "passed over" && why.to_string().contains(detail)
                }
            };
            match expected.iter().position(is_described) {
                Some(index) => _ = expected.remove(index),
                None => mistakes.push(format!("line {line}: unexpected {:?}", finding.verdict)),
            }
        }
        mistakes.extend(
            expected
                .iter()
                .map(|missing| format!("line {line}: missing {missing:?}")),
        );
    }
    assert!(mistakes.is_empty(), "{}", mistakes.join("\n"));
}

#[test]
fn every_shape_is_a_site() {
    assert_finds_what_the_comments_say(SHAPES);
}

#[test]
fn every_loss_is_a_site() {
    assert_finds_what_the_comments_say(LOSSES);
}

#[test]
fn lookalikes_are_passed_over_with_their_reasons() {
    assert_finds_what_the_comments_say(include_str!("../fixtures/lookalikes.rs"));
}

#[test]
fn a_file_counts_as_tch_by_where_its_tensor_comes_from() {
    let verdict = |imports: &str| {
        let text =
            format!("{imports} fn run(x: &Tensor) {{ for l in layers {{ x = l.forward(x); }} }}");
        rewrite(&text, &job("")).findings.remove(0).verdict
    };
    let is_foreign = |imports| matches!(verdict(imports), Verdict::PassedOver(Reason::Foreign));
    assert!(is_foreign("use candle_core::Tensor;"));
    assert!(is_foreign("use burn::prelude::*; use tch::Device;"));
    assert!(!is_foreign(
        "use candle_core::DType; use tch::{nn, Tensor};"
    ));
    assert!(!is_foreign("use crate::prelude::*;"));
}
