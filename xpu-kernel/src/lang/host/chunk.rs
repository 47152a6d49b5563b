//! A run of items with their share of each argument, which one thread works through.

use std::{ops::Deref, sync::atomic::AtomicU8};

use bytemuck::Pod;
use smallvec::SmallVec;

use super::{Outcome, fault};
use crate::{
    Atomic, Cells, Lanes, NdSlice, Tile, Value, Word,
    ir::{MAX_AXES, Scalar},
    lang::operator::{Captures, Operator},
};

/// One argument's share. Widths and strides are in bytes, and an item is a row of one element.
#[derive(Default)]
pub(crate) enum Part<'a> {
    #[default]
    Missing,
    /// A table or a value.
    Whole(&'a [u8]),
    /// A table of elements of this size, and the [extents](crate::ir::Role::extents) that keep it within its bytes.
    Shaped {
        bytes: &'a [u8],
        size: usize,
        extents: &'a [u8],
    },
    /// Elements of this size.
    Atomics(&'a [AtomicU8], usize),
    Cells(&'a [AtomicU8]),
    Read {
        bytes: &'a [u8],
        width: usize,
        stride: usize,
    },
    Write {
        bytes: &'a mut [u8],
        width: usize,
        stride: usize,
    },
}

impl<'a> Part<'a> {
    fn shared(bytes: &'a mut [u8]) -> &'a [AtomicU8] {
        // SAFETY: an `AtomicU8` has the layout of a `u8`, and the bytes are borrowed mutably for as long.
        unsafe { &*(std::ptr::from_mut(bytes) as *const [AtomicU8]) }
    }

    pub(crate) fn atomics(bytes: &'a mut [u8], size: usize) -> Self {
        Self::Atomics(Self::shared(bytes), size)
    }

    pub(crate) fn cells(bytes: &'a mut [u8]) -> Self {
        Self::Cells(Self::shared(bytes))
    }

    /// The share of the items after the first so many.
    pub(crate) fn after(&mut self, items: usize) -> Part<'_> {
        let mut rest = match self {
            Self::Write { bytes, width, stride } => Part::Write { bytes, width: *width, stride: *stride },
            others => others.split_off(0),
        };
        rest.split_off(items);
        rest
    }

    /// Takes the share of the first so many items. One that is only read keeps all its bytes, since rows may overlap.
    pub(crate) fn split_off(&mut self, items: usize) -> Self {
        match *self {
            Self::Missing => Self::Missing,
            Self::Whole(bytes) => Self::Whole(bytes),
            Self::Shaped { bytes, size, extents } => Self::Shaped { bytes, size, extents },
            Self::Atomics(bytes, size) => Self::Atomics(bytes, size),
            Self::Cells(bytes) => Self::Cells(bytes),
            Self::Read { bytes, width, stride } => {
                *self = Self::Read { bytes: &bytes[bytes.len().min(items * stride)..], width, stride };
                Self::Read { bytes, width, stride }
            }
            Self::Write { ref mut bytes, width, stride } => {
                let own = bytes.split_off_mut(..bytes.len().min(items * stride));
                Self::Write { bytes: own.unwrap_or_default(), width, stride }
            }
        }
    }
}

pub(crate) type Parts<'a> = SmallVec<[Part<'a>; 8]>;

/// What a kernel's host form is given. It takes each argument once, in their order, and then runs the items.
pub struct Chunk<'a> {
    parts: &'a mut dyn Iterator<Item = Part<'a>>,
    first: usize,
    len: usize,
    /// The first item's place in the launch's shape.
    place: &'a [usize; MAX_AXES],
}

/// An empty argument is not aligned for anything.
#[inline]
fn typed<T: Pod>(bytes: &[u8]) -> &[T] {
    if bytes.is_empty() { &[] } else { bytemuck::cast_slice(&bytes[..bytes.len() / size_of::<T>() * size_of::<T>()]) }
}

#[inline]
fn typed_mut<T: Pod>(bytes: &mut [u8]) -> &mut [T] {
    let whole = bytes.len() / size_of::<T>() * size_of::<T>();
    if bytes.is_empty() { &mut [] } else { bytemuck::cast_slice_mut(&mut bytes[..whole]) }
}

fn mismatch() -> ! {
    panic!("a kernel's host form and its symbolic form have different parameters")
}

/// The rows of a chunk.
pub struct RowsOf<Elements> {
    elements: Elements,
    width: usize,
    stride: usize,
}

impl<T> RowsOf<&[T]> {
    #[inline(always)]
    pub fn row(&self, item: usize) -> &[T] {
        &self.elements[item * self.stride..][..self.width]
    }
}

impl<T> RowsOf<&mut [T]> {
    #[inline(always)]
    pub fn row(&mut self, item: usize) -> &mut [T] {
        &mut self.elements[item * self.stride..][..self.width]
    }
}

impl<'a> Chunk<'a> {
    pub(crate) fn new(parts: &'a mut dyn Iterator<Item = Part<'a>>, first: usize, len: usize) -> Self {
        Self { parts, first, len, place: &[0; MAX_AXES] }
    }

