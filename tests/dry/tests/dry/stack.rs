//! A stack of one case's layers, and what its steps ask of the devices.

use std::iter;

use tch::nn::VarStore;
use tch::{Cuda, Device, Kind, Tensor};
use tch_checkpoint::memory::Meter;
use tch_checkpoint::{Shared, last_step};
use tch_checkpoint_cuda_check::{Case, LENGTH, Layer, Scheme, WIDTH};
use tch_checkpoint_dry_cuda::{Kernel, Log, take_log};

use crate::checksum::remove_checksums;
use crate::support::{GPU, SEED};

pub(crate) const DEPTH: usize = 6;

pub(crate) struct Stack {
    pub(crate) case: &'static Case,
    devices: &'static [Device],
    layers: Vec<Shared<Layer>>,
    /// From before the first step.
    meters: Vec<Meter>,
}

pub(crate) struct Step {
    pub(crate) forward: Log,
    pub(crate) backward: Log,
    /// The offset of each device's next random number.
    pub(crate) generators: Vec<u64>,
    pub(crate) memory: Memory,
    /// How many fingerprints it took. The logs leave their kernels out.
    pub(crate) checksums: usize,
}

/// Bytes, summed over the devices.
#[derive(Debug, PartialEq)]
pub(crate) struct Memory {
    /// What earlier steps have left. `held` and `peak` are beyond it.
    pub(crate) start: usize,
    pub(crate) held: usize,
    pub(crate) peak: usize,
    /// What all steps so far have left: the gradients and cuBLAS's workspaces.
    pub(crate) left: usize,
}

impl Stack {
    /// The devices get equal runs of layers. A layer's first act is to fetch its input.
    pub(crate) fn new(case: &'static Case, devices: &'static [Device]) -> Self {
        let layer = |index: usize| {
            let device = devices[index * devices.len() / DEPTH];
            let layer = (case.layer)(&VarStore::new(device).root());
            let layer: Layer = Box::new(move |input| layer(&input.to_device(device)));
            Shared::new(layer)
        };
        let layers = (0..DEPTH).map(layer).collect();
        Self {
            case,
            devices,
            layers,
            meters: meters(devices),
        }
    }

    /// Each way to checkpoint it, by name.
    pub(crate) fn schemes(&self, batch: i64) -> Vec<(String, Scheme)> {
        // A first step may also hold what cuDNN sets up in it.
        self.train(&Scheme::every_layer(), batch).nth(1);
        Scheme::all(GPU, &last_step())
    }

    /// Step after step from one seed.
    pub(crate) fn train(&self, scheme: &Scheme, batch: i64) -> impl Iterator<Item = Step> {
        tch::manual_seed(SEED);
        iter::repeat_with(move || self.step(scheme, batch))
    }

    pub(crate) fn loss(&self, scheme: &Scheme, batch: i64) -> Tensor {
        self.case.forward(GPU, || {
            let input = Tensor::randn([batch, LENGTH, WIDTH], (Kind::Float, self.devices[0]));
            let forward = |hidden, layer| scheme.forward(layer, hidden);
            self.layers.iter().fold(input, forward).sum(None)
        })
    }

    fn step(&self, scheme: &Scheme, batch: i64) -> Step {
        let start = self.meters.iter().map(Meter::held).sum();
        let meters = meters(self.devices);
        take_log();
        let loss = self.loss(scheme, batch);
        let (mut forward, held) = (take_log(), meters.iter().map(Meter::held).sum());
        loss.backward();
        drop(loss);
        let (mut backward, peak) = (take_log(), meters.iter().map(Meter::peak).sum());
        // As reading the loss would.
        (0..self.devices.len()).for_each(|index| Cuda::synchronize(index as i64));
        let generators = self.generators();
        let left = self.meters.iter().map(Meter::held).sum();
        Step {
            checksums: remove_checksums(&mut forward) + remove_checksums(&mut backward),
            forward,
            backward,
            generators,
            memory: Memory {
                start,
                held,
                peak,
                left,
            },
        }
    }

    /// Draws once on each device, and says at which offsets.
    pub(crate) fn generators(&self) -> Vec<u64> {
        let draw = |device: &Device| {
            drop(Tensor::rand([1], (Kind::Float, *device)));
            take_log()
                .kernels
                .pop()
                .unwrap()
                .offset
                .expect("the generator has another seed")
        };
        self.devices.iter().map(draw).collect()
    }
}

fn meters(devices: &[Device]) -> Vec<Meter> {
    devices.iter().copied().map(Meter::start).collect()
}

/// The kernels that are left when each of `others` has cancelled one that equals it.
pub(crate) fn beyond(kernels: &[Kernel], others: &[Kernel]) -> Vec<Kernel> {
    let mut left = kernels.to_vec();
    for other in others {
        if let Some(index) = left.iter().position(|kernel| kernel == other) {
            left.remove(index);
        }
    }
    left
}
