//! Ties the generated C++ to the declarations that it was generated from.
//!
//! cxx's generator is usually a build dependency. It turns on a feature of proc-macro2, on which
//! the build script of torch-sys depends too, so adding it to a project would compile all of
//! torch-sys again. Therefore `cargo xtask bridge` runs the generator, and its output is committed.
//!
//! Output that is out of date could still link, and then corrupt memory. So its first line holds a
//! checksum of the declarations, and the build refuses one that does not match. The output fits
//! only one version of cxx, which is why that is pinned. Its symbols name the version, so that any
//! other fails to link.

/// Both paths are relative to the bridge's folder.
pub(crate) const DECLARATIONS: &str = "src/ffi.rs";
pub(crate) const GENERATED: &str = "generated/ffi.inc";

/// The line that starts the C++ which is generated from these `declarations`.
pub(crate) fn first_line(declarations: &str) -> String {
    // FNV-1a, because the standard hasher may change with Rust's version. Git may add carriage
    // returns on checkout.
    let mut checksum: u64 = 0xcbf2_9ce4_8422_2325;
    for byte in declarations.bytes().filter(|byte| *byte != b'\r') {
        checksum = (checksum ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    }
    format!(
        "// `cargo xtask bridge` generated this from {DECLARATIONS} ({checksum:016x}). Do not edit."
    )
}
