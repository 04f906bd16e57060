//! The edges of autograd's graph, and gradients that are taken along a part of it.

use cxx::UniquePtr;
use tch::Tensor;

use crate::observer::is_installed;
use crate::passes::{self, Passes};
use crate::rerun::list;
use crate::tensor::adopt;
use crate::{Error, RawTensor, Result, ffi, unobserved};

/// One input of one of autograd's nodes: where a tensor's gradient goes. It keeps the node alive.
pub struct Edge(UniquePtr<ffi::Edge>);

// SAFETY: it is a counted pointer to a node, which autograd itself passes between threads.
unsafe impl Send for ffi::Edge {}

/// A point in the order in which this thread makes nodes.
#[derive(Clone, Copy)]
pub struct NodeMark(u64);

impl NodeMark {
    /// The point before the next node.
    pub fn now() -> Self {
        Self(ffi::next_node_number())
    }
}

impl Edge {
    /// Where the tensor's gradient goes, if it needs one.
    pub fn of(tensor: &Tensor) -> Result<Option<Self>> {
        Ok(Self::new(ffi::gradient_edge(RawTensor::of(tensor))?))
    }

    pub(crate) fn new(edge: UniquePtr<ffi::Edge>) -> Option<Self> {
        (!edge.is_null()).then_some(Self(edge))
    }

    /// Its node's identity, and which of that node's inputs it is.
    pub fn id(&self) -> (usize, u32) {
        (ffi::node_id(&self.0), ffi::input_number(&self.0))
    }

    /// Whether this thread has made its node since `mark`. No leaf's node counts.
    pub fn is_made_since(&self, mark: NodeMark) -> bool {
        ffi::is_made_since(&self.0, mark.0)
    }

    /// Whether its gradient is in fp16.
    pub fn takes_fp16(&self) -> bool {
        ffi::takes_fp16(&self.0)
    }

    /// Whether its node has a [`refusal`](crate::Rerun::refusal).
    pub fn refuses_selection(&self) -> bool {
        ffi::refuses_selection(&self.0)
    }

    /// The tensor whose gradient its node adds up, if there is one.
    pub(crate) fn leaf(&self) -> Option<Tensor> {
        // SAFETY: C++ has just made it with `new`.
        Some(unsafe { adopt(ffi::leaf_of(&self.0)) }).filter(Tensor::defined)
    }

    /// The tensors that would get a gradient from a backward pass which starts here.
    pub fn leaves(&self) -> Vec<Tensor> {
        passes::lock().leaves_behind(std::slice::from_ref(self))
    }

    /// The edges that leave its node, each with its index.
    pub fn next(&self) -> Vec<(usize, Self)> {
        self.next_under_lock(&passes::lock())
    }

    pub(crate) fn next_under_lock(&self, _lock: &Passes) -> Vec<(usize, Self)> {
        let next = |index| Some((index, Self::new(ffi::next_edge(&self.0, index))?));
        (0..ffi::next_count(&self.0)).filter_map(next).collect()
    }

    /// Makes one of those lead elsewhere, or nowhere.
    ///
    /// libtorch does not lock a node's edges, so this fails if a backward pass that is under way
    /// can reach the node.
    pub fn redirect(&self, index: usize, next: Option<&Self>) -> Result<()> {
        // The old edge may be its node's last owner, and dropping a node can run any code.
        let _old;
        let mut passes = passes::lock();
        if index >= ffi::next_count(&self.0) {
            return Err(Error("there is no such edge".into()));
        }
        if !is_installed() || passes.reach(self.id().0) {
            let problem = "another backward pass is going through a tile that has not ended";
            return Err(Error(problem.into()));
        }
        _old = ffi::next_edge(&self.0, index);
        match next {
            Some(next) => ffi::set_next_edge(&self.0, index, &next.0),
            None => ffi::cut_next_edge(&self.0, index),
        }
        Ok(())
    }

    /// A tensor of its gradient's type, shape and device, if that is dense. It has no values.
    pub fn example(&self) -> Result<Option<Tensor>> {
        let example = unobserved(|| ffi::gradient_example(&self.0))?;
        // SAFETY: C++ has just made it with `new`.
        Ok(Some(unsafe { adopt(example) }).filter(Tensor::defined))
    }

    /// Gives a tensor without history a node that adds up its gradients, and passes the sum here.
    pub fn lead_from(&self, tensor: &Tensor) -> Result<()> {
        Ok(ffi::lead_to(RawTensor::of(tensor), &self.0)?)
    }
}

/// The gradients of `inputs`, undefined where there is none. The graph stays, and autocast is off.
pub fn gradients_of(
    (output, gradient): (&Tensor, &Tensor),
    inputs: &[Tensor],
    creates_graph: bool,
) -> Result<Vec<Tensor>> {
    let (output, gradient) = (RawTensor::of(output), RawTensor::of(gradient));
    let found = ffi::gradients_of(output, gradient, &list(inputs), creates_graph)?;
    Ok(Vec::from_iter(
        (0..found.size()).map(|index| found.at(index).to_tensor()),
    ))
}

/// Whether backward may come again to the node that this thread is running.
pub fn keeps_graph() -> bool {
    crate::current_backward_id() < 0 || ffi::keeps_graph()
}

/// Runs `body` while autocast neither reuses nor remembers a weight's cast.
pub fn without_cached_casts<T>(body: impl FnOnce() -> T) -> T {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            ffi::exchange_autocast_cache(self.0);
        }
    }
    let _restore = Restore(ffi::exchange_autocast_cache(false));
    body()
}
