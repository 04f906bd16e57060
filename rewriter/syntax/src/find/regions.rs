//! Decides which calls are calls of layers, and which site each belongs to.

use syn::Expr;

use super::fact::{Fact, LoopId, Value};
use super::findings::{Fold, Form, Region, Site};
use super::header::{is_parallel, taken_by};
use super::state::Walker;
use super::verdict::{Kind, Reason};
use crate::ast::{address, is_compound_assignment, is_self, last_name, peel, variable};
use crate::call::{Call, can_end_region, spine};
use crate::names::fits_any;
use crate::vocabulary::{is_fold, is_product, is_tensor_method};

/// Why a call is to be wrapped.
enum Claim {
    /// It calls another layer in each round of this loop.
    Round(LoopId),
    /// It calls one element of a container.
    Lone,
    /// It calls a field named in `modules`.
    Module,
}

impl<'a> Walker<'a, '_> {
    /// Wraps the layer calls on the spine of `expr`, unless an expression around it did.
    pub(super) fn find_regions(&mut self, expr: &'a Expr) {
        if !can_end_region(expr) || self.examined.contains(&address(expr)) {
            return;
        }
        let nodes = spine(expr);
        self.note_examined(&nodes);
        let mut claims = Vec::new();
        for call in nodes.into_iter().filter_map(Call::of) {
            if self.muted.is_none() {
                self.note_building(&call);
                self.claim_fold(&call);
                claims.extend(self.claim(&call).map(|(claim, label)| (claim, label, call)));
            }
        }

        // One region takes in a chain or a residual sum, so that the boundary is its result.
        let rounds = claims.iter().filter_map(|(claim, label, _)| match claim {
            Claim::Round(id) => Some((*id, label.clone())),
            _ => None,
        });
        let widened = rounds
            .max_by_key(|(id, _)| *id)
            .filter(|(id, _)| !self.loops[*id].options.is_reentrant());
        if let Some((id, label)) = &widened {
            self.add_region(*id, *id, Region::Call(expr), label);
        }
        let stays_narrow = self.options.is_reentrant()
            || !matches!(&claims[..], [(_, _, call)] if overwrites_input(expr, call));
        for (claim, label, call) in claims {
            let (kind, options) = match claim {
                Claim::Round(_) | Claim::Lone if widened.is_some() => continue,
                Claim::Round(id) => {
                    self.add_region(id, id, Region::Call(call.expr), &label);
                    continue;
                }
                Claim::Lone => (Kind::Call, self.options.without_counting()),
                Claim::Module => (Kind::Module, self.options.clone()),
            };
            self.found.sites.push(Site {
                kind,
                label,
                anchor: call.anchor,
                options,
                form: Form::Call(if stays_narrow { call.expr } else { expr }),
            });
        }
    }

    /// Also gives the label of the call's site.
    fn claim(&mut self, call: &Call<'a>) -> Option<(Claim, String)> {
        let layer = match call.named_layer() {
            Some(layer) if self.is_layer_call(call, layer) => Some(self.scopes.fact(layer)),
            _ => None,
        };
        let is_named = layer.is_some();
        let layer = match layer {
            Some(element) if element.container.is_some() => Some(element),
            fixed => self.layer_by_shape(call).or(fixed),
        };
        let module = self.called_field(call, layer.as_ref());
        let layer = layer.or_else(|| self.weight_of(call));
        let marked = self.scopes.innermost_loop().filter(|id| {
            self.loops[*id].is_marked && (layer.is_some() || self.is_threaded(*id, call))
        });

        let layer = layer.unwrap_or_default();
        let is_element = layer.container.is_some();
        let label = layer.container.or(layer.name).unwrap_or_default();
        let wraps_loops = self.options.wraps_loops();
        match (marked.or(layer.element_in), module) {
            (Some(id), _) if wraps_loops || marked.is_some() => {
                self.can_see_turn(id).then_some((Claim::Round(id), label))
            }
            (Some(id), field) => {
                self.loops[id].note(Reason::NotSelected);
                Some((Claim::Module, field?))
            }
            (None, Some(field)) => Some((Claim::Module, field)),
            (None, None) if wraps_loops && is_element => Some((Claim::Lone, label)),
            (None, None) => {
                if is_named {
                    self.note(Reason::SameModel);
                    self.note_field(call);
                    self.note_steps(call);
                }
                None
            }
        }
    }

    /// Rules out a `forward` or an `apply` that has nothing to do with tensors.
    fn is_layer_call(&mut self, call: &Call<'a>, layer: &Expr) -> bool {
        let is_used = self.is_used(call);
        if !call.is_apply() {
            return is_used || self.handles_tensors || self.takes_tensor(call);
        }
        let layer = self.scopes.fact(layer);
        let input = self.fact_of_receiver(call);
        // In `layer.apply(&x)` the roles are the other way round.
        if layer.value == Value::Tensor && call.name == "apply" {
            return false;
        }
        let is_tensor = call.name != "apply"
            || input.value == Value::Tensor
            || (input.value == Value::Unknown && is_used && self.is_about_tensors());
        if !is_tensor {
            self.note(Reason::NotATensor);
        }
        is_tensor
    }

    /// The layer of a call such as `layer.step(&x)`, `layer(&x)` or `self.run(layer, &x)`.
    fn layer_by_shape(&mut self, call: &Call<'a>) -> Option<Fact> {
        let only_tensors_have_it = call.is_apply() && call.name != "apply";
        if call.arguments.is_empty() || only_tensors_have_it || !call.may_call_layer() {
            return None;
        }
        let callee = match call.expr {
            Expr::Call(function) => &*function.func,
            _ => call.receiver?,
        };

        let direct = self.scopes.fact(callee);
        let is_helper = call.receiver.is_none_or(is_self);
        let is_direct = direct.container.is_some();
        let layer = if is_direct {
            direct
        } else if is_helper && !self.scopes.open_loops.is_empty() {
            self.layer_of_helper(call)?
        } else {
            if let Some(id) = self.scopes.innermost_loop()
                && self.is_threaded(id, call)
            {
                self.note(Reason::SameModel);
                self.note_steps(call);
            }
            return None;
        };
        if layer.value == Value::Tensor || layer.is_iterator {
            return None;
        }
        let is_likely = is_direct
            && self.is_used(call)
            && layer.is_named_like_layers()
            && self.takes_tensor(call);
        let is_threaded = |id| self.is_threaded(id, call);
        let is_layer = is_likely || layer.element_in.is_some_and(is_threaded);
        self.found.has_lookalike |= !is_layer;
        is_layer.then_some(layer)
    }

    /// The layer that `self.run(layer, &x)` is given, or that `self.run_layer(index, &x)` picks.
    fn layer_of_helper(&self, call: &Call<'a>) -> Option<Fact> {
        let facts = || call.arguments.iter().map(|one| self.scopes.fact(one));
        let given = facts().find(|fact| fact.element_in.is_some() && fact.is_named_like_layers());
        let picked = || {
            let indices = facts().filter(|fact| matches!(fact.value, Value::Other | Value::Number));
            let id = indices.filter_map(|index| index.changes_in).max()?;
            let picks = call.name.ends_with("layer") || call.name.ends_with("block");
            picks.then(|| Fact::default().element(Some(id)))
        };
        given.or_else(picked)
    }

    /// The field that `call` calls, if `modules` names it.
    fn called_field(&mut self, call: &Call<'a>, layer: Option<&Fact>) -> Option<String> {
        if self.options.modules.is_empty() {
            return None;
        }
        let field = match layer {
            Some(layer) => layer.name.clone()?,
            None if !call.may_call_layer() => return None,
            None => {
                let field = self.scopes.fact(call.receiver?);
                let is_used = self.is_used(call);
                let is_module = is_used && field.value != Value::Tensor && self.takes_tensor(call);
                field.name.filter(|_| is_module)?
            }
        };
        self.found.called_fields.insert(field.clone());
        fits_any(&self.options.modules, &field).then_some(field)
    }

    fn takes_tensor(&self, call: &Call<'a>) -> bool {
        let mut arguments = call.arguments.iter();
        arguments.any(|argument| self.scopes.fact(argument).value == Value::Tensor)
    }

    pub(super) fn may_be_tensor(&self, argument: &Expr) -> bool {
        // A `Tensor` is not `Copy`, so none is taken out of a slice or from behind a reference.
        let is_copied = match argument {
            Expr::Unary(deref) => matches!(deref.op, syn::UnOp::Deref(_)),
            other => matches!(other, Expr::Index(_)),
        };
        match self.scopes.fact(argument).value {
            Value::Tensor => true,
            value => value == Value::Unknown && self.handles_tensors && !is_copied,
        }
    }

    /// Whether `call` takes a tensor that its own result replaces for the next round.
    pub(super) fn is_threaded(&self, id: LoopId, call: &Call<'a>) -> bool {
        let mut inputs = call.arguments.iter().filter(|one| self.may_be_tensor(one));
        call.may_call_layer()
            && inputs.any(|input| self.loops[id].flows().feed_back(call.expr, input))
    }

    /// The weight in `x = x.matmul(weight).relu()`, which stands for a layer.
    fn weight_of(&self, call: &Call<'a>) -> Option<Fact> {
        if !is_product(&call.name) || self.options.is_reentrant() {
            return None;
        }
        let operands = || call.receiver.into_iter().chain(call.arguments);
        let mut facts = operands().map(|operand| self.scopes.fact(operand));
        let weight = facts.find(|fact| fact.element_in.is_some() && fact.container.is_some())?;
        let flows = self.loops[weight.element_in?].flows();
        let is_carried = |input| self.may_be_tensor(input) && flows.feed_back(call.expr, input);
        operands().any(is_carried).then_some(weight)
    }

    /// Takes `layers.iter().fold(x, step)`.
    fn claim_fold(&mut self, call: &Call<'a>) {
        let Expr::MethodCall(fold) = call.expr else {
            return;
        };
        let (Some(first), Some(step @ Expr::Path(function)), 2) =
            (fold.args.first(), fold.args.last(), fold.args.len())
        else {
            return;
        };
        if !is_fold(&call.name) || matches!(*fold.receiver, Expr::Macro(_)) || is_parallel(fold) {
            return;
        }
        let items = self.scopes.fact(&fold.receiver);
        let runs_layers = match self.scopes.fact(first).value {
            Value::Tensor => items.value == Value::Unknown,
            _ => self.may_be_tensor(first) && items.is_named_like_layers(),
        };
        let is_wanted = self.options.wraps_loops() && !self.options.is_reentrant();
        if runs_layers && is_wanted && !is_tensor_method(&last_name(&function.path)) {
            self.found.sites.push(Site {
                kind: Kind::Loop,
                label: items.name.unwrap_or_default(),
                anchor: call.anchor,
                options: self.options.clone(),
                form: Form::Fold(Fold {
                    expr: call.expr,
                    iterable: &fold.receiver,
                    taken: taken_by(fold),
                    step,
                }),
            });
        }
    }
}

/// Whether `expr` is `x += layer.forward(&x)`. Replay needs the old `x`, which only a region that
/// sees the write can keep.
fn overwrites_input(expr: &Expr, call: &Call<'_>) -> bool {
    let Expr::Binary(update) = expr else {
        return false;
    };
    let target = variable(peel(&update.left)).filter(|_| is_compound_assignment(&update.op));
    let mut inputs = call.receiver.into_iter().chain(call.arguments);
    target.is_some() && inputs.any(|input| variable(peel(input)) == target)
}
