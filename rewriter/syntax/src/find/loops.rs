//! What the walk notes about each loop, and what becomes of it.

use std::cell::OnceCell;

use super::fact::LoopId;
use super::findings::{Counting, Form, LoopSite, Region, Site};
use super::header::Header;
use super::state::{Claimed, Loop, Walker};
use super::verdict::{Kind, Reason};
use crate::ast::address;

impl<'a> Walker<'a, '_> {
    pub(super) fn open_loop(&mut self, header: Header<'a>) -> LoopId {
        let id = self.loops.len();
        let mark = self.marked_loops.remove(&address(header.expr));
        let reason = if header.is_wrapped() {
            Reason::AlreadyWrapped
        } else {
            Reason::NoLayerCall
        };
        let parent = self.scopes.innermost_loop();
        let around = parent.filter(|_| !self.is_covered);
        self.loops.push(Loop {
            header,
            position: self.position,
            parent,
            is_marked: mark.is_some(),
            options: mark.unwrap_or_else(|| self.options.clone()),
            regions: Vec::new(),
            statements: Vec::new(),
            first_work: None,
            in_parent: around.map(|parent| self.loops[parent].statement()),
            wraps_only_calls: false,
            label: String::new(),
            conditional: false,
            reason: self.muted.unwrap_or(reason),
            flows: OnceCell::new(),
        });
        self.scopes.open_loops.push(id);
        id
    }

    /// Whether code at this point of the walk can use the turn of the loop `id`.
    pub(super) fn can_see_turn(&mut self, id: LoopId) -> bool {
        let state = &mut self.loops[id];
        let can = id >= self.first_visible_turn && state.can_count();
        if !can {
            state.note(Reason::Unwrappable);
        }
        can
    }

    /// Gives the innermost loop a reason for being passed over.
    pub(super) fn note(&mut self, reason: Reason) {
        if let Some(id) = self.scopes.innermost_loop() {
            self.loops[id].note(reason);
        }
    }

    pub(super) fn add_region(
        &mut self,
        site: LoopId,
        round: LoopId,
        region: Region<'a>,
        label: &str,
    ) {
        let mut claimed = Claimed {
            region,
            round,
            statement: self.loops[round].statement(),
            layer_known_at: None,
        };
        if let Region::Call(expr) = region {
            self.claimed.insert(address(expr));
            claimed.layer_known_at = self.layer_known_at(round, expr);
        }
        let state = &mut self.loops[site];
        state.wraps_only_calls |= site < self.first_running_loop;
        if state.regions.is_empty() {
            label.clone_into(&mut state.label);
        }
        state.regions.push(claimed);
        state.conditional |= self.is_conditional;
    }

    /// Turns each loop into a site, or says why it is none.
    pub(super) fn settle_loops(&mut self) {
        for id in (0..self.loops.len()).rev() {
            self.settle_additions(id);
            self.settle_round(id);
            let state = &self.loops[id];
            let holds = !state.regions.is_empty() || state.reason == Reason::HoldsSite;
            if let Some(parent) = state.parent.filter(|_| holds) {
                self.loops[parent].note(Reason::HoldsSite);
            }
        }
        let mut depths = vec![0; self.loops.len()];
        let mut counts_for_another = vec![false; self.loops.len()];
        for (id, state) in self.loops.iter().enumerate() {
            if let Some(parent) = state.parent {
                depths[id] = depths[parent] + usize::from(!self.loops[parent].regions.is_empty());
            }
            for claimed in &state.regions {
                counts_for_another[claimed.round] = true;
            }
            if let Some(site) = self.site_of(id, depths[id]) {
                self.found.sites.push(site);
            } else if counts_for_another[id] {
                continue;
            } else if state.is_marked && state.reason < Reason::NotSelected {
                let message = format!(
                    "this loop cannot be checkpointed: {}; mark the call in it instead",
                    state.reason
                );
                let error = syn::Error::new(state.header.anchor, message);
                self.found.errors.push(error);
            } else if state.is_worth_listing() {
                let passed_over = (state.header.expr, state.reason);
                self.found.passed_over.push(passed_over);
            }
        }
    }

    fn site_of(&self, id: LoopId, depth: usize) -> Option<Site<'a>> {
        let state = &self.loops[id];
        let first = state.regions.first()?;
        let mut rounds: Vec<_> = state.regions.iter().map(|claimed| claimed.round).collect();
        rounds.sort_unstable();
        rounds.dedup();
        let counting = match state.header.items {
            Some(items) if rounds == [id] => Counting::Items(items),
            _ => Counting::Counter {
                before: state.position?,
                bodies: rounds
                    .iter()
                    .filter_map(|id| self.loops[*id].header.block)
                    .collect(),
            },
        };
        Some(Site {
            kind: match first.region {
                Region::Call(_) | Region::Round { .. } => Kind::Loop,
                Region::Add(_) | Region::Chain(_) => Kind::Builder,
            },
            label: state.label.clone(),
            anchor: state.header.anchor,
            options: state.options.clone(),
            form: Form::Loop(LoopSite {
                expr: state.header.expr,
                counting,
                regions: state.regions.iter().map(|claimed| claimed.region).collect(),
                depth,
                conditional: state.conditional,
            }),
        })
    }
}
