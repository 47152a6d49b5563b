//! Declarations of memory, addresses, loads, stores and atomics.

use std::fmt::Write;

use super::{Printer, emit, plain};
use crate::ir::{Address, AtomicOperation, MemoryId, Operand, Scalar, Space, Var};

/// The type with which it is loaded and stored.
fn memory_type(ty: Scalar) -> String {
    match ty {
        _ if ty.is_float() => ty.ptx_type().to_owned(),
        _ => format!("{}{}", if ty.is_signed() { 's' } else { 'u' }, ty.bits()),
    }
}

/// The vector's length as a suffix, and its registers.
fn vector(parts: Vec<String>) -> (String, String) {
    if let [one] = &parts[..] { (String::new(), one.clone()) } else { (format!(".v{}", parts.len()), format!("{{{}}}", parts.join(", "))) }
}

impl Printer<'_> {
    pub(super) fn memory_name(&self, memory: MemoryId) -> String {
        format!("{}_m{}", plain(self.program.memory(memory).name, "array"), memory.0)
    }

    /// Declares the kernel's arrays, and gives the declarations of its constants.
    pub(super) fn memories(&mut self) -> String {
        let mut constants = String::new();
        for id in self.program.used_memories() {
            let (memory, name) = (self.program.memory(id), self.memory_name(id));
            let array = format!(".align {} .b8 {name}[{}]", memory.alignment.min(128), memory.size.max(1));
            match &memory.space {
                Space::Private => emit!(self, ".local {array}"),
                Space::Shared => emit!(self, ".shared {array}"),
                // The constant cache would serve one lane at a time, where they read different elements.
                Space::Constant(bytes) => {
                    let bytes = Vec::from_iter(bytes.iter().chain(bytes.is_empty().then_some(&0)).map(u8::to_string));
                    _ = writeln!(constants, ".global {array} = {{{}}};", bytes.join(", "));
                }
                Space::Global(_) | Space::Arguments => {}
            }
        }
        constants
    }

    /// Computes an address in scratch registers. Gives its state space, and the operand that names it.
    pub(super) fn address(&mut self, address: &Address) -> (&'static str, String) {
        let memory = address.memory().unwrap_or(MemoryId::ARGUMENTS);
        let (name, space) = (self.memory_name(memory), &self.program.memory(memory).space);
        let state_space = match space {
            Space::Global(_) | Space::Constant(_) => "global",
            Space::Arguments => "param",
            Space::Private => "local",
            Space::Shared => "shared",
        };
        let mut constant = address.displacement.wrapping_add(address.start.bits().unwrap_or(0)) as i64;
        let mut terms = Vec::from_iter(address.start.var().map(|start| (Operand::Var(start), 1)));
        terms.extend(address.element.map(|element| (element.index, element.stride)));
        if terms.is_empty() && !matches!(space, Space::Global(_)) && (0..self.program.memory(memory).size as i64).contains(&constant) {
            return (state_space, format!("[{name}+{constant}]"));
        }
        if *space == Space::Shared {
            emit!(self, "mov.u32 %w0, {name}");
            for (term, stride) in terms {
                emit!(self, "cvt.u32.u64 %w1, {}; mad.lo.u32 %w0, %w1, {stride}, %w0", self.operand(term));
            }
            return (state_space, format!("[%w0+{}]", constant as i32));
        }
        match space {
            Space::Global(_) => emit!(self, "ld.param.u64 %d0, [{name}]"),
            _ => emit!(self, "mov.u64 %d0, {name}"),
        }
        for (term, stride) in terms {
            match stride {
                1 => emit!(self, "add.u64 %d0, %d0, {}", self.operand(term)),
                _ => emit!(self, "mad.lo.u64 %d0, {}, {stride}, %d0", self.operand(term)),
            }
        }
        if i32::try_from(constant).is_err() {
            emit!(self, "add.u64 %d0, %d0, {:#x}", std::mem::take(&mut constant));
        }
        (state_space, format!("[%d0+{constant}]"))
    }

    pub(super) fn load(&mut self, vars: &[Var], address: &Address) {
        let ((space, at), ty) = (self.address(address), self.program.variable(vars[0]).ty);
        // The assembler may move such a load past any store.
        let cache = if space == "global" && self.program.space(address).is_some_and(Space::is_read_only) { ".nc" } else { "" };
        let (len, results) = vector(vars.iter().map(|&var| self.name(var)).collect());
        match ty {
            Scalar::Bool => emit!(self, "ld.{space}{cache}.u8 %w2, {at}; setp.ne.u32 {results}, %w2, 0"),
            _ => emit!(self, "ld.{space}{cache}{len}.{} {results}, {at}", memory_type(ty)),
        }
    }

    pub(super) fn store(&mut self, address: &Address, values: &[Operand]) {
        let ((space, at), ty) = (self.address(address), self.program.type_of(values[0]));
        let (len, values) = vector(values.iter().map(|&value| self.operand(value)).collect());
        match ty {
            Scalar::Bool => emit!(self, "selp.u32 %w2, 1, 0, {values}; st.{space}.u8 {at}, %w2"),
            _ => emit!(self, "st.{space}{len}.{} {at}, {values}", memory_type(ty)),
        }
    }

    pub(super) fn atomic(&mut self, var: Var, operation: AtomicOperation, address: &Address, operands: &[Operand]) {
        use AtomicOperation::*;
        let ((space, at), scalar, old) = (self.address(address), self.program.variable(var).ty, self.name(var));
        let (ty, bits) = (scalar.ptx_type(), scalar.register_type());
        let mode = format!("relaxed.{}.{space}", if space == "shared" { "cta" } else { "gpu" });
        let values = Vec::from_iter(operands.iter().map(|&operand| self.operand(operand))).join(", ");
        let verb = match operation {
            Load => return emit!(self, "ld.{mode}.{ty} {old}, {at}"),
            Store => return emit!(self, "st.{mode}.{ty} {at}, {values}"),
            Min | Max if scalar.is_float() => {
                let (again, [tried, new]) = (self.new_label(), if scalar.size() == 8 { ["%d1", "%d2"] } else { ["%w1", "%w2"] });
                emit!(self, "ld.{mode}.{ty} {old}, {at}");
                self.place_label(&again);
                let beats = if operation == Min { "lt" } else { "gt" };
                emit!(self, "setp.nan.{ty} %p, {old}, {old}; setp.{beats}.or.{ty} %p, {values}, {old}, %p");
                emit!(self, "mov.{bits} {tried}, {old}; selp.{ty} {new}, {values}, {old}, %p");
                return emit!(self, "atom.{mode}.cas.{bits} {old}, {at}, {tried}, {new}; setp.ne.{bits} %p, {old}, {tried}; @%p bra {again}");
            }
            Swap => format!("exch.{bits}"),
            CompareExchange => format!("cas.{bits}"),
            Add if scalar.is_integer() => format!("add.{}", scalar.unsigned().ptx_type()),
            Add | Min | Max => format!("{operation:?}.{ty}").to_ascii_lowercase(),
            And | Or | Xor => format!("{operation:?}.{bits}").to_ascii_lowercase(),
        };
        emit!(self, "atom.{mode}.{verb} {old}, {at}, {values}");
    }
}
