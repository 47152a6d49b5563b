//! The recorder, on which the safety of every launch rests.
//!
//! A kernel's twin calls it once for each step of the kernel, through the typed handles of [`crate::twin`]. Macros
//! must reach those handles, so any safe code can, in any order and with handles that it has kept from elsewhere. The
//! recorder therefore trusts neither the macros nor Rust's types. A handle is only a number. Each call looks its handles
//! up, checks their types and scopes, and adds statements that keep the invariants of [`crate::ir`]. The first refusal
//! ends the recording, and nothing is built.

mod arithmetic;
mod atomics;
mod flow;
mod group;
mod places;
mod sweep;

use std::{
    cell::RefCell,
    sync::atomic::{AtomicU64, Ordering},
};

pub(crate) use flow::Sequence;
pub(crate) use group::Fold;
use xpu_core::{Error, ErrorKind, Result};

use crate::ir::{Block, Expression, Kernel, Place, Role, Site, SiteId, Statement, Storage, Type, Var, VarId};

/// Calls are inlined, so a few functions that each call the next twice can ask for any number of steps.
const MAX_STEPS: usize = 200_000;
/// C compilers stop at 256 nested brackets.
const MAX_DEPTH: usize = 100;
/// CPU drivers keep an item's arrays on a thread's stack, and do not check for its end.
const MAX_PRIVATE_BYTES: usize = 32 << 10;
/// What every OpenCL 1.2 device has.
const MAX_LOCAL_BYTES: usize = 32 << 10;
/// A CPU driver copies arguments to a stack too. NVIDIA takes no more than this, and some devices only 1 KiB.
const MAX_ARGUMENT_BYTES: usize = 4 << 10;
const MAX_CONSTANT_BYTES: usize = 64 << 10;

/// The number of an [`Entry`], and that of its recording. The default stands for `()`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Id(usize, u64);

/// What a handle stands for.
#[derive(Clone, Debug)]
enum Entry {
    Unit,
    /// The value of an expression that does not return.
    Never(Type),
    Place(Place),
    Slice(Slice),
    /// A local array that its closure may add to.
    Tally(Slice),
}

/// The `len` elements after `start` in an array, or in a parameter's memory.
#[derive(Clone, Debug)]
struct Slice {
    base: Place,
    element: Type,
    start: Option<VarId>,
    len: VarId,
}

/// A block that is still being recorded.
struct Scope {
    id: usize,
    kind: flow::Kind,
    /// Variables from this one on were made inside it.
    first_var: VarId,
    body: Block,
}

pub(crate) struct Recorder {
    number: u64,
    kernel: Kernel,
    /// Each with the scope outside which it means nothing.
    entries: Vec<(Entry, usize)>,
    /// From the outermost, which is always there.
    open: Vec<Scope>,
    /// Numbers scopes and labels.
    serial: usize,
    steps: usize,
    calls: usize,
    refusal: Option<Error>,
}

thread_local! {
    static CURRENT: RefCell<Option<Recorder>> = const { RefCell::new(None) };
}

/// Runs a kernel's twin, and gives what it recorded.
pub(crate) fn record(name: &'static str, twin: impl FnOnce()) -> Result<Kernel> {
    /// A twin may itself launch a kernel, or panic.
    struct Restore(Option<Recorder>);
    impl Drop for Restore {
        fn drop(&mut self) {
            CURRENT.set(self.0.take());
        }
    }
    let _outer = Restore(CURRENT.replace(Some(Recorder::new(name)?)));
    twin();
    CURRENT.take().ok_or_else(|| misuse("the recording has gone"))?.finish()
}

/// Takes one step of this thread's recording. After a refusal, or with no recording, it gives the default.
pub(crate) fn step<R: Default>(step: impl FnOnce(&mut Recorder) -> Result<R>) -> R {
    CURRENT.with_borrow_mut(|current| {
        let Some(recorder) = current.as_mut().filter(|recorder| recorder.refusal.is_none()) else {
            return R::default();
        };
        recorder.steps += 1;
        let outcome = match recorder.steps {
            ..MAX_STEPS => step(recorder),
            _ => Err(too_large(format!("it takes over {MAX_STEPS} steps with its calls inlined"))),
        };
        outcome.map_err(|error| recorder.refusal = Some(error)).unwrap_or_default()
    })
}

/// The refusal of a step that the macros never take.
fn misuse(what: &str) -> Error {
    Error::new(ErrorKind::InvalidInput, format!("it breaks a rule of kernels: {what}"))
}

