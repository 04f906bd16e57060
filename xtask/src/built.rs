//! The workspace's compiled libraries and programs.

use std::collections::HashMap;
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use cargo_metadata::{BuildScript, Message};
use toml_edit::{Array, DocumentMut, value};

use crate::command::{Run, rustc};

/// Where cargo put what it built.
#[derive(Default)]
pub struct Built {
    libraries: HashMap<String, PathBuf>,
    programs: HashMap<String, PathBuf>,
    scripts: Vec<BuildScript>,
}

impl Built {
    /// Builds every library, program and example.
    ///
    /// This selection gives the dependencies the features that `cargo test` gives them. Another
    /// would compile torch-sys again, which takes minutes.
    pub fn workspace(mut cargo: Command) -> Result<Self> {
        cargo.args(["build", "--workspace", "--lib", "--bins", "--examples"]);
        Self::by(cargo)
    }

    /// Runs a `cargo build` command.
    pub(crate) fn by(mut build: Command) -> Result<Self> {
        let messages = build
            .arg("--message-format=json-render-diagnostics")
            .read()?;
        let mut built = Self::default();
        for message in Message::parse_stream(messages.as_bytes()) {
            built.note(message?);
        }
        Ok(built)
    }

    fn note(&mut self, message: Message) {
        match message {
            Message::CompilerArtifact(artifact) => {
                let is_for_c = artifact.target.is_cdylib();
                let name = artifact.target.name;
                let files = &artifact.filenames;
                let file = |kind| files.iter().find(|file| file.extension() == Some(kind));
                let preloadable = file("so").filter(|_| is_for_c);
                if let Some(program) = artifact.executable.as_ref().or(preloadable) {
                    self.programs.insert(name, program.into());
                } else if let Some(library) = file("rlib") {
                    self.libraries.insert(name, library.into());
                }
            }
            Message::BuildScriptExecuted(script) => self.scripts.push(script),
            _ => {}
        }
    }

    /// The path of a binary, an example or a shared library.
    pub(crate) fn path(&self, program: &str) -> Result<&Path> {
        let path = self.programs.get(program).map(PathBuf::as_path);
        path.with_context(|| format!("cargo built no program named {program}"))
    }

    /// A binary or an example, ready to start.
    pub fn program(&self, name: &str) -> Result<Command> {
        self.with_libtorch(self.path(name)?)
    }

    /// A command that finds libtorch's shared libraries, as do the programs that it starts.
    pub(crate) fn with_libtorch(&self, program: &Path) -> Result<Command> {
        let inherited = env::var_os("LD_LIBRARY_PATH");
        let inherited = inherited.iter().flat_map(env::split_paths);
        let folders = self.native_folders().map(PathBuf::from).chain(inherited);
        let mut command = Command::new(program);
        command.env("LD_LIBRARY_PATH", env::join_paths(folders)?);
        Ok(command)
    }

    /// `rustc` or a stand-in for it, with these libraries as a crate's dependencies.
    pub(crate) fn compiler(&self, mut rustc: Command, dependencies: &[&str]) -> Result<Command> {
        for name in dependencies {
            let library = self.libraries.get(*name);
            let library = library.with_context(|| format!("cargo built no library {name}"))?;
            rustc.arg(format!("--extern={name}={}", library.display()));
        }
        let mut folders: Vec<_> = self
            .libraries
            .values()
            .flat_map(|file| file.parent())
            .collect();
        folders.sort();
        folders.dedup();
        for folder in folders {
            rustc.arg(format!("-Ldependency={}", folder.display()));
        }
        for folder in self.native_folders() {
            rustc.arg(format!("-Lnative={folder}"));
        }
        Ok(rustc)
    }

    /// The run of the build script of torch-sys, which compiles its C++.
    pub(crate) fn torch_sys(&self) -> Result<&BuildScript> {
        let links_tch = |script: &&BuildScript| script.linked_libs.contains(&"static=tch".into());
        let script = self.scripts.iter().find(links_tch);
        script.context("cargo built no torch-sys")
    }

    /// Cargo configuration with which another project links the C++ that torch-sys compiled here.
    ///
    /// Sharing the target folder is not enough: one feature more on any build dependency of
    /// torch-sys makes cargo compile it again, which takes minutes.
    pub(crate) fn torch_sys_override(&self) -> Result<DocumentMut> {
        let script = self.torch_sys()?;
        let libtorch = native_folders(script).next();
        let libtorch = libtorch.context("torch-sys named no libtorch")?;
        let host = rustc().arg("--print=host-tuple").read()?;

        let mut config = DocumentMut::new();
        let tch = &mut config["target"][host.trim()]["tch"];
        let libraries = script.linked_libs.iter().map(|library| library.as_str());
        tch["rustc-link-lib"] = value(Array::from_iter(libraries));
        tch["rustc-link-search"] = value(Array::from_iter(native_folders(script)));
        tch["libtorch_lib"] = value(libtorch);
        Ok(config)
    }

    fn native_folders(&self) -> impl Iterator<Item = &str> {
        self.scripts.iter().flat_map(native_folders)
    }
}

fn native_folders(script: &BuildScript) -> impl Iterator<Item = &str> {
    let paths = script.linked_paths.iter().map(|path| path.as_str());
    paths.map(|path| path.strip_prefix("native=").unwrap_or(path))
}
