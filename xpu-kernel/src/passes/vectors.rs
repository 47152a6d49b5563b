//! Moves the elements of neighbouring indices as one vector, which a GPU needs to reach its memory's speed.
//!
//! A stream is a slice that a loop indexes with its own index, and that is the same in every round. The vector form of
//! the loop covers only indices below the length of every stream, so it needs no check of those, and runs only if each
//! stream starts aligned. An ordinary loop does the rest.

use std::collections::HashSet;

use super::wide;
use crate::ir::{self, Operation::*, *};

/// Beyond this many statements, copies of the body cost more than vectors gain.
const MAX_STATEMENTS: usize = 160;

#[derive(Clone)]
struct Stream {
    /// That of the element at the loop's index.
    address: Address,
    len: Operand,
    ty: Scalar,
    is_read: bool,
    is_written: bool,
    /// Whether it is a table, which other items read too, so that it is likely in the cache.
    is_cached: bool,
}

impl Stream {
    fn is_at(&self, address: &Address) -> bool {
        Address { origin: self.address.origin, is_own: self.address.is_own, ..*address } == self.address
    }

    fn element(&self, index: Operand) -> Address {
        Address { element: Some(Element { index, stride: self.ty.size(), len: None }), ..self.address }
    }
}

fn shortened(program: &mut Program, count: Operand) -> Operand {
    let count = program.apply_constant(Min, count, 1 << 30);
    program.cast(count, Scalar::U32)
}

/// How many scalars of this size lie from an offset to the end of a table, of all items, or of this item's row.
///
/// A stream's length is true only where the body takes its slice, after a check or in a branch, and vectors are loaded
/// before that. For a parameter that is indexed whole, this folds to its length.
fn room_from(program: &mut Program, memory: MemoryId, offset: Operand, size: usize) -> Operand {
    let found = program.parameters.iter().find_map(|own| Some((*own, own.memory.filter(|(id, _)| *id == memory)?.1)));
    let Some((parameter, role)) = found else { return Operand::u64(0) };
    match (role, parameter.rank) {
        (_, 0) => {}
        // Only an item's own address has such a stream.
        (Role::Item | Role::ItemMut, rank) if parameter.size == size => return program.extent(rank - 1),
        _ => return Operand::u64(0),
    }
    let mut start = program.argument(parameter.offset);
    let len = if role.is_item() { program.head(Head::Count) } else { program.argument(parameter.offset + 8) };
    if role.is_row() {
        let stride = program.argument(parameter.offset + 16);
        let elements = program.apply(Mul, [Operand::Var(Program::ITEM), stride]);
        let bytes = program.apply_constant(Mul, elements, parameter.size);
        start = program.apply(Add, [start, bytes]);
    }
    // An offset below the start wraps, and so leaves no room.
    let (before, all) = (program.apply(Sub, [offset, start]), program.apply_constant(Mul, len, parameter.size / size));
    let before = program.apply_constant(Div, before, size);
    let end = program.apply(Max, [all, before]);
    program.apply(Sub, [end, before])
}

/// The streams of one loop.
pub(super) struct Streams {
    all: Vec<Stream>,
    index: Var,
    /// The elements in a vector.
    pub(super) len: usize,
}

