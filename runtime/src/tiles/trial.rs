//! Tries a closure on a few rows: do two tiles give what one does, and what does a row take?

use std::collections::hash_map::Entry;
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};
use tch::{Kind, TchError, Tensor};
use tch_checkpoint_bridge::{
    self as bridge, Call, Device, RawTensor, Saved, Storage, StorageId, WeakStorage,
    is_grad_enabled, unobserved,
};

use super::tiling::{Join, Tiling, at, try_array};
use crate::base::error::Error;
use crate::base::mode::{Mode, mode};
use crate::base::site::SiteId;
use crate::engine::context::Interceptor;
use crate::engine::guard::{intercept, pause};
use crate::engine::recomputing::as_recomputing;
use crate::op::{Draws, Operator};
use crate::storage::writes::{overwrite, protect, written};
use crate::tape::random::{Randomness, lend_default_generators};

const ROWS: i64 = 8;
/// Results that are all zeros show nothing, so later calls try again, but not for ever.
const MOST_TRIALS: usize = 64;

/// By site and grad mode, since a layer such as batch norm mixes rows only in training.
static KNOWN: Mutex<FxHashMap<(SiteId, bool), Known>> =
    Mutex::new(FxHashMap::with_hasher(FxBuildHasher));

#[derive(Clone, Copy)]
struct Known {
    /// The bytes that the closure makes for each element of its first input.
    element_bytes: f64,
    trials_left: usize,
}

struct Outcome {
    agrees: bool,
    shows_something: bool,
    row_bytes: usize,
}

/// Refuses a closure whose rows depend on each other, and returns the bytes that a row makes.
pub(super) fn check<const N: usize, E: From<TchError>>(
    tiling: &Tiling,
    join: Join,
    inputs: [&Tensor; N],
    tile: &mut impl FnMut([Tensor; N]) -> Result<Tensor, E>,
) -> Result<usize, E> {
    let key = (tiling.site.id, is_grad_enabled());
    let elements = (inputs[0].numel() / tiling.length.max(1) as usize) as f64;
    let mut known = KNOWN.lock().get(&key).copied();
    let is_due = known.is_none_or(|known| known.trials_left > 0) || mode() == Mode::Verify;
    if is_due && tiling.length > 1 && elements > 0.0 {
        let mut outcome = try_rows(tiling, join, inputs, tile, false)?;
        // Rounding can tip a tie, or be all that is left of a sum, but hardly twice.
        if !outcome.agrees {
            outcome = try_rows(tiling, join, inputs, tile, true)?;
            if !(outcome.agrees && outcome.shows_something) {
                return Err(refusal(tiling, join).into());
            }
        }
        let known = known.get_or_insert(Known {
            element_bytes: outcome.row_bytes as f64 / elements,
            trials_left: MOST_TRIALS,
        });
        known.trials_left = match outcome.shows_something {
            true => 0,
            false => known.trials_left.saturating_sub(1),
        };
        KNOWN.lock().insert(key, *known);
    }
    Ok(known.map_or(0, |known| (known.element_bytes * elements).round() as usize))
}

fn refusal(tiling: &Tiling, join: Join) -> TchError {
    let advice = match join {
        Join::Rows => "tile only the part that treats each row alone",
        Join::Sum => "sum over the rows in the closure, and divide or add to the total outside it",
    };
    let problem = format!(
        "the rows along dimension {} depend on each other or on their position, as in attention, \
         batch norm or a mean, so tiles would change the result; {advice}",
        tiling.dim
    );
    TchError::Torch(at(tiling.site, problem))
}

/// Runs the closure on rows from all over the inputs, and then on each half of them.
fn try_rows<const N: usize, E: From<TchError>>(
    tiling: &Tiling,
    join: Join,
    inputs: [&Tensor; N],
    tile: &mut impl FnMut([Tensor; N]) -> Result<Tensor, E>,
    takes_others: bool,
) -> Result<Outcome, E> {
    let (rows, dim) = (ROWS.min(tiling.length), tiling.dim);
    let step = tiling.length / rows;
    let start = if takes_others { 0 } else { step - 1 };
    let (_no_graph, _unrecorded) = (tch::no_grad_guard(), pause());
    let mut run = |first: i64, count: i64, stride: i64| -> Result<_, E> {
        let sample = try_array(|index| {
            let (input, start) = (inputs[index].f_detach()?, start + first * step);
            let rows = input.f_slice(dim, start, start + count * stride * step, stride * step)?;
            let copy = rows
                .f_to_dtype(rows.f_kind()?, false, true)?
                .f_contiguous()?;
            copy.f_set_requires_grad(inputs[index].requires_grad())
        })?;
        let trial = Arc::new(Trial::default());
        let result = intercept(trial.clone()).end(as_recomputing(|| tile(sample)));
        let seen = std::mem::take(&mut *trial.0.lock());
        let copied = result.map(|result| result.f_to_dtype(result.f_kind()?, false, true));
        let seen = seen.undo().map_err(|error| error.at(&tiling.site.place));
        let (result, seen) = (copied??, seen.map_err(TchError::from)?);
        if join == Join::Rows {
            tiling.check_rows(&result, count)?;
        }
        Ok((result, seen))
    };
    let half = rows / 2;
    let (whole, seen) = run(0, rows, 1)?;
    let ((first, of_half), (second, _)) = match join {
        Join::Rows => (run(0, half, 1)?, run(half, rows - half, 1)?),
        // Ignored labels come in runs, and a mean shows only if each half has some that count.
        Join::Sum => (run(1, half, 2)?, run(0, rows - half, 2)?),
    };
    if join == Join::Sum {
        tiling.check_terms(&whole, &first)?;
        tiling.check_terms(&whole, &second)?;
    }
    let (agrees, shows_something) = compare(&whole, [first, second], (join, dim), seen.tolerance)?;
    Ok(Outcome {
        agrees,
        shows_something,
        row_bytes: seen.bytes.saturating_sub(of_half.bytes) / (rows - half) as usize,
    })
}

