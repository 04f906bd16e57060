//! The configurations that are in force, and their order.

use std::cell::RefCell;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use tch_checkpoint_policy::Policy;

use super::settings::Config;
use super::unmatched;
use crate::add_ons::ADD_ONS;
use crate::base::error::ConfigError;
use crate::base::lock::LeafLock;
use crate::base::mode::check_switches;
use crate::base::site::SiteInfo;
use crate::report::Warning;
use crate::step::Step;

const FILE_VARIABLE: &str = "TCH_CHECKPOINT_CONFIG";

static INSTALLED: LeafLock<Option<Config>> = LeafLock::new(None);
/// The installed configuration's number, which each turn reads without taking the lock.
static INSTALLED_NUMBER: AtomicU64 = AtomicU64::new(0);
thread_local!(static SCOPED: RefCell<Option<Config>> = const { RefCell::new(None) });

impl Config {
    /// Makes this the process's configuration, over `TCH_CHECKPOINT_CONFIG`.
    ///
    /// It also checks that file and `TCH_CHECKPOINT`, so `Config::default().install()` finds a
    /// mistake in either before training starts.
    pub fn install(&self) -> Result<(), ConfigError> {
        self.check()?;
        from_environment()?;
        let mut installed = INSTALLED.lock();
        *installed = Some(self.clone());
        INSTALLED_NUMBER.store(self.identity.number, Ordering::Release);
        Ok(())
    }

    /// Runs `forward` with this configuration on this thread, over the process's.
    pub fn scope<T>(&self, forward: impl FnOnce() -> T) -> Result<T, ConfigError> {
        self.check()?;
        from_environment()?;
        unmatched::check_at_end_of_step(self);
        let before = SCOPED.replace(Some(self.clone()));
        scopeguard::defer!(SCOPED.set(before));
        Ok(forward())
    }
}

/// It changes whenever the configurations in force on this thread do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Stamp {
    installed: u64,
    scoped: Option<u64>,
}

pub(crate) fn stamp() -> Stamp {
    let scoped = SCOPED.try_with(|scoped| Some(scoped.borrow().as_ref()?.identity.number));
    Stamp {
        installed: INSTALLED_NUMBER.load(Ordering::Acquire),
        scoped: scoped.ok().flatten(),
    }
}

/// The configurations in force on this thread, from the weakest to the strongest.
fn in_force() -> Vec<Config> {
    let file = from_environment().ok().flatten().cloned();
    let installed = INSTALLED.lock().clone();
    let scoped = SCOPED.try_with(|scoped| scoped.borrow().clone());
    [file, installed, scoped.ok().flatten()]
        .into_iter()
        .flatten()
        .collect()
}

/// A site's policy under those configurations, unless one of them is off.
pub(crate) fn apply(site: &SiteInfo, mut policy: Policy) -> Result<Option<Policy>, ConfigError> {
    from_environment()?;
    for config in in_force() {
        if config.is_off {
            return Ok(None);
        }
        policy = config.apply_to(site, &policy);
    }
    Ok(Some(policy))
}

/// The warnings about rules that matched no site in these steps, which have just ended.
pub(crate) fn unmatched_rules(ended: &[Arc<Step>]) -> Vec<Warning> {
    unmatched::warnings(in_force(), ended)
}

/// The file that the environment names, or the mistake in it or in another variable.
fn from_environment() -> Result<Option<&'static Config>, ConfigError> {
    static FILE: LazyLock<Result<Option<Config>, ConfigError>> =
        LazyLock::new(|| match std::env::var_os(FILE_VARIABLE) {
            Some(path) if !path.is_empty() => read(path).map(Some),
            _ => Ok(None),
        });
    check_switches()?;
    for add_on in ADD_ONS {
        add_on.check_environment()?;
    }
    match &*FILE {
        Ok(config) => Ok(config.as_ref()),
        Err(error) => Err(error.clone()),
    }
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
