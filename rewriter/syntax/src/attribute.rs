//! The expansion of `#[checkpoint]`.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::spanned::Spanned;
use syn::visit_mut::VisitMut;
use syn::{Attribute, Error, ImplItem, Item, ItemEnum, ItemStruct};

use crate::ast::{CRATE, for_each_token, is_checkpoint_attribute, mentions};
use crate::find::{Findings, Function, Position, Request, no_forward_code, survey};
use crate::inherit::{declare_struct_options, use_of_struct_options};
use crate::names::{fits, no_match};
use crate::options::Options;
use crate::shape::{Insertion, Shaper};
use crate::splice::Splice;
use crate::vocabulary::WRAPPERS;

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

/// The attribute that is being expanded.
struct Arguments {
    options: Options,
    at: Span,
    /// Where `modules` is written.
    modules_at: Span,
    /// Whether it stands on one function, and not on an `impl`.
    is_on_function: bool,
}

pub(crate) fn try_expand(
    tokens: TokenStream,
    item: &mut Item,
    at: Span,
) -> syn::Result<TokenStream> {
    let modules = tokens
        .clone()
        .into_iter()
        .find(|token| matches!(&*token.to_string(), "modules" | "tile_modules"));
    let arguments = Arguments {
        options: syn::parse2(tokens)?,
        at,
        modules_at: modules.map_or(at, |token| token.span()),
        is_on_function: matches!(item, Item::Fn(_)),
    };
    let mut splice = match &*item {
        Item::Fn(item) => {
            let function = Function::of_item(item);
            let inherits = function.is_method() || mentions(&item.sig, &["Self"]);
            plan(&[function], &arguments, inherits)?
        }
        Item::Impl(block) => {
            let methods = block.items.iter().filter_map(|item| match item {
                ImplItem::Fn(method) => Some(Function::of_method(method)),
                _ => None,
            });
            plan(&Vec::from_iter(methods), &arguments, true)?
        }
        Item::Struct(ItemStruct {
            ident, generics, ..
        })
        | Item::Enum(ItemEnum {
            ident, generics, ..
        }) => {
            let constant = declare_struct_options(ident, generics, &arguments.options, at)?;
            return Ok(quote!(#item #constant));
        }
        _ => return Err(no_forward_code(at)),
    };
    splice.visit_item_mut(item);
    Ok(item.to_token_stream())
}

fn plan(functions: &[Function<'_>], arguments: &Arguments, inherits: bool) -> syn::Result<Splice> {
    let request = Request {
        options: &arguments.options,
        may_wrap_whole: !functions.iter().any(is_rewritten),
        is_named: arguments.is_on_function && arguments.options.whole,
        exclusion: None,
        read_comment: &|_| None,
    };
    let surveyed = survey(functions, request);
    check(functions, &surveyed, arguments)?;

    let mut splice = Splice::default();
    for (function, found) in functions.iter().zip(&surveyed) {
        let marks = found
            .marks
            .iter()
            .filter_map(|marked| marked.mark.attribute);
        for attribute in marks.chain(function.attribute()) {
            splice.remove(attribute);
        }
        let is_alone =
            function.attribute().is_some() || !surveyed.iter().any(Findings::takes_options);
        if found.has_lookalike && !found.takes_options() && is_alone && !arguments.options.skip {
            splice.insert(warning(function), function.signature.ident.span());
        }
        for (insertion, span) in Shaper::insertions(*function, &found.sites, inherits) {
            splice.insert(insertion, span);
        }
    }
    Ok(splice)
}

/// Code that only looks like a layer's call was once wrapped, so an attribute on it still compiles.
fn warning<'a>(function: &Function<'a>) -> Insertion<'a> {
    let note = "no layer is called with a tensor here; remove `#[checkpoint]`, or put it on the \
                statement to wrap as well";
    let text = format!(
        "{{ #[deprecated(note = {note:?})] struct NothingIsCheckpointed; \
         let _ = NothingIsCheckpointed; }}"
    );
    let at = Position::top_of(function.body);
    Insertion::Statement { at, text }
}

/// Gathers the finder's errors, and refuses a name or an attribute that applies to nothing.
fn check(
    functions: &[Function<'_>],
    surveyed: &[Findings<'_>],
    arguments: &Arguments,
) -> syn::Result<()> {
    let Arguments { options, at, .. } = arguments;
    let mut errors: Vec<_> = surveyed.iter().flat_map(|one| one.errors.clone()).collect();
    errors.extend(unmatched_modules(options, surveyed, arguments.modules_at));
    for (function, found) in functions.iter().zip(surveyed) {
        if let Some(attribute) = function.attribute()
            && let Ok(own) = Options::of_attribute(attribute)
        {
            let at = attribute.path().span();
            errors.extend(unmatched_modules(&own, std::slice::from_ref(found), at));
        }
    }
    if let Some(error) = combined(errors) {
        return Err(error);
    }

    // Where there are only losses, a policy would be ignored.
    let has_use = |found: &Findings<'_>| {
        found.takes_options()
            || found.has_lookalike
            || (!found.is_empty() && !options.sets_policy())
    };
    if options.skip || surveyed.iter().any(has_use) {
        Ok(())
    } else if options.loss_only {
        let message = "there is no cross-entropy to wrap here; remove the attribute";
        Err(Error::new(*at, message))
    } else if functions.iter().any(is_rewritten) {
        let message = "this code is checkpointed already; remove the attribute, or run \
                       `cargo checkpoint-rewrite --undo`";
        Err(Error::new(*at, message))
    } else {
        Err(no_forward_code(*at))
    }
}

fn is_rewritten(function: &Function<'_>) -> bool {
    let additions = ["add_in_turn", "add_reentrant_in_turn"];
    let mut found = mentions(function.body, &additions);
    let mut last_word = String::new();
    // `round` is a method of tensors too, so only a macro counts.
    for_each_token(function.body.to_token_stream(), &mut |token| {
        let word = token.to_string();
        found |= word == "!" && WRAPPERS.contains(&&*last_word);
        last_word = word;
    });
    found && mentions(function.body, &[CRATE])
}

fn unmatched_modules(options: &Options, surveyed: &[Findings<'_>], at: Span) -> Vec<Error> {
    let called = || surveyed.iter().flat_map(|found| &found.called_fields);
    let mut errors = Vec::new();
    for name in options.field_names() {
        if !called().any(|field| fits(name, field)) {
            let message = no_match("called field", name, called().map(String::as_str));
            errors.push(Error::new(at, message));
        }
    }
    errors
}

pub(crate) fn combined(errors: impl IntoIterator<Item = Error>) -> Option<Error> {
    errors.into_iter().reduce(|mut all, error| {
        all.combine(error);
        all
    })
}

/// Marks would each draw a second error from the compiler.
struct RemoveMarks;

impl VisitMut for RemoveMarks {
    fn visit_attributes_mut(&mut self, attributes: &mut Vec<Attribute>) {
        attributes.retain(|attribute| !is_checkpoint_attribute(attribute));
    }
}
