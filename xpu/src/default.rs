//! The default device: the one that the user has named, or else the best that works.

use std::sync::{LazyLock, Mutex};

use xpu_core::{BackendId, Device, Engine, Error, ErrorKind, Queue, Result, Selector, internal::lock};

use crate::{backends, bridge::opencl_twin, discovery::ranked, find_device, known_answers};

struct Choice {
    device: Device,
    /// The engine that showed it to work. A card's context is slow to make, so this becomes the default engine.
    engine: Option<Engine>,
    passed_over: Vec<(Device, Error)>,
}

static CHOICE: LazyLock<Choice> = LazyLock::new(|| {
    let mut passed_over = Vec::new();
    for device in ranked().filter(|device| device.backend() != BackendId::HOST) {
        match try_out(&device) {
            Ok(engine) => return Choice { device, engine, passed_over },
            Err(error) => {
                log::warn!("{device} is not the default device: {error}");
                passed_over.push((device, error));
            }
        }
    }
    Choice { device: xpu_core::host::device(), engine: None, passed_over }
});

/// An engine whose driver gives right results. Another device would not mend a wrong `XPU_`
/// variable, so then this one stays the default, with no engine, and whatever reads that variable reports it.
fn try_out(device: &Device) -> Result<Option<Engine>> {
    let is_users =
        |error: &Error| matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::Unsupported | ErrorKind::Io);
    let engine = match device.open() {
        Err(error) if is_users(&error) => return Ok(None),
        engine => engine?,
    };
    // CUDA runs Rust kernels with no compiler. So a card that has none gives way only to its twin, which runs OpenCL C too.
    if device.backend() != BackendId::CUDA || opencl_twin(device).is_ok() {
        engine.check_compiler()?;
    }
    match engine.passes_check("Rust kernels", || known_answers::are_given_by(&engine)) {
        Ok(false) => Err(Error::new(ErrorKind::Driver, "its driver gives wrong results for a Rust kernel")),
        Err(error) if !is_users(&error) || error.kind() == ErrorKind::Unsupported => Err(error),
        _ => Ok(Some(engine)),
    }
}

/// What `XPU_DEVICE` says, unless that is nothing.
fn named() -> Option<String> {
    let setting = std::env::var_os("XPU_DEVICE")?.to_string_lossy().into_owned();
    (!setting.trim().is_empty()).then_some(setting)
}

/// The device that `XPU_DEVICE` selects. Without that, the best that works: a discrete GPU, else an integrated one, else a
/// CPU driver, else the host.
///
/// A device works if it opens, and gives the known answers of a small kernel. The first call finds that out,
/// and logs a warning for each device that it [passes over](passed_over). A device that `XPU_DEVICE` names is not tried.
///
/// # Errors
/// `XPU_DEVICE` matches nothing.
pub fn default_device() -> Result<Device> {
    let Some(setting) = named() else { return Ok(CHOICE.device.clone()) };
    let selector = setting.parse().map_err(|error: Error| {
        let available = Selector::list(backends().iter().copied());
        Error::new(ErrorKind::InvalidInput, format!("{error}. Available: {available}"))
    });
    selector.and_then(|selector| find_device(&selector)).map_err(|error| error.context("XPU_DEVICE"))
}

/// The devices that would have been the [default](default_device) if they worked, each with the reason that it does not.
pub fn passed_over() -> &'static [(Device, Error)] {
    if named().is_some() { &[] } else { &CHOICE.passed_over }
}

/// The process's one engine on the [default device](default_device), with its pools and programs. It stays open.
pub fn default_engine() -> Result<Engine> {
    static DEFAULT: Mutex<Option<Engine>> = Mutex::new(None);
    let mut default = lock(&DEFAULT);
    if let Some(engine) = &*default {
        return Ok(engine.clone());
    }
    let tried = named().map_or_else(|| CHOICE.engine.clone(), |_| None);
    Ok(default.insert(tried.map_or_else(|| default_device()?.open(), Ok)?).clone())
}

/// The [shared queue](Engine::default_queue) of the [default engine](default_engine).
pub fn default_queue() -> Result<Queue> {
    default_engine()?.default_queue()
}
