//! One pass over a function's body, which keeps track of what is in scope.

use syn::visit::{self, Visit};
use syn::{Block, Expr, ExprClosure, FnArg, Signature, Stmt};

use super::fact::{Fact, Value};
use super::findings::{Findings, Position};
use super::flow;
use super::header::Header;
use super::marks::{misplaced_steps, value_of};
use super::state::{Comments, Walker};
use super::verdict::Reason;
use crate::ast::{self, address, peel, peel_groups};
use crate::call::Call;
use crate::options::Options;
use crate::vocabulary::{WRAPPERS, makes_module, stores_closure, takes_region};

pub(super) fn walk<'a>(
    signature: &'a Signature,
    body: &'a Block,
    options: &Options,
    muted: Option<Reason>,
    comment: Comments<'_>,
) -> Findings<'a> {
    let mut walker = Walker::new(signature, body, options, comment);
    let unfit = unfit(signature);
    walker.muted = muted.or(unfit);
    walker.wraps_losses =
        matches!(muted, None | Some(Reason::NotSelected)) && unfit != Some(Reason::Foreign);
    if options.steps.is_some() {
        let misplaced = misplaced_steps(signature.ident.span());
        walker.found.errors.push(misplaced);
    }
    for input in &signature.inputs {
        if let FnArg::Typed(parameter) = input {
            walker.scopes.bind_typed(parameter, Fact::default());
        }
    }
    walker.visit_block(body);
    walker.settle_loops();
    walker.find_trained_models(body);
    walker.found
}

