//! Writes files so that each is whole at every moment, and all can be put back.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

/// A file's text as it was read, and as it is to be.
pub(crate) struct Change {
    /// As it is shown to the user.
    pub(crate) name: PathBuf,
    /// With symbolic links resolved, so that they stay links.
    pub(crate) path: PathBuf,
    pub(crate) old: String,
    pub(crate) new: String,
}

impl Change {
    fn replace(&self, expected: &str, text: &str) -> Result<()> {
        let write = || {
            let is_as_read = fs::read(&self.path)? == expected.as_bytes();
            ensure!(is_as_read, "another program changed it in the meantime");
            write_atomically(&self.path, text.as_bytes())
        };
        write().with_context(|| format!("cannot write {}", self.name.display()))
    }
}

/// Makes all the changes, or none.
pub(crate) fn apply(changes: &[Change]) -> Result<()> {
    for (done, change) in changes.iter().enumerate() {
        if let Err(error) = change.replace(&change.old, &change.new) {
            roll_back(&changes[..done]).with_context(|| format!("{error:#}"))?;
            return Err(error);
        }
    }
    Ok(())
}

/// Puts back as many files as can be.
pub(crate) fn roll_back(changes: &[Change]) -> Result<()> {
    let mut failures = Vec::new();
    for change in changes.iter().rev() {
        if let Err(error) = change.replace(&change.new, &change.old) {
            failures.push(format!("{error:#}"));
        }
    }
    let list = failures.join("; ");
    ensure!(
        list.is_empty(),
        "some edits could not be rolled back: {list}"
    );
    Ok(())
}

/// Replaces the file at `path`, which keeps its mode and, where that is allowed, its owner.
pub(crate) fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    let old = fs::metadata(path)?;
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(bytes)?;
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, fchown};
        _ = fchown(file.as_file(), Some(old.uid()), Some(old.gid()));
    }
    file.as_file().set_permissions(old.permissions())?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}
