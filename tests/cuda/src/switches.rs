//! libtorch's settings that tch does not expose.

use std::ffi::c_void;

use tch::Device;

// SAFETY: these are the functions of libtorch that their link names spell, with these signatures.
// The safe ones do not throw for the CPU's and CUDA's device types, which are all that they get.
unsafe extern "C" {
    #[link_name = "_ZN2at8autocast20set_autocast_enabledEN3c1010DeviceTypeEb"]
    safe fn enable_autocast(device_type: i8, enabled: bool);
    #[link_name = "_ZN2at8autocast18set_autocast_dtypeEN3c1010DeviceTypeENS1_10ScalarTypeE"]
    safe fn set_autocast_type(device_type: i8, scalar_type: i8);
    #[link_name = "_ZN2at8autocast11clear_cacheEv"]
    safe fn forget_casts();
    #[link_name = "_ZN2at13globalContextEv"]
    safe fn context() -> *mut c_void;
    #[link_name = "_ZN2at7Context21setDeterministicCuDNNEb"]
    fn set_deterministic_cudnn(context: *mut c_void, enabled: bool);
    #[link_name = "_ZN2at7Context26setDeterministicAlgorithmsEbb"]
    fn set_deterministic_algorithms(context: *mut c_void, enabled: bool, only_warns: bool);
    #[link_name = "_ZN2at7Context39setDeterministicFillUninitializedMemoryEb"]
    fn set_filling_empty_tensors(context: *mut c_void, enabled: bool);
    #[link_name = "_ZN2at7Context14setSDPUseFlashEb"]
    fn set_flash_attention(context: *mut c_void, enabled: bool);
    #[link_name = "_ZN2at7Context21setSDPUseMemEfficientEb"]
    fn set_efficient_attention(context: *mut c_void, enabled: bool);
    #[link_name = "_ZN2at7Context14setSDPUseCuDNNEb"]
    fn set_cudnn_attention(context: *mut c_void, enabled: bool);
    #[link_name = "_ZN2at7Context13setSDPUseMathEb"]
    fn set_math_attention(context: *mut c_void, enabled: bool);
}

/// Makes libtorch use kernels that repeat themselves, and fail where it has none. Older releases of
/// cuBLAS also need `CUBLAS_WORKSPACE_CONFIG=:4096:8`.
pub fn set_deterministic(enabled: bool) {
    // SAFETY: each sets flags in libtorch's context, which lives as long as the process.
    unsafe {
        set_deterministic_cudnn(context(), enabled);
        set_deterministic_algorithms(context(), enabled, false);
        set_filling_empty_tensors(context(), false);
    }
}

/// CUDA's kernels for `scaled_dot_product_attention`.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Attention {
    /// FlashAttention 2, which takes 16-bit types and no mask.
    Flash,
    /// The memory-efficient kernel.
    Efficient,
    /// cuDNN's, which is an H100's default.
    Cudnn,
    /// Separate products and a softmax.
    Math,
}

impl Attention {
    /// Switches the others off, in the whole process.
    pub fn choose(self) {
        // SAFETY: each sets one flag in libtorch's context, which lives as long as the process.
        unsafe {
            set_flash_attention(context(), self == Self::Flash);
            set_efficient_attention(context(), self == Self::Efficient);
            set_cudnn_attention(context(), self == Self::Cudnn);
            set_math_attention(context(), self == Self::Math);
        }
    }
}

/// The types that autocast casts to, by libtorch's numbers.
#[derive(Clone, Copy, Debug)]
pub enum Autocast {
    /// fp16.
    Half = 5,
    /// bf16.
    BFloat16 = 15,
}

impl Autocast {
    /// Runs `body` under autocast. `tch::autocast` casts only to fp16, and only on CUDA.
    pub fn scope<T>(self, device: Device, body: impl FnOnce() -> T) -> T {
        struct Disable(i8);
        impl Drop for Disable {
            fn drop(&mut self) {
                enable_autocast(self.0, false);
                forget_casts();
            }
        }
        let device_type = Disable(device.is_cuda().into());
        set_autocast_type(device_type.0, self as i8);
        enable_autocast(device_type.0, true);
        body()
    }
}
