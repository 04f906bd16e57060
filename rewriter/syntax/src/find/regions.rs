//! Decides which calls are calls of layers, and which site each belongs to.

use syn::Expr;

use super::fact::{Fact, LoopId, Value};
use super::findings::{Fold, Form, Region, Site};
use super::header::{is_parallel, iterator_use};
use super::kinds::{Kind, Reason};
use super::state::Walker;
use crate::ast::{address, is_compound_assignment, is_self, last_name, peel, variable};
use crate::call::{Call, can_end_region, spine};
use crate::names::fits_any;
use crate::vocabulary::{is_fold, is_product, is_tensor_method};

/// A call that is to be wrapped.
struct LayerCall<'a> {
    call: Call<'a>,
    callee: Callee,
    /// The label for its site.
    label: String,
}

/// What a [`LayerCall`] calls, which decides the kind of its site.
#[derive(Clone, Copy)]
enum Callee {
    /// Another layer in each round of this loop, or any layer if the loop is marked.
    LayerOfLoop(LoopId),
    /// One fixed element of a container, such as `self.layers[0]`.
    Element,
    /// A field that `modules` names.
    Module,
}

impl<'a> Walker<'a, '_> {
    /// Wraps the layer calls on the [`spine`] of `expr`.
    ///
    /// The walk meets outer expressions first, so `expr` is the widest region that those calls
    /// can have.
    pub(super) fn find_regions(&mut self, expr: &'a Expr) {
        if !can_end_region(expr) || self.examined.contains(&address(expr)) {
            return;
        }
        let nodes = spine(expr);
        self.note_examined(&nodes);
        if self.exclusion.is_some() {
            return;
        }
        let mut layer_calls = Vec::new();
        for call in nodes.into_iter().filter_map(Call::of) {
            self.note_building(&call);
            self.find_fold(&call);
            layer_calls.extend(self.select_call(call));
        }

        let is_one_region = self.wrap_spine(expr, &layer_calls);
        let includes_write = !self.options.is_reentrant()
            && matches!(&layer_calls[..], [only] if overwrites_input(expr, &only.call));
        for LayerCall {
            call,
            callee,
            label,
        } in layer_calls
        {
            let (kind, options) = match callee {
                Callee::LayerOfLoop(_) | Callee::Element if is_one_region => continue,
                Callee::LayerOfLoop(id) => {
                    self.add_region(id, id, Region::Call(call.expr), &label);
                    continue;
                }
                Callee::Element => (Kind::Call, self.options.without_counting()),
                Callee::Module => (Kind::Module, self.options.clone()),
            };
            let region = if includes_write { expr } else { call.expr };
            self.found.sites.push(Site {
                kind,
                label,
                anchor: call.anchor,
                options,
                form: Form::Call(region),
            });
        }
    }

    /// Makes all of `expr` one region of the innermost loop whose layer it calls, so that the
    /// region takes in a chain or a residual sum. Returns whether it did.
    fn wrap_spine(&mut self, expr: &'a Expr, layer_calls: &[LayerCall<'a>]) -> bool {
        let calls_in_loops = layer_calls.iter().filter_map(|one| match one.callee {
            Callee::LayerOfLoop(id) => Some((id, &one.label)),
            Callee::Element | Callee::Module => None,
        });
        let Some((id, label)) = calls_in_loops.max_by_key(|(id, _)| *id) else {
            return false;
        };
        // The reentrant scheme can run only the call itself again.
        if self.loops[id].options.is_reentrant() {
            return false;
        }
        self.add_region(id, id, Region::Call(expr), label);
        true
    }

    /// Decides whether `call` is to be wrapped. If it calls a layer and is not, this notes why.
    fn select_call(&mut self, call: Call<'a>) -> Option<LayerCall<'a>> {
        // The call's name is the best evidence of a layer, then its shape, and then a weight.
        let mut layer = self.layer_by_name(&call);
        let is_named_like_layer_call = layer.is_some();
        if layer.as_ref().is_none_or(|layer| layer.container.is_none()) {
            layer = self.layer_by_shape(&call).or(layer);
        }
        let module = self.selected_module(&call, layer.as_ref());
        if layer.is_none() {
            layer = self.weight_of(&call);
        }

        // In a marked loop the layer need not change from round to round.
        let mut marked_loop = None;
        if let Some(id) = self.scopes.innermost_loop()
            && self.loops[id].is_marked
            && (layer.is_some() || self.feeds_itself(id, &call))
        {
            marked_loop = Some(id);
        }

        let layer = layer.unwrap_or_default();
        let is_element = layer.container.is_some();
        let label = layer.container.or(layer.name).unwrap_or_default();
        let (callee, label) = if let Some(id) = marked_loop.or(layer.element_in) {
            if marked_loop.is_none() && !self.options.wraps_loops() {
                self.loops[id].note_reason(Reason::NotSelected);
                (Callee::Module, module?)
            } else if self.try_use_turn(id) {
                (Callee::LayerOfLoop(id), label)
            } else {
                return None;
            }
        } else if let Some(field) = module {
            (Callee::Module, field)
        } else if is_element && self.options.wraps_loops() {
            (Callee::Element, label)
        } else {
            if is_named_like_layer_call {
                self.note_reason(Reason::SameModel);
                self.suggest_field(&call);
                self.suggest_steps(&call);
            }
            return None;
        };
        Some(LayerCall {
            call,
            callee,
            label,
        })
    }

    /// The layer of a call such as `layer.forward(&x)` or `x.apply(layer)`. Other libraries use
    /// those names too, so the call must also have something to do with tensors.
    fn layer_by_name(&mut self, call: &Call<'a>) -> Option<Fact> {
        let layer = self.scopes.fact(call.named_layer()?);
        let is_used = self.is_used(call.expr);
        if !call.is_apply() {
            let is_layer_call = is_used || self.handles_tensors || self.takes_tensor(call);
            return is_layer_call.then_some(layer);
        }
        // Only tensors have `apply_t`, `apply_opt` and `apply_opt_t`.
        if call.name != "apply" {
            return Some(layer);
        }
        // In `layer.apply(&x)`, the argument is the input and not the layer.
        if layer.value == Value::Tensor {
            return None;
        }
        let input = self.fact_of_receiver(call).value;
        let is_on_tensor = input == Value::Tensor
            || (input == Value::Unknown && is_used && self.is_about_tensors());
        if !is_on_tensor {
            self.note_reason(Reason::NotATensor);
            return None;
        }
        Some(layer)
    }

    /// The layer of a call with any name, such as `layer.step(&x)`, `layer(&x)` or
    /// `self.run(layer, &x)`.
    fn layer_by_shape(&mut self, call: &Call<'a>) -> Option<Fact> {
        let is_on_tensor = call.is_apply() && call.name != "apply";
        if call.arguments.is_empty() || is_on_tensor || !call.may_call_layer() {
            return None;
        }
        let callee = match call.expr {
            Expr::Call(function) => self.scopes.fact(&function.func),
            _ => self.scopes.fact(call.receiver?),
        };

        let calls_element = callee.container.is_some();
        let is_helper = call.receiver.is_none_or(is_self);
        let layer = if calls_element {
            callee
        } else if is_helper && !self.scopes.open_loops.is_empty() {
            self.layer_of_helper(call)?
        } else {
            if let Some(id) = self.scopes.innermost_loop()
                && self.feeds_itself(id, call)
            {
                self.note_reason(Reason::SameModel);
                self.suggest_steps(call);
            }
            return None;
        };
        if layer.value == Value::Tensor || layer.is_iterator {
            return None;
        }

        // An element of a container may as well be data. It counts as a layer if its name says
        // so, or if the call's result is its own input in the next round.
        let looks_like_layer = calls_element
            && self.is_used(call.expr)
            && layer.is_named_like_layers()
            && self.takes_tensor(call);
        if looks_like_layer
            || layer
                .element_in
                .is_some_and(|id| self.feeds_itself(id, call))
        {
            return Some(layer);
        }
        self.found.has_lookalike = true;
        None
    }

    /// The layer that `self.run(layer, &x)` is given, or that `self.run_layer(index, &x)` picks.
    fn layer_of_helper(&self, call: &Call<'a>) -> Option<Fact> {
        let mut index_changes_in = None;
        for argument in call.arguments {
            let fact = self.scopes.fact(argument);
            if fact.element_in.is_some() && fact.is_named_like_layers() {
                return Some(fact);
            }
            if matches!(fact.value, Value::Other | Value::Number) {
                index_changes_in = index_changes_in.max(fact.changes_in);
            }
        }
        let picks_layer = call.name.ends_with("layer") || call.name.ends_with("block");
        if picks_layer && index_changes_in.is_some() {
            return Some(Fact::default().element(index_changes_in));
        }
        None
    }

    /// The field that `call` calls, if `modules` names it. Any called field is also recorded, so
    /// that the error for a misspelled name can list the right ones.
    fn selected_module(&mut self, call: &Call<'a>, layer: Option<&Fact>) -> Option<String> {
        if self.options.modules.is_empty() {
            return None;
        }
        let field = match layer {
            Some(layer) => layer.name.clone()?,
            None => self.field_called_with_tensor(call)?,
        };
        self.found.called_fields.insert(field.clone());
        fits_any(&self.options.modules, &field).then_some(field)
    }

    /// The name `attention` in a call such as `self.attention.attend(&x)`.
    fn field_called_with_tensor(&self, call: &Call<'a>) -> Option<String> {
        if !call.may_call_layer() {
            return None;
        }
        let receiver = self.scopes.fact(call.receiver?);
        if receiver.value != Value::Tensor && self.is_used(call.expr) && self.takes_tensor(call) {
            receiver.name
        } else {
            None
        }
    }

    /// Whether an argument of `call` is known to be a tensor.
    fn takes_tensor(&self, call: &Call<'a>) -> bool {
        let mut arguments = call.arguments.iter();
        arguments.any(|argument| self.scopes.fact(argument).value == Value::Tensor)
    }

    pub(super) fn may_be_tensor(&self, argument: &Expr) -> bool {
        // A `Tensor` is not `Copy`, so an argument such as `*a` or `a[i]` cannot be one.
        let is_copied = match argument {
            Expr::Unary(unary) => matches!(unary.op, syn::UnOp::Deref(_)),
            Expr::Index(_) => true,
            _ => false,
        };
        match self.scopes.fact(argument).value {
            Value::Tensor => true,
            Value::Unknown => self.handles_tensors && !is_copied,
            _ => false,
        }
    }

    /// Whether the result of `call` is one of its own arguments in the next round of the loop
    /// `id`, as in `x = layer.step(&x)`.
    pub(super) fn feeds_itself(&self, id: LoopId, call: &Call<'a>) -> bool {
        call.may_call_layer()
            && call
                .arguments
                .iter()
                .any(|input| self.is_result_of_last_round(id, call, input))
    }

    fn is_result_of_last_round(&self, id: LoopId, call: &Call<'a>, input: &Expr) -> bool {
        self.may_be_tensor(input) && self.loops[id].flows().reaches(call.expr, input)
    }

    /// The weight in `x = x.matmul(weight).relu()`, which stands for a layer.
    fn weight_of(&self, call: &Call<'a>) -> Option<Fact> {
        if !is_product(&call.name) || self.options.is_reentrant() {
            return None;
        }
        let mut facts = call.operands().map(|operand| self.scopes.fact(operand));
        let weight = facts.find(|fact| fact.element_in.is_some() && fact.container.is_some())?;
        let id = weight.element_in?;
        let feeds_itself = call
            .operands()
            .any(|input| self.is_result_of_last_round(id, call, input));
        feeds_itself.then_some(weight)
    }

    /// Makes a site of `layers.iter().fold(x, step)`, where `step` is the name of a function. The
    /// finder cannot see that function's body, so it judges by the first value and the items.
    fn find_fold(&mut self, call: &Call<'a>) {
        let Expr::MethodCall(fold) = call.expr else {
            return;
        };
        if !is_fold(&call.name) || fold.args.len() != 2 {
            return;
        }
        let initial = &fold.args[0];
        let step = &fold.args[1];
        let Expr::Path(function) = step else {
            return;
        };
        let may_be_wrapped = matches!(*fold.receiver, Expr::Macro(_));
        if may_be_wrapped || is_parallel(fold) || is_tensor_method(&last_name(&function.path)) {
            return;
        }
        if !self.options.wraps_loops() || self.options.is_reentrant() {
            return;
        }
        let items = self.scopes.fact(&fold.receiver);
        let runs_layers = if self.scopes.fact(initial).value == Value::Tensor {
            items.value == Value::Unknown
        } else {
            self.may_be_tensor(initial) && items.is_named_like_layers()
        };
        if runs_layers {
            self.found.sites.push(Site {
                kind: Kind::Loop,
                label: items.name.unwrap_or_default(),
                anchor: call.anchor,
                options: self.options.clone(),
                form: Form::Fold(Fold {
                    expr: call.expr,
                    iterable: &fold.receiver,
                    iterator_use: iterator_use(fold),
                    step,
                }),
            });
        }
    }
}

/// Whether `expr` writes to an input of `call`, as `x += layer.forward(&x)` does. Replay needs the
/// old `x`, which only a region that sees the write can keep.
fn overwrites_input(expr: &Expr, call: &Call<'_>) -> bool {
    if let Expr::Binary(update) = expr
        && is_compound_assignment(&update.op)
        && let Some(target) = variable(peel(&update.left))
    {
        return call
            .operands()
            .any(|input| variable(peel(input)) == Some(target));
    }
    false
}
