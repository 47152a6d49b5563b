//! Which kernels a device runs.

use std::sync::OnceLock;

use xpu_core::{BackendId, ComputeCapability, Device, DeviceKind, Engine, Error, ErrorKind, Extensions, Result};

use super::plan::GROUP;
use crate::UsmVec;

const LOCAL_MEMORY: u64 = 32 << 10;
const FIRST_PTX_7_4_DRIVER: u32 = 470;

/// How the algorithms use a device. It is public so that tests can run a GPU's kernels on a CPU, and may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Strategy {
    /// Plain Rust.
    Host,
    /// Each work-item has a long run of its own, with no local memory and no barrier. Any device can do this.
    Runs,
    /// Groups work on tiles through local memory, and none waits for another.
    Tiles,
    /// Tiles, with the shuffles of Intel's sub-groups.
    SubGroups,
    /// Tiles, with NVIDIA's warp instructions. Scans and sort passes read their input once, since a group that has
    /// started is sure to make progress and so may be waited for.
    Warps,
}

#[derive(Default)]
struct Chosen(OnceLock<Strategy>);

impl Strategy {
    /// Those that the device can run, the best for it first.
    pub fn available(device: &Device) -> Vec<Self> {
        if device.backend() == BackendId::HOST {
            return vec![Self::Host];
        }
        let info = device.info();
        let has_tiles = info.max_work_group_size() >= Some(GROUP)
            && info.max_work_item_sizes().is_none_or(|sizes| sizes[0] >= GROUP)
            && info.local_memory() >= Some(LOCAL_MEMORY);
        let has_ptx_7_4 = device.backend() == BackendId::CUDA
            || info.driver_version().is_some_and(|version| version.major() >= FIRST_PTX_7_4_DRIVER);
        let has_warps = info.compute_capability() >= Some(ComputeCapability::new(7, 0)) && has_ptx_7_4;
        let has_sub_groups = info.sub_group_sizes().contains(&16)
            && info.extensions().contains(Extensions::INTEL_SUBGROUPS | Extensions::INTEL_REQUIRED_SUBGROUP_SIZE);
        let tiled = [(Self::Warps, has_warps), (Self::SubGroups, has_sub_groups), (Self::Tiles, true)];
        let mut all: Vec<Self> = tiled.iter().filter(|(_, can)| has_tiles && *can).map(|(tiled, _)| *tiled).collect();
        all.insert(if info.kind() == DeviceKind::Cpu { 0 } else { all.len() }, Self::Runs);
        all
    }

    /// Makes an engine that has run no algorithm yet use this strategy.
    pub fn force(self, engine: &Engine) -> Result<()> {
        let Chosen(chosen) = engine.attachment();
        if Self::available(engine.device()).contains(&self) && *chosen.get_or_init(|| self) == self {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Unsupported, format!("this engine of {} cannot use {self:?}", engine.device().id())))
    }

    pub(super) fn of(engine: &Engine) -> Self {
        let Chosen(chosen) = engine.attachment();
        if let Some(strategy) = chosen.get() {
            return *strategy;
        }
        let best = match Self::available(engine.device())[0] {
            Self::SubGroups if !has_sound_sub_groups(engine) => Self::Tiles,
            best => best,
        };
        *chosen.get_or_init(|| best)
    }
}

/// The sub-group kernels have never run on a GPU, so each driver must first show that it gets them right.
fn has_sound_sub_groups(engine: &Engine) -> bool {
    let check = || match gives_known_answers(engine.device(), Strategy::SubGroups) {
        Err(error) if error.kind() == ErrorKind::Build => Ok(false),
        answer => answer,
    };
    let why = match engine.passes_check("the algorithms with sub-groups", check) {
        Ok(true) => return true,
        Ok(false) => "they give wrong results there".into(),
        Err(error) => error.to_string(),
    };
    log::warn!("the algorithms use no sub-groups on {}: {why}", engine.device());
    false
}

/// Scans and sorts a few tiles, on an engine of its own. Between them, those use every exchange within a sub-group.
fn gives_known_answers(device: &Device, strategy: Strategy) -> Result<bool> {
    let queue = device.open()?.create_queue()?;
    strategy.force(queue.engine())?;
    let mut numbers = Vec::from_iter((1..10_007u32).map(|index| index.wrapping_mul(0x9e37_79b9)));
    let mut on_device = UsmVec::from_slice(&queue, &numbers)?;
    on_device.inclusive_scan().and_then(|()| on_device.sort())?;
    (1..numbers.len()).for_each(|i| numbers[i] = numbers[i].wrapping_add(numbers[i - 1]));
    numbers.sort_unstable();
    Ok(on_device.to_vec()? == numbers)
}