    pub(crate) fn at(self, place: &'a [usize; MAX_AXES]) -> Self {
        Self { place, ..self }
    }

    /// What gives the place of each of its items.
    #[inline]
    pub fn places<const N: usize>(&self) -> impl Fn(usize) -> [usize; N] + use<N> {
        let first: [usize; N] = std::array::from_fn(|axis| self.place[axis]);
        move |item| std::array::from_fn(|axis| first[axis] + if axis == N - 1 { item } else { 0 })
    }

    #[inline]
    pub fn shaped<T: Pod, const N: usize>(&mut self) -> impl Deref<Target = NdSlice<T, N>> + use<'a, T, N> {
        let Part::Shaped { bytes, size, extents } = self.take() else { mismatch() };
        let word = |number: usize| Scalar::U64.read(&extents[8 * number..]) as usize;
        let first = bytes.as_ptr().wrapping_add(word(0)).cast::<T>();
        if size != size_of::<T>() || extents.len() != 8 * (1 + 2 * N) || !(first.is_aligned() || bytes.is_empty()) {
            mismatch();
        }
        let strides = std::array::from_fn(|axis| word(1 + N + axis) as isize / size as isize);
        // SAFETY: the launch has checked that these extents lie within the bytes, and any of those are a valid `T`.
        unsafe { NdSlice::lent::<'a>(first, std::array::from_fn(|axis| word(1 + axis)), strides) }
    }

    #[inline]
    pub fn tile<T: Pod, const R: usize, const C: usize>(&mut self) -> &'a [Tile<T, R, C>] {
        self.item()
    }

    #[inline]
    pub fn tile_mut<T: Pod, const R: usize, const C: usize>(&mut self) -> &'a mut [Tile<T, R, C>] {
        self.item_mut()
    }

    /// # Safety
    /// The kernel keeps the contract of [`Cells`], and does not keep them past the chunk.
    #[inline]
    pub unsafe fn cells<T: Value>(&mut self) -> Cells<T> {
        let Part::Cells(bytes) = self.take() else { mismatch() };
        Cells::of(bytes)
    }

    /// # Safety
    /// The kernel keeps the contract of [`Lanes`].
    #[inline]
    pub unsafe fn lanes(&mut self) -> Lanes {
        self.take();
        Lanes::ALONE
    }

    /// The number of its first item, and how many it has.
    #[inline]
    pub fn items(&self) -> (usize, usize) {
        (self.first, self.len)
    }

    #[inline]
    fn take(&mut self) -> Part<'a> {
        self.parts.next().unwrap_or_default()
    }

    #[inline]
    pub fn item<T: Pod>(&mut self) -> &'a [T] {
        self.row().elements
    }

    #[inline]
    pub fn item_mut<T: Pod>(&mut self) -> &'a mut [T] {
        self.row_mut().elements
    }

    #[inline]
    pub fn row<T: Pod>(&mut self) -> RowsOf<&'a [T]> {
        let Part::Read { bytes, width, stride } = self.take() else { mismatch() };
        RowsOf { elements: typed(bytes), width: width / size_of::<T>(), stride: stride / size_of::<T>() }
    }

    #[inline]
    pub fn row_mut<T: Pod>(&mut self) -> RowsOf<&'a mut [T]> {
        let Part::Write { bytes, width, stride } = self.take() else { mismatch() };
        RowsOf { elements: typed_mut(bytes), width: width / size_of::<T>(), stride: stride / size_of::<T>() }
    }

    #[inline]
    pub fn table<T: Pod>(&mut self) -> &'a [T] {
        let Part::Whole(bytes) = self.take() else { mismatch() };
        typed(bytes)
    }

    #[inline]
    pub fn optional_table<T: Pod>(&mut self) -> Option<&'a [T]> {
        self.value::<bool>().then_some(self.table())
    }

    #[inline]
    pub fn value<T: Value>(&mut self) -> T {
        T::load_bytes(self.table())
    }

    #[inline]
    pub fn values<C: Captures>(&mut self) -> C {
        C::take(&mut |_| self.table())
    }

    #[inline]
    pub fn captures<O: Operator>(&mut self, _: &O) -> O::Captures {
        self.values()
    }

    pub fn atomics<T: Word>(&mut self) -> &'a [Atomic<T>] {
        let Part::Atomics(bytes, size) = self.take() else { mismatch() };
        let start = bytes.as_ptr().cast::<Atomic<T>>();
        if bytes.is_empty() {
            return &[];
        }
        if size != size_of::<T>() || !start.is_aligned() {
            mismatch();
        }
        // SAFETY: the bytes are aligned and may be shared, any are a valid `T`, and every chunk uses them in this size.
        unsafe { std::slice::from_raw_parts(start, bytes.len() / size) }
    }

    /// Calls `item` for `0..len`, which may each fault.
    #[inline(always)]
    pub fn each(&self, len: usize, mut item: impl FnMut(usize) -> Outcome<()>) {
        for i in 0..len {
            if item(i).is_err() {
                fault::blame(self.first + i);
            }
        }
    }
}
