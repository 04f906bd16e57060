//! The pass over a function's body.
//!
//! It keeps the [`Walker`]'s account of the current point up to date, and offers each statement,
//! expression and call to the methods that look for sites. A method that changes that account for
//! a part of the code restores it afterwards.

use syn::visit::{self, Visit};
use syn::{Block, Expr, ExprClosure, FnArg, Signature, Stmt};

use super::fact::{Fact, LoopId, Value};
use super::findings::{Findings, Mark, MarkedStatement, Position};
use super::flow::assigned_variables;
use super::header::Header;
use super::kinds::Reason;
use super::marks::{misplaced_steps, value_of};
use super::scopes::ItemSource;
use super::state::{ReadComment, Walker, allows_extra_sites};
use crate::ast::{self, address, peel, peel_groups};
use crate::call::Call;
use crate::options::Options;
use crate::vocabulary::{WRAPPERS, makes_module, stores_closure, takes_region};

/// Finds the sites inside one function. `exclusion` says why its layers are to be left alone.
pub(super) fn walk<'a>(
    signature: &'a Signature,
    body: &'a Block,
    options: &Options,
    exclusion: Option<Reason>,
    read_comment: ReadComment<'_>,
) -> Findings<'a> {
    let mut walker = Walker::new(signature, body, options, read_comment);
    let by_signature = exclusion_by_signature(signature);
    walker.exclusion = exclusion.or(by_signature);
    walker.wraps_losses = allows_extra_sites(exclusion) && by_signature != Some(Reason::Foreign);
    if options.steps.is_some() {
        let error = misplaced_steps(signature.ident.span());
        walker.found.errors.push(error);
    }
    for input in &signature.inputs {
        if let FnArg::Typed(parameter) = input {
            walker.scopes.bind_typed(parameter, Fact::default());
        }
    }
    walker.visit_block(body);
    walker.finish_loops();
    walker.suggest_trained_models(body);
    walker.found
}

