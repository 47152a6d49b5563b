//! Matrix products, attention and norms, on any device. They are kernels that a user could have written.
//!
//! ```
//! use xpu_usm::UsmVec;
//!
//! let queue = xpu_core::host::device().open()?.create_queue()?;
//! let (a, mut c) = (UsmVec::from_slice(&queue, &[1.0f32, 2.0, 3.0, 4.0])?, UsmVec::<f32>::zeroed(&queue, 4)?);
//! xpu_math::matmul(&queue, c.shaped_mut([2, 2])?, a.shaped([2, 2])?, a.shaped([2, 2])?.t())?;
//! assert_eq!(c.to_vec()?, [5.0, 11.0, 11.0, 25.0]);
//! # Ok::<(), xpu_core::Error>(())
//! ```
//!
//! No call waits. Each chooses its tiles from the shapes and the device by a fixed rule, so its results repeat bit for bit.

#![forbid(unsafe_code)]

mod attention;
mod factor;
mod layers;
mod matmul;

pub use attention::{Attention, Mask, attention};
pub use layers::{layer_norm, rms_norm, softmax};
pub use matmul::{Matmul, matmul};
use xpu_core::{Error, ErrorKind};

fn invalid(message: String) -> Error {
    Error::new(ErrorKind::InvalidInput, message)
}
