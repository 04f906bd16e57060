//! The calls into which `cross_entropy!` turns one expression.

use std::borrow::Borrow;
use std::cell::RefCell;
use std::sync::Arc;

use tch::{Kind, Reduction, TchError, Tensor};
use tch_checkpoint_bridge::RawTensor;
use tch_checkpoint_policy::{Keep, Offload, Policy};

use super::chunks::{self, Chunks};
use super::deferred::Deferred;
use super::reduce::{Criterion, RowLosses};
use crate::engine::context::witness;
use crate::site::{Site, Turn};

/// The label that `Tensor::nll_loss` and `Tensor::cross_entropy_for_logits` ignore.
const DEFAULT_IGNORE_INDEX: i64 = -100;

/// One evaluation of a `cross_entropy!`. Each method stands for tch's `f_` method of that name.
pub struct Loss {
    turn: Turn,
    deferred: RefCell<Deferred>,
}

impl Loss {
    /// A loss at this site, with nothing deferred yet.
    pub fn at(site: Site) -> Self {
        Self {
            turn: site.lone(),
            deferred: RefCell::default(),
        }
    }

    /// Defers a cast.
    pub fn to_kind(&self, tensor: &Tensor, kind: Kind) -> Result<Tensor, TchError> {
        if !self.may_defer(tensor) {
            return self.catch_up(tensor)?.f_to_kind(kind);
        }
        self.deferred.borrow_mut().cast(tensor, kind)
    }

    /// Defers a softmax, if it is over the last dimension.
    pub fn log_softmax(
        &self,
        tensor: &Tensor,
        dim: i64,
        kind: impl Into<Option<Kind>>,
    ) -> Result<Tensor, TchError> {
        let kind = kind.into();
        if self.may_defer(tensor) && (dim == -1 || dim == tensor.dim() as i64 - 1) {
            return self.deferred.borrow_mut().log_softmax(tensor, kind);
        }
        self.catch_up(tensor)?.f_log_softmax(dim, kind)
    }

    /// The loss of log-probabilities with two dimensions.
    pub fn nll_loss<W: Borrow<Tensor>>(
        &self,
        input: &Tensor,
        labels: &Tensor,
        weight: Option<W>,
        reduction: Reduction,
        ignore_index: i64,
    ) -> Result<Tensor, TchError> {
        let criterion = Criterion::new(&weight, reduction, ignore_index);
        self.finish(input, labels, &criterion, Input::LogProbabilities)
    }

    /// The loss of log-probabilities with any number of dimensions.
    pub fn nll_loss_nd<W: Borrow<Tensor>>(
        &self,
        input: &Tensor,
        labels: &Tensor,
        weight: Option<W>,
        reduction: Reduction,
        ignore_index: i64,
    ) -> Result<Tensor, TchError> {
        if input.defined() && input.dim() == 2 {
            return self.nll_loss(input, labels, weight, reduction, ignore_index);
        }
        let input = self.catch_up(input)?;
        input.f_nll_loss_nd(labels, weight, reduction, ignore_index)
    }

    /// `Tensor::nll_loss`, which takes only the labels.
    pub fn mean_nll_loss(&self, input: &Tensor, labels: &Tensor) -> Result<Tensor, TchError> {
        self.nll_loss::<Tensor>(input, labels, None, Reduction::Mean, DEFAULT_IGNORE_INDEX)
    }

    /// The mean loss of logits, with a softmax in fp32.
    pub fn cross_entropy_for_logits(
        &self,
        logits: &Tensor,
        labels: &Tensor,
    ) -> Result<Tensor, TchError> {
        self.mean_nll_loss(&self.log_softmax(logits, -1, Kind::Float)?, labels)
    }

    /// The loss of logits, with a softmax in their own type.
    pub fn cross_entropy_loss<W: Borrow<Tensor>>(
        &self,
        logits: &Tensor,
        labels: &Tensor,
        weight: Option<W>,
        reduction: Reduction,
        ignore_index: i64,
        label_smoothing: f64,
    ) -> Result<Tensor, TchError> {
        let criterion = Criterion {
            label_smoothing,
            ..Criterion::new(&weight, reduction, ignore_index)
        };
        self.finish(logits, labels, &criterion, Input::Logits)
    }

    /// Whether the tensor is large enough for chunks, and this site is switched on.
    fn may_defer(&self, tensor: &Tensor) -> bool {
        // A tile is small already, and chunks would look to its check like a choice of rows.
        if !chunks::is_large(tensor) || witness().is_some() {
            return false;
        }
        match self.turn.resolve(None).map(|resolved| resolved.policy) {
            Some(Ok(policy)) => policy.keep != Some(Keep::All),
            // The chunks' regions carry the error in the configuration to backward.
            Some(Err(_)) => true,
            None => false,
        }
    }

