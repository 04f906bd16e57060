//! What to tell a user about code that is no site, and the command that would make it one.

use std::collections::BTreeSet;

use tch_checkpoint_policy::PolicyOption;
use tch_checkpoint_syntax::source::{Candidate, CandidateKind, HeadEdit, Models};

use crate::args::Args;
use crate::present::{Flags, earlier_sites};
use crate::sources::{Rewritten, Source, models};

pub(crate) const COMMAND: &str = "cargo checkpoint-rewrite";

pub(crate) struct Suggestion<'a> {
    pub(crate) source: &'a Source,
    pub(crate) candidate: Candidate,
    /// A command, or for a loss head an edit.
    pub(crate) what_to_do: String,
}

/// The candidates. Unless `all` are wanted, only tiles are offered in a folder that wraps a layer.
pub(crate) fn suggestions<'a>(
    rewritten: &[Rewritten<'a>],
    args: &Args,
    all: bool,
) -> Vec<Suggestion<'a>> {
    let with_layers = rewritten
        .iter()
        .filter(|(_, outcome)| outcome.wraps_layers());
    let served: BTreeSet<_> = with_layers
        .map(|(source, _)| source.path.parent())
        .collect();
    let models = models(rewritten);
    let commands = Commands {
        present: Flags::present(rewritten, &models, args),
        code: earlier_sites(rewritten).next().map(|_| args.code()),
    };
    let found: Vec<_> = rewritten
        .iter()
        .map(|(_, outcome)| &outcome.candidates[..])
        .collect();
    let mut suggestions = Vec::new();
    for ((source, _), candidates) in rewritten.iter().zip(models.worth_wrapping(&found)) {
        for candidate in candidates {
            let is_wanted =
                candidate.kind == CandidateKind::Mlp || !served.contains(&source.path.parent());
            if (all || is_wanted) && !commands.has_tiled(&candidate) {
                suggestions.push(Suggestion {
                    source,
                    what_to_do: commands.command(source, &candidate),
                    candidate,
                });
            }
        }
    }
    suggestions.extend(loss_heads(rewritten, &models));
    suggestions.sort_by_key(|one| (&one.source.path, one.candidate.line));
    suggestions
}

/// The heads of language models, which take an edit and not a command.
pub(crate) fn loss_heads<'a>(
    rewritten: &[Rewritten<'a>],
    models: &Models<'_>,
) -> Vec<Suggestion<'a>> {
    let mut suggestions = Vec::new();
    for edit in models.head_edits() {
        let (source, _) = rewritten[edit.file];
        if !source.takes_function(&edit.function) {
            continue;
        }
        let line = source.text.lines().nth(edit.line - 1).unwrap_or_default();
        suggestions.push(Suggestion {
            source,
            what_to_do: describe(&edit),
            candidate: Candidate {
                line: edit.line,
                column: line
                    .chars()
                    .take_while(|letter| letter.is_whitespace())
                    .count()
                    + 1,
                function: edit.function,
                kind: CandidateKind::LossHead,
                names: String::new(),
            },
        });
    }
    suggestions
}

fn describe(edit: &HeadEdit) -> String {
    let Some(arguments) = &edit.arguments else {
        return "put the head and its loss in `tch_checkpoint::tiled_sum`".to_owned();
    };
    let hidden = &edit.hidden;
    let first = match &edit.head_function {
        Some(function) => format!(
            "have `{function}` return its head's input, `{hidden}`, as `hidden`, and replace the loss"
        ),
        None => "replace the head and its loss".to_owned(),
    };
    let slice = if edit.is_sliced {
        ", with the head's input sliced as the logits are now"
    } else {
        ""
    };
    let visibility = if edit.is_in_other_file {
        "; make the head `pub` if it is not"
    } else {
        ""
    };
    let names = if edit.is_head_known {
        ""
    } else {
        "; this needs a head that is an `nn::Linear`, here called `head`, with the input `hidden`"
    };
    let call = format!("tch_checkpoint::linear_cross_entropy({arguments})");
    format!("{first} with `{call}`{slice}{visibility}{names}")
}

/// Writes commands that add a candidate to what is there.
struct Commands {
    present: Flags,
    /// The arguments that name this run's code, if that has earlier edits. Their flags may name
    /// types and fields of any of its files, so a command must take them all.
    code: Option<Vec<String>>,
}

impl Commands {
    fn has_tiled(&self, candidate: &Candidate) -> bool {
        candidate.kind == CandidateKind::Mlp && self.present.tile_modules.contains(&candidate.names)
    }

    fn command(&self, source: &Source, candidate: &Candidate) -> String {
        let file = source.argument();
        let names = candidate.names.split(',').map(str::to_owned);
        let mut words = self.code.clone().unwrap_or_else(|| vec![file.clone()]);
        let mut flags = self.present.clone();
        // `--whole`, `--types` and `--modules` each leave no room for the others' sites.
        match candidate.kind {
            CandidateKind::Method => {
                flags.whole = false;
                flags.modules.clear();
                flags.types.extend(names);
            }
            CandidateKind::Fields => {
                flags.whole = false;
                flags.types.clear();
                flags.modules.extend(names);
            }
            CandidateKind::Mlp => flags.tile_modules.extend(names),
            CandidateKind::Function => {
                words = vec![file, "--function".to_owned(), candidate.names.clone()];
                flags = flags.without_selection();
                flags.whole = true;
            }
            CandidateKind::Chain
            | CandidateKind::Steps
            | CandidateKind::Model
            | CandidateKind::LossHead => {
                words = vec![format!("{file}:{}", candidate.line), "--wrap".to_owned()];
                flags = flags.without_selection();
            }
        }
        if candidate.kind == CandidateKind::Model {
            // One call has no layers for these options to choose among.
            let for_loops = [
                PolicyOption::Every,
                PolicyOption::First,
                PolicyOption::Group,
            ];
            flags
                .policy
                .retain(|(option, _)| !for_loops.contains(option));
        }
        // The reentrant scheme can wrap neither a whole method nor tiles.
        flags.is_reentrant &=
            !flags.whole && flags.types.is_empty() && flags.tile_modules.is_empty();
        words.extend(flags.words());
        format!("{COMMAND} {}", shell_words::join(words))
    }
}

impl Suggestion<'_> {
    pub(crate) fn is_for_tiles(&self) -> bool {
        matches!(
            self.candidate.kind,
            CandidateKind::Mlp | CandidateKind::LossHead
        )
    }

    /// Its name in JSON, and its description.
    pub(crate) fn kind(&self) -> (&'static str, &'static str) {
        match self.candidate.kind {
            CandidateKind::Method | CandidateKind::Function => ("forward", "a forward pass"),
            CandidateKind::Fields => ("fields", "layers in fields"),
            CandidateKind::Chain => ("chain", "layers added without a loop"),
            CandidateKind::Steps => ("steps", "a loop over time steps"),
            CandidateKind::Model => ("model", "a call of the model that is trained"),
            CandidateKind::Mlp => ("mlp", "an MLP, which tiles would help on long sequences"),
            CandidateKind::LossHead => ("loss-head", "a loss head, which tiles would help"),
        }
    }

    /// A loss head has none, since it takes an edit.
    pub(crate) fn command(&self) -> Option<&str> {
        (self.candidate.kind != CandidateKind::LossHead).then_some(&self.what_to_do)
    }
}
