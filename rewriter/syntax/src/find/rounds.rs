//! Decides whether a loop's region is its layer's call, or its whole round.
//!
//! What autograd saves outside a region stays in memory. So where a round does tensor work beside
//! its layer's call, a `round!` statement makes the rest of the loop's body one region.

use quote::ToTokens;
use syn::{Block, Error, Expr};

use super::fact::{LoopId, Value};
use super::findings::{Position, Region};
use super::flow::{assigned_variables, runs_backward};
use super::kinds::Reason;
use super::state::{Loop, LoopRegion, Walker};
use crate::ast::{has_scopes, is_arithmetic, variables};
use crate::call::Call;
use crate::layer::{container_name, typed_place};
use crate::vocabulary::{is_tensor_method, saves_nothing};

impl<'a> Walker<'a, '_> {
    /// Tells the innermost loop if `expr` computes with tensors outside that loop's regions.
    pub(super) fn note_tensor_work(&mut self, expr: &'a Expr) {
        if let Some(id) = self.scopes.innermost_loop()
            && !self.is_in_region
            && self.loops[id].first_unwrapped_work.is_none()
            && self.is_tensor_work(expr)
        {
            self.loops[id].first_unwrapped_work = Some(self.loops[id].current_statement());
        }
    }

    /// Whether autograd may save a tensor for `expr` itself, leaving its operands aside.
    fn is_tensor_work(&self, expr: &'a Expr) -> bool {
        let is_tensor = |expr| self.scopes.fact(expr).value == Value::Tensor;
        if let Expr::Binary(binary) = expr {
            return is_arithmetic(&binary.op) && is_tensor(expr);
        }
        let Some(call) = Call::of(expr) else {
            return false;
        };
        if saves_nothing(&call.name) {
            return false;
        }
        if call.named_layer().is_some() || call.operands().any(is_tensor) {
            return true;
        }
        match call.receiver {
            Some(receiver) => {
                is_tensor_method(&call.name) && self.scopes.fact(receiver).value == Value::Unknown
            }
            None => is_tensor(expr),
        }
    }

    /// Forbids a region around the round of any open loop, since it would take in the code that
    /// the walk is at.
    pub(super) fn forbid_round_regions(&mut self) {
        for id in &self.scopes.open_loops {
            self.loops[*id].wraps_only_calls = true;
        }
    }

    /// The first statement of the loop's body before which the layer of `region` can be named.
    ///
    /// A `round!` repeats the layer's expression. So each variable in that expression must be
    /// declared by then, and the loop must not assign to it.
    pub(super) fn layer_known_at(&self, id: LoopId, region: &Expr) -> Option<usize> {
        let state = &self.loops[id];
        let assigned = assigned_variables(state.header.repeated);
        let mut first = 0;
        for name in variables(typed_place(region)?) {
            if name == "self" {
                continue;
            }
            if assigned.contains(&name) {
                return None;
            }
            let declared_at = self.scopes.declared_at(name)?;
            let known_at = state
                .statement_scopes
                .iter()
                .position(|scope| *scope > declared_at)?;
            first = first.max(known_at);
        }
        Some(first)
    }

    /// Makes the loop's round its region, if its calls are not all of its work.
    pub(super) fn finish_round(&mut self, id: LoopId) {
        let state = &mut self.loops[id];
        let mut is_round_wrapped = false;
        if state.needs_round_region() && state.allows_round_region() {
            is_round_wrapped = state.wrap_round(id);
        }
        if state.has_steps_mark() && !state.has_round_statement() {
            let message = "`steps` needs a loop over time steps whose body is in braces, and \
                           builds, skips and trains nothing; use `group` for this one";
            self.found
                .errors
                .push(Error::new(state.header.anchor, message));
        }

        // Work that this loop leaves unwrapped is also unwrapped work of the loop around it.
        if !is_round_wrapped
            && state.first_unwrapped_work.is_some()
            && let Some(parent) = state.parent
            && let Some(statement) = state.statement_in_parent
        {
            let first = &mut self.loops[parent].first_unwrapped_work;
            if first.is_none_or(|first| statement < first) {
                *first = Some(statement);
            }
        }
    }
}

