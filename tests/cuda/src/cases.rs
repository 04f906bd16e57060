//! Each layer, with the settings that lead it to one of CUDA's kernels.

use tch::nn::Path;
use tch::{Cuda, Device};

use crate::layers::{Layer, Mask, attention, convolution, lstm, perceptron, rms_norm, routed};
use crate::switches::{Attention, Autocast};

/// A layer and its settings.
#[derive(Clone, Copy)]
pub struct Case {
    /// What it is about.
    pub name: &'static str,
    /// Makes the layer.
    pub layer: fn(&Path) -> Layer,
    /// The operator that CUDA must replay for the case to mean what it says.
    pub cuda_operator: &'static str,
    /// A part of the name of a kernel that this operator launches.
    pub cuda_kernel: &'static str,
    /// Its kernels are meant to race, so it gets no deterministic ones.
    pub races: bool,
    autocast: Option<Autocast>,
    attention: Option<Attention>,
    times_convolutions: bool,
}

const DROPOUT: Case = Case {
    name: "fused dropout",
    layer: perceptron,
    cuda_operator: "native_dropout",
    cuda_kernel: "fused_dropout_kernel",
    races: false,
    autocast: None,
    attention: None,
    times_convolutions: false,
};

const FLASH: Case = Case {
    name: "flash attention",
    layer: |path| attention(path, Mask::Causal, 1),
    cuda_operator: "_scaled_dot_product_flash_attention",
    cuda_kernel: "flash_fwd_kernel",
    autocast: Some(Autocast::BFloat16),
    attention: Some(Attention::Flash),
    ..DROPOUT
};

const EFFICIENT: Case = Case {
    name: "fp32 attention",
    cuda_operator: "_scaled_dot_product_efficient_attention",
    cuda_kernel: "fmha_cutlassF",
    autocast: None,
    attention: Some(Attention::Efficient),
    ..FLASH
};

const CUDNN: Case = Case {
    name: "cuDNN attention, grouped heads",
    layer: |path| attention(path, Mask::Causal, 2),
    cuda_operator: "_scaled_dot_product_cudnn_attention",
    cuda_kernel: "cuDNN attention",
    attention: Some(Attention::Cudnn),
    ..FLASH
};

const BATCH_NORM: Case = Case {
    name: "BatchNorm",
    layer: |path| convolution(path, 8),
    cuda_operator: "cudnn_batch_norm",
    cuda_kernel: "cudnnBatchNormalizationForwardTraining",
    ..DROPOUT
};

/// A layer whose plain runs differ from each other.
pub const RACING: Case = Case {
    name: "a layer that races",
    layer: routed,
    races: true,
    ..DROPOUT
};

/// Every case whose kernels are compared one by one on dry CUDA.
pub const CASES: [Case; 15] = [
    DROPOUT,
    Case {
        name: "bf16 autocast",
        cuda_operator: "_to_copy",
        cuda_kernel: "copy_kernel_cudaIfN3c108BFloat16",
        autocast: Some(Autocast::BFloat16),
        ..DROPOUT
    },
    Case {
        name: "fp16 autocast",
        cuda_operator: "_to_copy",
        cuda_kernel: "copy_kernel_cudaIfN3c104Half",
        autocast: Some(Autocast::Half),
        ..DROPOUT
    },
    FLASH,
    Case {
        name: "flash attention, grouped heads",
        layer: CUDNN.layer,
        ..FLASH
    },
    EFFICIENT,
    Case {
        name: "efficient attention, mask",
        layer: |path| attention(path, Mask::Given, 1),
        autocast: Some(Autocast::Half),
        ..EFFICIENT
    },
    CUDNN,
    Case {
        name: "cuDNN attention, mask",
        layer: |path| attention(path, Mask::Given, 1),
        ..CUDNN
    },
    Case {
        name: "unfused attention, mask, grouped heads",
        layer: |path| attention(path, Mask::Given, 2),
        cuda_operator: "_safe_softmax",
        cuda_kernel: "softmax_warp_forward",
        attention: Some(Attention::Math),
        ..EFFICIENT
    },
    Case {
        name: "rms_norm",
        layer: rms_norm,
        cuda_operator: "_fused_rms_norm",
        cuda_kernel: "layer_norm_kernel",
        ..DROPOUT
    },
    BATCH_NORM,
    // libtorch remembers a choice for each shape, so this one has a shape of its own.
    Case {
        name: "cuDNN's benchmark mode",
        layer: |path| convolution(path, 16),
        cuda_operator: "convolution",
        cuda_kernel: "cuDNN convolution",
        times_convolutions: true,
        ..BATCH_NORM
    },
    // cuDNN's own operator has hidden state, so it is kept and what surrounds it is replayed.
    Case {
        name: "LSTM",
        layer: |path| lstm(path, 0.0),
        ..DROPOUT
    },
    Case {
        name: "LSTM with dropout",
        layer: |path| lstm(path, 0.1),
        ..DROPOUT
    },
];

impl Case {
    /// Runs a forward pass under its settings. The choice of kernels lasts, as backward needs it.
    pub fn forward<T>(&self, device: Device, body: impl FnOnce() -> T) -> T {
        Cuda::cudnn_set_benchmark(self.times_convolutions);
        if let Some(attention) = self.attention.filter(|_| device.is_cuda()) {
            attention.choose();
        }
        match self.autocast {
            Some(autocast) => autocast.scope(device, body),
            None => body(),
        }
    }
}
