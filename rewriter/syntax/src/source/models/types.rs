//! What the types of several files are made of.

use std::collections::BTreeMap;

use super::body::ANY_FIELD;
use super::outline::{Field, Outline};
use super::words::Words;

/// tch's layers of one operator, around which a region frees nothing.
const SIMPLE_LAYERS: [&str; 12] = [
    "Linear",
    "Embedding",
    "LayerNorm",
    "BatchNorm",
    "GroupNorm",
    "Conv",
    "Conv1D",
    "Conv2D",
    "Conv3D",
    "ConvTranspose1D",
    "ConvTranspose2D",
    "ConvTranspose3D",
];

/// tch's other layers.
const LARGER_LAYERS: [&str; 10] = [
    "Module",
    "ModuleT",
    "Sequential",
    "SequentialT",
    "Func",
    "FuncT",
    "LSTM",
    "GRU",
    "CModule",
    "TrainableCModule",
];

/// The standard types that hold only what their parameters do.
const STANDARD_TYPES: [&str; 10] = [
    "Vec", "VecDeque", "Option", "Result", "Box", "Rc", "Arc", "String", "HashMap", "BTreeMap",
];

#[derive(Default)]
pub(super) struct Types<'o> {
    fields: BTreeMap<&'o str, Vec<&'o Field>>,
    aliases: BTreeMap<&'o str, Vec<&'o String>>,
}

impl<'o> Types<'o> {
    pub(super) fn add(&mut self, outline: &'o Outline) {
        for (name, fields) in &outline.types {
            self.fields.entry(name).or_default().extend(fields);
        }
        for (name, words) in &outline.aliases {
            self.aliases.entry(name).or_default().extend(words);
        }
    }

    /// Whether the files define a struct or an enum of this name.
    pub(super) fn defines(&self, name: &str) -> bool {
        self.fields.contains_key(name)
    }

    pub(super) fn fields(&self, name: &str) -> &[&'o Field] {
        self.fields.get(name).map_or(&[], Vec::as_slice)
    }

    /// `words`, and what the aliases among them stand for.
    pub(super) fn with_aliases(&self, mut words: Words) -> Words {
        let known = words
            .iter()
            .filter_map(|word| self.aliases.get(word.as_str()));
        let meanings: Vec<_> = known.flatten().map(|word| (*word).clone()).collect();
        words.extend(meanings);
        words
    }

    /// The type of the field `name` in any of the types `owners`.
    pub(super) fn of_field(&self, owners: &Words, name: &str) -> Words {
        let mut words = Words::new();
        for field in owners.iter().flat_map(|owner| self.fields(owner)) {
            if name == ANY_FIELD || field.name == name {
                words.extend(field.ty.iter().cloned());
            }
        }
        words
    }

    /// `words`, and all that the types among them hold, however deep.
    pub(super) fn parts(&self, words: &Words) -> Words {
        let mut waiting: Vec<_> = words.iter().collect();
        let mut parts = Words::new();
        while let Some(name) = waiting.pop() {
            if parts.insert(name.clone()) {
                waiting.extend(self.fields(name).iter().flat_map(|field| &field.ty));
                waiting.extend(
                    self.aliases
                        .get(name.as_str())
                        .into_iter()
                        .flatten()
                        .copied(),
                );
            }
        }
        parts
    }

    pub(super) fn hold_tensors(&self, words: &Words) -> bool {
        let parts = self.parts(words);
        parts.contains("Tensor") || self.name_a_layer(&parts)
    }

    /// Whether `words` name a type that is defined elsewhere, and so may hold anything.
    pub(super) fn name_an_unknown(&self, words: &Words) -> bool {
        words.iter().any(|word| {
            word.starts_with(char::is_uppercase)
                && !word.ends_with("Error")
                && !STANDARD_TYPES.contains(&word.as_str())
                && !self.defines(word)
                && !self.aliases.contains_key(word.as_str())
        })
    }

    /// Whether `words` name one of tch's layers.
    pub(super) fn name_a_layer(&self, words: &Words) -> bool {
        self.name_a_simple_layer(words) || self.name_one_of(words, &LARGER_LAYERS)
    }

    pub(super) fn name_a_simple_layer(&self, words: &Words) -> bool {
        self.name_one_of(words, &SIMPLE_LAYERS)
    }

    fn name_one_of(&self, words: &Words, layers: &[&str]) -> bool {
        let is_of_tch = |layer: &str| words.contains("nn") || !self.defines(layer);
        layers
            .iter()
            .any(|layer| words.contains(*layer) && is_of_tch(layer))
    }
}
