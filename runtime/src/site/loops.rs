//! Counts the turns of a loop over layers.

use std::iter::FusedIterator;
use std::sync::atomic::{AtomicU64, Ordering};

use super::place::Site;
use super::turn::Turn;
use crate::graph::placement::{Position, Run};

impl Site {
    /// Pairs each layer with its turn.
    pub fn layers<I: IntoIterator>(self, layers: I) -> Layers<I::IntoIter> {
        let layers = layers.into_iter();
        let (least, most) = layers.size_hint();
        let depth = if most == Some(least) { most } else { None };
        Layers {
            counter: self.counter(depth),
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
}

/// Gives out the turns of one run of a loop. [`counter!`](crate::counter) makes one.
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

/// An iterator over layers, each with its [`Turn`]. [`layers!`](crate::layers) makes one.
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
