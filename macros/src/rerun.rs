//! The macro of the reentrant scheme.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Error, Expr, ExprMethodCall, Ident};
use tch_checkpoint_syntax::inherit::struct_options_of;
use tch_checkpoint_syntax::invocation::Invocation;
use tch_checkpoint_syntax::layer::outermost_layer;
use tch_checkpoint_syntax::options::{Options, Scheme};

use crate::region::own_turn;
use crate::tokens::{hidden, usage};

pub(crate) fn rerun(invocation: &Invocation) -> syn::Result<TokenStream> {
    let mut site = invocation.site_options()?;
    let inherited = site.inherit.as_ref().map(struct_options_of).into_iter();
    let only_inherits = site.name.is_none() && site.options == Options::default();
    let (turn, call) = match &invocation.operands[..] {
        [turn, call] if only_inherits => (quote!(#turn), call),
        [call] => {
            site.options.scheme = Some(Scheme::Reentrant);
            let checked = site.options.check();
            checked.map_err(|refusal| Error::new(Span::call_site(), refusal.message))?;
            (own_turn(&site, call), call)
        }
        _ => return Err(usage("rerun!(turn, layer.forward(&x))")),
    };
    let (Expr::MethodCall(method), Some(layer)) = (call, outermost_layer(call)) else {
        let message = "the reentrant scheme runs one method of one layer again; write the call as \
                       `layer.forward(&x)`, or use `tch_checkpoint::reentrant`";
        return Err(Error::new_spanned(call, message));
    };

    let mut owner = Owner::default();
    let again = owner.call_again(method, layer);
    let (owned, names) = (nested_pairs(&owner.owned), nested_pairs(&owner.names));
    let handle = shared_handle(layer);
    let handle = quote_spanned!(layer.span()=> ::tch_checkpoint::__private::share(&#handle));
    let layer = hidden("layer");
    Ok(quote! {
        ::tch_checkpoint::__private::call_twice(
            { #(const { ::tch_checkpoint::__private::check_reentrant(#inherited) };)* #turn },
            #handle,
            #owned,
            |#layer, #names| #again,
        )
    })
}

/// `(a, (b, ()))`, so that there is no limit to the number of arguments.
fn nested_pairs(items: &[impl ToTokens]) -> TokenStream {
    let pair = |rest, first| quote!((#first, #rest));
    items.iter().rfold(quote!(()), pair)
}

/// Moves the arguments of a call into values that backward can own.
#[derive(Default)]
struct Owner {
    owned: Vec<TokenStream>,
    names: Vec<Ident>,
}

impl Owner {
    /// `call`, on the closure's layer and with the owned arguments.
    fn call_again(&mut self, call: &ExprMethodCall, layer: &Expr) -> TokenStream {
        let in_closure = hidden("layer");
        let input = &call.receiver;
        let receiver = if std::ptr::eq(&**input, layer) {
            quote!(#in_closure)
        } else {
            self.lent(&quote_spanned!(input.span()=> &#input))
        };
        let arguments = call.args.iter().map(|argument| match argument {
            _ if std::ptr::eq(argument, layer) => quote!(#in_closure),
            // These take their type from the method's signature.
            Expr::Lit(_) => quote!(#argument),
            Expr::Path(none) if none.path.is_ident("None") => quote!(#argument),
            _ => self.lent(&quote!(#argument)),
        });
        let (method, turbofish) = (&call.method, &call.turbofish);
        let arguments: Vec<_> = arguments.collect();
        quote!(#receiver.#method #turbofish(#(#arguments),*))
    }

    fn lent(&mut self, argument: &TokenStream) -> TokenStream {
        let name = hidden(&format!("argument{}", self.names.len()));
        let owned = quote!(::tch_checkpoint::__private::own(#argument));
        self.owned.push(owned);
        self.names.push(name.clone());
        quote!(#name.lend())
    }
}

/// `layer` in `layer.lock()` and in `&*layer.lock()`, which is how plain code reaches it.
fn shared_handle(layer: &Expr) -> &Expr {
    match layer {
        Expr::Reference(borrow) => shared_handle(&borrow.expr),
        Expr::Unary(deref) if matches!(*deref.expr, Expr::MethodCall(_)) => {
            shared_handle(&deref.expr)
        }
        Expr::MethodCall(call) if call.method == "lock" => &call.receiver,
        _ => layer,
    }
}
