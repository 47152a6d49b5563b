//! Tiles: small matrices that a whole group works on at once.

use std::ops::{Add, AddAssign, Div, DivAssign, Mul, MulAssign, Neg, Sub, SubAssign};

use bytemuck::{Pod, Zeroable};
use xpu_kernel_macros::mirror;

use super::{
    group::{close, open},
    host::{Outcome, cast, fault, products::add_product},
    numbers,
    symbolic::{self, Val, steps},
    value::{Local, Omitted},
};
use crate::{Numeric, Value, function, ir::Operation, record::Type};

/// `R` rows of `C` elements.
///
/// A kernel with tiles has a group of lanes for each item. Its body reads as one thread's, and each method works on all elements
/// at once. Which lane has an element, and whether in a register or in local memory, is the compiler's business.
///
/// A `#[tile]` parameter cuts a view's last two axes into tiles, one for each item. Beyond the view's edges a tile reads zeros,
/// and stores nothing.
///
/// ```
/// use xpu_kernel::{NdSlice, Tile, kernel};
///
/// #[kernel]
/// fn smooth(#[tile] out: &mut Tile<f32, 16, 64>, #[index] [i, j]: [usize; 2], image: &NdSlice<f32, 2>) {
///     let around = image.tile_at::<16, 66>([16 * i as isize, 64 * j as isize - 1], 0.0);
///     *out = Tile::from_fn(|[y, x]| around[[y, x]] + around[[y, x + 1]] + around[[y, x + 2]]) / 3.0;
/// }
///
/// let mut out = Tile::zeros();
/// smooth(&mut out, [0, 0], &*NdSlice::new(&[3.0, 6.0, 9.0], [1, 3])?);
/// assert_eq!(out.into_rows()[0][..3], [3.0, 6.0, 5.0]);
/// # Ok::<(), xpu_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(transparent)]
pub struct Tile<T, const R: usize, const C: usize>([[T; C]; R]);

// SAFETY: it is an array of such elements.
unsafe impl<T: Zeroable, const R: usize, const C: usize> Zeroable for Tile<T, R, C> {}
// SAFETY: as for `Zeroable`.
unsafe impl<T: Pod, const R: usize, const C: usize> Pod for Tile<T, R, C> {}

impl<T: Value, const R: usize, const C: usize> Local for Tile<T, R, C> {
    type Plain = Omitted;

    fn kernel_type() -> Type {
        Type::Tile(T::kernel_type().into(), [R, C])
    }

    fn plain(&self) -> Omitted {
        Omitted
    }
}

impl<T, const R: usize, const C: usize> Tile<T, R, C> {
    /// A tile with which ordinary Rust, such as a unit test, can call a kernel's function.
    #[inline(always)]
    pub fn new(rows: [[T; C]; R]) -> Self {
        Self(rows)
    }

    /// Its elements, for ordinary Rust.
    pub fn into_rows(self) -> [[T; C]; R] {
        self.0
    }

    #[inline(always)]
    #[track_caller]
    fn at(&self, [row, column]: [usize; 2]) -> Outcome<&T> {
        match (row < R, column < C) {
            (true, true) => Ok(&self.0[row][column]),
            (false, _) => Err(fault::bad_index(row, R)),
            _ => Err(fault::bad_index(column, C)),
        }
    }
}

impl<T, const R: usize, const C: usize> std::ops::Index<[usize; 2]> for Tile<T, R, C> {
    type Output = T;

    #[inline]
    #[track_caller]
    fn index(&self, [row, column]: [usize; 2]) -> &T {
        &self.0[row][column]
    }
}

#[mirror]
impl<T, const R: usize, const C: usize> Index<[usize; 2]> for Tile<T, R, C> {
    type Output = T;

    fn index(&self, place: [usize; 2]) -> &T {
        forms!({ self.at(place) }, {
            let [row, column] = [0, 1].map(|axis| place.at(symbolic::constant(axis)).id());
            symbolic::borrow(Val::of(steps::tile_element(self.id(), row, column)))
        })
    }
}

/// The symbolic form of a reduction along this axis, or of the whole tile.
#[track_caller]
fn reduce_symbolic<T, U>(
    tile: symbolic::Id,
    axis: Option<usize>,
    identity: Val<T>,
    operator: impl Fn(Val<T>, Val<T>) -> Val<T>,
) -> Val<U> {
    let (left, right) = open(|recorder| recorder.open_tile_reduce(tile, identity.id(), axis));
    Val::of(steps::close_closure(operator(Val::of(left), Val::of(right)).id(), true))
}

