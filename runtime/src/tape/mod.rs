//! The tape: what forward records, and how backward gets its saved tensors back from that.
//!
//! # Why a tape
//!
//! PyTorch's checkpointing stores a function and calls it again. In Rust that needs a `'static`
//! closure, which tch's layers cannot give. So here the user's code runs once, the operators under it
//! are recorded, and backward replays operators.
//!
//! # Three types
//!
//! | Type | It has | It lives |
//! | --- | --- | --- |
//! | [`Recorder`] | The open regions, and which value each storage has now | Until forward ends |
//! | [`Tape`] | The graph, the calls, and the bytes that cannot be replayed | While autograd has one of its saved tensors |
//! | [`Replayer`] | The schedule, and the values that it has made | It is empty between backward passes |
//!
//! The recorder and the replayer each take the tape as an argument, and the tape knows of neither.
//!
//! # An example
//!
//! Take `y = checkpoint(|| x.matmul(&w).sin())`, and then `y.sum(None).backward()`.
//!
//! 1. Autograd saves `x` and `w` for the product. The tape cannot make them, so it holds both.
//! 2. `mm` comes to the recorder. Its operands are held values, and its result is a new value whose
//!    producer is this call.
//! 3. Autograd saves that result for `sin`, and gets only an id and a layout. So the bytes go when
//!    the Rust code drops the tensor.
//! 4. `sin` is recorded too. When the region ends, no saved tensor depends on it, so it is dropped.
//!    `TCH_CHECKPOINT=trace` prints the tape that is left:
//!
//!    ```text
//!    region 0 at src/main.rs:7
//!      v0 (4.0 KiB, held)
//!      v1 (4.0 KiB, held)
//!      v2 (4.0 KiB, saved) = mm(v0, v1)
//!    ```
//!
//! 5. Backward asks for `v2`. The schedule lists "run `mm`, yield, free", and the replayer does that.
//!    It compares the result's fingerprint with forward's, as [`check`] explains.
//! 6. Autograd drops its saved tensors, and with the last of them the tape.
//!
//! # The rules
//!
//! Each rule removes one kind of wrong result. When in doubt a value is held, which costs only memory.
//!
//! 1. **Track storages, not tensors.** A tensor is a value and a layout, so views need no record. A
//!    write makes a new value, which all tensors on that storage share.
//! 2. **Record only what replay is sure to repeat:** `aten` operators on dense tensors, on one device
//!    and one stream. Any other call is skipped, which makes its results inputs like any other.
//! 3. **Look before trusting a factory.** `Tensor::from_slice` is `zeros` and then a raw copy. So on
//!    the CPU a constant is replayed only if its bytes are still that constant at its first use. An
//!    `empty` tensor is replayed once an operator fills it, and is zeroed first where a site fills it
//!    in pieces.
//! 4. **Replay never writes where the user can see, and no write reaches what it reads.** Before any
//!    write to a held storage, its holders get a copy or a patch of the old bytes. Batch norm writes
//!    its statistics without declaring it, so the tables in `op` do. Where the copies would outweigh
//!    what the plain run holds, the tape is settled before the write instead.
//! 5. **Check versions.** libtorch skips its own check once hooks are set. A saved tensor stands for
//!    its storage's last value, because RReLU saves its noise before filling it.
//! 6. **Never rewind the CPU's generator**, since other threads draw from it. An operator runs on a
//!    clone, and is replayed from a clone. Fused kernels on accelerators take no generator, so there
//!    the default one is lent under a lock, and must end in the recorded state.
//! 7. **Replay with the recorded dispatch keys and grad mode.** Some kernels depend on both.
//! 8. **A tape owns no tensor with history.** Autograd's graph owns the tape, so that would be a cycle
//!    and leak. Nothing recurses over a graph, which can be deeper than the stack.
//! 9. **Compare replay with forward**, to catch the causes that nobody has listed.
//!
//! Copy-on-write storage (`_lazy_clone`) and `StorageImpl::set_materializer` look like cheaper ways to
//! meet rules 4 and 9. The first crashes under this use, and the second is internal and races on
//! shared weights.

pub(crate) mod add_on;
mod check;
mod lasting;
mod print;
pub(crate) mod random;
pub(crate) mod record;
mod region;
mod repeats;
mod replay;
mod source;

pub(crate) use self::lasting::Tape;
pub(crate) use self::record::Recorder;
pub(crate) use self::region::Region;
pub(crate) use self::repeats::may_race;
pub(crate) use self::replay::{Replayer, SavedAt, Unpacking};
pub(crate) use self::source::Source;
