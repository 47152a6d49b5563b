//! Removes loads and copies of whole tiles that nothing needs.

use std::collections::HashMap;

use crate::ir::{self, *};

/// Removes each closure that fills a tile, if the next statement to use that tile fills it again. An output is then not loaded.
pub(super) fn remove_overwritten(program: &mut Program) {
    fn filled(statement: &Statement) -> Option<MemoryId> {
        let Statement::Parallel(parallel) = statement else { return None };
        let is_plain = !ir::any(&parallel.closure.body, |own| {
            own.is_check() || own.is_atomic() || matches!(own, Statement::Jump(_))
        });
        let Some(Statement::Store(address, _)) =
            parallel.closure.body.last().filter(|_| is_plain && parallel.tile.is_some())
        else {
            return None;
        };
        address.memory().filter(|_| address.is_own)
    }
    let touches = |statement: &Statement, memory, test: fn(Access) -> bool| {
        ir::any(std::slice::from_ref(statement), |own| {
            own.access().is_some_and(|(at, access)| at.memory() == Some(memory) && test(access))
        })
    };
    for at in (0..program.body.len()).rev() {
        let Some(memory) = filled(&program.body[at]).filter(|&memory| program.memory(memory).is_one_tile) else {
            continue;
        };
        let next = program.body[at + 1..].iter().find(|statement| touches(statement, memory, |_| true));
        if next.is_some_and(|next| {
            filled(next) == Some(memory) && !touches(next, memory, |access| access != Access::Store)
        }) {
            program.body.remove(at);
        }
    }
}

/// How often these statements access each memory.
fn count_accesses(block: &[Statement]) -> HashMap<MemoryId, usize> {
    let mut counts = HashMap::new();
    ir::walk(block, &mut |statement| {
        statement
            .access()
            .and_then(|(at, _)| at.memory())
            .into_iter()
            .for_each(|own| *counts.entry(own).or_default() += 1)
    });
    counts
}

/// The source and the target of a closure that only copies one tile to another.
fn copied(memories: &[Memory], statement: &Statement) -> Option<[MemoryId; 2]> {
    let Statement::Parallel(parallel) = statement else { return None };
    let [Statement::Load(vars, source), Statement::Store(target, values)] = &parallel.closure.body[..] else {
        return None;
    };
    let ([from, to], shape) = ([source.memory()?, target.memory()?], parallel.tile?.shape);
    let is_own_place = |at: &Address| {
        let places = [at.row, at.element].map(|own| own.and_then(|own| own.index.var()));
        let bytes = shape[0] * shape[1] * at.element.map_or(0, |element| element.stride);
        places.iter().copied().eq(parallel.closure.inputs.iter().copied().map(Some))
            && (at.start, at.displacement, at.guard) == (Operand::u64(0), 0, Operand::TRUE)
            && at.memory().is_some_and(|own| memories[own.0].is_one_tile && memories[own.0].size == bytes)
    };
    let is_copy = values.iter().copied().eq(vars.iter().copied().map(Operand::Var));
    (is_copy && is_own_place(source) && is_own_place(target) && memories[from.0].space == memories[to.0].space)
        .then_some([from, to])
}

/// Makes one tile of two where a copy is the last use of one and the first of the other, as after `let mut tile = view.tile(..)`.
pub(super) fn merge_moved(program: &mut Program) {
    fn visit(block: &mut Block, memories: &[Memory], all: &mut HashMap<MemoryId, usize>) {
        for at in (0..block.len()).rev() {
            block[at].blocks_mut().into_iter().for_each(|inner| visit(inner, memories, all));
            let Some([from, to]) = copied(memories, &block[at]) else { continue };
            let [before, after] = [&block[..=at], &block[at..]].map(count_accesses);
            if from != to && before[&from] == all[&from] && after[&to] == all[&to] {
                block.remove(at);
                ir::walk_mut(block, &mut |statement| {
                    let moved = statement.address_mut().filter(|at| at.memory() == Some(to));
                    moved.into_iter().for_each(|at| at.base = Base::Known(from));
                });
                all.insert(from, before[&from] + after[&to] - 2);
            }
        }
    }
    let mut all = count_accesses(&program.body);
    visit(&mut program.body, &program.memories, &mut all);
}
