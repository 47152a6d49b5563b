//! The lanes that share a row.

use std::marker::PhantomData;

use super::{
    host::{Outcome, cast},
    numbers::{self, primitives::Arithmetic},
    standard::from_fn,
    symbolic::{self, Id, Val, steps},
    value::{Local, Omitted},
};
use crate::{
    Numeric, Value, Word, function,
    ir::Operation,
    record::{Recorder, Type, control},
};

/// The lanes that work on one item of a kernel together. A kernel gets them by taking `group: &mut Group`.
///
/// The kernel's body reads as one thread's, and a store or an atomic in it happens once. Only the closures given to
/// these methods run in parallel, in no set order. On the host one thread runs them.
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
}

impl Local for Group {
    type Plain = Omitted;

    fn kernel_type() -> Type {
        Type::tuple([])
    }

    fn plain(&self) -> Omitted {
        Omitted
    }
}

/// Folds into several totals at once, which the compiler turns into vectors, and which loses less of a float sum.
#[inline(always)]
fn fold<T: Numeric>(
    len: usize,
    identity: f64,
    value: impl Fn(usize) -> Outcome<T>,
    operator: impl Fn(T::Wide, T::Wide) -> Outcome<T::Wide>,
) -> Outcome<T> {
    const WAYS: usize = 16;
    let mut totals = [cast::<T::Wide, f64>(identity); WAYS];
    for round in 0..len / WAYS {
        // The greatest index comes first. Its checks then imply those of the others, which would stand in the way of vectors.
        for way in (0..WAYS).rev() {
            // SAFETY: the rounds are whole ones.
            unsafe { std::hint::assert_unchecked(round * WAYS + way < len) };
            totals[way] = operator(totals[way], cast(value(round * WAYS + way)?))?;
        }
    }
    let mut total = totals[1..].iter().copied().try_fold(totals[0], &operator)?;
    for i in len / WAYS * WAYS..len {
        total = operator(total, cast(value(i)?))?;
    }
    Ok(cast(total))
}

/// Opens a closure.
#[track_caller]
pub(super) fn open<R: Default>(open: impl FnOnce(&mut Recorder) -> xpu_core::Result<R>) -> R {
    control(|recorder| recorder.unless_unreachable(open))
}

#[track_caller]
pub(super) fn close<T>(result: Id) -> Val<T> {
    Val::of(steps::close_closure(result, false))
}

#[track_caller]
fn fold_symbolic<T: Numeric>(
    len: Val<usize>,
    identity: f64,
    operation: Operation,
    value: impl Fn(Val<usize>) -> Val<T>,
) -> Val<T> {
    let (identity, operator) = (symbolic::constant(cast::<T::Wide, f64>(identity)), |a: Val<_>, b: Val<_>| {
        symbolic::apply(operation, &[a.id(), b.id()])
    });
    symbolic::cast(Group::combine(len, identity, true, |i| symbolic::cast(value(i)), operator))
}

impl Group {
    /// The symbolic form of a `reduce`, which is quicker if its operator `commutes`. A wrong claim changes only the result.
    #[track_caller]
    fn combine<T>(
        len: Val<usize>,
        identity: Val<T>,
        commutes: bool,
        value: impl Fn(Val<usize>) -> Val<T>,
        operator: impl Fn(Val<T>, Val<T>) -> Val<T>,
    ) -> Val<T> {
        let value = value(Val::of(open(|recorder| recorder.open_reduce(len.id(), identity.id()))));
        let (left, right) = steps::open_operator(value.id());
        Val::of(steps::close_closure(operator(Val::of(left), Val::of(right)).id(), commutes))
    }
}

#[function]
impl Group {
    /// The sum of `value(i)` for `i` in `0..len`.
    ///
    /// Integers wrap, and 16-bit floats add up in `f32`. The order of the additions depends on the device, the shape of
    /// the launch and where its views start, so a float sum repeats bit for bit only while those stay the same.
    #[track_caller]
    pub fn sum<T: Numeric>(&mut self, len: usize, value: impl Fn(usize) -> T) -> T {
        forms!({ fold(len, 0.0, value, |a, b| Ok(Arithmetic::plus(a, b))) }, {
            fold_symbolic(len, 0.0, Operation::Add, value)
        })
    }

    /// The least `value(i)` for `i` in `0..len`, leaving out NaNs. With none, it is ∞ or the greatest integer.
    #[track_caller]
    pub fn min<T: Numeric>(&mut self, len: usize, value: impl Fn(usize) -> T) -> T {
        forms!({ fold(len, f64::INFINITY, value, numbers::min::host) }, {
            fold_symbolic(len, f64::INFINITY, Operation::Min, value)
        })
    }

