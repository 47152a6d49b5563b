//! Shapes and strides, as plain numbers.

use std::{fmt, ops::Range};

use xpu_core::{Error, ErrorKind, Result};

use crate::ir::MAX_AXES;

/// Where the elements of a view lie among those of its memory: the first one's place, and a length and a stride for each axis.
///
/// No element lies before the memory's start, and no place overflows. A launch checks the end for itself.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Axes {
    rank: usize,
    first: usize,
    shape: [usize; MAX_AXES],
    /// That of an axis with one element is 0, and so are all of a view with none.
    strides: [isize; MAX_AXES],
}

#[cold]
fn invalid(message: String) -> Error {
    Error::new(ErrorKind::InvalidInput, message)
}

/// The strides of elements that follow each other in row-major order. The shape's product does not overflow.
pub(super) fn dense_strides(shape: &[usize]) -> [isize; MAX_AXES] {
    let (mut strides, mut next) = ([0; MAX_AXES], 1isize);
    for (stride, &len) in strides.iter_mut().zip(shape).rev() {
        (*stride, next) = (next, next.wrapping_mul(len as isize));
    }
    strides
}

impl Axes {
    /// The element at the indices `i` is number `first + i[0] * strides[0] + i[1] * strides[1] + ...`.
    ///
    /// # Errors
    /// If there is no axis or too many, if a product overflows, or if an element would lie before the start.
    pub fn new(shape: &[usize], strides: &[isize], first: usize) -> Result<Self> {
        let rank = shape.len();
        if !(1..=MAX_AXES).contains(&rank) || strides.len() != rank {
            return Err(invalid(format!("the shape {shape:?} needs 1 to 6 axes, and a stride for each")));
        }
        if shape.iter().try_fold(1isize, |all, &len| all.checked_mul(len.max(1).try_into().ok()?)).is_none() {
            return Err(invalid(format!("the product of the shape {shape:?} overflows")));
        }
        let mut axes = Self { rank, first: 0, shape: [0; MAX_AXES], strides: [0; MAX_AXES] };
        axes.shape[..rank].copy_from_slice(shape);
        if shape.contains(&0) {
            return Ok(axes);
        }
        let (mut low, mut high) = (first as i128, first as i128);
        for axis in (0..rank).filter(|&axis| shape[axis] > 1) {
            let reach = (shape[axis] - 1) as i128 * strides[axis] as i128;
            (low, high, axes.strides[axis]) = (low + reach.min(0), high + reach.max(0), strides[axis]);
        }
        if low < 0 || high >= isize::MAX as i128 {
            return Err(invalid(format!("the shape {shape:?} with the strides {strides:?} leaves its memory")));
        }
        Ok(Self { first, ..axes })
    }

    /// Elements that follow each other in row-major order.
    ///
    /// # Errors
    /// As for [`new`](Self::new).
    #[inline]
    pub fn dense(shape: &[usize]) -> Result<Self> {
        let (mut axes, mut len) =
            (Self { rank: shape.len(), first: 0, shape: [0; MAX_AXES], strides: [0; MAX_AXES] }, 1usize);
        for (axis, &own) in shape.iter().enumerate().take(MAX_AXES).rev() {
            (axes.shape[axis], axes.strides[axis], len) =
                (own, if own > 1 { len as isize } else { 0 }, len.saturating_mul(own));
        }
        let is_ordinary = (1..=MAX_AXES).contains(&shape.len()) && (1..isize::MAX as usize).contains(&len);
        if is_ordinary { Ok(axes) } else { Self::new(shape, &axes.strides[..shape.len().min(MAX_AXES)], 0) }
    }

