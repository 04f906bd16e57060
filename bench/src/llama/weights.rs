//! The two kinds of weights: variables for a small model, and empty tensors for one of full size.

use std::cell::RefCell;

use serde::{Deserialize, Serialize};
use tch::nn::{self, LinearConfig, Module, Path};
use tch::{Device, Kind, Tensor};

use super::block::Weights;

const ADAPTER_RANK: i64 = 16;

/// Variables under this path, with the names that `driver/models.py` gives them.
impl Weights for Path<'_> {
    fn norm(&self, name: &str, width: i64) -> Tensor {
        self.ones(name, &[width])
    }

    fn linear(&self, name: &str, inputs: i64, outputs: i64) -> Box<dyn Module> {
        let config = LinearConfig {
            bias: false,
            ..Default::default()
        };
        Box::new(nn::linear(self / name, inputs, outputs, config))
    }
}

/// Which weights are trained.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Tuning {
    /// All of them.
    Full,
    /// An adapter of rank 16 on each of a block's products.
    Lora,
}

/// Makes weights in bf16 that have no values, since no kernel reads them on dry CUDA.
pub(super) struct EmptyWeights {
    device: Device,
    tuning: Tuning,
    all: RefCell<Vec<Tensor>>,
}

impl EmptyWeights {
    pub(super) fn new(device: Device, tuning: Tuning) -> Self {
        Self {
            device,
            tuning,
            all: RefCell::default(),
        }
    }

    pub(super) fn into_all(self) -> Vec<Tensor> {
        self.all.into_inner()
    }

    pub(super) fn frozen(&self, shape: &[i64]) -> Tensor {
        let weight = Tensor::empty(shape, (Kind::BFloat16, self.device));
        self.all.borrow_mut().push(weight.shallow_clone());
        weight
    }

    fn trained(&self, shape: &[i64]) -> Tensor {
        self.frozen(shape).set_requires_grad(true)
    }

    /// A weight of the base model, which LoRA does not train.
    pub(super) fn pretrained(&self, shape: &[i64]) -> Tensor {
        match self.tuning {
            Tuning::Full => self.trained(shape),
            Tuning::Lora => self.frozen(shape),
        }
    }
}

impl Weights for EmptyWeights {
    fn norm(&self, _name: &str, width: i64) -> Tensor {
        self.pretrained(&[width])
    }

    fn linear(&self, _name: &str, inputs: i64, outputs: i64) -> Box<dyn Module> {
        let weight = self.pretrained(&[outputs, inputs]);
        if self.tuning == Tuning::Full {
            return Box::new(nn::func(move |input| product(input, &weight)));
        }
        let narrow = self.trained(&[ADAPTER_RANK, inputs]);
        let widen = self.trained(&[outputs, ADAPTER_RANK]);
        Box::new(nn::func(move |input| {
            let output = product(input, &weight);
            output + product(&product(input, &narrow), &widen) * 2.0
        }))
    }
}

/// Multiplies by a weight of the shape `[outputs, inputs]`.
pub(super) fn product(input: &Tensor, weight: &Tensor) -> Tensor {
    input.linear(weight, None::<Tensor>)
}
