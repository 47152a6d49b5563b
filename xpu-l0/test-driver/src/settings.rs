//! What the environment asks of the driver.

use std::{env, path::PathBuf, str::FromStr, sync::LazyLock};

use crate::faults::violation;

pub(crate) static SETTINGS: LazyLock<Settings> = LazyLock::new(Settings::read);

pub(crate) struct Settings {
    pub opencl_runtime: PathBuf,
    /// False for API 1.3: no in-order lists, no newer functions, and extension structures left untouched.
    pub current: bool,
    pub tiles: u32,
    pub hierarchy: Hierarchy,
    pub max_allocation: u64,
    /// With one, the device claims to be Intel's.
    pub ip_version: Option<u32>,
    /// The part of the driver's version that only Intel's extension tells.
    pub hotfix: u32,
    pub migrates: bool,
    pub live_contexts: usize,
    pub report: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Hierarchy {
    Composite,
    Flat,
    Combined,
}

impl Settings {
    fn read() -> Self {
        Self {
            opencl_runtime: parse("XPU_ZE_OPENCL").unwrap_or_else(|| violation!("XPU_ZE_OPENCL is not set")),
            current: choice("XPU_ZE_API", &[("current", true), ("1.3", false)]),
            tiles: parse("XPU_ZE_TILES").unwrap_or(0),
            hierarchy: choice(
                "ZE_FLAT_DEVICE_HIERARCHY",
                &[("COMPOSITE", Hierarchy::Composite), ("FLAT", Hierarchy::Flat), ("COMBINED", Hierarchy::Combined)],
            ),
            max_allocation: parse("XPU_ZE_MAX_ALLOCATION").unwrap_or((4 << 30) - 8192),
            ip_version: parse("XPU_ZE_IP_VERSION"),
            hotfix: parse("XPU_ZE_HOTFIX").unwrap_or(0),
            migrates: parse("XPU_ZE_MIGRATES").unwrap_or(false),
            live_contexts: parse("XPU_ZE_LIVE_CONTEXTS").unwrap_or(1),
            report: parse("XPU_ZE_REPORT"),
        }
    }
}

fn parse<T: FromStr>(name: &str) -> Option<T> {
    let text = env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| violation!("{name} cannot be `{text}`")))
}

/// The first of `choices` is the default.
fn choice<T: Copy>(name: &str, choices: &[(&str, T)]) -> T {
    let Ok(text) = env::var(name) else { return choices[0].1 };
    choices.iter().find(|choice| choice.0 == text).unwrap_or_else(|| violation!("{name} cannot be `{text}`")).1
}
