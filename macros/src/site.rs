//! The macros that declare a site and hand out its turns.

use proc_macro2::TokenStream;
use quote::quote;
use tch_checkpoint_syntax::inherit::{options_table, struct_options_of};
use tch_checkpoint_syntax::invocation::{Invocation, SiteOptions};
use tch_checkpoint_syntax::layer::container_name;

use crate::tokens::usage;

pub(crate) fn layers(invocation: &Invocation) -> syn::Result<TokenStream> {
    let [iterable] = &invocation.operands[..] else {
        return Err(usage("layers!(&self.layers, every = 2)"));
    };
    let site = declare(&invocation.site_options()?, &container_name(iterable));
    // In a `match`, lints do not take the user's expression for an argument of the user's.
    Ok(quote!(#site.layers(match #iterable { items => items })))
}

pub(crate) fn counter(invocation: &Invocation) -> syn::Result<TokenStream> {
    if !invocation.operands.is_empty() {
        return Err(usage("counter!(every = 2)"));
    }
    let site = declare(&invocation.site_options()?, "");
    Ok(quote!(#site.counter(::core::option::Option::None)))
}

/// An expression of the type `Site`.
pub(crate) fn declare(site: &SiteOptions, evident_name: &str) -> TokenStream {
    let label = site.name.as_deref().unwrap_or(evident_name);
    let options = options_table(&site.options);
    let inherited = site.inherit.as_ref().map(struct_options_of).into_iter();
    quote! {
        ::tch_checkpoint::__private::Site::new(
            {
                fn here() {}
                ::core::any::type_name_of_val(&here)
            },
            #label,
            #options,
        )
        #(.inheriting(#inherited))*
    }
}
