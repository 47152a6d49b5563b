//! What can be passed to a kernel.

use std::{fmt, marker::PhantomData};

use bytemuck::Pod;
use smallvec::SmallVec;

use super::types::RustType;
use crate::{BackendId, Buffer, Result, Span, SpanMut, backend::RawArg, order::Access, queue::Touch};

/// This many arguments need no heap.
pub(super) const INLINE_ARGS: usize = 32;

/// One argument with its Rust type, as a [`KernelArg`] gives it.
#[derive(Debug)]
pub struct Arg<'a> {
    pub(super) value: Value<'a>,
    pub(super) rust_type: RustType,
    /// The kernel is known not to read this memory.
    pub(super) is_only_written: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Value<'a> {
    Memory(Span<'a>, Access),
    Null,
    Scalar(&'a [u8]),
    Local(usize),
}

impl<'a> Arg<'a> {
    #[inline]
    pub(super) fn new(value: Value<'a>, rust_type: RustType) -> Self {
        Self { value, rust_type, is_only_written: false }
    }

    /// Elements of type `T` that the kernel only reads. An empty span is a null pointer.
    #[inline]
    pub fn read<T: Pod>(span: Span<'a>) -> Self {
        Arg::new(Value::Memory(span, Access::Read), RustType::of::<T>())
    }

    /// Elements of type `T` that the kernel may write. An empty span is a null pointer.
    #[inline]
    pub fn write<T: Pod>(span: SpanMut<'a>) -> Self {
        Arg::new(Value::Memory(span.into(), Access::Write), RustType::of::<T>())
    }

    /// Points a memory argument at the start of its buffer, which every driver accepts, and gives the number of bytes
    /// that the kernel must skip. It may not touch those. Any other argument stays as it is, with 0.
    /// So does the host backend's memory, since a Rust slice must not cover bytes that another borrow has.
    ///
    /// The number counts bytes, whatever the element type. A view's `base_and_offset` counts elements.
    pub fn rebased(mut self) -> (Self, usize) {
        let Value::Memory(span, _) = &mut self.value else { return (self, 0) };
        if span.buffer().is_none_or(|buffer| buffer.context().device.backend() == BackendId::HOST) {
            return (self, 0);
        }
        let skipped = span.offset();
        *span = span.extended_to_start();
        (self, skipped)
    }

    /// The same memory as a further argument, which the kernel only reads, for a kernel that works in place.
    ///
    /// On a device both point at the same bytes, so the launch's promise of no data race covers the two together. A
    /// host kernel gets a copy of the input, since Rust's slices may not overlap. Any other argument is repeated.
    pub fn as_input(&self) -> Self {
        let value =
            if let Value::Memory(span, _) = self.value { Value::Memory(span, Access::Read) } else { self.value };
        Self::new(value, self.rust_type)
    }

    fn untyped(self) -> Self {
        Self { rust_type: RustType::BYTES, ..self }
    }

    #[inline]
    pub(crate) fn touch(&self) -> Option<Touch<'a>> {
        let Value::Memory(span, access) = self.value else { return None };
        let buffer = span.buffer()?;
        Some(if self.is_only_written { Touch::overwriting(buffer, span) } else { Touch::new(buffer, access) })
    }

    #[inline]
    pub(super) fn raw(&self) -> Result<RawArg<'a>> {
        Ok(match self.value {
            Value::Memory(span, access) => match span.buffer() {
                Some(buffer) => RawArg::Memory(span.region_in(buffer)?, span.len(), access),
                None => RawArg::Null,
            },
            Value::Null => RawArg::Null,
            Value::Scalar(bytes) => RawArg::Value(bytes),
            Value::Local(bytes) => RawArg::Local(bytes),
        })
    }
}

/// Something that a kernel can take: a `Pod` value, [`Local`], [`Null`], or a borrow of memory.
/// `&mut` lets the kernel write, and `&` promises that it does not.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a kernel's argument",
    label = "not a `Pod` value, `Local`, `Null`, or a borrow of device memory",
    note = "pass a vector as `&vec` or `&mut vec`, a `bool` as a `u8`, and host data in a `UsmVec`"
)]
pub trait KernelArg {
    /// Describes it for one launch.
    fn as_arg(&mut self) -> Arg<'_>;
}

impl<T: Pod> KernelArg for T {
    #[inline]
    fn as_arg(&mut self) -> Arg<'_> {
        Arg::new(Value::Scalar(bytemuck::bytes_of(self)), RustType::of::<T>())
    }
}

impl KernelArg for Arg<'_> {
    #[inline]
    fn as_arg(&mut self) -> Arg<'_> {
        Arg { ..*self }
    }
}

impl KernelArg for Span<'_> {
    #[inline]
    fn as_arg(&mut self) -> Arg<'_> {
        Arg::read::<u8>(*self).untyped()
    }
}

