//! Wrapped places in the source, and the turns that layers take at them.

mod adding;
mod policy;
mod turn;

use std::iter::FusedIterator;
use std::panic::Location;
use std::sync::atomic::{AtomicU64, Ordering};

pub use self::adding::Adding;
pub use self::turn::Turn;
pub(crate) use self::turn::{check_ranks, refuse};
use crate::graph::placement::{Position, Run};

/// Policy options as names and values.
pub type Options = &'static [(&'static str, &'static str)];

/// A wrapped place in the source.
#[derive(Clone, Copy, Debug)]
pub struct Site {
    location: &'static Location<'static>,
    function: &'static str,
    label: &'static str,
    options: Options,
    inherited: Options,
}

impl Site {
    /// `function` is the type name of an item inside the enclosing function, and `label` the name
    /// of the container or submodule, if there is one.
    #[track_caller]
    pub fn new(function: &'static str, label: &'static str, options: Options) -> Self {
        Self {
            location: Location::caller(),
            function,
            label,
            options,
            inherited: &[],
        }
    }

    /// Puts a struct attribute's options below the site's own.
    pub fn inheriting(self, inherited: Options) -> Self {
        Self { inherited, ..self }
    }

    /// Pairs each layer with its turn.
    pub fn layers<I: IntoIterator>(self, layers: I) -> Layers<I::IntoIter> {
        let layers = layers.into_iter();
        let (least, most) = layers.size_hint();
        Layers {
            counter: self.counter(most.filter(|most| *most == least)),
            layers,
        }
    }

    /// Counts the turns of one run of a loop over `depth` layers.
    pub fn counter(self, depth: Option<usize>) -> Counter {
        static RUNS: AtomicU64 = AtomicU64::new(0);
        let run = Run::Loop(RUNS.fetch_add(1, Ordering::Relaxed));
        Counter {
            site: self,
            next: Position {
                run,
                index: 0,
                depth,
            },
        }
    }

    /// The turn of a call that is always checkpointed.
    pub fn lone(self) -> Turn {
        Turn::lone(self)
    }

    /// The turn of a method whose calls are counted from the last backward.
    pub fn whole(self) -> Turn {
        Turn::whole(self)
    }
}

/// The turns of one run of a loop.
#[derive(Clone, Debug)]
pub struct Counter {
    site: Site,
    next: Position,
}

impl Counter {
    /// The next layer's turn.
    pub fn next_turn(&mut self) -> Turn {
        let turn = Turn::in_loop(self.site, self.next);
        self.next.index += 1;
        turn
    }
}

/// An iterator over layers, each with its turn.
#[derive(Clone, Debug)]
pub struct Layers<I> {
    counter: Counter,
    layers: I,
}

impl<I: Iterator> Iterator for Layers<I> {
    type Item = (Turn, I::Item);

    fn next(&mut self) -> Option<Self::Item> {
        let layer = self.layers.next()?;
        Some((self.counter.next_turn(), layer))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.layers.size_hint()
    }
}

/// Turns are counted in the order in which the layers are taken.
impl<I: DoubleEndedIterator> DoubleEndedIterator for Layers<I> {
    fn next_back(&mut self) -> Option<Self::Item> {
        let layer = self.layers.next_back()?;
        Some((self.counter.next_turn(), layer))
    }
}

impl<I: ExactSizeIterator> ExactSizeIterator for Layers<I> {}

impl<I: FusedIterator> FusedIterator for Layers<I> {}

/// Makes each call of a `fold`'s function a region.
pub fn each_round<A, L, R>(mut step: impl FnMut(A, L) -> R) -> impl FnMut(A, (Turn, L)) -> R {
    move |carried, (turn, layer)| {
        let _region = turn.of_type(std::any::type_name::<L>()).begin();
        step(carried, layer)
    }
}
