//! What the statements of a random program do to tensors.

use tch::{Kind, TchError, Tensor};

use crate::support::FLOAT;

/// Large enough that a dropout mask's bits weigh less than the mask.
const SIDE: i64 = 32;
pub(super) const SQUARE: [i64; 2] = [SIDE, SIDE];
pub(super) const BYTES: usize = (4 * SIDE * SIDE) as usize;

macro_rules! choices {
    ($name:ident: $($variant:ident),+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(super) enum $name { $($variant),+ }

        impl $name {
            pub(super) const ALL: &[Self] = &[$(Self::$variant),+];
        }
    };
}

choices!(Factory: Zeros, Ones, Full, Eye, Arange, Rand, Randn, Randint, ZerosLike, OnesLike,
    FullLike, RandLike, NewZeros, NewFull, FromSlice, EmptyBySlices, ZerosBySlice);
choices!(Operator: Sin, Product, Matmul, Sum, Tanh, Dropout, Noise, Softmax);
choices!(View: Transpose, Same, Detach);
choices!(Write: Add, Scale, CopyRow, AddToColumns, AddHalves, Copy, IndexAdd, Normal, AddItself);

/// Most operators save only a temporary, so that later writes leave backward possible.
pub(super) fn copy(tensor: &Tensor) -> Tensor {
    tensor * 0.75
}

impl Factory {
    pub(super) fn has_operand(self) -> bool {
        use Factory::*;
        !matches!(
            self,
            Zeros | Ones | Full | Eye | Arange | Rand | Randn | Randint | FromSlice
        )
    }

    pub(super) fn make(self, like: &Tensor) -> Tensor {
        let fill = |buffer: Tensor, halves: &[i64]| {
            for half in halves {
                let part = |tensor: &Tensor| tensor.narrow(0, half * SIDE / 2, SIDE / 2);
                part(&buffer).copy_(&part(like));
            }
            buffer
        };
        match self {
            Self::Zeros => Tensor::zeros(SQUARE, FLOAT),
            Self::Ones => Tensor::ones(SQUARE, FLOAT),
            Self::Full => Tensor::full(SQUARE, 0.25, FLOAT),
            Self::Eye => Tensor::eye(SIDE, FLOAT),
            Self::Arange => Tensor::arange(SIDE * SIDE, FLOAT).view(SQUARE) / 1000.0,
            Self::Rand => Tensor::rand(SQUARE, FLOAT),
            Self::Randn => Tensor::randn(SQUARE, FLOAT),
            Self::Randint => Tensor::randint(3, SQUARE, FLOAT),
            Self::ZerosLike => like.zeros_like(),
            Self::OnesLike => like.ones_like(),
            Self::FullLike => like.full_like(0.5),
            Self::RandLike => like.rand_like(),
            Self::NewZeros => like.new_zeros(SQUARE, FLOAT),
            Self::NewFull => like.new_full(SQUARE, -0.5, FLOAT),
            Self::FromSlice => Tensor::from_slice(&[0.125_f32; BYTES / 4]).view(SQUARE),
            Self::EmptyBySlices => fill(Tensor::empty(SQUARE, FLOAT), &[1, 0]),
            Self::ZerosBySlice => fill(Tensor::zeros(SQUARE, FLOAT), &[1]),
        }
    }
}

impl Operator {
    pub(super) fn apply(self, one: &Tensor, other: &Tensor) -> Tensor {
        match self {
            Self::Sin => copy(one).sin(),
            Self::Product => copy(one) * copy(other),
            Self::Matmul => (one * 0.1).matmul(&copy(other)),
            Self::Sum => one + other,
            Self::Tanh => one.tanh(),
            Self::Dropout => one.dropout(0.3, true),
            Self::Noise => copy(one) * one.empty_like().uniform_(0.0, 1.0),
            Self::Softmax => copy(one).softmax(0, Kind::Float).tr(),
        }
    }
}

impl View {
    pub(super) fn of(self, tensor: &Tensor) -> Tensor {
        match self {
            Self::Transpose => tensor.tr(),
            Self::Same => tensor.shallow_clone(),
            Self::Detach => tensor.detach(),
        }
    }
}

impl Write {
    pub(super) fn apply(self, one: &mut Tensor, other: &Tensor) -> Result<(), TchError> {
        let row = || Tensor::from_slice(&[2_i64]);
        match self {
            // Autograd refuses these, and takes long to say so.
            _ if one.requires_grad() && one.is_leaf() => {}
            Self::Add => drop(one.f_add_(&copy(other).sin())?),
            Self::Scale => drop(one.f_mul_scalar_(1.25)?),
            Self::CopyRow => one.get(1).f_copy_(&copy(other).get(3))?,
            Self::AddToColumns => drop(one.narrow(1, 1, 2).f_add_scalar_(0.5)?),
            Self::AddHalves => drop(one.narrow(0, 0, 2).f_add_(&one.narrow(0, 2, 2))?),
            Self::Copy => one.f_copy_(&copy(other))?,
            Self::IndexAdd => drop(one.f_index_add_(0, &row(), &copy(other).narrow(0, 0, 1))?),
            Self::Normal => drop(one.detach().f_normal_(0.0, 1.0)?),
            Self::AddItself => drop(one.f_add_(&one.shallow_clone())?),
        }
        Ok(())
    }
}
