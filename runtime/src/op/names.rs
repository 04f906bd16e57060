//! Which operators the `keep` option names.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;
use tch_checkpoint_policy::{Keep, closest};

use super::{Operator, tables};

/// Every operator's name, and whether calls of it reach the tape.
static NAMES: Mutex<BTreeMap<&'static str, bool>> = Mutex::new(BTreeMap::new());

pub(super) fn remember(name: &str, reaches_tape: bool) -> &'static str {
    let mut names = NAMES.lock();
    let known = names.get_key_value(name).map(|(name, _)| *name);
    let name = known.unwrap_or_else(|| name.to_owned().leak());
    *names.entry(name).or_default() |= reaches_tape;
    name
}

/// Refuses a name that would match no call.
pub(crate) fn check_operator_names(wanted: &[String]) -> Result<(), String> {
    let names = NAMES.lock();
    for name in wanted {
        let parts = match name.as_str() {
            "linear" | "matmul" => Some("`mm`, `addmm` and `bmm`"),
            "conv1d" | "conv2d" | "conv3d" => Some("`convolution`"),
            _ => None,
        };
        match (names.get(name.as_str()), parts) {
            (Some(true), None) => {}
            (Some(_), parts) => {
                let parts = parts.unwrap_or("the operators that compute its result");
                return Err(format!(
                    "`keep` names `{name}`, which has no kernel of its own; name {parts} instead"
                ));
            }
            (None, _) => {
                let recorded = names.iter().filter(|(_, reaches_tape)| **reaches_tape);
                let candidates = recorded.map(|(name, _)| *name).chain(Keep::PRESET_NAMES);
                let advice = match closest(name, candidates) {
                    Some(near) => format!("did you mean `{near}`?"),
                    None => "write ATen's name for it, such as `addmm`".to_owned(),
                };
                return Err(format!(
                    "`keep` names `{name}`, which is not an operator; {advice}"
                ));
            }
        }
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Class {
    Matmul,
    Costly,
    Other,
}

impl Class {
    pub(super) fn of(name: &str) -> Self {
        match name {
            _ if tables::MATMULS.contains(&name) => Self::Matmul,
            _ if tables::COSTLY.contains(&name) => Self::Costly,
            _ => Self::Other,
        }
    }
}

/// Applies `keep` to the calls of one region, in order.
#[derive(Default)]
pub(crate) struct Keeper {
    matmuls: usize,
    pub(crate) matched: BTreeSet<&'static str>,
}

impl Keeper {
    pub(crate) fn keeps(&mut self, keep: &Keep, operator: &Operator) -> bool {
        let is_kept = match (keep, operator.class) {
            (Keep::All, _) => return true,
            (Keep::Matmul, Class::Matmul) => true,
            (Keep::AlternateMatmul, Class::Costly) => true,
            (Keep::AlternateMatmul, Class::Matmul) => {
                self.matmuls += 1;
                self.matmuls % 2 == 1
            }
            (Keep::Operators(names), _) => names.iter().any(|name| name == operator.name),
            _ => false,
        };
        if is_kept {
            self.matched.insert(operator.name);
        }
        is_kept
    }
}
