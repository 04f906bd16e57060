//! Chooses the place where a storage waits for backward.

use tch_checkpoint_bridge::{Device, Storage, Stream};
use tch_checkpoint_policy::{Offload, Peak, Policy};

use super::host_buffer::Memory;
use super::replica::Sent;
use super::{disk, host, warnings};
use crate::base::error::Result;
use crate::storage::owned::OwnedStorage;
use crate::tape::Region;

/// Below this size a copy costs more than its bytes are worth, since each has a fixed cost.
pub(super) const SMALLEST_BYTES: usize = 16 << 10;

/// Where a storage is to go, with the stream that computes with it. The CPU has no stream.
#[derive(Clone, Copy)]
pub(super) enum Route {
    Host(Stream),
    Disk(Option<Stream>),
}

impl Route {
    /// Where the option sends what is on `device`, if anywhere.
    pub(super) fn to(place: Offload, device: Device) -> Option<Self> {
        match (place, device.current_stream().ok()?) {
            (Offload::Host, Some(stream)) => Some(Self::Host(stream)),
            (Offload::Disk, stream) => Some(Self::Disk(stream)),
            _ => None,
        }
    }

    /// Where a storage that the region holds is to go, if anywhere.
    pub(super) fn of(owned: &OwnedStorage, region: &Region) -> Option<Self> {
        let place = region
            .policy
            .offload
            .filter(|_| owned.bytes >= SMALLEST_BYTES)?;
        if place == Offload::Host && owned.device.is_cpu() {
            warnings::of_being_on_the_host(&region.account);
        }
        Self::to(place, owned.device)
    }

    /// Starts copying the storage. If this fails, the storage stays on its device.
    pub(super) fn send(self, storage: &Storage, memory: Memory) -> Result<Sent> {
        match self {
            Self::Host(stream) => host::send(storage, stream, memory),
            Self::Disk(stream) => disk::send(storage, stream, memory),
        }
    }
}

/// Whether a region with this policy moves activations to the host unasked, if the step cannot fit otherwise.
pub(super) fn offloads_if_it_must(policy: &Policy) -> bool {
    policy.offload.is_none() && matches!(policy.peak, Some(Peak::Auto | Peak::Total(_)))
}
