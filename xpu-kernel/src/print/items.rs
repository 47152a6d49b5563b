//! Kernels in which each work-item runs whole items.

use super::{Printer, Style, emit};
use crate::ir::{Kernel, Parallel, Purpose, Scalar};

/// The bytes that a work-item loads at once. With fewer, too few are on their way to keep a GPU's memory busy.
const ITEM_BYTES: usize = 32;

impl Printer<'_> {
    /// Gives the number of items that a work-item can take as vectors.
    pub(super) fn item_kernel(&mut self) -> usize {
        let kernel = self.kernel;
        let (index, ty) = (self.name(Kernel::INDEX), Scalar::USIZE.c_name());
        let item = |printer: &mut Self| printer.targeted(None, |printer| printer.block(&kernel.body));
        let has_rows = kernel.parameters.iter().any(|parameter| parameter.role.is_row());
        let streams =
            self.find_streams(Kernel::INDEX, &kernel.body).filter(|_| self.style != Style::Serial && !has_rows);
        let Some(streams) = streams else {
            emit!(self, "const {ty} {index} = shape.first + get_global_id(0);");
            emit!(self, "if ({index} < shape.count) {{");
            item(self);
            self.line("}");
            return 1;
        };
        let (rounds, len) = (streams.rounds(ITEM_BYTES), streams.len);
        self.line("const uint lanes = get_local_size(0);");
        self.line("const ulong tile = shape.first + (ulong)get_group_id(0) * (lanes * (uint)shape.share);");
        emit!(self, "const ulong vectors = {};", self.count_vectors(&streams, Kernel::COUNT));
        emit!(self, "bool is_whole = shape.share > 1 & tile / {len} + {rounds} * lanes <= vectors;");
        let more = format!("lanes * {} - 1", rounds * len);
        let hoisted = streams.assumed(self, |printer| printer.hoist(Kernel::INDEX, ["tile", &more], &kernel.body));
        hoisted.iter().for_each(|(guard, _)| emit!(self, "is_whole &= {guard};"));
        self.line("if (!is_whole) {");
        self.line("for (uint k = 0; k < (uint)shape.share; k++) {");
        emit!(self, "const {ty} {index} = tile + k * lanes + get_local_id(0);");
        emit!(self, "if ({index} >= shape.count) break;");
        item(self);
        self.line("}");
        self.line("} else {");
        self.line("// The same for a whole, aligned tile, whose elements move as vectors.");
        emit!(self, "const ulong first = tile / {len} + get_local_id(0);");
        self.hoisted = hoisted.unwrap_or_default().1;
        self.vector_rounds(&streams, rounds, item);
        self.line("}");
        rounds * len
    }

    /// A closure of a group that is one work-item. A fault in it goes straight to the item's end.
    pub(super) fn plain_loop(&mut self, parallel: &Parallel) {
        self.flush();
        match &parallel.purpose {
            Purpose::Reduce(reduction) => self.declare_total(reduction),
            Purpose::Tally(bins) => self.clear_bins(*bins, "0", "1"),
            Purpose::ForEach | Purpose::Write(_) => {}
        }
        let len = self.operand(parallel.len);
        self.counted(parallel.index, ["0", &len], None, &parallel.body, |printer| printer.closure_body(parallel));
    }
}
