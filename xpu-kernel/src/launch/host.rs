//! Makes a kernel's host form a command of the host backend.

use std::sync::atomic::AtomicBool;

use xpu_core::{
    Engine, Kernel, NdRange, Result, Source,
    internal::{Untyped, UntypedFunction, UntypedParameter},
};

use super::{
    Binding, Indexing, message,
    runner::{Run, Runner},
    strided::{Launch, View},
};
use crate::{
    ir::{self, AtomicOperation, Form, Head, Operand, Program, Role, Scalar, Space, Statement},
    lang::host::{Chunk, Part, Parts},
    record::Log,
};

/// Whether its atomics could give other results if its items ran in another order. Those on cells are their author's business.
fn is_ordered(program: &Program) -> bool {
    use AtomicOperation::{CompareExchange, Load, Store, Swap};
    let (mut seen, mut results, mut is_ordered) = (Vec::new(), Vec::new(), false);
    ir::walk(&program.body, &mut |statement| {
        statement.operands(&mut |operand| is_ordered |= results.contains(&operand));
        if let Statement::Atomic(result, operation, address, _) = statement
            && !matches!(program.space(address), Some(Space::Shared | Space::Global(Role::Cells)))
        {
            let is_exact = program.variable(*result).ty.is_integer();
            is_ordered |= *operation != Load && (!is_exact || matches!(operation, Store | Swap | CompareExchange));
            is_ordered |= seen.iter().any(|(base, other)| *base == address.base && other != operation);
            results.extend((*operation != Load).then_some(Operand::Var(*result)));
            seen.push((address.base, *operation));
        }
    });
    is_ordered
}

/// The parameters of a host kernel that stands for this program.
pub(super) fn parameters(program: &Program, can_fault: bool) -> Vec<UntypedParameter> {
    use UntypedParameter::{Read, Value, Write};
    let memories = program.parameters.iter().filter_map(|parameter| parameter.memory);
    let reports = [Write, Write, Value].into_iter().filter(|_| can_fault);
    memories.map(|(_, role)| if role.is_written() { Write } else { Read }).chain([Value]).chain(reports).collect()
}

