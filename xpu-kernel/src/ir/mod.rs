//! A recorded kernel: structured statements over typed variables.
//!
//! Only the recorder makes one, and it keeps these invariants, which the printer relies on:
//!
//! - Each variable is set before any use, in a block that encloses the use. Jumps only leave blocks, and never leave
//!   a closure.
//! - An operand never changes once it is set, and has the type that its statement needs.
//! - Each [`Step::Index`] is known to be in range, or follows a [`Statement::CheckIndex`] of the same operands.
//! - Memory is written only in the item's own element or row, or atomically, unless it is [`Role::Scattered`].
//! - A closure writes only to its own variables and its own element of its target, or atomically or scattered,
//!   and reads no other element of that target. Closures do not nest.

mod operations;
mod types;

use std::panic::Location;

pub(crate) use operations::{Needs, Operation};
pub use types::{Scalar, Type};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct VarId(pub(crate) usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LabelId(pub(crate) usize);

/// A position in [`Kernel::sites`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct SiteId(pub(crate) usize);

#[derive(Debug)]
pub(crate) struct Var {
    /// Empty for a temporary.
    pub(crate) name: &'static str,
    /// For memory, the type of an element.
    pub(crate) ty: Type,
    pub(crate) storage: Storage,
    /// How many statements read it.
    pub(crate) uses: usize,
    /// For memory, how many statements load or store it. One in a loop counts twice.
    pub(crate) touches: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Storage {
    /// Set once.
    Fixed,
    Mutable,
    /// The bits of each of its scalars.
    Constant(Vec<u64>),
    /// The same for the whole launch.
    Argument,
    /// An array that a group's lanes share.
    Local,
    Memory(Role),
}

/// What a kernel's parameter is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Item,
    ItemMut,
    Row,
    RowMut,
    Table,
    Atomics,
    /// A table that is only written. Whoever declares one promises that no two items write the same element.
    Scattered,
    Value,
}

impl Role {
    pub(crate) fn is_item(self) -> bool {
        matches!(self, Self::Item | Self::ItemMut)
    }

    pub(crate) fn is_row(self) -> bool {
        matches!(self, Self::Row | Self::RowMut)
    }

    pub(crate) fn is_written(self) -> bool {
        matches!(self, Self::ItemMut | Self::RowMut | Self::Atomics | Self::Scattered)
    }
}

#[derive(Debug)]
pub(crate) struct Parameter {
    pub(crate) role: Role,
    pub(crate) var: VarId,
    /// The arguments that the launch derives: a table's length, or a row's width and stride.
    pub(crate) extents: Vec<VarId>,
}

/// A variable, or a part of one.
#[derive(Clone, Debug)]
pub(crate) struct Place {
    pub(crate) root: VarId,
    pub(crate) steps: Vec<Step>,
    pub(crate) ty: Type,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Step {
    Field(usize),
    /// Element `index` of the `len` that follow `start`.
    Index {
        start: Option<VarId>,
        index: VarId,
        len: VarId,
    },
}

#[derive(Debug)]
pub(crate) enum Expression {
    Zero,
    Load(Place),
    Apply(&'static Operation, Vec<VarId>),
    /// Rust's `as`.
    Cast(VarId),
    /// The same bits as another type of that size.
    Reinterpret(VarId),
    /// Each field or element, in order.
    Aggregate(Vec<VarId>),
    Repeat(VarId),
}

pub(crate) type Block = Vec<Statement>;

#[derive(Debug)]
pub(crate) enum Statement {
    Let(VarId, Expression),
    Store(Place, VarId),
    /// Faults unless the condition holds, or always if there is none.
    Check(Option<VarId>, SiteId),
    CheckIndex {
        index: VarId,
        len: VarId,
        site: SiteId,
    },
    If(VarId, Block, Block),
    Labelled(LabelId, Block),
    /// A jump to `next` starts the next round.
    Loop {
        exit: LabelId,
        next: LabelId,
        rounds: Rounds,
        body: Block,
    },
    Jump(LabelId),
    Atomic {
        result: VarId,
        operation: AtomicOperation,
        place: Place,
        operands: Vec<VarId>,
    },
    Parallel(Box<Parallel>),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Rounds {
    Counted {
        counter: VarId,
        start: VarId,
        end: VarId,
    },
    /// C compilers may assume that a loop ends. So this one does, with a fault, after 2^64 rounds.
    Endless(SiteId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AtomicOperation {
    Load,
    Swap,
    Add,
    Min,
    Max,
    And,
    Or,
    Xor,
    CompareExchange,
}

/// A closure that a group's lanes call for each index below `len`.
#[derive(Debug)]
pub(crate) struct Parallel {
    pub(crate) index: VarId,
    pub(crate) len: VarId,
    pub(crate) body: Block,
    pub(crate) purpose: Purpose,
}

#[derive(Debug)]
pub(crate) enum Purpose {
    ForEach,
    /// The body stores its own element of this row or local array.
    Write(VarId),
    /// The body adds to this local array, which starts as zeros.
    Tally(VarId),
    Reduce(Reduction),
}

/// Combines the body's `value`s into `total`.
#[derive(Debug)]
pub(crate) struct Reduction {
    pub(crate) total: VarId,
    pub(crate) identity: VarId,
    pub(crate) value: VarId,
    pub(crate) commutes: bool,
    /// Computes `result` from `left` and `right`, and has no atomics.
    pub(crate) operator: Block,
    pub(crate) left: VarId,
    pub(crate) right: VarId,
    pub(crate) result: VarId,
}

/// The lanes in a group of a [`Sweep`]: 8 warps.
pub(crate) const SWEEP_LANES: usize = 256;

/// A scan of all of a launch's items in one pass, which follows the kernel's body. Each group takes one tile of them.
#[derive(Debug)]
pub(crate) struct Sweep {
    /// The items that a lane holds.
    pub(crate) rows: usize,
    pub(crate) len: VarId,
    pub(crate) identity: VarId,
    /// The parameter through which groups pass on their totals.
    pub(crate) slots: VarId,
    /// The index of a lane's first item.
    pub(crate) first: VarId,
    /// What loads an item, the operator, and what stores a result. [`crate::twin::Sweep`] has their inputs and outputs.
    pub(crate) parts: [Part; 3],
}

/// A block that is used like a function.
#[derive(Debug, Default)]
pub(crate) struct Part {
    pub(crate) inputs: Vec<VarId>,
    pub(crate) body: Block,
    pub(crate) outputs: Vec<VarId>,
}

/// A place in the user's code that can fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Site {
    pub(crate) location: &'static Location<'static>,
    pub(crate) what: &'static str,
}

impl Site {
    pub(crate) const INDEX: &str = "index out of range";
    pub(crate) const RANGE: &str = "slice range out of order, or past the end";
    pub(crate) const STEP: &str = "`step_by` with a step of 0";
    pub(crate) const ENDLESS: &str = "endless loop";

    #[track_caller]
    pub(crate) fn here(what: &'static str) -> Self {
        Self { location: Location::caller(), what }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Kernel {
    pub(crate) name: &'static str,
    /// Whether a group runs each item.
    pub(crate) has_group: bool,
    pub(crate) parameters: Vec<Parameter>,
    pub(crate) vars: Vec<Var>,
    pub(crate) sites: Vec<Site>,
    pub(crate) body: Block,
    pub(crate) sweep: Option<Sweep>,
}

impl Kernel {
    /// The number of items in the launch.
    pub(crate) const COUNT: VarId = VarId(0);
    /// This item's number.
    pub(crate) const INDEX: VarId = VarId(1);

    pub(crate) fn var(&self, id: VarId) -> &Var {
        &self.vars[id.0]
    }

    /// Whether its body uses a value that it loads from this variable.
    pub(crate) fn reads(&self, root: VarId) -> bool {
        let is_read = |statement: &Statement| match statement {
            Statement::Let(value, Expression::Load(place)) => place.root == root && self.var(*value).uses > 0,
            Statement::Atomic { place, .. } => place.root == root,
            _ => false,
        };
        count(&self.body, is_read) > 0
    }

    /// The bytes of all variables whose storage passes the test.
    pub(crate) fn bytes_in(&self, test: impl Fn(&Storage) -> bool) -> usize {
        self.vars.iter().filter(|var| test(&var.storage)).fold(0, |sum, var| sum.saturating_add(var.ty.size()))
    }

    /// The bytes of an item's own arrays and structs. Scalars live in registers.
    pub(crate) fn private_bytes(&self) -> usize {
        let is_private = |var: &&Var| matches!(var.storage, Storage::Fixed | Storage::Mutable);
        let aggregates = self.vars.iter().filter(is_private).filter(|var| var.ty.scalar().is_none());
        aggregates.fold(0, |sum, var| sum.saturating_add(var.ty.size()))
    }
}

/// Calls `visit` for each statement, those in nested blocks too.
pub(crate) fn walk<'a>(block: &'a [Statement], visit: &mut impl FnMut(&'a Statement)) {
    for statement in block {
        visit(statement);
        match statement {
            Statement::If(_, then, otherwise) => [then, otherwise].into_iter().for_each(|block| walk(block, visit)),
            Statement::Labelled(_, body) | Statement::Loop { body, .. } => walk(body, visit),
            Statement::Parallel(parallel) => {
                walk(&parallel.body, visit);
                if let Purpose::Reduce(reduction) = &parallel.purpose {
                    walk(&reduction.operator, visit);
                }
            }
            _ => {}
        }
    }
}

/// How many statements, at any depth, pass the test.
pub(crate) fn count(block: &[Statement], test: impl Fn(&Statement) -> bool) -> usize {
    let mut count = 0;
    walk(block, &mut |statement| count += usize::from(test(statement)));
    count
}

impl Statement {
    pub(crate) fn can_fault(&self) -> bool {
        matches!(self, Self::Check(..) | Self::CheckIndex { .. } | Self::Loop { rounds: Rounds::Endless(_), .. })
    }

    pub(crate) fn is_loop(&self) -> bool {
        matches!(self, Self::Loop { .. } | Self::Parallel(_))
    }

    pub(crate) fn is_atomic(&self) -> bool {
        matches!(self, Self::Atomic { .. })
    }
}
