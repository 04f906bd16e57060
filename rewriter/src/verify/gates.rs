//! The `cfg` conditions under which a file names a crate.

use syn::punctuated::Punctuated;
use syn::visit::{self, Visit};
use syn::{Attribute, Expr, ExprLit, Lit, Meta, Token};

/// The parser recurses, as deep as the limits on a source let it.
const STACK_BYTES: usize = 256 << 20;

#[derive(Clone)]
enum Condition {
    Feature(String),
    All(Vec<Self>),
    Any(Vec<Self>),
    Not(Vec<Self>),
    /// A platform, say.
    Unknown,
}

/// The conditions around one place in a file.
#[derive(Clone, Default)]
pub(super) struct Gates(Vec<Condition>);

impl Gates {
    /// Those of each place at which `source` has a path that starts with `name`.
    pub(super) fn of_each_use(source: &str, name: &str) -> Vec<Self> {
        let find = || {
            let mut walk = Walk {
                name,
                around: Self::default(),
                found: Vec::new(),
            };
            walk.visit_file(&syn::parse_file(source).ok()?);
            Some(walk.found)
        };
        let found = std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
            thread.spawn_scoped(scope, find).ok()?.join().ok()?
        });
        found.unwrap_or_default()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether a build with these features may have compiled the place.
    pub(super) fn admit(&self, features: &[String]) -> bool {
        (self.0.iter()).all(|condition| condition.holds(features) != Some(false))
    }
}

impl Condition {
    fn of(meta: &Meta) -> Self {
        let parts = || {
            let parser = Punctuated::<Meta, Token![,]>::parse_terminated;
            let parts = meta
                .require_list()
                .and_then(|it| it.parse_args_with(parser));
            parts.iter().flatten().map(Self::of).collect()
        };
        let name = meta.path().get_ident().map(ToString::to_string);
        let value = meta.require_name_value().ok().map(|pair| &pair.value);
        match (name.as_deref(), value) {
            (Some("cfg" | "all"), _) => Self::All(parts()),
            (Some("any"), _) => Self::Any(parts()),
            (Some("not"), _) => Self::Not(parts()),
            (
                Some("feature"),
                Some(Expr::Lit(ExprLit {
                    lit: Lit::Str(name),
                    ..
                })),
            ) => Self::Feature(name.value()),
            _ => Self::Unknown,
        }
    }

    fn holds(&self, features: &[String]) -> Option<bool> {
        // One part with the `deciding` value decides, whatever is unknown of the others.
        let of_parts = |parts: &[Self], deciding: bool| {
            let values = Vec::from_iter(parts.iter().map(|part| part.holds(features)));
            match values.contains(&Some(deciding)) {
                true => Some(deciding),
                false => (!values.contains(&None)).then_some(!deciding),
            }
        };
        match self {
            Self::Feature(name) => Some(features.contains(name)),
            Self::All(parts) => of_parts(parts, false),
            Self::Any(parts) => of_parts(parts, true),
            Self::Not(parts) => of_parts(parts, true).map(|holds| !holds),
            Self::Unknown => None,
        }
    }
}

struct Walk<'a> {
    name: &'a str,
    around: Gates,
    found: Vec<Gates>,
}

/// A node's attributes are visited first, and hold until its end.
macro_rules! scopes {
    ($($method:ident: $node:ident),*) => {$(
        fn $method(&mut self, node: &syn::$node) {
            let outer = self.around.0.len();
            visit::$method(self, node);
            self.around.0.truncate(outer);
        }
    )*};
}

impl Visit<'_> for Walk<'_> {
    scopes!(
        visit_item: Item, visit_impl_item: ImplItem, visit_trait_item: TraitItem, visit_stmt: Stmt,
        visit_expr: Expr, visit_arm: Arm, visit_field: Field, visit_field_value: FieldValue,
        visit_variant: Variant, visit_fn_arg: FnArg, visit_pat: Pat
    );

    fn visit_attribute(&mut self, attribute: &Attribute) {
        match attribute.path().is_ident("cfg") {
            true => self.around.0.push(Condition::of(&attribute.meta)),
            false => visit::visit_attribute(self, attribute),
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 && path.segments[0].ident == self.name {
            self.found.push(self.around.clone());
        }
        visit::visit_path(self, path);
    }

    fn visit_use_path(&mut self, path: &syn::UsePath) {
        if path.ident == self.name {
            self.found.push(self.around.clone());
        }
    }
}
