//! Kernels that are built on first use, and kept with their engine.

use std::{
    any::TypeId,
    collections::HashMap,
    sync::{PoisonError, RwLock},
};

use bytemuck::Pod;
use xpu_core::{
    Arg, Error, ErrorKind, Extensions, Kernel, KernelArgs, NdRange, Queue, Result, Source, host::HostFunction,
};

use super::{Number, Strategy, number::Class};
use crate::{UsmSlice, UsmSliceMut};

/// A file of `cl/`.
#[derive(Clone, Copy)]
pub(super) struct File {
    pub(super) name: &'static str,
    pub(super) text: &'static str,
}

macro_rules! cl_file {
    ($name:literal) => {
        $crate::algorithms::program::File { name: $name, text: include_str!(concat!("cl/", $name, ".cl")) }
    };
}
pub(super) use cl_file;

type Defines = Vec<(&'static str, usize)>;

#[derive(PartialEq, Eq, Hash)]
enum Key {
    Host(TypeId),
    Device { file: &'static str, kernel: &'static str, defines: Defines },
}

#[derive(Default)]
struct Built(RwLock<HashMap<Key, Kernel>>);

fn kernel(queue: &Queue, key: Key, name: &str, source: impl FnOnce() -> Source) -> Result<Kernel> {
    let built = &queue.engine().attachment::<Built>().0;
    if let Some(kernel) = built.read().unwrap_or_else(PoisonError::into_inner).get(&key) {
        return Ok(kernel.clone());
    }
    let kernel = queue.engine().build(source())?.kernel(name)?;
    Ok(built.write().unwrap_or_else(PoisonError::into_inner).entry(key).or_insert(kernel).clone())
}

/// Enqueues a Rust function on a queue of the host backend.
pub(super) fn run_on_host<Marker, F: HostFunction<Marker>>(
    queue: &Queue,
    name: &str,
    function: F,
    args: impl KernelArgs,
) -> Result<()> {
    let kernel = kernel(queue, Key::Host(TypeId::of::<F>()), name, || Source::new().host_kernel(name, function))?;
    // SAFETY: host kernels are safe Rust, and core checks the arguments against their parameters.
    unsafe { kernel.launch(queue, 1, args) }
}

/// A file with its defines. Each algorithm and type has a program of its own, since compilers are slow.
pub(super) struct Program<'q> {
    queue: &'q Queue,
    file: File,
    group: usize,
    defines: Defines,
    max_registers: Option<usize>,
}

impl<'q> Program<'q> {
    /// A program whose `T` is the unsigned integer of this size.
    pub(super) fn on_bits(queue: &'q Queue, file: File, bytes: usize) -> Self {
        let strategy = Strategy::of(queue.engine());
        let defines = vec![
            ("BYTES", bytes),
            ("KIND", Class::Unsigned as usize),
            ("LANES", strategy.lanes()),
            ("SINGLE_PASS", usize::from(strategy == Strategy::Warps)),
        ];
        Self { queue, file, group: 0, defines, max_registers: None }.group(strategy.group())
    }

    /// A program that adds numbers of type `T`. Signed integers add as unsigned ones do.
    pub(super) fn adding<T: Number>(queue: &'q Queue, file: File) -> Result<Self> {
        let (program, device) = (Self::on_bits(queue, file, size_of::<T>()), queue.device());
        if T::CLASS != Class::Float {
            return Ok(program);
        }
        if size_of::<T>() == 8 && !device.info().extensions().contains(Extensions::FP64) {
            let message = format!("{} has no f64 arithmetic (cl_khr_fp64); use f32", device.id());
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        Ok(program.define("KIND", Class::Float as usize))
    }

    /// Adds `Key`, which has the bits of a `T` and is ordered as that is.
    pub(super) fn ordering<T: Number>(self) -> Self {
        self.define("KEY_BYTES", size_of::<T>()).define("KEY_KIND", T::CLASS as usize)
    }

    pub(super) fn group(self, items: usize) -> Self {
        Self { group: items, ..self.define("GROUP", items) }
    }

    /// Limits a work-item's registers on an NVIDIA GPU, so that more groups fit. The defines must decide the number.
    pub(super) fn max_registers(self, most: usize) -> Self {
        Self { max_registers: Some(most).filter(|_| Strategy::of(self.queue.engine()) == Strategy::Warps), ..self }
    }

    pub(super) fn define(mut self, name: &'static str, value: usize) -> Self {
        self.defines.retain(|(defined, _)| *defined != name);
        self.defines.push((name, value));
        self
    }

    fn source(&self) -> Source {
        let text = [include_str!("cl/prelude.cl"), include_str!("cl/group.cl"), self.file.text].concat();
        // PoCL would warn on standard error that wide vectors change its ABI.
        let quiet = Source::from(text).option("-w");
        let source = self.defines.iter().fold(quiet, |source, (name, value)| source.define(name, value));
        self.max_registers.iter().fold(source, |source, most| source.option(&format!("-cl-nv-maxrregcount={most}")))
    }

    /// # Safety
    /// As for [`Kernel::launch_untyped`].
    pub(super) unsafe fn launch(&self, name: &'static str, groups: usize, args: impl KernelArgs) -> Result<()> {
        let key = Key::Device { file: self.file.name, kernel: name, defines: self.defines.clone() };
        let kernel = kernel(self.queue, key, name, || self.source())?;
        let range = NdRange::from(groups * self.group).with_local(self.group);
        // SAFETY: the caller's contract is the same.
        unsafe { kernel.launch_untyped(self.queue, range, args) }
    }
}

/// The start of a view's buffer, which is aligned for any vector, and the number of elements to skip.
pub(super) fn reading<T: Pod>(view: UsmSlice<'_, T>) -> (Arg<'_>, u64) {
    in_elements::<T>(Arg::read::<T>(view.span))
}

/// As [`reading`], for a kernel that writes.
pub(super) fn writing<T: Pod>(view: UsmSliceMut<'_, T>) -> (Arg<'_>, u64) {
    in_elements::<T>(Arg::write::<T>(view.span))
}

fn in_elements<T>(arg: Arg<'_>) -> (Arg<'_>, u64) {
    let (arg, bytes) = arg.rebased();
    (arg, (bytes / size_of::<T>()) as u64)
}
