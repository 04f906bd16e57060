//! A set of options, and how sets combine.

use crate::values::parse_count;
use crate::{Budget, Group, Keep, Offload, PolicyError};

/// One option, as help texts and error messages describe it.
#[derive(Clone, Copy, Debug)]
pub struct OptionHelp {
    /// The option's name, and its flag's.
    pub name: &'static str,
    /// A placeholder for its value.
    pub value_name: &'static str,
    /// What it does.
    pub summary: &'static str,
    /// The values that it takes.
    pub expected: &'static str,
}

/// Every policy option.
pub const OPTIONS: [OptionHelp; 6] = [
    OptionHelp {
        name: "every",
        value_name: "N",
        summary: "Checkpoint each Nth layer: 2 means the second, fourth, ...",
        expected: "a whole number from 1 up, where 1 means every layer",
    },
    OptionHelp {
        name: "first",
        value_name: "N",
        summary: "Checkpoint only the first N layers",
        expected: "a whole number from 1 up",
    },
    OptionHelp {
        name: "group",
        value_name: "N|sqrt",
        summary: "Also free the boundaries inside each run of N layers",
        expected: r#"a whole number from 1 up, or "sqrt""#,
    },
    OptionHelp {
        name: "keep",
        value_name: "OPERATORS",
        summary: "Keep these results instead of replaying them: none, matmul, alternate_matmul, \
                  all, or operator names with commas between",
        expected: r#""none", "matmul", "alternate_matmul", "all", or operator names such as "mm, bmm""#,
    },
    OptionHelp {
        name: "offload",
        value_name: "none|host|disk",
        summary: "Move what a region holds off the device until backward",
        expected: r#""none", "host" or "disk""#,
    },
    OptionHelp {
        name: "budget",
        value_name: "SIZE|PERCENT",
        summary: "Hold at most this much until backward, and choose what to keep for the least time",
        expected: r#"a size such as "2GiB", or a share of up to 100% such as "25%""#,
    },
];

/// The options that the reentrant scheme cannot follow, since it records no operators.
pub const TAPE_OPTIONS: [&str; 4] = ["keep", "group", "offload", "budget"];

const CONFLICTS: [([&str; 2], &str); 6] = [
    (
        ["group", "every"],
        "a group is a run of layers that are all checkpointed",
    ),
    (
        ["budget", "every"],
        "a layer that is left out would hold bytes beyond the budget",
    ),
    (
        ["budget", "first"],
        "a layer that is left out would hold bytes beyond the budget",
    ),
    (
        ["budget", "group"],
        "a budget plans for layers whose boundaries are held",
    ),
    (
        ["budget", "keep"],
        "a budget chooses for itself what to keep",
    ),
    (
        ["budget", "offload"],
        "a budget plans for values that stay on the device",
    ),
];

/// Which layers become regions, and what a region keeps or offloads.
///
/// An option that is not set falls back on the source below it, and at last on the default: every
/// layer, nothing kept, nothing offloaded.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
#[must_use]
pub struct Policy {
    /// See [`Policy::every`].
    pub every: Option<usize>,
    /// See [`Policy::first`].
    pub first: Option<usize>,
    /// See [`Policy::group`].
    pub group: Option<Group>,
    /// See [`Policy::keep`].
    pub keep: Option<Keep>,
    /// See [`Policy::offload`].
    pub offload: Option<Offload>,
    /// See [`Policy::budget`].
    pub budget: Option<Budget>,
}

impl Policy {
    /// A policy with no option set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Checkpoints each `n`th layer: 2 means the second, fourth, and so on.
    pub fn every(mut self, n: usize) -> Self {
        self.every = Some(n);
        self
    }

    /// Checkpoints only the first `n` layers.
    pub fn first(mut self, n: usize) -> Self {
        self.first = Some(n);
        self
    }

    /// Also frees the boundaries inside each run of layers.
    pub fn group(mut self, group: Group) -> Self {
        self.group = Some(group);
        self
    }

    /// Keeps these operators' results instead of replaying them.
    pub fn keep(mut self, keep: Keep) -> Self {
        self.keep = Some(keep);
        self
    }

    /// Moves what a region holds off the device until backward.
    pub fn offload(mut self, offload: Offload) -> Self {
        self.offload = Some(offload);
        self
    }

    /// Bounds the bytes held until backward, and leaves the choice of what to keep to the runtime.
    pub fn budget(mut self, budget: Budget) -> Self {
        self.budget = Some(budget);
        self
    }

    /// Reads options from their names and their values as text, and checks them.
    pub fn parse<'a>(
        entries: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Self, PolicyError> {
        let mut policy = Self::new();
        for (name, value) in entries {
            policy.set(name, value)?;
        }
        policy.check()?;
        Ok(policy)
    }

