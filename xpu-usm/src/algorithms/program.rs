//! Kernels that are built on first use, and kept with their engine.
//!
//! Each algorithm and type has a program of its own, since compilers are slow. A program is described by a function
//! that captures nothing, so that function's type and the strategy are the key of all that it can differ in.

use std::{
    any::TypeId,
    collections::HashMap,
    hash::Hash,
    sync::{Arc, PoisonError, RwLock},
};

use bytemuck::Pod;
use xpu_core::{
    Arg, Error, ErrorKind, Extensions, Kernel, KernelArgs, NdRange, Queue, Result, Source, host::HostFunction,
};
use xpu_kernel::Numeric;

use super::{
    Strategy,
    number::{Class, Classified},
    plan::{Carries, Plan, RUNS, compute_units},
};
use crate::{UsmSlice, UsmSliceMut};

/// What an engine has built, by key.
struct Built<K, V>(RwLock<HashMap<K, V>>);

impl<K, V> Default for Built<K, V> {
    fn default() -> Self {
        Self(RwLock::default())
    }
}

fn build_once<K, V>(queue: &Queue, key: K, build: impl FnOnce() -> Result<V>) -> Result<V>
where
    K: Eq + Hash + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
{
    let Built::<K, V>(built) = queue.engine().attachment();
    if let Some(found) = built.read().unwrap_or_else(PoisonError::into_inner).get(&key) {
        return Ok(found.clone());
    }
    let new = build()?;
    Ok(built.write().unwrap_or_else(PoisonError::into_inner).entry(key).or_insert(new).clone())
}

/// Enqueues a Rust function on a queue of the host backend.
pub(super) fn run_on_host<Marker, F: HostFunction<Marker>>(
    queue: &Queue,
    name: &str,
    function: F,
    args: impl KernelArgs,
) -> Result<()> {
    let build = || queue.engine().build(Source::new().host_kernel(name, function))?.kernel(name);
    let kernel = build_once(queue, TypeId::of::<F>(), build)?;
    // SAFETY: host kernels are safe Rust, and core checks the arguments against their parameters.
    unsafe { kernel.launch(queue, 1, args) }
}

/// Files of `cl/` with their defines. `cl/prelude.cl` says what those mean.
pub(super) struct Recipe {
    pub(super) plan: &'static Plan,
    text: String,
    group: usize,
    defines: Vec<(&'static str, usize)>,
    max_registers: Option<usize>,
    needs_f64: bool,
}

impl Recipe {
    fn new(queue: &Queue, plan: &'static Plan) -> Self {
        let text = [include_str!("cl/prelude.cl"), include_str!("cl/group.cl")].concat();
        Self { plan, text, group: 0, defines: Vec::new(), max_registers: None, needs_f64: false }
            .group(plan.group)
            .on_bits(4)
            .define("LANES", plan.lanes)
            .define("SINGLE_PASS", usize::from(plan.carries == Carries::LookBack))
            .define("UNITS", compute_units(queue.device()))
    }

    pub(super) fn file(mut self, text: &str) -> Self {
        self.text += text;
        self
    }

    /// Makes `T` the unsigned integer of this size.
    pub(super) fn on_bits(self, bytes: usize) -> Self {
        self.define("BYTES", bytes).define("KIND", Class::Unsigned as usize)
    }

    /// Makes `T` a type that adds as this one does. Signed integers add as unsigned ones do.
    pub(super) fn adding<T: Numeric>(self) -> Self {
        match (T::class(), self.on_bits(size_of::<T>())) {
            (Class::Float, recipe) => {
                Self { needs_f64: size_of::<T>() == 8, ..recipe.define("KIND", Class::Float as usize) }
            }
            (_, recipe) => recipe,
        }
    }

    /// Adds `Key`, which has the bits of a `T` and is ordered as that is.
    pub(super) fn ordering<T: Numeric>(self) -> Self {
        let recipe = self.define("KEY_BYTES", size_of::<T>()).define("KEY_KIND", T::class() as usize);
        recipe.define("KEY_MANTISSA", T::infinity().trailing_zeros() as usize % 64)
    }

    /// Adds `Word`, of which a `T` is a whole number.
    pub(super) fn moving<T: Pod>(self) -> Self {
        self.define("WORD_BYTES", word_bytes::<T>()).define("ELEMENT_WORDS", words_in::<T>())
    }

    pub(super) fn group(self, items: usize) -> Self {
        Self { group: items, ..self.define("GROUP", items) }
    }

