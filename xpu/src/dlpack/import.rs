//! Another library's tensor as views.
//!
//! A buffer starts at a multiple of 128 bytes, and other libraries' arrays rarely do. So the buffer is laid from the
//! multiple below the tensor, which is in the same page, and only a view that starts at the tensor is ever handed out.

use std::{ffi::c_void, fmt, marker::PhantomData};

use xpu_core::{BackendId, Buffer, MemoryKind, Queue, Result};
use xpu_kernel::Axes;
use xpu_usm::{Kind, NdView, NdViewMut, OnDevice, Pinned, Shared, UsmSlice, UsmSliceMut, UsmVec};

use super::{
    DeviceType, Element, Stream, Tensor,
    abi::{Description, compact_strides, element_count},
    invalid, unsupported,
};

const BUFFER_ALIGNMENT: usize = 128;

/// A tensor's elements, for any command on its queue's engine.
///
/// Dropping it does not wait. The tensor's deleter is called once the last command that uses it is known to have ended:
/// in the drop itself, or in a later call on the engine, such as `Queue::finish`.
pub struct Imported<T> {
    memory: Box<dyn Memory>,
    /// The bytes before the tensor's first.
    lead: usize,
    shape: Vec<usize>,
    is_read_only: bool,
    element: PhantomData<fn() -> T>,
}

/// A tensor with any strides, as a view with `N` axes. It is dropped as an [`Imported`] is.
#[derive(Debug)]
pub struct ImportedView<T: Element, const N: usize> {
    /// From its lowest element to its highest.
    extent: Imported<T>,
    shape: [usize; N],
    strides: [isize; N],
    first: usize,
}

/// A vector of bytes of any kind.
trait Memory: Send + Sync {
    fn view(&self) -> UsmSlice<'_, u8>;
    fn view_mut(&mut self) -> UsmSliceMut<'_, u8>;
    fn wait(&self) -> Result<()>;
}

impl<K: Kind> Memory for UsmVec<u8, K> {
    fn view(&self) -> UsmSlice<'_, u8> {
        self.view()
    }

    fn view_mut(&mut self) -> UsmSliceMut<'_, u8> {
        self.view_mut()
    }

    fn wait(&self) -> Result<()> {
        self.wait()
    }
}

impl Tensor {
    /// Makes the tensor's memory usable on `queue`, with no copy and no wait.
    ///
    /// | The tensor is on | `queue` is of |
    /// |---|---|
    /// | The CPU | The host backend, or an OpenCL device that [accesses system memory](xpu_core::DeviceInfo::accesses_system_memory) |
    /// | CUDA | That CUDA device |
    /// | OpenCL | An engine in the `cl_mem`'s context |
    ///
    /// # Errors
    /// Its elements are no `T`s, are not compact in row-major order or are not aligned for `T`, or it is elsewhere than
    /// the table allows. Its deleter has then been called.
    pub fn import<T: Element>(self, queue: &Queue) -> Result<Imported<T>> {
        let shape = compact_shape(&self)?;
        self.import_extent(queue, shape, 0)
    }

    /// As [`import`](Self::import), for a tensor with any strides. One with fewer than `N` axes gets more in front, of length 1.
    ///
    /// # Errors
    /// Also if it has more axes, or if its strides leave its memory, as far as the backend knows that memory's size.
    pub fn import_strided<T: Element, const N: usize>(self, queue: &Queue) -> Result<ImportedView<T, N>> {
        let (own, mut shape, mut strides) = (self.shape()?, [1; N], [0isize; N]);
        let steps = self.strides().map_or_else(|| compact_strides(&own), <[i64]>::to_vec);
        let refusal = |cause| invalid(format!("a tensor of shape {own:?} with the strides {steps:?} {cause}"));
        let added = N.checked_sub(own.len()).ok_or_else(|| refusal(format!("has more than {N} axes")))?;
        let (overflow, mut first) = (|| refusal("leaves the address space".into()), 0usize);
        for (axis, (&len, &step)) in (added..).zip(own.iter().zip(&steps)) {
            (shape[axis], strides[axis]) = (len, step.try_into().map_err(|_| overflow())?);
            let before = len.saturating_sub(1).checked_mul(strides[axis].min(0).unsigned_abs());
            first = before.and_then(|before| first.checked_add(before)).ok_or_else(overflow)?;
        }
        let axes = Axes::new(&shape, &strides, first)?;
        let extent = self.import_extent(queue, vec![axes.extent().len()], axes.first());
        let extent = extent.map_err(|error| error.context(format_args!("importing {axes:?}")))?;
        Ok(ImportedView { extent, shape, strides, first })
    }

