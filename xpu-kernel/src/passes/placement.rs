//! Decides where the arrays and tiles that closures write are kept.
//!
//! They start in the memory that lanes share. If the number of lanes is fixed, one moves to their registers when each closure
//! uses only its own element of it, or of its one row or column. Rows in shared memory are padded, so that the elements of a
//! column lie in different banks. The factors of products are [staged](super::staging) there, and decide the layout.

use std::collections::{HashMap, HashSet};

use xpu_core::ComputeCapability;

use super::{
    Machine,
    layout::Layout,
    pipeline::Load,
    products::{Product, Unit},
    staging::Staged,
};
use crate::ir::{self, *};

/// The elements that a lane has of the largest tile, unless the kernel sets its lanes.
const ELEMENTS_PER_LANE: usize = 16;

/// Moves the arrays that a closure writes, and large copies of those, from each lane's own memory to the memory that they share.
pub(super) fn share_written_arrays(program: &mut Program) {
    fn visit(block: &Block, memories: &mut [Memory], is_copy_of_shared: bool) {
        for statement in block {
            if let Some((address, access)) = statement.access()
                && let Some(memory) = address.memory().map(|memory| &mut memories[memory.0])
                && memory.space == Space::Private
                && (address.is_own || (is_copy_of_shared && access == Access::Store && memory.closure == 0))
            {
                memory.space = Space::Shared;
            }
            let reads_shared = |statement: &Statement| matches!(statement, Statement::Load(_, address) if address.memory().is_some_and(|id| memories[id.0].space == Space::Shared));
            let is_copy = matches!(statement, Statement::Loop(own) if own.hint == Hint::Independent && ir::any(&own.body, reads_shared));
            statement.blocks().into_iter().for_each(|inner| visit(inner, memories, is_copy));
        }
    }
    visit(&program.body, &mut program.memories, false);
}

/// The shape of a closure's places, if that is known. An index counts as a column.
pub(super) fn shape_of(parallel: &Parallel) -> Option<[usize; 2]> {
    parallel.tile.map(|tile| tile.shape).or(parallel
        .len
        .bits()
        .filter(|len| (1..=1 << 16).contains(len))
        .map(|len| [1, len as usize]))
}

/// A memory whose elements are in registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Spread {
    pub(super) shape: [usize; 2],
    /// The bytes in an element.
    pub(super) size: usize,
}

/// The layout of a kernel with a fixed number of lanes, and the memories that are spread over them.
pub(super) struct Placement {
    pub(super) lanes: usize,
    pub(super) layout: Layout,
    pub(super) spread: HashMap<MemoryId, Spread>,
    pub(super) staged: HashMap<MemoryId, Staged>,
    pub(super) unit: Unit,
    /// The registers that a lane needs for the sums of products.
    pub(super) sum_words: usize,
    /// The bytes of shared memory that the device has.
    pub(super) room: usize,
    /// Whether it has a copy engine that takes [maps](TensorMap).
    pub(super) has_maps: bool,
}

impl Placement {
    /// The product that a closure is, if the layout fits it.
    pub(super) fn product(&self, program: &Program, parallel: &Parallel) -> Option<Product> {
        let own = Product::of(program, parallel)?;
        let is_spread = |at: &Address| at.memory().is_some_and(|memory| self.spread.contains_key(&memory));
        let is_placed =
            |at: &Address| is_spread(at) || at.memory().is_some_and(|memory| self.staged.contains_key(&memory));
        (own.factors.iter().all(is_placed) && (self.layout.sharers(own.shape)? == self.lanes || is_spread(&own.sum)))
            .then_some(own)
    }

    /// The load of a factor that a closure is, if copies can do it.
    pub(super) fn load(&self, parallel: &Parallel) -> Option<Load> {
        let (memory, window) = loaded(parallel)?;
        Some(Load { memory, staged: *self.staged.get(&memory)?, patch: window.patch? })
    }
}

/// The tile that a closure loads from a view.
fn loaded(parallel: &Parallel) -> Option<(MemoryId, Window)> {
    let (address, _) = parallel
        .closure
        .body
        .last()?
        .access()
        .filter(|(address, _)| address.guard == Operand::TRUE && address.row.is_some())?;
    address.memory().zip(parallel.tile?.window)
}

