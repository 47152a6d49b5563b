//! Declarations of memory, addresses, loads, stores and atomics.

use std::{
    collections::{HashMap, HashSet},
    fmt::Write,
};

use super::{Printer, emit, plain};
use crate::ir::{
    self, Address, AtomicOperation, Block, Element, Expression, MemoryId, Operand, Operation, Rounds, Scalar, Space,
    Statement, Var,
};

/// CUDA allows no more shared memory than this unless it is dynamic.
const MAX_STATIC_BYTES: usize = 48 << 10;
const DYNAMIC: &str = "dynamic";

/// The type with which it is loaded and stored.
fn memory_type(ty: Scalar) -> String {
    match ty {
        _ if ty.is_float() => ty.ptx_type().to_owned(),
        _ => format!("{}{}", if ty.is_signed() { 's' } else { 'u' }, ty.bits()),
    }
}

/// The vector's length as a suffix, and its registers.
fn vector(parts: Vec<String>) -> (String, String) {
    if let [one] = &parts[..] {
        (String::new(), one.clone())
    } else {
        (format!(".v{}", parts.len()), format!("{{{}}}", parts.join(", ")))
    }
}

/// What neighbouring fields of an element have in common.
pub(super) fn bare(address: &Address) -> Address {
    Address { element: address.element, ..Address::new(address.base, address.start, 1) }
}

