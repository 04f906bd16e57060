//! Who calls whom, across files.

use std::collections::{BTreeMap, BTreeSet};

use super::body::{ANY_FIELD, CallSite, Callee, Place};
use super::outline::{Function, Outline, Role};
use super::types::Types;
use super::words::Words;
use crate::vocabulary::{is_backward, is_forward, is_plumbing, is_tensor_method};

/// A function, as an index into [`Models::functions`].
pub(super) type FunctionId = usize;

/// The functions and types of several files. A file is known by its place among them.
pub struct Models<'o> {
    /// Each function, with its file.
    pub(super) functions: Vec<(usize, &'o Function)>,
    pub(super) types: Types<'o>,
    by_name: BTreeMap<&'o str, Vec<FunctionId>>,
    /// Each type's forward methods.
    forwards: BTreeMap<&'o str, Vec<FunctionId>>,
    /// The words in all the methods of each type.
    code: BTreeMap<&'o str, Words>,
    /// For each function, those that it calls with gradients on, known or guessed.
    callees: Vec<BTreeSet<FunctionId>>,
    /// The functions that run a backward pass, themselves or through a known call.
    pub(super) trainers: BTreeSet<FunctionId>,
}

/// The functions that one call may run.
#[derive(Default)]
pub(super) struct Targets {
    pub(super) known: Vec<FunctionId>,
    pub(super) guessed: Vec<FunctionId>,
}

impl<'o> Models<'o> {
    /// Joins the outlines of files.
    pub fn new(outlines: impl IntoIterator<Item = &'o Outline>) -> Self {
        let mut models = Self {
            functions: Vec::new(),
            types: Types::default(),
            by_name: BTreeMap::new(),
            forwards: BTreeMap::new(),
            code: BTreeMap::new(),
            callees: Vec::new(),
            trainers: BTreeSet::new(),
        };
        for (file, outline) in outlines.into_iter().enumerate() {
            models.types.add(outline);
            for function in &outline.functions {
                let id = models.functions.len();
                models.by_name.entry(&function.name).or_default().push(id);
                models.functions.push((file, function));
                if let Some(owner) = &function.owner {
                    if is_forward(&function.name) {
                        models.forwards.entry(owner).or_default().push(id);
                    }
                    let code = models.code.entry(owner).or_default();
                    code.extend(function.body.words.iter().cloned());
                }
            }
        }
        models.link();
        models
    }

    fn link(&mut self) {
        let mut known_callers = vec![Vec::new(); self.functions.len()];
        let mut trainers = Vec::new();
        for id in self.ids() {
            let mut callees = BTreeSet::new();
            for call in &self.function(id).body.calls {
                let targets = self.targets(id, call);
                for &target in &targets.known {
                    known_callers[target].push(id);
                }
                if is_backward(&call.name) && targets.known.is_empty() {
                    trainers.push(id);
                }
                if call.records_gradients {
                    callees.extend(targets.known.into_iter().chain(targets.guessed));
                }
            }
            // The layers that a builder adds are run by tch, and by no call in these files.
            if self.function(id).is_builder() {
                callees.extend(self.layers_among_parts(id));
            }
            self.callees.push(callees);
        }
        while let Some(id) = trainers.pop() {
            if self.trainers.insert(id) {
                trainers.extend(&known_callers[id]);
            }
        }
    }

    pub(super) fn ids(&self) -> std::ops::Range<FunctionId> {
        0..self.functions.len()
    }

