//! A set of options, and how sets combine.

use std::fmt::Display;

use crate::error::PolicyError;
use crate::option::{CONFLICTS, PolicyOption};
use crate::values::{Budget, Group, Keep, Offload, Peak, lacks_unit, parse_count, without_total};

/// Which layers are checkpointed, and what their regions keep or offload.
///
/// Each method sets the option of the same name in `#[checkpoint]`, so `Policy::new().every(2)` means
/// what `#[checkpoint(every = 2)]` does. Give a policy to `checkpoint_with`, a `Config` or a `Rule`.
///
/// An option that is not set keeps the value from a weaker source, such as the attribute under a
/// configuration. If no source sets any, every layer is checkpointed, and nothing is kept or offloaded.
///
/// `group` cannot go with `every`, nor `budget` with `every` or `first`, nor `peak` with `budget` or
/// `group`. The methods accept any value, and [`check`](Self::check) finds the mistakes.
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
    /// See [`Policy::peak`].
    pub peak: Option<Peak>,
    /// See [`Policy::tile`].
    pub tile: Option<usize>,
    /// See [`Policy::distribute_saved_activations`].
    pub distribute_saved_activations: Option<bool>,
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

    /// Also frees the layers' inputs inside each run of layers, and holds only the first input of the run.
    /// Most layers are then replayed twice.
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
    ///
    /// Under a [`peak`](Self::peak), the runtime keeps, replays or moves each value, and moves a region's
    /// inputs only when memory is short. With [`Offload::Host`] it then also moves the optimiser's state,
    /// if the step needs the room. Weights and gradients never move.
    pub fn offload(mut self, offload: Offload) -> Self {
        self.offload = Some(offload);
        self
    }

    /// Bounds the bytes held until backward, and leaves the choice of what to keep to the runtime.
    pub fn budget(mut self, budget: Budget) -> Self {
        self.budget = Some(budget);
        self
    }

    /// Bounds the memory of a training step. The runtime keeps what fits, and replays the rest.
    ///
    /// If the step cannot fit the limit, it runs in as little memory as it can, and a warning says so.
    pub fn peak(mut self, peak: Peak) -> Self {
        self.peak = Some(peak);
        self
    }

    /// Gives each tile this many rows. It makes no tiles where the source asks for none.
    pub fn tile(mut self, rows: usize) -> Self {
        self.tile = Some(rows);
        self
    }

    /// Has each rank of a tensor-parallel group hold only its share of a region's inputs.
    pub fn distribute_saved_activations(mut self, distribute: bool) -> Self {
        self.distribute_saved_activations = Some(distribute);
        self
    }

    /// Reads options from their names and their values as text, and checks them.
    pub fn parse<'a>(
        entries: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Self, PolicyError> {
        let mut policy = Self::new();
        for (name, value) in entries {
            let unknown = || PolicyError::UnknownOption(name.to_owned());
            policy.set(PolicyOption::named(name).ok_or_else(unknown)?, value)?;
        }
        policy.check()?;
        Ok(policy)
    }

    /// Refuses a value that is out of range, and options that contradict each other.
    pub fn check(&self) -> Result<(), PolicyError> {
        for option in PolicyOption::ALL {
            if !self.is_in_range(option) {
                let value = self.text(option).unwrap_or_default();
                return Err(PolicyError::bad_value(option, value));
            }
        }
        refuse_first_conflict(|[one, other]| self.has_effect(one) && self.has_effect(other))
    }
}

/// What the project's other crates need. It is not an API for users.
#[doc(hidden)]
impl Policy {
    /// Sets one option from its value as text. A list has commas between its items, and words may
    /// have capitals.
    pub fn set(&mut self, option: PolicyOption, value: &str) -> Result<(), PolicyError> {
        let bad = || PolicyError::bad_value(option, value);
        let text = value.trim();
        let size = match without_total(text) {
            Some(size) if option == PolicyOption::Peak => size,
            _ => text,
        };
        if matches!(option, PolicyOption::Budget | PolicyOption::Peak) && lacks_unit(size) {
            return Err(PolicyError::MissingUnit {
                option: option.name(),
                value: text.to_owned(),
            });
        }
        match option {
            PolicyOption::Every => self.every = Some(parse_count(text).ok_or_else(bad)?),
            PolicyOption::First => self.first = Some(parse_count(text).ok_or_else(bad)?),
            PolicyOption::Group => self.group = Some(Group::parse(text).ok_or_else(bad)?),
            PolicyOption::Keep => self.keep = Some(Keep::parse(text).ok_or_else(bad)?),
            PolicyOption::Offload => self.offload = Some(Offload::parse(text).ok_or_else(bad)?),
            PolicyOption::Budget => self.budget = Some(Budget::parse(text).ok_or_else(bad)?),
            PolicyOption::Peak => self.peak = Some(Peak::parse(text).ok_or_else(bad)?),
            PolicyOption::Tile => self.tile = Some(parse_count(text).ok_or_else(bad)?),
            PolicyOption::Distribute => {
                let switch = text.to_ascii_lowercase().parse().map_err(|_| bad())?;
                self.distribute_saved_activations = Some(switch);
            }
        }
        Ok(())
    }

