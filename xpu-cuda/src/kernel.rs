//! Kernels, and packing a launch's arguments.

use std::{
    ffi::{CString, c_int, c_void},
    ptr,
    sync::Arc,
};

use xpu_core::{
    Error, ErrorKind, KernelLimits, NdRange, Result,
    backend::{KernelImpl, RawArg},
};

use crate::{
    context::Current,
    grid::{Range, choose_local},
    loader::{Handle, LaunchAttribute, LaunchConfig, Shape},
    memory::Position,
    module::Module,
    ptx::{Entry, Slot},
    tensor_map::LastMaps,
};

// `CUfunction_attribute`
const MAX_THREADS_PER_BLOCK: c_int = 0;
const STATIC_SHARED_BYTES: c_int = 1;
const MAX_DYNAMIC_SHARED_BYTES: c_int = 8;

// `CU_LAUNCH_PARAM_BUFFER_POINTER` and `CU_LAUNCH_PARAM_BUFFER_SIZE`
const BUFFER_POINTER: Handle = Handle(ptr::without_provenance_mut(1));
const BUFFER_SIZE: Handle = Handle(ptr::without_provenance_mut(2));
/// Where a parameter with a wider alignment lies depends on the card's generation, so that is left to the driver.
const MAX_PACKED_ALIGNMENT: usize = 16;

/// A function of a module.
pub(crate) struct Function {
    pub(crate) handle: Handle,
    /// The byte at which each parameter starts among a launch's words, the hidden range included.
    starts: Box<[usize]>,
    /// The bytes of all parameters, if they lie just as the device takes them. The driver then copies them in one go.
    packed_bytes: Option<usize>,
    /// As in its [`Entry`].
    pub(crate) starts_early: bool,
    module: Arc<Module>,
}

/// Tells functions apart for good, though the driver gives the handle of one that is unloaded to the next.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct FunctionId(u64, Handle);

impl Function {
    #[inline]
    pub(crate) fn id(&self) -> FunctionId {
        FunctionId(self.module.serial, self.handle)
    }
}

/// One grid with its arguments.
#[derive(Clone, Copy)]
pub(crate) struct Launch<'a> {
    pub(crate) function: &'a Arc<Function>,
    pub(crate) shape: Shape,
    pub(crate) words: &'a [u64],
}

impl Launch<'_> {
    /// Calls `call` with the driver's `kernelParams` and `extra`, one of which is null.
    #[inline]
    pub(crate) fn with_parameters<R>(&self, call: impl FnOnce(*const Handle, *const Handle) -> R) -> R {
        let start = self.words.as_ptr().cast::<c_void>().cast_mut();
        match &self.function.packed_bytes {
            Some(bytes) if *bytes > 0 => {
                let size = ptr::from_ref(bytes).cast_mut().cast();
                let extra = [BUFFER_POINTER, Handle(start), BUFFER_SIZE, Handle(size), Handle::NULL];
                call(ptr::null(), extra.as_ptr())
            }
            _ => {
                let list = Vec::from_iter(self.function.starts.iter().map(|&at| Handle(start.wrapping_byte_add(at))));
                call(if list.is_empty() { ptr::null() } else { list.as_ptr() }, ptr::null())
            }
        }
    }

    /// # Safety
    /// The stream is live and of the function's context, and the user vouches for what the kernel does.
    #[inline]
    pub(crate) unsafe fn enqueue(&self, cu: &Current<'_>, stream: Handle) -> Result<()> {
        let attribute = self.function.starts_early.then_some(&LaunchAttribute::STARTS_EARLY);
        let config = LaunchConfig { shape: self.shape, stream, attribute, attribute_count: attribute.is_some().into() };
        // SAFETY: the words hold every parameter, with as many bytes as that has.
        self.with_parameters(|list, extra| unsafe { cu.cuLaunchKernelEx(&config, self.function.handle, list, extra) })
    }
}

