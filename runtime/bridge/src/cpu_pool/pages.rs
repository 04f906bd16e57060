//! Pages of memory, straight from the system.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr;

pub(super) fn page_bytes() -> usize {
    // SAFETY: it only reads a constant of the system.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// The addresses of new pages, which take no memory until they are touched.
pub(super) fn map(bytes: usize) -> Option<Range<usize>> {
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let kind = libc::MAP_PRIVATE | libc::MAP_ANON;
    // SAFETY: the system chooses the address, so no memory that is in use changes.
    let start = unsafe { libc::mmap(ptr::null_mut(), bytes, access, kind, -1, 0) };
    if start == libc::MAP_FAILED {
        return None;
    }
    let start = start.expose_provenance();
    Some(start..start + bytes)
}

/// Gives the pages' memory to the system, and keeps their addresses.
///
/// # Safety
///
/// They must be whole pages from [`map`], whose contents nothing needs.
pub(super) unsafe fn discard(range: Range<usize>) {
    // SAFETY: the caller has promised that the contents may go. If they stay, no harm is done.
    unsafe { libc::madvise(start_of(&range), range.len(), libc::MADV_DONTNEED) };
}

/// Gives the addresses back too, and says whether the system took them.
///
/// # Safety
///
/// They must be whole pages from [`map`], which nothing will touch once they are unmapped.
pub(super) unsafe fn unmap(range: Range<usize>) -> bool {
    // SAFETY: the caller has promised that nothing touches them.
    unsafe { libc::munmap(start_of(&range), range.len()) == 0 }
}

fn start_of(range: &Range<usize>) -> *mut c_void {
    ptr::with_exposed_provenance_mut(range.start)
}
