//! Wherever tiles accept one of PyTorch's samples, cut in any way, they must give the whole's result.

use std::collections::BTreeSet;

use tch::{CModule, IValue, Kind, TchError, Tensor};
use tch_checkpoint::{Config, Policy, f_tiled, f_tiled_sum};

use super::exported::{ENTRIES, folder};
use crate::support::lock_libtorch;

type Result<T> = std::result::Result<T, TchError>;

/// The tiles have two rows, so a shorter dimension would not be cut.
const SHORTEST: i64 = 3;
/// Few samples have more ways to be cut, and those have many arguments of one shape.
const MOST_CUTS: usize = 40;
/// Their results are not initialised.
const ARBITRARY: [&str; 5] = [
    "empty_like",
    "new_empty",
    "new_empty_strided",
    "resize_",
    "resize_as_",
];
/// These kernels do not check their shapes, and crash on a cut that does not fit.
const UNCHECKED: [&str; 3] = ["_segment_reduce", "_unsafe", "torch.ops.aten."];

struct Sample {
    module: CModule,
    arguments: Vec<Tensor>,
}

/// For each argument, the dimension along which it is cut, if any.
type Cut = Vec<Option<i64>>;

#[test]
fn the_rules_of_tiles_hold_for_each_pytorch_sample() {
    let entries = ENTRIES
        .iter()
        .filter(|entry| !ARBITRARY.contains(&entry.name.as_str()))
        .filter(|entry| !UNCHECKED.iter().any(|it| entry.name.starts_with(it)));
    let _libtorch = lock_libtorch();
    let _no_graph = tch::no_grad_guard();
    tch::jit::set_graph_executor_optimize(false);
    let (mut operators, mut accepted, mut faults) = (BTreeSet::new(), 0, Vec::new());
    let check_all = || {
        for entry in entries {
            for file in &entry.files {
                let Some((sample, expected)) = Sample::load(file) else {
                    continue;
                };
                for (cut, length) in sample.cuts() {
                    for (index, expected) in expected.iter().enumerate() {
                        let shape = expected.size().into_iter().enumerate();
                        let dims = shape
                            .filter(|(_, size)| *size == length)
                            .map(|(dim, _)| Some(dim as i64));
                        for dim in dims.chain([None]) {
                            let Ok(found) = sample.in_tiles(&cut, index, dim) else {
                                continue;
                            };
                            accepted += 1;
                            operators.insert(&entry.name);
                            if !is_close(&found, expected) {
                                faults.push(format!(
                                    "{file}: cut {cut:?}, result {index} along {dim:?}"
                                ));
                            }
                        }
                    }
                }
            }
        }
    };
    Config::new(Policy::new().tile(2)).scope(check_all).unwrap();
    println!(
        "{accepted} cuts of {} operators were accepted",
        operators.len()
    );
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert!(operators.len() >= 440);
}

impl Sample {
    /// A sample and its results, unless it fails or draws random numbers.
    fn load(file: &str) -> Option<(Self, Vec<Tensor>)> {
        let module = CModule::load(folder().join(file)).ok()?;
        let arguments = Vec::from_iter(
            module
                .named_parameters()
                .ok()?
                .into_iter()
                .map(|(_, it)| it),
        );
        let sample = Self { module, arguments };
        let next_number = || Tensor::rand([1], tch::kind::DOUBLE_CPU).double_value(&[0]);
        tch::manual_seed(0);
        let untouched = next_number();
        tch::manual_seed(0);
        let results = sample.run(&sample.arguments).ok()?;
        (next_number() == untouched).then_some((sample, results))
    }

    /// Each argument is copied, since the operator may write to it.
    fn run(&self, arguments: &[Tensor]) -> Result<Vec<Tensor>> {
        let copy = |it: &Tensor| it.f_to_dtype(it.f_kind()?, false, true).map(IValue::Tensor);
        let arguments = arguments.iter().map(copy).collect::<Result<Vec<_>>>()?;
        let IValue::Tuple(results) = self.module.forward_is(&arguments)? else {
            panic!("an exported module returns a tuple");
        };
        results
            .into_iter()
            .map(|result| Tensor::try_from(result)?.f_to_dense(None, false))
            .collect()
    }

    /// The ways to cut up to four arguments along dimensions of one length, each with that length.
    fn cuts(&self) -> Vec<(Cut, i64)> {
        let shapes = Vec::from_iter(self.arguments.iter().map(Tensor::size));
        let lengths =
            BTreeSet::from_iter(shapes.concat().into_iter().filter(|size| *size >= SHORTEST));
        let mut all = Vec::new();
        for length in lengths {
            let mut cuts = vec![Cut::new()];
            for shape in &shapes {
                let dims = (0..shape.len()).filter(|dim| shape[*dim] == length);
                let choices = Vec::from_iter(dims.map(|dim| Some(dim as i64)).chain([None]));
                let longer = cuts
                    .iter()
                    .flat_map(|cut| choices.iter().map(|it| [&cut[..], &[*it]].concat()));
                cuts = Vec::from_iter(longer);
            }
            cuts.retain(|cut| (1..=4).contains(&cut.iter().flatten().count()));
            let stride = cuts.len().div_ceil(MOST_CUTS).max(1);
            all.extend(cuts.into_iter().step_by(stride).map(|cut| (cut, length)));
        }
        all
    }

    /// One of the results, joined along `dim`, or else added up.
    fn in_tiles(&self, cut: &Cut, result: usize, dim: Option<i64>) -> Result<Tensor> {
        let mut inputs = Vec::new();
        for (argument, dim) in self.arguments.iter().zip(cut) {
            if let Some(dim) = dim {
                inputs.push(argument.f_movedim(*dim, 0)?);
            }
        }
        let closure = |tiles: [Tensor; 4]| {
            let (mut tiles, mut arguments) = (tiles.iter(), Vec::new());
            for (argument, dim) in self.arguments.iter().zip(cut) {
                arguments.push(match dim {
                    Some(dim) => tiles.next().unwrap().f_movedim(0, *dim)?,
                    None => argument.shallow_clone(),
                });
            }
            let result = self.run(&arguments)?.remove(result);
            result.f_movedim(dim.unwrap_or(0), 0)
        };
        let inputs = std::array::from_fn(|index| inputs.get(index).unwrap_or(&inputs[0]));
        match dim {
            Some(dim) => f_tiled(0, inputs, closure)?.f_movedim(0, dim),
            None => f_tiled_sum(0, inputs, closure),
        }
    }
}

fn is_close(found: &Tensor, expected: &Tensor) -> bool {
    let [found, expected] = [found, expected].map(|it| it.to_kind(Kind::ComplexDouble));
    found.size() == expected.size() && found.allclose(&expected, 1e-3, 1e-3, true)
}
