//! Where gradients leave the tiles: towards the weights, and whatever else the closure borrows.
//!
//! Each such edge of autograd's graph is led through a gate, a node that all the tiles share and
//! that only passes its gradient on. Autograd adds up in a gate's type, which may be wider than the
//! weight's. And a gradient that is taken at the gates goes no further, even where an input was
//! itself made from one of the weights.

use rustc_hash::{FxHashMap, FxHashSet};
use tch::{Kind, TchError, Tensor};
use tch_checkpoint_bridge::{Edge, NodeMark, gradients_of, unobserved};

use super::sums::kind_of_sum;

/// The edges that leave one tile's part of the graph.
#[derive(Default)]
pub(super) struct Exits {
    nodes: Vec<Edge>,
    exits: Vec<Exit>,
    /// Its gradients cannot be taken ahead of backward: they are in fp16, and would underflow
    /// without the loss scale, or a reentrant layer or a sparse tensor is in the way.
    pub(super) needs_backward: bool,
}

struct Exit {
    /// The index in `nodes` of the node that the edge leaves, and the edge's number at that node.
    node: usize,
    edge: usize,
    to: Edge,
    /// A tensor with the shape, type and device of the gradient that passes here.
    example: Tensor,
    /// The input to whose slice it leads, if it does. No other tile has a gradient for that slice.
    input: Option<usize>,
}

/// The bytes of the gradients that tiles add up, in their own types and in those of long sums.
#[derive(Clone, Copy, Default)]
pub(super) struct WeightGradients {
    pub(super) all: usize,
    pub(super) wide: usize,
    pub(super) largest: usize,
    pub(super) largest_wide: usize,
}

impl Exits {
    /// Follows the nodes that were made since `mark`, from `result`.
    pub(super) fn find(
        result: &Tensor,
        mark: NodeMark,
        slices: &[Tensor],
    ) -> Result<Self, TchError> {
        let mut found = Self::default();
        let Some(root) = Edge::of(result)?.filter(|root| root.is_made_since(mark)) else {
            return Ok(found);
        };
        let mut own = Vec::new();
        for slice in slices {
            own.push(Edge::of(slice)?.as_ref().map(Edge::id));
        }
        found.needs_backward = root.takes_fp16();
        let (mut seen, mut pending) = (FxHashSet::from_iter([root.id().0]), vec![root]);
        while let Some(node) = pending.pop() {
            found.needs_backward |= node.refuses_selection();
            for (index, to) in node.next() {
                found.needs_backward |= to.takes_fp16();
                if to.is_made_since(mark) {
                    if seen.insert(to.id().0) {
                        pending.push(to);
                    }
                } else if let Some(example) = to.example()? {
                    found.exits.push(Exit {
                        node: found.nodes.len(),
                        edge: index,
                        input: own.iter().position(|id| *id == Some(to.id())),
                        to,
                        example,
                    });
                } else {
                    found.needs_backward = true;
                }
            }
            found.nodes.push(node);
        }
        Ok(found)
    }

    pub(super) fn weight_gradients(&self) -> Result<WeightGradients, TchError> {
        let (mut bytes, mut seen) = (WeightGradients::default(), FxHashSet::default());
        for exit in self
            .exits
            .iter()
            .filter(|exit| exit.input.is_none() && seen.insert(exit.to.id()))
        {
            let size_in = |kind: Kind| exit.example.numel() * kind.elt_size_in_bytes();
            let own = size_in(exit.example.f_kind()?);
            let wide = size_in(kind_of_sum(&exit.example, usize::MAX)?);
            bytes.all += own;
            bytes.wide += wide;
            bytes.largest = bytes.largest.max(own);
            bytes.largest_wide = bytes.largest_wide.max(wide);
        }
        Ok(bytes)
    }
}

#[derive(Default)]
pub(super) struct Gates {
    by_exit: FxHashMap<(usize, u32), usize>,
    pub(super) all: Vec<Gate>,
}

pub(super) struct Gate {
    /// It has no values, and its gradient is the gate's.
    pub(super) tensor: Tensor,
    /// The input to whose slice it leads. All the tiles share any other gate.
    pub(super) input: Option<usize>,
    entry: Edge,
    exit: Edge,
}

impl Gates {
    /// Gates the exits at which a sum over so many tiles needs a wider type.
    pub(super) fn widen(
        &mut self,
        Exits { nodes, exits, .. }: Exits,
        tiles: usize,
    ) -> Result<(), TchError> {
        for exit in exits.into_iter().filter(|exit| exit.input.is_none()) {
            let kind = kind_of_sum(&exit.example, tiles)?;
            if kind != exit.example.f_kind()? {
                self.lead(&nodes, exit, kind)?;
            }
        }
        Ok(())
    }

    /// Gates every exit, and returns the gates that the tile reaches.
    pub(super) fn enclose(
        &mut self,
        Exits { nodes, exits, .. }: Exits,
    ) -> Result<Vec<usize>, TchError> {
        let mut reached = Vec::new();
        for exit in exits {
            let kind = exit.example.f_kind()?;
            reached.push(self.lead(&nodes, exit, kind)?);
        }
        reached.sort_unstable();
        reached.dedup();
        Ok(reached)
    }

    /// The gradients of an enclosed tile's result at the gates that it has `reached`.
    pub(super) fn gradients(
        &self,
        result: &Tensor,
        gradient: &Tensor,
        reached: &[usize],
        creates_graph: bool,
    ) -> Result<Vec<Tensor>, TchError> {
        let tensors = reached
            .iter()
            .map(|gate| self.all[*gate].tensor.shallow_clone());
        Ok(gradients_of(
            (result, gradient),
            &Vec::from_iter(tensors),
            creates_graph,
        )?)
    }

    /// Runs `body` while these gates lead nowhere, so that autograd does not walk the whole model.
    pub(super) fn shut<T>(
        &self,
        reached: &[usize],
        body: impl FnOnce() -> Result<T, TchError>,
    ) -> Result<T, TchError> {
        for gate in reached {
            self.all[*gate].entry.redirect(0, None)?;
        }
        let outcome = body();
        for gate in reached {
            let gate = &self.all[*gate];
            gate.entry.redirect(0, Some(&gate.exit))?;
        }
        outcome
    }

    fn lead(&mut self, nodes: &[Edge], exit: Exit, kind: Kind) -> Result<usize, TchError> {
        let index = *self.by_exit.entry(exit.to.id()).or_insert(self.all.len());
        if index == self.all.len() {
            let tensor = unobserved(|| {
                let element = exit.example.f_as_strided([0_i64; 0], [0_i64; 0], 0)?;
                element.f_to_kind(kind)?.f_expand_as(&exit.example)
            })?;
            exit.to.lead_from(&tensor)?;
            self.all.push(Gate {
                entry: Edge::of(&tensor)?.expect("it has just been given a node"),
                tensor,
                input: exit.input,
                exit: exit.to,
            });
        }
        nodes[exit.node].redirect(exit.edge, Some(&self.all[index].entry))?;
        Ok(index)
    }
}
