//! One `cargo check` of the edited packages of a workspace, and what it compiled.

use std::collections::BTreeSet;
use std::fs;
use std::io::{BufRead, BufReader, Seek};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use cargo_metadata::diagnostic::DiagnosticLevel;
use cargo_metadata::{Artifact, Message, Metadata, Package, Target, TargetKind};
use toml_edit::Key;

use super::workspace::Workspace;
use crate::args::Args;
use crate::cargo::{cargo, from_first_error};
use crate::change::Change;
use crate::report::Reporter;
use crate::sources::Source;
use crate::toolchain::Toolchain;

pub(super) struct Check<'a> {
    pub(super) edited: Vec<&'a Source>,
    /// Where cargo is started.
    folder: &'a Path,
    workspace: &'a Metadata,
    args: &'a Args,
}

#[derive(Default)]
pub(super) struct Outcome {
    pub(super) is_success: bool,
    /// Whether cargo got as far as compiling.
    has_resolved: bool,
    pub(super) errors: String,
    pub(super) compiled: Vec<Compiled>,
}

/// A target of a member that compiled.
pub(super) struct Compiled {
    target: Target,
    pub(super) features: Vec<String>,
    pub(super) files: BTreeSet<PathBuf>,
}

impl<'a> Check<'a> {
    pub(super) fn new(workspace: &'a Workspace<'a>, changes: &[Change], args: &'a Args) -> Self {
        let mut edited = workspace.sources.clone();
        edited.retain(|source| changes.iter().any(|change| change.path == source.path));
        Self {
            edited,
            folder: workspace.folder,
            workspace: &workspace.metadata,
            args,
        }
    }

    pub(super) fn run(&self, moment: &str, reporter: &Reporter) -> Result<Outcome> {
        let folder = self.folder.display();
        let what = format!("{folder} {moment} the edit, which can take minutes the first time");
        reporter.status("Checking", &what);
        let mut command = self.command();
        let is_verbose = self.args.verbose > 0;
        if is_verbose {
            let words = Vec::from_iter(command.get_args().map(|word| word.to_string_lossy()));
            reporter.status("Running", &format!("`cargo {}`", words.join(" ")));
        }
        let mut messages = tempfile::tempfile()?;
        command.stdout(messages.try_clone()?).stderr(Stdio::piped());
        let mut child = command.spawn().context("cannot run cargo")?;
        let mut printed = String::new();
        for line in (child.stderr.take().into_iter()).flat_map(|it| BufReader::new(it).split(b'\n'))
        {
            let line = String::from_utf8_lossy(&line?).into_owned();
            if is_verbose {
                reporter.relay(&line);
            }
            printed.extend([&line, "\n"]);
        }
        let mut outcome = Outcome {
            is_success: child.wait()?.success(),
            ..Outcome::default()
        };
        messages.rewind()?;
        for message in Message::parse_stream(BufReader::new(messages)) {
            self.note(message?, &mut outcome);
        }
        outcome.errors += &from_first_error(&printed);
        Ok(outcome)
    }

    fn note(&self, message: Message, outcome: &mut Outcome) {
        match message {
            Message::BuildFinished(_) => outcome.has_resolved = true,
            Message::CompilerMessage(said) if said.message.level == DiagnosticLevel::Error => {
                outcome.errors.extend(said.message.rendered);
            }
            Message::CompilerArtifact(artifact)
                if (self.workspace.workspace_members).contains(&artifact.package_id) =>
            {
                outcome.compiled.push(Compiled {
                    files: self.files_of(&artifact).unwrap_or_default(),
                    target: artifact.target,
                    features: artifact.features,
                });
            }
            _ => {}
        }
    }

    /// The files that rustc read, which it lists beside its output, each as a rule of `make`.
    fn files_of(&self, artifact: &Artifact) -> Option<BTreeSet<PathBuf>> {
        let output = artifact.filenames.first()?;
        let name = format!("{}.d", output.file_stem()?.strip_prefix("lib")?);
        let rules = fs::read_to_string(output.with_file_name(name)).ok()?;
        let names = rules.lines().filter_map(|line| line.strip_suffix(':'));
        let root = &self.workspace.workspace_root;
        let path = |name: &str| root.join(name.replace("\\ ", " ")).canonicalize().ok();
        Some(names.filter_map(path).collect())
    }

