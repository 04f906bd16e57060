//! A configuration, and the checks that a policy must pass.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use tch_checkpoint_bridge as bridge;
use tch_checkpoint_policy::{Keep, Policy, PolicyOption};

use super::rule::Rule;
use crate::add_ons::ADD_ONS;
use crate::base::error::ConfigError;
use crate::base::site::SiteInfo;
use crate::op::{Operator, check_operator_names};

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
    pub(super) is_off: bool,
    pub(super) defaults: Policy,
    pub(super) rules: Vec<Rule>,
    pub(super) identity: Arc<Identity>,
}

/// The clones of a configuration share this, and every change replaces it.
#[derive(Debug)]
pub(super) struct Identity {
    pub(super) number: u64,
    pub(super) has_had_a_step: AtomicBool,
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

    pub(super) fn check(&self) -> Result<(), ConfigError> {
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

    /// A site's policy under this configuration, given the policy that it has `below` that.
    pub(super) fn apply_to(&self, site: &SiteInfo, below: &Policy) -> Policy {
        let mut policy = below.overridden_by(&self.defaults);
        for rule in &self.rules {
            if rule.matches(site) {
                policy = policy.overridden_by(&rule.policy);
            }
        }
        policy
    }
}

/// Checks a policy, and its operators' names against the libtorch that is loaded.
pub(crate) fn check_policy(origin: impl Display, policy: &Policy) -> Result<(), ConfigError> {
    policy
        .check()
        .map_err(|error| ConfigError::new(&origin, error))?;
    for add_on in ADD_ONS {
        if add_on.is_wanted_by(policy) {
            add_on.check_policy(&origin.to_string(), policy);
        }
    }
    let Some(Keep::Operators(names)) = &policy.keep else {
        return Ok(());
    };
    if check_operator_names(names).is_ok() {
        return Ok(());
    }
    // The operator may have been registered since the last look. Describing one lists its name.
    for schema in bridge::schemas() {
        Operator::new(&schema);
    }
    check_operator_names(names).map_err(|problem| ConfigError::new(&origin, problem))
}
