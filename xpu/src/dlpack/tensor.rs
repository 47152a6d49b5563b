//! The owner of a managed struct, whoever made it.

use std::{ffi::c_void, fmt, mem::ManuallyDrop, ptr::NonNull};

use xpu_core::Result;

use super::{
    DataType, Location,
    abi::{Description, Legacy, MAJOR_VERSION, READ_ONLY, Versioned},
    invalid, unsupported,
};

/// Which of DLPack's two managed structs a tensor is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// `DLManagedTensorVersioned`, of DLPack 1.0 and later. Its Python capsule is named `dltensor_versioned`.
    Versioned,
    /// `DLManagedTensor`, which has no read-only flag. Its Python capsule is named `dltensor`.
    Legacy,
}

/// A tensor in transit between two libraries. Dropping it calls its deleter.
pub struct Tensor {
    managed: NonNull<c_void>,
    format: Format,
}

// SAFETY: DLPack lets any thread call a deleter, and nothing changes the struct.
unsafe impl Send for Tensor {}
// SAFETY: as for `Send`.
unsafe impl Sync for Tensor {}

impl Tensor {
    /// Takes over another library's struct.
    ///
    /// # Errors
    /// The pointer is null, or the struct has a major version other than 1. Its deleter has then been called.
    ///
    /// # Safety
    /// - `managed` is null, or a struct of this format that truly describes initialised memory. The caller owns it, and
    ///   gives it up.
    /// - The producer's work on the memory has ended, or precedes the [`Stream`](super::Stream) of the queue that
    ///   will import it. Other code touches the memory again only after [`Imported::hand_back`](super::Imported::hand_back)
    ///   or the deleter, except to read it while xpu does not write. Of a tensor with gaps, the memory is all from its lowest
    ///   element to its highest.
    pub unsafe fn from_raw(managed: *mut c_void, format: Format) -> Result<Self> {
        let tensor = Self { managed: NonNull::new(managed).ok_or_else(|| invalid("the tensor is null"))?, format };
        // SAFETY: every version of the struct starts with its version.
        match (format == Format::Versioned).then(|| unsafe { (*managed.cast::<Versioned>()).version }) {
            Some([major, minor]) if major != MAJOR_VERSION => {
                Err(unsupported(format!("the tensor is of DLPack {major}.{minor}; ask its producer for version 1")))
            }
            _ => Ok(tensor),
        }
    }

    /// Gives up the struct. Whoever gets it must call its deleter once, from any thread.
    pub fn into_raw(self) -> *mut c_void {
        ManuallyDrop::new(self).managed.as_ptr()
    }

    /// Which struct it is.
    pub fn format(&self) -> Format {
        self.format
    }

    /// Where its memory is.
    pub fn location(&self) -> Location {
        self.description().location
    }

    /// The type of its elements, by which to choose the one to [import](Self::import) it as.
    pub fn data_type(&self) -> DataType {
        self.description().data_type
    }

    /// Its dimensions.
    ///
    /// # Errors
    /// They are missing, or one is negative.
    pub fn shape(&self) -> Result<Vec<usize>> {
        let malformed = || invalid("the tensor's shape is missing, or has a negative number");
        let sizes = self.numbers(self.description().shape).ok_or_else(malformed)?;
        sizes.iter().map(|&size| usize::try_from(size).map_err(|_| malformed())).collect()
    }

    /// The steps between neighbours in each dimension, unless the producer has left those of a compact tensor out.
    pub(super) fn strides(&self) -> Option<&[i64]> {
        self.numbers(self.description().strides)
    }

    /// `array` is the description's shape or strides.
    fn numbers(&self, array: *mut i64) -> Option<&[i64]> {
        match usize::try_from(self.description().dimensions).ok()? {
            0 => Some(&[]),
            // SAFETY: whoever made this value has vouched that such an array has a number for each dimension.
            dimensions => (!array.is_null()).then(|| unsafe { std::slice::from_raw_parts(array, dimensions) }),
        }
    }

    /// Whether its producer forbids writing to it.
    pub fn is_read_only(&self) -> bool {
        // SAFETY: the struct is live, and of version 1.
        self.format == Format::Versioned && unsafe { self.managed.cast::<Versioned>().as_ref() }.flags & READ_ONLY != 0
    }

    pub(super) fn description(&self) -> Description {
        // SAFETY: the struct is live, and of this format and version 1.
        unsafe {
            match self.format {
                Format::Versioned => self.managed.cast::<Versioned>().as_ref().description,
                Format::Legacy => self.managed.cast::<Legacy>().as_ref().description,
            }
        }
    }
}

impl Drop for Tensor {
    fn drop(&mut self) {
        let (versioned, legacy) = (self.managed.cast::<Versioned>().as_ptr(), self.managed.cast::<Legacy>().as_ptr());
        // SAFETY: this value owns the struct, whose deleter has the same place in every version.
        unsafe {
            match self.format {
                Format::Versioned => (*versioned).deleter.into_iter().for_each(|deleter| deleter(versioned)),
                Format::Legacy => (*legacy).deleter.into_iter().for_each(|deleter| deleter(legacy)),
            }
        }
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} tensor of {} on {}", self.format, self.description().data_type, self.location())
    }
}
