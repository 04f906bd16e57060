//! Counts what a run found, and refuses a name or a line that led to nothing.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use tch_checkpoint_syntax::names::{fits, no_match};
use tch_checkpoint_syntax::source::{CandidateKind, Job, Names, Outcome};

use crate::args::Args;
use crate::candidates::{COMMAND, suggestions};
use crate::sources::Rewritten;
use crate::text::count;

pub(crate) fn check_names(job: &Job, rewritten: &[Rewritten<'_>]) -> Result<()> {
    let check = |what, wanted: &[String], of_file: fn(&Names) -> &BTreeSet<String>| {
        let files = rewritten.iter().map(|(_, outcome)| &outcome.names);
        let known = || files.clone().flat_map(of_file).map(String::as_str);
        match wanted
            .iter()
            .find(|name| !known().any(|one| fits(name, one)))
        {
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
    check(field, &job.options.modules, |all| &all.called_fields)?;
    check("called field", &job.options.tile_modules, |all| {
        &all.called_fields
    })
}

/// Says how many earlier edits were taken out.
pub(crate) fn earlier_edits(rewritten: &[Rewritten<'_>]) -> String {
    count(total(rewritten, |outcome| outcome.stripped), "earlier edit")
}

/// Says how many sites there are. None at all is an error, and so is a `FILE:LINE` without one.
pub(crate) fn sites(rewritten: &[Rewritten<'_>], args: &Args) -> Result<String> {
    for (source, outcome) in rewritten {
        if let Some(line) = outcome.lines_without_site.first() {
            let file = source.name.display();
            bail!(
                "there is no site at {file}:{line}; --wrap makes one of the loop or call that starts \
                 on a line, and --list shows where there are some"
            );
        }
    }
    let sites = total(rewritten, Outcome::site_count);
    let advice = || way_out(rewritten, args);
    match (sites, rewritten) {
        (0, []) => bail!(
            "there is no Rust file in what was named; name a `.rs` file, or a folder that has some"
        ),
        (0, [(only, _)]) => bail!("there is no site in {}; {}", only.name.display(), advice()),
        (0, files) => bail!("there is no site in {} files; {}", files.len(), advice()),
        _ => {}
    }
    let files = total(rewritten, |outcome| outcome.site_count().min(1));
    let summary = format!("{} in {}", count(sites, "site"), count(files, "file"));
    Ok(match total(rewritten, Outcome::attributed_site_count) {
        0 => summary,
        own => format!("{summary} ({own} by your own attribute, which the flags do not change)"),
    })
}

/// What to try where no layer is wrapped.
pub(crate) fn way_out(rewritten: &[Rewritten<'_>], args: &Args) -> String {
    let mut candidates = suggestions(rewritten, args, true);
    candidates.retain(|suggestion| !suggestion.is_for_tiles());
    let is_whole = |kind| {
        matches!(
            kind,
            CandidateKind::Method | CandidateKind::Function | CandidateKind::Model
        )
    };
    let has_model = candidates.iter().any(|one| is_whole(one.candidate.kind));
    let others = if args.list {
        "each candidate above has its own command"
    } else {
        "--list shows each candidate with its command"
    };
    match candidates.first() {
        _ if has_model && !args.whole => {
            format!("to make the model one region, add `--whole --peak auto`; {others}")
        }
        Some(first) => format!("try `{}`; {others}", first.what_to_do),
        None => format!(
            "`--list -v` shows why each loop was passed over; to checkpoint any call, run \
             `{COMMAND} FILE:LINE --wrap`, or write `tch_checkpoint::checkpoint(|| ...)` around it"
        ),
    }
}

fn total(rewritten: &[Rewritten<'_>], of_file: fn(&Outcome) -> usize) -> usize {
    rewritten.iter().map(|(_, outcome)| of_file(outcome)).sum()
}
