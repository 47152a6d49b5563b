//! Counting up.

use xpu_core::Result;
use xpu_kernel::{Numeric, kernel};

use crate::view::for_writers;

for_writers! {
    /// Sets element `i` to `start + i`. Integers wrap, and floats round. Does not wait.
    ///
    /// ```
    /// # let queue = xpu_core::host::device().open()?.create_queue()?;
    /// let mut values = xpu_usm::UsmVec::zeroed(&queue, 3)?;
    /// values.iota(-1)?;
    /// assert_eq!(values.to_vec()?, [-1, 0, 1]);
    /// # Ok::<(), xpu_core::Error>(())
    /// ```
    pub fn iota(&mut self, start: T) -> Result<()>
    where
        T: Numeric,
    {
        let target = self.view_mut();
        iota::launch(target.queue, target, start)
    }
}

#[kernel]
fn iota<T: Numeric>(#[item] element: &mut T, #[index] position: usize, start: T) {
    *element = (start as T::Wide + position as T::Wide) as T;
}
