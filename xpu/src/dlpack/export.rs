//! A vector as a tensor for another library.

use std::{ffi::c_void, fmt, ptr, sync::Arc};

use xpu_core::{BackendId, Queue, Result};
use xpu_kernel::Axes;
use xpu_usm::{OnDevice, Pinned, Shared, UsmSlice, UsmVec};

use super::{
    DeviceType, Element, Format, Location, Stream, Tensor,
    abi::{DataType, Description, Legacy, MAJOR_VERSION, READ_ONLY, Versioned, compact_strides, element_count},
    invalid, unsupported,
};

/// A vector on its way to becoming a [`Tensor`], which keeps it from the pool until the consumer calls the deleter.
///
/// | From | The tensor is |
/// |---|---|
/// | A `UsmVec` in device memory | On its device: the CPU for the host backend, a CUDA pointer, or a `cl_mem` |
/// | A shared or pinned `UsmVec` | On the CPU, whatever the backend |
/// | An `Arc` of a `UsmVec` in device memory | The same as the first, but read-only, so its other owners can read on |
///
/// A consumer may let go of a CUDA tensor while its own kernels still use it, so that deleter waits for the device, as
/// `cudaFree` does. OpenCL has no such call, and there the consumer must have finished first.
#[must_use]
pub struct Export {
    vector: Box<dyn Vector>,
    data_type: DataType,
    len: usize,
    shape: Vec<usize>,
    /// With the place of the first element.
    strides: Option<(Vec<isize>, usize)>,
    format: Format,
    stream: Stream,
}

/// A vector that a tensor owns or shares.
trait Vector: Send {
    fn bytes(&self) -> Result<UsmSlice<'_, u8>>;

    fn queue(&self) -> &Queue;

    fn is_read_only(&self) -> bool {
        false
    }

    fn is_host_visible(&self) -> bool {
        false
    }

    /// Orders the consumer after xpu's work, and gives the host's address if the kind of memory has one of its own.
    fn hand_over(&mut self, stream: Stream) -> Result<Option<*mut c_void>>;
}

impl<T: Element> Vector for UsmVec<T, OnDevice> {
    fn bytes(&self) -> Result<UsmSlice<'_, u8>> {
        self.view().cast()
    }

    fn queue(&self) -> &Queue {
        self.queue()
    }

    fn hand_over(&mut self, stream: Stream) -> Result<Option<*mut c_void>> {
        // The consumer may write, so it follows the readers on other queues too.
        let queue = self.queue().clone();
        queue.with_native((&mut *self,), drop)?;
        stream.follow(&queue, || self.wait()).map(|()| None)
    }
}

impl<T: Element> Vector for Arc<UsmVec<T, OnDevice>> {
    fn bytes(&self) -> Result<UsmSlice<'_, u8>> {
        self.view().cast()
    }

    fn queue(&self) -> &Queue {
        UsmVec::queue(self)
    }

    fn is_read_only(&self) -> bool {
        true
    }

    fn hand_over(&mut self, stream: Stream) -> Result<Option<*mut c_void>> {
        self.queue().with_native((&**self,), drop)?;
        stream.follow(self.queue(), || self.wait()).map(|()| None)
    }
}

macro_rules! host_visible {
    ($($kind:ty),*) => {$(
        impl<T: Element> Vector for UsmVec<T, $kind> {
            fn bytes(&self) -> Result<UsmSlice<'_, u8>> {
                self.view().cast()
            }

            fn queue(&self) -> &Queue {
                self.queue()
            }

            fn is_host_visible(&self) -> bool {
                true
            }

            /// The address stays good, since only a command would end the mapping, and nothing can enqueue one.
            fn hand_over(&mut self, _: Stream) -> Result<Option<*mut c_void>> {
                Ok(Some(self.as_mut_slice()?.as_mut_ptr().cast()))
            }
        }
    )*};
}
host_visible!(Shared, Pinned);

macro_rules! conversions {
    ($($vector:ty),*) => {$(
        impl<T: Element> From<$vector> for Export {
            fn from(vector: $vector) -> Self {
                let (len, format, stream) = (vector.len(), Format::Versioned, Stream::default());
                Self { vector: Box::new(vector), data_type: T::DATA_TYPE, len, shape: vec![len], strides: None, format, stream }
            }
        }
    )*};
}
conversions!(UsmVec<T, OnDevice>, UsmVec<T, Shared>, UsmVec<T, Pinned>, Arc<UsmVec<T, OnDevice>>);

impl Export {
    /// Sets the dimensions, of which the last varies fastest. The default is one, the vector's length.
    pub fn shape(self, shape: &[usize]) -> Self {
        Self { shape: shape.to_vec(), ..self }
    }

    /// Makes the tensor the view that [`UsmSlice::strided`] would give for its [shape](Self::shape). The default is all
    /// elements, in row-major order. PyTorch takes no negative stride.
    pub fn strides(self, strides: &[isize], first: usize) -> Self {
        Self { strides: Some((strides.to_vec(), first)), ..self }
    }

    /// Sets the struct to make. The default is the versioned one.
    pub fn format(self, format: Format) -> Self {
        Self { format, ..self }
    }

    /// Sets where the consumer will use a CUDA tensor, so that the host need not wait.
    pub fn stream(self, stream: Stream) -> Self {
        Self { stream, ..self }
    }

