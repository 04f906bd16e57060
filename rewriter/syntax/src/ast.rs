//! Small questions about syntax trees.

use std::collections::HashSet;

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::visit::{self, Visit};
use syn::{Attribute, BinOp, Expr, Ident, Pat, Path, Stmt};

/// The name of the runtime's crate.
pub(crate) const CRATE: &str = "tch_checkpoint";

/// Tells one node from every other, for as long as the tree is not moved.
pub(crate) fn address<T>(node: &T) -> usize {
    std::ptr::from_ref(node).addr()
}

/// Looks through parentheses, and through the invisible ones that `macro_rules!` leaves.
pub(crate) fn peel_groups(mut expr: &Expr) -> &Expr {
    loop {
        expr = match expr {
            Expr::Paren(inner) => &inner.expr,
            Expr::Group(inner) => &inner.expr,
            _ => return expr,
        };
    }
}

/// The operand of `&`, `*`, `-`, `?` or parentheses.
pub(crate) fn sole_operand(expr: &Expr) -> Option<&Expr> {
    match expr {
        Expr::Paren(inner) => Some(&inner.expr),
        Expr::Group(inner) => Some(&inner.expr),
        Expr::Reference(inner) => Some(&inner.expr),
        Expr::Unary(inner) => Some(&inner.expr),
        Expr::Try(inner) => Some(&inner.expr),
        _ => None,
    }
}

/// Looks through all that [`sole_operand`] does.
pub(crate) fn peel(mut expr: &Expr) -> &Expr {
    while let Some(inner) = sole_operand(expr) {
        expr = inner;
    }
    expr
}

pub(crate) fn variable(expr: &Expr) -> Option<&Ident> {
    match expr {
        Expr::Path(path) => path.path.get_ident(),
        Expr::Group(inner) => variable(&inner.expr),
        _ => None,
    }
}

pub(crate) fn is_self(expr: &Expr) -> bool {
    variable(expr).is_some_and(|name| name == "self")
}

pub(crate) fn last_name(path: &Path) -> String {
    let last = path.segments.last();
    last.map(|segment| segment.ident.to_string())
        .unwrap_or_default()
}

/// The last word of a called function's path.
pub(crate) fn function_name(call: &syn::ExprCall) -> String {
    match &*call.func {
        Expr::Path(function) => last_name(&function.path),
        _ => String::new(),
    }
}

/// Whether `call` only puts its argument into a `Result`, an `Option` or a pointer.
pub(crate) fn is_container(call: &syn::ExprCall) -> bool {
    mentions(&call.func, &["Ok", "Some", "Box", "Arc", "Rc", "Shared"])
}

pub(crate) fn is_compound_assignment(op: &BinOp) -> bool {
    use BinOp::{AddAssign, DivAssign, MulAssign, SubAssign};
    matches!(
        op,
        AddAssign(_) | SubAssign(_) | MulAssign(_) | DivAssign(_)
    )
}

pub(crate) fn is_arithmetic(op: &BinOp) -> bool {
    use BinOp::{Add, Div, Mul, Sub};
    matches!(op, Add(_) | Sub(_) | Mul(_) | Div(_)) || is_compound_assignment(op)
}

/// Calls `each` on `expr` and on every expression inside it.
pub(crate) fn for_each_expr<'a>(expr: &'a Expr, each: impl FnMut(&'a Expr)) {
    struct Walk<F>(F);
    impl<'a, F: FnMut(&'a Expr)> Visit<'a> for Walk<F> {
        fn visit_expr(&mut self, expr: &'a Expr) {
            (self.0)(expr);
            visit::visit_expr(self, expr);
        }
    }
    Walk(each).visit_expr(expr);
}

/// Whether `test` holds for `expr` or for any expression inside it.
pub(crate) fn any_expr<'a>(expr: &'a Expr, test: impl Fn(&'a Expr) -> bool) -> bool {
    let mut found = false;
    for_each_expr(expr, |inner| found |= test(inner));
    found
}

/// The variables that `expr` mentions.
pub(crate) fn variables(expr: &Expr) -> Vec<&Ident> {
    let mut found = Vec::new();
    for_each_expr(expr, |inner| found.extend(variable(inner)));
    found
}

/// The variables that `pattern` binds.
pub(crate) fn bindings(pattern: &Pat) -> Vec<&Ident> {
    struct Walk<'a>(Vec<&'a Ident>);
    impl<'a> Visit<'a> for Walk<'a> {
        fn visit_pat_ident(&mut self, binding: &'a syn::PatIdent) {
            self.0.push(&binding.ident);
            visit::visit_pat_ident(self, binding);
        }
    }
    let mut walk = Walk(Vec::new());
    walk.visit_pat(pattern);
    walk.0
}

