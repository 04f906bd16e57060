//! How large a difference rounding can make between two valid runs of the same operators.

use tch::Kind;

/// From the finest to the coarsest, so that the `max` of several is that of a whole computation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Precision {
    #[default]
    Double,
    Single,
    /// fp16, and TF32, which has as many digits. cuDNN convolves fp32 in TF32 by default.
    Half,
    BFloat16,
}

impl Precision {
    /// The precision of a type from `Layout::float_kind`. Integers have none, and do not round.
    pub(crate) fn of(kind: Option<Kind>) -> Self {
        match kind {
            Some(Kind::Float) => Self::Single,
            Some(Kind::Half) => Self::Half,
            Some(Kind::BFloat16) => Self::BFloat16,
            _ => Self::Double,
        }
    }

    /// The largest relative difference that counts as rounding.
    ///
    /// A stack of SwiGLU layers was run twice, with every product added up in another order. After
    /// 32 layers the two runs' sums were 3e-2 apart in bf16, 1e-2 in fp16 and 1e-5 in fp32, and after
    /// one layer about a hundredth of that in 16 bits. Each tolerance lies above the figure for 32.
    pub(crate) fn tolerance(self) -> f64 {
        let exponent = match self {
            Self::Double => -30,
            Self::Single => -13,
            Self::Half => -6,
            Self::BFloat16 => -4,
        };
        2_f64.powi(exponent)
    }
}
