//! Kernel objects and their arguments. An argument that has not changed is not set again.

use std::{ptr::null, sync::MutexGuard};

use cl3::ext::*;
use opencl3::kernel::get_kernel_work_group_data;
use xpu_core::{
    BackendId, Error, KernelLimits, MemoryRoute, Result,
    backend::{KernelImpl, RawArg, Region},
    internal::lock,
};

use crate::{
    context::Context,
    error::check,
    handle::{ClKernel, ClMem, Handle},
    loader::{required, run},
    memory::{Memory, Storage},
    program::{Program, parameter_count},
};

const MAX_VARIANTS: usize = 16;

pub(crate) struct Kernel {
    /// NVIDIA rejects a buffer in a slot that once held an SVM pointer. So on the one route that has both, each mix
    /// of the two has a kernel object of its own. The latest comes first.
    variants: Vec<Variant>,
    name: String,
    parameter_count: usize,
    limits: KernelLimits,
    program: Program,
}

struct Variant {
    handle: Handle<ClKernel>,
    slots: Box<[Slot]>,
    /// For each parameter, the value that the driver holds, if that is too large for a slot.
    large_values: Box<[Vec<u8>]>,
    /// Which arguments are SVM pointers. `None` before the first launch.
    pointers: Option<Box<[bool]>>,
}

/// What the driver now holds for a parameter.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Slot {
    Unknown,
    Null,
    Memory { id: u64, offset: usize },
    Value { len: u8, bytes: [u8; 16] },
    Local(usize),
}

/// What must live from the setting of a kernel's arguments until it has been enqueued.
pub(crate) struct Binding<'a> {
    /// The sub-buffers of views, each with its argument's index.
    views: Vec<(usize, Handle<ClMem>)>,
    _alone: Option<MutexGuard<'a, ()>>,
}

impl Variant {
    fn new(handle: Handle<ClKernel>, parameter_count: usize) -> Self {
        Self {
            handle,
            slots: vec![Slot::Unknown; parameter_count].into(),
            large_values: vec![Vec::new(); parameter_count].into(),
            pointers: None,
        }
    }
}

impl Kernel {
    pub(crate) fn new(program: &Program, name: &str) -> Result<Self> {
        let handle = program.new_kernel(name)?;
        let (operation, device) = ("clGetKernelWorkGroupInfo", program.context.device.id());
        let query = |name| get_kernel_work_group_data(handle.get(), device, name);
        let limits = KernelLimits::new(
            required(operation, query(CL_KERNEL_WORK_GROUP_SIZE))?,
            required(operation, query(CL_KERNEL_PREFERRED_WORK_GROUP_SIZE_MULTIPLE))?,
        )
        .with_local_memory(required(operation, query(CL_KERNEL_LOCAL_MEM_SIZE))?)
        .with_required_local_size(required(operation, query(CL_KERNEL_COMPILE_WORK_GROUP_SIZE))?);
        let parameter_count = parameter_count(&handle)? as usize;
        let variants = vec![Variant::new(handle, parameter_count)];
        Ok(Self { variants, name: name.to_owned(), parameter_count, limits, program: program.clone() })
    }

    /// Sets the arguments, and gives the kernel object that has them. Each of `copies` replaces the argument of its index.
    #[inline]
    pub(crate) fn bind(&mut self, args: &[RawArg<'_>], copies: &[(usize, cl_mem)]) -> Result<(cl_kernel, Binding<'_>)> {
        if self.program.context.route == MemoryRoute::CoarseSvm {
            self.choose_variant(args)?;
        }
        let (context, Variant { handle, slots, large_values, .. }) = (&*self.program.context, &mut self.variants[0]);
        let shares_kinds = context.device.quirks.shares_argument_kinds;
        let alone = shares_kinds.then(|| lock(&*self.program.arguments));
        let mut binding = Binding { views: Vec::new(), _alone: alone };
        for (index, ((arg, slot), large)) in args.iter().zip(slots).zip(large_values).enumerate() {
            if let Some((_, copy)) = copies.iter().find(|(replaced, _)| *replaced == index) {
                *slot = Slot::Unknown;
                set_buffer(handle.get(), index as u32, *copy).map_err(|error| argument_error(index, error))?;
                continue;
            }
            let wanted = describe(arg, if copies.is_empty() { args } else { &[] })?;
            if wanted != Slot::Unknown && wanted == *slot && !(shares_kinds && matches!(arg, RawArg::Memory(..))) {
                continue;
            }
            if matches!(arg, RawArg::Value(value) if !large.is_empty() && large == value) {
                continue;
            }
            *slot = Slot::Unknown;
            large.clear();
            // Sub-buffers may not overlap if one is written, so a view that is passed twice has only one.
            let twin = binding.views.iter().find(|(earlier, _)| is_same_view(&args[*earlier], arg));
            let view = match twin {
                Some((_, view)) => set_buffer(handle.get(), index as u32, view.get()).map(|()| None),
                None => set(context, handle.get(), index as u32, arg, wanted),
            };
            binding.views.extend(view.map_err(|error| argument_error(index, error))?.map(|view| (index, view)));
            *slot = wanted;
        }
        Ok((handle.get(), binding))
    }

    fn choose_variant(&mut self, args: &[RawArg<'_>]) -> Result<()> {
        let is_pointer = |arg: &RawArg<'_>| match arg {
            RawArg::Memory(region, ..) => region.memory::<Memory>().is_ok_and(Memory::is_coarse_svm),
            _ => false,
        };
        let mix = || args.iter().map(is_pointer);
        let fits = |variant: &Variant| variant.pointers.as_ref().is_none_or(|held| held.iter().copied().eq(mix()));
        match self.variants.iter().position(fits) {
            Some(found) => self.variants[..=found].rotate_right(1),
            None => {
                self.variants.insert(0, Variant::new(self.program.new_kernel(&self.name)?, self.parameter_count));
                self.variants.truncate(MAX_VARIANTS);
            }
        }
        self.variants[0].pointers.get_or_insert_with(|| mix().collect());
        Ok(())
    }
}

/// [`Slot::Unknown`] for a large value, and for a view that needs a sub-buffer of its own.
#[inline]
fn describe(arg: &RawArg<'_>, all: &[RawArg<'_>]) -> Result<Slot> {
    Ok(match *arg {
        RawArg::Memory(region, ..) => {
            let memory = region.memory::<Memory>()?;
            // A launch may not write through a buffer and its sub-buffer, so then neither gets the whole buffer.
            let is_view = |arg: &RawArg<'_>| match arg {
                RawArg::Memory(other, ..) if other.offset() > 0 => {
                    other.memory::<Memory>().is_ok_and(|m| m.id == memory.id)
                }
                _ => false,
            };
            match memory.storage {
                Storage::Buffer { .. } if all.iter().any(is_view) => Slot::Unknown,
                _ => Slot::Memory { id: memory.id, offset: region.offset() },
            }
        }
        RawArg::Value(value) if value.len() <= 16 => {
            let mut bytes = [0; 16];
            bytes[..value.len()].copy_from_slice(value);
            Slot::Value { len: value.len() as u8, bytes }
        }
        RawArg::Null => Slot::Null,
        RawArg::Local(bytes) => Slot::Local(bytes),
        _ => Slot::Unknown,
    })
}