impl<'a> Walker<'a, '_> {
    fn walk_statement(&mut self, position: Position<'a>, statement: &'a Stmt) {
        self.position = Some(position);
        let outer = (self.muted, self.wraps_losses);
        match self.mark_of(statement) {
            None => {}
            Some(Err(error)) => self.found.errors.push(error),
            Some(Ok(mark)) => {
                if mark.options.skip {
                    self.muted = self.muted.max(Some(Reason::Skipped));
                    self.wraps_losses = false;
                    self.keep_out_of_rounds();
                } else if matches!(self.muted, None | Some(Reason::NotSelected)) {
                    self.muted = None;
                    let outcome = self.obey(&mark, statement);
                    self.found.errors.extend(outcome.err());
                }
                self.found.marks.push((position, mark));
            }
        }
        if let Stmt::Expr(expr, Some(_)) = statement {
            self.discarded = address(peel(expr));
        }
        self.visit_stmt(statement);
        (self.muted, self.wraps_losses) = outer;
    }

    /// Walks `part`, which a `#[cfg]` among `attributes` may take away.
    fn under_attributes(&mut self, attributes: &[syn::Attribute], part: impl FnOnce(&mut Self)) {
        let outer = self.is_conditional;
        self.is_conditional |= ast::is_conditional(attributes);
        part(self);
        self.is_conditional = outer;
    }

    fn walk_muted(&mut self, reason: Reason, expr: &'a Expr) {
        let outer = self.muted;
        self.muted = outer.max(Some(reason));
        visit::visit_expr(self, expr);
        self.muted = outer;
    }

    fn walk_loop(&mut self, header: Header<'a>) {
        let Header {
            expr,
            items,
            block,
            accumulator,
            repeated,
            ..
        } = header;
        let before = items.map(|items| items.iterable).into_iter();
        for operand in before.chain(accumulator.map(|(_, first)| first)) {
            self.visit_expr(operand);
        }

        let outer = self.position;
        let containers = items.map(|items| self.scopes.containers(items.pattern, items.iterable));
        let first = accumulator.map(|(pattern, first)| (pattern, self.scopes.fact(first)));
        let id = self.open_loop(header);
        let was_covered = std::mem::take(&mut self.is_covered);
        let scope = self.scopes.enter();
        for name in flow::assigned(repeated) {
            if let Some(mut fact) = self.scopes.lookup(name).cloned() {
                fact.changes_in = Some(id);
                self.scopes.declare(name, fact);
            }
        }
        if let Some((pattern, first)) = first {
            let mut carried = Fact::of(first.value);
            (carried.depth, carried.origin) = (first.depth, first.origin);
            self.scopes.bind(pattern, carried);
        }
        for (pattern, container) in containers.into_iter().flatten() {
            let is_number =
                container.name.is_none() && matches!(container.value, Value::Other | Value::Number);
            let mut item = container.element(Some(id));
            item.depth = self.scopes.open_loops.len();
            if is_number {
                (item.container, item.element_in) = (None, None);
            }
            self.scopes.bind(pattern, item);
        }
        if let Expr::While(repeat) = expr {
            // The turn is taken in the body, so the condition cannot use it.
            let horizon = std::mem::replace(&mut self.first_visible_turn, id + 1);
            self.visit_expr(&repeat.cond);
            self.first_visible_turn = horizon;
        }
        self.position = None;
        match block {
            Some(block) => self.visit_block(block),
            None => self.visit_expr(repeated),
        }
        self.scopes.leave(scope);
        self.scopes.open_loops.pop();
        (self.position, self.is_covered) = (outer, was_covered);
    }

    fn walk_call(&mut self, call: &Call<'a>) {
        self.find_tiles(call);
        self.find_loss(call);
        self.note_backward(call);
        if let Expr::Call(function) = call.expr {
            self.visit_expr(&function.func);
        }
        if let Some(receiver) = call.receiver {
            self.visit_expr(receiver);
        }
        for argument in call.arguments {
            let Expr::Closure(closure) = peel_groups(argument) else {
                self.visit_expr(argument);
                continue;
            };
            let outer = self.handles_tensors;
            let parameter = if makes_module(&call.name) {
                self.handles_tensors = true;
                Fact::of(Value::Tensor)
            } else {
                // As in `self.norm.as_ref().map(|norm| ...)`.
                self.fact_of_receiver(call)
            };
            self.walk_closure(closure, parameter, stores_closure(&call.name));
            self.handles_tensors = outer;
        }
    }

    fn walk_closure(&mut self, closure: &'a ExprClosure, first: Fact, may_escape: bool) {
        let outer = (self.position, self.first_visible_turn, self.muted);
        let running = self.first_running_loop;
        self.position = None;
        if may_escape {
            self.first_running_loop = self.loops.len();
        }
        // A closure that outlives its round cannot borrow the round's turn.
        if may_escape && closure.capture.is_none() {
            self.first_visible_turn = self.loops.len();
        }
        self.muted = self.muted.or(closure.asyncness.map(|_| Reason::Async));
        let scope = self.scopes.enter();
        let mut first = Some(first);
        for parameter in &closure.inputs {
            let fact = first.take().unwrap_or_default();
            self.scopes.bind(parameter, fact);
        }
        self.visit_expr(&closure.body);
        self.scopes.leave(scope);
        (self.position, self.first_visible_turn, self.muted) = outer;
        self.first_running_loop = running;
    }

    fn walk_parts(&mut self, expr: &'a Expr) {
        if let Some(header) = Header::of(expr, &self.scopes) {
            return self.walk_loop(header);
        }
        match (expr, Call::of(expr)) {
            (Expr::Call(_), Some(call)) if matches!(&*call.name, "checkpoint" | "reentrant") => {
                self.note(Reason::AlreadyWrapped);
                self.keep_out_of_rounds();
                self.walk_muted(Reason::AlreadyWrapped, expr);
            }
            (_, Some(call)) => self.walk_call(&call),
            (Expr::Async(_), _) => self.walk_muted(Reason::Async, expr),
            (Expr::Closure(closure), _) => self.walk_closure(closure, Fact::default(), true),
            (Expr::Let(test), _) => {
                self.visit_expr(&test.expr);
                self.scopes.bind_to(&test.pat, &test.expr);
            }
            (Expr::If(branches), _) => {
                let scope = self.scopes.enter();
                self.visit_expr(&branches.cond);
                self.visit_block(&branches.then_branch);
                self.scopes.leave(scope);
                if let Some((_, other)) = &branches.else_branch {
                    self.visit_expr(other);
                }
            }
            (Expr::Match(choice), _) => {
                self.visit_expr(&choice.expr);
                for arm in &choice.arms {
                    let scope = self.scopes.enter();
                    self.scopes.bind_to(&arm.pat, &choice.expr);
                    self.under_attributes(&arm.attrs, |walker| walker.visit_arm(arm));
                    self.scopes.leave(scope);
                }
            }
            _ => visit::visit_expr(self, expr),
        }
    }
}

