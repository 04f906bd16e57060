//! Refuses policy flags that parse but are almost certainly mistakes, such as a misspelled
//! operator in `--keep`. Without these checks, the mistake would show only in training.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use tch_checkpoint_policy::{Keep, Policy, PolicyOption, closest};

/// The ATen operators that can reach a tape. A test compares this list and the next with libtorch.
const RECORDED: &str = include_str!("recorded.txt");
/// The ATen operators that never reach a tape in training.
const UNRECORDED: &str = include_str!("unrecorded.txt");

/// Fails on the first mistake in `policy`. `written` has each flag's value as the user wrote it.
pub(crate) fn check(policy: &Policy, written: &[(PolicyOption, String)]) -> Result<()> {
    if let (Some(first), Some(every)) = (policy.first, policy.every) {
        ensure!(
            first >= every,
            "--first {first} with --every {every} checkpoints no layer, as --every starts at layer \
             {every}; raise --first to {every}, or leave one of them out"
        );
    }
    for (option, text) in written {
        if *option == PolicyOption::Keep && matches!(policy.keep, Some(Keep::Operators(_))) {
            for name in text.split(',') {
                check_operator(&name.trim().to_ascii_lowercase())?;
            }
        }
    }
    Ok(())
}

fn check_operator(written: &str) -> Result<()> {
    let name = written.strip_suffix(".default").unwrap_or(written);
    let unrecorded = BTreeSet::from_iter(UNRECORDED.split_whitespace());
    let recorded = || {
        RECORDED
            .split_whitespace()
            .filter(|name| !unrecorded.contains(name))
    };
    // A name with a namespace or an overload is not checked, since the user's libtorch may have
    // operators that the lists do not.
    if name.contains([':', '.']) || recorded().any(|known| known == name) {
        return Ok(());
    }
    let on_trust = format!("If your libtorch differs, write `aten::{name}`");
    if Keep::PRESET_NAMES.contains(&name) {
        bail!("--keep takes `{name}` alone, and not in a list; name operators such as `mm,addmm`");
    }
    if unrecorded.contains(name) {
        let inner = format!("_{name}");
        let advice = match name {
            "linear" => "name `mm`, `addmm` and `bmm` instead".to_owned(),
            "conv1d" | "conv2d" | "conv3d" => "did you mean `convolution`?".to_owned(),
            _ if recorded().any(|known| known == inner) => format!("did you mean `{inner}`?"),
            _ => "TCH_CHECKPOINT=report lists those that a site replays".to_owned(),
        };
        bail!("--keep names `{name}`, which has no kernel of its own; {advice}\n{on_trust}");
    }
    let advice = match closest(name, recorded().chain(Keep::PRESET_NAMES)) {
        Some(near) => format!("did you mean `{near}`?"),
        None if closest(name, ["attention"]).is_some() => {
            "`--keep alternate_matmul` keeps attention's kernels, whatever the device calls them"
                .to_owned()
        }
        None => "TCH_CHECKPOINT=report lists those that a site replays".to_owned(),
    };
    bail!("--keep names `{name}`, which is not an operator; {advice}\n{on_trust}")
}
