//! Recognises the shapes that earlier runs wrote, and takes them out.
//!
//! Only what is spelled with the path `tch_checkpoint::` counts. A macro or attribute that the user
//! imported is the user's own.

use std::ops::Range;

use syn::visit::{self, Visit};
use syn::{Attribute, Block, Expr, ExprMethodCall, Ident, Macro, Pat, Stmt, Type, UseTree};

use super::Kind;
use super::earlier::Written;
use super::edits::Edit;
use super::items::Unit;
use super::parsed::Parsed;
use crate::ast::{self, CRATE, address, generated_name, is_arithmetic, peel_groups, variable};
use crate::invocation::Invocation;
use crate::shape::{ADD_SUFFIXES, EXTENSION};
use crate::vocabulary::LOSS_MACRO;

/// The edits of one site, or one function's attribute.
pub(super) struct Earlier {
    /// The user's loop, call or function.
    pub(super) range: Range<usize>,
    /// What it says about its site. The sites of an attribute must be found anew.
    pub(super) written: Option<Written>,
    /// Whether it is a loss in another site's macro, where the finder cannot see it.
    pub(super) is_hidden: bool,
    adds_layers: bool,
    removals: Vec<Edit>,
}

impl Earlier {
    pub(super) fn is_attribute(&self) -> bool {
        self.written.is_none()
    }

    pub(super) fn is_loss(&self) -> bool {
        let written = self.written.as_ref();
        written.is_some_and(|written| written.kind == Kind::Loss)
    }
}

/// The earlier edits in one function.
pub(super) struct Stripper<'p> {
    parsed: &'p Parsed<'p>,
    pub(super) sites: Vec<Earlier>,
    function: Range<usize>,
    /// The turns and counters in scope, each with the index of its site.
    turns: Vec<(Ident, usize)>,
    import: Option<Edit>,
    /// The macros that bind tighter than a sum would in their place.
    tight: Vec<usize>,
    /// How many generated macros lie around this point.
    open_macros: usize,
}

impl<'p> Stripper<'p> {
    pub(super) fn of(parsed: &'p Parsed<'p>, unit: &Unit<'_>) -> Self {
        let mut stripper = Self {
            parsed,
            sites: Vec::new(),
            function: unit.range(parsed),
            turns: Vec::new(),
            import: None,
            tight: Vec::new(),
            open_macros: 0,
        };
        let mut attributes = unit.function.attributes.iter();
        if unit.context.attribute.is_none()
            && let Some(attribute) = attributes.find(|one| is_generated(one))
        {
            let site = stripper.open(stripper.function.clone(), None);
            stripper.remove_line(site, attribute);
        }
        stripper.visit_block(unit.function.body);
        stripper
    }

    /// The edits that take out the sites which are `chosen`, and those sites.
    pub(super) fn removals(self, chosen: impl Fn(&Earlier) -> bool) -> (Vec<Edit>, Vec<Earlier>) {
        let (mut going, staying): (Vec<_>, Vec<_>) = self.sites.into_iter().partition(chosen);
        let adds = |sites: &[Earlier]| sites.iter().any(|site| site.adds_layers);
        let import = self.import.filter(|_| adds(&going) && !adds(&staying));
        let removals = going.iter_mut().flat_map(|site| site.removals.drain(..));
        (removals.chain(import).collect(), going)
    }

    fn open(&mut self, range: Range<usize>, written: Option<Written>) -> usize {
        self.sites.push(Earlier {
            range,
            written,
            is_hidden: false,
            adds_layers: false,
            removals: Vec::new(),
        });
        self.sites.len() - 1
    }

    /// Opens the site that the generated macro `call` declares.
    fn open_macro(&mut self, range: Range<usize>, kind: Kind, call: &Macro) -> Option<usize> {
        let written = Written::of_macro(kind, &call.parse_body().ok()?);
        Some(self.open(range, Some(written)))
    }

    fn note_reentrant(&mut self, site: usize) {
        if let Some(written) = &mut self.sites[site].written {
            written.is_reentrant = true;
        }
    }

    fn site_of(&self, turn: &Expr) -> Option<usize> {
        let name = variable(turn)?;
        let known = self.turns.iter().rfind(|(known, _)| known == name);
        known.map(|(_, site)| *site)
    }

    /// Removes generated tokens. A comment that someone put among them stays.
    fn remove(&mut self, site: usize, range: Range<usize>) {
        let mut text = String::new();
        let mut rest = &self.parsed.text[range.clone()];
        while let Some(start) = rest.find('/') {
            let end = if rest[start..].starts_with("/*") {
                rest.rfind("*/").map(|end| end + 2)
            } else {
                rest[start..].find('\n').map(|end| start + end + 1)
            };
            let Some(end) = end.filter(|end| *end > start) else {
                break;
            };
            text = text + " " + &rest[start..end];
            rest = &rest[end..];
        }
        self.sites[site].removals.push(Edit { range, text });
    }

