//! The configurations that are in force, and their order.

use std::cell::RefCell;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use tch_checkpoint_policy::Policy;

use super::unmatched::check_at_end_of_step;
use super::{Config, ConfigError};
use crate::base::mode::switches;
use crate::base::site::SiteInfo;
use crate::storage::chosen_pin_limit;

const FILE_VARIABLE: &str = "TCH_CHECKPOINT_CONFIG";

static INSTALLED: Mutex<Option<Config>> = Mutex::new(None);
static INSTALLED_NUMBER: AtomicU64 = AtomicU64::new(0);
thread_local!(static SCOPED: RefCell<Option<Config>> = const { RefCell::new(None) });

/// Changes whenever the configurations in force on this thread do.
pub(crate) type Stamp = (u64, Option<u64>);

pub(crate) fn stamp() -> Stamp {
    let scoped = SCOPED.try_with(|scoped| {
        scoped
            .borrow()
            .as_ref()
            .map(|config| config.identity.number)
    });
    (
        INSTALLED_NUMBER.load(Ordering::Acquire),
        scoped.ok().flatten(),
    )
}

/// The configurations in force on this thread, weakest first.
pub(super) fn active() -> impl Iterator<Item = Config> {
    let file = from_environment().ok().flatten().cloned();
    let scoped = SCOPED
        .try_with(|scoped| scoped.borrow().clone())
        .ok()
        .flatten();
    [file, INSTALLED.lock().clone(), scoped]
        .into_iter()
        .flatten()
}

/// A site's policy under those configurations, unless one of them is off.
pub(crate) fn apply(site: &SiteInfo, mut policy: Policy) -> Result<Option<Policy>, ConfigError> {
    from_environment()?;
    for config in active() {
        if config.is_off {
            return Ok(None);
        }
        policy = config.over(site, &policy);
    }
    Ok(Some(policy))
}

pub(super) fn install(config: &Config) -> Result<(), ConfigError> {
    from_environment()?;
    let mut installed = INSTALLED.lock();
    *installed = Some(config.clone());
    INSTALLED_NUMBER.store(config.identity.number, Ordering::Release);
    Ok(())
}

pub(super) fn scope<T>(config: &Config, forward: impl FnOnce() -> T) -> Result<T, ConfigError> {
    struct Restore(Option<Config>);
    impl Drop for Restore {
        fn drop(&mut self) {
            SCOPED.set(self.0.take());
        }
    }
    from_environment()?;
    check_at_end_of_step(config);
    let _restore = Restore(SCOPED.replace(Some(config.clone())));
    Ok(forward())
}

/// The file that the environment names, or the mistake in it or in another variable.
fn from_environment() -> Result<Option<&'static Config>, ConfigError> {
    static FILE: LazyLock<Result<Option<Config>, ConfigError>> = LazyLock::new(|| {
        let path = std::env::var_os(FILE_VARIABLE).filter(|path| !path.is_empty());
        path.map(read).transpose()
    });
    switches().map_err(Clone::clone)?;
    chosen_pin_limit()?;
    FILE.as_ref().map(Option::as_ref).map_err(Clone::clone)
}

#[cfg(feature = "toml")]
fn read(path: std::ffi::OsString) -> Result<Config, ConfigError> {
    Config::from_file(path)
}

#[cfg(not(feature = "toml"))]
fn read(_: std::ffi::OsString) -> Result<Config, ConfigError> {
    let problem = "this program cannot read it; turn on tch-checkpoint's `toml` feature";
    Err(ConfigError::new(FILE_VARIABLE, problem))
}
