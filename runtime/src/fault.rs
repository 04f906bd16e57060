//! Why a region cannot give the plain run's gradients, and the way out.

use std::path::PathBuf;

use tch_checkpoint_bridge as bridge;

use crate::site::SiteInfo;

pub(crate) type Result<T> = std::result::Result<T, Fault>;

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error(
        "a tensor that autograd saved has been modified by an inplace operation (it is at version \
         {now}, and was saved at {saved}), which backward refuses without checkpointing too; use \
         the operator's form that returns a new tensor"
    )]
    SavedChanged { saved: u32, now: u32 },
    #[error(
        "a tensor that the region read was changed in place before backward, so its old value is \
         gone; write `x = x + ...` instead of `x += ...`, and change weights only after backward"
    )]
    InputChanged,
    #[error(
        "replaying `{operator}` gave another result than forward, so its operands or its result \
         were changed where libtorch does not track it (a raw pointer, `.data()`, another thread), \
         or a setting such as the thread count changed; make the change with a tensor operator or \
         after backward, add the operator to `keep`, or use `impl = \"reentrant\"`"
    )]
    Differs { operator: &'static str },
    #[error(
        "another thread drew from the device's generator while `{operator}` ran; draw those \
         numbers on the CPU, or add the operator to `keep`"
    )]
    GeneratorShared { operator: &'static str },
    #[error("backward began on another thread while the region was open; end the region first")]
    StillOpen,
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
    #[error("{0}")]
    Refused(String),
    #[error(
        "libtorch failed ({first_line}); set TCH_CHECKPOINT=off to see whether the plain run does too{rest}"
    )]
    Torch { first_line: String, rest: String },
}

impl Fault {
    /// The error that the user sees, which starts with the region's place in the source.
    pub(crate) fn at(&self, site: &SiteInfo) -> bridge::Error {
        bridge::Error(format!("checkpoint at {}: {self}", site.place))
    }
}

impl From<bridge::Error> for Fault {
    fn from(bridge::Error(mut first_line): bridge::Error) -> Self {
        let rest = first_line.split_off(first_line.find('\n').unwrap_or(first_line.len()));
        Self::Torch { first_line, rest }
    }
}

impl From<tch::TchError> for Fault {
    fn from(error: tch::TchError) -> Self {
        bridge::Error::from(error).into()
    }
}

pub(crate) fn warn(message: &str) {
    use std::io::Write;
    // `eprintln!` would panic on a closed pipe.
    writeln!(std::io::stderr(), "tch-checkpoint: {message}").ok();
}
