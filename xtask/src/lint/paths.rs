//! Reads a crate, and says where each path in it leads.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Expr, Item, ItemMod, Lit, UseTree};

/// A path's segments. A resolved one starts with `crate`, or else lies outside the crate.
pub(super) type Segments = Vec<String>;

/// Enough for any chain of re-exports, and an end to those that go round.
const MAX_HOPS: usize = 8;

/// A path that a module names.
pub(super) struct Reference {
    pub(super) module: Segments,
    pub(super) target: Segments,
    /// The path as it is written, and its file.
    pub(super) place: String,
}

/// A crate's modules, under every `cfg` at once.
#[derive(Default)]
pub(super) struct Crate(BTreeMap<Segments, Module>);

#[derive(Default)]
struct Module {
    file: String,
    items: BTreeSet<String>,
    /// The name that each `use` binds, and its path.
    bindings: BTreeMap<String, Segments>,
    globs: Vec<Segments>,
    paths: BTreeSet<Segments>,
}

impl Crate {
    /// Follows the `mod` items from `root`. Files are named relative to `base`.
    pub(super) fn read(base: &Path, root: &Path) -> Result<Self> {
        let mut source = Self::default();
        let folder = root.parent().unwrap_or(base);
        source.read_file(base, root, folder, vec!["crate".into()])?;
        Ok(source)
    }

    fn read_file(&mut self, base: &Path, file: &Path, folder: &Path, name: Segments) -> Result<()> {
        let failure = || format!("cannot read {}", file.display());
        let text = fs::read_to_string(file).with_context(failure)?;
        let items = syn::parse_file(&text).with_context(failure)?.items;
        self.read_items(base, file, folder, name, &items)
    }

    fn read_items(
        &mut self,
        base: &Path,
        file: &Path,
        folder: &Path,
        name: Segments,
        items: &[Item],
    ) -> Result<()> {
        let module = self.0.entry(name.clone()).or_default();
        let shown = file.strip_prefix(base).unwrap_or(file);
        module.file = shown.display().to_string();
        module.items.extend(items.iter().filter_map(item_name));
        for item in items.iter().filter(|item| !matches!(item, Item::Mod(_))) {
            module.visit_item(item);
        }
        for item in items {
            let Item::Mod(child) = item else { continue };
            let word = child.ident.to_string();
            let inner = folder.join(&word);
            let name = [&name[..], &[word]].concat();
            let candidates = [inner.with_extension("rs"), inner.join("mod.rs")];
            match (&child.content, path_attribute(child)) {
                (Some((_, items)), _) => self.read_items(base, file, &inner, name, items)?,
                (None, Some(path)) => {
                    let file = file.with_file_name(path);
                    self.read_file(base, &file, file.parent().unwrap_or(base), name)?;
                }
                (None, None) => {
                    let file = &candidates[usize::from(!candidates[0].exists())];
                    self.read_file(base, file, &inner, name)?;
                }
            }
        }
        Ok(())
    }

    pub(super) fn has_module(&self, name: &[String]) -> bool {
        self.0.contains_key(name)
    }

    /// The file of the innermost module that `path` leads through, unless it lies outside the crate.
    pub(super) fn file_of(&self, path: &[String]) -> Option<&str> {
        let mut lengths = (1..=path.len()).rev();
        let module = lengths.find_map(|length| self.0.get(&path[..length]))?;
        Some(&module.file)
    }

    /// The top-level modules that have a file of their own.
    pub(super) fn top_level_files(&self) -> impl Iterator<Item = &str> {
        let has_file =
            |name: &Segments| name.len() == 2 && self.0[name].file != self.0[&name[..1]].file;
        self.0
            .keys()
            .filter(move |name| has_file(name))
            .map(|name| &*name[1])
    }

    pub(super) fn references(&self) -> impl Iterator<Item = Reference> {
        self.0.iter().flat_map(move |(name, module)| {
            module.paths.iter().map(move |path| Reference {
                module: name.clone(),
                target: self.resolve(name, path, MAX_HOPS),
                place: format!("`{}` in {}", path.join("::"), module.file),
            })
        })
    }

