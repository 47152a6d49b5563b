//! Sorts by keys and in descending order, and what follows a sort.

use xpu_core::Result;
use xpu_kernel::{Data, Dense, Numeric, UnaryOp, kernel, op};

use super::Items;
use crate::{
    UsmSlice, UsmSliceMut, UsmVec,
    view::{for_readers, for_writers},
};

impl<C: Dense<Item: Numeric>> Items<'_, C> {
    /// The items' positions, in the order of [`sort`](crate::UsmVec::sort). Equal items keep their order. Does not wait.
    pub fn arg_sort(self) -> Result<UsmVec<usize>> {
        let mut positions = UsmVec::unfilled(self.queue, self.len())?;
        positions.iota(0)?;
        self.collect()?.sort_pairs(&mut positions).map(|()| positions)
    }
}

for_writers! {
    /// Sorts the elements by the operator's key for each, in the order of [`sort`](crate::UsmVec::sort). Equal keys keep their
    /// order. Takes the elements again from the pool, and twice their keys and positions. Does not wait.
    ///
    /// ```
    /// # let queue = xpu_core::host::device().open()?.create_queue()?;
    /// let mut points = xpu_usm::UsmVec::from_slice(&queue, &[[1.0f32, 9.0], [2.0, -3.0]])?;
    /// points.sort_by_key(xpu_kernel::op!(|point: [f32; 2]| point[1]))?;
    /// assert_eq!(points.to_vec()?, [[2.0, -3.0], [1.0, 9.0]]);
    /// # Ok::<(), xpu_core::Error>(())
    /// ```
    pub fn sort_by_key(&mut self, key: impl UnaryOp<T, Output: Numeric>) -> Result<()>
    where
        T: Data,
    {
        let sorted = self.items().map(key).arg_sort()?.items().gather(self.view()).collect()?;
        self.copy_from(&sorted)
    }

    /// Sorts the elements into the reverse of the order of [`sort`](crate::UsmVec::sort), so NaNs come first. Equal ones keep their order.
    /// Takes twice as much again from the pool. Does not wait.
    pub fn sort_descending(&mut self) -> Result<()>
    where
        T: Numeric,
    {
        sort_descending(self.view_mut())
    }
}

fn sort_descending<T: Numeric>(mut elements: UsmSliceMut<'_, T>) -> Result<()> {
    let (queue, len) = (elements.queue, elements.len());
    let mut backwards = UsmVec::unfilled(queue, len)?;
    // The reversal before the sort undoes, for equal elements, the one after it.
    reverse::launch(queue, &mut backwards, elements.view())?;
    backwards.sort()?;
    reverse::launch(queue, &mut elements, &backwards)
}

#[kernel]
fn reverse<T: Data>(#[item] element: &mut T, #[index] position: usize, source: &[T]) {
    *element = source[source.len() - 1 - position];
}

for_readers! {
    /// A new vector of the first element of each run of equal ones. No NaN equals another. Waits for their number.
    pub fn unique(&self) -> Result<UsmVec<T>>
    where
        T: Numeric,
    {
        unique(self.view())
    }
}

fn unique<T: Numeric>(elements: UsmSlice<'_, T>) -> Result<UsmVec<T>> {
    let nothing = Items::range(elements.queue, 0..elements.len()).map(op!(|_: usize| 0u8));
    let (mut firsts, _) = nothing.reduce_by_key(elements, 0, op!(|_: u8, _: u8| 0u8))?;
    if firsts.len() < elements.len() / 2 {
        firsts.shrink_to_fit()?;
    }
    Ok(firsts)
}
