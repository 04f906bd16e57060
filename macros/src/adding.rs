//! The macro that checkpoints what a chain of calls adds to a `Sequential`.

use proc_macro2::TokenStream;
use quote::quote;
use tch_checkpoint_syntax::chain::Chain;
use tch_checkpoint_syntax::invocation::Invocation;
use tch_checkpoint_syntax::layer::container_name;

use crate::site::declare;
use crate::tokens::usage;

pub(crate) fn add_layers(invocation: &Invocation) -> syn::Result<TokenStream> {
    let wrong = || usage("add_layers!(turn, seq.add(layer).add_fn(f))");
    let chain = invocation.operands.last().and_then(Chain::of);
    let Chain { start, links } = chain.ok_or_else(wrong)?;
    let adding = match &invocation.operands[..] {
        [turn, _] if !invocation.has_options() => quote!(in_turn(#turn, #start)),
        [_] => {
            let site = invocation.site_options()?;
            let are_counted = site.options.counts_layers();
            let site = declare(&site, &container_name(start));
            quote!(at(#site, #are_counted, #start))
        }
        _ => return Err(wrong()),
    };
    let links = links.into_iter().map(|link| {
        let (method, turbofish, arguments) = (&link.method, &link.turbofish, &link.args);
        quote!(.#method #turbofish(#arguments))
    });
    Ok(quote!(::tch_checkpoint::__private::Adding::#adding #(#links)*.finish()))
}
