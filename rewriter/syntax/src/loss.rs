//! Recognises a cross-entropy, and hands its casts and its softmax to the runtime.
//!
//! A loss is a chain of calls, each of which takes the tensor that the one before it returned:
//!
//! ```text
//! logits.to_kind(Kind::Float).view([-1, classes]).cross_entropy_for_logits(&labels)
//!        ^^^^^^^ a cast       ^^^^ a reshape      ^^^^^^^^^^^^^^^^^^^^^^^^ the loss
//! ```
//!
//! The casts, the softmax and the loss become calls of the runtime's `Loss`, which runs them in
//! chunks of rows. The reshapes between them stay as they are written. The chain starts after the
//! last call that is none of these. There are no types here, so a call is known by its name and by
//! the number of its arguments.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote};
use syn::{Expr, PathArguments};

use crate::ast::{is_self, peel_groups};

/// Whether `expr` is a whole cross-entropy. A `?` after it is not part of it.
pub fn is_cross_entropy(expr: &Expr) -> bool {
    let Some(call) = Call::of(expr) else {
        return false;
    };
    match call.role() {
        // A model's own method may have the same name as the tensor's.
        Role::CrossEntropy => !is_self(call.tensor),
        Role::NegativeLogLikelihood => is_log_softmax(call.tensor),
        _ => false,
    }
}

/// The cross-entropy `expr`, with calls of the runtime's `Loss` that is in the variable `loss`.
pub fn through_runtime(expr: &Expr, loss: &Ident) -> TokenStream {
    let mut expr = expr.clone();
    if let Some(role) = Call::of(&expr).map(|call| call.role()) {
        let has_softmax_to_come = role == Role::NegativeLogLikelihood;
        redirect_chain(tensor_mut(&mut expr), has_softmax_to_come, loss);
        redirect_call(&mut expr, loss);
    }
    expr.into_token_stream()
}

/// What a call does in a loss.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// A loss that takes logits.
    CrossEntropy,
    /// A loss that takes the result of `log_softmax`.
    NegativeLogLikelihood,
    LogSoftmax,
    Cast,
    /// It keeps every element, and their order.
    Reshape,
    /// It drops or reorders elements. It repeats none, so its backward adds nothing up, and the
    /// gradient is the same whether a cast comes before it or after.
    Rearrangement,
    Other,
}

/// `tensor.name(arguments)` or `Tensor::name(tensor, arguments)`.
struct Call<'a> {
    name: &'a Ident,
    turbofish: TokenStream,
    tensor: &'a Expr,
    is_method: bool,
    arguments: Vec<&'a Expr>,
}

impl<'a> Call<'a> {
    fn of(expr: &'a Expr) -> Option<Self> {
        match expr {
            Expr::MethodCall(call) => Some(Self {
                name: &call.method,
                turbofish: call.turbofish.to_token_stream(),
                tensor: &call.receiver,
                is_method: true,
                arguments: call.args.iter().collect(),
            }),
            Expr::Call(call) => {
                let Expr::Path(function) = &*call.func else {
                    return None;
                };
                let mut segments = function.path.segments.iter().rev();
                let (last, owner) = (segments.next()?, segments.next()?);
                if owner.ident != "Tensor" {
                    return None;
                }
                let turbofish = match &last.arguments {
                    PathArguments::AngleBracketed(arguments) => arguments.to_token_stream(),
                    _ => TokenStream::new(),
                };
                Some(Self {
                    name: &last.ident,
                    turbofish,
                    tensor: call.args.first()?,
                    is_method: false,
                    arguments: call.args.iter().skip(1).collect(),
                })
            }
            _ => None,
        }
    }

    /// Whether it is the form that returns a `Result`.
    fn is_fallible(&self) -> bool {
        self.name.to_string().starts_with("f_")
    }

    /// Its name without tch's prefixes: `f_` for a `Result`, and `g_` for the generated form.
    fn stem(&self) -> String {
        let name = self.name.to_string();
        let stem = name.strip_prefix("f_").or(name.strip_prefix("g_"));
        stem.unwrap_or(&name).to_owned()
    }

    fn role(&self) -> Role {
        match (self.stem().as_str(), self.arguments.len()) {
            ("cross_entropy_for_logits", 1) | ("cross_entropy_loss", 5) => Role::CrossEntropy,
            ("nll_loss", 1 | 4) | ("nll_loss_nd", 4) => Role::NegativeLogLikelihood,
            ("log_softmax", 2) => Role::LogSoftmax,
            ("to_kind" | "totype", 1) => Role::Cast,
            ("contiguous" | "squeeze" | "flat_view", 0)
            | ("view" | "view_" | "view_as" | "reshape" | "reshape_as", 1)
            | ("squeeze_dim" | "squeeze_dims" | "unsqueeze", 1)
            | ("flatten" | "unflatten", 2) => Role::Reshape,
            ("tr", 0)
            | ("permute", 1)
            | ("transpose" | "swapaxes" | "swapdims" | "select", 2)
            | ("narrow", 3)
            | ("slice", 4) => Role::Rearrangement,
            ("i", 1) if is_slice(self.arguments[0]) => Role::Rearrangement,
            _ => Role::Other,
        }
    }

    /// The method of the runtime's `Loss` that stands for it.
    fn runtime_method(&self) -> Ident {
        let stem = self.stem();
        let name = match (stem.as_str(), self.arguments.len()) {
            ("nll_loss", 1) => "mean_nll_loss",
            ("totype", _) => "to_kind",
            (name, _) => name,
        };
        Ident::new(name, Span::call_site().located_at(self.name.span()))
    }
}

