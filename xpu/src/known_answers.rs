//! A small kernel that a driver must get right before its device can be the default.

use xpu_core::{Buffer, Engine, MemoryKind, Result};
use xpu_kernel::{function, kernel};

const ITEMS: usize = 67;
const WORDS: usize = 6;

type Point = (u32, [f32; 2]);
const ORIGIN: Point = (0, [0.5, -0.0]);

#[function]
fn shift(point: &mut Point, by: Point) {
    if by.0 != 0 {
        point.0 += by.0;
        point.1[0] += by.1[0];
    }
}

/// Beside plain arithmetic, it has what drivers have got wrong: a struct that changes after it was copied, and a zero's sign.
#[kernel]
fn mix(#[item] words: &mut [u32; WORDS], #[index] index: usize) {
    let seed = (index as u32 + 1) * 0x9e37_79b9;
    let mut point = (seed, ORIGIN.1);
    let old = point;
    shift(&mut point, (2, [index as f32, 0.0]));
    shift(&mut point, ORIGIN);
    let zero = point.1[0] * point.1[1];
    *words = [old.0, point.0 / 7, point.1[0].to_bits(), zero.to_bits(), ((seed as u64 * 0x1234_5679) >> 29) as u32, 1];
}

/// Whether the engine's results are those of plain Rust. It takes no memory from the pools, whose figures are the user's.
pub(crate) fn are_given_by(engine: &Engine) -> Result<bool> {
    let (queue, mut found) = (engine.create_queue()?, [[0; WORDS]; ITEMS]);
    let mut words = Buffer::new(&queue, MemoryKind::Device, size_of_val(&found))?;
    mix::launch(&queue, &mut words)?;
    queue.read(bytemuck::cast_slice_mut(&mut found), words.span())?;
    Ok(found.iter().enumerate().all(|(index, found)| {
        let mut expected = [0; WORDS];
        mix(&mut expected, index);
        *found == expected
    }))
}