    /// The length of each axis.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.shape[..self.rank]
    }

    /// How many elements apart the neighbours along each axis are. It is 0 where there are none.
    #[inline]
    pub fn strides(&self) -> &[isize] {
        &self.strides[..self.rank]
    }

    /// The place of the element whose indices are all 0.
    #[inline]
    pub fn first(&self) -> usize {
        self.first
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.shape().iter().product()
    }

    /// Whether an axis has a length of 0.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.shape().contains(&0)
    }

    /// Whether the elements follow each other in row-major order.
    #[inline]
    pub fn is_dense(&self) -> bool {
        let follows = |next: usize, axis: usize| {
            (self.shape[axis] == 1 || self.strides[axis] == next as isize).then(|| next * self.shape[axis])
        };
        (0..self.rank).try_rfold(1, follows).is_some() || self.is_empty()
    }

    /// From the lowest place of an element to just past the highest.
    #[inline]
    pub fn extent(&self) -> Range<usize> {
        let (mut low, mut high) = (self.first, self.first + usize::from(!self.is_empty()));
        for (&len, &stride) in self.shape().iter().zip(self.strides()) {
            let reach = len.saturating_sub(1) * stride.unsigned_abs();
            if stride < 0 { low -= reach } else { high += reach }
        }
        low..high
    }

    /// The same view of a memory that starts with its [extent](Self::extent).
    pub fn trimmed(self) -> Self {
        Self { first: self.first - self.extent().start, ..self }
    }

    /// Makes sure that all elements lie in a memory of `len`. If they are to be written, each axis must also step past all that
    /// those with shorter strides reach, so that no two indices have one element.
    ///
    /// # Errors
    /// If that is not so.
    #[inline]
    pub fn check(&self, len: usize, is_written: bool) -> Result<()> {
        if self.extent().end > len {
            return Err(invalid(format!("{self:?} leaves its memory of {len} elements")));
        }
        let step = |axis: usize| (self.strides[axis].unsigned_abs(), axis);
        let overlaps = |axis: usize| {
            let shorter = (0..self.rank).filter(|&other| step(other) < step(axis));
            self.shape[axis] > 1 && step(axis).0 <= shorter.map(|other| (self.shape[other] - 1) * step(other).0).sum()
        };
        if is_written && !self.is_empty() && (0..self.rank).any(overlaps) {
            return Err(invalid(format!("{self:?} may overlap itself, so it cannot be written")));
        }
        Ok(())
    }

    /// The place of the element of this number in row-major order, which is below the [length](Self::len).
    pub fn place(&self, mut number: usize) -> usize {
        (0..self.rank).rfold(self.first, |place, axis| {
            let index = number % self.shape[axis];
            number /= self.shape[axis];
            place.wrapping_add_signed(index as isize * self.strides[axis])
        })
    }

    /// Axis `i` of the result is axis `order[i]` of these.
    ///
    /// # Errors
    /// Unless the order names each axis once.
    pub fn permute(mut self, order: &[usize]) -> Result<Self> {
        if order.len() != self.rank || !(0..self.rank).all(|axis| order.contains(&axis)) {
            return Err(invalid(format!("{order:?} is no order of the axes of the shape {:?}", self.shape())));
        }
        let old = self;
        for (axis, &from) in order.iter().enumerate() {
            (self.shape[axis], self.strides[axis]) = (old.shape[from], old.strides[from]);
        }
        Ok(self)
    }

    /// With the last two axes swapped, if there are two.
    pub fn transposed(mut self) -> Self {
        let (last, before) = (self.rank - 1, self.rank.saturating_sub(2));
        self.shape.swap(before, last);
        self.strides.swap(before, last);
        self
    }

    /// Every `step`th index of a range of one axis. With a negative step they are taken from its end.
    ///
    /// # Errors
    /// If there is no such axis, if the range is out of order or passes the end, or if the step is 0.
    pub fn slice(mut self, axis: usize, Range { start, end }: Range<usize>, step: isize) -> Result<Self> {
        if self.shape().get(axis).is_none_or(|&len| start > end || end > len) || step == 0 {
            let shape = self.shape();
            return Err(invalid(format!(
                "axis {axis} of the shape {shape:?} has no {start}..{end} in steps of {step}"
            )));
        }
        let index = if step < 0 { end.saturating_sub(1) } else { start };
        let first = self.first.wrapping_add_signed((index as isize).wrapping_mul(self.strides[axis]));
        // A stride that overflows is that of one element, and so is not used.
        (self.shape[axis], self.strides[axis]) =
            ((end - start).div_ceil(step.unsigned_abs()), self.strides[axis].wrapping_mul(step));
        Self::new(self.shape(), self.strides(), first)
    }

    /// Repeats the elements along each axis of length 1, and along new axes in front, as NumPy does.
    ///
    /// # Errors
    /// If another axis differs from the shape's.
    pub fn broadcast(self, shape: &[usize]) -> Result<Self> {
        let (mut strides, own) = ([0; MAX_AXES], self.shape());
        let fits = own.iter().rev().zip(shape.iter().rev()).all(|(own, len)| own == len || *own == 1);
        if !fits || !(self.rank..=MAX_AXES).contains(&shape.len()) {
            return Err(invalid(format!("cannot broadcast the shape {own:?} to {shape:?}")));
        }
        strides[shape.len() - self.rank..shape.len()].copy_from_slice(self.strides());
        Self::new(shape, &strides[..shape.len()], self.first)
    }

    /// The same elements in the same row-major order, with another shape.
    ///
    /// # Errors
    /// If the shapes' products differ, or if no strides can give that order.
    pub fn reshape(self, shape: &[usize]) -> Result<Self> {
        let refusal = |cause| invalid(format!("cannot give the shape {shape:?} to {self:?}: {cause}"));
        let (mut new, [old]) = (Self::dense(shape)?, Self::merged([self]));
        if new.len() != self.len() {
            return Err(refusal("the numbers of elements differ"));
        }
        // The new axes divide up each old one in turn.
        let (mut runs, mut left, mut stride) = (0..old.rank, 1, 0isize);
        for axis in (0..new.rank).rev().filter(|&axis| shape[axis] > 1 && !self.is_empty()) {
            if let Some(run) = (left == 1).then(|| runs.next_back()).flatten() {
                (left, stride) = (old.shape[run], old.strides[run]);
            }
            if !left.is_multiple_of(shape[axis]) {
                return Err(refusal("copy it to a vector first"));
            }
            (new.strides[axis], left, stride) = (stride, left / shape[axis], stride.wrapping_mul(shape[axis] as isize));
        }
        Ok(Self { first: self.first, ..new })
    }

    /// Whether a step along the first axis goes just past the end of the second, which is so long.
    #[inline]
    pub(super) fn continues(&self, [outer, inner]: [usize; 2], len: usize) -> bool {
        self.strides[inner].checked_mul(len as isize) == Some(self.strides[outer])
    }

    /// Views of one shape with as few axes as give each the same elements in the same order. Others are left as they are.
    pub fn merged<const N: usize>(views: [Self; N]) -> [Self; N] {
        let Some(first) = views.first().filter(|first| views.iter().all(|view| view.shape() == first.shape())) else {
            return views;
        };
        let runs = Runs::new(first.shape(), |pair, len| views.iter().all(|view| view.continues(pair, len)));
        views.map(|view| Self { rank: runs.rank, shape: runs.shape, strides: runs.strides(&view), ..view })
    }
}

