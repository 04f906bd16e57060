//! One run of the command, from its arguments to its exit status.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, ensure};
use rayon::prelude::*;

use crate::args::Args;
use crate::change::{Change, Changes};
use crate::dependency::{Need, RUNTIME};
use crate::layout::{Layout, lay_out};
use crate::manifest::MANIFEST;
use crate::report::Reporter;
use crate::sources::{self, Rewritten, Source};
use crate::text::count;
use crate::{advice, dependency, files, flag_checks, tally, vcs, verify};

pub(crate) enum Status {
    Fine,
    /// `--check` found a file that would change.
    WorkFound,
}

pub(crate) fn run(args: &Args, reporter: &Reporter) -> Result<Status> {
    let job = args.job()?;
    flag_checks::check(&job.options.policy, args.policy_flags())?;
    let is_filter = args.paths.iter().any(|path| path == Path::new("-"));
    let mut sources = if is_filter {
        ensure!(args.paths.len() == 1, "`-` takes no other path beside it");
        vec![sources::from_standard_input(&job)?]
    } else {
        sources::from_files(files::named_files(args)?, &job)?
    };
    if args.wrap {
        sources::wrap_lines(&mut sources)?;
    } else if args.whole {
        sources::wrap_whole(&mut sources);
    }
    let rewritten = without_errors(&sources, reporter)?;
    if args.list || reporter.is_json() {
        reporter.findings(&rewritten, args);
    }
    tally::check_names(&job, &rewritten)?;
    let (verb, summary) = if args.undo {
        ("Removed", tally::earlier_edits(&rewritten))
    } else {
        advice::warn_of_layers_outside(&rewritten, args, reporter);
        let summary = tally::sites(&rewritten, args)?;
        advice::warn_of_gaps(&rewritten, args, reporter);
        ("Wrapped", summary)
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
    let changes = match is_filter {
        true => edits,
        false => with_dependencies(edits, &rewritten, args, reporter)?,
    };
    if changes.is_empty() {
        if !is_dry && !args.undo {
            // The runtime may have been added by hand, to a lock file that cannot take it.
            verify::apply(&[], &with_sites(&rewritten, args), args, reporter)?;
        }
        reporter.status("Fresh", &format!("{summary}; nothing to change"));
    } else if is_dry {
        for change in &changes {
            match args.diff {
                true => reporter.diff(change),
                false => reporter.change(change, false),
            }
        }
    } else {
        write(&changes, &sources, &rewritten, args, reporter)?;
        reporter.status(verb, &summary);
        if !args.undo {
            advice::next_steps(&rewritten, reporter);
        }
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

/// The `edits`, and what their packages need or no longer need.
fn with_dependencies(
    edits: Vec<Change>,
    rewritten: &[Rewritten<'_>],
    args: &Args,
    reporter: &Reporter,
) -> Result<Vec<Change>> {
    let mut packages = BTreeMap::new();
    for (source, outcome) in rewritten {
        if let Some(package) = source.package.as_deref()
            && (args.undo || outcome.site_count() > 0)
        {
            let entry = packages.entry(&package.root);
            let (_, files, need) = entry.or_insert((package, Vec::new(), Need::Nothing));
            files.push(source.path.as_path());
            *need = Need::of(&source.text, &outcome.text).max(*need);
        }
    }
    let mut changes = Changes(edits);
    if args.undo {
        let packages = packages.into_values().map(|(package, ..)| package);
        dependency::remove(&Vec::from_iter(packages), &mut changes)?;
    } else {
        for (package, files, need) in packages.into_values() {
            dependency::add(package, &files, need, args, &mut changes, reporter)?;
        }
    }
    // A run that is cut short leaves the runtime to any code that needs it.
    let Changes(mut changes) = changes;
    changes.sort_by_key(|change| change.path.ends_with(MANIFEST) == args.undo);
    Ok(changes)
}

/// The sources that have sites, or that had some before this run.
fn with_sites<'a>(rewritten: &[Rewritten<'a>], args: &Args) -> Vec<&'a Source> {
    let mut sources = Vec::new();
    for (source, outcome) in rewritten {
        if args.undo || outcome.site_count() > 0 || outcome.text != source.text {
            sources.push(*source);
        }
    }
    sources
}

fn write(
    changes: &[Change],
    sources: &[Source],
    rewritten: &[Rewritten<'_>],
    args: &Args,
    reporter: &Reporter,
) -> Result<()> {
    let records = vcs::check(changes, sources, args)?;
    let is_edited = |source: &&Source| changes.iter().any(|change| change.path == source.path);
    let edited: Vec<_> = sources.iter().filter(is_edited).collect();
    for change in changes.iter().filter(|_| !args.undo) {
        if let Some(source) = edited.iter().find(|source| source.path == change.path) {
            verify::warn_of_other_builds(source, &change.new, reporter);
        }
    }
    verify::apply(changes, &with_sites(rewritten, args), args, reporter)?;
    records.iter().for_each(vcs::Record::keep);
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