    /// All members go in one command, so that they share their dependencies as in a build.
    fn command(&self) -> Command {
        let flags = &self.args.cargo;
        let mut command = cargo(self.folder, "check");
        command.args(["--message-format=json", "--keep-going"]);
        command.args(flags.settings());
        command.args(self.without_cpp());
        if self.args.verbose > 1 {
            command.arg("--verbose");
        }
        let members = self.members();
        for member in &members {
            command.args(["--package", &member.name]);
        }
        for feature in self.features() {
            let owners = members
                .iter()
                .filter(|it| it.features.contains_key(feature));
            let mut names = Vec::from_iter(owners.map(|owner| match self.is_current(owner) {
                true => feature.to_owned(),
                false => format!("{}/{feature}", owner.name),
            }));
            if names.is_empty() {
                names.push(feature.to_owned());
            }
            command.args(["--features", &names.join(",")]);
        }
        match flags.target_selectors() {
            selectors if selectors.is_empty() => command.args(self.edited_kinds(&members)),
            selectors => command.args(selectors),
        };
        command
    }

    /// Flags with which cargo skips the build script of torch-sys, whose `links` key is `tch`.
    ///
    /// That script compiles C++ for minutes, and a check shares none of it with a debug build,
    /// since cargo gives the script's dependencies other debug information. Checking Rust needs no
    /// C++, and the runtime compiles none of its own when torch-sys names no libtorch.
    fn without_cpp(&self) -> Vec<String> {
        let host = Toolchain::in_folder(self.folder).map(|toolchain| toolchain.host);
        let mut flags = Vec::new();
        for platform in host.iter().chain(self.args.cargo.platforms()) {
            let platform = Key::new(platform);
            flags.push(format!("--config=target.{platform}.tch.rustc-cfg=[]"));
        }
        flags
    }

    fn features(&self) -> impl Iterator<Item = &str> {
        let lists = self.args.cargo.features.features.iter();
        let names = lists.flat_map(|list| list.split([',', ' ']));
        names.filter(|name| !name.is_empty())
    }

    /// The edited members, and those that have a named feature which the edited ones lack.
    fn members(&self) -> Vec<&Package> {
        let packages = (self.edited.iter()).filter_map(|source| source.package.as_ref());
        let names = Vec::from_iter(packages.filter_map(|it| it.manifest.package_name()));
        let (mut members, others): (Vec<_>, Vec<_>) =
            (self.workspace.packages.iter()).partition(|it| names.contains(&it.name.as_str()));
        let has = |member: &Package, feature: &str| match feature.split_once('/') {
            Some((name, _)) => member.name == name,
            None => member.features.contains_key(feature),
        };
        let is_lacking = |feature: &&str| !members.iter().any(|member| has(member, feature));
        let lacking = Vec::from_iter(self.features().filter(is_lacking));
        let has_one = |member: &&Package| lacking.iter().any(|feature| has(member, feature));
        members.extend(others.into_iter().filter(has_one));
        members
    }

    /// Cargo's first resolver takes `MEMBER/FEATURE` only for another member than this.
    fn is_current(&self, member: &Package) -> bool {
        (member.manifest_path.parent()).is_some_and(|folder| folder == self.folder)
    }

    fn edited_kinds(&self, members: &[&Package]) -> BTreeSet<&'static str> {
        let mut kinds = members
            .iter()
            .flat_map(|it| &it.targets)
            .flat_map(|it| &it.kind);
        let has_library = kinds.any(|kind| {
            use TargetKind::{Bench, Bin, CustomBuild, Example, Test};
            !matches!(kind, Bench | Bin | CustomBuild | Example | Test)
        });
        let of_file = |source: &&Source| -> &[&str] {
            let folder = (source.package.as_ref()).and_then(|it| it.top_folder(&source.path));
            match folder.and_then(Path::to_str) {
                Some("examples") => &["--examples"],
                Some("tests") => &["--tests"],
                Some("benches") => &["--benches"],
                _ if has_library => &["--lib", "--bins"],
                _ => &["--bins"],
            }
        };
        self.edited.iter().flat_map(of_file).copied().collect()
    }
}

impl Outcome {
    /// Whether something that went well in `before` does not here.
    pub(super) fn is_worse_than(&self, before: &Self) -> bool {
        let is_lost = |old: &Compiled| !self.compiled.iter().any(|new| new.target == old.target);
        before.is_success
            || (before.has_resolved && !self.has_resolved)
            || before.compiled.iter().any(is_lost)
    }
}