    /// Sees through the re-exports of `module` and its ancestors. Another module's re-exports are
    /// that module's imports, so the path stops there.
    fn resolve(&self, module: &[String], path: &[String], hops: usize) -> Segments {
        let mut target = module.to_vec();
        for (index, word) in path.iter().enumerate() {
            match &**word {
                "crate" => target.truncate(1),
                "super" => drop(target.pop()),
                "self" => {}
                _ if !module.starts_with(&target) => target.push(word.clone()),
                _ => match self.look_up(&target, word, hops) {
                    Some(found) => target = found,
                    None if index == 0 => return path.to_vec(),
                    None => target.push(word.clone()),
                },
            }
        }
        target
    }

    fn look_up(&self, name: &[String], word: &String, hops: usize) -> Option<Segments> {
        let module = self.0.get(name)?;
        if module.items.contains(word) {
            return Some([name, std::slice::from_ref(word)].concat());
        }
        let hops = hops.checked_sub(1)?;
        match module.bindings.get(word) {
            // As in `use tch::{self}`.
            Some(path) if path.first() == Some(word) => Some(path.clone()),
            Some(path) => Some(self.resolve(name, path, hops)),
            None => module.globs.iter().find_map(|glob| {
                // Without a hop to spend, the glob's own path cannot be sought among the globs.
                let source = self.resolve(name, glob, 1.min(hops));
                self.look_up(&source, word, hops)
            }),
        }
    }
}

impl Module {
    fn note_use(&mut self, mut path: Segments, tree: &UseTree) {
        let (word, binding) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.note_use(path, &step.tree);
            }
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.note_use(path.clone(), tree);
                }
                return;
            }
            UseTree::Glob(_) => {
                self.paths.insert(path.clone());
                return self.globs.push(path);
            }
            UseTree::Name(last) => (&last.ident, None),
            UseTree::Rename(last) => (&last.ident, Some(last.rename.to_string())),
        };
        if word != "self" {
            path.push(word.to_string());
        }
        if let Some(binding) = binding.or_else(|| path.last().cloned()) {
            self.bindings.insert(binding, path.clone());
        }
        self.paths.insert(path);
    }

    /// A macro's input has no grammar, so any words joined by `::` count as a path.
    fn note_tokens(&mut self, tokens: TokenStream) {
        let (mut path, mut colons) = (Vec::new(), 0);
        for token in tokens {
            if matches!(&token, TokenTree::Punct(mark) if mark.as_char() == ':') {
                colons += 1;
                continue;
            }
            if colons != 2 || !matches!(token, TokenTree::Ident(_)) {
                self.note_path(std::mem::take(&mut path));
            }
            colons = 0;
            match token {
                TokenTree::Ident(word) => path.push(word.to_string()),
                TokenTree::Group(group) => self.note_tokens(group.stream()),
                _ => {}
            }
        }
        self.note_path(path);
    }

    /// A lone word is a variable, or else a name that a `use` has brought in. Only a type's name
    /// is sure to be no variable, and it may have come by a glob.
    fn note_path(&mut self, path: Segments) {
        let is_type = |word: &String| word.starts_with(char::is_uppercase);
        if path.len() > 1 || path.first().is_some_and(is_type) {
            self.paths.insert(path);
        }
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.note_use(Vec::new(), &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let words = path.segments.iter().map(|step| step.ident.to_string());
        self.note_path(words.collect());
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.note_tokens(call.tokens.clone());
        visit::visit_macro(self, call);
    }
}

fn item_name(item: &Item) -> Option<String> {
    let name = match item {
        Item::Const(item) => &item.ident,
        Item::Enum(item) => &item.ident,
        Item::Fn(item) => &item.sig.ident,
        Item::Mod(item) => &item.ident,
        Item::Static(item) => &item.ident,
        Item::Struct(item) => &item.ident,
        Item::Trait(item) => &item.ident,
        Item::Type(item) => &item.ident,
        _ => return None,
    };
    Some(name.to_string())
}

fn path_attribute(module: &ItemMod) -> Option<String> {
    let mut attributes = module.attrs.iter();
    let attribute = attributes.find(|attribute| attribute.path().is_ident("path"))?;
    match &attribute.meta.require_name_value().ok()?.value {
        Expr::Lit(syn::ExprLit {
            lit: Lit::Str(path),
            ..
        }) => Some(path.value()),
        _ => None,
    }
}