impl fmt::Debug for Axes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the shape {:?} with the strides {:?}", self.shape(), self.strides())
    }
}

/// A shape whose neighbouring axes have been merged.
#[derive(Clone, Copy, Default)]
pub(super) struct Runs {
    pub(super) rank: usize,
    pub(super) shape: [usize; MAX_AXES],
    /// The last of the axes that each is made of.
    lasts: [usize; MAX_AXES],
}

impl Runs {
    /// `can_merge` is given two axes that have none between them but of length 1, and the length of the second.
    #[inline]
    pub(super) fn new(shape: &[usize], can_merge: impl Fn([usize; 2], usize) -> bool) -> Self {
        let mut runs = Self::default();
        for (axis, &len) in shape.iter().enumerate().filter(|(_, len)| **len != 1) {
            if runs.rank == 0 || !can_merge([runs.lasts[runs.rank - 1], axis], len) {
                (runs.shape[runs.rank], runs.rank) = (1, runs.rank + 1);
            }
            (runs.shape[runs.rank - 1], runs.lasts[runs.rank - 1]) = (runs.shape[runs.rank - 1] * len, axis);
        }
        if runs.rank == 0 { Self::unmerged(&[1]) } else { runs }
    }

    #[inline]
    pub(super) fn unmerged(own: &[usize]) -> Self {
        let mut shape = [0; MAX_AXES];
        shape[..own.len()].copy_from_slice(own);
        Self { rank: own.len(), shape, lasts: std::array::from_fn(|axis| axis) }
    }

    #[inline]
    pub(super) fn strides(&self, view: &Axes) -> [isize; MAX_AXES] {
        std::array::from_fn(|run| if run < self.rank { view.strides[self.lasts[run]] } else { 0 })
    }
}
