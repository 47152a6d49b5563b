//! Atomic operations, from those of OpenCL 1.2.

use super::{Printer, Style, emit, values::fill_in};
use crate::ir::{AtomicOperation, Operation, Place, Scalar, Storage, VarId};

impl Printer<'_> {
    pub(super) fn atomic(&mut self, result: VarId, operation: AtomicOperation, place: &Place, operands: &[VarId]) {
        let ty = place.ty.scalar().unwrap_or(Scalar::U32);
        let is_local = self.kernel.var(place.root).storage == Storage::Local;
        let function = self.atomic_function(operation, ty, is_local, operands.len());
        let mut arguments = vec![format!("&{}", self.place(place))];
        arguments.extend(operands.iter().map(|var| self.value(*var)));
        let call = format!("{function}({})", arguments.join(", "));
        self.flush();
        let (name, is_used) = (self.name(result), self.kernel.var(result).uses > 0);
        match (self.is_shared, is_used) {
            (false, false) => emit!(self, "{call};"),
            (false, true) => emit!(self, "const {} {name} = {call};", ty.c_name()),
            (true, _) => {
                emit!(self, "{} {name} = 0;", ty.c_name());
                self.sync();
                emit!(self, "if (lane == 0) {name} = {call};");
                self.sync();
                if is_used {
                    self.broadcast(&name, &place.ty);
                }
            }
        }
    }

    /// Defines the operation as a function of a pointer `a` and the operands `b` and `c`, and gives its name.
    fn atomic_function(&mut self, operation: AtomicOperation, ty: Scalar, is_local: bool, operands: usize) -> String {
        use AtomicOperation::{Add, And, CompareExchange, Load, Max, Min, Or, Swap, Xor};
        let (space, prefix) =
            (if is_local { "local" } else { "global" }, if ty.size() == 4 { "atomic" } else { "atom" });
        let bits = format!("(volatile {space} $U*)a");
        let verb = match operation {
            Load => "load",
            Swap => "xchg",
            Add => "add",
            Min => "min",
            Max => "max",
            And => "and",
            Or => "or",
            Xor => "xor",
            CompareExchange => "cmpxchg",
        };
        let plain = Operation::named(verb).map_or("", |operation| operation.template(ty));
        let body = match operation {
            // A group is one work-item there, so nothing else can touch its bins. Without `volatile`, Intel's CPU
            // compiler loses additions to bin `i % 2`.
            Add if is_local && self.style == Style::Serial => {
                format!("volatile local $T* bin = a; $T old = *bin; *bin = {}; return old;", plain.replace('a', "old"))
            }
            // NVIDIA's volatile load is a relaxed atomic one. Elsewhere only an update is sure to be atomic.
            Load if self.style == Style::Warps => "*(volatile global $T*)a".to_owned(),
            Load => format!("as_$T({prefix}_or({bits}, ($U)0))"),
            Swap => format!("as_$T({prefix}_xchg({bits}, as_$U(b)))"),
            CompareExchange => format!("as_$T({prefix}_cmpxchg({bits}, as_$U(b), as_$U(c)))"),
            _ if ty.is_integer() => format!("{prefix}_{verb}(a, b)"),
            Add if self.style == Style::Warps && !is_local => {
                let register = if ty == Scalar::F32 { 'f' } else { 'd' };
                let instruction = format!(r#""atom.global.add.f$BITS %0, [%1], %2;" : "={register}"(old)"#);
                format!(r#"$T old; __asm__ volatile({instruction} : "l"(a), "{register}"(b) : "memory"); return old;"#)
            }
            _ => format!(
                "$U seen = {prefix}_or({bits}, ($U)0), tried; \
                 do {{ $T old = as_$T(tried = seen); seen = {prefix}_cmpxchg({bits}, tried, as_$U({})); }} \
                 while (seen != tried); return as_$T(seen);",
                plain.replace('a', "old")
            ),
        };
        let (name, pointer) = (format!("{space}_{verb}_{}", ty.rust_name()), format!("{space} {}*", ty.c_name()));
        let parameters = [&pointer, ty.c_name(), ty.c_name()];
        self.function(&name, &parameters[..=operands], ty.c_name(), &fill_in(&body, ty));
        name
    }
}
