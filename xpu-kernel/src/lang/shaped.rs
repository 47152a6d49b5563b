//! Tables with a shape.

use std::{fmt, marker::PhantomData, mem::MaybeUninit, ops::Deref};

use xpu_core::Result;
use xpu_kernel_macros::mirror;

use super::{
    host::{
        Outcome,
        copies::{Axis, copy_matrix},
        fault,
    },
    symbolic::{self, Val, steps},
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
        let is_whole = (0..N).all(|axis| {
            let len = [C, R].get(N - 1 - axis).copied().unwrap_or(1);
            corner[axis] < self.shape[axis] && len <= self.shape[axis] - corner[axis]
        });
        // A large tile gains nothing from being loaded inline, and two ways to load it would cost it a second copy.
        if const { size_of::<Tile<T, R, C>>() >= 16 << 10 }
            || !is_whole
            || self.strides[N - 1] != 1
            || (N == 1 && R > 1)
        {
            return self.gathered(corner, padding);
        }
        let (start, step) = (self.address(corner), self.strides[N.saturating_sub(2)]);
        Tile::new(std::array::from_fn(
            // SAFETY: those elements exist, side by side.
            #[inline(always)]
            |row| unsafe { start.wrapping_offset((row as isize).wrapping_mul(step)).cast::<[T; C]>().read() },
        ))
    }

    /// The same for any corner and strides.
    #[inline(never)]
    fn gathered<const R: usize, const C: usize>(&self, corner: [usize; N], padding: T) -> Tile<T, R, C>
    where
        T: Copy,
    {
        let mut tile = MaybeUninit::<Tile<T, R, C>>::uninit();
        // SAFETY: the tile has so many elements, and each of them is written.
        unsafe {
            self.gather(tile.as_mut_ptr().cast(), [R, C], corner, padding);
            tile.assume_init()
        }
    }

    /// # Safety
    /// `tile` has room for a matrix of that shape.
    #[inline(never)]
    unsafe fn gather(&self, tile: *mut T, shape: [usize; 2], mut corner: [usize; N], padding: T)
    where
        T: Copy,
    {
        let (size, mut first) = (size_of::<T>() as isize, tile);
        let mut axes = [shape[1] as isize * size, size].map(|step| Axis { len: 1, strides: [0, step] });
        for ((axis, len), own) in (0..N).rev().zip([shape[1], shape[0]]).zip(axes.iter_mut().rev()) {
            let before = (corner[axis] as isize).min(0).unsigned_abs().min(len);
            corner[axis] = corner[axis].wrapping_add(before);
            own.len = (len - before).min(self.shape[axis].saturating_sub(corner[axis]));
            own.strides[0] = self.strides[axis].wrapping_mul(size);
            first = first.wrapping_byte_offset(before as isize * own.strides[1]);
        }
        let exists = (0..N).all(|axis| corner[axis] < self.shape[axis]);
        let count = if exists { shape[0].min(axes[0].len) * axes[1].len } else { 0 };
        // SAFETY: the axes have the elements that lie both in the view and in the tile, from the first of those.
        unsafe {
            if count < shape[0] * shape[1] {
                (0..shape[0] * shape[1]).for_each(|at| tile.add(at).write(padding));
            }
            if count > 0 {
                copy_matrix([self.address(corner).cast_mut().cast(), first.cast()], axes, size_of::<T>(), false);
            }
        }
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
        forms!({ self.at(indices) }, { symbolic::borrow(Val::of(steps::view_element(self.id(), indices.id()))) })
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
