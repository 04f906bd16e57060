//! The collective calls that backward makes when it reaches a region or a group.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tch_checkpoint_bridge::Device;

use super::group::Ranks;
use super::header::Header;
use super::share::{Share, Split};
use crate::base::error::Result;

/// The shares of one span. Its saved tensors own them, whether or not this rank has any use for
/// them, because another rank may.
pub(crate) struct Gather {
    pub(crate) ranks: Ranks,
    /// That of a region around it, whose values it may replay.
    outer: Option<Arc<Gather>>,
    state: Mutex<State>,
}

struct State {
    /// Where the header goes.
    device: Device,
    parts: Vec<Part>,
    /// The backward pass for which they are whole.
    backward: Option<i64>,
}

struct Part {
    share: Arc<Share>,
    value: Weak<Split>,
    is_checked: bool,
}

impl Gather {
    pub(crate) fn new(ranks: Ranks, outer: Option<Arc<Self>>) -> Arc<Self> {
        let state = Mutex::new(State {
            device: Device::CPU,
            parts: Vec::new(),
            backward: None,
        });
        Arc::new(Self {
            ranks,
            outer,
            state,
        })
    }

    /// A communicator for an accelerator takes nothing from the host, not even a header.
    pub(crate) fn see_device(&self, device: Device) {
        let known = &mut self.state.lock().device;
        if known.is_cpu() {
            *known = device;
        }
    }

    pub(crate) fn push(&self, value: &Arc<Split>, is_checked: bool) {
        self.state.lock().parts.push(Part {
            share: value.share.clone(),
            value: Arc::downgrade(value),
            is_checked,
        });
    }

    pub(crate) fn len(&self) -> usize {
        self.state.lock().parts.len()
    }

    pub(crate) fn truncate(&self, length: usize) {
        self.state.lock().parts.truncate(length);
    }

    /// Makes its values whole, unless they are so for this backward pass.
    fn enter(&self, backward: i64) -> Result<()> {
        let state = &mut *self.state.lock();
        if state.backward == Some(backward) {
            return Ok(());
        }
        let shares = || state.parts.iter().map(|part| &*part.share);
        let prepared = Header::of(shares()).and_then(|header| {
            let assemblies: Result<Vec<_>> = shares().map(Share::prepare).collect();
            Ok((header, assemblies?))
        });
        // The others are waiting, so they hear of a failure before this rank returns it.
        let header = (prepared.as_ref()).map_or(Header::failed(), |(header, _)| *header);
        let agreement = header.agree(&self.ranks, state.device);
        let (_, assemblies) = prepared?;
        agreement?;
        for (part, assembly) in state.parts.iter().zip(assemblies) {
            let whole = assembly.finish(part.is_checked)?;
            if let Some(value) = part.value.upgrade() {
                *value.whole.lock() = Some(whole);
            }
        }
        state.backward = Some(backward);
        Ok(())
    }

    fn leave(&self) {
        let state = &mut *self.state.lock();
        state.backward = None;
        for value in state.parts.iter().filter_map(|part| part.value.upgrade()) {
            *value.whole.lock() = None;
        }
    }
}

/// The spans of a tape whose values are whole.
#[derive(Default)]
pub(crate) struct Entered(Vec<Weak<Gather>>);

impl Entered {
    /// Backward has come to a saved tensor, and `gather` is the innermost one around that.
    pub(crate) fn reach(&mut self, gather: Option<&Arc<Gather>>, backward: i64) -> Result<()> {
        let around = Vec::from_iter(std::iter::successors(gather, |it| it.outer.as_ref()));
        self.leave_all_but(&around);
        (around.iter().rev()).try_for_each(|gather| gather.enter(backward))
    }

    pub(crate) fn end(&mut self) {
        self.leave_all_but(&[]);
    }

    fn leave_all_but(&mut self, gathers: &[&Arc<Gather>]) {
        for old in self.0.drain(..).filter_map(|old| old.upgrade()) {
            if !gathers.iter().any(|gather| Arc::ptr_eq(gather, &old)) {
                old.leave();
            }
        }
        self.0.extend(gathers.iter().copied().map(Arc::downgrade));
    }
}
