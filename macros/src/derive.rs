//! `#[derive(Tensors)]`.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Data, DeriveInput, Error, Field, Fields, parse_quote};

use crate::tokens::hidden;

pub(crate) fn tensors(input: &DeriveInput) -> syn::Result<TokenStream> {
    if let Some(lifetime) = input.generics.lifetimes().next() {
        let message = "backward must own this value, so it cannot borrow; give it owned fields, \
                       such as a `Tensor` from `shallow_clone()`";
        return Err(Error::new_spanned(lifetime, message));
    }
    let variants: Vec<_> = match &input.data {
        Data::Struct(data) => vec![(quote!(Self), &data.fields)],
        Data::Enum(data) => {
            let names = data.variants.iter().map(|variant| &variant.ident);
            let fields = data.variants.iter().map(|variant| &variant.fields);
            names.map(|name| quote!(Self::#name)).zip(fields).collect()
        }
        Data::Union(data) => {
            let message = "`Tensors` cannot be derived for a union; write an enum";
            return Err(Error::new(data.union_token.span, message));
        }
    };

    let mut generics = input.generics.clone();
    let is_generic = generics.type_params().next().is_some();
    let bounds = &mut generics.make_where_clause().predicates;
    bounds.push(parse_quote!(Self: ::core::marker::Send + 'static));
    if is_generic {
        for field in variants.iter().flat_map(|(_, fields)| *fields) {
            let ty = &field.ty;
            bounds.push(match is_cloned(field)? {
                true => parse_quote!(#ty: ::core::clone::Clone),
                false => parse_quote!(#ty: ::tch_checkpoint::Tensors),
            });
        }
    }
    let arms = variants.iter().map(|(path, fields)| arm(path, fields));
    let arms = arms.collect::<syn::Result<Vec<_>>>()?;
    let (name, (parameters, arguments, bounds)) = (&input.ident, generics.split_for_impl());
    let tensor = quote!(::tch_checkpoint::__private::Tensor);
    Ok(quote! {
        #[automatically_derived]
        impl #parameters ::tch_checkpoint::Tensors for #name #arguments #bounds {
            fn map_tensors(&self, map: &mut dyn ::core::ops::FnMut(&#tensor) -> #tensor) -> Self {
                match *self {
                    #(#arms,)*
                }
            }
        }
    })
}

fn arm(path: &TokenStream, fields: &Fields) -> syn::Result<TokenStream> {
    let members: Vec<_> = fields.members().collect();
    let name = |index| hidden(&format!("field{index}"));
    let names: Vec<_> = (0..members.len()).map(name).collect();
    let map = quote!(map);
    let copy = |(field, name): (&Field, _)| {
        let ty = &field.ty;
        if is_cloned(field)? {
            return Ok(quote!(<#ty as ::core::clone::Clone>::clone(#name)));
        }
        Ok(quote_spanned! {ty.span()=>
            <#ty as ::tch_checkpoint::Tensors>::map_tensors(#name, #map)
        })
    };
    let copies = fields.iter().zip(&names).map(copy);
    let copies = copies.collect::<syn::Result<Vec<_>>>()?;
    Ok(quote!(#path { #(#members: ref #names),* } => #path { #(#members: #copies),* }))
}

fn is_cloned(field: &Field) -> syn::Result<bool> {
    let mut is_cloned = false;
    for attribute in &field.attrs {
        if attribute.path().is_ident("tensors") {
            attribute.parse_nested_meta(|option| {
                if !option.path.is_ident("clone") {
                    return Err(option.error("write `#[tensors(clone)]`"));
                }
                is_cloned = true;
                Ok(())
            })?;
        }
    }
    Ok(is_cloned)
}
