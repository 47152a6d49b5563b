//! From a call of `launch` to a command on a queue.
//!
//! A kernel is recorded and built once for each engine, set of types, set of formulas and [`Variant`]. Each launch then compares its
//! arguments with the parameters that were recorded, and derives every length, width and stride from the borrowed memory
//! itself. So the bounds that the kernel checks against are true, whatever the caller's types claim.

#![allow(missing_docs, missing_debug_implementations, reason = "only the macros use these")]

mod arguments;
mod axes;
mod binding;
mod cache;
mod carries;
mod device;
mod frame;
mod hardware;
mod host;
#[cfg(feature = "interpreter")]
mod interpreted;
mod known_answers;
mod log;
mod maps;
mod pool;
mod runner;
mod stages;
mod strided;
mod sub_groups;
mod systolic;

use std::{any::TypeId, sync::Arc};

pub use arguments::{Readable, ReadableByReference, Rows, RowsMut, Shaped, Writable};
pub use axes::Axes;
pub use binding::{Binding, Bindings};
use cache::Cache;
use carries::Carries;
use frame::Frame;
pub use frame::Indexing;
pub use hardware::{Hardware, pose_as};
#[cfg(feature = "interpreter")]
pub use interpreted::interpret;
use runner::Run;
use smallvec::{SmallVec, smallvec};
pub use stages::{AsStages, Stages};
pub use systolic::{assume_systolic_arrays, multiplies_known_matrices};
use xpu_core::{
    Arg, BackendId, Device, Engine, Error, ErrorKind, KernelArg, Queue, Result,
    internal::{FaultMessage, bytes_argument, launch_generated, register_faults, set_only_written},
};

use crate::{
    ir::{self, Access, Head, MemoryId, Parameter, Program, Role, Site, TensorMap},
    lang::{
        host::Chunk,
        operator::{Capture, Form},
        slots_for,
    },
    passes::{self, Style},
    record::{Log, MAX_PRIVATE_BYTES, SubGroup, Variant, record},
};

/// A kernel with its types and constants filled in. The host form's type tells it from all others, so that must decide the
/// code of both forms, together with the formulas among its arguments.
pub struct Definition<Symbolic, Host> {
    name: &'static str,
    indexing: Indexing,
    symbolic: Symbolic,
    host: Host,
}

struct Built {
    kernel: xpu_core::Kernel,
    parameters: Vec<Parameter>,
    /// For each parameter that is memory, whether the kernel never reads it.
    are_only_written: Vec<bool>,
    argument_words: usize,
    /// The code of its first fault site, if it can fault.
    code: Option<u32>,
    /// `None` for a host form.
    geometry: Option<device::Geometry>,
    brief: host::Brief,
    maps: Vec<TensorMap>,
    carry_words: Option<usize>,
    log: Option<Log>,
}

/// What core is to say of a fault at this site. Its words are two of the item's number, and then those of its values.
fn message(kernel: &'static str, site: &Site) -> FaultMessage {
    let (Site { origin, text, values }, place) =
        (site.clone(), format!("{}:{}", site.origin.file(), site.origin.line()));
    let key = format!("{kernel} {origin} {text} {:?}", site.key().2);
    FaultMessage::new(key, move |words| {
        let what = values.as_ref().map_or_else(|| text.to_owned(), |(_, format)| format(&words[2..]));
        format!(
            "kernel `{kernel}` faulted at {place}: {what} (item {})",
            u64::from(words[0]) | u64::from(words[1]) << 32
        )
    })
}

fn named(kernel: &str, error: Error) -> Error {
    error.context(format_args!("kernel `{kernel}`"))
}

/// The work of one item, with its log if it prints.
fn prepare(name: &'static str, variant: Variant, symbolic: &dyn Fn()) -> Result<(Program, Option<Log>)> {
    let (program, log) = record(name, variant, symbolic)?;
    passes::prepare(program, MAX_PRIVATE_BYTES).map(|program| (program, log))
}