impl<'a> Walker<'a, '_> {
    /// Stops wrapping layers from here on. An exclusion that outranks `reason` stays.
    fn exclude(&mut self, reason: Reason) {
        self.exclusion = self.exclusion.max(Some(reason));
    }

    fn walk_statement(&mut self, position: Position<'a>) {
        let statement = position.statement();
        self.position = Some(position);
        let outer_exclusion = self.exclusion;
        let outer_wraps_losses = self.wraps_losses;
        match self.mark_of(statement) {
            None => {}
            Some(Err(error)) => self.found.errors.push(error),
            Some(Ok(mark)) => self.enter_marked_statement(position, mark),
        }
        if let Stmt::Expr(expr, Some(_semicolon)) = statement {
            self.discarded = Some(address(peel(expr)));
        }
        self.visit_stmt(statement);
        self.exclusion = outer_exclusion;
        self.wraps_losses = outer_wraps_losses;
    }

    fn enter_marked_statement(&mut self, position: Position<'a>, mark: Mark<'a>) {
        if mark.options.skip {
            self.exclude(Reason::Skipped);
            self.wraps_losses = false;
            self.forbid_round_regions();
        } else if allows_extra_sites(self.exclusion) {
            // A mark selects its statement even where the options choose other code.
            self.exclusion = None;
            if let Err(error) = self.apply_mark(&mark, position.statement()) {
                self.found.errors.push(error);
            }
        }
        self.found.marks.push(MarkedStatement { position, mark });
    }

    /// Runs `walk_part` on code that a `#[cfg]` among `attributes` may remove.
    fn under_attributes(
        &mut self,
        attributes: &[syn::Attribute],
        walk_part: impl FnOnce(&mut Self),
    ) {
        let was_conditional = self.is_conditional;
        self.is_conditional |= ast::is_conditional(attributes);
        walk_part(self);
        self.is_conditional = was_conditional;
    }

    /// Walks `expr` without wrapping its layers, so that each loop in it is listed with `reason`.
    fn walk_excluded(&mut self, reason: Reason, expr: &'a Expr) {
        let outer_exclusion = self.exclusion;
        self.exclude(reason);
        visit::visit_expr(self, expr);
        self.exclusion = outer_exclusion;
    }

    fn walk_loop(&mut self, header: Header<'a>) {
        // The iterable and a fold's first value are evaluated once, so they lie outside the loop.
        let mut item_sources = Vec::new();
        if let Some(iteration) = header.iteration {
            self.visit_expr(iteration.iterable);
        }
        if let Some(accumulator) = header.accumulator {
            self.visit_expr(accumulator.initial);
        }
        if let Some(iteration) = header.iteration {
            item_sources = self
                .scopes
                .item_sources(iteration.pattern, iteration.iterable);
        }
        let initial = header.accumulator.map(|one| self.scopes.fact(one.initial));

        let id = self.open_loop(header);
        let outer_position = self.position;
        let was_in_region = self.is_in_region;
        self.is_in_region = false;
        let scope = self.scopes.enter();

        self.redeclare_assigned_variables(id, header.repeated);
        if let Some(accumulator) = header.accumulator
            && let Some(initial) = initial
        {
            // The accumulator is the same kind of value as its first one, but has its own name.
            let fact = Fact {
                depth: initial.depth,
                origin: initial.origin,
                ..Fact::of(initial.value)
            };
            self.scopes.bind(accumulator.pattern, fact);
        }
        for source in item_sources {
            self.bind_item(id, source);
        }

        if let Expr::While(while_loop) = header.expr {
            // The turn is declared in the body, so the condition cannot use it.
            let outer_first_in_reach = self.first_loop_in_reach;
            self.first_loop_in_reach = id + 1;
            self.visit_expr(&while_loop.cond);
            self.first_loop_in_reach = outer_first_in_reach;
        }
        self.position = None;
        match header.block {
            Some(block) => self.visit_block(block),
            None => self.visit_expr(header.repeated),
        }

        self.scopes.leave(scope);
        self.scopes.open_loops.pop();
        self.position = outer_position;
        self.is_in_region = was_in_region;
    }

    /// Records that the outer variables which the loop assigns change with its rounds. That is how
    /// `layers[index]` is known to be another layer each time in a `while` loop.
    fn redeclare_assigned_variables(&mut self, id: LoopId, repeated: &Expr) {
        for name in assigned_variables(repeated) {
            if let Some(mut fact) = self.scopes.lookup(name).cloned() {
                fact.changes_in = Some(id);
                self.scopes.declare(name, fact);
            }
        }
    }

    /// Declares the variables that get another item of `source` in each round of the loop `id`.
    fn bind_item(&mut self, id: LoopId, source: ItemSource<'_>) {
        let container = source.container;
        let is_index =
            container.name.is_none() && matches!(container.value, Value::Other | Value::Number);
        let mut item = container.element(Some(id));
        item.depth = self.scopes.open_loops.len();
        // An item of a range changes with the rounds, but it cannot be a layer.
        if is_index {
            item.container = None;
            item.element_in = None;
        }
        self.scopes.bind(source.pattern, item);
    }

    fn walk_call(&mut self, call: &Call<'a>) {
        let is_checkpointed_by_hand =
            call.receiver.is_none() && matches!(&*call.name, "checkpoint" | "reentrant");
        if is_checkpointed_by_hand {
            self.note_reason(Reason::AlreadyWrapped);
            self.forbid_round_regions();
            self.walk_excluded(Reason::AlreadyWrapped, call.expr);
            return;
        }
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
            match peel_groups(argument) {
                Expr::Closure(closure) => self.walk_closure_argument(call, closure),
                _ => self.visit_expr(argument),
            }
        }
    }

    fn walk_closure_argument(&mut self, call: &Call<'a>, closure: &'a ExprClosure) {
        let outer_handles_tensors = self.handles_tensors;
        let first_parameter = if makes_module(&call.name) {
            self.handles_tensors = true;
            Fact::of(Value::Tensor)
        } else {
            // The closure most likely gets what is in the receiver, as it does in
            // `self.norm.as_ref().map(|norm| ...)`.
            self.fact_of_receiver(call)
        };
        self.walk_closure(closure, first_parameter, stores_closure(&call.name));
        self.handles_tensors = outer_handles_tensors;
    }

    fn walk_closure(
        &mut self,
        closure: &'a ExprClosure,
        first_parameter: Fact,
        may_be_stored: bool,
    ) {
        let outer_position = self.position;
        let outer_exclusion = self.exclusion;
        let outer_first_running = self.first_running_loop;
        let outer_first_in_reach = self.first_loop_in_reach;

        self.position = None;
        if may_be_stored {
            self.first_running_loop = self.loops.len();
            // A closure that outlives its round cannot borrow the round's turn. It needs `move`.
            if closure.capture.is_none() {
                self.first_loop_in_reach = self.loops.len();
            }
        }
        if closure.asyncness.is_some() && self.exclusion.is_none() {
            self.exclusion = Some(Reason::Async);
        }

        let scope = self.scopes.enter();
        let mut parameters = closure.inputs.iter();
        if let Some(first) = parameters.next() {
            self.scopes.bind(first, first_parameter);
        }
        for parameter in parameters {
            self.scopes.bind(parameter, Fact::default());
        }
        self.visit_expr(&closure.body);
        self.scopes.leave(scope);

        self.position = outer_position;
        self.exclusion = outer_exclusion;
        self.first_running_loop = outer_first_running;
        self.first_loop_in_reach = outer_first_in_reach;
    }

    /// Walks the expressions inside `expr`, each with the variables that are in scope for it.
    fn walk_parts(&mut self, expr: &'a Expr) {
        if let Some(header) = Header::of(expr, &self.scopes) {
            self.walk_loop(header);
            return;
        }
        if let Some(call) = Call::of(expr) {
            self.walk_call(&call);
            return;
        }
        match expr {
            Expr::Async(_) => self.walk_excluded(Reason::Async, expr),
            Expr::Closure(closure) => {
                // A closure that is no call's argument may be kept in a variable or returned.
                let may_be_stored = true;
                self.walk_closure(closure, Fact::default(), may_be_stored);
            }
            Expr::Let(test) => {
                self.visit_expr(&test.expr);
                self.scopes.bind_to(&test.pat, &test.expr);
            }
            Expr::If(branches) => {
                let scope = self.scopes.enter();
                self.visit_expr(&branches.cond);
                self.visit_block(&branches.then_branch);
                self.scopes.leave(scope);
                if let Some((_, else_branch)) = &branches.else_branch {
                    self.visit_expr(else_branch);
                }
            }
            Expr::Match(choice) => {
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

    /// The innermost loop, if `block` is its body.
    fn loop_with_body(&self, block: &Block) -> Option<LoopId> {
        let id = self.scopes.innermost_loop()?;
        let body = self.loops[id].header.body()?;
        std::ptr::eq(body, block).then_some(id)
    }
}

impl<'a> Visit<'a> for Walker<'a, '_> {
    /// Skips an item inside the body, since each function is surveyed by itself.
    fn visit_item(&mut self, _: &'a syn::Item) {}

    fn visit_block(&mut self, block: &'a Block) {
        let scope = self.scopes.enter();
        let outer_position = self.position;
        let outer_exclusion = self.exclusion;
        let outer_wraps_losses = self.wraps_losses;

        let owner = self.loop_with_body(block);
        for (index, statement) in block.stmts.iter().enumerate() {
            if let Some(id) = owner {
                self.loops[id].statement_scopes.push(self.scopes.enter());
            }
            self.under_attributes(ast::statement_attributes(statement), |walker| {
                walker.walk_statement(Position { block, index });
            });
            // The region of a `round!` or a `whole!` lasts until the end of the block.
            if matches!(statement, Stmt::Macro(call) if ast::last_name(&call.mac.path) == "round") {
                self.exclude(Reason::AlreadyWrapped);
            }
            if begins_region_by_hand(statement) {
                self.wraps_losses = false;
            }
        }

        self.scopes.leave(scope);
        self.position = outer_position;
        self.exclusion = outer_exclusion;
        self.wraps_losses = outer_wraps_losses;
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

        let was_in_region = self.is_in_region;
        let outer_wraps_losses = self.wraps_losses;
        if self.region_exprs.contains(&address(expr)) {
            self.is_in_region = true;
        }
        if is_wrapped_by_hand(expr) {
            self.wraps_losses = false;
        }
        self.note_tensor_work(expr);
        self.walk_parts(expr);
        self.is_in_region = was_in_region;
        self.wraps_losses = outer_wraps_losses;
    }

    fn visit_macro(&mut self, call: &'a syn::Macro) {
        if WRAPPERS.contains(&ast::last_name(&call.path).as_str()) {
            self.note_reason(Reason::AlreadyWrapped);
            self.forbid_round_regions();
        }
    }
}

/// Whether `expr` gives a closure to the runtime, as in `tiled_sum(1, [x], |[x]| ...)`.
fn is_wrapped_by_hand(expr: &Expr) -> bool {
    matches!(expr, Expr::Call(call) if takes_region(&ast::function_name(call)))
}

/// Whether `statement` is a `round!` or a `whole!` that the user imported and wrote.
fn begins_region_by_hand(statement: &Stmt) -> bool {
    let call = if let Stmt::Macro(statement) = statement {
        &statement.mac
    } else if let Some(Expr::Macro(value)) = value_of(statement) {
        &value.mac
    } else {
        return false;
    };
    matches!(&*ast::last_name(&call.path), "round" | "whole")
        && ast::generated_name(&call.path).is_none()
}

/// Why a function's layers cannot be wrapped, if its signature shows a reason.
fn exclusion_by_signature(signature: &Signature) -> Option<Reason> {
    if has_generic_tensor(signature) {
        Some(Reason::Foreign)
    } else if signature.asyncness.is_some() {
        Some(Reason::Async)
    } else {
        None
    }
}

/// Whether `signature` names a `Tensor<..>`. That is burn's, since tch's has no type parameters.
fn has_generic_tensor(signature: &Signature) -> bool {
    struct Search {
        found: bool,
    }
    impl Visit<'_> for Search {
        fn visit_path_segment(&mut self, segment: &syn::PathSegment) {
            self.found |= segment.ident == "Tensor" && !segment.arguments.is_none();
            visit::visit_path_segment(self, segment);
        }
    }
    let mut search = Search { found: false };
    search.visit_signature(signature);
    search.found
}
