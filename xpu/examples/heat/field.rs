//! A plate's temperatures, and how they change.

use xpu::{NdSlice, Random, Tile};

const ROWS: usize = 16;
const COLUMNS: usize = 128;

/// A cold plate with some hot discs, whose places the seed decides.
#[xpu::kernel]
pub(crate) fn start(#[item] temperature: &mut f32, #[index] [y, x]: [usize; 2], side: f32, seed: u64) {
    let is_in_disc = |disc: u64| {
        let mut random = Random::new(seed, disc);
        let (down, across) = (y as f32 / side - random.uniform::<f32>(), x as f32 / side - random.uniform::<f32>());
        down.hypot(across) < 0.02 + 0.08 * random.uniform::<f32>()
    };
    *temperature = if (0..24).any(is_in_disc) { 1.0 } else { 0.0 };
}

/// One step of the heat equation, in which each point moves towards its four neighbours. All around the plate it is 0.
#[xpu::kernel]
pub(crate) fn diffuse(#[tile] new: &mut Tile<f32, ROWS, COLUMNS>, #[index] [i, j]: [usize; 2], old: &NdSlice<f32, 2>) {
    let (top, left) = ((i * ROWS) as isize, (j * COLUMNS) as isize);
    let shifted = |down: isize, right: isize| old.tile_at::<ROWS, COLUMNS>([top + down, left + right], 0.0);
    *new = (shifted(0, 0) + shifted(-1, 0) + shifted(1, 0) + shifted(0, -1) + shifted(0, 1)) * 0.2;
}

/// From black through red and yellow to white.
#[xpu::kernel]
pub(crate) fn paint(#[item] pixel: &mut [u8; 3], #[item] temperature: f32) {
    *pixel = [0.0, 1.0, 2.0].map(|start: f32| (255.0 * (3.0 * temperature - start)) as u8);
}