impl<'a> Visit<'a> for Walker<'a, '_> {
    /// An item inside a body is surveyed by itself.
    fn visit_item(&mut self, _: &'a syn::Item) {}

    fn visit_block(&mut self, block: &'a Block) {
        let scope = self.scopes.enter();
        let outer = (self.position, self.muted, self.wraps_losses);
        let is_body =
            |id: &usize| self.loops[*id].header.body().map(address) == Some(address(block));
        let round = self.scopes.innermost_loop().filter(is_body);
        for (index, statement) in block.stmts.iter().enumerate() {
            if let Some(id) = round {
                self.loops[id].statements.push(self.scopes.enter());
            }
            self.under_attributes(ast::statement_attributes(statement), |walker| {
                walker.walk_statement(Position { block, index }, statement);
            });
            if matches!(statement, Stmt::Macro(call) if ast::last_name(&call.mac.path) == "round") {
                self.muted = self.muted.max(Some(Reason::AlreadyWrapped));
            }
            self.wraps_losses &= !begins_region_by_hand(statement);
        }
        self.scopes.leave(scope);
        (self.position, self.muted, self.wraps_losses) = outer;
    }

    fn visit_local(&mut self, local: &'a syn::Local) {
        match &local.init {
            Some(init) => {
                self.visit_local_init(init);
                self.scopes.bind_to(&local.pat, &init.expr);
            }
            None => self.scopes.bind(&local.pat, Fact::default()),
        }
    }

    fn visit_expr(&mut self, expr: &'a Expr) {
        self.find_additions(expr);
        self.find_regions(expr);
        let was_covered = self.is_covered;
        self.is_covered |= self.claimed.contains(&address(expr));
        self.note_work(expr);
        let wrapped_losses = self.wraps_losses;
        self.wraps_losses &= !is_wrapped_by_hand(expr);
        self.walk_parts(expr);
        self.wraps_losses = wrapped_losses;
        self.is_covered = was_covered;
    }

    fn visit_macro(&mut self, call: &'a syn::Macro) {
        if WRAPPERS.contains(&&*ast::last_name(&call.path)) {
            self.note(Reason::AlreadyWrapped);
            self.keep_out_of_rounds();
        }
    }
}

/// Whether `expr` gives a closure to the runtime, as in `tiled_sum(1, [x], |[x]| ...)`.
fn is_wrapped_by_hand(expr: &Expr) -> bool {
    matches!(expr, Expr::Call(call) if takes_region(&ast::function_name(call)))
}

/// Whether `statement` is a `round!` or a `whole!` that the user imported.
fn begins_region_by_hand(statement: &Stmt) -> bool {
    let call = match (statement, value_of(statement)) {
        (Stmt::Macro(statement), _) => &statement.mac,
        (_, Some(Expr::Macro(value))) => &value.mac,
        _ => return false,
    };
    matches!(&*ast::last_name(&call.path), "round" | "whole")
        && ast::generated_name(&call.path).is_none()
}

/// Why a function can hold no site, going by its signature.
fn unfit(signature: &Signature) -> Option<Reason> {
    /// burn's tensors are generic over a backend, and tch's are not.
    struct GenericTensor(bool);
    impl Visit<'_> for GenericTensor {
        fn visit_path_segment(&mut self, segment: &syn::PathSegment) {
            self.0 |= segment.ident == "Tensor" && !segment.arguments.is_none();
            visit::visit_path_segment(self, segment);
        }
    }
    let mut generic = GenericTensor(false);
    generic.visit_signature(signature);
    let suspended = signature.asyncness.map(|_| Reason::Async);
    generic.0.then_some(Reason::Foreign).or(suspended)
}
