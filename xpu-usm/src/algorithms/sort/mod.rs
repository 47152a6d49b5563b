//! A stable radix sort, a byte at a time from the lowest.
//!
//! Keys that fit one work-group stay in it for all passes, in one launch: see [`rows`]. Others take a launch or more for each of the
//! [`passes`]. On a GPU both [`rank`] a tile in local memory.

mod passes;
mod rank;
mod rows;

use bytemuck::Pod;
use xpu_core::{Result, SpanMut};
use xpu_kernel::{Integer, Numeric, Value};

use super::{
    check_lengths,
    groups::{Groups, LANES, MIN_PART},
    in_words,
    permute::gather,
};
use crate::{UsmSliceMut, UsmVec, view::for_writers};

/// A digit is a byte of a key.
const DIGITS: usize = 256;
/// Up to this length a position, with a tile's padding and two bits of state, fits 32 bits.
const MAX_NARROW: usize = (1 << 30) - (1 << 16);

for_writers! {
    /// Sorts the elements into ascending order. Takes as much again from the pool. Does not wait.
    ///
    /// Floats are ordered as NumPy orders them: every NaN comes last, whatever its sign, and 0.0 equals -0.0.
    pub fn sort(&mut self) -> Result<()>
    where
        T: Numeric,
    {
        let keys = self.view_mut();
        let values = UsmSliceMut::<u8>::new(SpanMut::default(), keys.queue);
        sort::<T, u8>(Pairs { keys: keys.cast()?, values })
    }

    /// Sorts the elements as [`sort`](Self::sort) does, and moves each value with its key. Equal keys keep their order.
    ///
    /// ```
    /// # use xpu_usm::UsmVec;
    /// # let queue = xpu_core::host::device().open()?.create_queue()?;
    /// let mut scores = UsmVec::from_slice(&queue, &[0.5f32, -1.0, 0.5, 0.0])?;
    /// let mut order = UsmVec::zeroed(&queue, 4)?;
    /// order.iota(0u32)?;
    /// scores.sort_pairs(&mut order)?;
    /// assert_eq!(scores.to_vec()?, [-1.0, 0.0, 0.5, 0.5]);
    /// assert_eq!(order.to_vec()?, [1, 3, 0, 2]);
    /// # Ok::<(), xpu_core::Error>(())
    /// ```
    pub fn sort_pairs<'v, V: Pod + Send + Sync>(&mut self, values: impl Into<UsmSliceMut<'v, V>>) -> Result<()>
    where
        T: Numeric,
    {
        let keys = self.view_mut();
        let values = values.into().on(keys.queue)?;
        check_lengths("sort", (keys.len(), "keys"), (values.len(), "values"))?;
        if const { size_of::<V>() == align_of::<V>() && size_of::<V>() <= 8 } {
            return in_words!(V, |W| sort::<T, W>(Pairs { keys: keys.cast()?, values: values.cast()? }));
        }
        sort_by_positions(keys, values)
    }
}

/// The bits of keys, and a value for each or none at all.
struct Pairs<'a, K, V> {
    keys: UsmSliceMut<'a, K>,
    values: UsmSliceMut<'a, V>,
}

/// What a sort's kernels are built for.
#[derive(Clone, Copy, Value)]
struct Tiling {
    /// The keys that each lane holds of a tile.
    rows: u32,
    has_values: bool,
}

impl Tiling {
    /// `P` holds a position. Teams of 16 have twice the counters of NVIDIA's, which leave little local memory for a tile.
    fn new<K: Pod, V: Pod, P>(groups: Groups, pairs: &Pairs<'_, K, V>) -> Self {
        let (bytes, widest) =
            (if groups.can_wait { 128 } else { 32 }, size_of::<K>().max(size_of::<V>()).max(size_of::<P>()));
        Self { rows: (bytes / widest) as u32, has_values: !pairs.values.is_empty() }
    }

