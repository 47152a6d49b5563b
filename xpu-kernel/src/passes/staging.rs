//! How the factors of matrix products lie in shared memory, and how they get there.
//!
//! A *line* is a row of such a tile, or a column if that is what is contiguous in the view that it comes from. Lines are padded or
//! swizzled, so that lanes which read the same piece of neighbouring lines use different banks.

use std::collections::HashMap;

use super::{layout::Layout, wide};
use crate::ir::{Operation::*, *};

/// The bytes that one copy moves.
const PIECE: usize = 16;

#[derive(Clone, Copy, Debug)]
pub(super) struct Staged {
    /// The number of lines, and the elements in each.
    lines: usize,
    len: usize,
    /// The bytes in an element.
    size: usize,
    /// Whether its lines are columns.
    pub(super) is_transposed: bool,
    /// The width of the [panels](Panel) that it is cut into, if it is swizzled.
    pub(super) width: Option<usize>,
}

impl Staged {
    pub(super) fn new([rows, columns]: [usize; 2], size: usize, is_transposed: bool, is_swizzled: bool) -> Self {
        let [lines, len] = if is_transposed { [columns, rows] } else { [rows, columns] };
        Self { lines, len, size, is_transposed, width: is_swizzled.then(|| 1 << (len * size).trailing_zeros().min(7)) }
    }

    fn pitch(&self) -> usize {
        (self.len * self.size).next_multiple_of(PIECE) + if self.width.is_some() { 0 } else { PIECE }
    }

    /// Its bytes, and their alignment. A swizzle repeats after 1 KiB at most.
    pub(super) fn room(&self) -> (usize, usize) {
        let alignment = if self.width.is_some() { 1024 } else { PIECE };
        ((self.lines * self.pitch()).next_multiple_of(alignment), alignment)
    }

    /// The offset of a line's element in two parts, of which a swizzle changes only the first. All are `u32`s.
    fn offset(&self, program: &mut Program, [line, element]: [Operand; 2]) -> [Operand; 2] {
        let byte = program.apply_constant(Mul, element, self.size);
        let mut sum = |(first, by): (Operand, usize), (second, times): (Operand, usize)| {
            let products = [program.apply_constant(Mul, first, by), program.apply_constant(Mul, second, times)];
            program.apply(Add, products)
        };
        let Some(width) = self.width else { return [Operand::u32(0), sum((line, self.pitch()), (byte, 1))] };
        let [[among, eights], [within, panels]] = [(line, 8), (byte, width)]
            .map(|(number, by)| [Rem, Div].map(|part| program.apply_constant(part, number, by)));
        let [low, high] =
            [[(among, width), (within, 1)], [(eights, 8 * width), (panels, self.lines * width)]].map(|terms| {
                let products = terms.map(|(number, by)| program.apply_constant(Mul, number, by));
                program.apply(Add, products)
            });
        let flips = program.apply_constant(Shr, low, 3);
        let flips = program.apply_constant(And, flips, width - PIECE);
        [program.apply(Xor, [low, flips]), high]
    }

    /// The address of the element at a lane's row and column, which are `u32`s, plus constants that have no bit in common with them.
    /// `tile` has the offset of its first byte.
    pub(super) fn address(
        &self,
        program: &mut Program,
        tile: Address,
        mut own: [Operand; 2],
        mut more: [usize; 2],
    ) -> Address {
        if self.is_transposed {
            own.reverse();
            more.reverse();
        }
        self.in_lines(program, tile, own, more)
    }

    /// The same for a line and an element of it.
    fn in_lines(&self, program: &mut Program, tile: Address, own: [Operand; 2], more: [usize; 2]) -> Address {
        let ([low, high], [more_low, more_high]) =
            (self.offset(program, own), self.offset(program, more.map(Operand::u32)));
        let (more_low, more_high) = (more_low.bits().unwrap_or(0) as usize, more_high.bits().unwrap_or(0));
        let low = program.apply_constant(Xor, low, more_low / PIECE * PIECE);
        let offset = program.apply(Add, [high, low]);
        let offset = program.cast(offset, Scalar::U64);
        let start = program.apply(Add, [tile.start, offset]);
        Address {
            start,
            row: None,
            element: None,
            displacement: more_high + (more_low % PIECE) as u64,
            alignment: self.size,
            ..tile
        }
    }

    /// The panel that starts at an element. `inner` is the axis that the product adds up along.
    pub(super) fn panel(&self, address: Address, inner: usize) -> Panel {
        let width = self.width.unwrap_or(PIECE);
        Panel { address, width, across: (self.is_transposed == (inner == 1)).then_some(self.lines * width) }
    }

