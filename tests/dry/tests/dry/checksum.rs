//! The kernels with which the runtime compares a sample of replay with forward.

use tch_checkpoint_dry_cuda::{Kernel, Log};

/// One tensor is summed up in forward and in replay, and the sums are compared.
pub(crate) const LAUNCHES_OF_A_SAMPLE: usize = 6;

/// No layer of these tests adds integers, joins or compares bytes, or reduces to one boolean.
fn is_of_a_checksum(kernel: &Kernel) -> bool {
    let has = |part| kernel.name.contains(part);
    has("sum_functorIlll")
        || has("CatArray") && has("OpaqueTypeILj1E")
        || has("CompareEqFunctorIh")
        || has("and_kernel") && kernel.grid == [1; 3]
}

/// Takes them out of the log, and says how many there were.
pub(crate) fn remove_checksums(log: &mut Log) -> usize {
    let removed = log
        .kernels
        .extract_if(.., |kernel| is_of_a_checksum(kernel))
        .count();
    log.launches -= removed;
    removed
}
