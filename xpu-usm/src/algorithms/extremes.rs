//! The sums and extremes of vectors and views, and the positions of extremes.

use xpu_core::Result;
use xpu_kernel::{BinaryOp, Dense, Function, Numeric, op, reinterpret};

use super::{
    keys::{Extreme, is_nan, key_unless_nan, number_of},
    totals::Monoid,
};
use crate::{Items, UsmSlice, UsmVec, view::for_readers};

for_readers! {
    /// The sum, or 0 if there are no elements. Waits for it.
    ///
    /// Integers wrap. Floats are added in an order that only the device and the length decide, so the result repeats
    /// bit for bit on one device. 16-bit floats add up in `f32`, as in [`Items::sum`](crate::Items::sum).
    ///
    /// ```
    /// # let queue = xpu_core::host::device().open()?.create_queue()?;
    /// let values = xpu_usm::UsmVec::from_slice(&queue, &[200u8, 50, 10])?;
    /// assert_eq!(values.slice(1..)?.sum()?, 60);
    /// assert_eq!(values.sum()?, 4);
    /// # Ok::<(), xpu_core::Error>(())
    /// ```
    pub fn sum(&self) -> Result<T>
    where
        T: Numeric,
    {
        self.view().items().sum()
    }

    /// The least element or the first NaN, unless there are no elements. Waits for it.
    pub fn min(&self) -> Result<Option<T>>
    where
        T: Numeric,
    {
        extreme(self.view(), Extreme::Least)
    }

    /// The greatest element or the first NaN, unless there are no elements. Waits for it.
    pub fn max(&self) -> Result<Option<T>>
    where
        T: Numeric,
    {
        extreme(self.view(), Extreme::Greatest)
    }

    /// The first index of the least element or of a NaN, and that element. Waits for them.
    pub fn arg_min(&self) -> Result<Option<(usize, T)>>
    where
        T: Numeric,
    {
        indexed_extreme(self.view(), Extreme::Least)
    }

    /// The first index of the greatest element or of a NaN, and that element. Waits for them.
    ///
    /// ```
    /// # let queue = xpu_core::host::device().open()?.create_queue()?;
    /// let values = xpu_usm::UsmVec::from_slice(&queue, &[-0.0f32, 2.5, -7.0, 2.5])?;
    /// assert_eq!(values.arg_max()?, Some((1, 2.5)));
    /// assert_eq!(values.slice(..0)?.arg_max()?, None);
    /// # Ok::<(), xpu_core::Error>(())
    /// ```
    pub fn arg_max(&self) -> Result<Option<(usize, T)>>
    where
        T: Numeric,
    {
        indexed_extreme(self.view(), Extreme::Greatest)
    }
}

fn extreme<T: Numeric>(source: UsmSlice<'_, T>, which: Extreme) -> Result<Option<T>> {
    match which {
        // A device may have no `f64` to compare.
        _ if const { size_of::<T>() == 8 } => Ok(indexed_extreme(source, which)?.map(|(_, element)| element)),
        Extreme::Least => source.items().min(),
        Extreme::Greatest => source.items().max(),
    }
}

fn indexed_extreme<T: Numeric>(source: UsmSlice<'_, T>, which: Extreme) -> Result<Option<(usize, T)>> {
    if source.is_empty() {
        return Ok(None);
    }
    let bits = source.cast::<T::Bits>()?.items();
    let [key, index] = match has_short_records::<T>(source.len()) {
        true => {
            least::<1>().wait_for_total(&records::<T, 1>(bits, which)).map(|[both]| [both >> 32, both as u32 as u64])
        }
        false => least::<2>().wait_for_total(&records::<T, 2>(bits, which)),
    }?;
    let flipped: T::Bits = which.flipped();
    let (index, found) = (index as usize, number_of::<T>(op!(|key: u64| key as T::Bits ^ flipped).evaluate((key,))));
    // A key tells neither a NaN's bits nor a zero's sign.
    Ok(Some((index, found.map_or_else(|| source.get(index), Ok)?)))
}

/// For each of so many rows of numbers, given as bits, the first position of its extreme or of a NaN. Does not wait.
pub(crate) fn positions_of<T: Numeric>(
    which: Extreme,
    bits: Items<'_, impl Dense<Item = T::Bits>>,
    rows: usize,
) -> Result<UsmVec<usize>> {
    fn in_rows<const N: usize>(records: Items<'_, impl Dense<Item = [u64; N]>>, rows: usize) -> Result<UsmVec<usize>> {
        let width = records.len() / rows;
        let position = op!(|row: usize, first: [u64; N]| {
            (if N == 1 { first[0] as u32 as usize } else { first[N - 1] as usize }) - row * width
        });
        least::<N>().of_rows_with(&records, rows, position)
    }
    match has_short_records::<T>(bits.len()) {
        true => in_rows(records::<T, 1>(bits, which), rows),
        false => in_rows(records::<T, 2>(bits, which), rows),
    }
}

/// The bits of each number.
pub(crate) fn bits_of<'a, T: Numeric>(
    numbers: Items<'a, impl Dense<Item = T>>,
) -> Items<'a, impl Dense<Item = T::Bits>> {
    numbers.map(op!(|number: T| reinterpret::<T, T::Bits>(number)))
}

/// Whether a key and a position fit one word. With no numbers the position is that of the identity, which needs a word of its own.
fn has_short_records<T>(len: usize) -> bool {
    size_of::<T>() <= 4 && len > 0 && u32::try_from(len).is_ok()
}

/// Each number's key and then its position, in `N` words. Keys are flipped so that the extreme has the least, but a NaN's is 0.
fn records<'a, T: Numeric, const N: usize>(
    bits: Items<'a, impl Dense<Item = T::Bits>>,
    which: Extreme,
) -> Items<'a, impl Dense<Item = [u64; N]>> {
    let flipped: T::Bits = which.flipped();
    bits.enumerate().map(op!(|(index, bits): (usize, T::Bits)| {
        let key = key_unless_nan::<T>(bits) ^ flipped;
        let mut record = [(if is_nan::<T>(bits) { T::Bits::ZERO } else { key }) as u64; N];
        record[N - 1] = if N == 1 { record[0] << 32 | index as u32 as u64 } else { index as u64 };
        record
    }))
}

fn least<const N: usize>() -> Monoid<[u64; N], impl BinaryOp<[u64; N]>, true> {
    let is_before =
        op!(|a: [u64; N], b: [u64; N]| if (b[0] < a[0]) | (N > 1) & (b[0] == a[0]) & (b[N - 1] < a[N - 1]) {
            b
        } else {
            a
        });
    Monoid([u64::MAX; N], is_before)
}
