//! Records dropout on the CPU, where one bit an element is far cheaper than drawing the mask again.

use tch_checkpoint_bridge::Call;

use super::graph::{Operand, Source};
use super::mask::Mask;
use super::record::Recording;
use super::writes::Write;
use crate::fault::Result;
use crate::operator::Operator;

impl Recording {
    /// Runs a call that fills a storage with zeros and ones.
    pub(super) fn record_mask(
        &mut self,
        operator: &Operator,
        call: &mut Call<'_>,
        write: &Write,
    ) -> Result<()> {
        self.protect_holders(operator, call)?;
        let result = call.run().then(|| call.results().next()?.dense()).flatten();
        let mask = result.and_then(|mask| Mask::pack(&write.storage, &mask.layout()));
        let Some(mask) = mask else {
            return self.leave_off(operator, call);
        };
        let value = self.graph.add_value(Source::Mask(mask), write.bytes);
        self.assign(write.storage.id(), value);
        Ok(())
    }

    /// If the division that was just recorded scaled a whole mask, its result is a mask too.
    pub(super) fn fold_division_into_mask(&mut self, write: &Write) {
        let graph = &mut self.graph;
        let op = graph.ops.len() - 1;
        let is_one_number = |operand: &Operand| operand.layout.is_one_element();
        if let ([dividend, divisors @ ..], [result]) = (graph.operands_of(op), graph.outputs_of(op))
            && let Source::Mask(mask) = &graph.values[dividend.value].source
            && mask.is_read_whole_by(&dividend.layout)
            && divisors.iter().all(is_one_number)
            && let Some(mask) = mask.divided(&write.storage)
        {
            let result = result.value;
            graph.values[result].source = Source::Mask(mask);
            graph.remove_last_op();
        }
    }
}
