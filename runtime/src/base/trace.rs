//! What `TCH_CHECKPOINT=trace` prints for a maintainer: each tape, and the life of its values.

use std::fmt::Arguments;
use std::io::Write;

/// Prints one event if tracing is on. Otherwise its arguments are not even evaluated.
macro_rules! trace {
    ($($arguments:tt)*) => {
        if $crate::base::mode::switches().trace {
            $crate::base::trace::print(format_args!($($arguments)*));
        }
    };
}
pub(crate) use trace;

/// Writes a line to standard error. Unlike `eprintln!`, it does not panic on a closed pipe.
pub(crate) fn print(line: Arguments<'_>) {
    writeln!(std::io::stderr(), "tch-checkpoint: {line}").ok();
}
