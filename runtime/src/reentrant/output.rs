//! What a layer's second run must give for one of its outputs.

use tch::Tensor;
use tch_checkpoint_bridge::{RawTensor, Storage, unobserved};

use super::errors::{RERUN_CALLS_DIFFER, RERUN_DIFFERS};
use super::region::ReentrantRegion;
use super::trace::Trace;
use crate::base::error::Result;
use crate::base::site::check::Check;
use crate::storage::fingerprint::{Blame, Fingerprint};

/// An output of the first run that needs a gradient.
pub(super) struct Expected {
    index: usize,
    /// A hash of the calls that made it. Like the fingerprint, it is missing if the output is not dense.
    hash: Option<u64>,
    fingerprint: Option<Fingerprint>,
}

impl Expected {
    pub(super) fn of(index: usize, output: &Tensor, trace: &Trace, check: Check) -> Result<Self> {
        let mut fingerprint = None;
        if let Some(dense) = RawTensor::of(output).dense()
            && let Some(storage) = elements(output)?
        {
            let tolerance = trace.tolerance(dense);
            fingerprint = Some(if check.is_full() {
                Fingerprint::of(&storage, tolerance)?
            } else {
                Fingerprint::without_waiting(&storage, tolerance)?
            });
        }
        Ok(Self {
            index,
            hash: trace.hash_of_output(output),
            fingerprint,
        })
    }

    /// Fails if the second run's output has other values. Outside a full check, the error for an
    /// accelerator comes at the end of this backward or of a later one.
    pub(super) fn compare_bytes(&self, outputs: &[Tensor], region: &ReentrantRegion) -> Result<()> {
        let output = self.find(outputs)?;
        let Some(fingerprint) = &self.fingerprint else {
            return Ok(());
        };
        let storage = elements(output)?.ok_or(RERUN_DIFFERS)?;
        let blame = Blame {
            site: region.site.info(),
            error: RERUN_DIFFERS,
        };
        let verdicts = &region.step.verdicts;
        if region.check.is_full() {
            verdicts.compare_now(fingerprint, &storage, blame)
        } else {
            verdicts.compare_without_waiting(fingerprint, &storage, blame)
        }
    }

    /// The second run's output, if that run made it in the same way.
    pub(super) fn compare_calls<'a>(
        &self,
        outputs: &'a [Tensor],
        trace: &Trace,
    ) -> Result<&'a Tensor> {
        let output = self.find(outputs)?;
        if trace.hash_of_output(output) != self.hash {
            return Err(RERUN_CALLS_DIFFER);
        }
        Ok(output)
    }

    fn find<'a>(&self, outputs: &'a [Tensor]) -> Result<&'a Tensor> {
        match outputs.get(self.index) {
            Some(output) if output.requires_grad() => Ok(output),
            _ => Err(RERUN_DIFFERS),
        }
    }
}

/// A storage with a dense tensor's elements and no others: its own, or else that of a copy.
fn elements(tensor: &Tensor) -> Result<Option<Storage>> {
    let Some(dense) = RawTensor::of(tensor).dense() else {
        return Ok(None);
    };
    let storage = dense.storage();
    if dense.layout().covers(storage.bytes()) {
        return Ok(Some(storage));
    }
    let copy = unobserved(|| tensor.f_to_dtype(tensor.f_kind()?, false, true))?;
    Ok(RawTensor::of(&copy).dense().map(|copy| copy.storage()))
}
