//! The structs and numbers of `dlpack.h`, version 1.

use std::{ffi::c_void, fmt};

use bytemuck::{Pod, Zeroable};

pub(super) const MAJOR_VERSION: u32 = 1;
pub(super) const READ_ONLY: u64 = 1;

/// A `DLDeviceType`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct DeviceType(pub i32);

impl DeviceType {
    /// Memory that the host can use.
    pub const CPU: Self = Self(1);
    /// CUDA's device memory.
    pub const CUDA: Self = Self(2);
    /// CUDA's pinned memory.
    pub const CUDA_HOST: Self = Self(3);
    /// A `cl_mem`.
    pub const OPENCL: Self = Self(4);
    /// CUDA's managed memory.
    pub const CUDA_MANAGED: Self = Self(13);
}

/// A `DLDevice`, which is what Python's `__dlpack_device__` gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Location {
    /// The sort of memory.
    pub device_type: DeviceType,
    /// The device's number among those of its type.
    pub index: i32,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.device_type {
            DeviceType::CPU => f.write_str("the CPU"),
            DeviceType::CUDA => write!(f, "CUDA device {}", self.index),
            DeviceType::CUDA_HOST => f.write_str("CUDA's pinned memory"),
            DeviceType::OPENCL => write!(f, "OpenCL device {}", self.index),
            DeviceType::CUDA_MANAGED => f.write_str("CUDA's managed memory"),
            DeviceType(number) => write!(f, "a device of DLPack type {number}"),
        }
    }
}

/// A `DLDataType`: what a tensor's elements are. It prints as NumPy names it, such as `float32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct DataType {
    code: u8,
    bits: u8,
    lanes: u16,
}

impl DataType {
    /// That of an element type, to compare a tensor's with.
    pub const fn of<T: Element>() -> Self {
        T::DATA_TYPE
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match ["int", "uint", "float", "handle", "bfloat", "complex", "bool"].get(usize::from(self.code)) {
            Some(&"bool") if self.bits == 8 => f.write_str("bool")?,
            Some(name) => write!(f, "{name}{}", self.bits)?,
            None => write!(f, "{} bits of DLPack type {}", self.bits, self.code)?,
        }
        if self.lanes == 1 { Ok(()) } else { write!(f, " in vectors of {}", self.lanes) }
    }
}

/// An element of a tensor of `bool`s: a byte that is true unless it is 0. Rust's `bool` cannot be in device memory, where a
/// kernel may write any bits. Kernels and flags take it as a `u8`, through a view's `cast`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Bool(pub u8);

// SAFETY: it is a `u8`.
unsafe impl Zeroable for Bool {}
// SAFETY: as above.
unsafe impl Pod for Bool {}

impl From<bool> for Bool {
    fn from(value: bool) -> Self {
        Self(value.into())
    }
}

impl From<Bool> for bool {
    fn from(value: Bool) -> Self {
        value.0 != 0
    }
}

/// What DLPack has a code for: an integer of up to 64 bits, `f32`, `f64`, the `half` crate's two types, or [`Bool`].
pub trait Element: Pod + Sealed {}

pub trait Sealed {
    const DATA_TYPE: DataType;
}

macro_rules! elements {
    ($($code:literal: $($type:ty),*;)*) => {$($(
        impl Element for $type {}

        impl Sealed for $type {
            const DATA_TYPE: DataType = DataType { code: $code, bits: 8 * size_of::<$type>() as u8, lanes: 1 };
        }
    )*)*};
}

elements! {
    0: i8, i16, i32, i64;
    1: u8, u16, u32, u64;
    2: half::f16, f32, f64;
    4: half::bf16;
    6: Bool;
}

/// A `DLTensor`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Description {
    /// An address, or a `cl_mem`.
    pub(super) data: *mut c_void,
    pub(super) location: Location,
    pub(super) dimensions: i32,
    pub(super) data_type: DataType,
    pub(super) shape: *mut i64,
    /// In elements. Null means compact, with the last dimension varying fastest.
    pub(super) strides: *mut i64,
    pub(super) byte_offset: u64,
}

/// A `DLManagedTensor`.
#[repr(C)]
pub(super) struct Legacy {
    pub(super) description: Description,
    pub(super) context: *mut c_void,
    pub(super) deleter: Option<unsafe extern "C" fn(*mut Self)>,
}

/// A `DLManagedTensorVersioned`. Every major version keeps the fields up to the deleter, and may change the rest.
#[repr(C)]
pub(super) struct Versioned {
    /// Major and minor.
    pub(super) version: [u32; 2],
    pub(super) context: *mut c_void,
    pub(super) deleter: Option<unsafe extern "C" fn(*mut Self)>,
    pub(super) flags: u64,
    pub(super) description: Description,
}

/// The strides of a compact tensor of this shape, whose number of elements fits an `isize` unless it is 0.
pub(super) fn compact_strides(shape: &[usize]) -> Vec<i64> {
    let mut strides = vec![1i64; shape.len()];
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis].saturating_mul(shape[axis].max(1) as i64);
    }
    strides
}

/// The number of elements, unless that or a dimension overflows an `isize`.
pub(super) fn element_count(shape: &[usize]) -> Option<usize> {
    let fits = |count: &usize| isize::try_from(*count).is_ok();
    let count = if shape.contains(&0) { Some(0) } else { shape.iter().copied().try_fold(1, usize::checked_mul) };
    count.filter(|count| fits(count) && shape.iter().all(fits))
}
