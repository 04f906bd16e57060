//! How one option is spelled in an attribute, a mark or a macro.

use std::collections::HashSet;

use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::{Error, Expr, Ident, Lit, Token};

use crate::ast::peel_groups;

/// One `name` or `name = value`.
#[derive(Clone)]
pub(crate) struct Entry {
    pub(crate) name: Ident,
    pub(crate) value: Option<Expr>,
}

impl Parse for Entry {
    fn parse(input: ParseStream<'_>) -> syn::Result<Self> {
        let expected = |span| Error::new(span, "expected an option, such as `every = 2`");
        let name = Ident::parse_any(input).map_err(|error| expected(error.span()))?;
        if input.is_empty() || input.peek(Token![,]) {
            return Ok(Self { name, value: None });
        }
        if input.parse::<Token![=]>().is_err() {
            return Err(input.error(format!("expected `=`; write `{name} = ...`")));
        }
        let value = Some(input.parse()?);
        Ok(Self { name, value })
    }
}

/// Refuses an option that is given twice.
pub(crate) fn check_distinct(entries: &[Entry]) -> syn::Result<()> {
    let mut seen = HashSet::new();
    match entries.iter().find(|entry| !seen.insert(&entry.name)) {
        Some(Entry { name, .. }) => {
            let message = format!("`{name}` is given twice; remove one");
            Err(Error::new(name.span(), message))
        }
        None => Ok(()),
    }
}

/// The text of a literal, or of a list of literals with commas between.
pub(crate) fn literal_text(value: &Expr) -> syn::Result<String> {
    let refusal = || {
        let message = r#"expected a literal; write a number, a "string" or a ["list"] of strings"#;
        Error::new_spanned(value, message)
    };
    match peel_groups(value) {
        Expr::Lit(literal) => match &literal.lit {
            Lit::Str(text) => Ok(text.value()),
            Lit::Int(number) => Ok(number.base10_digits().to_owned()),
            Lit::Float(number) => Ok(number.base10_digits().to_owned()),
            Lit::Bool(flag) => Ok(flag.value.to_string()),
            _ => Err(refusal()),
        },
        Expr::Unary(negative) if matches!(negative.op, syn::UnOp::Neg(_)) => {
            Ok(format!("-{}", literal_text(&negative.expr)?))
        }
        Expr::Array(list) => {
            let items: syn::Result<Vec<_>> = list.elems.iter().map(literal_text).collect();
            Ok(items?.join(", "))
        }
        _ => Err(refusal()),
    }
}
