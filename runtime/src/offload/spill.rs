//! A storage's bytes on disk.
//!
//! Spill files have no name, so no other user can open them, and the system deletes them when they
//! are closed, even by a kill.

use std::cell::RefCell;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::{env, io, process};

use parking_lot::Mutex;
use tch_checkpoint_bridge::punch_hole;

use super::host_buffer::HostBuffer;
use crate::base::error::{Error, Result};

/// A file is only appended to, and goes with its last spill. A new one begins at this size, which
/// bounds the waste on a file system that cannot punch holes.
const FULL_FILE_BYTES: u64 = 512 << 20;
/// Spills start on a block of the file system, so that each can give all of its own back.
const BLOCK_BYTES: u64 = 4096;
/// Small enough to stay in the cache between the copy, the checksum and the system call.
const CHUNK_BYTES: usize = 256 << 10;

pub(super) struct Spill {
    file: Arc<SpillFile>,
    start: u64,
    length: u64,
    checksum: u32,
}

struct SpillFile {
    file: File,
    folder: PathBuf,
}

impl Spill {
    pub(super) fn write(source: &HostBuffer) -> Result<Self> {
        Self::write_chunks(source.bytes(), |offset, chunk| source.read(offset, chunk))
    }

    /// Writes so many bytes of no meaning, with which to time the disk.
    pub(super) fn write_sample(bytes: usize) -> Result<Self> {
        Self::write_chunks(bytes, |_, _| Ok(()))
    }

    fn write_chunks(bytes: usize, fill: impl Fn(usize, &mut [u8]) -> Result<()>) -> Result<Self> {
        let length = (bytes as u64).next_multiple_of(BLOCK_BYTES);
        let (file, start) = reserve(length)?;
        let checksum = in_chunks(bytes, |offset, chunk| {
            fill(offset, chunk)?;
            let written = file.file.write_all_at(chunk, start + offset as u64);
            written.map_err(|error| cannot_write(&file.folder, &error))
        })?;
        Ok(Self {
            file,
            start,
            length,
            checksum,
        })
    }

    /// Waits until the disk has the bytes, and not only the system's cache.
    pub(super) fn sync(&self) -> Result<()> {
        let SpillFile { file, folder } = &*self.file;
        file.sync_data()
            .map_err(|error| cannot_write(folder, &error))
    }

    /// Fills a buffer that is as large as the one that was written.
    pub(super) fn read(&self, target: &mut HostBuffer) -> Result<()> {
        let SpillFile { file, folder } = &*self.file;
        let checksum = in_chunks(target.bytes(), |offset, chunk| {
            let read = file.read_exact_at(chunk, self.start + offset as u64);
            read.map_err(|error| damaged(folder, &error.to_string()))?;
            target.write(offset, chunk)
        })?;
        if checksum != self.checksum {
            return Err(damaged(folder, "its checksum has changed"));
        }
        Ok(())
    }
}

impl Drop for Spill {
    fn drop(&mut self) {
        // Where the system cannot do this, the bytes go with the file.
        punch_hole(&self.file.file, self.start, self.length).ok();
    }
}

/// Lends a buffer to `copy` for each chunk, and returns the checksum of what passed through it.
fn in_chunks(bytes: usize, mut copy: impl FnMut(usize, &mut [u8]) -> Result<()>) -> Result<u32> {
    thread_local!(static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; CHUNK_BYTES]));
    BUFFER.with_borrow_mut(|buffer| {
        let mut hasher = crc32fast::Hasher::new();
        for offset in (0..bytes).step_by(CHUNK_BYTES) {
            let chunk = &mut buffer[..CHUNK_BYTES.min(bytes - offset)];
            copy(offset, chunk)?;
            hasher.update(chunk);
        }
        Ok(hasher.finalize())
    })
}

/// A file, and the place in it for this many bytes.
fn reserve(bytes: u64) -> Result<(Arc<SpillFile>, u64)> {
    static OPEN: Mutex<(Weak<SpillFile>, u64)> = Mutex::new((Weak::new(), 0));
    let (open, end) = &mut *OPEN.lock();
    let (file, start) = match open.upgrade() {
        Some(file) if *end < FULL_FILE_BYTES => (file, *end),
        _ => (Arc::new(SpillFile::create()?), 0),
    };
    (*open, *end) = (Arc::downgrade(&file), start + bytes);
    Ok((file, start))
}

pub(super) fn spill_folder() -> PathBuf {
    let chosen = env::var_os("TCH_CHECKPOINT_SPILL_DIR").filter(|folder| !folder.is_empty());
    chosen.map_or_else(env::temp_dir, PathBuf::from)
}

impl SpillFile {
    fn create() -> Result<Self> {
        let folder = spill_folder();
        let file = nameless_file(&folder).map_err(|error| cannot_write(&folder, &error))?;
        Ok(Self { file, folder })
    }
}

/// Creates a file that only this user can open, and removes its name before anything is written.
fn nameless_file(folder: &Path) -> io::Result<File> {
    // The standard hasher's keys are random, so no other process can take the name first.
    let random = RandomState::new().hash_one(process::id());
    let path = folder.join(format!(".tch-checkpoint-{random:016x}"));
    let mut options = File::options();
    options.read(true).write(true).create_new(true).mode(0o600);
    let file = options.open(&path)?;
    fs::remove_file(&path)?;
    Ok(file)
}

fn cannot_write(folder: &Path, cause: &io::Error) -> Error {
    Error::other(format!(
        "cannot offload to {} ({cause}); make room there, or set TCH_CHECKPOINT_SPILL_DIR to a \
         folder that you can write to",
        folder.display()
    ))
}

fn damaged(folder: &Path, cause: &str) -> Error {
    Error::other(format!(
        "what was offloaded to {} is damaged ({cause}); check that disk, or set \
         TCH_CHECKPOINT_SPILL_DIR to another",
        folder.display()
    ))
}
