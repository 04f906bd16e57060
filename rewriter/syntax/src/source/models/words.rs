//! Code as the set of its identifiers, which is all that is known of a type here.

use std::collections::BTreeSet;

use quote::ToTokens;
use syn::Generics;

use crate::ast::words_in;

/// The identifiers in a piece of code.
pub(super) type Words = BTreeSet<String>;

pub(super) fn words(node: &impl ToTokens) -> Words {
    words_in(node.to_token_stream()).into_iter().collect()
}

/// The words of a type, and the traits that bound the type parameters among them.
pub(super) fn words_with_bounds(ty: &impl ToTokens, generics: &Generics) -> Words {
    let mut found = words(ty);
    for parameter in generics.type_params() {
        if found.contains(&parameter.ident.to_string()) {
            found.extend(words(&parameter.bounds));
        }
    }
    for predicate in generics
        .where_clause
        .iter()
        .flat_map(|clause| &clause.predicates)
    {
        if let syn::WherePredicate::Type(bounded) = predicate
            && words(&bounded.bounded_ty).is_subset(&found)
        {
            found.extend(words(&bounded.bounds));
        }
    }
    found
}
