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
    #[link_name = "_ZN2at7Context14setSDPUseCuDNNEb"]
    fn set_cudnn_attention(context: *mut c_void, enabled: bool);
}

/// Makes convolutions repeat themselves, and attention use the flash kernel on any GPU that has it.
pub(crate) fn choose_repeatable_kernels() {
    // SAFETY: each sets one flag in libtorch's context, which lives as long as the process.
    unsafe {
        set_deterministic_cudnn(context(), true);
        set_cudnn_attention(context(), false);
    }
}

/// `tch::autocast` casts to float16, and only on CUDA.
pub(crate) fn bfloat16_autocast<T>(device: Device, body: impl FnOnce() -> T) -> T {
    const BFLOAT16: i8 = 15;
    struct Disable(i8);
    impl Drop for Disable {
        fn drop(&mut self) {
            enable_autocast(self.0, false);
            forget_casts();
        }
    }
    let device_type = Disable(device.is_cuda().into());
    set_autocast_type(device_type.0, BFLOAT16);
    enable_autocast(device_type.0, true);
    body()
}