impl<Symbolic: Fn(), Host: Fn(Chunk<'_>) + Form> Definition<Symbolic, Host> {
    #[inline]
    pub fn new(name: &'static str, symbolic: Symbolic, host: Host) -> Self {
        Self { name, indexing: Indexing::Flat, symbolic, host }
    }

    #[inline]
    pub fn indexed(self, indexing: Indexing) -> Self {
        Self { indexing, ..self }
    }

    /// The program for views whose rows are contiguous and aligned.
    fn typical(&self, sub_group: Option<SubGroup>) -> Result<(Program, Option<Log>)> {
        let rank = match self.indexing {
            Indexing::Flat | Indexing::Lanes => 0,
            Indexing::Tiles => 2,
            Indexing::Axes(rank) => rank,
        };
        prepare(self.name, Variant::typical(rank).with_sub_group(sub_group), &self.symbolic)
    }

    pub fn opencl_c(&self, device: &Device) -> Result<String> {
        let style = Style::available(device)[0];
        self.print_for(style, systolic::offered_by(device), sub_groups::offered_by(device, style))
    }

    pub fn ptx(&self, device: &Device) -> Result<String> {
        let print = |(program, _)| {
            device::ptx(program, Hardware::of_device(device, Style::SubGroups(32))).map(|(_, text)| text)
        };
        let sub_group = sub_groups::offered_by(device, Style::SubGroups(32));
        self.typical(sub_group).and_then(print).map_err(|error| named(self.name, error))
    }

    /// The OpenCL C in this style.
    pub fn print(&self, style: Style) -> Result<String> {
        self.print_for(style, None, None)
    }

    fn print_for(&self, style: Style, systolic: Option<usize>, sub_group: Option<SubGroup>) -> Result<String> {
        let print = |(program, _)| device::opencl_c(program, style, systolic).map(|(_, text)| text);
        self.typical(sub_group).and_then(print).map_err(|error| named(self.name, error))
    }

    /// A count, or a shape, is `given` only for a kernel that has no items or rows to give it.
    #[inline]
    pub fn launch(&self, queue: &Queue, given: Option<&[usize]>, bindings: &mut [Binding<'_>]) -> Result<()> {
        let (&Self { name, indexing, ref symbolic, host }, key) = (self, TypeId::of::<Host>());
        Forms { key, name, indexing, symbolic, run: &|| runner::for_this_processor(host) }
            .launch(queue, given, bindings)
    }
}

/// A definition without its types.
struct Forms<'a> {
    key: TypeId,
    name: &'static str,
    indexing: Indexing,
    symbolic: &'a dyn Fn(),
    run: &'a dyn Fn() -> Run,
}

