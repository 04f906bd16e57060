//! A language model's head and its loss, in the words of the source, for `linear_cross_entropy`.

use super::body::{CallSite, Callee};
use super::graph::{FunctionId, Models};
use super::logits::{Logits, Loss, Projection, with_defaults};
use crate::vocabulary::suggests_head;

/// The name that only a language model gives to its head.
const LM_HEAD: &str = "lm_head";

/// A model's logits pass through fewer functions than this. The limit ends a recursion.
const MOST_FUNCTIONS: usize = 8;

/// The edit that gives a head and its loss to `linear_cross_entropy`.
#[derive(Clone, Debug)]
pub struct HeadEdit {
    /// The file of the loss, or of the head where the files have no loss for it.
    pub file: usize,
    /// The line there.
    pub line: usize,
    /// The function there.
    pub function: String,
    /// The arguments of `linear_cross_entropy`, with commas between. That takes neither class
    /// weights nor a head of several layers, so for those there are none.
    pub arguments: Option<String>,
    /// Whether the head was found. If not, the arguments have made-up names for it and its input.
    pub is_head_known: bool,
    /// What the head is called on.
    pub hidden: String,
    /// The function that calls the head, if the loss is not in it.
    pub head_function: Option<String>,
    /// Whether the head is in another file than the loss, from where it may be private.
    pub is_in_other_file: bool,
    /// Whether only a slice of the logits reaches the loss.
    pub is_sliced: bool,
}

/// The call of a head.
struct Head<'o> {
    function: FunctionId,
    call: &'o CallSite,
    projection: &'o Projection,
    /// The projection's operand, as the function of the loss would write it.
    operand: String,
    logits: Logits,
}

impl<'o> Models<'o> {
    /// An edit for each loss over tokens, and for each `lm_head` that leads to none of those.
    pub fn head_edits(&self) -> Vec<HeadEdit> {
        let (mut edits, mut served) = (Vec::new(), Vec::new());
        for id in self.ids() {
            for loss in &self.function(id).body.losses {
                let head = self.head_before(id, loss.logits);
                let is_over_tokens = head.as_ref().map_or(loss.logits.is_flattened, |head| {
                    head.logits.is_flattened || head.projection.name == LM_HEAD
                });
                if is_over_tokens {
                    served.extend(head.as_ref().map(|head| head.function));
                    edits.push(self.edit(id, loss, head.as_ref()));
                }
            }
        }
        for id in self.ids().filter(|id| !served.contains(id)) {
            let Some(head) = self.lm_head_in(id, Logits::default()) else {
                continue;
            };
            let loss = Loss {
                line: head.projection.line,
                logits: head.logits,
                arguments: self.is_head(head.call).then(|| with_defaults("&labels")),
            };
            edits.push(self.edit(id, &loss, Some(&head)));
        }
        edits
    }

    /// Follows `logits` back, into the functions that return them.
    fn head_before(&self, mut id: FunctionId, mut logits: Logits) -> Option<Head<'o>> {
        let mut model = "self".to_owned();
        for _ in 0..MOST_FUNCTIONS {
            let call = logits
                .call
                .map(|index| &self.function(id).body.calls[index]);
            let head = match call {
                Some(call) if self.is_head(call) => Self::head_at(id, call, logits),
                Some(_) => None,
                None => self
                    .lm_head_in(id, logits)
                    .filter(|head| self.is_head(head.call)),
            };
            if let Some(mut head) = head {
                head.operand = seen_through(&model, &head.operand);
                return Some(head);
            }
            let call = call?;
            if let Some(projection) = &call.projection {
                model = seen_through(&model, &projection.operand);
            } else if let Some(receiver) = &call.receiver {
                model = seen_through(&model, receiver);
            }
            id = *self.targets(id, call).known.first()?;
            let result = self.function(id).body.result;
            logits = Logits {
                call: result.call,
                is_flattened: logits.is_flattened || result.is_flattened,
                is_sliced: logits.is_sliced || result.is_sliced,
            };
        }
        None
    }

    fn head_at(function: FunctionId, call: &'o CallSite, logits: Logits) -> Option<Head<'o>> {
        let projection = call.projection.as_ref()?;
        Some(Head {
            function,
            call,
            projection,
            operand: projection.operand.clone(),
            logits,
        })
    }

    fn lm_head_in(&self, id: FunctionId, logits: Logits) -> Option<Head<'o>> {
        let calls = self.function(id).body.calls.iter();
        let mut heads = calls.filter_map(|call| Self::head_at(id, call, logits));
        heads.find(|head| head.projection.name == LM_HEAD)
    }

    /// Whether `call` is one product with a weight, and not a larger model.
    fn is_head(&self, call: &CallSite) -> bool {
        let (Some(projection), Callee::Method(place)) = (&call.projection, &call.callee) else {
            return false;
        };
        let ty = self.type_of(place);
        let is_linear = ty
            .iter()
            .any(|word| word.to_lowercase().starts_with("linear"));
        let is_own_model = !self.forward_methods(&ty).is_empty();
        projection.bias.is_some() || is_linear || (suggests_head(&projection.name) && !is_own_model)
    }

    fn edit(&self, id: FunctionId, loss: &Loss, head: Option<&Head<'_>>) -> HeadEdit {
        let logits = head.map_or(loss.logits, |head| head.logits);
        let elsewhere = head.filter(|head| head.function != id);
        let input = head.map_or("hidden", |head| &head.projection.input);
        let hidden = if elsewhere.is_some() { "hidden" } else { input };
        let flatten = if logits.is_flattened {
            ".flatten(0, -2)"
        } else {
            ""
        };
        let weights = head.map_or("&head.ws, head.bs.as_ref()".to_owned(), |head| {
            self.weights(head)
        });
        HeadEdit {
            file: self.file(id),
            line: loss.line,
            function: self.function(id).full_name.clone(),
            arguments: loss
                .arguments
                .as_ref()
                .map(|rest| format!("&{hidden}{flatten}, {weights}, {rest}")),
            is_head_known: head.is_some(),
            hidden: input.to_owned(),
            head_function: elsewhere.map(|head| self.function(head.function).full_name.clone()),
            is_in_other_file: head.is_some_and(|head| self.file(head.function) != self.file(id)),
            is_sliced: logits.is_sliced,
        }
    }

    /// The weight and the bias, with a comma between. A layer that is not defined here is tch's.
    fn weights(&self, head: &Head<'_>) -> String {
        let layer = &head.operand;
        let place = match (&head.projection.bias, &head.call.callee) {
            (None, Callee::Method(place)) => place,
            (bias, _) => return format!("&{layer}, {}", bias.as_deref().unwrap_or("None")),
        };
        let ty = self.type_of(place);
        let fields = ty.iter().flat_map(|word| self.types.fields(word));
        let tensors: Vec<_> = fields.filter(|field| field.ty.contains("Tensor")).collect();
        match tensors[..] {
            [] => format!("&{layer}.ws, {layer}.bs.as_ref()"),
            [weight] => format!("&{layer}.{}, None", weight.name),
            [weight, bias, ..] if bias.ty.contains("Option") => {
                format!("&{layer}.{}, {layer}.{}.as_ref()", weight.name, bias.name)
            }
            [weight, bias, ..] => format!("&{layer}.{}, Some(&{layer}.{})", weight.name, bias.name),
        }
    }
}

/// `self.head` as the caller of `model.forward(..)` would write it.
fn seen_through(model: &str, place: &str) -> String {
    match place.strip_prefix("self") {
        Some(rest) if rest.is_empty() || rest.starts_with('.') => format!("{model}{rest}"),
        _ => place.to_owned(),
    }
}
