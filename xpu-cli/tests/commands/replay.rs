use std::fs;

use serde_json::json;
use xpu::{
    MemoryKind,
    alloc::{Allocator, Direct, Pool},
};

use crate::{
    harness::{child, is_child},
    json, output, refused, xpu,
};

const LIFETIMES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/lifetimes.csv");

#[test]
fn a_trace_gives_its_figures_with_and_without_memory() {
    let cases: [(&[&str], &str, usize); 4] =
        [(&[], "", 10), (&["--device", "host"], "0", 10), (&["--device", "host"], "", 8), (&["--pages"], "0", 8)];
    for (options, pages, reserved_mib) in cases {
        let report = json(xpu(&["replay", LIFETIMES]).args(options).env("XPU_MEMORY_PAGES", pages));
        let figures = ["allocations", "peak_live", "peak_reserved", "driver_allocations"].map(|key| &report[key]);
        assert_eq!(json!(figures), json!([4, 5_004_196, reserved_mib << 20, 2]));
    }
    assert!(output(&mut xpu(&["replay", LIFETIMES])).contains("5004196 bytes"));
}

#[test]
fn a_trace_of_500_gib_needs_no_memory() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let rows: String = (0..500).map(|id| format!("{id},{id},500,{}\n", 1 << 30)).collect();
    fs::write(&file, format!("id,lower,upper,size\n{rows}")).unwrap();
    assert_eq!(json(xpu(&["replay"]).arg(file.path()))["peak_live"], 500u64 << 30);
}

#[test]
fn running_out_of_memory_names_the_row() {
    let words = ["lifetimes.csv: row 2: out of memory", "asked for 4.8 MiB", "limit 4 MiB"];
    refused(&mut xpu(&["replay", LIFETIMES, "--limit", "4MiB"]), &words);
    refused(xpu(&["replay", LIFETIMES]).env("XPU_MEMORY_LIMIT", "4mib"), &words);
    refused(xpu(&["replay", LIFETIMES]).env("XPU_MEMORY_LIMIT", "lots"), &["XPU_MEMORY_LIMIT=lots"]);
    refused(xpu(&["replay", LIFETIMES]).env("XPU_MEMORY_PAGES", "maybe"), &["XPU_MEMORY_PAGES=maybe"]);
    refused(&mut xpu(&["replay", "no-such.csv"]), &["no-such.csv"]);
}

#[test]
fn the_picture_keeps_a_files_name_as_text_and_spares_the_trace() {
    let folder = tempfile::tempdir().unwrap();
    let (trace, picture) = (folder.path().join("a&b.csv"), folder.path().join("out.svg"));
    for contents in [fs::read_to_string(LIFETIMES).unwrap(), "id,lower,upper,size".into()] {
        fs::write(&trace, contents).unwrap();
        output(xpu(&["replay", "--svg"]).args([&picture, &trace]));
        let svg = fs::read_to_string(&picture).unwrap();
        assert!(svg.contains(">a&amp;b.csv<") && svg.ends_with("</svg>\n") && !svg.contains("NaN"));
    }
    refused(xpu(&["replay", "--svg"]).args([&trace, &trace]), &["overwrite"]);
    let link = folder.path().join("link.svg");
    fs::hard_link(&trace, &link).unwrap();
    refused(xpu(&["replay", "--svg"]).args([&link, &trace]), &["overwrite"]);
}

#[test]
fn a_snapshot_gives_pytorchs_peak_beside_ours() {
    let snapshot = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/snapshot.json");
    let report = json(&mut xpu(&["replay", snapshot]));
    assert_eq!(json!([report["peak_live"], report["recorded_peak_reserved"]]), json!([3_001_700, 22 << 20]));
    assert!(output(&mut xpu(&["replay", snapshot])).contains("PyTorch reserved    22 MiB"));
    assert!(json(&mut xpu(&["replay", LIFETIMES]))["recorded_peak_reserved"].is_null());
}

/// The program that the stored sample is a recording of. It ends without dropping its pool.
fn recorded_program() -> xpu::Result<()> {
    let engine = xpu::host::device().open()?;
    let (first, second) = (engine.create_queue()?, engine.create_queue()?);
    let (pool, direct) = (Pool::of(&engine, MemoryKind::Device)?, Direct::new(&engine, MemoryKind::Host)?);
    let (small, large) = (pool.allocate(&first, 1000)?, pool.allocate(&second, 3_000_000)?);
    let pinned = direct.allocate(&first, 64)?;
    assert!(pool.allocate(&first, 1000 << 40).is_err());
    drop((small, pinned, large));
    std::process::exit(0)
}

#[test]
fn a_recording_matches_the_stored_sample_and_replays() {
    if is_child() {
        return recorded_program().unwrap();
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    output(child().env_remove("XPU_MEMORY_LIMIT").env("XPU_MEMORY_TRACE", file.path()));
    let timeless = |text: &str| -> Vec<String> {
        text.lines().map(|row| row.trim_start_matches(|c: char| c.is_ascii_digit()).into()).collect()
    };
    assert_eq!(timeless(&fs::read_to_string(&file).unwrap()), timeless(include_str!("../data/recording-v1.csv")));
    assert_eq!(json(xpu(&["replay"]).arg(file.path()))["peak_live"], 3_001_064);
    assert_eq!(json(xpu(&["replay", "--kind", "device"]).arg(file.path()))["peak_live"], 3_001_000);
    refused(xpu(&["replay", LIFETIMES]).env("XPU_MEMORY_TRACE", file.path().join("below")), &["cannot write"]);
}