    /// Imports the compact elements of this shape that start so many `before` the tensor's first.
    fn import_extent<T: Element>(self, queue: &Queue, shape: Vec<usize>, before: usize) -> Result<Imported<T>> {
        let description = self.description();
        if description.data_type != T::DATA_TYPE {
            return Err(invalid(format!("the tensor holds {}, not {}", description.data_type, T::DATA_TYPE)));
        }
        let bytes = element_count(&shape).and_then(|count| count.checked_mul(size_of::<T>()));
        let too_large = || invalid(format!("a tensor of shape {shape:?} overflows the address space"));
        let (bytes, is_read_only) = (bytes.ok_or_else(too_large)?, self.is_read_only());
        let (memory, lead): (Box<dyn Memory>, _) = if bytes == 0 {
            (Box::new(UsmVec::<u8>::new(queue)?), 0)
        } else {
            let (start, lead) = base_of(&description, before * size_of::<T>(), align_of::<T>())?;
            let len = lead.checked_add(bytes).filter(|&len| isize::try_from(len).is_ok()).ok_or_else(too_large)?;
            let owner: Box<dyn Send + Sync> = Box::new(self);
            #[cfg(feature = "cuda")]
            let owner = xpu_cuda::internal::dropped_between_gates(queue, owner);
            // SAFETY: the tensor's maker has vouched for its bytes, no view reaches the others, and the buffer keeps the
            // tensor until its last use has ended.
            let buffer = xpu_core::internal::with_owner(unsafe { adopt(queue, &description, start, len) }?, owner)?;
            let memory: Box<dyn Memory> = match buffer.kind() {
                MemoryKind::Shared => Box::new(UsmVec::from_block(queue, buffer, len, Shared)?),
                MemoryKind::Host => Box::new(UsmVec::from_block(queue, buffer, len, Pinned)?),
                _ => Box::new(UsmVec::from_block(queue, buffer, len, OnDevice)?),
            };
            (memory, lead)
        };
        Ok(Imported { memory, lead, shape, is_read_only, element: PhantomData })
    }
}

/// The shape, if the strides are those of a compact tensor.
fn compact_shape(tensor: &Tensor) -> Result<Vec<usize>> {
    let shape = tensor.shape()?;
    let compact = compact_strides(&shape);
    // The stride of a dimension that has one element is never used, and libraries fill it in as they like.
    let differs = |strides: &&[i64]| (0..shape.len()).any(|axis| shape[axis] > 1 && strides[axis] != compact[axis]);
    match tensor.strides().filter(differs) {
        Some(strides) if !shape.contains(&0) => Err(unsupported(format!(
            "a tensor of shape {shape:?} has the strides {strides:?}, not {compact:?}; make it contiguous first, or use `import_strided`"
        ))),
        _ => Ok(shape),
    }
}

/// The address or `cl_mem` at which the buffer starts, and the bytes from there to the lowest element, which lies so many bytes
/// `before` the first.
fn base_of(description: &Description, before: usize, alignment: usize) -> Result<(*mut c_void, usize)> {
    let offset = usize::try_from(description.byte_offset).ok().filter(|_| !description.data.is_null());
    let offset = offset.ok_or_else(|| invalid("the tensor has elements, but no memory for them"))?;
    let outside = || invalid("the tensor's strides leave its memory");
    let (start, lead) = if description.location.device_type == DeviceType::OPENCL {
        (description.data, offset.checked_sub(before).ok_or_else(outside)?)
    } else {
        let lowest = description
            .data
            .addr()
            .checked_add(offset)
            .and_then(|first| first.checked_sub(before))
            .ok_or_else(outside)?;
        let lead = lowest % BUFFER_ALIGNMENT;
        (description.data.with_addr(lowest - lead), lead)
    };
    if !lead.is_multiple_of(alignment) {
        return Err(invalid(format!("the tensor's elements are not aligned to {alignment} bytes; copy it first")));
    }
    Ok((start, lead))
}