    /// The greatest `value(i)` for `i` in `0..len`, leaving out NaNs. With none, it is -∞ or the least integer.
    #[track_caller]
    pub fn max<T: Numeric>(&mut self, len: usize, value: impl Fn(usize) -> T) -> T {
        forms!({ fold(len, f64::NEG_INFINITY, value, numbers::max::host) }, {
            fold_symbolic(len, f64::NEG_INFINITY, Operation::Max, value)
        })
    }

    /// Combines `value(i)` for `i` in `0..len`, in that order.
    ///
    /// The operator must be associative, and need not commute. It may be applied to `identity` any number of times,
    /// and may not use atomics.
    #[track_caller]
    pub fn reduce<T: Value>(
        &mut self,
        len: usize,
        identity: T,
        value: impl Fn(usize) -> T,
        operator: impl Fn(T, T) -> T,
    ) -> T {
        forms!({ (0..len).try_fold(identity, |total, i| operator(total, value(i)?)) }, {
            Self::combine(len, identity, false, value, operator)
        })
    }

    /// Sets each element of a row or an array, or of a part of one, to `new(its index, its old value)`.
    #[track_caller]
    pub fn update<T: Value>(&mut self, row: &mut [T], new: impl Fn(usize, T) -> T) {
        forms!(
            {
                for (i, element) in row.iter_mut().enumerate() {
                    *element = new(i, *element)?;
                }
                Ok(())
            },
            {
                let (index, old) = open(|recorder| recorder.open_update(row.id()));
                close(new(Val::of(index), Val::of(old)).id())
            }
        )
    }

    /// Sets each element of a row or an array to those up to it, combined as by [`reduce`](Self::reduce). Gives the total of all.
    #[track_caller]
    pub fn scan<T: Value>(&mut self, row: &mut [T], identity: T, operator: impl Fn(T, T) -> T) -> T {
        forms!(
            {
                row.iter_mut()
                    .try_fold(identity, |total, element| operator(total, *element).inspect(|next| *element = *next))
            },
            {
                let (left, right) = open(|recorder| recorder.open_scan(row.id(), identity.id()));
                close(operator(Val::of(left), Val::of(right)).id())
            }
        )
    }

    /// Asks for so many lanes in each group, a constant power of two up to 1,024. A device may give the nearest that it has.
    ///
    /// An [`array`](Self::array) then stays in the lanes' registers, if each closure that uses it has its length and uses
    /// only its own element.
    #[track_caller]
    pub fn set_lanes(&mut self, count: usize) {
        forms!({ Ok(_ = count) }, {
            steps::set_lanes(count.id());
            symbolic::unit()
        })
    }

    /// Calls `action(i)` for `i` in `0..len`, for the sake of its atomics or assertions.
    #[track_caller]
    pub fn for_each(&mut self, len: usize, action: impl Fn(usize)) {
        forms!({ (0..len).try_for_each(action) }, {
            close(action(Val::of(open(|recorder| recorder.open_for_each(len.id())))).id())
        })
    }

    /// The array of `element(i)`, kept in the device's local memory, where later closures read it quickly.
    ///
    /// A kernel's arrays and tallies may take 32 KiB in all. One that is bound with `let mut` can be
    /// [updated](Self::update) in parallel.
    #[track_caller]
    pub fn array<T: Value, const N: usize>(&mut self, element: impl Fn(usize) -> T) -> [T; N] {
        forms!({ from_fn::host(element) }, {
            close(element(Val::of(open(|recorder| recorder.open_array(<[T; N]>::kernel_type())))).id())
        })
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
    #[track_caller]
    pub fn tally<T: Word, const N: usize>(&mut self, len: usize, count: impl Fn(usize, &mut Bins<T, N>)) -> [T; N] {
        forms!(
            {
                let mut bins = Bins([T::ZERO; N]);
                (0..len).try_for_each(|i| count(i, &mut bins)).map(|()| bins.0)
            },
            {
                let (index, bins) = open(|recorder| recorder.open_tally(len.id(), <[T; N]>::kernel_type()));
                close(count(Val::of(index), Val::of(bins)).id())
            }
        )
    }
}

/// The array of a [`Group::tally`], while it is being added up.
#[derive(Debug)]
pub struct Bins<T, const N: usize>(pub(crate) [T; N]);

#[function]
impl<T: Word, const N: usize> Bins<T, N> {
    /// Adds a value to a bin. Integers wrap, and a bin from `N` on is a fault.
    #[track_caller]
    pub fn add(&mut self, bin: usize, value: T) {
        forms!({ super::slices::at_mut(&mut self.0, bin).map(|total| *total = T::plus(*total, value)) }, {
            steps::add_to_bin(self.id(), bin.id(), value.id());
            symbolic::unit()
        })
    }
}
