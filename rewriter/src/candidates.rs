//! What to tell a user about code that is no site, and the command that would make it one.

use std::collections::BTreeSet;

use tch_checkpoint_syntax::source::{Candidate, Prospect};

use crate::sources::{Rewritten, Source};

pub(crate) const COMMAND: &str = "cargo checkpoint-rewrite";
const LOSS_HEAD: &str = "give the head's input and weight to `tch_checkpoint::linear_cross_entropy`, \
                         or put the head and its loss in `tch_checkpoint::tiled_sum`";

pub(crate) struct Suggestion<'a> {
    pub(crate) source: &'a Source,
    pub(crate) candidate: &'a Candidate,
}

/// The candidates. Unless `all` are wanted, only tiles are offered in a folder that has a site.
pub(crate) fn suggestions<'a>(rewritten: &[Rewritten<'a>], all: bool) -> Vec<Suggestion<'a>> {
    let with_sites = rewritten
        .iter()
        .filter(|(_, outcome)| outcome.site_count() > 0);
    let served: BTreeSet<_> = with_sites.map(|(source, _)| source.path.parent()).collect();
    let mut suggestions = Vec::new();
    for (source, outcome) in rewritten {
        for candidate in &outcome.candidates {
            let suggestion = Suggestion { source, candidate };
            if all || suggestion.is_for_tiles() || !served.contains(&source.path.parent()) {
                suggestions.push(suggestion);
            }
        }
    }
    suggestions
}

impl Suggestion<'_> {
    pub(crate) fn is_for_tiles(&self) -> bool {
        matches!(self.candidate.prospect, Prospect::Mlp | Prospect::LossHead)
    }

    /// Its name in JSON, and its description.
    pub(crate) fn kind(&self) -> (&'static str, &'static str) {
        match self.candidate.prospect {
            Prospect::Method | Prospect::Function => ("forward", "a forward pass"),
            Prospect::Fields => ("fields", "layers in fields"),
            Prospect::Chain => ("chain", "layers added without a loop"),
            Prospect::Steps => ("steps", "a loop over time steps"),
            Prospect::Model => ("model", "a call of the model that is trained"),
            Prospect::Mlp => ("mlp", "an MLP, which tiles would help on long sequences"),
            Prospect::LossHead => ("loss-head", "a loss head, which tiles would help"),
        }
    }

    /// A loss head has none, since it takes an edit.
    pub(crate) fn command(&self) -> Option<String> {
        let Candidate { line, names, .. } = self.candidate;
        let file = self.source.argument();
        let (place, flags) = match self.candidate.prospect {
            Prospect::Method => (file, format!("--types {names}")),
            Prospect::Function => (file, format!("--whole --function {names}")),
            Prospect::Fields => (file, format!("--modules {names}")),
            Prospect::Mlp => (file, format!("--tile-modules {names}")),
            Prospect::LossHead => return None,
            Prospect::Chain | Prospect::Steps | Prospect::Model => {
                (format!("{file}:{line}"), "--wrap".to_owned())
            }
        };
        let place = shell_words::quote(&place);
        Some(format!("{COMMAND} {place} {flags}"))
    }

    pub(crate) fn what_to_do(&self) -> String {
        self.command().unwrap_or_else(|| LOSS_HEAD.to_owned())
    }
}
