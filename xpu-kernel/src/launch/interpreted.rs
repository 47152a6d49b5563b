//! For tests: runs the kernels of a host engine on the [interpreter](crate::target::interpreter), as lowered for a GPU.

use std::sync::OnceLock;

use xpu_core::{
    ComputeCapability, Engine, Kernel, NdRange, Result, Source,
    internal::{FaultMessage, Untyped, UntypedFunction},
};

use super::{
    device::{self, Geometry},
    host,
};
use crate::{
    ir::{self, Program, Statement},
    passes::Style,
    target::{
        interpreter::{Buffer, Interpreter},
        ptx,
    },
};

type Show = fn(&str);

#[derive(Default)]
struct Chosen(OnceLock<(u64, Show)>);

/// Makes a host engine that has built no kernel yet interpret them, in this style, with a schedule from this seed. What the
/// interpreter finds is a fault of the launch. `show` is given each kernel's PTX, for the oldest cards and for the newest.
pub fn interpret(engine: &Engine, style: Style, seed: u64, show: fn(&str)) -> Result<()> {
    engine.attachment::<Chosen>().0.get_or_init(|| (seed, show));
    style.force(engine)
}

pub(super) fn is_chosen(engine: &Engine) -> bool {
    engine.attachment::<Chosen>().0.get().is_some()
}

pub(super) fn build(engine: &Engine, prepared: Program) -> Result<(Kernel, Option<Geometry>, bool)> {
    let (seed, show) = engine.attachment::<Chosen>().0.get().copied().unwrap_or((0, |_| {}));
    let (style, name) = (Style::of(engine), prepared.name);
    let has_loops = ir::any(&prepared.body, Statement::is_loop);
    let systolic = super::systolic::lanes_for(engine, &prepared);
    let lowered = device::with_own_math(prepared, super::Hardware::of(engine), systolic)?;
    for card in [ptx::OLDEST, ComputeCapability::new(12, 0)].into_iter().filter(|_| systolic.is_none()) {
        show(&ptx::print(&lowered.program, card));
    }
    // It counts as a small device, so that a few thousand items reach the forms for large launches.
    let geometry =
        Geometry::new(&lowered, style, has_loops, [if lowered.program.lanes.is_some() { 1024 } else { 256 }, 512])?;
    let parameters = host::parameters(&lowered.program, true);
    let buffers = parameters.len() - 4;
    let interpreter = Interpreter::new(
        lowered.program,
        if let Style::SubGroups(width) = style { width } else { systolic.unwrap_or(1) },
        seed,
    );
    let function = move |range: &NdRange, args: &mut [Untyped<'_>]| {
        let (buffers, [Untyped::Read(arguments), slots @ ..]) = args.split_at_mut(buffers) else { return };
        let buffers = buffers.iter_mut().map(|buffer| match buffer {
            Untyped::Read(bytes) => Buffer::Read(bytes),
            Untyped::Write(bytes) => Buffer::Write(bytes),
        });
        let local = range.local().map_or(1, |local| local[0]);
        let slot = interpreter.run([range.global()[0] / local, local], buffers.collect(), arguments).unwrap_or_else(
            |finding| {
                let said = format!("the interpreter has stopped kernel `{name}`: {finding}");
                xpu_core::internal::register_faults(vec![FaultMessage::new(said.clone(), move |_| said.clone())])
                    .to_ne_bytes()
                    .into()
            },
        );
        host::report(slots, &slot);
    };
    let source = Source::new().host_kernel(name, UntypedFunction { parameters, function, has_brief_launches: false });
    Ok((engine.build(source)?.kernel(name)?, Some(geometry), true))
}