/// # Safety
/// The `len` bytes from `start` end with the tensor's, and stay until the buffer's last use has ended.
unsafe fn adopt(queue: &Queue, description: &Description, start: *mut c_void, len: usize) -> Result<Buffer> {
    let (device, location) = (queue.device(), description.location);
    // SAFETY: the caller's promise. Each backend checks that a handle or an address of its own is of this engine.
    unsafe {
        match (location.device_type, device.backend()) {
            (DeviceType::CPU, BackendId::HOST) => xpu_core::internal::adopt_host_buffer(queue, start, len),
            #[cfg(feature = "opencl")]
            (DeviceType::CPU, BackendId::OPENCL) if takes_system_pointers(queue) => {
                xpu_ocl::adopt_buffer(queue, MemoryKind::Shared, xpu_core::NativeMemory::Pointer(start), len)
            }
            #[cfg(feature = "opencl")]
            (DeviceType::OPENCL, BackendId::OPENCL) => {
                let memory = xpu_core::NativeMemory::Buffer { handle: start, offset: 0 };
                xpu_ocl::adopt_buffer(queue, MemoryKind::Device, memory, len)
            }
            #[cfg(feature = "cuda")]
            (DeviceType::CUDA | DeviceType::CUDA_HOST | DeviceType::CUDA_MANAGED, BackendId::CUDA) => {
                xpu_cuda::adopt_buffer(queue, start, len)
            }
            (device_type, _) => {
                let advice =
                    if device_type == DeviceType::CPU { "a queue of the host backend" } else { "its own device" };
                Err(unsupported(format!(
                    "the tensor is on {location}, which {} cannot use; import it on {advice}",
                    device.id()
                )))
            }
        }
    }
}

#[cfg(feature = "opencl")]
fn takes_system_pointers(queue: &Queue) -> bool {
    use xpu_core::MemoryRoute::{FineSvm, Usm};
    queue.device().info().accesses_system_memory() == Some(true)
        && [Usm, FineSvm].contains(&queue.engine().memory_route())
}

impl<T: Element> Imported<T> {
    /// Its dimensions, of which the last varies fastest.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// All elements, for reading.
    pub fn view(&self) -> UsmSlice<'_, T> {
        self.memory
            .view()
            .slice(self.lead..)
            .and_then(UsmSlice::cast)
            .expect("the import has checked size and alignment")
    }

    /// All elements, for writing.
    ///
    /// # Errors
    /// The tensor is read-only.
    pub fn view_mut(&mut self) -> Result<UsmSliceMut<'_, T>> {
        if self.is_read_only {
            return Err(invalid("the tensor is read-only; copy it into a vector to change it"));
        }
        self.memory.view_mut().into_slice(self.lead..)?.cast()
    }

    /// Lets the producer use the memory again on `stream`, after every command so far. The default stream waits.
    ///
    /// # Errors
    /// A command has failed or faulted, or a CUDA stream is given for other memory.
    pub fn hand_back(&mut self, stream: Stream) -> Result<()> {
        let queue = self.memory.view().queue().clone();
        self.memory.view().check()?;
        queue.with_native((self.memory.view_mut(),), drop)?;
        stream.follow(&queue, || self.memory.wait())
    }
}

impl<T: Element, const N: usize> ImportedView<T, N> {
    /// The elements, for reading.
    pub fn view(&self) -> NdView<'_, T, N> {
        self.extent
            .view()
            .strided(self.shape, self.strides, self.first)
            .expect("the import has the extent of these axes")
    }

    /// The elements, for writing.
    ///
    /// # Errors
    /// The tensor is read-only, or its elements may overlap, as those of a broadcast do.
    pub fn view_mut(&mut self) -> Result<NdViewMut<'_, T, N>> {
        self.extent.view_mut()?.into_strided(self.shape, self.strides, self.first)
    }

    /// As [`Imported::hand_back`].
    pub fn hand_back(&mut self, stream: Stream) -> Result<()> {
        self.extent.hand_back(stream)
    }
}

impl<T: Element> fmt::Debug for Imported<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Imported {:?} {} on {}", self.shape, T::DATA_TYPE, self.memory.view().queue().device().id())
    }
}
