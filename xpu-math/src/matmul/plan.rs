//! The rule that chooses a product's tiles.

use xpu_kernel::Hardware;

/// The sizes of tile that a product has kernels for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Size {
    /// 128 × 256, only for tensor cores.
    Huge,
    /// 128 × 128
    Large,
    /// 64 × 64
    Small,
    /// 64 × 16
    Narrow,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Plan {
    pub(super) size: Size,
    /// Into how many parts the inner dimension is cut, so that a small result still fills the device. Only the two least sizes are.
    pub(super) parts: usize,
}

impl Plan {
    /// For so many products of `m × k` and `k × n` elements of `bytes`, where `n` is the lesser if either is small.
    pub(super) fn new(hardware: Hardware, batch: usize, [m, k, n]: [usize; 3], bytes: usize) -> Self {
        let tiles = |[rows, columns]: [usize; 2]| batch * m.div_ceil(rows) * n.div_ceil(columns);
        if !hardware.has_lanes() {
            return Self { size: if n <= 16 { Size::Narrow } else { Size::Small }, parts: 1 };
        }
        let is_quick = hardware.has_tensor_cores() && bytes == 2;
        // Each size has its shape, and about the share of a unit's speed that it reaches.
        let sizes = [
            (Size::Huge, [128, 256], if is_quick && hardware.local_memory() >= 150 << 10 { 1.0 } else { 0.0 }),
            (Size::Large, [128, 128], if bytes < 8 { 0.88 } else { 0.0 }),
            (Size::Small, [64, 64], if is_quick { 0.5 } else { 0.7 }),
            (Size::Narrow, [64, 16], if is_quick { 0.17 } else { 0.3 }),
        ];
        let plans = sizes.into_iter().flat_map(|(size, shape, speed)| {
            let most = if shape[0] == 64 { (2 * hardware.units() / tiles(shape)).min(k / 256).max(1) } else { 1 };
            [1, most].map(|parts| {
                // The unit is a step of one sum. A group's start and end take as long as some steps, and so does a further launch.
                let (steps, rounds) = (
                    k.div_ceil(parts) + if is_quick { 256 } else { 32 },
                    (tiles(shape) * parts).div_ceil(hardware.units()),
                );
                let joining = if parts == 1 {
                    0.0
                } else if is_quick {
                    8e6
                } else {
                    6e5
                };
                let alone = if rounds == 1 && shape[0] == 64 { 1.5 } else { 1.0 };
                (Self { size, parts }, (rounds * shape[0] * shape[1]) as f64 * steps as f64 * alone / speed + joining)
            })
        });
        plans
            .min_by(|(_, first), (_, second)| first.total_cmp(second))
            .map_or(Self { size: Size::Small, parts: 1 }, |(plan, _)| plan)
    }
}
