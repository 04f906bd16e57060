//! Records dropout on the CPU, where one bit an element is far cheaper than drawing the mask again.

use std::slice;

use tch_checkpoint_bridge::{Call, Layout};

use super::call::Outcome;
use super::tape::{Source, Tape};
use super::writes::Write;
use crate::base::error::Result;
use crate::op::Operator;
use crate::graph::ValueId;
use crate::storage::mask::Mask;
use crate::storage::traffic::Need;

impl Tape {
    /// Runs a call that fills a storage with zeros and ones.
    pub(super) fn record_mask(
        &mut self,
        operator: &Operator,
        call: &mut Call<'_>,
        write: &Write,
    ) -> Result<Outcome> {
        self.protect(operator, call, slice::from_ref(write))?;
        let result = call.run().then(|| call.results().next()?.dense()).flatten();
        let account = &self.region().account;
        let mask = result.and_then(|mask| Mask::pack(&write.storage, &mask.layout(), account));
        let Some(mask) = mask else {
            return Ok(Outcome::Skipped);
        };
        self.add_traffic(&mask.packed, Need::Uncertain);
        let value = self.add_value(Source::Mask(mask), write.bytes);
        self.assign_made(&write.storage, value)?;
        Ok(Outcome::Done)
    }

    /// If the division that has just run scaled a whole mask, its result is a mask too.
    pub(super) fn divide_mask(
        &mut self,
        write: &Write,
        operands: &[ValueId],
        layouts: &[Layout],
    ) -> Result<bool> {
        if let ([dividend, ..], [layout, divisors @ ..]) = (operands, layouts)
            && let Source::Mask(mask) = &self.sources[*dividend]
            && mask.is_read_whole_by(layout)
            && divisors.iter().all(Layout::is_one_element)
            && let Some(mask) = mask.divided(&write.storage)
        {
            let value = self.add_value(Source::Mask(mask), write.bytes);
            self.assign_made(&write.storage, value)?;
            return Ok(true);
        }
        Ok(false)
    }
}
