//! Python environments that are installed once, into a cache outside the checkout.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

use anyhow::{Context, Result};

use crate::command::Run;

/// Written last, so an environment without it was interrupted. Holds the requirements.
const MARKER: &str = "installed.txt";

/// A complete virtual environment.
pub(crate) struct Venv {
    folder: PathBuf,
}

impl Venv {
    /// The environment `name` in the cache, made anew unless it already holds `requirements`.
    pub(crate) fn cached(name: &str, python: &Path, requirements: &str) -> Result<Self> {
        let venv = Self {
            folder: cache()?.join(name),
        };
        fill_once(&venv.folder, requirements, || {
            let place = venv.folder.display();
            eprintln!("Installing {name} into {place}, once");
            venv.install(python, requirements)
                .with_context(|| format!("cannot install {name}"))
        })?;
        Ok(venv)
    }

    pub(crate) fn program(&self, name: &str) -> PathBuf {
        self.folder.join("bin").join(name)
    }

    pub(crate) fn site_packages(&self) -> Result<PathBuf> {
        let script = "import sysconfig; print(sysconfig.get_path('purelib'))";
        evaluate(&self.program("python"), script).map(PathBuf::from)
    }

    fn install(&self, python: &Path, requirements: &str) -> Result<()> {
        let mut create = Command::new(python);
        create
            .args(["-m", "venv"])
            .arg(&self.folder)
            .run()
            .context(
                "Python 3.10 or later with its venv module is needed \
             (on Debian and Ubuntu: apt install python3-venv)",
            )?;
        let list = self.folder.join("requirements.txt");
        fs::write(&list, requirements)?;
        let mut pip = Command::new(self.program("python"));
        // Python compiles the few modules that are used when it first imports them.
        pip.args(["-m", "pip", "install", "--quiet", "--no-compile", "-r"]);
        pip.arg(list).run().context(
            "pip needs to reach PyPI, a wheel for this Python and platform, and disk space \
             (6 GB for torch); its message is above",
        )
    }
}

/// What a Python script prints.
pub(crate) fn evaluate(python: &Path, script: &str) -> Result<String> {
    let printed = Command::new(python).args(["-c", script]).read()?;
    Ok(printed.trim().to_owned())
}

pub(crate) fn cache() -> Result<PathBuf> {
    let named = |name| env::var_os(name).filter(|value| !value.is_empty());
    if let Some(folder) = named("TCH_CHECKPOINT_CACHE") {
        return Ok(std::path::absolute(folder)?);
    }
    let caches = named("XDG_CACHE_HOME").map(PathBuf::from);
    let caches = caches.or_else(|| Some(env::home_dir()?.join(".cache")));
    let caches = caches.context("there is no home folder: set TCH_CHECKPOINT_CACHE")?;
    Ok(caches.join("tch-checkpoint"))
}

/// Calls `fill` on an empty `folder`, unless an earlier call with this `recipe` ran to its end.
fn fill_once(folder: &Path, recipe: &str, fill: impl FnOnce() -> Result<()>) -> Result<()> {
    let cannot_write = || format!("cannot write to {}", folder.display());
    let _only_installer = lock(folder).with_context(cannot_write)?;
    let marker = folder.join(MARKER);
    if fs::read_to_string(&marker).is_ok_and(|installed| installed == recipe) {
        return Ok(());
    }
    // Emptying the marker first keeps a half-deleted folder from passing as complete.
    fs::write(&marker, "")
        .and_then(|()| fs::remove_dir_all(folder))
        .and_then(|()| fs::create_dir(folder))
        .with_context(cannot_write)?;
    fill()?;
    fs::write(&marker, recipe).with_context(cannot_write)
}

fn lock(folder: &Path) -> io::Result<File> {
    fs::create_dir_all(folder)?;
    let lock = File::create(folder.with_added_extension("lock"))?;
    lock.lock()?;
    Ok(lock)
}

#[cfg(test)]
mod tests {
    use anyhow::bail;

    use super::*;

    fn fills(folder: &Path, recipe: &str) -> bool {
        let mut filled = false;
        let fill = || {
            filled = true;
            Ok(())
        };
        fill_once(folder, recipe, fill).unwrap();
        filled
    }

    #[test]
    fn a_folder_is_filled_again_only_for_another_recipe() {
        let cache = tempfile::tempdir().unwrap();
        let folder = cache.path().join("torch-2.15.0");
        assert!(fills(&folder, "one"));
        assert!(!fills(&folder, "one"));
        assert!(fills(&folder, "another"));
    }

    #[test]
    fn an_interrupted_install_is_redone_from_nothing() {
        let cache = tempfile::tempdir().unwrap();
        let folder = cache.path().join("torch-2.15.0");
        let half_written = folder.join("libtorch.so");
        let interrupted = fill_once(&folder, "one", || {
            fs::write(&half_written, "half")?;
            bail!("interrupted")
        });
        assert!(interrupted.is_err());
        assert!(fills(&folder, "one"));
        assert!(!half_written.exists());
    }
}
