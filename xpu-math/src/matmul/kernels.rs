//! The kernels of a product. Each view has two axes for the batch, and then rows and columns.

use xpu_kernel::{Group, NdSlice, Numeric, Tile, Value, function, kernel};

/// The sum over these tiles of the inner dimension.
#[function]
fn sum_of<T: Numeric, const R: usize, const C: usize, const K: usize>(
    [outer, inner, i, j]: [usize; 4],
    a: &NdSlice<T, 4>,
    b: &NdSlice<T, 4>,
    [first, end]: [usize; 2],
) -> Tile<T::Sum, R, C> {
    let mut sum = Tile::zeros();
    for k in first..a.shape()[3].div_ceil(K).min(end) {
        sum.add_product(a.tile::<R, K>([outer, inner, i, k]), b.tile::<K, C>([outer, inner, k, j]));
    }
    sum
}

/// Only so many rows and columns of the sums lie in the result. The others are zeros, on which a user's operator might fault.
#[function]
fn finished<S: Numeric, O: Numeric, const R: usize, const C: usize>(
    sums: Tile<S, R, C>,
    [rows, columns]: [usize; 2],
    finish: impl Fn(S) -> S,
) -> Tile<O, R, C> {
    let (rows, columns) = (rows.min(R) as u32, columns.min(C) as u32);
    Tile::from_fn(|place @ [row, column]| {
        let sum = sums[place];
        (if ((row as u32) < rows) & ((column as u32) < columns) { finish(sum) } else { sum }) as O
    })
}

/// How much of a bias a kernel must load. The code for a whole tile of it would double the time that a build takes.
#[derive(Clone, Copy, PartialEq, Value)]
pub(super) enum Bias {
    None,
    /// Its rows are all the same.
    Row,
    Whole,
}

#[kernel]
pub(super) fn product<T: Numeric, O: Numeric, const R: usize, const C: usize, const K: usize>(
    #[tile] c: &mut Tile<O, R, C>,
    #[index] place: [usize; 4],
    a: &NdSlice<T, 4>,
    b: &NdSlice<T, 4>,
    bias: &NdSlice<O, 4>,
    #[constant] kind: Bias,
    finish: impl Fn(T::Sum) -> T::Sum,
) {
    let mut sum = sum_of::<T, R, C, K>(place, a, b, [0, usize::MAX]);
    if kind == Bias::Row {
        let row = bias.tile::<1, C>([place[0], place[1], 0, place[3]]);
        sum.update(|[_, column], sum| sum + row[[0, column]] as T::Sum);
    } else if kind == Bias::Whole {
        sum += bias.tile::<R, C>(place).cast();
    }
    *c = finished(sum, [a.shape()[2] - place[2] * R, b.shape()[3] - place[3] * C], finish);
}

#[kernel]
pub(super) fn times_vector<T: Numeric, O: Numeric>(
    group: &mut Group,
    #[item] c: &mut O,
    #[index] number: usize,
    #[row] row: &[T],
    x: &[T],
    bias: &NdSlice<O, 4>,
    finish: impl Fn(T::Sum) -> T::Sum,
) {
    let x = &x[..row.len()];
    let sum = group.sum(row.len(), |i| row[i] as T::Sum * x[i] as T::Sum);
    *c = finish(sum + bias.get([0, 0, number, 0]).map_or(T::Sum::ZERO, |bias| *bias as T::Sum)) as O;
}

/// For the host, where a tile of the matrix would be copied and then used only once. The matrix has a row of `width` for each of `x`.
#[kernel]
pub(super) fn vector_times<T: Numeric, O: Numeric, const C: usize>(
    #[tile] c: &mut Tile<O, 1, C>,
    #[index] place: [usize; 4],
    x: &[T],
    matrix: &[T],
    width: usize,
    bias: &NdSlice<O, 4>,
    finish: impl Fn(T::Sum) -> T::Sum,
) {
    let (first, mut sums) = (place[3] * C, [T::Sum::ZERO; C]);
    let len = C.min(width - first);
    let line = |k: usize| &matrix[k * width + first..][..len];
    // Four rows at once keep more loads in flight.
    for k in (0..x.len() / 4).map(|step| 4 * step) {
        let (a, b, c, d) = (line(k), line(k + 1), line(k + 2), line(k + 3));
        let by = [x[k] as T::Sum, x[k + 1] as T::Sum, x[k + 2] as T::Sum, x[k + 3] as T::Sum];
        for j in 0..len {
            sums[j] +=
                by[0] * a[j] as T::Sum + by[1] * b[j] as T::Sum + (by[2] * c[j] as T::Sum + by[3] * d[j] as T::Sum);
        }
    }
    for k in x.len() / 4 * 4..x.len() {
        for j in 0..len {
            sums[j] += x[k] as T::Sum * line(k)[j] as T::Sum;
        }
    }
    let bias = bias.tile::<1, C>(place);
    *c = finished(Tile::from_fn(|[_, j]| sums[j] + bias[[0, j]] as T::Sum), [1, len], finish);
}

/// Each part is the sum over `run` tiles of the inner dimension.
#[kernel]
pub(super) fn parts_of_product<T: Numeric, const R: usize, const C: usize, const K: usize>(
    #[tile] sums: &mut Tile<T::Sum, R, C>,
    #[index] [part, outer, inner, i, j]: [usize; 5],
    a: &NdSlice<T, 4>,
    b: &NdSlice<T, 4>,
    run: usize,
) {
    *sums = sum_of::<T, R, C, K>([outer, inner, i, j], a, b, [part * run, part * run + run]);
}

#[kernel]
pub(super) fn join_parts<S: Numeric, O: Numeric>(
    #[item] c: &mut O,
    #[index] place: [usize; 4],
    parts: &NdSlice<S, 5>,
    bias: &NdSlice<O, 4>,
    finish: impl Fn(S) -> S,
) {
    let [outer, inner, row, column] = place;
    let sum = (0..parts.shape()[0]).fold(S::ZERO, |sum, part| sum + parts[[part, outer, inner, row, column]]);
    *c = finish(sum + bias.get(place).map_or(S::ZERO, |bias| *bias as S)) as O;
}
