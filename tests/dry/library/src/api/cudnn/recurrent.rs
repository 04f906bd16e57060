//! cuDNN's recurrent layers.

use super::{Tensor, element_bytes};
use crate::api::cublas::Handle;
use crate::api::{Address, Out, SUCCESS, Status, give};
use crate::machine::{Launch, Work, machine};

const TRAINING: i32 = 1;

#[derive(Clone, Copy, Default)]
struct Dropout {
    /// None where nothing is dropped.
    state: Option<Address>,
}

#[derive(Default)]
struct Sequences {
    tokens: usize,
}

#[derive(Default)]
struct Network {
    data_type: i32,
    gates: usize,
    directions: usize,
    layers: usize,
    inputs: usize,
    hidden: usize,
    outputs: usize,
    dropout: Dropout,
}

impl Network {
    /// The rows and columns of the matrices of one direction of one layer, in cuDNN's order.
    fn matrices(&self, index: usize) -> Vec<[usize; 2]> {
        let is_first = index < self.directions;
        let inputs = if is_first {
            self.inputs
        } else {
            self.directions * self.outputs
        };
        let mut matrices = vec![[self.hidden, inputs]; self.gates];
        matrices.extend(vec![[self.hidden, self.outputs]; self.gates]);
        if self.outputs != self.hidden {
            matrices.push([self.outputs, self.hidden]);
        }
        matrices
    }

    /// The elements of the matrices before this one. All the biases follow all the matrices.
    fn matrix_offset(&self, index: usize, matrix: usize) -> usize {
        let earlier = (0..index).flat_map(|index| self.matrices(index));
        let earlier = earlier.chain(self.matrices(index).into_iter().take(matrix));
        earlier.map(|[rows, columns]| rows * columns).sum()
    }

    fn matrix_elements(&self) -> usize {
        self.matrix_offset(self.layers * self.directions, 0)
    }

    fn bias_offset(&self, index: usize, bias: usize) -> usize {
        self.matrix_elements() + (2 * self.gates * index + bias) * self.hidden
    }

    fn launch(
        &self,
        handle: &Handle,
        name: &str,
        sequences: &Sequences,
        offset: Option<u64>,
    ) -> Status {
        let work = Work::Product((2 * sequences.tokens * self.matrix_elements()) as u64);
        handle.stream.launch(&Launch {
            offset,
            ..Launch::of_library(name, work)
        })
    }
}

object!(Dropout: cudnnCreateDropoutDescriptor, cudnnDestroyDropoutDescriptor);
object!(Sequences: cudnnCreateRNNDataDescriptor, cudnnDestroyRNNDataDescriptor);
object!(Network: cudnnCreateRNNDescriptor, cudnnDestroyRNNDescriptor);
answer! { cudnnDropoutGetStatesSize[Address]: usize = 1 << 20; }

