//! After an operator has run: what its results hold, and the memory that they take.

use tch_checkpoint_bridge::{Call, Dense, Layout, RawTensor};

use super::content::Content;
use super::infer::{Aligned, infer};
use super::place::Place;
use super::refusal::Reason;
use super::routing::{RoutedResult, route};
use super::state::State;
use super::step::Step;
use crate::op::Role;

impl State {
    pub(super) fn end_call(&mut self, step: &Step, call: &Call<'_>) {
        self.calls += 1;
        if step.adds_to_a_total {
            return;
        }
        let mut aligned = Vec::new();
        let places = self.places_of_results(step, call, &mut aligned);
        let mut made_bytes = self.count_aligned(step, &aligned);
        for (index, raw) in call.results().enumerate() {
            let Some(result) = raw.dense() else {
                if self.checks() && places.is_some() {
                    self.refuse(step.cause(Reason::NoRule));
                }
                continue;
            };
            let outcome = match &places {
                Some(places) => place_of_result(step, places, index, result),
                None => RoutedResult {
                    place: Place::Shared(step.shared_result(&result.layout(), self.calls)),
                    has_positions: false,
                },
            };
            made_bytes += self.store(step, call, result, outcome, index == 0);
        }
        if places.is_some() {
            let largest_operand = self.largest_operand(step);
            self.tile
                .footprint
                .add_operator(made_bytes, largest_operand);
        }
    }

    /// The places of the first results, unless the call has nothing to do with the rows.
    fn places_of_results(
        &mut self,
        step: &Step,
        call: &Call<'_>,
        aligned: &mut Vec<Aligned>,
    ) -> Option<Vec<RoutedResult>> {
        step.dependent().next()?;
        let only = |place| {
            Some(vec![RoutedResult {
                place,
                has_positions: false,
            }])
        };
        let first_result = call.results().find_map(RawTensor::dense);
        let is_integral = first_result.is_some_and(|result| result.layout().is_integral());
        if !self.checks() {
            self.tile
                .recipe
                .add(step, &[], is_integral, self.storages.rows);
            return only(Place::Unfollowed);
        }
        if step.call.operator.name.contains("::") {
            self.refuse(step.cause(Reason::NoRule));
        }
        // The offsets of a grouped product are counts, and `route` checks them by their values.
        let offsets = step.call.operand("offs");
        for (index, operand) in step.dependent() {
            if let Place::Mixed(cause) = operand.place
                && Some(index) != offsets
            {
                return only(Place::Mixed(cause));
            }
        }
        let results = Vec::from_iter(call.results().map(RawTensor::to_tensor));
        match route(step, &results) {
            Some(Ok(routed)) => {
                self.tile.recipe.has_routed = true;
                self.storages.visit(&routed.chosen_by_rust);
                return Some(routed.results);
            }
            Some(Err(reason)) => return only(Place::Mixed(step.cause(reason))),
            None => {}
        }
        let place = infer(step, self.storages.rows, aligned)
            .unwrap_or_else(|reason| Place::Mixed(step.cause(reason)));
        if !matches!(place, Place::Mixed(_)) {
            self.tile
                .recipe
                .add(step, aligned, is_integral, self.storages.rows);
        }
        let has_positions = step.read().any(|(_, operand)| operand.has_positions);
        Some(vec![RoutedResult {
            place,
            has_positions,
        }])
    }

