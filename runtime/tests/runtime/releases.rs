//! Calls that differ between the supported releases of tch and libtorch.

use std::ffi::{CStr, c_char, c_void};
use std::mem::transmute;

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

/// Fused attention. In tch 0.13 and 0.17 that fails without a mask, so the releases from before
/// grouped heads get separate products.
pub(crate) fn attention(queries: &Tensor, keys_and_values: &Tensor, is_causal: bool) -> Tensor {
    trait Attends<Release>: Sized {
        fn attend(self, queries: &Tensor, keys: &Tensor, is_causal: bool) -> Tensor {
            let mut scores = queries.matmul(&keys.transpose(-2, -1));
            if is_causal {
                scores = scores.tril(0);
            }
            scores.softmax(-1, None).matmul(keys)
        }
    }
    type Mask = Option<Tensor>;
    impl<F: Fn(&Tensor, &Tensor, &Tensor, Mask, f64, bool) -> Tensor> Attends<()> for F {}
    impl<F: Fn(&Tensor, &Tensor, &Tensor, Mask, f64, bool, Option<f64>) -> Tensor> Attends<f64> for F {}
    impl<F> Attends<bool> for F
    where
        F: Fn(&Tensor, &Tensor, &Tensor, Mask, f64, bool, Option<f64>, bool) -> Tensor,
    {
        fn attend(self, queries: &Tensor, keys: &Tensor, is_causal: bool) -> Tensor {
            self(queries, keys, keys, None, 0.0, is_causal, None, false)
        }
    }
    Tensor::scaled_dot_product_attention.attend(queries, keys_and_values, is_causal)
}

/// It came with libtorch 2.4.
const SET_AUTOCAST: &CStr = c"_ZN2at8autocast20set_autocast_enabledEN3c1010DeviceTypeEb";
const SET_CPU_AUTOCAST: &CStr = c"_ZN2at8autocast15set_cpu_enabledEb";

// SAFETY: these are the C library's `dlsym`, and `at::autocast::clear_cache()`, which does not throw.
unsafe extern "C" {
    fn dlsym(library: *mut c_void, name: *const c_char) -> Option<extern "C" fn()>;
    #[link_name = "_ZN2at8autocast11clear_cacheEv"]
    safe fn clear_cache();
}

fn find(function: &CStr) -> Option<extern "C" fn()> {
    // SAFETY: a null library is the whole process.
    unsafe { dlsym(std::ptr::null_mut(), function.as_ptr()) }
}

/// Runs `body` under bfloat16 autocast. `tch::autocast` does nothing on the CPU.
pub(crate) fn cpu_autocast<T>(body: impl FnOnce() -> T) -> T {
    const CPU: i8 = 0;
    // SAFETY: each function is given the type in its name, and neither throws for the CPU.
    let set_enabled = |is_enabled| unsafe {
        match find(SET_AUTOCAST) {
            Some(set) => {
                transmute::<extern "C" fn(), extern "C" fn(i8, bool)>(set)(CPU, is_enabled)
            }
            None => {
                let set = find(SET_CPU_AUTOCAST).unwrap();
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

/// Before 2.4, libtorch lacks many kernels for fp16 on the CPU.
pub(crate) fn is_computable(kind: Kind) -> bool {
    kind != Kind::Half || find(SET_AUTOCAST).is_some()
}

/// `_grouped_mm`, unless this release has none for the CPU.
pub(crate) fn grouped_mm(rows: &Tensor, experts: &Tensor, ends: &Tensor) -> Option<Tensor> {
    /// A method of `Tensor` itself is preferred to this one.
    #[allow(dead_code)]
    trait Missing {
        fn f_internal_grouped_mm(
            &self,
            _: &Tensor,
            _: Option<&Tensor>,
            _: Option<&Tensor>,
            _: Option<Kind>,
        ) -> Result<Tensor, ()> {
            Err(())
        }
    }
    impl Missing for Tensor {}
    rows.f_internal_grouped_mm(experts, Some(ends), None, None::<Kind>)
        .ok()
}
