//! Running totals, of all items or of each segment. Each is a [`sweep`].

use xpu_core::Result;
use xpu_kernel::{BinaryOp, Cells, Data, Dense, Lanes, Numeric, Sequence, kernel};

use super::{
    check_lengths,
    groups::Share,
    sweep::{Pass, in_passes, sweep},
    totals::Monoid,
};
use crate::{Items, UsmSlice, UsmSliceMut, UsmVec, view::for_writers};

for_writers! {
    /// Replaces each element with the sum of itself and all before it. Does not wait.
    ///
    /// Integers wrap. Floats are added in an order that only the device and the length decide, so the result repeats
    /// bit for bit on one device. 16-bit floats add up in `f32`.
    ///
    /// ```
    /// # let queue = xpu_core::host::device().open()?.create_queue()?;
    /// let mut values = xpu_usm::UsmVec::from_slice(&queue, &[3, 1, 4])?;
    /// values.inclusive_scan()?;
    /// assert_eq!(values.to_vec()?, [3, 4, 8]);
    /// # Ok::<(), xpu_core::Error>(())
    /// ```
    pub fn inclusive_scan(&mut self) -> Result<()>
    where
        T: Numeric,
    {
        add_up::<T, true>(self.view_mut(), None)
    }

    /// Replaces each element with the sum of all before it, added as in [`inclusive_scan`](Self::inclusive_scan).
    pub fn exclusive_scan(&mut self) -> Result<()>
    where
        T: Numeric,
    {
        add_up::<T, false>(self.view_mut(), None)
    }

    /// Becomes the [`inclusive_scan`](Self::inclusive_scan) of a source of the same length.
    pub fn inclusive_scan_from<'s>(&mut self, source: impl Into<UsmSlice<'s, T>>) -> Result<()>
    where
        T: Numeric,
    {
        add_up::<T, true>(self.view_mut(), Some(source.into()))
    }

    /// Becomes the [`exclusive_scan`](Self::exclusive_scan) of a source of the same length.
    ///
    /// ```
    /// # use xpu_usm::UsmVec;
    /// # let queue = xpu_core::host::device().open()?.create_queue()?;
    /// let sizes = UsmVec::from_slice(&queue, &[3u32, 1, 4])?;
    /// let mut starts = UsmVec::zeroed(&queue, 3)?;
    /// starts.exclusive_scan_from(&sizes)?;
    /// assert_eq!(starts.to_vec()?, [0, 3, 4]);
    /// # Ok::<(), xpu_core::Error>(())
    /// ```
    pub fn exclusive_scan_from<'s>(&mut self, source: impl Into<UsmSlice<'s, T>>) -> Result<()>
    where
        T: Numeric,
    {
        add_up::<T, false>(self.view_mut(), Some(source.into()))
    }
}

/// Without a source, the scan is in place. An `INCLUSIVE` total includes its own item.
fn add_up<T: Numeric, const INCLUSIVE: bool>(
    mut target: UsmSliceMut<'_, T>,
    source: Option<UsmSlice<'_, T>>,
) -> Result<()> {
    let (queue, len, share) = (target.queue, target.len(), Share::new(size_of::<T>(), size_of::<T>(), 32));
    let source = source.map(|source| source.on(queue)).transpose()?;
    check_lengths("scan", (source.map_or(len, |source| source.len()), "sources"), (len, "targets"))?;
    in_passes::<T::Wide>(queue, (len, share), |lanes, count, pass, totals| {
        let source = source.as_ref().map(|source| source as _);
        // SAFETY: both have one length, and the rest is that of a sweep over it.
        unsafe { running_sums::launch::<T, INCLUSIVE>(queue, lanes, count, source, &mut target, pass, share, totals) }
    })
}

/// # Safety
/// A source is as long as the target, and the launch comes from [`in_passes`] for that length.
#[kernel]
unsafe fn running_sums<T: Numeric, const INCLUSIVE: bool>(
    lanes: &Lanes,
    #[index] part: usize,
    source: Option<&[T]>,
    target: &Cells<T>,
    pass: Pass,
    #[constant] share: Share,
    totals: &Cells<T::Wide>,
) {
    let store = |index: usize, _: T, (before, _, after): (T::Wide, T::Wide, T::Wide)| {
        target.set(index, (if INCLUSIVE { after } else { before }) as T)
    };
    let (place, plan, zero) = ((part, target.len()), (pass, share, totals), T::Wide::ZERO);
    let widen = |_: usize, own: T| own as T::Wide;
    // Each case has a loop of its own, since the host would otherwise ask for each element.
    _ = match source {
        Some(source) => {
            sweep(lanes, place, plan, zero, |index, _| lanes.read(source, index), &widen, |a, b| a + b, &store)
        }
        None => sweep(lanes, place, plan, zero, |index, _| target.get(index), &widen, |a, b| a + b, &store),
    };
}

