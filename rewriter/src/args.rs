//! The command line.

use std::path::PathBuf;

use anyhow::{Error, Result};
use clap::{Arg, ArgAction, ArgMatches, ColorChoice, Command, FromArgMatches, Parser, ValueEnum};
use tch_checkpoint_policy::PolicyOption;
use tch_checkpoint_syntax::names::parse_names;
use tch_checkpoint_syntax::options::Options;
use tch_checkpoint_syntax::source::{Emit, Job};

use crate::cargo_flags::CargoFlags;

const SUBCOMMAND: &str = "checkpoint-rewrite";
const SELECTION: &str = "Selection";
const PACKAGES: &str = "Packages";
const SAFETY: &str = "Safety";
const FLAGS_OF_A_REWRITE: [&str; 10] = [
    "scheme",
    "modules",
    "tile_modules",
    "types",
    "whole",
    "wrap",
    "loops",
    "emit",
    "list",
    "runtime",
];
const FLAGS_OF_THE_CHECK: [&str; 3] = ["features", "all_features", "no_default_features"];
const FLAGS_OF_PACKAGES: [&str; 4] = ["package", "workspace", "exclude", "manifest_path"];

const AFTER_HELP: &str = "\
Examples:
  cargo checkpoint-rewrite --list               See what would be wrapped, and what else could be
  cargo checkpoint-rewrite                      Checkpoint every layer, and the loss
  cargo checkpoint-rewrite --every 2            Checkpoint every second layer
  cargo checkpoint-rewrite --whole --peak auto  Fit any model into the memory that is free
  cargo checkpoint-rewrite --tile-modules mlp   Also run each `mlp` field in tiles
  cargo checkpoint-rewrite --undo               Take all edits out

Then train with TCH_CHECKPOINT=report to see what each site saves.

Exit status: 0 fine, 1 --check found work, 2 trouble or no site at all.";

/// Writes activation checkpointing into the sources of a tch project
#[derive(Debug, Parser)]
#[command(
    version,
    bin_name = "cargo checkpoint-rewrite",
    styles = clap_cargo::style::CLAP_STYLING,
    after_help = AFTER_HELP
)]
pub(crate) struct Args {
    /// Files, FILE:LINE, folders, or - for standard input [default: the current package]
    #[arg(value_name = "PATH", conflicts_with_all = FLAGS_OF_PACKAGES)]
    pub(crate) paths: Vec<PathBuf>,

    /// Show each site, and each candidate with its command; write nothing
    #[arg(long, conflicts_with_all = ["diff", "check"])]
    pub(crate) list: bool,
    /// Show the change; write nothing
    #[arg(long)]
    pub(crate) diff: bool,
    /// Exit with 1 if a file would change; write nothing
    #[arg(long)]
    pub(crate) check: bool,
    /// Take earlier edits out of the sources and the manifests
    #[arg(long, conflicts_with_all = FLAGS_OF_A_REWRITE)]
    pub(crate) undo: bool,
    /// What to write at the sites
    #[arg(long, value_enum, value_name = "FORM", default_value = "calls")]
    emit: EmitFlag,
    /// How to print; json gives one object a line
    #[arg(long, value_enum, value_name = "FORMAT", default_value = "human")]
    pub(crate) message_format: Format,
    /// Print no progress
    #[arg(short, long)]
    pub(crate) quiet: bool,
    /// Also list the loops passed over, and show what cargo does
    #[arg(short, long, action = ArgAction::Count, conflicts_with = "quiet")]
    pub(crate) verbose: u8,
    /// When to use colour [default: CARGO_TERM_COLOR, or else auto]
    #[arg(long, value_enum, value_name = "WHEN")]
    color: Option<ColorChoice>,

