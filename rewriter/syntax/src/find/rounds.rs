//! Decides whether a loop's region is its layer's call, or its whole round.

use quote::ToTokens;
use syn::{Block, Error, Expr};

use super::fact::{LoopId, Value};
use super::findings::{Position, Region};
use super::flow::{assigned, runs_backward};
use super::state::{Claimed, Loop, Walker};
use super::verdict::Reason;
use crate::ast::{has_scopes, is_arithmetic, variables};
use crate::call::Call;
use crate::layer::{container_name, typed_place};
use crate::vocabulary::{is_tensor_method, saves_nothing};

impl<'a> Walker<'a, '_> {
    /// Tells the innermost loop if `expr` computes with tensors outside its regions.
    pub(super) fn note_work(&mut self, expr: &'a Expr) {
        if let Some(id) = self.scopes.innermost_loop()
            && !self.is_covered
            && self.loops[id].first_work.is_none()
            && self.is_tensor_work(expr)
        {
            self.loops[id].first_work = Some(self.loops[id].statement());
        }
    }

    fn is_tensor_work(&self, expr: &'a Expr) -> bool {
        let value = |operand| self.scopes.fact(operand).value;
        if let Expr::Binary(binary) = expr {
            return is_arithmetic(&binary.op) && value(expr) == Value::Tensor;
        }
        Call::of(expr).is_some_and(|call| {
            let mut operands = call.receiver.into_iter().chain(call.arguments);
            let may_be_on_tensor = || call.receiver.map(value) == Some(Value::Unknown);
            !saves_nothing(&call.name)
                && (call.named_layer().is_some()
                    || (is_tensor_method(&call.name) && may_be_on_tensor())
                    || (call.receiver.is_none() && value(expr) == Value::Tensor)
                    || operands.any(|operand| value(operand) == Value::Tensor))
        })
    }

    /// Keeps what the walk is at out of any region around a round.
    pub(super) fn keep_out_of_rounds(&mut self) {
        for id in &self.scopes.open_loops {
            self.loops[*id].wraps_only_calls = true;
        }
    }

    /// The first statement of the loop's body at which the layer of `region` means what it does here.
    pub(super) fn layer_known_at(&self, id: LoopId, region: &Expr) -> Option<usize> {
        let state = &self.loops[id];
        let changing = assigned(state.header.repeated);
        let mut names = variables(typed_place(region)?).into_iter();
        names.try_fold(0, |first, name| {
            if name == "self" {
                return Some(first);
            }
            let declared = self.scopes.declared_at(name)?;
            let known_at = state.statements.iter().position(|at| *at > declared)?;
            (!changing.contains(&name)).then_some(first.max(known_at))
        })
    }

    /// Makes the loop's round its region, where its calls are not all of the work.
    pub(super) fn settle_round(&mut self, id: LoopId) {
        let state = &mut self.loops[id];
        let is_round = state.wants_round() && state.may_be_round() && state.widen(id);
        if state.options.steps.is_some() && state.is_marked && !state.has_guard() {
            let message = "`steps` needs a loop over time steps whose body is in braces, and \
                           builds, skips and trains nothing; use `group` for this one";
            (self.found.errors).push(Error::new(state.header.anchor, message));
        }
        // What its own regions leave out is work of the loop around it.
        let leaves_work = !is_round && state.first_work.is_some();
        if let (Some(parent), Some(statement), true) = (state.parent, state.in_parent, leaves_work)
        {
            let first = &mut self.loops[parent].first_work;
            *first = Some(first.map_or(statement, |first| first.min(statement)));
        }
    }
}

impl<'a> Loop<'a> {
    fn wants_round(&self) -> bool {
        let is_asked = self.is_marked && self.options.steps.is_some();
        match &self.regions[..] {
            [] if self.is_marked => {
                is_asked || self.first_work.is_some() || self.reason == Reason::HoldsSite
            }
            [] => false,
            // Calls in one statement are mostly its branches, of which one runs.
            [first, others @ ..] => {
                let is_later = |other: &Claimed<'_>| other.statement != first.statement;
                is_asked || self.first_work.is_some() || others.iter().any(is_later)
            }
        }
    }

    fn may_be_round(&self) -> bool {
        let is_call = |claimed: &Claimed<'_>| matches!(claimed.region, Region::Call(_));
        !self.wraps_only_calls
            && !self.options.is_reentrant()
            && self.can_count()
            && self.regions.iter().all(is_call)
            && !runs_backward(self.header.repeated)
    }

    fn has_guard(&self) -> bool {
        let first = self.regions.first();
        first.is_some_and(|claimed| matches!(claimed.region, Region::Round { .. }))
    }

    /// Says whether there is a place for a region around the round.
    fn widen(&mut self, id: LoopId) -> bool {
        let is_unnamed = self.regions.is_empty();
        let region = match self.header.body() {
            Some(body) if body.stmts.is_empty() => return false,
            Some(body) => self.guard(body),
            None if has_scopes(self.header.repeated) && !is_unnamed => return false,
            None => {
                self.regions.clear();
                Region::Call(self.header.repeated)
            }
        };
        if let Some(items) = self.header.items.filter(|_| is_unnamed) {
            self.label = container_name(items.iterable);
        }
        let claimed = Claimed {
            region,
            round: id,
            statement: 0,
            layer_known_at: None,
        };
        self.regions.insert(0, claimed);
        true
    }

    /// The round names its layer if it can. Otherwise the calls stay wrapped, for rules on types.
    fn guard(&mut self, body: &'a Block) -> Region<'a> {
        let place = |claimed: &Claimed<'a>| match claimed.region {
            Region::Call(expr) => typed_place(expr),
            _ => None,
        };
        let statements = self.regions.iter().map(|claimed| claimed.statement);
        let first_work = statements.chain(self.first_work).min().unwrap_or(0);
        self.regions.retain(|claimed| place(claimed).is_some());

        let mut at = Position::top_of(body);
        let spelled = |claimed| place(claimed).map(|place| place.to_token_stream().to_string());
        let only = self.regions.first().filter(|first| {
            let is_same = |other: &'_ Claimed<'a>| other.layer_known_at == first.layer_known_at;
            let mut all = self.regions.iter();
            !self.conditional && all.all(|other| is_same(other) && spelled(other) == spelled(first))
        });
        let known_at = only.and_then(|only| only.layer_known_at);
        let layer = match known_at.filter(|index| *index <= first_work) {
            Some(index) => {
                at.index = at.index.max(index);
                only.and_then(place)
            }
            None => None,
        };
        if layer.is_some() {
            self.regions.clear();
        }
        Region::Round { at, layer }
    }
}
