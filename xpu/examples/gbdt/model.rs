//! Trees, and the fixed-point arithmetic that defines them. The loss is the squared error.

/// 1.0 in fixed point.
pub(crate) const ONE: i32 = 1 << 12;
/// A feature is reduced to which of this many quantiles it lies in.
pub(crate) const BINS: usize = 64;
/// With at most this many rows, and gradients clipped to this size, no score overflows 64 bits.
pub(crate) const MAX_ROWS: i64 = 1 << 24;
pub(crate) const MAX_GRADIENT: i32 = 8 * ONE;
/// Counts as that many more rows with a gradient of 0 in each node, which keeps small leaves modest.
pub(crate) const LAMBDA: i64 = 4;
/// The inverse of the learning rate.
const SHRINKAGE: i64 = 4;

/// Rows whose bin of the feature is at most this one go left.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Split {
    pub(crate) feature: u32,
    pub(crate) bin: u32,
}

/// A full binary tree. Node `i` of a level of `n` has the children `i` and `n + i`, which is the order that a stable
/// partition of all rows leaves them in.
#[derive(Debug, PartialEq)]
pub(crate) struct Tree {
    pub(crate) levels: Vec<Vec<Split>>,
    pub(crate) leaves: Vec<i32>,
}

/// How much a leaf would lower the loss of `rows` rows with this sum of gradients.
#[xpu::function]
pub(crate) fn score(gradient: i64, rows: i64) -> i64 {
    gradient * (gradient * 256 / (rows + LAMBDA))
}

/// What a leaf adds to its rows' predictions.
pub(crate) fn leaf_value(gradient: i64, rows: i64) -> i32 {
    (-gradient / ((rows + LAMBDA) * SHRINKAGE)) as i32
}

/// A hash of every split and leaf.
pub(crate) fn hash(trees: &[Tree]) -> u64 {
    let mut bytes = Vec::new();
    for tree in trees {
        let splits = tree.levels.iter().flatten().flat_map(|split| [split.feature, split.bin]);
        bytes.extend(splits.flat_map(u32::to_le_bytes).chain(tree.leaves.iter().flat_map(|leaf| leaf.to_le_bytes())));
    }
    twox_hash::XxHash3_128::oneshot(&bytes) as u64
}
