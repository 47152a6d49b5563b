use std::fs;

use crate::{output, xpu};

#[test]
fn the_cache_is_shown_and_cleared_and_other_files_stay() {
    let folder = tempfile::tempdir().unwrap();
    let run = |arguments| output(xpu(arguments).env("XPU_CACHE_DIR", folder.path()));
    fs::write(folder.path().join(format!("{:032x}.xpubin", 7)), [0; 2048]).unwrap();
    fs::write(folder.path().join("notes.txt"), "mine").unwrap();
    let shown = run(&["cache"]);
    assert!(
        [folder.path().to_str().unwrap(), "programs  1", "2 KiB"].iter().all(|part| shown.contains(part)),
        "{shown}"
    );
    assert!(run(&["cache", "clear"]).starts_with("removed 1 program (2 KiB)"));
    assert!(run(&["cache", "show"]).contains("programs  0") && folder.path().join("notes.txt").exists());
    let missing = output(xpu(&["cache"]).env("XPU_CACHE_DIR", folder.path().join("none")).env("XPU_CACHE", "off"));
    assert!(missing.contains("programs  0") && missing.contains("turns it off"));
}
