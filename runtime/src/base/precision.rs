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
    /// Of a type from `Layout::float_kind`. Integers do not round.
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
    /// The 16-bit types are added up in fp32 and rounded once, so they get 16 times their unit
    /// roundoff: four standard deviations of an error that has grown fourfold through a layer. The
    /// wider types round at each term of a sum, and get room for sums of millions of terms.
    pub(crate) fn tolerance(self) -> f64 {
        let exponent = match self {
            Self::Double => -30,
            Self::Single => -13,
            Self::Half => -7,
            Self::BFloat16 => -4,
        };
        2_f64.powi(exponent)
    }
}