/// Whether the halves make up the whole, and whether each is more than zeros.
fn compare(
    whole: &Tensor,
    [first, second]: [Tensor; 2],
    (join, dim): (Join, i64),
    tolerance: f64,
) -> Result<(bool, bool), TchError> {
    let real = |result: &Tensor| match result.f_is_complex()? {
        true => result.f_abs(),
        false => result.f_to_kind(Kind::Float)?.f_nan_to_num(0.0, 0.0, 0.0),
    };
    let joined = match join {
        Join::Rows => Tensor::f_cat(&[&first, &second], dim)?,
        Join::Sum => first.f_add(&second)?,
    };
    let difference = real(whole)?.f_sub(&real(&joined)?)?.f_norm()?;
    let (first, second) = (real(&first)?.f_norm()?, real(&second)?.f_norm()?);
    let agrees = difference.f_le_tensor(&first.f_add(&second)?.f_mul_scalar(tolerance)?)?;
    let shows_something = first.f_minimum(&second)?.f_gt(0)?;
    let is_true = |flag: Tensor| flag.f_int64_value(&[]).map(|flag| flag != 0);
    Ok((is_true(agrees)?, is_true(shows_something)?))
}

/// One run of the closure that leaves no trace, and in which nothing is random.
#[derive(Default)]
struct Trial(Mutex<Seen>);

#[derive(Default)]
struct Seen {
    /// Each storage that the run made or wrote to, with its old bytes if it is older than the run.
    storages: FxHashMap<StorageId, (WeakStorage, Option<Storage>)>,
    bytes: usize,
    /// By what share of its size rounding may change a result, given the least precise type.
    tolerance: f64,
}

impl Seen {
    fn undo(mut self) -> Result<Self, Error> {
        for (_, (storage, old)) in self.storages.drain() {
            if let Some((storage, old)) = storage.upgrade().zip(old) {
                overwrite(&storage, &old)?;
            }
        }
        Ok(self)
    }

    fn call(&mut self, operator: &Operator, call: &mut Call<'_>) -> Result<(), Error> {
        let device = call.device().unwrap_or(Device::CPU);
        if operator.hides_draws_on(device) {
            call.look_inside();
            return Ok(());
        }
        protect(operator, call, |_| false)?;
        for (_, tensor) in written(operator, call) {
            if let Entry::Vacant(vacant) = self.storages.entry(tensor.storage_id()) {
                let storage = tensor.storage();
                vacant.insert((storage.downgrade(), Some(storage.duplicate()?)));
            }
        }
        if run_without_using_numbers(operator, call, device)? {
            unobserved(|| remove_chance(operator, call))?;
        }
        for (raw, tensor) in call.results().filter_map(|raw| Some((raw, raw.dense()?))) {
            let mut operands = call.operands().filter_map(|(_, operand)| operand.dense());
            if operands.all(|operand| operand.storage_id() != tensor.storage_id()) {
                self.bytes += tensor.storage().bytes();
                (self.storages).insert(tensor.storage_id(), (tensor.storage().downgrade(), None));
            }
            self.tolerance = self.tolerance.max(match raw.to_tensor().f_kind() {
                Ok(Kind::BFloat16) => 1e-2,
                Ok(Kind::Half) => 2e-3,
                // An accelerator may multiply in TF32.
                _ if !device.is_cpu() => 2e-3,
                _ => 1e-4,
            });
        }
        Ok(())
    }
}

/// Runs a call, after which the generators are where they were. Says whether it drew.
fn run_without_using_numbers(
    operator: &Operator,
    call: &mut Call<'_>,
    device: Device,
) -> Result<bool, Error> {
    match operator.draws {
        Draws::Never => {
            call.run();
            Ok(false)
        }
        Draws::FromArgument(argument) => {
            call.draw_aside(argument)?;
            Ok(call.run())
        }
        Draws::FromDefaultGenerator => lend_default_generators(&[device.random_state()?], || {
            let drawn = Randomness::run(operator.draws, device, call)?;
            Ok(matches!(drawn, Some(Randomness::Default(_))))
        }),
    }
}

/// Makes what a random operator has returned the same for a row, wherever that row is.
fn remove_chance(operator: &Operator, call: &Call<'_>) -> Result<(), TchError> {
    let mut results = call.results().map(RawTensor::to_tensor);
    if operator.name == "native_dropout"
        && let Some((mut result, (_, input))) = results.next().zip(call.operands().next())
    {
        return result.f_copy_(&input.to_tensor());
    }
    for mut result in results.filter(Tensor::defined) {
        let value = if result.f_is_floating_point()? {
            0.5
        } else {
            0.0
        };
        drop(result.f_fill_(value)?);
    }
    Ok(())
}

impl Interceptor for Trial {
    fn observe(&self, operator: &'static Operator, call: &mut Call<'_>) -> bridge::Result<()> {
        (self.0.lock().call(operator, call)).map_err(|error| bridge::Error(error.to_string()))
    }

    fn is_packing(&self) -> bool {
        false
    }

    fn pack(&self, _: &RawTensor) -> bridge::Result<Box<dyn Saved>> {
        Err(bridge::Error("a trial saves its own tensors".into()))
    }
}
