//! Why a region cannot give the plain run's gradients, and the way out.

use std::fmt::Display;
use std::path::PathBuf;

use tch_checkpoint_bridge as bridge;

pub(crate) type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(
        "a tensor of shape {shape:?} that `{node}` needs has been modified by an inplace operation \
         (it is at version {now}, and was saved at {saved}), which backward refuses without \
         checkpointing too; use the operator's form that returns a new tensor"
    )]
    SavedChanged {
        shape: Vec<i64>,
        node: String,
        saved: u32,
        now: u32,
    },
    #[error(
        "a tensor of shape {shape:?} that `{operator}` read was then changed where libtorch could \
         not copy it first, so its old value is gone; let that write go to a copy of it"
    )]
    InputLost {
        shape: Vec<i64>,
        operator: &'static str,
    },
    #[error(
        "replaying `{operator}` gave another result than forward, so its operands or its result \
         were changed through a raw pointer, or a setting such as the thread count changed; call \
         `foreign_write` after such a write, add the operator to `keep`, or use \
         `impl = \"reentrant\"`"
    )]
    Differs { operator: &'static str },
    #[error(
        "another thread drew from the device's generator while `{operator}` ran; draw those \
         numbers on the CPU, or add the operator to `keep`"
    )]
    GeneratorShared { operator: &'static str },
    #[error(
        "a reentrant layer supports only plain `backward`, not `run_backward` or a graph of \
         gradients; use `impl = \"non_reentrant\"`"
    )]
    NeedsPlainBackward,
    #[error(
        "backward reached a tensor that was made inside a reentrant layer and is not among its \
         outputs; return that tensor, detach it, or use `impl = \"non_reentrant\"`"
    )]
    NotAnOutput,
    #[error(
        "running the layer again gave other outputs than forward, so it or its state changed in \
         between; keep it as it is until after backward, or use `impl = \"non_reentrant\"`"
    )]
    RerunDiffers,
    #[error(
        "running the layer again called other operators than forward, or passed them other \
         numbers, so its Rust state changed in between; keep it as it is until after backward, or \
         use `impl = \"non_reentrant\"`"
    )]
    RerunCallsDiffer,
    #[error("backward came through a second time, after the first freed the graph; keep the graph")]
    GraphFreed,
    #[error(
        "cannot offload to {} ({cause}); make room there, or set TCH_CHECKPOINT_SPILL_DIR to a \
         folder that you can write to",
        folder.display()
    )]
    SpillFailed { folder: PathBuf, cause: String },
    #[error(
        "what was offloaded to {} is damaged ({cause}); check that disk, or set \
         TCH_CHECKPOINT_SPILL_DIR to another",
        folder.display()
    )]
    SpillDamaged { folder: PathBuf, cause: String },
    #[error(
        "the tensor-parallel group's `all_gather` gave other bytes than the ranks sent; it must fill \
         `whole` in the order of the ranks, on the current stream"
    )]
    BadGather,
    #[error("{0}")]
    Refused(String),
    #[error(
        "libtorch failed ({first_line}); set TCH_CHECKPOINT=off to see whether the plain run does too{rest}"
    )]
    Torch { first_line: String, rest: String },
}

impl Error {
    /// The error that the user sees, which starts with the region's place in the source.
    pub(crate) fn at(&self, place: &str) -> bridge::Error {
        bridge::Error(format!("checkpoint at {place}: {self}"))
    }
}

impl<E: Into<bridge::Error>> From<E> for Error {
    fn from(error: E) -> Self {
        let bridge::Error(mut first_line) = error.into();
        let rest = first_line.split_off(first_line.find('\n').unwrap_or(first_line.len()));
        Self::Torch { first_line, rest }
    }
}

/// A configuration that cannot be used, with where it came from and what to write instead.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{origin}: {problem}")]
pub struct ConfigError {
    origin: String,
    problem: String,
}

impl ConfigError {
    pub(crate) fn new(origin: impl Display, problem: impl Display) -> Self {
        Self {
            origin: origin.to_string(),
            problem: problem.to_string(),
        }
    }
}

/// Bytes as people read them.
pub(crate) fn size(bytes: usize) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    match units.into_iter().find(|(shift, _)| bytes >> shift > 0) {
        Some((shift, unit)) => format!("{:.1} {unit}", bytes as f64 / f64::from(1 << shift)),
        None => format!("{bytes} B"),
    }
}

pub(crate) fn warn(message: &str) {
    use std::io::Write;
    // `eprintln!` would panic on a closed pipe.
    writeln!(std::io::stderr(), "tch-checkpoint: {message}").ok();
}
