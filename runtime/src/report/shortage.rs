//! The text of an out-of-memory error: what filled the device, and the one change that would help most.

use std::fmt;

use super::lasting::{ADAM_STATES, LastingReport};
use crate::base::size::size;

/// The last sentence begins with this.
pub(crate) const ADVICE_LEAD: &str = "What would help most:";
/// If lasting memory takes this share of a device, no batch worth training on fits beside it.
const HOPELESS_PERCENT: usize = 85;
/// Between steps the share is lower, since the optimiser's step also has temporaries of twice the
/// largest weight, which in Llama-1B are a ninth of the floor.
const HOPELESS_PERCENT_BETWEEN_STEPS: usize = 75;
/// A plain loss takes up to six times the size of its 16-bit logits. So once the logits take a twelfth of
/// the room, the loss may take half of it, and the advice is to tile the loss.
const LOGITS_SHARE: usize = 12;

/// The remedies that the user has applied already.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tried {
    pub(crate) peak: bool,
    pub(crate) offload: bool,
    /// Both `peak` and `offload = "host"`, with which the optimiser's state moves.
    pub(crate) host: bool,
    pub(crate) tiles: bool,
}

/// A device at the moment when an allocation failed.
#[derive(Clone, Copy, Default)]
pub(crate) struct Shortage {
    pub(crate) is_cpu: bool,
    pub(crate) wanted_bytes: usize,
    pub(crate) bytes_in_use: usize,
    /// What the allocator can have in all, if that is known.
    pub(crate) capacity: Option<usize>,
    /// What the allocator has in free pieces, all of them too small.
    pub(crate) unusable_bytes: usize,
    pub(crate) lasting: LastingReport,
    /// The size of the gradients once they all exist.
    pub(crate) trained_bytes: usize,
    pub(crate) held_bytes: usize,
    pub(crate) logits_bytes: usize,
    pub(crate) is_in_step: bool,
    /// The step may not have come to all of the weights yet, so some count as other lasting memory.
    pub(crate) is_listing_weights: bool,
    pub(crate) tried: Tried,
    /// The device is CUDA's, and its allocator has no expandable segments.
    pub(crate) has_fixed_segments: bool,
    /// This device and this libtorch let the optimiser's state move to the host.
    pub(crate) can_move_state: bool,
    /// Some of that state stays on the device, because no more memory can be pinned.
    pub(crate) is_host_full: bool,
}

impl Shortage {
    /// What training needs at any size of batch, as far as it has been allocated.
    fn floor(&self) -> usize {
        let stays = !(self.tried.host && self.can_move_state);
        self.lasting.weight_bytes
            + self.trained_bytes
            + usize::from(stays) * self.lasting.other_bytes
    }

    /// The advice to move the optimiser's state, if that would free enough of a device of this size.
    fn advice_on_state(&self, capacity: usize) -> Option<String> {
        let staying = self.lasting.weight_bytes + self.trained_bytes;
        let state = self.lasting.other_bytes;
        let helps = staying < capacity / 100 * HOPELESS_PERCENT
            && state >= self.wanted_bytes.max(self.trained_bytes / 2);
        (helps && self.can_move_state && !self.tried.host && self.trained_bytes > 0).then(|| {
            let options = if self.tried.peak { "" } else { "`peak = \"auto\"` and " };
            format!(
                "set {options}`offload = \"host\"`, which moves the optimiser's state to the host when \
                 the device is full"
            )
        })
    }

    /// The same once Adam has made all of its state.
    fn floor_with_adam(&self) -> usize {
        let state = self
            .lasting
            .other_bytes
            .max(ADAM_STATES * self.trained_bytes);
        self.lasting.weight_bytes + self.trained_bytes + state
    }

