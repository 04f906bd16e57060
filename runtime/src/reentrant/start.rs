//! What both runs of a layer start from.

use tch::Tensor;
use tch_checkpoint_bridge::{
    self as bridge, Dense, Device, RandomState, RawTensor, ThreadState, unobserved,
};

use crate::fault::Result;
use crate::held::Watch;

pub(super) struct Start {
    /// Each with whether it needs a gradient.
    inputs: Vec<(Tensor, bool)>,
    pub(super) watch: Watch,
    pub(super) thread: ThreadState,
    pub(super) random: Vec<RandomState>,
}

impl Start {
    pub(super) fn capture(inputs: &[Tensor]) -> Result<Self> {
        let mut devices = vec![Device::CPU];
        let mut watch = Watch::default();
        let mut aliases = Vec::new();
        for input in inputs {
            let raw = RawTensor::of(input);
            if !input.defined() {
                aliases.push((Tensor::new(), false));
                continue;
            }
            watch.add(&raw.version());
            devices.extend(
                raw.dense()
                    .map(Dense::device)
                    .filter(|device| !devices.contains(device)),
            );
            aliases.push((unobserved(|| raw.without_history())?, input.requires_grad()));
        }
        let random = unobserved(|| {
            devices
                .into_iter()
                .map(Device::random_state)
                .collect::<bridge::Result<_>>()
        })?;
        Ok(Self {
            inputs: aliases,
            watch,
            thread: ThreadState::capture(),
            random,
        })
    }

    /// New tensors on the inputs' data, at which the layer's own graph ends.
    pub(super) fn leaves(&self) -> Result<Vec<Tensor>> {
        let leaf = |(input, requires_grad): &(Tensor, bool)| match input.defined() {
            true => Ok(RawTensor::of(input)
                .without_history()?
                .f_set_requires_grad(*requires_grad)?),
            false => Ok(Tensor::new()),
        };
        self.inputs.iter().map(leaf).collect()
    }
}
