//! Generated code as text, for snapshot tests.

use std::fmt;

use quote::{ToTokens, format_ident};
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{Attribute, Expr, ImplItem, Item, Meta, Stmt, Token};

use crate::ast::{generated_name, is_checkpoint_attribute};
use crate::attribute::{combined, try_expand};
use crate::source::{Diagnostic, Parsed, in_isolation};

/// Stands for a macro's `!` while the macro is printed as a call.
const BANG: &str = "ᐟ";

/// A syntax error, or an error that `#[checkpoint]` would give.
#[derive(Clone, Debug)]
pub struct Error {
    /// Each message, with its line.
    messages: Vec<(usize, String)>,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let spell = |(line, message): &(usize, String)| format!("line {line}: {message}");
        let lines: Vec<_> = self.messages.iter().map(spell).collect();
        f.write_str(&lines.join("\n"))
    }
}

impl std::error::Error for Error {}

/// The Rust file `source` with each `#[checkpoint]` expanded, neatly printed.
///
/// The result holds the same wrapped calls that `cargo checkpoint-rewrite` writes. It has a layout
/// of its own and no line comments, so it changes only when the code does.
///
/// # Errors
///
/// If `source` is not Rust, or the attribute would refuse it.
///
/// # Examples
///
/// ```
/// let source = "
///     #[checkpoint(every = 2)]
///     fn forward(layers: &[Layer], mut x: Tensor) -> Tensor {
///         for layer in layers {
///             x = layer.forward(&x);
///         }
///         x
///     }";
/// let expanded = tch_checkpoint_syntax::snapshot::expand(source)?;
/// assert!(expanded.contains("for (turn, layer) in tch_checkpoint::layers!(layers, every = 2)"));
/// # Ok::<(), tch_checkpoint_syntax::snapshot::Error>(())
/// ```
pub fn expand(source: &str) -> Result<String, Error> {
    let printed = in_isolation(|| {
        let mut parsed = Parsed::new(source)?;
        let mut expander = Expander(Vec::new());
        expander.visit_file_mut(&mut parsed.file);
        let expanded =
            combined(expander.0).map_or_else(|| syn::parse2(parsed.file.to_token_stream()), Err);
        let mut file = expanded.map_err(|error| parsed.diagnostics(error))?;
        MacrosAsCalls.visit_file_mut(&mut file);
        Ok(prettyplease::unparse(&file).replace(BANG, "!"))
    });
    printed.map_err(|diagnostics| {
        let locate = |one: Diagnostic| (one.position(source).0, one.message);
        let messages = diagnostics.into_iter().map(locate).collect();
        Error { messages }
    })
}

/// Expands attributes from the outside in, as the compiler does.
struct Expander(Vec<syn::Error>);

impl Expander {
    fn expand(&mut self, attribute: &Attribute, item: &impl ToTokens) -> proc_macro2::TokenStream {
        let arguments = match &attribute.meta {
            Meta::List(list) => list.tokens.clone(),
            _ => Default::default(),
        };
        let expanded = syn::parse2(item.to_token_stream())
            .and_then(|mut item| try_expand(arguments, &mut item, attribute.span()));
        expanded
            .map_err(|error| self.0.push(error))
            .unwrap_or_default()
    }
}

impl VisitMut for Expander {
    fn visit_item_mut(&mut self, item: &mut Item) {
        let attribute = match item {
            Item::Fn(syn::ItemFn { attrs, .. })
            | Item::Impl(syn::ItemImpl { attrs, .. })
            | Item::Struct(syn::ItemStruct { attrs, .. })
            | Item::Enum(syn::ItemEnum { attrs, .. }) => take_attribute(attrs),
            _ => None,
        };
        match attribute {
            Some(attribute) => *item = Item::Verbatim(self.expand(&attribute, item)),
            None => visit_mut::visit_item_mut(self, item),
        }
    }

    fn visit_impl_item_mut(&mut self, item: &mut ImplItem) {
        if let ImplItem::Fn(method) = item
            && let Some(attribute) = take_attribute(&mut method.attrs)
        {
            *item = ImplItem::Verbatim(self.expand(&attribute, item));
        }
    }

    fn visit_trait_item_mut(&mut self, item: &mut syn::TraitItem) {
        if let syn::TraitItem::Fn(method) = item
            && let Some(attribute) = take_attribute(&mut method.attrs)
        {
            *item = syn::TraitItem::Verbatim(self.expand(&attribute, item));
        }
    }
}

fn take_attribute(attributes: &mut Vec<Attribute>) -> Option<Attribute> {
    let index = attributes.iter().position(is_checkpoint_attribute)?;
    Some(attributes.remove(index))
}

/// The printer lays out the arguments of a call, but not those of a macro.
struct MacrosAsCalls;

impl MacrosAsCalls {
    fn call(attributes: &[Attribute], call: &syn::Macro) -> Option<Expr> {
        let name = format_ident!("{}{BANG}", generated_name(&call.path)?);
        let parser = Punctuated::<Expr, Token![,]>::parse_terminated;
        let arguments = call.parse_body_with(parser).ok()?;
        Some(syn::parse_quote!(#(#attributes)* tch_checkpoint::#name(#arguments)))
    }
}

impl VisitMut for MacrosAsCalls {
    fn visit_stmt_mut(&mut self, statement: &mut Stmt) {
        if let Stmt::Macro(old) = statement
            && let Some(call) = Self::call(&old.attrs, &old.mac)
        {
            *statement = Stmt::Expr(call, old.semi_token);
        }
        visit_mut::visit_stmt_mut(self, statement);
    }

    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        if let Expr::Macro(old) = expr
            && let Some(call) = Self::call(&old.attrs, &old.mac)
        {
            *expr = call;
        }
        visit_mut::visit_expr_mut(self, expr);
    }
}
