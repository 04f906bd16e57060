//! What the process remembers about each site.

use std::collections::BTreeMap;
use std::panic::Location;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use parking_lot::Mutex;

use super::{Site, names};
use crate::tape::Check;

/// A site, with one type of layer.
pub(crate) struct SiteInfo {
    pub(crate) number: u64,
    pub(crate) name: String,
    pub(crate) label: &'static str,
    pub(crate) layer_type: Option<&'static str>,
    /// Its file and line.
    pub(crate) place: String,
    has_passed_a_step: AtomicBool,
    regions: AtomicUsize,
    /// How many values its last tape had, which the next one makes room for.
    pub(crate) tape_length: AtomicUsize,
}

impl SiteInfo {
    pub(super) fn of(site: &Site, layer_type: Option<&'static str>) -> &'static Self {
        type Key = (
            Location<'static>,
            &'static str,
            &'static str,
            Option<&'static str>,
        );
        static SITES: Mutex<BTreeMap<Key, &'static SiteInfo>> = Mutex::new(BTreeMap::new());
        let layer_type = layer_type.map(names::type_name);
        let mut sites = SITES.lock();
        let number = sites.len() as u64;
        sites
            .entry((*site.location, site.function, site.label, layer_type))
            .or_insert_with(|| {
                Box::leak(Box::new(Self {
                    number,
                    name: names::site_name(site.function, site.label),
                    label: site.label,
                    layer_type,
                    place: format!("{}:{}", site.location.file(), site.location.line()),
                    has_passed_a_step: AtomicBool::new(false),
                    regions: AtomicUsize::new(0),
                    tape_length: AtomicUsize::new(0),
                }))
            })
    }

    pub(crate) fn next_check(&self) -> Check {
        match self.has_passed_a_step.load(Ordering::Relaxed) {
            true => Check::routine(self.regions.fetch_add(1, Ordering::Relaxed) + 1),
            false => Check::Everything,
        }
    }

    pub(crate) fn note_passed_step(&self) {
        self.has_passed_a_step.store(true, Ordering::Relaxed);
    }
}
