//! The types that kernels work with.

use std::{
    cmp::Ordering,
    fmt,
    ops::{Range, RangeFrom, RangeInclusive},
};

use bytemuck::Pod;
use half::{bf16, f16};

use super::ops;
use crate::{ir::Scalar, record::Type};

/// A type that a kernel's variable can have: a [`Value`], or one with references in it.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot hold a value of type `{Self}`",
    label = "not a number, `bool`, a reference, or an array, tuple, `Option`, struct or enum of those",
    note = "a device has no heap: use an array, or pass a vector as a `&[T]` parameter",
    note = "a type of your own needs `#[derive(Clone, Copy, xpu::Value)]`, and a type parameter the bound `xpu::Value`"
)]
pub trait Local {
    /// What a message shows of it.
    #[doc(hidden)]
    type Plain: Value;

    #[doc(hidden)]
    fn kernel_type() -> Type;

    #[doc(hidden)]
    fn plain(&self) -> Self::Plain;
}

/// A type that a kernel can compute with, and that a launch can pass by value: a number, `bool`, a struct or an enum that
/// derives `Value` or [`Data`], or an array, tuple or `Option` of those.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot take a value of type `{Self}`",
    label = "not a number, `bool`, or an array, tuple, `Option`, struct or enum of those",
    note = "for a vector, write the parameter as `&[T]`, or mark it `#[item]` or `#[row]`",
    note = "a type of your own needs `#[derive(Clone, Copy, xpu::Value)]`"
)]
pub trait Value: Local<Plain = Self> + Copy + Send + Sync + 'static {
    /// That of its [type](Local::kernel_type).
    #[doc(hidden)]
    const LAYOUT: Layout;

    /// Writes it to the start of the bytes, which are zeros.
    #[doc(hidden)]
    fn store_bytes(&self, bytes: &mut [u8]);

    #[doc(hidden)]
    fn load_bytes(bytes: &[u8]) -> Self;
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
pub trait Primitive: Value + PartialOrd + ops::PartialOrd {
    #[doc(hidden)]
    const SCALAR: Scalar;
}

/// The size and the alignment of some fields, laid out as C does it.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub(crate) size: usize,
    alignment: usize,
}

#[allow(missing_docs, reason = "only the macros use these")]
impl Layout {
    pub const EMPTY: Self = Self { size: 0, alignment: 1 };

    pub const fn of<T>() -> Self {
        Self { size: size_of::<T>(), alignment: align_of::<T>() }
    }

    /// Where a further field of this type would lie.
    pub const fn offset_of<T: Value>(self) -> usize {
        self.size.next_multiple_of(T::LAYOUT.alignment)
    }

    pub const fn then<T: Value>(self) -> Self {
        let alignment = if T::LAYOUT.alignment > self.alignment { T::LAYOUT.alignment } else { self.alignment };
        Self { size: self.offset_of::<T>() + T::LAYOUT.size, alignment }
    }

    pub const fn padded(self) -> Self {
        Self { size: self.size.next_multiple_of(self.alignment), ..self }
    }
}

/// The type of a `Data` struct's field.
pub fn data_type<T: Data>() -> Type {
    T::kernel_type()
}

/// The type of any other field.
pub fn local_type<T: Local>() -> Type {
    T::kernel_type()
}

/// The type that `describe` gives, unless a `T` can refer to another, or has a destructor, which only the host would run.
pub fn unless_recursive<T>(describe: fn() -> Type) -> Type {
    if std::mem::needs_drop::<T>() {
        return Type::Impossible("a type implements `Drop`, which a device does not run; call a method instead");
    }
    Type::unless_recursive(std::any::type_name::<T>(), describe)
}

/// As [`Value::store_bytes`].
#[inline]
pub fn store_data<T: Pod>(value: &T, bytes: &mut [u8]) {
    bytes[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(value));
}

/// As [`Value::load_bytes`].
#[inline]
pub fn load_data<T: Pod>(bytes: &[u8]) -> T {
    bytemuck::pod_read_unaligned(&bytes[..size_of::<T>()])
}

/// Stores a field.
#[inline]
pub fn store_at<T: Value>(value: &T, bytes: &mut [u8], offset: usize) {
    value.store_bytes(&mut bytes[offset..]);
}

