//! Writing items to memory.

use xpu_core::Result;
use xpu_kernel::{Chain, Chained, Data, Dense, InPlaceOp, kernel};

use super::{DeviceItems, Items};
use crate::{
    UsmSliceMut, UsmVec,
    algorithms::{
        groups::Groups,
        partition::{Rest, collect_exactly, split, takes_one_pass, wait_for_count},
    },
    element::check_same_len,
    view::for_writers,
};

/// Up to so many bytes, a filter's result has room for all elements, which spares a wait between its two launches. A longer one has room
/// for at most about twice its items, as a vector that has grown does.
const MAX_SPARE_BYTES: usize = 64 << 10;

impl<C: Chain<Item: Data>> Items<'_, C> {
    /// A new vector of the items. After a filter it waits for their number, and otherwise not at all.
    pub fn collect(self) -> Result<UsmVec<C::Item>> {
        let is_long = const { !C::IS_DENSE } && self.len().saturating_mul(size_of::<C::Item>()) > MAX_SPARE_BYTES;
        if is_long && !takes_one_pass::<C::Item>(Groups::of(self.queue), self.len()) {
            return collect_exactly(&self);
        }
        let mut target = UsmVec::unfilled(self.queue, self.len())?;
        if const { C::IS_DENSE } {
            write::launch(self.queue, &mut target, &self)?;
        } else {
            let count = wait_for_count(&self, &self, target.view_mut(), Rest::Drop)?;
            target.truncate(count);
            if is_long && count < self.len() / 2 {
                target.shrink_to_fit()?;
            }
        }
        Ok(target)
    }

    /// Writes the items to a vector or a view of the same length. Does not wait.
    pub fn write_to<'t>(self, target: impl Into<UsmSliceMut<'t, C::Item>>) -> Result<()>
    where
        C: Dense,
    {
        let target = target.into();
        check_same_len(target.len(), self.len())?;
        write::launch(self.queue, target, &self)
    }
}

impl<C: Chain<Item: Data>> DeviceItems<'_, C> {
    /// A vector with room for all elements, that starts with the items, and a vector of their number. The rest is zeros.
    pub fn collect(self) -> Result<(UsmVec<C::Item>, UsmVec<usize>)> {
        let target = if C::IS_DENSE { UsmVec::unfilled } else { UsmVec::zeroed }(self.0.queue, self.0.len())?;
        self.collect_into(target)
    }

    /// Like [`collect`](Self::collect), but leaves what follows the items [stale](UsmVec::unfilled), which saves a fill.
    pub fn collect_unfilled(self) -> Result<(UsmVec<C::Item>, UsmVec<usize>)> {
        let target = UsmVec::unfilled(self.0.queue, self.0.len())?;
        self.collect_into(target)
    }

    fn collect_into(self, mut target: UsmVec<C::Item>) -> Result<(UsmVec<C::Item>, UsmVec<usize>)> {
        let mut count = UsmVec::unfilled(self.0.queue, 1)?;
        split(&self.0, &self.0, (target.view_mut(), count.view_mut()), Rest::Drop).map(|()| (target, count))
    }
}

for_writers! {
    /// Lets the operator change each element. Does not wait.
    ///
    /// ```
    /// # let queue = xpu_core::host::device().open()?.create_queue()?;
    /// let (mut values, most) = (xpu_usm::UsmVec::from_slice(&queue, &[1, 5, 9])?, 6);
    /// values.for_each(xpu_kernel::op!(|x: &mut i32| *x = x.min(most)))?;
    /// assert_eq!(values.to_vec()?, [1, 5, 6]);
    /// # Ok::<(), xpu_core::Error>(())
    /// ```
    pub fn for_each(&mut self, operator: impl InPlaceOp<T>) -> Result<()>
    where
        T: Data,
    {
        let elements = self.view_mut();
        for_each::launch(elements.queue, elements, operator)
    }
}

#[kernel]
fn for_each<T: Data>(#[item] element: &mut T, operator: impl Fn(&mut T)) {
    operator(element);
}

#[kernel]
fn write<T: Data, C: Chain<Item = T>>(#[item] target: &mut T, #[item] item: Chained<C>) {
    if let Some(item) = item {
        *target = item;
    }
}
