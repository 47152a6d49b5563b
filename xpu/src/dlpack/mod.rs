//! Trades tensors with NumPy, PyTorch, CuPy and others through [DLPack](https://dmlc.github.io/dlpack), with no copy.
//!
//! A [`Tensor`] owns one of DLPack's managed structs, versioned or legacy, and calls its deleter once. [`Export`] makes
//! one of a vector, and [`Tensor::import`] makes views of one. What carries the struct across, such as a Python
//! capsule, is the caller's business; the `dlpack` example shows that part.
//!
//! ```
//! use xpu::{dlpack::Export, prelude::*};
//!
//! let queue = xpu::host::device().open()?.create_queue()?;
//! let values = UsmVec::from_slice(&queue, &[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0])?;
//! let tensor = Export::from(values).shape(&[2, 3]).finish()?; // `tensor.into_raw()` is for another library
//!
//! let mut matrix = tensor.import::<f32>(&queue)?;
//! matrix.view_mut()?.slice_mut(..3)?.fill(0.0)?;
//! assert_eq!((matrix.shape(), matrix.view().sum()?), ([2, 3].as_slice(), 15.0));
//! # Ok::<(), xpu::Error>(())
//! ```

mod abi;
mod export;
mod import;
mod stream;
mod tensor;

pub use abi::{Bool, DataType, DeviceType, Element, Location};
pub use export::Export;
pub use import::{Imported, ImportedView};
pub use stream::Stream;
pub use tensor::{Format, Tensor};
use xpu_core::{Error, ErrorKind};

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidInput, message)
}

fn unsupported(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unsupported, message)
}
