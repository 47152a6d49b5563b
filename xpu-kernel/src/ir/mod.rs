//! A kernel as a typed program that knows no target.
//!
//! The program is a tree of [statements](Statement) over scalar variables and untyped [memories](Memory). Structs, enums,
//! references and calls do not exist here: the recorder has taken them apart. It starts as the work of one item, and the
//! passes lower it to the work of one lane. [`check()`] verifies these invariants, on which passes and targets rely:
//!
//! - A *fixed* variable is set once, in a block that encloses each use. Only such variables and constants are operands.
//! - A *mutable* variable starts as 0. It is written by a [`Statement::Set`], and read by an [`Expression::Copy`].
//! - Operands have the types that their operation needs, and a jump only leaves a block that encloses it.
//! - An access is one that its memory [permits](Memory::permits) at that place.
//!
//! The recorder also sees to it that a [`Statement::Check`] precedes each access that could leave its bounds, and each
//! division that could be by zero. A pass may remove a check only where it cannot fail.

mod build;
mod check;
mod evaluate;
mod matrix;
mod memory;
mod operation;
mod pressure;
mod scalar;
mod statement;

use std::{panic::Location, sync::Arc};

pub(crate) use check::check;
pub(crate) use evaluate::{evaluate, fold};
pub(crate) use matrix::{Left, Matrix, Panel, Producer, TensorMap};
pub(crate) use memory::{Access, Address, Base, Element, Memory, MemoryId, Role, Space};
pub(crate) use operation::{AtomicOperation, Math, Operation};
pub(crate) use pressure::live_words;
pub use scalar::Scalar;
pub(crate) use statement::*;

/// Users' views have up to six. A copy may need one more, for the words of an element.
pub(crate) const MAX_AXES: usize = 7;

