//! The policy that applies at a site: the source's options, under the configurations in force.

use std::cell::RefCell;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tch_checkpoint_bridge as bridge;
use tch_checkpoint_policy::Policy;

use super::config::{self, Stamp};
use super::place::{Options, Site};
use crate::base::error::{ConfigError, Error};
use crate::base::site::{SiteInfo, SiteKey};

/// A site's record, and its policy or the reason why that is not valid.
#[derive(Clone)]
pub(crate) struct Resolved {
    pub(crate) site: &'static SiteInfo,
    pub(crate) policy: bridge::Result<Arc<Policy>>,
}

struct Cached {
    stamp: Stamp,
    given: Option<Policy>,
    resolved: Option<Resolved>,
}

/// Resolves a site under the configurations in force, unless one of them switches checkpointing off.
/// A policy that is `given` replaces the options in the source.
pub(super) fn resolve(
    site: &Site,
    layer_type: Option<&'static str>,
    given: Option<&Policy>,
) -> Option<Resolved> {
    // The key is made of addresses, since hashing the texts would cost more than a small region does.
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
        if let Some(cached) = cache.borrow().get(&key)
            && cached.stamp == stamp
            && cached.given.as_ref() == given
        {
            return cached.resolved.clone();
        }
        let resolved = resolve_anew(site, layer_type, given);
        let cached = Cached {
            stamp,
            given: given.cloned(),
            resolved: resolved.clone(),
        };
        cache.borrow_mut().insert(key, cached);
        resolved
    });
    resolved.ok().flatten()
}

fn resolve_anew(
    site: &Site,
    layer_type: Option<&'static str>,
    given: Option<&Policy>,
) -> Option<Resolved> {
    let info = SiteInfo::of(SiteKey {
        location: *site.location,
        function: site.function,
        label: site.label,
        layer_type,
    });
    let configured = written_policy(site, given).and_then(|policy| config::apply(info, policy));
    let policy = match configured {
        Ok(None) => return None,
        Ok(Some(policy)) => Ok(Arc::new(policy)),
        Err(error) => Err(Error::other(error.to_string()).at(&info.place)),
    };
    Some(Resolved { site: info, policy })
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
