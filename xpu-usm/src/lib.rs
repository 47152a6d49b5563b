//! [`UsmVec`], a growable vector in device, shared or pinned memory, and its views.
//!
//! Fills, resizes and device copies return at once, and whatever gives a value to the host waits for what it needs.
//! Memory comes from the engine's pool, and may be dropped or regrown while a device still uses it.
//!
//! ```
//! use xpu_usm::UsmVec;
//!
//! let queue = xpu_core::host::device().open()?.create_queue()?;
//! let mut values = UsmVec::from_slice(&queue, &[1.0f32, 2.0])?;
//! values.resize(4, 9.0)?;
//! values.slice_mut(1..3)?.fill(0.5)?;
//! assert_eq!(values.to_vec()?, [1.0, 0.5, 0.5, 9.0]);
//! # Ok::<(), xpu_core::Error>(())
//! ```

mod access;
mod algorithms;
mod argument;
mod chain;
mod element;
mod fill;
mod kind;
mod random;
mod results;
mod rows;
mod shaped;
mod staging;
mod transfer;
mod vec;
mod view;

pub use algorithms::ElementIndex;
pub use chain::{DeviceItems, IntoItems, Items, Segments};
pub use kind::{HostVisible, Kind, OnDevice, Pinned, Shared};
pub use shaped::{NdView, NdViewMut, Rectangle};
pub use vec::{CastError, UsmVec};
pub use view::{UsmSlice, UsmSliceMut};
/// The elements of sums, extremes and sorts.
#[doc(no_inline)]
pub use xpu_kernel::Numeric as Number;
#[doc(no_inline)]
pub use xpu_kernel::{Chain, Dense};

/// A queue on the host, and one for each memory route of each OpenCL device that executes.
#[cfg(test)]
fn test_queues() -> Vec<xpu_core::Queue> {
    let is_simulated = std::env::var("XPU_TEST_DRIVER").is_ok_and(|name| name.starts_with("sim-"));
    let drivers = xpu_ocl::backend().devices().iter().filter(|_| !is_simulated).cloned();
    let on_routes = |device: xpu_core::Device| {
        let options = device.memory_routes().iter().map(|&route| xpu_core::EngineOptions::new().memory_route(route));
        options.map(|options| device.open_with(&options).unwrap().create_queue().unwrap()).collect::<Vec<_>>()
    };
    drivers.chain([xpu_core::host::device()]).flat_map(on_routes).collect()
}
