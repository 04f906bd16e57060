//! Finds the rules that matched no site in their configuration's first step.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use super::settings::Config;
use crate::base::lock::LeafLock;
use crate::base::mode::{Mode, mode};
use crate::engine::context::current_step;
use crate::report::{Warning, WarningKind};
use crate::step::Step;

/// Forwards without backward may each have a configuration of their own, so the oldest are forgotten.
/// No step has nearly this many scopes.
const MOST_WAITING: usize = 16;

/// A configuration whose scope may end before its first step does.
struct Waiting {
    step: Weak<Step>,
    config: Config,
}

static WAITING: LeafLock<VecDeque<Waiting>> = LeafLock::new(VecDeque::new());

pub(super) fn check_at_end_of_step(config: &Config) {
    if config.rules.is_empty() || config.identity.has_had_a_step.load(Ordering::Relaxed) {
        return;
    }
    let step = Arc::downgrade(&current_step());
    let mut waiting = WAITING.lock();
    waiting.retain(|other| other.config.identity.number != config.identity.number);
    if waiting.len() == MOST_WAITING {
        waiting.pop_front();
    }
    let config = config.clone();
    waiting.push_back(Waiting { step, config });
}

/// The warnings at the end of these steps, for the `configs` in force and those that were waiting.
pub(super) fn warnings(mut configs: Vec<Config>, ended: &[Arc<Step>]) -> Vec<Warning> {
    let is_off = mode() == Mode::Off || configs.iter().any(|config| config.is_off);
    WAITING.lock().retain(|waiting| {
        let has_ended = ended
            .iter()
            .any(|step| Arc::as_ptr(step) == waiting.step.as_ptr());
        if has_ended {
            configs.push(waiting.config.clone());
        }
        !has_ended
    });
    let mut warnings = Vec::new();
    if is_off {
        return warnings;
    }
    for config in configs {
        if config.identity.has_had_a_step.swap(true, Ordering::Relaxed) {
            continue;
        }
        let sites = Vec::from_iter(ended.iter().flat_map(|step| step.sites()));
        for rule in &config.rules {
            if !sites.iter().any(|site| rule.matches(site)) {
                warnings.push(Warning::of_process(
                    WarningKind::RuleUnused,
                    rule.advice(&sites),
                ));
            }
        }
    }
    warnings
}
