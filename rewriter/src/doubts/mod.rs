//! Policy flags that parse, but are not what anyone means. Training would show that much later.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use tch_checkpoint_policy::{Keep, Policy, PolicyOption, closest};

/// ATen's operators that can reach a tape, and those that never do in training.
/// A test holds both against libtorch.
const RECORDED: &str = include_str!("recorded.txt");
const UNRECORDED: &str = include_str!("unrecorded.txt");

/// A smaller number with no unit was not meant as bytes.
const LEAST_BARE_BYTES: u64 = 1024;

/// Refuses a mistake, and gives a warning for each thing that may be one.
pub(crate) fn check(policy: &Policy, written: &[(PolicyOption, String)]) -> Result<Vec<String>> {
    if let (Some(first), Some(every)) = (policy.first, policy.every) {
        ensure!(
            first >= every,
            "--first {first} with --every {every} checkpoints no layer, as --every starts at layer \
             {every}; raise --first to {every}, or leave one of them out"
        );
    }
    let mut warnings = Vec::new();
    for (option, text) in written {
        match option {
            PolicyOption::Budget | PolicyOption::Peak => check_size(*option, text.trim())?,
            PolicyOption::Keep if matches!(policy.keep, Some(Keep::Operators(_))) => {
                for name in text.split(',') {
                    warnings.extend(check_operator(name.trim())?);
                }
            }
            _ => {}
        }
    }
    Ok(warnings)
}

fn check_size(option: PolicyOption, text: &str) -> Result<()> {
    let Some(number) = (text.parse::<f64>().ok()).filter(|it| *it < LEAST_BARE_BYTES as f64) else {
        return Ok(());
    };
    let share = match option == PolicyOption::Budget && number <= 100.0 {
        true => format!(" or {text}%"),
        false => String::new(),
    };
    bail!("--{option} {text} is {text} bytes; did you mean {text}GiB{share}?")
}

fn check_operator(written: &str) -> Result<Option<String>> {
    let name = written.strip_suffix(".default").unwrap_or(written);
    let unrecorded = BTreeSet::from_iter(UNRECORDED.split_whitespace());
    let recorded = || (RECORDED.split_whitespace()).filter(|name| !unrecorded.contains(name));
    // With its namespace, a name is taken on trust.
    if name.contains([':', '.']) || recorded().any(|known| known == name) {
        return Ok(None);
    }
    let near = closest(name, recorded().chain(Keep::PRESET_NAMES));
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
    if let Some(near) = near {
        bail!(
            "--keep names `{name}`, which is not an operator; did you mean `{near}`?\n{on_trust}"
        );
    }
    Ok(Some(format!(
        "--keep names `{name}`, which this tool does not know; training will refuse it unless your \
         libtorch has it"
    )))
}
