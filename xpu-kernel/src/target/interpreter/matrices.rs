//! The [matrix instructions](Matrix), from their description.
//!
//! What goes on in the background touches its memory when it starts and again when it is awaited, so a race with either end shows.
//! A copy's target holds NaNs in between. Signals order nothing here, so a stage that is freed too early shows only if a lane uses
//! it after the producer has begun to fill it again.

use std::collections::VecDeque;

use super::{Finding, Lane, Launch, State, code::Home, memory::Store};
use crate::ir::*;

/// Bytes of a shared memory, with what is to be written there, if anything.
type Touch = (usize, usize, Option<[u8; 16]>);

/// What a lane has started and not awaited, in batches. The last is still open.
#[derive(Default)]
pub(super) struct Pending(VecDeque<Vec<Touch>>, Vec<Touch>);

impl Pending {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty() && self.1.is_empty()
    }

    fn commit(&mut self) {
        self.0.push_back(std::mem::take(&mut self.1));
    }

    fn finish(&mut self, left: usize) -> Vec<Touch> {
        self.0.drain(..self.0.len().saturating_sub(left)).flatten().collect()
    }
}

/// How long lanes may wait for a signal, in turns.
const PATIENCE: usize = 1 << 24;

#[derive(Default)]
pub(super) struct Signal {
    phase: u64,
    /// The arrivals that end a phase, and those of this one so far.
    needed: usize,
    arrivals: usize,
    /// The bytes that this phase must get.
    expected: usize,
    pieces: Vec<(usize, usize, [u8; 16])>,
    waits: usize,
}

impl Signal {
    fn is_complete(&self) -> bool {
        self.arrivals == self.needed && self.expected == 16 * self.pieces.len()
    }

    fn arrive(&mut self, lane: &Lane) -> Result<(), Finding> {
        self.arrivals += 1;
        if self.arrivals > self.needed {
            Err(format!("{} arrives before any lane has awaited the last phase", lane.accessor))
        } else {
            Ok(())
        }
    }

    fn end_phase(&mut self, shared: &mut [Store<'static>]) {
        self.pieces.drain(..).for_each(|(memory, offset, piece)| shared[memory].deliver(offset, piece));
        *self = Self { phase: self.phase ^ 1, needed: self.needed, ..Self::default() };
    }
}

fn swizzled(offset: usize, width: usize) -> usize {
    offset ^ (offset >> 7 & (width / 16 - 1)) << 4
}

fn to_f64(ty: Scalar, bits: u64) -> f64 {
    f32::from_bits(evaluate(Operation::Cast(Scalar::F32), ty, [bits & 0xffff, 0, 0]).unwrap_or(0) as u32).into()
}

impl Launch<'_, '_> {
    fn value(&self, lane: &Lane, operand: Operand) -> u64 {
        lane.registers[self.code.known[&operand]]
    }

    /// The number of an address's memory among those of its kind, and its offset there.
    fn locate(&self, lane: &Lane, address: &Address) -> (usize, usize) {
        let (Home::Global(memory) | Home::Shared(memory) | Home::Private(memory)) =
            self.code.homes[&address.memory().unwrap_or(MemoryId::ARGUMENTS)];
        let index = address.element.map_or(0, |own| self.value(lane, own.index).wrapping_mul(own.stride as u64));
        (memory, self.value(lane, address.start).wrapping_add(index).wrapping_add(address.displacement) as usize)
    }

