//! The cross-entropies, which are sites beside whatever else the options choose.

use syn::Expr;

use super::fact::Value;
use super::findings::{Form, Site};
use super::state::Walker;
use super::verdict::Kind;
use crate::ast::{for_each_expr, peel};
use crate::call::Call;
use crate::loss::is_cross_entropy;
use crate::options::Options;

/// The last part of a loss's name, which its macro gives it unasked.
const LABEL: &str = "loss";

impl<'a> Walker<'a, '_> {
    pub(super) fn find_loss(&mut self, call: &Call<'a>) {
        if !self.wraps_losses || !is_cross_entropy(call.expr) || is_suspended(call.expr) {
            return;
        }
        // Another type's method may have the same name as the tensor's.
        if self.fact_of_receiver(call).value == Value::Other {
            return;
        }
        // A region that ended inside the loss would hide the softmax from the loss's macro.
        self.note_examined(&links_down_to_softmax(call));
        self.found.sites.push(Site {
            kind: Kind::Loss,
            label: LABEL.to_owned(),
            anchor: call.anchor,
            options: Options::default(),
            form: Form::Loss(call.expr),
        });
    }
}

/// Whether the code may move to another thread in the middle of `expr`.
fn is_suspended(expr: &Expr) -> bool {
    let mut found = false;
    for_each_expr(expr, |inner| found |= matches!(inner, Expr::Await(_)));
    found
}

/// The calls between an `nll_loss` and its `log_softmax`, with the latter.
fn links_down_to_softmax<'a>(loss: &Call<'a>) -> Vec<&'a Expr> {
    let mut links = Vec::new();
    let mut next = loss.first_operand();
    while let Some(link) = next.map(peel).and_then(Call::of) {
        links.push(link.expr);
        if link.name.ends_with("log_softmax") {
            return links;
        }
        next = link.first_operand();
    }
    Vec::new()
}
