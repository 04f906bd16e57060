//! Reads a function's calls, and the flow of values between them, off its syntax tree.

use std::collections::HashMap;

use syn::punctuated::Punctuated;
use syn::visit::{self, Visit};
use syn::{Block, Expr, FnArg, Member, Pat, Stmt, Token};

use super::body::{ANY_FIELD, Body, CallSite, Callee, Place, ValueId};
use super::logits::{Logits, Loss, Projection, receiver_of};
use super::words::{Words, words, words_with_bounds};
use crate::ast::{self, address, bindings, is_self, peel, variable};
use crate::call::{Call, can_end_region, spine};
use crate::find::{returned_values, value_of};
use crate::source::items::Unit;
use crate::source::job::Statement;
use crate::source::parsed::Parsed;
use crate::vocabulary;

/// Takes the values that nothing uses.
const UNUSED: ValueId = 0;

pub(super) fn read_body(
    parsed: &Parsed<'_>,
    unit: &Unit<'_>,
    line_of: &dyn Fn(usize) -> usize,
) -> Body {
    let function = unit.function;
    let mut returned = returned_values(function.body);
    for closure in function.returned_closures() {
        returned = match &*closure.body {
            Expr::Block(body) => returned_values(&body.block),
            value => vec![value],
        };
    }
    let mut reader = Reader {
        parsed,
        line_of,
        owner: unit.context.owner.clone().unwrap_or_default(),
        returned: returned.first().copied().map(address),
        body: Body::default(),
        variables: Vec::new(),
        own_fields: HashMap::new(),
        call_indices: HashMap::new(),
        statements: HashMap::new(),
        consumer: UNUSED,
        records_gradients: true,
    };
    reader.new_value();
    for input in &function.signature.inputs {
        if let FnArg::Typed(parameter) = input {
            let place = Place {
                root: words_with_bounds(&parameter.ty, &function.signature.generics),
                fields: Vec::new(),
            };
            let value = reader.new_value();
            reader.bind(&parameter.pat, &place, value, Logits::default());
        }
    }
    reader.visit_block(function.body);
    reader.body
}

struct Variable {
    name: syn::Ident,
    place: Place,
    value: ValueId,
    logits: Logits,
}

struct Reader<'p> {
    parsed: &'p Parsed<'p>,
    line_of: &'p dyn Fn(usize) -> usize,
    owner: String,
    /// The address of the expression that the function ends with.
    returned: Option<usize>,
    body: Body,
    /// Those in scope, innermost last.
    variables: Vec<Variable>,
    /// The fields of `self`, which carry values as variables do.
    own_fields: HashMap<Member, ValueId>,
    /// Each call's place in the body, by its address.
    call_indices: HashMap<usize, usize>,
    /// Each call's statement, by the call's address.
    statements: HashMap<usize, Statement>,
    /// The value that the current expression goes into.
    consumer: ValueId,
    records_gradients: bool,
}