/// Folds into several totals at once, which the compiler turns into vectors.
#[inline(always)]
fn fold<T: Copy>(elements: &[T], identity: T, operator: &impl Fn(T, T) -> Outcome<T>) -> Outcome<T> {
    let (mut totals, (runs, rest)) = ([identity; 16], elements.as_chunks::<16>());
    for run in runs {
        for way in 0..16 {
            totals[way] = operator(totals[way], run[way])?;
        }
    }
    totals[..if runs.is_empty() { 0 } else { 16 }]
        .iter()
        .chain(rest)
        .try_fold(identity, |total, &next| operator(total, next))
}

#[function]
impl<T: Value, const R: usize, const C: usize> Tile<T, R, C> {
    /// The tile of `element([row, column])`. The closure may read any element of other tiles, and runs in no set order.
    #[track_caller]
    pub fn from_fn(element: impl Fn([usize; 2]) -> T) -> Self {
        forms!(
            {
                let mut rows = std::mem::MaybeUninit::<[[T; C]; R]>::uninit();
                for row in 0..R {
                    for column in 0..C {
                        let value = element([row, column])?;
                        // SAFETY: the array has that element.
                        unsafe { rows.as_mut_ptr().cast::<T>().add(row * C + column).write(value) };
                    }
                }
                // SAFETY: each element has been written.
                Ok(Self(unsafe { rows.assume_init() }))
            },
            {
                let (row, column) = open(|recorder| recorder.open_tile(Self::kernel_type()));
                close(element(Val::of(symbolic::array(&[row, column]))).id())
            }
        )
    }

    /// Sets each element to `new([row, column], its old value)`.
    #[track_caller]
    pub fn update(&mut self, new: impl Fn([usize; 2], T) -> T) {
        forms!(
            {
                for row in 0..R {
                    for column in 0..C {
                        self.0[row][column] = new([row, column], self.0[row][column])?;
                    }
                }
                Ok(())
            },
            {
                let (row, column, old) = open(|recorder| recorder.open_tile_update(self.id()));
                close(new(Val::of(symbolic::array(&[row, column])), Val::of(old)).id())
            }
        )
    }

    /// A tile of this one value.
    pub fn splat(value: T) -> Self {
        Self::from_fn(|_| value)
    }

    /// The closure's result for each element.
    pub fn map<U: Value>(&self, change: impl Fn(T) -> U) -> Tile<U, R, C> {
        Tile::from_fn(|place| change(self[place]))
    }

    /// The closure's result for each element, and the other tile's at the same place.
    pub fn zip<U: Value, V: Value>(&self, other: Tile<U, R, C>, combine: impl Fn(T, U) -> V) -> Tile<V, R, C> {
        Tile::from_fn(|place| combine(self[place], other[place]))
    }

    /// Its transpose.
    pub fn t(&self) -> Tile<T, C, R> {
        Tile::from_fn(|[row, column]| self[[column, row]])
    }

    /// Repeats its one row, or its one column. Any other length that differs is a compile error.
    pub fn broadcast<const ROWS: usize, const COLUMNS: usize>(&self) -> Tile<T, ROWS, COLUMNS> {
        let _: () = const {
            assert!((R == 1 || R == ROWS) && (C == 1 || C == COLUMNS), "only an axis of length 1 can be broadcast")
        };
        Tile::from_fn(|[row, column]| self[[if R == 1 { 0 } else { row }, if C == 1 { 0 } else { column }]])
    }

    /// Combines all elements, in no set order. The operator must be associative and commute, may be applied to `identity` any
    /// number of times, and may not use atomics.
    #[track_caller]
    pub fn reduce(&self, identity: T, operator: impl Fn(T, T) -> T) -> T {
        forms!({ fold(self.0.as_flattened(), identity, &operator) }, {
            reduce_symbolic(self.id(), None, identity, operator)
        })
    }

    /// The same for each row by itself.
    #[track_caller]
    pub fn reduce_rows(&self, identity: T, operator: impl Fn(T, T) -> T) -> Tile<T, R, 1> {
        forms!(
            {
                let mut totals = [[identity]; R];
                for row in 0..R {
                    totals[row] = [fold(&self.0[row], identity, &operator)?];
                }
                Ok(Tile(totals))
            },
            { reduce_symbolic(self.id(), Some(1), identity, operator) }
        )
    }