    /// The most keys that one work-group sorts by itself.
    fn len(self, groups: Groups) -> usize {
        if groups.has_lanes() { (LANES * self.rows) as usize } else { MIN_PART }
    }
}

/// Kernels carry values of one word. Wider ones move once, to the order that their positions were sorted into.
fn sort_by_positions<K: Numeric, V: Pod>(keys: UsmSliceMut<'_, K>, mut values: UsmSliceMut<'_, V>) -> Result<()> {
    // All that can lack memory or fail to build comes before the keys move, so that they never part from their values.
    let (queue, mut positions) = (keys.queue, UsmVec::<u64>::unfilled(keys.queue, keys.len())?);
    let (unsorted, mut fault) = (UsmVec::from_view(queue, &values)?, UsmVec::unfilled(queue, 1)?);
    gather(values.slice_mut(..0)?, unsorted.view(), positions.slice(..0)?, fault.view_mut())?;
    positions.iota(0)?;
    sort::<K, u64>(Pairs { keys: keys.cast()?, values: positions.view_mut() })?;
    gather(values, unsorted.view(), positions.view(), fault.view_mut())
}

fn sort<K: Numeric, V: Integer>(mut pairs: Pairs<'_, K::Bits, V>) -> Result<()> {
    match pairs.keys.len() {
        ..2 => Ok(()),
        len => Groups::run(pairs.keys.queue, |groups| match len {
            _ if len <= Tiling::new::<_, _, u32>(groups, &pairs).len(groups) => {
                rows::sort::<K, V>(groups, &mut pairs, len)
            }
            ..=MAX_NARROW => passes::sort::<K, V, u32>(groups, &mut pairs),
            _ => passes::sort::<K, V, u64>(groups, &mut pairs),
        }),
    }
}

/// The positions of the keys, with those of each row in the order of their keys. Uses the keys up.
pub(super) fn positions_in_rows<K: Integer, P: Integer>(mut keys: UsmVec<K>, width: usize) -> Result<UsmVec<P>> {
    let (queue, len) = (&keys.queue().clone(), keys.len());
    let mut positions = UsmVec::unfilled(queue, len)?;
    positions.iota(P::ZERO)?;
    let mut pairs = Pairs { keys: keys.view_mut().cast::<K::Bits>()?, values: positions.view_mut() };
    let are_done = Groups::run(queue, |groups| match width <= Tiling::new::<_, _, u32>(groups, &pairs).len(groups) {
        true => rows::sort::<K, P>(groups, &mut pairs, width).map(|()| true),
        false => Ok(false),
    })?;
    if !are_done {
        // All are sorted by their keys, and then by their rows, which takes a pass for each byte of a row's number.
        sort::<K, P>(pairs)?;
        match len / width - 1 {
            0 => Ok(()),
            1..=0xff => sort_by_rows::<u8, P>(&mut positions, width),
            0x100..=0xffff => sort_by_rows::<u16, P>(&mut positions, width),
            _ => sort_by_rows::<P, P>(&mut positions, width),
        }?;
    }
    Ok(positions)
}

fn sort_by_rows<Row: Integer, P: Integer>(positions: &mut UsmVec<P>, width: usize) -> Result<()> {
    let mut rows = positions.items().map(xpu_kernel::op!(|position: P| (position / width as P) as Row)).collect()?;
    sort::<Row, P>(Pairs { keys: rows.view_mut().cast()?, values: positions.view_mut() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_positions_sort_a_short_vector_too() {
        for queue in crate::test_queues() {
            let mut expected: Vec<u8> = (0..50_003u32).map(|n| (n * n % 251) as u8).collect();
            let mut keys = UsmVec::from_slice(&queue, &expected).unwrap();
            let mut pairs = Pairs { keys: keys.view_mut(), values: UsmSliceMut::<u8>::new(SpanMut::default(), &queue) };
            passes::sort::<u8, u8, u64>(Groups::of(&queue), &mut pairs).unwrap();
            expected.sort_unstable();
            assert!(keys.to_vec().unwrap() == expected, "{queue:?}");
        }
    }
}
