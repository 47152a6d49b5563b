//! Statements, and the ways to visit them.

use smallvec::SmallVec;

use super::{Access, Address, AtomicOperation, Matrix, MemoryId, Operand, Operation, TensorMap, Var};

pub(crate) type Block = Vec<Statement>;
pub(crate) type Operands = SmallVec<[Operand; 3]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Label(pub(crate) usize);

/// What a lane knows of itself and of its launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Builtin {
    /// Its number in its work-group, a `u32` like the next three.
    LocalId,
    LocalSize,
    GroupId,
    /// Where the launch reports a fault.
    FaultSlot,
    /// A buffer's address as a `u64`, which is 0 if the launch has none.
    Address(MemoryId),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Expression {
    Copy(Operand),
    Apply(Operation, Operands),
    Builtin(Builtin),
}

/// The lanes that take part in a barrier or an exchange. All of them must come to the same one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    SubGroup,
    WorkGroup,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exchange {
    /// The first operand of the lane of this sub-group that the second names, modulo its width. Both are `u32`s.
    Shuffle,
    /// Whether any lane's operand is true. For a work-group it is a barrier too.
    Any(Scope),
    /// A `u32` with a bit for each lane of this sub-group whose operand, a `bool`, is the same as this lane's.
    Alike,
}

#[derive(Clone, Debug)]
pub(crate) enum Statement {
    Set(Var, Expression),
    /// Several variables, all of one type, are one wide access, which is aligned to its whole size.
    Load(SmallVec<[Var; 4]>, Address),
    Store(Address, Operands),
    Atomic(Var, AtomicOperation, Address, Operands),
    If(Operand, Block, Block),
    /// A jump to the label goes to the block's end.
    Labelled(Label, Block),
    Jump(Label),
    Loop(Box<Loop>),

    // These three are gone when the program has been lowered.
    /// Unless the operand is true, faults at the site of this number, with the item's number and the site's values.
    Check(Operand, usize, Vec<Operand>),
    /// A fault in the first block is reported, and then the second runs in place of the first one's rest.
    Attempt(Block, Block),
    Parallel(Box<Parallel>),

    // These are only in a program for lanes.
    /// Waits for the other lanes, whose earlier accesses then come before this lane's later ones.
    Barrier(Scope),
    Exchange(Var, Exchange, Operands),
    /// Waits for the end of the kernels before this one, and lets the next start. A program that has this may start while they run, so each lane must come
    /// here before it touches a buffer, and at least one lane must come here.
    AwaitKernels,
    /// Brings the byte into a cache. It need not exist.
    Prefetch(Address),
    Matrix(Box<Matrix>),
}

#[derive(Clone, Debug)]
pub(crate) struct Loop {
    pub(crate) rounds: Rounds,
    pub(crate) body: Block,
    pub(crate) hint: Hint,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Rounds {
    /// The counter rises by `step` while it is below `end`, and never wraps.
    Counted { counter: Var, start: Operand, end: Operand, step: Operand },
    /// Only a jump or a fault ends it. Where a compiler may assume that loops end, it faults at this site after 2^64 rounds.
    Endless(usize),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Hint {
    #[default]
    None,
    /// A copy or a fill, whose rounds may run in any order, on any lane.
    Independent,
    /// It rarely runs, so is not worth more code.
    Cold,
    /// It is worth unrolling so many times.
    Unroll(usize),
}

/// A block that is used like a function.
#[derive(Clone, Debug, Default)]
pub(crate) struct Part {
    pub(crate) inputs: Vec<Var>,
    pub(crate) body: Block,
    pub(crate) outputs: Vec<Operand>,
}

/// A closure that a group's lanes call for each `u64` below `len`, which is at most 2^63, or for each place in a tile.
#[derive(Clone, Debug)]
pub(crate) struct Parallel {
    /// What its own [memories](super::Memory::closure) are marked with.
    pub(crate) number: usize,
    pub(crate) len: Operand,
    /// For a tile, the closure takes a row and a column.
    pub(crate) tile: Option<Tiling>,
    /// Its outputs are the values of the reduction, if there is one.
    pub(crate) closure: Part,
    pub(crate) reduction: Option<Reduction>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Tiling {
    pub(crate) shape: [usize; 2],
    /// Given if the closure only moves the tile from or to a view.
    pub(crate) window: Option<Window>,
    /// Given for a matrix product. Its closure takes a third index, and is called in order for each that is below this. It loads an
    /// element of the left factor, of the right one and of the sum, in that order, and stores the new sum.
    pub(crate) depth: Option<usize>,
}

/// Where a tile lies in a view.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Window {
    /// Whether all of it does. The closure's guard then holds.
    pub(crate) is_whole: Operand,
    /// Whether neighbours in a column are side by side in memory.
    pub(crate) is_transposed: bool,
    pub(crate) is_stored: bool,
    pub(crate) patch: Option<Patch>,
}

/// What a closure moves, if that is lines of a buffer that each start at a multiple of 16 bytes, with zeros after them. A line is a
/// row of the tile, or a column if the window is transposed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Patch {
    pub(crate) memory: MemoryId,
    /// The offset of the first line and the bytes from one to the next, as `u64`s. Then how many lines exist, and how many elements
    /// of each, as `u32`s.
    pub(crate) extents: [Operand; 4],
    /// Given if the view can have a map: the corner that a [fetch](Matrix::Fetch) or a put takes, and then zeros.
    pub(crate) corner: Option<[Operand; TensorMap::MAX_AXES]>,
}

impl Patch {
    pub(crate) fn operands_mut(&mut self) -> impl Iterator<Item = &mut Operand> {
        self.extents.iter_mut().chain(self.corner.iter_mut().flatten())
    }

