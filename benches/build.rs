//! Makes a peer of the ray tracer that knows nothing of xpu: its source, less the attributes.

use std::{env, fs, path::Path};

fn main() {
    const SCENE: &str = "../xpu/examples/raytrace/scene.rs";
    println!("cargo::rerun-if-changed={SCENE}");
    let marks = ["#[xpu::function]", "#[xpu::kernel]", ", xpu::Data", ", xpu::Value", "#[item]", "#[index]"];
    let plain = marks.iter().fold(fs::read_to_string(SCENE).unwrap(), |text, mark| text.replace(mark, ""));
    // Only what is inlined gets the instructions that the benchmark's own function enables.
    let lines = plain.lines().filter(|line| !line.starts_with("//!")).map(|line| {
        let is_function = line.trim_start().trim_start_matches("pub(crate) ").starts_with("fn ");
        format!("{}{line}\n", if is_function { "#[inline(always)] " } else { "" })
    });
    fs::write(Path::new(&env::var("OUT_DIR").unwrap()).join("plain_scene.rs"), String::from_iter(lines)).unwrap();
}
