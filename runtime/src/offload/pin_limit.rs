//! How much host memory offload may pin.

use std::env;
use std::path::Path;
use std::sync::LazyLock;

use tch_checkpoint_policy::{lacks_unit, parse_size};

use crate::base::error::ConfigError;
use crate::base::host;

pub(super) const VARIABLE: &str = "TCH_CHECKPOINT_PIN_LIMIT";

/// The limit that the environment sets, if it does, or the mistake in it.
pub(super) fn chosen_pin_limit() -> Result<Option<usize>, ConfigError> {
    static CHOSEN: LazyLock<Result<Option<usize>, ConfigError>> =
        LazyLock::new(|| parse(&env::var_os(VARIABLE).unwrap_or_default().to_string_lossy()));
    CHOSEN.clone()
}

/// The limit now, when `pinned_bytes` are pinned already.
///
/// The default is half of what the host would have free without them, since the system can neither
/// swap pinned pages out nor move them. It is worked out anew each time, so that the processes of
/// one job, which start together, cannot each take half of the same memory.
pub(super) fn pin_limit(pinned_bytes: usize) -> usize {
    // No region runs while the variable has a mistake in it.
    if let Ok(Some(chosen)) = chosen_pin_limit() {
        return chosen;
    }
    match host::free_bytes(Path::new("/")) {
        Some(free) => (free + pinned_bytes) / 2,
        None => usize::MAX,
    }
}

fn parse(text: &str) -> Result<Option<usize>, ConfigError> {
    let text = text.trim();
    if text.is_empty() {
        return Ok(None);
    }
    if is_zero(text) {
        return Ok(Some(0));
    }
    match parse_size(text) {
        Some(bytes) if !lacks_unit(text) => Ok(Some(usize::try_from(bytes).unwrap_or(usize::MAX))),
        _ => {
            let advice = "write a number with a unit, such as `64GiB`, or `0` to pin nothing";
            let problem = format!("`{text}` is not a size; {advice}");
            Err(ConfigError::new(VARIABLE, problem))
        }
    }
}

/// The policy's sizes are never zero, so their parser refuses it.
fn is_zero(text: &str) -> bool {
    let number = text.trim_end_matches(char::is_alphabetic).trim_end();
    number.parse() == Ok(0.0)
}

#[test]
fn a_limit_is_a_size_or_zero() {
    assert_eq!(parse(""), Ok(None));
    for zero in ["0", "0GiB", "0.0 MB"] {
        assert_eq!(parse(zero), Ok(Some(0)), "{zero}");
    }
    for size in ["2GiB", " 2 gib ", "2048MiB", "2147483648"] {
        assert_eq!(parse(size), Ok(Some(2 << 30)), "{size}");
    }
    for mistake in ["64", "1.5", "-1GiB", "half", "50%"] {
        let error = parse(mistake).unwrap_err().to_string();
        assert!(error.starts_with(VARIABLE) && error.contains(mistake));
    }
}
