//! What the sources have from earlier runs: the flags that would keep it, and what a run takes away.
//!
//! A run replaces all earlier edits, so a flag that is not given again is lost.

use std::collections::BTreeSet;

use tch_checkpoint_policy::{Policy, PolicyOption};
use tch_checkpoint_syntax::source::{EarlierSite, Kind, Models};

use crate::args::Args;
use crate::sources::Rewritten;
use crate::text::count;

/// A warning names at most this many sites, so that it stays a line or two.
const MOST_NAMED: usize = 3;

/// The flags of a rewrite that say what is wrapped, and how.
#[derive(Clone, Default)]
pub(crate) struct Flags {
    pub(crate) whole: bool,
    pub(crate) types: BTreeSet<String>,
    pub(crate) modules: BTreeSet<String>,
    pub(crate) loops: bool,
    pub(crate) tile_modules: BTreeSet<String>,
    pub(crate) policy: Vec<(PolicyOption, String)>,
    pub(crate) is_reentrant: bool,
    pub(crate) emits_attribute: bool,
}

impl Flags {
    /// Those of the command line, and below them those that would keep the earlier edits.
    pub(crate) fn present(rewritten: &[Rewritten<'_>], models: &Models<'_>, args: &Args) -> Self {
        let mut flags = Self::given(args);
        if !flags.whole && flags.types.is_empty() && flags.modules.is_empty() {
            flags.keep_selection(rewritten, models);
        }
        for site in earlier_sites(rewritten) {
            for entry in &site.lost_options {
                flags.add_option(entry);
            }
            if site.kind == Kind::Tiles && !site.is_kept {
                flags.tile_modules.insert(site.label.clone());
            }
            flags.is_reentrant |= site.loses_scheme;
            flags.emits_attribute |= site.is_attribute;
        }
        flags
    }

    fn given(args: &Args) -> Self {
        let names = |lists: &[String]| {
            let names = lists.iter().flat_map(|list| list.split(','));
            names.map(|name| name.trim().to_owned()).collect()
        };
        Self {
            whole: args.whole,
            types: names(&args.types),
            modules: names(&args.modules),
            loops: args.loops,
            tile_modules: names(&args.tile_modules),
            policy: args.policy_flags().to_vec(),
            is_reentrant: args.is_reentrant(),
            emits_attribute: args.emits_attribute(),
        }
    }

    fn keep_selection(&mut self, rewritten: &[Rewritten<'_>], models: &Models<'_>) {
        let is_chosen =
            |site: &&EarlierSite| !site.is_kept && !matches!(site.kind, Kind::Tiles | Kind::Loss);
        if !earlier_sites(rewritten).any(|site| is_chosen(&site)) {
            return;
        }
        let plans = models.whole_plans(rewritten.len());
        self.whole = rewritten.iter().zip(plans).all(|((_, outcome), plan)| {
            let wraps_loop = |site: &EarlierSite| site.is_kept && site.kind == Kind::Loop;
            let is_planned = |site: &EarlierSite| match site.kind {
                Kind::Whole => plan.functions.contains(&site.function),
                Kind::Call if plan.functions.contains(&site.function) => true,
                _ => plan.statements.iter().any(|one| one.line == site.line),
            };
            outcome
                .earlier
                .iter()
                .all(|site| !(is_chosen(&site) || wraps_loop(site)) || is_planned(site))
        });
        if self.whole {
            return;
        }
        for site in earlier_sites(rewritten) {
            match (site.kind, site.function.split_once("::")) {
                (Kind::Loop | Kind::Builder, _) => self.loops |= site.is_kept,
                _ if site.is_kept => {}
                (Kind::Whole, Some((owner, _))) => _ = self.types.insert(owner.to_owned()),
                (Kind::Module, _) => _ = self.modules.insert(site.label.clone()),
                _ => {}
            }
        }
    }

    /// Sites may differ in their options, so the first value wins, and a conflict is left out.
    fn add_option(&mut self, entry: &(PolicyOption, String)) {
        let is_set = self.policy.iter().any(|(option, _)| *option == entry.0);
        let all = self.policy.iter().chain([entry]);
        let policy = Policy::parse(all.map(|(option, value)| (option.name(), value.as_str())));
        if !is_set && policy.is_ok() {
            self.policy.push(entry.clone());
        }
    }

    /// Only those that fit a run which names one function or statement.
    pub(crate) fn without_selection(&self) -> Self {
        Self {
            policy: self.policy.clone(),
            is_reentrant: self.is_reentrant,
            emits_attribute: self.emits_attribute,
            ..Self::default()
        }
    }

    /// The words of a command line.
    pub(crate) fn words(&self) -> Vec<String> {
        let mut words = Vec::new();
        if self.whole {
            words.push("--whole".to_owned());
        }
        for (flag, names) in [
            ("--types", &self.types),
            ("--modules", &self.modules),
            ("--tile-modules", &self.tile_modules),
        ] {
            if !names.is_empty() {
                let names: Vec<_> = names.iter().map(String::as_str).collect();
                words.extend([flag.to_owned(), names.join(",")]);
            }
        }
        if self.loops && !(self.types.is_empty() && self.modules.is_empty()) {
            words.push("--loops".to_owned());
        }
        words.extend(self.policy.iter().flat_map(flag_of));
        if self.is_reentrant {
            words.extend(["--impl", "reentrant"].map(str::to_owned));
        }
        if self.emits_attribute {
            words.extend(["--emit", "attribute"].map(str::to_owned));
        }
        words
    }
}

fn flag_of((option, value): &(PolicyOption, String)) -> Vec<String> {
    let flag = format!("--{}", option.flag());
    if option.is_switch() {
        return vec![format!("{flag}={value}")];
    }
    vec![flag, value.replace(", ", ",")]
}

pub(crate) fn earlier_sites<'a>(
    rewritten: &[Rewritten<'a>],
) -> impl Iterator<Item = &'a EarlierSite> {
    rewritten.iter().flat_map(|(_, outcome)| &outcome.earlier)
}

/// Says which options and sites of earlier runs this one does not write again.
pub(crate) fn taken_away(rewritten: &[Rewritten<'_>]) -> Option<String> {
    let mut flags = BTreeSet::new();
    let mut sites = Vec::new();
    for site in earlier_sites(rewritten) {
        for entry in &site.lost_options {
            flags.insert(format!("`{}`", shell_words::join(flag_of(entry))));
        }
        if site.loses_scheme {
            flags.insert("`--impl reentrant`".to_owned());
        }
        if !site.is_kept {
            sites.push(format!("{} in {}", site.kind, site.function));
        }
    }
    let mut losses = Vec::from_iter(flags);
    if !sites.is_empty() {
        let total = count(sites.len(), "site");
        let more = if sites.len() > MOST_NAMED {
            ", ..."
        } else {
            ""
        };
        sites.truncate(MOST_NAMED);
        losses.push(format!("{total} ({}{more})", sites.join(", ")));
    }
    if losses.is_empty() {
        return None;
    }
    Some(format!(
        "this run takes away {}; a run replaces all earlier edits, so repeat the flags that you \
         want to keep",
        losses.join(" and ")
    ))
}
