//! The kinds of site and of candidate, and the reasons for passing a loop over.

use std::fmt;

/// What a site wraps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A loop that calls layers.
    Loop,
    /// A loop that adds layers to a `Sequential`.
    Builder,
    /// One call of one layer.
    Call,
    /// The call of a field named in `modules`.
    Module,
    /// A whole forward method.
    Whole,
    /// The call of a field named in `tile_modules`.
    Tiles,
    /// A cross-entropy.
    Loss,
}

/// Code that is no site, but would be one with the right flag or edit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CandidateKind {
    /// A method with `forward` in its name.
    Method,
    /// A function with `forward` in its name, or one that returns a closure as its model.
    Function,
    /// The fields that a method calls as layers.
    Fields,
    /// Layers that are added to a `Sequential` without a loop.
    Chain,
    /// A loop that carries a state through one model.
    Steps,
    /// A call of a model, in the code that trains it.
    Model,
    /// The call of a field that is named like an MLP.
    Mlp,
    /// The logits of every token, or a loss over them.
    LossHead,
}

/// Why a loop is no site.
///
/// The order matters. Where several reasons hold, the user is given the one that is listed last.
/// Those from `NotSelected` on mean that the loop is left alone on purpose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    /// It calls no layer.
    NoLayerCall,
    /// It makes layers.
    OnlyBuilds,
    /// It calls `apply` on something other than a tensor.
    NotATensor,
    /// It calls the same model each time round.
    SameModel,
    /// No code can be put where its turn would be counted.
    Unwrappable,
    /// A loop inside it is the site.
    HoldsSite,
    /// The options choose other code.
    NotSelected,
    /// It is checkpointed already.
    AlreadyWrapped,
    /// It is marked `skip`.
    Skipped,
    /// It is async code, which may change threads inside a region.
    Async,
    /// It is not written for tch.
    Foreign,
    /// It is part of a test.
    TestCode,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Loop => "loop",
            Self::Builder => "builder",
            Self::Call => "call",
            Self::Module => "module",
            Self::Whole => "whole",
            Self::Tiles => "tiles",
            Self::Loss => "loss",
        })
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoLayerCall => "it calls no layer",
            Self::OnlyBuilds => "it only builds layers",
            Self::NotATensor => "its `apply` is not called on a tensor",
            Self::SameModel => "it calls the same model each time, as over batches or time steps",
            Self::Unwrappable => "its layers cannot be counted; call them right in a `for` loop",
            Self::HoldsSite => "a loop inside it is the site",
            Self::NotSelected => "the options choose other code",
            Self::AlreadyWrapped => "it is checkpointed already",
            Self::Skipped => "it is marked `skip`",
            Self::Async => "it is async code, which may change threads inside a region",
            Self::Foreign => "it is not written for tch",
            Self::TestCode => "it is test code",
        })
    }
}
