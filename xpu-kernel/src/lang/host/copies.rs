//! Copies between a view's memory and a dense buffer, in the order that reads neighbours.

use std::ptr;

/// An axis of a copy.
#[derive(Clone, Copy)]
pub(crate) struct Axis {
    pub(crate) len: usize,
    /// The bytes from one element to the next, in the view and in the buffer.
    pub(crate) strides: [isize; 2],
}

/// Copies a matrix of elements of `size` bytes from the view to the buffer, or back.
///
/// # Safety
/// On one side each element may be read, and on the other written. They do not overlap.
pub(crate) unsafe fn copy_matrix([view, buffer]: [*mut u8; 2], mut axes: [Axis; 2], size: usize, is_back: bool) {
    // An axis that only repeats the elements stays outside.
    if axes[0].len > 1 && (1..axes[1].strides[0].unsigned_abs()).contains(&axes[0].strides[0].unsigned_abs()) {
        axes.swap(0, 1);
    }
    let [outer, inner] = axes;
    let (target, source, lens) = ((buffer, inner.strides[1]), (view, outer.strides[0]), [outer.len, inner.len]);
    // SAFETY: the caller's promise.
    let done = unsafe {
        match size {
            _ if is_back || [inner.strides[0], outer.strides[1]] != [size as isize; 2] => 0,
            1 => transpose::<u8>(target, source, lens),
            2 => transpose::<u16>(target, source, lens),
            #[cfg(target_arch = "x86_64")]
            4 if inner.len.is_multiple_of(4) => transpose_in_vectors(target, source, lens),
            4 => transpose::<u32>(target, source, lens),
            8 => transpose::<u64>(target, source, lens),
            _ => 0,
        }
    };
    for at in done as isize..outer.len as isize {
        let run = |side: usize| ([view, buffer][side].wrapping_offset(at * outer.strides[side]), inner.strides[side]);
        if inner.strides[0] == size as isize && inner.len * size <= 2048 && at + 4 < outer.len as isize {
            prefetch(run(0).0.wrapping_offset(4 * outer.strides[0]), inner.len * size);
        }
        // SAFETY: the caller's promise.
        unsafe { copy_run(run(usize::from(!is_back)), run(usize::from(is_back)), inner.len, size) };
    }
}

/// Starts to load these bytes into the cache. A tile's rows are too short for the processor's own prefetcher.
#[inline(always)]
fn prefetch(start: *const u8, len: usize) {
    for _line in (0..len).step_by(64).map(|offset| start.wrapping_add(offset)) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch may name any address, and each such processor has SSE.
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(_line.cast());
        }
    }
}

/// Copies `len` elements of `size` bytes, which are so many bytes apart on each side.
///
/// # Safety
/// Each element of the target may be written, and each of the source read. They do not overlap.
#[inline]
pub(crate) unsafe fn copy_run(
    (target, to): (*mut u8, isize),
    (source, from): (*mut u8, isize),
    len: usize,
    size: usize,
) {
    let each = |size| {
        for at in 0..len as isize {
            // SAFETY: the caller's promise.
            unsafe { ptr::copy_nonoverlapping(source.offset(at * from), target.offset(at * to), size) };
        }
    };
    match size {
        // SAFETY: the caller's promise.
        _ if [to, from] == [size as isize; 2] => unsafe { ptr::copy_nonoverlapping(source, target, len * size) },
        // With a constant size each copy is one instruction.
        1 => each(1),
        2 => each(2),
        4 => each(4),
        8 => each(8),
        _ => each(size),
    }
}

/// Turns the source's rows into the target's columns, eight at a time so that their loads overlap. Gives how many it has done.
///
/// # Safety
/// As for [`copy_run`], for a source of these rows and columns, and rows that are so many bytes apart on each side.
unsafe fn transpose<W: Copy>(
    (target, to): (*mut u8, isize),
    (source, from): (*mut u8, isize),
    [rows, columns]: [usize; 2],
) -> usize {
    for first in (0..rows / 8 * 8).step_by(8) {
        for column in 0..columns {
            // SAFETY: the caller's promise.
            unsafe {
                let read =
                    |row: usize| source.offset((first + row) as isize * from).cast::<W>().add(column).read_unaligned();
                target
                    .offset(column as isize * to)
                    .cast::<W>()
                    .add(first)
                    .cast::<[W; 8]>()
                    .write_unaligned(std::array::from_fn(read));
            }
        }
    }
    rows / 8 * 8
}

/// The same, and twice as fast, for elements of 4 bytes in a multiple of four columns. It ends with each cache line that it has
/// begun, on both sides, before it goes on.
///
/// # Safety
/// As for [`transpose`].
#[cfg(target_arch = "x86_64")]
unsafe fn transpose_in_vectors(
    (target, to): (*mut u8, isize),
    (source, from): (*mut u8, isize),
    [rows, columns]: [usize; 2],
) -> usize {
    use std::arch::x86_64::{__m128, _MM_TRANSPOSE4_PS};

    let rows = rows / 4 * 4;
    for top in (0..rows).step_by(16) {
        // Each step along these rows prefetches its share of the next 16.
        let mut next = top + 16..rows.min(top + 32);
        for left in (0..columns).step_by(16) {
            for row in next.by_ref().take(256usize.div_ceil(columns)) {
                prefetch(source.wrapping_offset(row as isize * from), 4 * columns);
            }
            for row in (top..rows.min(top + 16)).step_by(4) {
                for column in (left..columns.min(left + 16)).step_by(4) {
                    // SAFETY: the caller's promise covers these four rows of four, and each such processor has SSE.
                    unsafe {
                        let mut block = std::array::from_fn(|more| {
                            source
                                .offset((row + more) as isize * from)
                                .add(4 * column)
                                .cast::<__m128>()
                                .read_unaligned()
                        });
                        let [a, b, c, d] = &mut block;
                        _MM_TRANSPOSE4_PS(a, b, c, d);
                        for (more, line) in block.into_iter().enumerate() {
                            target
                                .offset((column + more) as isize * to)
                                .add(4 * row)
                                .cast::<__m128>()
                                .write_unaligned(line);
                        }
                    }
                }
            }
        }
    }
    rows
}
