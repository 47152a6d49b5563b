//! The product of two tiles, with the processor's widest vectors.
//!
//! The right factor is copied a panel at a time, which is a few vectors wide and fits the first-level cache. A block of sums, a
//! few rows high, then stays in registers while it passes down the panel. Each sum takes its products in turn, so the result is
//! the same with any vectors.

use std::array::from_fn;

use smallvec::SmallVec;

use super::cast;
use crate::{Numeric, ir::Scalar};

/// The most rows in a panel.
const DEPTH: usize = 128;

/// A row of a panel, which starts a cache line.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Line<S, const WIDTH: usize>([S; WIDTH]);

/// Row-major matrices: `sums` and `right` have rows of `columns`, and `left` of `inner`.
struct Product<'a, T: Numeric> {
    sums: &'a mut [T::Sum],
    left: &'a [T::Sum],
    right: &'a [T],
    inner: usize,
    columns: usize,
}

/// Adds the product of `left` and `right`, whose rows have these lengths.
#[inline(always)]
pub(in crate::lang) fn add_product<T: Numeric, const LEFT: usize, const ROWS: usize>(
    sums: &mut [T::Sum],
    left: &[[T; LEFT]; ROWS],
    right: &[T],
    columns: usize,
) {
    let widened: [[T::Sum; LEFT]; ROWS];
    let left = if const { size_of::<T>() == size_of::<T::Sum>() } {
        bytemuck::cast_slice(left.as_flattened())
    } else {
        widened = from_fn(
            #[inline(always)]
            |row| {
                from_fn(
                    #[inline(always)]
                    |k| cast(left[row][k]),
                )
            },
        );
        widened.as_flattened()
    };
    Product { sums, left, right, inner: LEFT, columns }.add();
}

/// A kind of vector instructions.
trait Vectors {
    /// Adds `left` times each element of `right` to that sum.
    ///
    /// # Safety
    /// The processor has these instructions.
    unsafe fn multiply_add<S: Numeric, const WIDTH: usize>(left: S, right: &[S; WIDTH], sums: &mut [S; WIDTH]);
}

/// Whichever the compiler finds.
struct Plain;

impl Vectors for Plain {
    #[inline(always)]
    unsafe fn multiply_add<S: Numeric, const WIDTH: usize>(left: S, right: &[S; WIDTH], sums: &mut [S; WIDTH]) {
        for (sum, &right) in sums.iter_mut().zip(right) {
            *sum = match S::SCALAR {
                Scalar::F32 => cast(cast::<f32, S>(left).mul_add(cast(right), cast(*sum))),
                Scalar::F64 => cast(cast::<f64, S>(left).mul_add(cast(right), cast(*sum))),
                _ => S::plus(S::times(left, right), *sum),
            };
        }
    }
}

/// Left to itself, the compiler turns some shapes of block into vectors of floats and not others.
#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::*;

    macro_rules! vectors {
        ($($name:ident of $bytes:literal: $($scalar:ident $vector:ident $splat:ident $fused:ident),*;)*) => {$(
            pub(super) struct $name;

            impl Vectors for $name {
                #[inline(always)]
                unsafe fn multiply_add<S: Numeric, const WIDTH: usize>(left: S, right: &[S; WIDTH], sums: &mut [S; WIDTH]) {
                    const { assert!(size_of::<[S; WIDTH]>().is_multiple_of($bytes)) };
                    let (count, from, to) = (size_of_val(right) / $bytes, right.as_ptr(), sums.as_mut_ptr());
                    // SAFETY: each array is so many vectors of that type, and the caller promises the instructions.
                    unsafe {
                        match S::SCALAR {
                            $(Scalar::$scalar => for at in 0..count {
                                let (from, to) = (from.cast::<$vector>().add(at), to.cast::<$vector>().add(at));
                                to.write_unaligned($fused($splat(cast(left)), from.read_unaligned(), to.read_unaligned()));
                            },)*
                            _ => Plain::multiply_add(left, right, sums),
                        }
                    }
                }
            }
        )*};
    }

    vectors! {
        Avx2 of 32: F32 __m256 _mm256_set1_ps _mm256_fmadd_ps, F64 __m256d _mm256_set1_pd _mm256_fmadd_pd;
        Avx512 of 64: F32 __m512 _mm512_set1_ps _mm512_fmadd_ps, F64 __m512d _mm512_set1_pd _mm512_fmadd_pd;
    }

    #[target_feature(enable = "avx2,fma")]
    pub(super) fn with_avx2<T: Numeric>(product: Product<'_, T>) {
        // SAFETY: this function has those instructions.
        unsafe { product.with_16_registers::<Avx2>() }
    }

    /// Six rows of four vectors take 24 of its 32 registers.
    #[target_feature(enable = "avx512f")]
    pub(super) fn with_avx512<T: Numeric>(mut product: Product<'_, T>) {
        // SAFETY: this function has those instructions.
        unsafe {
            match product.columns {
                ..=16 => product.in_panels::<Avx512, 8, 16>(),
                _ if const { size_of::<T::Sum>() == 8 } => product.in_panels::<Avx512, 6, 32>(),
                17..=32 => product.in_panels::<Avx512, 8, 32>(),
                _ => product.in_panels::<Avx512, 6, 64>(),
            }
        }
    }
}

