//! One exported call of an operator, set between other operators.
//!
//! The loss is the sum of each result times a tensor of weights. The gradient of those weights is
//! the result itself, so backward needs every result, and a wrong bit in one shows.

use std::path::Path;

use tch::{CModule, Device, IValue, Kind, TchError, Tensor};
use tch_checkpoint::memory::Meter;
use tch_checkpoint::{checkpoint, last_step};
use tch_checkpoint_examples::step::same_bits;

type Result<T> = std::result::Result<T, TchError>;

const FLOAT: (Kind, Device) = (Kind::Float, Device::Cpu);

/// Where the operator's arguments are computed, relative to the region.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Inputs {
    /// Replay must compute them again.
    MadeInside,
    /// The caller sees them, and any write to them.
    MadeOutside,
}

pub(super) struct Sample {
    module: CModule,
    arguments: Vec<Tensor>,
    weights: Vec<Tensor>,
}

/// What a step left behind.
pub(super) struct Run {
    values: Vec<(String, Tensor)>,
    results_were_freed: bool,
}

impl Sample {
    pub(super) fn load(file: &Path) -> Result<Self> {
        let module = CModule::load(file)?;
        let parameters = module.named_parameters()?.into_iter();
        let mut sample = Self {
            module,
            arguments: parameters.map(|(_, tensor)| tensor).collect(),
            weights: Vec::new(),
        };
        tch::manual_seed(0);
        for result in sample.results(&copies(&sample.arguments)?)? {
            let weights = Tensor::randn(result.size(), FLOAT);
            sample.weights.push(weights.set_requires_grad(true));
        }
        Ok(sample)
    }

    pub(super) fn run_plain(&self, inputs: Inputs) -> Result<Run> {
        self.run(inputs, |forward| forward())
    }

    pub(super) fn run_in_region(&self, inputs: Inputs) -> Result<Run> {
        self.run(inputs, |forward| checkpoint(forward))
    }

    fn run(
        &self,
        inputs: Inputs,
        wrap: fn(&mut dyn FnMut() -> Result<Tensor>) -> Result<Tensor>,
    ) -> Result<Run> {
        tch::manual_seed(0);
        let (arguments, weights) = (leaves(&self.arguments), leaves(&self.weights));
        let outside = match inputs {
            Inputs::MadeInside => Vec::new(),
            Inputs::MadeOutside => copies(&arguments)?,
        };
        let meter = Meter::start(Device::Cpu);
        let mut result_bytes = 0;
        let loss = wrap(&mut || {
            let results = match inputs {
                Inputs::MadeInside => self.results(&copies(&arguments)?)?,
                Inputs::MadeOutside => self.results(&outside)?,
            };
            result_bytes = results.iter().map(bytes).sum();
            weighted_sum(&results, &weights)
        })?;
        let results_were_freed = meter.held() < bytes(&loss) + result_bytes;
        loss.f_backward()?;

        let mut values = vec![
            ("the loss".to_owned(), loss),
            ("the next random number".to_owned(), Tensor::rand(4, FLOAT)),
        ];
        let gradients = |leaves: Vec<Tensor>| leaves.iter().map(Tensor::grad).collect();
        let groups: [(_, Vec<_>); 3] = [
            ("result", gradients(weights)),
            ("the gradient of argument", gradients(arguments)),
            ("the final value of argument", outside),
        ];
        for (group, tensors) in groups {
            for (index, tensor) in tensors.iter().enumerate().filter(|(_, t)| t.defined()) {
                values.push((format!("{group} {index}"), dense_and_real(tensor)?));
            }
        }
        Ok(Run {
            values,
            results_were_freed,
        })
    }

    fn results(&self, arguments: &[Tensor]) -> Result<Vec<Tensor>> {
        let arguments = arguments.iter().map(Tensor::shallow_clone);
        let arguments: Vec<_> = arguments.map(IValue::Tensor).collect();
        let IValue::Tuple(results) = self.module.forward_is(&arguments)? else {
            panic!("an exported module returns a tuple");
        };
        let results = results.into_iter().map(Tensor::try_from);
        results.map(|result| dense_and_real(&result?)).collect()
    }
}

impl Run {
    /// Names a value that is not bit for bit the same in both.
    pub(super) fn difference(&self, other: &Self) -> Option<&str> {
        if self.values.len() != other.values.len() {
            return Some("the set of gradients");
        }
        let mut pairs = self.values.iter().zip(&other.values);
        let differing = pairs.find(|(one, other)| one.0 != other.0 || !same_bits(&one.1, &other.1));
        differing.map(|((name, _), _)| name.as_str())
    }

    /// Whether the last backward pass, which must be this run's, replayed the operator.
    pub(super) fn was_replayed(&self) -> bool {
        let sites = last_step().sites.into_iter();
        let mut replayed = sites.flat_map(|site| site.replayed_by_name.into_keys());
        // A view has no kernel to replay: it is rebuilt on the copy of its argument.
        replayed.any(|name| name != "_to_copy" || self.results_were_freed)
    }
}

fn leaves(tensors: &[Tensor]) -> Vec<Tensor> {
    let leaf = |tensor: &Tensor| tensor.detach().set_requires_grad(tensor.requires_grad());
    tensors.iter().map(leaf).collect()
}

fn copies(tensors: &[Tensor]) -> Result<Vec<Tensor>> {
    let copy = |tensor: &Tensor| tensor.f_to_dtype(tensor.f_kind()?, false, true);
    tensors.iter().map(copy).collect()
}

fn dense_and_real(tensor: &Tensor) -> Result<Tensor> {
    let dense = tensor.f_to_dense(None, false)?;
    if dense.is_complex() {
        dense.f_resolve_conj()?.f_view_as_real()
    } else {
        Ok(dense)
    }
}

fn weighted_sum(results: &[Tensor], weights: &[Tensor]) -> Result<Tensor> {
    let mut terms = Vec::new();
    for (result, weights) in results.iter().zip(weights) {
        terms.push(result.f_mul(weights)?.f_sum(Kind::Double)?);
    }
    Tensor::f_stack(&terms, 0)?.f_sum(None)
}

fn bytes(tensor: &Tensor) -> usize {
    tensor.numel() * tensor.kind().elt_size_in_bytes()
}
