//! Stores a tile of the tensor cores' layout by way of shared memory, since a lane's own elements lie too far apart in the view.
//!
//! From there the lanes store whole pieces of lines. If the kernel has a [producer](super::producer), the copy engine does that in the
//! background, and leaves out what lies beyond the view's edges.

use super::{groups::Group, layout::Layout, placement::Placement, staging::Staged, tiles};
use crate::ir::{self, *};

/// A closure that stores such a tile.
struct Stored {
    shape: [usize; 2],
    /// Gives the element of a place.
    element: Part,
    staged: Staged,
    patch: Patch,
    is_whole: bool,
}

impl Stored {
    fn of(program: &Program, placement: &Placement, parallel: &Parallel) -> Option<Self> {
        let Tiling { shape, window, .. } = parallel.tile?;
        let Window { is_transposed, patch, is_whole, .. } = window.filter(|window| window.is_stored)?;
        let mut element = parallel.closure.clone();
        let Some(Statement::Store(_, values)) = element.body.pop() else { return None };
        let fits = shape.iter().all(|len| len.is_multiple_of(16))
            && placement.layout.sharers(shape) == Some(placement.lanes)
            && placement.has_access(&element, |_| true)
            && !ir::any(&element.body, |own| matches!(own, Statement::Store(..)));
        let staged = Staged::new(shape, program.type_of(values[0]).size(), is_transposed, true);
        element.outputs = values.to_vec();
        Some(Self { shape, element, staged, patch: patch.filter(|_| fits)?, is_whole: is_whole == Operand::TRUE })
    }
}

/// The shared memory that the largest such tile of a kernel takes.
pub(super) fn staged_bytes(program: &Program, placement: &Placement, body: &Block) -> usize {
    let stored = |statement: &Statement| match statement {
        Statement::Parallel(parallel) => Stored::of(program, placement, parallel),
        _ => None,
    };
    body.iter().filter_map(stored).map(|own| own.staged.room().0).max().unwrap_or(0)
}

/// Comes before shared memory that the copy engine may be reading is written again, or is given up.
pub(super) fn await_puts(program: &mut Program) {
    program.producer.into_iter().for_each(|_| program.matrix(Matrix::AwaitPuts));
}

impl Group {
    /// Lowers a closure in this way, if it stores such a tile and there is room. Only the copy engine can store one at an edge.
    pub(super) fn store_result(&self, program: &mut Program, parallel: &Parallel) -> Option<()> {
        let placement = self.placement.as_ref()?;
        let Stored { shape, element, staged, patch, is_whole } = Stored::of(program, placement, parallel)?;
        let map = program.producer.and(staged.map(program, patch));
        let fits = |memory: &&MemoryId| program.memory(**memory).size >= staged.room().0;
        let tile = Address::of(*self.vacated.iter().find(fits).filter(|_| is_whole || map.is_some())?, 16);

        let (layout, size) = (&placement.layout, program.type_of(element.outputs[0]).size());
        let first = [0, 1].map(|axis| Layout::gather(program, self.lane, layout.lane_bits(axis, shape[axis])));
        let slots = [0, 1].map(|axis| layout.slots(axis, shape[axis]));
        await_puts(program);
        self.barrier(program);
        tiles::for_slots(program, (layout, self.lane), shape, |program, slot, place| {
            let value = placement.run_slot(program, &element, slot, &place)[0];
            let address = staged.address(program, tile, first, [0, 1].map(|axis| slots[axis][slot[axis]]));
            // A lane's first column is even.
            program.store(Address { alignment: if staged.is_transposed { size } else { 2 * size }, ..address }, value);
        });
        map.iter().for_each(|_| program.matrix(Matrix::Publish));
        self.barrier(program);
        let Some(map) = map else {
            staged.store(program, (self.lane, placement.lanes), tile, patch);
            return Some(());
        };
        program.maps.push(map);
        self.once(program, |program| {
            let map = program.maps.len() - 1;
            for (source, corner) in staged.boxes(program, map, tile, patch) {
                program.matrix(Matrix::Put { source, map, corner });
            }
        });
        Some(())
    }
}
