//! What every layer needs: errors, the mode, a site's identity, and what each operator does.

pub(crate) mod error;
pub(crate) mod host;
pub(crate) mod mode;
mod names;
pub(crate) mod operator;
pub(crate) mod precision;
pub(crate) mod site;
pub(crate) mod waiting;
pub(crate) mod work;
