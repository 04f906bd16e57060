//! The flags that the rewriter passes on to cargo. With the same flags as the user's own builds,
//! the check after a rewrite reuses what those builds compiled.

use std::ffi::OsString;
use std::path::{self, PathBuf};

#[derive(Debug, clap::Args)]
pub(crate) struct CargoFlags {
    #[command(flatten)]
    pub(crate) features: clap_cargo::Features,

    /// Use the release profile
    #[arg(short, long, conflicts_with = "profile")]
    release: bool,
    /// Use this profile
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// Check for this platform
    #[arg(long, value_name = "TRIPLE")]
    target: Vec<String>,
    /// Build in this folder
    #[arg(long, value_name = "FOLDER")]
    target_dir: Option<PathBuf>,
    /// Run this many jobs at once
    #[arg(short, long, value_name = "N", allow_negative_numbers = true)]
    jobs: Option<String>,

    /// Do not use the network
    #[arg(long)]
    offline: bool,
    /// Fail if Cargo.lock would change
    #[arg(long)]
    locked: bool,
    /// Both --offline and --locked
    #[arg(long)]
    frozen: bool,

    /// Check the library [default: the kinds of target that were edited]
    #[arg(long)]
    lib: bool,
    /// Check this binary
    #[arg(long, value_name = "NAME")]
    bin: Vec<String>,
    /// Check all binaries
    #[arg(long)]
    bins: bool,
    /// Check this example
    #[arg(long, value_name = "NAME")]
    example: Vec<String>,
    /// Check all examples
    #[arg(long)]
    examples: bool,
    /// Check this test
    #[arg(long, value_name = "NAME")]
    test: Vec<String>,
    /// Check all tests
    #[arg(long)]
    tests: bool,
    /// Check this benchmark
    #[arg(long, value_name = "NAME")]
    bench: Vec<String>,
    /// Check all benchmarks
    #[arg(long)]
    benches: bool,
    /// Check all targets
    #[arg(long)]
    all_targets: bool,
}

impl CargoFlags {
    pub(crate) fn is_offline(&self) -> bool {
        self.offline || self.frozen
    }

    pub(crate) fn is_locked(&self) -> bool {
        self.locked || self.frozen
    }

    /// The values of `--target`.
    pub(crate) fn platforms(&self) -> &[String] {
        &self.target
    }

    /// All but the names of features and the target selectors, which depend on the packages.
    pub(crate) fn settings(&self) -> Vec<OsString> {
        let mut words = switches(&[
            ("all-features", self.features.all_features),
            ("no-default-features", self.features.no_default_features),
            ("release", self.release),
            ("offline", self.offline),
            ("locked", self.locked),
            ("frozen", self.frozen),
        ]);
        words.extend(values(&[
            ("profile", self.profile.as_slice()),
            ("target", &self.target),
            ("jobs", self.jobs.as_slice()),
        ]));
        if let Some(folder) = &self.target_dir {
            // Cargo is started in another folder.
            let folder = path::absolute(folder).unwrap_or_else(|_| folder.clone());
            words.extend(["--target-dir".into(), folder.into()]);
        }
        words
    }

    pub(crate) fn target_selectors(&self) -> Vec<OsString> {
        let mut words = switches(&[
            ("lib", self.lib),
            ("bins", self.bins),
            ("examples", self.examples),
            ("tests", self.tests),
            ("benches", self.benches),
            ("all-targets", self.all_targets),
        ]);
        words.extend(values(&[
            ("bin", &self.bin),
            ("example", &self.example),
            ("test", &self.test),
            ("bench", &self.bench),
        ]));
        words
    }
}

fn switches(flags: &[(&str, bool)]) -> Vec<OsString> {
    let set = flags.iter().filter(|(_, is_set)| *is_set);
    set.map(|(name, _)| format!("--{name}").into()).collect()
}

fn values(flags: &[(&str, &[String])]) -> Vec<OsString> {
    let mut words = Vec::new();
    for (name, values) in flags {
        for value in *values {
            words.extend([format!("--{name}").into(), value.into()]);
        }
    }
    words
}
