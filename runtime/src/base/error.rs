//! Why a region cannot give the plain run's gradients. Each message ends with the way out.

use std::borrow::Cow;
use std::fmt::Display;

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
    ReplayDiffers { operator: &'static str },
    #[error(
        "another thread drew from the device's generator while `{operator}` ran; draw those \
         numbers on the CPU, or add the operator to `keep`"
    )]
    GeneratorShared { operator: &'static str },
    #[error("backward came through a second time, after the first freed the graph; keep the graph")]
    GraphFreed,
    #[error(
        "libtorch failed ({first_line}); set TCH_CHECKPOINT=off to see whether the plain run does too{rest}"
    )]
    Torch { first_line: String, rest: String },
    /// An allocation failed. The message has its own advice.
    #[error("{0}")]
    OutOfMemory(bridge::Error),
    /// An error whose message is written where it happens, as those of the add-ons are.
    #[error("{0}")]
    Other(Cow<'static, str>),
}

impl Error {
    pub(crate) fn other(message: impl Into<Cow<'static, str>>) -> Self {
        Self::Other(message.into())
    }

    /// The error as the user sees it, which starts with the region's place in the source.
    pub(crate) fn at(&self, place: &str) -> bridge::Error {
        bridge::Error(format!("checkpoint at {place}: {self}"))
    }
}

impl<E: Into<bridge::Error>> From<E> for Error {
    /// libtorch's messages end with a backtrace, so our advice goes after their first line.
    fn from(error: E) -> Self {
        let error = error.into();
        if error.is_out_of_memory() {
            return Self::OutOfMemory(error);
        }
        let bridge::Error(mut first_line) = error;
        let end_of_line = first_line.find('\n').unwrap_or(first_line.len());
        let rest = first_line.split_off(end_of_line);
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
