//! The instructions of the tensor cores, and the copies that feed them.

use super::{AMPERE, HOPPER, Printer, emit};
use crate::ir::{Left, Matrix, Operand, Panel, Var};

/// By the end of this name, the CUDA backend knows to make a tensor map of the launch's description.
pub(super) fn map_name(number: usize) -> String {
    format!("map{number}$xpu_tensor")
}

impl Printer<'_> {
    fn list(&self, operands: impl IntoIterator<Item = Operand>) -> String {
        format!("{{{}}}", Vec::from_iter(operands.into_iter().map(|operand| self.operand(operand))).join(", "))
    }

    fn vars(&self, vars: &[Var]) -> String {
        self.list(vars.iter().copied().map(Operand::Var))
    }

    /// Puts the address of a map in `%d0`.
    fn map_address(&mut self, map: usize) {
        emit!(self, "mov.u64 %d0, {}; cvta.param.u64 %d0, %d0", map_name(map));
    }

    /// Puts a panel's descriptor in a register. Its offsets count 16 bytes. The upper word has the one between each eight lines, and
    /// the swizzle.
    fn describe(&mut self, register: &str, Panel { address, width, across }: Panel) {
        let offset = self.shared_address(&address) >> 4;
        let (low, high) = (
            offset + (across.map_or(1, |bytes| bytes as i64 >> 4) << 16),
            (width / 2) as u32 | (8 - width.ilog2()) << 30,
        );
        emit!(
            self,
            "bfe.u32 %w0, %w0, 4, 14; add.u32 %w0, %w0, {low}; mov.u32 %w1, {high:#x}; mov.b64 {register}, {{%w0, %w1}}"
        );
    }

    pub(super) fn matrix(&mut self, matrix: &Matrix) {
        let is_amperes = matches!(
            matrix,
            Matrix::Copy { .. }
                | Matrix::CommitCopies
                | Matrix::AwaitCopies(_)
                | Matrix::Load { .. }
                | Matrix::WarpProduct { .. }
        );
        self.needed = self.needed.max(if is_amperes { AMPERE } else { HOPPER });
        match matrix {
            Matrix::Copy { target, source, bytes } => {
                let ((_, source), (_, target)) = (self.address(source), self.address(target));
                emit!(self, "cp.async.cg.shared.global {target}, {source}, 16, {}", self.operand(*bytes));
            }
            Matrix::CommitCopies => emit!(self, "cp.async.commit_group"),
            Matrix::AwaitCopies(left) => emit!(self, "cp.async.wait_group {left}"),
            Matrix::NewSignals(first, arrivals) => {
                let (offset, made) = (self.shared_address(first), self.new_label());
                emit!(self, "mov.u32 %w1, %tid.x; setp.ne.u32 %p, %w1, 0; @%p bra {made}");
                for (offset, count) in (offset..).step_by(8).zip(arrivals) {
                    emit!(self, "mbarrier.init.shared.b64 [%w0+{offset}], {count}");
                }
                emit!(self, "fence.mbarrier_init.release.cluster");
                for map in 0..self.program.maps.len() {
                    self.map_address(map);
                    emit!(self, "prefetch.tensormap [%d0]");
                }
                self.place_label(&made);
                emit!(self, "bar.sync 1");
            }
            Matrix::Arrive(signal) => {
                let (_, signal) = self.address(signal);
                emit!(self, "bar.warp.sync -1; elect.sync _|%p, -1; @%p mbarrier.arrive.shared.b64 _, {signal}");
            }
            Matrix::Expect(signal, bytes) => {
                let (_, signal) = self.address(signal);
                emit!(self, "mbarrier.arrive.expect_tx.shared.b64 _, {signal}, {bytes}");
            }
            Matrix::Fetch { target, map, corner, signal } => {
                let offset = self.shared_address(signal);
                emit!(self, "add.u32 %w2, %w0, {offset}");
                self.map_address(*map);
                let ((_, target), rank, corner) =
                    (self.address(target), corner.len(), self.list(corner.iter().copied()));
                emit!(
                    self,
                    "cp.async.bulk.tensor.{rank}d.shared::cluster.global.mbarrier::complete_tx::bytes {target}, [%d0, {corner}], [%w2]"
                );
            }
            Matrix::AwaitSignal(signal, phase) => {
                let ((_, signal), again) = (self.address(signal), self.new_label());
                self.place_label(&again);
                emit!(
                    self,
                    "mbarrier.try_wait.parity.shared.b64 %p, {signal}, {}; @!%p bra {again}",
                    self.operand(*phase)
                );
            }
            Matrix::Put { source, map, corner } => {
                self.map_address(*map);
                let ((_, source), rank, corner) =
                    (self.address(source), corner.len(), self.list(corner.iter().copied()));
                emit!(self, "cp.async.bulk.tensor.{rank}d.global.shared::cta.bulk_group [%d0, {corner}], {source}");
            }
            Matrix::AwaitPuts => emit!(self, "cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0"),
            Matrix::KeepRegisters(count) => emit!(self, "setmaxnreg.dec.sync.aligned.u32 {count}"),
            Matrix::TakeRegisters(count) => emit!(self, "setmaxnreg.inc.sync.aligned.u32 {count}"),
            Matrix::Publish => emit!(self, "fence.proxy.async.shared::cta"),
            Matrix::Load { words, row, is_transposed } => {
                let ((_, row), transposed) = (self.address(row), if *is_transposed { ".trans" } else { "" });
                emit!(self, "ldmatrix.sync.aligned.m8n8.x4{transposed}.shared.b16 {}, {row}", self.vars(words));
            }
            Matrix::WarpProduct { ty, sums, left, right } => {
                let (ty, sums, left, right) = (ty.name(), self.vars(sums), self.list(*left), self.list(*right));
                emit!(self, "mma.sync.aligned.m16n8k16.row.col.f32.{ty}.{ty}.f32 {sums}, {left}, {right}, {sums}");
            }
            Matrix::Begin => emit!(self, "wgmma.fence.sync.aligned"),
            Matrix::GroupProduct { ty, sums, adds, left, right } => {
                let flag = |panel: &Panel| format!(", {}", u8::from(panel.across.is_some()));
                self.describe("%d2", *right);
                let (left, flags) = match left {
                    Left::Words(words) => (self.list(*words), flag(right)),
                    Left::Shared(panel) => {
                        self.describe("%d1", *panel);
                        ("%d1".to_owned(), flag(panel) + &flag(right))
                    }
                };
                let (ty, columns, sums, adds) = (ty.name(), 2 * sums.len(), self.vars(sums), u8::from(*adds));
                emit!(
                    self,
                    "wgmma.mma_async.sync.aligned.m64n{columns}k16.f32.{ty}.{ty} {sums}, {left}, %d2, {adds}, 1, 1{flags}"
                );
            }
            Matrix::Commit => emit!(self, "wgmma.commit_group.sync.aligned"),
            Matrix::Await(left) => emit!(self, "wgmma.wait_group.sync.aligned {left}"),
            Matrix::Systolic { .. } => emit!(self, "#error the program is for another card"),
        }
    }
}