impl Reader<'_> {
    fn new_value(&mut self) -> ValueId {
        self.body.sources.push(Vec::new());
        self.body.sources.len() - 1
    }

    fn lookup(&self, expr: &Expr) -> Option<&Variable> {
        let name = variable(expr)?;
        self.variables.iter().rfind(|known| known.name == *name)
    }

    /// The variable, or the field of `self`, that `expr` is a part of.
    fn holder(&mut self, expr: &Expr) -> Option<ValueId> {
        match peel(expr) {
            Expr::Field(field) if is_self(&field.base) => {
                let fresh = self.new_value();
                Some(*self.own_fields.entry(field.member.clone()).or_insert(fresh))
            }
            Expr::Field(field) => self.holder(&field.base),
            Expr::Index(element) => self.holder(&element.expr),
            other => self.lookup(other).map(|known| known.value),
        }
    }

    fn read_into(&mut self, consumer: ValueId, expr: &Expr) {
        let outer = std::mem::replace(&mut self.consumer, consumer);
        self.visit_expr(expr);
        self.consumer = outer;
    }

    fn bind(&mut self, pattern: &Pat, place: &Place, value: ValueId, logits: Logits) {
        let mut place = place.clone();
        match pattern {
            Pat::Type(typed) => place.root.extend(words(&typed.ty)),
            Pat::TupleStruct(_) | Pat::Struct(_) => place.fields.push(ANY_FIELD.to_owned()),
            _ => {}
        }
        for name in bindings(pattern) {
            self.variables.push(Variable {
                name: name.clone(),
                place: place.clone(),
                value,
                logits,
            });
        }
    }

    /// Reads `source`, and gives it to the variables of each of `patterns`.
    fn bind_to<'t>(&mut self, patterns: impl IntoIterator<Item = &'t Pat>, source: &Expr) {
        let value = self.new_value();
        self.read_into(value, source);
        let (place, logits) = (self.place_of(source), self.logits_of(source));
        for pattern in patterns {
            self.bind(pattern, &place, value, logits);
        }
    }

    fn place_of(&self, expr: &Expr) -> Place {
        let named = |mut root: Words| {
            if root.contains("Self") {
                root.insert(self.owner.clone());
            }
            Place {
                root,
                fields: Vec::new(),
            }
        };
        let field_of = |base: &Expr, name: String| {
            let mut place = self.place_of(base);
            place.fields.push(name);
            place
        };
        match peel(expr) {
            own if is_self(own) => named(Words::from(["Self".to_owned()])),
            Expr::Field(field) => match &field.member {
                Member::Named(name) => field_of(&field.base, name.to_string()),
                Member::Unnamed(_) => field_of(&field.base, ANY_FIELD.to_owned()),
            },
            Expr::Index(element) => self.place_of(&element.expr),
            Expr::MethodCall(call) if vocabulary::is_plumbing(&call.method.to_string()) => {
                self.place_of(&call.receiver)
            }
            Expr::MethodCall(call) => field_of(&call.receiver, call.method.to_string()),
            Expr::Call(call) if ast::is_container(call) => call
                .args
                .first()
                .map(|inner| self.place_of(inner))
                .unwrap_or_default(),
            Expr::Call(call) => named(words(&call.func)),
            Expr::Struct(literal) => named(words(&literal.path)),
            other => self
                .lookup(other)
                .map(|known| known.place.clone())
                .unwrap_or_default(),
        }
    }

    /// Follows `expr` back through reshapes, casts and variables, to the call that computed it.
    fn logits_of(&self, expr: &Expr) -> Logits {
        let expr = peel(expr);
        if let Expr::Field(field) = expr {
            return self.logits_of(&field.base);
        }
        let Some(call) = Call::of(expr) else {
            return self
                .lookup(expr)
                .map(|known| known.logits)
                .unwrap_or_default();
        };
        match call.first_operand() {
            Some(operand) if Logits::passes_through(&call.name) => {
                self.logits_of(operand).after(&call.name)
            }
            _ => Logits::of_call(self.call_indices.get(&address(expr)).copied()),
        }
    }

    fn read_call(&mut self, call: &Call<'_>) {
        let value = self.new_value();
        if !vocabulary::ends_gradient(&call.name) {
            self.body.sources[self.consumer].push(value);
        }
        if matches!(&*call.name, "push" | "push_back" | "insert" | "extend")
            && let Some(container) = call.receiver.and_then(|receiver| self.holder(receiver))
        {
            self.body.sources[container].push(value);
        }
        self.read_operands(call, value);
        self.body.operators += usize::from(!vocabulary::saves_nothing(&call.name));

        let site = self.call_site(call, value);
        self.call_indices
            .insert(address(call.expr), self.body.calls.len());
        self.body.calls.push(site);
        if let Some(logits) = call.first_operand()
            && vocabulary::is_cross_entropy(&call.name)
            && self.records_gradients
        {
            let start = self.parsed.range(call.expr).start;
            let loss = Loss::of(
                self.parsed,
                call,
                (self.line_of)(start),
                self.logits_of(logits),
            );
            self.body.losses.extend(loss);
        }
    }

    fn read_operands(&mut self, call: &Call<'_>, value: ValueId) {
        match (call.receiver, call.expr) {
            (Some(receiver), _) => self.read_into(value, receiver),
            (None, Expr::Call(function)) => self.read_into(value, &function.func),
            (None, _) => {}
        }
        let recorded = self.records_gradients;
        self.records_gradients &= call.name != "no_grad";
        for argument in call.arguments {
            let scope = self.variables.len();
            // As in `self.layers.iter().fold(x, |x, layer| ...)`.
            if let (Expr::Closure(closure), Some(receiver)) = (argument, call.receiver) {
                let place = self.place_of(receiver);
                for parameter in &closure.inputs {
                    self.bind(parameter, &place, value, Logits::default());
                }
            }
            self.read_into(value, argument);
            self.variables.truncate(scope);
        }
        self.records_gradients = recorded && call.name != "no_grad_guard";
    }

    fn call_site(&self, call: &Call<'_>, value: ValueId) -> CallSite {
        let closure = self.called_closure(call);
        let callee = match closure.or(call.named_layer()).or(call.receiver) {
            Some(receiver) => Callee::Method(self.place_of(receiver)),
            None => Callee::Function(self.type_in_path(call.expr)),
        };
        let name = match &*call.name {
            _ if closure.is_some() => "forward",
            "apply" | "apply_opt" if call.is_apply() => "forward",
            _ if call.is_apply() => "forward_t",
            name => name,
        };
        CallSite {
            name: name.to_owned(),
            callee,
            is_layer: self.runs_model(call),
            records_gradients: self.records_gradients,
            statement: self.statements.get(&address(call.expr)).copied(),
            projection: Projection::of(self.parsed, call, self.line_of),
            receiver: receiver_of(self.parsed, call),
            value,
        }
    }

    fn runs_model(&self, call: &Call<'_>) -> bool {
        call.runs_model() || self.called_closure(call).is_some()
    }

    /// The variable in `model(&x)`, if it holds a closure that other code has made.
    fn called_closure<'a>(&self, call: &Call<'a>) -> Option<&'a Expr> {
        let Expr::Call(function) = call.expr else {
            return None;
        };
        let closure = self.lookup(&function.func)?;
        (!closure.place.root.is_empty()).then_some(&function.func)
    }

    /// The `Encoder` of `Encoder::new(..)`.
    fn type_in_path(&self, call: &Expr) -> Option<String> {
        let Expr::Call(syn::ExprCall { func, .. }) = call else {
            return None;
        };
        let Expr::Path(function) = &**func else {
            return None;
        };
        let owner = function.path.segments.iter().nth_back(1)?.ident.to_string();
        if owner == "Self" {
            return Some(self.owner.clone());
        }
        owner.starts_with(char::is_uppercase).then_some(owner)
    }

    fn read_assignment(&mut self, target: &Expr, source: &Expr) {
        let value = self.holder(target).unwrap_or(UNUSED);
        self.read_into(value, source);
    }

    fn note_statement(&mut self, statement: &Stmt) {
        let Some(value) = value_of(statement) else {
            return;
        };
        let Some(region) = spine(value).into_iter().find(|node| can_end_region(node)) else {
            return;
        };
        let mut calls = ImmediateCalls(Vec::new());
        calls.visit_expr(region);
        // A node's range costs a walk over all of it.
        if calls.0.iter().any(|call| self.runs_model(call)) {
            let start = Statement::at(self.parsed.range(value).start, self.line_of);
            for call in calls.0 {
                self.statements.insert(address(call.expr), start);
            }
        }
    }

    fn read_parts(&mut self, expr: &Expr) {
        match expr {
            Expr::Assign(assign) => self.read_assignment(&assign.left, &assign.right),
            Expr::Binary(update) if ast::is_compound_assignment(&update.op) => {
                self.read_assignment(&update.left, &update.right);
            }
            Expr::Let(test) => self.bind_to([&*test.pat], &test.expr),
            Expr::ForLoop(each) => {
                self.bind_to([&*each.pat], &each.expr);
                self.visit_block(&each.body);
            }
            Expr::Match(choice) => {
                self.bind_to(choice.arms.iter().map(|arm| &arm.pat), &choice.expr);
                for arm in &choice.arms {
                    self.visit_expr(&arm.body);
                }
            }
            Expr::Path(_) | Expr::Field(_) => match self.holder(expr) {
                Some(value) => self.body.sources[self.consumer].push(value),
                None => visit::visit_expr(self, expr),
            },
            Expr::Binary(binary) => {
                let is_product = matches!(binary.op, syn::BinOp::Mul(_) | syn::BinOp::Div(_));
                self.body.operators += usize::from(is_product);
                visit::visit_expr(self, expr);
            }
            _ => visit::visit_expr(self, expr),
        }
    }
}

