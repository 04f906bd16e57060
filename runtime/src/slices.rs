//! Slices of a tensor whose gradients are written straight into one buffer. Tiles and the loss use them.
//!
//! libtorch's `split` keeps every slice's gradient and then copies them all into a new tensor, which
//! takes the gradient's memory twice. Here each slice has an autograd node that copies its gradient
//! into the buffer and passes on nothing. All of those lead to one further node, which passes on the
//! buffer. Autograd runs that one after every slice that the backward pass reaches.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tch::{Kind, TchError, Tensor};
use tch_checkpoint_bridge::{
    self as bridge, Edge, RawTensor, Rerun, attach_rerun, current_backward_id, is_grad_enabled,
    unobserved,
};

pub(crate) struct Slices {
    /// The node that passes on the buffer, unless the whole needs no gradient.
    last_node: Option<Tensor>,
    gradient: Arc<Gradient>,
}

struct Gradient {
    dim: i64,
    length: i64,
    /// One for each backward pass, since threads may go through one graph at once.
    passes: Mutex<FxHashMap<i64, Assembly>>,
}

impl Slices {
    /// Prepares to slice `whole` along `dim`, which must be one of its dimensions.
    pub(crate) fn of(whole: &Tensor, dim: i64) -> Result<Self, TchError> {
        let gradient = Arc::new(Gradient {
            dim,
            length: whole.size()[dim as usize],
            passes: Mutex::default(),
        });
        let mut last_node = None;
        if is_grad_enabled() && whole.requires_grad() {
            let gradient = gradient.clone();
            let pass_on = move |_: &Tensor| gradient.take().finish();
            last_node = Some(with_backward(whole, pass_on)?);
        }
        Ok(Self {
            last_node,
            gradient,
        })
    }

    /// Makes `slice`, which has no history, stand for these `rows` of the whole.
    ///
    /// Autograd runs the newest node first. So a slice that is attached right before its operators
    /// run has its gradient copied, and freed, before backward begins on the slice before it.
    pub(crate) fn attach(&self, slice: &Tensor, rows: &Range<i64>) -> Result<(), TchError> {
        let Some(last_node) = &self.last_node else {
            return Ok(());
        };
        let (gradient, first_row) = (self.gradient.clone(), rows.start);
        let node = Node(move |piece: &Tensor| {
            // It is out of the map meanwhile, so that an error frees it.
            let mut assembly = gradient.take();
            assembly.add(first_row, piece)?;
            gradient
                .passes
                .lock()
                .insert(current_backward_id(), assembly);
            Ok(vec![Tensor::new()])
        });
        let (inputs, outputs) = ([last_node.shallow_clone()], [slice.shallow_clone()]);
        Ok(attach_rerun(Box::new(node), &inputs, &outputs)?)
    }
}

impl Gradient {
    /// What has arrived in this backward pass so far.
    fn take(&self) -> Assembly {
        let arrived = self.passes.lock().remove(&current_backward_id());
        arrived.unwrap_or_else(|| Assembly::new(self.dim, self.length))
    }
}

/// A gradient that arrives in pieces along one dimension. Rows that none has are zeros.
pub(crate) struct Assembly {
    dim: i64,
    length: i64,
    buffer: Tensor,
    /// The rows of each piece, and the piece itself unless that is in the buffer.
    pieces: Vec<(Range<i64>, Tensor)>,
}

impl Assembly {
    pub(crate) fn new(dim: i64, length: i64) -> Self {
        Self {
            dim,
            length,
            buffer: Tensor::new(),
            pieces: Vec::new(),
        }
    }

    /// Adds a piece, unless it is undefined.
    pub(crate) fn add(&mut self, first_row: i64, piece: &Tensor) -> Result<(), TchError> {
        if !piece.defined() {
            return Ok(());
        }
        let mut piece = densified(piece)?;
        let count = piece.size()[self.dim as usize];
        // A pass that makes a graph cannot write in place, and the whole needs no copy.
        if !is_grad_enabled() && count < self.length {
            if !self.buffer.defined() {
                self.buffer = pattern_with_rows(&piece, self.dim, self.length)?.f_empty_like()?;
            }
            let mut place = self.buffer.f_narrow(self.dim, first_row, count)?;
            place.f_copy_(&std::mem::take(&mut piece))?;
        }
        self.pieces.push((first_row..first_row + count, piece));
        Ok(())
    }

