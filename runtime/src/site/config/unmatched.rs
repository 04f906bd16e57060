//! Finds the rules that matched no site in their configuration's first step.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::{Config, Rule, active};
use crate::base::mode::{Mode, mode};
use crate::base::site::SiteInfo;
use crate::engine::context;
use crate::storage::account::Ledger;

/// Forwards without backward may each have a configuration of their own.
const MOST_WAITING: usize = 16;

/// The configurations whose scope may have ended before their step does.
static WAITING: Mutex<VecDeque<(Weak<Ledger>, Config)>> = Mutex::new(VecDeque::new());

pub(super) fn check_at_end_of_step(config: &Config) {
    if config.rules.is_empty() || config.identity.has_had_a_step.load(Ordering::Relaxed) {
        return;
    }
    let waiting = &mut *WAITING.lock();
    waiting.retain(|(_, known)| known.identity.number != config.identity.number);
    if waiting.len() == MOST_WAITING {
        waiting.pop_front();
    }
    waiting.push_back((Arc::downgrade(&context::ledger()), config.clone()));
}

/// The warnings at the end of these steps, which had these sites.
pub(crate) fn unmatched_rules(
    own: &Arc<Ledger>,
    reached: &[Arc<Ledger>],
    sites: &[&SiteInfo],
) -> Vec<String> {
    let mut configs = Vec::from_iter(active::active());
    let is_off = mode() == Mode::Off || configs.iter().any(|config| config.is_off);
    WAITING.lock().retain(|(ledger, config)| {
        let has_ended = reached
            .iter()
            .chain([own])
            .any(|it| Arc::as_ptr(it) == ledger.as_ptr());
        if has_ended {
            configs.push(config.clone());
        }
        !has_ended
    });
    configs
        .retain(|config| !is_off && !config.identity.has_had_a_step.swap(true, Ordering::Relaxed));
    let rules = configs.iter().flat_map(|config| &config.rules);
    let is_unmatched = |rule: &&Rule| !sites.iter().any(|site| rule.matches(site));
    (rules.filter(is_unmatched).map(|rule| rule.advice(sites))).collect()
}
