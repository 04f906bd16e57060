//! Moves what regions hold off their device in forward, and brings it back ahead of backward.
//!
//! A storage moves only once the runtime is its sole owner. Before that, moving it would free
//! nothing, and after that nothing can write to it. So parameters stay, frozen or not.

mod movable;
mod spill;
mod traffic;
mod transfer;
mod worker;

use std::sync::{Arc, Once, OnceLock};

use parking_lot::Mutex;
use tch_checkpoint_bridge::unobserved;
use tch_checkpoint_policy::Offload;

pub(crate) use self::movable::Movable;
use self::traffic::{Sender, Traffic};
use crate::fault::warn;
use crate::region::Region;
use crate::step::Account;

/// Below this, a copy costs more than its bytes are worth.
const SMALLEST_BYTES: usize = 16 << 10;

/// One step's traffic. A step that offloads nothing never takes the lock.
#[derive(Default)]
pub(crate) struct Offloads(OnceLock<Mutex<Traffic>>);

impl Offloads {
    /// Lists what a tape holds, each with whether it is an activation, if its region offloads.
    pub(crate) fn send(
        &self,
        region: &Region,
        tape: u64,
        held: impl Iterator<Item = (Arc<Movable>, bool)>,
    ) {
        let Some(place) = region.policy.offload.filter(|_| region.policy.offloads()) else {
            return;
        };
        let mut held: Vec<_> = held.collect();
        let is_stuck = |storage: &Movable| place == Offload::Host && storage.device().is_cpu();
        if !held.is_empty() && held.iter().all(|(storage, _)| is_stuck(storage)) {
            return warn_of_host_offload_on_cpu(&region.account);
        }
        held.retain(|(storage, _)| storage.bytes() >= SMALLEST_BYTES && !is_stuck(storage));

        let sender = Sender {
            site: region.account.site.number,
            region: region.id,
            row: region.account.row,
        };
        let traffic = &mut *self.0.get_or_init(Mutex::default).lock();
        traffic.add(sender, tape, place, &held);
    }

    /// Starts moving each listed storage whose other owners have gone.
    pub(crate) fn poll(&self, account: &Account) {
        let Some(traffic) = self.0.get() else { return };
        traffic.lock().poll(|row, bytes, is_activation| {
            account.step.update_row(row, |site| {
                site.offloaded_bytes += bytes;
                if is_activation {
                    site.held_bytes = site.held_bytes.saturating_sub(bytes);
                }
            });
        });
    }

    /// Backward has reached a tape: fetches its storages, and one layer's from the tapes before.
    pub(crate) fn prefetch(&self, tape: u64) {
        if let Some(traffic) = self.0.get() {
            let mut traffic = traffic.lock();
            let wanted = traffic.wanted_from(tape);
            unobserved(|| traffic.keep_fetched(wanted));
        }
    }

    /// Lets go of what was fetched. The copies stay, for another backward.
    pub(crate) fn end_pass(&self) {
        if let Some(traffic) = self.0.get() {
            traffic.lock().keep_fetched(Vec::new());
        }
    }
}

/// Every step's report says it, and the terminal hears it once.
fn warn_of_host_offload_on_cpu(account: &Account) {
    static PRINTED: Once = Once::new();
    let warning = format!(
        "`offload = \"host\"` moves nothing at {}, because the tensors are on the CPU already; \
         use `offload = \"disk\"`",
        account.site.place
    );
    PRINTED.call_once(|| warn(&warning));
    account.step.note(warning);
}
