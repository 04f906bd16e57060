//! Recognises the code that the rewriter generated, and takes it out again.
//!
//! The rewriter never updates its edits. It strips them, and then finds the sites in the plain code
//! as if for the first time. So this file undoes each shape that the module `shape` lists.
//!
//! Only what is spelled with the path `tch_checkpoint::` counts as generated. A macro or attribute
//! that the user imported is the user's own.
//!
//! One site can have edits in several places, such as a loop's header and the calls in its body.
//! The variable that holds the turn ties them together, so that they stay or go as one.

use std::ops::Range;

use syn::visit::{self, Visit};
use syn::{Attribute, Block, Expr, ExprMethodCall, Ident, Macro, Pat, Stmt, Type, UseTree};

use super::earlier::Written;
use super::edits::Edit;
use super::items::Unit;
use super::parsed::Parsed;
use crate::ast::{self, CRATE, address, generated_name, is_arithmetic, peel_groups, variable};
use crate::find::Kind;
use crate::invocation::Invocation;
use crate::shape::{ADD_SUFFIX, EXTENSION, REENTRANT_ADD_SUFFIX};
use crate::vocabulary::LOSS_MACRO;

/// The generated code of one site, or the generated attribute of one function.
pub(super) struct GeneratedSite {
    /// The bytes of the user's loop, call or function.
    pub(super) range: Range<usize>,
    /// What the code says about its site. It is `None` for an attribute, which does not show its
    /// sites.
    pub(super) written: Option<Written>,
    /// Whether it is a loss inside another site's macro, where the finder cannot see it.
    pub(super) is_hidden: bool,
    /// Whether it calls a method of the extension trait, and so needs that trait's import.
    needs_import: bool,
    /// The edits that take the generated code out.
    removals: Vec<Edit>,
}

impl GeneratedSite {
    pub(super) fn is_attribute(&self) -> bool {
        self.written.is_none()
    }

    pub(super) fn is_loss(&self) -> bool {
        let written = self.written.as_ref();
        written.is_some_and(|written| written.kind == Kind::Loss)
    }
}

/// An index into [`Stripper::sites`].
type SiteId = usize;

/// A generated variable that holds a turn, a counter or a region's guard.
struct GeneratedVariable {
    name: Ident,
    site: SiteId,
}

/// Collects the generated code in one function.
pub(super) struct Stripper<'p> {
    parsed: &'p Parsed<'p>,
    pub(super) sites: Vec<GeneratedSite>,
    /// The bytes of the function.
    function: Range<usize>,
    /// The generated variables in scope, in the order of their declarations.
    variables: Vec<GeneratedVariable>,
    /// The edit that removes the generated import of the extension trait.
    import_removal: Option<Edit>,
    /// The addresses of the macros that are receivers, or operands of an operator. An expression
    /// such as `a + b` needs parentheses to take the place of one.
    macros_in_operand_position: Vec<usize>,
    /// How many generated macros lie around this point.
    macro_depth: usize,
}

impl<'p> Stripper<'p> {
    pub(super) fn of(parsed: &'p Parsed<'p>, unit: &Unit<'_>) -> Self {
        let mut stripper = Self {
            parsed,
            sites: Vec::new(),
            function: unit.range(parsed),
            variables: Vec::new(),
            import_removal: None,
            macros_in_operand_position: Vec::new(),
            macro_depth: 0,
        };
        // Inside an item that has an attribute, a function's attribute is the user's own.
        let mut attributes = unit.function.attributes.iter();
        if unit.context.attribute.is_none()
            && let Some(attribute) = attributes.find(|one| is_generated_attribute(one))
        {
            let site = stripper.add_site(stripper.function.clone(), None);
            stripper.remove_line(site, attribute);
        }
        stripper.visit_block(unit.function.body);
        stripper
    }

    /// Returns the edits that take out the chosen sites, and those sites.
    pub(super) fn removals(
        self,
        is_chosen: impl Fn(&GeneratedSite) -> bool,
    ) -> (Vec<Edit>, Vec<GeneratedSite>) {
        let (mut chosen, kept): (Vec<_>, Vec<_>) = self.sites.into_iter().partition(is_chosen);
        let mut removals = Vec::new();
        for site in &mut chosen {
            removals.append(&mut site.removals);
        }
        // The sites share one import, which goes with the last site that needs it.
        let needs_import = |site: &GeneratedSite| site.needs_import;
        if chosen.iter().any(needs_import) && !kept.iter().any(needs_import) {
            removals.extend(self.import_removal);
        }
        (removals, chosen)
    }

