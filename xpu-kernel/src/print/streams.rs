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
    /// The C variable that holds its elements.
    name: String,
}

impl Stream {
    pub(super) fn element(&self) -> String {
        format!("{}[k]", self.name)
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

    /// The type in which a stream travels, and how many of its elements share each component. NVIDIA's compiler loads
    /// at most four components at once, so small elements share words.
    fn carrier(&self, stream: &Stream) -> (String, usize) {
        match self.len * stream.ty.size() / 4 {
            words @ 2.. if stream.ty.size() < 4 => (format!("uint{words}"), 4 / stream.ty.size()),
            _ => (format!("{}{}", stream.ty.c_name(), self.len), 1),
        }
    }

    /// The elements of the vector that the C expression `carried` holds.
    fn unpack(&self, stream: &Stream, carried: &str) -> String {
        let (sharing, ty) = (self.carrier(stream).1, stream.ty);
        let element = |k: usize| match sharing {
            1 => format!("{carried}.s{k:x}"),
            _ => format!("({})({carried}.s{} >> {})", ty.c_name(), k / sharing, k % sharing * ty.bits() as usize),
        };
        Vec::from_iter((0..self.len).map(element)).join(", ")
    }

    fn pack(&self, stream: &Stream) -> String {
        let ((carrier, sharing), Stream { name, ty, .. }) = (self.carrier(stream), stream);
        let element = |k: usize| match sharing {
            1 => format!("{name}[{k}]"),
            _ => format!("(uint)({}){name}[{k}] << {}", ty.unsigned().c_name(), k % sharing * ty.bits() as usize),
        };
        let elements = Vec::from_iter((0..self.len).map(element));
        format!("({carrier})({})", Vec::from_iter(elements.chunks(sharing).map(|word| word.join(" | "))).join(", "))
    }

    /// Runs `inside` with the knowledge that holds in the vector form.
    pub(super) fn assumed<'a, R>(&self, printer: &mut Printer<'a>, inside: impl FnOnce(&mut Printer<'a>) -> R) -> R {
        (printer.streams, printer.streamed_index) = (self.all.clone(), Some(self.index));
        let outcome = inside(printer);
        (printer.streams, printer.streamed_index) = (Vec::new(), None);
        outcome
    }

    /// How many rounds' vectors to load at once, to have up to `in_flight` bytes on their way.
    pub(super) fn rounds(&self, in_flight: usize) -> usize {
        let early = self.all.iter().filter(|stream| self.is_early(stream));
        let bytes: usize = early.map(|stream| stream.ty.size() * self.len).sum();
        // A tile of items must be a power of two long.
        1 << in_flight.checked_div(bytes).unwrap_or(1).clamp(1, 4).ilog2()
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
            if at != index
                || role == ir::Role::Scattered
                || !start.into_iter().chain([len]).all(|var| self.is_invariant(var, index))
            {
                return;
            }
            let known = all.iter().position(|known| (known.root, known.start, known.len) == (place.root, start, len));
            let position = known.unwrap_or_else(|| {
                let name = format!("{}_vector{}", self.name(place.root), all.len());
                let (root, is_cached) = (place.root, role == ir::Role::Table);
                all.push(Stream { root, start, len, ty, is_read: false, is_written: false, is_cached, name });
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

    /// C for the number of whole vectors below `len`, or 0 if a stream is not aligned.
    pub(super) fn count_vectors(&mut self, streams: &Streams, len: VarId) -> String {
        let (mut lens, mut misalignments) = (vec![len], Vec::new());
        for stream in &streams.all {
            lens.extend((!lens.contains(&stream.len)).then_some(stream.len));
            misalignments.push(format!("(uintptr_t){} % {}", self.start_of(stream), stream.ty.size() * streams.len));
        }
        let lens = lens.into_iter().map(|len| format!("(ulong){}", self.operand(len)));
        let least = lens.reduce(|least, len| format!("min({least}, {len})")).unwrap_or_default();
        format!("{} ? 0 : {least} / {}", misalignments.join(" | "), streams.len)
    }

    /// The stream's vector in round `r`, in memory.
    fn vector_in_memory(&mut self, streams: &Streams, stream: &Stream) -> String {
        let (constness, carrier) = (if stream.is_written { "" } else { "const " }, streams.carrier(stream).0);
        format!("((global {constness}{carrier}*){})[first + r * lanes]", self.start_of(stream))
    }

    /// Runs `body` for each index of the vectors `first + r * lanes`, for each `r` below `rounds`.
    pub(super) fn vector_rounds(&mut self, streams: &Streams, rounds: usize, body: impl FnOnce(&mut Self)) {
        let (len, each_round) = (streams.len, format!("for (uint r = 0; r < {rounds}; r++)"));
        for stream in streams.all.iter().filter(|stream| streams.is_early(stream)) {
            emit!(self, "{} {}_early[{rounds}];", streams.carrier(stream).0, stream.name);
            self.line("#pragma unroll");
            emit!(self, "{each_round} {}_early[r] = {};", stream.name, self.vector_in_memory(streams, stream));
        }
        self.line("#pragma unroll");
        emit!(self, "{each_round} {{");
        for stream @ Stream { name, ty, .. } in &streams.all {
            let mut elements = "0".to_owned();
            if stream.is_read {
                let source = if streams.is_early(stream) {
                    format!("{name}_early[r]")
                } else {
                    self.vector_in_memory(streams, stream)
                };
                emit!(self, "const {} {name}_in = {source};", streams.carrier(stream).0);
                elements = streams.unpack(stream, &format!("{name}_in"));
            }
            emit!(self, "{} {name}[{len}] = {{{elements}}};", ty.c_name());
            if stream.is_written {
                emit!(self, "uint {name}_written = 0;");
            }
        }
        let index = format!("(ulong)(first + r * lanes) * {len} + k");
        self.line("#pragma unroll");
        emit!(self, "for (uint k = 0; k < {len}; k++) {{");
        emit!(self, "const {} {} = {index};", Scalar::USIZE.c_name(), self.name(streams.index));
        streams.assumed(self, body);
        self.line("}");
        for stream @ Stream { name, .. } in streams.all.iter().filter(|stream| stream.is_written) {
            let store = format!("{} = {};", self.vector_in_memory(streams, stream), streams.pack(stream));
            if stream.is_read {
                emit!(self, "if ({name}_written) {store}");
                continue;
            }
            emit!(self, "if ({name}_written == {:#x}) {store}", (1u32 << len) - 1);
            self.line("else {");
            self.line("#pragma unroll");
            let store = format!("{}[{index}] = {};", self.start_of(stream), stream.element());
            emit!(self, "for (uint k = 0; k < {len}; k++) if ({name}_written >> k & 1) {store}");
            self.line("}");
        }
        self.line("}");
    }
}
