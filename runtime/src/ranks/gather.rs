//! The collective calls that backward makes when it reaches a region or a group.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tch_checkpoint_bridge::{Device, current_backward_id};

use super::group::Ranks;
use super::header::Header;
use super::share::{Assembly, Share, SplitValue};
use crate::base::error::Result;
use crate::tape::add_on::BeforeUnpack;

/// The shares of one span. The span's saved tensors own them, whether or not this rank has any use for
/// them, because another rank may.
pub(super) struct Gather {
    pub(super) ranks: Ranks,
    /// The gather of a region around this span, whose values the span may replay.
    outer: Option<Arc<Gather>>,
    contents: Mutex<Contents>,
}

struct Contents {
    /// The device on which the header is sent.
    device: Device,
    inputs: Vec<GatheredInput>,
    /// The id of the backward pass for which the inputs are whole now, if there is one.
    whole_for: Option<i64>,
}

struct GatheredInput {
    share: Arc<Share>,
    /// This is gone if the tape does not need the input.
    value: Weak<SplitValue>,
    is_checked: bool,
}

impl Gather {
    pub(super) fn new(ranks: Ranks, outer: Option<Arc<Self>>) -> Arc<Self> {
        Arc::new(Self {
            ranks,
            outer,
            contents: Mutex::new(Contents {
                device: Device::CPU,
                inputs: Vec::new(),
                whole_for: None,
            }),
        })
    }

    /// A communicator for an accelerator takes nothing from the host, not even a header.
    pub(super) fn see_device(&self, device: Device) {
        let mut contents = self.contents.lock();
        if contents.device.is_cpu() {
            contents.device = device;
        }
    }

    pub(super) fn push(&self, value: &Arc<SplitValue>, is_checked: bool) {
        self.contents.lock().inputs.push(GatheredInput {
            share: value.share.clone(),
            value: Arc::downgrade(value),
            is_checked,
        });
    }

    pub(super) fn len(&self) -> usize {
        self.contents.lock().inputs.len()
    }

    pub(super) fn truncate(&self, length: usize) {
        self.contents.lock().inputs.truncate(length);
    }

    /// Makes the inputs whole, unless they are so for this backward pass.
    fn enter(&self, backward_id: i64) -> Result<()> {
        let contents = &mut *self.contents.lock();
        if contents.whole_for == Some(backward_id) {
            return Ok(());
        }
        let (header, assemblies) = match prepare(&contents.inputs) {
            Ok(prepared) => prepared,
            Err(error) => {
                // The other ranks are waiting, so they hear of the failure before this one returns it.
                Header::failed().agree(&self.ranks, contents.device).ok();
                return Err(error);
            }
        };
        header.agree(&self.ranks, contents.device)?;
        for (input, assembly) in contents.inputs.iter().zip(assemblies) {
            let whole = assembly.finish(input.is_checked)?;
            if let Some(value) = input.value.upgrade() {
                *value.whole.lock() = Some(whole);
            }
        }
        contents.whole_for = Some(backward_id);
        Ok(())
    }

    fn leave(&self) {
        let mut contents = self.contents.lock();
        contents.whole_for = None;
        for value in contents
            .inputs
            .iter()
            .filter_map(|input| input.value.upgrade())
        {
            *value.whole.lock() = None;
        }
    }
}

fn prepare(inputs: &[GatheredInput]) -> Result<(Header, Vec<Assembly<'_>>)> {
    let header = Header::of(inputs.iter().map(|input| &*input.share))?;
    let mut assemblies = Vec::new();
    for input in inputs {
        assemblies.push(input.share.prepare()?);
    }
    Ok((header, assemblies))
}

/// The gathers of one tape whose inputs are whole at the moment.
#[derive(Default)]
pub(super) struct Entered(Vec<Weak<Gather>>);

impl Entered {
    pub(super) fn leave_all_but(&mut self, staying: &[&Arc<Gather>]) {
        for old in self.0.drain(..).filter_map(|old| old.upgrade()) {
            if !staying.iter().any(|gather| Arc::ptr_eq(gather, &old)) {
                old.leave();
            }
        }
        self.0.extend(staying.iter().copied().map(Arc::downgrade));
    }
}

/// Before backward gets a saved tensor, this enters the gathers around it and leaves all others.
pub(super) struct GatherFirst {
    pub(super) entered: Arc<Mutex<Entered>>,
    pub(super) innermost: Option<Arc<Gather>>,
}

impl BeforeUnpack for GatherFirst {
    fn run(&self) -> Result<()> {
        let around = std::iter::successors(self.innermost.as_ref(), |gather| gather.outer.as_ref());
        let around = Vec::from_iter(around);
        let mut entered = self.entered.lock();
        entered.leave_all_but(&around);
        for gather in around.iter().rev() {
            gather.enter(current_backward_id())?;
        }
        Ok(())
    }
}
