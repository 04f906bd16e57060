//! Writes files so that each is whole at every moment, and all can be put back.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::files::shown;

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

/// The changes of one run, with one for each file.
pub(crate) struct Changes(pub(crate) Vec<Change>);

impl Changes {
    /// A file's text as it is to be.
    pub(crate) fn text_of(&self, path: &Path) -> Result<String> {
        let read = || match self.position(&path.canonicalize()?) {
            Some(index) => Ok(self.0[index].new.clone()),
            None => fs::read_to_string(path),
        };
        read().with_context(|| format!("cannot read {}", shown(path).display()))
    }

    /// Changes a file, on top of what is to be done to it already.
    pub(crate) fn edit(
        &mut self,
        path: &Path,
        edit: impl FnOnce(&str) -> Result<String>,
    ) -> Result<()> {
        let (name, old) = (shown(path), self.text_of(path)?);
        let new = edit(&old).with_context(|| format!("cannot edit {}", name.display()))?;
        let path = path.canonicalize()?;
        match self.position(&path) {
            Some(index) => self.0[index].new = new,
            None if new == old => {}
            None => self.0.push(Change {
                name,
                path,
                old,
                new,
            }),
        }
        Ok(())
    }

    fn position(&self, path: &Path) -> Option<usize> {
        self.0.iter().position(|change| change.path == path)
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
        if fs::read(&change.path).is_ok_and(|bytes| bytes == change.old.as_bytes()) {
            continue;
        }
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
