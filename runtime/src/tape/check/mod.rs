//! Compares replay with forward, so that no step trains on wrong gradients without an error.
//!
//! The tape sees every operator, but not a write through `data_ptr`, a kernel that does not repeat
//! itself, or a change in the number of threads. No table can list all such causes. So the checks
//! look at their one effect, which is that a replayed value has other bytes than forward's.
//!
//! # The rules
//!
//! 1. **Only saved values matter.** A gradient depends on forward only through the tensors that
//!    autograd saved. If their replay matches, the gradient is the plain run's, whatever was written
//!    on the way.
//! 2. **A fingerprint is taken when forward is done with the value.** The plain run would get the
//!    value as its last owner left it. So the [`watcher`] keeps each saved value alive until the user's
//!    code has dropped it or its outermost region has ended, and reads it then.
//! 3. **Every region gets a routine check on every step.** It can only tell that something is wrong,
//!    and backward then fails. On the CPU it compares every saved value. On an accelerator it compares
//!    those that the [`coverage`] picks, and the host does not wait, so the error may come a step late.
//! 4. **A full check finds the cause, and mends it.** It takes a checksum of every value as that is
//!    made, and verifies it wherever the value is read. A value that has changed is held from then on.
//!    A site gets a full check on its first step and after a difference, though more and more rarely
//!    for roundings that it cannot explain. A site that writes through raw pointers gets one on every
//!    step.
//! 5. **Rounding is no error where the plain run does not repeat itself either.** That is on an
//!    accelerator, or after a kernel that is seen to race. There a difference within the tolerance of
//!    its precision gives one warning. A full check then finds the operator at which the difference
//!    begins, in [`compare`], and the site holds that operator's results.
//! 6. **Bytes that no kernel wrote are no difference.** Unless an operator is known to write all of
//!    its results, its allocations are zeroed first, in forward and in replay.
//!
//! # An example
//!
//! A region computes `h = x.mm(w)`, clamps `h` through a raw pointer, and returns `h.sin()`. In steps
//! 1 to 3 no element is out of range, so the first step's full check passes.
//!
//! - In step 4 the clamp changes an element. Autograd saves `h` for `sin`, and when the code drops `h`
//!   the watcher takes its fingerprint. Backward replays `mm`, which gives the unclamped bytes, so
//!   backward fails with an error that names `mm`.
//! - If the trainer goes on, step 5 is checked in full. `h` gets a checksum right after `mm`, which no
//!   longer matches when autograd saves it. So `h` is held, and the gradients are right.

pub(super) mod compare;
pub(super) mod coverage;
pub(super) mod expected;
pub(super) mod watcher;
