//! The kernels with which the runtime takes fingerprints, to compare replay with forward.

use tch_checkpoint_dry_cuda::{Kernel, Log};

/// A fingerprint is up to this many sums, and then a kernel that joins them as bytes.
const MOST_SUMS: usize = 4;

/// No layer of these tests joins bytes, or ends with a sum.
fn joins_bytes(kernel: &Kernel) -> bool {
    kernel.name.contains("CatArray") && kernel.name.contains("OpaqueTypeILj1E")
}

/// Takes them out of the log, and says how many fingerprints there were.
pub(crate) fn remove_checksums(log: &mut Log) -> usize {
    let (launches, mut fingerprints) = (log.kernels.len(), 0);
    for kernel in std::mem::take(&mut log.kernels) {
        if !joins_bytes(&kernel) {
            log.kernels.push(kernel);
            continue;
        }
        fingerprints += 1;
        for _ in 0..MOST_SUMS {
            log.kernels.pop_if(|last| last.name.contains("sum_functor"));
        }
    }
    log.launches -= launches - log.kernels.len();
    fingerprints
}
