//! What the rewriter returns for one file.

use std::collections::BTreeSet;

use super::candidates::Candidate;
use super::earlier::EarlierSite;
use super::items::Module;
use super::models::Outline;
use crate::find::{Kind, Reason};

/// A rewritten file, and what was found in it.
#[derive(Debug, Default)]
pub struct Outcome {
    /// The new text.
    pub text: String,
    /// The sites and the other loops, in the order of the source.
    pub findings: Vec<Finding>,
    /// What else could be wrapped or tiled, in the order of the source.
    pub candidates: Vec<Candidate>,
    /// The lines of the job at which there is no site.
    pub lines_without_site: Vec<usize>,
    /// How many earlier edits were taken out, to be made again or not.
    pub stripped: usize,
    /// The sites of those edits, and what becomes of each.
    pub earlier: Vec<EarlierSite>,
    /// The functions and types, for choices that look across files.
    pub outline: Outline,
    /// The names that options could have matched.
    pub names: Names,
    /// The modules that lie in other files.
    pub modules: Vec<Module>,
}

impl Outcome {
    /// The findings that are sites, each as whether an attribute of the user's own wraps it.
    fn sites(&self) -> impl Iterator<Item = bool> {
        self.findings.iter().filter_map(|one| match one.verdict {
            Verdict::Site { by_attribute, .. } => Some(by_attribute),
            Verdict::PassedOver(_) => None,
        })
    }

    /// How many sites there are.
    pub fn site_count(&self) -> usize {
        self.sites().count()
    }

    /// Whether there is a site other than a loss.
    pub fn wraps_layers(&self) -> bool {
        let wraps_layer =
            |one: &Finding| matches!(one.verdict, Verdict::Site { kind, .. } if kind != Kind::Loss);
        self.findings.iter().any(wraps_layer)
    }

    /// How many sites are left to an attribute of the user's own.
    pub fn attributed_site_count(&self) -> usize {
        self.sites().filter(|by_attribute| *by_attribute).count()
    }
}

/// The names in a file that options choose from.
#[derive(Debug, Default)]
pub struct Names {
    /// The fields that are called like layers; filled only where an option names some.
    pub called_fields: BTreeSet<String>,
    /// The types that have a forward method; filled only where `types` is set.
    pub forward_types: BTreeSet<String>,
    /// The functions, as `name` and as `Type::name`.
    pub functions: BTreeSet<String>,
}

/// A site, or a loop that is none.
#[derive(Clone, Debug)]
pub struct Finding {
    /// Where the loop or call starts in the text that was given, counted from 1.
    pub line: usize,
    /// The column there, in characters from 1.
    pub column: usize,
    /// `name` or `Type::name`.
    pub function: String,
    /// What becomes of it.
    pub verdict: Verdict,
}

/// What becomes of a loop or call.
#[derive(Clone, Debug)]
pub enum Verdict {
    /// It is a site.
    Site {
        /// What it wraps.
        kind: Kind,
        /// The container's or submodule's name; empty for a whole method.
        label: String,
        /// Whether an attribute of the user's own wraps it, so that it needs no edit.
        by_attribute: bool,
    },
    /// It is left alone.
    PassedOver(Reason),
}
