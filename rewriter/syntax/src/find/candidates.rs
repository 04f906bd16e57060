//! Finds candidates: code that is no site, but that the user may want to wrap or to tile.

use syn::visit::{self, Visit};
use syn::{Block, Expr, Stmt};

use super::fact::{Fact, Value};
use super::findings::CandidateExpr;
use super::flow::{Flows, runs_backward};
use super::kinds::CandidateKind;
use super::marks::value_of;
use super::state::{BackwardCall, Walker};
use crate::ast::{address, any_expr, is_self, peel};
use crate::call::{Call, can_end_region, spine};
use crate::chain::Chain;
use crate::layer::container_name;
use crate::vocabulary::{is_backward, suggests_mlp};

impl<'a> Walker<'a, '_> {
    /// Adds a candidate unless it is known. A field is suggested once, however often it is called.
    fn suggest(&mut self, expr: &'a Expr, kind: CandidateKind, field: String) {
        let is_known = self.found.candidates.iter().any(|known| {
            let is_same_code = if field.is_empty() {
                address(known.expr) == address(expr)
            } else {
                known.field == field
            };
            known.kind == kind && is_same_code
        });
        if !is_known {
            self.found
                .candidates
                .push(CandidateExpr { expr, kind, field });
        }
    }

    /// Suggests the layer of `call`, which no site wraps, for `modules` or `tile_modules`.
    pub(super) fn suggest_field(&mut self, call: &Call<'a>) {
        let Some(layer) = call.named_layer() else {
            return;
        };
        let name = container_name(layer);
        if suggests_mlp(&name) {
            self.suggest(call.expr, CandidateKind::Mlp, name.clone());
        }
        if matches!(peel(layer), Expr::Field(field) if is_self(&field.base)) {
            self.suggest(call.expr, CandidateKind::Fields, name);
        }
    }

    /// Suggests the innermost loop for `steps`, if `call` carries a state through its rounds as a
    /// recurrent cell does. The caller has found that `call` runs the same model in each round.
    pub(super) fn suggest_steps(&mut self, call: &Call<'a>) {
        if let Some(id) = self.scopes.innermost_loop()
            && self.handles_tensors
            && self.loops[id].can_hold_counter()
            && self.feeds_itself(id, call)
            && !runs_backward(self.loops[id].header.expr)
        {
            self.suggest(
                self.loops[id].header.expr,
                CandidateKind::Steps,
                String::new(),
            );
        }
    }

    /// Suggests a long chain that builds a `Sequential` without a loop. The user would have to
    /// mark it, and only a statement can be marked, so the chain must be a statement's value.
    pub(super) fn suggest_chain(&mut self, expr: &'a Expr, chain: &Chain<'a>, sequence: &Fact) {
        let value = self.position.and_then(|at| value_of(at.statement()));
        let is_statement = value.map(address) == Some(address(expr));
        if sequence.value == Value::Sequential && chain.links.len() > 2 && is_statement {
            self.suggest(expr, CandidateKind::Chain, String::new());
        }
    }

    /// Remembers `call` for [`Self::suggest_trained_models`], if it starts a backward pass.
    pub(super) fn note_backward(&mut self, call: &Call<'a>) {
        if self.exclusion.is_none() && is_backward(&call.name) {
            let outermost = self.scopes.open_loops.first();
            self.backward_calls.push(BackwardCall {
                expr: call.expr,
                training_loop: outermost.map(|id| self.loops[*id].header.expr),
            });
        }
    }

    /// Suggests each call of a model whose result reaches a backward pass.
    pub(super) fn suggest_trained_models(&mut self, body: &'a Block) {
        for backward in std::mem::take(&mut self.backward_calls) {
            let flows = Flows::of_function(body);
            let mut calls = ModelCalls::default();
            match backward.training_loop {
                Some(training_loop) => calls.visit_expr(training_loop),
                None => calls.visit_block(body),
            }
            for region in calls.regions {
                let is_inside = any_expr(backward.expr, |inner| std::ptr::eq(inner, region));
                if is_inside || flows.reaches(region, backward.expr) {
                    self.suggest(region, CandidateKind::Model, String::new());
                }
            }
        }
    }
}

/// Finds the statements that call a model outside `no_grad`.
#[derive(Default)]
struct ModelCalls<'a> {
    /// The expression that a mark would wrap, for each of those statements.
    regions: Vec<&'a Expr>,
}

impl<'a> Visit<'a> for ModelCalls<'a> {
    fn visit_item(&mut self, _: &'a syn::Item) {}

    fn visit_stmt(&mut self, statement: &'a Stmt) {
        let nodes = value_of(statement).map(spine).unwrap_or_default();
        let mut calls = nodes.iter().copied().filter_map(Call::of);
        if calls.any(|call| call.runs_model())
            && let Some(region) = nodes.into_iter().find(|node| can_end_region(node))
        {
            self.regions.push(region);
        }
        visit::visit_stmt(self, statement);
    }

    fn visit_expr(&mut self, expr: &'a Expr) {
        let is_no_grad = Call::of(expr).is_some_and(|call| call.name == "no_grad");
        if !is_no_grad {
            visit::visit_expr(self, expr);
        }
    }
}
