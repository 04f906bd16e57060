//! What the runtime needs of a file and the standard library lacks.

use std::fs::File;
use std::io;

/// Gives a range of `file` back to the file system. The range then reads as zeros.
#[cfg(target_os = "linux")]
pub fn punch_hole(file: &File, start: u64, length: u64) -> io::Result<()> {
    use std::os::fd::AsRawFd;

    let start = libc::off_t::try_from(start).map_err(io::Error::other)?;
    let length = libc::off_t::try_from(length).map_err(io::Error::other)?;
    let mode = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
    // SAFETY: the call takes no pointer, and the descriptor is open while `file` is borrowed.
    let status = unsafe { libc::fallocate(file.as_raw_fd(), mode, start, length) };
    if status != 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(())
}

/// Fails, since only Linux can give a part of a file back.
#[cfg(not(target_os = "linux"))]
pub fn punch_hole(_file: &File, _start: u64, _length: u64) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
