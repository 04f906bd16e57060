//! Finds the loops and chains that add layers to a `Sequential`.
//!
//! A `Sequential` runs its layers in a loop inside tch, which cannot be wrapped. So the site is the
//! code that builds it, and each layer is wrapped as it is added.

use syn::{Expr, ExprMethodCall};

use super::fact::{Fact, LoopId, Value};
use super::findings::{Form, Region, Site};
use super::kinds::{Kind, Reason};
use super::state::{EarlyChain, LoopRegion, Walker};
use crate::ast::{address, peel};
use crate::call::Call;
use crate::chain::Chain;
use crate::options::Options;

impl<'a> Walker<'a, '_> {
    /// If `expr` is a chain such as `seq.add(layer).add_fn(f)`, adds it to the loop in which `seq`
    /// grows.
    pub(super) fn find_additions(&mut self, expr: &'a Expr) {
        if self.exclusion.is_some() {
            return;
        }
        let Some(chain) = Chain::of(expr) else {
            return;
        };
        if !self.note_links(&chain) {
            return;
        }
        let sequence = self.scopes.fact(chain.start);
        if let Some(&innermost) = self.loops_that_grow(&sequence).last() {
            if self.adds_to_sequential(expr, &chain, &sequence, innermost) {
                self.add_chain_to_loop(expr, sequence, innermost);
            }
        } else if chain.layers().next().is_some() {
            self.suggest_chain(expr, &chain, &sequence);
            if let Some(origin) = sequence.origin {
                self.early_chains.push(EarlyChain { origin, expr });
            }
        }
    }

    /// Records the links of `chain` as seen. Returns false if they were seen before, as part of a
    /// longer chain or of a marked one.
    pub(super) fn note_links(&mut self, chain: &Chain<'a>) -> bool {
        for link in &chain.links {
            if !self.seen_links.insert(address(*link)) {
                return false;
            }
        }
        true
    }

    /// The open loops that began after `sequence` was made, outermost first.
    fn loops_that_grow(&self, sequence: &Fact) -> &[LoopId] {
        self.scopes
            .open_loops
            .get(sequence.depth..)
            .unwrap_or_default()
    }

    /// Whether `chain` adds to a `Sequential`. Tensors and many other types have an `add` too.
    fn adds_to_sequential(
        &self,
        expr: &Expr,
        chain: &Chain<'a>,
        sequence: &Fact,
        id: LoopId,
    ) -> bool {
        if sequence.value == Value::Sequential {
            return true;
        }
        // `Sequential::add` consumes its receiver, so nobody throws its result away.
        if sequence.value != Value::Unknown || !self.is_used(expr) {
            return false;
        }
        let is_marked_builder = self.loops[id].is_marked && !self.handles_tensors;
        chain.layers().any(|link| {
            let constructor = Call::of(peel(&link.args[0]));
            is_marked_builder || constructor.is_some_and(|call| self.makes_layer(&call))
        })
    }

    fn add_chain_to_loop(&mut self, chain: &'a Expr, sequence: Fact, innermost: LoopId) {
        // The site is the outermost loop of the nest, so that the layers are counted from the
        // first to the last, as the `Sequential` will run them.
        let mut site = innermost;
        for &id in self.loops_that_grow(&sequence).iter().rev() {
            if !self.loops[id].can_hold_counter() {
                break;
            }
            site = id;
        }
        if !self.options.wraps_loops() && !self.loops[site].is_marked {
            self.loops[site].note_reason(Reason::NotSelected);
            return;
        }
        if !self.try_use_turn(innermost) {
            return;
        }
        let label = sequence.name.unwrap_or_default();
        self.add_region(site, innermost, Region::Chain(chain), &label);
        if self.options.wraps_loops()
            && !self.options.is_reentrant()
            && let Some(origin) = sequence.origin
        {
            self.wrap_early_chains(origin, &label);
        }
    }

    /// Makes sites of what the `Sequential` from `origin` was given before its loop.
    fn wrap_early_chains(&mut self, origin: usize, label: &str) {
        for early in std::mem::take(&mut self.early_chains) {
            if early.origin == origin {
                self.add_chain_site(
                    early.expr,
                    label.to_owned(),
                    self.options.without_counting(),
                );
            } else {
                self.early_chains.push(early);
            }
        }
    }

    /// Makes a site of a chain that takes no loop's turn.
    pub(super) fn add_chain_site(&mut self, chain: &'a Expr, label: String, options: Options) {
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

    /// Chooses the final region for each chain of the loop `id`.
    ///
    /// A round that is a single `add` gets the simpler [`Region::Add`]. So does each `add` in the
    /// reentrant scheme, which wraps one layer at a time.
    pub(super) fn finish_additions(&mut self, id: LoopId) {
        let state = &mut self.loops[id];
        let regions = std::mem::take(&mut state.regions);
        let has_only_closures = regions.iter().all(adds_only_closures);
        for region in &regions {
            let Some(chain) = chain_of(region) else {
                state.regions.push(*region);
                continue;
            };
            let mut links_in_round = 0;
            let mut round_adds_layer = false;
            for other in &regions {
                if other.round == region.round
                    && let Some(other_chain) = chain_of(other)
                {
                    links_in_round += other_chain.links.len();
                    round_adds_layer |= other_chain.layers().next().is_some();
                }
            }

            // `Region::Add` swaps the method for another, which an `add::<T>` might not fit.
            let additions: Vec<&ExprMethodCall> = chain
                .layers()
                .filter(|link| link.turbofish.is_none())
                .collect();
            let is_single_add = links_in_round == 1 && additions.len() == 1;
            if is_single_add || state.options.is_reentrant() {
                for link in additions {
                    state.regions.push(LoopRegion {
                        region: Region::Add(link),
                        ..*region
                    });
                }
            } else if round_adds_layer || has_only_closures {
                // Where other rounds add layers, a round that adds only closures is pooling or
                // the like. It is dropped, so that it does not count as a layer.
                state.regions.push(*region);
            }
        }
    }

    /// Notes that the innermost loop builds layers, if `call` makes one.
    pub(super) fn note_building(&mut self, call: &Call<'a>) {
        if self.scopes.innermost_loop().is_some() && self.makes_layer(call) {
            self.note_reason(Reason::OnlyBuilds);
        }
    }

    /// Whether `call` is a function that gets a new path in a variable store, as in `block(p / i)`.
    fn makes_layer(&self, call: &Call<'a>) -> bool {
        call.receiver.is_none()
            && call.arguments.iter().any(|argument| {
                let is_new_path = matches!(peel(argument), Expr::Binary(_) | Expr::MethodCall(_));
                is_new_path && self.scopes.fact(argument).value == Value::VariablePath
            })
    }
}

fn chain_of<'a>(region: &LoopRegion<'a>) -> Option<Chain<'a>> {
    match region.region {
        Region::Chain(expr) => Chain::of(expr),
        _ => None,
    }
}

fn adds_only_closures(region: &LoopRegion<'_>) -> bool {
    chain_of(region).is_some_and(|chain| chain.layers().next().is_none())
}
