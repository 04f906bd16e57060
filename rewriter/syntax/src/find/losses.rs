//! Finds cross-entropies, which are sites beside whatever else the options choose.

use syn::Expr;

use super::fact::Value;
use super::findings::{Form, Site};
use super::kinds::Kind;
use super::state::Walker;
use crate::ast::{any_expr, peel};
use crate::call::Call;
use crate::loss::is_cross_entropy;
use crate::options::Options;

/// The label of every loss. Its macro uses the same word, so generated code need not pass it.
const LABEL: &str = "loss";

impl<'a> Walker<'a, '_> {
    pub(super) fn find_loss(&mut self, call: &Call<'a>) {
        if !self.wraps_losses || !is_cross_entropy(call.expr) || has_await(call.expr) {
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

/// Whether `expr` has an `.await`, at which the code may move to another thread.
fn has_await(expr: &Expr) -> bool {
    any_expr(expr, |inner| matches!(inner, Expr::Await(_)))
}

/// The calls from the operand of an `nll_loss` down to its `log_softmax`, both included. The list
/// is empty if the expression has no `log_softmax`.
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