    fn remove_around(&mut self, site: usize, outer: Range<usize>, inner: Range<usize>) {
        self.remove(site, outer.start..inner.start);
        self.remove(site, inner.end..outer.end);
    }

    /// A statement or attribute, with the white space after it.
    fn line(&self, node: &impl quote::ToTokens) -> Edit {
        let (start, text) = (self.parsed.outer_range(node), self.parsed.text);
        let end = text.len() - text[start.end..].trim_start().len();
        Edit {
            range: start.start..end,
            text: String::new(),
        }
    }

    fn remove_line(&mut self, site: usize, node: &impl quote::ToTokens) {
        let line = self.line(node);
        self.sites[site].removals.push(line);
    }

    /// Leaves `operand` where `call` was.
    fn unwrap_macro(&mut self, site: usize, call: &Macro, operand: &Expr) {
        let (outer, inner) = (self.parsed.range(call), self.parsed.outer_range(operand));
        let is_loose = matches!(
            operand,
            Expr::Binary(_) | Expr::Range(_) | Expr::Cast(_) | Expr::Reference(_) | Expr::Unary(_)
        );
        if is_loose && self.tight.contains(&address(call)) {
            let brackets = self.parsed.bytes(call.delimiter.span().join());
            self.remove(site, outer.start..brackets.start);
            self.remove(site, inner.end..self.parsed.range(&call.tokens).end);
        } else {
            self.remove_around(site, outer, inner);
        }
        if generated_name(&call.path).is_some_and(|name| name == "rerun") {
            self.note_reentrant(site);
        }
        self.open_macros += 1;
        self.visit_expr(operand);
        self.open_macros -= 1;
    }

    /// Strips the header of a loop over `layers!`, and brings its turn into scope.
    fn strip_header(&mut self, whole: &Expr, pattern: &Pat, iterable: &Expr) -> Option<()> {
        let (pair, types) = match pattern {
            Pat::Type(typed) => (&*typed.pat, Some(&*typed.ty)),
            untyped => (untyped, None),
        };
        let Pat::Tuple(pair) = pair else { return None };
        let [Pat::Ident(turn), item] = pair.elems.iter().collect::<Vec<_>>()[..] else {
            return None;
        };

        let (site, parsed) = (self.strip_iterable(whole, iterable)?, self.parsed);
        self.remove_around(site, parsed.range(pair), parsed.outer_range(item));
        if let Some(Type::Tuple(types)) = types
            && let Some(item) = types.elems.last()
        {
            self.remove_around(site, parsed.range(types), parsed.range(item));
        }
        self.turns.push((turn.ident.clone(), site));
        Some(())
    }

    /// Strips `layers!` from what the loop `whole` runs over, and opens the loop's site.
    fn strip_iterable(&mut self, whole: &Expr, iterable: &Expr) -> Option<usize> {
        let Expr::Macro(call) = iterable else {
            return None;
        };
        let [operand] = &operands(&call.mac, &["layers"])?[..] else {
            return None;
        };
        let (parsed, mut range) = (self.parsed, self.parsed.range(whole));
        let mut operand = operand;
        if let Expr::MethodCall(consumer) = whole {
            range.start = parsed.range(operand).start;
            if let Expr::Reference(borrow) = operand
                && consumer.method.to_string().starts_with("try_")
                && variable(&borrow.expr).is_some()
            {
                operand = &borrow.expr;
            }
        }
        let site = self.open_macro(range, Kind::Loop, &call.mac)?;
        self.unwrap_macro(site, &call.mac, operand);
        Some(site)
    }

    fn strip_fold(&mut self, whole: &Expr, fold: &ExprMethodCall) -> Option<()> {
        let Expr::Macro(call) = fold.args.last()? else {
            return None;
        };
        let [step] = &operands(&call.mac, &["each_round"])?[..] else {
            return None;
        };
        let site = self.strip_iterable(whole, &fold.receiver)?;
        self.unwrap_macro(site, &call.mac, step);
        Some(())
    }

    fn strip_round(&mut self, statement: &syn::StmtMacro) -> Option<()> {
        let site = self.site_of(operands(&statement.mac, &["round"])?.first()?)?;
        self.remove_line(site, statement);
        Some(())
    }

    fn strip_addition(&mut self, call: &ExprMethodCall) -> Option<()> {
        let name = call.method.to_string();
        let suffix = name
            .strip_prefix("add")
            .filter(|suffix| ADD_SUFFIXES.contains(suffix))?;
        let [turn, layer] = call.args.iter().collect::<Vec<_>>()[..] else {
            return None;
        };
        let (site, parsed) = (self.site_of(turn)?, self.parsed);
        let end = parsed.bytes(call.method.span()).end;
        self.remove(site, end - suffix.len()..end);
        let first_argument = parsed.range(turn).start..parsed.outer_range(layer).start;
        self.remove(site, first_argument);
        self.sites[site].adds_layers = true;
        if suffix.contains("reentrant") {
            self.note_reentrant(site);
        }
        Some(())
    }

