//! Reaches OpenCL from any backend, and carries kernels between backends that see the same hardware.
//!
//! A kernel's native binary is `kernel.program().binary()` on every backend. Memory does not cross: two backends have
//! separate contexts.
//!
//! ```
//! let engine = xpu::default_queue()?.engine().clone();
//! match xpu::bridge::opencl_engine(&engine) {
//!     Ok(opencl) => println!("{} is {}", engine.device(), opencl.device()),
//!     Err(reason) => println!("{reason}"),
//! }
//! # Ok::<(), xpu::Error>(())
//! ```

use xpu_core::{BackendId, Binary, Device, Engine, Error, ErrorKind, Kernel, Result, Source};

/// The OpenCL device or tile that is the same hardware as `device`. An OpenCL device is its own twin.
///
/// # Errors
/// No OpenCL device has its UUID, several do, or the `opencl` feature is off.
pub fn opencl_twin(device: &Device) -> Result<Device> {
    #[cfg(feature = "opencl")]
    return xpu_ocl::twin_of(device);
    #[cfg(not(feature = "opencl"))]
    Err(Error::new(ErrorKind::Unavailable, format!("{device} has no OpenCL twin: xpu's `opencl` feature is off")))
}

/// An OpenCL engine on the same hardware. An OpenCL engine gives itself, and so its context. For any other, each call
/// opens a new context on the [twin](opencl_twin).
pub fn opencl_engine(engine: &Engine) -> Result<Engine> {
    match engine.device().backend() {
        BackendId::OPENCL => Ok(engine.clone()),
        _ => opencl_twin(engine.device())?.open(),
    }
}

/// A binary of the kernel's program for `clCreateProgramWithBinary` on its [twin](opencl_twin). That of a Level Zero
/// kernel is loaded there and exported again, so OpenCL has accepted it once.
///
/// # Errors
/// There is no twin, or it refuses the binary. A CUDA kernel has none for OpenCL: build its source on the twin.
pub fn opencl_binary(kernel: &Kernel) -> Result<Binary> {
    let device = kernel.program().device();
    match device.backend() {
        BackendId::OPENCL => kernel.program().binary(),
        _ => load_kernel(kernel, &opencl_twin(device)?.open()?)?.program().binary(),
    }
}

/// The same kernel on another engine, from its native binary and with its signature. Nothing is compiled.
///
/// # Errors
/// The engine is not on the kernel's card, through the same backend or another, or its driver refuses the binary.
/// CUDA and OpenCL always refuse each other's, so build the source on the other engine instead.
pub fn load_kernel(kernel: &Kernel, engine: &Engine) -> Result<Kernel> {
    let (from, to) = (kernel.program().device(), engine.device());
    if from.root() != to.root() && opencl_twin(from)?.root() != opencl_twin(to)?.root() {
        let message = format!("kernel `{}` was built for {from}, which is other hardware than {to}", kernel.name());
        return Err(Error::new(ErrorKind::InvalidInput, message));
    }
    // SAFETY: a driver has just exported the binary, for this same hardware.
    let source = unsafe { Source::new().binary(kernel.program().binary()?) };
    engine.build(source)?.kernel(kernel.name())
}