#[unsafe(no_mangle)]
extern "C" fn cudnnRestoreDropoutDescriptor(
    dropout: &mut Dropout,
    _handle: Address,
    share: f32,
    state: Address,
) -> Status {
    dropout.state = (share > 0.0).then_some(state);
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cudnnSetDropoutDescriptor(
    dropout: &mut Dropout,
    handle: &Handle,
    share: f32,
    state: Address,
    bytes: usize,
) -> Status {
    if state != 0 {
        machine().memory.draws.insert(state, 0);
        handle.stream.launch(&Launch::of_library(
            "cuDNN dropout, seeding",
            Work::Bytes(bytes),
        ));
    }
    cudnnRestoreDropoutDescriptor(dropout, 0, share, state)
}

#[unsafe(no_mangle)]
extern "C" fn cudnnSetRNNDataDescriptor(
    sequences: &mut Sequences,
    _data_type: i32,
    _layout: i32,
    length: u32,
    batch: u32,
) -> Status {
    sequences.tokens = length as usize * batch as usize;
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cudnnSetRNNDescriptor_v8(
    network: &mut Network,
    _algorithm: i32,
    cell: i32,
    _biases: i32,
    is_bidirectional: u32,
    _input_mode: i32,
    data_type: i32,
    _precision: i32,
    _math: i32,
    inputs: u32,
    hidden: u32,
    projected: u32,
    layers: u32,
    dropout: Option<&Dropout>,
) -> Status {
    const LSTM: i32 = 2;
    const GRU: i32 = 3;
    *network = Network {
        data_type,
        gates: match cell {
            LSTM => 4,
            GRU => 3,
            _ => 1,
        },
        directions: 1 + is_bidirectional as usize,
        layers: layers as usize,
        inputs: inputs as usize,
        hidden: hidden as usize,
        outputs: if projected == 0 { hidden } else { projected } as usize,
        dropout: dropout.copied().unwrap_or_default(),
    };
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cudnnGetRNNWeightSpaceSize(
    _handle: Address,
    network: &Network,
    bytes: Out<'_, usize>,
) -> Status {
    let elements = network.bias_offset(network.layers * network.directions, 0);
    give(bytes, elements * element_bytes(network.data_type))
}

#[unsafe(no_mangle)]
extern "C" fn cudnnGetRNNWeightParams(
    _handle: Address,
    network: &Network,
    index: u32,
    _bytes: usize,
    weights: Address,
    part: u32,
    matrix: Option<&mut Tensor>,
    matrix_address: Out<'_, Address>,
    bias: Option<&mut Tensor>,
    bias_address: Out<'_, Address>,
) -> Status {
    let (index, part, data_type) = (index as usize, part as usize, network.data_type);
    let [rows, columns] = network.matrices(index)[part].map(|side| side as i32);
    for (tensor, sides) in [(matrix, vec![1, rows, columns]), (bias, vec![1, rows, 1])] {
        if let Some(tensor) = tensor {
            *tensor = Tensor { data_type, sides };
        }
    }
    let address = |elements| weights + elements * element_bytes(data_type);
    give(matrix_address, address(network.matrix_offset(index, part)));
    give(bias_address, address(network.bias_offset(index, part)))
}

/// The reserve is an estimate, as cuDNN's is not documented: each gate, the cell and the output.
#[unsafe(no_mangle)]
extern "C" fn cudnnGetRNNTempSpaceSizes(
    _handle: Address,
    network: &Network,
    mode: i32,
    sequences: &Sequences,
    workspace: Out<'_, usize>,
    reserve: Out<'_, usize>,
) -> Status {
    let states = sequences.tokens * network.layers * network.directions * (network.gates + 2);
    let bytes = states * network.hidden * element_bytes(network.data_type);
    give(workspace, 0);
    give(reserve, if mode == TRAINING { bytes } else { 0 })
}

#[unsafe(no_mangle)]
extern "C" fn cudnnRNNForward(
    handle: &Handle,
    network: &Network,
    mode: i32,
    _lengths: Address,
    input: &Sequences,
) -> Status {
    let draw = |state| {
        let mut machine = machine();
        let draws = machine.memory.draws.entry(state).or_default();
        *draws += 1;
        *draws - 1
    };
    let offset = network.dropout.state.filter(|_| mode == TRAINING).map(draw);
    network.launch(handle, "cudnnRNNForward", input, offset)
}

#[unsafe(no_mangle)]
extern "C" fn cudnnRNNBackwardData_v8(
    handle: &Handle,
    network: &Network,
    _lengths: Address,
    output: &Sequences,
) -> Status {
    network.launch(handle, "cudnnRNNBackwardData", output, None)
}

#[unsafe(no_mangle)]
extern "C" fn cudnnRNNBackwardWeights_v8(
    handle: &Handle,
    network: &Network,
    _mode: i32,
    _lengths: Address,
    input: &Sequences,
) -> Status {
    network.launch(handle, "cudnnRNNBackwardWeights", input, None)
}
