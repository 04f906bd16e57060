//! How much one step may add to a device, under its `peak` and within what the device has.

use tch_checkpoint_bridge::{self as bridge, Device, Usage};
use tch_checkpoint_policy::Peak;

use super::allocator;
use super::device_bound::DeviceBound;
use super::gauge::Gauge;
use super::margins::{Experience, Margins, Pressure, StepClass};
use crate::report::PeakUse;

/// On an accelerator, this share of a sized `peak` is left for allocations that were not foreseen. It
/// covers a kernel's small temporaries, and costs under 2% of the memory.
const UNFORESEEN_SHARE: usize = 64;

/// If a step has had to evict essential values and still crowds the allocator, later steps leave a
/// further 1/32 of the room free. That reaches the widest margin within six steps, so a run settles soon.
const ESSENTIAL_MARGIN_SHARE: usize = 32;
/// That margin is at most a sixth of the room, since replay slows steeply as the room nears a step's floor.
const WIDEST_ESSENTIAL_MARGIN_SHARE: usize = 6;

/// What an allocation or an operator is about to take.
#[derive(Clone, Copy, Default)]
pub(crate) struct Need {
    /// The bytes that it is sure to take.
    pub(crate) least: usize,
    /// A generous guess, with its workspaces.
    pub(crate) most: usize,
}

impl Need {
    pub(crate) fn exactly(bytes: usize) -> Self {
        Self {
            least: bytes,
            most: bytes,
        }
    }
}

/// All sizes here count from what was in use when the step began.
pub(super) struct Room {
    /// What a sized `peak` allows.
    by_option: usize,
    unforeseen: usize,
    /// What the device could give if none of it were wasted.
    on_device: usize,
    /// What counted against the limit when the step began. A sized `peak` counts only what the step
    /// adds, so for that this is 0.
    taken_at_start: usize,
    /// The device is a total, beyond which no allocation would fail.
    is_total: bool,
    margins: Margins,
    class: StepClass,
    /// The step has had to add this much with nothing left to evict, so the rest of it may do so too.
    unavoidable: usize,
    bound: DeviceBound,
    pressure: Pressure,
    /// What the step had added at forward's latest operator in a layer.
    added_in_last_layer: usize,
    /// The bytes of the optional values that have been evicted since then.
    evicted_since_last_layer: usize,
    /// Essential values have been evicted, so every layer alone would not have fitted.
    pub(super) has_lost_essentials: bool,
}

impl Room {
    pub(super) fn new(option: Peak, gauge: &Gauge) -> bridge::Result<Self> {
        let to_size = |bytes| usize::try_from(bytes).unwrap_or(usize::MAX);
        let (size, total) = match option {
            Peak::Bytes(bytes) => (Some(to_size(bytes)), None),
            Peak::Total(bytes) => (None, Some(to_size(bytes))),
            _ => (None, None),
        };
        let device = gauge.device;
        let bound = match size {
            Some(_) if device.is_cpu() => DeviceBound::Unknown,
            Some(_) => DeviceBound::new(gauge, None).unwrap_or(DeviceBound::Unknown),
            None => DeviceBound::new(gauge, total)?,
        };
        let on_device = bound.room(gauge);
        let class = StepClass::new(device, gauge.input_bytes);
        let mut margins = Margins::default();
        if !matches!(bound, DeviceBound::Unknown) {
            margins = class.margins();
            margins.optional = margins.optional.max(bound.first_margin(on_device));
        }
        // A gradient can pin a fixed segment of gigabytes that an optional value once had, and no later
        // eviction undoes that. With only the margins above, 12 of 40 runs on nearly full cards failed.
        if size.is_none() && allocator::has_fixed_segments(device) {
            margins.optional = on_device;
        }
        let guessed_size = size.filter(|_| !device.is_cpu());
        Ok(Self {
            by_option: size.unwrap_or(usize::MAX),
            unforeseen: guessed_size.unwrap_or(0) / UNFORESEEN_SHARE,
            on_device,
            taken_at_start: if size.is_some() { 0 } else { gauge.start },
            is_total: total.is_some(),
            margins,
            class,
            unavoidable: 0,
            bound,
            pressure: Pressure::None,
            added_in_last_layer: 0,
            evicted_since_last_layer: 0,
            has_lost_essentials: false,
        })
    }

    /// What the user's option and the device allow together.
    pub(super) fn allowed(&self) -> usize {
        self.by_option.min(self.on_device)
    }

    /// The step's limit and its highest use, in the terms in which the user gave the limit.
    pub(super) fn used(&self, highest_added: usize) -> PeakUse {
        if let DeviceBound::Resident(bound) = &self.bound {
            return bound.used();
        }
        let taken_bytes = self.taken_at_start;
        PeakUse {
            taken_bytes,
            allowed_bytes: taken_bytes.saturating_add(self.allowed()),
            highest_bytes: taken_bytes.saturating_add(highest_added),
        }
    }

    /// What the step can count on.
    pub(super) fn bytes(&self) -> usize {
        self.allowed().max(self.unavoidable)
    }

    fn for_optional(&self) -> usize {
        self.on_device.saturating_sub(self.margins.optional)
    }

    /// Whether optional values must go, before this need comes on top of the `added` bytes.
    pub(super) fn is_tight(&self, added: usize, need: Need) -> bool {
        added.saturating_add(need.most) > self.for_optional()
    }

    /// Whether a layer's forward that has `added` so much leaves too little for what comes after it.
    pub(super) fn is_tight_for_later(&mut self, added: usize) -> bool {
        self.added_in_last_layer = added;
        self.evicted_since_last_layer = 0;
        added.saturating_add(self.margins.for_later) > self.for_optional()
    }