    /// The same for each column by itself.
    #[track_caller]
    pub fn reduce_columns(&self, identity: T, operator: impl Fn(T, T) -> T) -> Tile<T, 1, C> {
        forms!(
            {
                let mut totals = [identity; C];
                for row in &self.0 {
                    for column in 0..C {
                        totals[column] = operator(totals[column], row[column])?;
                    }
                }
                Ok(Tile([totals]))
            },
            { reduce_symbolic(self.id(), Some(0), identity, operator) }
        )
    }
}

#[function]
impl<T: Numeric, const R: usize, const C: usize> Tile<T, R, C> {
    /// A tile of zeros.
    pub fn zeros() -> Self {
        Self::splat(T::ZERO)
    }

    /// Each element `as` another type.
    pub fn cast<U: Numeric>(&self) -> Tile<U, R, C> {
        self.map(|element| element as U)
    }

    /// The sum of all elements, in no set order. Integers wrap, and 16-bit floats add up in `f32`.
    pub fn sum(&self) -> T {
        self.cast::<T::Wide>().reduce(T::Wide::ZERO, |a, b| a + b) as T
    }

    /// The same for each row by itself.
    pub fn row_sums(&self) -> Tile<T, R, 1> {
        self.cast::<T::Wide>().reduce_rows(T::Wide::ZERO, |a, b| a + b).cast()
    }

    /// The same for each column by itself.
    pub fn column_sums(&self) -> Tile<T, 1, C> {
        self.cast::<T::Wide>().reduce_columns(T::Wide::ZERO, |a, b| a + b).cast()
    }

    /// The greatest element of each row, leaving out NaNs.
    #[track_caller]
    pub fn row_maxima(&self) -> Tile<T, R, 1> {
        forms!({ self.reduce_rows_in_a_kernel(cast(f64::NEG_INFINITY), numbers::max::host) }, {
            let least = symbolic::constant(cast::<T, f64>(f64::NEG_INFINITY));
            reduce_symbolic(self.id(), Some(1), least, |a, b| symbolic::apply(Operation::Max, &[a.id(), b.id()]))
        })
    }

    /// Adds the matrix product of two tiles, whose elements are first converted to this one's type.
    ///
    /// On NVIDIA's cards from compute capability 8.0, 16-bit floats go through the tensor cores if each length is a multiple of 16.
    /// So they do through the matrix units of Intel's GPUs. Those add in an order of their own. Anywhere else each product is added in turn, as by `mul_add`.
    #[track_caller]
    pub fn add_product<U: Numeric<Sum = T>, const K: usize>(&mut self, left: Tile<U, R, K>, right: Tile<U, K, C>) {
        forms!({ Ok(add_product(self.0.as_flattened_mut(), &left.0, right.0.as_flattened(), C)) }, {
            steps::add_product(self.id(), left.id(), right.id());
            symbolic::unit()
        })
    }
}

/// Implements an operator and its assignment, element by element, with a tile or a number on the right.
macro_rules! operators {
    ($($Trait:ident $method:ident, $Assign:ident $assign:ident, $symbol:tt;)*) => {$(
        #[function]
        impl<T: Numeric, const R: usize, const C: usize> $Trait for Tile<T, R, C> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                Self::from_fn(|place| self[place] $symbol other[place])
            }
        }

        #[function]
        impl<T: Numeric, const R: usize, const C: usize> $Trait<T> for Tile<T, R, C> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.map(|own| own $symbol other)
            }
        }

        #[function]
        impl<T: Numeric, const R: usize, const C: usize> $Assign for Tile<T, R, C> {
            fn $assign(&mut self, other: Self) {
                self.update(|place, own| own $symbol other[place]);
            }
        }

        #[function]
        impl<T: Numeric, const R: usize, const C: usize> $Assign<T> for Tile<T, R, C> {
            fn $assign(&mut self, other: T) {
                self.update(|_, own| own $symbol other);
            }
        }
    )*};
}

operators! {
    Add add, AddAssign add_assign, +;
    Sub sub, SubAssign sub_assign, -;
    Mul mul, MulAssign mul_assign, *;
    Div div, DivAssign div_assign, /;
}

#[function]
impl<T: Numeric + Neg<Output = T>, const R: usize, const C: usize> Neg for Tile<T, R, C> {
    type Output = Self;

    fn neg(self) -> Self {
        self.map(|own| -own)
    }
}