    fn add_site(&mut self, range: Range<usize>, written: Option<Written>) -> SiteId {
        self.sites.push(GeneratedSite {
            range,
            written,
            is_hidden: false,
            needs_import: false,
            removals: Vec::new(),
        });
        self.sites.len() - 1
    }

    /// Adds the site that the generated macro `call` declares, unless its arguments do not parse.
    fn add_macro_site(&mut self, range: Range<usize>, kind: Kind, call: &Macro) -> Option<SiteId> {
        let invocation = call.parse_body().ok()?;
        Some(self.add_site(range, Some(Written::of_macro(kind, &invocation))))
    }

    fn note_reentrant(&mut self, site: SiteId) {
        if let Some(written) = &mut self.sites[site].written {
            written.is_reentrant = true;
        }
    }

    fn declare(&mut self, name: &Ident, site: SiteId) {
        let name = name.clone();
        self.variables.push(GeneratedVariable { name, site });
    }

    /// The site that `expr` belongs to, if it is a generated variable.
    fn site_of_variable(&self, expr: &Expr) -> Option<SiteId> {
        let name = variable(expr)?;
        let declared = self.variables.iter().rfind(|one| one.name == *name)?;
        Some(declared.site)
    }

    /// Removes generated tokens. A comment that someone put among them stays.
    fn remove(&mut self, site: SiteId, range: Range<usize>) {
        let text = comments_in(&self.parsed.text[range.clone()]);
        self.sites[site].removals.push(Edit { range, text });
    }

    /// Removes all of `outer` except for `inner`.
    fn remove_around(&mut self, site: SiteId, outer: Range<usize>, inner: Range<usize>) {
        self.remove(site, outer.start..inner.start);
        self.remove(site, inner.end..outer.end);
    }

    /// The edit that removes a statement or an attribute, with the white space after it.
    fn line_removal(&self, node: &impl quote::ToTokens) -> Edit {
        let range = self.parsed.outer_range(node);
        let text = self.parsed.text;
        let end = text.len() - text[range.end..].trim_start().len();
        Edit {
            range: range.start..end,
            text: String::new(),
        }
    }

    fn remove_line(&mut self, site: SiteId, node: &impl quote::ToTokens) {
        let removal = self.line_removal(node);
        self.sites[site].removals.push(removal);
    }

    /// Leaves `operand` where `call` was, and goes on to strip what is inside `operand`.
    fn unwrap_macro(&mut self, site: SiteId, call: &Macro, operand: &Expr) {
        let outer = self.parsed.range(call);
        let inner = self.parsed.outer_range(operand);
        let has_operator = matches!(
            operand,
            Expr::Binary(_) | Expr::Range(_) | Expr::Cast(_) | Expr::Reference(_) | Expr::Unary(_)
        );
        if has_operator && self.macros_in_operand_position.contains(&address(call)) {
            // The macro's parentheses stay, so `layers!(0..n).fold(..)` becomes `(0..n).fold(..)`.
            let parentheses = self.parsed.bytes(call.delimiter.span().join());
            self.remove(site, outer.start..parentheses.start);
            self.remove(site, inner.end..self.parsed.range(&call.tokens).end);
        } else {
            self.remove_around(site, outer, inner);
        }
        if is_generated_macro(call, "rerun") {
            self.note_reentrant(site);
        }
        self.macro_depth += 1;
        self.visit_expr(operand);
        self.macro_depth -= 1;
    }

    /// Turns the header `(turn, item) in layers!(items)` back into `item in items`, and brings the
    /// turn into scope. `pattern` may also be the parameter of a closure.
    fn strip_header(&mut self, loop_expr: &Expr, pattern: &Pat, iterable: &Expr) {
        let (untyped, annotation) = match pattern {
            Pat::Type(typed) => (&*typed.pat, Some(&*typed.ty)),
            untyped => (untyped, None),
        };
        let Pat::Tuple(pair) = untyped else { return };
        let [Pat::Ident(turn), item] = pair.elems.iter().collect::<Vec<_>>()[..] else {
            return;
        };
        let Some(site) = self.strip_iterable(loop_expr, iterable) else {
            return;
        };
        let parsed = self.parsed;
        self.remove_around(site, parsed.range(pair), parsed.outer_range(item));
        if let Some(Type::Tuple(types)) = annotation
            && let Some(item_type) = types.elems.last()
        {
            self.remove_around(site, parsed.range(types), parsed.range(item_type));
        }
        self.declare(&turn.ident, site);
    }

