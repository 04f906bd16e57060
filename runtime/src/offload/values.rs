//! The place to which a `peak` moves the values that it keeps.

use std::sync::Arc;

use tch_checkpoint_bridge::Device;
use tch_checkpoint_policy::Offload;

use super::offloaded::Offloaded;
use super::place::{Route, SMALLEST_BYTES, offloads_if_it_must};
use super::{rate, warnings};
use crate::keep::destination::{Destination, Moved};
use crate::storage::account::Account;
use crate::storage::owned::OwnedStorage;
use crate::tape::Region;

pub(super) struct PlaceForValues {
    route: Route,
    is_asked_for: bool,
}

impl PlaceForValues {
    pub(super) fn of(region: &Region, device: Device) -> Option<Arc<dyn Destination>> {
        let (place, is_asked_for) = match region.policy.offload {
            Some(place) => (place, true),
            None if offloads_if_it_must(&region.policy) => (Offload::Host, false),
            None => return None,
        };
        if is_asked_for && place == Offload::Host && device.is_cpu() {
            warnings::of_being_on_the_host(&region.account);
        }
        Some(Arc::new(Self {
            route: Route::to(place, device)?,
            is_asked_for,
        }))
    }
}

impl Destination for PlaceForValues {
    fn takes_optional_values(&self) -> bool {
        self.is_asked_for
    }

    fn smallest_bytes(&self) -> usize {
        SMALLEST_BYTES
    }

    fn nanoseconds_per_mebibyte(&self) -> u64 {
        (1e9 * f64::from(1 << 20) / rate::bytes_per_second(self.route)) as u64
    }

    fn send(&self, owned: &OwnedStorage, account: &Arc<Account>) -> Option<Arc<dyn Moved>> {
        rate::measure(self.route, owned);
        let offloaded = Offloaded::send_if_pinned(owned, self.route, account)?;
        if !self.is_asked_for {
            warnings::of_moving_unasked(account);
        }
        Some(offloaded)
    }
}
