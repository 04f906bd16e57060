//! Sizes in messages.

const UNITS: [(usize, &str); 3] = [(1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")];

/// A number of bytes as people read it, such as `1.5 GiB`.
pub(crate) fn size(bytes: usize) -> String {
    for (unit_bytes, unit) in UNITS {
        if bytes >= unit_bytes {
            return format!("{:.1} {unit}", bytes as f64 / unit_bytes as f64);
        }
    }
    format!("{bytes} B")
}
