//! From a call of `launch` to a command on a queue.
//!
//! A kernel is recorded and built once for each engine and set of types. Each launch then compares its arguments with
//! the parameters that were recorded, and derives every length, width and stride from the borrowed memory itself. So
//! the bounds that the kernel checks against are true, whatever the caller's types claim.

#![allow(missing_docs, missing_debug_implementations, reason = "only the macros use these")]

mod binding;
mod device;
mod host;

use std::{
    any::TypeId,
    collections::BTreeMap,
    sync::{Arc, PoisonError, RwLock},
};

pub use binding::Binding;
use smallvec::SmallVec;
use xpu_core::{Arg, BackendId, Device, Engine, Error, ErrorKind, KernelArg, NdRange, Queue, Result};

use crate::{
    host::Chunk,
    ir::{self, Role, Site},
    print::{Shape, Style, print},
    record::record,
};

/// A kernel with its types and constants filled in.
pub struct Definition {
    key: TypeId,
    name: &'static str,
    twin: fn(),
    run: fn(Chunk<'_>),
}

/// What a launch must know of a recorded parameter.
struct Parameter {
    name: &'static str,
    role: Role,
    size: usize,
    alignment: usize,
    is_only_written: bool,
}

struct Built {
    kernel: xpu_core::Kernel,
    parameters: Vec<Parameter>,
    /// The code of its first fault site, if it has any.
    code: Option<u32>,
    /// `None` on the host.
    geometry: Option<device::Geometry>,
}

#[derive(Default)]
struct Cache(RwLock<BTreeMap<TypeId, Arc<Built>>>);

fn describe(kernel: &str, Site { location, what }: Site) -> String {
    format!("kernel `{kernel}` faulted at {}:{}: {what}", location.file(), location.line())
}

/// A kernel's host form.
pub(crate) type Run = Arc<dyn Fn(Chunk<'_>) + Send + Sync>;

/// What it takes to build a kernel. `key` is of a type that no other kernel, and no other instance of this one, has.
struct Forms<'a> {
    key: TypeId,
    name: &'static str,
    twin: &'a dyn Fn(),
    run: &'a dyn Fn() -> Run,
}

impl Definition {
    #[inline]
    pub fn new<Key: 'static>(_: Key, name: &'static str, twin: fn(), run: fn(Chunk<'_>)) -> Self {
        Self { key: TypeId::of::<Key>(), name, twin, run }
    }

    pub fn opencl_c(&self, device: &Device) -> Result<String> {
        let kernel = record(self.name, self.twin).map_err(|error| named(self.name, error))?;
        Ok(print(&kernel, Style::available(device)[0]).text)
    }

    /// `count` is given only for a kernel that has no items or rows to give it.
    pub fn launch(&self, queue: &Queue, count: Option<usize>, bindings: &mut [Binding<'_>]) -> Result<()> {
        let Self { key, name, twin, run } = *self;
        Forms { key, name, twin: &twin, run: &|| Arc::new(run) }.launch(queue, count, bindings)
    }
}

/// Launches a kernel whose forms are closures. The host form's type is its key, so that must decide the code of both.
pub fn launch_forms<Host: Fn(Chunk<'_>) + Copy + Send + Sync + 'static>(
    name: &'static str,
    twin: impl Fn(),
    host: Host,
    queue: &Queue,
    count: usize,
    bindings: &mut [Binding<'_>],
) -> Result<()> {
    Forms { key: TypeId::of::<Host>(), name, twin: &twin, run: &|| Arc::new(host) }.launch(queue, Some(count), bindings)
}

fn named(kernel: &str, error: Error) -> Error {
    error.context(format_args!("kernel `{kernel}`"))
}

impl Forms<'_> {
    #[inline]
    fn built(&self, engine: &Engine) -> Result<Arc<Built>> {
        let cache = &engine.attachment::<Cache>().0;
        if let Some(built) = cache.read().unwrap_or_else(PoisonError::into_inner).get(&self.key) {
            return Ok(built.clone());
        }
        // Two threads may both get here. The program cache makes them share one build.
        let built = Arc::new(self.build(engine).map_err(|error| named(self.name, error))?);
        Ok(cache.write().unwrap_or_else(PoisonError::into_inner).entry(self.key).or_insert(built).clone())
    }

    #[cold]
    fn build(&self, engine: &Engine) -> Result<Built> {
        let recorded = record(self.name, self.twin)?;
        let parameter = |ir::Parameter { role, var, .. }: &ir::Parameter| {
            let (is_only_written, var) = (role.is_written() && !recorded.reads(*var), recorded.var(*var));
            Parameter {
                name: var.name,
                role: *role,
                size: var.ty.size(),
                alignment: var.ty.alignment(),
                is_only_written,
            }
        };
        let parameters = recorded.parameters.iter().map(parameter).collect();
        let messages: Vec<_> = recorded.sites.iter().map(|site| describe(self.name, *site)).collect();
        let code = (!messages.is_empty()).then(|| xpu_core::register_faults(messages));
        let (kernel, geometry) = match engine.device().backend() {
            BackendId::HOST => (host::build(engine, &recorded, (self.run)())?, None),
            _ => device::build(engine, &recorded).map(|(kernel, geometry)| (kernel, Some(geometry)))?,
        };
        Ok(Built { kernel, parameters, code, geometry })
    }

    fn launch(&self, queue: &Queue, count: Option<usize>, bindings: &mut [Binding<'_>]) -> Result<()> {
        let built = self.built(queue.engine())?;
        let count = binding::check(&built.parameters, bindings, count).map_err(|error| named(self.name, error))?;
        let mut words = SmallVec::<[u64; 64]>::new();
        words.extend_from_slice(&[0; Shape::LEN]);
        for (binding, parameter) in bindings.iter_mut().zip(&built.parameters) {
            binding.add_extents(&mut words);
            if parameter.is_only_written {
                binding.arg.set_only_written();
            }
        }
        let division = built.geometry.as_ref().map(|geometry| geometry.divide(count, bindings));
        let mut first = 0;
        loop {
            let (items, share, range) = match &division {
                Some(division) => division.next(count - first),
                None => (count, 0, NdRange::from(count.min(1))),
            };
            let head = Shape { first, count, share, code: built.code.unwrap_or(0) }.words();
            words[..head.len()].copy_from_slice(&head);
            // Collecting would move the whole array, which takes as long as the rest of this function.
            let mut args = SmallVec::<[Arg<'_>; 29]>::new();
            bindings.iter_mut().for_each(|binding| args.push(binding.arg.as_arg()));
            args.push(Arg::bytes(bytemuck::cast_slice(&words)));
            // SAFETY: the recorder lets a kernel touch only its own elements and rows, and checked or atomic elements of
            // tables. The bindings have the recorded roles, sizes and alignments, `words` has their true extents, and the
            // range is the one that the printed code expects. The host form is safe Rust.
            unsafe { built.kernel.launch_generated(queue, range, &args, built.code.is_some()) }?;
            first += items;
            if first >= count {
                return Ok(());
            }
        }
    }
}

fn unsupported(message: String) -> Error {
    Error::new(ErrorKind::Unsupported, message)
}
