//! How long a call takes, modelled from its shapes alone, so that equal runs plan alike.

use tch_checkpoint_bridge::{Device, Layout};

use super::tables;

/// What a device does in a nanosecond, and what it takes to start a call. Only their ratios matter.
struct Rates {
    operations: u64,
    bytes: u64,
    start_nanoseconds: u64,
}

const CPU: Rates = Rates {
    operations: 120,
    bytes: 10,
    start_nanoseconds: 5_000,
};
const ACCELERATOR: Rates = Rates {
    operations: 700_000,
    bytes: 3_000,
    start_nanoseconds: 4_000,
};
/// An accelerator's fastest units take only types of up to 16 bits.
const WIDE_TYPE_SLOWDOWN: u64 = 8;

/// What cuBLAS and cuBLASLt take for the length of one product, on the largest cards.
const PRODUCT_WORKSPACE_BYTES: usize = 33 << 20;

/// How an operator's arithmetic follows from its operands.
#[derive(Clone, Copy)]
pub(super) enum Arithmetic {
    /// The left factor is this operand.
    Product(usize),
    Convolution,
    Attention,
    Recurrence,
    /// This many operations for each element of the result.
    Elementwise(u64),
}

impl Arithmetic {
    pub(super) fn of(name: &str, draws: bool) -> Self {
        match name {
            "addmm" | "baddbmm" | "addbmm" | "_addmm_activation" | "_scaled_addmm" => {
                Self::Product(1)
            }
            _ if name == "bmm" || tables::MATMULS.contains(&name) => Self::Product(0),
            _ if name.contains("convolution") => Self::Convolution,
            _ if name.contains("attention") => Self::Attention,
            "mkldnn_rnn_layer" | "_cudnn_rnn" => Self::Recurrence,
            _ if draws => Self::Elementwise(500),
            _ if tables::TRANSCENDENTAL.contains(&name) => Self::Elementwise(60),
            _ => Self::Elementwise(0),
        }
    }

    pub(super) fn most_bytes(self, operands: &[&Layout], results: Option<usize>) -> usize {
        let read = operands.iter().map(|layout| layout.bytes());
        let read = read.fold(0, usize::saturating_add);
        let channels =
            |operand: usize, dim| Some(*operands.get(operand)?.sizes().get(dim)? as usize);
        let results = results.unwrap_or_else(|| match (self, channels(0, 1), channels(1, 0)) {
            (Self::Convolution, Some(inputs @ 1..), Some(outputs)) => {
                (operands[0].bytes() / inputs * outputs).max(read)
            }
            _ => read,
        });
        // These kernels take workspaces, or copies of their operands in another layout.
        match self {
            Self::Convolution | Self::Attention => results.saturating_add(read),
            // Each layer has four weights among the operands, and keeps its gates for every step.
            Self::Recurrence => {
                let input = operands.first().map_or(0, |input| input.bytes());
                (results.saturating_add(read)).saturating_add(input * 2 * operands.len())
            }
            Self::Product(_) => results.saturating_add(PRODUCT_WORKSPACE_BYTES),
            Self::Elementwise(_) => results,
        }
    }

    pub(super) fn nanoseconds(self, device: Device, operands: &[&Layout], made: usize) -> u64 {
        let mut rates = if device.is_cpu() { CPU } else { ACCELERATOR };
        let item_size = operands.first().map_or(4, |layout| layout.item_size());
        if !device.is_cpu() && item_size > 2 {
            rates.operations /= WIDE_TYPE_SLOWDOWN;
        }
        let sizes = |operand: usize| operands.get(operand).map_or(&[][..], |one| one.sizes());
        let elements = |operand| sizes(operand).iter().product::<i64>() as u64;
        let from_end = |operand, back| *sizes(operand).iter().nth_back(back).unwrap_or(&1) as u64;
        let results = (made / item_size) as u64;
        let (count, each) = match self {
            Self::Product(left) => (results, 2 * from_end(left, 0)),
            Self::Convolution => {
                let filter = sizes(1).iter().skip(1).product::<i64>();
                (results, 2 * filter as u64)
            }
            Self::Attention => (elements(0), 4 * from_end(1, 1)),
            Self::Recurrence => {
                let steps = elements(0) / from_end(0, 0).max(1);
                (steps, 2 * (elements(1) + elements(2)))
            }
            Self::Elementwise(operations) => (results, operations),
        };
        let read = operands.iter().map(|layout| layout.bytes());
        let bytes = read.fold(made, usize::saturating_add) as u64;
        let operations = count.saturating_mul(each);
        rates.start_nanoseconds + operations / rates.operations + bytes / rates.bytes
    }
}