/// Loads a field.
#[inline]
pub fn load_at<T: Value>(bytes: &[u8], offset: usize) -> T {
    T::load_bytes(&bytes[offset..])
}

pub(crate) fn bytes_of<T: Value>(value: &T) -> smallvec::SmallVec<[u8; 16]> {
    let mut bytes = smallvec::smallvec![0; T::LAYOUT.size];
    value.store_bytes(&mut bytes);
    bytes
}

/// Implements `Local` for a type that has no references.
macro_rules! plain {
    ($type:ty = $described:expr) => {
        impl Local for $type {
            type Plain = Self;

            fn kernel_type() -> Type {
                $described
            }

            fn plain(&self) -> Self {
                *self
            }
        }
    };
}

macro_rules! numbers {
    ($($type:ty: $scalar:ident,)*) => {$(
        plain!($type = Type::Scalar(Scalar::$scalar));

        impl Primitive for $type {
            const SCALAR: Scalar = Scalar::$scalar;
        }

        impl Value for $type {
            const LAYOUT: Layout = Layout { size: size_of::<Self>(), alignment: size_of::<Self>() };

            #[inline]
            fn store_bytes(&self, bytes: &mut [u8]) {
                store_data(self, bytes);
            }

            #[inline]
            fn load_bytes(bytes: &[u8]) -> Self {
                load_data(bytes)
            }
        }

        #[diagnostic::do_not_recommend]
        impl Data for $type {}
    )*};
}

numbers! {
    u8: U8, u16: U16, u32: U32, u64: U64, usize: USIZE, i8: I8, i16: I16, i32: I32, i64: I64, isize: ISIZE,
    f16: F16, bf16: Bf16, f32: F32, f64: F64,
}

plain!(bool = Type::BOOL);

impl Primitive for bool {
    const SCALAR: Scalar = Scalar::Bool;
}

impl Value for bool {
    const LAYOUT: Layout = u8::LAYOUT;

    fn store_bytes(&self, bytes: &mut [u8]) {
        bytes[0] = (*self).into();
    }

    fn load_bytes(bytes: &[u8]) -> Self {
        bytes[0] != 0
    }
}

plain!(Ordering = Type::enumeration(&[("Less", &[]), ("Equal", &[]), ("Greater", &[])]));

impl Value for Ordering {
    const LAYOUT: Layout = u32::LAYOUT;

    fn store_bytes(&self, bytes: &mut [u8]) {
        (*self as i32 + 1).store_bytes(bytes);
    }

    fn load_bytes(bytes: &[u8]) -> Self {
        u32::load_bytes(bytes).cmp(&1)
    }
}

/// What a message shows in place of a slice, which a device does not send.
#[derive(Clone, Copy)]
pub struct Omitted;

impl fmt::Debug for Omitted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[..]")
    }
}

plain!(Omitted = Type::tuple([]));

impl Value for Omitted {
    const LAYOUT: Layout = Layout::EMPTY;

    fn store_bytes(&self, _: &mut [u8]) {}

    fn load_bytes(_: &[u8]) -> Self {
        Self
    }
}

macro_rules! references {
    ($($thin:ty, $slice:ty;)*) => {$(
        impl<T: Local> Local for $thin {
            type Plain = T::Plain;

            fn kernel_type() -> Type {
                Type::Reference(T::kernel_type().into())
            }

            fn plain(&self) -> T::Plain {
                T::plain(self)
            }
        }

        impl<T: Local> Local for $slice {
            type Plain = Omitted;

            fn kernel_type() -> Type {
                Type::Slice(T::kernel_type().into())
            }

            fn plain(&self) -> Omitted {
                Omitted
            }
        }
    )*};
}

references!(&T, &[T]; &mut T, &mut [T];);

macro_rules! ranges {
    ($($range:ident: $($field:literal)*;)*) => {$(
        impl<T: Local> Local for $range<T> {
            type Plain = Omitted;

            fn kernel_type() -> Type {
                Type::structure(&[$(($field, T::kernel_type())),*])
            }

            fn plain(&self) -> Omitted {
                Omitted
            }
        }
    )*};
}

ranges!(Range: "start" "end"; RangeInclusive: "start" "end"; RangeFrom: "start";);

impl<T: Local, const N: usize> Local for [T; N] {
    type Plain = [T::Plain; N];

