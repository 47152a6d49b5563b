//! Finds the memory behind each reference that was kept in a variable.
//!
//! A device has several kinds of memory, and no pointer that serves them all. So such a reference is a tag and an offset.
//! Mostly the tag turns out to be a constant. Otherwise the access becomes a choice among the memories whose tags can
//! flow there.
//!
//! Rust's types allow no access that its memory does not [permit](crate::ir::Memory::permits). Code that drives the
//! recorder by hand can ask for one, or follow the empty reference in a `None`. Such a load gives 0, and a store does nothing.

use std::collections::{BTreeSet, HashMap};

use crate::ir::{self, *};

/// What can hold a tag.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Holder {
    Variable(Var),
    Memory(MemoryId),
}

/// The memories that each holder may refer to. `None` stands for any value that is no tag.
#[derive(Default)]
struct Targets(HashMap<Holder, BTreeSet<Option<MemoryId>>>);

impl Targets {
    fn of(&self, operand: Operand) -> BTreeSet<Option<MemoryId>> {
        match operand {
            Operand::Var(var) => self.held_by(Holder::Variable(var)),
            Operand::Tag(memory) => [Some(memory)].into(),
            Operand::Constant(..) => [None].into(),
        }
    }

    fn held_by(&self, holder: Holder) -> BTreeSet<Option<MemoryId>> {
        self.0.get(&holder).cloned().unwrap_or_default()
    }

    fn memories(&self, address: &Address) -> Vec<MemoryId> {
        match address.base {
            Base::Known(memory) => vec![memory],
            Base::Tagged(tag) => self.of(tag).into_iter().flatten().collect(),
        }
    }

    /// Follows tags through copies, choices and memory, in whatever order the statements may run.
    fn find(program: &Program) -> Self {
        let (mut targets, mut has_grown) = (Self::default(), true);
        while std::mem::take(&mut has_grown) {
            ir::walk(&program.body, &mut |statement| {
                let is_tag = |operand| program.type_of(operand) == Scalar::U32;
                let (holders, sources): (Vec<_>, Vec<_>) = match statement {
                    Statement::Set(var, expression) if is_tag(Operand::Var(*var)) => {
                        let sources = match expression {
                            Expression::Copy(source) => std::slice::from_ref(source),
                            Expression::Apply(Operation::Select, operands) => &operands[1..],
                            _ => &[],
                        };
                        (vec![Holder::Variable(*var)], sources.iter().flat_map(|&source| targets.of(source)).collect())
                    }
                    Statement::Load(vars, address) if is_tag(Operand::Var(vars[0])) => {
                        let held = targets
                            .memories(address)
                            .into_iter()
                            .flat_map(|memory| targets.held_by(Holder::Memory(memory)));
                        (vec![Holder::Variable(vars[0])], held.chain([None]).collect())
                    }
                    Statement::Store(address, values) if is_tag(values[0]) => (
                        targets.memories(address).into_iter().map(Holder::Memory).collect(),
                        Vec::from_iter(targets.of(values[0])),
                    ),
                    _ => return,
                };
                for holder in holders {
                    let held = targets.0.entry(holder).or_default();
                    sources.iter().for_each(|source| has_grown |= held.insert(*source));
                }
            });
        }
        targets
    }
}

/// Resolves the references whose tags are constants, and gives whether there were any.
pub(super) fn resolve_known(program: &mut Program) -> bool {
    resolve(program, |tag| tag.bits().is_some(), &Targets::default())
}

/// Resolves all that are left, and gives whether there were any.
pub(super) fn resolve_all(program: &mut Program) -> bool {
    let has_any = ir::any(&program.body, |statement| tag_in(statement).is_some());
    let has_changed = has_any && resolve(program, |_| true, &Targets::find(program));
    // From here on a tag is only a number, and keeps nothing out of the registers.
    let mut had_tags = false;
    ir::walk_mut(&mut program.body, &mut |statement| {
        statement.operands_mut(&mut |operand| {
            if let (Operand::Tag(_), Some(number)) = (*operand, operand.bits()) {
                (*operand, had_tags) = (Operand::Constant(Scalar::U32, number), true);
            }
        });
    });
    has_changed || had_tags
}

fn tag_in(statement: &Statement) -> Option<Operand> {
    if let Base::Tagged(tag) = statement.access()?.0.base { Some(tag) } else { None }
}

fn resolve(program: &mut Program, is_due: impl Fn(Operand) -> bool + Copy, targets: &Targets) -> bool {
    let is_due = move |statement: &Statement| tag_in(statement).is_some_and(is_due);
    let has_any = ir::any(&program.body, is_due);
    if has_any {
        let body = std::mem::take(&mut program.body);
        program.body = resolve_in(program, body, 0, &is_due, targets);
    }
    has_any
}

fn resolve_in(
    program: &mut Program,
    block: Block,
    closure: usize,
    is_due: &impl Fn(&Statement) -> bool,
    targets: &Targets,
) -> Block {
    program.nested(|program| {
        for mut statement in block {
            let inner = if let Statement::Parallel(parallel) = &statement { parallel.number } else { closure };
            for block in statement.blocks_mut() {
                *block = resolve_in(program, std::mem::take(block), inner, is_due, targets);
            }
            match tag_in(&statement).filter(|_| is_due(&statement)) {
                Some(tag) => choose(program, &statement, tag, &targets.of(tag), closure),
                None => program.push(statement),
            }
        }
    })
}

/// Makes the access in the one of these memories that has the tag.
fn choose(
    program: &mut Program,
    statement: &Statement,
    tag: Operand,
    candidates: &BTreeSet<Option<MemoryId>>,
    closure: usize,
) {
    let Some((address, access)) = statement.access() else { return };
    let result = statement.results().first().map(|&var| (var, program.variable(var).ty));
    let found = result.map(|(_, ty)| program.declare("", Operand::Constant(ty, 0)));
    for &memory in candidates.iter().flatten() {
        if program.memory(memory).permits(access, address, closure).is_err() {
            continue;
        }
        let is_it = if candidates.len() == 1 {
            Operand::TRUE
        } else {
            program.apply(Operation::Eq, [tag, Operand::Tag(memory)])
        };
        let mut body = vec![statement.clone()];
        body[0].address_mut().into_iter().for_each(|address| address.base = Base::Known(memory));
        let part = Part { inputs: Vec::new(), body, outputs: Vec::from_iter(result.map(|(var, _)| Operand::Var(var))) };
        program.when(is_it, |program| {
            let outputs = program.inline(&part, &[]);
            found.into_iter().zip(outputs).for_each(|(found, value)| program.set(found, value));
        });
    }
    for ((var, _), found) in result.into_iter().zip(found) {
        program.push(Statement::Set(var, Expression::Copy(Operand::Var(found))));
    }
}