impl<T: Numeric> Product<'_, T> {
    #[inline(never)]
    fn add(self) {
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::is_x86_feature_detected as has;

            if has!("avx512f") {
                // SAFETY: the processor has those instructions.
                return unsafe { x86::with_avx512(self) };
            } else if has!("avx2") && has!("fma") {
                // SAFETY: as above.
                return unsafe { x86::with_avx2(self) };
            }
        }
        // SAFETY: every processor has these.
        unsafe { self.with_16_registers::<Plain>() }
    }

    /// Six rows of two vectors take 12 of them.
    ///
    /// # Safety
    /// Here and below, the processor has the instructions `V`.
    #[inline(always)]
    unsafe fn with_16_registers<V: Vectors>(mut self) {
        // SAFETY: the caller's promise.
        unsafe {
            if const { size_of::<T::Sum>() == 8 } { self.in_panels::<V, 6, 8>() } else { self.in_panels::<V, 6, 16>() }
        }
    }

    #[inline(always)]
    unsafe fn in_panels<V: Vectors, const HEIGHT: usize, const WIDTH: usize>(&mut self) {
        let (mut panel, rows) = (SmallVec::<[_; DEPTH]>::new(), self.sums.len() / self.columns.max(1));
        if rows <= 2 && self.columns >= 8 * WIDTH && self.columns.is_multiple_of(WIDTH) {
            // SAFETY: the caller's promise.
            return unsafe { self.by_lines::<V, WIDTH>() };
        }
        let mut room = None;
        for first in (0..self.columns).step_by(WIDTH) {
            for start in (0..self.inner).step_by(DEPTH) {
                let lines = self.right[start * self.columns..].chunks_exact(self.columns).take(DEPTH);
                panel.clear();
                for line in lines {
                    let line = padded::<_, WIDTH>(&line[first..], &mut room);
                    panel.push(Line(from_fn(
                        #[inline(always)]
                        |column| cast(line[column]),
                    )));
                }
                let mut row = 0;
                while row < rows {
                    // SAFETY: the caller's promise.
                    row += unsafe {
                        match rows - row {
                            1 => self.add_block::<V, 1, WIDTH>([row, start, first], &panel),
                            2 | 3 => self.add_block::<V, 2, WIDTH>([row, start, first], &panel),
                            rest if rest < HEIGHT => self.add_block::<V, 4, WIDTH>([row, start, first], &panel),
                            _ => self.add_block::<V, HEIGHT, WIDTH>([row, start, first], &panel),
                        }
                    };
                }
            }
        }
    }

    /// For so few rows that a panel would not repay its copy. The sums stay in the cache, and each row of `right` is added to them.
    #[inline(always)]
    unsafe fn by_lines<V: Vectors, const WIDTH: usize>(&mut self) {
        for (row, sums) in self.sums.chunks_exact_mut(self.columns).enumerate() {
            for (&left, line) in self.left[row * self.inner..].iter().zip(self.right.chunks_exact(self.columns)) {
                for (sums, right) in sums.as_chunks_mut::<WIDTH>().0.iter_mut().zip(line.as_chunks::<WIDTH>().0) {
                    // SAFETY: the caller's promise.
                    unsafe { V::multiply_add(left, &right.map(cast), sums) };
                }
            }
        }
    }

    /// For the panel that starts at this row and column of `right`. Gives the number of rows that it has done.
    #[inline(always)]
    unsafe fn add_block<V: Vectors, const HEIGHT: usize, const WIDTH: usize>(
        &mut self,
        [top, start, first]: [usize; 3],
        panel: &[Line<T::Sum, WIDTH>],
    ) -> usize {
        let (mut block, mut left) = ([[T::Sum::ZERO; WIDTH]; HEIGHT], [&self.left[..0]; HEIGHT]);
        let mut room = None;
        for row in 0..HEIGHT {
            block[row] = *padded(&self.sums[(top + row) * self.columns..][first..self.columns], &mut room);
            left[row] = &self.left[(top + row) * self.inner + start..][..panel.len()];
        }
        for (k, Line(line)) in panel.iter().enumerate() {
            macro_rules! unrolled {
                ($($row:literal)*) => {$(if $row < HEIGHT {
                    // SAFETY: the caller's promise.
                    unsafe { V::multiply_add(left[$row][k], line, &mut block[$row]) };
                })*};
            }
            // The compiler would not unroll a loop over the rows, and so would leave the block in memory.
            unrolled!(0 1 2 3 4 5 6 7);
        }
        // With one loop for both cases, LLVM would call `memcpy` for whole lines too.
        let lines = self.sums[top * self.columns..].chunks_exact_mut(self.columns).map(|line| &mut line[first..]);
        if self.columns - first >= WIDTH {
            lines.zip(block).for_each(|(line, sums)| line[..WIDTH].copy_from_slice(&sums));
        } else {
            lines.zip(block).for_each(|(line, sums)| line.copy_from_slice(&sums[..line.len()]));
        }
        HEIGHT
    }
}

