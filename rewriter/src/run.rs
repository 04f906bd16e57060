//! One run of the command, from its arguments to its verdict.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Result, bail, ensure};
use rayon::prelude::*;
use tch_checkpoint_syntax::options::no_match;
use tch_checkpoint_syntax::source::{self, Job, Names, Outcome};

use crate::args::Args;
use crate::change::{self, Change};
use crate::report::{Reporter, count};
use crate::sources::{self, Source};
use crate::{dependency, layout, vcs, verify, workspace};

pub(crate) enum Verdict {
    Fine,
    /// `--check` found a file that would change.
    WorkFound,
}

/// A source that could be rewritten.
type Rewritten<'a> = (&'a Source, &'a Outcome);

pub(crate) fn run(args: &Args, reporter: &Reporter) -> Result<Verdict> {
    let job = args.job()?;
    let is_filter = args.paths.iter().any(|path| path == Path::new("-"));
    ensure!(
        !is_filter || args.paths.len() == 1,
        "`-` cannot be given with other paths"
    );
    let sources = match is_filter {
        true => vec![sources::from_standard_input(&job)?],
        false => sources::from_files(workspace::named_files(args)?, &job)?,
    };
    let rewritten = without_errors(&sources, reporter)?;
    if args.list || reporter.is_json() {
        for (source, outcome) in &rewritten {
            outcome
                .findings
                .iter()
                .for_each(|finding| reporter.finding(source, finding));
        }
    }
    check_names(&job, &rewritten)?;
    let summary = match args.undo {
        true => count(
            rewritten.iter().map(|(_, outcome)| outcome.stripped).sum(),
            "earlier edit",
        ),
        false => count_sites(&rewritten, args.list)?,
    };
    if args.list {
        reporter.status("Found", &summary);
        return Ok(Verdict::Fine);
    }

    let edits = source_changes(&rewritten, reporter);
    let is_dry = args.diff || args.check;
    if is_filter && !is_dry {
        reporter.text(edits.first().map_or(&sources[0].text, |change| &change.new))?;
        return Ok(Verdict::Fine);
    }
    // Manifests go first, so that a run which is cut short leaves code that builds.
    let mut changes = Vec::new();
    if !is_filter && !args.undo {
        changes = manifest_changes(&rewritten, args)?;
    }
    changes.extend(edits);
    if changes.is_empty() {
        reporter.status("Fresh", &format!("{summary}; nothing to change"));
        return Ok(Verdict::Fine);
    }
    if is_dry {
        for change in &changes {
            match args.diff {
                true => reporter.diff(change),
                false => reporter.change("Would change", change, false),
            }
        }
        return Ok(if args.check {
            Verdict::WorkFound
        } else {
            Verdict::Fine
        });
    }
    write(&changes, &sources, args, reporter)?;
    let verb = if args.undo { "Removed" } else { "Wrapped" };
    reporter.status(verb, &summary);
    Ok(Verdict::Fine)
}

