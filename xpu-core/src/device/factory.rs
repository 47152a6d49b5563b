//! A numbered list of the devices of one kind, over all backends.

use super::{Backend, BackendId, Device, DeviceKind, VendorId};
use crate::{Engine, Error, ErrorKind, Result};

/// Counts the devices of one kind, and opens engines on them by index.
///
/// Hardware that two backends see is listed once: through the [preferred](Self::prefer) backend, else through CUDA,
/// else through OpenCL.
///
/// ```
/// use xpu_core::{DeviceKind, EngineFactory, host};
///
/// let cpus = EngineFactory::new([host::backend()], DeviceKind::Cpu);
/// let engine = cpus.create(0)?;
/// assert_eq!(cpus.index_of(engine.device()), Some(0));
/// assert!(cpus.create(cpus.count()).is_err());
/// # Ok::<(), xpu_core::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct EngineFactory {
    kind: DeviceKind,
    candidates: Vec<Device>,
    preferred: Option<BackendId>,
    keep_twins: bool,
}

impl EngineFactory {
    /// Lists the devices of every vendor, in the order of `backends`.
    pub fn new<'a>(backends: impl IntoIterator<Item = &'a Backend>, kind: DeviceKind) -> Self {
        let devices = backends.into_iter().flat_map(Backend::devices);
        let candidates = devices.filter(|device| device.info().kind() == kind).cloned().collect();
        Self { kind, candidates, preferred: None, keep_twins: false }
    }

    /// Lists only this vendor's devices.
    pub fn vendor(mut self, vendor: VendorId) -> Self {
        self.candidates.retain(|device| device.info().vendor_id() == Some(vendor));
        self
    }

    /// Lists only this backend's devices.
    pub fn backend(mut self, backend: BackendId) -> Self {
        self.candidates.retain(|device| device.backend() == backend);
        self
    }

    /// Takes this backend for hardware that several see.
    pub fn prefer(self, preferred: BackendId) -> Self {
        Self { preferred: Some(preferred), ..self }
    }

    /// Lists hardware once for each backend that sees it.
    pub fn keep_twins(self) -> Self {
        Self { keep_twins: true, ..self }
    }

    /// The devices, by index.
    pub fn devices(&self) -> Vec<Device> {
        let favoured =
            [self.preferred.unwrap_or(BackendId::CUDA), self.preferred.map_or(BackendId::OPENCL, |_| BackendId::CUDA)];
        let rank = |position: usize, device: &Device| (favoured.map(|backend| device.backend() != backend), position);
        let all = || self.candidates.iter().enumerate();
        let is_shadowed = |position, device: &Device| {
            all().any(|(at, other)| are_twins(device, other) && rank(at, other) < rank(position, device))
        };
        let listed = all().filter(|&(position, device)| self.keep_twins || !is_shadowed(position, device));
        listed.map(|(_, device)| device.clone()).collect()
    }

    /// How many devices there are.
    pub fn count(&self) -> usize {
        self.devices().len()
    }

    /// The device at `index`.
    ///
    /// # Errors
    /// `index` is not below the [count](Self::count).
    pub fn device(&self, index: usize) -> Result<Device> {
        let devices = self.devices();
        devices.get(index).cloned().ok_or_else(|| {
            let message = format!("{} index {index} is out of range: the count is {}", self.kind, devices.len());
            Error::new(ErrorKind::NotFound, message)
        })
    }

    /// Opens a new engine on the device at `index`.
    ///
    /// # Errors
    /// `index` is not below the [count](Self::count), or the device does not [open](Device::open).
    pub fn create(&self, index: usize) -> Result<Engine> {
        self.device(index)?.open()
    }

    /// The index of the device's root, or of the same hardware seen through another backend.
    pub fn index_of(&self, device: &Device) -> Option<usize> {
        let (devices, root) = (self.devices(), device.root());
        let own = devices.iter().position(|listed| listed == root);
        own.or_else(|| devices.iter().position(|listed| are_twins(listed, root)))
    }
}

/// Whether two backends show the same card. A tile that is shown as a root has a UUID of its own, but its card's bus. So
/// has a MIG instance on CUDA, while NVIDIA's OpenCL may give the card's UUID for it.
fn are_twins(a: &Device, b: &Device) -> bool {
    let (one, other) = (a.info(), b.info());
    let same_uuid = one.uuid().is_some() && one.uuid() == other.uuid();
    let same_bus = one.pci_address().is_some() && one.pci_address() == other.pci_address();
    let uuids_decide = [one, other].iter().all(|info| info.uuid().is_some() && info.tile_index().is_none());
    let has_cuda = [a, b].iter().any(|device| device.backend() == BackendId::CUDA);
    a.backend() != b.backend() && (same_uuid || (same_bus && (has_cuda || !uuids_decide)))
}