    fn kernel_type() -> Type {
        Type::Array(T::kernel_type().into(), N)
    }

    fn plain(&self) -> Self::Plain {
        self.each_ref().map(T::plain)
    }
}

impl<T: Value, const N: usize> Value for [T; N] {
    const LAYOUT: Layout = Layout { size: T::LAYOUT.size * N, ..T::LAYOUT };

    #[inline]
    fn store_bytes(&self, bytes: &mut [u8]) {
        self.iter().enumerate().for_each(|(number, element)| store_at(element, bytes, number * T::LAYOUT.size));
    }

    #[inline]
    fn load_bytes(bytes: &[u8]) -> Self {
        std::array::from_fn(|number| load_at(bytes, number * T::LAYOUT.size))
    }
}

impl<T: Data, const N: usize> Data for [T; N] {}

impl<T: Local> Local for Option<T> {
    type Plain = Option<T::Plain>;

    fn kernel_type() -> Type {
        Type::enumeration(&[("None", &[]), ("Some", &[("0", T::kernel_type())])])
    }

    fn plain(&self) -> Self::Plain {
        self.as_ref().map(T::plain)
    }
}

impl<T: Value> Value for Option<T> {
    const LAYOUT: Layout = <(u32, T)>::LAYOUT;

    #[inline]
    fn store_bytes(&self, bytes: &mut [u8]) {
        self.iter().for_each(|value| (1u32, *value).store_bytes(bytes));
    }

    #[inline]
    fn load_bytes(bytes: &[u8]) -> Self {
        (u32::load_bytes(bytes) != 0).then(|| <(u32, T)>::load_bytes(bytes).1)
    }
}

macro_rules! tuples {
    (@ $($field:ident)*) => {
        #[allow(non_snake_case, clippy::unused_unit, reason = "each field is named as its type")]
        impl<$($field: Local),*> Local for ($($field,)*) {
            type Plain = ($($field::Plain,)*);

            fn kernel_type() -> Type {
                Type::tuple([$($field::kernel_type()),*])
            }

            fn plain(&self) -> Self::Plain {
                let ($($field,)*) = self;
                ($($field.plain(),)*)
            }
        }

        #[allow(non_snake_case, unused, clippy::unused_unit, reason = "each field is named as its type")]
        impl<$($field: Value),*> Value for ($($field,)*) {
            const LAYOUT: Layout = Layout::EMPTY $(.then::<$field>())* .padded();

            #[inline]
            fn store_bytes(&self, bytes: &mut [u8]) {
                let (($($field,)*), mut before) = (self, Layout::EMPTY);
                $(
                    store_at($field, bytes, before.offset_of::<$field>());
                    before = before.then::<$field>();
                )*
            }

            #[inline]
            fn load_bytes(bytes: &[u8]) -> Self {
                let mut before = Layout::EMPTY;
                $(
                    let $field = load_at(bytes, before.offset_of::<$field>());
                    before = before.then::<$field>();
                )*
                ($($field,)*)
            }
        }
    };
    () => { tuples!(@); };
    ($first:ident $($rest:ident)*) => {
        tuples!(@ $first $($rest)*);
        tuples!($($rest)*);
    };
}

tuples!(A B C D E F G H I J K L);

/// A message's values as a device sends them: each scalar in one word, or in two.
pub(crate) fn to_words<T: Value>(values: &T) -> Vec<u32> {
    let bytes = bytes_of(values);
    let words = |(offset, ty): (usize, Scalar)| {
        let bits = ty.read(&bytes[offset..]);
        [bits as u32, (bits >> 32) as u32].into_iter().take(ty.size().div_ceil(4))
    };
    T::kernel_type().scalars().into_iter().flat_map(words).collect()
}

/// Makes a message from such words.
pub(crate) fn formatter<T: Value>(format: fn(T) -> String) -> crate::ir::Formatter {
    std::sync::Arc::new(move |words| {
        let (mut bytes, mut words) = (vec![0; T::LAYOUT.size], words.iter().map(|&word| u64::from(word)));
        for (offset, ty) in T::kernel_type().scalars() {
            let bits = words.by_ref().take(ty.size().div_ceil(4)).zip([0, 32]).map(|(word, shift)| word << shift).sum();
            ty.write(bits, &mut bytes[offset..]);
        }
        format(T::load_bytes(&bytes))
    })
}