fn is_same_view(first: &RawArg<'_>, second: &RawArg<'_>) -> bool {
    let bytes = |arg: &RawArg<'_>| match arg {
        RawArg::Memory(region, len, _) => Some((region.memory::<Memory>().ok()?.id, region.offset(), *len)),
        _ => None,
    };
    bytes(first) == bytes(second)
}

#[cold]
fn argument_error(index: usize, error: Error) -> Error {
    let Some(code) = error.driver_code().filter(|&code| code == i64::from(CL_MISALIGNED_SUB_BUFFER_OFFSET)) else {
        return error.context(format_args!("argument {index}"));
    };
    let remedy = "give the kernel the view's `base_and_offset()`, which counts elements";
    Error::new(error.kind(), format!("argument {index}: {error}; {remedy}")).with_call("clCreateSubBuffer", code)
}

fn set(
    context: &Context,
    kernel: cl_kernel,
    index: u32,
    arg: &RawArg<'_>,
    slot: Slot,
) -> Result<Option<Handle<ClMem>>> {
    // SAFETY: the kernel is borrowed mutably, each value has the size given, and core has matched it to the parameter.
    unsafe {
        match *arg {
            RawArg::Memory(region, len, _) => return set_memory(context, kernel, index, region, len, slot),
            RawArg::Null => run!(clSetKernelArg(kernel, index, size_of::<cl_mem>(), null()))?,
            RawArg::Value(bytes) => run!(clSetKernelArg(kernel, index, bytes.len(), bytes.as_ptr().cast()))?,
            RawArg::Local(bytes) => run!(clSetKernelArg(kernel, index, bytes, null()))?,
            _ => return Err(Error::foreign("argument", BackendId::OPENCL)),
        }
    }
    Ok(None)
}

fn set_memory(
    context: &Context,
    kernel: cl_kernel,
    index: u32,
    region: Region<'_>,
    len: usize,
    slot: Slot,
) -> Result<Option<Handle<ClMem>>> {
    let memory = region.memory::<Memory>()?;
    match &memory.storage {
        Storage::Pointer { address, .. } => {
            let address = address.as_ptr().wrapping_byte_add(region.offset());
            // SAFETY: the kernel is borrowed mutably, and the address lies in an allocation of its context.
            unsafe {
                match &context.usm {
                    Some(usm) => check("clSetKernelArgMemPointerINTEL", (usm.set_argument)(kernel, index, address))?,
                    None => run!(clSetKernelArgSVMPointer(kernel, index, address))?,
                }
            }
            Ok(None)
        }
        Storage::Buffer { handle, .. } => {
            let view = (slot == Slot::Unknown).then(|| memory.sub_buffer(region.offset(), len)).transpose()?;
            let view = view.map(|(view, _)| view);
            set_buffer(kernel, index, view.as_ref().unwrap_or(handle).get())?;
            Ok(view)
        }
    }
}

fn set_buffer(kernel: cl_kernel, index: u32, buffer: cl_mem) -> Result<()> {
    // SAFETY: the kernel is borrowed mutably, and the buffer is live and of its context.
    unsafe { run!(clSetKernelArg(kernel, index, size_of::<cl_mem>(), (&raw const buffer).cast())) }
}

impl KernelImpl for Kernel {
    fn parameter_count(&self) -> usize {
        self.parameter_count
    }

    fn limits(&self) -> KernelLimits {
        self.limits
    }
}
