//! The names of all operators, against which the names in the `keep` option are checked.

use std::collections::BTreeMap;

use tch_checkpoint_policy::{Keep, closest};

use crate::base::lock::LeafLock;

/// Each operator's name, and whether calls of it reach a tape.
static NAMES: LeafLock<BTreeMap<&'static str, bool>> = LeafLock::new(BTreeMap::new());

/// Lists a name, and returns the one copy of it that all of the operator's overloads share.
pub(super) fn register(name: &str, reaches_tape: bool) -> &'static str {
    let mut names = NAMES.lock();
    let name = match names.get_key_value(name) {
        Some((known, _)) => *known,
        None => name.to_owned().leak(),
    };
    *names.entry(name).or_default() |= reaches_tape;
    name
}

/// Refuses a name that would match no call.
pub(crate) fn check_operator_names(wanted: &[String]) -> Result<(), String> {
    let names = NAMES.lock();
    for name in wanted {
        let Some(reaches_tape) = names.get(name.as_str()) else {
            return Err(unknown_name(name, &names));
        };
        let parts = match name.as_str() {
            "linear" | "matmul" => "`mm`, `addmm` and `bmm`",
            "conv1d" | "conv2d" | "conv3d" => "`convolution`",
            _ if *reaches_tape => continue,
            _ => "the operators that compute its result",
        };
        return Err(format!(
            "`keep` names `{name}`, which has no kernel of its own; name {parts} instead"
        ));
    }
    Ok(())
}

fn unknown_name(name: &str, names: &BTreeMap<&'static str, bool>) -> String {
    let recorded = names.iter().filter(|(_, reaches_tape)| **reaches_tape);
    let candidates = recorded.map(|(name, _)| *name).chain(Keep::PRESET_NAMES);
    let advice = match closest(name, candidates) {
        Some(near) => format!("did you mean `{near}`?"),
        None => "write ATen's name for it, such as `addmm`".to_owned(),
    };
    format!("`keep` names `{name}`, which is not an operator; {advice}")
}
