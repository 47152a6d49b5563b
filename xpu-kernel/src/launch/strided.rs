//! Items and tiles of views with a shape, on the host.
//!
//! A host form only takes elements that are side by side. So the items run a few at a time, and those of a view's elements that
//! lie apart are copied to a buffer and back.

use std::{cell::Cell, marker::PhantomData};

use smallvec::SmallVec;

use super::runner::Run;
use crate::{
    ir::{MAX_AXES, Parameter, Scalar},
    lang::host::{
        Chunk, Part,
        copies::{Axis, copy_matrix, copy_run},
        fault,
    },
};

/// The most items whose elements are copied at once.
const BATCH: usize = 512;
/// A row with fewer items is not worth a call of its own.
const SHORT_ROW: usize = 64;

type Place = [usize; MAX_AXES];

/// A parameter that is items or tiles. Its elements lie within its memory, and no two that are written are the same.
pub(super) struct View<'a> {
    first: *mut u8,
    parameter: Parameter,
    /// Whether its old elements are needed, and whether it gets new ones.
    is_read: bool,
    is_written: bool,
    /// The bytes that an item has.
    share: usize,
    /// Whether a row's elements can be used where they lie.
    has_dense_rows: bool,
    shape: Place,
    /// In bytes.
    strides: [isize; MAX_AXES],
    memory: PhantomData<&'a mut [u8]>,
}

// SAFETY: threads run different items, and so write different elements.
unsafe impl Sync for View<'_> {}

/// Moves on by `len` items, which do not pass the end of their row.
fn advance(place: &mut Place, shape: &[usize], mut len: usize) {
    for (index, &end) in place.iter_mut().zip(shape).rev() {
        (*index, len) = if *index + len == end { (0, 1) } else { (*index + len, 0) };
    }
}

impl<'a> View<'a> {
    /// # Safety
    /// `arguments` are those that [`bind`](super::binding::bind) has made for the memory, which stays borrowed as the
    /// parameter's role needs.
    pub(super) unsafe fn new(
        memory: *mut u8,
        parameter: Parameter,
        arguments: &'a [u8],
        is_only_written: bool,
    ) -> Self {
        let (Parameter { rank, offset, .. }, role) = (parameter, parameter.memory.map(|(_, role)| role));
        let lens = if role.is_some_and(|role| role.is_tiled()) { rank } else { 0 };
        let word = |number: usize| Scalar::U64.read(&arguments[offset + 8 * number..]) as usize;
        Self {
            first: memory.wrapping_add(word(0)),
            parameter,
            // An item may leave its element as it is.
            is_read: !is_only_written || lens == 0,
            is_written: role.is_some_and(|role| role.is_written()),
            share: parameter.size * parameter.tile[0] * parameter.tile[1],
            has_dense_rows: lens == 0 && word(rank) == parameter.size,
            shape: std::array::from_fn(|axis| if axis < lens { word(1 + axis) } else { 0 }),
            strides: std::array::from_fn(|axis| if axis < rank { word(1 + lens + axis) as isize } else { 0 }),
            memory: PhantomData,
        }
    }

    fn is_tiled(&self) -> bool {
        self.parameter.memory.is_some_and(|(_, role)| role.is_tiled())
    }

    #[inline]
    fn address(&self, place: &Place) -> *mut u8 {
        self.first.wrapping_offset(
            place[..self.parameter.rank]
                .iter()
                .zip(&self.strides)
                .map(|(&index, stride)| index as isize * stride)
                .sum(),
        )
    }