/// How an access sees its memory, if it is to the own place of a part whose inputs start with these.
fn seen(program: &Program, address: &Address, place: [Option<Var>; 2], shape: [usize; 2]) -> Option<Spread> {
    let mut own = [1; 2];
    for (axis, element) in [address.row, address.element].into_iter().enumerate() {
        own[axis] = element
            .map_or(Some(1), |element| (Some(element.index) == place[axis].map(Operand::Var)).then_some(shape[axis]))?;
    }
    let whole = program.memory(address.memory()?).size;
    let size = address.element.or(address.row).map_or(whole, |element| element.stride);
    let is_all =
        address.start == Operand::u64(0) && address.displacement < size as u64 && own[0] * own[1] * size == whole;
    is_all.then_some(Spread { shape: own, size })
}

#[derive(Default)]
struct Survey {
    /// `None` for a memory that must stay shared.
    found: HashMap<MemoryId, Option<Spread>>,
    tiles: Vec<[usize; 2]>,
    /// Those whose factors are only used by row and column. Any other is an ordinary closure.
    products: Vec<Product>,
    has_other_products: bool,
    /// For each tile that comes from a view, whether that is transposed.
    loaded: HashMap<MemoryId, bool>,
    /// Whether the tensor cores can take a left factor from registers.
    takes_registers: bool,
}

impl Survey {
    fn of_products(program: &Program) -> Self {
        let (mut survey, mut irregular) = (Self::default(), HashSet::new());
        ir::walk(&program.body, &mut |statement| {
            let own =
                statement.access().filter(|(address, _)| address.row.is_none() || address.start != Operand::u64(0));
            irregular.extend(own.map(|(address, _)| address.base));
        });
        ir::walk(&program.body, &mut |statement| {
            let Statement::Parallel(parallel) = statement else { return };
            survey.loaded.extend(loaded(parallel).map(|(memory, window)| (memory, window.is_transposed)));
            let is_regular = |at: &Address| !irregular.contains(&at.base) && program.space(at) == Some(&Space::Shared);
            match Product::of(program, parallel).filter(|own| own.factors.iter().all(is_regular)) {
                Some(product) => survey.products.push(product),
                None => survey.has_other_products |= parallel.tile.is_some_and(|tile| tile.depth.is_some()),
            }
        });
        survey
    }

    /// Whether a factor's lines are columns, if it comes from a view.
    fn is_transposed(&self, factor: &Address) -> Option<bool> {
        self.loaded.get(&factor.memory()?).copied()
    }

    /// The layout for a kernel with products, with at most so many lanes.
    fn for_products(&self, unit: Unit, asked: Option<usize>, [least, most]: [usize; 2]) -> Option<Layout> {
        let first = self.products.first()?;
        let shape =
            [0, 1].map(|axis| 1 << self.products.iter().fold(0, |all, own| all | own.shape[axis]).trailing_zeros());
        let bytes = self.products.iter().map(|own| own.shape[0] * own.shape[1] * own.sum_ty.size()).max()?;
        if unit == Unit::Lane {
            // A lane does best with 8 × 8 sums, but a small tile should still have a few sub-groups.
            let lanes = asked.unwrap_or((bytes / 128).next_power_of_two().clamp(64, 256)).min(most).max(least);
            let runs = [0, 1].map(|side| self.is_transposed(&first.factors[side]).unwrap_or(false) == (side == 0));
            return Some(Layout::in_blocks(shape, lanes, runs));
        }
        if let Unit::Systolic(lanes) = unit {
            let wanted = asked.unwrap_or((bytes / 256).next_power_of_two().clamp(64, 256));
            return Some(Layout::for_systolic_arrays(shape, wanted.min(most), lanes));
        }
        let whole_rows =
            unit == Unit::WarpGroup || self.products.iter().any(|own| self.is_transposed(&own.factors[0]).is_none());
        let wanted = asked.unwrap_or(if whole_rows || bytes > 64 << 10 { 256 } else { 128 });
        Some(Layout::for_tensor_cores(
            shape,
            wanted.max(if unit == Unit::WarpGroup { 128 } else { 32 }).min(most),
            whole_rows,
        ))
    }

