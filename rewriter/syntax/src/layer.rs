//! The layer that an expression calls, as far as the expression alone shows it.

use syn::ext::IdentExt;
use syn::visit_mut::{self, VisitMut};
use syn::{Expr, Member};

use crate::ast::{self, is_self, peel, peel_groups, variable};
use crate::call::{Call, spine};
use crate::invocation::Invocation;
use crate::vocabulary::{LOSS_MACRO, is_accessor};

/// The field or variable that `expr` takes its layers from: `layers` in `self.layers[1..].iter()`.
pub fn container_name(expr: &Expr) -> String {
    match peel(expr) {
        Expr::Field(field) => match &field.member {
            Member::Named(name) => name.unraw().to_string(),
            Member::Unnamed(_) => container_name(&field.base),
        },
        Expr::Index(element) => container_name(&element.expr),
        Expr::MethodCall(call) => container_name(&call.receiver),
        other => variable(other)
            .filter(|name| *name != "self")
            .map_or_else(String::new, |name| name.unraw().to_string()),
    }
}

/// The layer that a wrapped expression calls. Of several, it is the one that looks like a loop's.
pub fn called_layer(expr: &Expr) -> Option<&Expr> {
    let calls: Vec<_> = spine(expr).into_iter().filter_map(Call::of).collect();
    let named = || calls.iter().filter_map(Call::named_layer);
    let is_own_field = |layer| matches!(peel(layer), Expr::Field(field) if is_self(&field.base));
    let by_other_name = || {
        let candidates = calls.iter().filter(|call| call.may_call_layer());
        candidates.rev().find_map(|call| call.receiver)
    };
    let varying = named().find(|layer| !is_own_field(layer));
    varying.or_else(|| named().next()).or_else(by_other_name)
}

/// The place that has the type of the layer which a loop's region calls.
pub fn typed_place(region: &Expr) -> Option<&Expr> {
    let mut layer = called_layer(region);
    if layer.is_none() && !ast::has_scopes(region) {
        ast::for_each_expr(region, |inner| {
            layer = layer.or_else(|| called_layer(inner))
        });
    }
    layer_place(layer?)
}

/// The layer of the call that `expr` itself is, whatever its arguments call.
pub fn outermost_layer(expr: &Expr) -> Option<&Expr> {
    let call = Call::of(peel_groups(expr))?;
    call.named_layer().or(call.receiver)
}

/// The layer of the call that `expr` itself is, and the input that tiles split.
pub fn layer_and_input(expr: &Expr) -> Option<(&Expr, &Expr)> {
    Call::of(expr)?.layer_and_input()
}

/// The last part of the name of a site that is this `call` alone, unless `name` gives another.
pub fn evident_name(call: &Expr) -> String {
    outermost_layer(call).map_or_else(String::new, container_name)
}

/// Whether another layer is called to make the receiver or an argument of the call `expr`.
pub(crate) fn calls_layer_inside(expr: &Expr) -> bool {
    let mut found = false;
    ast::for_each_expr(expr, |inner| {
        let is_layer_call = Call::of(inner).is_some_and(|call| call.named_layer().is_some());
        found |= is_layer_call && !std::ptr::eq(inner, expr);
    });
    found
}

/// Whether `expr` calls a layer on what another layer returns, as `b.forward(&a.forward(x))` and
/// `x.apply(a).apply(b)` do. In `a.forward(x).mean(None)` the outer call is no layer's.
pub fn takes_input_from_layer(expr: &Expr) -> bool {
    let Some(call) = Call::of(expr) else {
        return false;
    };
    let is_layer_call = |receiver: &Expr| {
        let mut chain = spine(receiver).into_iter().filter_map(Call::of);
        let is_result = chain.any(|link| link.named_layer().is_some());
        call.named_layer().is_some() || (call.may_call_layer() && !is_result)
    };
    call.receiver.is_some_and(is_layer_call) && calls_layer_inside(expr)
}

/// `expr` with each `cross_entropy!(loss)` in it made `loss`, which shows the layers in there.
pub fn without_loss_macros(expr: &Expr) -> Expr {
    struct Unwrap;
    impl VisitMut for Unwrap {
        fn visit_expr_mut(&mut self, expr: &mut Expr) {
            if let Expr::Macro(call) = expr
                && ast::last_name(&call.mac.path) == LOSS_MACRO
                && let Ok(mut invocation) = call.mac.parse_body::<Invocation>()
                && let Some(loss) = invocation.operands.pop()
            {
                *expr = loss;
            }
            visit_mut::visit_expr_mut(self, expr);
        }
    }
    let mut plain = expr.clone();
    Unwrap.visit_expr_mut(&mut plain);
    plain
}

/// Whether evaluating `&expr` once more moves nothing and changes nothing.
fn is_plain_place(expr: &Expr) -> bool {
    let is_plain_index = |index: &Expr| {
        let mut plain = true;
        ast::for_each_expr(index, |inner| {
            plain &= match inner {
                Expr::MethodCall(call) => call.method == "len",
                Expr::Binary(binary) => !ast::is_compound_assignment(&binary.op),
                Expr::Cast(_) | Expr::Lit(_) | Expr::Paren(_) => true,
                other => matches!(other, Expr::Path(_) | Expr::Field(_)),
            };
        });
        plain
    };
    match peel_groups(expr) {
        Expr::Path(_) => true,
        Expr::Field(field) => is_plain_place(&field.base),
        Expr::Index(element) => is_plain_place(&element.expr) && is_plain_index(&element.index),
        Expr::Unary(deref) => {
            matches!(deref.op, syn::UnOp::Deref(_)) && is_plain_place(&deref.expr)
        }
        Expr::MethodCall(unwrap) if unwrap.method == "unwrap" || unwrap.method == "expect" => {
            let Expr::MethodCall(borrow) = &*unwrap.receiver else {
                return false;
            };
            // `last` and the like take an iterator by value, but an iterator is seldom a field.
            matches!(
                &*borrow.method.to_string(),
                "as_ref" | "first" | "last" | "get"
            ) && matches!(*borrow.receiver, Expr::Field(_))
                && is_plain_place(&borrow.receiver)
                && borrow.args.iter().chain(&unwrap.args).all(is_plain_index)
        }
        _ => false,
    }
}

/// `layer` without the borrows around it: the place that has the layer's own type.
pub fn layer_place(layer: &Expr) -> Option<&Expr> {
    match peel_groups(layer) {
        Expr::Reference(borrow) => layer_place(&borrow.expr),
        // A helper method's receiver is the model, not the layer.
        place if is_self(place) => None,
        place if is_plain_place(place) => Some(place),
        Expr::MethodCall(call) if call.method == "unwrap" || call.method == "expect" => None,
        Expr::MethodCall(call) if is_accessor(&call.method.to_string()) => {
            layer_place(&call.receiver)
        }
        _ => None,
    }
}
