//! Which candidates can save memory: those that train, and that have more than one operator.

use super::body::Place;
use super::graph::{FunctionId, Models};
use super::words::Words;
use crate::find::CandidateKind;
use crate::source::candidates::Candidate;
use crate::vocabulary::{is_forward, suggests_dropout, suggests_inference};

impl Models<'_> {
    /// Of the `candidates` of each file, those that can save memory.
    pub fn worth_wrapping(&self, candidates: &[&[Candidate]]) -> Vec<Vec<Candidate>> {
        let trained = self.reach(self.trained().functions);
        let mut worthy = vec![Vec::new(); candidates.len()];
        for (file, of_file) in candidates.iter().enumerate() {
            for candidate in *of_file {
                let name = candidate.function.rsplit("::").next().unwrap_or_default();
                let is_it = |id: &FunctionId| {
                    self.file(*id) == file && self.function(*id).full_name == candidate.function
                };
                let mut functions = self.named(name).filter(is_it);
                worthy[file].extend(functions.find_map(|id| {
                    let trains = trained.contains(&id) || self.may_train(id, candidate.kind);
                    trains.then(|| self.without_simple_layers(id, candidate))?
                }));
            }
        }
        worthy
    }

    /// Whether backward may go through a function that no training loop here is known to call.
    fn may_train(&self, id: FunctionId, kind: CandidateKind) -> bool {
        let function = self.function(id);
        if self.trainers.contains(&id) || function.is_builder() || kind == CandidateKind::Chain {
            return true;
        }
        let is_sampling_loop = kind == CandidateKind::Steps && self.runs_only_without_gradients(id);
        self.returns_tensors(id) && !suggests_inference(&function.name) && !is_sampling_loop
    }

    fn runs_only_without_gradients(&self, id: FunctionId) -> bool {
        let name = &self.function(id).name;
        let calls = self
            .functions
            .iter()
            .flat_map(|(_, caller)| &caller.body.calls);
        let mut calls = calls.filter(|call| call.name == *name).peekable();
        // A library's forward is also called by its users' training loops.
        !is_forward(name) && calls.peek().is_some() && calls.all(|call| !call.records_gradients)
    }

    fn without_simple_layers(&self, id: FunctionId, candidate: &Candidate) -> Option<Candidate> {
        let mut candidate = candidate.clone();
        match candidate.kind {
            CandidateKind::Method | CandidateKind::Function if self.is_simple(id) => return None,
            CandidateKind::Fields | CandidateKind::Mlp => {
                let mut names: Vec<_> = candidate.names.split(',').collect();
                names.retain(|name| !self.is_simple_field(id, name));
                if names.is_empty() {
                    return None;
                }
                candidate.names = names.join(",");
            }
            _ => {}
        }
        Some(candidate)
    }

    /// Whether a region around the function would hold as much as the function saves.
    fn is_simple(&self, id: FunctionId) -> bool {
        let function = self.function(id);
        if function.owner.as_deref().is_some_and(suggests_dropout) {
            return true;
        }
        let mut calls = function.body.calls.iter();
        let runs_more = calls.any(|call| {
            let is_other_layer =
                call.is_layer && is_forward(&call.name) && !self.calls_simple_layer(call);
            is_other_layer || !self.targets(id, call).known.is_empty()
        });
        function.body.operators <= 1 && function.layer_loops.is_empty() && !runs_more
    }

    fn is_simple_field(&self, id: FunctionId, name: &str) -> bool {
        let ty = self.type_of(&Place {
            root: Words::from_iter(self.function(id).owner.clone()),
            fields: vec![name.to_owned()],
        });
        if self.types.name_a_simple_layer(&ty) || ty.iter().any(|word| suggests_dropout(word)) {
            return true;
        }
        let forwards = self.forward_methods(&ty);
        !forwards.is_empty() && forwards.into_iter().all(|id| self.is_simple(id))
    }
}
