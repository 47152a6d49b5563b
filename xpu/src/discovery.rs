//! The backends of this build.

use std::sync::LazyLock;

use xpu_core::{Backend, BackendId, Device, DeviceKind, EngineFactory, Result, Selector};

type Discover = fn() -> &'static Backend;

/// A backend whose feature is off is still listed, with that as its status.
macro_rules! backend {
    ($id:expr, $feature:literal, $discover:path) => {{
        #[cfg(feature = $feature)]
        let discover: Discover = $discover;
        #[cfg(not(feature = $feature))]
        let discover: Discover = || {
            static ABSENT: LazyLock<Backend> = LazyLock::new(|| {
                let message = concat!("this program was built without xpu's `", $feature, "` feature");
                Backend::new($id, [Err(xpu_core::Error::new(xpu_core::ErrorKind::Unavailable, message))])
            });
            &ABSENT
        };
        ($id, discover)
    }};
}

/// Of two that see one card, the earlier is the better route to it.
const BACKENDS: [(BackendId, Discover); 4] = [
    backend!(BackendId::CUDA, "cuda", xpu_cuda::backend),
    backend!(BackendId::OPENCL, "opencl", xpu_ocl::backend),
    backend!(BackendId::LEVEL_ZERO, "level-zero", xpu_l0::backend),
    (BackendId::HOST, xpu_core::host::backend),
];

/// Every backend, with its devices or the reason that it has none. The first call opens the loaders.
pub fn backends() -> &'static [&'static Backend] {
    static ALL: LazyLock<Vec<&Backend>> = LazyLock::new(|| BACKENDS.iter().map(|(_, discover)| discover()).collect());
    &ALL
}

/// Every root device of every backend, the host last. A card that CUDA has is not listed again for NVIDIA's OpenCL.
pub fn devices() -> Vec<Device> {
    let on_cuda = factory(DeviceKind::Gpu).backend(BackendId::CUDA);
    let is_listed = |device: &&Device| device.backend() == BackendId::CUDA || on_cuda.index_of(device).is_none();
    backends().iter().flat_map(|backend| backend.devices()).filter(is_listed).cloned().collect()
}

/// The numbered list of all devices of one kind.
pub fn factory(kind: DeviceKind) -> EngineFactory {
    EngineFactory::new(backends().iter().copied(), kind)
}

/// The device that a selector picks. Other backends than the one it names are opened only to word the error.
pub fn find_device(selector: &Selector) -> Result<Device> {
    let allowed = || BACKENDS.iter().filter(|(id, _)| selector.allows(*id)).map(|(_, discover)| discover());
    // Nothing outranks a discrete card of the first backend, and not opening the others saves a start 0.1 s or more.
    match selector.find(allowed().take(1)) {
        Ok(device) if device.info().is_discrete_gpu() => Ok(device),
        _ => selector.find(allowed()).or_else(|_| selector.find(backends().iter().copied())),
    }
}

/// Every root device, the best first. The other backends are opened only once the first one's discrete cards are used up.
pub(crate) fn ranked() -> impl Iterator<Item = Device> {
    let first =
        Vec::from_iter(BACKENDS[0].1().devices().iter().filter(|device| device.info().is_discrete_gpu()).cloned());
    let (count, all) = (first.len(), std::iter::once_with(|| Selector::ranked(backends().iter().copied())));
    first.into_iter().chain(all.flatten().skip(count))
}
