//! The backends of this build, and the default device among them.

use std::sync::{LazyLock, Mutex};

use xpu_core::{
    Backend, BackendId, Device, DeviceKind, Engine, EngineFactory, Error, ErrorKind, Queue, Result, Selector,
};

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
                Backend::new($id, [Err(Error::new(ErrorKind::Unavailable, message))])
            });
            &ABSENT
        };
        ($id, discover)
    }};
}

const CUDA: (BackendId, Discover) = backend!(BackendId::CUDA, "cuda", xpu_cuda::backend);

/// CUDA is left out altogether when its feature is off, so that such a program sees no change.
const BACKENDS: &[(BackendId, Discover)] = &[
    #[cfg(feature = "cuda")]
    CUDA,
    backend!(BackendId::OPENCL, "opencl", xpu_ocl::backend),
    backend!(BackendId::LEVEL_ZERO, "level-zero", xpu_l0::backend),
    (BackendId::HOST, xpu_core::host::backend),
];

/// Every backend, with its devices or the reason that it has none. The first call opens the loaders.
pub fn backends() -> &'static [&'static Backend] {
    static ALL: LazyLock<Vec<&Backend>> = LazyLock::new(|| BACKENDS.iter().map(|(_, discover)| discover()).collect());
    &ALL
}

/// Every root device of every backend, the host last.
pub fn devices() -> Vec<Device> {
    backends().iter().flat_map(|backend| backend.devices()).cloned().collect()
}

/// The numbered list of all devices of one kind.
pub fn factory(kind: DeviceKind) -> EngineFactory {
    EngineFactory::new(backends().iter().copied(), kind)
}

/// The device that a selector picks. Other backends than the one it names are opened only to word the error.
pub fn find_device(selector: &Selector) -> Result<Device> {
    let (cuda, discover_cuda) = CUDA;
    if selector.allows(cuda) {
        let found = selector.find([discover_cuda()]);
        let names_cuda = !selector.allows(BackendId::HOST);
        // CUDA comes first, so nothing can outrank its discrete card. Not opening OpenCL saves a start 0.1 s or more.
        if found.as_ref().is_ok_and(|device| device.info().is_discrete_gpu()) {
            return found;
        } else if names_cuda {
            return selector
                .find(backends().iter().copied().filter(|other| other.id() != cuda).chain([discover_cuda()]));
        }
    }
    let allowed = BACKENDS.iter().filter(|(id, _)| selector.allows(*id)).map(|(_, discover)| discover());
    selector.find(allowed).or_else(|_| selector.find(backends().iter().copied()))
}

/// The device that `XPU_DEVICE` selects. Without that: a discrete GPU, else an integrated one, else a CPU driver, else
/// the host. A selector that matches nothing is an error.
pub fn default_device() -> Result<Device> {
    let setting = std::env::var_os("XPU_DEVICE").unwrap_or_default();
    let setting = setting.to_string_lossy();
    let selector = setting.parse().map_err(|error: Error| {
        let available = Selector::list(backends().iter().copied());
        Error::new(ErrorKind::InvalidInput, format!("{error}. Available: {available}"))
    });
    selector.and_then(|selector| find_device(&selector)).map_err(|error| error.context("XPU_DEVICE"))
}

/// The process's one engine on the [default device](default_device), with its pools and programs. It stays open.
pub fn default_engine() -> Result<Engine> {
    static DEFAULT: Mutex<Option<Engine>> = Mutex::new(None);
    let mut default = xpu_core::sync::lock(&DEFAULT);
    match &*default {
        Some(engine) => Ok(engine.clone()),
        None => Ok(default.insert(default_device()?.open()?).clone()),
    }
}

/// The [shared queue](Engine::default_queue) of the [default engine](default_engine).
pub fn default_queue() -> Result<Queue> {
    default_engine()?.default_queue()
}
