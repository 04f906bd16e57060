//! A chain of `add` and `add_fn` calls, whose layers share regions.
//!
//! Each stays an entry of its own in the `Sequential`, so `len` and `forward_all` do not change.

use std::any::type_name;

use tch::Tensor;
use tch::nn::{Module, ModuleT, Sequential, SequentialT};

use super::loops::Counter;
use super::place::Site;
use super::turn::Turn;

/// What `Sequential` and `SequentialT` have in common.
pub trait Sequence: Sized {
    /// How many entries it has.
    fn entries(&self) -> usize;

    /// Adds an entry, which gets the input and whether the model is training.
    fn add_entry(self, entry: impl Fn(&Tensor, bool) -> Tensor + Send + 'static) -> Self;

    /// Adds an entry that runs in a region, if the policy picks its turn.
    fn add_region(
        self,
        turn: Turn,
        entry: impl Fn(&Tensor, bool) -> Tensor + Send + 'static,
    ) -> Self {
        self.add_entry(move |x, train| turn.begin().end(entry(x, train)))
    }
}

impl Sequence for Sequential {
    fn entries(&self) -> usize {
        self.len().unsigned_abs() as usize
    }

    fn add_entry(self, entry: impl Fn(&Tensor, bool) -> Tensor + Send + 'static) -> Self {
        // A `Sequential` has no mode, and none of its layers looks at this one.
        self.add_fn(move |x| entry(x, false))
    }
}

impl Sequence for SequentialT {
    fn entries(&self) -> usize {
        self.len().unsigned_abs() as usize
    }

    fn add_entry(self, entry: impl Fn(&Tensor, bool) -> Tensor + Send + 'static) -> Self {
        self.add_fn_t(entry)
    }
}

/// A `Sequential` or `SequentialT` that is being added to.
#[derive(Debug)]
#[must_use]
pub struct Adding<S> {
    sequence: S,
    turns: Turns,
    /// The turn of the last layer, which the closures after it share.
    last: Option<Turn>,
}

#[derive(Debug)]
enum Turns {
    /// All that is added in a loop's round has that round's turn.
    Round(Turn),
    /// Each layer begins a turn. A norm does not, since its region would hold all that it saves.
    EachLayer { counter: Counter, are_counted: bool },
}

impl<S> Adding<S> {
    /// Adds to `sequence` in one round of a loop.
    pub fn in_turn(turn: Turn, sequence: S) -> Self {
        Self::new(Turns::Round(turn), sequence)
    }

    /// Adds to `sequence` at a site of its own.
    pub fn at(site: Site, are_counted: bool, sequence: S) -> Self {
        let counter = site.counter(None);
        let turns = Turns::EachLayer {
            counter,
            are_counted,
        };
        Self::new(turns, sequence)
    }

    fn new(turns: Turns, sequence: S) -> Self {
        Self {
            sequence,
            turns,
            last: None,
        }
    }

    /// The sequence with its new layers.
    pub fn finish(self) -> S {
        self.sequence
    }
}

impl<S: Sequence> Adding<S> {
    /// Adds an entry, which is a layer of this type or else a closure.
    fn push(
        mut self,
        layer_type: Option<&'static str>,
        entry: impl Fn(&Tensor, bool) -> Tensor + Send + 'static,
    ) -> Self {
        let joins_last = layer_type.is_none_or(|name| name.ends_with("Norm"));
        let mut turn = match (self.last, &mut self.turns) {
            (Some(last), _) if joins_last => last,
            (_, Turns::Round(turn)) => *turn,
            (_, Turns::EachLayer { counter, .. }) => counter.next_turn(),
        };
        if let Some(name) = layer_type {
            turn = turn.of_type(name);
        }
        let mut part = turn.part(self.sequence.entries(), false);
        if matches!(
            self.turns,
            Turns::EachLayer {
                are_counted: false,
                ..
            }
        ) {
            part = part.uncounted();
        }
        Self {
            sequence: self.sequence.add_region(part, entry),
            turns: self.turns,
            last: Some(turn),
        }
    }

    /// As `add_fn` of either kind of sequence.
    pub fn add_fn<F: Fn(&Tensor) -> Tensor + Send + 'static>(self, f: F) -> Self {
        self.push(None, move |x, _| f(x))
    }
}

#[expect(clippy::should_implement_trait, reason = "it stands for tch's")]
impl Adding<Sequential> {
    /// As `Sequential::add`.
    pub fn add<M: Module + 'static>(self, layer: M) -> Self {
        self.push(Some(type_name::<M>()), move |x, _| layer.forward(x))
    }
}

#[expect(clippy::should_implement_trait, reason = "it stands for tch's")]
impl Adding<SequentialT> {
    /// As `SequentialT::add`.
    pub fn add<M: ModuleT + 'static>(self, layer: M) -> Self {
        self.push(Some(type_name::<M>()), move |x, train| {
            layer.forward_t(x, train)
        })
    }

    /// As `SequentialT::add_fn_t`.
    pub fn add_fn_t<F: Fn(&Tensor, bool) -> Tensor + Send + 'static>(self, f: F) -> Self {
        self.push(None, f)
    }
}
