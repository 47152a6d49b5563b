//! Tables with a shape.

use std::{fmt, marker::PhantomData, ops::Deref};

use xpu_core::Result;
use xpu_kernel_macros::mirror;

use super::{
    host::{Outcome, fault},
    twin::{self, Val, steps},
    value::Local,
};
use crate::{Axes, Data, Tile, function};

/// A table with `N` axes, which a kernel takes as `&NdSlice<T, N>`. The caller passes a view such as `vector.shaped([h, w])?`.
///
/// ```
/// use xpu_kernel::{NdSlice, kernel};
///
/// #[kernel]
/// fn blur(#[item] out: &mut f32, #[index] [y, x]: [usize; 2], image: &NdSlice<f32, 2>) {
///     let [_, width] = image.shape();
///     *out = (image[[y, x]] + image[[y, (x + 1).min(width - 1)]]) / 2.0;
/// }
///
/// let mut out = 0.0;
/// blur(&mut out, [1, 0], &*NdSlice::new(&[1.0, 2.0, 3.0, 4.0], [2, 2])?);
/// assert_eq!(out, 3.5);
/// # Ok::<(), xpu_core::Error>(())
/// ```
pub struct NdSlice<T, const N: usize> {
    // A value exists only inside a `Lent`, so each element that these name is borrowed for as long as it is.
    first: *const T,
    shape: [usize; N],
    strides: [isize; N],
}

pub(crate) struct Lent<'a, T, const N: usize>(NdSlice<T, N>, PhantomData<&'a [u8]>);

impl<T, const N: usize> Deref for Lent<'_, T, N> {
    type Target = NdSlice<T, N>;

    #[inline(always)]
    fn deref(&self) -> &NdSlice<T, N> {
        &self.0
    }
}

impl<T, const N: usize> NdSlice<T, N> {
    /// Elements in row-major order, with which ordinary Rust, such as a unit test, can call a kernel's function.
    ///
    /// # Errors
    /// If the shape has more elements.
    pub fn new(elements: &[T], shape: [usize; N]) -> Result<impl Deref<Target = Self>> {
        let axes = Axes::dense(&shape)?;
        axes.check(elements.len(), false)?;
        // SAFETY: the axes lie within the elements, whose borrow the result's type keeps.
        Ok(unsafe { Self::lent(elements.as_ptr(), shape, std::array::from_fn(|axis| axes.strides()[axis])) })
    }

    /// # Safety
    /// Each element of this shape, with these strides in elements, may be read for `'a`.
    #[inline(always)]
    pub(crate) unsafe fn lent<'a>(first: *const T, shape: [usize; N], strides: [isize; N]) -> Lent<'a, T, N> {
        Lent(Self { first, shape, strides }, PhantomData)
    }

    fn address(&self, indices: [usize; N]) -> *const T {
        self.first.wrapping_offset(
            (0..N).map(|axis| (indices[axis] as isize).wrapping_mul(self.strides[axis])).fold(0, isize::wrapping_add),
        )
    }

    #[inline(always)]
    #[track_caller]
    fn at(&self, indices: [usize; N]) -> Outcome<&T> {
        for (index, len) in indices.into_iter().zip(self.shape) {
            if index >= len {
                return Err(fault::bad_index(index, len));
            }
        }
        // SAFETY: the element exists.
        Ok(unsafe { &*self.address(indices) })
    }

    /// The host form of [`tile_at`](Self::tile_at). A negative index has wrapped.
    #[inline(always)]
    fn window<const R: usize, const C: usize>(&self, corner: [usize; N], padding: T) -> Tile<T, R, C>
    where
        T: Copy,
    {
        let ([first, len], stride) = ([corner[N - 1], self.shape[N - 1]], self.strides[N - 1]);
        Tile::new(std::array::from_fn(
            #[inline(always)]
            |row| {
                let mut indices = corner;
                indices[N.saturating_sub(2)] = corner[N.saturating_sub(2)].wrapping_add(row);
                if (N == 1 && row > 0) || (0..N - 1).any(|axis| indices[axis] >= self.shape[axis]) {
                    return [padding; C];
                }
                let start = self.address(indices);
                if stride == 1 && first < len && C <= len - first {
                    // SAFETY: those elements exist, side by side.
                    return unsafe { start.cast::<[T; C]>().read() };
                }
                // SAFETY: that element exists.
                let read =
                    |column: usize| unsafe { start.wrapping_offset((column as isize).wrapping_mul(stride)).read() };
                std::array::from_fn(|column| if first.wrapping_add(column) < len { read(column) } else { padding })
            },
        ))
    }
}

impl<T, const N: usize> fmt::Debug for NdSlice<T, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "NdSlice<{}> of {:?}", std::any::type_name::<T>(), self.shape)
    }
}

impl<T, const N: usize> std::ops::Index<[usize; N]> for NdSlice<T, N> {
    type Output = T;

    #[inline]
    #[track_caller]
    fn index(&self, indices: [usize; N]) -> &T {
        fault::or_panic(self.at(indices))
    }
}

#[mirror]
impl<T, const N: usize> Index<[usize; N]> for NdSlice<T, N> {
    type Output = T;

    fn index(&self, indices: [usize; N]) -> &T {
        forms!({ self.at(indices) }, { twin::borrow(Val::of(steps::view_element(self.id(), indices.id()))) })
    }
}

#[function]
impl<T: Data, const N: usize> NdSlice<T, N> {
    /// The length of each axis.
    pub fn shape(&self) -> [usize; N] {
        forms!({ Ok(self.shape) }, { Val::of(steps::view_shape(self.id())) })
    }

    /// The element at these indices, if there is one.
    #[track_caller]
    pub fn get(&self, indices: [usize; N]) -> Option<&T> {
        let (shape, mut exists) = (self.shape(), true);
        for axis in 0..N {
            exists &= indices[axis] < shape[axis];
        }
        if exists { Some(&self[indices]) } else { None }
    }

    /// The tile of these numbers, when the last two axes are cut into such tiles. It has zeros beyond the edges.
    #[track_caller]
    pub fn tile<const R: usize, const C: usize>(&self, numbers: [usize; N]) -> Tile<T, R, C> {
        forms!(
            {
                let len = |axis: usize| [C, R].get(N - 1 - axis).copied().unwrap_or(1);
                let corner =
                    std::array::from_fn(|axis| numbers[axis].saturating_mul(len(axis)).min(isize::MAX as usize));
                Ok(self.window(corner, T::zeroed()))
            },
            { Val::of(steps::load_tile(self.id(), numbers.id(), Tile::<T, R, C>::kernel_type())) }
        )
    }

    /// The tile whose first element is at these indices, which may be negative. It has `padding` beyond the edges.
    #[track_caller]
    pub fn tile_at<const R: usize, const C: usize>(&self, corner: [isize; N], padding: T) -> Tile<T, R, C> {
        forms!({ Ok(self.window(corner.map(|index| index as usize), padding)) }, {
            Val::of(steps::load_tile_at(self.id(), corner.id(), padding.id(), Tile::<T, R, C>::kernel_type()))
        })
    }
}
