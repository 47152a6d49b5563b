//! Vectors of random numbers.

use xpu_core::Result;
use xpu_kernel::{Float, Random, function, kernel};

use crate::{UsmSliceMut, view::for_writers};

/// The four elements of this stream.
#[function]
fn draw<T: Float, const IS_NORMAL: bool>(seed: u64, stream: usize) -> [T; 4] {
    let mut random = Random::new(seed, stream as u64);
    if !IS_NORMAL {
        return [random.uniform(), random.uniform(), random.uniform(), random.uniform()];
    }
    let ([a, b], [c, d]) = (random.normal_pair(), random.normal_pair());
    [a, b, c, d]
}

#[kernel]
fn fill_fours<T: Float, const IS_NORMAL: bool>(#[item] four: &mut [T; 4], #[index] stream: usize, seed: u64) {
    *four = draw::<T, IS_NORMAL>(seed, stream);
}

#[kernel]
fn fill_rest<T: Float, const IS_NORMAL: bool>(#[item] one: &mut T, #[index] number: usize, stream: usize, seed: u64) {
    *one = draw::<T, IS_NORMAL>(seed, stream)[number];
}

fn fill<T: Float, const IS_NORMAL: bool>(target: UsmSliceMut<'_, T>, seed: u64) -> Result<()> {
    let (queue, streams) = (target.queue, target.len() / 4);
    let (fours, rest) = target.into_split_at(4 * streams)?;
    fill_fours::launch::<T, IS_NORMAL>(queue, fours.cast()?, seed)?;
    if rest.is_empty() { Ok(()) } else { fill_rest::launch::<T, IS_NORMAL>(queue, rest, streams, seed) }
}

for_writers! {
    /// Sets the elements to [uniform](Random::uniform) numbers from 0 up to 1. Does not wait.
    ///
    /// Each four are the first of a [`Random`] stream, from stream 0 on. So a seed gives the same numbers on every device, and a
    /// longer vector starts with those of a shorter one.
    ///
    /// ```
    /// # let queue = xpu_core::host::device().open()?.create_queue()?;
    /// let mut values = xpu_usm::UsmVec::<f32>::zeroed(&queue, 5)?;
    /// values.fill_uniform(7)?;
    /// assert_eq!(values.get(4)?, xpu_kernel::Random::new(7, 1).uniform::<f32>());
    /// # Ok::<(), xpu_core::Error>(())
    /// ```
    pub fn fill_uniform(&mut self, seed: u64) -> Result<()>
    where
        T: Float,
    {
        fill::<T, false>(self.view_mut(), seed)
    }

    /// The same with [normal](Random::normal_pair) numbers, whose mean is 0 and whose standard deviation is 1.
    pub fn fill_normal(&mut self, seed: u64) -> Result<()>
    where
        T: Float,
    {
        fill::<T, true>(self.view_mut(), seed)
    }
}
