//! Registers for the addresses that several accesses start from.
//!
//! A kernel for lanes has many short branches, each with one access. The assembler would compute its address afresh in each.

use std::collections::HashSet;

use super::{Printer, emit, memory::bare};
use crate::ir::{self, Address, Form, Operand, Program, Space, Var};

#[derive(Default)]
pub(super) struct Bases {
    /// Those whose operands have not all been computed yet.
    wanted: Vec<Address>,
    computed: HashSet<Var>,
    held: Vec<(Address, String)>,
}

fn without_element(address: &Address) -> Address {
    Address { element: None, ..bare(address) }
}

impl Bases {
    pub(super) fn of(program: &Program) -> Self {
        let (mut seen, mut wanted) = (Vec::new(), Vec::new());
        ir::walk(&program.body, &mut |statement| {
            let Some((address, _)) = statement.access().filter(|_| matches!(program.form, Form::Lanes(_))) else {
                return;
            };
            let own = match program.space(address) {
                Some(Space::Global(_) | Space::Shared) => [without_element(address), bare(address)],
                _ => return,
            };
            for base in own {
                let list = if seen.contains(&base) { &mut wanted } else { &mut seen };
                if !list.contains(&base) {
                    list.push(base);
                }
            }
        });
        Self { wanted, ..Self::default() }
    }

    /// The register that has most of an address, and whether its element is still to be added.
    pub(super) fn register_for(&self, address: &Address) -> Option<(String, bool)> {
        let find = |base: Address| self.held.iter().find(|(own, _)| *own == base).map(|(_, name)| name.clone());
        find(bare(address)).map(|name| (name, false)).or_else(|| Some((find(without_element(address))?, true)))
    }
}

impl Printer<'_> {
    /// Computes the bases that have only waited for these variables.
    pub(super) fn hold_bases(&mut self, results: &[Var]) {
        let Bases { wanted, computed, .. } = &mut self.bases;
        computed.extend(results.iter().filter(|&&var| !self.program.variable(var).is_mutable));
        let is_known = |operand: Operand| operand.var().is_none_or(|var| computed.contains(&var));
        let is_ready = |base: &mut Address| is_known(base.start) && base.element.is_none_or(|own| is_known(own.index));
        for base in Vec::from_iter(wanted.extract_if(.., is_ready)) {
            let (name, (space, at)) = (format!("%base{}", self.bases.held.len()), self.address(&base));
            let (bits, terms) =
                (if space == "shared" { 32 } else { 64 }, at.trim_matches(['[', ']']).replace('+', ", "));
            emit!(self, ".reg .b{bits} {name}; add.u{bits} {name}, {terms}");
            self.bases.held.push((base, name));
        }
    }
}