    /// Strips `layers!` from what the loop runs over, and adds the loop's site.
    fn strip_iterable(&mut self, loop_expr: &Expr, iterable: &Expr) -> Option<SiteId> {
        let Expr::Macro(call) = iterable else {
            return None;
        };
        let [operand] = &generated_operands(&call.mac, "layers")?[..] else {
            return None;
        };
        let mut range = self.parsed.range(loop_expr);
        let mut original = operand;
        if let Expr::MethodCall(consumer) = loop_expr {
            // The loop begins with the macro here, but the user's code begins with its operand.
            range.start = self.parsed.range(operand).start;
            // The `&mut` in `layers!(&mut items).try_fold(..)` was generated too.
            if let Expr::Reference(borrow) = operand
                && consumer.method.to_string().starts_with("try_")
                && variable(&borrow.expr).is_some()
            {
                original = &borrow.expr;
            }
        }
        let site = self.add_macro_site(range, Kind::Loop, &call.mac)?;
        self.unwrap_macro(site, &call.mac, original);
        Some(site)
    }

    /// Strips both macros from `layers!(items).fold(x, each_round!(step))`.
    fn strip_fold(&mut self, loop_expr: &Expr, fold: &ExprMethodCall) {
        if let Some(Expr::Macro(call)) = fold.args.last()
            && let Some([step]) = generated_operands(&call.mac, "each_round").as_deref()
            && let Some(site) = self.strip_iterable(loop_expr, &fold.receiver)
        {
            self.unwrap_macro(site, &call.mac, step);
        }
    }

    /// Turns `add_in_turn(turn, layer)` back into `add(layer)`.
    fn strip_addition(&mut self, call: &ExprMethodCall) {
        let name = call.method.to_string();
        let Some(suffix @ (ADD_SUFFIX | REENTRANT_ADD_SUFFIX)) = name.strip_prefix("add") else {
            return;
        };
        let [turn, layer] = call.args.iter().collect::<Vec<_>>()[..] else {
            return;
        };
        let Some(site) = self.site_of_variable(turn) else {
            return;
        };
        let parsed = self.parsed;
        let name_end = parsed.bytes(call.method.span()).end;
        self.remove(site, name_end - suffix.len()..name_end);
        let first_argument = parsed.range(turn).start..parsed.outer_range(layer).start;
        self.remove(site, first_argument);
        self.sites[site].needs_import = true;
        if suffix == REENTRANT_ADD_SUFFIX {
            self.note_reentrant(site);
        }
    }

    /// Strips a generated `round!`, and returns its site.
    fn strip_round(&mut self, statement: &syn::StmtMacro) -> Option<SiteId> {
        let operands = generated_operands(&statement.mac, "round")?;
        let site = self.site_of_variable(operands.first()?)?;
        self.remove_line(site, statement);
        Some(site)
    }

    /// Strips the `let` of a `whole!`, of a `counter!` or of a counter's next turn, and returns
    /// its site. `next` is the statement after it.
    fn strip_local(&mut self, local: &syn::Local, next: Option<&Stmt>) -> Option<SiteId> {
        let Pat::Ident(name) = &local.pat else {
            return None;
        };
        let site = match &*local.init.as_ref()?.expr {
            Expr::Macro(call) if is_generated_macro(&call.mac, "whole") => {
                self.add_macro_site(self.function.clone(), Kind::Whole, &call.mac)?
            }
            // A counter is declared right before the statement that holds its loop.
            Expr::Macro(call) if is_generated_macro(&call.mac, "counter") => {
                self.add_macro_site(self.parsed.range(next?), Kind::Loop, &call.mac)?
            }
            Expr::MethodCall(call) if call.method == "next_turn" => {
                self.site_of_variable(&call.receiver)?
            }
            _ => return None,
        };
        self.remove_line(site, local);
        self.declare(&name.ident, site);
        Some(site)
    }

    /// Strips the generated marks on `statement`. They belong to the function's generated
    /// attribute, which is the first site if there is one.
    fn strip_marks(&mut self, statement: &Stmt) {
        if !self.sites.first().is_some_and(GeneratedSite::is_attribute) {
            return;
        }
        for attribute in ast::statement_attributes(statement) {
            if is_generated_attribute(attribute) {
                self.remove_line(0, attribute);
            }
        }
    }

