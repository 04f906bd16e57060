//! Policies chosen at run time: defaults, and rules that match sites by name and type.

mod active;
#[cfg(feature = "clap")]
mod args;
#[cfg(feature = "toml")]
mod file;
mod rule;
mod unmatched;

use std::fmt::Display;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Once};

use tch_checkpoint_bridge as bridge;
use tch_checkpoint_policy::{Keep, Offload, Policy, PolicyOption};

pub(crate) use self::active::{Stamp, apply, stamp};
#[cfg(feature = "clap")]
pub use self::args::CheckpointArgs;
pub use self::rule::Rule;
pub(crate) use self::unmatched::unmatched_rules;
use crate::base::error::{ConfigError, warn};
use crate::op::{Operator, check_operator_names};
use crate::base::site::SiteInfo;
use crate::storage::spill_folder;

/// Defaults for every site, and ordered rules for some. It overrides the options in the source.
///
/// ```
/// use tch_checkpoint::{Config, Keep, Policy, Rule};
///
/// Config::new(Policy::new().every(2))
///     .rule(Rule::for_type("Moe*", Policy::new().keep(Keep::Matmul)))
///     .install()?;
/// # Ok::<(), tch_checkpoint::ConfigError>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use = "a configuration does nothing until `install` or `scope`"]
pub struct Config {
    is_off: bool,
    defaults: Policy,
    rules: Vec<Rule>,
    identity: Arc<Identity>,
}

/// Shared by clones, and replaced by every change.
#[derive(Debug)]
struct Identity {
    number: u64,
    has_had_a_step: AtomicBool,
}

impl Default for Identity {
    fn default() -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(1);
        Self {
            number: COUNT.fetch_add(1, Ordering::Relaxed),
            has_had_a_step: AtomicBool::new(false),
        }
    }
}

impl Config {
    /// A configuration with these defaults and no rules.
    pub fn new(defaults: Policy) -> Self {
        Self {
            defaults,
            ..Self::default()
        }
    }

    /// A configuration under which nothing is checkpointed.
    pub fn off() -> Self {
        Self {
            is_off: true,
            ..Self::default()
        }
    }

    /// Adds a rule. Where several match a site, later ones override earlier ones.
    pub fn rule(mut self, rule: Rule) -> Self {
        self.rules.push(rule);
        self.identity = Arc::default();
        self
    }

    /// Makes this the process's configuration, over `TCH_CHECKPOINT_CONFIG`.
    ///
    /// It also checks that file and `TCH_CHECKPOINT`, so `Config::default().install()` finds a
    /// mistake in either before training starts.
    pub fn install(&self) -> Result<(), ConfigError> {
        self.check()?;
        active::install(self)
    }

    /// Runs `forward` with this configuration on this thread, over the process's.
    pub fn scope<T>(&self, forward: impl FnOnce() -> T) -> Result<T, ConfigError> {
        self.check()?;
        active::scope(self, forward)
    }

    fn check(&self) -> Result<(), ConfigError> {
        if self.is_off && !self.rules.is_empty() {
            let problem = "checkpointing is off, so its rules would do nothing; remove them";
            return Err(ConfigError::new("the configuration", problem));
        }
        check_policy("the configuration's defaults", &self.defaults)?;
        for rule in &self.rules {
            check_policy(rule, &rule.policy)?;
            // Overriding a default budget would let the rule's sites hold bytes beyond it.
            if self.defaults.budget.is_some()
                && let Err(error) = rule.policy.admits(PolicyOption::Budget)
            {
                let problem = format!("{error}, or give the budget in a rule of its own");
                return Err(ConfigError::new(rule, problem));
            }
        }
        Ok(())
    }

    fn over(&self, site: &SiteInfo, below: &Policy) -> Policy {
        let rules = self.rules.iter().filter(|rule| rule.matches(site));
        rules.fold(below.overridden_by(&self.defaults), |policy, rule| {
            policy.overridden_by(&rule.policy)
        })
    }
}

/// Checks a policy, and its operators' names against the libtorch that is loaded.
pub(crate) fn check_policy(origin: impl Display, policy: &Policy) -> Result<(), ConfigError> {
    policy
        .check()
        .map_err(|error| ConfigError::new(&origin, error))?;
    if policy.offload == Some(Offload::Disk) && !spill_folder().is_dir() {
        static WARNING: Once = Once::new();
        let folder = spill_folder();
        WARNING.call_once(|| warn(&format!(
            "{origin}: `offload = \"disk\"` will fail, as there is no folder {}; make it, or set \
             TCH_CHECKPOINT_SPILL_DIR to another", folder.display())));
    }
    let Some(Keep::Operators(names)) = &policy.keep else {
        return Ok(());
    };
    // A name is refused only after a look at the operators that were registered since the last.
    let checked = check_operator_names(names).or_else(|_| {
        (bridge::schemas().iter()).for_each(|schema| drop(Operator::new(schema)));
        check_operator_names(names)
    });
    checked.map_err(|problem| ConfigError::new(&origin, problem))
}
