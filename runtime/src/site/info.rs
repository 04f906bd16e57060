//! What the process remembers about each site, and the policy that applies there.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tch_checkpoint_bridge as bridge;
use tch_checkpoint_policy::Policy;

use super::{Site, names};
use crate::config::{self, ConfigError};
use crate::fault::Fault;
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
}

impl SiteInfo {
    fn of(site: &Site, layer_type: Option<&'static str>) -> &'static Self {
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

type Resolved = (&'static SiteInfo, bridge::Result<Arc<Policy>>);

struct Cached {
    stamp: config::Stamp,
    given: Option<Policy>,
    resolved: Option<Resolved>,
}

/// The site and its policy under the current configuration, unless that switches checkpointing off.
pub(super) fn resolve(
    site: &Site,
    layer_type: Option<&'static str>,
    given: Option<&Policy>,
) -> Option<Resolved> {
    // Keyed by address, since hashing the texts would cost more than a small layer's region.
    thread_local!(static CACHE: RefCell<FxHashMap<[usize; 6], Cached>> = RefCell::default());
    let key = [
        std::ptr::from_ref(site.location).addr(),
        site.function.as_ptr().addr(),
        site.label.as_ptr().addr(),
        site.options.as_ptr().addr(),
        site.inherited.as_ptr().addr(),
        layer_type.map_or(0, |name| name.as_ptr().addr()),
    ];
    let stamp = config::stamp();
    let resolved = CACHE.try_with(|cache| {
        let mut cache = cache.borrow_mut();
        let is_fresh = |cached: &&Cached| cached.stamp == stamp && cached.given.as_ref() == given;
        if let Some(cached) = cache.get(&key).filter(is_fresh) {
            return cached.resolved.clone();
        }
        let info = SiteInfo::of(site, layer_type);
        let policy = written_policy(site, given).and_then(|policy| config::apply(info, policy));
        let refuse = |error: ConfigError| Fault::Refused(error.to_string()).at(info);
        let resolved = policy
            .transpose()
            .map(|policy| (info, policy.map(Arc::new).map_err(refuse)));
        cache.insert(
            key,
            Cached {
                stamp,
                given: given.cloned(),
                resolved: resolved.clone(),
            },
        );
        resolved
    });
    resolved.ok().flatten()
}

/// The policy that the source code asks for.
fn written_policy(site: &Site, given: Option<&Policy>) -> Result<Policy, ConfigError> {
    let origin = "the site's options";
    let parse = |options: super::Options| {
        Policy::parse(options.iter().copied()).map_err(|error| ConfigError::new(origin, error))
    };
    let policy = match given {
        Some(policy) => policy.clone(),
        None => parse(site.inherited)?.overridden_by(&parse(site.options)?),
    };
    config::check_policy(origin, &policy)?;
    Ok(policy)
}
