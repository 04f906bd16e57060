//! What autograd holds in place of a saved tensor.
//!
//! libtorch skips its own check for in-place changes once hooks are set, so it is made here.

use std::sync::Arc;

use parking_lot::Mutex;
use tch::Tensor;
use tch_checkpoint_bridge::{self as bridge, Dense, Layout, RawTensor, Saved, Version, unobserved};

use super::Tape;
use crate::fault::{Fault, Result};
use crate::site::SiteInfo;

struct SavedVersion {
    counter: Version,
    saved: u32,
}

impl SavedVersion {
    fn new(counter: Version) -> Self {
        Self {
            saved: counter.current(),
            counter,
        }
    }

    fn check(&self) -> Result<()> {
        match self.counter.current() {
            now if now == self.saved => Ok(()),
            now => Err(Fault::SavedChanged {
                saved: self.saved,
                now,
            }),
        }
    }
}

/// A dense tensor: a view of one of the tape's values.
pub(super) struct SavedValue {
    tape: Arc<Tape>,
    index: usize,
    layout: Layout,
    version: SavedVersion,
}

impl SavedValue {
    pub(super) fn new(tape: &Arc<Tape>, tensor: Dense<'_>) -> Self {
        Self {
            tape: tape.clone(),
            index: tape.add_saved(),
            layout: tensor.layout(),
            version: SavedVersion::new(tensor.version()),
        }
    }

    fn rebuild(&self) -> Result<Tensor> {
        self.version.check()?;
        let tensor = unobserved(|| self.tape.unpack(self.index))?.view(&self.layout)?;
        self.version.counter.share_with(&tensor)?;
        Ok(tensor)
    }
}

impl Saved for SavedValue {
    fn unpack(&self) -> bridge::Result<Tensor> {
        self.rebuild()
            .map_err(|fault| fault.at(self.tape.account.site))
    }
}

impl Drop for SavedValue {
    fn drop(&mut self) {
        self.tape.release_saved(self.index);
    }
}

/// Any other tensor, held as the plain run would hold it.
pub(super) struct SavedAlias {
    site: &'static SiteInfo,
    tensor: Mutex<Tensor>,
    version: SavedVersion,
}

impl SavedAlias {
    pub(super) fn new(site: &'static SiteInfo, tensor: &RawTensor) -> Result<Self> {
        Ok(Self {
            site,
            tensor: Mutex::new(unobserved(|| tensor.without_history())?),
            version: SavedVersion::new(tensor.version()),
        })
    }
}

impl Saved for SavedAlias {
    fn unpack(&self) -> bridge::Result<Tensor> {
        self.version.check().map_err(|fault| fault.at(self.site))?;
        Ok(self.tensor.lock().shallow_clone())
    }
}

/// Nothing: backward gets this error.
pub(crate) struct Refusal(pub(crate) bridge::Error);

impl Saved for Refusal {
    fn unpack(&self) -> bridge::Result<Tensor> {
        Err(self.0.clone())
    }
}
