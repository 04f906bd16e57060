//! Choosing, narrowing and updating.

use tch_checkpoint_syntax::snapshot::expand;
use tch_checkpoint_syntax::source::{Emit, Job, Reason, Verdict, undo};

use crate::{SHAPES, job, refusal, rewrite};

const MODEL: &str = "\
impl Model {
    fn forward(&self, mut x: Tensor) -> Tensor {
        for layer in &self.encoder {
            x = layer.forward(&x);
        }
        for layer in &self.decoder {
            x = layer.forward(&x);
        }
        self.head.forward(&x)
    }
}

impl Head {
    fn forward(&self, x: &Tensor) -> Tensor {
        x.apply(&self.head_norm)
    }
}
";

fn at_line(line: usize, options: &str) -> Job {
    Job {
        lines: vec![line],
        ..job(options)
    }
}

#[test]
fn every_shape_is_undone_and_updated() {
    for emit in [Emit::Calls, Emit::Attribute] {
        let first = rewrite(
            SHAPES,
            &Job {
                emit,
                ..job("every = 2")
            },
        )
        .text;
        assert_ne!(first, SHAPES);
        assert_eq!(undo(&first).unwrap(), SHAPES);
        let update = job("first = 3");
        assert_eq!(rewrite(&first, &update).text, rewrite(SHAPES, &update).text);
    }
}

#[test]
fn a_line_narrows_to_one_site_and_leaves_the_other_edits() {
    let encoder = rewrite(MODEL, &at_line(4, "every = 2")).text;
    assert!(
        encoder.contains("layers!(&self.encoder, every = 2)")
            && encoder.contains("for layer in &self.decoder")
    );
    let both = rewrite(&encoder, &at_line(6, "every = 3")).text;
    assert!(
        both.contains("&self.encoder, every = 2)") && both.contains("&self.decoder, every = 3)")
    );
    let undone = rewrite(
        &both,
        &Job {
            emit: Emit::Nothing,
            ..at_line(7, "")
        },
    )
    .text;
    assert_eq!(undone, encoder);
}

#[test]
fn the_line_of_a_signature_takes_the_whole_function() {
    assert_eq!(
        rewrite(MODEL, &at_line(2, "")).text,
        rewrite(MODEL, &job("")).text
    );
}

#[test]
fn findings_have_the_lines_of_the_text_that_was_given() {
    let text = rewrite(SHAPES, &job("")).text;
    let findings = rewrite(&text, &job("")).findings;
    let whiles = findings
        .iter()
        .filter(|finding| finding.function == "Model::while_loops");
    let lines: Vec<_> = whiles
        .map(|finding| text.lines().nth(finding.line - 1).unwrap().trim())
        .collect();
    assert!(
        lines.len() == 2 && lines.iter().all(|line| line.starts_with("while ")),
        "{lines:?}"
    );
}

