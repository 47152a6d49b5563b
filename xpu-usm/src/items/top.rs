//! The greatest few elements, without a sort of them all.
//!
//! Cut into rows, the elements have their `k` greatest in the `k` rows whose own maxima are greatest. So one pass finds
//! each row's maximum, and two far smaller searches do the rest. The work depends only on the lengths, and nothing waits.

use xpu_core::Result;
use xpu_kernel::{Group, Integer, Numeric, function, kernel, op};

use super::{
    Items,
    order::is_float,
    totals::{Monoid, Stretches},
};
use crate::{Number, UsmSlice, UsmVec, view::for_readers};

/// So many elements are not worth cutting into rows. A GPU compares each with every other sooner than it sorts them.
const FEW: usize = 8 << 10;

for_readers! {
    /// The positions of the `k` greatest elements in the order of [`Number`], or of all if there are fewer, and those
    /// elements. The greatest comes first, and equal ones keep their order. Does not wait.
    ///
    /// ```
    /// # let queue = xpu_core::host::device().open()?.create_queue()?;
    /// let (positions, scores) = xpu_usm::UsmVec::from_slice(&queue, &[0.5f32, 9.0, -1.0, 2.0])?.top_k(2)?;
    /// assert_eq!((positions.to_vec()?, scores.to_vec()?), (vec![1, 3], vec![9.0, 2.0]));
    /// # Ok::<(), xpu_core::Error>(())
    /// ```
    pub fn top_k(&self, k: usize) -> Result<(UsmVec<usize>, UsmVec<T>)>
    where
        T: Number + Numeric,
    {
        let (positions, elements) = least(self.view().cast::<T::Bits>()?, descending::<T>(), k.min(self.len()))?;
        Ok((positions, elements.cast()?))
    }
}

/// How a number's bits become its key.
///
/// The first two are the bits to flip if its top bit is clear, and if it is set. For a float, the third has the bits of ∞,
/// by which NaNs are known. For an integer it is 0.
type Keying<U> = [U; 3];
/// Some elements' positions, and those elements.
type Found<U> = (UsmVec<usize>, UsmVec<U>);

/// Gives a greater number a lesser key.
fn descending<T: Numeric>() -> Keying<T::Bits> {
    let (all, none) = (<T::Bits as Numeric>::MAX, T::Bits::ZERO);
    let magnitude = all / (T::Bits::ONE + T::Bits::ONE);
    match (is_float::<T>(), T::MIN < T::ZERO) {
        (true, _) => [magnitude, none, bytemuck::cast(T::ONE / T::ZERO)],
        (false, true) => [magnitude, magnitude, none],
        (false, false) => [all, all, none],
    }
}

#[function]
fn key_of<U: Integer>(mut bits: U, keying: Keying<U>) -> U {
    let [if_clear, if_set, infinity] = keying;
    if infinity != U::ZERO {
        // All NaNs get the key of the greatest, and -0.0 that of 0.0.
        let magnitude = bits & U::MAX >> 1;
        bits = if magnitude > infinity {
            U::MAX >> 1
        } else if magnitude == U::ZERO {
            U::ZERO
        } else {
            bits
        };
    }
    bits ^ if bits >> (U::BITS - 1) == U::ZERO { if_clear } else { if_set }
}

/// The `k` elements with the least keys, in the order of a stable sort. There are at least so many.
fn least<U: Integer>(bits: UsmSlice<'_, U>, keying: Keying<U>, k: usize) -> Result<Found<U>> {
    match bits.len() {
        _ if k == 0 => Ok((UsmVec::new(bits.queue)?, UsmVec::new(bits.queue)?)),
        ..=FEW if bits.items().inputs.is_gpu() => by_ranks(bits, keying, k),
        len if len <= FEW || len / 16 < k => by_sorting(bits, keying, k),
        _ => by_rows(bits, keying, k),
    }
}

fn by_ranks<U: Integer>(bits: UsmSlice<'_, U>, keying: Keying<U>, k: usize) -> Result<Found<U>> {
    let (queue, mut ranks) = (bits.queue, UsmVec::unfilled(bits.queue, bits.len())?);
    let (mut positions, mut elements) = (UsmVec::unfilled(queue, k)?, UsmVec::unfilled(queue, k)?);
    rank::launch(queue, &mut ranks, bits, keying, k as u32)?;
    find_rank::launch(queue, &mut positions, &mut elements, &ranks, bits)?;
    Ok((positions, elements))
}

