//! What an engine's kernels run on, as far as their shape should depend on it.

use std::sync::OnceLock;

use xpu_core::{BackendId, ComputeCapability, Device, Engine, Result};

use super::unsupported;
use crate::{
    passes::{MAX_SHARED_BYTES, Style},
    target::ptx,
};

/// What a library needs to know of an engine, to choose the tiles of its kernels.
#[derive(Clone, Copy, Debug)]
pub struct Hardware {
    pub(super) style: Style,
    /// Given if kernels become PTX.
    pub(super) card: Option<ComputeCapability>,
    local_memory: usize,
    units: usize,
    most_lanes: usize,
    is_host: bool,
}

#[derive(Default)]
struct Posed(OnceLock<ComputeCapability>);

/// For tests and benchmarks: makes an engine that has built no kernel yet use the instructions of an older card, or of any card if it
/// interprets them.
pub fn pose_as(engine: &Engine, card: ComputeCapability) -> Result<()> {
    let (own, posed) = (Hardware::of(engine), &engine.attachment::<Posed>().0);
    let can_run =
        own.style == Style::SubGroups(32) && (engine.device().backend() == BackendId::HOST || own.card >= Some(card));
    let is_posing = can_run
        && (card != ComputeCapability::new(9, 0) || own.card.is_none_or(|own| own == card))
        && *posed.get_or_init(|| card) == card;
    if is_posing {
        Ok(())
    } else {
        Err(unsupported(format!("this engine of {} cannot pose as {card:?}", engine.device().id())))
    }
}

impl Hardware {
    /// That of an engine.
    pub fn of(engine: &Engine) -> Self {
        let own = Self::of_device(engine.device(), Style::of(engine));
        let card = engine.attachment::<Posed>().0.get().copied().or(own.card);
        // The interpreter has as much as Hopper.
        let is_interpreted = engine.device().backend() == BackendId::HOST && own.style != Style::Serial;
        Self { card, local_memory: if is_interpreted && card.is_some() { 227 << 10 } else { own.local_memory }, ..own }
    }

    pub(super) fn of_device(device: &Device, style: Style) -> Self {
        let (info, backend) = (device.info(), device.backend());
        Self {
            style,
            card: info.compute_capability().filter(|card| backend == BackendId::CUDA && *card >= ptx::OLDEST),
            local_memory: info
                .local_memory()
                .filter(|_| backend != BackendId::HOST)
                .map_or(MAX_SHARED_BYTES, |bytes| bytes as usize),
            units: info.compute_units().unwrap_or(1).max(1) as usize,
            most_lanes: match style {
                Style::Serial => 1,
                _ if backend == BackendId::HOST => 1024,
                _ => info
                    .max_work_group_size()
                    .unwrap_or(1)
                    .min(info.max_work_item_sizes().map_or(1024, |sizes| sizes[0])),
            },
            is_host: backend == BackendId::HOST && style == Style::Serial,
        }
    }

    /// Whether kernels run as Rust functions, on the host's own cores.
    pub fn is_host(&self) -> bool {
        self.is_host
    }

    /// Whether the lanes of a group run side by side, as on a GPU.
    pub fn has_lanes(&self) -> bool {
        self.style != Style::Serial
    }

    /// The most [`Lanes`](crate::Lanes) that a work-group may have. A kernel that takes many registers may allow fewer.
    pub fn most_lanes(&self) -> u32 {
        1 << self.most_lanes.clamp(1, 1024).ilog2()
    }

    /// Whether work-groups of 32 lanes or more [can wait](crate::Lanes::can_wait) for each other.
    pub fn can_wait(&self) -> bool {
        self.style == Style::SubGroups(32)
    }

    /// Whether [products](crate::Tile::add_product) of 16-bit floats go through tensor cores.
    pub fn has_tensor_cores(&self) -> bool {
        self.style == Style::SubGroups(32) && self.card >= Some(ComputeCapability::new(8, 0))
    }

    /// The bytes of local memory that a group may have.
    pub fn local_memory(&self) -> usize {
        self.local_memory
    }

    /// Its compute units, each of which runs a few groups at a time.
    pub fn units(&self) -> usize {
        self.units
    }
}
