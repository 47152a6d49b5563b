//! The passes that take a recorded program to one that a target only has to print. Each makes one kind of decision.
//!
//! [`prepare`] does what is the same for every device, and leaves the work of one item, with no references and with its
//! variables in registers. [`lower`] then shares that work among the lanes of a [`Machine`].
//!
//! Every pass keeps the [invariants](crate::ir) of a program, and what it computes. None removes a check that could fail.

mod algebra;
mod bounds;
mod copies;
mod dead;
mod division;
mod faults;
mod fusion;
mod groups;
mod invariants;
mod items;
mod layout;
mod library;
mod overlap;
mod pipeline;
mod placement;
mod producer;
mod products;
mod reductions;
mod references;
mod registers;
mod results;
mod simplify;
mod staging;
mod threading;
mod tiles;
mod unroll;
mod vectors;
mod wide;

use xpu_core::{ComputeCapability, Error, ErrorKind, Result};

use crate::ir::{self, Form, Program, Space, Statement};

/// How a device runs kernels. It is public so that tests can run a GPU's form on a CPU, and may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// For CPUs: a lane for each item, with plain loops for a group's closures.
    Serial,
    /// For any GPU: memory moves in vectors, and a work-group runs each item of a kernel with a group.
    Groups,
    /// The same, with shuffles in sub-groups of this many lanes, and with several short rows in a work-group.
    SubGroups(usize),
}

/// What the passes must know of a device, and of the compiler that follows them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Machine {
    pub(crate) style: Style,
    /// Given if only an assembler follows. A C compiler has functions of its own, unrolls loops when it is asked, and may
    /// assume that they end.
    pub(crate) library: Option<library::Library>,
    /// Given if the program may use the [matrix instructions](ir::Matrix) that such a card has.
    pub(crate) card: Option<ComputeCapability>,
    /// Given if it may use Intel's: the lanes in their sub-groups.
    pub(crate) systolic: Option<usize>,
    /// The shared memory that a work-group may have.
    pub(crate) shared_bytes: usize,
}

impl Machine {
    /// Whether it can copy to shared memory while its lanes go on.
    fn copies_ahead(self) -> bool {
        self.card >= Some(ComputeCapability::new(8, 0))
    }

    fn has_c_compiler(self) -> bool {
        self.library.is_none()
    }
}

