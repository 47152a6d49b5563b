//! What one backend found.

use super::{BackendId, Device, DeviceId};
use crate::{Error, ErrorKind, Result, backend::DeviceImpl};

/// A backend's devices, and what went wrong while it looked for them.
///
/// ```
/// let host = xpu_core::host::backend();
/// assert_eq!((host.id().name(), host.devices().len()), ("host", 1));
/// assert!(host.status().is_ok());
/// ```
#[derive(Clone, Debug)]
pub struct Backend {
    id: BackendId,
    devices: Vec<Device>,
    problems: Vec<Error>,
}

impl Backend {
    /// Numbers the devices of each kind in the order given. An error hides no other device.
    /// A backend calls this once and keeps the result.
    pub fn new(id: BackendId, found: impl IntoIterator<Item = Result<Box<dyn DeviceImpl>>>) -> Self {
        let mut backend = Self { id, devices: Vec::new(), problems: Vec::new() };
        for device in found {
            match device {
                Ok(device) => {
                    let info = device.info();
                    let index = backend.devices.iter().filter(|other| other.info().kind() == info.kind()).count();
                    backend.devices.push(Device::new(DeviceId::root(id, info.kind(), index), info, device, None));
                }
                Err(problem) => backend.problems.push(problem),
            }
        }
        backend
    }

    /// Which backend it is.
    pub fn id(&self) -> BackendId {
        self.id
    }

    /// Its root devices.
    pub fn devices(&self) -> &[Device] {
        &self.devices
    }

    /// The loaders, platforms and drivers that failed, even if others gave devices.
    pub fn problems(&self) -> &[Error] {
        &self.problems
    }

    /// Succeeds if it has a device. The error says why it has none, and what to install.
    pub fn status(&self) -> Result<()> {
        match (self.devices.is_empty(), self.problems.first()) {
            (false, _) => Ok(()),
            (true, Some(problem)) => Err(problem.clone()),
            (true, None) => Err(Error::new(ErrorKind::Unavailable, format!("no {} driver has a device", self.id))),
        }
    }
}
