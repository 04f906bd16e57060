//! The policy that applies at a site: the source's options, under the configurations in force.

use std::cell::RefCell;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tch_checkpoint_bridge as bridge;
use tch_checkpoint_policy::Policy;

use super::{Options, Site};
use crate::api::config;
use crate::base::error::{ConfigError, Error};
use crate::base::site::SiteInfo;

pub(crate) type Resolved = (&'static SiteInfo, bridge::Result<Arc<Policy>>);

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
        let info = SiteInfo::of(site.location, site.function, site.label, layer_type);
        let policy = written_policy(site, given).and_then(|policy| config::apply(info, policy));
        let refuse = |error: ConfigError| Error::Refused(error.to_string()).at(&info.place);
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
    let parse = |options: Options| {
        Policy::parse(options.iter().copied()).map_err(|error| ConfigError::new(origin, error))
    };
    let policy = match given {
        Some(policy) => policy.clone(),
        None => parse(site.inherited)?.overridden_by(&parse(site.options)?),
    };
    config::check_policy(origin, &policy)?;
    Ok(policy)
}