    /// Runs the deferred steps on the whole of a stand-in.
    fn catch_up(&self, stand_in: &Tensor) -> Result<Tensor, TchError> {
        self.deferred.take().run(stand_in)
    }

    fn finish(
        &self,
        stand_in: &Tensor,
        labels: &Tensor,
        criterion: &Criterion<'_>,
        input: Input,
    ) -> Result<Tensor, TchError> {
        let deferred = self.deferred.take();
        let call = Call {
            deferred: &deferred,
            criterion,
            input,
        };
        if self.may_defer(stand_in)
            && call.has_rows_of_classes(stand_in, labels)
            && let Some(chunks) = Chunks::of(stand_in, criterion.smooths())
            && let Some(kind) = call.kind_of_loss(stand_in, labels)
        {
            return call.in_chunks(self.turn, &chunks, labels, kind);
        }
        self.turn.pass();
        call.as_written(stand_in, labels)
    }
}

/// What the last call of a loss takes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Input {
    Logits,
    LogProbabilities,
}

/// The last call of a loss, with the steps that were deferred before it.
struct Call<'a> {
    deferred: &'a Deferred,
    criterion: &'a Criterion<'a>,
    input: Input,
}

impl Call<'_> {
    fn as_written(&self, stand_in: &Tensor, labels: &Tensor) -> Result<Tensor, TchError> {
        let Criterion {
            weight,
            reduction,
            ignore_index,
            label_smoothing,
        } = *self.criterion;
        let input = self.deferred.run(stand_in)?;
        match self.input {
            Input::Logits => {
                input.f_cross_entropy_loss(labels, weight, reduction, ignore_index, label_smoothing)
            }
            Input::LogProbabilities => input.f_nll_loss(labels, weight, reduction, ignore_index),
        }
    }

    /// Whether the input is `[rows, classes]` with a softmax still to come over each row, and each
    /// row has one class number as its label.
    fn has_rows_of_classes(&self, stand_in: &Tensor, labels: &Tensor) -> bool {
        let [rows, classes] = stand_in.size()[..] else {
            return false;
        };
        let has_softmax_to_come =
            self.input == Input::Logits || self.deferred.softmax_classes() == Some(classes);
        let has_class_numbers = RawTensor::of(labels).dense().is_some()
            && labels.size() == [rows]
            && matches!(labels.f_kind(), Ok(Kind::Int64));
        has_softmax_to_come && has_class_numbers && self.criterion.can_be_chunked()
    }

    /// The type of the result, from the plain call on one row. There is none if libtorch refuses
    /// the arguments, so that the whole call fails with libtorch's own message.
    fn kind_of_loss(&self, stand_in: &Tensor, labels: &Tensor) -> Option<Kind> {
        let _no_graph = tch::no_grad_guard();
        let row = stand_in.f_narrow(0, 0, 1).ok()?;
        let label = labels.f_narrow(0, 0, 1).ok()?;
        self.as_written(&row, &label).ok()?.f_kind().ok()
    }

    fn in_chunks(
        &self,
        turn: Turn,
        chunks: &Chunks<'_>,
        labels: &Tensor,
        kind_of_loss: Kind,
    ) -> Result<Tensor, TchError> {
        // On the CPU, autocast widens the arguments of `cross_entropy_loss` before it begins.
        // Elsewhere it treats each operator inside that call as it treats the same one here.
        let is_on_cpu = RawTensor::of(labels).is_on_cpu();
        let widen = |tensor: &Tensor| {
            if is_on_cpu {
                tensor.f_to_kind(kind_of_loss)
            } else {
                Ok(tensor.shallow_clone())
            }
        };
        let weight = self.criterion.weight.map(widen).transpose()?;
        let criterion = Criterion {
            weight: weight.as_ref(),
            ..*self.criterion
        };

        let policy = Arc::new(policy_of_chunks());
        let mut losses = RowLosses::default();
        for rows in chunks.ranges() {
            let chunk = chunks.take(&rows)?;
            let labels = labels.f_narrow(0, rows.start, rows.end - rows.start)?;
            let _region = turn.begin_piece(&policy);
            let mut input = self.deferred.run(&chunk)?;
            if self.input == Input::Logits {
                let logits = widen(&input)?;
                input = logits.f_log_softmax(1, logits.f_kind()?)?;
            }
            losses.add_chunk(&input, &labels, &criterion)?;
        }
        losses.reduce(labels, chunks.classes(), &criterion)
    }
}

/// The logits stay on their device, because backward needs them at once. They are not split over
/// ranks, because perhaps only one rank computes the loss.
fn policy_of_chunks() -> Policy {
    Policy::new()
        .keep(Keep::None)
        .offload(Offload::None)
        .distribute_saved_activations(false)
}