/// The first elements. If there are too few, `room` gets those and then zeros.
#[inline(always)]
fn padded<'a, T: Numeric, const WIDTH: usize>(line: &'a [T], room: &'a mut Option<[T; WIDTH]>) -> &'a [T; WIDTH] {
    if let Some(whole) = line.first_chunk() {
        return whole;
    }
    let own = room.insert([T::ZERO; WIDTH]);
    own[..line.len()].copy_from_slice(line);
    own
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check<T: Numeric>(add: impl Fn(Product<'_, T>)) {
        let numbers = |len: usize| (0..len).map(move |at| T::from_f32(((at * 37 + len) % 101) as f32 / 3.0 - 16.0));
        for [rows, inner, columns] in [[1, 1, 1], [9, 130, 16], [11, 5, 29], [15, 3, 131], [2, 5, 512]] {
            let [mut sums, left] = [rows * columns, rows * inner].map(|len| Vec::from_iter(numbers(len).map(cast)));
            let (right, mut expected) = (Vec::from_iter(numbers(inner * columns)), sums.clone());
            for (at, k) in (0..sums.len()).flat_map(|at| (0..inner).map(move |k| (at, k))) {
                let (left, right) = (left[at / columns * inner + k], [cast(right[k * columns + at % columns])]);
                // SAFETY: every processor has these.
                unsafe { Plain::multiply_add(left, &right, std::array::from_mut(&mut expected[at])) };
            }
            add(Product { sums: &mut sums, left: &left, right: &right, inner, columns });
            assert!(sums == expected, "{rows} × {inner} × {columns}");
        }
    }

    #[test]
    fn each_kind_of_vectors_gives_the_same_bits() {
        fn in_type<T: Numeric>() {
            check::<T>(|product| product.add());
            // SAFETY: every processor has these.
            check::<T>(|product| unsafe { product.with_16_registers::<Plain>() });
            #[cfg(target_arch = "x86_64")]
            if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
                // SAFETY: the processor has those instructions.
                check::<T>(|product| unsafe { x86::with_avx2(product) });
            }
        }
        [in_type::<f32>, in_type::<f64>, in_type::<half::f16>, in_type::<i8>].into_iter().for_each(|test| test());
    }
}
