//! `clGetDeviceInfo`. A query that fails, or answers with the wrong size, gives "unknown".

use std::marker::PhantomData;

use bytemuck::Pod;
use cl3::ext::*;
use opencl3::device::get_device_data;
use xpu_core::{
    ComputeCapability, DeviceKind, DriverVersion, IntelGpu, IpVersion, MemoryKind, MemoryRoute, MemorySupport,
    PciAddress, Result, Uuid, VendorId, backend::DeviceInfoBuilder,
};

use crate::{error::failure, loader, usm::Usm};

const USM_QUERIES: [(MemoryKind, cl_device_info); 3] = [
    (MemoryKind::Device, CL_DEVICE_DEVICE_MEM_CAPABILITIES_INTEL),
    (MemoryKind::Shared, CL_DEVICE_SINGLE_DEVICE_SHARED_MEM_CAPABILITIES_INTEL),
    (MemoryKind::Host, CL_DEVICE_HOST_MEM_CAPABILITIES_INTEL),
];

#[derive(Clone, Copy)]
pub(crate) struct Query<'a>(cl_device_id, PhantomData<&'a ()>);

impl Query<'_> {
    /// # Safety
    /// `device` stays a live device while the query is used.
    pub(crate) unsafe fn new(device: cl_device_id) -> Self {
        Self(device, PhantomData)
    }

    pub(crate) fn value<T: Pod>(self, name: cl_device_info) -> Option<T> {
        loader::value(&get_device_data(self.0, name).ok()?)
    }

    pub(crate) fn list<T: Pod>(self, name: cl_device_info) -> Vec<T> {
        loader::list(&get_device_data(self.0, name).unwrap_or_default())
    }

    pub(crate) fn text(self, name: cl_device_info) -> Option<String> {
        Some(loader::text(&get_device_data(self.0, name).ok()?))
    }

    pub(crate) fn required<T: Pod>(self, name: cl_device_info) -> Result<T> {
        loader::required("clGetDeviceInfo", get_device_data(self.0, name))
    }

    pub(crate) fn platform(self) -> Result<cl_platform_id> {
        self.required(CL_DEVICE_PLATFORM).map(std::ptr::with_exposed_provenance_mut)
    }

    pub(crate) fn api_version(self) -> Result<(u32, u32)> {
        let answer = get_device_data(self.0, CL_DEVICE_VERSION).map_err(|status| failure("clGetDeviceInfo", status))?;
        let version: DriverVersion = loader::text(&answer).parse()?;
        Ok((version.major(), version.minor()))
    }

    fn extension_names(self) -> Vec<String> {
        self.text(CL_DEVICE_EXTENSIONS).unwrap_or_default().split_whitespace().map(String::from).collect()
    }

    /// A vendor's query is asked only of a driver that lists its extension, since others may use the number too.
    fn under(self, extension: &str) -> Option<Self> {
        self.extension_names().iter().any(|name| name == extension).then_some(self)
    }

    pub(crate) fn kind(self) -> DeviceKind {
        match self.value::<u64>(CL_DEVICE_TYPE).unwrap_or(0) {
            bits if bits & CL_DEVICE_TYPE_CPU != 0 => DeviceKind::Cpu,
            bits if bits & CL_DEVICE_TYPE_GPU != 0 => DeviceKind::Gpu,
            _ => DeviceKind::Accelerator,
        }
    }

    pub(crate) fn usm_support(self, query: cl_device_info) -> Option<MemorySupport> {
        let bits: u64 = self.under("cl_intel_unified_shared_memory")?.value(query)?;
        Some(MemorySupport::from_bits_truncate(bits as u32))
    }

    fn has_svm(self, capability: cl_device_svm_capabilities) -> bool {
        self.api_version().is_ok_and(|version| version >= (2, 0))
            && self.value::<u64>(CL_DEVICE_SVM_CAPABILITIES).is_some_and(|bits| bits & capability != 0)
    }

    fn is_integrated(self) -> Option<bool> {
        match self.kind() {
            DeviceKind::Cpu => Some(true),
            _ => self.value::<u32>(CL_DEVICE_HOST_UNIFIED_MEMORY).map(|unified| unified != 0),
        }
    }

    pub(crate) fn memory_routes(self) -> Vec<MemoryRoute> {
        let accessible = |&(_, query)| self.usm_support(query).is_some_and(|s| s.contains(MemorySupport::ACCESS));
        // SAFETY: the device has just named its platform.
        let loads = |platform| unsafe { Usm::load(platform) }.is_some();
        // On a card with its own memory fine-grained SVM stays on the host, which would make device memory slow.
        let fine = self.has_svm(CL_DEVICE_SVM_FINE_GRAIN_BUFFER) && self.is_integrated() == Some(true);
        let routes = [
            (MemoryRoute::Usm, USM_QUERIES.iter().all(accessible) && self.platform().is_ok_and(loads)),
            (MemoryRoute::FineSvm, fine),
            (MemoryRoute::CoarseSvm, self.has_svm(CL_DEVICE_SVM_COARSE_GRAIN_BUFFER)),
            (MemoryRoute::Buffers, true),
        ];
        routes.into_iter().filter_map(|(route, possible)| possible.then_some(route)).collect()
    }

    pub(crate) fn describe(self) -> DeviceInfoBuilder {
        let intel = self.under("cl_intel_device_attribute_query");
        let nvidia = self.under("cl_nv_device_attribute_query");
        let pci = self.under("cl_khr_pci_bus_info").and_then(|query| query.value(CL_DEVICE_PCI_BUS_INFO_KHR));
        let uuid = self.under("cl_khr_device_uuid").and_then(|query| query.value(CL_DEVICE_UUID_KHR));
        let compute_capability = nvidia.and_then(|query| {
            let major = query.value(CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV)?;
            Some(ComputeCapability::new(major, query.value(CL_DEVICE_COMPUTE_CAPABILITY_MINOR_NV)?))
        });
        let item_sizes = self.list::<usize>(CL_DEVICE_MAX_WORK_ITEM_SIZES);
        let builder = DeviceInfoBuilder::new(&self.text(CL_DEVICE_NAME).unwrap_or_default(), self.kind())
            .vendor(self.text(CL_DEVICE_VENDOR).as_deref())
            .vendor_id(self.value(CL_DEVICE_VENDOR_ID).map(VendorId::new))
            .device_id(intel.and_then(|query| query.value(CL_DEVICE_ID_INTEL)))
            .is_integrated(self.is_integrated())
            .uuid(uuid.map(Uuid::from_bytes))
            .pci_address(
                pci.map(|[domain, bus, device, function]: [u32; 4]| PciAddress::new(domain, bus, device, function)),
            )
            .driver_version(self.text(CL_DRIVER_VERSION).as_deref())
            .compute_units(self.value(CL_DEVICE_MAX_COMPUTE_UNITS))
            .max_work_group_size(self.value(CL_DEVICE_MAX_WORK_GROUP_SIZE))
            .max_work_item_sizes(item_sizes.first_chunk().copied())
            .sub_group_sizes(self.sub_group_sizes())
            .global_memory(self.value(CL_DEVICE_GLOBAL_MEM_SIZE))
            .local_memory(self.value(CL_DEVICE_LOCAL_MEM_SIZE))
            .cache_size(self.value(CL_DEVICE_GLOBAL_MEM_CACHE_SIZE))
            .max_allocation(self.value(CL_DEVICE_MAX_MEM_ALLOC_SIZE))
            .max_parameter_size(self.value(CL_DEVICE_MAX_PARAMETER_SIZE))
            .address_bits(self.value(CL_DEVICE_ADDRESS_BITS))
            .base_alignment(self.value::<u32>(CL_DEVICE_MEM_BASE_ADDR_ALIGN).map(|bits| bits as usize / 8))
            .extension_names(self.extension_names())
            .compute_capability(compute_capability)
            .intel_gpu(intel.map(Self::intel_gpu).unwrap_or_default());
        self.describe_memory(builder)
    }

    fn describe_memory(self, builder: DeviceInfoBuilder) -> DeviceInfoBuilder {
        let route = self.memory_routes().first().copied();
        let plain = MemorySupport::ACCESS | MemorySupport::ATOMICS;
        let fine =
            if self.has_svm(CL_DEVICE_SVM_ATOMICS) { MemorySupport::all() } else { plain | MemorySupport::CONCURRENT };
        let system = self.usm_support(CL_DEVICE_SHARED_SYSTEM_MEM_CAPABILITIES_INTEL);
        let system = system.is_some_and(|support| support.contains(MemorySupport::ACCESS));
        let builder = builder.accesses_system_memory(Some(system || self.has_svm(CL_DEVICE_SVM_FINE_GRAIN_SYSTEM)));
        USM_QUERIES.into_iter().fold(builder, |builder, (kind, query)| {
            let support = match route {
                Some(MemoryRoute::Usm) => self.usm_support(query),
                Some(MemoryRoute::FineSvm) => Some(fine),
                _ => Some(plain),
            };
            builder.memory_support(kind, support)
        })
    }

    fn sub_group_sizes(self) -> Vec<usize> {
        let width = |extension, name| self.under(extension)?.value::<u32>(name).map(|width| vec![width as usize]);
        let intel = self.under("cl_intel_required_subgroup_size").map(|q| q.list(CL_DEVICE_SUB_GROUP_SIZES_INTEL));
        // PoCL 7 lists every number from 0 to its largest work-group, of which only the powers of two are of any use.
        intel
            .map(|sizes: Vec<usize>| sizes.into_iter().filter(|size| size.is_power_of_two()).collect())
            .or_else(|| width("cl_nv_device_attribute_query", CL_DEVICE_WARP_SIZE_NV))
            .or_else(|| width("cl_amd_device_attribute_query", CL_DEVICE_WAVEFRONT_WIDTH_AMD))
            .unwrap_or_default()
    }

    fn intel_gpu(self) -> IntelGpu {
        let features = self.value::<u64>(CL_DEVICE_FEATURE_CAPABILITIES_INTEL).unwrap_or(0);
        IntelGpu::default()
            .with_ip_version(IpVersion::from_raw(self.value(CL_DEVICE_IP_VERSION_INTEL).unwrap_or(0)))
            .with_dp4a(features & CL_DEVICE_FEATURE_FLAG_DP4A_INTEL != 0)
            .with_systolic(features & CL_DEVICE_FEATURE_FLAG_DPAS_INTEL != 0)
    }
}
