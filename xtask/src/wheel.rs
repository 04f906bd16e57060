//! A libtorch from PyPI.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::command;
use crate::release::Release;
use crate::venv::Venv;

/// One release of PyTorch, in the cache.
pub(crate) struct Wheel {
    venv: Venv,
    libtorch: PathBuf,
}

impl Wheel {
    /// The one for this tch, installed unless the cache has it.
    pub(crate) fn of(release: Release) -> Result<Self> {
        let version = release.torch;
        let name = format!("torch-{version}");
        let venv = Venv::cached(&name, Path::new("python3"), &format!("torch=={version}\n"))?;
        let libtorch = venv.site_packages()?.join("torch");
        Ok(Self { venv, libtorch })
    }

    pub(crate) fn python(&self) -> PathBuf {
        self.venv.program("python")
    }

    /// What torch-sys must be told.
    pub(crate) fn variables(&self) -> Vec<(&'static str, String)> {
        let mut variables = vec![("LIBTORCH", self.libtorch.display().to_string())];
        if self.has_old_abi() {
            variables.push(("LIBTORCH_CXX11_ABI", "0".to_owned()));
        }
        variables
    }

    /// Cargo, building against this libtorch whatever the user has set.
    pub(crate) fn cargo(&self) -> Command {
        let mut cargo = command::cargo();
        for name in ["LIBTORCH_USE_PYTORCH", "LIBTORCH_INCLUDE", "LIBTORCH_LIB"] {
            cargo.env_remove(name);
        }
        // Left unset, it could still come from cargo's configuration.
        cargo.env("LIBTORCH_CXX11_ABI", "1");
        cargo.envs(self.variables());
        cargo
    }

    /// Wheels before 2.7 use libstdc++'s old ABI, which torch-sys cannot tell from a folder.
    fn has_old_abi(&self) -> bool {
        let config = fs::read_to_string(self.libtorch.join("share/cmake/Torch/TorchConfig.cmake"));
        config.is_ok_and(|config| config.contains("_GLIBCXX_USE_CXX11_ABI=0"))
    }
}
