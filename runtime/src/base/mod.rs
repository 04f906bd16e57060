//! What every other folder needs: errors, the mode, locks, and what is known of each site.

pub(crate) mod error;
pub(crate) mod host;
pub(crate) mod lock;
pub(crate) mod mode;
pub(crate) mod poll_list;
pub(crate) mod site;
pub(crate) mod size;
pub(crate) mod trace;
pub(crate) mod work;
