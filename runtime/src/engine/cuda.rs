//! Loading libtorch's CUDA library.

use tch::Cuda;
use tch_checkpoint_bridge::load_library_beside_libtorch;

use crate::report::{Warning, WarningKind};

/// Loads libtorch's CUDA library if it is installed, and says whether a GPU can be used.
///
/// The linker drops that library from a program that names none of its symbols, and `tch` then
/// reports no GPU. Call this first in `main`. If the library is there and no GPU can be used, one
/// warning says why.
pub fn load_cuda() -> bool {
    let cause = match load_library_beside_libtorch("libtorch_cuda.so") {
        _ if Cuda::is_available() => return true,
        Ok(false) => return false,
        Err(error) => format!("libtorch_cuda.so did not load ({error})"),
        // libtorch decides once whether it has CUDA.
        Ok(true) if !tch::utils::has_cudart() => {
            "libtorch was asked about CUDA before `load_cuda`; call it first in `main`".to_owned()
        }
        Ok(true) => "CUDA finds no GPU; check `nvidia-smi` and CUDA_VISIBLE_DEVICES".to_owned(),
    };
    let message = format!("no GPU can be used, because {cause}");
    Warning::of_process(WarningKind::NoGpu, message).send();
    false
}
