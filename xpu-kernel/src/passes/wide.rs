//! Wide loads and stores, which move several scalars in one instruction.

use std::collections::HashMap;

use crate::ir::{self, Operation::*, *};

/// The bytes in a GPU's widest access.
pub(super) const MAX_BYTES: usize = 16;

/// The type in which these scalars travel. Small or mixed ones share words.
fn carrier(mut types: impl Iterator<Item = Scalar>) -> Scalar {
    let first = types.next().filter(|first| first.size() >= 4);
    first.filter(|first| types.all(|ty| ty == *first)).unwrap_or(Scalar::U32)
}

/// Loads so many bytes, which are aligned to their number, and gives the scalars at these offsets in them.
pub(super) fn load(program: &mut Program, address: Address, bytes: usize, fields: &[(usize, Scalar)]) -> Vec<Operand> {
    let carrier = carrier(fields.iter().map(|(_, ty)| *ty));
    let vars: Vec<_> = (0..bytes / carrier.size()).map(|_| program.new_var(carrier)).collect();
    program.push(Statement::Load(vars[..].into(), address));
    let parts = Vec::from_iter(vars.into_iter().map(Operand::Var));
    let unpack = |&(offset, ty): &(usize, Scalar)| match ty.size() {
        _ if ty == carrier => parts[offset / ty.size()],
        4.. => program.join_words(ty, &parts[offset / 4..]),
        _ => {
            let low = program.apply_constant(Shr, parts[offset / 4], offset % 4 * 8);
            program.join_words(ty, &[low])
        }
    };
    fields.iter().map(unpack).collect()
}

/// Stores values that lie side by side, and together are aligned to their size.
pub(super) fn store(program: &mut Program, address: Address, values: &[Operand]) {
    let types = || values.iter().map(|&value| program.type_of(value));
    if values.len() == 1 || types().all(|ty| ty == carrier(types())) {
        return program.push(Statement::Store(address, values.into()));
    }
    if types().all(|ty| ty.is_half() && ty == program.type_of(values[0])) {
        let words = values.as_chunks::<2>().0.iter().map(|&pair| program.apply(Pack, pair)).collect();
        return program.push(Statement::Store(address, words));
    }
    let (mut words, mut offset) = (Operands::new(), 0);
    for &value in values {
        let own = program.split_into_words(value);
        match words.last_mut().filter(|_| offset % 4 != 0) {
            Some(word) => {
                let shifted = program.apply_constant(Shl, own[0], offset % 4 * 8);
                *word = program.apply(Or, [*word, shifted]);
            }
            None => words.extend(own),
        }
        offset += program.type_of(value).size();
    }
    program.push(Statement::Store(address, words));
}

/// An access to one scalar of a buffer or of shared memory: its position in its block, its offset in an aligned stretch, and its value.
type Member = (usize, usize, Operand);

/// How many of an integer's lowest bits are sure to be 0.
#[derive(Default)]
struct Zeros(HashMap<Var, u32>);

impl Zeros {
    fn of(&self, operand: Operand) -> u32 {
        operand.bits().map(u64::trailing_zeros).or_else(|| self.0.get(&operand.var()?).copied()).unwrap_or(0).min(12)
    }

    fn note(&mut self, var: Var, operation: Operation, operands: &[Operand]) {
        let of = |at: usize| self.of(operands[at]);
        let zeros = match operation {
            Add | Sub | Or | Xor | Min | Max => of(0).min(of(1)),
            And => of(0).max(of(1)),
            Mul => of(0) + of(1),
            Shl => of(0) + operands[1].bits().unwrap_or(0) as u32,
            Shr => operands[1].bits().map_or(0, |amount| of(0).saturating_sub(amount as u32)),
            Cast(_) => of(0),
            _ => 0,
        };
        self.0.insert(var, zeros);
    }

    /// What an address is known to be a multiple of, before its displacement.
    fn alignment(&self, address: &Address) -> usize {
        address.element.map_or(address.alignment, |own| {
            address.alignment.min(1 << (own.stride.trailing_zeros() + self.of(own.index)).min(12))
        })
    }
}

/// Merges the accesses to neighbouring fields or elements that are aligned for that.
pub(super) fn merge_accesses(program: &mut Program) {
    let (mut body, mut zeros) = (std::mem::take(&mut program.body), Zeros::default());
    ir::walk(&body, &mut |statement| {
        if let Statement::Set(var, Expression::Apply(operation, operands)) = statement
            && [Operand::Var(*var), operands[0]].iter().all(|&own| program.type_of(own).is_integer())
        {
            zeros.note(*var, *operation, operands);
        }
    });
    merge_in(program, &zeros, &mut body);
    program.body = body;
}

