//! What else in a function could be wrapped or tiled.

use std::collections::HashSet;

use syn::visit::{self, Visit};
use syn::{Block, Expr};

use super::parsed::Parsed;
use super::select::Surveyed;
use crate::ast::{address, for_each_expr};
use crate::call::Call;
use crate::find::{CandidateExpr, CandidateKind, value_of};
use crate::vocabulary::{is_sampling, suggests_loss};

/// Code that is no site, but could be one.
#[derive(Clone, Debug)]
pub struct Candidate {
    /// Where it starts in the text that was given, counted from 1.
    pub line: usize,
    /// The column there, in characters from 1.
    pub column: usize,
    /// `name` or `Type::name`.
    pub function: String,
    /// What it is.
    pub kind: CandidateKind,
    /// The type, function or fields that a flag would name, with commas between.
    pub names: String,
}

/// Each candidate of a function, with its offset and its names.
pub(super) fn candidates(
    parsed: &Parsed<'_>,
    surveyed: &Surveyed<'_, '_>,
) -> Vec<(usize, CandidateKind, String)> {
    let Surveyed { unit, found, .. } = surveyed;
    let mut without_gradients = WithoutGradients::default();
    if !found.candidates.is_empty() {
        without_gradients.visit_block(unit.function.body);
    }
    let mut all = Vec::new();
    let mut fields = None::<usize>;
    for CandidateExpr { expr, kind, field } in &found.candidates {
        match (kind, fields) {
            _ if without_gradients.expressions.contains(&address(*expr)) => {}
            (CandidateKind::Steps, _) if is_outside_autograd(expr) => {}
            (CandidateKind::Fields, Some(first)) => {
                let (_, _, names): &mut (_, _, String) = &mut all[first];
                names.extend([",", field]);
            }
            _ => {
                fields = fields.or((*kind == CandidateKind::Fields).then_some(all.len()));
                all.push((parsed.range(expr).start, *kind, field.clone()));
            }
        }
    }
    let is_model = unit.function.is_forward() || !unit.function.returned_closures().is_empty();
    if surveyed.is_open && !found.has_regions() && is_model {
        let start = parsed.bytes(unit.start).start;
        all.push(match &unit.context.owner {
            Some(owner) if unit.function.is_forward() => {
                (start, CandidateKind::Method, owner.clone())
            }
            _ => (start, CandidateKind::Function, unit.full_name()),
        });
    }
    all
}

/// Whether a loop is an optimiser's, which reads gradients, or samples tokens and has no loss.
fn is_outside_autograd(each: &Expr) -> bool {
    let mut names = Vec::new();
    for_each_expr(each, |inner| {
        names.extend(Call::of(inner).map(|call| call.name))
    });
    let has = |is_wanted: fn(&str) -> bool| names.iter().any(|name| is_wanted(name));
    has(|name| name == "grad" || name == "f_grad") || (has(is_sampling) && !has(suggests_loss))
}

/// Finds the code in a `no_grad` closure, or after a `no_grad_guard`.
#[derive(Default)]
struct WithoutGradients {
    /// Their addresses.
    expressions: HashSet<usize>,
    is_inside: bool,
}

impl Visit<'_> for WithoutGradients {
    fn visit_block(&mut self, block: &Block) {
        let outer = self.is_inside;
        for statement in &block.stmts {
            self.visit_stmt(statement);
            let call = value_of(statement).and_then(Call::of);
            self.is_inside |= call.is_some_and(|call| call.name == "no_grad_guard");
        }
        self.is_inside = outer;
    }

    fn visit_expr(&mut self, expr: &Expr) {
        let outer = self.is_inside;
        self.is_inside |= Call::of(expr).is_some_and(|call| call.name == "no_grad");
        if self.is_inside {
            self.expressions.insert(address(expr));
        }
        visit::visit_expr(self, expr);
        self.is_inside = outer;
    }
}