    /// The share of `count` items from this place on, which is copied to the buffer if there is one.
    ///
    /// # Safety
    /// As for [`exchange`](Self::exchange). With no buffer, the items lie in one [dense row](Self::has_dense_rows).
    #[inline]
    unsafe fn part<'p>(
        &'p self,
        buffer: Option<&'p mut [u8]>,
        place: &Place,
        shape: &[usize],
        count: usize,
    ) -> Part<'p> {
        let (width, stride, len) = (self.share, self.share, count * self.share);
        // SAFETY: the caller's promise.
        unsafe {
            let start = buffer.map_or_else(
                || self.address(place),
                |buffer| {
                    self.is_read.then(|| self.exchange(&mut buffer[..len], *place, shape, false));
                    buffer[..len].as_mut_ptr()
                },
            );
            match self.is_written {
                true => Part::Write { bytes: std::slice::from_raw_parts_mut(start, len), width, stride },
                false => Part::Read { bytes: std::slice::from_raw_parts(start, len), width, stride },
            }
        }
    }

    /// Copies what the items from this place on have, to the buffer or back from it.
    ///
    /// # Safety
    /// The buffer has the share of at most as many items as are left, and of one if that is a tile. No other thread runs them.
    #[inline(never)]
    unsafe fn exchange(&self, buffer: &mut [u8], mut place: Place, shape: &[usize], is_back: bool) {
        let (Parameter { size, tile: [rows, columns], .. }, last) = (self.parameter, shape.len() - 1);
        if !self.is_tiled() {
            let mut rest = buffer;
            while let len @ 1.. = (rest.len() / size).min(shape[last] - place[last]) {
                let (own, theirs) = ((self.address(&place), self.strides[last]), (rest.as_mut_ptr(), size as isize));
                let (target, source) = if is_back { (own, theirs) } else { (theirs, own) };
                // SAFETY: the run lies within the view's shape and the buffer.
                unsafe { copy_run(target, source, len, size) };
                advance(&mut place, shape, len);
                rest = &mut rest[len * size..];
            }
            return;
        }
        let mut axes = [columns * size, size].map(|step| Axis { len: 1, strides: [0, step as isize] });
        for ((axis, len), own) in (0..=last).rev().zip([columns, rows]).zip(axes.iter_mut().rev()) {
            place[axis] *= len;
            (own.len, own.strides[0]) = (len.min(self.shape[axis] - place[axis]), self.strides[axis]);
        }
        if !is_back && axes[0].len * axes[1].len < rows * columns {
            buffer.fill(0);
        }
        // SAFETY: the axes have only those of the tile's elements that exist.
        unsafe { copy_matrix([self.address(&place), buffer.as_mut_ptr()], axes, size, is_back) };
    }
}

/// A launch with a shape.
pub(super) struct Launch<'a> {
    pub(super) run: &'a Run,
    pub(super) shape: SmallVec<[usize; MAX_AXES]>,
    pub(super) views: SmallVec<[View<'a>; 8]>,
    /// Whether the host form asks for its items' places, which it can only have within one row.
    pub(super) has_index: bool,
}

impl Launch<'_> {
    /// Runs `len` items from the one of the number `first`, whose other arguments the parts have.
    ///
    /// # Safety
    /// The items exist, and no other thread runs any of them.
    pub(super) unsafe fn run(&self, parts: &mut [Part<'_>], first: usize, len: usize) {
        thread_local!(static BUFFERS: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });
        let (Self { shape, views, .. }, last) = (self, self.shape.len() - 1);
        let joins_rows = shape[last] < SHORT_ROW && !self.has_index;
        let is_copied = |view: &View<'_>| joins_rows || !view.has_dense_rows;
        let widest = views.iter().filter(|view| is_copied(view)).map(|view| view.share).max();
        let most = if views.iter().any(View::is_tiled) {
            1
        } else {
            widest.map_or(len, |bytes| (16 * BATCH).div_ceil(bytes).min(BATCH))
        };
        let room =
            |view: &View<'_>| if is_copied(view) { most * view.share + view.parameter.alignment.max(64) } else { 0 };
        let (mut memory, needed) = (BUFFERS.take(), views.iter().map(room).sum());
        memory.resize(memory.len().max(needed), 0);
        let mut rest = &mut memory[..];
        let mut buffers = SmallVec::<[_; 8]>::from_iter(views.iter().map(|view| {
            let own = rest.split_off_mut(..room(view)).unwrap_or_default();
            let skipped = own.as_ptr().align_offset(view.parameter.alignment.max(64)).min(own.len());
            &mut own[skipped..]
        }));

        let (mut place, mut number, mut done) = ([0; MAX_AXES], first, 0);
        for (index, &len) in place.iter_mut().zip(shape).rev() {
            (*index, number) = (number % len, number / len);
        }
        while done < len {
            let count = most.min(len - done).min(if joins_rows { most } else { shape[last] - place[last] });
            // Only a view has no part.
            let mut own = views.iter().zip(buffers.iter_mut());
            let mut shares =
                parts.iter_mut().map(|part| match matches!(part, Part::Missing).then(|| own.next()).flatten() {
                    // SAFETY: the items exist, and are this thread's.
                    Some((view, buffer)) => unsafe {
                        view.part(is_copied(view).then_some(buffer), &place, shape, count)
                    },
                    None => part.after(done),
                });
            let has_faulted =
                fault::has_faulted(|| (self.run)(Chunk::new(&mut shares, first + done, count).at(&place)));
            // As on a device, a tile is stored only by an item that reaches its end. The buffer may still have another's.
            let is_stored = |view: &View<'_>| view.is_written && is_copied(view) && !(has_faulted && view.is_tiled());
            for (view, buffer) in views.iter().zip(&mut buffers).filter(|(view, _)| is_stored(view)) {
                // SAFETY: as above.
                unsafe { view.exchange(&mut buffer[..count * view.share], place, shape, true) };
            }
            let mut left = count;
            while let step @ 1.. = left.min(shape[last] - place[last]) {
                advance(&mut place, shape, step);
                left -= step;
            }
            done += count;
        }
        drop(buffers);
        BUFFERS.set(memory);
    }
}