    fn advice(&self) -> String {
        if self.is_host_full {
            return "raise TCH_CHECKPOINT_PIN_LIMIT or free some of the host's memory, since too little \
                    can be pinned for the optimiser's state"
                .to_owned();
        }
        let capacity = self
            .capacity
            .unwrap_or(self.bytes_in_use.saturating_add(self.wanted_bytes));
        let is_hopeless = if self.is_in_step {
            self.floor() >= capacity / 100 * HOPELESS_PERCENT
        } else {
            self.floor() >= capacity / 100 * HOPELESS_PERCENT_BETWEEN_STEPS
        };
        if is_hopeless && let Some(advice) = self.advice_on_state(capacity) {
            return advice;
        }
        if is_hopeless && self.tried.host && self.can_move_state {
            return format!(
                "train a smaller model, fewer of its weights (as LoRA does), or in a narrower type. The \
                 weights and their gradients need {} at any batch size, and never leave the device",
                size(self.floor())
            );
        }
        if is_hopeless {
            return format!(
                "train a smaller model, fewer of its weights (as LoRA does), or in a narrower type. With \
                 Adam, the weights, their gradients and its state need at least {} at any batch size, \
                 which checkpointing cannot lower",
                size(self.floor_with_adam())
            );
        }
        if !self.is_in_step {
            return "use smaller batches in what runs between two steps, such as an evaluation"
                .to_owned();
        }
        let room = capacity.saturating_sub(self.floor());
        if !self.tried.tiles && self.logits_bytes > room / LOGITS_SHARE {
            return format!(
                "compute the loss with `tch_checkpoint::linear_cross_entropy`, which never makes the {} \
                 of logits",
                size(self.logits_bytes)
            );
        }
        match self.advice_on_state(capacity) {
            Some(advice) if self.tried.peak => advice,
            _ => self.advice_on_activations(room).to_owned(),
        }
    }

    fn advice_on_activations(&self, room: usize) -> &'static str {
        let smaller_batch = "use a smaller batch, and add up the gradients of several. If one sequence \
                             alone is too long, use fused attention and `tch_checkpoint::tiled`";
        let can_move_enough = !self.tried.offload && self.held_bytes >= self.wanted_bytes;
        // The tensor and its gradient must be in memory together, whatever else is freed.
        if self.wanted_bytes > room / 2 {
            smaller_batch
        } else if !self.tried.peak {
            "set `peak = \"auto\"`, which holds less and replays more"
        } else if self.has_fixed_segments && self.unusable_bytes >= self.wanted_bytes {
            "set PYTORCH_ALLOC_CONF=expandable_segments:True, so that the free pieces can be used"
        } else if can_move_enough && self.is_cpu {
            "set `offload = \"disk\"`, which moves the held activations out of memory"
        } else if can_move_enough {
            "set `offload = \"host\"`, which moves the held activations off the device"
        } else {
            smaller_batch
        }
    }
}

impl fmt::Display for Shortage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lasting = self.lasting;
        let known =
            lasting.weight_bytes + lasting.gradient_bytes + lasting.other_bytes + self.held_bytes;
        write!(f, "A tensor of {} did not fit", size(self.wanted_bytes))?;
        if let Some(capacity) = self.capacity {
            write!(f, " into {}", size(capacity))?;
        }
        write!(
            f,
            " beside {lasting}, {} of held activations, and {} of other tensors in use.",
            size(self.held_bytes),
            size(self.bytes_in_use.saturating_sub(known)),
        )?;
        if self.is_listing_weights {
            write!(
                f,
                " The other lasting memory includes the weights that this first step has not reached."
            )?;
        }
        if self.is_cpu {
            write!(f, " The system refused it, as it does beyond `ulimit -v`.")?;
        } else {
            let unusable = size(self.unusable_bytes);
            write!(
                f,
                " The allocator had {unusable} free in pieces that it could not use."
            )?;
        }
        write!(f, " {ADVICE_LEAD} {}.", self.advice())
    }
}

#[test]
fn the_advice_is_never_what_has_been_done() {
    let mut shortage = Shortage {
        wanted_bytes: 100,
        capacity: Some(10_000),
        unusable_bytes: 200,
        held_bytes: 3000,
        logits_bytes: 2000,
        is_in_step: true,
        has_fixed_segments: true,
        ..Shortage::default()
    };
    type Change = fn(&mut Shortage);
    let steps: [(&str, Change); 6] = [
        ("linear_cross_entropy`", |it| it.tried.tiles = true),
        ("`peak = ", |it| it.tried.peak = true),
        ("expandable_segments", |it| it.has_fixed_segments = false),
        ("`offload = \"host\"`", |it| it.tried.offload = true),
        ("smaller batch", |it| it.trained_bytes = 9000),
        ("smaller model", |_| ()),
    ];
    for (advice, follow_it) in steps {
        assert!(shortage.advice().contains(advice), "{shortage}");
        follow_it(&mut shortage);
    }
}
