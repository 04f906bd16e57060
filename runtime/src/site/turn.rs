//! Decides whether one layer's turn becomes a region.

use std::sync::{Arc, Once};

use tch_checkpoint_bridge::{self as bridge, is_grad_enabled};
use tch_checkpoint_policy::Policy;

use super::{Site, policy};
use crate::engine::refusal::Refusal;
use crate::api::step;
use crate::base::error::warn;
use crate::base::mode::{Mode, mode};
use crate::base::site::{Check, SiteInfo};
use crate::engine::context::{self, Guard, Region};
use crate::graph::placement::{Part, Position, Run};

/// One layer's turn at a site.
#[derive(Clone, Copy, Debug)]
pub struct Turn {
    site: Site,
    layer_type: Option<&'static str>,
    counting: Counting,
    extent: Extent,
}

/// How much of a region a turn's code is.
#[derive(Clone, Copy, Debug)]
enum Extent {
    All,
    Part {
        part: Part,
        is_last: bool,
    },
    /// A call in a round that is a region already.
    Inside,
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
            extent: Extent::All,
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

    /// The same for a layer that is never evaluated: `layer` is `None`.
    pub fn of_layer<T: ?Sized>(self, _layer: Option<&T>) -> Self {
        self.of_type(std::any::type_name::<T>())
    }

    /// The turn of the calls in this one's round, which are regions only where a rule for their
    /// layer's type gives them another policy.
    pub fn inside(self) -> Self {
        Self {
            extent: Extent::Inside,
            ..self
        }
    }

    /// Makes one turn of each `steps` rounds of its loop.
    pub fn in_steps_of(self, steps: usize) -> Self {
        let Counting::InLoop(round) = self.counting else {
            return self;
        };
        let next = round.index + 1;
        let position = Position {
            index: round.index / steps,
            depth: round.depth.map(|depth| depth.div_ceil(steps)),
            ..round
        };
        let is_last = next.is_multiple_of(steps) || round.depth == Some(next);
        Self::in_loop(self.site, position).part(round.index, is_last)
    }

    /// Makes one region with the parts of this turn that run right before it, in their `order`.
    pub(crate) fn part(self, order: usize, is_last: bool) -> Self {
        let Counting::InLoop(position) = self.counting else {
            return self;
        };
        let of = (position.run, position.index);
        let part = Part { of, order };
        Self {
            extent: Extent::Part { part, is_last },
            ..self
        }
    }

    /// This turn, checkpointed wherever it stands in its loop.
    pub(crate) fn uncounted(self) -> Self {
        Self {
            counting: Counting::Lone,
            ..self
        }
    }

    /// Begins a region, if the policy picks this turn.
    pub fn begin(self) -> Guard {
        match self.extent {
            _ if !is_grad_enabled() => Guard::default(),
            Extent::Inside if self.policy(self.layer_type) == self.policy(None) => Guard::default(),
            Extent::All | Extent::Inside => open(self.region(None)),
            Extent::Part { part, is_last } => self.begin_part(part, is_last),
        }
    }

    fn begin_part(self, part: Part, is_last: bool) -> Guard {
        let Some(policy) = self.policy(self.layer_type) else {
            return open(self.region(None));
        };
        let resumed = match self.counting {
            _ if !context::follows(part, &policy) => None,
            Counting::InLoop(position) if !position.is_picked_by(&policy) => Some(Guard::default()),
            _ => context::resume(),
        };
        let guard = resumed.unwrap_or_else(|| open(self.region(None)));
        match is_last {
            true => guard,
            false => guard.pausing(part, policy),
        }
    }

    /// The site's policy for a type of layer, unless it is off or not valid.
    fn policy(self, layer_type: Option<&'static str>) -> Option<Arc<Policy>> {
        Self { layer_type, ..self }.resolve(None)?.1.ok()
    }

    pub(crate) fn begin_with(self, policy: &Policy) -> Guard {
        open(self.region(Some(policy)))
    }

    /// Counts a call that is no region, so that the report shows its site and rules match it.
    pub(crate) fn pass(self) {
        if is_grad_enabled()
            && let Some((site, _)) = self.resolve(None)
        {
            context::ledger().enter(site);
        }
    }

    /// Begins the region of one chunk of a loss, under `policy` whatever the site's own may be.
    pub(crate) fn begin_chunk(self, policy: &Arc<Policy>) -> Guard {
        if !is_grad_enabled() || context::is_intercepted() {
            return Guard::default();
        }
        let site = match self.resolve(None) {
            Some((site, Ok(_))) => site,
            Some((_, Err(error))) => return refuse(error),
            None => return Guard::default(),
        };
        let ledger = context::ledger();
        // The row is given no policy, since the user chose none that a warning could be about.
        let (row, _) = ledger.enter(site);
        context::open(Region {
            ledger,
            row,
            policy: policy.clone(),
            position: Some(Position {
                run: Run::Tiles,
                index: 0,
                depth: None,
            }),
            check: check_of(site),
        })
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
        let policy = policy.and_then(|policy| check_ranks(site, &policy).map(|()| policy));
        Some(policy.map(|policy| Region {
            ledger,
            row,
            position,
            policy,
            check: check_of(site),
        }))
    }
}

/// Fails if the policy splits inputs over ranks, and this thread has none.
pub(crate) fn check_ranks(site: &SiteInfo, policy: &Policy) -> bridge::Result<()> {
    if policy.distributes() {
        context::ranks().map_err(|error| error.at(&site.place))?;
    }
    Ok(())
}

/// Forward cannot fail, so all that autograd saves while the guard lives becomes this error.
pub(crate) fn refuse(error: bridge::Error) -> Guard {
    if context::is_intercepted() {
        return Guard::default();
    }
    context::intercept(Arc::new(Refusal(error)))
}

fn check_of(site: &SiteInfo) -> Check {
    match mode() {
        Mode::Verify => Check::Verify,
        _ => site.next_check(),
    }
}

fn open(region: Option<bridge::Result<Region>>) -> Guard {
    match region {
        Some(Ok(region)) => context::open(region),
        Some(Err(error)) => refuse(error),
        None => Guard::default(),
    }
}
