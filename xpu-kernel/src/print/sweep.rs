//! Prints a [`Sweep`] for NVIDIA's GPUs, by filling in `sweep.cl`.
//!
//! In that file `$NAME` stands for a type, a constant or a variable of the record. A line that starts with `@` stands for
//! code that depends on the sweep's parts, and its other words are C expressions. A fault leaves only that one use of
//! the part, so every lane reaches every barrier, and every group posts what later groups wait for.

use super::{Printer, emit};
use crate::ir::{Kernel, Part, Role, Scalar, Storage, Sweep, Type};

const BALLOT: &str = concat!(
    r#"uint lanes; __asm__ volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; vote.sync.ballot.b32 %0, p, -1; }" "#,
    r#": "=r"(lanes) : "r"(a)); return lanes;"#
);
const PEEK: &str = r#"ulong word; __asm__ volatile("ld.relaxed.gpu.global.u64 %0, [%1];" : "=l"(word) : "l"(a) : "memory"); return word;"#;
const POST: &str = r#"__asm__ volatile("st.relaxed.gpu.global.u64 [%0], %1;" : : "l"(a), "l"(b) : "memory");"#;
const PREFETCH: &str = r#"__asm__ volatile("prefetch.global.L2 [%0];" : : "l"(a));"#;

impl Printer<'_> {
    pub(super) fn sweep_kernel(&mut self, sweep: &Sweep) {
        let (kernel, [load, operator, store]) = (self.kernel, &sweep.parts);
        self.function("ballot", &["uint"], "uint", BALLOT);
        self.function("peek", &["global const ulong*"], "ulong", PEEK);
        self.function("post", &["global ulong*", "ulong"], "void", POST);
        self.function("sync_warp", &[], "void", r#"__asm__ volatile("bar.warp.sync -1;" ::: "memory");"#);
        self.shuffle(&Type::Scalar(Scalar::U32));
        self.shuffle(&Type::Scalar(Scalar::U64));
        self.block(&kernel.body);
        self.flush();

        let [item, is_end, kept] = [0, 1, 2].map(|output| kernel.var(load.outputs[output]));
        let words = [
            ("$TILE", self.name(Kernel::INDEX)),
            ("$T", self.type_name(&item.ty)),
            ("$KEPT", self.type_name(&kept.ty)),
            ("$SHUFFLE", self.shuffle(&item.ty)),
            ("$HAS_ENDS", (is_end.storage != Storage::Constant(vec![0])).to_string()),
            ("$ROWS", sweep.rows.to_string()),
            ("$SLOTS", self.name(sweep.slots)),
            ("$FIRST", self.name(sweep.first)),
            ("$LEN", self.operand(sweep.len)),
            ("$IDENTITY", self.value(sweep.identity)),
        ];
        for line in include_str!("sweep.cl").lines().map(str::trim).filter(|line| !line.is_empty()) {
            let line = words.iter().fold(line.to_owned(), |line, (key, word)| line.replace(key, word));
            match Vec::from_iter(line.split(' '))[..] {
                ["@prefetch", start, count] => self.prefetch(sweep, start, count),
                ["@if_in_range", rows] => self.open_if_in_range(load, rows),
                ["@otherwise"] => {
                    self.hoisted = Default::default();
                    self.line("} else {");
                }
                ["@load", row, ref outputs @ ..] => self.part(load, &[row], outputs),
                ["@combine", left, right] => self.part(operator, &[left, right], &[right]),
                ["@store", ref inputs @ ..] => self.part(store, inputs, &[]),
                _ => self.line(&line),
            }
        }
    }

    /// Runs a part on the C expressions `inputs`, and assigns its results to `outputs` unless it faults.
    fn part(&mut self, part: &Part, inputs: &[&str], outputs: &[&str]) {
        self.targeted(None, |printer| {
            printer.line("{");
            for (&var, input) in part.inputs.iter().zip(inputs) {
                emit!(
                    printer,
                    "const {} {} = {input};",
                    printer.type_name(&printer.kernel.var(var).ty),
                    printer.name(var)
                );
            }
            printer.block(&part.body);
            printer.flush();
            for (&var, output) in part.outputs.iter().zip(outputs) {
                emit!(printer, "{output} = {};", printer.value(var));
            }
            printer.line("}");
        });
    }

    /// Prefetches these elements of each table that has one for each item, since the items are likely to come from there.
    fn prefetch(&mut self, sweep: &Sweep, start: &str, count: &str) {
        let (kernel, len) = (self.kernel, self.operand(sweep.len));
        self.function("prefetch_line", &["global const uchar*"], "void", PREFETCH);
        for table in kernel.parameters.iter().filter(|parameter| parameter.role == Role::Table) {
            let (name, size) = (self.name(table.var), kernel.var(table.var).ty.size());
            emit!(self, "if ({} == {len}) {{", self.operand(table.extents[0]));
            emit!(self, "for (uint byte = get_local_id(0) * 64; byte < {count} * {size}; byte += 256 * 64) {{");
            emit!(self, "prefetch_line((global const uchar*)({name} + {start}) + byte);");
            self.line("}");
            self.line("}");
        }
    }

    /// Opens an `if` that holds when there are `rows`, and no check that can be made beforehand fails in them. The loads
    /// inside it leave those checks out.
    fn open_if_in_range(&mut self, load: &Part, rows: &str) {
        let last_row = format!("(ulong){rows} - 1");
        let (guard, hoisted) = self.hoist(load.inputs[0], ["0ul", &last_row], &load.body).unwrap_or_default();
        emit!(self, "if ({rows} > 0 && ({})) {{", if guard.is_empty() { "true" } else { &guard });
        self.hoisted = hoisted;
    }
}
