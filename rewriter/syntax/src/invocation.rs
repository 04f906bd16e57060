//! The arguments of the macros that stand in users' sources, and what can be read off them.

use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::{Error, Expr, Ident, Lit, Member, Token};

use crate::ast::{self, peel, peel_groups, variable};
use crate::find::Call;
use crate::options::{Entry, Options, is_option, literal_text};
use crate::vocabulary::{is_accessor, is_picker, is_plumbing, is_tensor_method};

/// Expressions, and then options.
pub struct Invocation {
    /// The expressions.
    pub operands: Vec<Expr>,
    /// The options.
    pub entries: Vec<Entry>,
}

/// What the options of a macro say about its site.
pub struct SiteOptions {
    /// The last part of the site's name, where the expression does not show it.
    pub name: Option<String>,
    /// The type whose struct attribute lies below `options`.
    pub inherit: Option<Expr>,
    /// The site's own options.
    pub options: Options,
}

impl Parse for Invocation {
    fn parse(input: ParseStream<'_>) -> syn::Result<Self> {
        let (mut operands, mut entries) = (Vec::new(), Vec::new());
        while !input.is_empty() {
            if !entries.is_empty() || starts_entry(input) {
                entries.push(input.parse()?);
            } else {
                operands.push(input.parse()?);
            }
            if !input.is_empty() {
                input.parse::<Token![,]>()?;
            }
        }
        Ok(Self { operands, entries })
    }
}

/// Tells `every = 2` from the expression `x = layer.forward(&x)`.
fn starts_entry(input: ParseStream<'_>) -> bool {
    let ahead = input.fork();
    let Ok(name) = Ident::parse_any(&ahead) else {
        return false;
    };
    !ahead.peek(Token![==])
        && ahead.parse::<Token![=]>().is_ok()
        && (ahead.peek(Lit) || name == "inherit" || is_option(&name.to_string()))
}

impl Invocation {
    /// Reads and checks the options.
    pub fn site_options(&self) -> syn::Result<SiteOptions> {
        let (mut name, mut inherit, mut policy) = (None, None, Vec::new());
        for entry in &self.entries {
            match (entry.name.to_string().as_str(), &entry.value) {
                ("name", Some(value)) => name = Some(literal_text(value)?),
                ("inherit", Some(value)) => inherit = Some(value.clone()),
                (option @ ("impl" | "modules" | "loops" | "whole" | "skip"), _) => {
                    let message = format!(
                        "`{option}` chooses which code is wrapped, so it belongs in `#[checkpoint]`"
                    );
                    return Err(Error::new(entry.name.span(), message));
                }
                _ => policy.push(entry),
            }
        }
        let options = Options::from_entries(policy)?;
        Ok(SiteOptions {
            name,
            inherit,
            options,
        })
    }
}

/// The field or variable that `expr` takes its layers from: `layers` in `self.layers[1..].iter()`.
pub fn container_name(expr: &Expr) -> String {
    match peel(expr) {
        Expr::Field(field) => match &field.member {
            Member::Named(name) => name.unraw().to_string(),
            Member::Unnamed(_) => container_name(&field.base),
        },
        Expr::Index(element) => container_name(&element.expr),
        Expr::MethodCall(call) => container_name(&call.receiver),
        other => variable(other)
            .filter(|name| *name != "self")
            .map_or_else(String::new, |name| name.unraw().to_string()),
    }
}

/// The layer that a wrapped expression calls. Of several, it is the one that looks like a loop's.
pub fn called_layer(expr: &Expr) -> Option<&Expr> {
    let calls: Vec<_> = crate::find::spine(expr)
        .into_iter()
        .filter_map(Call::of)
        .collect();
    let named = || calls.iter().filter_map(Call::named_layer);
    let is_fixed_field = |layer: &Expr| match peel(layer) {
        Expr::Field(field) => variable(&field.base).is_some_and(|base| base == "self"),
        _ => false,
    };
    let other = || {
        let computes = |call: &&Call<'_>| !is_tensor_method(&call.name) && !is_plumbing(&call.name);
        calls
            .iter()
            .rev()
            .filter(computes)
            .find_map(|call| call.receiver)
    };
    let mut varying = named().filter(|layer| !is_fixed_field(layer));
    varying.next().or_else(|| named().next()).or_else(other)
}

/// The layer of the call that `expr` itself is, whatever its arguments call.
pub fn outermost_layer(expr: &Expr) -> Option<&Expr> {
    let call = Call::of(peel_groups(expr))?;
    call.named_layer().or(call.receiver)
}

/// Whether another layer is called to make the receiver or an argument of the call `expr`.
pub fn calls_layer_inside(expr: &Expr) -> bool {
    let mut layers = 0;
    ast::for_each_expr(expr, |inner| {
        let is_layer_call = Call::of(inner).is_some_and(|call| call.named_layer().is_some());
        layers += usize::from(is_layer_call && !std::ptr::eq(inner, expr));
    });
    layers > 0
}

/// Whether evaluating `&expr` once more moves nothing and changes nothing.
pub fn is_plain_place(expr: &Expr) -> bool {
    let is_plain_index = |index: &Expr| {
        let mut plain = true;
        ast::for_each_expr(index, |inner| {
            plain &= match inner {
                Expr::MethodCall(call) => call.method == "len",
                Expr::Binary(binary) => !ast::is_compound_assignment(&binary.op),
                Expr::Cast(_) | Expr::Lit(_) | Expr::Paren(_) => true,
                other => matches!(other, Expr::Path(_) | Expr::Field(_)),
            };
        });
        plain
    };
    match peel_groups(expr) {
        Expr::Path(_) => true,
        Expr::Field(field) => is_plain_place(&field.base),
        Expr::Index(element) => is_plain_place(&element.expr) && is_plain_index(&element.index),
        Expr::Unary(deref) => {
            matches!(deref.op, syn::UnOp::Deref(_)) && is_plain_place(&deref.expr)
        }
        Expr::MethodCall(unwrap) if unwrap.method == "unwrap" || unwrap.method == "expect" => {
            let Expr::MethodCall(borrow) = &*unwrap.receiver else {
                return false;
            };
            // `last` and the like take an iterator by value, but an iterator is seldom a field.
            ["as_ref", "first", "last", "get"]
                .iter()
                .any(|name| borrow.method == name)
                && matches!(*borrow.receiver, Expr::Field(_))
                && is_plain_place(&borrow.receiver)
                && borrow.args.iter().chain(&unwrap.args).all(is_plain_index)
        }
        _ => false,
    }
}

/// `layer` without the borrows around it: the place that has the layer's own type.
pub fn layer_place(layer: &Expr) -> Option<&Expr> {
    match peel_groups(layer) {
        Expr::Reference(borrow) => layer_place(&borrow.expr),
        // A helper method's receiver is the model, not the layer.
        place if variable(place).is_some_and(|name| name == "self") => None,
        place if is_plain_place(place) => Some(place),
        Expr::MethodCall(call) => {
            let name = call.method.to_string();
            (is_accessor(&name) && !is_picker(&name) && !matches!(&*name, "unwrap" | "expect"))
                .then(|| layer_place(&call.receiver))?
        }
        _ => None,
    }
}