#[function]
fn comes_before<U: Integer>(key: U, position: usize, other_key: U, other_position: usize) -> u32 {
    ((key < other_key) | (key == other_key) & ((position as u32) < other_position as u32)) as u32
}

/// Counts the elements that come before this one, or at least `k` of them. For most, the first few elements have so many.
#[kernel]
fn rank<U: Integer>(
    group: &mut Group,
    #[item] rank: &mut u32,
    #[index] own: usize,
    bits: &[U],
    keying: Keying<U>,
    k: u32,
) {
    let key = key_of(bits[own], keying);
    let mut before = group.sum(bits.len().min(1024), |i| comes_before(key_of(bits[i], keying), i, key, own));
    if before < k && bits.len() > 1024 {
        before = group.sum(bits.len(), |i| comes_before(key_of(bits[i], keying), i, key, own));
    }
    *rank = before;
}

#[kernel]
fn find_rank<U: Integer>(
    group: &mut Group,
    #[item] position: &mut usize,
    #[item] element: &mut U,
    #[index] wanted: usize,
    ranks: &[u32],
    bits: &[U],
) {
    let found = group.sum(ranks.len(), |i| if ranks[i] == wanted as u32 { i as u32 } else { 0 }) as usize;
    *position = found;
    *element = bits[found];
}

fn by_sorting<U: Integer>(bits: UsmSlice<'_, U>, keying: Keying<U>, k: usize) -> Result<Found<U>> {
    let sorted = match U::BITS {
        64 => bits.items().map(op!(|bits: U| key_of(bits, keying) as u64)).arg_sort(),
        _ => bits.items().map(op!(|bits: U| key_of(bits, keying) as u32)).arg_sort(),
    }?;
    let positions = UsmVec::from_view(bits.queue, sorted.slice(..k)?)?;
    let elements = positions.items().gather(bits).collect()?;
    Ok((positions, elements))
}

/// There are at least 16 elements for each that is wanted, so there are more than `k` rows, and both searches are shorter.
fn by_rows<U: Integer>(bits: UsmSlice<'_, U>, keying: Keying<U>, k: usize) -> Result<Found<U>> {
    let (queue, width) = (bits.queue, (bits.len() / k).isqrt().next_power_of_two());
    let (Items { chain, inputs }, as_they_are) = (bits.items().map(op!(|bits: U| key_of(bits, keying))), [U::ZERO; 3]);
    let least_of_two = Monoid::<_, _, true>(U::MAX, op!(|a: U, b: U| a.min(b)));
    let of_each_row = least_of_two.totals(chain, &inputs, Stretches::Even(width))?;
    let (mut rows, _) = least(of_each_row.view(), as_they_are, k)?;
    // Equal keys must stay in their order.
    rows.sort()?;

    let mut candidates = UsmVec::unfilled(queue, k * width)?;
    gather_rows::launch(queue, &mut candidates, &rows, width.ilog2(), bits, keying)?;
    let (mut positions, mut elements) = least(candidates.view(), as_they_are, k)?;
    trace_back::launch(queue, &mut positions, &mut elements, &rows, width.ilog2(), bits)?;
    Ok((positions, elements))
}

/// Where a candidate came from, if the rows are `1 << shift` wide.
#[function]
fn origin(candidate: usize, rows: &[usize], shift: u32) -> usize {
    (rows[candidate >> shift] << shift) + (candidate & ((1 << shift) - 1))
}

/// A short last row is padded with the greatest key. That comes after at least `k` real ones, so it is never chosen.
#[kernel]
fn gather_rows<U: Integer>(
    #[item] key: &mut U,
    #[index] candidate: usize,
    rows: &[usize],
    shift: u32,
    bits: &[U],
    keying: Keying<U>,
) {
    let position = origin(candidate, rows, shift);
    *key = if position < bits.len() { key_of(bits[position], keying) } else { U::MAX };
}

/// Turns the position of a candidate into that of its element.
#[kernel]
fn trace_back<U: Integer>(
    #[item] position: &mut usize,
    #[item] element: &mut U,
    rows: &[usize],
    shift: u32,
    bits: &[U],
) {
    *position = origin(*position, rows, shift);
    *element = bits[*position];
}