fn without_errors<'a>(sources: &'a [Source], reporter: &Reporter) -> Result<Vec<Rewritten<'a>>> {
    let mut rewritten = Vec::new();
    for source in sources {
        match &source.outcome {
            Ok(outcome) => rewritten.push((source, outcome)),
            Err(diagnostics) => diagnostics
                .iter()
                .for_each(|one| reporter.diagnostic(source, one)),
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

/// Refuses a name among the options that matches nothing.
fn check_names(job: &Job, rewritten: &[Rewritten<'_>]) -> Result<()> {
    let check = |what, wanted: &[String], of_file: fn(&Names) -> &BTreeSet<String>| {
        let known = || {
            rewritten
                .iter()
                .flat_map(|(_, outcome)| of_file(&outcome.names))
        };
        match wanted
            .iter()
            .find(|name| !known().any(|known| known == *name))
        {
            Some(name) => bail!(no_match(what, name, known().map(String::as_str))),
            None => Ok(()),
        }
    };
    check("function", &job.functions, |names| &names.functions)?;
    check("type with a forward method", &job.types, |names| {
        &names.forward_types
    })?;
    check("called field", &job.options.modules, |names| {
        &names.called_fields
    })
}

fn sites(outcome: &Outcome) -> usize {
    let is_site = |verdict: &_| matches!(verdict, source::Verdict::Site { .. });
    outcome
        .findings
        .iter()
        .filter(|finding| is_site(&finding.verdict))
        .count()
}

/// Says how many sites there are; none at all is an error.
fn count_sites(rewritten: &[Rewritten<'_>], is_listing: bool) -> Result<String> {
    let advice = match is_listing {
        true => "--modules and --types choose other code",
        false => "--list shows why each loop was passed over",
    };
    for (source, outcome) in rewritten {
        if let Some(line) = source.lines.first().filter(|_| sites(outcome) == 0) {
            bail!(
                "there is no site at {}:{line}; {advice}",
                source.name.display()
            );
        }
    }
    let counts = rewritten
        .iter()
        .map(|(_, outcome)| sites(outcome))
        .filter(|sites| *sites > 0);
    let (total, files) = (counts.clone().sum(), counts.count());
    ensure!(
        total > 0,
        "there is no site in {}; {advice}",
        count(rewritten.len(), "file")
    );
    Ok(format!(
        "{} in {}",
        count(total, "site"),
        count(files, "file")
    ))
}

fn source_changes(rewritten: &[Rewritten<'_>], reporter: &Reporter) -> Vec<Change> {
    let change = |(source, outcome): &Rewritten<'_>| {
        let laid_out = layout::lay_out(source, outcome);
        if laid_out.is_unformatted {
            reporter.warning(&format!(
                "{} is left for you to format, since --undo could not take back what rustfmt does to it",
                source.name.display()
            ));
        }
        (laid_out.text != source.text).then(|| Change {
            name: source.name.clone(),
            path: source.path.clone(),
            old: source.text.clone(),
            new: laid_out.text,
        })
    };
    rewritten.par_iter().filter_map(change).collect()
}

fn manifest_changes(rewritten: &[Rewritten<'_>], args: &Args) -> Result<Vec<Change>> {
    let with_sites = rewritten.iter().filter(|(_, outcome)| sites(outcome) > 0);
    let packages = with_sites.filter_map(|(source, _)| source.package.as_deref());
    let packages: BTreeMap<_, _> = packages
        .map(|package| (package.manifest_path(), package))
        .collect();
    let here = std::env::current_dir()?;
    let mut changes = Vec::new();
    for (path, package) in packages {
        if let Some(new) = dependency::with_runtime(package, args.runtime.as_deref())? {
            changes.push(Change {
                name: path.strip_prefix(&here).unwrap_or(&path).to_owned(),
                path: path.canonicalize()?,
                old: package.manifest_text.clone(),
                new,
            });
        }
    }
    Ok(changes)
}

fn write(changes: &[Change], sources: &[Source], args: &Args, reporter: &Reporter) -> Result<()> {
    if !args.allow_no_vcs {
        vcs::check(changes, sources, args.allow_dirty)?;
    }
    let edited = sources
        .iter()
        .filter(|source| changes.iter().any(|change| change.path == source.path));
    if args.no_verify {
        change::apply(changes)?;
    } else {
        let in_packages = edited
            .clone()
            .filter_map(|source| Some((source.package.as_deref()?, &*source.path)));
        verify::apply_checked(changes, in_packages, &args.features, reporter)?;
    }
    for change in changes {
        reporter.change("Changed", change, true);
    }
    if let Some(alone) = edited
        .into_iter()
        .find(|source| source.package.is_none() && !args.undo)
    {
        reporter.warning(&format!(
            "{} is in no package, so the result is unchecked; the code needs the dependency {}",
            alone.name.display(),
            dependency::RUNTIME
        ));
    }
    Ok(())
}
