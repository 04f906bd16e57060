//! How much one step may add to a device, under its `peak` and within what the device has.

use tch_checkpoint_bridge::{self as bridge, Usage};
use tch_checkpoint_policy::Peak;

use super::allocator;
use super::gauge::Gauge;
use super::margins::{Experience, Margins, Pressure, StepClass};
use super::resident::ResidentBound;

/// Optional values leave at least this share of a device's room to fragmentation and to workspaces.
/// In whole runs on dry CUDA, it is the least with which most runs never crowd the allocator.
const FIRST_MARGIN_SHARE: usize = 12;
/// On an accelerator they also leave this much, however small the room. CUDA's allocator wastes part
/// of a page of 20 MiB at each end of each hole, and runs on dry CUDA have had fifty such holes.
const LEAST_ACCELERATOR_MARGIN_BYTES: usize = 1 << 30;
/// On an accelerator, this share of a sized `peak` is left for allocations that were not foreseen. It
/// covers a kernel's small temporaries, and costs under 2% of the memory.
const UNFORESEEN_SHARE: usize = 64;

/// A step that is past every layer's memory and still crowds the allocator gives up this share of the
/// room each time. It gives up at most the second share, since replay slows steeply near its floor.
const ESSENTIAL_MARGIN_SHARE: usize = 32;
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
    /// What a sized `peak` allows, or more once that has proved too little.
    by_option: usize,
    unforeseen: usize,
    /// What the device could give if none of it were wasted.
    on_device: usize,
    /// What counted against the device when the step began.
    pub(super) taken_at_start: usize,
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

enum DeviceBound {
    /// The device does not say what it has, or is a CPU under a sized `peak`.
    Unknown,
    Resident(ResidentBound),
    Accelerator {
        capacity: usize,
        /// The allocator's count of retries when the step began.
        retries: usize,
        /// Under a total, the allocator gives its free blocks back once it has more than this.
        most_reserved: usize,
    },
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
            Some(_) => DeviceBound::of_accelerator(gauge, None).unwrap_or(DeviceBound::Unknown),
            None if device.is_cpu() => DeviceBound::Resident(ResidentBound::new(total)?),
            None => DeviceBound::of_accelerator(gauge, total)?,
        };
        let on_device = match &bound {
            DeviceBound::Unknown => usize::MAX,
            DeviceBound::Resident(bound) => gauge.added(bound.room_left()),
            DeviceBound::Accelerator { capacity, .. } => capacity.saturating_sub(gauge.start),
        };
        let taken_at_start = match &bound {
            DeviceBound::Resident(bound) => bound.taken_at_start,
            DeviceBound::Unknown | DeviceBound::Accelerator { .. } => gauge.start,
        };
        let class = StepClass::new(device, gauge.input_bytes);
        let mut margins = Margins::default();
        if !matches!(bound, DeviceBound::Unknown) {
            margins = class.margins();
            margins.optional = margins.optional.max(on_device / FIRST_MARGIN_SHARE);
        }
        margins.optional = margins.optional.max(match &bound {
            DeviceBound::Unknown => 0,
            DeviceBound::Resident(bound) => bound.least_margin(),
            DeviceBound::Accelerator { .. } => LEAST_ACCELERATOR_MARGIN_BYTES,
        });
        // A gradient can pin a fixed segment of gigabytes that an optional value once had, and no later
        // eviction undoes that. With the margins above, two in five runs on nearly full cards died of it.
        if size.is_none() && allocator::has_fixed_segments(device) {
            margins.optional = on_device;
        }
        let guessed_size = size.filter(|_| !device.is_cpu());
        Ok(Self {
            by_option: size.unwrap_or(usize::MAX),
            unforeseen: guessed_size.unwrap_or(0) / UNFORESEEN_SHARE,
            on_device,
            taken_at_start,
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
        let on_device = self.on_device.saturating_sub(self.margins.essential);
        let most = added
            .saturating_add(need.most)
            .saturating_add(self.unforeseen);
        let against_device = if self.is_total { need.most } else { need.least };
        most > self.by_option.max(self.unavoidable)
            || added.saturating_add(against_device) > on_device.max(self.unavoidable)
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
        match self.bound {
            DeviceBound::Accelerator { capacity, .. } => {
                usage.reserved.saturating_add(bytes) > capacity
            }
            DeviceBound::Unknown | DeviceBound::Resident(_) => false,
        }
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

    /// Looks at an accelerator's allocator, and says whether that must give its free blocks back.
    pub(super) fn watch_allocator(&mut self, usage: Usage) -> bool {
        let DeviceBound::Accelerator {
            retries,
            most_reserved,
            ..
        } = self.bound
        else {
            return false;
        };
        let has_too_much = usage.reserved > most_reserved;
        if has_too_much || usage.retries > retries {
            self.pressure = self.pressure.max(Pressure::Rearranged);
        }
        has_too_much
    }

    /// The allocator has given back what it could. Asking it again is of no use until it has grown.
    pub(super) fn note_emptied(&mut self, usage: Usage) {
        if let DeviceBound::Accelerator {
            capacity,
            most_reserved,
            ..
        } = &mut self.bound
        {
            *most_reserved = usage.reserved.max(*capacity);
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

impl DeviceBound {
    fn of_accelerator(gauge: &Gauge, total: Option<usize>) -> bridge::Result<Self> {
        let most_reserved = total.unwrap_or(usize::MAX);
        Ok(Self::Accelerator {
            capacity: allocator::capacity(gauge.device)?.min(most_reserved),
            retries: gauge.device.usage()?.retries,
            most_reserved,
        })
    }
}