impl<T: Data, O: BinaryOp<T>> Monoid<T, O, false> {
    /// Does not wait.
    pub(crate) fn scan<C: Dense<Item = T>, const INCLUSIVE: bool>(self, items: &Items<'_, C>) -> Result<UsmVec<T>> {
        let (queue, share) = (items.queue, Share::new(size_of::<T>(), size_of::<T>().max(C::BYTES), 32));
        let mut target = UsmVec::unfilled(queue, items.checked_len()?)?;
        in_passes::<T>(queue, (items.len(), share), |lanes, count, pass, totals| {
            let (launch, Self(identity, operator)) = (scan_items::launch::<T, C, INCLUSIVE>, self);
            // SAFETY: the target is as long as the chain, and the rest is that of a sweep over it.
            unsafe { launch(queue, lanes, count, items, &mut target, pass, share, totals, identity, operator) }
        })?;
        Ok(target)
    }

    /// Each item comes with whether the scan starts afresh at it. Does not wait.
    pub(crate) fn scan_segments<C: Dense<Item = (T, bool)>, const INCLUSIVE: bool>(
        self,
        items: &Items<'_, C>,
    ) -> Result<UsmVec<T>> {
        let (queue, share) = (items.queue, Share::new(size_of::<T>(), size_of::<T>().max(C::BYTES), 16));
        let mut target = UsmVec::unfilled(queue, items.checked_len()?)?;
        in_passes::<(T, bool)>(queue, (items.len(), share), |lanes, count, pass, totals| {
            let (launch, Self(identity, operator)) = (scan_segments::launch::<T, C, INCLUSIVE>, self);
            // SAFETY: the target is as long as the chain, and the rest is that of a sweep over it.
            unsafe { launch(queue, lanes, count, items, &mut target, pass, share, totals, identity, operator) }
        })?;
        Ok(target)
    }
}

/// # Safety
/// The target is as long as the chain, and the launch comes from [`in_passes`] for that length.
#[kernel]
unsafe fn scan_items<T: Data, C: Dense<Item = T>, const INCLUSIVE: bool>(
    lanes: &Lanes,
    #[index] part: usize,
    items: &Sequence<'_, C>,
    target: &Cells<T>,
    pass: Pass,
    #[constant] share: Share,
    totals: &Cells<T>,
    identity: T,
    operator: impl Fn(T, T) -> T,
) {
    let load = |index: usize, _: bool| lanes.load(items, index);
    let value_of = |index: usize, source: C::Source| lanes.finish(items, index, source).unwrap_or(identity);
    let store = |index: usize, _: C::Source, (before, _, after): (T, T, T)| {
        target.set(index, if INCLUSIVE { after } else { before })
    };
    sweep(lanes, (part, items.len()), (pass, share, totals), identity, load, value_of, operator, store);
}

/// A total comes with whether its items have a head, from which on it then counts.
///
/// # Safety
/// As for [`scan_items`].
#[kernel]
unsafe fn scan_segments<T: Data, C: Dense<Item = (T, bool)>, const INCLUSIVE: bool>(
    lanes: &Lanes,
    #[index] part: usize,
    items: &Sequence<'_, C>,
    target: &Cells<T>,
    pass: Pass,
    #[constant] share: Share,
    totals: &Cells<(T, bool)>,
    identity: T,
    operator: impl Fn(T, T) -> T,
) {
    let load = |index: usize, _: bool| lanes.load(items, index);
    let value_of = |index: usize, source: C::Source| lanes.finish(items, index, source).unwrap_or((identity, false));
    let join = |a: (T, bool), b: (T, bool)| (if b.1 { b.0 } else { operator(a.0, b.0) }, a.1 | b.1);
    let store = |index: usize, _: C::Source, (before, value, after): ((T, bool), (T, bool), (T, bool))| {
        let before = if value.1 { identity } else { before.0 };
        target.set(index, if INCLUSIVE { after.0 } else { before })
    };
    sweep(lanes, (part, items.len()), (pass, share, totals), (identity, false), load, value_of, join, store);
}