    pub(super) fn note_evicted_optional(&mut self, bytes: usize) {
        self.evicted_since_last_layer += bytes;
    }

    /// Whether any value must go. A size or a total is a promise, so it takes the generous guess. A real
    /// device takes the sure one, since a wrong guess there only makes an allocation be tried again.
    pub(super) fn is_short(&self, added: usize, need: Need) -> bool {
        let most = added
            .saturating_add(need.most)
            .saturating_add(self.unforeseen);
        most > self.by_option.max(self.unavoidable) || self.is_short_of_device(added, need)
    }

    pub(super) fn is_short_of_device(&self, added: usize, need: Need) -> bool {
        let on_device = self.on_device.saturating_sub(self.margins.essential);
        let coming = if self.is_total { need.most } else { need.least };
        added.saturating_add(coming) > on_device.max(self.unavoidable)
    }

    /// What the step can add before any value must go.
    pub(super) fn without_eviction(&self) -> usize {
        self.for_optional().min(self.by_option - self.unforeseen)
    }

    /// The device has this much more for the step than it had.
    pub(super) fn note_given_by_others(&mut self, bytes: usize) {
        self.on_device = self.on_device.saturating_add(bytes);
        self.taken_at_start = self.taken_at_start.saturating_sub(bytes);
    }

    /// The device has this much less for the step than it had.
    pub(super) fn note_taken_by_others(&mut self, bytes: usize) {
        self.on_device = self.on_device.saturating_sub(bytes);
    }

    pub(super) fn note_unavoidable(&mut self, bytes: usize) {
        self.unavoidable = self.unavoidable.max(bytes);
    }

    /// Whether the step can exceed its room and go on, as it cannot with a device that is full.
    pub(super) fn can_be_exceeded(&self) -> bool {
        self.by_option < self.on_device || self.unavoidable > self.on_device
    }

    /// Whether the device has too little left for the allocator to be sure of `bytes` more.
    pub(super) fn is_nearly_reserved(&self, usage: Usage, bytes: usize) -> bool {
        matches!(&self.bound, DeviceBound::Accelerator(bound) if bound.is_nearly_reserved(usage, bytes))
    }

    /// Looks at the process's size if that is due, and says whether it was.
    pub(super) fn read_resident_size(&mut self, gauge: &Gauge, coming_bytes: usize) -> bool {
        let DeviceBound::Resident(bound) = &mut self.bound else {
            return false;
        };
        if !bound.is_reading_due(coming_bytes) {
            return false;
        }
        // A new tensor's pages are not resident until they are written, so the room never grows.
        self.on_device = self.on_device.min(gauge.added(bound.room_left()));
        true
    }

    pub(super) fn trim_pool(&mut self, coming_bytes: usize) {
        if let DeviceBound::Resident(bound) = &mut self.bound {
            bound.trim_pool(coming_bytes);
        }
    }

    /// Looks at an accelerator's allocator, and has it give its free blocks back if it is over a total.
    pub(super) fn watch_allocator(&mut self, device: Device, usage: Usage) {
        let DeviceBound::Accelerator(bound) = &mut self.bound else {
            return;
        };
        if bound.is_over_total(usage) || bound.has_retried(usage) {
            self.pressure = self.pressure.max(Pressure::Rearranged);
        }
        if bound.is_over_total(usage) {
            // If this fails, the allocator only keeps more than the user's total.
            device.empty_cache().ok();
            bound.note_emptied(device.usage().unwrap_or_default());
        }
    }

    /// An allocation has failed, and eviction has left the step with `added` bytes. If essential
    /// values had to go, `fitting` is what the step will have once that allocation is made.
    pub(super) fn note_failure(&mut self, added: usize, fitting: Option<usize>) {
        self.pressure = Pressure::Failed;
        if matches!(self.bound, DeviceBound::Unknown) {
            return;
        }
        let unused = |bytes: usize| self.on_device.saturating_sub(bytes);
        self.margins.optional = self.margins.optional.max(unused(added));
        if let Some(fitting) = fitting {
            self.has_lost_essentials = true;
            self.margins.essential = self.margins.essential.max(unused(fitting));
            self.unavoidable = self.unavoidable.min(fitting);
        }
    }

    /// What the step has shown since this was last asked. It has added `highest` bytes at most.
    pub(super) fn take_experience(&mut self, highest: usize) -> Option<Experience> {
        if matches!(self.bound, DeviceBound::Unknown) {
            return None;
        }
        let mut wider = self.margins;
        let lasted = self
            .added_in_last_layer
            .checked_sub(self.evicted_since_last_layer);
        if let Some(lasted) = lasted
            && self.evicted_since_last_layer > 0
        {
            wider.for_later = wider
                .for_later
                .max(self.for_optional().saturating_sub(lasted));
        }
        // Unless that explains the pressure, the margin doubles from where the step really was.
        if wider.for_later - self.margins.for_later < self.margins.optional / 2 {
            let unused = self.on_device - self.for_optional().min(highest);
            wider.optional = unused.saturating_add(self.margins.optional);
        }
        if self.has_lost_essentials && self.on_device < self.by_option {
            let next = wider.essential + self.on_device / ESSENTIAL_MARGIN_SHARE;
            let widest = self.on_device / WIDEST_ESSENTIAL_MARGIN_SHARE;
            wider.essential = wider.essential.max(next.min(widest));
        }
        Some(Experience {
            class: self.class,
            pressure: std::mem::take(&mut self.pressure),
            wider,
        })
    }
}