/// Calls `each` on every token that is not a group, however deep it lies.
pub(crate) fn for_each_token(tokens: TokenStream, each: &mut impl FnMut(&TokenTree)) {
    for token in tokens {
        match token {
            TokenTree::Group(group) => for_each_token(group.stream(), each),
            token => each(&token),
        }
    }
}

/// Whether one of `words` occurs in `node`.
pub(crate) fn mentions(node: &impl ToTokens, words: &[&str]) -> bool {
    let mut found = false;
    for_each_token(node.to_token_stream(), &mut |token| {
        found |= matches!(token, TokenTree::Ident(ident) if words.iter().any(|word| ident == word));
    });
    found
}

/// The identifiers among `tokens`, those that format strings capture included.
pub(crate) fn words_in(tokens: TokenStream) -> HashSet<String> {
    let mut words = HashSet::new();
    for_each_token(tokens, &mut |token| match token {
        TokenTree::Ident(ident) => {
            words.insert(ident.to_string().trim_start_matches("r#").to_owned());
        }
        TokenTree::Literal(literal) => {
            let text = literal.to_string();
            let captures = text
                .split('{')
                .skip(1)
                .filter_map(|rest| rest.split(['}', ':']).next());
            words.extend(captures.map(str::to_owned));
        }
        _ => {}
    });
    words
}

/// Whether a part of `expr` may have variables of its own.
pub(crate) fn has_scopes(expr: &Expr) -> bool {
    use Expr::{Block, Closure, ForLoop, If, Loop, Match, Unsafe, While};
    let mut found = false;
    for_each_expr(expr, |inner| {
        found |= matches!(inner, Block(_) | Closure(_) | If(_) | Match(_) | Unsafe(_))
            || matches!(inner, ForLoop(_) | Loop(_) | While(_));
    });
    found
}

/// A node's tokens: its outer attributes, and the rest.
pub(crate) fn split_attributes(node: &impl ToTokens) -> (Vec<TokenTree>, Vec<TokenTree>) {
    let mut tokens: Vec<_> = node.to_token_stream().into_iter().collect();
    let is_pound = |token: &_| matches!(token, TokenTree::Punct(sign) if sign.as_char() == '#');
    let attributes = tokens.chunks_exact(2).take_while(|pair| is_pound(&pair[0]));
    let rest = tokens.split_off(2 * attributes.count());
    (tokens, rest)
}

/// The attributes written before a statement.
pub(crate) fn statement_attributes(statement: &Stmt) -> &[Attribute] {
    match statement {
        Stmt::Local(local) => &local.attrs,
        Stmt::Macro(invocation) => &invocation.attrs,
        Stmt::Expr(expr, _) => leading_attributes(expr),
        Stmt::Item(_) => &[],
    }
}

fn leading_attributes(expr: &Expr) -> &[Attribute] {
    macro_rules! attributes {
        ($($variant:ident)*) => {
            match expr {
                Expr::Assign(inner) => leading_attributes(&inner.left),
                Expr::Binary(inner) => leading_attributes(&inner.left),
                Expr::Cast(inner) => leading_attributes(&inner.expr),
                $(Expr::$variant(inner) => &inner.attrs,)*
                _ => &[],
            }
        };
    }
    attributes!(Block Call Closure Field ForLoop Group If Index Loop Macro Match MethodCall Paren
        Path Reference Return Struct Try Tuple Unary Unsafe While)
}

/// The `name` of a path `tch_checkpoint::name`: the spelling that generated code uses.
pub(crate) fn generated_name(path: &Path) -> Option<&Ident> {
    let segments = &path.segments;
    (path.leading_colon.is_none() && segments.len() == 2 && segments[0].ident == CRATE)
        .then(|| &segments[1].ident)
}

pub(crate) fn is_checkpoint_attribute(attribute: &Attribute) -> bool {
    let segments = &attribute.path().segments;
    let in_crate = segments.len() == 1 || segments[0].ident == CRATE;
    in_crate && last_name(attribute.path()) == "checkpoint"
}

/// The `#[checkpoint]` among `attributes`.
pub(crate) fn checkpoint_attribute(attributes: &[Attribute]) -> Option<&Attribute> {
    attributes.iter().find(|one| is_checkpoint_attribute(one))
}

pub(crate) fn is_conditional(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|one| one.path().is_ident("cfg"))
}