fn merge_in(program: &mut Program, zeros: &Zeros, block: &mut Block) {
    let mut pending: Vec<_> = std::mem::take(block).into_iter().map(Some).collect();
    *block = program.nested(|program| {
        for at in 0..pending.len() {
            let Some(mut statement) = pending[at].take() else { continue };
            statement.blocks_mut().into_iter().for_each(|block| merge_in(program, zeros, block));
            let stretch = [MAX_BYTES, 8, 4]
                .into_iter()
                .filter(|&bytes| statement.access().is_some_and(|(at, _)| zeros.alignment(at) >= bytes))
                .find_map(|bytes| neighbours(program, &statement, &pending[at + 1..], bytes));
            let Some((address, bytes, members)) = stretch else {
                program.push(statement);
                continue;
            };
            members.iter().for_each(|(position, ..)| pending[at + position] = None);
            if matches!(statement, Statement::Store(..)) {
                // The last value may be computed between the stores.
                let end = at + members.last().map_or(0, |(position, ..)| *position);
                program.body.extend(pending[at..end].iter_mut().filter_map(Option::take));
                store(program, address, &Vec::from_iter(members.iter().map(|(.., value)| *value)));
                continue;
            }
            let fields = Vec::from_iter(members.iter().map(|&(_, offset, value)| (offset, program.type_of(value))));
            for (value, (.., own)) in load(program, address, bytes, &fields).into_iter().zip(members) {
                own.var().into_iter().for_each(|var| program.set(var, value));
            }
        }
    });
}

/// The accesses like this one, among those that follow, that lie in the same aligned stretch of so many bytes, if there are
/// enough. Arithmetic may come between them. Loads from a buffer may leave gaps that are sure to exist, but stores must fill the stretch in order.
fn neighbours(
    program: &Program,
    first: &Statement,
    later: &[Option<Statement>],
    bytes: usize,
) -> Option<(Address, usize, Vec<Member>)> {
    let (address, access) = first.access()?;
    let is_wide_enough = matches!(program.space(address), Some(Space::Global(_) | Space::Shared));
    let start =
        is_wide_enough.then_some(Address { displacement: address.displacement & !(bytes as u64 - 1), ..*address })?;
    let mut members = Vec::new();
    for (position, statement) in [Some(first)].into_iter().chain(later.iter().map(Option::as_ref)).enumerate().take(64)
    {
        let (own, value) = match (statement, access) {
            (Some(Statement::Load(vars, own)), Access::Load) if vars.len() == 1 => (own, Operand::Var(vars[0])),
            (Some(Statement::Store(own, values)), Access::Store) if values.len() == 1 => (own, values[0]),
            (None | Some(Statement::Set(..)), _) => continue,
            _ => break,
        };
        let offset = own.displacement.wrapping_sub(start.displacement);
        if offset < bytes as u64
            && (Address { displacement: start.displacement, origin: start.origin, ..*own }) == start
        {
            members.push((position, offset as usize, value));
        } else if access == Access::Store {
            break;
        }
    }
    let end = members
        .iter()
        .try_fold(0, |end, &(_, offset, value)| (offset == end).then(|| end + program.type_of(value).size()));
    // A view may be aligned to more than its elements are, and its memory may end with any of them.
    let may_end_within = program.parameters.iter().any(|parameter| {
        parameter.memory.map(|(memory, _)| memory) == address.memory() && !parameter.size.is_multiple_of(bytes)
    });
    let has_last = members.iter().any(|&(_, offset, value)| offset + program.type_of(value).size() == bytes);
    let covered = members
        .iter()
        .fold(0, |all, &(_, offset, value)| all | ((1u32 << program.type_of(value).size()) - 1) << offset);
    let fits = match (access, program.space(address)) {
        // There a gap may be another lane's, or never written.
        (Access::Load, Some(Space::Shared)) => covered == (1 << bytes) - 1,
        (Access::Load, _) => has_last || !may_end_within,
        _ => end == Some(bytes),
    };
    let is_enough = members.len() > 1 && members[0].0 == 0 && fits;
    is_enough.then_some((start, bytes, members))
}
