//! The options themselves: their names, their help, and which of them exclude each other.

use std::fmt;

/// One of the policy's options.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PolicyOption {
    /// `every`
    Every,
    /// `first`
    First,
    /// `group`
    Group,
    /// `keep`
    Keep,
    /// `offload`
    Offload,
    /// `budget`
    Budget,
    /// `peak`
    Peak,
    /// `tile`
    Tile,
    /// `distribute_saved_activations`
    Distribute,
}

/// The pairs that cannot hold together, and why.
pub(crate) const CONFLICTS: [([PolicyOption; 2], &str); 5] = [
    (
        [PolicyOption::Group, PolicyOption::Every],
        "a group is a run of layers that are all checkpointed",
    ),
    (
        [PolicyOption::Budget, PolicyOption::Every],
        "a layer that is left out would hold bytes beyond the budget",
    ),
    (
        [PolicyOption::Budget, PolicyOption::First],
        "a layer that is left out would hold bytes beyond the budget",
    ),
    (
        [PolicyOption::Peak, PolicyOption::Budget],
        "each chooses for itself what to keep",
    ),
    (
        [PolicyOption::Peak, PolicyOption::Group],
        "a peak chooses for itself which boundaries to free",
    ),
];

impl PolicyOption {
    /// Every option, in the order in which they are listed and written.
    pub const ALL: [Self; 9] = [
        Self::Every,
        Self::First,
        Self::Group,
        Self::Keep,
        Self::Offload,
        Self::Budget,
        Self::Peak,
        Self::Tile,
        Self::Distribute,
    ];

    /// The option with this name.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|option| option.name() == name)
    }

    /// The option's name.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Every => "every",
            Self::First => "first",
            Self::Group => "group",
            Self::Keep => "keep",
            Self::Offload => "offload",
            Self::Budget => "budget",
            Self::Peak => "peak",
            Self::Tile => "tile",
            Self::Distribute => "distribute_saved_activations",
        }
    }

    /// Its flag, without the leading dashes.
    pub const fn flag(self) -> &'static str {
        match self {
            Self::Distribute => "distribute-saved-activations",
            _ => self.name(),
        }
    }

    /// Whether its name alone means `true`.
    pub const fn is_switch(self) -> bool {
        matches!(self, Self::Distribute)
    }

    /// A placeholder for its value.
    pub const fn value_name(self) -> &'static str {
        match self {
            Self::Every | Self::First => "N",
            Self::Group => "N|sqrt",
            Self::Keep => "OPERATORS",
            Self::Offload => "none|host|disk",
            Self::Budget => "SIZE|PERCENT",
            Self::Peak => "auto|SIZE|'SIZE total'",
            Self::Tile => "ROWS",
            Self::Distribute => "true|false",
        }
    }

    /// What it does.
    pub const fn summary(self) -> &'static str {
        match self {
            Self::Every => "Checkpoint each Nth layer: 2 means the second, fourth, ...",
            Self::First => "Checkpoint only the first N layers",
            Self::Group => "Also free the boundaries inside each run of N layers",
            Self::Keep => {
                "Keep these results instead of replaying them: none, matmul, alternate_matmul, \
                 all, or operator names with commas between"
            }
            Self::Offload => "Move what a region holds off the device until backward",
            Self::Budget => {
                "Hold at most this much until backward, and choose what to keep for the least time"
            }
            Self::Peak => {
                "Take the least time that fits the device, that adds at most SIZE, or that stays \
                 within SIZE in total"
            }
            Self::Tile => "Give each tile this many rows, where the source asks for tiles",
            Self::Distribute => "Split each region's inputs over the tensor-parallel ranks",
        }
    }

    /// Whether the reentrant scheme cannot follow it, since that records no operators.
    pub const fn needs_a_tape(self) -> bool {
        match self {
            Self::Every | Self::First | Self::Tile => false,
            Self::Group
            | Self::Keep
            | Self::Offload
            | Self::Budget
            | Self::Peak
            | Self::Distribute => true,
        }
    }

    /// The values that it takes.
    pub(crate) const fn expected(self) -> &'static str {
        match self {
            Self::Every => "a whole number from 1 up, where 1 means every layer",
            Self::First | Self::Tile => "a whole number from 1 up",
            Self::Group => r#"a whole number from 1 up, or "sqrt""#,
            Self::Keep => {
                r#""none", "matmul", "alternate_matmul", "all", or operator names such as "mm, bmm""#
            }
            Self::Offload => r#""none", "host" or "disk""#,
            Self::Budget => r#"a size such as "2GiB", or a share of up to 100% such as "25%""#,
            Self::Peak => {
                r#""auto", what a step may add such as "6GiB", or a limit such as "20GiB total""#
            }
            Self::Distribute => "true or false",
        }
    }
}

impl fmt::Display for PolicyOption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