    fn note(&mut self, program: &Program, block: &[Statement], spread: impl Fn(&Address, Access) -> Option<Spread>) {
        ir::walk(block, &mut |statement| {
            if let Some((address, access)) = statement.access()
                && let Some(memory) = address.memory().filter(|&memory| program.memory(memory).space == Space::Shared)
            {
                let own = spread(address, access);
                self.found
                    .entry(memory)
                    .and_modify(|known| *known = known.filter(|known| Some(*known) == own))
                    .or_insert(own);
            }
        });
    }

    fn closure(&mut self, program: &Program, parallel: &Parallel) {
        let (shape, reduction) = (shape_of(parallel), parallel.reduction.as_ref());
        self.tiles.extend(parallel.tile.map(|tile| tile.shape));
        let mut targets = HashSet::new();
        ir::walk(&parallel.closure.body, &mut |statement| {
            targets.extend(
                statement.access().filter(|(at, access)| at.is_own && *access == Access::Store).map(|(at, _)| at.base),
            );
        });
        // Such a closure needs its places in another order, or on one lane alone. One that has a choice of targets could otherwise
        // write to registers on every lane, and so to shared memory too.
        let is_particular = targets.len() > 1
            || ir::any(&parallel.closure.body, Statement::is_atomic)
            || reduction.is_some_and(|own| !own.commutes)
            || (self.products.is_empty()
                && parallel.tile.and_then(|tile| tile.window).is_some_and(|window| window.is_transposed));
        let product = Product::of(program, parallel)
            .filter(|own| self.takes_registers && self.is_transposed(&own.factors[0]).is_none());
        for (number, part) in parallel.parts().enumerate() {
            let shape = match (number, reduction.map(|own| &own.outcome)) {
                _ if is_particular => None,
                (0, _) => shape,
                (2, Some(Outcome::Along(axis, _))) => shape.map(|shape| reduced(shape, *axis)),
                _ => None,
            };
            let inputs = |at: usize| part.inputs.get(at).copied();
            let place = if parallel.tile.is_some() { [inputs(0), inputs(1)] } else { [None, inputs(0)] };
            self.note(program, &part.body, |address, access| {
                if let Some(product) = product.filter(|own| own.factors[0] == *address) {
                    return seen(program, address, [inputs(0), inputs(2)], product.shape_of(0));
                }
                seen(program, address, place, shape?).filter(|own| access == Access::Load || Some(own.shape) == shape)
            });
        }
    }

    fn block(&mut self, program: &Program, block: &Block) {
        for statement in block {
            match statement {
                Statement::Parallel(parallel) => self.closure(program, parallel),
                _ if statement.access().is_some() => self.note(program, std::slice::from_ref(statement), |_, _| None),
                _ => statement.blocks().into_iter().for_each(|inner| self.block(program, inner)),
            }
        }
    }
}

pub(super) fn reduced(mut shape: [usize; 2], axis: usize) -> [usize; 2] {
    shape[axis] = 1;
    shape
}

