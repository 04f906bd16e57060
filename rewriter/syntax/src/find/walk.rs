//! One pass over a function's body, which keeps track of what is in scope.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};

use syn::visit::{self, Visit};
use syn::{Block, Expr, ExprClosure, FnArg, Signature, Stmt};

use super::fact::{Fact, LoopId, Value};
use super::header::Header;
use super::loops::Loop;
use super::marks::Comments;
use super::scopes::Scopes;
use super::{Findings, Function, Position, Reason};
use crate::ast::{self, address, mentions, peel, peel_groups};
use crate::call::Call;
use crate::options::Options;
use crate::vocabulary::{makes_module, stores_closure};

pub(super) struct Walker<'a, 'r> {
    pub(super) options: &'r Options,
    pub(super) comment: Comments<'r>,
    pub(super) found: Findings<'a>,
    pub(super) scopes: Scopes,
    pub(super) loops: Vec<Loop<'a>>,
    /// The options of marked loops that the walk has yet to reach, by address.
    pub(super) marked_loops: HashMap<usize, Options>,
    /// The expressions that were searched for layer calls as part of a larger one.
    pub(super) examined: HashSet<usize>,
    /// The iterators that are run backwards.
    pub(super) reversed: HashSet<usize>,
    /// The address of the expression whose value the current statement throws away.
    discarded: usize,
    /// The current statement, unless a closure or a loop has begun since.
    pub(super) position: Option<Position<'a>>,
    /// Why nothing is wrapped here.
    pub(super) muted: Option<Reason>,
    /// The turns of loops before this one are out of reach here.
    pub(super) first_visible_turn: LoopId,
    pub(super) is_conditional: bool,
    /// Whether this is code in which a value of unknown type is likely to be a tensor.
    pub(super) handles_tensors: bool,
    body: &'a Block,
    body_names_tch: OnceCell<bool>,
}

impl<'a, 'r> Walker<'a, 'r> {
    pub(super) fn run(
        function: &Function<'a>,
        options: &'r Options,
        muted: Option<Reason>,
        comment: Comments<'r>,
    ) -> Findings<'a> {
        let signature = function.signature;
        let mut walker = Self {
            options,
            comment,
            found: Findings::default(),
            scopes: Scopes::default(),
            loops: Vec::new(),
            marked_loops: HashMap::new(),
            examined: HashSet::new(),
            reversed: HashSet::new(),
            discarded: 0,
            position: None,
            muted: muted.or_else(|| unfit(signature)),
            first_visible_turn: 0,
            is_conditional: false,
            handles_tensors: function.is_named_forward() || mentions(signature, &["Tensor"]),
            body: function.body,
            body_names_tch: OnceCell::new(),
        };
        for input in &signature.inputs {
            if let FnArg::Typed(parameter) = input {
                walker.scopes.bind_typed(parameter, Fact::default());
            }
        }
        walker.visit_block(function.body);
        walker.settle_loops();
        walker.found
    }

    /// Like `handles_tensors`, but also true of a `main` that only makes its tensors itself.
    pub(super) fn is_about_tensors(&self) -> bool {
        let names_tch = || mentions(self.body, &["Tensor", "nn", "tch"]);
        self.handles_tensors || *self.body_names_tch.get_or_init(names_tch)
    }

    /// Whether the current statement does something with the value of `call`.
    pub(super) fn is_used(&self, call: &Call<'a>) -> bool {
        self.discarded != address(call.expr)
    }

    pub(super) fn fact_of_receiver(&self, call: &Call<'a>) -> Fact {
        let fact = call.receiver.map(|receiver| self.scopes.fact(receiver));
        fact.unwrap_or_default()
    }

    /// Keeps the calls among `nodes` from being claimed again when the walk reaches them.
    pub(super) fn note_examined(&mut self, nodes: &[&'a Expr]) {
        self.examined.extend(nodes.iter().copied().map(address));
    }

    fn walk_statement(&mut self, position: Position<'a>, statement: &'a Stmt) {
        self.position = Some(position);
        let outer = self.muted;
        match self.mark_of(statement) {
            None => {}
            Some(Err(error)) => self.found.errors.push(error),
            Some(Ok(mark)) => {
                if mark.options.skip {
                    self.muted = self.muted.max(Some(Reason::Skipped));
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
        self.muted = outer;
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

    fn walk_call(&mut self, call: &Call<'a>) {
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
        self.position = None;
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
    }
}

impl<'a> Visit<'a> for Walker<'a, '_> {
    /// An item inside a body is surveyed by itself.
    fn visit_item(&mut self, _: &'a syn::Item) {}

    fn visit_block(&mut self, block: &'a Block) {
        let (scope, outer) = (self.scopes.enter(), self.position);
        for (index, statement) in block.stmts.iter().enumerate() {
            self.under_attributes(ast::statement_attributes(statement), |walker| {
                walker.walk_statement(Position { block, index }, statement);
            });
        }
        self.scopes.leave(scope);
        self.position = outer;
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
        self.find_regions(expr);
        if let Expr::MethodCall(call) = expr {
            self.note_reversal(call);
        }
        if let Some(header) = Header::of(expr, &self.scopes) {
            return self.walk_loop(header);
        }
        match (expr, Call::of(expr)) {
            (Expr::Call(_), Some(call)) if matches!(&*call.name, "checkpoint" | "reentrant") => {
                self.note(Reason::AlreadyWrapped);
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

    fn visit_macro(&mut self, call: &'a syn::Macro) {
        if matches!(&*ast::last_name(&call.path), "recompute" | "rerun") {
            self.note(Reason::AlreadyWrapped);
        }
    }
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
