//! Records dropout on the CPU, where one bit an element is far cheaper than drawing the mask again.
//!
//! libtorch's dropout fills a tensor with `bernoulli_`, and scales that with `div_`. Neither call goes
//! on the tape. Each gives a value whose source is the same packed [`Mask`].

use tch_checkpoint_bridge::{Call, Layout, RawTensor};

use super::recorder::Recorder;
use super::writes::Write;
use crate::base::error::Result;
use crate::graph::ValueId;
use crate::storage::mask::Mask;
use crate::tape::add_on::Need;
use crate::tape::lasting::Tape;
use crate::tape::source::Source;

/// Runs a call that fills a storage with zeros and ones, and says whether it could pack them.
pub(super) fn record_mask(
    recorder: &mut Recorder,
    tape: &mut Tape,
    call: &mut Call<'_>,
    write: &Write,
) -> Result<bool> {
    if !call.run() {
        return Ok(false);
    }
    let Some(result) = call.results().next().and_then(RawTensor::dense) else {
        return Ok(false);
    };
    let account = &recorder.regions.innermost().account;
    let Some(mask) = Mask::pack(&write.storage, &result.layout(), account) else {
        return Ok(false);
    };
    recorder.note_held(tape, &mask.packed, Need::Uncertain);
    assign_mask(recorder, tape, write, mask)?;
    Ok(true)
}

/// If the division that has just run scaled a whole mask, its result is a mask too. Says whether so.
pub(super) fn record_scaled_mask(
    recorder: &mut Recorder,
    tape: &mut Tape,
    write: &Write,
    operands: &[ValueId],
    layouts: &[Layout],
) -> Result<bool> {
    if let ([dividend, ..], [layout, divisors @ ..]) = (operands, layouts)
        && let Source::Mask(mask) = &tape.sources[*dividend]
        && mask.is_read_whole_by(layout)
        && divisors.iter().all(Layout::is_one_element)
        && let Some(scaled) = mask.divided(&write.storage)
    {
        assign_mask(recorder, tape, write, scaled)?;
        return Ok(true);
    }
    Ok(false)
}

fn assign_mask(recorder: &mut Recorder, tape: &mut Tape, write: &Write, mask: Mask) -> Result<()> {
    let span = recorder.regions.innermost().span;
    let value = tape.add_value(span, Source::Mask(mask), write.bytes);
    recorder.assign_made(tape, &write.storage, value)
}
