//! Kernels that are written in Rust, on every device, compared with plain Rust.
//!
//! The binary needs nothing beside it, so it can be copied to another machine and run there.

#![forbid(unsafe_code)]

#[path = "../support/mod.rs"]
mod support;

mod conditions;
mod differential;
mod everyday;
mod faults;
#[path = "../../examples/heat/field.rs"]
mod field;
mod formulas;
mod generated_code;
mod groups;
mod host;
mod items;
mod iterators;
#[rustfmt::skip]
mod nests;
mod oddities;
mod own_types;
mod parameters;
mod random;
mod ranking;
#[path = "../../examples/raytrace/scene.rs"]
mod scene;
mod shapes;
mod soundness;
mod spoiled;
mod subset;
mod sums;
mod tile_soundness;
mod tiles;
mod user_code;

use support::*;
use xpu::prelude::*;

/// Enough items for a GPU's form to move them as vectors, and a few more than fill its tiles.
fn many(queue: &Queue) -> usize {
    queue.device().info().compute_units().unwrap_or(1) as usize * 4096 + 4099
}

fn vector<T: xpu::Pod + Send>(queue: &Queue, elements: impl IntoIterator<Item = T>) -> UsmVec<T> {
    UsmVec::from_vec(queue, elements.into_iter().collect()).unwrap()
}

/// Runs an expression of two `u64`s and a slice in a kernel and in plain Rust, and compares the results, which are `u64`s.
/// Each row is a kernel of its own.
macro_rules! agree {
    (|$a:ident, $b:ident, $table:ident| $($body:expr;)*) => {
        crate::each_default_queue(|queue| {
            let (mut random, table) = (fastrand::Rng::with_seed(5), [3u32, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8, 9]);
            let small = (0..15).flat_map(|a| (0..15).map(move |b| [a, b]));
            let inputs = Vec::from_iter(small.chain((0..30).map(|_| [random.u64(..99), random.u64(..99)])));
            let (on_device, mut out) = (crate::vector(queue, inputs.clone()), xpu::UsmVec::zeroed(queue, inputs.len())?);
            $({
                #[xpu::kernel]
                #[allow(unused, clippy::all)]
                fn run(#[item] out: &mut u64, #[item] [$a, $b]: [u64; 2], $table: &[u32]) {
                    *out = $body;
                }
                #[allow(unused, clippy::all)]
                fn plain([$a, $b]: [u64; 2], $table: &[u32]) -> u64 {
                    $body
                }
                run::launch(queue, &mut out, &on_device, &crate::vector(queue, table))?;
                for (found, &input) in out.to_vec()?.into_iter().zip(&inputs) {
                    assert_eq!(found, plain(input, &table), "`{}` of {input:?}", stringify!($body));
                }
            })*
            Ok(())
        })
    };
}
use agree;