    /// Only these functions, each as NAME or TYPE::NAME, with commas between
    #[arg(long, value_name = "NAMES", value_delimiter = ',', help_heading = SELECTION)]
    function: Vec<String>,
    /// Wrap the calls of these fields, such as attention,mlp or '*_attn', instead of the loops
    #[arg(long, value_name = "FIELDS", help_heading = SELECTION)]
    pub(crate) modules: Vec<String>,
    /// Make each forward method of these types one region, instead of wrapping the loops
    #[arg(long, value_name = "TYPES", help_heading = SELECTION)]
    pub(crate) types: Vec<String>,
    /// Wrap the loops as well as --modules and --types
    #[arg(long, help_heading = SELECTION)]
    pub(crate) loops: bool,
    /// Make the forward pass that trains one region, which --peak then cuts
    #[arg(long, conflicts_with_all = ["modules", "types", "loops", "wrap"], help_heading = SELECTION)]
    pub(crate) whole: bool,
    /// Wrap the loop, call or chain of layers that starts at each FILE:LINE
    #[arg(long, requires = "paths", help_heading = SELECTION)]
    pub(crate) wrap: bool,
    /// Also run the calls of these fields, such as mlp, in tiles along the tokens
    #[arg(long, value_name = "FIELDS", help_heading = SELECTION)]
    pub(crate) tile_modules: Vec<String>,
    /// non_reentrant replays operators; reentrant runs the Rust code again [default: non_reentrant]
    #[arg(long = "impl", value_name = "SCHEME", help_heading = SELECTION)]
    scheme: Option<String>,

    #[command(flatten)]
    policy: PolicyFlags,

    /// Take this package of the workspace
    #[arg(short, long, value_name = "NAME", conflicts_with = "workspace", help_heading = PACKAGES)]
    pub(crate) package: Vec<String>,
    /// Take all packages of the workspace
    #[arg(long, help_heading = PACKAGES)]
    pub(crate) workspace: bool,
    /// Leave this package out of --workspace
    #[arg(long, value_name = "NAME", help_heading = PACKAGES)]
    #[arg(requires = "workspace", conflicts_with = "package")]
    pub(crate) exclude: Vec<String>,
    /// The Cargo.toml to start from [default: the one around the current folder]
    #[arg(long, value_name = "PATH", help_heading = PACKAGES)]
    pub(crate) manifest_path: Option<PathBuf>,
    /// Where the added dependency on tch-checkpoint comes from [default: where this tool came from]
    #[arg(long, value_name = "PATH_OR_GIT_URL", help_heading = PACKAGES)]
    pub(crate) runtime: Option<String>,

