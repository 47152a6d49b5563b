//! What the driver says about a device.

use std::ffi::{c_int, c_uint};

use xpu_core::{
    ComputeCapability, DeviceInfo, DeviceKind, Error, Extensions, MemoryKind, MemorySupport, PciAddress, Result, Uuid,
    VendorId, backend::DeviceInfoBuilder,
};

use crate::{
    grid::Range,
    loader::{self, Driver, Location, Ordinal, PageProperties},
};

/// The alignment that CUDA promises for every allocation.
pub(crate) const ALIGNMENT: usize = 256;
/// Bytes of parameters that every device and driver takes.
const PARAMETER_BYTES: usize = 4096;

/// `CUdevice_attribute`
#[derive(Clone, Copy)]
enum Attribute {
    MaxThreadsPerBlock = 1,
    MaxBlockX = 2,
    MaxBlockY = 3,
    MaxBlockZ = 4,
    MaxGridX = 5,
    MaxGridY = 6,
    MaxGridZ = 7,
    WarpSize = 10,
    Multiprocessors = 16,
    Integrated = 18,
    ComputeMode = 20,
    PciBus = 33,
    PciDevice = 34,
    L2CacheSize = 38,
    UnifiedAddressing = 41,
    PciDomain = 50,
    CapabilityMajor = 75,
    CapabilityMinor = 76,
    HostNativeAtomics = 86,
    PageableMemoryAccess = 88,
    ConcurrentManagedAccess = 89,
    MaxSharedMemoryOptIn = 97,
    UsesHostPageTables = 100,
    VirtualMemory = 102,
    RdmaWithVirtualMemory = 110,
    MemoryPools = 115,
    /// From CUDA 12.3.
    MpsEnabled = 133,
    /// From CUDA 12.8. The device's id is in the high half, and the vendor's in the low one.
    PciIds = 139,
}

/// What the backend itself needs to know about a device.
pub(crate) struct Properties {
    pub(crate) driver: &'static Driver,
    pub(crate) ordinal: Ordinal,
    pub(crate) uuid: Uuid,
    pub(crate) capability: ComputeCapability,
    pub(crate) memory: usize,
    pub(crate) local_memory: u32,
    pub(crate) warp_size: u32,
    pub(crate) max_block: [usize; 3],
    pub(crate) max_grid: [u32; 3],
    /// Whether the host may touch managed memory while kernels run on other memory. Windows and Tegra forbid that.
    pub(crate) has_concurrent_managed_memory: bool,
    pub(crate) frees_in_stream_order: bool,
    /// Whether the device reads the host's ordinary memory by itself, as Grace Hopper does.
    pub(crate) uses_host_page_tables: bool,
    pub(crate) paging: Option<Paging>,
    name: String,
}

fn attribute(driver: &Driver, device: Ordinal, attribute: Attribute) -> Result<u32> {
    let mut value = 0;
    // SAFETY: the driver has listed the device, and refuses an attribute that it does not know.
    unsafe { driver.cuDeviceGetAttribute(&mut value, attribute as c_int, device) }?;
    Ok(value as u32)
}

