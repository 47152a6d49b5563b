//! Picks devices as a program with default features does, though the command has the `cuda` feature too.

use xpu::{BackendId, Device, Result, Selector};

/// The device that the selector picks with default features, if there is one.
fn find_without_cuda(selector: &Selector) -> Option<Device> {
    let default_features = xpu::backends().iter().copied().filter(|backend| backend.id() != BackendId::CUDA);
    selector.find(default_features).ok()
}

/// The default device of a program with default features, if it has one.
pub(crate) fn default_without_cuda() -> Option<Device> {
    find_without_cuda(&std::env::var_os("XPU_DEVICE").unwrap_or_default().to_str()?.parse().ok()?)
}

/// A CUDA device only if nothing else matches `XPU_DEVICE`.
pub(crate) fn default() -> Result<Device> {
    default_without_cuda().map_or_else(xpu::default_device, Ok)
}

/// A CUDA device only if nothing else matches.
pub(crate) fn find(selector: &Selector) -> Result<Device> {
    // For a selector that names a backend, the others need not be opened.
    let names_backend = !selector.allows(BackendId::CUDA) || !selector.allows(BackendId::HOST);
    let preferred = if names_backend { None } else { find_without_cuda(selector) };
    preferred.map_or_else(|| xpu::find_device(selector), Ok)
}