    /// Edit files that have uncommitted changes
    #[arg(long, help_heading = SAFETY)]
    pub(crate) allow_dirty: bool,
    /// Edit files whose changes are all staged
    #[arg(long, help_heading = SAFETY)]
    pub(crate) allow_staged: bool,
    /// Edit files that are not under version control
    #[arg(long, help_heading = SAFETY)]
    pub(crate) allow_no_vcs: bool,
    /// Do not check the result with `cargo check`
    #[arg(long, conflicts_with_all = FLAGS_OF_THE_CHECK, help_heading = SAFETY)]
    pub(crate) no_verify: bool,
    #[command(flatten, next_help_heading = "Passed on to `cargo check`")]
    pub(crate) cargo: CargoFlags,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum EmitFlag {
    /// The wrapped calls
    Calls,
    /// An attribute on each function that has a site
    Attribute,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Format {
    Human,
    Json,
}

impl Args {
    /// Reads the arguments, whether cargo or the user started the program.
    pub(crate) fn from_command_line() -> Self {
        let mut words: Vec<_> = std::env::args_os().collect();
        if words.get(1).is_some_and(|first| first == SUBCOMMAND) {
            words.remove(1);
        }
        Self::parse_from(words)
    }

    pub(crate) fn color(&self) -> anstream::ColorChoice {
        let of_cargo = || std::env::var("CARGO_TERM_COLOR").ok()?.parse().ok();
        match self.color.or_else(of_cargo).unwrap_or_default() {
            ColorChoice::Auto => anstream::ColorChoice::Auto,
            ColorChoice::Always => anstream::ColorChoice::Always,
            ColorChoice::Never => anstream::ColorChoice::Never,
        }
    }

    /// The policy's flags, each with its value as it was written.
    pub(crate) fn policy_flags(&self) -> &[(PolicyOption, String)] {
        &self.policy.0
    }

    pub(crate) fn is_reentrant(&self) -> bool {
        let mut scheme = self.scheme.iter();
        scheme.any(|name| name.trim().eq_ignore_ascii_case("reentrant"))
    }

    pub(crate) fn emits_attribute(&self) -> bool {
        matches!(self.emit, EmitFlag::Attribute)
    }

    /// The arguments that say which files are taken.
    pub(crate) fn code(&self) -> Vec<String> {
        let text = |path: &PathBuf| match path.to_string_lossy() {
            name if name.starts_with('-') && name != "-" => format!("./{name}"),
            name => name.into_owned(),
        };
        let mut words: Vec<_> = self.paths.iter().map(text).collect();
        for package in &self.package {
            words.extend(["--package".to_owned(), package.clone()]);
        }
        if self.workspace {
            words.push("--workspace".to_owned());
        }
        for package in &self.exclude {
            words.extend(["--exclude".to_owned(), package.clone()]);
        }
        if let Some(manifest) = &self.manifest_path {
            words.extend(["--manifest-path".to_owned(), text(manifest)]);
        }
        words
    }

    /// What the flags ask of every file.
    pub(crate) fn job(&self) -> Result<Job> {
        let types = self.types.iter().map(|list| parse_names("types", list));
        let types: Result<Vec<_>, _> = types.collect();
        Ok(Job {
            options: self.options().map_err(Error::msg)?,
            types: types.map_err(Error::msg)?.concat(),
            functions: self.function.clone(),
            emit: match self.emit {
                _ if self.undo => Emit::Nothing,
                EmitFlag::Calls => Emit::Calls,
                EmitFlag::Attribute => Emit::Attribute,
            },
            ..Job::default()
        })
    }

    fn options(&self) -> Result<Options, String> {
        let mut options = Options {
            loops: self.loops,
            ..Options::default()
        };
        for (option, value) in &self.policy.0 {
            options.set(option.name(), Some(value))?;
            if matches!(option, PolicyOption::Budget | PolicyOption::Peak) {
                options.spellings.push((*option, value.trim().to_owned()));
            }
        }
        if !self.modules.is_empty() {
            options.set("modules", Some(&self.modules.join(",")))?;
        }
        if !self.tile_modules.is_empty() {
            options.set("tile_modules", Some(&self.tile_modules.join(",")))?;
        }
        if let Some(scheme) = &self.scheme {
            options.set("impl", Some(scheme))?;
        }
        options.check().map_err(|refusal| refusal.message)?;
        Ok(options)
    }
}

/// One flag for each policy option, with its value as text.
#[derive(Debug)]
struct PolicyFlags(Vec<(PolicyOption, String)>);

impl clap::Args for PolicyFlags {
    fn augment_args(command: Command) -> Command {
        command.args(PolicyOption::ALL.map(|option| {
            let flag = Arg::new(option.name())
                .long(option.flag())
                .value_name(option.value_name())
                .allow_negative_numbers(true)
                .conflicts_with("undo")
                .help(option.summary())
                .help_heading("Policy");
            match option.is_switch() {
                // Without the `=`, it would take a path that follows for its value.
                true => (flag.num_args(0..=1).require_equals(true)).default_missing_value("true"),
                false => flag,
            }
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for PolicyFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let text = |option: PolicyOption| matches.get_one::<String>(option.name());
        let given = |option| Some((option, text(option)?.clone()));
        Ok(Self(
            PolicyOption::ALL.into_iter().filter_map(given).collect(),
        ))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}
