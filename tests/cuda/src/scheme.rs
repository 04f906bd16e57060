//! The ways to run a layer.

use tch::{Device, Tensor};
use tch_checkpoint::{
    Budget, Group, Keep, Offload, Peak, Policy, Report, Shared, checkpoint_with, reentrant,
};

use crate::Layer;

/// A way to run a layer.
#[derive(Clone, Debug, PartialEq)]
pub enum Scheme {
    /// Without checkpointing.
    Plain,
    /// In a region, under a policy.
    Replay(Policy),
    /// Twice.
    Reentrant,
}

impl Scheme {
    /// Every layer in a region, with no option.
    pub fn every_layer() -> Self {
        Self::Replay(Policy::new())
    }

    /// Each way but `peak`, by name. `every_layer` is the report of a step under that one.
    pub fn all(device: Device, every_layer: &Report) -> Vec<(String, Self)> {
        // No fixed share suits every case: cuDNN's reserve is most of what an LSTM saves.
        let sites = every_layer.sites.iter();
        let halfway = sites.map(|site| site.held_bytes.midpoint(site.saved_bytes));
        let budget = Budget::Bytes(halfway.sum::<usize>() as u64);
        let mut policies = vec![
            ("every layer".to_owned(), Policy::new()),
            ("every second layer".to_owned(), Policy::new().every(2)),
            ("first 4 layers".to_owned(), Policy::new().first(4)),
            ("keep matmul".to_owned(), Policy::new().keep(Keep::Matmul)),
            (
                "groups of 2".to_owned(),
                Policy::new().group(Group::Layers(2)),
            ),
            ("budget halfway".to_owned(), Policy::new().budget(budget)),
        ];
        let host = device.is_cuda().then_some(("host", Offload::Host));
        for (name, place) in host.into_iter().chain([("disk", Offload::Disk)]) {
            let offload = Policy::new().offload(place);
            policies.push((format!("offload to {name}"), offload.clone()));
            policies.push((format!("swap to {name}"), offload.keep(Keep::All)));
        }
        let schemes = policies.into_iter();
        let mut schemes: Vec<_> = schemes
            .map(|(name, policy)| (name, Self::Replay(policy)))
            .collect();
        schemes.push(("reentrant".to_owned(), Self::Reentrant));
        schemes
    }

    /// A `peak` halfway between those of a plain step and of one under [`Self::every_layer`].
    pub fn peak_halfway(plain: usize, every_layer: usize) -> (String, Self) {
        let policy = Policy::new().peak(Peak::Bytes(plain.midpoint(every_layer) as u64));
        ("peak halfway".to_owned(), Self::Replay(policy))
    }

    /// Runs the layer.
    pub fn forward(&self, layer: &Shared<Layer>, input: Tensor) -> Tensor {
        match self {
            Self::Plain => layer.lock()(&input),
            Self::Replay(policy) => checkpoint_with(policy, || layer.lock()(&input)),
            Self::Reentrant => reentrant(layer, (input,), |layer, (input,)| layer(&input)),
        }
    }

    /// Where it moves activations to, if anywhere.
    pub fn offload(&self) -> Option<Offload> {
        match self {
            Self::Replay(policy) => policy.offload,
            Self::Plain | Self::Reentrant => None,
        }
    }

    /// Its bound on a step's peak, in bytes.
    pub fn peak(&self) -> Option<usize> {
        match self {
            Self::Replay(policy) => match policy.peak? {
                Peak::Bytes(bytes) => Some(bytes as usize),
                _ => None,
            },
            Self::Plain | Self::Reentrant => None,
        }
    }

    /// Whether it keeps all that autograd saves, and so has nothing to replay.
    pub fn is_swap(&self) -> bool {
        matches!(self, Self::Replay(policy) if policy.keep == Some(Keep::All))
    }
}
