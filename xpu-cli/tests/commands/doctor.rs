use std::process::Command;

use serde_json::Value;

use crate::{
    harness::{setup, skip},
    json, output, refused, xpu,
};

const CHECKS: [&str; 6] = ["memory", "ordering", "kernels", "rust", "algorithms", "bandwidth"];

/// The standard output of a run that must find a fault.
#[track_caller]
fn findings(command: &mut Command) -> String {
    let ended = command.output().unwrap();
    assert!(ended.status.code() == Some(1) && String::from_utf8_lossy(&ended.stderr).contains("failed"), "{ended:?}");
    String::from_utf8(ended.stdout).unwrap()
}

#[test]
fn every_device_that_executes_passes_and_has_its_bandwidths() {
    if setup().starts_with("sim-") {
        return skip("nothing executes in simulation");
    } else if setup() == "cuda-stub" {
        let text = findings(&mut xpu(&["doctor", "cuda"]));
        return assert!(
            ["memory: ok", "ordering: ok", "kernels: FAILED"].iter().all(|part| text.contains(part)),
            "{text}"
        );
    }
    let (report, listed) = (json(&mut xpu(&["doctor", "--timeout", "300"])), json(&mut xpu(&["info"])));
    let devices = report["devices"].as_array().unwrap();
    assert_eq!(devices.len(), listed["devices"].as_array().unwrap().len());
    for device in devices {
        assert!(CHECKS.iter().all(|check| device["checks"][check]["passed"] == true), "{device}");
        assert!(["upload", "download", "copy"].iter().all(|key| device["bytes_per_second"][key].as_f64() > Some(1e6)));
    }
}

#[test]
fn a_driver_that_executes_nothing_fails_every_check() {
    if !["sim-dg2", "sim-bmg"].contains(&&*setup()) {
        return skip("it needs `scripts/with-driver` with sim-dg2 or sim-bmg");
    }
    let report: Value = serde_json::from_str(&findings(&mut xpu(&["doctor", "level-zero", "--json"]))).unwrap();
    let device = &report["devices"][0];
    for check in CHECKS {
        assert!(device["checks"][check]["fault"].as_str().unwrap().contains(" gave "), "{check}: {}", device["checks"]);
    }
    assert!(device["bytes_per_second"].is_null());
}

#[test]
fn the_text_has_a_row_and_a_report_with_the_variables() {
    let text = output(xpu(&["doctor", "host"]).env("XPU_DEVICE", "rubbish").env("XPU_CACHE", "off"));
    let row: Vec<_> = text.lines().nth(1).unwrap().split_whitespace().collect();
    assert_eq!(row[..7], ["host:cpu:0", "ok", "ok", "ok", "ok", "ok", "ok"]);
    assert!(row[7..10].iter().all(|speed| speed.parse::<f64>().is_ok()), "{text}");
    assert!(["```text", "XPU_CACHE=off", "algorithms: ok"].iter().all(|part| text.contains(part)), "{text}");
}

#[test]
fn a_failed_check_is_reported_with_its_cause_and_the_others_still_run() {
    let text = findings(xpu(&["doctor", "host"]).env("XPU_MEMORY_LIMIT", "8MiB"));
    assert!(text.contains("bandwidth: FAILED") && text.contains("limit") && text.contains("kernels: ok"), "{text}");
}

#[test]
fn a_check_that_hangs_is_ended_at_the_time_limit() {
    if setup() != "none" {
        return skip("it takes seconds, so it runs with `scripts/with-driver none` alone");
    }
    // Opening a pipe that nobody reads never returns, and each check opens the timeline for its first queue.
    let folder = tempfile::tempdir().unwrap();
    let pipe = folder.path().join("pipe");
    output(Command::new("mkfifo").arg(&pipe));
    let text = findings(xpu(&["doctor", "host", "--timeout", "1"]).env("XPU_TIMELINE", pipe));
    assert_eq!(text.matches("did not end within 1 s").count(), CHECKS.len(), "{text}");
}

#[test]
fn a_selector_that_matches_nothing_is_an_error() {
    refused(&mut xpu(&["doctor", "host:gpu"]), &["host:gpu", "host:cpu:0"]);
}
