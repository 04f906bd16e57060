//! What training code does around its regions.

use tch::nn::{self, OptimizerConfig};
use tch::{Kind, Tensor};
use tch_checkpoint::__private::{Site, call_twice};
use tch_checkpoint::{Policy, Shared, foreign_write};

use super::operators::{SQUARE, copy};
use crate::support::*;

/// A statement. Its number picks one of the two parameters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Habit {
    /// Autograd saves the parameter.
    Linear(usize),
    /// Only replay needs the parameter.
    Bias(usize),
    Loader,
    RawWrite(RawWrite),
    Reentrant {
        parameter: usize,
        is_in_place: bool,
    },
}

/// A write through a pointer to a new tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct RawWrite {
    pub(super) after: Use,
    pub(super) is_declared: bool,
    pub(super) first_step: usize,
}

/// What has become of a tensor so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Use {
    Nothing,
    Read,
    Saved,
}

pub(super) struct Context<'a> {
    pub(super) parameters: &'a [Tensor; 2],
    pub(super) reentrant: Site,
    pub(super) step: usize,
}

/// No other site is in this file, so its errors can be told by their place.
pub(super) fn reentrant_site() -> Site {
    fresh_site(Policy::new())
}

pub(super) fn is_from_reentrant_site(error: &str) -> bool {
    error.contains(file!())
}

impl Habit {
    /// Returns the new registers.
    pub(super) fn apply(self, one: &Tensor, context: &Context<'_>) -> Vec<Tensor> {
        let parameters = context.parameters;
        match self {
            Self::Linear(parameter) => vec![copy(one).matmul(&parameters[parameter]).sin()],
            Self::Bias(parameter) => vec![(one + &parameters[parameter]).sin()],
            Self::Loader => vec![drawn_by_another_thread(SQUARE)],
            Self::RawWrite(write) => write.apply(one, context.step),
            Self::Reentrant {
                parameter,
                is_in_place,
            } => {
                let weight = Shared::new(parameters[parameter].shallow_clone());
                let layer = move |weight: &Tensor, mut x: Tensor| {
                    if is_in_place {
                        x += weight;
                    }
                    copy(&x).matmul(weight).sin().dropout(0.3, true)
                };
                let x = if is_in_place {
                    copy(one)
                } else {
                    one.shallow_clone()
                };
                vec![call_twice(context.reentrant.lone(), weight, x, layer)]
            }
        }
    }
}

impl RawWrite {
    fn apply(self, one: &Tensor, step: usize) -> Vec<Tensor> {
        let written = one + 0.5;
        let mut registers = match self.after {
            Use::Nothing => Vec::new(),
            Use::Read => vec![copy(&written).sin()],
            Use::Saved => vec![written.sin()],
        };
        if step >= self.first_step {
            write_through_pointer(&written);
        }
        if self.is_declared {
            foreign_write(&[&written]);
        }
        // Autograd would refuse an operator's write to it.
        if self.after != Use::Saved {
            registers.push(written);
        }
        registers
    }
}

/// What one step does outside its forward.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Conduct {
    #[default]
    Usual,
    /// Backward does not go through the model, as through a GAN's generator.
    Detached,
    /// The first so many parameters need no gradient.
    Frozen(usize),
    /// These three change the parameters between forward and backward.
    Sgd,
    Adam,
    SetData,
}

impl Conduct {
    pub(super) fn before_forward(self, parameters: &[Tensor; 2]) {
        match self {
            Self::Frozen(count) => {
                for parameter in &parameters[..count] {
                    let _ = parameter.set_requires_grad(false);
                }
            }
            // An optimiser needs gradients to step by.
            Self::Sgd | Self::Adam => (&parameters[0] * &parameters[1])
                .sum(Kind::Float)
                .backward(),
            Self::Usual | Self::Detached | Self::SetData => {}
        }
    }

    /// Returns the loss that backward starts from.
    pub(super) fn after_forward(
        self,
        loss: Tensor,
        store: &nn::VarStore,
        parameters: &[Tensor; 2],
    ) -> Tensor {
        match self {
            Self::Usual | Self::Frozen(_) => {}
            Self::Detached => return loss.detach(),
            Self::Sgd => nn::Sgd::default().build(store, 0.1).unwrap().step(),
            Self::Adam => nn::Adam::default().build(store, 0.1).unwrap().step(),
            Self::SetData => parameters[0]
                .shallow_clone()
                .set_data(&Tensor::rand(SQUARE, FLOAT)),
        }
        loss
    }

    pub(super) fn changes_parameters(self) -> bool {
        matches!(self, Self::Sgd | Self::Adam | Self::SetData)
    }
}
