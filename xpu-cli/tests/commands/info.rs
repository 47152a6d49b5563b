use serde_json::{Value, json};

use crate::{
    harness::{setup, skip},
    json, output, refused, xpu,
};

const KEYS: &str = "selector backend kind name vendor_id uuid compute_units max_work_group_size global_memory cache_size \
                    max_allocation max_parameter_size address_bits driver_version extensions arch systolic sub_devices \
                    opencl_twin";

fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap()
}

#[test]
fn every_device_is_in_the_table_and_the_json_and_its_selector_finds_it() {
    let (report, table) = (json(&mut xpu(&["info"])), output(&mut xpu(&["info"])));
    assert_eq!(items(&report["devices"]).last().unwrap()["selector"], "host:cpu:0");
    for device in items(&report["devices"]).iter().flat_map(|root| items(&root["sub_devices"]).iter().chain([root])) {
        let selector = device["selector"].as_str().unwrap();
        KEYS.split(' ').for_each(|key| assert!(device.get(key).is_some(), "{selector} has no {key}"));
        let row = table.lines().find(|row| row.contains(&format!("{selector} "))).unwrap();
        assert!(row.contains(device["name"].as_str().unwrap()));
        assert_eq!(row.starts_with('*'), report["default"] == selector);
        assert_eq!(json(&mut xpu(&["info", selector]))["devices"][0]["selector"], selector);
    }
    let details = output(&mut xpu(&["info", "HOST"]));
    assert!(["host:cpu:0", "global memory", "loads native binaries"].iter().all(|part| details.contains(part)));
}

#[test]
fn a_card_that_runs_no_kernel_is_passed_over_with_the_reason_unless_it_is_named() {
    if setup() != "cuda-stub" {
        return skip("it needs the stand-in for CUDA");
    }
    let choice = |report: Value| json!([report["default"], report["passed_over"][0]["selector"]]);
    assert_eq!(choice(json(&mut xpu(&["info"]))), json!(["host:cpu:0", "cuda:gpu:0"]));
    assert_eq!(choice(json(xpu(&["info"]).env("XPU_DEVICE", "cuda"))), json!(["cuda:gpu:0", null]));
    assert!(output(&mut xpu(&["info"])).contains("cuda:gpu:0 is not the default: "));
}

#[test]
fn a_backend_without_a_driver_says_what_to_install() {
    let hidden = [("OCL_ICD_VENDORS", "/dev/null"), ("ZE_ENABLE_ALT_DRIVERS", "/dev/null")];
    let table = output(xpu(&["info"]).envs(hidden).env_remove("OCL_ICD_FILENAMES"));
    for backend in ["opencl", "level-zero"] {
        let reason = table.lines().find(|line| line.starts_with(&format!("{backend} is unavailable"))).expect(&table);
        assert!(reason.contains("install"), "{reason}");
    }
}

#[test]
fn a_selector_that_matches_nothing_lists_what_exists() {
    refused(&mut xpu(&["info", "host:gpu"]), &["host:gpu", "host:cpu:0"]);
    refused(xpu(&["info"]).env("XPU_DEVICE", "host:gpu"), &["XPU_DEVICE", "host:cpu:0"]);
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    for arguments in [&["info"][..], &["info", "--json"], &["info", "host"]] {
        let (_, closed) = std::io::pipe().unwrap();
        let ended = xpu(arguments).stdout(closed).output().unwrap();
        assert!(ended.status.success() && !String::from_utf8_lossy(&ended.stderr).contains("pipe"), "{ended:?}");
    }
}

#[test]
fn simulated_gpus_have_their_architecture_tiles_and_twins_on_both_backends() {
    let (arch, systolic, roots, tiles) = match setup().as_str() {
        "sim-skl" => ("gen9", false, 1, 0),
        "sim-tgllp" => ("xe_lp", false, 1, 0),
        "sim-dg2" => ("xe_hpg", true, 1, 0),
        "sim-pvc" => ("xe_hpc", true, 2, 2),
        "sim-bmg" | "sim-lnl" => ("xe2", true, 1, 0),
        "sim-ptl" => ("xe3", true, 1, 0),
        _ => return skip("it needs one of Intel's simulated GPUs"),
    };
    let report = json(&mut xpu(&["info"]));
    let gpus: Vec<_> = items(&report["devices"]).iter().filter(|device| device["kind"] == "gpu").collect();
    assert_eq!(gpus.len(), 2 * roots);
    for gpu in gpus {
        assert_eq!(items(&gpu["sub_devices"]).len(), tiles);
        for device in items(&gpu["sub_devices"]).iter().chain([gpu]) {
            let twin = device["selector"].as_str().unwrap().replace("level-zero", "opencl");
            assert_eq!(
                json!([device["arch"], device["systolic"], device["opencl_twin"]]),
                json!([arch, systolic, twin])
            );
        }
    }
}
