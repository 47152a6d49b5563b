//! The recorder, which turns one run of a kernel's symbolic form into a program. The safety of every launch rests on it.
//!
//! A symbolic form is the user's function with a handle in place of each value, and calls the recorder once for each step. Macros
//! must reach those handles, so any safe code can, in any order and with handles that it has kept from elsewhere. Users'
//! traits, operators and closures run between the steps. The recorder therefore trusts neither the macros nor Rust's
//! types. A handle is only a number. Each step looks its handles up, checks their types and scopes, and adds statements
//! that keep the invariants of [`crate::ir`]. The first refusal ends the recording, and nothing is built.
//!
//! A handle stands for a [`Datum`]. Calls, structs and most references exist only as those, and leave no trace in the
//! program. Each mutable variable gets a private memory, which a later pass turns into registers.

mod arithmetic;
mod flow;
mod group;
mod lanes;
mod parameters;
mod patterns;
mod places;
mod shapes;
mod tiles;
mod types;
mod values;

use std::{
    any::Any,
    cell::RefCell,
    collections::HashMap,
    panic::Location,
    rc::Rc,
    sync::atomic::{AtomicU64, Ordering},
};

pub(crate) use parameters::Log;
pub use patterns::{Literal, Mode, Pattern};
pub(crate) use shapes::{Stride, SubGroup, Variant};
pub use types::Type;
use xpu_core::{Error, ErrorKind, Result};

use crate::ir::{Address, Block, Head, MemoryId, Operand, Origin, Program, Scalar, Site};

/// Calls are inlined, so a few functions that each call the next twice can ask for any number of steps.
const MAX_STEPS: usize = 2_000_000;
/// C compilers stop at 256 nested brackets.
const MAX_DEPTH: usize = 200;
/// CPU drivers keep an item's arrays on a thread's stack, and do not check for its end.
pub(crate) const MAX_PRIVATE_BYTES: usize = 32 << 10;

/// The number of a `Datum`, and that of its recording. The default is the value of an expression that does not return.
#[derive(Clone, Copy, Debug, Default)]
pub struct Id(usize, u64);

impl Id {
    pub(crate) const UNIT: Self = Self(1, 0);
}

/// What a handle stands for.
#[derive(Clone)]
enum Datum {
    Scalar(Operand),
    /// A struct, a tuple or an enum, with the value of each field.
    Parts(Type, Vec<Datum>),
    Reference(Box<Datum>),
    /// Something in memory. The value of an array is a frozen one.
    Place(Place),
    /// A `[T]`.
    Slice(Slice),
    /// What only the symbolic forms know, such as an iterator.
    Opaque(Rc<dyn Any>),
}

#[derive(Clone)]
struct Place {
    ty: Type,
    address: Address,
    /// Nothing writes to it while its handle lives, so reading an array there needs no copy.
    is_frozen: bool,
}

#[derive(Clone)]
struct Slice {
    first: Place,
    /// A `u64`.
    len: Operand,
}

/// A block that is still being recorded.
struct Scope {
    /// The handles that are made in it mean nothing outside.
    id: usize,
    kind: flow::Kind,
    /// The statements of the block around it.
    outer: Block,
}

pub(crate) struct Recorder {
    number: u64,
    program: Program,
    /// The number of items in the launch.
    count: Operand,
    variant: Variant,
    /// The caller's arguments so far that are memory.
    memories: usize,
    /// The tiles that are stored when the item ends, each with its view.
    outputs: Vec<(Place, shapes::View)>,
    /// Each with the id of its scope.
    data: Vec<(Datum, usize)>,
    /// From the outermost, which is always there.
    open: Vec<Scope>,
    /// No run comes here, since a jump or a fault has come before. Steps that make values then do nothing.
    is_unreachable: bool,
    constants: HashMap<Vec<u8>, MemoryId>,
    log: Option<Log>,
    /// Numbers scopes.
    serial: usize,
    steps: usize,
    calls: usize,
    refusal: Option<Error>,
}

thread_local! {
    static CURRENT: RefCell<Option<Recorder>> = const { RefCell::new(None) };
}

/// Runs a kernel's symbolic form, and gives what it recorded, with its log if it prints.
pub(crate) fn record(name: &'static str, variant: Variant, symbolic: impl FnOnce()) -> Result<(Program, Option<Log>)> {
    /// A symbolic form may itself launch a kernel, or panic.
    struct Restore(Option<Recorder>);
    impl Drop for Restore {
        fn drop(&mut self) {
            drop(CURRENT.replace(self.0.take()));
        }
    }
    let _outer = Restore(CURRENT.replace(Some(Recorder::new(name, variant))));
    symbolic();
    step(Recorder::store_outputs);
    let recorder = CURRENT.take().ok_or_else(|| misuse("the recording has gone"))?;
    recorder.refusal.map_or(Ok(()), Err)?;
    require(recorder.open.len() == 1, "a block was left open")?;
    Ok((recorder.program, recorder.log))
}

