//! How long a call takes and how much it allocates, modelled from its shapes alone.
//!
//! Nothing is timed. So equal runs keep the same values, and the host never waits for a device. The
//! times only rank operators against each other, and need be right only in their ratios.

use tch_checkpoint_bridge::{Device, Layout};

use super::tables;

struct Rates {
    operations_per_nanosecond: u64,
    bytes_per_nanosecond: u64,
    /// The time that a call takes however small it is.
    overhead_nanoseconds: u64,
}

/// These are round figures for two cores in fp32.
const CPU: Rates = Rates {
    operations_per_nanosecond: 120,
    bytes_per_nanosecond: 10,
    overhead_nanoseconds: 5_000,
};
/// These are round figures for an H100 in 16 bits.
const ACCELERATOR: Rates = Rates {
    operations_per_nanosecond: 700_000,
    bytes_per_nanosecond: 3_000,
    overhead_nanoseconds: 4_000,
};
/// An accelerator's fastest units take only types of up to 16 bits. This lies between the slowdown
/// of TF32, which is 2, and that of true fp32, which is about 15.
const WIDE_TYPE_SLOWDOWN: u64 = 8;

/// A random number, and a function such as `exp`, count as this many operations. Only their order
/// matters: a draw is slower than such a function, and that is slower than reading its operand.
const OPERATIONS_IN_A_DRAW: u64 = 500;
const OPERATIONS_IN_A_TRANSCENDENTAL: u64 = 60;

/// What cuBLAS and cuBLASLt take for the length of one product, on the largest cards.
const PRODUCT_WORKSPACE_BYTES: usize = 33 << 20;

/// With room for copies of their operands alone, small convolutions exceeded a `peak` on an H100 by half
/// a MiB. This is twice that.
const LEAST_CUDNN_WORKSPACE_BYTES: usize = 1 << 20;

/// BERT has 30,522 tokens, and the widest hidden layer of Llama-70B has 28,672 features.
const SMALLEST_VOCABULARY: i64 = 30_000;

/// How an operator's arithmetic follows from its operands.
#[derive(Clone, Copy)]
pub(super) enum Arithmetic {
    Product { left_operand: usize },
    Convolution,
    Attention,
    Recurrence,
    Elementwise { operations_per_element: u64 },
}

impl Arithmetic {
    pub(super) fn of(name: &str, draws: bool) -> Self {
        let elementwise = |operations_per_element| Self::Elementwise {
            operations_per_element,
        };
        match name {
            // The bias comes first in these.
            "addmm" | "baddbmm" | "addbmm" | "_addmm_activation" | "_scaled_addmm" => {
                Self::Product { left_operand: 1 }
            }
            _ if name == "bmm" || tables::MATMULS.contains(&name) => {
                Self::Product { left_operand: 0 }
            }
            _ if name.contains("convolution") => Self::Convolution,
            _ if name.contains("attention") => Self::Attention,
            "mkldnn_rnn_layer" | "_cudnn_rnn" => Self::Recurrence,
            _ if draws => elementwise(OPERATIONS_IN_A_DRAW),
            _ if tables::TRANSCENDENTAL.contains(&name) => {
                elementwise(OPERATIONS_IN_A_TRANSCENDENTAL)
            }
            _ => elementwise(0),
        }
    }

    /// What kernels of this kind are known to take beside their results.
    pub(super) fn workspace_bytes(self, operands: &[Layout]) -> usize {
        let operand_bytes = total_bytes(operands);
        match self {
            // These kernels may copy their operands into another layout.
            Self::Convolution => operand_bytes.saturating_add(LEAST_CUDNN_WORKSPACE_BYTES),
            Self::Attention => operand_bytes,
            // Each layer has four weights among the operands, and keeps its gates for every step.
            Self::Recurrence => {
                let input_bytes = operands.first().map_or(0, Layout::bytes);
                operand_bytes.saturating_add(input_bytes * 2 * operands.len())
            }
            Self::Product { .. } => PRODUCT_WORKSPACE_BYTES,
            Self::Elementwise { .. } => 0,
        }
    }

    /// Results are about as large as the operands, except that a convolution may add channels.
    pub(super) fn guess_result_bytes(self, operands: &[Layout]) -> usize {
        let operand_bytes = total_bytes(operands);
        if let (Self::Convolution, [input, weight, ..]) = (self, operands)
            && let Some(&input_channels @ 1..) = input.sizes().get(1)
            && let Some(&output_channels) = weight.sizes().first()
        {
            let bytes = input.bytes() / input_channels as usize * output_channels as usize;
            return bytes.max(operand_bytes);
        }
        operand_bytes
    }

    /// The size of a product's result, if that is as wide as a vocabulary.
    pub(super) fn logits_bytes(self, operands: impl Iterator<Item = Layout>) -> Option<usize> {
        let Self::Product { left_operand } = self else {
            return None;
        };
        let mut factors = operands.skip(left_operand);
        let (left, right) = (factors.next()?, factors.next()?);
        match (left.sizes(), right.sizes()) {
            (&[rows, _], &[_, columns]) if columns >= SMALLEST_VOCABULARY => {
                Some((rows as usize).saturating_mul(columns as usize * left.item_size()))
            }
            _ => None,
        }
    }

    pub(super) fn nanoseconds(
        self,
        device: Device,
        operands: &[Layout],
        output_bytes: usize,
    ) -> u64 {
        let item_size = operands.first().map_or(4, Layout::item_size);
        let mut rates = if device.is_cpu() { CPU } else { ACCELERATOR };
        if !device.is_cpu() && item_size > 2 {
            rates.operations_per_nanosecond /= WIDE_TYPE_SLOWDOWN;
        }
        let operations = self.operations(operands, (output_bytes / item_size) as u64);
        let bytes = total_bytes(operands).saturating_add(output_bytes) as u64;
        rates.overhead_nanoseconds
            + operations / rates.operations_per_nanosecond
            + bytes / rates.bytes_per_nanosecond
    }

    /// A multiplication and an addition count as two operations.
    fn operations(self, operands: &[Layout], output_elements: u64) -> u64 {
        let sizes = |operand: usize| operands.get(operand).map_or(&[][..], Layout::sizes);
        let elements = |operand| sizes(operand).iter().product::<i64>() as u64;
        let size_from_end =
            |operand, back| *sizes(operand).iter().nth_back(back).unwrap_or(&1) as u64;
        match self {
            Self::Product { left_operand } => {
                output_elements.saturating_mul(2 * size_from_end(left_operand, 0))
            }
            Self::Convolution => {
                let filter_elements = sizes(1).iter().skip(1).product::<i64>() as u64;
                output_elements.saturating_mul(2 * filter_elements)
            }
            // Each query meets each key in two products.
            Self::Attention => elements(0).saturating_mul(4 * size_from_end(1, 1)),
            // Each time step of each sample goes through both weight matrices.
            Self::Recurrence => {
                let steps = elements(0) / size_from_end(0, 0).max(1);
                steps.saturating_mul(2 * (elements(1) + elements(2)))
            }
            Self::Elementwise {
                operations_per_element,
            } => output_elements.saturating_mul(operations_per_element),
        }
    }
}

pub(super) fn total_bytes(layouts: &[Layout]) -> usize {
    layouts
        .iter()
        .map(Layout::bytes)
        .fold(0, usize::saturating_add)
}
