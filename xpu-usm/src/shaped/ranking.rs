//! Sorts and extremes along one axis of a view. Each works on contiguous rows, which may take a copy with the axis put last.

use bytemuck::Pod;
use xpu_core::Result;
use xpu_kernel::Numeric;

use super::NdView;
use crate::{
    UsmSlice, UsmVec,
    algorithms::{extremes::positions_of, keys::Extreme, top::Ranking},
    element::invalid,
};

impl<T: Numeric, const N: usize> NdView<'_, T, N> {
    /// The positions along an axis of its `k` greatest elements, or of all if there are fewer, and those elements. They are ordered
    /// as by [`UsmVec::top_k`]. Both results have this shape but for that axis, in row-major order. Does not wait.
    ///
    /// ```
    /// # let queue = xpu_core::host::device().open()?.create_queue()?;
    /// let logits = xpu_usm::UsmVec::from_slice(&queue, &[0.5f32, 9.0, 2.0, 4.0, -1.0, 3.0])?;
    /// let (tokens, best) = logits.shaped([2, 3])?.top_k_along(1, 2)?;
    /// assert_eq!((tokens.to_vec()?, best.to_vec()?), (vec![1, 2, 0, 2], vec![9.0, 2.0, 4.0, 3.0]));
    /// # Ok::<(), xpu_core::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there is no such axis.
    pub fn top_k_along(&self, axis: usize, k: usize) -> Result<(UsmVec<usize>, UsmVec<T>)> {
        self.first_along(axis, k, Extreme::Greatest)
    }

    /// As [`top_k_along`](Self::top_k_along), but for all elements, and in the stable order of [`UsmVec::sort`].
    pub fn sort_along(&self, axis: usize) -> Result<(UsmVec<usize>, UsmVec<T>)> {
        self.first_along(axis, usize::MAX, Extreme::Least)
    }

    /// The first position along an axis of its greatest element, or of a NaN if there is any. The result has the other axes, in
    /// row-major order. Does not wait.
    ///
    /// # Errors
    /// If there is no such axis, or if it is empty.
    pub fn arg_max_along(&self, axis: usize) -> Result<UsmVec<usize>> {
        self.extreme_along(axis, Extreme::Greatest)
    }

    /// As [`arg_max_along`](Self::arg_max_along), for the least element.
    pub fn arg_min_along(&self, axis: usize) -> Result<UsmVec<usize>> {
        self.extreme_along(axis, Extreme::Least)
    }

    fn extreme_along(&self, axis: usize, first: Extreme) -> Result<UsmVec<usize>> {
        match self.around(axis)? {
            [_, 0, _] => Err(invalid(format!("axis {axis} of the shape {:?} has no extreme", self.shape()))),
            _ if self.is_empty() => UsmVec::new(self.queue()),
            [outer, _, inner] => self
                .in_rows_along(axis, |rows| positions_of::<T>(first, rows.cast::<T::Bits>()?.items(), outer * inner)),
        }
    }

    fn first_along(&self, axis: usize, k: usize, first: Extreme) -> Result<(UsmVec<usize>, UsmVec<T>)> {
        let [outer, len, inner] = self.around(axis)?;
        let shape = [outer, inner, k.min(len)];
        let (positions, elements) = self.in_rows_along(axis, |rows| Ranking::new(rows, len, first)?.first(shape[2]))?;
        Ok((with_last_axis_back(positions, shape)?, with_last_axis_back(elements, shape)?))
    }

    /// Gives `rank` the elements, with the axis put last. That axis exists.
    fn in_rows_along<R>(&self, axis: usize, rank: impl FnOnce(UsmSlice<'_, T>) -> Result<R>) -> Result<R> {
        let (rows, copy) = (self.rows_along(axis)?, &mut None);
        let elements = match rows.is_contiguous() {
            true => UsmSlice::try_from(rows)?,
            false => copy.insert(rows.to_contiguous()?).view(),
        };
        rank(elements)
    }
}

/// Swaps the last two axes of a result.
fn with_last_axis_back<U: Pod>(rows: UsmVec<U>, shape @ [_, inner, _]: [usize; 3]) -> Result<UsmVec<U>> {
    if inner == 1 { Ok(rows) } else { rows.shaped(shape)?.t().to_contiguous() }
}
