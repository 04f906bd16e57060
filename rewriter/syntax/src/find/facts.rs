//! What can be told about an expression without its type.

use std::collections::HashMap;

use syn::ext::IdentExt;
use syn::{Expr, ExprCall, ExprMethodCall, Ident, Member, Pat, Stmt, Type};

use crate::ast::{self, bindings, mentions, peel_groups, sole_operand, variable};
use crate::vocabulary as words;

/// A loop, numbered in the order met: of two that are both open, the inner has the higher number.
pub(super) type LoopId = usize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Value {
    #[default]
    Unknown,
    /// A tensor, or a container of tensors.
    Tensor,
    Sequential,
    /// An `nn::Path`, from which layers are made.
    VariablePath,
    /// Known to be none of those.
    Other,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Fact {
    pub(super) value: Value,
    /// The field or variable that it is, or is an element of.
    pub(super) name: Option<String>,
    /// The container that it is an element of, or part of an element of.
    pub(super) container: Option<String>,
    /// The loop in each round of which it is another element.
    pub(super) element_in: Option<LoopId>,
    /// The loop with whose rounds its value changes, as an index does.
    pub(super) changes_in: Option<LoopId>,
    pub(super) is_iterator: bool,
    /// How many loops were open where it was made.
    pub(super) depth: usize,
}

impl Fact {
    pub(super) fn of(value: Value) -> Self {
        Self {
            value,
            ..Self::default()
        }
    }

    fn numbers() -> Self {
        Self {
            is_iterator: true,
            ..Self::of(Value::Other)
        }
    }

    pub(super) fn is_named_like_layers(&self) -> bool {
        let mut names = self.container.iter().chain(&self.name);
        names.any(|name| words::suggests_layers(name))
    }

    /// One of this container's elements.
    pub(super) fn element(self, varies_in: Option<LoopId>) -> Self {
        Self {
            container: Some(self.name.clone().unwrap_or_default()),
            element_in: self.element_in.max(varies_in),
            changes_in: self.changes_in.max(varies_in),
            is_iterator: false,
            value: match self.value {
                Value::Other if !self.is_iterator => Value::Unknown,
                value => value,
            },
            ..self
        }
    }

    fn field(self, member: &Member) -> Self {
        Self {
            value: match self.value {
                Value::Tensor => Value::Tensor,
                _ => Value::Unknown,
            },
            name: match member {
                Member::Named(name) => Some(name.unraw().to_string()),
                Member::Unnamed(_) => self.name,
            },
            is_iterator: false,
            ..self
        }
    }
}

/// The variables in scope, and the loops that are open.
#[derive(Default)]
pub(super) struct Scopes {
    facts: HashMap<Ident, Vec<Fact>>,
    declared: Vec<Ident>,
    pub(super) open_loops: Vec<LoopId>,
}

impl Scopes {
    /// Returns what [`Scopes::leave`] takes.
    pub(super) fn enter(&self) -> usize {
        self.declared.len()
    }

    pub(super) fn leave(&mut self, entered: usize) {
        for name in self.declared.drain(entered..) {
            self.facts.get_mut(&name).and_then(Vec::pop);
        }
    }

    pub(super) fn declare(&mut self, name: &Ident, fact: Fact) {
        self.facts.entry(name.clone()).or_default().push(fact);
        self.declared.push(name.clone());
    }

    pub(super) fn lookup(&self, name: &Ident) -> Option<&Fact> {
        self.facts.get(name)?.last()
    }

    /// Declares the variables of a pattern that takes apart something of which `fact` holds.
    pub(super) fn bind(&mut self, pattern: &Pat, fact: Fact) {
        match pattern {
            Pat::Type(typed) => self.bind_typed(typed, fact),
            Pat::Struct(fields) => {
                for field in &fields.fields {
                    self.bind(&field.pat, fact.clone().field(&field.member));
                }
            }
            _ => {
                let is_slice = matches!(pattern, Pat::Slice(_));
                let mut fact = if is_slice { fact.element(None) } else { fact };
                if fact.value == Value::Other && !matches!(pattern, Pat::Ident(_)) {
                    fact.value = Value::Unknown;
                }
                for name in bindings(pattern) {
                    let own_name = || Some(name.unraw().to_string());
                    let mut fact = fact.clone();
                    fact.name = fact.name.or_else(own_name);
                    self.declare(name, fact);
                }
            }
        }
    }

    pub(super) fn bind_typed(&mut self, typed: &syn::PatType, mut fact: Fact) {
        match value_of_type(&typed.ty) {
            Value::Unknown => {}
            value => fact.value = value,
        }
        self.bind(&typed.pat, fact);
    }

    /// Declares the variables of `let pattern = value`.
    pub(super) fn bind_to(&mut self, pattern: &Pat, value: &Expr) {
        let parts: Vec<_> = match (pattern, value) {
            (Pat::Tuple(patterns), Expr::Tuple(values))
                if patterns.elems.len() == values.elems.len() =>
            {
                patterns.elems.iter().zip(&values.elems).collect()
            }
            _ => vec![(pattern, value)],
        };
        let fact_of = |value| {
            let mut fact = self.fact(value);
            fact.changes_in = self.changes_in(value);
            if fact.value != Value::Sequential {
                fact.depth = self.open_loops.len();
            }
            fact
        };
        let facts: Vec<_> = parts.iter().map(|(_, value)| fact_of(value)).collect();
        for ((pattern, _), fact) in parts.into_iter().zip(facts) {
            self.bind(pattern, fact);
        }
    }

    /// The parts of a loop's pattern, each with what it takes its items from.
    pub(super) fn containers<'p>(&self, pattern: &'p Pat, iterable: &Expr) -> Vec<(&'p Pat, Fact)> {
        if let (Pat::Tuple(pair), Expr::MethodCall(call)) = (pattern, iterable)
            && let [left, right] = pair.elems.iter().collect::<Vec<_>>()[..]
        {
            let part = |pattern, iterable| self.containers(pattern, iterable);
            match (&*call.method.to_string(), call.args.first()) {
                ("zip", Some(other)) => {
                    return [part(left, &call.receiver), part(right, other)].concat();
                }
                ("enumerate", None) => {
                    return [vec![(left, Fact::numbers())], part(right, &call.receiver)].concat();
                }
                _ => {}
            }
        }
        vec![(pattern, self.fact(iterable))]
    }

    /// The innermost loop with whose rounds `expr` changes.
    fn changes_in(&self, expr: &Expr) -> Option<LoopId> {
        self.open_loops.first()?;
        let facts = ast::variables(expr)
            .into_iter()
            .filter_map(|name| self.lookup(name));
        facts.filter_map(|fact| fact.changes_in).max()
    }

    pub(super) fn fact(&self, expr: &Expr) -> Fact {
        if let Some(operand) = sole_operand(expr) {
            return self.fact(operand);
        }
        match expr {
            Expr::Path(_) => {
                let fact = variable(expr).and_then(|name| self.lookup(name));
                fact.cloned().unwrap_or_default()
            }
            Expr::Field(field) => self.fact(&field.base).field(&field.member),
            Expr::Index(index) => match peel_groups(&index.index) {
                Expr::Range(_) => self.fact(&index.expr),
                key => self.fact(&index.expr).element(self.changes_in(key)),
            },
            Expr::MethodCall(call) => self.fact_of_method(call),
            Expr::Call(call) => self.fact_of_function(call),
            Expr::Binary(binary) => Fact::of(match self.fact(&binary.left).value {
                value @ (Value::Tensor | Value::VariablePath) => value,
                _ if self.fact(&binary.right).value == Value::Tensor => Value::Tensor,
                _ => Value::Unknown,
            }),
            Expr::Block(block) => self.fact_of_block(&block.block),
            Expr::Unsafe(block) => self.fact_of_block(&block.block),
            Expr::If(branches) => {
                let then = self.fact_of_block(&branches.then_branch);
                match &branches.else_branch {
                    Some((_, other))
                        if then.value == Value::Unknown && then.element_in.is_none() =>
                    {
                        self.fact(other)
                    }
                    _ => then,
                }
            }
            Expr::Match(choice) => self.fact_of_match(choice),
            Expr::Range(_) => Fact::numbers(),
            Expr::Lit(_) | Expr::Cast(_) | Expr::Struct(_) => Fact::of(Value::Other),
            _ => Fact::default(),
        }
    }

    fn fact_of_block(&self, block: &syn::Block) -> Fact {
        match block.stmts.last() {
            Some(Stmt::Expr(tail, None)) => self.fact(tail),
            _ => Fact::default(),
        }
    }

    fn fact_of_match(&self, choice: &syn::ExprMatch) -> Fact {
        let unwraps = |arm: &syn::Arm| {
            variable(ast::peel(&arm.body)).is_some_and(|name| bindings(&arm.pat).contains(&name))
        };
        if choice.arms.iter().any(unwraps) {
            return self.fact(&choice.expr);
        }
        let mut arms = choice.arms.iter().map(|arm| self.fact(&arm.body));
        let telling = arms.find(|arm| arm.value == Value::Tensor || arm.element_in.is_some());
        telling.unwrap_or_default()
    }

    fn fact_of_method(&self, call: &ExprMethodCall) -> Fact {
        let name = call.method.to_string();
        let mut receiver = self.fact(&call.receiver);
        let argument_changes = || {
            call.args
                .iter()
                .filter_map(|key| self.changes_in(key))
                .max()
        };
        match name.as_str() {
            _ if receiver.value == Value::Sequential && name.starts_with("add") => receiver,
            "root" => Fact::of(Value::VariablePath),
            "sub" | "set_group" if receiver.value == Value::VariablePath => receiver,
            // A `Tensor` is not `Clone`.
            "clone" if receiver.value == Value::Unknown && receiver.container.is_none() => Fact {
                value: Value::Other,
                ..receiver
            },
            "zip" | "enumerate" => {
                let other = call.args.first().map(|other| self.fact(other).name);
                receiver.name = match (receiver.name, other.flatten()) {
                    (Some(name), _) if words::suggests_layers(&name) => Some(name),
                    (_, Some(other)) if words::suggests_layers(&other) => Some(other),
                    (name, other) => name.or(other),
                };
                if name == "zip" {
                    receiver.value = Value::Unknown;
                }
                receiver.is_iterator |= name == "enumerate";
                receiver
            }
            "apply" if receiver.value != Value::Tensor => Fact::of(receiver.value),
            name if words::is_forward(name) || words::is_apply(name, call.args.len()) => {
                Fact::of(Value::Tensor)
            }
            name if words::is_advancing(name) => {
                let is_outer = receiver.depth < self.open_loops.len();
                receiver.element(self.open_loops.last().copied().filter(|_| is_outer))
            }
            name if words::is_picker(name) => receiver.element(argument_changes()),
            name if words::is_accessor(name) => receiver,
            name if words::makes_iterator(name) || words::adapts_iterator(name) => {
                receiver.is_iterator |= words::makes_iterator(name);
                if name.contains("map") || receiver.value == Value::Other {
                    receiver.value = Value::Unknown;
                }
                receiver
            }
            "collect" => Fact::default(),
            "add" | "sub" | "mul" | "div" if receiver.value != Value::Tensor => Fact {
                depth: receiver.depth,
                name: receiver.name,
                ..Fact::of(receiver.value)
            },
            name if receiver.value == Value::Tensor || words::is_tensor_method(name) => {
                Fact::of(Value::Tensor)
            }
            // A getter, such as `layer.attention()` or `self.layer(i)`.
            _ if call.args.is_empty() => receiver.field(&Member::Named(call.method.clone())),
            _ if call.args.len() == 1 && words::suggests_layers(&name) => {
                let layers = receiver.field(&Member::Named(call.method.clone()));
                layers.element(argument_changes())
            }
            _ => Fact::default(),
        }
    }

    fn fact_of_function(&self, call: &ExprCall) -> Fact {
        let Expr::Path(function) = &*call.func else {
            return Fact::default();
        };
        let mut path = function
            .path
            .segments
            .iter()
            .rev()
            .map(|part| part.ident.to_string());
        let (name, owner) = (
            path.next().unwrap_or_default(),
            path.next().unwrap_or_default(),
        );
        match (owner.as_str(), name.as_str(), call.args.first()) {
            (_, "seq" | "seq_t", None) => Fact {
                depth: self.open_loops.len(),
                ..Fact::of(Value::Sequential)
            },
            ("Tensor", ..) => Fact::of(Value::Tensor),
            (_, "Some" | "Ok" | "Owned" | "Borrowed" | "take" | "replace", Some(inner))
            | ("Box" | "Rc" | "Arc", _, Some(inner)) => self.fact(inner),
            ("Self" | "Vec" | "Default", ..) => Fact::default(),
            (owner, "new" | "default", _) if owner.starts_with(char::is_uppercase) => {
                Fact::of(Value::Other)
            }
            _ => Fact::default(),
        }
    }
}

fn value_of_type(ty: &Type) -> Value {
    match ty {
        Type::Reference(inner) => value_of_type(&inner.elem),
        Type::Group(inner) => value_of_type(&inner.elem),
        _ if mentions(ty, &["Fn", "FnMut", "fn"]) => Value::Unknown,
        Type::Tuple(_) => Value::Unknown,
        _ if mentions(ty, &["Tensor"]) => Value::Tensor,
        Type::Path(path) => {
            let is_plain = path
                .path
                .segments
                .iter()
                .all(|part| part.arguments.is_none());
            match ast::last_name(&path.path).as_str() {
                "Sequential" | "SequentialT" => Value::Sequential,
                "Path" => Value::VariablePath,
                // A short name is a type parameter, and a generic type may hold anything.
                name if is_plain && name.len() > 2 && !name.contains("Tensor") => Value::Other,
                _ => Value::Unknown,
            }
        }
        _ => Value::Unknown,
    }
}
