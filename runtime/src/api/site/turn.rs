//! Decides whether one layer's turn becomes a region.

use std::sync::{Arc, Once};

use tch_checkpoint_bridge::{self as bridge, is_grad_enabled};
use tch_checkpoint_policy::Policy;

use super::{Site, policy};
use crate::api::refusal::Refusal;
use crate::api::step;
use crate::base::fault::warn;
use crate::base::mode::{Mode, mode};
use crate::base::site::Check;
use crate::engine::context::{self, Guard, Region};
use crate::plan::placement::{Position, Run};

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
        open(self.region(None))
    }

    pub(crate) fn begin_with(self, policy: &Policy) -> Guard {
        open(self.region(Some(policy)))
    }

    /// The site and its policy, unless checkpointing is off. Grad mode makes no difference.
    pub(crate) fn resolve(self, given: Option<&Policy>) -> Option<policy::Resolved> {
        if mode() == Mode::Off {
            return None;
        }
        if let Err(error) = step::install() {
            static WARNING: Once = Once::new();
            WARNING.call_once(|| warn(&format!("nothing is checkpointed, because {error}")));
            return None;
        }
        policy::resolve(&self.site, self.layer_type, given)
    }

    /// The region for this turn, if it is to be checkpointed, or why its options are not valid.
    /// `given` replaces the site's options.
    pub(crate) fn region(self, given: Option<&Policy>) -> Option<bridge::Result<Region>> {
        if !is_grad_enabled() {
            return None;
        }
        let (site, policy) = self.resolve(given)?;
        let ledger = context::ledger();
        let (row, calls) = ledger.enter(site);
        if calls == 0 {
            row.figures.lock().policy = policy.as_ref().ok().cloned();
        }
        let position = match self.counting {
            Counting::Lone => None,
            Counting::SinceBackward => Some(Position {
                run: Run::Calls(site.id),
                index: calls,
                depth: None,
            }),
            Counting::InLoop(position) => Some(position),
        };
        if let (Some(position), Ok(policy)) = (position, &policy)
            && !position.is_picked_by(policy)
        {
            return None;
        }
        Some(policy.map(|policy| Region {
            ledger,
            row,
            position,
            policy,
            check: match mode() {
                Mode::Verify => Check::Verify,
                _ => site.next_check(),
            },
        }))
    }
}

fn open(region: Option<bridge::Result<Region>>) -> Guard {
    match region {
        Some(Ok(region)) => context::open(region),
        Some(Err(error)) if !context::is_intercepted() => {
            context::intercept(Arc::new(Refusal(error)))
        }
        _ => Guard::default(),
    }
}
