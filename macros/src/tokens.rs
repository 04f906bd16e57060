//! What all the expansions need.

use proc_macro2::{Ident, Span};
use syn::Error;

/// A variable that the user's code cannot name.
pub(crate) fn hidden(name: &str) -> Ident {
    Ident::new(name, Span::mixed_site())
}

/// The error for a call that has none of its macro's forms.
pub(crate) fn usage(example: &str) -> Error {
    let message = format!("wrong arguments; write them as in `{example}`");
    Error::new(Span::call_site(), message)
}
