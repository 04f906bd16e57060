//! Finding or installing libtorch, and telling cargo where it is.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use toml_edit::{DocumentMut, table, value};

use crate::command::{self, Run, checkout};
use crate::release::Release;
use crate::venv::{Venv, evaluate};
use crate::wheel::Wheel;

/// Names the Python in which the tests find PyTorch.
pub const PYTHON_VARIABLE: &str = "TCH_CHECKPOINT_PYTHON";

const CARGO_CONFIG: &str = ".cargo/libtorch.toml";
const REFERENCE_PACKAGES: &str = include_str!("../requirements/reference.txt");

/// A libtorch to build against.
pub struct Setup {
    /// What torch-sys must be told, beyond what the user has set.
    build_variables: Vec<(&'static str, String)>,
    python: Option<PathBuf>,
}

impl Setup {
    /// The user's libtorch, or else one from PyPI. Plain cargo commands use it from now on.
    pub(crate) fn for_checkout() -> Result<Self> {
        require_cpp_compiler()?;
        let setup = if set_by_user("LIBTORCH_USE_PYTORCH").is_some() {
            Self::of_user(Some(Path::new("python3")))
                .context("LIBTORCH_USE_PYTORCH is set, so `python3` must be able to import torch")?
        } else if let Some(folder) = set_by_user("LIBTORCH") {
            let folder = Path::new(&folder);
            let libraries = env::var_os("LIBTORCH_LIB").map_or(folder.into(), PathBuf::from);
            ensure!(
                libraries.join("lib").is_dir(),
                "LIBTORCH is set, but {} has no lib folder: correct it, or unset it to have \
                 libtorch installed",
                libraries.display()
            );
            Self::of_user(python_around(folder).as_deref())?
        } else {
            Self::of_wheel(&Wheel::of(Release::NEWEST)?)?
        };
        setup.write_cargo_config()?;
        Ok(setup)
    }

    fn of_wheel(wheel: &Wheel) -> Result<Self> {
        Ok(Self {
            build_variables: wheel.variables(),
            python: Some(reference_python(&wheel.python())?),
        })
    }

    fn of_user(python: Option<&Path>) -> Result<Self> {
        Ok(Self {
            build_variables: Vec::new(),
            python: python.map(reference_python).transpose()?,
        })
    }

    /// Whether it is the release that the project installs, and not the user's.
    pub(crate) fn is_pinned_wheel(&self) -> bool {
        !self.build_variables.is_empty()
    }

    /// A Python with the PyTorch of this libtorch. A C++-only libtorch has none.
    pub(crate) fn python(&self) -> Option<&Path> {
        self.python.as_deref()
    }

    /// Cargo, building against this libtorch.
    pub(crate) fn cargo(&self) -> Command {
        let mut cargo = command::cargo();
        // This process was started with the values of the previous setup.
        for name in ["LIBTORCH", "LIBTORCH_CXX11_ABI", PYTHON_VARIABLE] {
            if set_by_user(name).is_none() {
                cargo.env_remove(name);
            }
        }
        cargo.envs(self.variables());
        cargo
    }

    fn variables(&self) -> impl Iterator<Item = (&'static str, String)> {
        let python = self.python().map(|python| python.display().to_string());
        let python = python.map(|python| (PYTHON_VARIABLE, python));
        self.build_variables.iter().cloned().chain(python)
    }

    fn write_cargo_config(&self) -> Result<()> {
        let mut config = DocumentMut::new();
        config["env"] = table();
        for (name, text) in self.variables() {
            config["env"][name] = value(text);
        }
        let path = checkout().join(CARGO_CONFIG);
        fs::write(&path, format!("# Written by `cargo xtask`.\n{config}"))
            .with_context(|| format!("cannot write {}", path.display()))
    }
}

/// A variable's value, unless cargo took it from the configuration that an earlier setup wrote.
fn set_by_user(name: &str) -> Option<String> {
    static WRITTEN: LazyLock<DocumentMut> = LazyLock::new(|| {
        let text = fs::read_to_string(checkout().join(CARGO_CONFIG));
        text.unwrap_or_default().parse().unwrap_or_default()
    });
    let written = WRITTEN.get("env").and_then(|env| env.get(name)?.as_str());
    env::var(name).ok().filter(|text| written != Some(text))
}

fn require_cpp_compiler() -> Result<()> {
    let compiler = env::var("CXX").unwrap_or_else(|_| "c++".to_owned());
    let program = compiler.split_whitespace().next().unwrap_or("c++");
    Command::new(program).arg("--version").read().context(
        "a C++20 compiler is needed (on Debian and Ubuntu: apt install g++), or set CXX to one",
    )?;
    Ok(())
}

/// The interpreter for a libtorch at `PREFIX/lib/python3.N/site-packages/torch`.
fn python_around(libtorch: &Path) -> Option<PathBuf> {
    let versioned = libtorch.ancestors().nth(2)?.file_name()?;
    let python = libtorch.ancestors().nth(4)?.join("bin").join(versioned);
    (libtorch.join("__init__.py").is_file() && python.is_file()).then_some(python)
}

/// Adds the tests' packages to the PyTorch that `python` has, in an environment of their own,
/// because the one that holds PyTorch may be the user's.
fn reference_python(python: &Path) -> Result<PathBuf> {
    let script = "import importlib.metadata as m; print(m.distribution('torch').locate_file(''))";
    let packages = evaluate(python, script)?;
    let mut hasher = DefaultHasher::new();
    packages.hash(&mut hasher);
    let name = format!("reference-{:08x}", hasher.finish() as u32);
    let venv = Venv::cached(&name, python, REFERENCE_PACKAGES)?;
    fs::write(venv.site_packages()?.join("torch.pth"), packages)?;
    Ok(venv.program("python"))
}
