//! A small package in a git repository, with stand-ins for tch and the runtime so that it builds in
//! a moment.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

pub(crate) const MANIFEST: &str = "\
[package]
name = \"model\"
version = \"0.1.0\"
edition = \"2021\"

[workspace]
";

/// The version of the rewriter, and of the runtime that belongs to it.
pub(crate) const VERSION: &str = env!("CARGO_PKG_VERSION");

/// A folder stands in for crates.io, so that resolving needs no network.
const CARGO_CONFIG: &str = "\
net.retry = 0

[source]
crates-io = { replace-with = 'folder' }
folder = { directory = '.cargo/registry' }
";

pub(crate) const ON_TCH: &str = "\n[dependencies]\ntch = { path = \"tch\" }\n";

const ON_BRIDGE: &str = "[dependencies]\ntch-checkpoint-bridge = { path = 'bridge' }\n";

pub(crate) const MODEL: &str = "\
pub struct Tensor;

pub struct Layer;

impl Layer {
    pub fn forward(&self, x: Tensor, _attention_mask: Option<&Tensor>) -> Tensor {
        x
    }
}

pub struct Model {
    layers: Vec<Layer>,
    head: Layer,
}

impl Model {
    pub fn forward(&self, mut hidden_state: Tensor, attention_mask: Option<&Tensor>) -> Tensor {
        // Ünïcödé stays.
        for layer in &self.layers {
            hidden_state = layer.forward(hidden_state, attention_mask);
        }
        for _ in 0..2 {
            hidden_state = self.head.forward(hidden_state, None);
        }
        hidden_state
    }
}
";

/// Macros that leave the code as it was.
pub(crate) const RUNTIME: &str = "
#[macro_export]
macro_rules! layers { ($items:expr $(, $($option:tt)*)?) => { $items.into_iter().enumerate() }; }
#[macro_export]
macro_rules! recompute { ($turn:ident, $call:expr) => { ($turn, $call).1 }; }
";

pub(crate) const LIB: &str = "src/lib.rs";

pub(crate) struct Project(TempDir);

pub(crate) struct Run {
    pub(crate) code: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Project {
    /// No files, and no version control.
    pub(crate) fn empty() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// The package with this `src/lib.rs`, committed.
    pub(crate) fn with(library: &str) -> Self {
        let project = Self::empty();
        project.write("Cargo.toml", &format!("{MANIFEST}{ON_TCH}"));
        project.write(LIB, library);
        project.add_package("tch", "tch 0.27.0", "", "");
        let runtime = format!("tch-checkpoint {VERSION}");
        project.add_package("stand-in", &runtime, ON_BRIDGE, RUNTIME);
        project.add_package("stand-in/bridge", "tch-checkpoint-bridge 0.1.0", "", "");
        project.write(".cargo/config.toml", CARGO_CONFIG);
        project.write(".cargo/registry/.keep", "");
        project.write(".gitignore", "target\n");
        project.git("init -q");
        project.commit();
        project
    }

    /// Writes a library in `folder`. `id` is its name and its version, and `rest` ends its manifest.
    pub(crate) fn add_package(&self, folder: &str, id: &str, rest: &str, library: &str) {
        let (name, version) = id.split_once(' ').unwrap();
        let manifest = MANIFEST.replace("model", name).replace("0.1.0", version);
        let manifest = manifest.replace("\n[workspace]\n", rest);
        self.write(&format!("{folder}/Cargo.toml"), &manifest);
        self.write(&format!("{folder}/{LIB}"), library);
    }

    pub(crate) fn path(&self, file: &str) -> PathBuf {
        self.0.path().join(file)
    }

    pub(crate) fn write(&self, file: &str, text: &str) {
        fs::create_dir_all(self.path(file).parent().unwrap()).unwrap();
        fs::write(self.path(file), text).unwrap();
    }

    pub(crate) fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path(file)).unwrap()
    }

    pub(crate) fn commit(&self) {
        self.git("add -A");
        self.git("-c user.name=Test -c user.email=test@example.com -c commit.gpgsign=false commit -qm Test");
    }

    #[track_caller]
    pub(crate) fn git(&self, arguments: &str) -> String {
        let mut git = Command::new("git");
        git.args(arguments.split(' ')).current_dir(&self.0);
        Run::of(&mut git, "").exits(0).stdout
    }

    #[track_caller]
    pub(crate) fn assert_untouched(&self) {
        assert_eq!(self.git("status --porcelain"), "");
    }

    /// Runs the command with arguments that have spaces between them.
    pub(crate) fn run(&self, arguments: &str) -> Run {
        self.pipe(arguments, "")
    }

    pub(crate) fn pipe(&self, arguments: &str, input: &str) -> Run {
        let mut command = rewriter(self.0.path(), arguments);
        if self.path(".git").exists() {
            // In the user's home, cargo would keep each test's repositories and wait for its lock.
            command.env("CARGO_HOME", self.path(".git/cargo-home"));
        }
        Run::of(command.env("CARGO_TARGET_DIR", self.path("target")), input)
    }

    /// A run that must succeed, without `cargo check`. The runtime is the stand-in, unless named.
    #[track_caller]
    pub(crate) fn edit(&self, arguments: &str) -> Run {
        let mut arguments = format!("--no-verify {arguments}");
        if self.path("stand-in").exists()
            && !arguments.contains("--runtime")
            && !arguments.contains("--undo")
        {
            arguments += " --runtime stand-in";
        }
        self.run(&arguments).exits(0)
    }

    pub(crate) fn is_formatted(&self, file: &str) -> bool {
        let mut rustfmt = Command::new("rustfmt");
        rustfmt.args(["--edition=2021", "--check"]);
        Run::of(rustfmt.arg(self.path(file)), "").code == 0
    }
}

pub(crate) fn rewriter(folder: &Path, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cargo-checkpoint-rewrite"));
    command
        .arg("checkpoint-rewrite")
        .args(arguments.split_whitespace())
        .current_dir(folder)
        .env("NO_COLOR", "1")
        .env_remove("CARGO_TERM_COLOR")
        .env_remove("CLICOLOR_FORCE");
    command
}

impl Run {
    pub(crate) fn of(command: &mut Command, input: &str) -> Self {
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let mut stdin = child.stdin.take().unwrap();
        stdin.write_all(input.as_bytes()).unwrap();
        drop(stdin);
        let output = child.wait_with_output().unwrap();
        Self {
            code: output.status.code().unwrap(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    #[track_caller]
    pub(crate) fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub(crate) fn says(self, words: &str) -> Self {
        assert!(self.stderr.contains(words), "{}", self.stderr);
        self
    }

    #[track_caller]
    pub(crate) fn has_no_warning(self) -> Self {
        assert!(!self.stderr.contains("warning:"), "{}", self.stderr);
        self
    }

    pub(crate) fn messages(&self) -> Vec<Value> {
        self.stdout
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// Each site as `file:line`.
    pub(crate) fn sites(&self) -> Vec<String> {
        let sites = self
            .messages()
            .into_iter()
            .filter(|message| message["reason"] == "site");
        sites
            .map(|site| format!("{}:{}", site["file"].as_str().unwrap(), site["line"]))
            .collect()
    }
}