    /// The whole gradient, which is undefined if no piece has come.
    pub(crate) fn finish(mut self) -> Result<Tensor, TchError> {
        if self.pieces.is_empty() {
            return Ok(Tensor::new());
        }
        self.pieces.sort_by_key(|(rows, _)| rows.start);
        if self.buffer.defined() {
            for gap in self.gaps() {
                let mut rows = self
                    .buffer
                    .f_narrow(self.dim, gap.start, gap.end - gap.start)?;
                drop(rows.f_zero_()?);
            }
            return Ok(self.buffer);
        }
        for gap in self.gaps() {
            let zeros = pattern_with_rows(&self.pieces[0].1, self.dim, gap.end - gap.start)?
                .f_zeros_like()?;
            self.pieces.push((gap, zeros));
        }
        self.pieces.sort_by_key(|(rows, _)| rows.start);
        let mut pieces = Vec::from_iter(self.pieces.into_iter().map(|(_, piece)| piece));
        if pieces.len() == 1 {
            return Ok(pieces.remove(0));
        }
        Tensor::f_cat(&pieces, self.dim)
    }

    /// The rows that lie between the pieces, which are in order.
    fn gaps(&self) -> Vec<Range<i64>> {
        let (mut gaps, mut next_row) = (Vec::new(), 0);
        for (rows, _) in &self.pieces {
            gaps.push(next_row..rows.start);
            next_row = rows.end;
        }
        gaps.push(next_row..self.length);
        gaps.retain(|gap| !gap.is_empty());
        gaps
    }
}

/// The size of a tensor's elements, which may be only a part of its storage.
pub(crate) fn bytes_of(tensor: &Tensor) -> Result<usize, TchError> {
    Ok(tensor.numel() * tensor.f_kind()?.elt_size_in_bytes())
}

/// A tensor with no elements of its own, like `piece` but with so many rows. See [`pattern_beside`].
pub(crate) fn pattern_with_rows(piece: &Tensor, dim: i64, rows: i64) -> Result<Tensor, TchError> {
    let mut shape = piece.size();
    shape[dim as usize] = rows;
    pattern_beside(piece, &shape, piece.f_kind()?)
}

/// A tensor from which `empty_like` and `zeros_like` make a contiguous one on the device of `example`.
/// That detour is needed because tch cannot name every device.
pub(crate) fn pattern_beside(
    example: &Tensor,
    shape: &[i64],
    kind: Kind,
) -> Result<Tensor, TchError> {
    unobserved(|| {
        let nothing = example.f_as_strided([0], [1], 0)?.f_to_kind(kind)?;
        let element = nothing.f_empty_like()?.f_resize_([1])?;
        element.f_as_strided(shape, vec![0; shape.len()], 0)
    })
}

/// An alias of `tensor`, whose gradient passes through `backward` on its way to that of `tensor`.
pub(crate) fn with_backward(
    tensor: &Tensor,
    backward: impl Fn(&Tensor) -> Result<Tensor, TchError> + Send + Sync + 'static,
) -> Result<Tensor, TchError> {
    let alias = unobserved(|| RawTensor::of(tensor).without_history())?;
    let node = Node(move |gradient: &Tensor| Ok(vec![backward(gradient)?]));
    attach_rerun(
        Box::new(node),
        &[tensor.shallow_clone()],
        &[alias.shallow_clone()],
    )?;
    Ok(alias)
}

/// A tensor that has no values, and takes the gradient of `tensor` to where that goes. It is undefined
/// if `tensor` needs no gradient.
pub(crate) fn stand_in(tensor: &Tensor) -> Result<Tensor, TchError> {
    let Some(edge) = Edge::of(tensor)? else {
        return Ok(Tensor::new());
    };
    let Some(example) = edge.example()? else {
        return Ok(tensor.shallow_clone());
    };
    edge.lead_from(&example)?;
    Ok(example)
}

/// A node of autograd's graph with one output. Its function gives a gradient for each input.
pub(crate) struct Node<F>(pub(crate) F);

impl<F: Fn(&Tensor) -> Result<Vec<Tensor>, TchError> + Send + Sync> Rerun for Node<F> {
    fn backward(&self, gradients: &[Tensor]) -> bridge::Result<Vec<Tensor>> {
        Ok((self.0)(&gradients[0])?)
    }

    fn release(&self) {}

    fn refusal(&self) -> Option<String> {
        None
    }
}

/// `to_dense` takes other arguments in the oldest supported tch, so this adds to zeros instead.
fn densified(tensor: &Tensor) -> Result<Tensor, TchError> {
    if !tensor.is_sparse() {
        return Ok(tensor.shallow_clone());
    }
    Tensor::f_zeros(tensor.size(), (tensor.f_kind()?, tensor.device()))?.f_add(tensor)
}