/// Passes a fault's words to core, which gives a host kernel just its own latch and mailbox.
pub(super) fn report(arguments: &mut [Untyped<'_>], words: &[u8]) {
    for argument in arguments {
        if let Untyped::Write(slot) = argument {
            let len = words.len().min(slot.len());
            slot[..len].copy_from_slice(&words[..len]);
        }
    }
}

/// The launches of a kernel that take some microseconds at most, and little of a thread's stack.
#[derive(Clone, Copy)]
pub(super) struct Brief {
    items: usize,
}

impl Brief {
    pub(super) fn of(program: &Program) -> Self {
        // The host form copies its arrays and its elements to the stack.
        let arrays = program.memories.iter().filter(|own| matches!(own.space, Space::Private | Space::Constant(_)));
        let sizes = arrays.map(|own| own.size).chain(program.parameters.iter().map(|own| own.size));
        let items = match program.form {
            _ if program.has_looping_operator || sizes.filter(|&size| size > 64).sum::<usize>() > 8 << 10 => 0,
            // Its author has divided the work, and has found it worth no more than one part.
            Form::Lanes(_) => 1,
            _ if ir::any(&program.body, Statement::is_loop) => 0,
            _ => (1 << 16) / weight_of(program),
        };
        Self { items }
    }

    /// The range by which the host backend knows whether a launch is brief.
    pub(super) fn range(self, items: usize, bindings: &[Binding<'_>]) -> NdRange {
        let is_brief =
            items <= self.items && bindings.iter().map(Binding::bytes).fold(0, usize::saturating_add) <= 512 << 10;
        NdRange::from(if is_brief { items.min(1) } else { 2 * items.min(1) })
    }
}

/// The statements in an item. Each of a tile kernel's may work on all of a tile.
fn weight_of(program: &Program) -> usize {
    let elements = program.parameters.iter().map(|parameter| parameter.tile[0] * parameter.tile[1]).max().unwrap_or(1);
    ir::size(&program.body).max(1) * elements.div_ceil(8).max(1)
}

/// Gives the kernel, and whether it can fault.
pub(super) fn build(
    engine: &Engine,
    program: &Program,
    (run, indexing): (Run, Indexing),
    log: Option<&Log>,
    are_only_written: &[bool],
) -> Result<(Kernel, bool)> {
    let (body, name, mut own) = (&program.body, program.name, program.parameters.clone());
    let (weight, has_loops, is_ordered) = (weight_of(program), ir::any(body, Statement::is_loop), is_ordered(program));
    let (rank, are_only_written) = (program.coordinates.len(), are_only_written.to_vec());
    // The host form may meet a check that the program has lost, together with a closure whose result nothing uses.
    let (can_fault, buffers) =
        (!program.sites.is_empty(), own.iter().filter(|parameter| parameter.memory.is_some()).count());
    own.iter_mut().skip(log.map_or(usize::MAX, |log| log.parameter)).take(1).for_each(|log| log.size = 0);
    let has_slow_items = AtomicBool::new(false);
    let function = move |_: &NdRange, args: &mut [Untyped<'_>]| {
        let (buffers, [Untyped::Read(arguments), slots @ ..]) = args.split_at_mut(buffers) else { return };
        let (arguments, mut buffers, mut parts) = (*arguments, buffers.iter_mut().zip(&are_only_written), Parts::new());
        let word = |offset: usize| Scalar::U64.read(&arguments[offset..]) as usize;
        let shape = (1..=rank).map(|axis| word(8 * (Head::Across as usize + axis))).collect();
        let mut launch =
            Launch { run: &run, shape, views: Default::default(), has_index: matches!(indexing, Indexing::Axes(_)) };
        for &parameter @ ir::Parameter { memory, size, rank, offset, .. } in &own {
            let (Some((_, role)), Some((buffer, &is_only_written))) = (memory, memory.and_then(|_| buffers.next()))
            else {
                parts.push(Part::Whole(&arguments[offset..][..size]));
                continue;
            };
            if rank > 0 && role != Role::Shaped {
                let start = match buffer {
                    Untyped::Read(bytes) => bytes.as_ptr().cast_mut(),
                    Untyped::Write(bytes) => bytes.as_mut_ptr(),
                };
                // SAFETY: a launch has bound these arguments, and core lends the memory as the kernel's parameters ask.
                launch.views.push(unsafe { View::new(start, parameter, arguments, is_only_written) });
                parts.push(Part::Missing);
                continue;
            }
            let [width, stride] = [8, 16].map(|at| size * if role.is_row() { word(offset + at) } else { 1 });
            parts.push(match (buffer, role) {
                // The log is no parameter of the host form's.
                _ if size == 0 => continue,
                (Untyped::Read(bytes), Role::Table) => Part::Whole(bytes),
                (Untyped::Read(bytes), Role::Shaped) => {
                    Part::Shaped { bytes, size, extents: &arguments[offset..][..8 * role.extents(rank)] }
                }
                (Untyped::Read(bytes), _) => Part::Read { bytes, width, stride },
                (Untyped::Write(bytes), Role::Atomics) => Part::atomics(bytes, size),
                (Untyped::Write(bytes), Role::Cells) => Part::cells(bytes),
                (Untyped::Write(bytes), _) => Part::Write { bytes, width, stride },
            });
        }
        let run = &|parts: &mut [Part<'_>], first, len| match rank {
            0 => run(Chunk::new(&mut parts.iter_mut().map(|part| part.after(0)), first, len)),
            // SAFETY: the runner gives each item of the launch to one call.
            _ => unsafe { launch.run(parts, first, len) },
        };
        let runner = Runner { run, weight, has_loops, is_ordered, has_slow_items: &has_slow_items };
        let Some(fault) = runner.run_all(&mut parts, word(8 * Head::Count as usize)) else { return };
        assert!(
            can_fault,
            "kernel `{name}` has faulted at {}, where its symbolic form has no check",
            fault.site.origin
        );
        let (code, item) =
            (xpu_core::internal::register_faults(vec![message(name, &fault.site)]), fault.item.unwrap_or(0) as u64);
        report(slots, bytemuck::cast_slice(&[&[code, item as u32, (item >> 32) as u32], &fault.words[..]].concat()));
    };
    let source = Source::new().host_kernel(
        name,
        UntypedFunction { parameters: parameters(program, can_fault), function, has_brief_launches: true },
    );
    Ok((engine.build(source)?.kernel(name)?, can_fault))
}
