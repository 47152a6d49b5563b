//! The types that kernels work with.

use bytemuck::Pod;
use half::{bf16, f16};

use crate::ir::{Scalar, Type};

/// A type that a kernel's variable can have: a number, `bool`, a [`Data`] struct, or an array or tuple of those.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot hold a value of type `{Self}`",
    label = "not a number, `bool`, array, tuple or `Data` struct",
    note = "a device has no heap: use an array, or pass a vector as a `&[T]` parameter",
    note = "a struct of your own needs `#[repr(C)]` and `#[derive(Clone, Copy, Pod, Zeroable, Data)]`"
)]
pub trait Value: Copy + Send + Sync + 'static {
    /// Whether it is a 16-bit float.
    #[doc(hidden)]
    const IS_HALF: bool = false;

    #[doc(hidden)]
    fn kernel_type() -> Type;

    /// Adds the bits of each scalar, in order.
    #[doc(hidden)]
    fn flatten(self, scalars: &mut Vec<u64>);
}

/// A type that a kernel can find in memory: a number, a struct that derives `Data`, or an array of those.
///
/// It has the same layout on the host and on every device.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot take `{Self}` from memory",
    label = "not a number, a `Data` struct, or an array of those",
    note = "a struct of your own needs `#[repr(C)]` and `#[derive(Clone, Copy, Pod, Zeroable, Data)]`"
)]
pub trait Data: Value + Pod {}

/// A number or `bool`.
#[diagnostic::on_unimplemented(
    message = "in a kernel, only numbers and `bool` have operators and methods, and `{Self}` is neither",
    note = "work on its fields or elements, or write a `#[function]` that does"
)]
pub trait Primitive: Value + PartialOrd {
    #[doc(hidden)]
    const SCALAR: Scalar;
}

/// A type that a launch can pass by value.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot take `{Self}` by value",
    label = "not a number, `bool`, a `Data` struct, or an array of numbers or structs",
    note = "for a vector, write the parameter as `&[T]`, or mark it `#[item]` or `#[row]`"
)]
pub trait ByValue: Value {
    #[doc(hidden)]
    fn as_bytes(&self) -> &[u8];

    #[doc(hidden)]
    fn from_bytes(bytes: &[u8]) -> Self;
}

#[diagnostic::do_not_recommend]
impl<T: Data> ByValue for T {
    #[inline]
    fn as_bytes(&self) -> &[u8] {
        bytemuck::bytes_of(self)
    }

    #[inline]
    fn from_bytes(bytes: &[u8]) -> Self {
        bytemuck::pod_read_unaligned(bytes)
    }
}

impl ByValue for bool {
    fn as_bytes(&self) -> &[u8] {
        bytemuck::bytes_of(self)
    }

    fn from_bytes(bytes: &[u8]) -> Self {
        bytes != [0]
    }
}

macro_rules! primitives {
    ($($type:ty: $scalar:ident $(by $to_bits:ident)?,)*) => {$(
        impl Primitive for $type {
            const SCALAR: Scalar = Scalar::$scalar;
        }

        impl Value for $type {
            const IS_HALF: bool = matches!(Self::SCALAR, Scalar::F16 | Scalar::Bf16);

            fn kernel_type() -> Type {
                Type::Scalar(Self::SCALAR)
            }

            fn flatten(self, scalars: &mut Vec<u64>) {
                scalars.push(self$(.$to_bits())? as u64);
            }
        }
    )*};
}

primitives! {
    bool: Bool, u8: U8, u16: U16, u32: U32, u64: U64, usize: USIZE, i8: I8, i16: I16, i32: I32, i64: I64, isize: ISIZE,
    f16: F16 by to_bits, bf16: Bf16 by to_bits, f32: F32 by to_bits, f64: F64 by to_bits,
}

macro_rules! data {
    ($($type:ty)*) => {$(#[diagnostic::do_not_recommend] impl Data for $type {})*};
}

data!(u8 u16 u32 u64 usize i8 i16 i32 i64 isize f16 bf16 f32 f64);

impl<T: Value, const N: usize> Value for [T; N] {
    fn kernel_type() -> Type {
        Type::Array(T::kernel_type().into(), N)
    }

    fn flatten(self, scalars: &mut Vec<u64>) {
        self.into_iter().for_each(|element| element.flatten(scalars));
    }
}

impl<T: Data, const N: usize> Data for [T; N] {}

impl Value for () {
    fn kernel_type() -> Type {
        Type::Unit
    }

    fn flatten(self, _: &mut Vec<u64>) {}
}

macro_rules! tuples {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<$first: Value, $($rest: Value),*> Value for ($first, $($rest),*) {
            fn kernel_type() -> Type {
                Type::tuple(&[$first::kernel_type(), $($rest::kernel_type()),*])
            }

            #[allow(non_snake_case, reason = "each field is named as its type")]
            fn flatten(self, scalars: &mut Vec<u64>) {
                let ($first, $($rest),*) = self;
                $first.flatten(scalars);
                $($rest.flatten(scalars);)*
            }
        }
        tuples!($($rest)*);
    };
}

tuples!(A B C D E F G H I J K L);
