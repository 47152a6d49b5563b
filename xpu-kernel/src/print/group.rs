//! Kernels in which a group of lanes runs each item.
//!
//! Every lane runs the code outside the closures, with the same values, and lane 0 alone stores there. A lane that
//! faults in a closure only stops its own loop. All lanes then vote, and leave together, so none misses a barrier.

use super::{Printer, Style, emit};
use crate::ir::{self, Kernel, Parallel, Purpose, Reduction, Scalar, Statement, Storage, Type, VarId};

/// The bytes that a lane loads at once.
const LANE_BYTES: usize = 64;
const BARRIER: &str = "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)";

/// A group of one warp may share its work-group with others, and so must not use that one's barrier.
const WARP_SYNC: &str = r#"if (a == 32) __asm__ volatile("bar.warp.sync -1;" ::: "memory"); else "#;
const WARP_VOTE: &str = concat!(
    "uint found;\n",
    r#"    if (a == 32) __asm__ volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; vote.sync.any.pred p, p, -1; "#,
    r#"selp.u32 %0, 1, 0, p; }" : "=r"(found) : "r"(b));"#,
    "\n",
    r#"    else __asm__ volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; bar.red.or.pred p, 0, p; "#,
    r#"selp.u32 %0, 1, 0, p; }" : "=r"(found) : "r"(b) : "memory");"#,
    "\n    return found;"
);