impl KernelArg for SpanMut<'_> {
    #[inline]
    fn as_arg(&mut self) -> Arg<'_> {
        Arg::write::<u8>(self.reborrow()).untyped()
    }
}

impl KernelArg for &Buffer {
    #[inline]
    fn as_arg(&mut self) -> Arg<'_> {
        Arg::read::<u8>(self.span()).untyped()
    }
}

impl KernelArg for &mut Buffer {
    #[inline]
    fn as_arg(&mut self) -> Arg<'_> {
        Arg::write::<u8>(self.span_mut()).untyped()
    }
}

/// Local memory for each work-group, by element count.
#[derive(Clone, Copy, Debug)]
pub struct Local<T> {
    len: usize,
    element: PhantomData<fn() -> T>,
}

impl<T: Pod> Local<T> {
    /// Room for `len` elements, at least 1.
    pub const fn new(len: usize) -> Self {
        Self { len, element: PhantomData }
    }

    /// The number of elements.
    pub const fn count(&self) -> usize {
        self.len
    }
}

impl<T: Pod> KernelArg for Local<T> {
    #[inline]
    fn as_arg(&mut self) -> Arg<'_> {
        Arg::new(Value::Local(self.len.saturating_mul(size_of::<T>())), RustType::of::<T>())
    }
}

/// A null pointer, for a `global` or `constant` parameter of any type.
#[derive(Clone, Copy, Debug)]
pub struct Null;

impl KernelArg for Null {
    #[inline]
    fn as_arg(&mut self) -> Arg<'_> {
        Arg::new(Value::Null, RustType::BYTES)
    }
}

/// Arguments that are put together at run time, of any number.
#[derive(Default)]
pub struct ArgList<'a>(Vec<Box<dyn KernelArg + 'a>>);

impl<'a> ArgList<'a> {
    /// No arguments yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the next argument.
    pub fn push(&mut self, arg: impl KernelArg + 'a) -> &mut Self {
        self.0.push(Box::new(arg));
        self
    }
}

impl fmt::Debug for ArgList<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ArgList").field("len", &self.0.len()).finish()
    }
}

/// All of a launch's arguments: a tuple of up to 32 [`KernelArg`]s, such as `()` or `(&mut y,)`, or an [`ArgList`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a list of kernel arguments",
    label = "expected a tuple of up to 32 arguments, or an `ArgList`",
    note = "one argument is written `(x,)`",
    note = "each is a `Pod` value, `Local`, `Null`, a view, or a vector as `&vec` or `&mut vec`"
)]
pub trait KernelArgs: Sealed {}

#[diagnostic::do_not_recommend]
impl<T: Sealed> KernelArgs for T {}

pub trait Sealed {
    fn with_args<R>(&mut self, call: impl FnOnce(&[Arg<'_>]) -> R) -> R;
}

impl Sealed for ArgList<'_> {
    fn with_args<R>(&mut self, call: impl FnOnce(&[Arg<'_>]) -> R) -> R {
        call(&self.0.iter_mut().map(|arg| arg.as_arg()).collect::<SmallVec<[_; INLINE_ARGS]>>())
    }
}

impl Sealed for &mut ArgList<'_> {
    fn with_args<R>(&mut self, call: impl FnOnce(&[Arg<'_>]) -> R) -> R {
        (**self).with_args(call)
    }
}

/// Calls a macro once for each arity from 32 down to 0, with that many triples of names.
macro_rules! for_each_arity {
    ($implement:ident) => {
        for_each_arity!($implement;
            A0 M0 a0, A1 M1 a1, A2 M2 a2, A3 M3 a3, A4 M4 a4, A5 M5 a5, A6 M6 a6, A7 M7 a7, A8 M8 a8, A9 M9 a9,
            A10 M10 a10, A11 M11 a11, A12 M12 a12, A13 M13 a13, A14 M14 a14, A15 M15 a15, A16 M16 a16, A17 M17 a17,
            A18 M18 a18, A19 M19 a19, A20 M20 a20, A21 M21 a21, A22 M22 a22, A23 M23 a23, A24 M24 a24, A25 M25 a25,
            A26 M26 a26, A27 M27 a27, A28 M28 a28, A29 M29 a29, A30 M30 a30, A31 M31 a31,);
    };
    ($implement:ident;) => { $implement!(); };
    ($implement:ident; $type:ident $marker:ident $value:ident, $($rest:tt)*) => {
        $implement!($type $marker $value, $($rest)*);
        for_each_arity!($implement; $($rest)*);
    };
}
pub(crate) use for_each_arity;

macro_rules! tuple_args {
    ($($type:ident $marker:ident $value:ident,)*) => {
        impl<$($type: KernelArg),*> Sealed for ($($type,)*) {
            #[inline]
            fn with_args<R>(&mut self, call: impl FnOnce(&[Arg<'_>]) -> R) -> R {
                let ($($value,)*) = self;
                call(&[$($value.as_arg()),*])
            }
        }
    };
}
for_each_arity!(tuple_args);
