//! libtorch's counted pointers, held by value.

macro_rules! handle {
    ($(#[$doc:meta])* $name:ident = $cxx:literal, $copy:ident, $destroy:ident) => {
        $(#[$doc])*
        #[repr(C)]
        pub struct $name {
            pointer: *const std::ffi::c_void,
        }

        // SAFETY: the C++ type is one intrusive pointer, which may be moved bit for bit; tensor.h
        // asserts its size.
        unsafe impl cxx::ExternType for $name {
            type Id = cxx::type_id!($cxx);
            type Kind = cxx::kind::Trivial;
        }

        // SAFETY: its counts are atomic, and libtorch frees what it points to on any thread.
        unsafe impl Send for $name {}
        // SAFETY: no method that takes `&self` writes to what it points to, but through libtorch's
        // operators, as `tch` allows for tensors that share a storage.
        unsafe impl Sync for $name {}

        impl Clone for $name {
            fn clone(&self) -> Self {
                ffi::$copy(self)
            }
        }

        impl Drop for $name {
            fn drop(&mut self) {
                // SAFETY: C++ constructed this handle, and nothing uses it after this.
                unsafe { ffi::$destroy(self) }
            }
        }
    };
}

pub(crate) use handle;
