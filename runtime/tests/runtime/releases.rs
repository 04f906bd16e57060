//! Calls that differ between the supported releases of tch and libtorch.

use std::ffi::{c_char, c_void};

use tch::{Device, Kind, Tensor};

/// A function that later releases give one more argument, a flag.
trait WithFlag<Arguments, Release> {
    fn with_flag(self, arguments: Arguments, flag: bool) -> Tensor;
}

macro_rules! with_flag {
    ($($argument:ident $name:ident),*) => {
        impl<F: Fn($($argument),*) -> Tensor, $($argument),*> WithFlag<($($argument,)*), ()> for F {
            fn with_flag(self, ($($name,)*): ($($argument,)*), _: bool) -> Tensor {
                self($($name),*)
            }
        }

        impl<F: Fn($($argument,)* bool) -> Tensor, $($argument),*> WithFlag<($($argument,)*), bool> for F {
            fn with_flag(self, ($($name,)*): ($($argument,)*), flag: bool) -> Tensor {
                self($($name,)* flag)
            }
        }
    };
}

with_flag!(A a, B b);
with_flag!(A a, B b, C c, D d);

pub(crate) fn to_dense(tensor: &Tensor) -> Tensor {
    Tensor::to_dense.with_flag((tensor, None::<Kind>), false)
}

/// A float matrix that shares its coalesced `values`.
pub(crate) fn sparse(indices: &Tensor, values: &Tensor, size: [i64; 2]) -> Tensor {
    let arguments = (indices, values, size, (Kind::Float, Device::Cpu));
    Tensor::sparse_coo_tensor_indices_size.with_flag(arguments, true)
}

/// `tch::autocast` covers only CUDA.
pub(crate) fn cpu_autocast<T>(body: impl FnOnce() -> T) -> T {
    // SAFETY: these are the C library's `dlsym`, and `at::autocast::clear_cache()`, which does not
    // throw.
    unsafe extern "C" {
        fn dlsym(library: *mut c_void, name: *const c_char) -> Option<extern "C" fn()>;
        #[link_name = "_ZN2at8autocast11clear_cacheEv"]
        safe fn clear_cache();
    }
    const CPU: i8 = 0;
    // SAFETY: a null library is the whole process. Each function is given the type in its name, and
    // neither throws for the CPU.
    let set_enabled = |is_enabled| unsafe {
        use std::mem::transmute;
        let find = |name: &std::ffi::CStr| dlsym(std::ptr::null_mut(), name.as_ptr());
        match find(c"_ZN2at8autocast20set_autocast_enabledEN3c1010DeviceTypeEb") {
            Some(set) => {
                transmute::<extern "C" fn(), extern "C" fn(i8, bool)>(set)(CPU, is_enabled)
            }
            None => {
                let set = find(c"_ZN2at8autocast15set_cpu_enabledEb").unwrap();
                transmute::<extern "C" fn(), extern "C" fn(bool)>(set)(is_enabled);
            }
        }
    };
    set_enabled(true);
    let result = body();
    set_enabled(false);
    clear_cache();
    result
}
