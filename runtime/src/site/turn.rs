//! Decides whether one layer's turn becomes a region.

use std::sync::Arc;

use tch_checkpoint_bridge::{self as bridge, is_grad_enabled};
use tch_checkpoint_policy::Policy;

use super::config;
use super::place::Site;
use super::policy::{self, Resolved};
use crate::add_ons::ADD_ONS;
use crate::base::error::Result;
use crate::base::mode::{Mode, mode};
use crate::base::site::SiteInfo;
use crate::base::site::check::Check;
use crate::engine::context::{EndedPart, current_step, is_intercepted};
use crate::engine::guard::Guard;
use crate::engine::refusal::refuse;
use crate::engine::setup::Setup;
use crate::engine::{hooks, regions};
use crate::graph::placement::{Part, Position, Run};
use crate::report::{Warning, WarningKind};
use crate::step::RegionRequest;

static SETUP: Setup = Setup {
    add_ons: &ADD_ONS,
    configuration_warnings: config::unmatched_rules,
};

/// One layer's place in a loop, from which the policy decides whether that layer is checkpointed.
///
/// [`layers!`](crate::layers) and [`counter!`](crate::counter) give out turns. Pass each to
/// [`recompute!`](crate::recompute), [`round!`](crate::round), [`add_layers!`](crate::add_layers),
/// [`rerun!`](crate::rerun) or a method of [`SequentialExt`](crate::SequentialExt). A turn carries its
/// loop's options. The policy is looked up when the layer runs, so a turn that was stored when the model
/// was built follows a later [`Config`](crate::Config).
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

/// What `every`, `first` and `group` count.
#[derive(Clone, Copy, Debug)]
enum Counting {
    /// Nothing, so the turn is always a region.
    Lone,
    /// The site's calls since the last backward.
    SinceBackward,
    InLoop(Position),
}

impl Site {
    /// The turn of a call that is always checkpointed.
    pub fn lone(self) -> Turn {
        Turn::new(self, Counting::Lone)
    }

    /// The turn of a method whose calls are counted from the last backward.
    pub fn whole(self) -> Turn {
        Turn::new(self, Counting::SinceBackward)
    }
}

impl Turn {
    fn new(site: Site, counting: Counting) -> Self {
        Self {
            site,
            layer_type: None,
            counting,
            extent: Extent::All,
        }
    }

    pub(super) fn in_loop(site: Site, position: Position) -> Self {
        Self::new(site, Counting::InLoop(position))
    }

    /// Names the layer's type, for rules to match.
    #[doc(hidden)]
    pub fn of_type(self, type_name: &'static str) -> Self {
        Self {
            layer_type: Some(type_name),
            ..self
        }
    }

    /// Names the type of a layer whose expression must not be evaluated, so `layer` is always `None`.
    #[doc(hidden)]
    pub fn of_layer<T: ?Sized>(self, _layer: Option<&T>) -> Self {
        self.of_type(std::any::type_name::<T>())
    }

    /// The turn of the calls in this one's round, which are regions only where a rule for their
    /// layer's type gives them another policy.
    #[doc(hidden)]
    pub fn inside(self) -> Self {
        Self {
            extent: Extent::Inside,
            ..self
        }
    }

    /// Makes one turn of each `steps` rounds of its loop.
    #[doc(hidden)]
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
        let part = Part {
            run: position.run,
            region: position.index,
            order,
        };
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
    #[doc(hidden)]
    pub fn begin(self) -> Guard {
        if !is_grad_enabled() {
            return Guard::default();
        }
        match self.extent {
            Extent::Inside if self.policy(self.layer_type) == self.policy(None) => Guard::default(),
            Extent::All | Extent::Inside => open(self.request(None)),
            Extent::Part { part, is_last } => self.begin_part(part, is_last),
        }
    }

    fn begin_part(self, part: Part, is_last: bool) -> Guard {
        let Some(policy) = self.policy(self.layer_type) else {
            return open(self.request(None));
        };
        let mut guard = None;
        if regions::follows_last_part(part, &policy) {
            guard = match self.counting {
                // The first part has counted the call, and was no region either.
                Counting::InLoop(position) if !position.is_picked_by(&policy) => {
                    Some(Guard::default())
                }
                _ => regions::resume(),
            };
        }
        let guard = guard.unwrap_or_else(|| open(self.request(None)));
        if is_last {
            return guard;
        }
        guard.pausing(EndedPart { part, policy })
    }

