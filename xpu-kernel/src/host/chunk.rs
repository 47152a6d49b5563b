//! A run of items with their share of each argument, which one thread works through.

use std::{
    cell::Cell,
    marker::PhantomData,
    sync::atomic::AtomicU8,
    time::{Duration, Instant},
};

use bytemuck::Pod;
use smallvec::SmallVec;

use super::{Outcome, fault, pool::pool};
use crate::{Atomic, atomic::Word, ir::Site, value::ByValue};

/// One argument's share. Widths and strides are in bytes, and an item is a row of one element.
#[derive(Default)]
pub(crate) enum Part<'a> {
    #[default]
    Taken,
    /// A table or a value.
    Whole(&'a [u8]),
    /// Elements of this size.
    Atomics(&'a [AtomicU8], usize),
    Scattered(&'a [AtomicU8]),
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

    pub(crate) fn scattered(bytes: &'a mut [u8]) -> Self {
        Self::Scattered(Self::shared(bytes))
    }

    /// The shares of the first `items`, and of the rest.
    fn split(&mut self, items: usize) -> (Part<'_>, Part<'_>) {
        match *self {
            Self::Taken => (Part::Taken, Part::Taken),
            Self::Whole(bytes) => (Part::Whole(bytes), Part::Whole(bytes)),
            Self::Atomics(bytes, size) => (Part::Atomics(bytes, size), Part::Atomics(bytes, size)),
            Self::Scattered(bytes) => (Part::Scattered(bytes), Part::Scattered(bytes)),
            Self::Read { bytes, width, stride } => {
                let rest = &bytes[bytes.len().min(items * stride)..];
                (Part::Read { bytes, width, stride }, Part::Read { bytes: rest, width, stride })
            }
            Self::Write { ref mut bytes, width, stride } => {
                let (bytes, rest) = bytes.split_at_mut(bytes.len().min(items * stride));
                (Part::Write { bytes, width, stride }, Part::Write { bytes: rest, width, stride })
            }
        }
    }
}

type Parts<'a> = SmallVec<[Part<'a>; 8]>;

fn split<'a>(parts: &'a mut [Part<'_>], items: usize) -> (Parts<'a>, Parts<'a>) {
    parts.iter_mut().map(|part| part.split(items)).unzip()
}

/// What a kernel's host form is given. It takes each argument once, by its position, and then runs the items.
pub struct Chunk<'a> {
    parts: Parts<'a>,
    first: usize,
    len: usize,
    /// The fault of the first item that has had one.
    fault: &'a Cell<Option<Site>>,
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
    panic!("a kernel's host form and its twin have different parameters")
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

/// Elements that any item may store to, and none may read.
pub struct Scattered<'a, T>(&'a [AtomicU8], PhantomData<T>);

impl<T: Pod> Scattered<'_, T> {
    /// # Safety
    /// No other item of the launch stores to this element.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn store(&self, index: usize, value: T) -> Outcome<()> {
        fault::require(index < self.0.len() / size_of::<T>(), Site::INDEX)?;
        // SAFETY: the element lies within bytes that may be changed through a shared borrow, and is the caller's alone.
        unsafe { self.0.as_ptr().cast::<T>().cast_mut().add(index).write_unaligned(value) };
        Ok(())
    }
}

