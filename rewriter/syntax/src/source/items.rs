//! The functions of a file, and what surrounds them.

use std::collections::BTreeSet;
use std::ops::Range;

use proc_macro2::{Span, TokenStream, TokenTree};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::visit::{self, Visit};
use syn::{Attribute, Expr, Item, Lit, Meta, Type, Visibility};

use super::parsed::Parsed;
use crate::ast::{checkpoint_attribute, last_name, mentions};
use crate::find::{Form, Function, Site};

/// A `mod name;`.
#[derive(Clone, Debug)]
pub struct Module {
    /// The inline modules around it, outermost first.
    pub parents: Vec<String>,
    /// Its name.
    pub name: String,
    /// The value of its `#[path]`.
    pub path: Option<String>,
    /// Whether it is compiled only for tests.
    pub is_test: bool,
}

/// A function where it stands.
pub(super) struct Unit<'a> {
    pub(super) function: Function<'a>,
    /// The first token after its attributes.
    pub(super) start: Span,
    pub(super) context: Context<'a>,
}

#[derive(Clone, Default)]
pub(super) struct Context<'a> {
    /// The type or trait whose method it is.
    pub(super) owner: Option<String>,
    /// The trait that its `impl` is of.
    pub(super) implements: Option<String>,
    /// The `#[checkpoint]` of its `impl`.
    pub(super) attribute: Option<&'a Attribute>,
    pub(super) is_test: bool,
    /// Whether a `#[cfg_attr]` gives it a `#[checkpoint]` in some builds.
    pub(super) has_conditional_attribute: bool,
}

impl Unit<'_> {
    pub(super) fn range(&self, parsed: &Parsed<'_>) -> Range<usize> {
        let brace = self.function.body.brace_token.span.close();
        parsed.bytes(self.start).start..parsed.bytes(brace).end
    }

    pub(super) fn signature_range(&self, parsed: &Parsed<'_>) -> Range<usize> {
        let brace = self.function.body.brace_token.span.open();
        parsed.bytes(self.start).start..parsed.bytes(brace).start
    }

    /// The bytes of one of its sites.
    pub(super) fn site_range(&self, parsed: &Parsed<'_>, site: &Site<'_>) -> Range<usize> {
        match &site.form {
            Form::Loop(each) => parsed.range(each.expr),
            Form::Fold(fold) => parsed.range(fold.expr),
            Form::Call(expr)
            | Form::Expression(expr)
            | Form::Chain(expr)
            | Form::Tiles(expr)
            | Form::Loss(expr) => parsed.range(expr),
            Form::Whole | Form::Closure(_) => self.range(parsed),
        }
    }

    pub(super) fn name(&self) -> String {
        self.function.signature.ident.unraw().to_string()
    }

    pub(super) fn full_name(&self) -> String {
        match &self.context.owner {
            Some(owner) => format!("{owner}::{}", self.name()),
            None => self.name(),
        }
    }
}

#[derive(Default)]
pub(super) struct Items<'a> {
    pub(super) units: Vec<Unit<'a>>,
    pub(super) attributed_types: BTreeSet<String>,
    /// Each struct and enum, with its fields.
    pub(super) types: Vec<(String, Vec<&'a syn::Field>)>,
    pub(super) aliases: Vec<&'a syn::ItemType>,
    pub(super) modules: Vec<Module>,
    pub(super) imports_tch_tensor: bool,
    context: Context<'a>,
    parents: Vec<String>,
}

impl<'a> Items<'a> {
    pub(super) fn of(file: &'a syn::File) -> Self {
        let mut items = Self::default();
        items.context.is_test = is_test(&file.attrs);
        items.visit_file(file);
        items
    }

    fn within(
        &mut self,
        mut context: Context<'a>,
        attributes: &[Attribute],
        walk: impl FnOnce(&mut Self),
    ) {
        context.is_test = self.context.is_test || is_test(attributes);
        context.has_conditional_attribute |= attributes.iter().any(is_conditional_checkpoint);
        let outer = std::mem::replace(&mut self.context, context);
        walk(self);
        self.context = outer;
    }

    fn add_function(&mut self, function: Function<'a>, visibility: &Visibility) {
        let start = match visibility {
            Visibility::Inherited => function.signature.span(),
            public => public.span(),
        };
        self.within(self.context.clone(), function.attributes, |items| {
            let context = items.context.clone();
            items.units.push(Unit {
                function,
                start,
                context,
            });
            items.within(Context::default(), &[], |items| {
                items.visit_block(function.body)
            });
        });
    }

