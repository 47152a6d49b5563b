//! The lanes that share a row.

use std::marker::PhantomData;

use crate::{
    Numeric,
    atomic::Word,
    host::{self, Elements, Lanes, Outcome, or_panic},
    value::Value,
};

/// The lanes that work on one item of a kernel together. A kernel gets them by taking `group: &mut Group`.
///
/// The kernel's body reads as one thread's, and a store or an atomic in it happens once. Only the closures given to
/// these methods run in parallel, in no set order. On the host they are plain loops.
///
/// ```
/// use xpu_kernel::{Group, kernel};
///
/// #[kernel]
/// fn softmax(group: &mut Group, #[row] x: &mut [f32]) {
///     let greatest = group.max(x.len(), |i| x[i]);
///     let total = group.sum(x.len(), |i| (x[i] - greatest).exp());
///     group.update(x, |_, old| (old - greatest).exp() / total);
/// }
///
/// let mut row = [3.0, 3.0];
/// softmax(&mut Group::new(), &mut row);
/// assert_eq!(row, [0.5, 0.5]);
/// ```
#[derive(Debug, Default)]
pub struct Group(PhantomData<()>);

impl Group {
    /// A group with which ordinary Rust, such as a unit test, can call a kernel's function.
    pub fn new() -> Self {
        Self::default()
    }

    /// The sum of `value(i)` for `i` in `0..len`.
    ///
    /// Integers wrap, and 16-bit floats add up in `f32`. The order of the additions depends on the device, the shape of
    /// the launch and where its views start, so a float sum repeats bit for bit only while those stay the same.
    #[inline]
    pub fn sum<T: Numeric>(&mut self, len: usize, value: impl Fn(usize) -> T) -> T {
        or_panic(self.xpu_sum(len, |i| Ok(value(i))))
    }

    /// The least `value(i)` for `i` in `0..len`, leaving out NaNs. With none, it is ∞ or the greatest integer.
    #[inline]
    pub fn min<T: Numeric>(&mut self, len: usize, value: impl Fn(usize) -> T) -> T {
        or_panic(self.xpu_min(len, |i| Ok(value(i))))
    }

    /// The greatest `value(i)` for `i` in `0..len`, leaving out NaNs. With none, it is -∞ or the least integer.
    #[inline]
    pub fn max<T: Numeric>(&mut self, len: usize, value: impl Fn(usize) -> T) -> T {
        or_panic(self.xpu_max(len, |i| Ok(value(i))))
    }

    /// Combines `value(i)` for `i` in `0..len`, in that order.
    ///
    /// The operator must be associative, and need not commute. It may be applied to `identity` any number of times,
    /// and may not use atomics.
    #[inline]
    pub fn reduce<T: Value>(
        &mut self,
        len: usize,
        identity: T,
        value: impl Fn(usize) -> T,
        operator: impl Fn(T, T) -> T,
    ) -> T {
        (0..len).map(value).fold(identity, operator)
    }

    /// Sets each element of a row, or of a part of one, to `new(its index, its old value)`.
    #[inline]
    pub fn update<T: Value>(&mut self, row: &mut [T], new: impl Fn(usize, T) -> T) {
        for (i, element) in row.iter_mut().enumerate() {
            *element = new(i, *element);
        }
    }

    /// Calls `action(i)` for `i` in `0..len`, for the sake of its atomics or assertions.
    #[inline]
    pub fn for_each(&mut self, len: usize, action: impl Fn(usize)) {
        (0..len).for_each(action);
    }

    /// The array of `element(i)`, kept in the device's local memory, where later closures read it quickly.
    ///
    /// A kernel's arrays and tallies may take 32 KiB in all. Binding one with `let mut` gives each lane a copy.
    #[inline]
    pub fn array<T: Value, const N: usize>(&mut self, element: impl Fn(usize) -> T) -> [T; N] {
        std::array::from_fn(element)
    }

    /// The array that `count(i, bins)`, for `i` in `0..len`, adds up from zeros. It is kept as an [`array`](Self::array).
    ///
    /// ```
    /// use xpu_kernel::{Group, kernel};
    ///
    /// #[kernel]
    /// fn histogram(group: &mut Group, #[row] counts: &mut [u32], #[row] bytes: &[u8]) {
    ///     let tally: [u32; 256] = group.tally(bytes.len(), |i, bins| bins.add(bytes[i] as usize, 1));
    ///     group.update(counts, |value, _| tally[value]);
    /// }
    /// ```
    #[inline]
    pub fn tally<T: Word, const N: usize>(&mut self, len: usize, count: impl Fn(usize, &mut Bins<T, N>)) -> [T; N] {
        let mut bins = Bins([T::ZERO; N]);
        (0..len).for_each(|i| count(i, &mut bins));
        bins.0
    }
}

/// The array of a [`Group::tally`], while it is being added up.
#[derive(Debug)]
pub struct Bins<T, const N: usize>(pub(crate) [T; N]);

impl<T: Word, const N: usize> Bins<T, N> {
    /// Adds a value to a bin. Integers wrap, and a bin from `N` on is a fault.
    #[inline(always)]
    #[track_caller]
    pub fn add(&mut self, bin: usize, value: T) {
        or_panic(self.xpu_add(bin, value));
    }

    /// The same in a host form.
    #[doc(hidden)]
    #[inline(always)]
    #[track_caller]
    pub fn xpu_add(&mut self, bin: usize, value: T) -> Outcome<()> {
        self.0.xpu_at_mut(bin).map(|total| *total = host::add(*total, value))
    }
}