    /// The site's policy for a type of layer, unless it is off or not valid.
    fn policy(self, layer_type: Option<&'static str>) -> Option<Arc<Policy>> {
        Self { layer_type, ..self }.resolve(None)?.policy.ok()
    }

    /// Begins a region, with `policy` in place of the site's options.
    pub(crate) fn begin_with(self, policy: &Policy) -> Guard {
        open(self.request(Some(policy)))
    }

    /// Counts a call that is no region, so that the report shows its site and rules match it.
    pub(crate) fn pass(self) {
        if is_grad_enabled()
            && let Some(resolved) = self.resolve(None)
        {
            current_step().visit(resolved.site).count_call();
        }
    }

    /// Begins the region of one piece of a call, under `policy` whatever the site's own may be. The
    /// report is told of no policy, since the user chose none that a warning could be about.
    pub(crate) fn begin_piece(self, policy: &Arc<Policy>) -> Guard {
        if !is_grad_enabled() || is_intercepted() {
            return Guard::default();
        }
        let Some(resolved) = self.resolve(None) else {
            return Guard::default();
        };
        if let Err(error) = resolved.policy {
            return refuse(error);
        }
        let step = current_step();
        let site = step.visit(resolved.site);
        site.count_call();
        regions::open(RegionRequest {
            step,
            site,
            policy: policy.clone(),
            position: Some(Position::PIECE),
            check: next_check(resolved.site),
        })
    }

    /// The site and its policy, unless checkpointing is off. Grad mode makes no difference.
    pub(crate) fn resolve(self, given: Option<&Policy>) -> Option<Resolved> {
        if mode() == Mode::Off {
            return None;
        }
        if let Err(error) = hooks::install(&SETUP) {
            let message = format!("nothing is checkpointed, because {error}");
            Warning::of_process(WarningKind::NotInstalled, message).send();
            return None;
        }
        policy::resolve(&self.site, self.layer_type, given)
    }

    /// Counts this turn. If it is to be checkpointed, returns its region, or why its options are not
    /// valid. A policy that is `given` replaces the site's options.
    pub(crate) fn request(self, given: Option<&Policy>) -> Option<bridge::Result<RegionRequest>> {
        if !is_grad_enabled() {
            return None;
        }
        let resolved = self.resolve(given)?;
        let (info, step) = (resolved.site, current_step());
        let site = step.visit(info);
        let earlier_calls = site.count_call();
        let policy = match resolved.policy {
            Ok(policy) => policy,
            Err(error) => return Some(Err(error)),
        };
        if earlier_calls == 0 {
            site.row().note_policy(&policy);
        }
        let position = match self.counting {
            Counting::Lone => None,
            Counting::SinceBackward => Some(Position {
                run: Run::Calls(info.id),
                index: earlier_calls,
                depth: None,
            }),
            Counting::InLoop(position) => Some(position),
        };
        if position.is_some_and(|position| !position.is_picked_by(&policy)) {
            return None;
        }
        if let Err(error) = check_add_ons(&policy) {
            return Some(Err(error.at(&info.place)));
        }
        Some(Ok(RegionRequest {
            step,
            site,
            policy,
            position,
            check: next_check(info),
        }))
    }
}

/// Fails if the policy wants an add-on that cannot work on this thread.
pub(crate) fn check_add_ons(policy: &Policy) -> Result<()> {
    for add_on in ADD_ONS {
        if add_on.is_wanted_by(policy) {
            add_on.check_thread()?;
        }
    }
    Ok(())
}

fn next_check(site: &SiteInfo) -> Check {
    match mode() {
        Mode::Verify => Check::Verify,
        _ => site.checks.next_check(),
    }
}

fn open(request: Option<bridge::Result<RegionRequest>>) -> Guard {
    match request {
        Some(Ok(request)) => regions::open(request),
        Some(Err(error)) => refuse(error),
        None => Guard::default(),
    }
}
