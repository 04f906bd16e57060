//! cuDNN's handles, tensors and batch norm. No call asks for a workspace.

mod backend;
mod graph;
mod recurrent;

use std::slice;

use super::cublas::Handle;
use super::stream::StreamHandle;
use super::{Address, Out, SUCCESS, Status, give};
use crate::machine::{Launch, Work};

/// The description of a tensor or a filter.
#[derive(Default)]
struct Tensor {
    data_type: i32,
    sides: Vec<i32>,
}

impl Tensor {
    fn bytes(&self) -> usize {
        let sides = self.sides.iter().map(|side| *side as usize);
        element_bytes(self.data_type) * sides.product::<usize>()
    }
}

fn element_bytes(data_type: i32) -> usize {
    const DOUBLE: i32 = 1;
    const HALF: i32 = 2;
    const BFLOAT16: i32 = 9;
    match data_type {
        DOUBLE => 8,
        HALF | BFLOAT16 => 2,
        _ => 4,
    }
}

object!(Handle: cudnnCreate, cudnnDestroy);
object!(Tensor: cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
object!(Tensor: cudnnCreateFilterDescriptor, cudnnDestroyFilterDescriptor);
answer! {
    cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize
        [Address, i32, i32, Address, Address, Address, Address, Address]: usize = 0;
    cudnnGetBatchNormalizationBackwardExWorkspaceSize
        [Address, i32, i32, Address, Address, Address, Address, Address, Address, Address]: usize = 0;
    cudnnGetBatchNormalizationTrainingExReserveSpaceSize
        [Address, i32, i32, Address, Address]: usize = 0;
}

#[unsafe(no_mangle)]
extern "C" fn cudnnSetStream(handle: &mut Handle, stream: StreamHandle) -> Status {
    handle.stream = stream;
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cudnnGetStream(handle: &Handle, stream: Out<'_, StreamHandle>) -> Status {
    give(stream, handle.stream)
}

#[unsafe(no_mangle)]
extern "C" fn cudnnSetTensorNdDescriptor(
    tensor: &mut Tensor,
    data_type: i32,
    rank: u32,
    sides: *const i32,
) -> Status {
    // SAFETY: the caller gives a side for each dimension.
    let sides = unsafe { slice::from_raw_parts(sides, rank as usize) }.to_vec();
    *tensor = Tensor { data_type, sides };
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cudnnSetFilterNdDescriptor(
    filter: &mut Tensor,
    data_type: i32,
    _format: i32,
    rank: u32,
    sides: *const i32,
) -> Status {
    cudnnSetTensorNdDescriptor(filter, data_type, rank, sides)
}

/// Only a recurrent layer's weights are asked about, and they are contiguous.
#[unsafe(no_mangle)]
extern "C" fn cudnnGetTensorNdDescriptor(
    tensor: &Tensor,
    wanted: u32,
    data_type: Out<'_, i32>,
    rank: Out<'_, i32>,
    sides: *mut i32,
    strides: *mut i32,
) -> Status {
    for (index, side) in tensor.sides.iter().enumerate().take(wanted as usize) {
        // SAFETY: the caller has room for as many of each as it wants.
        unsafe {
            sides.add(index).write(*side);
            strides
                .add(index)
                .write(tensor.sides[index + 1..].iter().product());
        }
    }
    give(data_type, tensor.data_type);
    give(rank, tensor.sides.len() as i32)
}

/// Exports a batch norm that reads or writes so many tensors like its input, which follows the
/// arguments in brackets.
macro_rules! batch_norm {
    ($name:ident[$($skipped:ty),*], $tensors:literal) => {
        #[unsafe(no_mangle)]
        extern "C" fn $name(handle: &Handle, $(_: $skipped,)* input: &Tensor) -> Status {
            let work = Work::Bytes($tensors * input.bytes());
            handle.stream.launch(&Launch::of_library(stringify!($name), work))
        }
    };
}

batch_norm!(cudnnBatchNormalizationForwardInference[i32, Address, Address], 2);
batch_norm!(cudnnBatchNormalizationForwardTrainingEx[i32, i32, Address, Address], 2);
batch_norm!(cudnnBatchNormalizationBackwardEx[i32, i32, Address, Address, Address, Address], 3);
