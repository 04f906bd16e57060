//! The best trades between bytes kept and time replayed, for one region and for several.
//!
//! It is a dynamic programme. Walking a region from its last operator to its first, all that matters
//! about the choices so far is which earlier values they still want, and networks are narrow, so
//! there are few such sets. For each, only the choices that no other beats in both bytes and time
//! go on. The result is exact until there are too many sets or choices.

use std::collections::BTreeMap;

use super::choice::{Bins, Choice, keep_best};
use super::model::{Model, ModelValue};

const MOST_WANTED_SETS: usize = 64;

/// Choices in order of bytes, each faster than the one before, and the decisions behind them.
#[derive(Debug, Default)]
pub(super) struct Frontier {
    pub(super) choices: Vec<Choice>,
    /// Lists that share their beginnings.
    decisions: Vec<(usize, Option<u32>)>,
}

impl Frontier {
    /// Its decisions are the ids of the values to keep.
    pub(super) fn of_region(model: &Model) -> Self {
        let mut frontier = Self::default();
        let mut by_wanted = BTreeMap::from([(Vec::new(), vec![Choice::default()])]);
        for op in model.ops.iter().rev() {
            let mut next = BTreeMap::<Vec<usize>, Vec<Choice>>::new();
            for (mut wanted, choices) in by_wanted {
                let is_wanted = |value: &&ModelValue| value.is_saved || wanted.contains(&value.id);
                let outputs: Vec<_> = op.outputs.iter().filter(is_wanted).collect();
                wanted.retain(|id| outputs.iter().all(|value| value.id != *id));
                if outputs.iter().all(|value| value.is_keepable) {
                    let keep = |choice: &Choice| {
                        outputs.iter().fold(*choice, |choice, value| {
                            frontier.decide(choice, value.id, value.bytes, 0)
                        })
                    };
                    next.entry(wanted.clone())
                        .or_default()
                        .extend(choices.iter().map(keep));
                }
                if !outputs.is_empty() {
                    let replay = |choice: &Choice| Choice {
                        nanoseconds: choice.nanoseconds + op.nanoseconds,
                        ..*choice
                    };
                    next.entry(union(wanted, &op.operands))
                        .or_default()
                        .extend(choices.iter().map(replay));
                }
            }
            by_wanted = narrow(next);
        }
        frontier.choices = by_wanted.into_values().flatten().collect();
        keep_best(&mut frontier.choices);
        frontier
    }

    /// Takes one choice from each region, so that the bytes up to each stay within its limit. Its
    /// decisions are the indices of those choices.
    pub(super) fn of_forward<'a>(regions: impl Iterator<Item = (&'a Self, usize)>) -> Self {
        let mut step = Self {
            choices: vec![Choice::default()],
            decisions: Vec::new(),
        };
        for (region, limit) in regions {
            let earlier = std::mem::take(&mut step.choices);
            let most = |choices: &[Choice]| choices.last().map_or(0, |choice| choice.bytes);
            let mut sums = Bins::new(
                earlier.len() * region.choices.len(),
                limit.min(most(&earlier) + most(&region.choices)),
            );
            // On a tie the first wins, which leaves the bytes to later layers. They are freed first
            // in backward, so the peak is lower.
            for (first, before) in earlier.iter().enumerate() {
                let fitting = region
                    .choices
                    .iter()
                    .take_while(|choice| before.bytes + choice.bytes <= limit);
                for (second, choice) in fitting.enumerate() {
                    let trail = u32::try_from(first * region.choices.len() + second).ok();
                    sums.add(Choice {
                        bytes: before.bytes + choice.bytes,
                        nanoseconds: before.nanoseconds + choice.nanoseconds,
                        trail,
                    });
                }
            }
            for pair in sums.best().into_iter().filter_map(|sum| sum.trail) {
                let (first, second) = (
                    pair as usize / region.choices.len(),
                    pair as usize % region.choices.len(),
                );
                let Choice {
                    bytes, nanoseconds, ..
                } = region.choices[second];
                let choice = step.decide(earlier[first], second, bytes, nanoseconds);
                step.choices.push(choice);
            }
        }
        step
    }

    /// A choice's decisions, the last one made first.
    pub(super) fn decisions(&self, choice: Choice) -> impl Iterator<Item = usize> {
        let entry = |index: Option<u32>| index.map(|index| self.decisions[index as usize]);
        std::iter::successors(entry(choice.trail), move |(_, before)| entry(*before))
            .map(|(decision, _)| decision)
    }

    fn decide(
        &mut self,
        choice: Choice,
        decision: usize,
        bytes: usize,
        nanoseconds: u64,
    ) -> Choice {
        self.decisions.push((decision, choice.trail));
        Choice {
            bytes: choice.bytes + bytes,
            nanoseconds: choice.nanoseconds + nanoseconds,
            trail: u32::try_from(self.decisions.len() - 1).ok(),
        }
    }
}

fn union(mut set: Vec<usize>, other: &[usize]) -> Vec<usize> {
    set.extend(other);
    set.sort_unstable();
    set.dedup();
    set
}

/// Prunes each set's choices, and merges surplus sets: to want too much is safe, if not the best.
fn narrow(mut by_wanted: BTreeMap<Vec<usize>, Vec<Choice>>) -> BTreeMap<Vec<usize>, Vec<Choice>> {
    while by_wanted.len() > MOST_WANTED_SETS {
        let last_two = by_wanted.pop_last().zip(by_wanted.pop_last());
        if let Some(((one, choices), (other, more))) = last_two {
            by_wanted
                .entry(union(one, &other))
                .or_default()
                .extend(choices.into_iter().chain(more));
        }
    }
    by_wanted.values_mut().for_each(keep_best);
    by_wanted
}

#[cfg(test)]
mod tests;
