//! Tensors that libtorch lends, and their conversion to and from `tch`'s.

use std::mem::ManuallyDrop;

use tch::Tensor;

use crate::handle::handle;
use crate::{Device, Layout, RawTensor, Result, Storage, StorageId, Version, Weight, ffi};

/// Hands a tensor to `tch`.
///
/// # Safety
///
/// `tensor` must come from C++'s `new`, and have no other owner.
pub(crate) unsafe fn adopt(tensor: *mut RawTensor) -> Tensor {
    // SAFETY: a `tch` tensor is an `at::Tensor` from `new`, which it deletes when dropped.
    unsafe { Tensor::from_ptr(tensor.cast()) }
}

/// Hands a tensor to C++, which must delete it.
pub(crate) fn release(tensor: Tensor) -> *mut RawTensor {
    ManuallyDrop::new(tensor).as_mut_ptr().cast()
}

handle! {
    /// A tensor that may be freed. It follows the tensor through `set_data`.
    WeakTensor = "tch_checkpoint::WeakTensor", copy_weak_tensor, destroy_weak_tensor
}

impl WeakTensor {
    /// The tensor, which is undefined if nothing owns it.
    pub fn upgrade(&self) -> Tensor {
        // SAFETY: C++ has just made it with `new`.
        unsafe { adopt(ffi::upgrade_tensor(self)) }
    }

    /// A number that no other tensor has while this handle exists.
    pub fn id(&self) -> usize {
        self.pointer.addr()
    }

    /// The tensor's figures, if it is alive, dense, and a leaf of autograd's graph.
    pub fn weight(&self) -> Option<Weight> {
        Some(ffi::weight_of(self)).filter(|weight| weight.bytes > 0)
    }
}

impl RawTensor {
    /// Borrows a `tch` tensor.
    pub fn of(tensor: &Tensor) -> &Self {
        // SAFETY: a `tch` tensor points to an `at::Tensor` for as long as it lives.
        unsafe { &*tensor.as_ptr().cast() }
    }

    /// Another owner of the same tensor, history included.
    pub fn to_tensor(&self) -> Tensor {
        // SAFETY: `self` is a live `at::Tensor`, and `tch` only copies from the pointer.
        unsafe { Tensor::clone_from_ptr(std::ptr::from_ref(self).cast_mut().cast()) }
    }

    /// An alias that shares the data and the version counter, and has no history.
    pub fn without_history(&self) -> Result<Tensor> {
        let alias = ffi::without_history(self)?;
        // SAFETY: C++ has just made it with `new`.
        Ok(unsafe { adopt(alias) })
    }

    /// A handle that does not keep it alive.
    pub fn downgrade(&self) -> WeakTensor {
        ffi::downgrade_tensor(self)
    }

    /// Whether autograd, which is saving it, does so as an operator's result and not its input.
    pub fn is_saved_as_result(&self) -> bool {
        ffi::is_result_of_newest_node(self)
    }

    /// Its sizes. A nested tensor has none.
    pub fn shape(&self) -> Vec<i64> {
        match ffi::is_nested(self) {
            true => Vec::new(),
            false => ffi::sizes(self).to_vec(),
        }
    }

    /// Whether it is defined, and lives on the CPU.
    pub fn is_on_cpu(&self) -> bool {
        self.to_tensor().defined() && ffi::tensor_device(self).is_cpu()
    }

    /// Whether it has one of libtorch's quantized types.
    pub fn is_quantized(&self) -> bool {
        ffi::is_quantized(self)
    }

    /// Whether there is a [`WeakStorage`](crate::WeakStorage) of its storage.
    pub fn has_weak_handle(&self) -> bool {
        ffi::has_weak_handle(self)
    }

    /// Its version counter.
    pub fn version(&self) -> Version {
        ffi::version_of(self)
    }

    /// The tensor, if it is plain strided data in a storage that libtorch owns and tracks.
    pub fn dense(&self) -> Option<Dense<'_>> {
        ffi::is_dense(self).then_some(Dense(self))
    }
}

/// A tensor that a [`Storage`] and a [`Layout`] describe fully.
#[derive(Clone, Copy)]
pub struct Dense<'a>(&'a RawTensor);

impl Dense<'_> {
    /// Its bytes.
    pub fn storage(self) -> Storage {
        ffi::storage_of(self.0)
    }

    /// The identity of its storage.
    pub fn storage_id(self) -> StorageId {
        StorageId(ffi::storage_id(self.0))
    }

    /// Where it lives.
    pub fn device(self) -> Device {
        ffi::tensor_device(self.0)
    }

    /// How it reads its storage.
    pub fn layout(self) -> Layout {
        Layout::new(
            ffi::header(self.0),
            ffi::sizes(self.0),
            ffi::strides(self.0),
        )
    }

    /// Its version counter.
    pub fn version(self) -> Version {
        self.0.version()
    }

    /// Another owner of it, history included.
    pub fn to_tensor(self) -> Tensor {
        self.0.to_tensor()
    }

    /// A weak handle to the tensor that it is a view of, or else to itself.
    pub fn downgrade_base(self) -> WeakTensor {
        ffi::downgrade_base(self.0)
    }

    /// Whether it is a leaf that needs a gradient, or a view of one.
    pub fn is_parameter(self) -> bool {
        ffi::is_parameter(self.0)
    }

    /// Whether autograd computed it, or the tensor that it is a view of.
    pub fn has_history(self) -> bool {
        ffi::has_history(self.0)
    }
}
