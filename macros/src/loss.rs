//! The macro that runs a cross-entropy in chunks of rows.

use proc_macro2::{Span, TokenStream};
use quote::quote;
use syn::{Error, Expr};
use tch_checkpoint_syntax::invocation::Invocation;
use tch_checkpoint_syntax::loss::{is_cross_entropy, through_runtime};

use crate::site::declare;
use crate::tokens::{hidden, usage};

pub(crate) fn cross_entropy(invocation: &Invocation) -> syn::Result<TokenStream> {
    let [operand] = &invocation.operands[..] else {
        return Err(usage(
            "cross_entropy!(logits.cross_entropy_for_logits(&labels))",
        ));
    };
    // `macro_rules!` passes an expression on in invisible parentheses.
    let mut call = operand;
    while let Expr::Group(group) = call {
        call = &group.expr;
    }
    if !is_cross_entropy(call) {
        let message = "this is no cross-entropy; the macro takes a call of \
                       `cross_entropy_for_logits`, of `cross_entropy_loss`, or of `nll_loss` on \
                       the result of `log_softmax`, and any `?` goes after the macro";
        return Err(Error::new_spanned(call, message));
    }
    let options = invocation.site_options()?;
    if options.inherit.is_some() || options.options != Default::default() {
        let message = "a loss has no policy, so its only option is `name`";
        return Err(Error::new(Span::call_site(), message));
    }
    let site = declare(&options, "loss");
    let loss = hidden("loss");
    let call = through_runtime(call, &loss);
    // Parentheses keep the `match` an expression at the start of a statement.
    Ok(quote! {
        (match ::tch_checkpoint::__private::Loss::at(#site) {
            #loss => #call,
        })
    })
}
