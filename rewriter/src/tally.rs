//! Counts what a run found, and refuses a name or a line that led to nothing.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use tch_checkpoint_syntax::names::no_match;
use tch_checkpoint_syntax::source::{Job, Names, Outcome};

use crate::report::count;
use crate::sources::Rewritten;

pub(crate) fn check_names(job: &Job, rewritten: &[Rewritten<'_>]) -> Result<()> {
    let check = |what, wanted: &[String], of_file: fn(&Names) -> &BTreeSet<String>| {
        let files = rewritten.iter().map(|(_, outcome)| &outcome.names);
        let known = || files.clone().flat_map(of_file).map(String::as_str);
        match wanted.iter().find(|name| !known().any(|one| one == *name)) {
            Some(name) => bail!(no_match(what, name, known())),
            None => Ok(()),
        }
    };
    // Nothing is wrapped inside a whole method.
    let field = match job.types.is_empty() {
        true => "called field",
        false => "called field outside --types",
    };
    check("function", &job.functions, |all| &all.functions)?;
    check("type with a forward method", &job.types, |all| {
        &all.forward_types
    })?;
    check(field, &job.options.modules, |all| &all.called_fields)
}

/// Says how many earlier edits were taken out.
pub(crate) fn earlier_edits(rewritten: &[Rewritten<'_>]) -> String {
    count(total(rewritten, |outcome| outcome.stripped), "earlier edit")
}

/// Says how many sites there are. None at all is an error, and so is a `FILE:LINE` without one.
pub(crate) fn sites(rewritten: &[Rewritten<'_>], is_listing: bool) -> Result<String> {
    let advice = match is_listing {
        true => "--modules and --types choose other code",
        false => "--list shows why each loop was passed over",
    };
    for (source, outcome) in rewritten {
        if let Some(line) = outcome.lines_without_site.first() {
            let file = source.name.display();
            bail!("there is no site at {file}:{line}; {advice}");
        }
    }
    let sites = total(rewritten, Outcome::site_count);
    match (sites, rewritten) {
        (0, []) => bail!("there is no Rust file in what was named"),
        (0, [(only, _)]) => bail!("there is no site in {}; {advice}", only.name.display()),
        (0, files) => bail!("there is no site in {} files; {advice}", files.len()),
        _ => {}
    }
    let files = total(rewritten, |outcome| outcome.site_count().min(1));
    let summary = format!("{} in {}", count(sites, "site"), count(files, "file"));
    Ok(match total(rewritten, Outcome::attributed_site_count) {
        0 => summary,
        own => format!("{summary} ({own} by your own attribute, which the flags do not change)"),
    })
}

fn total(rewritten: &[Rewritten<'_>], of_file: fn(&Outcome) -> usize) -> usize {
    rewritten.iter().map(|(_, outcome)| of_file(outcome)).sum()
}
