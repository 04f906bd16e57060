//! The backward passes that are under way, so that no edge changes while one of them may read it.
//!
//! A pass is listed with its roots before libtorch reads any edge, and stays listed until it ends.
//! An edge is read or changed from Rust only under the list's lock, and is changed only if no listed
//! pass can reach its node. So the nodes that a pass can reach never change, and are found once.

use std::sync::{Mutex, MutexGuard, PoisonError};

use cxx::UniquePtr;
use rustc_hash::FxHashSet;
use tch::Tensor;

use crate::{Edge, ffi};

static PASSES: Mutex<Passes> = Mutex::new(Passes {
    running: Vec::new(),
    begun: 0,
});

pub(crate) struct Passes {
    running: Vec<Pass>,
    begun: u64,
}

struct Pass {
    number: u64,
    roots: Vec<Edge>,
    /// The ids of the nodes that it can reach, once that has been asked.
    nodes: Option<FxHashSet<usize>>,
}

pub(crate) fn lock() -> MutexGuard<'static, Passes> {
    PASSES.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Passes {
    /// Whether any of them can come to the node with this id.
    pub(crate) fn reach(&mut self, node: usize) -> bool {
        for index in 0..self.running.len() {
            let known = self.running[index].nodes.take();
            let nodes = known.unwrap_or_else(|| self.nodes_behind(&self.running[index].roots));
            if self.running[index].nodes.insert(nodes).contains(&node) {
                return true;
            }
        }
        false
    }

    fn nodes_behind(&self, roots: &[Edge]) -> FxHashSet<usize> {
        self.visit_nodes_behind(roots, |_| ())
    }

    pub(crate) fn leaves_behind(&self, roots: &[Edge]) -> Vec<Tensor> {
        let mut leaves = Vec::new();
        self.visit_nodes_behind(roots, |edge| leaves.extend(edge.leaf()));
        leaves
    }

    /// Shows `visit` an edge to each node that the roots lead to, and returns the ids of those nodes.
    fn visit_nodes_behind(&self, roots: &[Edge], mut visit: impl FnMut(&Edge)) -> FxHashSet<usize> {
        let mut nodes = FxHashSet::default();
        let mut pending = Vec::new();
        for root in roots {
            nodes.insert(root.id().0);
            visit(root);
            pending.extend(root.next_under_lock(self));
        }
        while let Some((_, edge)) = pending.pop() {
            if nodes.insert(edge.id().0) {
                visit(&edge);
                pending.extend(edge.next_under_lock(self));
            }
        }
        nodes
    }
}

/// A backward pass, which stays in the list until this is dropped.
pub struct RunningPass(u64);

impl RunningPass {
    /// The tensors that it can give a gradient.
    pub fn leaves(&self) -> Vec<Tensor> {
        let passes = lock();
        match passes.running.iter().find(|pass| pass.number == self.0) {
            Some(pass) => passes.leaves_behind(&pass.roots),
            None => Vec::new(),
        }
    }
}

pub(crate) fn list_pass() -> Box<RunningPass> {
    let mut passes = lock();
    passes.begun += 1;
    let number = passes.begun;
    passes.running.push(Pass {
        number,
        roots: Vec::new(),
        nodes: None,
    });
    Box::new(RunningPass(number))
}

pub(crate) fn add_root(running: &RunningPass, root: UniquePtr<ffi::Edge>) {
    let mut passes = lock();
    if let Some(pass) = passes.running.iter_mut().find(|it| it.number == running.0) {
        pass.roots.extend(Edge::new(root));
        pass.nodes = None;
    }
}

impl Drop for RunningPass {
    fn drop(&mut self) {
        // The pass's caller still owns the roots, so no node is freed under the lock.
        lock().running.retain(|pass| pass.number != self.0);
    }
}
