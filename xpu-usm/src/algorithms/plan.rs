//! All that differs between the strategies of a device, and how their work is divided.

use xpu_core::{Device, Queue};

use super::Strategy;

/// The work-items in a group, wherever groups work together.
pub(super) const GROUP: usize = 256;
/// A run is at least this long, which is worth waking a thread for.
pub(super) const MIN_RUN: usize = 16 << 10;

/// How a group of a scan or of a sort's pass learns what the groups before it add up to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Carries {
    /// An earlier launch adds up each group's elements, so the input is read twice.
    Counted,
    /// Each group posts its total, and waits for those of the groups that started before it.
    LookBack,
}

/// The shape of one strategy's kernels.
pub(super) struct Plan {
    pub(super) strategy: Strategy,
    /// The work-items in a group.
    pub(super) group: usize,
    /// The work-items that exchange registers.
    pub(super) lanes: usize,
    /// The groups that keep one compute unit busy.
    groups_per_unit: usize,
    pub(super) carries: Carries,
    /// The 16-byte vectors that each work-item of a scan holds, if elements have 4 bytes or more.
    pub(super) scan_rows: usize,
    /// The bytes of local memory that each work-item of a sort has for its keys or values.
    pub(super) sort_bytes: usize,
    /// Whether the compiler takes NVIDIA's limit on a work-item's registers.
    pub(super) limits_registers: bool,
}

/// Intel counts execution units, of which 8 or 16 share a group. A sort's counters leave little room for its tile.
const TILES: Plan = Plan {
    strategy: Strategy::Tiles,
    group: GROUP,
    lanes: 1,
    groups_per_unit: 8,
    carries: Carries::Counted,
    scan_rows: 4,
    sort_bytes: 32,
    limits_registers: false,
};
const SUB_GROUPS: Plan = Plan { strategy: Strategy::SubGroups, lanes: 16, ..TILES };
const WARPS: Plan = Plan {
    strategy: Strategy::Warps,
    group: GROUP,
    lanes: 32,
    groups_per_unit: 4,
    carries: Carries::LookBack,
    scan_rows: 8,
    sort_bytes: 128,
    limits_registers: true,
};
pub(super) const RUNS: Plan = Plan { strategy: Strategy::Runs, group: 1, groups_per_unit: 16, ..TILES };

impl Plan {
    /// The plan of the queue's engine. The host backend has none, since it runs plain Rust.
    pub(super) fn of(queue: &Queue) -> Option<&'static Self> {
        match Strategy::of(queue.engine()) {
            Strategy::Host => None,
            Strategy::Runs => Some(&RUNS),
            Strategy::Tiles => Some(&TILES),
            Strategy::SubGroups => Some(&SUB_GROUPS),
            Strategy::Warps => Some(&WARPS),
        }
    }

    /// Whether groups work on tiles. Otherwise each work-item has a long run of its own.
    pub(super) fn is_tiled(&self) -> bool {
        self.group > 1
    }

    /// Divides `len` elements that need no merging afterwards. A GPU's work-items get up to 8 elements each, and fewer
    /// where that would leave compute units idle.
    pub(super) fn spread(&self, device: &Device, len: usize) -> Division {
        let span = self.divide(device, len, GROUP).span as usize;
        Division::new(len, if self.is_tiled() { span.min(8 * GROUP) } else { span })
    }

    /// Divides `len` elements among enough groups to balance the device's load, in whole tiles or long runs.
    pub(super) fn divide(&self, device: &Device, len: usize, tile: usize) -> Division {
        let groups = compute_units(device) * self.groups_per_unit;
        let step = if self.is_tiled() { tile } else { MIN_RUN };
        // Kernels count within a span in 32 bits.
        Division::new(len, len.div_ceil(groups).clamp(1, 1 << 30).next_multiple_of(step))
    }
}

pub(super) fn compute_units(device: &Device) -> usize {
    device.info().compute_units().unwrap_or(1).max(1) as usize
}

/// Group `g` has the `span` elements from `g * span` on, as far as there are any.
#[derive(Clone, Copy)]
pub(super) struct Division {
    pub(super) len: u64,
    pub(super) span: u64,
    pub(super) groups: usize,
}

impl Division {
    pub(super) fn new(len: usize, span: usize) -> Self {
        Self { len: len as u64, span: span as u64, groups: len.div_ceil(span) }
    }
}
