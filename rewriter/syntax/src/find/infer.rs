//! Works out the facts of an expression from those of its parts.

use syn::{Expr, ExprCall, ExprMethodCall, Member, Stmt};

use super::fact::{Fact, Value};
use super::scopes::Scopes;
use crate::ast::{self, bindings, peel_groups, sole_operand, variable};
use crate::vocabulary as words;

impl Scopes {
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
        let argument_changes = || call.args.iter().flat_map(|key| self.changes_in(key)).max();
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
                receiver.element(self.innermost_loop().filter(|_| is_outer))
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
            name if receiver.value == Value::Tensor && words::describes_tensor(name) => {
                Fact::of(Value::Number)
            }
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
        let segments = function.path.segments.iter();
        let mut backwards = segments.rev().map(|part| part.ident.to_string());
        let name = backwards.next().unwrap_or_default();
        let owner = backwards.next().unwrap_or_default();
        match (owner.as_str(), name.as_str(), call.args.first()) {
            (_, "seq" | "seq_t", None) => Fact {
                depth: self.open_loops.len(),
                origin: Some(ast::address(call)),
                ..Fact::of(Value::Sequential)
            },
            ("Tensor", ..) => Fact::of(Value::Tensor),
            ("Vec" | "f32" | "f64" | "i64", "from" | "try_from", Some(inner))
                if self.fact(inner).value == Value::Tensor =>
            {
                Fact::of(Value::Number)
            }
            (_, "Some" | "Ok" | "Owned" | "Borrowed" | "take" | "replace", Some(inner))
            | ("Box" | "Rc" | "Arc" | "RefCell" | "Mutex" | "RwLock", _, Some(inner)) => {
                self.fact(inner)
            }
            ("Self" | "Vec" | "Default", ..) => Fact::default(),
            (owner, "new" | "default", _) if owner.starts_with(char::is_uppercase) => {
                Fact::of(Value::Other)
            }
            _ => Fact::default(),
        }
    }
}
