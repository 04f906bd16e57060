//! The beginning and the end of a region, and the end of forward.

use std::sync::Arc;

use super::recorder::{OpenGroup, OpenRegion, Recorder, UnchargedStorage};
use crate::base::trace::trace;
use crate::base::work;
use crate::graph::placement::GroupId;
use crate::graph::{Fate, SpanId, SpanKind};
use crate::keep::budget::BudgetLimit;
use crate::keep::selection::Selection;
use crate::keep::{Forward, RegionStart};
use crate::op::precision::Precision;
use crate::report::Stage;
use crate::step::RegionRequest;
use crate::storage::account::Account;
use crate::tape::check::coverage::Path;
use crate::tape::lasting::Tape;
use crate::tape::region::Region;

/// Opens a region. The request's policy has all that the region inherits, and `budget` is its limit.
pub(crate) fn begin_region(
    recorder: &mut Recorder,
    tape: &mut Tape,
    request: RegionRequest,
    budget: Option<Arc<BudgetLimit>>,
) {
    end_paused_region(recorder, tape);
    recorder.watcher.poll(tape);
    let site = request.site.info();
    if recorder.regions.stack.is_empty() {
        request.step.enter_stage(Stage::Forward(site), 0);
    }
    let parent = join_group(recorder, tape, &request);
    // The last region's input has usually been dropped by now.
    recorder
        .uncharged
        .poll(UnchargedStorage::charge_if_unshared);

    let budget_bytes = budget.as_ref().map(|budget| budget.bytes.clone());
    let region = Region {
        span: tape.graph.begin_span(parent, SpanKind::Region),
        turn: request.site.count_regions(1),
        policy: request.policy,
        check: request.check,
        account: Account::new(request.site.account.clone(), budget_bytes),
        step: request.step,
        site_in_step: request.site,
    };
    let start = RegionStart {
        span: region.span,
        policy: &region.policy,
        position: request.position,
        turn: region.turn,
        is_outermost: recorder.regions.stack.is_empty(),
        account: region.account.clone(),
        memory: region.step.memory.clone(),
        budget,
    };
    let forward = Forward {
        graph: &tape.graph,
        values: &tape.sources,
    };
    let keeping = tape.keepers.begin_region(forward, start);
    if let Some(outer) = recorder.region() {
        outer.account.row().note_nested();
        region.account.row().note_nested();
    }
    if region.check.is_full() {
        region.step.census.open();
    }
    for add_on in &mut tape.add_ons {
        add_on.begin_region(&region, &tape.graph.spans);
    }
    tape.regions.insert(region.span, region.clone());
    recorder.regions.stack.push(OpenRegion {
        unrepeatable_operators: site.checks.unrepeatable_operators(),
        path: Path::of_turn(region.turn),
        selection: Selection::default(),
        keeping,
        last_inner_group: None,
        region,
    });
}

/// Joins or begins the group that a new region belongs to, if any. Returns that region's parent.
fn join_group(recorder: &mut Recorder, tape: &mut Tape, request: &RegionRequest) -> Option<SpanId> {
    let outer = recorder.region();
    let outer_span = outer.map(|outer| outer.span);
    let mut id = request
        .position
        .and_then(|position| position.group(&request.policy));
    if id.is_none() && outer.is_none_or(|outer| outer.policy.peak.is_none()) {
        id = GroupId::of_peak(&request.policy);
    }
    if let Some(last) = *recorder.regions.last_group_mut()
        && Some(last.id) == id
    {
        return Some(last.span);
    }
    if outer_span.is_none() {
        end_outermost_span(recorder, tape);
    }
    let group = id.map(|id| OpenGroup {
        id,
        span: tape.graph.begin_span(outer_span, SpanKind::Group),
    });
    *recorder.regions.last_group_mut() = group;
    group.map(|group| group.span).or(outer_span)
}

