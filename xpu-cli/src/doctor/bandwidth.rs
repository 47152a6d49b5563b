//! How fast a device moves bytes.

use std::{
    fmt,
    time::{Duration, Instant},
};

use anyhow::Result;
use xpu::{DeviceKind, prelude::*};

use super::checks::{compare, numbers};

/// A GPU needs this much to show its memory's speed and not its cache's.
const GPU_BYTES: u64 = 256 << 20;
const CPU_BYTES: u64 = 16 << 20;
const ROUNDS: usize = 4;

/// Bytes a second, each the best of a few rounds.
#[derive(Clone, Copy)]
pub(super) struct Bandwidth {
    /// From an ordinary slice.
    pub(super) upload: f64,
    /// To an ordinary slice.
    pub(super) download: f64,
    /// Within the device, counting the bytes read and the bytes written.
    pub(super) copy: f64,
}

impl Bandwidth {
    /// Fails unless the bytes arrive, so that no figure stands for work that was not done.
    pub(super) fn measure(queue: &Queue) -> Result<Self> {
        let info = queue.device().info();
        let wanted = if info.kind() == DeviceKind::Gpu { GPU_BYTES } else { CPU_BYTES };
        let bytes =
            wanted.min(info.global_memory().unwrap_or(u64::MAX) / 16).min(queue.engine().max_allocation() as u64);
        // A block of prime length repeats out of step with any chunk that a transfer is cut into.
        let block = numbers(65_521);
        let source = block.repeat((bytes as usize / size_of_val(&*block)).max(1));
        let (mut first, mut second) = (UsmVec::zeroed(queue, source.len())?, UsmVec::zeroed(queue, source.len())?);
        let mut target = vec![0; source.len()];
        let speed = |transfer: &mut dyn FnMut() -> xpu::Result<()>| -> Result<f64> {
            let mut best = Duration::MAX;
            for _ in 0..ROUNDS {
                let start = Instant::now();
                transfer().and_then(|()| queue.finish())?;
                best = best.min(start.elapsed());
            }
            Ok(size_of_val(&*source) as f64 / best.as_secs_f64())
        };
        let upload = speed(&mut || first.copy_from_slice(&source))?;
        let copy = 2.0 * speed(&mut || second.copy_from(&first))?;
        let download = speed(&mut || second.copy_to_slice(&mut target))?;
        if target != source {
            compare("a large upload, copy and download", &target, &source)?;
        }
        Ok(Self { upload, download, copy })
    }

    /// Reads what `Display` wrote.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let mut figures = text.split_whitespace().map(|figure| figure.parse().ok());
        Some(Self { upload: figures.next()??, download: figures.next()??, copy: figures.next()?? })
    }
}

impl fmt::Display for Bandwidth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.0} {:.0} {:.0}", self.upload, self.download, self.copy)
    }
}
