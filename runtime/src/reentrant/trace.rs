//! Sums up how a run made each tensor, so that two runs of a layer can be compared.
//!
//! Equal outputs do not show that the gradients are equal. A layer that reads `scale` from a `Cell`
//! and returns `x.detach() + (x - x.detach()) * scale` gives `x` whatever the scale is. So each
//! storage gets a hash of the operator that made it, of that call's numbers, and of its operands'
//! hashes. Both runs must give their outputs the same hashes.
//!
//! Two valid runs do not always call the same operators:
//!
//! - The second may skip a side effect. That changes no hash, since no output depends on it.
//! - One run may fill a cache, such as a mask, which the other only reads. So an operand that needs
//!   no gradient counts by its shape, and by its bytes if they are few. How it was made counts only
//!   if both runs made it from the layer's inputs and from numbers alone.
//! - Autocast keeps its casts of the weights, so a cast of a weight counts as that weight.

use std::hash::{BuildHasher, Hash, Hasher};

use rustc_hash::{FxBuildHasher, FxHashMap, FxHasher};
use tch::Tensor;
use tch_checkpoint_bridge::{Call, Dense, Device, RawTensor, StorageId, WeakStorage, unobserved};

use crate::base::error::Result;
use crate::op::precision::Precision;
use crate::op::{Access, Operator};
use crate::storage::fingerprint::Tolerance;
use crate::storage::writes::written;
use crate::tape::may_race;

/// This covers a number, and a scale for each channel of a usual width.
const MOST_HASHED_BYTES: usize = 16 << 10;

/// What is known of how a storage came to have its bytes.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    hash: u64,
    /// Another run gives it the same hash, whichever of the two fills a cache.
    is_comparable: bool,
    /// No operator on the way to it may round differently in another run.
    is_exact: bool,
    precision: Precision,
}

/// The origin of a storage that is older than the run.
const OLDER: Origin = Origin {
    hash: 0,
    is_comparable: false,
    is_exact: true,
    precision: Precision::Double,
};

/// The hashes of the operands that need no gradient, by the hash of the call that took them. A hash
/// is missing where it is not comparable.
pub(super) type Constants = FxHashMap<u64, Vec<Option<u64>>>;

#[derive(Default)]
pub(super) struct Trace {
    /// The handles keep the ids from being reused.
    origins: FxHashMap<StorageId, (WeakStorage, Origin)>,
    constants: Constants,
    /// In a second run, these are the constants of the first.
    expected: Constants,
}

impl Trace {
    pub(super) fn new(inputs: &[Tensor], expected: Constants) -> Self {
        let mut trace = Self {
            expected,
            ..Self::default()
        };
        for (index, input) in inputs.iter().enumerate() {
            if let Some(input) = RawTensor::of(input).dense() {
                let origin = Origin {
                    hash: FxBuildHasher.hash_one(("input", index)),
                    is_comparable: true,
                    ..OLDER
                };
                trace.set(input, origin);
            }
        }
        trace
    }

    pub(super) fn into_constants(self) -> Constants {
        self.constants
    }

    /// The origin of what a call is about to make.
    pub(super) fn before(
        &mut self,
        operator: &Operator,
        call: &Call<'_>,
        device: Device,
    ) -> Result<Origin> {
        let mut hasher = FxHasher::default();
        (operator.name, call.hash_of_numbers()).hash(&mut hasher);
        let mut made = Origin {
            is_comparable: true,
            is_exact: !may_race(operator, call, device),
            ..OLDER
        };
        let (mut takes_gradient, mut constants) = (false, Vec::new());
        for (argument, tensor) in call.operands() {
            let Some(tensor) = tensor.dense() else {
                continue;
            };
            let (layout, access) = (tensor.layout(), operator.access(argument));
            (layout.sizes(), layout.item_size()).hash(&mut hasher);
            if access == Access::Shape {
                continue;
            }
            let origin = self.origin_of(tensor);
            made.is_exact &= origin.is_exact;
            made.precision = made.precision.max(origin.precision);
            if layout.requires_grad() {
                if operator.name == "_to_copy" && origin.hash == OLDER.hash {
                    return Ok(OLDER);
                }
                takes_gradient = true;
                self.hash_of(tensor).hash(&mut hasher);
            } else if access == Access::Read
                && origin.is_exact
                && let Some(bytes) = few_bytes(tensor)?
            {
                bytes.hash(&mut hasher);
            } else {
                constants.push(origin.is_comparable.then(|| self.hash_of(tensor)));
            }
        }
        if takes_gradient {
            let agrees = self.note_constants(hasher.finish(), &constants);
            agrees.hash(&mut hasher);
        } else {
            made.is_comparable = constants.iter().all(Option::is_some);
            constants.hash(&mut hasher);
        }
        made.hash = hasher.finish();
        Ok(made)
    }