/// The outermost region or group has ended, so later regions will hold whatever they read of it.
fn end_outermost_span(recorder: &mut Recorder, tape: &mut Tape) {
    finish_segments(tape);
    recorder.slots.note_survivors(tape);
    recorder.slots.clear(tape);
    recorder.streams.clear();
    recorder.precision = Precision::default();
}

fn finish_segments(tape: &mut Tape) {
    let forward = Forward {
        graph: &tape.graph,
        values: &tape.sources,
    };
    tape.keepers.finish_segments(forward);
}

/// Stops recording the innermost region. It ends with the next event, unless that resumes it.
pub(crate) fn pause_region(recorder: &mut Recorder, tape: &mut Tape) {
    let Some(open) = leave_region(recorder, tape) else {
        return;
    };
    recorder.slots.sweep(tape);
    recorder.regions.paused = Some(open);
}

fn end_paused_region(recorder: &mut Recorder, tape: &mut Tape) {
    if recorder.resume_region() {
        end_region(recorder, tape);
    }
}

fn leave_region(recorder: &mut Recorder, tape: &mut Tape) -> Option<OpenRegion> {
    end_paused_region(recorder, tape);
    recorder.watcher.poll(tape);
    let open = recorder.regions.stack.pop()?;
    if recorder.regions.stack.is_empty() {
        recorder.watcher.end_region(tape, open.region.check);
    }
    Some(open)
}

pub(crate) fn end_region(recorder: &mut Recorder, tape: &mut Tape) {
    let Some(open) = leave_region(recorder, tape) else {
        return;
    };
    let (region, is_outermost) = (&open.region, recorder.regions.stack.is_empty());
    if is_outermost && recorder.regions.last_outermost_group.is_none() {
        end_outermost_span(recorder, tape);
    } else {
        recorder.slots.sweep(tape);
    }
    recorder
        .uncharged
        .poll(UnchargedStorage::charge_if_unshared);
    for add_on in &mut tape.add_ons {
        add_on.end_region(region, is_outermost);
    }
    let forward = Forward {
        graph: &tape.graph,
        values: &tape.sources,
    };
    tape.keepers.end_region(&open.keeping, forward);

    let matched = &open.selection.matched;
    if !matched.is_empty() {
        region
            .account
            .row()
            .note_kept_operators(matched.iter().copied());
    }
    match recorder.regions.stack.last_mut() {
        Some(outer) => outer.selection.matched.extend(matched),
        None => {
            tape.keepers.enforce_budgets();
            region.step.enter_stage(Stage::Outside, 0);
        }
    }
}

/// Ends recording for good. `take_figures` runs when all is counted, and before anything is freed.
pub(crate) fn end_forward(mut recorder: Recorder, tape: &mut Tape, take_figures: impl FnOnce()) {
    end_paused_region(&mut recorder, tape);
    debug_assert!(recorder.regions.stack.is_empty(), "every region has ended");
    for uncharged in recorder.uncharged.drain() {
        uncharged.charge_if_unshared();
    }
    for add_on in &mut tape.add_ons {
        add_on.end_forward();
    }
    tape.keepers.enforce_budgets();
    tape.keepers.warn_of_unmet_budgets();
    take_figures();

    recorder.watcher.end_forward(tape);
    finish_segments(tape);
    recorder.slots.clear(tape);
    note_retained_bytes(tape);
    let forward = Forward {
        graph: &tape.graph,
        values: &tape.sources,
    };
    tape.keepers.plan_budgets(forward);
    trace!("forward has ended with this tape:\n{tape}");
}

/// Reports the saved values that a region went on from, and that only the model keeps alive.
fn note_retained_bytes(tape: &Tape) {
    work::count(tape.sources.len());
    for (source, value) in tape.sources.iter().zip(&tape.graph.values) {
        if value.saved_count > 0
            && value.fate != Fate::Unread
            && let Some(version) = source.live_version()
            && version.storage().is_some()
            && version.tracked.owned().is_none()
        {
            tape.regions[&value.span]
                .account
                .row()
                .note_retained(value.bytes);
        }
    }
}