    pub(super) fn function(&self, id: FunctionId) -> &'o Function {
        self.functions[id].1
    }

    pub(super) fn file(&self, id: FunctionId) -> usize {
        self.functions[id].0
    }

    pub(super) fn named(&self, name: &str) -> impl Iterator<Item = FunctionId> + '_ {
        self.by_name.get(name).into_iter().flatten().copied()
    }

    pub(super) fn callees_of(&self, id: FunctionId) -> &BTreeSet<FunctionId> {
        &self.callees[id]
    }

    /// `starts`, and all that they call with gradients on, however deep.
    pub(super) fn reach(
        &self,
        starts: impl IntoIterator<Item = FunctionId>,
    ) -> BTreeSet<FunctionId> {
        let mut waiting = Vec::from_iter(starts);
        let mut reached = BTreeSet::new();
        while let Some(id) = waiting.pop() {
            if reached.insert(id) {
                waiting.extend(&self.callees[id]);
            }
        }
        reached
    }

    /// What `call`, in the function `caller`, may run.
    pub(super) fn targets(&self, caller: FunctionId, call: &CallSite) -> Targets {
        let mut targets = match &call.callee {
            Callee::Function(owner) => {
                let is_it = |id: &FunctionId| self.function(*id).owner == *owner;
                Targets {
                    known: self.named(&call.name).filter(is_it).collect(),
                    guessed: Vec::new(),
                }
            }
            Callee::Method(place) => self.targets_of_method(caller, call, place),
        };
        // Several programs in one package often use the same names.
        let is_near = |id: &FunctionId| self.file(*id) == self.file(caller);
        let name = |id: &FunctionId| &self.function(*id).full_name;
        let near: Vec<_> = targets
            .known
            .iter()
            .filter(|id| is_near(id))
            .map(name)
            .collect();
        targets
            .known
            .retain(|id| is_near(id) || !near.contains(&name(id)));
        targets
    }

    fn targets_of_method(&self, caller: FunctionId, call: &CallSite, place: &Place) -> Targets {
        let mut targets = Targets::default();
        let runs_forward = is_forward(&call.name);
        if !runs_forward && self.named(&call.name).next().is_none() {
            return targets;
        }
        let ty = self.type_of(place);
        if self.types.name_a_simple_layer(&ty) && !ty.iter().any(|word| self.types.defines(word)) {
            return targets;
        }
        targets.known = self.methods(&ty, &call.name);
        if targets.known.is_empty() && call.name == "forward_t" {
            targets.known = self.methods(&ty, "forward");
        }
        if runs_forward && place.fields.is_empty() {
            let named = place.root.iter().flat_map(|word| self.named(word));
            targets
                .known
                .extend(named.filter(|id| self.function(*id).is_builder()));
        }
        if !targets.known.is_empty() {
            return targets;
        }
        let is_typed = ty
            .iter()
            .any(|word| word == "Tensor" || self.types.defines(word));
        if runs_forward {
            targets.guessed = self.layers_among_parts(caller);
        } else if !is_typed && !is_tensor_method(&call.name) && !is_plumbing(&call.name) {
            let is_method = |id: &FunctionId| self.function(*id).owner.is_some();
            targets.guessed = self.named(&call.name).filter(is_method).collect();
        }
        targets
    }

    /// The methods `name` of the types in `ty`, and of the types that implement a trait in it.
    fn methods(&self, ty: &Words, name: &str) -> Vec<FunctionId> {
        let is_it = |id: &FunctionId| {
            let Function {
                owner, implements, ..
            } = self.function(*id);
            // Any layer is a `Module`, those of tch too, so that trait tells nothing.
            let own_trait = implements.iter().filter(|name| !name.starts_with("Module"));
            owner.iter().chain(own_trait).any(|name| ty.contains(name))
        };
        self.named(name).filter(is_it).collect()
    }

    /// The words of the type that `place` has.
    pub(super) fn type_of(&self, place: &Place) -> Words {
        let mut ty = place.root.clone();
        for id in place.root.iter().flat_map(|word| self.named(word)) {
            let function = self.function(id);
            if function
                .owner
                .iter()
                .all(|owner| place.root.contains(owner))
            {
                ty.extend(function.output.iter().cloned());
            }
        }
        for field in &place.fields {
            let owners = self.types.with_aliases(ty);
            ty = self.types.of_field(&owners, field);
            for getter in self.methods(&owners, field) {
                ty.extend(self.function(getter).output.iter().cloned());
            }
            // `Some(layer)` and a tuple's `.0` lead to a type that is named already.
            if field == ANY_FIELD {
                ty.extend(owners);
            }
        }
        self.types.with_aliases(ty)
    }

    /// The forward methods and the builders that a function, or its type, names or holds.
    fn layers_among_parts(&self, id: FunctionId) -> Vec<FunctionId> {
        let function = self.function(id);
        let mut words = &function.body.words | &function.inputs;
        if let Some(owner) = &function.owner {
            words.extend(self.code[owner.as_str()].iter().cloned());
            words.insert(owner.clone());
        }
        let parts = self.types.parts(&words);
        let mut layers = self.forward_methods(&parts);
        layers.retain(|layer| self.function(*layer).owner != function.owner);
        let named = parts.iter().flat_map(|word| self.named(word));
        layers.extend(named.filter(|other| self.function(*other).is_builder()));
        layers
    }

    /// The forward methods of the types among `words`.
    pub(super) fn forward_methods(&self, words: &Words) -> Vec<FunctionId> {
        let of_types = words
            .iter()
            .filter_map(|word| self.forwards.get(word.as_str()));
        of_types.flatten().copied().collect()
    }

    /// Whether a gradient could flow back through what the function gives its caller.
    pub(super) fn returns_tensors(&self, id: FunctionId) -> bool {
        let function = self.function(id);
        if function.role != Role::Computes {
            return false;
        }
        if self.types.hold_tensors(&function.output) {
            return true;
        }
        let takes_tensors = self.types.hold_tensors(&function.inputs);
        if function.output.is_empty() {
            // It may write its result into an argument.
            return takes_tensors && is_forward(&function.name);
        }
        let own_type = Words::from_iter(function.owner.clone());
        let runs_own_layers = || {
            function.body.calls.iter().any(|call| call.is_layer)
                && self.types.hold_tensors(&own_type)
        };
        self.types.name_an_unknown(&function.output)
            && (takes_tensors || function.body.words.contains("Tensor") || runs_own_layers())
    }
}
