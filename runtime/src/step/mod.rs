//! A training step: the regions that a thread runs between two backward passes.

mod account;
mod savings;

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::Mutex;

pub(crate) use self::account::Account;
use self::savings::Savings;
use crate::Mode;
use crate::budget::Ledger;
use crate::config::{self, Config};
use crate::fault::warn;
use crate::mode::switches;
use crate::offload::Offloads;
use crate::report::{Report, SiteReport};
use crate::site::SiteInfo;

pub(crate) struct Step {
    pub(crate) id: u64,
    pub(crate) offloads: Offloads,
    has_ended: AtomicBool,
    figures: Mutex<Figures>,
}

#[derive(Default)]
struct Figures {
    sites: Vec<(&'static SiteInfo, SiteReport)>,
    savings: Savings,
    warnings: Vec<String>,
    /// The configurations whose rules are to be checked at the end.
    configs: Vec<Config>,
    /// Regions with equal budgets share one.
    ledgers: Vec<Arc<Ledger>>,
}

thread_local! {
    static CURRENT: RefCell<Option<Arc<Step>>> = const { RefCell::new(None) };
    static LAST: RefCell<Option<Arc<Step>>> = const { RefCell::new(None) };
}

/// The figures of the step that this thread's last backward ended.
///
/// The report is empty before the first backward, and if that step checkpointed nothing.
pub fn last_step() -> Report {
    LAST.with_borrow(|step| step.as_ref().map(|step| step.report()).unwrap_or_default())
}

pub(crate) fn current() -> Arc<Step> {
    let current = CURRENT.try_with(|current| {
        let mut current = current.borrow_mut();
        // Backward may have run on another thread.
        current.take_if(|step| step.has_ended.load(Ordering::Relaxed));
        current.get_or_insert_with(Step::new).clone()
    });
    current.unwrap_or_else(|_| Step::new())
}

/// Ends this thread's step, and the steps whose tapes a backward pass has `reached`.
pub(crate) fn end(reached: Vec<Arc<Step>>, succeeded: bool) {
    let own = current();
    config::active().for_each(|config| own.check_at_end(config));
    for step in reached.iter().chain([&own]) {
        step.end(succeeded);
    }
    let last = reached
        .into_iter()
        .max_by_key(|step| step.id)
        .unwrap_or(own);
    if succeeded && switches().is_ok_and(|switches| switches.report) {
        print_now_and_then(&last);
    }
    LAST.try_with(|slot| slot.replace(Some(last))).ok();
}

/// After steps 1, 2, 4, 8 and so on, so that a long run's log stays short.
fn print_now_and_then(step: &Step) {
    static STEPS: AtomicU64 = AtomicU64::new(1);
    let number = STEPS.fetch_add(1, Ordering::Relaxed);
    if number.is_power_of_two() {
        warn(&format!("step {number}\n{}", step.report()));
    }
}

impl Step {
    fn new() -> Arc<Self> {
        static COUNT: AtomicU64 = AtomicU64::new(1);
        Arc::new(Self {
            id: COUNT.fetch_add(1, Ordering::Relaxed),
            offloads: Offloads::default(),
            has_ended: AtomicBool::new(false),
            figures: Mutex::default(),
        })
    }

    /// Counts one call at a site, and returns how many came before it in this step.
    pub(crate) fn enter(self: Arc<Self>, site: &'static SiteInfo) -> (Account, usize) {
        let (row, calls) = self.figures.lock().count_call(site);
        let step = self;
        (Account { step, site, row }, calls)
    }

    /// Has the configuration's unmatched rules reported when the step ends.
    pub(crate) fn check_at_end(&self, config: Config) {
        if !config.awaits_first_step() {
            return;
        }
        let configs = &mut self.figures.lock().configs;
        if configs.iter().all(|known| !known.is(&config)) {
            configs.push(config);
        }
    }

    /// Prints a warning, once in a step, and adds it to the report.
    pub(crate) fn warn(&self, warning: String) {
        if self.note(warning.clone()) {
            warn(&warning);
        }
    }

    /// Adds a warning to the report, and says whether it is new there.
    pub(crate) fn note(&self, warning: String) -> bool {
        let warnings = &mut self.figures.lock().warnings;
        let is_new = !warnings.contains(&warning);
        warnings.extend(is_new.then_some(warning));
        is_new
    }

    pub(crate) fn update_row(&self, row: usize, change: impl FnOnce(&mut SiteReport)) {
        change(&mut self.figures.lock().sites[row].1);
    }

    fn end(&self, succeeded: bool) {
        if self.has_ended.swap(true, Ordering::Relaxed) {
            return;
        }
        let mut figures = self.figures.lock();
        let sites: Vec<_> = figures.sites.iter().map(|(site, _)| *site).collect();
        let configs = std::mem::take(&mut figures.configs);
        drop(figures);
        if succeeded {
            sites.iter().for_each(|site| site.note_passed_step());
        }
        let is_off = crate::mode() == Mode::Off || config::active().any(|config| config.is_off());
        for config in configs
            .iter()
            .filter(|config| !is_off && config.take_first_step())
        {
            config
                .unmatched_rules(&sites)
                .for_each(|warning| self.warn(warning));
        }
    }

    fn report(&self) -> Report {
        let figures = self.figures.lock();
        let sites = figures.sites.iter().map(|(_, site)| site.clone());
        let (sites, warnings) = (sites.collect(), figures.warnings.clone());
        // A ledger takes this lock while it holds its own.
        let ledgers = figures.ledgers.clone();
        drop(figures);
        let planning_time = ledgers.iter().map(|ledger| ledger.planning_time()).sum();
        Report::new(sites, planning_time, warnings)
    }
}

impl Figures {
    /// Returns the site's row, and how many calls it had before this one.
    fn count_call(&mut self, site: &'static SiteInfo) -> (usize, usize) {
        let mut rows = self.sites.iter();
        let row = rows.position(|(known, _)| known.number == site.number);
        let row = row.unwrap_or_else(|| {
            self.sites.push((site, SiteReport::new(site)));
            self.sites.len() - 1
        });
        let calls = &mut self.sites[row].1.calls;
        *calls += 1;
        (row, *calls - 1)
    }
}