/// Takes a step that opens or closes a block. After a refusal, or with no recording, it gives the default.
#[track_caller]
pub(crate) fn control<R: Default>(step: impl FnOnce(&mut Recorder) -> Result<R>) -> R {
    let origin = Location::caller();
    CURRENT.with_borrow_mut(|current| {
        let Some(recorder) = current.as_mut().filter(|recorder| recorder.refusal.is_none()) else {
            return R::default();
        };
        (recorder.steps, recorder.program.here) = (recorder.steps + 1, Some(origin));
        let outcome = match recorder.steps.max(recorder.program.variables.len()) {
            ..MAX_STEPS => step(recorder),
            _ => Err(unsupported(format!("it takes over {MAX_STEPS} steps with its calls inlined"))),
        };
        outcome.map_err(|error| recorder.refusal = Some(error.context(origin))).unwrap_or_default()
    })
}

/// Takes any other step. Where no run comes, that too gives the default.
#[track_caller]
pub(crate) fn step<R: Default>(step: impl FnOnce(&mut Recorder) -> Result<R>) -> R {
    control(|recorder| if recorder.is_unreachable { Ok(R::default()) } else { step(recorder) })
}

/// The refusal of a step that the macros never take.
fn misuse(what: &str) -> Error {
    Error::new(ErrorKind::InvalidInput, format!("it breaks a rule of kernels: {what}"))
}

fn require(holds: bool, otherwise: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(misuse(otherwise)) }
}

fn unsupported(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unsupported, message.into())
}

fn storable(ty: &Type) -> Result<()> {
    ty.obstacle().map_or(Ok(()), |obstacle| Err(unsupported(obstacle)))
}

impl Datum {
    fn unit() -> Self {
        Self::Parts(Type::tuple([]), Vec::new())
    }

    fn reference(self) -> Self {
        Self::Reference(Box::new(self))
    }
}

impl Recorder {
    fn new(name: &'static str, variant: Variant) -> Self {
        static RECORDINGS: AtomicU64 = AtomicU64::new(1);
        let mut program = Program::new(name);
        if variant.rank > 0 {
            program.coordinates = (0..variant.rank).map(|_| program.new_var(Scalar::U64)).collect();
            program.memories[MemoryId::ARGUMENTS.0].size += 8 * (1 + variant.rank);
        }
        Self {
            number: RECORDINGS.fetch_add(1, Ordering::Relaxed),
            count: program.head(Head::Count),
            program,
            variant,
            memories: 0,
            outputs: Vec::new(),
            data: vec![(Datum::unit(), usize::MAX), (Datum::unit(), 0)],
            open: vec![Scope { id: 0, kind: flow::Kind::Body, outer: Block::new() }],
            is_unreachable: false,
            constants: HashMap::new(),
            log: None,
            serial: 0,
            steps: 0,
            calls: 0,
            refusal: None,
        }
    }

    fn here(&self) -> Origin {
        self.program.here.unwrap_or(Location::caller())
    }

    fn scope(&mut self) -> &mut Scope {
        let innermost = self.open.len() - 1;
        &mut self.open[innermost]
    }

    fn site(&mut self, site: Site) -> usize {
        let sites = &mut self.program.sites;
        sites.iter().position(|known| known.key() == site.key()).unwrap_or_else(|| {
            sites.push(site);
            sites.len() - 1
        })
    }

    fn handle(&mut self, datum: Datum) -> Id {
        let scope = self.scope().id;
        self.data.push((datum, scope));
        Id(self.data.len() - 1, self.number)
    }

    fn scalar_handle(&mut self, operand: Operand) -> Id {
        self.handle(Datum::Scalar(operand))
    }

    fn datum(&self, id: Id) -> Result<Datum> {
        require(id.0 < 2 || id.1 == self.number, "a value is used outside its kernel")?;
        let found = self.data.get(id.0).filter(|(_, scope)| self.open.iter().any(|open| open.id == *scope));
        found.map(|(datum, _)| datum.clone()).ok_or_else(|| misuse("a value is used outside its block"))
    }

    /// A handle of something that only the symbolic forms understand.
    pub(crate) fn keep(&mut self, opaque: Rc<dyn Any>) -> Id {
        self.handle(Datum::Opaque(opaque))
    }

    pub(crate) fn kept<T: Any>(&self, id: Id) -> Result<Rc<T>> {
        let Datum::Opaque(opaque) = self.datum(id)? else { return Err(misuse("a value has the wrong type")) };
        opaque.downcast().map_err(|_| misuse("a value has the wrong type"))
    }
}
