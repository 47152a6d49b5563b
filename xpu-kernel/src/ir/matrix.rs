//! What matrix units do, and the copies that feed them. Only a program for such a card has these. One is Intel's, and the others
//! are NVIDIA's.
//!
//! With NVIDIA's, in a block of 8 × 8 elements of 16 bits, lane `l` of a sub-group has a *word*: those of row `l / 4` in the columns `l % 4 * 2`
//! and the next. Of a block of sums it has the same two places, each in a variable of its own.

use smallvec::SmallVec;

use super::{Address, Operand, Program, Scalar, Statement, Var};

/// A factor in shared memory, for a step of 16 along the inner dimension.
///
/// It lies in lines of `width` bytes, of which each eight follow each other. Their pieces of 16 bytes are swizzled: the bits of an
/// offset from 7 up, as many as number the pieces of a line, flip those from 4 up.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Panel {
    pub(crate) address: Address,
    pub(crate) width: usize,
    /// Given if lines run across the inner dimension: how many bytes apart a line's continuations lie.
    pub(crate) across: Option<usize>,
}

/// How Hopper's copy engine reads or writes boxes of a view. Each launch gives the kernel a description of it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TensorMap {
    /// The view's position among the parameters.
    pub(crate) parameter: usize,
    /// Whether a box's lines are the view's columns.
    pub(crate) is_transposed: bool,
    /// A box is a [`Panel`] of so many lines of this width.
    pub(crate) lines: usize,
    pub(crate) width: usize,
}

impl TensorMap {
    pub(crate) const MAX_AXES: usize = 5;

    /// The view's axes in the order of a box's corner: first that along a line, and then that across the lines.
    pub(crate) fn axes(is_transposed: bool, rank: usize) -> impl Iterator<Item = usize> {
        (0..rank).map(move |number| rank - 1 - if number < 2 { number ^ usize::from(is_transposed) } else { number })
    }
}

/// Lanes that a work-group has after those of its group, and that only feed them. They take no part in its barriers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Producer {
    pub(crate) lanes: usize,
    /// Whether a work-group goes on to later items, each [`Head::Share`](super::Head::Share) after the last.
    pub(crate) persists: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Left {
    /// Words of the upper and the lower block, and then of the two to their right.
    Words([Operand; 4]),
    Shared(Panel),
}

/// All lanes of a sub-group must come to the same one of these, unless it is a copy, is for the copy engine, or awaits a signal.
#[derive(Clone, Debug)]
pub(crate) enum Matrix {
    /// Starts to fill 16 aligned bytes of shared memory: with so many of a buffer's, a `u32`, and then with zeros.
    Copy { target: Address, source: Address, bytes: Operand },
    /// Makes a batch of this lane's copies since the last.
    CommitCopies,
    /// Waits until only so many of those batches are left.
    AwaitCopies(usize),
    /// Makes a *signal* of each 8 bytes from here on, for each of these numbers of arrivals that end a phase. Each is in its first
    /// phase. All lanes of the work-group meet here, those of its [producer](Producer) too.
    NewSignals(Address, Vec<usize>),
    /// Arrives at the signal, whose phase then also waits until fetches have brought so many bytes.
    Expect(Address, usize),
    /// A sub-group arrives at the signal, after its lanes' earlier accesses.
    Arrive(Address),
    /// Starts to fill a panel with the box of this map that has this corner, of `u32`s. Beyond the view's edges that has zeros.
    Fetch { target: Address, map: usize, corner: Vec<Operand>, signal: Address },
    /// Waits for the end of the signal's last phase whose number has this lowest bit. Its boxes can then be read.
    AwaitSignal(Address, Operand),
    /// Starts to store a panel in such a box, as far as the view goes.
    Put { source: Address, map: usize, corner: Vec<Operand> },
    /// Waits until this lane's puts have read their panels.
    AwaitPuts,
    /// Four sub-groups give back each lane's registers beyond so many.
    KeepRegisters(usize),
    /// Four sub-groups wait until each lane can have so many.
    TakeRegisters(usize),
    /// Puts this lane's earlier accesses before those of group products and of the copy engine that follow a barrier or a signal.
    Publish,
    /// Loads a word of each of four blocks, or of their transposes. Each lane gives the address of one of their 32 rows.
    Load { words: [Var; 4], row: Address, is_transposed: bool },
    /// A sub-group adds the product of 16 × 16 and 16 × 8 elements to an upper and a lower block of sums, which are mutable. The
    /// right factor's two blocks are transposed.
    WarpProduct { ty: Scalar, sums: [Var; 4], left: [Operand; 4], right: [Operand; 2] },
    /// Comes between anything else that sets sums or words, and the group products that use them.
    Begin,
    /// Four sub-groups start the same for 64 rows, and for 8 columns for each four sums. Unless it `adds`, it replaces those.
    GroupProduct { ty: Scalar, sums: Vec<Var>, adds: bool, left: Left, right: Panel },
    /// Makes a batch of those since the last.
    Commit,
    /// Waits until only so many of those batches are left. Until then nothing else may touch their sums or their factors.
    Await(usize),
    /// Intel's DPAS. A sub-group of 8 or 16 `lanes` adds the product of 8 rows of 16 elements and of a column for each lane, to sums
    /// that are mutable. A lane has its column of those and of the right factor, the latter in pairs. Of each row of the left
    /// factor it has the element of its own number, or with 8 lanes the pair.
    Systolic { ty: Scalar, lanes: usize, sums: [Var; 8], left: [Operand; 8], right: [Operand; 8] },
}

