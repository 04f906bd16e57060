//! The macros that begin and end a region.
//!
//! They expand to a guard and not to a closure, which would break a `?` among the arguments and
//! would capture all of `self` in edition 2018.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::{Error, Expr};
use tch_checkpoint_syntax::invocation::{Invocation, SiteOptions};
use tch_checkpoint_syntax::layer::{
    called_layer, evident_name, layer_place, outermost_layer, takes_input_from_layer, typed_place,
    without_loss_macros,
};

use crate::site::declare;
use crate::tokens::{hidden, usage};

pub(crate) fn recompute(invocation: &Invocation) -> syn::Result<TokenStream> {
    match &invocation.operands[..] {
        [turn, call] if !invocation.has_options() => {
            let plain = without_loss_macros(call);
            Ok(guarded(&typed(quote!(#turn), typed_place(&plain)), call))
        }
        [call] => {
            let (with_inputs, options) = invocation.call_options()?;
            let plain = without_loss_macros(call);
            let layer = outermost_layer(&plain).or_else(|| called_layer(&plain));
            let turn = typed(own_turn(&options, &plain), layer.and_then(layer_place));
            if with_inputs {
                return Ok(guarded(&turn, call));
            }
            Ok(guarded_after_inputs(&turn, call).unwrap_or_else(|| guarded(&turn, call)))
        }
        _ => Err(usage("recompute!(turn, layer.forward(&x))")),
    }
}

pub(crate) fn whole(invocation: &Invocation) -> syn::Result<TokenStream> {
    let mut options = invocation.site_options()?;
    let of_type = match &invocation.operands[..] {
        [] => None,
        [_] if options.inherit.is_some() => {
            let message = "`whole!(Self)` applies the struct's attribute already; remove `inherit`";
            return Err(Error::new_spanned(&options.inherit, message));
        }
        [owner] => {
            options.inherit = Some(owner.clone());
            Some(quote!(.of_type(::core::any::type_name::<#owner>())))
        }
        _ => return Err(usage("whole!(Self, every = 2)")),
    };
    let site = declare(&options, "");
    Ok(quote!(#site.whole() #of_type.begin()))
}

/// The turn of a call that is a site by itself.
pub(crate) fn own_turn(site: &SiteOptions, call: &Expr) -> TokenStream {
    let declared = declare(site, &evident_name(call));
    if site.options.counts_layers() {
        quote!(#declared.whole())
    } else {
        quote!(#declared.lone())
    }
}

/// Tells `turn` the type of its layer, which run-time rules match.
pub(crate) fn typed(turn: TokenStream, place: Option<&Expr>) -> TokenStream {
    let place = place.into_iter();
    quote!((#turn) #(.of_type(::core::any::type_name_of_val(&#place)))*)
}

fn guarded(turn: &TokenStream, call: &Expr) -> TokenStream {
    quote!(#turn.begin().end(#call))
}

/// In `self.mlp.forward(&self.attention.forward(x))` the region is the outer call alone, so it
/// begins once the last argument is there.
fn guarded_after_inputs(turn: &TokenStream, call: &Expr) -> Option<TokenStream> {
    let mut late = match call {
        Expr::MethodCall(method) if takes_input_from_layer(call) => method.clone(),
        _ => return None,
    };
    let [slot, guard, value] = ["turn", "guard", "value"].map(hidden);
    let last = late.args.last_mut()?;
    let begin = quote!(#guard.replace(#slot.begin()));
    // A variable stays where it is coerced, so that a `&mut` is lent and not moved.
    *last = Expr::Verbatim(match &*last {
        Expr::Path(_) | Expr::Field(_) | Expr::Lit(_) | Expr::Closure(_) => {
            quote!({ #begin; #last })
        }
        _ => quote!((#last, #begin).0),
    });
    Some(quote_spanned! {Span::mixed_site()=>
        {
            let #slot = #turn;
            let mut #guard = ::core::option::Option::None;
            let #value = #late;
            ::core::mem::drop(#guard);
            #value
        }
    })
}
