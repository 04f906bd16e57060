//! The forms in which a layer is called, and how far the expression around such a call reaches.

use proc_macro2::Span;
use syn::Expr;
use syn::punctuated::Punctuated;

use crate::ast::{function_name, is_arithmetic, mentions, sole_operand};
use crate::vocabulary::{is_apply, is_forward, is_plumbing, is_product, is_tensor_method};

/// A call of a method or a function.
pub(crate) struct Call<'a> {
    pub(crate) expr: &'a Expr,
    pub(crate) name: String,
    pub(crate) receiver: Option<&'a Expr>,
    pub(crate) arguments: &'a Punctuated<Expr, syn::Token![,]>,
    pub(crate) anchor: Span,
}

impl<'a> Call<'a> {
    pub(crate) fn of(expr: &'a Expr) -> Option<Self> {
        match expr {
            Expr::MethodCall(call) => Some(Self {
                expr,
                name: call.method.to_string(),
                receiver: Some(&call.receiver),
                arguments: &call.args,
                anchor: call.method.span(),
            }),
            Expr::Call(call) => Some(Self {
                expr,
                name: function_name(call),
                receiver: None,
                arguments: &call.args,
                anchor: call.paren_token.span.open(),
            }),
            _ => None,
        }
    }

    /// The receiver, if there is one, and then the arguments.
    pub(crate) fn operands(&self) -> impl Iterator<Item = &'a Expr> + use<'a> {
        self.receiver.into_iter().chain(self.arguments)
    }

    /// The tensor of a tensor's method, also where that is called as `Tensor::name(&tensor)`.
    pub(crate) fn first_operand(&self) -> Option<&'a Expr> {
        self.receiver.or(self.arguments.first())
    }

    pub(crate) fn is_apply(&self) -> bool {
        self.receiver.is_some() && is_apply(&self.name, self.arguments.len())
    }

    /// Whether its name is neither a tensor's method nor one that only moves values around.
    pub(crate) fn may_call_layer(&self) -> bool {
        !is_tensor_method(&self.name) && !is_plumbing(&self.name)
    }

    /// The layer, where the name of the call says which operand it is.
    pub(crate) fn named_layer(&self) -> Option<&'a Expr> {
        let first = self.arguments.first()?;
        match self.receiver {
            _ if self.is_apply() => Some(first),
            _ if !is_forward(&self.name) => None,
            Some(receiver) => Some(receiver),
            None => (self.arguments.len() > 1).then_some(first),
        }
    }

    /// Whether its name says that it runs a layer, or applies a weight.
    pub(crate) fn runs_model(&self) -> bool {
        let is_recurrent = matches!(
            (&*self.name, self.arguments.len()),
            ("seq", 1) | ("seq_init", 2)
        );
        // `nn::linear(..)` and `nn::conv2d(..)` only make a layer.
        let is_on_tensor = match self.expr {
            Expr::Call(function) => mentions(&function.func, &["Tensor"]),
            _ => true,
        };
        self.named_layer().is_some() || is_recurrent || (is_product(&self.name) && is_on_tensor)
    }

    /// The layer and its first input, in a call that may have any name.
    pub(crate) fn layer_and_input(&self) -> Option<(&'a Expr, &'a Expr)> {
        let mut operands = self.operands();
        let (first, second) = (operands.next()?, operands.next()?);
        Some(if self.is_apply() {
            (second, first)
        } else {
            (first, second)
        })
    }
}

/// Whether a region may end with `expr`. What only unwraps or stores a result stays outside.
pub(crate) fn can_end_region(expr: &Expr) -> bool {
    match expr {
        Expr::Binary(binary) => is_arithmetic(&binary.op),
        Expr::MethodCall(call) => {
            let takes_closure = call.args.iter().any(|one| matches!(one, Expr::Closure(_)));
            !takes_closure && !is_plumbing(&call.method.to_string())
        }
        Expr::Call(_) => true,
        _ => false,
    }
}

/// `expr` and the expressions that tensors flow through on their way to it, outermost first: the
/// links of a chain, the terms of a residual sum, and the inputs of a layer.
pub(crate) fn spine(expr: &Expr) -> Vec<&Expr> {
    let mut nodes = vec![expr];
    let mut next = 0;
    while let Some(&node) = nodes.get(next) {
        next += 1;
        match node {
            Expr::Binary(binary) if is_arithmetic(&binary.op) => {
                nodes.extend([&*binary.left, &*binary.right]);
            }
            Expr::Field(field) => nodes.push(&field.base),
            _ => nodes.extend(sole_operand(node)),
        }
        if let Some(call) = Call::of(node) {
            nodes.extend(call.receiver);
            if call.named_layer().is_some() || matches!(&*call.name, "g_add" | "f_add") {
                nodes.extend(call.arguments);
            }
        }
    }
    nodes
}
