//! The process-wide mode, and the environment variable that sets it.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU8, Ordering};

use super::error::ConfigError;

const VARIABLE: &str = "TCH_CHECKPOINT";

/// Whether regions are checkpointed, and how closely replay is checked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// Regions run as plain code.
    Off,
    /// Each replay is compared with forward, and each site's first step is checked in full.
    #[default]
    On,
    /// Every step is checked in full.
    Verify,
}

const MODES: [Mode; 3] = [Mode::Off, Mode::On, Mode::Verify];

/// The index in `MODES` of the mode that `set_mode` chose. Before that call it is out of range.
static CHOSEN_MODE: AtomicU8 = AtomicU8::new(u8::MAX);

/// Sets the mode for every thread, over `TCH_CHECKPOINT`. Regions that have begun are not affected.
pub fn set_mode(mode: Mode) {
    CHOSEN_MODE.store(mode as u8, Ordering::Relaxed);
}

/// The mode from [`set_mode`], or else from `TCH_CHECKPOINT`.
pub fn mode() -> Mode {
    let index = usize::from(CHOSEN_MODE.load(Ordering::Relaxed));
    match MODES.get(index) {
        Some(chosen) => *chosen,
        None => switches().mode,
    }
}

/// What `TCH_CHECKPOINT` asks for.
#[derive(Clone, Copy, Default)]
pub(crate) struct Switches {
    mode: Mode,
    /// Print the report of some steps.
    pub(crate) report: bool,
    /// Print each tape, and what is kept, evicted and replayed.
    pub(crate) trace: bool,
    /// Leave the CPU's large tensors to libtorch's own allocator.
    pub(crate) no_pool: bool,
}

static SWITCHES: LazyLock<Result<Switches, ConfigError>> = LazyLock::new(|| {
    let text = std::env::var_os(VARIABLE).unwrap_or_default();
    parse(&text.to_string_lossy())
});

/// The switches. If the variable has a mistake they are all off, and [`check_switches`] says why.
pub(crate) fn switches() -> Switches {
    SWITCHES.as_ref().copied().unwrap_or_default()
}

pub(crate) fn check_switches() -> Result<(), ConfigError> {
    match &*SWITCHES {
        Ok(_) => Ok(()),
        Err(error) => Err(error.clone()),
    }
}

fn parse(text: &str) -> Result<Switches, ConfigError> {
    let lowercase = text.to_lowercase();
    let mut switches = Switches::default();
    let mut modes = Vec::new();
    for word in lowercase.split(',').map(str::trim) {
        match word {
            "" => {}
            "report" => switches.report = true,
            "trace" => switches.trace = true,
            "no_pool" => switches.no_pool = true,
            other => modes.push(other),
        }
    }
    switches.mode = match modes[..] {
        [] | ["on"] => Mode::On,
        // Nothing would be printed with checkpointing off.
        ["off"] if !switches.report && !switches.trace => Mode::Off,
        ["verify"] => Mode::Verify,
        _ => {
            let problem = format!(
                "`{text}` is not a mode; write `off`, `on` or `verify`, add `report` or `trace` to \
                 the last two, as in `verify,report`, and add `no_pool` to any"
            );
            return Err(ConfigError::new(VARIABLE, problem));
        }
    };
    Ok(switches)
}