#[test]
fn modules_match_whole_and_replace_the_loops() {
    let text = rewrite(MODEL, &job(r#"modules = "head""#)).text;
    let wrapped = "tch_checkpoint::recompute!(self.head.forward(&x))";
    assert_eq!(text, MODEL.replace("self.head.forward(&x)", wrapped));
    let with_loops = rewrite(MODEL, &job(r#"modules = "head", loops"#)).text;
    assert!(with_loops.contains(wrapped) && with_loops.matches("layers!").count() == 2);
}

#[test]
fn types_are_wrapped_whole() {
    let text = rewrite(
        MODEL,
        &Job {
            types: vec!["Head".into()],
            ..job("every = 2")
        },
    )
    .text;
    let wrapped = "let _region = tch_checkpoint::whole!(Self, every = 2);\n        x.apply";
    assert_eq!(text, MODEL.replace("x.apply", wrapped));
}

#[test]
fn a_struct_attribute_is_honoured() {
    let text =
        format!("#[checkpoint(every = 2)] struct Model; #[checkpoint] struct Head;\n{MODEL}");
    let text = rewrite(&text, &job("")).text;
    assert_eq!(text.matches(", inherit = Self)").count(), 2);
    assert!(text.contains("whole!(Self)"));
}

#[test]
fn what_the_user_wrote_is_left_alone() {
    let by_attribute = format!("#[checkpoint(every = 2)]\n{MODEL}");
    let by_hand = rewrite(MODEL, &job("every = 2"))
        .text
        .replace("tch_checkpoint::", "");
    for text in [by_attribute, by_hand] {
        assert_eq!(rewrite(&text, &job("every = 3")).text, text);
        assert_eq!(undo(&text).unwrap(), text);
    }
}

#[test]
fn undo_keeps_comments_and_meaning_where_the_user_edited_the_edits() {
    let function = |body| format!("fn f(x: Tensor) {{ {body} }}");
    let commented = function("tch_checkpoint::recompute!( // Why.\n a.forward(x) /* How. */)");
    assert_eq!(
        undo(&commented).unwrap(),
        function(" // Why.\na.forward(x) /* How. */")
    );
    let sum = function("let y = tch_checkpoint::recompute!(x + a.forward(x)).relu();");
    assert_eq!(
        undo(&sum).unwrap(),
        function("let y = (x + a.forward(x)).relu();")
    );
}

#[test]
fn a_mark_that_does_nothing_is_an_error() {
    let above = |line: &str, mark: &str| MODEL.replacen(line, &format!("{mark}\n{line}"), 1);
    for (text, message) in [
        (
            above("    fn forward", "// tch-checkpoint: skip"),
            "applies to nothing",
        ),
        (
            MODEL.replace("encoder {", "encoder { // tch-checkpoint: skip"),
            "applies to nothing",
        ),
        (
            above("        for", "// tch-checkpoint: skp"),
            "did you mean `skip`",
        ),
        (
            above("        for", "#[checkpoint(skip)]"),
            "write a comment",
        ),
    ] {
        let refusal = refusal(&text, &job(""));
        assert!(refusal.contains(message), "{refusal}");
    }
}

#[test]
fn a_mark_needs_no_space_and_is_none_when_quoted() {
    let first_loop_is_wrapped = |above: &str| {
        let text = MODEL.replacen("        for", &format!("{above}\n        for"), 1);
        rewrite(&text, &job("")).text.contains("!(&self.encoder)")
    };
    assert!(!first_loop_is_wrapped("//tch-checkpoint: skip"));
    assert!(first_loop_is_wrapped("// Not `// tch-checkpoint: skip`."));
    assert!(first_loop_is_wrapped(
        "let _ = \"\n// tch-checkpoint: skip\";"
    ));
}

#[test]
fn a_mark_keeps_its_scheme_as_an_attribute() {
    let mark = "// tch-checkpoint: impl = \"non_reentrant\"\n        for";
    let text = MODEL.replacen("for layer", &format!("{mark} layer"), 1);
    // An attribute always asks for its struct's options, and calls only where there are some.
    let text = format!("#[checkpoint] struct Model;\n{text}");
    let calls = job(r#"impl = "reentrant""#);
    let attributes = Job {
        emit: Emit::Attribute,
        ..calls.clone()
    };
    let expanded = |job| expand(&rewrite(&text, job).text).unwrap();
    assert_eq!(expanded(&attributes), expanded(&calls));
}

#[test]
fn a_loop_whose_call_is_a_module_is_not_said_to_call_nothing() {
    let findings = rewrite(MODEL, &job(r#"modules = "encoder""#)).findings;
    let verdict = &findings[0].verdict;
    assert!(matches!(verdict, Verdict::PassedOver(Reason::NotSelected)));
}

#[test]
fn code_under_a_conditional_attribute_is_left_alone() {
    let attribute = r#"#[cfg_attr(feature = "small", checkpoint(every = 2))]"#;
    for item in ["impl Model", "fn forward"] {
        let text = MODEL.replacen(item, &format!("{attribute} {item}"), 1);
        assert_eq!(rewrite(&text, &job("")).text, text);
    }
    let unrelated = format!("#[cfg_attr(feature = \"checkpoint\", allow(unused))] {MODEL}");
    assert_ne!(rewrite(&unrelated, &job("")).text, unrelated);
}

#[test]
fn whole_on_a_function_takes_it_whatever_its_name_and_types() {
    for function in [
        "fn encode(model: &Encoder, batch: &Batch) -> Encoded { model.run(batch) }",
        "fn net(head: nn::Linear) -> impl Module { nn::func(|x| { let y = x; y.apply(&head) }) }",
    ] {
        let text = format!("use tch::nn; {function}");
        let calls = Job {
            whole_functions: Some(vec!["encode".into(), "net".into()]),
            ..job("peak = \"auto\"")
        };
        let attributes = Job {
            emit: Emit::Attribute,
            ..calls.clone()
        };
        let expanded = |job| expand(&rewrite(&text, job).text).unwrap();
        assert!(expanded(&calls).contains("whole!("));
        assert_eq!(expanded(&attributes), expanded(&calls));
    }
}