/// Gives `None` for a kernel that leaves the number of its lanes to each launch. That is at least `least`, and at most `most`.
pub(super) fn place(program: &mut Program, machine: Machine, [least, most]: [usize; 2]) -> Option<Placement> {
    let mut survey = Survey::of_products(program);
    let unit = if survey.has_other_products || survey.products.is_empty() {
        Unit::Lane
    } else {
        Unit::of(&survey.products, machine)
    };
    survey.takes_registers = unit.is_nvidias();
    survey.block(program, &program.body);
    let spread: HashMap<_, _> =
        survey.found.iter().filter_map(|(&memory, spread)| Some((memory, (*spread)?))).collect();
    let layout = survey.for_products(unit, program.lanes, [least, most]).or_else(|| {
        let largest =
            |shapes: Vec<[usize; 2]>| shapes.into_iter().max_by_key(|&[rows, columns]| (rows * columns, columns));
        let (tile, own) =
            (largest(survey.tiles.clone()), largest(spread.values().map(|spread| spread.shape).collect()));
        let wanted =
            tile.map(|[rows, columns]| (rows * columns / ELEMENTS_PER_LANE).next_power_of_two().clamp(64, 256));
        let lanes = program.lanes.or(wanted)?.min(most).max(least);
        Some(Layout::new(
            own.into_iter().chain(tile).max_by_key(|[rows, columns]| rows * columns).unwrap_or([1, lanes]),
            lanes,
            1,
        ))
    });
    let (mut staged, has_maps) = (HashMap::new(), machine.card == Some(ComputeCapability::new(9, 0)));
    for (product, side) in survey.products.iter().flat_map(|product| [(product, 0), (product, 1)]) {
        let (factor, size) = (product.factors[side], product.ty.size());
        let (shape, is_transposed) = (product.shape_of(side), survey.is_transposed(&factor));
        // The copy engine cannot pad lines.
        let can_be_fetched =
            has_maps && size == 4 && is_transposed.is_some() && shape.iter().all(|len| len.is_multiple_of(8));
        let own = Staged::new(shape, size, is_transposed.unwrap_or(false), unit.is_nvidias() || can_be_fetched);
        staged.extend(factor.memory().filter(|memory| !spread.contains_key(memory)).map(|memory| (memory, own)));
    }
    // Only a factor is worth copying around the registers, and only some cards can.
    ir::walk_mut(&mut program.body, &mut |statement| {
        let Statement::Parallel(parallel) = statement else { return };
        let is_copied =
            machine.copies_ahead() && loaded(parallel).is_some_and(|(memory, _)| staged.contains_key(&memory));
        parallel.tile.iter_mut().flat_map(|tile| &mut tile.window).for_each(|window| {
            window.patch = window.patch.filter(|_| if window.is_stored { unit.is_nvidias() } else { is_copied })
        });
    });

    let (layout, mut sums) = (layout?, HashMap::new());
    let (lanes, slots) =
        (1 << layout.bits.len(), |shape: [usize; 2]| layout.slots(0, shape[0]).len() * layout.slots(1, shape[1]).len());
    for (memory, Spread { shape, size }) in &spread {
        (program.memories[memory.0].space, program.memories[memory.0].size) = (Space::Private, slots(*shape) * size);
    }
    for (memory, staged) in &staged {
        (program.memories[memory.0].size, program.memories[memory.0].alignment) = staged.room();
    }
    sums.extend(survey.products.iter().map(|own| (own.sum.base, slots(own.shape) * own.sum_ty.size() / 4)));
    (program.lanes, program.residents) = (Some(lanes), (!sums.is_empty() || lanes > 256).then_some(1));
    Some(Placement {
        lanes,
        layout,
        spread,
        staged,
        unit,
        sum_words: sums.values().sum(),
        room: machine.shared_bytes,
        has_maps,
    })
}

/// Takes each row into its address's start. With `pads`, a row of shared memory that is a multiple of 32 bytes gets an element more.
pub(super) fn lay_out_rows(program: &mut Program, pads: bool) {
    let (mut pitches, mut unpadded) = (HashMap::new(), HashSet::new());
    ir::walk(&program.body, &mut |statement| {
        let Some((Address { base: Base::Known(memory), start, row, .. }, _)) = statement.access() else { return };
        let pitch = row.filter(|_| pads && *start == Operand::u64(0)).map(|row| row.stride);
        if pitch.is_none_or(|pitch| pitch % 32 != 0 || *pitches.entry(*memory).or_insert(pitch) != pitch) {
            unpadded.insert(*memory);
        }
    });
    // A struct with two tiles has rows that do not start at a multiple of their length.
    pitches.retain(|memory, _| !unpadded.contains(memory) && program.memory(*memory).is_one_tile);
    let padding = |program: &Program, memory: MemoryId| program.memory(memory).alignment.max(4);
    for (&memory, pitch) in &pitches {
        program.memories[memory.0].size += program.memory(memory).size / pitch * padding(program, memory);
    }
    program.rewrite(&mut |program, mut statement| {
        if let Some(address) = statement.address_mut()
            && let Some(mut row) = address.row.take()
        {
            row.stride += address
                .memory()
                .filter(|memory| pitches.contains_key(memory))
                .map_or(0, |memory| padding(program, memory));
            *address =
                Address { element: address.element, ..program.flattened(Address { element: Some(row), ..*address }) };
        }
        program.push(statement);
    });
}
