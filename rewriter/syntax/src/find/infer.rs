//! Works out the [`Fact`] of an expression from the facts of its parts and the names of its calls.

use syn::{Expr, ExprCall, ExprMethodCall, Member, Stmt};

use super::fact::{Fact, LoopId, Value};
use super::scopes::Scopes;
use crate::ast::{self, bindings, peel_groups, sole_operand, variable};
use crate::vocabulary;

impl Scopes {
    /// What is known about `expr`, given the variables that are in scope.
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
                // A slice of a container is still that container.
                Expr::Range(_) => self.fact(&index.expr),
                key => self.fact(&index.expr).element(self.changes_in(key)),
            },
            Expr::MethodCall(call) => self.fact_of_method(call),
            Expr::Call(call) => self.fact_of_function(call),
            Expr::Binary(binary) => self.fact_of_binary(binary),
            Expr::Block(block) => self.fact_of_block(&block.block),
            Expr::Unsafe(block) => self.fact_of_block(&block.block),
            Expr::If(branches) => self.fact_of_if(branches),
            Expr::Match(choice) => self.fact_of_match(choice),
            Expr::Range(_) => Fact::indices(),
            Expr::Lit(_) | Expr::Cast(_) | Expr::Struct(_) => Fact::of(Value::Other),
            _ => Fact::default(),
        }
    }

    /// Arithmetic with a tensor gives a tensor, and `path / "name"` gives a path.
    fn fact_of_binary(&self, binary: &syn::ExprBinary) -> Fact {
        let left = self.fact(&binary.left).value;
        if matches!(left, Value::Tensor | Value::VariablePath) {
            Fact::of(left)
        } else if self.fact(&binary.right).value == Value::Tensor {
            Fact::of(Value::Tensor)
        } else {
            Fact::default()
        }
    }

    /// Both branches have the same type, so the second is asked only if the first tells nothing.
    fn fact_of_if(&self, branches: &syn::ExprIf) -> Fact {
        let first = self.fact_of_block(&branches.then_branch);
        let tells_nothing = first.value == Value::Unknown && first.element_in.is_none();
        if tells_nothing && let Some((_, else_branch)) = &branches.else_branch {
            return self.fact(else_branch);
        }
        first
    }

    fn fact_of_block(&self, block: &syn::Block) -> Fact {
        match block.stmts.last() {
            Some(Stmt::Expr(tail, None)) => self.fact(tail),
            _ => Fact::default(),
        }
    }

    fn fact_of_match(&self, choice: &syn::ExprMatch) -> Fact {
        // An arm such as `Some(layer) => layer` only unwraps the matched value.
        let unwraps = |arm: &syn::Arm| {
            variable(ast::peel(&arm.body)).is_some_and(|name| bindings(&arm.pat).contains(&name))
        };
        if choice.arms.iter().any(unwraps) {
            return self.fact(&choice.expr);
        }
        for arm in &choice.arms {
            let fact = self.fact(&arm.body);
            if fact.value == Value::Tensor || fact.element_in.is_some() {
                return fact;
            }
        }
        Fact::default()
    }

    /// The order of the arms matters, because some names are in several lists of the vocabulary.
    fn fact_of_method(&self, call: &ExprMethodCall) -> Fact {
        let name = call.method.to_string();
        let mut receiver = self.fact(&call.receiver);
        match name.as_str() {
            _ if receiver.value == Value::Sequential && name.starts_with("add") => receiver,
            "root" => Fact::of(Value::VariablePath),
            "sub" | "set_group" if receiver.value == Value::VariablePath => receiver,
            // A `Tensor` is not `Clone`, so what is cloned is something else.
            "clone" if receiver.value == Value::Unknown && receiver.container.is_none() => Fact {
                value: Value::Other,
                ..receiver
            },
            "zip" | "enumerate" => {
                let other_name = call.args.first().and_then(|other| self.fact(other).name);
                receiver.name = name_of_pairs(receiver.name, other_name);
                if name == "zip" {
                    receiver.value = Value::Unknown;
                } else {
                    receiver.is_iterator = true;
                }
                receiver
            }
            // Other types have an `apply` too, so the name alone does not make a tensor.
            "apply" if receiver.value != Value::Tensor => Fact::of(receiver.value),
            name if vocabulary::is_forward(name) || vocabulary::is_apply(name, call.args.len()) => {
                Fact::of(Value::Tensor)
            }
            name if vocabulary::is_advancing(name) => {
                // `next` gives another element in each round only if the iterator outlives it.
                if receiver.depth < self.open_loops.len() {
                    receiver.element(self.innermost_loop())
                } else {
                    receiver.element(None)
                }
            }
            name if vocabulary::is_picker(name) => receiver.element(self.arguments_change_in(call)),
            name if vocabulary::is_accessor(name) => receiver,
            name if vocabulary::makes_iterator(name) || vocabulary::adapts_iterator(name) => {
                receiver.is_iterator |= vocabulary::makes_iterator(name);
                if name.contains("map") || receiver.value == Value::Other {
                    receiver.value = Value::Unknown;
                }
                receiver
            }
            "collect" => Fact::default(),
            // Numbers and builders have these methods too, and keep their kind under them.
            "add" | "sub" | "mul" | "div" if receiver.value != Value::Tensor => Fact {
                depth: receiver.depth,
                name: receiver.name,
                ..Fact::of(receiver.value)
            },
            name if receiver.value == Value::Tensor && vocabulary::describes_tensor(name) => {
                Fact::of(Value::Number)
            }
            name if receiver.value == Value::Tensor || vocabulary::is_tensor_method(name) => {
                Fact::of(Value::Tensor)
            }
            // A getter such as `layer.attention()` counts as a field.
            _ if call.args.is_empty() => receiver.field(&Member::Named(call.method.clone())),
            // A getter such as `self.layer(i)` counts as indexing a field.
            _ if call.args.len() == 1 && vocabulary::suggests_layers(&name) => {
                let layers = receiver.field(&Member::Named(call.method.clone()));
                layers.element(self.arguments_change_in(call))
            }
            _ => Fact::default(),
        }
    }

    /// The innermost loop with whose rounds an argument of `call` changes.
    fn arguments_change_in(&self, call: &ExprMethodCall) -> Option<LoopId> {
        call.args
            .iter()
            .filter_map(|argument| self.changes_in(argument))
            .max()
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
            // These only wrap or move their argument.
            (_, "Some" | "Ok" | "Owned" | "Borrowed" | "take" | "replace", Some(inner))
            | ("Box" | "Rc" | "Arc" | "RefCell" | "Mutex" | "RwLock", _, Some(inner)) => {
                self.fact(inner)
            }
            // These may make anything, while any other type's constructor makes that type.
            ("Self" | "Vec" | "Default", ..) => Fact::default(),
            (owner, "new" | "default", _) if owner.starts_with(char::is_uppercase) => {
                Fact::of(Value::Other)
            }
            _ => Fact::default(),
        }
    }
}

/// The name for two iterators that are zipped. A name that suggests layers is preferred, since it
/// may become a site's label.
fn name_of_pairs(left: Option<String>, right: Option<String>) -> Option<String> {
    if left.as_deref().is_some_and(vocabulary::suggests_layers) {
        left
    } else if right.as_deref().is_some_and(vocabulary::suggests_layers) {
        right
    } else {
        left.or(right)
    }
}
