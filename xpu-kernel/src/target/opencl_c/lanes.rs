//! What lanes know of each other: their numbers, atomics, barriers, exchanges and products.
//!
//! OpenCL 1.2 has no sub-groups. NVIDIA's compiler takes PTX inline, and any other program with exchanges in it is for
//! `cl_intel_subgroups`.

use super::{Printer, operations::fill_in};
use crate::{
    ir::{Address, AtomicOperation, Builtin, Exchange, Matrix, Operand, Scalar, Scope},
    passes::Style,
};

impl Printer<'_> {
    pub(super) fn builtin(&self, builtin: Builtin) -> String {
        match builtin {
            Builtin::LocalId => "get_local_id(0)".to_owned(),
            Builtin::LocalSize => "get_local_size(0)".to_owned(),
            Builtin::GroupId => "get_group_id(0)".to_owned(),
            Builtin::FaultSlot => "slot".to_owned(),
            Builtin::Address(memory) => format!("(uintptr_t){}", self.memory_name(memory)),
        }
    }

    pub(super) fn barrier(&mut self, scope: Scope) {
        self.line(match scope {
            Scope::SubGroup if !self.has_ptx() => "sub_group_barrier(CLK_LOCAL_MEM_FENCE);",
            Scope::SubGroup => r#"__asm__ volatile("bar.warp.sync -1;" ::: "memory");"#,
            Scope::WorkGroup => "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);",
        });
    }

    pub(super) fn prefetch(&mut self, address: &Address) {
        self.line(&format!(
            r#"__asm__ volatile("prefetch.global.L2 [%0];" : : "l"({}));"#,
            self.pointer(address, Scalar::U8, 1)
        ));
    }

    pub(super) fn exchange(&mut self, exchange: Exchange, operands: &[Operand]) -> String {
        let vote = |instructions: &str, effects: &str| {
            let code = format!("{{ .reg .pred p; setp.ne.u32 p, %1, 0; {instructions} }}");
            format!(r#"uint found; __asm__ volatile("{code}" : "=r"(found) : "r"((uint)a){effects}); return found;"#)
        };
        let (name, body) = match exchange {
            Exchange::Shuffle if !self.has_ptx() => {
                ("shuffle_word", "intel_sub_group_shuffle(a, b % get_max_sub_group_size())".to_owned())
            }
            Exchange::Any(_) if !self.has_ptx() => ("any_in_sub_group", "sub_group_any(a) != 0".to_owned()),
            Exchange::Alike if !self.has_ptx() => (
                "lanes_alike",
                "uint votes = sub_group_reduce_add((uint)a << get_sub_group_local_id()); \
                 return a ? votes : ~votes & UINT_MAX >> (32 - get_max_sub_group_size());"
                    .to_owned(),
            ),
            // As in the PTX target, the multiplication keeps the inversion off the logic unit.
            Exchange::Alike => (
                "lanes_alike",
                r#"uint found; __asm__ volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; vote.sync.ballot.b32 %0, p, -1; "#
                    .to_owned()
                    + r#"@!p mad.lo.s32 %0, %0, %2, %2; }" : "=r"(found) : "r"((uint)a), "r"(-(uint)get_num_groups(1))); return found;"#,
            ),
            Exchange::Shuffle => (
                "shuffle_word",
                r#"__asm__ volatile("shfl.sync.idx.b32 %0, %0, %1, 31, -1;" : "+r"(a) : "r"(b)); return a;"#.to_owned(),
            ),
            Exchange::Any(Scope::SubGroup) => ("any_in_warp", vote("vote.sync.ballot.b32 %0, p, -1;", "")),
            Exchange::Any(Scope::WorkGroup) => {
                ("any_in_group", vote("bar.red.or.pred p, 0, p; selp.u32 %0, 1, 0, p;", r#" : "memory""#))
            }
        };
        self.call(name, &self.arguments(operands), "uint", &body)
    }

    /// Of these, only Intel's can be said in OpenCL C, by `cl_intel_subgroup_matrix_multiply_accumulate`.
    pub(super) fn matrix(&mut self, matrix: &Matrix) {
        let &Matrix::Systolic { ty, lanes, sums, left, right } = matrix else {
            return self.line("#error the program is for another card");
        };
        let vector = |name: &str, operands: [Operand; 8]| {
            format!("({name}8)({})", operands.map(|own| self.operand(own)).join(", "))
        };
        let left = if lanes == 8 {
            format!("as_int8({})", vector("uint", left))
        } else {
            format!("as_short8({})", vector("ushort", left))
        };
        let (right, old, ty) = (vector("uint", right), vector("float", sums.map(Operand::Var)), ty.name());
        self.line("{");
        self.line(&format!(
            "const float8 sums = intel_sub_group_{ty}_{ty}_matrix_mad_k16({left}, as_int8({right}), {old});"
        ));
        sums.into_iter().enumerate().for_each(|(row, sum)| self.define(sum, &format!("sums.s{row}")));
        self.line("}");
    }

    /// The call of a function of a pointer `a` and the operands `b` and `c`.
    pub(super) fn atomic(
        &mut self,
        operation: AtomicOperation,
        ty: Scalar,
        address: &Address,
        operands: &[Operand],
    ) -> String {
        use AtomicOperation::*;
        let (space, prefix) = (self.space(address), if ty.size() == 4 { "atomic" } else { "atom" });
        let (bits, verb) = (format!("(volatile {space} $U*)a"), format!("{operation:?}").to_ascii_lowercase());
        let new = match operation {
            Min => "b < old || old != old ? b : old",
            Max => "b > old || old != old ? b : old",
            _ if ty.is_float() => "old + b",
            _ => "($W)old + ($W)b",
        };
        let (width, is_nvidias) = (ty.bits(), self.has_ptx() && space == "global");
        let (word, float) = if width == 32 { ('r', 'f') } else { ('l', 'd') };
        let body = match operation {
            // A group is one lane there, so nothing else can touch its bins. Without `volatile`, Intel's CPU compiler loses
            // additions to bin `i % 2`.
            Add if space == "local" && self.style == Style::Serial => {
                format!("volatile local $T* bin = a; $T old = *bin; *bin = {new}; return old;")
            }
            Overwrite => format!("*(volatile {space} $T*)a = b; return b;"),
            Load if is_nvidias => {
                let instruction = format!(r#""ld.relaxed.gpu.global.b{width} %0, [%1];" : "={word}"(old)"#);
                format!(r#"$U old; __asm__ volatile({instruction} : "l"(a) : "memory"); return as_$T(old);"#)
            }
            Store if is_nvidias => {
                format!(
                    r#"__asm__ volatile("st.relaxed.gpu.global.b{width} [%0], %1;" : : "l"(a), "{word}"(as_$U(b)) : "memory"); return b;"#
                )
            }
            // Elsewhere only an update is sure to be atomic.
            Load => format!("as_$T({prefix}_or({bits}, ($U)0))"),
            Store | Swap => format!("as_$T({prefix}_xchg({bits}, as_$U(b)))"),
            CompareExchange => format!("as_$T({prefix}_cmpxchg({bits}, as_$U(b), as_$U(c)))"),
            _ if ty.is_integer() => format!("{prefix}_{verb}(a, b)"),
            Add if is_nvidias => {
                let instruction = format!(r#""atom.global.add.f{width} %0, [%1], %2;" : "={float}"(old)"#);
                format!(r#"$T old; __asm__ volatile({instruction} : "l"(a), "{float}"(b) : "memory"); return old;"#)
            }
            _ => format!(
                "$U seen = {prefix}_or({bits}, ($U)0), tried; \
                 do {{ $T old = as_$T(tried = seen); seen = {prefix}_cmpxchg({bits}, tried, as_$U({new})); }} \
                 while (seen != tried); return as_$T(seen);"
            ),
        };
        let mut arguments = vec![(format!("{space} {}*", ty.c_name()), self.pointer(address, ty, 1))];
        arguments.extend(self.arguments(operands));
        self.call(&format!("{space}_{verb}_{}", ty.name()), &arguments, ty.c_name(), &fill_in(&body, ty))
    }
}
