//! A chain of `add` and `add_fn` calls, whose layers share regions.
//!
//! Each stays an entry of its own in the `Sequential`, so `len` and `forward_all` do not change.

use std::any::type_name;

use tch::Tensor;
use tch::nn::{Module, ModuleT, Sequential, SequentialT};

use super::{Counter, Site, Turn};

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
    /// Each layer begins a turn, but for a norm, whose input would be held just as it is saved.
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

    /// Has `add` add the entry at `index`, which is a layer of this type or else a closure.
    fn push(
        mut self,
        index: i64,
        layer_type: Option<&'static str>,
        add: impl FnOnce(S, Turn) -> S,
    ) -> Self {
        let joins = layer_type.is_none_or(|name| name.ends_with("Norm"));
        let turn = match (&mut self.turns, self.last) {
            (_, Some(last)) if joins => last,
            (Turns::Round(turn), _) => *turn,
            (Turns::EachLayer { counter, .. }, _) => counter.next_turn(),
        };
        let turn = layer_type.map_or(turn, |name| turn.of_type(name));
        let mut part = turn.part(index.unsigned_abs() as usize, false);
        if let Turns::EachLayer {
            are_counted: false, ..
        } = self.turns
        {
            part = part.uncounted();
        }
        Self {
            sequence: add(self.sequence, part),
            turns: self.turns,
            last: Some(turn),
        }
    }
}

#[expect(clippy::should_implement_trait, reason = "it stands for tch's")]
impl Adding<Sequential> {
    /// As `Sequential::add`.
    pub fn add<M: Module + 'static>(self, layer: M) -> Self {
        self.entry(Some(type_name::<M>()), move |x| layer.forward(x))
    }

    /// As `Sequential::add_fn`.
    pub fn add_fn<F: Fn(&Tensor) -> Tensor + Send + 'static>(self, f: F) -> Self {
        self.entry(None, f)
    }

    fn entry(
        self,
        layer_type: Option<&'static str>,
        f: impl Fn(&Tensor) -> Tensor + Send + 'static,
    ) -> Self {
        let index = self.sequence.len();
        self.push(index, layer_type, |sequence, turn| {
            sequence.add_fn(move |x| turn.begin().end(f(x)))
        })
    }
}

#[expect(clippy::should_implement_trait, reason = "it stands for tch's")]
impl Adding<SequentialT> {
    /// As `SequentialT::add`.
    pub fn add<M: ModuleT + 'static>(self, layer: M) -> Self {
        let forward = move |x: &Tensor, train| layer.forward_t(x, train);
        self.entry(Some(type_name::<M>()), forward)
    }

    /// As `SequentialT::add_fn`.
    pub fn add_fn<F: Fn(&Tensor) -> Tensor + Send + 'static>(self, f: F) -> Self {
        self.entry(None, move |x, _| f(x))
    }

    /// As `SequentialT::add_fn_t`.
    pub fn add_fn_t<F: Fn(&Tensor, bool) -> Tensor + Send + 'static>(self, f: F) -> Self {
        self.entry(None, f)
    }

    fn entry(
        self,
        layer_type: Option<&'static str>,
        f: impl Fn(&Tensor, bool) -> Tensor + Send + 'static,
    ) -> Self {
        let index = self.sequence.len();
        self.push(index, layer_type, |sequence, turn| {
            sequence.add_fn_t(move |x, train| turn.begin().end(f(x, train)))
        })
    }
}
