//! The kernels that a user would write.

use xpu::{Atomic, approx, prelude::*};

#[xpu::kernel]
pub(crate) fn multiply_add(#[item] out: &mut f32, #[item] x: f32, #[item] factor: f32, #[item] bias: f32) {
    *out = x * factor + bias;
}

/// A stencil as NumPy's users write one: each neighbour is a shifted view.
#[xpu::kernel]
pub(crate) fn mean_of_five(
    #[item] out: &mut f32,
    #[item] a: f32,
    #[item] b: f32,
    #[item] c: f32,
    #[item] d: f32,
    #[item] e: f32,
) {
    *out = (a + b + c + d + e) * 0.2;
}

#[xpu::kernel]
pub(crate) fn mean_of_seven(
    #[item] out: &mut f32,
    #[item] a: f32,
    #[item] b: f32,
    #[item] c: f32,
    #[item] d: f32,
    #[item] e: f32,
    #[item] f: f32,
    #[item] g: f32,
) {
    *out = (a + b + c + d + e + f + g) * 0.125;
}

#[xpu::kernel]
pub(crate) fn diffuse_by_index(#[item] new: &mut f32, #[index] [y, x]: [usize; 2], old: &NdSlice<f32, 2>) {
    let at = |y: usize, x: usize| old.get([y, x]).copied().unwrap_or(0.0);
    *new = (at(y, x) + at(y - 1, x) + at(y + 1, x) + at(y, x - 1) + at(y, x + 1)) * 0.2;
}

#[xpu::kernel]
pub(crate) fn diffuse_3d(#[tile] new: &mut Tile<f32, 16, 128>, #[index] place: [usize; 3], old: &NdSlice<f32, 3>) {
    let [z, i, j] = place.map(|index| index as isize);
    let at = |dz: isize, dy: isize, dx: isize| old.tile_at::<16, 128>([z + dz, 16 * i + dy, 128 * j + dx], 0.0);
    *new = (at(0, 0, 0) + at(-1, 0, 0) + at(1, 0, 0) + at(0, -1, 0) + at(0, 1, 0) + at(0, 0, -1) + at(0, 0, 1)) * 0.125;
}

/// A body is its place and its mass.
#[xpu::function]
fn pulled(sum: [f32; 3], own: [f32; 4], other: [f32; 4]) -> [f32; 3] {
    let [x, y, z] = [other[0] - own[0], other[1] - own[1], other[2] - own[2]];
    let inverse = approx::rsqrt(z.mul_add(z, y.mul_add(y, x.mul_add(x, 1e-4))));
    let pull = other[3] * inverse * (inverse * inverse);
    [x.mul_add(pull, sum[0]), y.mul_add(pull, sum[1]), z.mul_add(pull, sum[2])]
}

#[xpu::kernel]
pub(crate) fn gravity_by_item(#[item] pull: &mut [f32; 3], #[item] own: [f32; 4], bodies: &[[f32; 4]]) {
    *pull = bodies.iter().fold([0.0; 3], |sum, other| pulled(sum, own, *other));
}

/// Beyond the end, a tile has bodies with no mass.
#[xpu::kernel]
pub(crate) fn gravity(
    group: &mut Group,
    #[tile] pulls: &mut Tile<[f32; 3], 1, 256>,
    #[tile] own: &Tile<[f32; 4], 1, 256>,
    bodies: &NdSlice<[f32; 4], 1>,
) {
    group.set_lanes(128);
    *pulls = Tile::splat([0.0; 3]);
    for number in 0..bodies.shape()[0].div_ceil(256) {
        let others = bodies.tile::<1, 256>([number]);
        for first in (0..256).step_by(16) {
            pulls.update(|place, sum| (0..16).fold(sum, |sum, at| pulled(sum, own[place], others[[0, first + at]])));
        }
    }
}

/// The entries of a sparse matrix that a group takes, whichever rows they lie in.
pub(crate) const SPAN: usize = 2048;

/// For each span, the row that its first entry lies in.
#[xpu::kernel]
pub(crate) fn first_rows(#[item] row: &mut u32, #[index] span: usize, offsets: &[u32]) {
    *row = offsets.partition_point(|&offset| offset as usize <= span * SPAN).min(offsets.len() - 1) as u32 - 1;
}

/// Adds the product of a matrix in compressed rows and a vector to `y`.
#[xpu::kernel]
pub(crate) fn sparse_product(
    group: &mut Group,
    #[tile] values: &Tile<f32, 1, SPAN>,
    #[tile] columns: &Tile<u32, 1, SPAN>,
    #[index] span: usize,
    first_rows: &[u32],
    offsets: &[u32],
    x: &[f32],
    y: &[Atomic<f32>],
) {
    let (first, last) = (first_rows[span] as usize, first_rows[span + 1] as usize);
    let products = values.zip(*columns, |value, column| value * x.get(column as usize).copied().unwrap_or(0.0));
    // A long row adds these up. Neighbouring lanes start at different places, and so read different banks.
    let eights: [f32; SPAN / 8] = group.array(|at| (0..8).map(|own| products[[0, 8 * at + (own + at / 4) % 8]]).sum());
    group.for_each(last - first + 1, |row| {
        let [start, end] =
            [0, 1].map(|next: usize| (offsets[first + row + next] as usize).saturating_sub(span * SPAN).min(SPAN));
        let (low, high) = (start.next_multiple_of(8).min(end), (end / 8 * 8).max(start.next_multiple_of(8).min(end)));
        let (head, tail): (f32, f32) =
            ((start..low).map(|at| products[[0, at]]).sum(), (high..end).map(|at| products[[0, at]]).sum());
        y[first + row].fetch_add(head + tail + eights[low / 8..high / 8].iter().sum::<f32>());
    });
}
