//! One buffer's unused sub-buffers, which are kept until their bytes are cut differently.
//!
//! On NVIDIA's driver, a sub-buffer that is released while a command uses it [lingers](crate::linger), and the next one on
//! its bytes must wait some hundred microseconds. A loop with temporaries would pay that at every pass. But a loop cuts the
//! same ranges each time, so it can have the same sub-buffers again. Those that must go are mostly idle by then.

use std::{collections::VecDeque, ops::Range, sync::Mutex};

use xpu_core::sync::lock;

/// Each new sub-buffer is compared with all spares, so only the latest few are kept.
const MOST: usize = 64;

/// The spares do not overlap each other, nor any sub-buffer in use.
///
/// Each method passes those that it gives up to `release`, and stays locked meanwhile. So another thread that wants some of
/// the same bytes finds either the spare, or the record of its release.
pub(crate) struct Spares<SubBuffer>(Mutex<VecDeque<(Range<usize>, SubBuffer)>>);

impl<SubBuffer> Spares<SubBuffer> {
    pub(crate) fn new() -> Self {
        Self(Mutex::default())
    }

    pub(crate) fn keep(&self, bytes: Range<usize>, spare: SubBuffer, release: impl FnOnce(Range<usize>, SubBuffer)) {
        let mut spares = lock(&self.0);
        spares.push_back((bytes, spare));
        if spares.len() > MOST
            && let Some((bytes, oldest)) = spares.pop_front()
        {
            release(bytes, oldest);
        }
    }

    /// The spare of exactly these bytes. If there is none, those that overlap them are released.
    pub(crate) fn take(&self, wanted: &Range<usize>, release: impl Fn(Range<usize>, SubBuffer)) -> Option<SubBuffer> {
        let mut spares = lock(&self.0);
        loop {
            let overlapping =
                spares.iter().position(|(bytes, _)| bytes.start < wanted.end && wanted.start < bytes.end)?;
            match spares.remove(overlapping)? {
                (bytes, spare) if bytes == *wanted => return Some(spare),
                (bytes, spare) => release(bytes, spare),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    #[test]
    fn a_spare_serves_its_own_bytes_and_makes_way_for_others() {
        let (spares, released) = (Spares::new(), RefCell::new(Vec::new()));
        let release = |_, number| released.borrow_mut().push(number);
        (0..=MOST).for_each(|number| spares.keep(10 * number..10 * number + 10, number, release));
        assert_eq!(released.take(), [0]);
        assert_eq!([10..20, 10..20].map(|bytes| spares.take(&bytes, release)), [Some(1), None]);
        assert_eq!((spares.take(&(30..41), release), released.take()), (None, vec![3, 4]));
        assert_eq!([20..30, 40..50, 50..60].map(|bytes| spares.take(&bytes, release)), [Some(2), None, Some(5)]);
    }
}