pub(crate) struct Kernel {
    function: Arc<Function>,
    entry: Entry,
    limits: KernelLimits,
    /// The arguments of the launch that is being made.
    words: Box<[u64]>,
    maps: LastMaps,
    /// The last global size that came without a local one, and the choice for it.
    chosen: ([usize; 3], [usize; 3]),
    /// The bytes of dynamic shared memory that the driver allows the function now.
    allowed_shared_bytes: usize,
}

impl Kernel {
    pub(crate) fn new(module: &Arc<Module>, entry: &Entry) -> Result<Self> {
        let (cu, mut handle) = (module.context.enter()?, Handle::NULL);
        let name = CString::new(&*entry.name).map_err(|_| Error::invalid("a kernel's name holds a NUL"))?;
        // SAFETY: the module is live.
        unsafe { cu.cuModuleGetFunction(&mut handle, module.handle, name.as_ptr()) }?;
        let attribute = |attribute| {
            let mut value = 0;
            // SAFETY: the function lives as long as its module.
            unsafe { cu.cuFuncGetAttribute(&mut value, attribute, handle) }.map(|()| value as usize)
        };
        let max_group = entry.required_block.map_or_else(
            || attribute(MAX_THREADS_PER_BLOCK),
            |sizes| Ok(sizes.into_iter().fold(1, usize::saturating_mul)),
        )?;
        let limits = KernelLimits::new(max_group, module.context.device.warp_size as usize)
            .with_local_memory((attribute(STATIC_SHARED_BYTES)? + entry.reserved_bytes) as u64)
            .with_required_local_size(entry.required_block.unwrap_or_default());
        let sizes = entry.slots.iter().map(|slot| slot.bytes()).chain(entry.takes_range.then_some(Range::BYTES));
        let alignments = entry.alignments.as_ref().filter(|all| all.iter().all(|&bytes| bytes <= MAX_PACKED_ALIGNMENT));
        let (mut starts, mut end) = (Vec::new(), 0usize);
        for (index, bytes) in sizes.enumerate() {
            let start = end.next_multiple_of(alignments.map_or(8, |all| all[index]));
            starts.push(start);
            end = start + bytes;
        }
        let (starts, packed_bytes) = (starts.into(), alignments.map(|_| end));
        Ok(Self {
            allowed_shared_bytes: attribute(MAX_DYNAMIC_SHARED_BYTES)?,
            function: Arc::new(Function {
                handle,
                starts,
                packed_bytes,
                starts_early: entry.starts_early,
                module: module.clone(),
            }),
            entry: entry.clone(),
            limits,
            words: vec![0; end.div_ceil(8)].into(),
            maps: LastMaps::default(),
            chosen: ([1; 3], [1; 3]),
        })
    }