fn require(holds: bool, otherwise: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(misuse(otherwise)) }
}

fn too_large(message: String) -> Error {
    Error::new(ErrorKind::Unsupported, message)
}

impl Recorder {
    fn new(name: &'static str) -> Result<Self> {
        static RECORDINGS: AtomicU64 = AtomicU64::new(0);
        let mut recorder = Self {
            number: RECORDINGS.fetch_add(1, Ordering::Relaxed),
            kernel: Kernel { name, ..Kernel::default() },
            entries: vec![(Entry::Unit, 0)],
            open: vec![Scope { id: 0, kind: flow::Kind::Body, first_var: VarId(0), body: Block::new() }],
            serial: 0,
            steps: 0,
            calls: 0,
            refusal: None,
        };
        recorder.new_var("count", Type::USIZE, Storage::Argument)?;
        recorder.new_var("item", Type::USIZE, Storage::Fixed)?;
        Ok(recorder)
    }

    fn finish(mut self) -> Result<Kernel> {
        self.refusal.take().map_or(Ok(()), Err)?;
        require(self.open.len() == 1, "a block was left open")?;
        self.kernel.body = std::mem::take(&mut self.open[0].body);
        let kernel = self.kernel;
        let scatters = kernel.parameters.iter().any(|parameter| parameter.role == Role::Scattered);
        require(!(scatters && kernel.has_group && kernel.sweep.is_none()), "a group scatters")?;
        for (what, bytes, most) in [
            ("arrays and structs, with their copies,", kernel.private_bytes(), MAX_PRIVATE_BYTES),
            ("group's arrays", kernel.bytes_in(|storage| *storage == Storage::Local), MAX_LOCAL_BYTES),
            ("arguments", kernel.bytes_in(|storage| *storage == Storage::Argument), MAX_ARGUMENT_BYTES),
            ("constants", kernel.bytes_in(|storage| matches!(storage, Storage::Constant(_))), MAX_CONSTANT_BYTES),
        ] {
            if bytes > most {
                return Err(too_large(format!(
                    "its {what} take {bytes} bytes, and the limit is {most}; pass a vector"
                )));
            }
        }
        Ok(kernel)
    }

    fn new_var(&mut self, name: &'static str, ty: Type, storage: Storage) -> Result<VarId> {
        ty.obstacle().map_or(Ok(()), |obstacle| Err(Error::new(ErrorKind::Unsupported, obstacle)))?;
        self.kernel.vars.push(Var { name, ty, storage, uses: 0, touches: 0 });
        Ok(VarId(self.kernel.vars.len() - 1))
    }

    fn scope(&mut self) -> &mut Scope {
        let innermost = self.open.len() - 1;
        &mut self.open[innermost]
    }

    fn push(&mut self, statement: Statement) {
        self.scope().body.push(statement);
    }

    /// Notes that a statement reads the variable.
    fn used(&mut self, var: VarId) -> VarId {
        self.kernel.vars[var.0].uses += 1;
        var
    }

    /// Sets a new temporary.
    fn compute(&mut self, ty: Type, expression: Expression) -> Result<VarId> {
        let var = self.new_var("", ty, Storage::Fixed)?;
        self.push(Statement::Let(var, expression));
        Ok(var)
    }

    fn site(&mut self, site: Site) -> SiteId {
        let sites = &mut self.kernel.sites;
        SiteId(sites.iter().position(|known| *known == site).unwrap_or_else(|| {
            sites.push(site);
            sites.len() - 1
        }))
    }

    fn handle(&mut self, entry: Entry) -> Id {
        let scope = self.scope().id;
        self.entries.push((entry, scope));
        Id(self.entries.len() - 1, self.number)
    }

    fn whole(&self, root: VarId) -> Place {
        Place { root, steps: Vec::new(), ty: self.kernel.var(root).ty.clone() }
    }

    fn handle_of(&mut self, var: VarId) -> Id {
        self.handle(Entry::Place(self.whole(var)))
    }

    fn entry(&self, id: Id) -> Result<Entry> {
        require(id.0 == 0 || id.1 == self.number, "a value is used outside its kernel")?;
        let found = self.entries.get(id.0).filter(|(_, scope)| self.open.iter().any(|open| open.id == *scope));
        found.map(|(entry, _)| entry.clone()).ok_or_else(|| misuse("a value is used outside its block"))
    }
}