impl Streams {
    /// `varying` has the variables that are [not invariant](super::invariants::hoist) in the body.
    pub(super) fn find(program: &Program, body: &Block, index: Var, varying: &HashSet<Var>) -> Option<Self> {
        if ir::any(body, Statement::is_loop) || ir::size(body) > MAX_STATEMENTS {
            return None;
        }
        let (mut all, mut others) = (Vec::<Stream>::new(), Vec::new());
        ir::walk(body, &mut |statement| {
            let (address, value, is_read) = match statement {
                Statement::Load(vars, address) => (address, Operand::Var(vars[0]), true),
                Statement::Store(address, values) => (address, values[0], false),
                _ => return,
            };
            let (ty, is_fixed) =
                (program.type_of(value), |operand: Operand| operand.var().is_none_or(|var| !varying.contains(&var)));
            match (program.space(address), address.element) {
                (Some(&Space::Global(role)), Some(Element { index: at, stride, len: Some(len) }))
                    if at == Operand::Var(index)
                        && stride == ty.size()
                        && is_fixed(len)
                        && is_fixed(address.start)
                        && role != Role::Cells =>
                {
                    let position = all.iter().position(|known| known.is_at(address)).unwrap_or(all.len());
                    if position == all.len() {
                        all.push(Stream {
                            address: *address,
                            len,
                            ty,
                            is_read: false,
                            is_written: false,
                            is_cached: role == Role::Table,
                        });
                    }
                    all[position].is_read |= is_read;
                    all[position].is_written |= !is_read;
                }
                _ => others.push((address.base, is_read)),
            }
        });
        // A stream's elements are in registers for a while, which no other access to them would know.
        let is_alone = |stream: &Stream| {
            let users = all.iter().map(|other| (other.address.base, !other.is_written)).chain(others.iter().copied());
            let users = Vec::from_iter(users.filter(|(base, _)| *base == stream.address.base));
            users.len() == 1 || users.iter().all(|(_, is_only_read)| *is_only_read)
        };
        let sizes = || all.iter().map(|stream| stream.ty.size());
        let len = (wide::MAX_BYTES / sizes().min()?).min(2 * wide::MAX_BYTES / sizes().max()?);
        (all.len() <= 8 && all.iter().all(is_alone)).then_some(Self { all, index, len })
    }

    /// The same streams, with one element in each vector.
    pub(super) fn of_scalars(&self) -> Self {
        Self { all: self.all.clone(), index: self.index, len: 1 }
    }

    /// The streams that a loop loads for several rounds at once, to have more bytes in flight.
    fn is_early(&self, stream: &Stream) -> bool {
        stream.is_read && (!stream.is_cached || self.all.iter().all(|other| other.is_cached || !other.is_read))
    }

    /// How many rounds' vectors to load at once, to have up to `in_flight` bytes on their way.
    pub(super) fn rounds(&self, in_flight: usize) -> usize {
        let early = self.all.iter().filter(|stream| self.is_early(stream));
        let bytes: usize = early.map(|stream| stream.ty.size() * self.len).sum();
        // A tile of items must be a power of two long.
        1 << in_flight.checked_div(bytes).unwrap_or(1).clamp(1, 4).ilog2()
    }

    /// The number of whole vectors below `len` that these streams have, or 0 if one is not aligned.
    fn count_of(&self, program: &mut Program, streams: &[Stream], mut len: Operand) -> Operand {
        let mut misalignment = Operand::u64(0);
        for stream in streams {
            let Some(memory) = stream.address.memory() else { continue };
            let (base, offset) = (
                program.builtin(Builtin::Address(memory)),
                program.offset(Address { element: None, ..stream.address }),
            );
            let start = program.apply(Add, [base, offset]);
            let own = program.apply_constant(Rem, start, (stream.ty.size() * self.len).min(wide::MAX_BYTES));
            let room = room_from(program, memory, offset, stream.ty.size());
            let own_len = program.apply(Min, [stream.len, room]);
            (misalignment, len) = (program.apply(Or, [misalignment, own]), program.apply(Min, [len, own_len]));
        }
        let (is_aligned, vectors) =
            (program.apply_constant(Eq, misalignment, 0), program.apply_constant(Div, len, self.len));
        program.apply(Select, [is_aligned, vectors, Operand::u64(0)])
    }

    /// That of all streams.
    pub(super) fn count(&self, program: &mut Program, len: Operand) -> Operand {
        self.count_of(program, &self.all, len)
    }

    /// The same as a `u32`, which is at most 2^30.
    pub(super) fn short_count(&self, program: &mut Program, len: Operand) -> Operand {
        let count = self.count(program, len);
        shortened(program, count)
    }