impl<'a> Chunk<'a> {
    pub fn scattered<T: Pod>(&mut self, position: usize) -> Scattered<'a, T> {
        let Part::Scattered(bytes) = self.take(position) else { mismatch() };
        Scattered(bytes, PhantomData)
    }

    /// The number of its first item, and how many it has.
    #[inline]
    pub fn items(&self) -> (usize, usize) {
        (self.first, self.len)
    }

    fn take(&mut self, position: usize) -> Part<'a> {
        std::mem::take(&mut self.parts[position])
    }

    #[inline]
    pub fn item<T: Pod>(&mut self, position: usize) -> &'a [T] {
        self.row(position).elements
    }

    #[inline]
    pub fn item_mut<T: Pod>(&mut self, position: usize) -> &'a mut [T] {
        self.row_mut(position).elements
    }

    #[inline]
    pub fn row<T: Pod>(&mut self, position: usize) -> RowsOf<&'a [T]> {
        let Part::Read { bytes, width, stride } = self.take(position) else { mismatch() };
        RowsOf { elements: typed(bytes), width: width / size_of::<T>(), stride: stride / size_of::<T>() }
    }

    #[inline]
    pub fn row_mut<T: Pod>(&mut self, position: usize) -> RowsOf<&'a mut [T]> {
        let Part::Write { bytes, width, stride } = self.take(position) else { mismatch() };
        RowsOf { elements: typed_mut(bytes), width: width / size_of::<T>(), stride: stride / size_of::<T>() }
    }

    #[inline]
    pub fn table<T: Pod>(&mut self, position: usize) -> &'a [T] {
        let Part::Whole(bytes) = self.take(position) else { mismatch() };
        typed(bytes)
    }

    #[inline]
    pub fn value<T: ByValue>(&mut self, position: usize) -> T {
        T::from_bytes(self.table(position))
    }

    pub fn atomics<T: Word>(&mut self, position: usize) -> &'a [Atomic<T>] {
        let Part::Atomics(bytes, size) = self.take(position) else { mismatch() };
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

    /// Calls `item` for `0..len`, and keeps the first fault.
    #[inline(always)]
    pub fn each(&self, len: usize, mut item: impl FnMut(usize) -> Outcome<()>) {
        #[cold]
        fn keep(first: &Cell<Option<Site>>, site: Site) {
            first.set(first.get().or(Some(site)));
        }
        for i in 0..len {
            if let Err(fault) = item(i) {
                keep(self.fault, fault.0);
            }
        }
    }
}

/// How a kernel's items are shared out.
pub(crate) struct Runner {
    pub(crate) run: crate::launch::Run,
    /// The statements in an item, as a guess at its cost.
    pub(crate) weight: usize,
    /// An item has loops, so it may cost far more than that.
    pub(crate) has_loops: bool,
    /// The results depend on the order of the items, so one thread runs them all.
    pub(crate) is_ordered: bool,
}

impl Runner {
    /// Work of this weight takes about as long as waking the pool.
    const MIN_WEIGHT: usize = 1 << 18;
    const MIN_TIME: Duration = Duration::from_micros(20);

    /// Runs every item, and gives the fault of the first that has one.
    pub(crate) fn run_all(&self, parts: &mut [Part<'_>], len: usize) -> Option<Site> {
        let grain = Self::MIN_WEIGHT.div_ceil(self.weight);
        if self.is_ordered || (len <= grain && !self.has_loops) {
            return self.in_order(parts, 0, len);
        }
        // The cost of a loop shows only when it runs. So this thread starts, with ever more items at a time.
        let (mut done, mut fault, start) = (0, None, Instant::now());
        while len <= grain && done < len && start.elapsed() < Self::MIN_TIME {
            let step = (len - done).min(done + 1);
            fault = fault.or(self.in_order(&mut split(parts, done).1, done, step));
            done += step;
        }
        let (rest, len) = (&mut split(parts, done).1, len - done);
        fault.or(match (len > 1).then(pool).flatten() {
            Some(pool) => {
                let least = if self.has_loops { 1 } else { grain / 4 };
                let grain = least.max(len.div_ceil(8 * pool.current_num_threads()));
                pool.install(|| self.in_parallel(rest, done, len, grain))
            }
            None => self.in_order(rest, done, len),
        })
    }

    fn in_parallel(&self, parts: &mut [Part<'_>], first: usize, len: usize, grain: usize) -> Option<Site> {
        if len <= grain {
            return self.in_order(parts, first, len);
        }
        let half = len / 2;
        let (mut front, mut back) = split(parts, half);
        let (early, late) = rayon::join(
            || self.in_parallel(&mut front, first, half, grain),
            || self.in_parallel(&mut back, first + half, len - half, grain),
        );
        early.or(late)
    }

    fn in_order(&self, parts: &mut [Part<'_>], first: usize, len: usize) -> Option<Site> {
        let fault = Cell::new(None);
        if len > 0 {
            fault::in_launch(|| (self.run)(Chunk { parts: split(parts, 0).1, first, len, fault: &fault }));
        }
        fault.get()
    }
}
