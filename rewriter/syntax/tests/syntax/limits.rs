//! Input that would overflow the parser's stack is refused, and input just short of that is not.

use tch_checkpoint_syntax::source::{self, MAX_BYTES};

use crate::{job, refusal, rewrite};

/// What opens and what closes one level of nesting.
const NESTS: [(&str, &str); 14] = [
    ("(", ")"),
    ("{", "}"),
    ("!", ""),
    ("&", ""),
    ("return ", ""),
    ("|a, b| ", ""),
    ("x = ", ""),
    ("x + ", ""),
    ("", ".apply(l)"),
    ("", "?"),
    ("if a {} else ", ""),
    ("match ", " {}"),
    ("for l in ", " {}"),
    ("x as A<B, ", ">"),
];

fn nested((open, close): (&str, &str), depth: usize) -> String {
    let (first, open) = open.split_at(if open.starts_with("x as") { 5 } else { 0 });
    let core = if open.starts_with("if") { "{ x }" } else { "x" };
    let (open, close) = (open.repeat(depth), close.repeat(depth));
    format!("fn forward(x: Tensor) {{ for l in layers {{ {first}{open}{core}{close}; }} }}")
}

#[test]
fn nesting_past_the_limit_is_refused() {
    for nest in NESTS {
        assert!(
            refusal(&nested(nest, 20_000), &job("")).contains("too deeply"),
            "{nest:?}"
        );
    }
}

#[test]
fn nesting_up_to_the_limit_is_rewritten() {
    for nest in NESTS {
        let depths = std::iter::successors(Some(4096), |depth| Some(depth * 19 / 20));
        let mut outcomes =
            depths.map(|depth| (depth, source::rewrite(&nested(nest, depth), &job(""))));
        let is_too_deep =
            |errors: &Vec<source::Diagnostic>| errors[0].message.contains("too deeply");
        let (depth, outcome) = outcomes
            .find(|(_, outcome)| !outcome.as_ref().is_err_and(is_too_deep))
            .unwrap();
        assert!(
            depth > 200 && outcome.is_ok(),
            "{nest:?} at {depth}: {outcome:?}"
        );
    }
}

#[test]
fn long_flat_input_is_no_nesting() {
    let documented = "/*! Prose. */\n".repeat(5000) + &"/** Prose. */\n".repeat(5000) + "struct S;";
    let table = format!("const TABLE: [i32; 9000] = [{}];", "-1, ".repeat(9000));
    let items = "fn f() {}\n".repeat(5000);
    let arms = format!(
        "fn f() {{ match x {{ {} }} }}",
        "(1 | 2, _) => {}\n".repeat(3000)
    );
    for text in [documented, table, items, arms] {
        assert_eq!(rewrite(&text, &job("")).text, text);
    }
}

#[test]
fn size_past_the_limit_is_refused() {
    assert!(refusal(&" ".repeat(MAX_BYTES + 1), &job("")).contains("16 MiB"));
}
