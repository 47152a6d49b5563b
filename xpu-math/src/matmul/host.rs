//! The rule that chooses a product's form on the host.
//!
//! A tile's factors are copied before they are multiplied, and one whose columns are contiguous is also turned. Large tiles copy
//! less for each sum, and small ones waste less at the edges. Each sum takes its products in the same order in any tile.

use xpu_core::Result;
use xpu_kernel::{Function, Hardware, Numeric};
use xpu_usm::UsmSlice;

use super::{Product, kernels};

/// The rows and columns of each tile of the result, and its steps along the inner dimension.
const TILES: [[usize; 3]; 6] =
    [[256, 256, 128], [128, 128, 128], [64, 64, 64], [32, 32, 32], [64, 16, 128], [2, 1024, 8]];

/// Calls the product's `at_once` with the tile of this number.
macro_rules! with_tile {
    ($product:expr, $finish:expr, $number:literal) => {
        $product.at_once::<{ TILES[$number][0] }, { TILES[$number][1] }, { TILES[$number][2] }>($finish)
    };
}

impl<T: Numeric, O: Numeric> Product<'_, T, O> {
    /// Whether the largest tile's sums are within the limit of a tile's size.
    const HAS_LARGEST: bool = size_of::<T::Sum>() <= 4 && size_of::<O>() <= 4;

    /// About the cycles that a core takes, for the product or for its transpose.
    fn cost(&self, threads: usize, [rows, columns, steps]: [usize; 3], is_transposed: bool) -> f64 {
        let [a, b] = if is_transposed { [self.factors[1].t(), self.factors[0].t()] } else { self.factors };
        let ([outer, inner, m, k], n) = (a.shape(), b.shape()[3]);
        let copying = |strides: [isize; 4]| if strides[3] == 1 { 0.6 } else { 1.1 };
        let step = (rows * columns) as f64 / 32.0
            + rows as f64 * copying(a.strides())
            + columns as f64 * (copying(b.strides()) + 0.1);
        let storing =
            (rows * columns) as f64 * if self.c.strides()[3 - usize::from(is_transposed)] == 1 { 0.7 } else { 3.0 };
        let rounds = (outer * inner * m.div_ceil(rows) * n.div_ceil(columns)).div_ceil(threads);
        rounds as f64 * (k.div_ceil(steps) as f64 * (steps as f64 * step + 300.0) + storing)
    }

    pub(super) fn on_host(self, hardware: Hardware, finish: impl Function<(T::Sum,), Result = T::Sum>) -> Result<()> {
        // A vector times a matrix has been transposed by now, so the matrix's columns are contiguous.
        if let [1, 1, width @ (64..), 1] = self.c.shape()
            && let [Ok(matrix), Ok(x)] = [self.factors[0].t(), self.factors[1]].map(UsmSlice::try_from)
        {
            let Self { queue, c, bias, .. } = self.transposed();
            return kernels::vector_times::launch::<T, O, 1024>(queue, c, x, matrix, width, bias, finish);
        }
        let forms = (usize::from(!Self::HAS_LARGEST)..TILES.len()).flat_map(|number| [(number, false), (number, true)]);
        let cost = |&(number, is_transposed): &(usize, bool)| self.cost(hardware.units(), TILES[number], is_transposed);
        let (number, is_transposed) = forms.min_by(|a, b| cost(a).total_cmp(&cost(b))).unwrap_or((2, false));
        let own = if is_transposed { self.transposed() } else { self };
        match number {
            0 if const { Self::HAS_LARGEST } => with_tile!(own, finish, 0),
            1 => with_tile!(own, finish, 1),
            2 => with_tile!(own, finish, 2),
            3 => with_tile!(own, finish, 3),
            4 => with_tile!(own, finish, 4),
            _ => with_tile!(own, finish, 5),
        }
    }
}
