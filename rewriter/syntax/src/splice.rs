//! Makes a shape's insertions in a syntax tree, where the user's tokens keep their spans.

use std::collections::{HashMap, HashSet};

use proc_macro2::{Group, Ident, Span, TokenStream, TokenTree};
use quote::{format_ident, quote_spanned};
use syn::visit_mut::{self, VisitMut};
use syn::{Attribute, Block, Expr, ExprMethodCall, Pat, Stmt};

use crate::ast::{CRATE, address, split_attributes};
use crate::shape::{Insertion, Wrapper};

/// Changes to make, each filed under the address of its node.
#[derive(Default)]
pub(crate) struct Splice {
    macros: HashMap<usize, Vec<(Wrapper, Span)>>,
    pairs: HashMap<usize, Ident>,
    additions: HashMap<usize, (&'static str, Ident)>,
    statements: HashMap<usize, Vec<(usize, TokenStream)>>,
    spent_attributes: HashSet<usize>,
}

impl Splice {
    pub(crate) fn insert(&mut self, insertion: Insertion<'_>, span: Span) {
        match insertion {
            Insertion::Macro(expr, wrapper) => {
                let wrappers = self.macros.entry(address(expr)).or_default();
                wrappers.push((wrapper, span));
            }
            Insertion::Pair { pattern, turn } => {
                self.pairs.insert(address(pattern), Ident::new(&turn, span));
            }
            Insertion::Add { call, suffix, turn } => {
                let turn = Ident::new(&turn, span);
                self.additions.insert(address(call), (suffix, turn));
            }
            Insertion::Statement { at, text } => {
                let statements = self.statements.entry(address(at.block)).or_default();
                statements.push((at.index, tokens(&text, span)));
            }
            Insertion::Round {
                at,
                turn,
                layer,
                after,
            } => {
                let path = tokens(&format!("{CRATE}::round"), span);
                let (turn, after) = (Ident::new(&turn, span), tokens(&after, span));
                let layer = layer.into_iter();
                let statement = quote_spanned!(span=> #path!(#turn #(, #layer)* #after););
                let statements = self.statements.entry(address(at.block)).or_default();
                statements.push((at.index, statement));
            }
        }
    }

    /// Takes out a mark, which the compiler would refuse.
    pub(crate) fn remove(&mut self, attribute: &Attribute) {
        self.spent_attributes.insert(address(attribute));
    }
}

// Each node is changed after its children, so that their addresses hold until they are needed.
impl VisitMut for Splice {
    fn visit_attributes_mut(&mut self, attributes: &mut Vec<Attribute>) {
        // From the back, since a removal moves the attributes behind it.
        for index in (0..attributes.len()).rev() {
            if self.spent_attributes.remove(&address(&attributes[index])) {
                attributes.remove(index);
            }
        }
    }

    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        visit_mut::visit_expr_mut(self, expr);
        for (wrapper, span) in self.macros.remove(&address(expr)).unwrap_or_default() {
            let path = tokens(&format!("{CRATE}::{}", wrapper.name), span);
            let (before, after) = (tokens(&wrapper.before, span), tokens(&wrapper.after, span));
            let (attributes, operand) = match &*expr {
                Expr::Paren(inner) if wrapper.shares_parentheses => split_attributes(&inner.expr),
                whole => split_attributes(whole),
            };
            *expr = Expr::Verbatim(quote_spanned! {span=>
                #(#attributes)* #path!(#before #(#operand)* #after)
            });
        }
    }

    fn visit_pat_mut(&mut self, pattern: &mut Pat) {
        visit_mut::visit_pat_mut(self, pattern);
        let Some(turn) = self.pairs.remove(&address(pattern)) else {
            return;
        };
        *pattern = Pat::Verbatim(match &*pattern {
            Pat::Type(syn::PatType { pat, ty, .. }) => {
                quote_spanned!(turn.span()=> (#turn, #pat): (_, #ty))
            }
            untyped => quote_spanned!(turn.span()=> (#turn, #untyped)),
        });
    }

    fn visit_expr_method_call_mut(&mut self, call: &mut ExprMethodCall) {
        visit_mut::visit_expr_method_call_mut(self, call);
        if let Some((suffix, turn)) = self.additions.remove(&address(call)) {
            call.method = format_ident!("{}{suffix}", call.method);
            call.args.insert(0, syn::parse_quote!(#turn));
        }
    }

    fn visit_block_mut(&mut self, block: &mut Block) {
        visit_mut::visit_block_mut(self, block);
        let mut statements = self.statements.remove(&address(block)).unwrap_or_default();
        statements.sort_by_key(|(index, _)| *index);
        for (index, tokens) in statements.into_iter().rev() {
            let statement = Stmt::Item(syn::Item::Verbatim(tokens));
            block.stmts.insert(index, statement);
        }
    }
}

fn tokens(text: &str, span: Span) -> TokenStream {
    respan(text.parse().expect("shapes are made of whole tokens"), span)
}

fn respan(tokens: TokenStream, span: Span) -> TokenStream {
    let respan_one = |mut token: TokenTree| {
        if let TokenTree::Group(group) = &token {
            token = Group::new(group.delimiter(), respan(group.stream(), span)).into();
        }
        token.set_span(span);
        token
    };
    tokens.into_iter().map(respan_one).collect()
}