/// A program for one lane, with what the launch must know to divide the items.
pub(crate) struct Lowered {
    pub(crate) program: Program,
    pub(crate) division: Division,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Division {
    /// A lane takes one item, or this many neighbours, whose elements then move as vectors.
    Items(usize),
    /// A group has a power of two of lanes, up to `most`. With `packed`, groups of just that many may share a work-group.
    /// With `keeps_rows`, each lane keeps its first 64 bytes of a row in registers.
    Groups { most: usize, packed: Option<usize>, keeps_rows: bool },
    /// Work-groups of just so many lanes run the items.
    Lanes(usize),
}

/// What every OpenCL 1.2 device has.
pub(crate) const MAX_SHARED_BYTES: usize = 32 << 10;
/// A CPU driver copies arguments to a stack too. NVIDIA takes no more than this, and some devices only 1 KiB.
const MAX_ARGUMENT_BYTES: usize = 4 << 10;
const MAX_CONSTANT_BYTES: usize = 64 << 10;
/// The host form keeps each copy of an array on its thread's stack, also those that a device does without.
const MAX_HOST_BYTES: usize = 512 << 10;
const MAX_TILE_BYTES: usize = 4 << 20;
/// What a target may leave between arrays in shared memory.
const PADDING_BYTES: usize = 512;

fn verify(program: &Program, is_lowered: bool) -> Result<()> {
    ir::check(program, is_lowered)
        .map_err(|fault| Error::new(ErrorKind::InvalidInput, format!("it breaks a rule of kernels: {fault}")))
}

/// Runs the passes that tidy up, until they find little more.
fn optimise(program: &mut Program) {
    for _ in 0..16 {
        let before = ir::size(&program.body);
        simplify::run(program);
        dead::remove(program);
        let has_changed = references::resolve_known(program) | registers::promote(program);
        if !has_changed && ir::size(&program.body) >= before {
            break;
        }
    }
}

/// Gives the work of one item, or the reason that no device can do it.
pub(crate) fn prepare(mut program: Program, max_private_bytes: usize) -> Result<Program> {
    let host_bytes = |has_tile| {
        let large = program.memories.iter().filter(|memory| memory.space == Space::Private && memory.size > 256);
        large.filter(|memory| memory.has_tile == has_tile).map(|memory| memory.size).sum()
    };
    let (host_bytes, tile_bytes) = (host_bytes(false), host_bytes(true));
    optimise(&mut program);
    if unroll::early(&mut program) {
        optimise(&mut program);
    }
    if references::resolve_all(&mut program) {
        optimise(&mut program);
    }
    verify(&program, false)?;
    if !matches!(program.form, Form::Lanes(_)) {
        placement::share_written_arrays(&mut program);
        copies::remove_overwritten(&mut program);
        copies::merge_moved(&mut program);
    }

    let values = program.parameters.iter().filter(|parameter| parameter.memory.is_none());
    let arrays = |space| {
        let memories = program.used_memories().into_iter().map(|memory| program.memory(memory));
        memories.filter(|memory| memory.space == space && !memory.has_tile).map(|memory| memory.size).sum()
    };
    for (what, bytes, most) in [
        ("arrays, with their copies,", arrays(Space::Private), max_private_bytes),
        (
            "group's arrays",
            if matches!(program.form, Form::Lanes(_)) { 0 } else { arrays(Space::Shared) },
            MAX_SHARED_BYTES,
        ),
        ("tiles, with their copies,", tile_bytes, MAX_TILE_BYTES),
        ("arguments", values.map(|parameter| parameter.size).sum(), MAX_ARGUMENT_BYTES),
        ("constants", program.bytes_in(|space| matches!(space, Space::Constant(_))), MAX_CONSTANT_BYTES),
        ("arrays on the host, with their copies,", host_bytes, MAX_HOST_BYTES),
    ] {
        if bytes > most {
            let message = format!("its {what} take {bytes} bytes, and the limit is {most}; pass a vector");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
    }
    Ok(program)
}

/// Takes a [prepared](prepare) program.
pub(crate) fn lower(program: Program, machine: Machine) -> Result<Lowered> {
    let original = (machine.copies_ahead() && program.form == Form::Groups).then(|| program.clone());
    let lowered = lower_within(program, machine)?;
    // A pipeline takes the shared memory that is left when it is planned, and later closures may need some too.
    let excess = (lowered.program.bytes_in(|space| *space == Space::Shared) + PADDING_BYTES)
        .saturating_sub(machine.shared_bytes);
    match original.filter(|_| excess > 0) {
        Some(program) => lower_within(
            program,
            Machine { shared_bytes: machine.shared_bytes.saturating_sub(excess + pipeline::RESERVED_BYTES), ..machine },
        ),
        None => Ok(lowered),
    }
}

fn lower_within(mut program: Program, machine: Machine) -> Result<Lowered> {
    program.here = None;
    let is_slight = overlap::is_slight(&program);
    if machine.has_c_compiler() {
        faults::end_endless_loops(&mut program);
    }
    let division = match program.form {
        Form::Groups if machine.style != Style::Serial => groups::lower(&mut program, machine),
        form => {
            let division = match form {
                Form::Lanes(lanes) => groups::lower_lanes(&mut program, lanes),
                _ => items::lower(&mut program, machine.style),
            };
            program.body = overlap::after_wait(machine, std::mem::take(&mut program.body));
            division
        }
    };
    if machine.style == Style::Serial {
        // A CPU driver has little local memory, and one lane needs none.
        program.memories.iter_mut().filter(|memory| memory.has_tile).for_each(|memory| memory.space = Space::Private);
    }
    placement::lay_out_rows(&mut program, machine.style != Style::Serial);
    // Only the vectors needed to know which elements exist.
    ir::walk_mut(&mut program.body, &mut |statement: &mut Statement| {
        statement
            .address_mut()
            .and_then(|address| address.element.as_mut())
            .into_iter()
            .for_each(|element| element.len = None);
    });
    optimise(&mut program);
    bounds::hoist_from_loops(&mut program);
    optimise(&mut program);
    if let Some(library) = machine.library {
        for _ in 0..3 {
            if threading::run(&mut program) {
                optimise(&mut program);
            }
        }
        library::inline(&mut program, library)?;
        division::reduce(&mut program);
        optimise(&mut program);
    }
    unroll::late(&mut program, machine);
    optimise(&mut program);
    wide::merge_accesses(&mut program);
    faults::lower(&mut program);
    optimise(&mut program);
    if is_slight {
        // This comes last, so that no pass moves a load above the wait.
        overlap::put_off_wait(&mut program.body);
    }
    verify(&program, true).map(|()| Lowered { program, division })
}
