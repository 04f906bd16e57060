//! The expansion of `#[checkpoint]`.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::visit_mut::VisitMut;
use syn::{Attribute, Error, ImplItem, Item};

use crate::ast::{is_checkpoint_attribute, mentions};
use crate::find::{Findings, Function, Request, no_forward_code, survey};
use crate::options::{Options, no_match};
use crate::shape::Shaper;
use crate::splice::Splice;

/// The constant in which a struct attribute leaves its options for the struct's methods.
const STRUCT_OPTIONS: &str = "CHECKPOINT_ATTRIBUTE";

/// Expands the attribute. After an error the item still stands, so that one mistake gives one
/// message.
pub fn expand(arguments: TokenStream, item: TokenStream) -> TokenStream {
    // A half-typed item is left for the compiler to complain about.
    let Ok(mut parsed) = syn::parse2::<Item>(item.clone()) else {
        return item;
    };
    match try_expand(arguments, &mut parsed, Span::call_site()) {
        Ok(mut expansion) => {
            if let Item::Impl(block) = &parsed {
                expansion.extend(use_of_struct_options(block));
            }
            expansion
        }
        Err(error) => {
            RemoveMarks.visit_item_mut(&mut parsed);
            let error = error.into_compile_error();
            quote!(#error #parsed)
        }
    }
}

pub(crate) fn try_expand(
    arguments: TokenStream,
    item: &mut Item,
    at: Span,
) -> syn::Result<TokenStream> {
    let options: Options = syn::parse2(arguments.clone())?;
    let mut splice = match &*item {
        Item::Fn(function) => {
            let inherits = mentions(&function.sig, &["self", "Self"]);
            plan(
                &[Function::of_item(function)],
                &options,
                inherits,
                (&arguments, at),
            )?
        }
        Item::Impl(block) => {
            let methods = block.items.iter().filter_map(|item| match item {
                ImplItem::Fn(method) => Some(Function::of_method(method)),
                _ => None,
            });
            plan(
                &methods.collect::<Vec<_>>(),
                &options,
                true,
                (&arguments, at),
            )?
        }
        Item::Struct(syn::ItemStruct {
            ident, generics, ..
        })
        | Item::Enum(syn::ItemEnum {
            ident, generics, ..
        }) => {
            let constant = struct_options(ident, generics, &options, at)?;
            return Ok(quote!(#item #constant));
        }
        _ => return Err(no_forward_code(at)),
    };
    splice.visit_item_mut(item);
    Ok(item.to_token_stream())
}

fn plan(
    functions: &[Function<'_>],
    options: &Options,
    inherits: bool,
    (arguments, at): (&TokenStream, Span),
) -> syn::Result<Splice> {
    let is_rewritten = |function: &Function<'_>| {
        let words = ["recompute", "rerun", "add_in_turn", "add_reentrant_in_turn"];
        mentions(function.body, &words) && mentions(function.body, &[crate::ast::CRATE])
    };
    let request = Request {
        options,
        or_whole: !functions.iter().any(is_rewritten),
        muted: None,
        comment: &|_| None,
    };
    let mut surveyed = survey(functions, request);
    let mut errors: Vec<_> = surveyed
        .iter_mut()
        .flat_map(|found| found.errors.drain(..))
        .collect();
    let options_span = arguments
        .clone()
        .into_iter()
        .find(|token| token.to_string() == "modules");
    errors.extend(unmatched_modules(
        options,
        &surveyed,
        options_span.map_or(at, |token| token.span()),
    ));
    for (function, found) in functions.iter().zip(&surveyed) {
        if let Some(attribute) = function.attribute()
            && let Ok(own) = crate::ast::attribute_options(attribute)
        {
            let at = syn::spanned::Spanned::span(attribute.path());
            errors.extend(unmatched_modules(&own, std::slice::from_ref(found), at));
        }
    }
    let is_idle = surveyed
        .iter()
        .all(|found| found.sites.is_empty() && found.marks.is_empty());
    if errors.is_empty() && is_idle && !options.skip {
        errors.push(if request.or_whole {
            no_forward_code(at)
        } else {
            let message = "this code is checkpointed already; remove the attribute, or run \
                           `cargo checkpoint-rewrite --undo`";
            Error::new(at, message)
        });
    }
    if let Some(error) = combined(errors) {
        return Err(error);
    }

    let mut splice = Splice::default();
    for (function, found) in functions.iter().zip(&surveyed) {
        let marks = found.marks.iter().filter_map(|(_, mark)| mark.attribute);
        for attribute in marks.chain(function.attribute()) {
            splice.remove(attribute);
        }
        for (insertion, span) in Shaper::insertions(*function, &found.sites, inherits) {
            splice.insert(insertion, span);
        }
    }
    Ok(splice)
}

fn unmatched_modules(options: &Options, surveyed: &[Findings<'_>], at: Span) -> Vec<Error> {
    let called = || surveyed.iter().flat_map(|found| &found.called_fields);
    let unmatched = options
        .modules
        .iter()
        .filter(|name| !called().any(|field| field == *name));
    let message = |name| no_match("called field", name, called().map(String::as_str));
    unmatched
        .map(|name| Error::new(at, message(name)))
        .collect()
}

pub(crate) fn combined(errors: impl IntoIterator<Item = Error>) -> Option<Error> {
    errors.into_iter().reduce(|mut all, error| {
        all.combine(error);
        all
    })
}

/// An attribute on a struct cannot see the struct's methods. So it leaves a constant, which shadows
/// the runtime's default for the sites in them, and which is dead code if there are none.
fn struct_options(
    name: &Ident,
    generics: &syn::Generics,
    options: &Options,
    at: Span,
) -> syn::Result<TokenStream> {
    let selection = Options {
        policy: Default::default(),
        ..options.clone()
    };
    if !selection.entries().is_empty() {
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
fn use_of_struct_options(block: &syn::ItemImpl) -> Option<TokenStream> {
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
    let entries = options.policy.entries().into_iter();
    let entries = entries.map(|(name, value)| quote!((#name, #value)));
    quote!(&[#(#entries),*])
}

struct RemoveMarks;

impl VisitMut for RemoveMarks {
    fn visit_attributes_mut(&mut self, attributes: &mut Vec<Attribute>) {
        attributes.retain(|attribute| !is_checkpoint_attribute(attribute));
    }
}