impl Printer<'_> {
    pub(super) fn max_lanes(&self) -> usize {
        if self.style == Style::Warps { 1024 } else { 256 }
    }

    pub(super) fn group_kernel(&mut self, packs_warps: bool) {
        let (kernel, index, ty) = (self.kernel, self.name(Kernel::INDEX), Scalar::USIZE.c_name());
        self.line("const uint lanes = shape.share, lane = get_local_id(0) & (lanes - 1);");
        if packs_warps {
            let warp = "(ulong)get_group_id(0) * (get_local_size(0) / 32) + get_local_id(0) / 32";
            emit!(self, "const {ty} {index} = shape.first + (lanes == 32 ? {warp} : get_group_id(0));");
            emit!(self, "if ({index} >= shape.count) return;");
        } else {
            emit!(self, "const {ty} {index} = shape.first + get_group_id(0);");
        }
        if self.style == Style::Groups && !kernel.sites.is_empty() {
            self.line("local uint any_fault;");
            self.line("if (lane == 0) any_fault = 0;");
            self.sync();
        }
        self.is_shared = true;
        self.targeted(None, |printer| {
            printer.line("{");
            printer.block(&kernel.body);
            printer.line("}");
        });
    }

    pub(super) fn sync(&mut self) {
        if self.style == Style::Warps {
            self.function("sync_lanes", &["uint"], "void", &format!("{WARP_SYNC}{BARRIER};"));
            self.line("sync_lanes(lanes);");
        } else {
            emit!(self, "{BARRIER};");
        }
    }

    /// Keeps a write apart from the other lanes' earlier and later uses of the same memory, if there can be any.
    pub(super) fn fenced(&mut self, root: VarId, write: impl FnOnce(&mut Self)) {
        let var = self.kernel.var(root);
        let has_other_uses = var.touches > 1 || var.storage == Storage::Local;
        if has_other_uses {
            self.sync();
        }
        write(self);
        if has_other_uses {
            self.sync();
        }
    }

    /// Local memory through which lanes exchange a `ty`. With warps it is small, so each use has its own.
    fn room(&mut self, ty: &Type) -> String {
        let shared = self.rooms.iter().position(|known| known == ty).filter(|_| self.style != Style::Warps);
        let number = shared.unwrap_or(self.rooms.len());
        self.rooms.extend(shared.is_none().then(|| ty.clone()));
        format!("room{number}")
    }

    /// Defines the function that gives the `a` of lane `b` of the warp.
    pub(super) fn shuffle(&mut self, ty: &Type) -> String {
        let (name, words) = (self.type_name(ty), ty.size().div_ceil(4));
        let shuffle = r#"__asm__ volatile("shfl.sync.idx.b32 %0, %0, %1, 31, -1;" : "+r"(both.words[w]) : "r"(b));"#;
        let body = format!(
            "union {{ uint words[{words}]; {name} value; }} both = {{{{0}}}}; both.value = a;\n    \
             _Pragma(\"unroll\") for (uint w = 0; w < {words}; w++) {shuffle}\n    return both.value;"
        );
        self.function(&format!("shuffle_{name}"), &[&name, "uint"], &name, &body);
        format!("shuffle_{name}")
    }

    /// Gives every lane lane 0's value of a C variable. No lane may still be reading the room.
    pub(super) fn broadcast(&mut self, name: &str, ty: &Type) {
        if self.style == Style::Warps {
            emit!(self, "if (lanes == 32) {name} = {}({name}, 0);", self.shuffle(ty));
        }
        self.line(if self.style == Style::Warps { "else {" } else { "{" });
        let room = self.room(ty);
        emit!(self, "if (lane == 0) {room}[0] = {name};");
        self.sync();
        emit!(self, "{name} = {room}[0];");
        self.line("}");
    }

    pub(super) fn declare_total(&mut self, reduction: &Reduction) {
        let ty = self.type_name(&self.kernel.var(reduction.total).ty);
        emit!(self, "{ty} {} = {};", self.name(reduction.total), self.value(reduction.identity));
    }

    pub(super) fn clear_bins(&mut self, bins: VarId, first: &str, step: &str) {
        let len = self.kernel.var(bins).ty.scalar_count();
        emit!(self, "for (uint n = {first}; n < {len}; n += {step}) {}.at[n] = 0;", self.name(bins));
    }

    /// Applies the operator to the total and the C expression `right`.
    fn combine(&mut self, reduction: &Reduction, right: &str) {
        self.flush();
        let (ty, total) = (self.type_name(&self.kernel.var(reduction.total).ty), self.name(reduction.total));
        self.line("{");
        emit!(self, "const {ty} {} = {total}, {} = {right};", self.name(reduction.left), self.name(reduction.right));
        self.block(&reduction.operator);
        emit!(self, "{total} = {};", self.value(reduction.result));
        self.pending.clear();
        self.line("}");
    }

    pub(super) fn closure_body(&mut self, parallel: &Parallel) {
        let outer = self.innermost_loop.take();
        self.block(&parallel.body);
        if let Purpose::Reduce(reduction) = &parallel.purpose {
            let value = self.value(reduction.value);
            self.combine(reduction, &value);
        }
        self.innermost_loop = outer;
    }

    pub(super) fn shared_loop(&mut self, parallel: &Parallel) {
        self.flush();
        self.is_shared = false;
        let mut faults = ir::count(&parallel.body, Statement::can_fault);
        match &parallel.purpose {
            Purpose::ForEach => self.share_out(parallel, faults > 0),
            Purpose::Write(root) => self.fenced(*root, |printer| printer.share_out(parallel, faults > 0)),
            Purpose::Tally(bins) => self.fenced(*bins, |printer| {
                printer.clear_bins(*bins, "lane", "lanes");
                printer.sync();
                printer.share_out(parallel, faults > 0);
            }),
            Purpose::Reduce(reduction) => {
                faults += ir::count(&reduction.operator, Statement::can_fault);
                self.declare_total(reduction);
                self.share_out(parallel, faults > 0);
                self.combine_lanes(reduction);
            }
        }
        if ir::count(&parallel.body, Statement::is_atomic) > 0 {
            self.sync();
        }
        self.is_shared = true;
        let is_last =
            matches!(self.kernel.body.last(), Some(Statement::Parallel(last)) if std::ptr::eq(&**last, parallel));
        if faults > 0 && !is_last {
            self.leave_if_any_faulted();
        }
    }

    fn leave_if_any_faulted(&mut self) {
        let leave = self.goto(None);
        if self.style == Style::Warps {
            self.function("any_lane", &["uint", "uint"], "uint", WARP_VOTE);
            return emit!(self, "if (any_lane(lanes, fault)) {leave}");
        }
        self.line("if (fault) atomic_or(&any_fault, 1);");
        self.sync();
        self.line("{");
        self.line("const uint must_leave = any_fault;");
        self.sync();
        emit!(self, "if (must_leave) {leave}");
        self.line("}");
    }

    /// Runs the closure for each index, on one lane or another.
    fn share_out(&mut self, parallel: &Parallel, can_fault: bool) {
        let (index, ty, len) = (self.name(parallel.index), Scalar::USIZE.c_name(), self.operand(parallel.len));
        let unless_faulted = if can_fault { " && !fault" } else { "" };
        let round = |printer: &mut Self| printer.targeted(None, |printer| printer.closure_body(parallel));
        self.line("{");
        if matches!(&parallel.purpose, Purpose::Reduce(reduction) if !reduction.commutes) {
            self.line("// Each lane has one run, so that the values keep their order.");
            emit!(self, "const ulong run = {len} / lanes + 1, run_end = min(lane * run + run, (ulong){len});");
            emit!(self, "for (ulong {index} = lane * run; {index} < run_end{unless_faulted}; {index}++) {{");
        } else if let Some(streams) = self.find_streams(parallel.index, &parallel.body) {
            emit!(self, "const uint vectors = min({}, 1ul << 30);", self.count_vectors(&streams, parallel.len));
            self.line("uint first = lane;");
            let most = streams.rounds(LANE_BYTES);
            for rounds in [most].into_iter().chain((most > 1).then_some(1)) {
                emit!(
                    self,
                    "for (; first + {} * lanes < vectors{unless_faulted}; first += {rounds} * lanes) {{",
                    rounds - 1
                );
                self.vector_rounds(&streams, rounds, round);
                self.line("}");
            }
            let start = format!("(ulong)vectors * {} + lane", streams.len);
            emit!(self, "for ({ty} {index} = {start}; {index} < {len}{unless_faulted}; {index} += lanes) {{");
        } else {
            emit!(self, "for ({ty} {index} = lane; {index} < {len}{unless_faulted}; {index} += lanes) {{");
        }
        round(self);
        self.line("}");
        self.line("}");
    }

    /// Combines the lanes' totals in their order, and gives every lane the same bits.
    fn combine_lanes(&mut self, reduction: &Reduction) {
        let ty = &self.kernel.var(reduction.total).ty;
        let (type_name, total, room) = (self.type_name(ty), self.name(reduction.total), self.room(ty));
        let outer = self.innermost_loop.take();
        // A room in a loop may still be being read from the last round.
        let is_reused = outer.is_some();
        let combine =
            |printer: &mut Self, right: &str| printer.targeted(None, |printer| printer.combine(reduction, right));
        if self.style == Style::Warps {
            let shuffle = self.shuffle(ty);
            self.line("#pragma unroll");
            self.line("for (uint gap = 1; gap < 32; gap *= 2) {");
            emit!(self, "const {type_name} other = {shuffle}({total}, lane + gap);");
            // Only lane 0's total counts in the end, but a user's operator must not see values out of order.
            self.line(if reduction.commutes { "{" } else { "if (lane % (2 * gap) == 0) {" });
            combine(self, "other");
            self.line("}");
            self.line("}");
            emit!(self, "if (lanes == 32) {total} = {shuffle}({total}, 0);");
            self.line("else {");
            if is_reused {
                emit!(self, "{BARRIER};");
            }
            emit!(self, "if (lane % 32 == 0) {room}[lane / 32] = {total};");
            emit!(self, "{BARRIER};");
            emit!(self, "{total} = {room}[0];");
            self.line("for (uint warp = 1; warp < lanes / 32; warp++) {");
            combine(self, &format!("{room}[warp]"));
            self.line("}");
            self.line("}");
        } else {
            self.sync();
            emit!(self, "{room}[lane] = {total};");
            self.line("for (uint gap = 1; gap < lanes; gap *= 2) {");
            self.sync();
            self.line("if ((lane & (2 * gap - 1)) == 0) {");
            combine(self, &format!("{room}[lane + gap]"));
            emit!(self, "{room}[lane] = {total};");
            self.line("}");
            self.line("}");
            self.sync();
            emit!(self, "{total} = {room}[0];");
        }
        self.innermost_loop = outer;
    }
}
