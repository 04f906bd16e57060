//! Loading libtorch's CUDA library.

use tch::Cuda;
use tch_checkpoint_bridge::{self as bridge, load_library_beside_libtorch};

use crate::report::{Warning, WarningKind};

const CUDA_LIBRARY: &str = "libtorch_cuda.so";
/// A libtorch for ROCm has this library instead, and calls its GPUs CUDA devices too.
const ROCM_LIBRARY: &str = "libtorch_hip.so";

/// Loads libtorch's CUDA library if it is installed, and says whether a GPU can be used.
///
/// The linker drops that library from a program that names none of its symbols, and `tch` then
/// reports no GPU. Call this first in `main`. If the library is there and no GPU can be used, one
/// warning says why.
///
/// With a libtorch for ROCm, which is untested, it loads the HIP library in the same way.
pub fn load_cuda() -> bool {
    let library = load_gpu_library(load_library_beside_libtorch);
    let cause = match library {
        _ if Cuda::is_available() => return true,
        Ok(None) => return false,
        Err(cause) => cause,
        Ok(Some(ROCM_LIBRARY)) => {
            "ROCm finds none; call `load_cuda` first in `main`, and check `rocm-smi`".to_owned()
        }
        // libtorch decides once whether it has CUDA.
        Ok(Some(_)) if !tch::utils::has_cudart() => {
            "libtorch was asked about CUDA before `load_cuda`; call it first in `main`".to_owned()
        }
        Ok(Some(_)) => "CUDA finds no GPU; check `nvidia-smi` and CUDA_VISIBLE_DEVICES".to_owned(),
    };
    let message = format!("no GPU can be used, because {cause}");
    Warning::of_process(WarningKind::NoGpu, message).send();
    false
}

/// Loads the GPU library that libtorch has, if any, and returns its name or why it did not load.
fn load_gpu_library(
    load: impl Fn(&str) -> bridge::Result<bool>,
) -> Result<Option<&'static str>, String> {
    for name in [CUDA_LIBRARY, ROCM_LIBRARY] {
        if load(name).map_err(|error| format!("{name} did not load ({error})"))? {
            return Ok(Some(name));
        }
    }
    Ok(None)
}

#[test]
fn the_library_of_either_maker_is_loaded() {
    for installed in [CUDA_LIBRARY, ROCM_LIBRARY] {
        let loaded = load_gpu_library(|name| Ok(name == installed));
        assert_eq!(loaded, Ok(Some(installed)));
    }
    assert_eq!(load_gpu_library(|_| Ok(false)), Ok(None));
}