    /// Checks and packs the arguments, and calls `send` for each grid of the range.
    #[inline]
    pub(crate) fn launch(
        &mut self,
        range: &NdRange,
        args: &[RawArg<'_>],
        mut send: impl FnMut(Launch<'_>) -> Result<()>,
    ) -> Result<()> {
        let shared_bytes = self.pack(args)?;
        if shared_bytes > self.allowed_shared_bytes {
            self.allow_shared_memory(shared_bytes)?;
        }
        let local = range.local().unwrap_or_else(|| self.choose_local(range.global()));
        let (range, max_grid) = (Range::new(range, local)?, self.function.module.context.device.max_grid);
        if !self.entry.was_opencl_c
            && (range.offset != [0; 3] || (0..3).any(|axis| range.groups[axis] > max_grid[axis]))
        {
            return Err(Error::invalid(format!(
                "only OpenCL C can take an offset, or more than {max_grid:?} work-groups"
            )));
        }
        let (block, shared_bytes) = (local.map(|size| size as u32), shared_bytes as u32);
        range.for_each_grid(max_grid, |part, grid| {
            if let (true, Some(hidden)) = (self.entry.takes_range, self.words.last_chunk_mut()) {
                *hidden = part.words();
            }
            send(Launch { function: &self.function, shape: Shape { grid, block, shared_bytes }, words: &self.words })
        })
    }

    /// Gives the bytes of dynamic shared memory, which holds all of the `Local` arguments.
    #[inline]
    fn pack(&mut self, args: &[RawArg<'_>]) -> Result<usize> {
        let mut shared_bytes = self.entry.reserved_bytes;
        for (index, ((arg, &slot), &start)) in args.iter().zip(&self.entry.slots).zip(&self.function.starts).enumerate()
        {
            let bytes = &mut bytemuck::cast_slice_mut::<u64, u8>(&mut self.words)[start..];
            let mut put = |word: u64| bytes[..8].copy_from_slice(&word.to_ne_bytes());
            match (*arg, slot) {
                (RawArg::Memory(region, ..), Slot::Bytes(8)) => put(Position::of(region)?.address),
                (RawArg::Null, Slot::Bytes(8)) => put(0),
                (RawArg::Value(value), Slot::Bytes(size)) if value.len() == size => {
                    bytes[..size].copy_from_slice(value);
                }
                (RawArg::Value(description), Slot::TensorMap) => {
                    let map = self.maps.get(&self.function.module.context, index, description, args)?;
                    bytes[..slot.bytes()].copy_from_slice(bytemuck::cast_slice(&map));
                }
                (RawArg::Local(bytes), Slot::Local { alignment }) => {
                    let offset = shared_bytes.next_multiple_of(alignment);
                    put(offset as u64);
                    shared_bytes = offset + bytes;
                }
                _ => return Err(mismatch(index, slot, arg)),
            }
        }
        // Core lets one more argument through only if it is local memory, for `extern __shared__`.
        match args.get(self.entry.slots.len()) {
            Some(RawArg::Local(bytes)) => Ok(*bytes),
            _ => Ok(shared_bytes),
        }
    }

    /// A function must ask before it takes more than 48 KiB. It asks for all there is, so that other kernel objects
    /// of the same function never lower the limit.
    #[cold]
    fn allow_shared_memory(&mut self, bytes: usize) -> Result<()> {
        let context = &self.function.module.context;
        let static_bytes = self.limits.local_memory() as usize - self.entry.reserved_bytes;
        let room = (context.device.local_memory as usize).saturating_sub(static_bytes);
        if bytes > room {
            return Err(Error::invalid(format!(
                "the local memory takes {bytes} bytes once aligned, and {room} are free"
            )));
        }
        // SAFETY: the function is live, and with its static shared memory this is the device's limit.
        unsafe { context.enter()?.cuFuncSetAttribute(self.function.handle, MAX_DYNAMIC_SHARED_BYTES, room as c_int) }?;
        self.allowed_shared_bytes = room;
        Ok(())
    }

    #[inline]
    fn choose_local(&mut self, global: [usize; 3]) -> [usize; 3] {
        if self.chosen.0 != global {
            let (device, max_group) = (&self.function.module.context.device, self.limits.max_work_group_size());
            self.chosen = (global, choose_local(global, max_group, device.max_block, device.warp_size as usize));
        }
        self.chosen.1
    }
}

/// Core knows nothing of a parameter of PTX or CUDA C, nor the size of every struct.
#[cold]
fn mismatch(index: usize, slot: Slot, arg: &RawArg<'_>) -> Error {
    let expected = match slot {
        Slot::Bytes(size) => format!("{size} bytes"),
        Slot::Local { .. } => "local memory".to_owned(),
        Slot::TensorMap => "a tensor's description".to_owned(),
        Slot::Object => "an image or sampler, which xpu cannot pass".to_owned(),
    };
    let got = match arg {
        RawArg::Value(value) => format!("{} bytes", value.len()),
        RawArg::Local(_) => "local memory".to_owned(),
        _ => "a pointer".to_owned(),
    };
    Error::new(ErrorKind::ArgumentMismatch, format!("argument {index}: expected {expected}, got {got}"))
}

impl KernelImpl for Kernel {
    fn parameter_count(&self) -> usize {
        self.entry.slots.len()
    }

    fn limits(&self) -> KernelLimits {
        self.limits
    }

    fn takes_trailing_local(&self) -> bool {
        !self.entry.was_opencl_c
    }
}
