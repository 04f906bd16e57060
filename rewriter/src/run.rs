//! One run of the command, from its arguments to its exit status.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, ensure};
use rayon::prelude::*;

use crate::args::Args;
use crate::change::{self, Change};
use crate::layout::{Layout, lay_out};
use crate::origin::RUNTIME;
use crate::report::{Reporter, count};
use crate::sources::{self, Rewritten, Source};
use crate::{dependency, files, tally, vcs, verify};

pub(crate) enum Status {
    Fine,
    /// `--check` found a file that would change.
    WorkFound,
}

pub(crate) fn run(args: &Args, reporter: &Reporter) -> Result<Status> {
    let job = args.job()?;
    let is_filter = args.paths.iter().any(|path| path == Path::new("-"));
    let sources = if is_filter {
        ensure!(args.paths.len() == 1, "`-` takes no other path beside it");
        vec![sources::from_standard_input(&job)?]
    } else {
        sources::from_files(files::named_files(args)?, &job)?
    };
    let rewritten = without_errors(&sources, reporter)?;
    if args.list || reporter.is_json() {
        for (source, outcome) in &rewritten {
            for finding in &outcome.findings {
                reporter.finding(source, finding);
            }
        }
    }
    tally::check_names(&job, &rewritten)?;
    let (verb, summary) = match args.undo {
        true => ("Removed", tally::earlier_edits(&rewritten)),
        false => ("Wrapped", tally::sites(&rewritten, args.list)?),
    };
    if args.list {
        reporter.status("Found", &summary);
        return Ok(Status::Fine);
    }

    let edits = source_changes(&rewritten, reporter);
    let is_dry = args.diff || args.check;
    if is_filter && !is_dry {
        reporter.text(edits.first().map_or(&sources[0].text, |change| &change.new))?;
        return Ok(Status::Fine);
    }
    // Manifests go first, so that a run which is cut short leaves code that builds.
    let mut changes = Vec::new();
    if !is_filter && !args.undo {
        changes = manifest_changes(&rewritten, args)?;
    }
    changes.extend(edits);
    if changes.is_empty() {
        reporter.status("Fresh", &format!("{summary}; nothing to change"));
    } else if is_dry {
        for change in &changes {
            match args.diff {
                true => reporter.diff(change),
                false => reporter.change(change, false),
            }
        }
    } else {
        write(&changes, &sources, args, reporter)?;
        reporter.status(verb, &summary);
    }
    let has_work = args.check && !changes.is_empty();
    Ok(if has_work {
        Status::WorkFound
    } else {
        Status::Fine
    })
}

fn without_errors<'a>(sources: &'a [Source], reporter: &Reporter) -> Result<Vec<Rewritten<'a>>> {
    let mut rewritten = Vec::new();
    for source in sources {
        match &source.outcome {
            Ok(outcome) => rewritten.push((source, outcome)),
            Err(diagnostics) => {
                for diagnostic in diagnostics {
                    reporter.diagnostic(source, diagnostic);
                }
            }
        }
    }
    let failed = sources.len() - rewritten.len();
    ensure!(
        failed == 0,
        "no file was changed, because of errors in {}",
        count(failed, "file")
    );
    Ok(rewritten)
}

fn source_changes(rewritten: &[Rewritten<'_>], reporter: &Reporter) -> Vec<Change> {
    let change = |(source, outcome): &Rewritten<'_>| {
        let new = match lay_out(source, &outcome.text) {
            Layout::Kept(text) => text,
            Layout::Unformatted(text) => {
                reporter.warning(&format!(
                    "{} is left for you to format, since --undo could not take back what rustfmt \
                     does to it",
                    source.name.display()
                ));
                text
            }
        };
        (new != source.text).then(|| Change {
            name: source.name.clone(),
            path: source.path.clone(),
            old: source.text.clone(),
            new,
        })
    };
    rewritten.par_iter().filter_map(change).collect()
}

fn manifest_changes(rewritten: &[Rewritten<'_>], args: &Args) -> Result<Vec<Change>> {
    let packages: BTreeMap<_, _> = rewritten
        .iter()
        .filter(|(_, outcome)| outcome.site_count() > 0)
        .filter_map(|(source, _)| source.package.as_deref())
        .map(|package| (package.manifest_path(), package))
        .collect();
    let mut changes = Vec::new();
    for (path, package) in packages {
        if let Some(new) = dependency::with_runtime(package, args.runtime.as_deref())? {
            changes.push(Change {
                name: files::shown(&path),
                path: path.canonicalize()?,
                old: package.manifest_text.clone(),
                new,
            });
        }
    }
    Ok(changes)
}

fn write(changes: &[Change], sources: &[Source], args: &Args, reporter: &Reporter) -> Result<()> {
    vcs::check(changes, sources, args)?;
    let is_edited = |source: &&Source| changes.iter().any(|change| change.path == source.path);
    let edited: Vec<_> = sources.iter().filter(is_edited).collect();
    if args.no_verify {
        change::apply(changes)?;
    } else {
        verify::apply_checked(changes, &edited, &args.cargo.features, reporter)?;
    }
    for change in changes {
        reporter.change(change, true);
    }
    if !args.undo
        && let Some(alone) = edited.iter().find(|source| source.package.is_none())
    {
        reporter.warning(&format!(
            "{} is in no package, so the result is unchecked; \
             the code needs the dependency {RUNTIME}",
            alone.name.display(),
        ));
    }
    Ok(())
}
