//! The names of fields, types and functions that a user gives to choose code.

use tch_checkpoint_policy::closest;
use wildmatch::WildMatch;

const MOST_LISTED: usize = 12;

/// Whether `name` fits `pattern`, in which `*` stands for any text and `?` for one character.
pub fn fits(pattern: &str, name: &str) -> bool {
    !name.is_empty() && WildMatch::new(pattern).matches(name)
}

pub(crate) fn fits_any(patterns: &[String], name: &str) -> bool {
    patterns.iter().any(|pattern| fits(pattern, name))
}

/// Splits a list of field or type names at its commas.
pub fn parse_names(option: &str, text: &str) -> Result<Vec<String>, String> {
    let is_name = |name: &str| {
        !name.is_empty()
            && name
                .chars()
                .all(|c| c.is_alphanumeric() || "_*?".contains(c))
    };
    let names: Vec<_> = text.split(',').map(|name| name.trim().to_owned()).collect();
    if !names.iter().all(|name| is_name(name)) {
        let advice = "write names with commas between, and `*` for any text";
        return Err(format!("`{option}` cannot be `{text}`; {advice}"));
    }
    Ok(names)
}

/// Says that no `what` is called `name`, and lists the `known` names that come near.
pub fn no_match<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let mut known: Vec<_> = known.into_iter().collect();
    known.sort_unstable();
    known.dedup();
    let wanted = name.trim_matches('*').to_lowercase();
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
        (true, true) => "there is none here, so leave it out or choose other code".to_owned(),
    };
    format!("no {what} is named `{name}`; {advice}")
}

fn list(names: &[&str]) -> String {
    match names.split_at_checked(MOST_LISTED) {
        Some((listed, [_, ..])) => format!("`{}`, ...", listed.join("`, `")),
        _ => format!("`{}`", names.join("`, `")),
    }
}
