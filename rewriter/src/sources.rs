//! Reads the named files, and has each rewritten in memory.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rayon::prelude::*;
use tch_checkpoint_syntax::source::{
    self, Diagnostic, Job, LeftOutside, MAX_BYTES, Models, Outcome, Reason, WholePlan,
};

use crate::files::{Named, files_in, shown};
use crate::package::{MANIFEST, Package};

const STANDARD_INPUT: &str = "<stdin>";

/// One file, and what the job makes of it.
pub(crate) struct Source {
    /// As it is shown to the user.
    pub(crate) name: PathBuf,
    /// With symbolic links resolved; for standard input, a name in the current folder.
    pub(crate) path: PathBuf,
    /// The job as it applies to this file.
    job: Job,
    pub(crate) package: Option<Arc<Package>>,
    pub(crate) text: String,
    pub(crate) outcome: Result<Outcome, Vec<Diagnostic>>,
    /// The layers that `--whole` does not reach.
    pub(crate) left_outside: Vec<LeftOutside>,
}

impl Source {
    /// What names it on the command line.
    pub(crate) fn argument(&self) -> String {
        match self.name.to_string_lossy() {
            name if name == STANDARD_INPUT => "-".to_owned(),
            name if name.starts_with('-') => format!("./{name}"),
            name => name.into_owned(),
        }
    }

    /// Whether it was named as `FILE:LINE`.
    pub(crate) fn has_lines(&self) -> bool {
        !self.job.lines.is_empty()
    }

    /// Whether `--function` leaves in the function `Type::name`.
    pub(crate) fn takes_function(&self, full_name: &str) -> bool {
        let name = full_name.rsplit("::").next().unwrap_or(full_name);
        let named = &self.job.functions;
        named.is_empty() || named.iter().any(|one| one == name || one == full_name)
    }

    fn redo(&mut self, change: impl FnOnce(&mut Job)) {
        change(&mut self.job);
        self.outcome = source::rewrite(&self.text, &self.job);
    }
}

/// Marks the statement at each `FILE:LINE`.
pub(crate) fn wrap_lines(sources: &mut [Source]) -> Result<()> {
    for source in sources {
        let name = source.name.display();
        ensure!(
            source.has_lines(),
            "--wrap needs the line of a statement, as in `{name}:12`; --list shows candidates"
        );
        source.redo(|job| job.marked_lines = job.lines.clone());
    }
    Ok(())
}

/// Wraps the outermost code on the way from the loss to the layers, or the functions that are named.
pub(crate) fn wrap_whole(sources: &mut [Source]) {
    let outcomes: Option<Vec<_>> = sources
        .iter()
        .map(|one| one.outcome.as_ref().ok())
        .collect();
    // An error in any file stops the run.
    let Some(outcomes) = outcomes else {
        return;
    };
    let models = Models::new(outcomes.iter().map(|outcome| &outcome.outline));
    let mut plans = models.whole_plans(sources.len());
    for (file, source) in sources.iter().enumerate() {
        if !source.job.functions.is_empty() || source.has_lines() {
            plans[file] = WholePlan {
                functions: models.possible_regions(file),
                ..WholePlan::default()
            };
        }
    }
    sources
        .par_iter_mut()
        .zip(plans)
        .for_each(|(source, plan)| {
            source.left_outside = plan.left_outside;
            source.redo(|job| {
                job.whole_functions = Some(plan.functions);
                job.marked_statements = plan.statements;
            });
        });
}

/// The functions and types of all the files, each of which is known by its index.
pub(crate) fn models<'a>(rewritten: &[Rewritten<'a>]) -> Models<'a> {
    Models::new(rewritten.iter().map(|(_, outcome)| &outcome.outline))
}

/// A source that had no error.
pub(crate) type Rewritten<'a> = (&'a Source, &'a Outcome);

pub(crate) fn from_standard_input(job: &Job) -> Result<Source> {
    let text = read(std::io::stdin().lock()).context("cannot read standard input")?;
    let folder = std::env::current_dir()?;
    Ok(Source {
        name: STANDARD_INPUT.into(),
        path: folder.join(STANDARD_INPUT),
        job: job.clone(),
        package: Package::around(&folder).ok().flatten().map(Arc::new),
        outcome: source::rewrite(&text, job),
        text,
        left_outside: Vec::new(),
    })
}

/// Reads `named`, and the modules that are to be followed from them, in the order of their paths.
pub(crate) fn from_files(named: Vec<Named>, job: &Job) -> Result<Vec<Source>> {
    let mut surroundings = Surroundings::default();
    let mut sources = BTreeMap::new();
    let mut known_as_tests = BTreeSet::new();
    let mut wave = merge(named)?;
    while !wave.is_empty() {
        let mut tasks = Vec::new();
        for (path, named) in wave {
            tasks.push(surroundings.task(path, named, job)?);
        }
        let done: Result<Vec<_>> = tasks.into_par_iter().map(Task::run).collect();
        let mut modules = Vec::new();
        for (named, source) in done? {
            let declared = source.outcome.iter().flat_map(|outcome| &outcome.modules);
            let wanted =
                declared.filter(|module| named.follows_modules || named.is_test || module.is_test);
            modules.extend(wanted.filter_map(|module| named.module(module)));
            known_as_tests.extend(named.is_test.then(|| source.path.clone()));
            sources.insert(source.path.clone(), source);
        }
        // A file that was found in a folder may turn out to be a test module, and is read again.
        wave = merge(modules)?;
        wave.retain(|path, named| match sources.get(path) {
            None => named.follows_modules,
            Some(source) => {
                !named.follows_modules
                    && source.job.lines.is_empty()
                    && !known_as_tests.contains(path)
            }
        });
    }
    Ok(sources.into_values().collect())
}

