//! Counting items by their value.
//!
//! Parts of the items are counted side by side, each into a tally of its own, and the tallies are then added up. A GPU keeps a
//! tally in local memory. If that has no room for it, all of its lanes count into the result, atomically.

use xpu_core::Result;
use xpu_kernel::{Cells, Chain, Integer, Lanes, Sequence, function, kernel};

use super::groups::{Groups, LANES, Share, whole_or_part};
use crate::{Items, UsmVec, element::invalid};

/// The most bins that are counted in local memory.
const MAX_TALLIED: usize = 8192;

impl<C: Chain<Item: Integer>> Items<'_, C> {
    /// For each number below `bins`, how many items are that number. Any other item is a fault.
    ///
    /// It does not wait.
    ///
    /// ```
    /// # let queue = xpu_core::host::device().open()?.create_queue()?;
    /// let ages = xpu_usm::UsmVec::from_slice(&queue, &[7u8, 34, 31, 15])?;
    /// assert_eq!(ages.items().map(xpu_kernel::op!(|age: u8| age / 10)).histogram(4)?.to_vec()?, [1, 1, 0, 2]);
    /// # Ok::<(), xpu_core::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for [`Items`], and if there are no bins.
    pub fn histogram(self, bins: usize) -> Result<UsmVec<usize>> {
        if bins == 0 {
            return Err(invalid("a histogram needs at least 1 bin".into()));
        }
        Groups::run(self.queue, |groups| histogram(groups, &self, bins))
    }
}

fn histogram<T: Integer, C: Chain<Item = T>>(
    groups: Groups,
    items: &Items<'_, C>,
    bins: usize,
) -> Result<UsmVec<usize>> {
    let (queue, len, share) = (items.queue, items.len(), Share::new(C::NARROWEST, C::BYTES, 16));
    let (tile, room) = (
        (LANES * share.elements()) as usize,
        if groups.has_lanes() && bins <= MAX_TALLIED { bins.next_power_of_two().max(256) } else { 0 },
    );
    // A count that is too large for any memory is refused here, before it can overflow.
    let mut counts = if groups.has_lanes() { UsmVec::zeroed(queue, bins) } else { UsmVec::unfilled(queue, bins) }?;
    // A part is long enough to repay its tally.
    let least = if groups.has_lanes() { 8 * room } else { (len / 8).clamp(8 * bins, 64 * bins) };
    let span = groups.divide_with_least(len, tile, least).0 * tile;
    let (parts, plan) = (len.div_ceil(span), (share, room as u32));
    let mut tallies = UsmVec::unfilled(queue, if groups.has_lanes() { 0 } else { parts.saturating_mul(bins) })?;
    // SAFETY: a lone lane has a tally for each part, and any room holds all bins.
    unsafe { tally::launch::<T, C>(queue, groups.lanes, parts, items, &mut tallies, &mut counts, span, plan) }?;
    if !groups.has_lanes() {
        add_tallies::launch(queue, &mut counts, &tallies, bins)?;
    }
    Ok(counts)
}

#[kernel]
fn add_tallies(#[item] count: &mut usize, #[index] bin: usize, tallies: &[u32], bins: usize) {
    let mut total = 0;
    for part in 0..tallies.len() / bins {
        total += tallies[part * bins + bin] as usize;
    }
    *count = total;
}

/// A lone lane stores its part's tally. Others add to the counts, through a tally in so much `room` of local memory, unless that is 0.
///
/// # Safety
/// The span is a whole number of tiles. A lone lane has a tally for each item. Any room holds all bins, and is a multiple of the lanes.
#[kernel]
unsafe fn tally<T: Integer, C: Chain<Item = T>>(
    lanes: &Lanes,
    #[index] part: usize,
    items: &Sequence<'_, C>,
    tallies: &Cells<u32>,
    counts: &Cells<usize>,
    span: usize,
    #[constant] (share, room): (Share, u32),
) {
    let (first, end, bins) = (part * span, items.len().min((part + 1) * span), counts.len());
    let has_bin = |item: T| (item as u64) < bins as u64;
    let have_bins = lanes.either(
        || {
            (0..bins).for_each(|bin| tallies.set(part * bins + bin, 0));
            for index in first..end {
                match lanes.item(items, index) {
                    Some(item) if has_bin(item) => {
                        tallies.set(part * bins + item as usize, tallies.get(part * bins + item as usize) + 1)
                    }
                    Some(_) => return false,
                    None => {}
                }
            }
            true
        },
        || {
            lanes.set_residents(4);
            let (own, lane) = (lanes.shared::<u32>(room), lanes.number() as usize);
            lanes.unroll(room / LANES, |row| own.set(lane + (row * LANES) as usize, 0));
            lanes.barrier();
            // Atomics on one bin of the result take turns. So there a lane adds equal items that follow each other at once.
            let (mut have_bins, mut last, mut equal) = (true, 0, 0u32);
            let add = |bin: usize, count: u32| {
                if count > 0 {
                    _ = counts.atomic(bin).fetch_add(count as usize)
                }
            };
            for_items(lanes, items, (first, end), share, |item| {
                if !has_bin(item) {
                    have_bins = false;
                } else if room > 0 {
                    own.atomic(item as usize).fetch_add(1);
                } else if item as usize == last {
                    equal += 1;
                } else {
                    add(last, equal);
                    (last, equal) = (item as usize, 1);
                }
            });
            lanes.barrier();
            add(last, equal);
            lanes
                .unroll(room / LANES, |row| add(lane + (row * LANES) as usize, own.get(lane + (row * LANES) as usize)));
            have_bins
        },
    );
    assert!(have_bins, "an item of a histogram has no bin");
}

/// Shares out the items from `first`, which starts a tile, to `end`.
#[function]
fn for_items<T: Integer, C: Chain<Item = T>>(
    lanes: &Lanes,
    items: &Sequence<'_, C>,
    (first, end): (usize, usize),
    share: Share,
    mut action: impl FnMut(T),
) {
    let tile = (LANES * share.elements()) as usize;
    for number in first / tile..end.div_ceil(tile) {
        let (own, count) = (lanes.number() * share.vector, (end - number * tile).min(tile) as u32);
        let start = number * tile + own as usize;
        whole_or_part(count as usize == tile, (count - own) as i32, |left| {
            share.for_each(
                lanes,
                (LANES, left),
                |_, offset| lanes.load(items, start + offset),
                |_, offset, source| {
                    if let Some(item) = lanes.finish(items, start + offset, source) {
                        action(item);
                    }
                },
            )
        });
    }
}