impl Forms<'_> {
    #[inline]
    fn built(&self, engine: &Engine, variant: Variant, bindings: &[Binding<'_>]) -> Result<Arc<Built>> {
        let formula = |binding: &Binding<'_>| {
            if let Binding::Capture(Capture::Code(code)) = binding { Some(*code) } else { None }
        };
        let key = (self.key, variant, bindings.iter().filter_map(formula).collect());
        engine.attachment::<Cache>().get(key, || self.build(engine, variant).map_err(|error| named(self.name, error)))
    }

    #[cold]
    fn build(&self, engine: &Engine, variant: Variant) -> Result<Built> {
        let sub_group = if self.indexing == Indexing::Lanes { sub_groups::of(engine) } else { None };
        let (program, log) = prepare(self.name, variant.with_sub_group(sub_group), self.symbolic)?;
        let (carry_words, brief) = (program.carry_words, host::Brief::of(&program));
        if let ir::Form::Lanes(lanes @ 2..) = program.form
            && Style::of(engine) == Style::Serial
        {
            return Err(unsupported(format!("it is given {lanes} lanes, and {} has 1", engine.device().id())));
        }
        let is_read = |memory| {
            ir::any(&program.body, |statement| {
                statement.access().is_some_and(|(at, access)| at.memory() == Some(memory) && access != Access::Store)
            })
        };
        let memories = program.parameters.iter().filter_map(|parameter| parameter.memory);
        // A kernel may leave any of its cells as they were.
        let is_only_written = |(memory, role): (_, Role)| role.is_written() && role != Role::Cells && !is_read(memory);
        let are_only_written = Vec::from_iter(memories.map(is_only_written));
        let (parameters, argument_words) = (program.parameters.clone(), program.memory(MemoryId::ARGUMENTS).size / 8);
        let messages = Vec::from_iter(program.sites.iter().map(|site| message(self.name, site)));
        let mut maps = Vec::new();
        let (kernel, geometry, can_fault) = match engine.device().backend() {
            #[cfg(feature = "interpreter")]
            BackendId::HOST if interpreted::is_chosen(engine) => interpreted::build(engine, program)?,
            BackendId::HOST => {
                host::build(engine, &program, ((self.run)(), self.indexing), log.as_ref(), &are_only_written)
                    .map(|(kernel, can_fault)| (kernel, None, can_fault))?
            }
            _ => device::build(engine, program, &mut maps)
                .map(|(kernel, geometry, can_fault)| (kernel, Some(geometry), can_fault))?,
        };
        let code = can_fault.then(|| register_faults(messages));
        Ok(Built {
            kernel,
            parameters,
            are_only_written,
            argument_words,
            code,
            geometry,
            brief,
            maps,
            carry_words,
            log,
        })
    }

    fn launch(&self, queue: &Queue, given: Option<&[usize]>, bindings: &mut [Binding<'_>]) -> Result<()> {
        let frame = Frame::new(self.indexing, given, bindings).map_err(|error| named(self.name, error))?;
        let (built, items) =
            (self.built(queue.engine(), frame.variant(self.indexing, bindings), bindings)?, (&frame, given));
        match &built.log {
            Some(log) => {
                log::with_printing(queue, log, bindings, |bindings| self.enqueue(&built, queue, items, bindings))
            }
            None => self.enqueue(&built, queue, items, bindings),
        }
    }

    fn enqueue(
        &self,
        built: &Built,
        queue: &Queue,
        items @ (frame, _): (&Frame, Option<&[usize]>),
        bindings: &mut [Binding<'_>],
    ) -> Result<()> {
        let mut words: SmallVec<[u64; 96]> = smallvec![0; built.argument_words];
        let count = binding::bind(&built.parameters, bindings, items, &mut words);
        let (count, mut first) = (count.map_err(|error| named(self.name, error))?, 0);
        let division = built.geometry.as_ref().map(|geometry| geometry.divide(count, frame.shape(), bindings));
        if let Some(division) = division.as_ref().filter(|_| !frame.shape().is_empty()) {
            words[Head::Across as usize] = division.across.into();
        }
        let maps = Vec::from_iter(built.maps.iter().map(|map| maps::describe(map, &built.parameters, &words)));
        let mut carries = built.carry_words.map(|words| Carries::take(queue, slots_for(count, words))).transpose()?;
        loop {
            let (units, share, range) = match &division {
                Some(division) => division.next(first),
                None => (count, 0, built.brief.range(count, bindings)),
            };
            let share = carries.as_ref().map_or(share, |carries| carries.tag as usize);
            // In the order of `ir::Head`.
            words[..4].copy_from_slice(&[first as u64, count as u64, share as u64, built.code.unwrap_or(0).into()]);
            // Collecting would move the whole array, which takes as long as the rest of this function.
            let mut args = SmallVec::<[Arg<'_>; 29]>::new();
            let memories = bindings
                .iter_mut()
                .filter_map(|binding| if let Binding::Memory(memory) = binding { Some(memory) } else { None });
            for (memory, &is_only_written) in memories.zip(&built.are_only_written) {
                if is_only_written && memory.is_dense {
                    set_only_written(&mut memory.arg);
                }
                args.push(memory.arg.as_arg());
            }
            if let Some(carries) = &mut carries {
                // What an earlier launch left there is never used, so its fault must not pass on to this one's results.
                args[0] = Arg::write::<u8>(carries.slots.span_mut());
                set_only_written(&mut args[0]);
            }
            args.push(bytes_argument(bytemuck::cast_slice(&words)));
            maps.iter().for_each(|map| args.push(bytes_argument(bytemuck::cast_slice(map))));
            // SAFETY: the recorder lets a kernel touch only its own elements, rows and tiles, and checked or atomic elements of
            // tables. For cells and lanes, the `unsafe` code that declared them answers. The bindings have the recorded roles, sizes and alignments, those that are written do not overlap themselves, `words` has their true extents, and the
            // range is the one that the lowered program expects. The host form is safe Rust.
            unsafe { launch_generated(&built.kernel, queue, range, &args, built.code.is_some()) }?;
            first += units;
            if division.as_ref().is_none_or(|division| first >= division.units) {
                break;
            }
        }
        carries.into_iter().for_each(|carries| carries.give_back(queue));
        Ok(())
    }
}

fn unsupported(message: String) -> Error {
    Error::new(ErrorKind::Unsupported, message)
}