    /// Where the tensor will say that it is.
    ///
    /// # Errors
    /// It is Level Zero's device memory, for which DLPack has no name without SYCL.
    pub fn location(&self) -> Result<Location> {
        let device = self.vector.queue().device().root();
        let (device_type, index) = match device.backend() {
            backend if backend == BackendId::HOST || self.vector.is_host_visible() => (DeviceType::CPU, 0),
            BackendId::CUDA => (DeviceType::CUDA, device.native().addr() as i32),
            BackendId::OPENCL => {
                let opencl = crate::backends().iter().filter(|backend| backend.id() == BackendId::OPENCL);
                let index = opencl.flat_map(|backend| backend.devices()).position(|other| other == device);
                (DeviceType::OPENCL, index.unwrap_or(0) as i32)
            }
            backend => {
                return Err(unsupported(format!("DLPack cannot name device memory of {backend}; use a Shared vector")));
            }
        };
        Ok(Location { device_type, index })
    }

    /// Makes the tensor. Unless a CUDA stream is set, this waits for the commands that use the vector. With one, it waits
    /// only for kernels that can fault, whose fault no consumer could report.
    ///
    /// # Errors
    /// The shape and strides do not fit the length, elements that may be written overlap, the legacy format is asked to be read-only, or the memory has no
    /// [`location`](Self::location) or no handle for it, or a fault has spoiled it. The vector is then dropped.
    pub fn finish(mut self) -> Result<Tensor> {
        let (location, Self { len, shape, .. }) = (self.location()?, &self);
        let (mut strides, first) = match &self.strides {
            Some((strides, first)) => {
                let axes = Axes::new(shape, strides, *first)?;
                axes.check(*len, !self.vector.is_read_only())?;
                (strides.iter().map(|&stride| stride as i64).collect(), axes.first())
            }
            None if element_count(shape) == Some(*len) && i32::try_from(shape.len()).is_ok() => {
                (compact_strides(shape), 0)
            }
            None => return Err(invalid(format!("a vector of {len} elements cannot have the shape {shape:?}"))),
        };
        let skipped = first * self.vector.bytes()?.len().checked_div(*len).unwrap_or(0);
        if self.vector.is_read_only() && self.format == Format::Legacy {
            return Err(unsupported(
                "a legacy tensor cannot be marked read-only; export the vector itself, not an Arc",
            ));
        }
        self.vector.bytes()?.check()?;
        let (data, byte_offset) = match self.vector.hand_over(self.stream)? {
            _ if self.len == 0 => (ptr::null_mut(), 0),
            // Consumers such as PyTorch expect an address to be that of the first element.
            Some(address) => (address.wrapping_byte_add(skipped), 0),
            None if location.device_type == DeviceType::OPENCL => self.vector.bytes()?.slice(skipped..)?.cl_mem()?,
            None => (self.vector.bytes()?.slice(skipped..)?.pointer()?.cast(), 0),
        };
        let mut sizes: Vec<i64> = self.shape.iter().map(|&size| size as i64).collect();
        let description = Description {
            data,
            location,
            dimensions: sizes.len() as i32,
            data_type: self.data_type,
            shape: sizes.as_mut_ptr(),
            strides: strides.as_mut_ptr(),
            byte_offset: byte_offset as u64,
        };
        let flags = if self.vector.is_read_only() { READ_ONLY } else { 0 };
        let context = Box::into_raw(Box::new(Kept { vector: self.vector, location, _arrays: [sizes, strides] })).cast();
        let managed = match self.format {
            Format::Legacy => {
                Box::into_raw(Box::new(Legacy { description, context, deleter: Some(delete_legacy) })).cast()
            }
            Format::Versioned => {
                let (version, deleter) = ([MAJOR_VERSION, 0], Some(delete_versioned as _));
                Box::into_raw(Box::new(Versioned { version, context, deleter, flags, description })).cast()
            }
        };
        // SAFETY: the struct is new and of this format, and its context keeps the memory from any other writer. Only
        // a stream, whose maker has vouched for it, can have left work unordered.
        unsafe { Tensor::from_raw(managed, self.format) }
    }
}

/// What a managed struct points into.
struct Kept {
    vector: Box<dyn Vector>,
    location: Location,
    _arrays: [Vec<i64>; 2],
}

impl Kept {
    fn release(self) {
        #[cfg(feature = "cuda")]
        if self.location.device_type == DeviceType::CUDA
            && xpu_cuda::internal::wait_for_device(self.vector.queue()).is_err()
        {
            // The consumer's kernels may still be running, so the pool must not get the memory.
            return std::mem::forget(self);
        }
        drop((self.vector, self.location));
    }
}

unsafe extern "C" fn delete_versioned(managed: *mut Versioned) {
    // SAFETY: `finish` has boxed both, and a deleter is called once.
    unsafe { Box::from_raw(Box::from_raw(managed).context.cast::<Kept>()) }.release();
}

unsafe extern "C" fn delete_legacy(managed: *mut Legacy) {
    // SAFETY: as in `delete_versioned`.
    unsafe { Box::from_raw(Box::from_raw(managed).context.cast::<Kept>()) }.release();
}

impl fmt::Debug for Export {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Export of {:?} {} on {}", self.shape, self.data_type, self.vector.queue().device().id())
    }
}
