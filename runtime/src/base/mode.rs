//! The process-wide switch, and the environment variable that sets it.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU8, Ordering};

use super::error::ConfigError;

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
const FROM_ENVIRONMENT: u8 = u8::MAX;
static CHOSEN: AtomicU8 = AtomicU8::new(FROM_ENVIRONMENT);

/// Sets the mode for every thread, over `TCH_CHECKPOINT`. Regions that have begun are not affected.
pub fn set_mode(mode: Mode) {
    CHOSEN.store(mode as u8, Ordering::Relaxed);
}

/// The mode from [`set_mode`], or else from `TCH_CHECKPOINT`.
pub fn mode() -> Mode {
    let chosen = MODES.get(usize::from(CHOSEN.load(Ordering::Relaxed)));
    let from_environment = || switches().map_or(Mode::On, |switches| switches.mode);
    chosen.copied().unwrap_or_else(from_environment)
}

/// What `TCH_CHECKPOINT` asks for.
pub(crate) struct Switches {
    mode: Mode,
    pub(crate) report: bool,
    /// Whether the CPU's large blocks come from a pool.
    pub(crate) pool: bool,
}

pub(crate) fn switches() -> Result<&'static Switches, &'static ConfigError> {
    static SWITCHES: LazyLock<Result<Switches, ConfigError>> = LazyLock::new(|| {
        let text = std::env::var_os("TCH_CHECKPOINT").unwrap_or_default();
        parse(&text.to_string_lossy())
    });
    SWITCHES.as_ref()
}

fn parse(text: &str) -> Result<Switches, ConfigError> {
    let words: Vec<_> = text
        .split(',')
        .map(|word| word.trim().to_lowercase())
        .collect();
    let mut words: Vec<_> = words.iter().map(String::as_str).collect();
    let report = words.contains(&"report");
    let pool = !words.contains(&"no_pool");
    words.retain(|word| !matches!(*word, "" | "report" | "no_pool"));
    let mode = match words[..] {
        [] | ["on"] => Mode::On,
        ["off"] if !report => Mode::Off,
        ["verify"] => Mode::Verify,
        _ => {
            let advice = "write `off`, `on`, `verify`, `report` or `verify,report`, and add `no_pool` to any";
            let problem = format!("`{text}` is not a mode; {advice}");
            return Err(ConfigError::new("TCH_CHECKPOINT", problem));
        }
    };
    Ok(Switches { mode, report, pool })
}