    /// Calls `each` for this lane's share of the tile's pieces, with their addresses here and in the patch, and the bytes that exist.
    fn for_pieces(
        &self,
        program: &mut Program,
        (lane, lanes): (Operand, usize),
        tile: Address,
        patch: Patch,
        each: impl Fn(&mut Program, [Address; 2], Operand),
    ) {
        let (shape, [start, pitch, lines, len]) = ([self.lines, self.len * self.size / PIECE], patch.extents);
        let layout = Layout::of_whole_places(shape, lanes);
        let [line, piece] = [0, 1].map(|axis| Layout::gather(program, lane, layout.lane_bits(axis, shape[axis])));
        let [element, byte] = [PIECE / self.size, PIECE].map(|times| program.apply_constant(Mul, piece, times));
        let [wide_line, wide_byte] = [line, byte].map(|number| program.cast(number, Scalar::U64));
        let (above, end) = (program.apply(Mul, [wide_line, pitch]), program.apply_constant(Mul, len, self.size));
        let own = program.apply(Add, [above, wide_byte]);
        let (first, is_first) = (program.apply(Add, [start, own]), layout.is_first(program, lane, shape));
        program.when(is_first, |program| {
            for across in layout.slots(1, shape[1]) {
                let from = program.apply_constant(Add, byte, across * PIECE);
                let to = program.apply(Max, [end, from]);
                let rest = program.apply(Sub, [to, from]);
                let bytes = program.apply_constant(Min, rest, PIECE);
                for down in layout.slots(0, shape[0]) {
                    let (number, step) =
                        (program.apply_constant(Add, line, down), program.apply_constant(Mul, pitch, down));
                    let (exists, start) = (program.apply(Lt, [number, lines]), program.apply(Add, [first, step]));
                    let here = self.in_lines(program, tile, [line, element], [down, across * PIECE / self.size]);
                    let there = Address::new(Base::Known(patch.memory), start, PIECE).plus(across * PIECE);
                    let bytes = program.apply(Select, [exists, bytes, Operand::u32(0)]);
                    each(program, [here, there], bytes);
                }
            }
        });
    }

    /// Starts this lane's share of the copies that fill the tile.
    pub(super) fn copy(&self, program: &mut Program, lanes: (Operand, usize), tile: Address, patch: Patch) {
        let [lines, len] =
            [(2, self.lines), (3, self.len)].map(|(at, all)| program.apply_constant(Eq, patch.extents[at], all));
        let is_whole = program.apply(And, [lines, len]);
        let copies = |known: Option<Operand>| {
            move |program: &mut Program| {
                self.for_pieces(program, lanes, tile, patch, |program, [target, source], bytes| {
                    program.matrix(Matrix::Copy { target, source, bytes: known.unwrap_or(bytes) });
                });
            }
        };
        program.either(is_whole, copies(Some(Operand::u32(PIECE))), copies(None));
    }

    /// Stores this lane's share of a tile that lies wholly in its patch.
    pub(super) fn store(&self, program: &mut Program, lanes: (Operand, usize), tile: Address, patch: Patch) {
        self.for_pieces(program, lanes, tile, patch, |program, [source, target], _| {
            let words = wide::load(program, source, PIECE, &[0, 4, 8, 12].map(|offset| (offset, Scalar::U32)));
            wide::store(program, target, &words);
        });
    }

    /// The map by which the copy engine can move it from or to this patch, if there is one.
    pub(super) fn map(&self, program: &Program, patch: Patch) -> Option<TensorMap> {
        let parameter =
            program.parameters.iter().position(|own| own.memory.is_some_and(|(memory, _)| memory == patch.memory))?;
        let width = self.width.filter(|&width| {
            width >= 32 && self.lines <= 256 && self.lines.is_multiple_of(8) && patch.corner.is_some()
        })?;
        Some(TensorMap { parameter, is_transposed: self.is_transposed, lines: self.lines, width })
    }

    /// Each of its panels, with the corner of that one's box in the map of this number.
    pub(super) fn boxes(
        &self,
        program: &mut Program,
        map: usize,
        tile: Address,
        patch: Patch,
    ) -> Vec<(Address, Vec<Operand>)> {
        let TensorMap { parameter, width, .. } = program.maps[map];
        let of_panel = |panel: usize| {
            let mut corner =
                Vec::from_iter(patch.corner.into_iter().flatten().take(program.parameters[parameter].rank));
            corner[0] = program.apply_constant(Add, corner[0], panel * width / self.size);
            (tile.plus(panel * self.lines * width), corner)
        };
        (0..self.len * self.size / width).map(of_panel).collect()
    }

    /// The bytes of its elements.
    pub(super) fn bytes(&self) -> usize {
        self.lines * self.len * self.size
    }
}

/// Gives each access by a row and a column of these tiles its place.
pub(super) fn lay_out(program: &mut Program, staged: &HashMap<MemoryId, Staged>) {
    program.rewrite(&mut |program, mut statement| {
        if let Some(address) = statement.address_mut()
            && let Some((own, row)) = address.memory().and_then(|memory| staged.get(&memory)).zip(address.row)
        {
            let byte = program.offset(Address { start: Operand::u64(0), row: None, ..*address });
            let place = [row.index, program.apply_constant(Div, byte, own.size)]
                .map(|number| program.cast(number, Scalar::U32));
            *address = own.address(program, *address, place, [0; 2]);
        }
        program.push(statement);
    });
}
