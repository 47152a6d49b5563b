//! Whether an engine's products go through Intel's matrix units.
//!
//! Those kernels have never run on a GPU. They also take for granted that a sub-group is a run of neighbouring work-items, which
//! OpenCL does not promise. So each driver must first multiply known matrices rightly with them.

use std::sync::OnceLock;

use xpu_core::{Buffer, Device, Engine, Extensions, MemoryKind, Result};

use super::unsupported;
use crate::{
    Float, Group, Tile, bf16, f16,
    ir::{self, Program, Scalar, Statement},
    kernel,
    passes::Style,
};

/// The lanes in a sub-group, if the engine uses the units.
#[derive(Default)]
struct Chosen(OnceLock<Option<usize>>);

/// The lanes with which a device says that it has them, which are those of its smallest sub-group.
pub(super) fn offered_by(device: &Device) -> Option<usize> {
    let needed = Extensions::INTEL_MATRIX_MULTIPLY_ACCUMULATE | Extensions::INTEL_REQUIRED_SUBGROUP_SIZE;
    let lanes = device.info().sub_group_sizes().iter().copied().min();
    lanes.filter(|lanes| [8, 16].contains(lanes) && device.info().extensions().contains(needed))
}

/// For tests: makes an engine that has built no product yet use them, with sub-groups of so many lanes, and with no check.
pub fn assume_systolic_arrays(engine: &Engine, lanes: usize) -> Result<()> {
    let is_offered =
        offered_by(engine.device()) == Some(lanes) || engine.device().backend() == xpu_core::BackendId::HOST;
    let can_run = is_offered && [8, 16].contains(&lanes) && Style::of(engine) == Style::Groups;
    if can_run && *engine.attachment::<Chosen>().0.get_or_init(|| Some(lanes)) == Some(lanes) {
        return Ok(());
    }
    Err(unsupported(format!("this engine of {} cannot use matrix units of {lanes} lanes", engine.device().id())))
}

/// The lanes with which this prepared program may use them. Only one that could do so makes the driver be checked.
pub(super) fn lanes_for(engine: &Engine, program: &Program) -> Option<usize> {
    let is_product = |statement: &Statement| matches!(statement, Statement::Parallel(own) if own.tile.is_some_and(|tile| tile.depth.is_some()));
    let could = ir::any(&program.body, is_product) && (program.uses(Scalar::F16) || program.uses(Scalar::Bf16));
    let chosen = || offered_by(engine.device()).filter(|&lanes| passes_check(engine, lanes));
    (could && Style::of(engine) == Style::Groups).then(|| *engine.attachment::<Chosen>().0.get_or_init(chosen))?
}

fn passes_check(engine: &Engine, lanes: usize) -> bool {
    let check = || {
        if !known_product::opencl_c::<f16>(engine.device())?.contains("matrix_mad") {
            return Err(unsupported("the check's own product does not fit them".into()));
        }
        let own = engine.device().open()?;
        assume_systolic_arrays(&own, lanes).and_then(|()| multiplies_known_matrices(&own))
    };
    super::known_answers::are_given(engine, "products on matrix units", "products use no matrix units", check)
}

const ROWS: usize = 32;
const COLUMNS: usize = 64;
const DEPTH: usize = 32;

/// The factors are small whole numbers, so the sums are exact in any order.
#[kernel]
fn known_product<T: Float<Sum = f32>>(group: &mut Group, #[row] out: &mut [f32]) {
    let number = |place: [usize; 2], seed: usize| (((place[0] * 67 + place[1] + seed) * 40_503 >> 5) % 15) as f32 - 7.0;
    let left = Tile::<T, ROWS, DEPTH>::from_fn(|place| number(place, 0) as T);
    let right = Tile::<T, DEPTH, COLUMNS>::from_fn(|place| number(place, 5000) as T);
    let mut sums = Tile::<f32, ROWS, COLUMNS>::from_fn(|place| number(place, 9000));
    sums.add_product(left, right);
    group.update(out, |at, _| sums[[at / COLUMNS, at % COLUMNS]]);
}

/// Whether the engine's products of each 16-bit float are those of plain Rust. It takes no memory from the pools.
pub fn multiplies_known_matrices(engine: &Engine) -> Result<bool> {
    fn in_type<T: Float<Sum = f32>>(engine: &Engine) -> Result<bool> {
        let (queue, [mut found, mut expected]) = (engine.create_queue()?, [(); 2].map(|()| vec![0.0; ROWS * COLUMNS]));
        let mut sums = Buffer::new(&queue, MemoryKind::Device, size_of_val(&found[..]))?;
        known_product::launch::<T>(&queue, super::RowsMut::new(sums.span_mut(), found.len(), found.len())?)?;
        queue.read(bytemuck::cast_slice_mut(&mut found), sums.span())?;
        known_product::<T>(&mut Group::new(), &mut expected);
        Ok(found == expected)
    }
    Ok(in_type::<f16>(engine)? && in_type::<bf16>(engine)?)
}