impl Program {
    /// The lanes of each work-group, if they are fixed.
    pub(crate) fn all_lanes(&self) -> Option<usize> {
        self.lanes.map(|lanes| lanes + self.producer.map_or(0, |producer| producer.lanes))
    }

    /// The lanes that its sub-groups must have, if it uses Intel's matrix units.
    pub(crate) fn systolic_lanes(&self) -> Option<usize> {
        let mut found = None;
        super::walk(&self.body, &mut |statement| {
            if let Statement::Matrix(matrix) = statement
                && let Matrix::Systolic { lanes, .. } = **matrix
            {
                found = Some(lanes);
            }
        });
        found
    }
}

impl Matrix {
    #[cfg(feature = "interpreter")]
    pub(crate) fn is_for_one_lane(&self) -> bool {
        matches!(
            self,
            Self::Copy { .. }
                | Self::Expect(..)
                | Self::Fetch { .. }
                | Self::AwaitSignal(..)
                | Self::Put { .. }
                | Self::AwaitPuts
        )
    }

    pub(crate) fn results(&self) -> &[Var] {
        match self {
            Self::Load { words: vars, .. } | Self::WarpProduct { sums: vars, .. } => vars,
            Self::GroupProduct { sums, .. } => sums,
            Self::Systolic { sums, .. } => sums,
            _ => &[],
        }
    }

    pub(crate) fn results_mut(&mut self) -> &mut [Var] {
        match self {
            Self::Load { words: vars, .. } | Self::WarpProduct { sums: vars, .. } => vars,
            Self::GroupProduct { sums, .. } => sums,
            Self::Systolic { sums, .. } => sums,
            _ => &mut [],
        }
    }

    pub(crate) fn addresses_mut(&mut self) -> SmallVec<[&mut Address; 2]> {
        match self {
            Self::Copy { target, source, .. } | Self::Fetch { target, signal: source, .. } => [target, source].into(),
            Self::GroupProduct { left: Left::Shared(left), right, .. } => {
                [&mut left.address, &mut right.address].into()
            }
            Self::NewSignals(address, _)
            | Self::Arrive(address)
            | Self::Put { source: address, .. }
            | Self::Expect(address, _)
            | Self::AwaitSignal(address, _)
            | Self::Load { row: address, .. }
            | Self::GroupProduct { right: Panel { address, .. }, .. } => [address].into_iter().collect(),
            _ => SmallVec::new(),
        }
    }

    pub(crate) fn addresses(&self) -> SmallVec<[Address; 2]> {
        self.clone().addresses_mut().into_iter().map(|address| *address).collect()
    }

    pub(crate) fn operands_mut(&mut self, visit: &mut impl FnMut(&mut Operand)) {
        self.addresses_mut().into_iter().for_each(|address| address.operands_mut(visit));
        match self {
            Self::Copy { bytes: operand, .. } | Self::AwaitSignal(_, operand) => visit(operand),
            Self::Fetch { corner, .. } | Self::Put { corner, .. } => corner.iter_mut().for_each(visit),
            Self::WarpProduct { left, right, .. } => left.iter_mut().chain(right).for_each(visit),
            Self::Systolic { left, right, .. } => left.iter_mut().chain(right).for_each(visit),
            Self::GroupProduct { left: Left::Words(left), .. } => left.iter_mut().for_each(visit),
            _ => {}
        }
    }
}