    /// Whether it reads a row that does not change, and whose memory passes the test.
    pub(super) fn reads_row(&self, program: &Program, test: impl Fn(MemoryId) -> bool) -> bool {
        let mut rows =
            self.all.iter().filter(|stream| program.space(&stream.address) == Some(&Space::Global(Role::Row)));
        rows.any(|stream| stream.address.memory().is_some_and(&test))
    }

    /// Removes the checks of the streams' own indices.
    pub(super) fn remove_checks(&self, body: &mut Block) {
        let mut truths = HashSet::new();
        ir::walk_mut(body, &mut |statement| match statement {
            Statement::Set(var, Expression::Apply(Lt, operands))
                if operands[0] == Operand::Var(self.index)
                    && self.all.iter().any(|stream| stream.len == operands[1]) =>
            {
                truths.insert(*var);
            }
            Statement::Check(holds, ..) if holds.var().is_some_and(|var| truths.contains(&var)) => {
                *holds = Operand::TRUE
            }
            _ => {}
        });
    }

    fn load(&self, program: &mut Program, stream: &Stream, first: Operand, guard: Operand) -> Vec<Operand> {
        let (size, address) = (stream.ty.size(), Address { guard, ..stream.element(first) });
        if self.len == 1 {
            return vec![program.load(stream.ty, address)];
        }
        let bytes = (size * self.len).min(wide::MAX_BYTES);
        let fields = Vec::from_iter((0..bytes).step_by(size).map(|offset| (offset, stream.ty)));
        (0..size * self.len)
            .step_by(bytes)
            .flat_map(|start| wide::load(program, address.plus(start), bytes, &fields))
            .collect()
    }

    /// Stores the elements that were written. If the others were read, they are stored back with them.
    fn store(program: &mut Program, stream: &Stream, first: Operand, elements: &[[Var; 2]]) {
        let [values, marks] =
            [0, 1].map(|part| Vec::from_iter(elements.iter().map(|element| program.get(element[part]))));
        let (size, address, either) = (stream.ty.size(), stream.element(first), if stream.is_read { Or } else { And });
        let is_whole = marks[1..].iter().fold(marks[0], |all, &mark| program.apply(either, [all, mark]));
        let whole = |program: &mut Program| {
            for (number, part) in values.chunks(wide::MAX_BYTES / size).enumerate() {
                wide::store(program, address.plus(number * wide::MAX_BYTES), part);
            }
        };
        program.either(is_whole, whole, |program| {
            for (number, (&value, &mark)) in values.iter().zip(&marks).enumerate().filter(|_| !stream.is_read) {
                program.when(mark, |program| program.store(address.plus(number * size), value));
            }
        });
    }

    /// Appends the body for each index of the vectors with these numbers. With a `limit`, those from there on are left out.
    ///
    /// A row that does not change is then loaded, and a costly function of it computed, whatever the limit is. Where several
    /// loops do that, the later ones find the values of the first still in their registers.
    pub(super) fn run(&self, program: &mut Program, body: &Block, vectors: &[Operand], limit: Option<Operand>) {
        let below = |program: &mut Program, limit: Option<Operand>| {
            Vec::from_iter(
                vectors.iter().map(|&vector| limit.map_or(Operand::TRUE, |limit| program.apply(Lt, [vector, limit]))),
            )
        };
        let firsts = Vec::from_iter(vectors.iter().map(|&vector| {
            let vector = program.cast(vector, Scalar::U64);
            program.apply_constant(Mul, vector, self.len)
        }));
        let (exists, mut early) = (below(program, limit), Vec::new());
        for stream in &self.all {
            let own_limit = limit
                .filter(|_| !stream.is_written && self.len > 1)
                .map(|_| self.count_of(program, std::slice::from_ref(stream), stream.len));
            let own_limit = own_limit.map(|count| shortened(program, count)).or(limit);
            let guards = below(program, own_limit);
            let load = |(&first, guard)| self.is_early(stream).then(|| self.load(program, stream, first, guard));
            early.push(Vec::from_iter(firsts.iter().zip(guards).map(load)));
        }
        let is_costly =
            ir::any(body, |statement| matches!(statement, Statement::Set(_, Expression::Apply(Math(_), _))));
        for (round, &first) in firsts.iter().enumerate() {
            let loaded = Vec::from_iter(early.iter_mut().map(|rounds| rounds[round].take()));
            if limit.is_some() && self.len > 1 && is_costly {
                (0..self.len).for_each(|number| self.compute_ahead(program, body, &loaded, number));
            }
            program.when(exists[round], |program| self.run_one(program, body, first, loaded));
        }
    }

