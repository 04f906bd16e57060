//! Failures, as they cross between the two languages.

use std::fmt;
use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// A message from libtorch, or one on its way to libtorch's caller.
#[derive(Clone, Debug)]
pub struct Error(pub String);

/// The result of a call into libtorch.
pub type Result<T> = std::result::Result<T, Error>;

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

impl From<cxx::Exception> for Error {
    fn from(exception: cxx::Exception) -> Self {
        Self(exception.what().to_owned())
    }
}

impl From<tch::TchError> for Error {
    fn from(error: tch::TchError) -> Self {
        Self(error.to_string())
    }
}

impl From<Error> for tch::TchError {
    fn from(error: Error) -> Self {
        Self::Torch(error.0)
    }
}

impl Error {
    /// Runs `body`, and turns a panic in it into an error.
    pub fn catch<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
        catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
            let owned = panic.downcast_ref::<String>().map(String::as_str);
            let message = owned.or_else(|| panic.downcast_ref::<&str>().copied());
            Err(Self(format!(
                "panicked: {}",
                message.unwrap_or("no message")
            )))
        })
    }

    /// Runs `body` for a caller that takes no error. A panic is only printed, and gives `fallback`.
    pub(crate) fn catch_or<T>(fallback: T, body: impl FnOnce() -> T) -> T {
        catch_unwind(AssertUnwindSafe(body)).unwrap_or(fallback)
    }
}

/// A box that C++ drops. A destructor there takes no error, so a panic in the drop is only printed.
pub struct Contained<T: ?Sized>(Option<Box<T>>);

impl<T: ?Sized> Contained<T> {
    /// Wraps `value`.
    pub fn new(value: Box<T>) -> Self {
        Self(Some(value))
    }

    pub(crate) fn into_inner(mut self) -> Box<T> {
        self.0.take().expect("only its end empties it")
    }
}

impl<T: ?Sized> Deref for Contained<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("only its end empties it")
    }
}

impl<T: ?Sized> Drop for Contained<T> {
    fn drop(&mut self) {
        Error::catch_or((), || drop(self.0.take()));
    }
}