    /// Gives that origin to what the call has written and returned.
    pub(super) fn after(&mut self, operator: &Operator, call: &Call<'_>, origin: Origin) {
        let mut made = Vec::from_iter(written(operator, call).map(|(_, tensor)| tensor));
        for result in call.results().filter_map(RawTensor::dense) {
            let mut operands = call.operands().filter_map(|(_, tensor)| tensor.dense());
            if operands.all(|operand| operand.storage_id() != result.storage_id()) {
                made.push(result);
            }
        }
        for (index, tensor) in made.into_iter().enumerate() {
            let precision = operator.precision(tensor.device(), tensor.layout().float_kind());
            let own = Origin {
                hash: origin.hash.wrapping_add(index as u64),
                precision: origin.precision.max(precision),
                ..origin
            };
            self.set(tensor, own);
        }
    }

    /// The hash of an output, which the other run's must equal.
    pub(super) fn hash_of_output(&self, output: &Tensor) -> Option<u64> {
        Some(self.hash_of(RawTensor::of(output).dense()?))
    }

    /// How far an output may be from the other run's.
    pub(super) fn tolerance(&self, output: Dense<'_>) -> Tolerance {
        let (origin, kind) = (self.origin_of(output), output.layout().float_kind());
        if origin.is_exact && output.device().is_cpu() {
            return Tolerance::Exact;
        }
        let precision = origin.precision.max(Precision::of(kind));
        Tolerance::Rounding { kind, precision }
    }

    fn origin_of(&self, tensor: Dense<'_>) -> Origin {
        match self.origins.get(&tensor.storage_id()) {
            Some((_, origin)) => *origin,
            None => OLDER,
        }
    }

    /// A view makes no call that could be seen, so its layout stands for it.
    fn hash_of(&self, tensor: Dense<'_>) -> u64 {
        let (layout, origin) = (tensor.layout(), self.origin_of(tensor));
        FxBuildHasher.hash_one((origin.hash, layout.offset(), layout.strides()))
    }

    fn set(&mut self, tensor: Dense<'_>, origin: Origin) {
        let handle = tensor.storage().downgrade();
        self.origins.insert(tensor.storage_id(), (handle, origin));
    }

    /// Notes a call's operands that need no gradient, and says whether the first run could have had
    /// the same ones.
    fn note_constants(&mut self, call: u64, constants: &[Option<u64>]) -> bool {
        let mut agrees = true;
        for (index, constant) in constants.iter().enumerate() {
            let place = FxBuildHasher.hash_one((call, index));
            self.constants.entry(place).or_default().push(*constant);
            if let (Some(expected), Some(_)) = (self.expected.get(&place), constant) {
                agrees &= expected.contains(constant) || expected.contains(&None);
            }
        }
        agrees
    }
}

/// The bytes of a small tensor that the host can read without waiting.
fn few_bytes(tensor: Dense<'_>) -> Result<Option<Vec<u8>>> {
    let layout = tensor.layout();
    if !tensor.device().is_cpu() || layout.bytes() > MOST_HASHED_BYTES {
        return Ok(None);
    }
    // Whether a view has gaps may depend on the size of the cache that it is a view of.
    let copy = unobserved(|| -> Result<_> {
        let view = tensor.storage().view(&layout)?;
        Ok(view.f_resolve_conj()?.f_resolve_neg()?.f_contiguous()?)
    })?;
    let Some(copy) = RawTensor::of(&copy).dense() else {
        return Ok(None);
    };
    let mut bytes = vec![0; layout.bytes()];
    let start = copy.layout().offset() as usize * layout.item_size();
    if !bytes.is_empty() {
        copy.storage().read(start, &mut bytes)?;
    }
    Ok(Some(bytes))
}
