//! Made-up data, for training with no download.

use tch::{Device, Kind, Reduction, Tensor};

/// Random states of sequences that differ in length.
pub struct Batch {
    /// `[batch, length, width]` states.
    pub hidden: Tensor,
    /// True at the real tokens.
    pub mask: Tensor,
}

impl Batch {
    /// The sequences fill from half of `length` to all of it.
    pub fn random([batch, length, width]: [i64; 3], device: Device) -> Self {
        let float = (Kind::Float, device);
        let lengths = Tensor::linspace(length / 2, length, batch, float).unsqueeze(1);
        Self {
            hidden: Tensor::randn([batch, length, width], float),
            mask: Tensor::arange(length, float).lt_tensor(&lengths),
        }
    }
}

/// How far each state in `output` is from a fixed wave.
pub fn wave_loss(output: &Tensor) -> Tensor {
    let width = output.size().last().copied().unwrap_or(1);
    let wave = Tensor::arange(width, (output.kind(), output.device())).sin();
    output.mse_loss(&wave.expand_as(output), Reduction::Mean)
}
