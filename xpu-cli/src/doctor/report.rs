//! The findings as a table, as a report to paste, and as JSON.

use std::{collections::BTreeMap, env};

use clap::ValueEnum;
use serde_json::{Map, Value, json};

use super::{Examination, checks::Check};

/// The fields of `xpu info` that tell one card and driver from another.
const IDENTITY: [&str; 7] =
    ["driver_version", "vendor_id", "device_id", "arch", "compute_capability", "global_memory", "memory_routes"];
/// How the names of the variables begin that change what xpu or a driver does.
const VARIABLES: [&str; 7] = ["XPU_", "OCL_ICD_", "ZE_", "NEOReadDebugKeys", "POCL_", "RUSTICL_", "CUDA_VISIBLE_"];

/// Rows are printed as they come, so the columns have fixed widths and the name goes last.
fn line(selector: &str, verdicts: impl Iterator<Item = (Check, String)>, speeds: [String; 3], name: &str) -> String {
    let verdicts: String =
        verdicts.map(|(check, text)| format!("{text:0$}  ", check.name().len().max("FAILED".len()))).collect();
    let [upload, download, copy] = speeds;
    format!("{selector:<18}  {verdicts}{upload:>8}  {download:>8}  {copy:>8}  {name}")
}

pub(super) fn heading() -> String {
    let checks = Check::value_variants().iter().map(|&check| (check, check.name().to_uppercase()));
    line("DEVICE", checks, ["UP GB/s", "DOWN", "COPY"].map(String::from), "NAME")
}

pub(super) fn row(Examination { device, faults, bandwidth }: &Examination<'_>) -> String {
    let verdicts = faults.iter().map(|(check, fault)| (*check, if fault.is_some() { "FAILED" } else { "ok" }.into()));
    let speeds =
        bandwidth.map(|speeds| [speeds.upload, speeds.download, speeds.copy].map(|s| format!("{:.1}", s / 1e9)));
    line(
        text(&device["selector"]),
        verdicts,
        speeds.unwrap_or_else(|| ["-"; 3].map(String::from)),
        text(&device["name"]),
    )
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn field(key: &str, value: &Value) -> String {
    match value.as_u64() {
        Some(id) if key.ends_with("_id") => format!("{key} {id:#06x}"),
        Some(bytes) => format!("{key} {}", crate::size(bytes)),
        None => format!("{key} {value}").replace('"', ""),
    }
}

fn system() -> String {
    format!("xpu {} on {} {}", env!("CARGO_PKG_VERSION"), env::consts::OS, env::consts::ARCH)
}

fn variables() -> BTreeMap<String, String> {
    let all = env::vars_os().map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into()));
    all.filter(|(name, _): &(String, _)| VARIABLES.iter().any(|start| name.starts_with(start))).collect()
}

pub(super) fn to_paste(found: &Value, examinations: &[Examination<'_>]) -> String {
    let mut lines = vec![system()];
    lines.extend(variables().iter().map(|(name, value)| format!("{name}={value}")));
    for backend in found["backends"].as_array().into_iter().flatten() {
        // The reason for having no device is the first of the problems.
        let reason = backend["reason"].as_str();
        let problems = backend["problems"].as_array().into_iter().flatten().skip(reason.iter().len()).map(text);
        lines.extend(reason.into_iter().chain(problems).map(|said| format!("{}: {said}", text(&backend["name"]))));
    }
    for Examination { device, faults, bandwidth } in examinations {
        lines.push(format!("\n{} ({})", text(&device["selector"]), text(&device["name"])));
        let known = IDENTITY.iter().filter(|&key| !device[key].is_null());
        let fields: Vec<_> = known.map(|key| field(key, &device[key])).collect();
        lines.push(format!("  {}", fields.join(", ")));
        for (check, fault) in faults {
            let verdict =
                fault.as_ref().map_or("ok".into(), |fault| format!("FAILED: {}", fault.replace('\n', "\n    ")));
            lines.push(format!("  {}: {verdict}", check.name()));
        }
        lines.extend(bandwidth.map(|speeds| {
            let [upload, download, copy] = [speeds.upload, speeds.download, speeds.copy].map(|speed| speed / 1e9);
            format!("  GB/s: upload {upload:.1}, download {download:.1}, copy {copy:.1}")
        }));
    }
    format!("\nTo report these results, paste what follows.\n\n```text\n{}\n```", lines.join("\n"))
}

pub(super) fn json(found: &Value, examinations: &[Examination<'_>]) -> String {
    let device = |Examination { device, faults, bandwidth }: &Examination<'_>| {
        let verdict = |fault: &Option<String>| json!({ "passed": fault.is_none(), "fault": fault });
        let checks: Map<_, _> = faults.iter().map(|(check, fault)| (check.name().into(), verdict(fault))).collect();
        let speeds = bandwidth.map(|s| json!({ "upload": s.upload, "download": s.download, "copy": s.copy }));
        json!({ "info": device, "checks": checks, "bytes_per_second": speeds })
    };
    let report = json!({
        "version": 1,
        "system": system(),
        "variables": variables(),
        "backends": found["backends"],
        "devices": examinations.iter().map(device).collect::<Value>(),
    });
    format!("{report:#}")
}