    /// The options that are set, with their values as [`Policy::set`] takes them.
    pub fn entries(&self) -> impl Iterator<Item = (PolicyOption, String)> {
        let options = PolicyOption::ALL.into_iter();
        options.filter_map(|option| Some((option, self.text(option)?)))
    }

    /// Refuses `option` if it would contradict one of these.
    pub fn admits(&self, option: PolicyOption) -> Result<(), PolicyError> {
        refuse_first_conflict(|[one, other]| {
            (option == one && self.has_effect(other)) || (option == other && self.has_effect(one))
        })
    }

    /// Whether regions move what they hold off their device.
    pub fn offloads(&self) -> bool {
        self.offload.is_some_and(|place| place != Offload::None)
    }

    /// Whether regions split their inputs over ranks.
    pub fn distributes(&self) -> bool {
        self.distribute_saved_activations == Some(true)
    }

    /// Whether a group has more than one layer.
    pub fn groups(&self) -> bool {
        self.group.is_some_and(|group| group != Group::Layers(1))
    }

    /// An option that is in effect, and that the reentrant scheme cannot follow.
    pub fn option_needing_a_tape(&self) -> Option<PolicyOption> {
        let mut options = PolicyOption::ALL.into_iter();
        options.find(|option| option.needs_a_tape() && self.has_effect(*option))
    }

    /// This policy under `above`, whose options replace these and drop any that contradict them.
    pub fn overridden_by(&self, above: &Self) -> Self {
        let mut policy = self.clone();
        for option in PolicyOption::ALL {
            if above.is_set(option) || above.admits(option).is_err() {
                policy.copy(option, above);
            }
        }
        policy
    }
}

impl Policy {
    fn is_set(&self, option: PolicyOption) -> bool {
        self.value(option).is_some()
    }

    fn text(&self, option: PolicyOption) -> Option<String> {
        self.value(option).map(ToString::to_string)
    }

    fn value(&self, option: PolicyOption) -> Option<&dyn Display> {
        Some(match option {
            PolicyOption::Every => self.every.as_ref()?,
            PolicyOption::First => self.first.as_ref()?,
            PolicyOption::Group => self.group.as_ref()?,
            PolicyOption::Keep => self.keep.as_ref()?,
            PolicyOption::Offload => self.offload.as_ref()?,
            PolicyOption::Budget => self.budget.as_ref()?,
            PolicyOption::Peak => self.peak.as_ref()?,
            PolicyOption::Tile => self.tile.as_ref()?,
            PolicyOption::Distribute => self.distribute_saved_activations.as_ref()?,
        })
    }

    fn copy(&mut self, option: PolicyOption, source: &Self) {
        match option {
            PolicyOption::Every => self.every = source.every,
            PolicyOption::First => self.first = source.first,
            PolicyOption::Group => self.group = source.group,
            PolicyOption::Keep => self.keep.clone_from(&source.keep),
            PolicyOption::Offload => self.offload = source.offload,
            PolicyOption::Budget => self.budget = source.budget,
            PolicyOption::Peak => self.peak = source.peak,
            PolicyOption::Tile => self.tile = source.tile,
            PolicyOption::Distribute => {
                self.distribute_saved_activations = source.distribute_saved_activations
            }
        }
    }

    /// The builder takes values that no text would give.
    fn is_in_range(&self, option: PolicyOption) -> bool {
        match option {
            PolicyOption::Every => self.every != Some(0),
            PolicyOption::First => self.first != Some(0),
            PolicyOption::Group => self.group != Some(Group::Layers(0)),
            PolicyOption::Keep => self.keep.as_ref().is_none_or(Keep::is_well_formed),
            PolicyOption::Offload | PolicyOption::Distribute => true,
            PolicyOption::Budget => self.budget.is_none_or(Budget::is_in_range),
            PolicyOption::Peak => !matches!(self.peak, Some(Peak::Bytes(0) | Peak::Total(0))),
            PolicyOption::Tile => self.tile != Some(0),
        }
    }

    /// An option that only spells out its default contradicts nothing.
    fn has_effect(&self, option: PolicyOption) -> bool {
        match option {
            PolicyOption::Every => self.every.is_some_and(|n| n != 1),
            PolicyOption::First => self.first.is_some(),
            PolicyOption::Group => self.groups(),
            PolicyOption::Keep => self.keep.as_ref().is_some_and(|keep| *keep != Keep::None),
            PolicyOption::Offload => self.offloads(),
            PolicyOption::Budget => self.budget.is_some(),
            PolicyOption::Peak => self.peak.is_some(),
            PolicyOption::Tile => self.tile.is_some(),
            PolicyOption::Distribute => self.distributes(),
        }
    }
}

fn refuse_first_conflict(holds: impl Fn([PolicyOption; 2]) -> bool) -> Result<(), PolicyError> {
    match CONFLICTS.into_iter().find(|(options, _)| holds(*options)) {
        Some((options, reason)) => Err(PolicyError::Conflict {
            options: options.map(PolicyOption::name),
            reason,
        }),
        None => Ok(()),
    }
}
