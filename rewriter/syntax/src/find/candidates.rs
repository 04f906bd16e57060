//! Code that is no site, but that a user without one may want to wrap or to tile.

use syn::visit::{self, Visit};
use syn::{Block, Expr, Stmt};

use super::fact::{Fact, Value};
use super::flow::{Flows, runs_backward};
use super::marks::value_of;
use super::state::Walker;
use super::verdict::Prospect;
use crate::ast::{address, for_each_expr, is_self, peel};
use crate::call::{Call, can_end_region, spine};
use crate::chain::Chain;
use crate::layer::container_name;
use crate::vocabulary::{is_backward, suggests_mlp};

impl<'a> Walker<'a, '_> {
    fn suggest(&mut self, expr: &'a Expr, prospect: Prospect, field: String) {
        let candidates = &mut self.found.candidates;
        let is_new = |(known, kind, name): &(&Expr, _, String)| match field.is_empty() {
            true => address(*known) != address(expr) || *kind != prospect,
            false => (*kind, name) != (prospect, &field),
        };
        if candidates.iter().all(is_new) {
            candidates.push((expr, prospect, field));
        }
    }

    /// Takes the call of a layer that no site wraps.
    pub(super) fn note_field(&mut self, call: &Call<'a>) {
        let Some(layer) = call.named_layer() else {
            return;
        };
        let name = container_name(layer);
        if suggests_mlp(&name) {
            self.suggest(call.expr, Prospect::Mlp, name.clone());
        }
        if matches!(peel(layer), Expr::Field(field) if is_self(&field.base)) {
            self.suggest(call.expr, Prospect::Fields, name);
        }
    }

    /// Takes a call of the same model in each round.
    pub(super) fn note_steps(&mut self, call: &Call<'a>) {
        if let Some(id) = self.scopes.innermost_loop()
            && self.handles_tensors
            && self.loops[id].can_hold_counter()
            && self.is_threaded(id, call)
            && !runs_backward(self.loops[id].header.expr)
        {
            self.suggest(self.loops[id].header.expr, Prospect::Steps, String::new());
        }
    }

    /// Only a statement can be marked, so the chain must be all of one.
    pub(super) fn note_chain(&mut self, expr: &'a Expr, chain: &Chain<'a>, sequence: &Fact) {
        let value = self
            .position
            .and_then(|at| value_of(&at.block.stmts[at.index]));
        let is_statement = value.map(address) == Some(address(expr));
        if sequence.value == Value::Sequential && chain.links.len() > 2 && is_statement {
            self.suggest(expr, Prospect::Chain, String::new());
        }
    }

    pub(super) fn note_backward(&mut self, call: &Call<'a>) {
        if self.muted.is_none() && is_backward(&call.name) {
            let outermost = self.scopes.open_loops.first();
            let training = outermost.map(|id| self.loops[*id].header.expr);
            self.backwards.push((call.expr, training));
        }
    }

    /// Finds the statements that call a model, and whose value a backward pass starts from.
    pub(super) fn find_trained_models(&mut self, body: &'a Block) {
        for (backward, training) in std::mem::take(&mut self.backwards) {
            let (flows, mut calls) = (Flows::of_function(body), ModelCalls(Vec::new()));
            match training {
                Some(each) => calls.visit_expr(each),
                None => calls.visit_block(body),
            }
            for region in calls.0 {
                let mut is_inside = false;
                for_each_expr(backward, |inner| {
                    is_inside |= address(inner) == address(region)
                });
                if is_inside || flows.feed_back(region, backward) {
                    self.suggest(region, Prospect::Model, String::new());
                }
            }
        }
    }
}

/// What a mark would wrap, in each statement that calls a model with grad mode on.
struct ModelCalls<'a>(Vec<&'a Expr>);

impl<'a> Visit<'a> for ModelCalls<'a> {
    fn visit_item(&mut self, _: &'a syn::Item) {}

    fn visit_stmt(&mut self, statement: &'a Stmt) {
        let nodes = value_of(statement).map(spine).unwrap_or_default();
        if nodes
            .iter()
            .copied()
            .filter_map(Call::of)
            .any(|call| call.runs_model())
        {
            (self.0).extend(nodes.into_iter().find(|node| can_end_region(node)));
        }
        visit::visit_stmt(self, statement);
    }

    fn visit_expr(&mut self, expr: &'a Expr) {
        if Call::of(expr).is_none_or(|call| call.name != "no_grad") {
            visit::visit_expr(self, expr);
        }
    }
}