    pub(crate) fn operands(self) -> impl Iterator<Item = Operand> {
        self.extents.into_iter().chain(self.corner.into_iter().flatten())
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Reduction {
    pub(crate) identity: Vec<Operand>,
    /// It takes the scalars of the left value and then of the right, and has no atomics.
    pub(crate) operator: Part,
    pub(crate) commutes: bool,
    pub(crate) outcome: Outcome,
}

/// What becomes of a reduction's totals. A part stores one, and takes its place and then its scalars.
#[derive(Clone, Debug)]
pub(crate) enum Outcome {
    /// These variables get the total of all values.
    Total(Vec<Var>),
    /// The same, and the part gets the total up to each index.
    Prefixes(Vec<Var>, Part),
    /// The values along this axis of a tile are combined. The place is a row and a column, of which that axis is 0.
    Along(usize, Part),
}

impl Outcome {
    pub(crate) fn totals(&self) -> &[Var] {
        if let Self::Total(totals) | Self::Prefixes(totals, _) = self { totals } else { &[] }
    }
}

impl Loop {
    /// Its number of rounds, if that is a constant.
    pub(crate) fn known_rounds(&self) -> Option<u128> {
        match self.rounds {
            Rounds::Counted { start: Operand::Constant(ty, start), end: Operand::Constant(_, end), step, .. } => {
                Some(((ty.extend(end) - ty.extend(start)).max(0) as u128).div_ceil(step.bits()?.into()))
            }
            _ => None,
        }
    }
}

impl Parallel {
    pub(crate) fn parts_mut(&mut self) -> impl Iterator<Item = &mut Part> {
        let more = self.reduction.iter_mut().flat_map(|Reduction { operator, outcome, .. }| {
            [operator].into_iter().chain(if let Outcome::Prefixes(_, own) | Outcome::Along(_, own) = outcome {
                Some(own)
            } else {
                None
            })
        });
        [&mut self.closure].into_iter().chain(more)
    }

    pub(crate) fn parts(&self) -> impl Iterator<Item = &Part> {
        let more = self.reduction.iter().flat_map(|Reduction { operator, outcome, .. }| {
            [operator].into_iter().chain(if let Outcome::Prefixes(_, own) | Outcome::Along(_, own) = outcome {
                Some(own)
            } else {
                None
            })
        });
        [&self.closure].into_iter().chain(more)
    }

    /// Its operands that come from outside its parts.
    pub(crate) fn settings_mut(&mut self) -> impl Iterator<Item = &mut Operand> {
        let window =
            self.tile.iter_mut().flat_map(|tile| &mut tile.window).flat_map(|Window { is_whole, patch, .. }| {
                [is_whole].into_iter().chain(patch.iter_mut().flat_map(Patch::operands_mut))
            });
        [&mut self.len]
            .into_iter()
            .chain(window)
            .chain(self.reduction.iter_mut().flat_map(|reduction| &mut reduction.identity))
    }

    pub(crate) fn settings(&self) -> impl Iterator<Item = Operand> {
        let window =
            self.tile.and_then(|tile| tile.window).into_iter().flat_map(|window| {
                [window.is_whole].into_iter().chain(window.patch.into_iter().flat_map(Patch::operands))
            });
        [self.len]
            .into_iter()
            .chain(window)
            .chain(self.reduction.iter().flat_map(|reduction| reduction.identity.iter().copied()))
    }
}

impl Statement {
    /// The blocks directly inside it.
    pub(crate) fn blocks(&self) -> SmallVec<[&Block; 2]> {
        match self {
            Self::If(_, first, second) | Self::Attempt(first, second) => [first, second].into(),
            Self::Labelled(_, body) => [body].into_iter().collect(),
            Self::Loop(repeated) => [&repeated.body].into_iter().collect(),
            Self::Parallel(parallel) => parallel.parts().map(|part| &part.body).collect(),
            _ => SmallVec::new(),
        }
    }

    pub(crate) fn blocks_mut(&mut self) -> SmallVec<[&mut Block; 2]> {
        match self {
            Self::If(_, first, second) | Self::Attempt(first, second) => [first, second].into(),
            Self::Labelled(_, body) => [body].into_iter().collect(),
            Self::Loop(repeated) => [&mut repeated.body].into_iter().collect(),
            Self::Parallel(parallel) => parallel.parts_mut().map(|part| &mut part.body).collect(),
            _ => SmallVec::new(),
        }
    }

    /// The variables that it sets for the statements after it.
    pub(crate) fn results(&self) -> &[Var] {
        match self {
            Self::Set(var, _) | Self::Atomic(var, ..) | Self::Exchange(var, ..) => std::slice::from_ref(var),
            Self::Load(vars, _) => vars,
            Self::Matrix(matrix) => matrix.results(),
            Self::Parallel(parallel) => parallel.reduction.as_ref().map_or(&[], |reduction| reduction.outcome.totals()),
            _ => &[],
        }
    }

    /// Visits the variables that it sets, for later statements or for its own blocks.
    pub(crate) fn definitions_mut(&mut self, visit: &mut impl FnMut(&mut Var)) {
        match self {
            Self::Set(var, _) | Self::Atomic(var, ..) | Self::Exchange(var, ..) => visit(var),
            Self::Load(vars, _) => vars.iter_mut().for_each(visit),
            Self::Matrix(matrix) => matrix.results_mut().iter_mut().for_each(visit),
            Self::Loop(repeated) => {
                if let Rounds::Counted { counter, .. } = &mut repeated.rounds {
                    visit(counter);
                }
            }
            Self::Parallel(parallel) => {
                parallel.parts_mut().flat_map(|part| &mut part.inputs).for_each(&mut *visit);
                if let Some(Reduction { outcome: Outcome::Total(totals) | Outcome::Prefixes(totals, _), .. }) =
                    &mut parallel.reduction
                {
                    totals.iter_mut().for_each(visit);
                }
            }
            _ => {}
        }
    }

    /// Visits its own operands, and not those in its blocks.
    pub(crate) fn operands_mut(&mut self, visit: &mut impl FnMut(&mut Operand)) {
        self.address_mut().into_iter().for_each(|address| address.operands_mut(visit));
        match self {
            Self::Set(_, Expression::Copy(operand)) | Self::If(operand, ..) => visit(operand),
            Self::Set(_, Expression::Apply(_, operands))
            | Self::Store(_, operands)
            | Self::Atomic(.., operands)
            | Self::Exchange(.., operands) => operands.iter_mut().for_each(visit),
            Self::Matrix(matrix) => matrix.operands_mut(visit),
            Self::Check(holds, _, values) => [holds].into_iter().chain(values).for_each(visit),
            Self::Loop(repeated) => {
                if let Rounds::Counted { start, end, step, .. } = &mut repeated.rounds {
                    [start, end, step].into_iter().for_each(visit);
                }
            }
            Self::Parallel(parallel) => {
                parallel.parts_mut().flat_map(|part| &mut part.outputs).for_each(&mut *visit);
                parallel.settings_mut().for_each(visit);
            }
            _ => {}
        }
    }

    /// As [`operands_mut`](Self::operands_mut).
    pub(crate) fn operands(&self, visit: &mut impl FnMut(Operand)) {
        match self {
            Self::If(condition, ..) => visit(*condition),
            Self::Loop(repeated) => {
                if let Rounds::Counted { start, end, step, .. } = repeated.rounds {
                    [start, end, step].into_iter().for_each(visit);
                }
            }
            Self::Parallel(parallel) => {
                let outputs = parallel.parts().flat_map(|part| &part.outputs);
                parallel.settings().chain(outputs.copied()).for_each(visit);
            }
            Self::Labelled(..) | Self::Attempt(..) => {}
            // These have no blocks, so a copy is cheap.
            other => other.clone().operands_mut(&mut |operand| visit(*operand)),
        }
    }

    pub(crate) fn access(&self) -> Option<(&Address, Access)> {
        match self {
            Self::Load(_, address) => Some((address, Access::Load)),
            Self::Store(address, _) => Some((address, Access::Store)),
            Self::Atomic(_, _, address, _) => Some((address, Access::Atomic)),
            _ => None,
        }
    }

    /// Those that it touches itself.
    pub(crate) fn memories(&self) -> impl Iterator<Item = MemoryId> + use<> {
        let addresses = if let Self::Matrix(matrix) = self {
            matrix.addresses()
        } else {
            self.access().map(|(at, _)| *at).into_iter().collect()
        };
        addresses.into_iter().filter_map(|address| address.memory())
    }

    pub(crate) fn address_mut(&mut self) -> Option<&mut Address> {
        match self {
            Self::Load(_, at) | Self::Store(at, _) | Self::Atomic(_, _, at, _) | Self::Prefetch(at) => Some(at),
            _ => None,
        }
    }

    pub(crate) fn is_check(&self) -> bool {
        matches!(self, Self::Check(..))
    }

    /// Whether it may fault, or run for ever.
    pub(crate) fn may_not_end(&self) -> bool {
        self.is_check() || matches!(self, Self::Loop(own) if matches!(own.rounds, Rounds::Endless(_)))
    }

    pub(crate) fn is_loop(&self) -> bool {
        matches!(self, Self::Loop(_) | Self::Parallel(_))
    }

    pub(crate) fn is_atomic(&self) -> bool {
        matches!(self, Self::Atomic(..))
    }
}

/// Calls `visit` for each statement, before those in its blocks.
pub(crate) fn walk<'a>(block: &'a [Statement], visit: &mut impl FnMut(&'a Statement)) {
    for statement in block {
        visit(statement);
        statement.blocks().into_iter().for_each(|block| walk(block, visit));
    }
}

pub(crate) fn walk_mut(block: &mut [Statement], visit: &mut impl FnMut(&mut Statement)) {
    for statement in block {
        visit(statement);
        statement.blocks_mut().into_iter().for_each(|block| walk_mut(block, visit));
    }
}

/// Keeps the statements, at any depth, that pass the test. Those in a statement's blocks are tested before it.
pub(crate) fn retain(block: &mut Block, test: &mut impl FnMut(&mut Statement) -> bool) {
    block.retain_mut(|statement| {
        statement.blocks_mut().into_iter().for_each(|block| retain(block, test));
        test(statement)
    });
}

/// Whether a statement at any depth passes the test.
pub(crate) fn any(block: &[Statement], test: impl Fn(&Statement) -> bool + Copy) -> bool {
    block.iter().any(|statement| test(statement) || statement.blocks().into_iter().any(|block| any(block, test)))
}

/// Whether a statement at any depth has an operand that is a variable which passes the test.
pub(crate) fn uses(block: &[Statement], test: impl Fn(Var) -> bool + Copy) -> bool {
    any(block, |statement| {
        let mut is_used = false;
        statement.operands(&mut |operand| is_used |= operand.var().is_some_and(test));
        is_used
    })
}

/// The number of statements at any depth.
pub(crate) fn size(block: &[Statement]) -> usize {
    let mut count = 0;
    walk(block, &mut |_| count += 1);
    count
}
