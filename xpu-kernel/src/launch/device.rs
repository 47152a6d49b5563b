//! Builds a kernel for a driver, and divides its items among work-groups.

use std::sync::{
    OnceLock,
    atomic::{AtomicBool, Ordering},
};

use xpu_core::{BackendId, Device, DeviceKind, Engine, Error, ErrorKind, Extensions, Kernel, NdRange, Result, Source};

use super::{Binding, Hardware, systolic, unsupported};
use crate::{
    ir::{self, Form, MemoryId, Program, Scalar, Space, Statement, TensorMap},
    lang::math,
    passes::{self, Lowered, Machine, Style},
    record::Variant,
    target::{kernel_name, opencl_c, ptx},
};

/// The most work-items in one launch. Some drivers count them in 32 bits, so a longer range is split.
const MAX_WORK_ITEMS: usize = 1 << 30;
/// A CPU driver may run a kernel on the thread that waits for it, whose stack has 2 MiB if Rust has started it.
const MAX_STACK_BYTES: usize = 1 << 20;
/// About as many as keep a compute unit busy.
const LANES_PER_UNIT: usize = 1024;
const EXACT_DIVISION: &str = "-cl-fp32-correctly-rounded-divide-sqrt";
/// What a compute unit of NVIDIA's has.
const REGISTERS: usize = 64 << 10;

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
            _ if info.compute_capability() >= Some(ptx::OLDEST) => {
                vec![Self::SubGroups(32), Self::Groups, Self::Serial]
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
        let (style, is_host) = (&engine.attachment::<Settings>().style, engine.device().backend() == BackendId::HOST);
        if (is_host || Self::available(engine.device()).contains(&self)) && *style.get_or_init(|| self) == self {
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
    Groups { least: usize, most: usize, packed: Option<usize>, keeps_rows: bool, busy: usize },
    /// A work-group of this size for each item.
    Lanes(usize),
    /// At most so many work-groups, each of which takes one item after another.
    Persistent { lanes: usize, groups: usize },
}

/// How one call's items are divided.
pub(super) struct Division {
    local: usize,
    /// Its items, or its work-groups if those persist, or each have several rows of items.
    pub(super) units: usize,
    units_per_group: usize,
    share: usize,
    /// As [`Head::Across`](ir::Head::Across).
    pub(super) across: u32,
}

/// The OpenCL C of a prepared program.
pub(super) fn opencl_c(program: Program, style: Style, systolic: Option<usize>) -> Result<(Lowered, String)> {
    let lowered = passes::lower(
        program,
        Machine { style, library: None, card: None, systolic, shared_bytes: passes::MAX_SHARED_BYTES },
    )?;
    let text = opencl_c::print(&lowered.program, style);
    Ok((lowered, text))
}

/// Lowers a prepared program for a target that has no functions such as `exp`.
pub(super) fn with_own_math(program: Program, hardware: Hardware, systolic: Option<usize>) -> Result<Lowered> {
    let library = |operation, ty| {
        math::symbolic_of(operation, ty)
            .map(|symbolic| super::prepare("math", Variant::default(), &symbolic).map(|(program, _)| program))
    };
    let (style, card) = (hardware.style, hardware.card.filter(|_| hardware.has_tensor_cores()));
    passes::lower(
        program,
        Machine { style, library: Some(library), card, systolic, shared_bytes: hardware.local_memory() },
    )
}

/// The PTX of a prepared program, for this device, or for the oldest cards if it is not NVIDIA's.
pub(super) fn ptx(program: Program, hardware: Hardware) -> Result<(Lowered, String)> {
    let lowered = with_own_math(program, hardware, None)?;
    let text = ptx::print(&lowered.program, hardware.card.unwrap_or(ptx::OLDEST));
    Ok((lowered, text))
}

fn build_opencl_c(engine: &Engine, program: &Program, text: &str) -> Result<xpu_core::Program> {
    let (device, settings) = (engine.device(), engine.attachment::<Settings>());
    let info = device.info();
    if program.uses(Scalar::F64) && !info.extensions().contains(Extensions::FP64) {
        return Err(unsupported(format!("{} has no f64 arithmetic (cl_khr_fp64); use f32", device.id())));
    }
    let wide_atomics = Extensions::INT64_BASE_ATOMICS | Extensions::INT64_EXTENDED_ATOMICS;
    if opencl_c::uses_wide_atomics(program, Style::of(engine)) && !info.extensions().contains(wide_atomics) {
        return Err(unsupported(format!("{} has no 64-bit atomics; use 32 bits", device.id())));
    }

    // PoCL would warn on standard error that wide vectors change its ABI.
    let mut source = Source::from(text).option("-w");
    if info.name().contains("Oclgrind") {
        // It cannot interpret all that its optimiser makes, such as rotations and saturating sums.
        source = source.option("-cl-opt-disable");
    }
    if let (Form::Lanes(lanes), Some(groups), Some(_)) = (program.form, program.residents, info.compute_capability()) {
        let registers = (REGISTERS / (lanes * groups) / 8 * 8).clamp(16, 255);
        source = source.option(&format!("-cl-nv-maxrregcount={registers}"));
    }
    // No query that all backends have tells whether a device offers exact division, but a build does.
    let exact =
        (!settings.is_inexact.load(Ordering::Relaxed)).then(|| engine.build(source.clone().option(EXACT_DIVISION)));
    match exact {
        Some(Err(error)) if error.kind() == ErrorKind::Build => {
            engine.build(source).inspect(|_| settings.is_inexact.store(true, Ordering::Relaxed))
        }
        Some(outcome) => outcome,
        None => engine.build(source),
    }
}

/// Gives the kernel, its geometry, and whether it can fault. Adds the maps that it takes.
pub(super) fn build(engine: &Engine, prepared: Program, maps: &mut Vec<TensorMap>) -> Result<(Kernel, Geometry, bool)> {
    let (device, style, has_loops) = (engine.device(), Style::of(engine), ir::any(&prepared.body, Statement::is_loop));
    let (info, hardware) = (device.info(), Hardware::of(engine));
    let (takes_ptx, systolic) = (hardware.card.is_some(), systolic::lanes_for(engine, &prepared));
    let (lowered, text) = if takes_ptx { ptx(prepared, hardware) } else { opencl_c(prepared, style, systolic) }?;
    let program = &lowered.program;
    maps.extend(&program.maps);
    let built = if takes_ptx { engine.build(Source::new().ptx(&text)) } else { build_opencl_c(engine, program, &text) };
    let kernel = built.map_err(|error| explain(error, program, device))?.kernel(&kernel_name(program))?;

    let limits = kernel.limits();
    if let Some(most) = info.local_memory().filter(|most| limits.local_memory() > *most) {
        let needed = limits.local_memory();
        return Err(unsupported(format!("it needs {needed} bytes of local memory, and {} has {most}", device.id())));
    }
    let most = limits.max_work_group_size().min(info.max_work_item_sizes().map_or(usize::MAX, |sizes| sizes[0]));
    // A CPU driver may put the arrays of a whole work-group on one thread's stack.
    let private_bytes = program.bytes_in(|space| *space == Space::Private);
    if info.kind() == DeviceKind::Cpu && private_bytes > MAX_STACK_BYTES {
        return Err(unsupported(format!(
            "its tiles, with their copies, take {private_bytes} bytes, and the limit on {} is {MAX_STACK_BYTES}",
            device.id()
        )));
    }
    let fitting = if info.kind() == DeviceKind::Cpu { (256 << 10) / private_bytes.max(1) } else { most };
    let busy = info.compute_units().unwrap_or(1) as usize * LANES_PER_UNIT;
    let geometry = Geometry::new(&lowered, style, has_loops, [most.min(fitting).max(1), busy])?;
    Ok((kernel, geometry, program.reports.is_some()))
}

/// Some devices have less room than the language allows a kernel, and their drivers rarely say so. Others take more than
/// they report, so a kernel is blamed only once its build has failed.
fn explain(error: Error, program: &Program, device: &Device) -> Error {
    // A buffer takes 8 bytes for its address, and so may each argument for faults.
    let buffers = program.parameters.iter().filter(|parameter| parameter.memory.is_some()).count();
    let arguments = program.memory(MemoryId::ARGUMENTS).size + 8 * (buffers + 3);
    let local = program.bytes_in(|space| *space == Space::Shared);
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
    /// A work-group may have `most` lanes, and it takes `busy` to keep the device busy.
    pub(super) fn new(lowered: &Lowered, style: Style, has_loops: bool, [most, busy]: [usize; 2]) -> Result<Self> {
        let needed = match (lowered.division, style) {
            (passes::Division::Lanes(lanes), _) => lanes,
            (passes::Division::Groups { .. }, Style::SubGroups(width)) => width,
            _ => 1,
        };
        if most < needed {
            return Err(unsupported(format!(
                "it needs work-groups of {needed} lanes, and the device can run only {most}"
            )));
        }
        let (most, program) = (1 << most.ilog2(), &lowered.program);
        Ok(match lowered.division {
            passes::Division::Lanes(lanes) if program.producer.is_some_and(|producer| producer.persists) => {
                Self::Persistent { lanes, groups: busy.div_ceil(LANES_PER_UNIT) * program.residents.unwrap_or(1) }
            }
            passes::Division::Lanes(lanes) => Self::Lanes(lanes),
            passes::Division::Groups { most: room, packed, keeps_rows } => {
                Self::Groups { least: needed, most: room.min(most), packed, keeps_rows, busy }
            }
            passes::Division::Items(vector_len) => {
                // A few long items should still spread over the device. A group's arrays are its work-group's alone.
                let wanted = match (style, has_loops) {
                    _ if lowered.program.form == Form::Groups => 1,
                    (Style::Serial, true) => 16,
                    (_, true) => 128,
                    (_, false) => 256,
                };
                Self::Items { local: most.min(wanted), vector_len, plenty: busy * vector_len / 4 }
            }
        })
    }

    #[inline]
    pub(super) fn divide(&self, count: usize, shape: &[usize], bindings: &[Binding<'_>]) -> Division {
        let of_items =
            |local, units_per_group, share| Division { local, units: count, units_per_group, share, across: 0 };
        match *self {
            Self::Items { local, vector_len, plenty } => {
                // A short row should still have a few lanes side by side.
                let most = 1 << shape.last().map_or(vector_len, |width| (width / 4).clamp(1, vector_len)).ilog2();
                let share = if count >= plenty { most } else { 1 };
                let Some(&width) = shape.last().filter(|_| count > 0) else {
                    return of_items(local, local * share, share);
                };
                // Neighbouring rows often read the same elements, so a work-group takes a short stretch of several.
                let (rows, needed) = (count / width, width.div_ceil(share).min(local).next_power_of_two());
                let lanes = needed.min((local / rows.min(local).next_power_of_two()).max(32));
                let units = width.div_ceil(lanes * share) * rows.div_ceil(local / lanes);
                Division { units, across: lanes.ilog2(), ..of_items(local, 1, share) }
            }
            Self::Groups { least, most, packed, keeps_rows, busy } => {
                // A lane does best with about 64 bytes of a row. A row of up to 4 KiB is better off without barriers,
                // unless more lanes would keep it in their registers.
                let row_bytes = bindings.iter().filter_map(Binding::row_bytes).max();
                let fitting = match row_bytes {
                    Some(..=4096) if !keeps_rows => packed.unwrap_or(32),
                    Some(bytes) if keeps_rows => bytes.div_ceil(64).next_power_of_two(),
                    // If there are rows enough, each lane does better with more, which spreads what it spends on its start and its end.
                    Some(bytes) => (2 * busy / count.max(1)).clamp(bytes / 256, bytes / 64),
                    None => 256,
                };
                let spread = (busy / count.max(1)).min(256);
                let lanes = 1 << fitting.max(spread).clamp(least, most).ilog2();
                // Small work-groups fill the device more evenly, but short rows would not repay the start of so many.
                let together = if row_bytes > Some(2048) { 2 } else { 4 };
                let local = if packed == Some(lanes) { most.min(together * lanes) } else { lanes };
                of_items(local, local / lanes, lanes)
            }
            Self::Lanes(lanes) => of_items(lanes, 1, lanes),
            Self::Persistent { lanes, groups } => Division { units: count.min(groups), ..of_items(lanes, 1, groups) },
        }
    }
}

impl Division {
    /// The next launch, after so many units: its units, its `share`, and its range.
    #[inline]
    pub(super) fn next(&self, done: usize) -> (usize, usize, NdRange) {
        let left = self.units - done;
        let groups = (left + (self.units_per_group - 1)) >> self.units_per_group.trailing_zeros();
        let groups = groups.min(MAX_WORK_ITEMS >> self.local.trailing_zeros());
        let units = left.min(groups.saturating_mul(self.units_per_group));
        (units, self.share, NdRange::from(groups * self.local).with_local(self.local))
    }
}
