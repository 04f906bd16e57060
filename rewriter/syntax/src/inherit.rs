//! How the options of a struct's attribute reach the sites in the struct's methods.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::Error;

use crate::ast::mentions;
use crate::options::{Options, Scheme};

/// The constant in which a struct attribute leaves its options for the struct's methods.
const STRUCT_OPTIONS: &str = "CHECKPOINT_ATTRIBUTE";

/// An attribute on a struct cannot see the struct's methods. So it leaves a constant, which shadows
/// the runtime's default for the sites in them, and which is dead code if there are none.
pub(crate) fn declare_struct_options(
    name: &Ident,
    generics: &syn::Generics,
    options: &Options,
    at: Span,
) -> syn::Result<TokenStream> {
    let selection = Options {
        policy: Default::default(),
        scheme: options.scheme.filter(|one| *one == Scheme::Reentrant),
        ..options.clone()
    };
    if selection != Options::default() {
        let message = format!(
            "a struct's attribute cannot see the code to choose from; write \
             `#[checkpoint({selection})]` on `impl {name}`"
        );
        return Err(Error::new(at, message));
    }
    let reason = format!(
        "the attribute on `{name}` applies to nothing; add the line `#[checkpoint]` above the \
         `impl` that holds its forward method, and see that the method is used"
    );
    let entries = options_table(options);
    let (parameters, arguments, bounds) = generics.split_for_impl();
    let constant = Ident::new(STRUCT_OPTIONS, name.span());
    // The lint is silent on tokens that come from a macro, so they take the span of the name.
    Ok(quote_spanned! {name.span()=>
        impl #parameters #name #arguments #bounds {
            #[deny(dead_code, reason = #reason)]
            pub(crate) const #constant: &'static [(&'static str, &'static str)] = #entries;
        }
    })
}

/// Keeps the struct's constant alive even while nothing calls the methods of `block` yet.
pub(crate) fn use_of_struct_options(block: &syn::ItemImpl) -> Option<TokenStream> {
    let (owner, (parameters, _, bounds)) = (&block.self_ty, block.generics.split_for_impl());
    let options = struct_options_of(owner);
    (!mentions(&quote!(#parameters #bounds), &["Self"])).then(|| {
        quote! {
            const _: () = {
                #[allow(dead_code)]
                fn applies #parameters(_: ::core::marker::PhantomData<#owner>) #bounds {
                    let _ = #options;
                }
            };
        }
    })
}

/// The options of the attribute on the type `owner`, or none if it has no attribute.
pub fn struct_options_of(owner: &impl ToTokens) -> TokenStream {
    let constant = Ident::new(STRUCT_OPTIONS, Span::call_site());
    quote!({
        use ::tch_checkpoint::__private::WithoutAttribute as _;
        <#owner>::#constant
    })
}

/// The policy as the runtime takes it.
pub fn options_table(options: &Options) -> TokenStream {
    let entries = options.policy.entries().map(|(option, value)| {
        let name = option.name();
        quote!((#name, #value))
    });
    quote!(&[#(#entries),*])
}
