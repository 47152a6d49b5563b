//! Makes a kernel's host form a command of the host backend.

use smallvec::SmallVec;
use xpu_core::{
    Engine, Kernel, Result, Source,
    host::{Untyped, UntypedFunction, UntypedParameter},
};

use super::{Run, binding::field_count, describe};
use crate::{
    host::{Part, Runner},
    ir::{self, AtomicOperation, Role, Statement, Storage},
    print::Shape,
};

/// Whether its atomics could give other results if its items ran in another order.
fn is_ordered(kernel: &ir::Kernel) -> bool {
    use AtomicOperation::{CompareExchange, Load, Swap};
    let (mut seen, mut is_ordered) = (Vec::new(), false);
    ir::walk(&kernel.body, &mut |statement| {
        if let Statement::Atomic { result, operation, place, .. } = statement
            && kernel.var(place.root).storage != Storage::Local
        {
            let is_exact = place.ty.scalar().is_some_and(|ty| ty.is_integer());
            let commutes = is_exact && !matches!(operation, Swap | CompareExchange) && kernel.var(*result).uses == 0;
            is_ordered |= !(commutes || *operation == Load);
            is_ordered |= seen.iter().any(|(root, other)| *root == place.root && other != operation);
            seen.push((place.root, *operation));
        }
    });
    is_ordered
}

pub(super) fn build(engine: &Engine, recorded: &ir::Kernel, run: Run) -> Result<Kernel> {
    let runner = Runner {
        run,
        weight: ir::count(&recorded.body, |_| true).max(1),
        has_loops: ir::count(&recorded.body, Statement::is_loop) > 0,
        is_ordered: is_ordered(recorded),
    };
    let roles: Vec<_> =
        recorded.parameters.iter().map(|parameter| (parameter.role, recorded.var(parameter.var).ty.size())).collect();
    let mut parameters: Vec<_> = (roles.iter().map(|(role, _)| match role {
        Role::Value => UntypedParameter::Value,
        role if role.is_written() => UntypedParameter::Write,
        _ => UntypedParameter::Read,
    }))
    .collect();
    parameters.push(UntypedParameter::Value);
    if !recorded.sites.is_empty() {
        parameters.extend([UntypedParameter::Write, UntypedParameter::Write, UntypedParameter::Value]);
    }

    let name = recorded.name;
    let function = move |args: &mut [Untyped<'_>]| {
        let (args, [Untyped::Read(shape), report @ ..]) = args.split_at_mut(roles.len()) else { return };
        let words: SmallVec<[usize; 64]> =
            shape.chunks_exact(8).map(|word| bytemuck::pod_read_unaligned::<u64>(word) as usize).collect();
        let (count, mut extents) = (words[Shape::COUNT_AT], &words[Shape::LEN..]);
        let mut parts = SmallVec::<[Part<'_>; 8]>::new();
        for (arg, &(role, size)) in args.iter_mut().zip(&roles) {
            let own;
            (own, extents) = extents.split_at(field_count(role));
            let [width, stride] = if let [_, width, stride] = *own { [width * size, stride * size] } else { [size; 2] };
            parts.push(match (arg, role) {
                (Untyped::Read(bytes), Role::Table | Role::Value) => Part::Whole(bytes),
                (Untyped::Read(bytes), _) => Part::Read { bytes, width, stride },
                (Untyped::Write(bytes), Role::Atomics) => Part::atomics(bytes, size),
                (Untyped::Write(bytes), Role::Scattered) => Part::scattered(bytes),
                (Untyped::Write(bytes), _) => Part::Write { bytes, width, stride },
            });
        }
        let Some(site) = runner.run_all(&mut parts, count) else { return };
        // On the host, core passes just this launch's latch and mailbox.
        let [Untyped::Write(latch), Untyped::Write(mailbox), _] = report else { panic!("{}", describe(name, site)) };
        let code = xpu_core::register_faults(vec![describe(name, site)]).to_ne_bytes();
        latch.copy_from_slice(&code);
        mailbox.copy_from_slice(&code);
    };
    engine.build(Source::new().host_kernel(name, UntypedFunction(parameters, function)))?.kernel(name)
}
