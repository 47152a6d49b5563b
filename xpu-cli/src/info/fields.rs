//! What is known of a device, once for both JSON and text.

use serde_json::{Map, Value};
use xpu::{Device, MemoryKind, MemorySupport};

pub(super) struct Field {
    pub(super) key: &'static str,
    pub(super) json: Value,
    pub(super) text: String,
}

pub(super) fn field(key: &'static str, value: impl Into<Value>) -> Field {
    let json = value.into();
    Field { key, text: text_of(&json), json }
}

fn text_of(value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::Bool(yes) => if *yes { "yes" } else { "no" }.into(),
        Value::Number(number) => number.to_string(),
        Value::String(text) => text.clone(),
        Value::Array(items) if items.is_empty() => "-".into(),
        Value::Array(items) => items.iter().map(text_of).collect::<Vec<_>>().join(" "),
        Value::Object(map) => {
            map.iter().map(|(key, value)| format!("{key}: {}", text_of(value))).collect::<Vec<_>>().join("; ")
        }
    }
}

fn printed(key: &'static str, value: Option<impl ToString>) -> Field {
    field(key, value.map(|value| value.to_string()))
}

fn bytes(key: &'static str, value: Option<u64>) -> Field {
    let exact =
        |bytes| if bytes < 1024 { crate::size(bytes) } else { format!("{} ({bytes} bytes)", crate::size(bytes)) };
    Field { key, json: value.into(), text: value.map_or_else(|| "-".into(), exact) }
}

fn hexadecimal(key: &'static str, value: Option<u32>) -> Field {
    Field { key, json: value.into(), text: value.map_or_else(|| "-".into(), |number| format!("{number:#06x}")) }
}

pub(super) fn of(device: &Device) -> Vec<Field> {
    let (info, intel) = (device.info(), device.info().intel_gpu());
    let abilities =
        |support: MemorySupport| support.iter_names().map(|(name, _)| name.to_lowercase()).collect::<Value>();
    let kinds = [MemoryKind::Device, MemoryKind::Shared, MemoryKind::Host].into_iter();
    let support: Map<_, _> =
        kinds.map(|kind| (kind.to_string(), info.memory_support(kind).map(abilities).into())).collect();
    vec![
        printed("selector", Some(device.id())),
        field("backend", device.backend().name()),
        printed("kind", Some(info.kind())),
        field("name", info.name()),
        field("vendor", info.vendor()),
        hexadecimal("vendor_id", info.vendor_id().map(|vendor| vendor.get())),
        hexadecimal("device_id", info.device_id()),
        field("integrated", info.is_integrated()),
        printed("uuid", info.uuid()),
        printed("pci_address", info.pci_address()),
        field("tile_index", info.tile_index()),
        field("driver_version", info.driver_version_text()),
        field("compute_units", info.compute_units()),
        field("max_work_group_size", info.max_work_group_size()),
        field("max_work_item_sizes", info.max_work_item_sizes().map(Vec::from)),
        field("sub_group_sizes", info.sub_group_sizes()),
        bytes("global_memory", info.global_memory()),
        bytes("local_memory", info.local_memory()),
        bytes("cache_size", info.cache_size()),
        bytes("max_allocation", info.max_allocation()),
        bytes("max_parameter_size", info.max_parameter_size().map(|bytes| bytes as u64)),
        field("address_bits", info.address_bits()),
        bytes("base_alignment", info.base_alignment().map(|bytes| bytes as u64)),
        field("memory_routes", device.memory_routes().iter().map(|route| format!("{route:?}")).collect::<Value>()),
        field("memory_support", support),
        field("system_memory", info.accesses_system_memory()),
        printed("compute_capability", info.compute_capability()),
        printed("arch", intel.and_then(|gpu| gpu.arch())),
        printed("ip_version", intel.and_then(|gpu| gpu.ip_version())),
        printed("product_family", intel.and_then(|gpu| gpu.product_family())),
        field("systolic", intel.is_some_and(|gpu| gpu.has_systolic())),
        field("dp4a", intel.map(|gpu| gpu.has_dp4a())),
        field("efficient_64bit", intel.map(|gpu| gpu.has_efficient_64bit())),
        printed("opencl_twin", xpu::bridge::opencl_twin(device).ok().as_ref().map(Device::id)),
        field("extensions", info.extension_names()),
        field("implied_extensions", info.implied_extensions().names().collect::<Value>()),
    ]
}
