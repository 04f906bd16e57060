//! What a run says beside its edits: what it leaves out or takes away, and what to do next.

use tch_checkpoint_policy::PolicyOption;
use tch_checkpoint_syntax::source::{Kind, LeftOutside, Outcome, Verdict};

use crate::args::Args;
use crate::candidates::{COMMAND, loss_heads};
use crate::report::Reporter;
use crate::sources::{Rewritten, models};
use crate::{present, tally};

/// Warns of the layers that `--whole` does not reach.
pub(crate) fn warn_of_layers_outside(
    rewritten: &[Rewritten<'_>],
    args: &Args,
    reporter: &Reporter,
) {
    for (source, outcome) in rewritten {
        for outside in &source.left_outside {
            if !wraps_layers_at(outcome, outside.line) {
                let place = format!("{}:{}", source.name.display(), outside.line);
                reporter.warning(&format!("{place}: {}", describe(outside, args)));
            }
        }
    }
}

/// Warns if the sites are only losses, if `--tile` has no tiles, and of earlier edits that are lost.
pub(crate) fn warn_of_gaps(rewritten: &[Rewritten<'_>], args: &Args, reporter: &Reporter) {
    // A user who names a line has asked for no more than its site.
    let names_lines = rewritten.iter().any(|(source, _)| source.has_lines());
    if !names_lines && !rewritten.iter().any(|(_, outcome)| outcome.wraps_layers()) {
        let way_out = tally::way_out(rewritten, args);
        reporter.warning(&format!("no layer is wrapped, only the loss; {way_out}"));
    }
    let mut flags = args.policy_flags().iter();
    if flags.any(|(option, _)| *option == PolicyOption::Tile) && !writes_tiles(rewritten) {
        reporter.warning(
            "this run writes no tiles, so --tile sizes only those that your code asks for inside a \
             wrapped layer; for a loss head, set `tile` in a configuration file",
        );
    }
    if !args.list
        && let Some(warning) = present::taken_away(rewritten)
    {
        reporter.warning(&warning);
    }
}

fn writes_tiles(rewritten: &[Rewritten<'_>]) -> bool {
    let mut findings = rewritten.iter().flat_map(|(_, outcome)| &outcome.findings);
    findings.any(|one| matches!(one.verdict, Verdict::Site { kind, .. } if kind == Kind::Tiles))
}

fn wraps_layers_at(outcome: &Outcome, line: usize) -> bool {
    let mut here = outcome.findings.iter().filter(|one| one.line == line);
    here.any(|one| matches!(one.verdict, Verdict::Site { kind, .. } if kind != Kind::Loss))
}

fn describe(outside: &LeftOutside, args: &Args) -> String {
    let function = &outside.function;
    if outside.is_loop {
        let flags = present::Flags {
            policy: args.policy_flags().to_vec(),
            ..present::Flags::default()
        };
        let mut words = vec!["--function".to_owned(), function.clone()];
        words.extend(flags.words());
        let words = shell_words::join(words);
        format!(
            "the loop over layers in {function} is left outside, since --whole found no way to it \
             from a loss; if it trains, `{COMMAND} {words}` wraps it"
        )
    } else {
        format!(
            "this call of a model in {function} is left outside; give it a `let` statement of its \
             own, and run again"
        )
    }
}

/// Says how to see what was saved, and how a language model can save more.
pub(crate) fn next_steps(rewritten: &[Rewritten<'_>], reporter: &Reporter) {
    reporter.status(
        "Next",
        "train with TCH_CHECKPOINT=report to see what each site saves, and with \
         TCH_CHECKPOINT=off to compare with the plain run",
    );
    let heads = loss_heads(rewritten, &models(rewritten));
    let Some(head) = heads.first() else {
        return;
    };
    let (file, line) = (head.source.name.display(), head.candidate.line);
    let others = if heads.len() > 1 {
        "; --list shows the other heads"
    } else {
        ""
    };
    reporter.status(
        "Tip",
        &format!(
            "a language model saves more if it never holds all its logits, though its sums then \
             round differently{others}"
        ),
    );
    reporter.status("", &format!("at {file}:{line}, {}", head.what_to_do));
}