impl Printer<'_> {
    pub(super) fn memory_name(&self, memory: MemoryId) -> String {
        format!("{}_m{}", plain(self.program.memory(memory).name, "array"), memory.0)
    }

    /// Declares the kernel's arrays, and gives the declarations of its constants.
    pub(super) fn memories(&mut self) -> String {
        let (mut constants, program) = (String::new(), self.program);
        let mut shared =
            Vec::from_iter(program.used_memories().into_iter().filter(|&id| program.memory(id).space == Space::Shared));
        shared.sort_by_key(|&id| std::cmp::Reverse(program.memory(id).alignment));
        let (alignment, mut end) = (shared.first().map_or(1, |&id| program.memory(id).alignment), 0usize);
        let offsets = HashMap::from_iter(shared.into_iter().map(|id| {
            let start = end.next_multiple_of(program.memory(id).alignment);
            end = start + program.memory(id).size;
            (id, start)
        }));
        if end > MAX_STATIC_BYTES || alignment > 128 {
            _ = writeln!(constants, ".extern .shared .align {} .b8 {DYNAMIC}[];", alignment.max(16));
            // By a register of this name, the CUDA backend knows how much to give each launch.
            emit!(self, ".reg .b32 %xpu_reserved_{end}");
            self.dynamic = offsets;
        }
        for id in self.program.used_memories() {
            let (memory, name) = (self.program.memory(id), self.memory_name(id));
            let array = format!(".align {} .b8 {name}[{}]", memory.alignment.min(128), memory.size.max(1));
            match &memory.space {
                Space::Private => emit!(self, ".local {array}"),
                Space::Shared if self.dynamic.is_empty() => emit!(self, ".shared {array}"),
                // The constant cache would serve one lane at a time, where they read different elements.
                Space::Constant(bytes) => {
                    let bytes = Vec::from_iter(bytes.iter().chain(bytes.is_empty().then_some(&0)).map(u8::to_string));
                    _ = writeln!(constants, ".global {array} = {{{}}};", bytes.join(", "));
                }
                Space::Global(_) | Space::Arguments | Space::Shared => {}
            }
        }
        constants
    }

    pub(super) fn note_steps(&mut self, statement: &Statement) {
        match statement {
            Statement::Load(vars, address) if address.memory() == Some(MemoryId::ARGUMENTS) => {
                _ = self.steps.insert(Operand::Var(vars[0]))
            }
            Statement::Set(var, Expression::Apply(operation, operands)) => match (operation, &operands[..]) {
                (Operation::Mul, [step, Operand::Constant(..)]) if self.steps.contains(step) => {
                    _ = self.steps.insert(Operand::Var(*var))
                }
                (Operation::Add, &[rest, step]) if self.steps.contains(&step) => {
                    _ = self.sums.insert(Operand::Var(*var), [rest, step])
                }
                _ => {}
            },
            _ => {}
        }
    }

    /// Computes an address in shared memory in `%w0`, and gives the constant that is left to add.
    pub(super) fn shared_address(&mut self, address: &Address) -> i64 {
        if let Some((base, lacks_element)) = self.bases.register_for(address) {
            emit!(self, "mov.u32 %w0, {base}");
            if let Some(Element { index, stride, .. }) = address.element.filter(|_| lacks_element) {
                emit!(self, "cvt.u32.u64 %w1, {}; mad.lo.u32 %w0, %w1, {stride}, %w0", self.operand(index));
            }
            return (address.displacement as i32).into();
        }
        let memory = address.memory().unwrap_or(MemoryId::ARGUMENTS);
        let (name, offset) =
            self.dynamic.get(&memory).map_or((self.memory_name(memory), 0), |&offset| (DYNAMIC.to_owned(), offset));
        emit!(self, "mov.u32 %w0, {name}");
        let start = address.start.var().map(|start| (Operand::Var(start), 1));
        for (term, stride) in start.into_iter().chain(address.element.map(|element| (element.index, element.stride))) {
            emit!(self, "cvt.u32.u64 %w1, {}; mad.lo.u32 %w0, %w1, {stride}, %w0", self.operand(term));
        }
        (address.displacement.wrapping_add(address.start.bits().unwrap_or(0)).wrapping_add(offset as u64) as i32).into()
    }

    /// Computes an address in scratch registers. Gives its state space, and the operand that names it.
    pub(super) fn address(&mut self, address: &Address) -> (&'static str, String) {
        let memory = address.memory().unwrap_or(MemoryId::ARGUMENTS);
        let (name, space) = (self.memory_name(memory), &self.program.memory(memory).space);
        let state_space = match space {
            Space::Global(_) | Space::Constant(_) => "global",
            Space::Arguments => "param",
            Space::Private => "local",
            Space::Shared => return ("shared", format!("[%w0+{}]", self.shared_address(address))),
        };
        let mut constant = address.displacement.wrapping_add(address.start.bits().unwrap_or(0)) as i64;
        let mut terms = Vec::from_iter(address.start.var().map(|start| (Operand::Var(start), 1)));
        terms.extend(address.element.map(|element| (element.index, element.stride)));
        // The assembler computes once what the rows of a tile have in common, if that comes first.
        if let Some(&[rest, step]) = self.sums.get(&address.start) {
            terms[0].0 = rest;
            terms.push((step, 1));
        }
        if terms.is_empty()
            && !matches!(space, Space::Global(_))
            && (0..self.program.memory(memory).size as i64).contains(&constant)
        {
            return (state_space, format!("[{name}+{constant}]"));
        }
        let pointer = self.pointers.iter().find(|(known, _)| *known == bare(address));
        if let (Some((_, pointer)), Ok(offset)) = (pointer, i32::try_from(address.displacement as i64)) {
            return (state_space, format!("[{pointer}+{offset}]"));
        }
        match (self.bases.register_for(address), space) {
            (Some((base, lacks_element)), _) => {
                emit!(self, "mov.u64 %d0, {base}");
                terms = Vec::from_iter(address.element.filter(|_| lacks_element).map(|own| (own.index, own.stride)));
                constant = address.displacement as i64;
            }
            (None, Space::Global(_)) => emit!(self, "ld.param.u64 %d0, [{name}]"),
            (None, _) => emit!(self, "mov.u64 %d0, {name}"),
        }
        for (term, stride) in terms {
            match (stride, self.widened.get(&term)) {
                // One instruction, which the assembler would not always find.
                (_, Some(&narrow)) => emit!(self, "mad.wide.u32 %d0, {}, {stride}, %d0", self.operand(narrow)),
                (1, _) => emit!(self, "add.u64 %d0, %d0, {}", self.operand(term)),
                _ => emit!(self, "mad.lo.u64 %d0, {}, {stride}, %d0", self.operand(term)),
            }
        }
        if i32::try_from(constant).is_err() {
            emit!(self, "add.u64 %d0, %d0, {:#x}", std::mem::take(&mut constant));
        }
        (state_space, format!("[%d0+{constant}]"))
    }

    /// Gives a register to the address of each buffer's element that a loop's counter indexes. Returns the instructions that
    /// move them on to the next round. The assembler would compute each afresh, in five.
    pub(super) fn step_pointers(&mut self, body: &Block, counter: Var, step: Operand) -> String {
        let (mut inner, mut stepped, mut code) = (HashSet::new(), Vec::new(), String::new());
        ir::walk(body, &mut |statement| {
            inner.extend(statement.results().iter().copied().map(Operand::Var));
            if let Statement::Loop(repeated) = statement
                && let Rounds::Counted { counter, .. } = repeated.rounds
            {
                inner.insert(Operand::Var(counter));
            }
            let own = statement.access().map(|(address, _)| bare(address)).filter(|address| !stepped.contains(address));
            stepped.extend(
                own.filter(|address| address.element.is_some_and(|element| element.index == Operand::Var(counter))),
            );
        });
        stepped.retain(|address| {
            matches!(self.program.space(address), Some(Space::Global(_))) && !inner.contains(&address.start)
        });
        for (address, element) in stepped.into_iter().filter_map(|address| Some((address, address.element?))).take(8) {
            let (pointer, (_, at)) = (self.new_label().replace("$L", "%at"), self.address(&address));
            emit!(self, ".reg .b64 {pointer}; add.u64 {pointer}, {}", at.trim_matches(['[', ']']).replace('+', ", "));
            _ = write!(code, "mad.lo.u64 {pointer}, {}, {}, {pointer}; ", self.operand(step), element.stride);
            self.pointers.push((address, pointer));
        }
        code
    }

    fn guard(&self, address: &Address) -> String {
        if address.guard == Operand::TRUE { String::new() } else { format!("@{} ", self.operand(address.guard)) }
    }

    pub(super) fn load(&mut self, vars: &[Var], address: &Address) {
        let ((space, at), ty) = (self.address(address), self.program.variable(vars[0]).ty);
        // The assembler may move such a load past any store.
        let cache =
            if space == "global" && self.program.space(address).is_some_and(Space::is_read_only) { ".nc" } else { "" };
        let (len, results) = vector(vars.iter().map(|&var| self.name(var)).collect());
        let guard = self.guard(address);
        vars.iter().filter(|_| !guard.is_empty()).for_each(|&var| self.copy(var, Operand::Constant(ty, 0)));
        match ty {
            Scalar::Bool => emit!(self, "{guard}ld.{space}{cache}.u8 %w2, {at}; {guard}setp.ne.u32 {results}, %w2, 0"),
            _ => emit!(self, "{guard}ld.{space}{cache}{len}.{} {results}, {at}", memory_type(ty)),
        }
    }

    pub(super) fn store(&mut self, address: &Address, values: &[Operand]) {
        let ((space, at), ty) = (self.address(address), self.program.type_of(values[0]));
        let (len, values) = vector(values.iter().map(|&value| self.operand(value)).collect());
        let guard = self.guard(address);
        match ty {
            Scalar::Bool => emit!(self, "selp.u32 %w2, 1, 0, {values}; {guard}st.{space}.u8 {at}, %w2"),
            _ => emit!(self, "{guard}st.{space}{len}.{} {at}, {values}", memory_type(ty)),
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
            Store | Overwrite => return emit!(self, "st.{mode}.{} {at}, {values}", memory_type(scalar)),
            Min | Max if scalar.is_float() => {
                let (again, [tried, new]) =
                    (self.new_label(), if scalar.size() == 8 { ["%d1", "%d2"] } else { ["%w1", "%w2"] });
                emit!(self, "ld.{mode}.{ty} {old}, {at}");
                self.place_label(&again);
                let beats = if operation == Min { "lt" } else { "gt" };
                emit!(self, "setp.nan.{ty} %p, {old}, {old}; setp.{beats}.or.{ty} %p, {values}, {old}, %p");
                emit!(self, "mov.{bits} {tried}, {old}; selp.{ty} {new}, {values}, {old}, %p");
                return emit!(
                    self,
                    "atom.{mode}.cas.{bits} {old}, {at}, {tried}, {new}; setp.ne.{bits} %p, {old}, {tried}; @%p bra {again}"
                );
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