    /// Strips a generated `let`. `next` is the statement after it.
    fn strip_local(&mut self, local: &syn::Local, next: Option<&Stmt>) -> Option<()> {
        let Pat::Ident(name) = &local.pat else {
            return None;
        };
        let site = match &*local.init.as_ref()?.expr {
            Expr::Macro(call) if operands(&call.mac, &["whole"]).is_some() => {
                self.open_macro(self.function.clone(), Kind::Whole, &call.mac)?
            }
            Expr::Macro(call) if operands(&call.mac, &["counter"]).is_some() => {
                self.open_macro(self.parsed.range(next?), Kind::Loop, &call.mac)?
            }
            Expr::MethodCall(call) if call.method == "next_turn" => self.site_of(&call.receiver)?,
            _ => return None,
        };
        self.remove_line(site, local);
        self.turns.push((name.ident.clone(), site));
        Some(())
    }
}

impl Visit<'_> for Stripper<'_> {
    fn visit_item(&mut self, item: &syn::Item) {
        if let syn::Item::Use(import) = item
            && let UseTree::Path(path) = &import.tree
            && let UseTree::Rename(rename) = &*path.tree
            && path.ident == CRATE
            && rename.ident == EXTENSION
            && rename.rename == "_"
        {
            self.import = Some(self.line(item));
        }
    }

    fn visit_block(&mut self, block: &Block) {
        let outer = self.turns.len();
        for (index, statement) in block.stmts.iter().enumerate() {
            if self.sites.first().is_some_and(Earlier::is_attribute) {
                let marks = ast::statement_attributes(statement).iter();
                for mark in marks.filter(|one| is_generated(one)) {
                    self.remove_line(0, mark);
                }
            }
            let stripped = match statement {
                Stmt::Local(local) => self.strip_local(local, block.stmts.get(index + 1)),
                Stmt::Macro(call) => self.strip_round(call),
                _ => None,
            };
            if stripped.is_none() {
                self.visit_stmt(statement);
            }
        }
        self.turns.truncate(outer);
    }

    fn visit_expr(&mut self, expr: &Expr) {
        let (turns, tight) = (self.turns.len(), self.tight.len());
        let operands = match expr {
            Expr::MethodCall(call) => [Some(&*call.receiver), None],
            Expr::Field(field) => [Some(&*field.base), None],
            Expr::Binary(sum) if is_arithmetic(&sum.op) => [Some(&*sum.left), Some(&*sum.right)],
            Expr::Paren(_) => [None, None],
            _ => [ast::sole_operand(expr), None],
        };
        for operand in operands.into_iter().flatten() {
            if let Expr::Macro(call) = operand {
                self.tight.push(address(&call.mac));
            }
        }
        match expr {
            Expr::ForLoop(each) => _ = self.strip_header(expr, &each.pat, &each.expr),
            Expr::MethodCall(call) => {
                self.strip_addition(call);
                self.strip_fold(expr, call);
                if let Some(Expr::Closure(closure)) = call.args.last().map(peel_groups)
                    && let Some(item) = closure.inputs.last()
                {
                    self.strip_header(expr, item, &call.receiver);
                }
            }
            _ => {}
        }
        visit::visit_expr(self, expr);
        self.turns.truncate(turns);
        self.tight.truncate(tight);
    }

    fn visit_macro(&mut self, call: &Macro) {
        let name = ast::last_name(&call.path);
        let kind = match name.as_str() {
            "recompute" | "rerun" => Kind::Call,
            "add_layers" => Kind::Builder,
            "tile" => Kind::Tiles,
            LOSS_MACRO => Kind::Loss,
            _ => return,
        };
        match operands(call, &[&name]).as_deref() {
            Some([operand]) => {
                if let Some(site) = self.open_macro(self.parsed.range(operand), kind, call) {
                    self.sites[site].is_hidden = kind == Kind::Loss && self.open_macros > 0;
                    self.unwrap_macro(site, call, operand);
                }
            }
            Some([turn, operand]) => {
                if let Some(site) = self.site_of(turn) {
                    self.unwrap_macro(site, call, operand);
                }
            }
            _ => {}
        }
    }
}

fn is_generated(attribute: &Attribute) -> bool {
    generated_name(attribute.path()).is_some_and(|name| name == "checkpoint")
}

/// The operands of a generated call of one of the macros `names`.
fn operands(call: &Macro, names: &[&str]) -> Option<Vec<Expr>> {
    let name = generated_name(&call.path)?;
    let is_wanted = names.iter().any(|wanted| name == wanted);
    let invocation = is_wanted.then(|| call.parse_body::<Invocation>())?;
    Some(invocation.ok()?.operands)
}