impl Visit<'_> for Reader<'_> {
    /// An item inside a body has an outline of its own.
    fn visit_item(&mut self, _: &syn::Item) {}

    fn visit_block(&mut self, block: &Block) {
        let (scope, recorded) = (self.variables.len(), self.records_gradients);
        for statement in &block.stmts {
            self.note_statement(statement);
            match statement {
                Stmt::Local(syn::Local {
                    pat,
                    init: Some(init),
                    ..
                }) => {
                    self.bind_to([pat], &init.expr);
                }
                Stmt::Local(local) => {
                    let value = self.new_value();
                    self.bind(&local.pat, &Place::default(), value, Logits::default());
                }
                Stmt::Expr(expr, Some(_)) => self.read_into(UNUSED, expr),
                _ => self.visit_stmt(statement),
            }
        }
        self.variables.truncate(scope);
        self.records_gradients = recorded;
    }

    fn visit_expr(&mut self, expr: &Expr) {
        match Call::of(expr) {
            Some(call) => self.read_call(&call),
            None => self.read_parts(expr),
        }
        if self.returned == Some(address(expr)) {
            self.body.result = self.logits_of(expr);
        }
    }

    fn visit_path_segment(&mut self, segment: &syn::PathSegment) {
        self.body.words.insert(segment.ident.to_string());
        visit::visit_path_segment(self, segment);
    }

    /// Reads the items of `vec![first, second]`.
    fn visit_macro(&mut self, call: &syn::Macro) {
        if ast::last_name(&call.path) == "vec"
            && let Ok(items) = call.parse_body_with(Punctuated::<Expr, Token![,]>::parse_terminated)
        {
            // These nodes do not outlive this call, so later ones may get their addresses.
            let tables = (self.call_indices.clone(), self.statements.clone());
            for item in &items {
                self.visit_expr(item);
            }
            (self.call_indices, self.statements) = tables;
        }
    }
}

/// The calls that run when an expression does, and not later from a closure that it stores.
struct ImmediateCalls<'a>(Vec<Call<'a>>);

impl<'a> Visit<'a> for ImmediateCalls<'a> {
    fn visit_expr(&mut self, expr: &'a Expr) {
        let call = Call::of(expr);
        if call
            .as_ref()
            .is_none_or(|call| !vocabulary::stores_closure(&call.name))
        {
            self.0.extend(call);
            visit::visit_expr(self, expr);
        }
    }
}
