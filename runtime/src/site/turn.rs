//! Decides whether one layer's turn becomes a region.

use std::sync::Once;

use tch_checkpoint_bridge::is_grad_enabled;
use tch_checkpoint_policy::{Group, Policy};

use super::{Site, policy};
use crate::fault::warn;
use crate::region::{Guard, Region};
use crate::tape::GroupId;
use crate::{Mode, hooks, step};

/// One layer's turn at a site.
#[derive(Clone, Copy, Debug)]
pub struct Turn {
    site: Site,
    layer_type: Option<&'static str>,
    counting: Counting,
}

#[derive(Clone, Copy, Debug)]
enum Counting {
    Lone,
    SinceBackward,
    InLoop(Position),
}

/// A layer's place in one run of a loop.
#[derive(Clone, Copy, Debug)]
pub(super) struct Position {
    pub(super) run: u64,
    pub(super) index: usize,
    pub(super) depth: Option<usize>,
}

impl Turn {
    pub(super) fn lone(site: Site) -> Self {
        Self {
            site,
            layer_type: None,
            counting: Counting::Lone,
        }
    }

    pub(super) fn whole(site: Site) -> Self {
        Self {
            counting: Counting::SinceBackward,
            ..Self::lone(site)
        }
    }

    pub(super) fn in_loop(site: Site, position: Position) -> Self {
        Self {
            counting: Counting::InLoop(position),
            ..Self::lone(site)
        }
    }

    /// Names the layer's type, for rules to match.
    pub fn of_type(self, type_name: &'static str) -> Self {
        Self {
            layer_type: Some(type_name),
            ..self
        }
    }

    /// Begins a region, if the policy picks this turn.
    pub fn begin(self) -> Guard {
        self.region(None).map(Region::open).unwrap_or_default()
    }

    pub(crate) fn begin_with(self, policy: &Policy) -> Guard {
        self.region(Some(policy))
            .map(Region::open)
            .unwrap_or_default()
    }

    /// The region for this turn, if it is to be checkpointed. `given` replaces the site's options.
    pub(crate) fn region(self, given: Option<&Policy>) -> Option<Region> {
        if crate::mode() == Mode::Off || !is_grad_enabled() {
            return None;
        }
        if let Err(error) = hooks::install() {
            static WARNING: Once = Once::new();
            WARNING.call_once(|| warn(&format!("nothing is checkpointed, because {error}")));
            return None;
        }
        let (site, policy) = policy::resolve(&self.site, self.layer_type, given)?;
        let (account, calls) = step::current().enter(site);
        let position = match self.counting {
            Counting::Lone => None,
            Counting::SinceBackward => Some(Position {
                run: site.number * 2 + 1,
                index: calls,
                depth: None,
            }),
            Counting::InLoop(position) => Some(position),
        };
        let group = match (position, &policy) {
            (Some(position), Ok(policy)) if !position.is_picked_by(policy) => return None,
            (Some(position), Ok(policy)) => position.group(policy),
            _ => None,
        };
        Some(Region::new(account, policy, group))
    }
}

impl Position {
    fn is_picked_by(self, policy: &Policy) -> bool {
        let number = self.index + 1;
        number.is_multiple_of(policy.every.unwrap_or(1))
            && number <= policy.first.unwrap_or(usize::MAX)
    }

    fn group(self, policy: &Policy) -> Option<GroupId> {
        let index = match (policy.group.filter(|_| policy.groups())?, self.depth) {
            (Group::Layers(size), _) => self.index / size,
            (_, Some(depth)) => {
                self.index / depth.min(policy.first.unwrap_or(depth)).isqrt().max(1)
            }
            // Groups of 1, 3, 5, ... layers need no depth, and there are as many.
            (_, None) => self.index.isqrt(),
        };
        Some(GroupId {
            run: self.run,
            index,
        })
    }
}