impl Properties {
    pub(crate) fn query(driver: &'static Driver, index: c_int) -> Result<Self> {
        use Attribute::*;
        let (mut ordinal, mut name, mut uuid, mut memory) = (0, [0u8; 256], [0; 16], 0);
        // SAFETY: the name has the room given, and the other outputs have their types.
        unsafe {
            driver.cuDeviceGet(&mut ordinal, index)?;
            driver.cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as c_int, ordinal)?;
            driver.cuDeviceGetUuid_v2(&mut uuid, ordinal)?;
            driver.cuDeviceTotalMem_v2(&mut memory, ordinal)?;
        }
        let get = |which| attribute(driver, ordinal, which);
        if get(UnifiedAddressing)? == 0 {
            return Err(Error::unsupported("it has no unified addressing"));
        }
        Ok(Self {
            driver,
            ordinal,
            uuid: Uuid::from_bytes(uuid),
            capability: ComputeCapability::new(get(CapabilityMajor)?, get(CapabilityMinor)?),
            memory,
            local_memory: get(MaxSharedMemoryOptIn)?,
            warp_size: get(WarpSize)?,
            max_block: [get(MaxBlockX)?, get(MaxBlockY)?, get(MaxBlockZ)?].map(|size| size.max(1) as usize),
            max_grid: [get(MaxGridX)?, get(MaxGridY)?, get(MaxGridZ)?].map(|size| size.max(1)),
            has_concurrent_managed_memory: get(ConcurrentManagedAccess)? != 0,
            frees_in_stream_order: get(MemoryPools)? != 0,
            uses_host_page_tables: get(UsesHostPageTables)? != 0,
            paging: match get(VirtualMemory)? {
                0 => None,
                _ => Some(Paging::query(driver, ordinal, get(RdmaWithVirtualMemory)? != 0)?),
            },
            name: loader::text(&name),
        })
    }

    /// Whether the card may refuse a context beside ours: in an exclusive mode, or behind the multi-process service.
    pub(crate) fn limits_contexts(&self) -> bool {
        let is_set = |which| attribute(self.driver, self.ordinal, which).is_ok_and(|value| value != 0);
        is_set(Attribute::ComputeMode) || is_set(Attribute::MpsEnabled)
    }

    /// A query that fails here gives "unknown".
    pub(crate) fn describe(&self) -> DeviceInfo {
        use Attribute::*;
        let get = |which| attribute(self.driver, self.ordinal, which).ok();
        let flag = |which| get(which).map(|value| value != 0);
        let pci_address = || Some(PciAddress::new(get(PciDomain)?, get(PciBus)?, get(PciDevice)?, 0));
        // CUDA has no list of extensions. These are what OpenCL C may use on every card that CUDA 12 supports.
        let extensions = Extensions::FP64
            | Extensions::GLOBAL_INT32_BASE_ATOMICS
            | Extensions::GLOBAL_INT32_EXTENDED_ATOMICS
            | Extensions::LOCAL_INT32_BASE_ATOMICS
            | Extensions::LOCAL_INT32_EXTENDED_ATOMICS
            | Extensions::INT64_BASE_ATOMICS
            | Extensions::INT64_EXTENDED_ATOMICS;
        let plain = MemorySupport::ACCESS | MemorySupport::ATOMICS;
        let beside_host = match flag(HostNativeAtomics) {
            Some(true) => MemorySupport::all(),
            _ => plain | MemorySupport::CONCURRENT,
        };
        DeviceInfoBuilder::new(&self.name, DeviceKind::Gpu)
            .vendor(Some("NVIDIA Corporation"))
            .vendor_id(Some(VendorId::NVIDIA))
            .device_id(get(PciIds).map(|ids| ids >> 16).filter(|&id| id != 0))
            .is_integrated(flag(Integrated))
            .uuid(Some(self.uuid))
            .pci_address(pci_address())
            .driver_version(self.driver_version().as_deref())
            .compute_units(get(Multiprocessors))
            .max_work_group_size(get(MaxThreadsPerBlock).map(|size| size as usize))
            .max_work_item_sizes(Some(self.max_block))
            .sub_group_sizes(vec![self.warp_size as usize])
            .global_memory(Some(self.memory as u64))
            .local_memory(Some(self.local_memory.into()))
            .cache_size(get(L2CacheSize).map(u64::from))
            .max_allocation(Some(self.memory as u64))
            .max_parameter_size(Some(PARAMETER_BYTES - Range::BYTES))
            .address_bits(Some(64))
            .base_alignment(Some(ALIGNMENT))
            .accesses_system_memory(flag(PageableMemoryAccess))
            .compute_capability(Some(self.capability))
            .extension_names(extensions.names().map(String::from).collect())
            .memory_support(MemoryKind::Device, Some(plain))
            .memory_support(MemoryKind::Shared, Some(beside_host))
            .memory_support(MemoryKind::Host, Some(beside_host))
            .build()
    }

    /// Such as `580.178.04 (CUDA 13.0)`. CUDA tells only the second part, and Linux's kernel module the first.
    fn driver_version(&self) -> Option<String> {
        let (major, minor) = self.driver.version().ok()?;
        let module = std::fs::read_to_string("/proc/driver/nvidia/version").unwrap_or_default();
        let is_release = |word: &&str| word.contains('.') && word.bytes().all(|b| b == b'.' || b.is_ascii_digit());
        Some(match module.lines().next().and_then(|line| line.split_whitespace().find(is_release)) {
            Some(release) => format!("{release} (CUDA {major}.{minor})"),
            None => format!("CUDA {major}.{minor}"),
        })
    }
}

/// How a device's pages are made.
#[derive(Clone, Copy)]
pub(crate) struct Paging {
    pub(crate) page_size: usize,
    pub(crate) properties: PageProperties,
}

impl Paging {
    /// With `allows_rdma`, a network card can read the pages as it can any other device memory.
    fn query(driver: &Driver, device: Ordinal, allows_rdma: bool) -> Result<Self> {
        /// `CU_MEM_ALLOCATION_TYPE_PINNED` and `CU_MEM_ALLOC_GRANULARITY_MINIMUM`.
        const PINNED: c_uint = 1;
        const MINIMUM: c_int = 0;
        let properties = PageProperties {
            allocation_type: PINNED,
            handle_types: 0,
            location: Location(1, device),
            win32_metadata: 0,
            compression: 0,
            allows_rdma: allows_rdma.into(),
            reserved: [0; 6],
        };
        let mut page_size = 0;
        // SAFETY: the properties name a listed device.
        unsafe { driver.cuMemGetAllocationGranularity(&mut page_size, &properties, MINIMUM) }?;
        Ok(Self { page_size, properties })
    }
}
