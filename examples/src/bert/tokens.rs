//! Which tokens of a padded batch take part. A mask is `[batch, length]`, true at real tokens.

use tch::{Kind, Tensor};

/// The tokens that the encoder computes and returns.
#[derive(Clone, Copy, Debug)]
pub enum Tokens<'a> {
    /// Every position, padding included.
    Padded,
    /// Only the real tokens. The padding comes back as zeros.
    Unpadded,
    /// As `Unpadded`, but the last layer computes only the tokens in this mask, one row each.
    Subset(&'a Tensor),
}

/// What to add to the attention scores so that no token attends to padding.
pub fn attention_bias(mask: &Tensor) -> Tensor {
    let padding = mask.logical_not().unsqueeze(1).unsqueeze(1);
    padding.to_kind(Kind::Float) * f64::from(f32::MIN)
}

/// Converts between `[batch, length, width]` and one row for each real token.
#[derive(Debug)]
pub struct Packing {
    positions: Tensor,
    padded_shape: Vec<i64>,
}

impl Packing {
    /// The packing of the tokens in `mask`.
    pub fn new(mask: &Tensor) -> Self {
        Self {
            positions: true_positions(mask),
            padded_shape: mask.size(),
        }
    }

    /// Drops the padding.
    pub fn pack(&self, padded: &Tensor) -> Tensor {
        padded.flatten(0, 1).index_select(0, &self.positions)
    }

    /// Puts zeros where the padding was.
    pub fn unpack(&self, packed: &Tensor) -> Tensor {
        let shape = [self.padded_shape.iter().product(), packed.size()[1]];
        let zeros = Tensor::zeros(shape, (packed.kind(), packed.device()));
        let filled = zeros.index_copy(0, &self.positions, packed);
        filled.unflatten(0, &self.padded_shape)
    }

    /// The packed rows of the tokens in `subset`.
    pub fn rows_of(&self, subset: &Tensor) -> Tensor {
        true_positions(&self.pack(subset))
    }
}

fn true_positions(mask: &Tensor) -> Tensor {
    mask.flatten(0, -1).nonzero().squeeze_dim(1)
}
