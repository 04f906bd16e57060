//! What must hold of any source: generated models, in random layouts, under random options.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use tch_checkpoint_syntax::snapshot::expand;
use tch_checkpoint_syntax::source::{Emit, Job, undo};

use crate::{job, rewrite};

/// Loops that bind `layer`. Here and below, `~` stands for any white space or comment.
const LOOPS: [&str; 11] = [
    "for ~layer~ in ~&self.layers~ {~BODY~}",
    "'outer: for (index, layer) in self.layers~.iter().enumerate() {~if index == 0 { continue 'outer; }~BODY}",
    "for index in 0..self.depth {~let layer = &self.blöcke[index / 2];~BODY~}",
    "for &(ref layer, _) in layer.children[1..].iter() {BODY}",
    "self.layers~.iter()~.for_each(|~layer~| {~BODY~});",
    "(~0..4~).for_each(|index: usize| { let layer = &self.layers[index]; BODY });",
    "rest.try_for_each(|layer| {~BODY~Ok(()) })?;",
    "while let Some(layer) = rest.next() {~BODY~}",
    "while index < 4 {~use std::ops::Add;~let layer = &self.layers[index];~index += 1;~BODY}",
    "loop {let Some(layer) = stack.pop() else { break };~BODY}",
    "#[cfg(unix)]~for layer in &self.layers {~BODY~}",
];

const STATEMENTS: [&str; 22] = [
    "x = ~layer~.forward(~&x~)~;",
    "x = &x + layer.forward_t(&x, f(\"{turn} é\")?)?.0;",
    "x += x.apply(layer)~.relu();",
    "x = layer.step(&x);",
    "layer.forward_into(&mut x);",
    "let y = if let Some(h) = &h { layer.forward(h) } else {~layer.forward(&x)~};",
    "x = match layer { A(a) => a.forward(&x), B(b) => (&x + b.forward(&x)).relu() };",
    "x = self.layers[0].forward(&self.mlp.forward(&x));",
    "x = layer.forward(&layer.heads.iter().map(|head| head.forward(&x)).sum());",
    "#[cfg(feature = \"x\")]~let y = layer.forward(&x);",
    "seq = seq~.add(~block(path / 1)~,~).add(other(path / 2));",
    "x = x.apply(&self.mlp);",
    "outputs.push(x.copy());",
    "x = x~.gelu();",
    "x = x.matmul(layer)~.relu();",
    "x = self.blocks.iter()~.fold(x,~step~);",
    "seq = seq.add_fn(~|x| x.relu()~);",
    "let mut seq = nn::seq()~.add(stem(path / 0))~;",
    "let turns = 1;",
    "loss += layer.forward(&x)~.view([-1, 9])~.cross_entropy_for_logits(~&y~);",
    "x = Tensor::f_nll_loss(~&x.apply(layer).log_softmax(1, None), &y, w, Sum, 0~)?;",
    "self.mlp.forward(&x)~.cross_entropy_for_logits(&y)~.backward();",
];

const GAPS: [&str; 8] = [
    "",
    " ",
    "\t",
    "\n    ",
    "\n\n\t",
    " /* ü */ ",
    " // 层\n  ",
    "\n  // A line.\n  ",
];

const OPTIONS: [&str; 7] = [
    "",
    "every = 2",
    r#"first = "3", keep = ["mm", "bmm"]"#,
    r#"group = "sqrt", offload = "disk""#,
    r#"impl = "reentrant", every = 3"#,
    r#"modules = "mlp", every = 2"#,
    r#"modules = "mlp", loops, budget = "1GiB""#,
];

fn body() -> impl Strategy<Value = String> {
    let statement = select(&STATEMENTS[..]).prop_map(str::to_owned);
    let nested = statement.prop_recursive(3, 12, 3, |inner| {
        let parts = (select(&LOOPS[..]), prop::collection::vec(inner, 1..4));
        parts.prop_map(|(each, body)| each.replace("BODY", &body.join("~")))
    });
    prop::collection::vec(nested, 1..4).prop_map(|statements| statements.join("~"))
}

prop_compose! {
    /// A model whose method has at least one loop site and one call of `mlp`, with `@` before it.
    fn model()(
        body in body(),
        gaps in prop::collection::vec(select(&GAPS[..]), 1..32),
        start in select(&["", "\u{feff}", "#!/usr/bin/env run\n", "\u{feff}#![allow(unused)]\n"][..]),
        end in select(&["", "\n"][..]),
        newline in select(&["\n", "\r\n"][..]),
    ) -> String {
        let text = format!(
            "{start}#[checkpoint(keep = \"all\")] struct Model;\nimpl Model {{~\
             \n/// Prose.\n@pub fn forward(&self, mut x: Tensor, mut seq: Sequential) -> Tensor {{~{body}~\
             for last in &self.tail {{ x = last.forward(&x) }}~self.mlp.forward(&x)~}}~}}{end}"
        );
        let parts = text.split('~').zip(gaps.iter().cycle());
        let text: String = parts.flat_map(|(part, gap)| [*gap, part]).skip(1).collect();
        text.replace('\n', newline)
    }
}

fn any_job() -> impl Strategy<Value = Job> {
    let emit = select(&[Emit::Calls, Emit::Calls, Emit::Attribute][..]);
    (select(&OPTIONS[..]), emit).prop_map(|(options, emit)| Job {
        emit,
        ..job(options)
    })
}

proptest! {
    #![proptest_config(Config {
        cases: 300,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn a_rerun_changes_nothing_and_other_options_update(model in model(), job in any_job(), other in any_job()) {
        let text = model.replace('@', "");
        let once = rewrite(&text, &job).text;
        prop_assert_eq!(&rewrite(&once, &job).text, &once);
        prop_assert_eq!(rewrite(&once, &other).text, rewrite(&text, &other).text);
    }

    #[test]
    fn rewriting_only_inserts_and_undo_is_exact(model in model(), job in any_job()) {
        let text = model.replace('@', "");
        let rewritten = rewrite(&text, &job).text;
        prop_assert!(rewritten.len() > text.len());
        let mut bytes = rewritten.bytes();
        prop_assert!(text.bytes().all(|byte| bytes.any(|kept| kept == byte)));
        let bare_newlines = |text: &str| text.replace("\r\n", "").contains('\n');
        prop_assert_eq!(bare_newlines(&rewritten), bare_newlines(&text));
        prop_assert_eq!(undo(&rewritten).unwrap(), text);
    }

    #[test]
    fn attribute_and_rewriter_agree(model in model(), options in select(&OPTIONS[..])) {
        let attributed = model.replace('@', &format!("#[checkpoint({options})] "));
        let rewritten = rewrite(&model.replace('@', ""), &job(options)).text;
        prop_assert_eq!(expand(&attributed).unwrap(), expand(&rewritten).unwrap());
    }
}
