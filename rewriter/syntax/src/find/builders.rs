//! Loops and chains that add layers to a `Sequential`.

use syn::{Expr, ExprMethodCall};

use super::fact::{Fact, LoopId, Value};
use super::findings::{Form, Region, Site};
use super::state::{Claimed, Walker};
use super::verdict::{Kind, Reason};
use crate::ast::{address, peel};
use crate::call::Call;
use crate::chain::Chain;
use crate::options::Options;

impl<'a> Walker<'a, '_> {
    /// Takes `seq.add(layer).add_fn(f)` for the loop in which `seq` grows.
    pub(super) fn find_additions(&mut self, expr: &'a Expr) {
        let Some(chain) = Chain::of(expr).filter(|_| self.muted.is_none()) else {
            return;
        };
        if !self.take_links(&chain) {
            return;
        }
        let sequence = self.scopes.fact(chain.start);
        let growing = self.scopes.open_loops.get(sequence.depth..);
        match growing.and_then(<[_]>::last).copied() {
            Some(innermost) if self.is_sequential(&sequence, &chain, expr, innermost) => {
                self.claim_addition(expr, sequence, innermost);
            }
            None if chain.layers().next().is_some() => {
                self.note_chain(expr, &chain, &sequence);
                (self.early_chains).extend(sequence.origin.map(|origin| (origin, expr)));
            }
            _ => {}
        }
    }

    /// Says whether they were still to be had.
    pub(super) fn take_links(&mut self, chain: &Chain<'a>) -> bool {
        (chain.links.iter()).all(|link| self.linked.insert(address(*link)))
    }

    fn is_sequential(&self, sequence: &Fact, chain: &Chain<'a>, expr: &Expr, id: LoopId) -> bool {
        let adds_layer = |link: &'a ExprMethodCall| {
            Call::of(peel(&link.args[0])).is_some_and(|new| self.makes_layer(&new))
                || (self.loops[id].is_marked && !self.handles_tensors)
        };
        sequence.value == Value::Sequential
            || (sequence.value == Value::Unknown
                && self.discarded != address(expr)
                && chain.layers().any(adds_layer))
    }

    fn claim_addition(&mut self, chain: &'a Expr, sequence: Fact, innermost: LoopId) {
        // Layers are counted through a whole nest of loops, as they will be run.
        let growing = self.scopes.open_loops[sequence.depth..].iter().rev();
        let nest = growing.take_while(|id| self.loops[**id].can_hold_counter());
        let id = nest.last().copied().unwrap_or(innermost);
        let is_marked = self.loops[id].is_marked;
        if !self.options.wraps_loops() && !is_marked {
            self.loops[id].note(Reason::NotSelected);
        } else if self.can_see_turn(innermost) {
            let label = sequence.name.unwrap_or_default();
            self.add_region(id, innermost, Region::Chain(chain), &label);
            if self.options.wraps_loops() && !self.options.is_reentrant() {
                let is_its_start = |(origin, _): &mut _| Some(*origin) == sequence.origin;
                for (_, early) in Vec::from_iter(self.early_chains.extract_if(.., is_its_start)) {
                    self.add_chain(early, label.clone(), self.options.without_counting());
                }
            }
        }
    }

    /// Makes a site of a chain that is in no loop's round.
    pub(super) fn add_chain(&mut self, chain: &'a Expr, label: String, options: Options) {
        if let Some(last) = Call::of(chain) {
            self.found.sites.push(Site {
                kind: Kind::Builder,
                label,
                anchor: last.anchor,
                options,
                form: Form::Chain(chain),
            });
        }
    }

    /// Gives each round of a builder its shape: the plain `add` where that is all of the round.
    pub(super) fn settle_additions(&mut self, id: LoopId) {
        let state = &mut self.loops[id];
        let all = std::mem::take(&mut state.regions);
        let chain_of = |claimed: &Claimed<'a>| match claimed.region {
            Region::Chain(expr) => Chain::of(expr),
            _ => None,
        };
        let has_layer = |one: &Claimed<'a>| chain_of(one).is_none_or(|it| it.layers().count() > 0);
        for claimed in &all {
            let Some(chain) = chain_of(claimed) else {
                state.regions.push(*claimed);
                continue;
            };
            let in_round = || all.iter().filter(|other| other.round == claimed.round);
            let links: usize = in_round().flat_map(chain_of).map(|it| it.links.len()).sum();
            let adds_layer = in_round().any(|other| chain_of(other).is_some() && has_layer(other));
            let is_plain = |link: &&ExprMethodCall| link.turbofish.is_none();
            let as_region = |link| Claimed {
                region: Region::Add(link),
                ..*claimed
            };
            let additions = Vec::from_iter(chain.layers().filter(is_plain).map(as_region));
            if state.options.is_reentrant() || (links, additions.len()) == (1, 1) {
                state.regions.extend(additions);
            } else if adds_layer || !all.iter().any(has_layer) {
                // Beside layers, a round of closures alone is pooling or the like, and no turn.
                state.regions.push(*claimed);
            }
        }
    }

    pub(super) fn note_building(&mut self, call: &Call<'a>) {
        if self.scopes.innermost_loop().is_some() && self.makes_layer(call) {
            self.note(Reason::OnlyBuilds);
        }
    }

    /// Whether `call` is given a part of a variable store, as in `block(p / i)`.
    fn makes_layer(&self, call: &Call<'a>) -> bool {
        call.receiver.is_none()
            && call.arguments.iter().any(|argument| {
                let is_new_path = matches!(peel(argument), Expr::Binary(_) | Expr::MethodCall(_));
                is_new_path && self.scopes.fact(argument).value == Value::VariablePath
            })
    }
}
