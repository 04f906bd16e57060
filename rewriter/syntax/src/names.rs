//! The names of fields, types and functions that a user gives to choose code.

use tch_checkpoint_policy::closest;

const MOST_LISTED: usize = 12;

/// Splits a list of field or type names at its commas.
pub fn parse_names(option: &str, text: &str) -> Result<Vec<String>, String> {
    let is_name =
        |name: &str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_');
    let names: Vec<_> = text.split(',').map(|name| name.trim().to_owned()).collect();
    if !names.iter().all(|name| is_name(name)) {
        let advice = "write plain names with commas between";
        return Err(format!("`{option}` cannot be `{text}`; {advice}"));
    }
    Ok(names)
}

/// Says that no `what` is called `name`, and lists the `known` names that come near.
pub fn no_match<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let mut known: Vec<_> = known.into_iter().collect();
    known.sort_unstable();
    known.dedup();
    let wanted = name.to_lowercase();
    let is_near = |candidate: &&str| {
        let candidate = candidate.to_lowercase();
        candidate.contains(&wanted)
            || (candidate.len() > 2 && wanted.contains(&candidate))
            || closest(&wanted, [candidate.as_str()]).is_some()
    };
    let near: Vec<_> = known.iter().copied().filter(is_near).collect();
    let advice = match (near.is_empty(), known.is_empty()) {
        (false, _) => format!("near misses: {}", list(&near)),
        (true, false) => format!("choose from {}", list(&known)),
        (true, true) => "there is none here".to_owned(),
    };
    format!("no {what} is named `{name}`; {advice}")
}

fn list(names: &[&str]) -> String {
    match names.split_at_checked(MOST_LISTED) {
        Some((listed, [_, ..])) => format!("`{}`, ...", listed.join("`, `")),
        _ => format!("`{}`", names.join("`, `")),
    }
}