    /// Refuses a value that is out of range, and options that contradict each other.
    pub fn check(&self) -> Result<(), PolicyError> {
        for (name, value) in self.entries() {
            Self::new().set(name, &value)?;
        }
        let holds = |options: [&str; 2]| options.iter().all(|name| self.has_effect(name));
        refuse_first_conflict(holds)
    }
}

/// What the project's other crates need. It is not an API for users.
#[doc(hidden)]
impl Policy {
    /// Sets one option from its value as text. A list has commas between its items.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), PolicyError> {
        let unknown = || PolicyError::UnknownOption(name.to_owned());
        let option = OPTIONS.iter().find(|option| option.name == name);
        let option = option.ok_or_else(unknown)?;
        let bad = || PolicyError::BadValue {
            option: option.name,
            value: value.to_owned(),
            expected: option.expected,
        };
        let text = value.trim();
        match name {
            "every" => self.every = Some(parse_count(text).ok_or_else(bad)?),
            "first" => self.first = Some(parse_count(text).ok_or_else(bad)?),
            "group" => self.group = Some(Group::parse(text).ok_or_else(bad)?),
            "keep" => self.keep = Some(Keep::parse(text).ok_or_else(bad)?),
            "offload" => self.offload = Some(Offload::parse(text).ok_or_else(bad)?),
            "budget" => self.budget = Some(Budget::parse(text).ok_or_else(bad)?),
            _ => return Err(unknown()),
        }
        Ok(())
    }

    /// The options that are set, with their values as [`Policy::set`] takes them.
    pub fn entries(&self) -> Vec<(&'static str, String)> {
        let values = [
            self.every.map(|value| value.to_string()),
            self.first.map(|value| value.to_string()),
            self.group.map(|value| value.to_string()),
            self.keep.as_ref().map(|value| value.to_string()),
            self.offload.map(|value| value.to_string()),
            self.budget.map(|value| value.to_string()),
        ];
        let named = OPTIONS.iter().zip(values);
        named
            .filter_map(|(option, value)| Some((option.name, value?)))
            .collect()
    }

    /// Refuses the option `name` if it would contradict one of these.
    pub fn admits(&self, name: &str) -> Result<(), PolicyError> {
        refuse_first_conflict(|[one, other]| {
            (name == one && self.has_effect(other)) || (name == other && self.has_effect(one))
        })
    }

    /// Whether regions move what they hold off their device.
    pub fn offloads(&self) -> bool {
        self.offload.is_some_and(|place| place != Offload::None)
    }

    /// Whether a group has more than one layer.
    pub fn groups(&self) -> bool {
        self.group.is_some_and(|group| group != Group::Layers(1))
    }

    /// An option that is in effect, and that the reentrant scheme cannot follow.
    pub fn option_needing_a_tape(&self) -> Option<&'static str> {
        TAPE_OPTIONS.into_iter().find(|name| match *name {
            "keep" => self.keep.as_ref().is_some_and(|keep| *keep != Keep::None),
            name => self.has_effect(name),
        })
    }

    /// This policy under `above`, whose options replace these and drop any that contradict them.
    pub fn overridden_by(&self, above: &Self) -> Self {
        let survives = |name| above.admits(name).is_ok();
        let keep = self.keep.as_ref().filter(|_| survives("keep"));
        Self {
            every: above.every.or(self.every.filter(|_| survives("every"))),
            first: above.first.or(self.first.filter(|_| survives("first"))),
            group: above.group.or(self.group.filter(|_| survives("group"))),
            keep: above.keep.as_ref().or(keep).cloned(),
            offload: above
                .offload
                .or(self.offload.filter(|_| survives("offload"))),
            budget: above.budget.or(self.budget.filter(|_| survives("budget"))),
        }
    }

    /// An option that only spells out its default contradicts nothing. `keep = "none"` does
    /// contradict a budget, which exists to keep things.
    fn has_effect(&self, name: &str) -> bool {
        match name {
            "every" => self.every.is_some_and(|n| n != 1),
            "first" => self.first.is_some(),
            "group" => self.groups(),
            "keep" => self.keep.is_some(),
            "offload" => self.offloads(),
            _ => self.budget.is_some(),
        }
    }
}

fn refuse_first_conflict(holds: impl Fn([&str; 2]) -> bool) -> Result<(), PolicyError> {
    match CONFLICTS.into_iter().find(|(options, _)| holds(*options)) {
        Some((options, reason)) => Err(PolicyError::Conflict { options, reason }),
        None => Ok(()),
    }
}