    /// A panel's elements for so many rows or columns from a first one. Each has 16 along the inner dimension.
    fn panel(
        &self,
        lane: &mut Lane,
        shared: &mut [Store<'static>],
        (panel, ty): (&Panel, Scalar),
        outer: std::ops::Range<usize>,
    ) -> Result<Vec<[f64; 16]>, Finding> {
        let ((memory, start), width, mut all) =
            (self.locate(lane, &panel.address), panel.width, vec![[0.0; 16]; outer.len()]);
        for (own, inner) in outer.clone().flat_map(|own| (0..16).map(move |inner| (own, inner))) {
            // Each piece is read when its first element comes up.
            let offset = match panel.across {
                None if inner % 8 == 0 => start + own * width + 2 * inner,
                Some(apart) if own % 8 == 0 => start + inner * width + 2 * own / width * apart + 2 * own % width,
                _ => continue,
            };
            let offset = swizzled(offset, width);
            lane.products.1.push((memory, offset, None));
            for (number, bits) in shared[memory].piece(offset, 16, &lane.accessor)?.chunks(2).enumerate() {
                let [own, inner] = if panel.across.is_some() { [own + number, inner] } else { [own, inner + number] };
                all[own - outer.start][inner] = to_f64(ty, Scalar::U16.read(bits));
            }
        }
        Ok(all)
    }

    /// The rows of 16 elements that a sub-group has as these words, given for each block of 8 rows its left and its right one.
    fn rows(&self, lanes: &[Lane], ty: Scalar, blocks: &[[Operand; 2]]) -> Vec<[f64; 16]> {
        let at = |row: usize, inner: usize| {
            self.value(&lanes[row % 8 * 4 + inner % 8 / 2], blocks[row / 8][inner / 8]) >> (inner % 2 * 16)
        };
        (0..8 * blocks.len()).map(|row| std::array::from_fn(|inner| to_f64(ty, at(row, inner)))).collect()
    }

    fn accumulate(&self, lanes: &mut [Lane], sums: &[Var], adds: bool, left: &[[f64; 16]], right: &[[f64; 16]]) {
        for (own, &sum) in sums.iter().enumerate() {
            let register = self.code.known[&Operand::Var(sum)];
            for (number, lane) in lanes.iter_mut().enumerate() {
                let (row, column) = (number / 4 + own % 4 / 2 * 8, own / 4 * 8 + number % 4 * 2 + own % 2);
                let old = if adds { f32::from_bits(lane.registers[register] as u32).into() } else { 0.0 };
                let new = left[row].iter().zip(&right[column]).fold(old, |sum, (left, right)| sum + left * right);
                lane.registers[register] = (new as f32).to_bits().into();
            }
        }
    }

    fn signal(&mut self, lane: &Lane, address: &Address) -> Result<&mut Signal, Finding> {
        let (memory, offset) = self.locate(lane, address);
        self.signals
            .get_mut(&[lane.accessor.position().0, memory, offset])
            .ok_or_else(|| format!("{} uses a signal too early", lane.accessor))
    }

    /// A map's buffer and the size of its elements. Then for each element of a box, in the order of its panel before the swizzle, its
    /// offset in that buffer if the view has it.
    fn places(&self, lane: &Lane, map: usize, corner: &[Operand]) -> (usize, usize, Vec<Option<usize>>) {
        let TensorMap { parameter, is_transposed, lines, width } = self.code.program.maps[map];
        let Parameter { memory, size, rank, offset, .. } = self.code.program.parameters[parameter];
        let word = |number: usize| Scalar::U64.read(&self.global[0].bytes()[offset + 8 * number..]) as usize;
        let corner = Vec::from_iter(corner.iter().map(|&index| self.value(lane, index) as usize));
        let place = |start: usize| {
            let more = [start % width / size, start / width, 0, 0, 0];
            TensorMap::axes(is_transposed, rank).enumerate().try_fold(word(0), |place, (own, axis)| {
                let index = corner[own] + more[own];
                (index < word(1 + axis)).then(|| place + index * word(1 + rank + axis))
            })
        };
        (memory.map_or(0, |(memory, _)| memory.0), size, (0..lines * width).step_by(size).map(place).collect())
    }

    /// `lanes` are a sub-group, or just one.
    pub(super) fn matrix(
        &mut self,
        matrix: &Matrix,
        lanes: &mut [Lane],
        shared: &mut [Store<'static>],
    ) -> Result<(), Finding> {
        match matrix {
            Matrix::Copy { target, source, bytes } => {
                let (lane, mut piece) = (&mut lanes[0], [0; 16]);
                let ((to, at), (from, start), len) =
                    (self.locate(lane, target), self.locate(lane, source), self.value(lane, *bytes) as usize);
                if len > 0 {
                    piece[..len].copy_from_slice(self.global[from].piece(start, len, &lane.accessor)?);
                }
                shared[to].set_piece(at, [0xff; 16], &lane.accessor)?;
                lane.copies.1.push((to, at, Some(piece)));
            }
            Matrix::CommitCopies => lanes.iter_mut().for_each(|lane| lane.copies.commit()),
            Matrix::Commit => lanes.iter_mut().for_each(|lane| lane.products.commit()),
            Matrix::AwaitCopies(_) | Matrix::Await(_) | Matrix::AwaitPuts => {
                for lane in lanes {
                    let finished = match *matrix {
                        Matrix::Await(left) => lane.products.finish(left),
                        Matrix::AwaitCopies(left) => lane.copies.finish(left),
                        _ => std::mem::take(&mut lane.puts.1),
                    };
                    for (memory, offset, piece) in finished {
                        match piece {
                            Some(piece) => shared[memory].set_piece(offset, piece, &lane.accessor)?,
                            None => _ = shared[memory].piece(offset, 16, &lane.accessor)?,
                        }
                    }
                }
            }
            Matrix::NewSignals(first, arrivals) => {
                let ((memory, first), (group, _)) = (self.locate(&lanes[0], first), lanes[0].accessor.position());
                for (offset, &needed) in (first..).step_by(8).zip(arrivals) {
                    self.signals.entry([group, memory, offset]).or_insert(Signal { needed, ..Signal::default() });
                }
            }
            Matrix::Expect(signal, bytes) => {
                let signal = self.signal(&lanes[0], signal)?;
                signal.expected += bytes;
                signal.arrive(&lanes[0])?;
            }
            Matrix::Arrive(signal) => self.signal(&lanes[0], signal)?.arrive(&lanes[0])?,
            Matrix::Fetch { target, map, corner, signal } => {
                let ((memory, start), width) = (self.locate(&lanes[0], target), self.code.program.maps[*map].width);
                let (buffer, size, places) = self.places(&lanes[0], *map, corner);
                for (offset, places) in (start..).step_by(16).zip(places.chunks(16 / size)) {
                    let (mut piece, bytes) = ([0; 16], self.global[buffer].bytes());
                    for (element, place) in
                        piece.chunks_mut(size).zip(places).filter_map(|(own, place)| Some((own, (*place)?)))
                    {
                        element.copy_from_slice(bytes.get(place..place + size).ok_or("a box leaves its buffer")?);
                    }
                    shared[memory].deliver(swizzled(offset, width), [0xff; 16]);
                    shared[memory].set_piece(swizzled(offset, width), [0xff; 16], &lanes[0].accessor)?;
                    self.signal(&lanes[0], signal)?.pieces.push((memory, swizzled(offset, width), piece));
                }
            }
            Matrix::Put { source, map, corner } => {
                let ((memory, start), width) = (self.locate(&lanes[0], source), self.code.program.maps[*map].width);
                let ((buffer, size, places), lane) = (self.places(&lanes[0], *map, corner), &mut lanes[0]);
                for (offset, places) in (start..).step_by(16).zip(places.chunks(16 / size)) {
                    if places[0].is_some() && places.contains(&None) {
                        return Err("a put writes beyond the end of a line".to_owned());
                    }
                    lane.puts.1.push((memory, swizzled(offset, width), None));
                    let piece = shared[memory].piece(swizzled(offset, width), 16, &lane.accessor)?;
                    for (element, place) in
                        piece.chunks(size).zip(places).filter_map(|(own, place)| Some((own, (*place)?)))
                    {
                        self.global[buffer].set_element(place, element, &lane.accessor)?;
                    }
                }
            }
            Matrix::AwaitSignal(signal, phase) => {
                let (phase, signal) = (self.value(&lanes[0], *phase), self.signal(&lanes[0], signal)?);
                if signal.phase == phase && signal.is_complete() {
                    signal.end_phase(shared);
                } else if signal.phase == phase {
                    (lanes[0].next, lanes[0].state, signal.waits) =
                        (lanes[0].next - 1, State::Polling, signal.waits + 1);
                    return if signal.waits < PATIENCE { Ok(()) } else { Err("a signal never comes".to_owned()) };
                }
            }
            Matrix::Publish | Matrix::Begin | Matrix::KeepRegisters(_) | Matrix::TakeRegisters(_) => {}
            Matrix::Load { words, row, is_transposed } => {
                let mut rows = Vec::new();
                for lane in lanes.iter() {
                    let (memory, offset) = self.locate(lane, row);
                    rows.push(shared[memory].piece(offset, 16, &lane.accessor)?.to_vec());
                }
                for (block, &word) in rows.chunks(8).zip(words) {
                    let at = |row: usize, column: usize| {
                        Scalar::U16.read(if *is_transposed {
                            &block[column][2 * row..]
                        } else {
                            &block[row][2 * column..]
                        })
                    };
                    for (number, lane) in lanes.iter_mut().enumerate() {
                        lane.registers[self.code.known[&Operand::Var(word)]] =
                            at(number / 4, number % 4 * 2) | at(number / 4, number % 4 * 2 + 1) << 16;
                    }
                }
            }
            &Matrix::WarpProduct { ty, ref sums, left: [a, b, c, d], right } => {
                let (left, right) = (self.rows(lanes, ty, &[[a, c], [b, d]]), self.rows(lanes, ty, &[right]));
                self.accumulate(lanes, sums, true, &left, &right);
            }
            &Matrix::Systolic { ty, lanes: count, sums, left, right } => {
                if lanes.len() != count {
                    return Err(format!("a product needs {count} lanes, and its sub-group has {}", lanes.len()));
                }
                let half =
                    |lane: &Lane, word: Operand, number: usize| to_f64(ty, self.value(lane, word) >> (16 * number));
                let rows = left.map(|row| {
                    Vec::from_iter(
                        lanes.iter().flat_map(|lane| (0..16 / count).map(move |number| half(lane, row, number))),
                    )
                });
                for lane in lanes {
                    let column: [f64; 16] = std::array::from_fn(|inner| half(lane, right[inner / 2], inner % 2));
                    for (row, sum) in rows.iter().zip(sums) {
                        let register = &mut lane.registers[self.code.known[&Operand::Var(sum)]];
                        let old = f64::from(f32::from_bits(*register as u32));
                        *register = (row.iter().zip(column).fold(old, |sum, (left, right)| sum + left * right) as f32)
                            .to_bits()
                            .into();
                    }
                }
            }
            &Matrix::GroupProduct { ty, ref sums, adds, ref left, ref right } => {
                let first = lanes[0].accessor.position().1 % 128 / 2;
                let left = match left {
                    &Left::Words([a, b, c, d]) => self.rows(lanes, ty, &[[a, c], [b, d]]),
                    Left::Shared(panel) => self.panel(&mut lanes[0], shared, (panel, ty), first..first + 16)?,
                };
                let right = self.panel(&mut lanes[0], shared, (right, ty), 0..2 * sums.len())?;
                self.accumulate(lanes, sums, adds, &left, &right);
            }
        }
        Ok(())
    }
}