/// Makes one of the names for each file.
fn merge(files: Vec<Named>) -> Result<BTreeMap<PathBuf, Named>> {
    let mut merged = BTreeMap::new();
    for file in files {
        let context = || format!("cannot read {}", file.path.display());
        match merged.entry(file.path.canonicalize().with_context(context)?) {
            Entry::Vacant(entry) => _ = entry.insert(file),
            Entry::Occupied(entry) => {
                let first = entry.into_mut();
                first.is_test &= file.is_test;
                match first.lines.is_empty() || file.lines.is_empty() {
                    true => first.lines.clear(),
                    false => first.lines.extend(file.lines),
                }
            }
        }
    }
    Ok(merged)
}

struct Task {
    path: PathBuf,
    named: Named,
    package: Option<Arc<Package>>,
    job: Job,
}

impl Task {
    fn run(self) -> Result<(Named, Source)> {
        let name = shown(&self.named.path);
        let text = File::open(&self.path).map_err(Into::into).and_then(read);
        let text = text.with_context(|| format!("cannot read {}", name.display()))?;
        let source = Source {
            name,
            path: self.path,
            package: self.package,
            outcome: source::rewrite(&text, &self.job),
            job: self.job,
            text,
            left_outside: Vec::new(),
        };
        Ok((self.named, source))
    }
}

/// What files have in common, looked up once.
#[derive(Default)]
struct Surroundings {
    packages: BTreeMap<PathBuf, Option<Arc<Package>>>,
    attributed_types: BTreeMap<PathBuf, BTreeSet<String>>,
    is_foreign: BTreeMap<PathBuf, bool>,
}

impl Surroundings {
    fn task(&mut self, path: PathBuf, named: Named, job: &Job) -> Result<Task> {
        let package = self.package(path.parent().unwrap_or(&path))?;
        let is_foreign = package.as_ref().is_some_and(|package| {
            let known = self.is_foreign.entry(package.root.clone());
            *known.or_insert_with(|| package.has_other_framework || has_own_tensor(package))
        });
        let in_test = named.is_test.then_some(Reason::TestCode);
        let mut job = Job {
            lines: named.lines.clone(),
            exclusion: in_test.or(is_foreign.then_some(Reason::Foreign)),
            ..job.clone()
        };
        if let Some(package) = &package
            && let Some(folder) = package.top_folder(&path)
        {
            let entry = self.attributed_types.entry(package.root.join(folder));
            let types = entry.or_insert_with_key(|folder| attributed_types_in(folder));
            job.attributed_types.clone_from(types);
        }
        Ok(Task {
            path,
            named,
            package,
            job,
        })
    }

    fn package(&mut self, folder: &Path) -> Result<Option<Arc<Package>>> {
        if let Some(known) = self.packages.get(folder) {
            return Ok(known.clone());
        }
        let package = match folder.parent() {
            Some(parent) if !folder.join(MANIFEST).exists() => self.package(parent)?,
            _ => Package::around(folder)?.map(Arc::new),
        };
        self.packages.insert(folder.to_owned(), package.clone());
        Ok(package)
    }
}

/// Without a dependency on tch, a package may still get it from another, but then it names tch.
fn has_own_tensor(package: &Package) -> bool {
    if package.has_tch {
        return false;
    }
    let files = files_in(&package.root.join("src")).unwrap_or_default();
    let texts = files.iter().flat_map(|file| fs::read_to_string(&file.path));
    let mut defines_it = false;
    for text in texts {
        let words = text.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
        let words = Vec::from_iter(words.filter(|word| !word.is_empty()));
        if words.contains(&"tch") {
            return false;
        }
        defines_it |= (words.windows(2)).any(|pair| matches!(pair, ["struct" | "enum", "Tensor"]));
    }
    defines_it
}

/// A struct's attribute counts for its methods in other files too.
fn attributed_types_in(folder: &Path) -> BTreeSet<String> {
    let files = files_in(folder).unwrap_or_default();
    let types_in = |file: &Named| {
        source::attributed_types(&fs::read_to_string(&file.path).unwrap_or_default())
    };
    files.par_iter().flat_map(types_in).collect()
}

fn read(input: impl Read) -> Result<String> {
    let mut bytes = Vec::new();
    input.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_BYTES {
        bail!("it is too large: the limit is {} MiB", MAX_BYTES >> 20);
    }
    String::from_utf8(bytes).or_else(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line = valid.split(|byte| *byte == b'\n').count();
        bail!("line {line} is not UTF-8, as Rust sources must be; save the file as UTF-8")
    })
}