    fn note_macros_in_operand_position(&mut self, expr: &Expr) {
        let operands = match expr {
            Expr::MethodCall(call) => [Some(&*call.receiver), None],
            Expr::Field(field) => [Some(&*field.base), None],
            Expr::Binary(sum) if is_arithmetic(&sum.op) => [Some(&*sum.left), Some(&*sum.right)],
            // What is in parentheses needs no second pair.
            Expr::Paren(_) => [None, None],
            _ => [ast::sole_operand(expr), None],
        };
        for operand in operands {
            if let Some(Expr::Macro(call)) = operand {
                self.macros_in_operand_position.push(address(&call.mac));
            }
        }
    }
}

impl Visit<'_> for Stripper<'_> {
    /// Looks only for `use tch_checkpoint::SequentialExt as _;`. A function inside the body has a
    /// stripper of its own.
    fn visit_item(&mut self, item: &syn::Item) {
        if let syn::Item::Use(import) = item
            && let UseTree::Path(path) = &import.tree
            && let UseTree::Rename(rename) = &*path.tree
            && path.ident == CRATE
            && rename.ident == EXTENSION
            && rename.rename == "_"
        {
            self.import_removal = Some(self.line_removal(item));
        }
    }

    fn visit_block(&mut self, block: &Block) {
        let outer_variables = self.variables.len();
        for (index, statement) in block.stmts.iter().enumerate() {
            self.strip_marks(statement);
            let site = match statement {
                Stmt::Local(local) => self.strip_local(local, block.stmts.get(index + 1)),
                Stmt::Macro(call) => self.strip_round(call),
                _ => None,
            };
            // A statement of the user's may still have generated code inside it.
            if site.is_none() {
                self.visit_stmt(statement);
            }
        }
        self.variables.truncate(outer_variables);
    }

    fn visit_expr(&mut self, expr: &Expr) {
        let outer_variables = self.variables.len();
        let outer_macros = self.macros_in_operand_position.len();
        self.note_macros_in_operand_position(expr);
        match expr {
            Expr::ForLoop(for_loop) => self.strip_header(expr, &for_loop.pat, &for_loop.expr),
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
        self.variables.truncate(outer_variables);
        self.macros_in_operand_position.truncate(outer_macros);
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
        match generated_operands(call, &name).as_deref() {
            // Without a turn, the macro is a site of its own.
            Some([operand]) => {
                if let Some(site) = self.add_macro_site(self.parsed.range(operand), kind, call) {
                    self.sites[site].is_hidden = kind == Kind::Loss && self.macro_depth > 0;
                    self.unwrap_macro(site, call, operand);
                }
            }
            // With a turn, it belongs to the loop that declared the turn.
            Some([turn, operand]) => {
                if let Some(site) = self.site_of_variable(turn) {
                    self.unwrap_macro(site, call, operand);
                }
            }
            _ => {}
        }
    }
}

fn is_generated_attribute(attribute: &Attribute) -> bool {
    generated_name(attribute.path()).is_some_and(|name| name == "checkpoint")
}

/// Whether `call` is spelled `tch_checkpoint::<name>!`.
fn is_generated_macro(call: &Macro, name: &str) -> bool {
    generated_name(&call.path).is_some_and(|called| called == name)
}

/// The arguments of `call` that are not options, if it is the generated macro `name`.
fn generated_operands(call: &Macro, name: &str) -> Option<Vec<Expr>> {
    if !is_generated_macro(call, name) {
        return None;
    }
    let invocation: Invocation = call.parse_body().ok()?;
    Some(invocation.operands)
}

/// The comments in a piece of generated code, each with a space before it.
fn comments_in(code: &str) -> String {
    let mut comments = String::new();
    let mut rest = code;
    while let Some(start) = rest.find('/') {
        // Block comments can nest, so one is taken to reach as far as the last `*/`.
        let end = if rest[start..].starts_with("/*") {
            rest.rfind("*/").map(|end| end + "*/".len())
        } else {
            rest[start..].find('\n').map(|length| start + length + 1)
        };
        let Some(end) = end.filter(|end| *end > start) else {
            break;
        };
        comments.push(' ');
        comments.push_str(&rest[start..end]);
        rest = &rest[end..];
    }
    comments
}