    /// Limits a work-item's registers on an NVIDIA GPU, so that more groups fit.
    pub(super) fn max_registers(self, most: usize) -> Self {
        Self { max_registers: self.plan.limits_registers.then_some(most), ..self }
    }

    pub(super) fn define(mut self, name: &'static str, value: usize) -> Self {
        self.defines.retain(|(defined, _)| *defined != name);
        self.defines.push((name, value));
        self
    }

    fn build(self, queue: &Queue) -> Result<Program> {
        let device = queue.device();
        if self.needs_f64 && !device.info().extensions().contains(Extensions::FP64) {
            let message = format!("{} has no f64 arithmetic (cl_khr_fp64); use f32", device.id());
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        // PoCL would warn on standard error that wide vectors change its ABI.
        let quiet = Source::from(self.text).option("-w");
        let source = self.defines.iter().fold(quiet, |source, (name, value)| source.define(name, value));
        let source = self
            .max_registers
            .iter()
            .fold(source, |source, most| source.option(&format!("-cl-nv-maxrregcount={most}")));
        let program = queue.engine().build(source)?;
        let kernels = program.kernel_names().into_iter().map(|name| program.kernel(name)).collect::<Result<_>>()?;
        Ok(Program { plan: self.plan, group: self.group, kernels })
    }
}

/// The kernels of a recipe.
pub(super) struct Program {
    /// The plan that they follow, which need not be the one that was asked for.
    pub(super) plan: &'static Plan,
    pub(super) group: usize,
    kernels: Vec<Kernel>,
}

impl Program {
    /// Builds a recipe for `plan`. A kernel that takes many registers may allow smaller groups than its device does, and
    /// the recipe is then built for [`Strategy::Runs`] instead.
    pub(super) fn get<F>(queue: &Queue, plan: &'static Plan, recipe: F) -> Result<Arc<Self>>
    where
        F: Fn(Recipe) -> Recipe + 'static,
    {
        const { assert!(size_of::<F>() == 0, "the key would not cover what the recipe captures") };
        build_once::<(TypeId, Strategy), _>(queue, (TypeId::of::<F>(), plan.strategy), || {
            let wanted = recipe(Recipe::new(queue, plan)).build(queue)?;
            let fits = wanted.kernels.iter().all(|kernel| kernel.limits().max_work_group_size() >= wanted.group);
            Ok(Arc::new(if fits { wanted } else { recipe(Recipe::new(queue, &RUNS)).build(queue)? }))
        })
    }

    /// # Safety
    /// As for [`Kernel::launch_untyped`].
    pub(super) unsafe fn launch(&self, queue: &Queue, name: &str, groups: usize, args: impl KernelArgs) -> Result<()> {
        let missing = || Error::new(ErrorKind::NotFound, format!("the driver built no kernel `{name}`"));
        let kernel = self.kernels.iter().find(|kernel| kernel.name() == name).ok_or_else(missing)?;
        // SAFETY: the caller's contract is the same.
        unsafe { kernel.launch_untyped(queue, NdRange::from(groups * self.group).with_local(self.group), args) }
    }
}

/// Kernels move any element in words of this size, for which each view of it is aligned.
fn word_bytes<T>() -> usize {
    align_of::<T>().min(8)
}

pub(super) fn words_in<T>() -> usize {
    size_of::<T>() / word_bytes::<T>()
}

/// The start of a view's buffer, which is aligned for any vector, and the number of elements to skip.
pub(super) fn reading<T: Pod>(view: UsmSlice<'_, T>) -> (Arg<'_>, u64) {
    in_units(Arg::read::<T>(view.span), size_of::<T>())
}

/// As [`reading`], for a kernel that writes.
pub(super) fn writing<T: Pod>(view: UsmSliceMut<'_, T>) -> (Arg<'_>, u64) {
    in_units(Arg::write::<T>(view.span), size_of::<T>())
}

/// As [`reading`], with the number of words to skip.
pub(super) fn reading_words<T: Pod>(view: UsmSlice<'_, T>) -> (Arg<'_>, u64) {
    in_units(Arg::read::<T>(view.span), word_bytes::<T>())
}

/// As [`writing`], with the number of words to skip.
pub(super) fn writing_words<T: Pod>(view: UsmSliceMut<'_, T>) -> (Arg<'_>, u64) {
    in_units(Arg::write::<T>(view.span), word_bytes::<T>())
}

fn in_units(arg: Arg<'_>, unit: usize) -> (Arg<'_>, u64) {
    let (arg, bytes) = arg.rebased();
    (arg, (bytes / unit) as u64)
}
