//! What the process remembers about each site, from one step to the next.

pub(crate) mod check;
mod names;

use std::collections::BTreeMap;
use std::panic::Location;
use std::sync::atomic::AtomicBool;

use self::check::CheckHistory;
use crate::base::lock::LeafLock;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct SiteId(usize);

/// A site, with one type of layer. It lives as long as the process.
pub(crate) struct SiteInfo {
    pub(crate) id: SiteId,
    /// The name that rules match, such as `Encoder::forward.layers`.
    pub(crate) name: String,
    /// The field that holds the layers, such as `layers`.
    pub(crate) label: &'static str,
    pub(crate) layer_type: Option<&'static str>,
    /// The file and the line.
    pub(crate) place: String,
    pub(crate) checks: CheckHistory,
    pub(crate) hints: Hints,
}

/// What earlier steps have shown about a site. A wrong hint costs time or memory, and nothing else.
#[derive(Default)]
pub(crate) struct Hints {
    /// The site has filled an `empty` tensor piece by piece, so such tensors are zeroed first.
    pub(crate) fills_in_pieces: AtomicBool,
    /// In the last step, none of the site's regions was most of what autograd saved. So its regions
    /// are not cut into segments unless an option asks for that.
    pub(crate) is_a_small_part: AtomicBool,
    /// In the last step, the site had as many regions as a stack has layers.
    pub(crate) is_a_stack: AtomicBool,
}

/// What tells one site from another, as the compiler gives it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SiteKey {
    pub(crate) location: Location<'static>,
    /// The type name of an item inside the function that has the site.
    pub(crate) function: &'static str,
    pub(crate) label: &'static str,
    pub(crate) layer_type: Option<&'static str>,
}

impl SiteInfo {
    /// The site's one record, which is made when it is first asked for.
    pub(crate) fn of(mut key: SiteKey) -> &'static Self {
        static SITES: LeafLock<BTreeMap<SiteKey, &'static SiteInfo>> =
            LeafLock::new(BTreeMap::new());
        key.layer_type = key.layer_type.map(names::type_name);
        let mut sites = SITES.lock();
        if let Some(known) = sites.get(&key) {
            return known;
        }
        let site = Box::leak(Box::new(Self {
            id: SiteId(sites.len()),
            name: names::site_name(key.function, key.label),
            label: key.label,
            layer_type: key.layer_type,
            place: format!("{}:{}", key.location.file(), key.location.line()),
            checks: CheckHistory::default(),
            hints: Hints::default(),
        }));
        sites.insert(key, site);
        site
    }
}
