//! Devices: what they are, what they can do, and how to pick one.
//!
//! Each backend looks for its devices once, and keeps them in a [`Backend`] until the process ends. A [`Device`] opens
//! no context and holds no memory. It has an identity, a [`DeviceInfo`] that was queried when it was found, and the
//! means to open an [`Engine`]. A [`Selector`] picks a device by text, and an [`EngineFactory`] by number.
//!
//! # Invariants
//!
//! - Devices are equal exactly if their [`DeviceId`]s are. One card seen through two backends is two devices, which we
//!   call *twins*.
//! - A driver or platform that fails hides no other. Its error is kept in [`Backend::problems`].
//! - What a driver does not report is `None`, and not an error.

mod discovery;
mod extensions;
mod factory;
mod id;
mod info;
mod intel;
mod selector;
mod uuid;
mod version;

use std::{
    ffi::c_void,
    fmt,
    hash::{Hash, Hasher},
    sync::{Arc, Mutex, OnceLock},
};

pub use discovery::Backend;
pub use extensions::Extensions;
pub use factory::EngineFactory;
pub use id::{BackendId, DeviceId, DeviceKind, PciAddress, VendorId};
pub use info::{DeviceInfo, DeviceInfoBuilder, MemorySupport};
pub use intel::{Arch, IntelGpu, IpVersion, ProductFamily};
pub use selector::Selector;
pub use uuid::Uuid;
pub use version::{ComputeCapability, DriverVersion};

use crate::{
    Engine, EngineOptions, Error, MemoryRoute, Result, backend::DeviceImpl, fork::Process, program, sync::lock,
};

/// How to divide a device's compute units.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Partition {
    /// As many sub-devices of this many units as fit.
    Equally(u32),
    /// One sub-device for each count.
    Counts(Vec<u32>),
}

/// A device, a tile of one or a partition of one. Clones are equal.
///
/// ```
/// let device = xpu_core::host::device();
/// assert_eq!(device.id().to_string(), "host:cpu:0");
/// assert!(device.info().compute_units() >= Some(1));
/// let engine = device.open()?;
/// assert_eq!(engine.device(), &device);
/// # Ok::<(), xpu_core::Error>(())
/// ```
#[derive(Clone)]
pub struct Device(Arc<Shared>);

struct Shared {
    id: DeviceId,
    info: DeviceInfo,
    routes: Vec<MemoryRoute>,
    /// Tiles point back at their parent, so they and it are never dropped. Neither are a backend's root devices.
    tiles: Mutex<Option<Vec<Device>>>,
    loads_native_binaries: OnceLock<bool>,
    driver: Box<dyn DeviceImpl>,
    parent: Option<Device>,
    found_in: Process,
}

impl Device {
    fn new(id: DeviceId, info: DeviceInfo, driver: Box<dyn DeviceImpl>, parent: Option<&Self>) -> Self {
        let (tiles, loads_native_binaries) = Default::default();
        Self(Arc::new(Shared {
            id,
            info,
            routes: driver.memory_routes(),
            tiles,
            loads_native_binaries,
            driver,
            parent: parent.cloned(),
            found_in: parent.map_or_else(Process::current, |parent| parent.0.found_in),
        }))
    }

    pub(crate) fn driver(&self) -> &dyn DeviceImpl {
        &*self.0.driver
    }

    /// Fails in a forked child of the process that started this device's driver. The host has no driver.
    pub(crate) fn check_process(&self) -> Result<()> {
        self.0.found_in.check().or_else(|error| if self.backend() == BackendId::HOST { Ok(()) } else { Err(error) })
    }

    /// Its identity, which prints as its selector.
    pub fn id(&self) -> &DeviceId {
        &self.0.id
    }

    /// The backend that it is seen through.
    pub fn backend(&self) -> BackendId {
        self.0.id.backend()
    }

    /// What its driver reports.
    #[inline]
    pub fn info(&self) -> &DeviceInfo {
        &self.0.info
    }

    /// Opens a new engine with the default options.
    ///
    /// # Errors
    /// As for [`open_with`](Self::open_with).
    pub fn open(&self) -> Result<Engine> {
        self.open_with(&EngineOptions::new())
    }

    /// Opens a new engine.
    ///
    /// # Errors
    /// The device lacks the memory route that the options or `XPU_MEMORY_ROUTE` ask for, the driver refuses, or this
    /// process was forked after the driver had started.
    pub fn open_with(&self, options: &EngineOptions) -> Result<Engine> {
        self.check_process()?;
        let engine = self.0.driver.open(options.route_for(self)?);
        Ok(Engine::new(self.clone(), engine.map_err(|error| error.context(format_args!("cannot open {self}")))?))
    }

    /// The memory routes that an engine on it can take, the default first.
    pub fn memory_routes(&self) -> &[MemoryRoute] {
        &self.0.routes
    }

    /// Its tiles, or none. Each call gives the same devices.
    ///
    /// # Errors
    /// The driver fails to list them.
    pub fn sub_devices(&self) -> Result<Vec<Self>> {
        let mut tiles = lock(&self.0.tiles);
        if tiles.is_none() && !self.id().is_partition() {
            let found = (0..).zip(self.0.driver.tiles()?);
            let tile = |(index, tile): (u32, Box<dyn DeviceImpl>)| {
                Self::new(self.id().tile(index), tile.info(), tile, Some(self))
            };
            *tiles = Some(found.map(tile).collect());
        }
        Ok(tiles.clone().unwrap_or_default())
    }

    /// Divides its compute units between new sub-devices.
    ///
    /// # Errors
    /// A count is 0, the counts exceed its compute units, or its driver cannot divide it in this way.
    pub fn partition(&self, partition: &Partition) -> Result<Vec<Self>> {
        let counts = match partition {
            Partition::Equally(units) => std::slice::from_ref(units),
            Partition::Counts(counts) => counts,
        };
        let units = self.info().compute_units().unwrap_or(u32::MAX);
        if counts.is_empty() || counts.contains(&0) || counts.iter().map(|&n| u64::from(n)).sum::<u64>() > units.into()
        {
            let id = self.id();
            return Err(Error::invalid(format!("cannot divide the {units} compute units of {id} as {partition:?}")));
        }
        let parts = self.0.driver.partition(partition).map_err(|error| error.context(self.id()))?;
        Ok(parts.into_iter().map(|part| self.partition_from(part)).collect())
    }

    pub(crate) fn partition_from(&self, part: Box<dyn DeviceImpl>) -> Self {
        Self::new(self.id().new_partition(), part.info(), part, Some(self))
    }

    /// The device that it is a tile or partition of.
    pub fn parent(&self) -> Option<&Self> {
        self.0.parent.as_ref()
    }

    /// The device at the top of its parents, or itself.
    pub fn root(&self) -> &Self {
        self.parent().map_or(self, Self::root)
    }

    /// Whether it loads native binaries. The first call finds out: it builds a kernel, exports it and loads it.
    pub fn loads_native_binaries(&self) -> bool {
        let probe = || self.open().and_then(|engine| program::round_trip(engine.context())).is_ok();
        *self.0.loads_native_binaries.get_or_init(probe)
    }

    /// The `cl_device_id` or `ze_device_handle_t`, valid while the device lives. On CUDA it is the number of the
    /// `CUdevice`, and so may be 0. Null for the host.
    pub fn native(&self) -> *mut c_void {
        self.0.driver.native()
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl Eq for Device {}

impl Hash for Device {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id().hash(state);
    }
}

/// The selector and the name, as in `opencl:gpu:0 (NVIDIA H100)`.
impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.id(), self.info().name())
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