impl<'a> Loop<'a> {
    fn has_steps_mark(&self) -> bool {
        self.is_marked && self.options.steps.is_some()
    }

    fn needs_round_region(&self) -> bool {
        if self.has_steps_mark() {
            return true;
        }
        let has_other_work = self.first_unwrapped_work.is_some();
        let Some(first) = self.regions.first() else {
            // Without a layer's call, only a mark makes the loop a site.
            return self.is_marked && (has_other_work || self.reason == Reason::HoldsSite);
        };
        // Several calls in one statement count as one, since they are mostly the branches of an
        // `if` or a `match`, of which only one runs.
        has_other_work
            || self
                .regions
                .iter()
                .any(|other| other.statement != first.statement)
    }

    fn allows_round_region(&self) -> bool {
        !self.wraps_only_calls
            && !self.options.is_reentrant()
            && self.can_count_turns()
            && self
                .regions
                .iter()
                .all(|one| matches!(one.region, Region::Call(_)))
            && !runs_backward(self.header.repeated)
    }

    fn has_round_statement(&self) -> bool {
        let first = self.regions.first();
        first.is_some_and(|first| matches!(first.region, Region::Round { .. }))
    }

    /// Puts a region around the round. Returns false if there is no place for one.
    fn wrap_round(&mut self, id: LoopId) -> bool {
        let has_layer_calls = !self.regions.is_empty();
        let region = if let Some(body) = self.header.body() {
            if body.stmts.is_empty() {
                return false;
            }
            self.round_statement(body)
        } else {
            // The round is a closure without braces, so its expression is wrapped like a call.
            // The macro could not name a layer that is a variable from inside that expression.
            if has_layer_calls && has_scopes(self.header.repeated) {
                return false;
            }
            self.regions.clear();
            Region::Call(self.header.repeated)
        };
        if !has_layer_calls && let Some(iteration) = self.header.iteration {
            self.label = container_name(iteration.iterable);
        }
        let round = LoopRegion {
            region,
            round: id,
            statement: 0,
            layer_known_at: None,
        };
        self.regions.insert(0, round);
        true
    }

    /// Places the `round!` statement in `body`, and drops the regions that it makes needless.
    ///
    /// Run-time rules can choose layers by type, so some macro has to name each layer. The
    /// `round!` does that if the round has one layer, which is known before any work is done.
    /// Otherwise the calls that can name their layers stay wrapped, inside the round's region.
    fn round_statement(&mut self, body: &'a Block) -> Region<'a> {
        let statements = self.regions.iter().map(|one| one.statement);
        let first_work = statements
            .chain(self.first_unwrapped_work)
            .min()
            .unwrap_or(0);
        self.regions.retain(|one| layer_of(one).is_some());

        let mut at = Position::top_of(body);
        let mut layer = None;
        if let Some(first) = self.regions.first()
            && !self.has_conditional_region
            && self.regions.iter().all(|other| is_same_layer(first, other))
            && let Some(known_at) = first.layer_known_at
            && known_at <= first_work
        {
            at.index = at.index.max(known_at);
            layer = layer_of(first);
            self.regions.clear();
        }
        Region::Round { at, layer }
    }
}

/// The expression that names the layer of `region`, if it is safe to evaluate a second time.
fn layer_of<'a>(region: &LoopRegion<'a>) -> Option<&'a Expr> {
    match region.region {
        Region::Call(expr) => typed_place(expr),
        _ => None,
    }
}

/// Equal text is not enough, because a `let` between the two calls may shadow a variable.
fn is_same_layer<'a>(one: &LoopRegion<'a>, other: &LoopRegion<'a>) -> bool {
    let text = |region| layer_of(region).map(|layer| layer.to_token_stream().to_string());
    one.layer_known_at == other.layer_known_at && text(one) == text(other)
}
