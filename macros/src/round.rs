//! The macros that make a loop's whole round a region.

use proc_macro2::TokenStream;
use quote::quote;
use syn::Expr;
use tch_checkpoint_syntax::invocation::Invocation;

use crate::tokens::{hidden, usage};

pub(crate) fn round(invocation: &Invocation) -> syn::Result<TokenStream> {
    let (turn, layer) = match &invocation.operands[..] {
        [Expr::Path(turn)] => (turn, None),
        [Expr::Path(turn), layer] => (turn, Some(layer)),
        _ => return Err(usage("round!(turn, layer)")),
    };
    let steps = invocation.steps()?.into_iter();
    // An index may be out of bounds in a round that does not call the layer.
    let layer = layer.into_iter().map(|layer| {
        quote!(if false { ::core::option::Option::Some(&#layer) } else { ::core::option::Option::None })
    });
    let guard = hidden("_region");
    Ok(quote! {
        let #guard = #turn #(.in_steps_of(#steps))* #(.of_layer(#layer))*.begin();
        let #turn = #turn.inside();
        let _ = #turn;
    })
}

pub(crate) fn each_round(invocation: &Invocation) -> syn::Result<TokenStream> {
    match &invocation.operands[..] {
        [step] if !invocation.has_options() => {
            Ok(quote!(::tch_checkpoint::__private::each_round(#step)))
        }
        _ => Err(usage("each_round!(step)")),
    }
}
