//! Moves the elements of neighbouring indices as one vector, which a GPU needs to reach its memory's speed.
//!
//! A stream is a slice that a loop indexes with its own index, and that is the same in every round. The vector form of
//! the loop covers only indices below the length of every stream, so it needs no check of those, and runs only if each
//! stream starts aligned. An ordinary loop does the rest.

use super::{Printer, emit};
use crate::ir::{self, Expression, Place, Scalar, Statement, Step, Storage, VarId};

/// The bytes in a GPU's widest load.
const VECTOR_BYTES: usize = 16;
/// Beyond this many statements, copies of the body cost more than vectors gain.
const MAX_STATEMENTS: usize = 120;

#[derive(Clone)]
pub(super) struct Stream {
    root: VarId,
    start: Option<VarId>,
    len: VarId,
    ty: Scalar,
    is_read: bool,
    is_written: bool,
    /// Whether it is a table, which other items read too, so that it is likely in the cache.
    is_cached: bool,
    /// The C variable that holds its vector.
    name: String,
    /// What follows the name if the variable is an array of vectors.
    subscript: &'static str,
}

impl Stream {
    pub(super) fn element(&self) -> String {
        format!("{}{}.at[k]", self.name, self.subscript)
    }

    pub(super) fn mark_written(&self) -> String {
        format!("{}_written |= 1u << k;", self.name)
    }
}

/// The streams of one loop.
pub(super) struct Streams {
    all: Vec<Stream>,
    index: VarId,
    /// The elements in a vector.
    pub(super) len: usize,
}

impl Streams {
    /// The streams that a loop loads for several rounds at once, to have more bytes in flight.
    fn is_early(&self, stream: &Stream) -> bool {
        stream.is_read && (!stream.is_cached || self.all.iter().all(|other| other.is_cached || !other.is_read))
    }

    /// NVIDIA's compiler loads at most four elements at once, so small ones travel as words.
    fn vector_type(&self, stream: &Stream) -> String {
        match self.len * stream.ty.size() / 4 {
            words @ 2.. if stream.ty.size() < 4 => format!("uint{words}"),
            _ => format!("{}{}", stream.ty.c_name(), self.len),
        }
    }

    /// Runs `inside` with the knowledge that holds in the vector form.
    pub(super) fn assumed<'a, R>(&self, printer: &mut Printer<'a>, inside: impl FnOnce(&mut Printer<'a>) -> R) -> R {
        (printer.streams, printer.streamed_index) = (self.all.clone(), Some(self.index));
        let outcome = inside(printer);
        (printer.streams, printer.streamed_index) = (Vec::new(), None);
        outcome
    }

    /// How many rounds' vectors to load at once: up to 64 bytes in all.
    pub(super) fn rounds(&self) -> usize {
        let early = self.all.iter().filter(|stream| self.is_early(stream));
        let bytes: usize = early.map(|stream| stream.ty.size() * self.len).sum();
        (4 * VECTOR_BYTES).checked_div(bytes).unwrap_or(1).max(1)
    }
}

