//! Builds a kernel for a driver, and divides its items among work-groups.

use std::sync::{
    OnceLock,
    atomic::{AtomicBool, Ordering},
};

use xpu_core::{
    ComputeCapability, Device, DeviceKind, Engine, Error, ErrorKind, Extensions, Kernel, NdRange, Result, Source,
};

use super::{Binding, unsupported};
use crate::{
    ir::{self, SWEEP_LANES, Statement, Storage},
    print::{Style, kernel_name, print},
};

const WARP: usize = 32;
/// The most work-items in one launch. Some drivers count them in 32 bits, so a longer range is split.
const MAX_WORK_ITEMS: usize = 1 << 30;
const EXACT_DIVISION: &str = "-cl-fp32-correctly-rounded-divide-sqrt";
/// Left to itself the compiler takes twice as many, and only two groups of a sweep then fit a multiprocessor.
const SWEEP_REGISTERS: &str = "-cl-nv-maxrregcount=48";

#[derive(Default)]
struct Settings {
    style: OnceLock<Style>,
    /// The driver has refused [`EXACT_DIVISION`].
    is_inexact: AtomicBool,
}

impl Style {
    /// Those that the device can run, the best for it first.
    pub fn available(device: &Device) -> Vec<Self> {
        let info = device.info();
        match info.kind() {
            _ if info.compute_capability() >= Some(ComputeCapability::new(7, 0)) => {
                vec![Self::Warps, Self::Groups, Self::Serial]
            }
            DeviceKind::Cpu => vec![Self::Serial, Self::Groups],
            _ => vec![Self::Groups, Self::Serial],
        }
    }

    /// The one that this engine uses.
    pub fn of(engine: &Engine) -> Self {
        *engine.attachment::<Settings>().style.get_or_init(|| Self::available(engine.device())[0])
    }

    /// Makes an engine that has built no kernel yet use this style.
    pub fn force(self, engine: &Engine) -> Result<()> {
        let style = &engine.attachment::<Settings>().style;
        if Self::available(engine.device()).contains(&self) && *style.get_or_init(|| self) == self {
            return Ok(());
        }
        Err(unsupported(format!("this engine of {} cannot use {self:?}", engine.device().id())))
    }
}

/// All sizes are powers of two.
pub(super) enum Geometry {
    /// A work-item takes one item, or `vector_len` if there are at least `plenty`.
    Items { local: usize, vector_len: usize, plenty: usize },
    /// It takes `busy` lanes to keep the device busy.
    Groups { max_lanes: usize, packs_warps: bool, busy: usize },
    /// The groups of a sweep.
    Tiles,
}

/// How one call's items are divided.
pub(super) struct Division {
    local: usize,
    items_per_group: usize,
    share: usize,
}

pub(super) fn build(engine: &Engine, recorded: &ir::Kernel) -> Result<(Kernel, Geometry)> {
    let (device, settings) = (engine.device(), engine.attachment::<Settings>());
    let (info, style) = (device.info(), Style::of(engine));
    if recorded.uses_f64() && !info.extensions().contains(Extensions::FP64) {
        return Err(unsupported(format!("{} has no f64 arithmetic (cl_khr_fp64); use f32", device.id())));
    }
    let wide_atomics = Extensions::INT64_BASE_ATOMICS | Extensions::INT64_EXTENDED_ATOMICS;
    if recorded.uses_wide_atomics(style) && !info.extensions().contains(wide_atomics) {
        return Err(unsupported(format!("{} has no 64-bit atomics; use 32 bits", device.id())));
    }

    if recorded.sweep.is_some() && style != Style::Warps {
        return Err(unsupported(format!("{} has no warps for a sweep", device.id())));
    }

    let printed = print(recorded, style);
    // PoCL would warn on standard error that wide vectors change its ABI.
    let mut source = Source::from(&printed.text).option("-w");
    if info.name().contains("Oclgrind") {
        // It cannot interpret all that its optimiser makes, such as rotations and saturating sums.
        source = source.option("-cl-opt-disable");
    }
    if recorded.sweep.is_some() {
        source = source.option(SWEEP_REGISTERS);
    }
    // No query that all backends have tells whether a device offers exact division, but a build does.
    let exact =
        (!settings.is_inexact.load(Ordering::Relaxed)).then(|| engine.build(source.clone().option(EXACT_DIVISION)));
    let program = match exact {
        Some(Err(error)) if error.kind() == ErrorKind::Build => {
            engine.build(source).inspect(|_| settings.is_inexact.store(true, Ordering::Relaxed))
        }
        Some(outcome) => outcome,
        None => engine.build(source),
    };
    let kernel = program.map_err(|error| explain(error, recorded, device))?.kernel(&kernel_name(recorded))?;

    let limits = kernel.limits();
    if let Some(most) = info.local_memory().filter(|most| limits.local_memory() > *most) {
        let needed = limits.local_memory();
        return Err(unsupported(format!("it needs {needed} bytes of local memory, and {} has {most}", device.id())));
    }
    let most = limits.max_work_group_size().min(info.max_work_item_sizes().map_or(usize::MAX, |sizes| sizes[0]));
    // A CPU driver may put the arrays of a whole work-group on one thread's stack.
    let fitting = if info.kind() == DeviceKind::Cpu { (256 << 10) / recorded.private_bytes().max(1) } else { most };
    let most = 1 << most.min(fitting).max(1).ilog2();
    let busy = info.compute_units().unwrap_or(1) as usize * 1024;
    let has_loops = ir::count(&recorded.body, Statement::is_loop) > 0;
    let geometry = match style {
        _ if recorded.sweep.is_some() => Geometry::Tiles,
        Style::Warps if recorded.has_group && most < WARP => {
            return Err(unsupported(format!("{} cannot run a whole warp of it", device.id())));
        }
        Style::Groups | Style::Warps if recorded.has_group => {
            Geometry::Groups { max_lanes: printed.max_lanes.min(most), packs_warps: printed.packs_warps, busy }
        }
        _ => {
            // A few long items should still spread over the device. A group's arrays are its work-group's alone.
            let wanted = match (style, has_loops) {
                _ if recorded.has_group => 1,
                (Style::Serial, true) => 16,
                (_, true) => 128,
                (_, false) => 256,
            };
            Geometry::Items {
                local: most.min(wanted),
                vector_len: printed.vector_len,
                plenty: busy * printed.vector_len / 4,
            }
        }
    };
    Ok((kernel, geometry))
}