/// Whether an index is made of ranges and numbers. A variable may be a tensor that repeats a row.
fn is_slice(index: &Expr) -> bool {
    match peel_groups(index) {
        Expr::Range(_) | Expr::Lit(_) => true,
        Expr::Unary(negated) => matches!(*negated.expr, Expr::Lit(_)),
        Expr::Tuple(tuple) => tuple.elems.iter().all(is_slice),
        _ => false,
    }
}

/// Whether `expr` is the result of `log_softmax`, after nothing but casts and reshapes.
///
/// A rearrangement there would move the rows, and CUDA's softmax depends on where a row lies.
fn is_log_softmax(mut expr: &Expr) -> bool {
    loop {
        if let Some(inner) = passed_on(expr) {
            expr = inner;
            continue;
        }
        let Some(call) = Call::of(expr) else {
            return false;
        };
        match call.role() {
            Role::LogSoftmax => return true,
            Role::Cast | Role::Reshape => expr = call.tensor,
            _ => return false,
        }
    }
}

/// The operand of an expression that only borrows or unwraps it.
fn passed_on(expr: &Expr) -> Option<&Expr> {
    match expr {
        Expr::Paren(inner) => Some(&inner.expr),
        Expr::Group(inner) => Some(&inner.expr),
        Expr::Reference(inner) => Some(&inner.expr),
        Expr::Try(inner) => Some(&inner.expr),
        Expr::MethodCall(call) if call.method == "unwrap" || call.method == "expect" => {
            Some(&call.receiver)
        }
        _ => None,
    }
}

/// The operand that [`passed_on`] or [`Call::of`] has found in `expr`.
fn tensor_mut(expr: &mut Expr) -> &mut Expr {
    match expr {
        Expr::Paren(inner) => &mut inner.expr,
        Expr::Group(inner) => &mut inner.expr,
        Expr::Reference(inner) => &mut inner.expr,
        Expr::Try(inner) => &mut inner.expr,
        Expr::MethodCall(call) => &mut call.receiver,
        Expr::Call(call) => &mut call.args[0],
        other => other,
    }
}

/// Redirects the casts in the chain that ends with `expr`, and its softmax if one is to come.
fn redirect_chain(expr: &mut Expr, has_softmax_to_come: bool, loss: &Ident) {
    if passed_on(expr).is_some() {
        redirect_chain(tensor_mut(expr), has_softmax_to_come, loss);
        return;
    }
    match Call::of(expr).map_or(Role::Other, |call| call.role()) {
        Role::Cast => {
            redirect_chain(tensor_mut(expr), has_softmax_to_come, loss);
            redirect_call(expr, loss);
        }
        Role::LogSoftmax if has_softmax_to_come => {
            redirect_chain(tensor_mut(expr), false, loss);
            redirect_call(expr, loss);
        }
        Role::Reshape | Role::Rearrangement => {
            redirect_chain(tensor_mut(expr), has_softmax_to_come, loss);
        }
        _ => {}
    }
}

/// Turns `tensor.name(arguments)` into `loss.name(&tensor, arguments)`.
fn redirect_call(expr: &mut Expr, loss: &Ident) {
    let Some(call) = Call::of(expr) else {
        return;
    };
    let (method, turbofish) = (call.runtime_method(), &call.turbofish);
    let (tensor, arguments) = (call.tensor, &call.arguments);
    let borrow = call.is_method.then(|| quote!(&));
    let mut redirected = quote!(#loss.#method #turbofish(#borrow #tensor, #(#arguments),*));
    if !call.is_fallible() {
        redirected = quote!(::tch_checkpoint::__private::or_panic(#redirected));
    }
    *expr = Expr::Verbatim(redirected);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Expr {
        syn::parse_str(text).unwrap()
    }

    #[test]
    fn a_loss_is_known_by_its_names_and_arguments() {
        for text in [
            "logits.cross_entropy_for_logits(&y)",
            "tch::Tensor::f_cross_entropy_loss::<Tensor>(&logits, &y, None, Mean, -100, 0.1)",
            "logits.f_log_softmax(-1, None)?.f_view([-1, v])?.f_nll_loss(&y, w, Sum, 0)",
            "Tensor::nll_loss(&Tensor::log_softmax(&logits, 1, Kind::Float), &y)",
        ] {
            assert!(is_cross_entropy(&parse(text)), "{text}");
        }
        for text in [
            "self.cross_entropy_for_logits(&y)",
            "criterion.cross_entropy_loss(&logits, &y)",
            "Losses::cross_entropy_for_logits(&logits, &y)",
            "log_probabilities.nll_loss(&y)",
            "(logits.log_softmax(-1, None) * mask).nll_loss(&y)",
            "logits.log_softmax(-1, None).narrow(0, 1, n).nll_loss(&y)",
        ] {
            assert!(!is_cross_entropy(&parse(text)), "{text}");
        }
    }

    #[test]
    fn a_cast_is_deferred_only_across_calls_that_repeat_no_element() {
        let deferred_casts = |text| {
            let loss = Ident::new("loss", Span::call_site());
            let redirected = through_runtime(&parse(text), &loss).to_string();
            redirected.matches("loss . to_kind").count()
        };
        let sliced = "x.to_kind(k).i((.., ..n)).reshape([-1, v]).cross_entropy_for_logits(&y)";
        assert_eq!(deferred_casts(sliced), 1);
        let indexed = "x.to_kind(k).i(&rows).cross_entropy_for_logits(&y)";
        assert_eq!(deferred_casts(indexed), 0);
        let scaled = "(x.to_kind(k) / 2.0).cross_entropy_for_logits(&y.to_kind(Int64))";
        assert_eq!(deferred_casts(scaled), 0);
    }
}
