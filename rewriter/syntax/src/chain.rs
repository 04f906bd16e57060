//! A chain of calls that add to a `Sequential`.

use syn::{Expr, ExprMethodCall};

/// `start.add(layer).add_fn(f)`.
pub struct Chain<'a> {
    /// What is added to.
    pub start: &'a Expr,
    /// The calls, in their order; never none.
    pub links: Vec<&'a ExprMethodCall>,
}

impl<'a> Chain<'a> {
    /// The longest chain that ends with `expr`.
    pub fn of(expr: &'a Expr) -> Option<Self> {
        let (mut start, mut links) = (expr, Vec::new());
        while let Expr::MethodCall(link) = start
            && link.args.len() == 1
            && (link.method == "add" || link.method == "add_fn" || link.method == "add_fn_t")
        {
            links.push(link);
            start = &link.receiver;
        }
        links.reverse();
        (!links.is_empty()).then_some(Self { start, links })
    }

    /// The calls that add a layer, and not a closure.
    pub(crate) fn layers(&self) -> impl Iterator<Item = &'a ExprMethodCall> + '_ {
        let links = self.links.iter().copied();
        links.filter(|link| link.method == "add")
    }
}
