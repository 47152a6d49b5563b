//! The small values that name a device.

use std::{
    fmt,
    sync::atomic::{AtomicU64, Ordering},
};

/// Names a backend in selectors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BackendId(&'static str);

impl BackendId {
    /// `opencl`
    pub const OPENCL: Self = Self("opencl");
    /// `level-zero`
    pub const LEVEL_ZERO: Self = Self("level-zero");
    /// `cuda`
    pub const CUDA: Self = Self("cuda");
    /// `host`
    pub const HOST: Self = Self("host");

    /// Names a backend of your own, in lower-case letters, digits and hyphens.
    pub const fn new(name: &'static str) -> Self {
        Self(name)
    }

    /// The name.
    pub const fn name(self) -> &'static str {
        self.0
    }
}

impl fmt::Display for BackendId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.0)
    }
}

/// What sort of processor a device is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeviceKind {
    /// `cpu`
    Cpu,
    /// `gpu`
    Gpu,
    /// `accelerator`: anything else.
    Accelerator,
}

impl DeviceKind {
    pub(super) const ALL: [Self; 3] = [Self::Cpu, Self::Gpu, Self::Accelerator];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Gpu => "gpu",
            Self::Accelerator => "accelerator",
        }
    }
}

impl fmt::Display for DeviceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A PCI or Khronos vendor number. CPU runtimes may report Intel's on any processor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct VendorId(u32);

impl VendorId {
    /// 0x8086
    pub const INTEL: Self = Self(0x8086);
    /// 0x10de
    pub const NVIDIA: Self = Self(0x10de);
    /// 0x1002
    pub const AMD: Self = Self(0x1002);

    /// From the number.
    pub const fn new(number: u32) -> Self {
        Self(number)
    }

    /// The number.
    pub const fn get(self) -> u32 {
        self.0
    }
}

impl fmt::Display for VendorId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#06x}", self.0)
    }
}

/// A place on the PCI bus, which prints as `0000:3b:00.0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PciAddress([u32; 4]);

impl PciAddress {
    /// From its four numbers.
    pub const fn new(domain: u32, bus: u32, device: u32, function: u32) -> Self {
        Self([domain, bus, device, function])
    }

    /// The domain, bus, device and function.
    pub const fn parts(self) -> [u32; 4] {
        self.0
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [domain, bus, device, function] = self.0;
        write!(f, "{domain:04x}:{bus:02x}:{device:02x}.{function:x}")
    }
}

/// Tells every device and sub-device of every backend apart, even tiles that share a UUID.
///
/// It prints as a selector: `opencl:gpu:1`, or `opencl:gpu:1.0` for that device's first tile. A partition prints as
/// `opencl:cpu:0/3`, which no selector finds.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DeviceId {
    backend: BackendId,
    kind: DeviceKind,
    index: usize,
    tiles: Vec<u32>,
    partition: Option<u64>,
}

impl DeviceId {
    pub(super) fn root(backend: BackendId, kind: DeviceKind, index: usize) -> Self {
        Self { backend, kind, index, tiles: Vec::new(), partition: None }
    }

    pub(super) fn tile(&self, index: u32) -> Self {
        Self { tiles: [&self.tiles[..], &[index]].concat(), ..self.clone() }
    }

    pub(super) fn new_partition(&self) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self { partition: Some(NEXT.fetch_add(1, Ordering::Relaxed)), ..self.clone() }
    }

    /// Its backend.
    pub fn backend(&self) -> BackendId {
        self.backend
    }

    /// The index of each tile on the way down from the root device. Empty for a root.
    pub fn tile_path(&self) -> &[u32] {
        &self.tiles
    }

    /// Whether it came from [`Device::partition`](crate::Device::partition), or is a caller's own sub-device.
    pub fn is_partition(&self) -> bool {
        self.partition.is_some()
    }
}

impl fmt::Display for DeviceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tiles: String = self.tiles.iter().map(|tile| format!(".{tile}")).collect();
        let partition = self.partition.map_or_else(String::new, |serial| format!("/{serial}"));
        f.pad(&format!("{}:{}:{}{tiles}{partition}", self.backend, self.kind, self.index))
    }
}
