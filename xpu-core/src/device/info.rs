//! All that a driver reports about a device.

use super::{ComputeCapability, DeviceKind, DriverVersion, Extensions, IntelGpu, PciAddress, Uuid, VendorId};
use crate::MemoryKind;

bitflags::bitflags! {
    /// What kernels may do with a kind of memory. The bits are those of Intel's USM and of Level Zero.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct MemorySupport: u32 {
        /// Load and store.
        const ACCESS = 1;
        /// Use atomics.
        const ATOMICS = 2;
        /// Load and store while the host or another device does.
        const CONCURRENT = 4;
        /// Use atomics while the host or another device does.
        const CONCURRENT_ATOMICS = 8;
    }
}

macro_rules! device_info {
    ($($(#[$doc:meta])* $field:ident: $type:ty,)*) => {
        /// What a device's driver reports, queried once. `None` means that the driver does not say.
        ///
        /// ```
        /// use xpu_core::{DeviceKind, Extensions};
        ///
        /// let device = xpu_core::host::device();
        /// assert_eq!(device.info().kind(), DeviceKind::Cpu);
        /// assert!(device.info().extensions().contains(Extensions::FP64));
        /// ```
        #[derive(Clone, Debug)]
        pub struct DeviceInfo {
            name: String,
            kind: DeviceKind,
            vendor: Option<String>,
            uuid: Option<Uuid>,
            driver_version_text: Option<String>,
            sub_group_sizes: Vec<usize>,
            extension_names: Vec<String>,
            listed: Extensions,
            intel_gpu: Option<IntelGpu>,
            memory_support: [Option<MemorySupport>; 3],
            $($field: Option<$type>,)*
        }

        impl DeviceInfo {
            $($(#[$doc])* #[inline] pub fn $field(&self) -> Option<$type> { self.$field })*
        }

        impl DeviceInfoBuilder {
            /// A device of which nothing else is known yet.
            pub fn new(name: &str, kind: DeviceKind) -> Self {
                Self(DeviceInfo {
                    name: tidy(name),
                    kind,
                    vendor: None,
                    uuid: None,
                    driver_version_text: None,
                    sub_group_sizes: Vec::new(),
                    extension_names: Vec::new(),
                    listed: Extensions::empty(),
                    intel_gpu: None,
                    memory_support: [None; 3],
                    $($field: None,)*
                })
            }

            $($(#[$doc])* pub fn $field(mut self, value: Option<$type>) -> Self {
                self.0.$field = value;
                self
            })*
        }
    };
}

device_info! {
    /// The vendor's number.
    vendor_id: VendorId,
    /// The vendor's number for this model.
    device_id: u32,
    /// Whether it shares the host's memory, as CPUs and integrated GPUs do.
    is_integrated: bool,
    /// Its place on the PCI bus.
    pci_address: PciAddress,
    /// Which tile of its card it is, if it is one. Level Zero may show tiles as root devices.
    tile_index: u32,
    /// Cores, multiprocessors, or an Intel GPU's execution units.
    compute_units: u32,
    /// The most work-items in a work-group. A kernel may allow fewer.
    max_work_group_size: usize,
    /// The most work-items along each dimension of a work-group.
    max_work_item_sizes: [usize; 3],
    /// Bytes of global memory.
    global_memory: u64,
    /// Bytes of local memory for a work-group.
    local_memory: u64,
    /// Bytes of cache for global memory.
    cache_size: u64,
    /// Bytes in the largest single allocation.
    max_allocation: u64,
    /// Bytes that all of a kernel's arguments may take.
    max_parameter_size: usize,
    /// The width of a device address.
    address_bits: u32,
    /// The alignment of an allocation, in bytes.
    base_alignment: usize,
    /// Whether kernels may use ordinary system allocations.
    accesses_system_memory: bool,
    /// The generation of an NVIDIA GPU.
    compute_capability: ComputeCapability,
}

fn tidy(text: &str) -> String {
    text.split('\0').next().unwrap_or_default().trim().to_owned()
}

impl DeviceInfo {
    /// The device's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What sort of processor it is. One that claims to be several is a CPU.
    #[inline]
    pub fn kind(&self) -> DeviceKind {
        self.kind
    }

    /// Whether it is a GPU known to have memory of its own.
    #[inline]
    pub fn is_discrete_gpu(&self) -> bool {
        self.kind == DeviceKind::Gpu && self.is_integrated == Some(false)
    }

    /// The vendor's name.
    pub fn vendor(&self) -> Option<&str> {
        self.vendor.as_deref()
    }

    /// Its UUID, never all zeros. Tiles may share their root's.
    pub fn uuid(&self) -> Option<Uuid> {
        self.uuid
    }

    /// The driver's version as numbers.
    pub fn driver_version(&self) -> Option<DriverVersion> {
        self.driver_version_text()?.parse().ok()
    }

    /// The driver's version in its own words.
    pub fn driver_version_text(&self) -> Option<&str> {
        self.driver_version_text.as_deref()
    }

    /// The sizes that a sub-group or warp can have, ascending. Empty if unknown.
    pub fn sub_group_sizes(&self) -> &[usize] {
        &self.sub_group_sizes
    }

    /// What kernels may do with this kind of memory on the device's default route.
    pub fn memory_support(&self, kind: MemoryKind) -> Option<MemorySupport> {
        self.memory_support[kind as usize]
    }

    /// The extensions that the driver lists, and those that the architecture implies.
    pub fn extensions(&self) -> Extensions {
        self.listed | self.implied_extensions()
    }

    /// The extensions that the driver lists.
    pub fn listed_extensions(&self) -> Extensions {
        self.listed
    }

    /// The extensions that the architecture implies but the driver does not list.
    pub fn implied_extensions(&self) -> Extensions {
        self.intel_gpu().map_or(Extensions::empty(), |gpu| gpu.implied_extensions()) - self.listed
    }

    /// The driver's own list of extensions.
    pub fn extension_names(&self) -> &[String] {
        &self.extension_names
    }

    /// What is particular to an Intel GPU. `None` for other vendors and for CPU runtimes.
    pub fn intel_gpu(&self) -> Option<IntelGpu> {
        let is_intel_gpu = self.kind == DeviceKind::Gpu && self.vendor_id == Some(VendorId::INTEL);
        is_intel_gpu.then(|| self.intel_gpu.unwrap_or_default().with_listed(self.listed))
    }
}

/// Puts a [`DeviceInfo`] together from a driver's answers. Texts are trimmed, and end at their first NUL.
#[derive(Clone, Debug)]
#[must_use]
pub struct DeviceInfoBuilder(DeviceInfo);

impl DeviceInfoBuilder {
    /// The vendor's name.
    pub fn vendor(mut self, vendor: Option<&str>) -> Self {
        self.0.vendor = vendor.map(tidy);
        self
    }

    /// The UUID. All zeros count as none.
    pub fn uuid(mut self, uuid: Option<Uuid>) -> Self {
        self.0.uuid = uuid.filter(|uuid| !uuid.is_nil());
        self
    }

    /// The driver's version in its own words.
    pub fn driver_version(mut self, text: Option<&str>) -> Self {
        self.0.driver_version_text = text.map(tidy);
        self
    }

    /// The sizes that a sub-group can have.
    pub fn sub_group_sizes(mut self, mut sizes: Vec<usize>) -> Self {
        sizes.sort_unstable();
        self.0.sub_group_sizes = sizes;
        self
    }

    /// What kernels may do with a kind of memory.
    pub fn memory_support(mut self, kind: MemoryKind, support: Option<MemorySupport>) -> Self {
        self.0.memory_support[kind as usize] = support;
        self
    }

    /// The driver's list of extensions. OpenCL names among them set their flags.
    pub fn extension_names(mut self, names: Vec<String>) -> Self {
        self.0.listed |= Extensions::among(&names);
        self.0.extension_names = names;
        self
    }

    /// Extensions that the driver reports in another way than by their OpenCL names.
    pub fn extensions(mut self, listed: Extensions) -> Self {
        self.0.listed |= listed;
        self
    }

    /// The answers to Intel's queries. They count only on a GPU with Intel's vendor id.
    pub fn intel_gpu(mut self, gpu: IntelGpu) -> Self {
        self.0.intel_gpu = Some(gpu);
        self
    }

    /// The finished record.
    pub fn build(self) -> DeviceInfo {
        self.0
    }
}
