//! How a tensor reads its storage.

use smallvec::SmallVec;
use tch::Kind;

use crate::ffi::Header;
use crate::{Device, Error, Result, Storage};

/// All that a dense tensor is, apart from its storage, its version and its history.
#[derive(Clone, Debug)]
pub struct Layout {
    pub(crate) header: Header,
    /// The sizes, then the strides.
    pub(crate) dims: SmallVec<[i64; 8]>,
}

impl Layout {
    pub(crate) fn new(header: Header, sizes: &[i64], strides: &[i64]) -> Self {
        let mut dims = SmallVec::from_slice(sizes);
        dims.extend_from_slice(strides);
        Self { header, dims }
    }

    /// Where the tensor lives.
    pub fn device(&self) -> Device {
        self.header.device
    }

    /// Its shape.
    pub fn sizes(&self) -> &[i64] {
        &self.dims[..self.dims.len() / 2]
    }

    /// How many elements of its storage each dimension steps over.
    pub fn strides(&self) -> &[i64] {
        &self.dims[self.dims.len() / 2..]
    }

    /// Whether its elements are true or false.
    pub fn is_boolean(&self) -> bool {
        // The number is that of `c10::ScalarType`.
        self.header.dtype == 11
    }

    /// Whether its elements are whole numbers, or true or false.
    pub fn is_integral(&self) -> bool {
        matches!(self.header.dtype, 0..=4) || self.is_boolean()
    }

    /// Whether the tensor needs a gradient.
    pub fn requires_grad(&self) -> bool {
        self.header.requires_grad
    }

    /// The same layout, for a tensor that needs no gradient.
    pub fn without_gradient(mut self) -> Self {
        self.header.requires_grad = false;
        self
    }

    /// How many elements of its storage come before its first.
    pub fn offset(&self) -> i64 {
        self.header.offset
    }

    /// The size of one element.
    pub fn item_size(&self) -> usize {
        self.header.item_size.into()
    }

    /// The type of its floating-point numbers, or of their real parts, if they have 16 bits or more.
    pub fn float_kind(&self) -> Option<Kind> {
        // The numbers are those of `c10::ScalarType`.
        match self.header.dtype {
            5 | 8 => Some(Kind::Half),
            6 | 9 => Some(Kind::Float),
            7 | 10 => Some(Kind::Double),
            15 => Some(Kind::BFloat16),
            _ => None,
        }
    }

    /// The bits of the number one, if the element type is a usual one for a mask.
    pub fn bits_of_one(&self) -> Option<u64> {
        // The numbers are those of `c10::ScalarType`.
        match self.header.dtype {
            0..=4 | 11 => Some(1),
            5 => Some(0x3c00),
            6 => Some(1_f32.to_bits().into()),
            7 => Some(1_f64.to_bits()),
            15 => Some(0x3f80),
            _ => None,
        }
    }

    /// The size of all its elements.
    pub fn bytes(&self) -> usize {
        let sizes = self.axes().map(|(size, _)| size as usize);
        sizes.fold(self.item_size(), usize::saturating_mul)
    }

    /// Whether it has no more than one element.
    pub fn is_one_element(&self) -> bool {
        self.bytes() <= self.item_size()
    }

    /// Whether both read the same elements in the same order.
    pub fn reads_like(&self, other: &Self) -> bool {
        let key = |header: &Header| (header.dtype, header.offset, header.device);
        key(&self.header) == key(&other.header) && self.dims == other.dims
    }

    /// Whether no two of its elements can share an address.
    pub fn is_free_of_overlap(&self) -> bool {
        let axes = self.axes().filter(|(size, _)| *size > 1);
        let mut axes: SmallVec<[_; 4]> = axes.collect();
        axes.sort_unstable_by_key(|(_, stride)| *stride);
        let mut reach = 0;
        axes.into_iter().all(|(size, stride)| {
            let is_clear = stride > reach;
            reach += (size - 1) * stride;
            is_clear
        })
    }

    /// Whether it reads every byte of a storage of this size.
    pub fn covers(&self, storage_bytes: usize) -> bool {
        self.bytes() == storage_bytes && self.is_free_of_overlap()
    }

    pub(crate) fn check_fits(&self, storage: &Storage) -> Result<()> {
        let last = self.axes().map(|(size, stride)| (size - 1) * stride);
        let end = (self.header.offset + last.sum::<i64>() + 1).max(0) as usize * self.item_size();
        let is_empty = self.bytes() == 0;
        if storage.device() == self.device() && (is_empty || end <= storage.bytes()) {
            return Ok(());
        }
        Err(Error("a view reaches outside its storage".into()))
    }

    fn axes(&self) -> impl Iterator<Item = (i64, i64)> {
        let (sizes, strides) = self.dims.split_at(self.dims.len() / 2);
        sizes.iter().copied().zip(strides.iter().copied())
    }
}