    /// Appends the body's float arithmetic that needs only the element of this number of some loaded vectors.
    fn compute_ahead(&self, program: &mut Program, body: &Block, loaded: &[Option<Vec<Operand>>], number: usize) {
        let (mut missing, mut ahead) = (HashSet::from([self.index]), Block::new());
        for statement in body {
            let stream =
                statement.access().and_then(|(address, _)| self.all.iter().position(|stream| stream.is_at(address)));
            let mut is_ready = true;
            statement.operands(&mut |operand| is_ready &= operand.var().is_none_or(|var| !missing.contains(&var)));
            match (statement, stream.and_then(|stream| loaded[stream].as_ref())) {
                (Statement::Load(vars, _), Some(values)) => {
                    ahead.push(Statement::Set(vars[0], Expression::Copy(values[number])))
                }
                (Statement::Set(var, Expression::Apply(_, operands)), _)
                    if is_ready && program.type_of(operands[0]).is_float() && !program.variable(*var).is_mutable =>
                {
                    ahead.push(statement.clone());
                }
                _ => missing.extend(statement.results()),
            }
        }
        program.inline(&Part { body: ahead, ..Part::default() }, &[]);
    }

    /// Appends the body for one vector, of which some streams have been loaded.
    fn run_one(&self, program: &mut Program, body: &Block, first: Operand, loaded: Vec<Option<Vec<Operand>>>) {
        // For each stream and element: its value, and whether that has been written.
        let mut held = Vec::new();
        for (stream, loaded) in self.all.iter().zip(loaded) {
            let loaded = loaded.or_else(|| stream.is_read.then(|| self.load(program, stream, first, Operand::TRUE)));
            let values = loaded.unwrap_or_else(|| vec![Operand::Constant(stream.ty, 0); self.len]);
            held.push(Vec::from_iter(
                values.into_iter().map(|value| [value, Operand::FALSE].map(|first| program.declare("", first))),
            ));
        }
        for number in 0..self.len {
            let own = Vec::from_iter(held.iter().map(|elements| elements[number]));
            let part =
                Part { inputs: vec![self.index], body: self.in_registers(program, body, &own), outputs: Vec::new() };
            let index = program.apply_constant(Add, first, number);
            program.inline(&part, &[index]);
        }
        for (stream, elements) in self.all.iter().zip(&held).filter(|(stream, _)| stream.is_written) {
            Self::store(program, stream, first, elements);
        }
    }

    /// The body, with these variables in place of each stream's element.
    fn in_registers(&self, program: &mut Program, body: &Block, elements: &[[Var; 2]]) -> Block {
        program.nested(|program| {
            program.body = body.clone();
            program.rewrite(&mut |program, statement| {
                let stream = statement
                    .access()
                    .and_then(|(address, _)| self.all.iter().position(|stream| stream.is_at(address)));
                match (&statement, stream.map(|stream| elements[stream])) {
                    (Statement::Load(vars, _), Some([value, _])) => program.set(vars[0], Operand::Var(value)),
                    (Statement::Store(_, values), Some([value, mark])) => {
                        program.set(value, values[0]);
                        program.set(mark, Operand::TRUE);
                    }
                    _ => program.push(statement),
                }
            });
        })
    }
}