/// Some devices have less room than the language allows a kernel, and their drivers rarely say so. Others take more than
/// they report, so a kernel is blamed only once its build has failed.
fn explain(error: Error, recorded: &ir::Kernel, device: &Device) -> Error {
    // A parameter takes up to 8 bytes more for its address or padding, and the launch adds some of its own.
    let arguments = recorded.bytes_in(|storage| *storage == Storage::Argument) + 8 * recorded.parameters.len() + 56;
    let local = recorded.bytes_in(|storage| *storage == Storage::Local);
    let limits = [
        ("arguments", arguments, device.info().max_parameter_size()),
        ("local memory", local, device.info().local_memory().map(|bytes| bytes as usize)),
    ];
    let exceeded =
        limits.into_iter().find_map(|(what, bytes, most)| Some((what, bytes, most.filter(|most| bytes > *most)?)));
    match exceeded.filter(|_| error.kind() == ErrorKind::Build) {
        Some((what, bytes, most)) => {
            unsupported(format!("it needs {bytes} bytes of {what}, and {} has {most}", device.id()))
        }
        None => error,
    }
}

impl Geometry {
    #[inline]
    pub(super) fn divide(&self, count: usize, bindings: &[Binding<'_>]) -> Division {
        match *self {
            Self::Items { local, vector_len, plenty } => {
                let share = if count >= plenty { vector_len } else { 1 };
                Division { local, items_per_group: local * share, share }
            }
            Self::Groups { max_lanes, packs_warps, busy } => {
                // A lane does best with about 64 bytes of a row. A row of up to 4 KiB is better off without barriers.
                let fitting = match bindings.iter().filter_map(Binding::row_bytes).max() {
                    Some(..=4096) => WARP,
                    Some(bytes) => bytes / 64,
                    None => 256,
                };
                let spread = (busy / count.max(1)).min(256);
                let lanes = 1 << fitting.max(spread).min(max_lanes).ilog2();
                let local = if packs_warps && lanes == WARP { max_lanes.min(4 * WARP) } else { lanes };
                Division { local, items_per_group: local / lanes, share: lanes }
            }
            Self::Tiles => Division { local: SWEEP_LANES, items_per_group: 1, share: SWEEP_LANES },
        }
    }
}

impl Division {
    /// The next launch, when so many items are left: its items, its `share`, and its range.
    #[inline]
    pub(super) fn next(&self, left: usize) -> (usize, usize, NdRange) {
        let groups = (left + (self.items_per_group - 1)) >> self.items_per_group.trailing_zeros();
        let groups = groups.min(MAX_WORK_ITEMS >> self.local.trailing_zeros());
        let items = left.min(groups.saturating_mul(self.items_per_group));
        (items, self.share, NdRange::from(groups * self.local).with_local(self.local))
    }
}