impl Printer<'_> {
    /// Whether the variable has one value throughout the loop over `index`.
    pub(super) fn is_invariant(&self, var: VarId, index: VarId) -> bool {
        var < index || matches!(self.kernel.var(var).storage, Storage::Constant(_) | Storage::Argument)
    }

    pub(super) fn find_streams(&self, index: VarId, body: &[Statement]) -> Option<Streams> {
        if ir::count(body, Statement::is_loop) > 0 || ir::count(body, |_| true) > MAX_STATEMENTS {
            return None;
        }
        let mut all = Vec::<Stream>::new();
        let mut is_possible = true;
        ir::walk(body, &mut |statement| {
            let (place, is_read) = match statement {
                Statement::Let(var, Expression::Load(place)) if self.kernel.var(*var).uses > 0 => (place, true),
                Statement::Store(place, _) => (place, false),
                _ => return,
            };
            let (&[Step::Index { start, index: at, len }], Some(ty), &Storage::Memory(role)) =
                (&place.steps[..], place.ty.scalar(), &self.kernel.var(place.root).storage)
            else {
                return;
            };
            if at != index || !start.into_iter().chain([len]).all(|var| self.is_invariant(var, index)) {
                return;
            }
            let known = all.iter().position(|known| (known.root, known.start, known.len) == (place.root, start, len));
            let position = known.unwrap_or_else(|| {
                let name = format!("{}_vector{}", self.name(place.root), all.len());
                let (root, is_cached) = (place.root, role == ir::Role::Table);
                all.push(Stream {
                    root,
                    start,
                    len,
                    ty,
                    is_read: false,
                    is_written: false,
                    is_cached,
                    name,
                    subscript: "",
                });
                all.len() - 1
            });
            all[position].is_read |= is_read;
            all[position].is_written |= !is_read;
            is_possible &= all.len() <= 8;
        });
        let sizes = || all.iter().map(|stream| stream.ty.size());
        let len = (VECTOR_BYTES / sizes().min()?).min(2 * VECTOR_BYTES / sizes().max()?);
        is_possible.then_some(Streams { all, index, len })
    }

    pub(super) fn stream_of(&self, place: &Place) -> Option<&Stream> {
        let [Step::Index { start, index, len }] = place.steps[..] else { return None };
        let is_it = |stream: &&Stream| (stream.root, stream.start, stream.len) == (place.root, start, len);
        self.streams.iter().find(is_it).filter(|_| self.streamed_index == Some(index))
    }

    /// Whether `index` is known to be below `len`.
    pub(super) fn is_streamed(&self, index: VarId, len: VarId) -> bool {
        self.streamed_index == Some(index) && self.streams.iter().any(|stream| stream.len == len)
    }

    fn start_of(&mut self, stream: &Stream) -> String {
        let root = self.name(stream.root);
        stream.start.map_or(root.clone(), |start| format!("({root} + {})", self.operand(start)))
    }

    /// Declares `name`: the number of whole vectors below `len`, or 0 if a stream is not aligned.
    pub(super) fn count_vectors(&mut self, streams: &Streams, name: &str, len: VarId) {
        let (mut lens, mut misalignments) = (vec![len], Vec::new());
        for stream in &streams.all {
            lens.extend((!lens.contains(&stream.len)).then_some(stream.len));
            misalignments.push(format!("(uintptr_t){} % {}", self.start_of(stream), stream.ty.size() * streams.len));
        }
        let lens = lens.into_iter().map(|len| format!("(ulong){}", self.operand(len)));
        let least = lens.reduce(|least, len| format!("min({least}, {len})")).unwrap_or_default();
        emit!(self, "const ulong {name} = {} ? 0 : {least} / {};", misalignments.join(" | "), streams.len);
    }

    fn declare_vector(&mut self, streams: &Streams, stream: &Stream, subscript: &str) {
        let (all, ty, len) = (streams.vector_type(stream), stream.ty.c_name(), streams.len);
        emit!(self, "union {{ {all} all; {ty} at[{len}]; }} {}{subscript};", stream.name);
    }

    fn vector_in_memory(&mut self, streams: &Streams, stream: &Stream, vector: &str) -> String {
        let constness = if stream.is_written { "" } else { "const " };
        format!("((global {constness}{}*){})[{vector}]", streams.vector_type(stream), self.start_of(stream))
    }

    /// Loads vectors `first + r * lanes` of the early streams, for each round `r`.
    pub(super) fn load_early(&mut self, streams: &mut Streams) {
        let rounds = streams.rounds();
        let early: Vec<_> = (0..streams.all.len()).filter(|at| streams.is_early(&streams.all[*at])).collect();
        for at in early {
            streams.all[at].subscript = "[r]";
            let stream = &streams.all[at];
            self.declare_vector(streams, stream, &format!("[{rounds}]"));
            self.line("#pragma unroll");
            emit!(self, "for (uint r = 0; r < {rounds}; r++) {{");
            let source = self.vector_in_memory(streams, stream, "first + r * lanes");
            emit!(self, "if (first + r * lanes < vectors) {}[r].all = {source};", stream.name);
            self.line("}");
        }
    }

    /// Runs `body` for each index of the vector that the C variable `vector_at` names.
    pub(super) fn vector_round(&mut self, streams: &Streams, body: impl FnOnce(&mut Self)) {
        for stream in &streams.all {
            if stream.subscript.is_empty() {
                self.declare_vector(streams, stream, "");
                if stream.is_read {
                    emit!(self, "{}.all = {};", stream.name, self.vector_in_memory(streams, stream, "vector_at"));
                }
            }
            if stream.is_written {
                emit!(self, "uint {}_written = 0;", stream.name);
            }
        }
        self.line("#pragma unroll");
        emit!(self, "for (uint k = 0; k < {}; k++) {{", streams.len);
        let usize_name = Scalar::USIZE.c_name();
        emit!(self, "const {usize_name} {} = vector_at * {} + k;", self.name(streams.index), streams.len);
        streams.assumed(self, body);
        self.line("}");
        for stream in streams.all.iter().filter(|stream| stream.is_written) {
            let (name, len, target) = (&stream.name, streams.len, self.vector_in_memory(streams, stream, "vector_at"));
            let store = format!("{target} = {name}{}.all;", stream.subscript);
            if stream.is_read {
                emit!(self, "if ({name}_written) {store}");
                continue;
            }
            emit!(self, "if ({name}_written == {:#x}) {store}", (1u32 << len) - 1);
            self.line("else {");
            self.line("#pragma unroll");
            let store = format!("{}[vector_at * {len} + k] = {};", self.start_of(stream), stream.element());
            emit!(self, "for (uint k = 0; k < {len}; k++) if ({name}_written >> k & 1) {store}");
            self.line("}");
        }
    }
}
