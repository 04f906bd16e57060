//! Collects each loop's regions during the walk, and afterwards makes a site of it or says why not.

use std::cell::OnceCell;

use super::fact::LoopId;
use super::findings::{Counting, Form, LoopSite, PassedOver, Region, Site};
use super::header::Header;
use super::kinds::{Kind, Reason};
use super::state::{Loop, LoopRegion, Walker};
use crate::ast::address;

impl<'a> Walker<'a, '_> {
    /// Starts the record of a loop, and makes it the innermost open one.
    pub(super) fn open_loop(&mut self, header: Header<'a>) -> LoopId {
        let id = self.loops.len();
        let mark_options = self.marked_loops.remove(&address(header.expr));
        let reason = if header.is_wrapped() {
            Reason::AlreadyWrapped
        } else {
            Reason::NoLayerCall
        };
        let parent = self.scopes.innermost_loop();
        let statement_in_parent = if self.is_in_region {
            None
        } else {
            parent.map(|parent| self.loops[parent].current_statement())
        };
        self.loops.push(Loop {
            header,
            position: self.position,
            parent,
            is_marked: mark_options.is_some(),
            options: mark_options.unwrap_or_else(|| self.options.clone()),
            regions: Vec::new(),
            statement_scopes: Vec::new(),
            first_unwrapped_work: None,
            statement_in_parent,
            wraps_only_calls: false,
            label: String::new(),
            has_conditional_region: false,
            reason: self.exclusion.unwrap_or(reason),
            flows: OnceCell::new(),
        });
        self.scopes.open_loops.push(id);
        id
    }

    /// Whether code at this point of the walk can use the turn of the loop `id`. If it cannot,
    /// that becomes a reason for passing the loop over.
    pub(super) fn try_use_turn(&mut self, id: LoopId) -> bool {
        let state = &mut self.loops[id];
        let is_usable = id >= self.first_loop_in_reach && state.can_count_turns();
        if !is_usable {
            state.note_reason(Reason::Unwrappable);
        }
        is_usable
    }

    /// Gives the innermost loop a reason for being passed over.
    pub(super) fn note_reason(&mut self, reason: Reason) {
        if let Some(id) = self.scopes.innermost_loop() {
            self.loops[id].note_reason(reason);
        }
    }

    /// Adds `region` to the loop `site`. It gets a new turn in each round of the loop `round`,
    /// which is the same loop except in a nest of builder loops.
    pub(super) fn add_region(
        &mut self,
        site: LoopId,
        round: LoopId,
        region: Region<'a>,
        label: &str,
    ) {
        let mut layer_known_at = None;
        if let Region::Call(expr) = region {
            self.region_exprs.insert(address(expr));
            layer_known_at = self.layer_known_at(round, expr);
        }
        let statement = self.loops[round].current_statement();

        let state = &mut self.loops[site];
        // A region around the round would have ended by the time that a stored closure runs.
        if site < self.first_running_loop {
            state.wraps_only_calls = true;
        }
        if state.regions.is_empty() {
            state.label = label.to_owned();
        }
        state.regions.push(LoopRegion {
            region,
            round,
            statement,
            layer_known_at,
        });
        state.has_conditional_region |= self.is_conditional;
    }

    /// Turns each loop into a site, or says why it is none.
    pub(super) fn finish_loops(&mut self) {
        // Inner loops come first, because what they leave unwrapped counts as their parent's work.
        for id in (0..self.loops.len()).rev() {
            self.finish_additions(id);
            self.finish_round(id);
            let state = &self.loops[id];
            let is_or_holds_site = !state.regions.is_empty() || state.reason == Reason::HoldsSite;
            if is_or_holds_site && let Some(parent) = state.parent {
                self.loops[parent].note_reason(Reason::HoldsSite);
            }
        }

        // Outer loops come first here, because a loop's depth follows from its parent's.
        let mut depths = vec![0; self.loops.len()];
        let mut gives_turns = vec![false; self.loops.len()];
        for id in 0..self.loops.len() {
            if let Some(parent) = self.loops[id].parent {
                let parent_is_site = !self.loops[parent].regions.is_empty();
                depths[id] = depths[parent] + usize::from(parent_is_site);
            }
            for region in &self.loops[id].regions {
                gives_turns[region.round] = true;
            }
            if let Some(site) = self.site_of(id, depths[id]) {
                self.found.sites.push(site);
            } else if !gives_turns[id] {
                // An inner loop that gives turns is part of an outer site, and needs no reason.
                self.pass_over(id);
            }
        }
    }

    /// Reports a loop that is no site. That is an error if the user marked the loop, unless it
    /// was left alone on purpose, as for the reasons from `NotSelected` on.
    fn pass_over(&mut self, id: LoopId) {
        let state = &self.loops[id];
        if state.is_marked && state.reason < Reason::NotSelected {
            let message = format!(
                "this loop cannot be checkpointed: {}; mark the call in it instead",
                state.reason
            );
            let error = syn::Error::new(state.header.anchor, message);
            self.found.errors.push(error);
        } else if state.is_worth_listing() {
            self.found.passed_over.push(PassedOver {
                expr: state.header.expr,
                reason: state.reason,
            });
        }
    }

    fn site_of(&self, id: LoopId, depth: usize) -> Option<Site<'a>> {
        let state = &self.loops[id];
        let kind = match state.regions.first()?.region {
            Region::Call(_) | Region::Round { .. } => Kind::Loop,
            Region::Add(_) | Region::Chain(_) => Kind::Builder,
        };
        Some(Site {
            kind,
            label: state.label.clone(),
            anchor: state.header.anchor,
            options: state.options.clone(),
            form: Form::Loop(LoopSite {
                expr: state.header.expr,
                counting: self.counting_of(id)?,
                regions: state.regions.iter().map(|one| one.region).collect(),
                depth,
                has_conditional_region: state.has_conditional_region,
            }),
        })
    }

    /// A loop's iterator can give the turns only if they are that loop's own rounds. A `while`, a
    /// `loop` and a nest of builder loops need a counter.
    fn counting_of(&self, id: LoopId) -> Option<Counting<'a>> {
        let state = &self.loops[id];
        let mut rounds: Vec<LoopId> = state.regions.iter().map(|one| one.round).collect();
        rounds.sort_unstable();
        rounds.dedup();
        if rounds == [id]
            && let Some(iteration) = state.header.iteration
        {
            return Some(Counting::Items(iteration));
        }
        let bodies = rounds.iter().filter_map(|id| self.loops[*id].header.block);
        Some(Counting::Counter {
            before: state.position?,
            bodies: bodies.collect(),
        })
    }
}
