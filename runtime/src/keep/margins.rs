//! How much of a device a step leaves free, and what earlier steps have shown about that.
//!
//! An allocator cannot use all that is free, and how much it wastes depends on the model. So a step
//! starts with a modest margin, and a step that finds the device crowded widens it for later steps.
//! Margins never narrow again, which is what makes a steady run settle.
//!
//! A run's longest batches may crowd the device where its short ones do not. So each size of input
//! has margins of its own, and inherits only from smaller sizes.

use tch_checkpoint_bridge::Device;

use crate::base::lock::LeafLock;
use crate::base::size::size;
use crate::base::trace::trace;

/// Inputs whose sizes differ by a factor of two are this many classes apart. A class is then 19%
/// wide, which is little beside the doubling of a margin.
const CLASSES_IN_A_DOUBLING: f64 = 4.0;
/// An allocator may rearrange itself once, as when the gradients first appear. It is crowded if it
/// does so again within this many steps, which covers a GAN's two backward passes in each round.
const STEPS_REMEMBERED: u8 = 4;

/// Bytes of a device that a step leaves free.
#[derive(Clone, Copy, Default)]
pub(super) struct Margins {
    /// Optional values stay out of this much.
    pub(super) optional: usize,
    /// In forward's layers they stay out of this much more, which the loss and backward will take.
    /// Keeping them only to evict them would leave holes that are too small for those large tensors.
    pub(super) for_later: usize,
    /// All values stay out of this much.
    pub(super) essential: usize,
}

/// How hard a step pressed the allocator, from the least to the most.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Pressure {
    #[default]
    None,
    /// The allocator gave its free blocks back to get a new one, and the host waited for that.
    Rearranged,
    /// An allocation failed.
    Failed,
}

/// The steps on one device whose inputs have about the same size.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct StepClass {
    device: Device,
    size: u32,
}

/// What one step has shown.
pub(super) struct Experience {
    pub(super) class: StepClass,
    pub(super) pressure: Pressure,
    /// The margins for later steps, if this one was crowded.
    pub(super) wider: Margins,
}

struct Lesson {
    class: StepClass,
    margins: Margins,
    /// For how many more steps the allocator's last rearranging is remembered.
    steps_on_notice: u8,
}

static LESSONS: LeafLock<Vec<Lesson>> = LeafLock::new(Vec::new());

impl StepClass {
    pub(super) fn new(device: Device, input_bytes: usize) -> Self {
        let size = (input_bytes.max(1) as f64).log2() * CLASSES_IN_A_DOUBLING;
        Self {
            device,
            size: size as u32,
        }
    }

    /// The widest margins that a step of this size or a smaller one has needed.
    pub(super) fn margins(self) -> Margins {
        let mut widest = Margins::default();
        for Lesson { class, margins, .. } in LESSONS.lock().iter() {
            if class.device == self.device && class.size <= self.size {
                widest.optional = widest.optional.max(margins.optional);
                widest.for_later = widest.for_later.max(margins.for_later);
                widest.essential = widest.essential.max(margins.essential);
            }
        }
        widest
    }
}

impl Experience {
    pub(super) fn teach_later_steps(self) {
        let Self {
            class,
            pressure,
            wider,
        } = self;
        let mut lessons = LESSONS.lock();
        let known = lessons.iter().position(|lesson| lesson.class == class);
        let index = known.unwrap_or_else(|| {
            lessons.push(Lesson {
                class,
                margins: Margins::default(),
                steps_on_notice: 0,
            });
            lessons.len() - 1
        });
        let lesson = &mut lessons[index];
        if pressure == Pressure::None {
            lesson.steps_on_notice = lesson.steps_on_notice.saturating_sub(1);
            return;
        }
        lesson.margins.for_later = wider.for_later;
        if pressure == Pressure::Failed || lesson.steps_on_notice > 0 {
            trace!("leave {} free in later steps", size(wider.optional));
            lesson.margins = wider;
        }
        lesson.steps_on_notice = STEPS_REMEMBERED;
    }
}

#[test]
fn a_margin_widens_after_a_failure_or_a_second_wait_and_spares_smaller_inputs() {
    let device = Device { kind: 99, index: 0 };
    let [small, large, larger] = [1000, 2000, 4000].map(|bytes| StepClass::new(device, bytes));
    let teach = |class, pressure, optional| {
        let wider = Margins {
            optional,
            ..Margins::default()
        };
        Experience {
            class,
            pressure,
            wider,
        }
        .teach_later_steps();
    };
    teach(large, Pressure::Rearranged, 10);
    assert_eq!(large.margins().optional, 0);
    teach(large, Pressure::None, 15);
    teach(large, Pressure::Rearranged, 20);
    let widths = || [small, large, larger].map(|class| class.margins().optional);
    assert_eq!(widths(), [0, 20, 20]);
    teach(small, Pressure::Failed, 5);
    assert_eq!(widths(), [5, 20, 20]);
}
