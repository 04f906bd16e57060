//! The best trades between bytes kept and time replayed, for one region and for a whole forward.
//!
//! This is a dynamic programme. It walks a region from its last operator to its first, and decides
//! for each whether to keep its outputs or to replay it. All that matters about the decisions so far
//! is which earlier values they still want. Networks are narrow, so there are few such sets. For each
//! set, only the choices that no other beats in both bytes and time go on. The result is exact until
//! there are too many sets or too many choices.

use std::collections::BTreeMap;

use super::choice::{Candidates, Choice, keep_best};
use super::model::{Model, ModelOp};

/// This allows for any choice among six values that are alive at once, which is more than a residual
/// block with attention has.
const MOST_WANTED_SETS: usize = 64;

/// The choices so far, by the sorted set of earlier values that they want.
type ChoicesByWanted = BTreeMap<Vec<usize>, Vec<Choice>>;

/// Choices in order of bytes, each faster than the one before, and the decisions behind them.
#[derive(Debug, Default)]
pub(super) struct Frontier {
    pub(super) choices: Vec<Choice>,
    /// Each choice has a linked list in here. The lists share their beginnings.
    decisions: Vec<Decision>,
}

#[derive(Clone, Copy, Debug)]
struct Decision {
    number: usize,
    previous: Option<u32>,
}

impl Frontier {
    /// A region's frontier. Its decisions are the numbers of the values to keep.
    pub(super) fn of_region(model: &Model) -> Self {
        let mut frontier = Self::default();
        let mut by_wanted = ChoicesByWanted::from([(Vec::new(), vec![Choice::default()])]);
        for op in model.ops.iter().rev() {
            let mut next = ChoicesByWanted::new();
            for (wanted, choices) in by_wanted {
                frontier.decide_on(op, wanted, &choices, &mut next);
            }
            by_wanted = narrow(next);
        }
        frontier.choices = by_wanted.into_values().flatten().collect();
        keep_best(&mut frontier.choices);
        frontier
    }

    /// Extends each of `choices` in both ways, by keeping the operator's outputs and by replaying it.
    fn decide_on(
        &mut self,
        op: &ModelOp,
        mut wanted: Vec<usize>,
        choices: &[Choice],
        next: &mut ChoicesByWanted,
    ) {
        let mut outputs = op.outputs.clone();
        outputs.retain(|value| value.is_saved || wanted.contains(&value.id));
        wanted.retain(|id| outputs.iter().all(|value| value.id != *id));
        if outputs.iter().all(|value| value.is_keepable) {
            let keeping = next.entry(wanted.clone()).or_default();
            for mut choice in choices.iter().copied() {
                for value in &outputs {
                    choice.bytes += value.bytes;
                    choice.last_decision = self.add_decision(value.id, choice.last_decision);
                }
                keeping.push(choice);
            }
        }
        if !outputs.is_empty() {
            let replaying = next.entry(union(wanted, &op.operands)).or_default();
            for mut choice in choices.iter().copied() {
                choice.nanoseconds += op.nanoseconds;
                replaying.push(choice);
            }
        }
    }

    /// Takes one choice from each region, so that the bytes up to each region stay within its room.
    /// The decisions are the indices of those choices.
    pub(super) fn of_forward<'a>(regions: impl Iterator<Item = (&'a Self, usize)>) -> Self {
        let mut forward = Self {
            choices: vec![Choice::default()],
            decisions: Vec::new(),
        };
        for (region, room) in regions {
            forward.append(region, room);
        }
        forward
    }

    fn append(&mut self, region: &Self, room: usize) {
        let (earlier, count) = (std::mem::take(&mut self.choices), region.choices.len());
        let most_bytes = |choices: &[Choice]| choices.last().map_or(0, |choice| choice.bytes);
        let most_bytes = room.min(most_bytes(&earlier) + most_bytes(&region.choices));
        let mut sums = Candidates::new(earlier.len() * count, most_bytes);
        // On a tie the first sum wins, which leaves the bytes to later layers. Backward frees those
        // first, so the peak is lower.
        for (earlier_index, before) in earlier.iter().enumerate() {
            for (index, choice) in region.choices.iter().enumerate() {
                if before.bytes + choice.bytes > room {
                    break;
                }
                // Most sums are dropped, so for now a sum only notes the pair that it came from.
                sums.add(Choice {
                    bytes: before.bytes + choice.bytes,
                    nanoseconds: before.nanoseconds + choice.nanoseconds,
                    last_decision: Some((earlier_index * count + index) as u32),
                });
            }
        }
        for mut sum in sums.best() {
            let pair = sum.last_decision.unwrap_or_default() as usize;
            sum.last_decision =
                self.add_decision(pair % count, earlier[pair / count].last_decision);
            self.choices.push(sum);
        }
    }

    /// A choice's decisions, from the last that was made to the first.
    pub(super) fn decisions(&self, choice: Choice) -> impl Iterator<Item = usize> {
        let mut next = choice.last_decision;
        std::iter::from_fn(move || {
            let decision = self.decisions[next? as usize];
            next = decision.previous;
            Some(decision.number)
        })
    }

    fn add_decision(&mut self, number: usize, previous: Option<u32>) -> Option<u32> {
        self.decisions.push(Decision { number, previous });
        u32::try_from(self.decisions.len() - 1).ok()
    }
}

fn union(mut set: Vec<usize>, other: &[usize]) -> Vec<usize> {
    set.extend(other);
    set.sort_unstable();
    set.dedup();
    set
}

/// Prunes each set's choices, and merges surplus sets. To want too much is safe, if not the best.
fn narrow(mut by_wanted: ChoicesByWanted) -> ChoicesByWanted {
    while by_wanted.len() > MOST_WANTED_SETS
        && let Some((one, choices)) = by_wanted.pop_last()
        && let Some((other, more_choices)) = by_wanted.pop_last()
    {
        let merged = by_wanted.entry(union(one, &other)).or_default();
        merged.extend(choices);
        merged.extend(more_choices);
    }
    for choices in by_wanted.values_mut() {
        keep_best(choices);
    }
    by_wanted
}

#[cfg(test)]
mod tests;