/// A place in the Rust source.
pub(crate) type Origin = &'static Location<'static>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Var(pub(crate) usize);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Variable {
    /// Empty for a temporary.
    pub(crate) name: &'static str,
    pub(crate) ty: Scalar,
    pub(crate) is_mutable: bool,
    pub(crate) origin: Option<Origin>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Operand {
    Var(Var),
    /// The unused high bits are 0.
    Constant(Scalar, u64),
    /// A `u32` that stands for this memory, in a reference that is kept in a variable. 0 stands for none.
    Tag(MemoryId),
}

impl Operand {
    pub(crate) const FALSE: Self = Self::Constant(Scalar::Bool, 0);
    pub(crate) const TRUE: Self = Self::Constant(Scalar::Bool, 1);

    pub(crate) fn constant(ty: Scalar, bits: u64) -> Self {
        Self::Constant(ty, ty.truncate(bits))
    }

    pub(crate) fn u32(number: usize) -> Self {
        Self::constant(Scalar::U32, number as u64)
    }

    pub(crate) fn u64(number: usize) -> Self {
        Self::Constant(Scalar::U64, number as u64)
    }

    /// Its bits, if they are known before the launch.
    pub(crate) fn bits(self) -> Option<u64> {
        match self {
            Self::Var(_) => None,
            Self::Constant(_, bits) => Some(bits),
            Self::Tag(memory) => Some(memory.0 as u64 + 1),
        }
    }

    pub(crate) fn var(self) -> Option<Var> {
        if let Self::Var(var) = self { Some(var) } else { None }
    }
}

/// The words at the start of a kernel's arguments, each a `u64`. Those of its parameters follow.
#[derive(Clone, Copy)]
pub(crate) enum Head {
    /// The first item of this launch, which may be one of several.
    First,
    Count,
    /// The lanes of a group, or the items of a lane, or the work-groups of a kernel whose [`Producer`] persists. In a kernel for
    /// lanes it is the tag of this launch's [carries](Program::carry_words).
    Share,
    /// The code of the kernel's first fault site.
    Code,
    /// Only a launch with a shape has this. It is the logarithm of the lanes that share a row of items, and the shape follows.
    Across,
}

impl Head {
    pub(crate) const BYTES: usize = 32;
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Parameter {
    pub(crate) name: &'static str,
    /// A value has none.
    pub(crate) memory: Option<(MemoryId, Role)>,
    /// The bytes in an element, or in the value.
    pub(crate) size: usize,
    pub(crate) alignment: usize,
    /// The number of its axes. It is 0 for the items of a launch with no shape.
    pub(crate) rank: usize,
    /// The rows and the columns that an item has of a view in tiles.
    pub(crate) tile: [usize; 2],
    /// Where the arguments have its value, or else its [extents](Role::extents).
    pub(crate) offset: usize,
}

/// Makes a message from the 32-bit words of its values.
pub(crate) type Formatter = Arc<dyn Fn(&[u32]) -> String + Send + Sync>;

/// A place in the user's code that can fault.
#[derive(Clone)]
pub(crate) struct Site {
    pub(crate) origin: Origin,
    pub(crate) text: &'static str,
    /// The name of its values' type, and what formats them. Without that, the text is the message.
    pub(crate) values: Option<(&'static str, Formatter)>,
}

impl Site {
    /// The most words of values that a fault can carry, beside its code and its item's number.
    pub(crate) const MAX_WORDS: usize = 13;

    /// What tells it from other sites.
    pub(crate) fn key(&self) -> (Origin, &'static str, Option<&'static str>) {
        (self.origin, self.text, self.values.as_ref().map(|(name, _)| *name))
    }
}

/// Who runs the body.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Form {
    /// One thread for each item.
    #[default]
    Items,
    /// A group for each item, whose lanes share out each [`Parallel`].
    Groups,
    /// Each of so many lanes for each item. They order their own accesses, so only `unsafe` code can ask for this.
    Lanes(usize),
}

#[derive(Clone)]
pub(crate) struct Program {
    pub(crate) name: &'static str,
    pub(crate) form: Form,
    /// If the launch has a shape, the item's place along each axis. These `u64`s are set with its [number](Self::ITEM).
    pub(crate) coordinates: Vec<Var>,
    /// The lanes of each group, if the kernel has asked for a number.
    pub(crate) lanes: Option<usize>,
    /// How many such groups are meant to share a compute unit, if a pass has planned their local memory for that.
    pub(crate) residents: Option<usize>,
    pub(crate) producer: Option<Producer>,
    /// The lanes that its sub-groups must have, if it is written for lanes and they exchange values.
    pub(crate) sub_group: Option<usize>,
    /// If its work-groups wait for each other, the `u32`s that each passes on through its first parameter.
    pub(crate) carry_words: Option<usize>,
    /// In a kernel for lanes, whether one of the operators that it was given has a loop.
    pub(crate) has_looping_operator: bool,
    pub(crate) parameters: Vec<Parameter>,
    pub(crate) variables: Vec<Variable>,
    pub(crate) memories: Vec<Memory>,
    pub(crate) sites: Vec<Site>,
    pub(crate) maps: Vec<TensorMap>,
    /// Where faults go, once they have been lowered: core's latches and mailboxes.
    pub(crate) reports: Option<[MemoryId; 2]>,
    /// The [methods that build](build) append to this.
    pub(crate) body: Block,
    /// The origin of what is built next.
    pub(crate) here: Option<Origin>,
    labels: usize,
}

impl Program {
    /// The item's number, a `u64`. It is set by whatever runs the body.
    pub(crate) const ITEM: Var = Var(0);

    pub(crate) fn new(name: &'static str) -> Self {
        Self {
            name,
            form: Form::Items,
            coordinates: Vec::new(),
            lanes: None,
            residents: None,
            producer: None,
            sub_group: None,
            carry_words: None,
            has_looping_operator: false,
            parameters: Vec::new(),
            variables: vec![Variable { name: "item", ty: Scalar::U64, is_mutable: false, origin: None }],
            memories: vec![Memory::new("arguments", Space::Arguments, Head::BYTES, 8)],
            sites: Vec::new(),
            maps: Vec::new(),
            reports: None,
            body: Block::new(),
            here: None,
            labels: 0,
        }
    }

    pub(crate) fn variable(&self, var: Var) -> &Variable {
        &self.variables[var.0]
    }

    pub(crate) fn memory(&self, memory: MemoryId) -> &Memory {
        &self.memories[memory.0]
    }

    /// The space of an address, if its memory is known.
    pub(crate) fn space(&self, address: &Address) -> Option<&Space> {
        address.memory().map(|memory| &self.memory(memory).space)
    }

    pub(crate) fn type_of(&self, operand: Operand) -> Scalar {
        match operand {
            Operand::Var(var) => self.variable(var).ty,
            Operand::Constant(ty, _) => ty,
            Operand::Tag(_) => Scalar::U32,
        }
    }

    /// The memories that its statements use, in order.
    pub(crate) fn used_memories(&self) -> Vec<MemoryId> {
        let mut is_used = vec![false; self.memories.len()];
        walk(&self.body, &mut |statement| {
            statement.memories().for_each(|memory| is_used[memory.0] = true);
        });
        (0..is_used.len()).filter(|&number| is_used[number]).map(MemoryId).collect()
    }

    /// The bytes of the memories that it uses, whose space passes the test.
    pub(crate) fn bytes_in(&self, test: impl Fn(&Space) -> bool) -> usize {
        let memories = self.used_memories().into_iter().map(|id| self.memory(id));
        memories.filter(|memory| test(&memory.space)).fold(0, |sum, memory| sum.saturating_add(memory.size))
    }

    /// Whether any statement sets or reads a value of this type.
    pub(crate) fn uses(&self, ty: Scalar) -> bool {
        any(&self.body, |statement| {
            let mut is_used = statement.results().iter().any(|&var| self.variable(var).ty == ty);
            statement.operands(&mut |operand| is_used |= self.type_of(operand) == ty);
            is_used
        })
    }
}
