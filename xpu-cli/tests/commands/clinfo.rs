//! The OpenCL fields beside those of `clinfo`, an independent reader of the same drivers.

use std::{collections::HashMap, process::Command};

use serde_json::Value;

use crate::{
    harness::{setup, skip},
    json, xpu,
};

const NUMBERS: [(&str, &str); 10] = [
    ("vendor_id", "CL_DEVICE_VENDOR_ID"),
    ("compute_units", "CL_DEVICE_MAX_COMPUTE_UNITS"),
    ("max_work_group_size", "CL_DEVICE_MAX_WORK_GROUP_SIZE"),
    ("global_memory", "CL_DEVICE_GLOBAL_MEM_SIZE"),
    ("local_memory", "CL_DEVICE_LOCAL_MEM_SIZE"),
    ("max_allocation", "CL_DEVICE_MAX_MEM_ALLOC_SIZE"),
    ("max_parameter_size", "CL_DEVICE_MAX_PARAMETER_SIZE"),
    ("address_bits", "CL_DEVICE_ADDRESS_BITS"),
    ("base_alignment", "CL_DEVICE_MEM_BASE_ADDR_ALIGN"),
    ("cache_size", "CL_DEVICE_GLOBAL_MEM_CACHE_SIZE"),
];

const TEXTS: [(&str, &str); 6] = [
    ("name", "CL_DEVICE_NAME"),
    ("vendor", "CL_DEVICE_VENDOR"),
    ("driver_version", "CL_DRIVER_VERSION"),
    ("extensions", "CL_DEVICE_EXTENSIONS"),
    ("max_work_item_sizes", "CL_DEVICE_MAX_WORK_ITEM_SIZES"),
    ("uuid", "CL_DEVICE_UUID_KHR"),
];

/// PoCL derives its memory from what the machine reports at that moment, so it is told a figure.
const STEADY: (&str, &str) = ("POCL_MEMORY_LIMIT", "1");

/// The devices of `clinfo --raw`, whose rows are `[PLATFORM/INDEX] NAME VALUE...`.
fn parse(text: &str) -> Vec<HashMap<&str, String>> {
    let mut devices: Vec<HashMap<_, _>> = Vec::new();
    for row in
        text.lines().filter_map(|row| row.strip_prefix('[')?.split_once(']')).filter(|(at, _)| !at.ends_with('*'))
    {
        let mut words = row.1.split_whitespace();
        let Some(name) = words.next() else { continue };
        if name == "CL_DEVICE_NAME" {
            devices.push(HashMap::new());
        }
        if let Some(device) = devices.last_mut() {
            device.entry(name).or_insert(words.collect::<Vec<_>>().join(" "));
        }
    }
    devices
}

fn words(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::Array(items) => items.iter().map(words).collect::<Vec<_>>().join(" "),
        Value::String(text) => text.split_whitespace().collect::<Vec<_>>().join(" "),
        other => other.to_string(),
    }
}

#[test]
fn opencl_fields_agree_with_clinfo() {
    let required = ["pocl", "intel-cpu", "rusticl", "sim-"].iter().any(|name| setup().starts_with(name));
    let text = Command::new("clinfo").arg("--raw").envs([STEADY]).output().map(|done| done.stdout).unwrap_or_default();
    let text = String::from_utf8_lossy(&text);
    let theirs = parse(&text);
    if theirs.is_empty() {
        assert!(!required, "clinfo must be installed, and must find a device on {}", setup());
        return skip("it needs clinfo and an OpenCL device");
    }
    let report = json(xpu(&["info"]).envs([STEADY]));
    let ours: Vec<_> =
        report["devices"].as_array().unwrap().iter().filter(|ours| ours["backend"] == "opencl").collect();
    assert_eq!(ours.len(), theirs.len());
    for (ours, theirs) in ours.into_iter().zip(theirs) {
        let number = |name| {
            let text: &str = theirs.get(name)?;
            Some(text.strip_prefix("0x").map_or_else(|| text.parse(), |hex| u64::from_str_radix(hex, 16)).unwrap())
        };
        for (key, name) in NUMBERS {
            // clinfo leaves out the size of a cache that is not there.
            let expected = number(name).unwrap_or(0) / if key == "base_alignment" { 8 } else { 1 };
            assert_eq!(ours[key], expected, "{key}");
        }
        for (key, name) in TEXTS {
            assert_eq!(words(&ours[key]), theirs.get(name).map_or("", String::as_str), "{key}");
        }
        if let Some(sizes) = theirs.get("CL_DEVICE_SUB_GROUP_SIZES_INTEL") {
            let sizes = sizes.split(' ').filter_map(|size| size.parse::<u64>().ok());
            assert_eq!(ours["sub_group_sizes"], sizes.filter(|size| size.is_power_of_two()).collect::<Value>());
        }
        assert!(theirs["CL_DEVICE_TYPE"].contains(&words(&ours["kind"]).to_uppercase()));
        if let Some(id) = number("CL_DEVICE_ID_INTEL") {
            assert_eq!(ours["device_id"], id);
        }
        let features = theirs.get("CL_DEVICE_FEATURE_CAPABILITIES_INTEL");
        assert_eq!(ours["systolic"], features.is_some_and(|features| features.contains("DPAS")));
        assert!(ours["kind"] == "gpu" || ours["arch"].is_null());
    }
}