    /// Notes what a result's storage now holds, and returns its size if it is new and grows with the rows.
    fn store(
        &mut self,
        step: &Step,
        call: &Call<'_>,
        result: Dense<'_>,
        outcome: RoutedResult,
        is_first: bool,
    ) -> usize {
        let (layout, bytes, role) = (
            result.layout(),
            result.storage().bytes(),
            step.call.operator.role,
        );
        let mut operands = call.operands().filter_map(|(_, operand)| operand.dense());
        let is_new = operands.all(|operand| operand.storage_id() != result.storage_id());
        if !is_new && (!step.call.operator.writes || self.storages.is_input(result)) {
            return 0;
        }
        let is_shared = matches!(outcome.place, Place::Shared(_));
        let content = match outcome.place {
            _ if is_new && role == Role::Empty => Some(Content::Unfilled),
            Place::Shared(shared)
                if is_new && role == Role::Constant && result.device().is_cpu() =>
            {
                Some(Content::Unread(shared))
            }
            place if is_new || layout.covers(bytes) => Content::of(place, &layout),
            place => self.storages.entry(result).content.with_part(place, result),
        };
        let content = content.unwrap_or(Content::Whole(Place::Mixed(step.cause(Reason::Mixes))));
        if let Content::Whole(Place::Mixed(cause)) = content
            && is_first
            && !layout.is_integral()
        {
            self.refuse(cause);
        }
        if !is_new {
            let entry = self.storages.entry(result);
            (entry.content, entry.has_positions) = (content, outcome.has_positions);
            return 0;
        }
        let entry = self.storages.add(result, content);
        entry.has_positions = outcome.has_positions;
        entry.is_counted = !is_shared;
        entry.unsaved_bytes = if is_shared { 0 } else { bytes };
        entry.unsaved_bytes
    }

    /// The size of the shared tensors that prove to have the tile's size, as dropout's mask has.
    fn count_aligned(&mut self, step: &Step, aligned: &[Aligned]) -> usize {
        let mut bytes = 0;
        for operand in aligned
            .iter()
            .filter_map(|aligned| step.operand(aligned.operand))
        {
            let raw = RawTensor::of(&operand.tensor);
            if let (Some(entry), Some(dense)) = (self.storages.known_entry(raw), raw.dense())
                && entry.is_new
                && !entry.is_counted
                && dense.layout().is_free_of_overlap()
            {
                entry.is_counted = true;
                entry.unsaved_bytes = dense.storage().bytes();
                bytes += entry.unsaved_bytes;
            }
        }
        bytes
    }

    /// The size of the largest operand that the tile has made from its rows.
    fn largest_operand(&mut self, step: &Step) -> usize {
        let mut largest = 0;
        for (_, operand) in step.dependent() {
            let entry = self.storages.known_entry(RawTensor::of(&operand.tensor));
            if entry.is_some_and(|entry| entry.is_counted)
                && let Some(layout) = &operand.layout
                && layout.is_free_of_overlap()
            {
                largest = largest.max(layout.bytes());
            }
        }
        largest
    }
}

/// The place of one result, given those of the first ones.
fn place_of_result(
    step: &Step,
    places: &[RoutedResult],
    index: usize,
    result: Dense<'_>,
) -> RoutedResult {
    let known = places.get(index).unwrap_or(&places[0]);
    let place = match objection(step, known, index >= places.len(), &result.layout()) {
        Some(reason) => Place::Mixed(step.cause(reason)),
        None => known.place.clone(),
    };
    RoutedResult {
        place,
        has_positions: known.has_positions,
    }
}

/// Why a result with this layout is mixed after all. A further one is such as a norm's statistics.
fn objection(
    step: &Step,
    known: &RoutedResult,
    is_further: bool,
    layout: &Layout,
) -> Option<Reason> {
    if matches!(known.place, Place::Mixed(_) | Place::Unfollowed) {
        return None;
    }
    let is_a_sum = matches!(known.place, Place::Sum);
    let has_other_rank = step
        .pattern
        .as_ref()
        .is_some_and(|pattern| pattern.result.len() != layout.sizes().len());
    if is_further && (has_other_rank || is_a_sum) {
        return Some(Reason::NoRule);
    }
    let can_be_an_index = layout.is_integral() && !layout.is_boolean();
    if known.has_positions && !can_be_an_index && layout.bytes() > 0 {
        return Some(Reason::Position);
    }
    let mut operands = step
        .dependent()
        .filter_map(|(_, operand)| operand.layout.as_ref());
    let is_rounded = layout.is_integral()
        && step.call.name != "count_nonzero"
        && operands.any(|it| !it.is_integral());
    (is_a_sum && (is_rounded || layout.is_boolean())).then_some(Reason::NotLinear)
}