    fn add_type(
        &mut self,
        name: &syn::Ident,
        attributes: &[Attribute],
        fields: impl IntoIterator<Item = &'a syn::Field>,
    ) {
        let name = name.to_string();
        self.types.push((name.clone(), Vec::from_iter(fields)));
        if checkpoint_attribute(attributes).is_some() {
            self.attributed_types.insert(name);
        }
    }

    fn add_module(&mut self, name: &syn::Ident, path: Option<String>) {
        self.modules.push(Module {
            parents: self.parents.clone(),
            name: name.unraw().to_string(),
            path,
            is_test: self.context.is_test,
        });
    }

    /// Finds the modules that a macro such as `cfg_if!` declares.
    fn add_modules_among(&mut self, tokens: TokenStream) {
        use TokenTree::{Group, Ident, Punct};
        let tokens: Vec<_> = tokens.into_iter().collect();
        for index in 0..tokens.len() {
            match &tokens[index..] {
                [Group(group), ..] => self.add_modules_among(group.stream()),
                [Ident(word), Ident(name), Punct(_), ..] if word == "mod" => {
                    self.add_module(name, None)
                }
                _ => {}
            }
        }
    }
}

impl<'a> Visit<'a> for Items<'a> {
    fn visit_item(&mut self, item: &'a Item) {
        match item {
            Item::Fn(function) => self.add_function(Function::of_item(function), &function.vis),
            Item::Impl(block) => {
                let context = Context {
                    owner: Some(type_name(&block.self_ty)),
                    implements: block.trait_.as_ref().map(|(path, _)| last_name(path)),
                    attribute: checkpoint_attribute(&block.attrs),
                    ..Context::default()
                };
                self.within(context, &block.attrs, |items| {
                    visit::visit_item(items, item)
                });
            }
            Item::Trait(definition) => {
                let context = Context {
                    owner: Some(definition.ident.to_string()),
                    ..Context::default()
                };
                self.within(context, &definition.attrs, |items| {
                    visit::visit_item(items, item)
                });
            }
            Item::Mod(module) => self.within(Context::default(), &module.attrs, |items| {
                let path = module.attrs.iter().find_map(path_value);
                if module.content.is_none() {
                    return items.add_module(&module.ident, path);
                }
                let folder = path.unwrap_or_else(|| module.ident.unraw().to_string());
                items.parents.push(folder);
                visit::visit_item(items, item);
                items.parents.pop();
            }),
            Item::Struct(item) => self.add_type(&item.ident, &item.attrs, &item.fields),
            Item::Enum(item) => {
                let fields = item.variants.iter().flat_map(|variant| &variant.fields);
                self.add_type(&item.ident, &item.attrs, fields);
            }
            Item::Type(alias) => self.aliases.push(alias),
            Item::Macro(call) if call.ident.is_none() => {
                self.add_modules_among(call.mac.tokens.clone())
            }
            Item::Use(import) => {
                self.imports_tch_tensor |=
                    mentions(&import.tree, &["tch"]) && mentions(&import.tree, &["Tensor"]);
            }
            _ => {}
        }
    }

    fn visit_impl_item_fn(&mut self, method: &'a syn::ImplItemFn) {
        self.add_function(Function::of_method(method), &method.vis);
    }

    fn visit_trait_item_fn(&mut self, method: &'a syn::TraitItemFn) {
        if let Some(body) = &method.default {
            let function = Function {
                attributes: &method.attrs,
                signature: &method.sig,
                body,
            };
            self.add_function(function, &Visibility::Inherited);
        }
    }
}

fn type_name(ty: &Type) -> String {
    match ty {
        Type::Path(path) => last_name(&path.path),
        Type::Reference(inner) => type_name(&inner.elem),
        _ => "_".to_owned(),
    }
}

fn path_value(attribute: &Attribute) -> Option<String> {
    let entry = attribute.meta.require_name_value().ok()?;
    match &entry.value {
        Expr::Lit(syn::ExprLit {
            lit: Lit::Str(path),
            ..
        }) if entry.path.is_ident("path") => Some(path.value()),
        _ => None,
    }
}

fn is_conditional_checkpoint(attribute: &Attribute) -> bool {
    attribute.path().is_ident("cfg_attr") && mentions(attribute, &["checkpoint"])
}

fn is_test(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|one| match &*last_name(one.path()) {
        "test" | "bench" | "rstest" | "test_case" => true,
        "cfg" => one.parse_args().is_ok_and(|meta| implies_test(&meta)),
        _ => false,
    })
}

fn implies_test(condition: &Meta) -> bool {
    let Meta::List(list) = condition else {
        return condition.path().is_ident("test");
    };
    let parser = syn::punctuated::Punctuated::<Meta, syn::Token![,]>::parse_terminated;
    let parts = list.parse_args_with(parser);
    list.path.is_ident("all") && parts.is_ok_and(|parts| parts.iter().any(implies_test))
}
