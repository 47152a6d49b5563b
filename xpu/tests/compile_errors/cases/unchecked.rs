use xpu::{Cells, Lanes, prelude::*};

#[xpu::kernel]
fn with_cells(#[index] i: usize, cells: &Cells<u32>) {
    cells.set(i, 0);
}

#[xpu::kernel]
fn with_lanes(lanes: &Lanes, #[index] i: usize, table: &[u32]) {
    lanes.read(table, i);
}

#[xpu::kernel]
unsafe fn declared(#[index] i: usize, cells: &Cells<u32>) {
    cells.set(i, 0);
}

fn launch(queue: &Queue, cells: &mut UsmVec<u32>) {
    _ = declared::launch(queue, 1, cells);
}

fn main() {}
