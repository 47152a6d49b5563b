//! Lowers checks to branches, and faults to a report for core.
//!
//! Each launch has a slot of [`SLOT_WORDS`] in a buffer of latches, and the same in one of mailboxes, which the host can read.
//! The first lane to fault swaps its code into the latch. It then leaves the code, its item's number and its values in the
//! mailbox, or beside the latch if the launch has no mailboxes.

use xpu_core::internal::FAULT_WORDS as SLOT_WORDS;

use crate::ir::{self, Operation::*, *};

/// Gives each endless loop a fault after 2^64 rounds. A C compiler may assume that a loop with no effects ends, and
/// remove it. It then finds that fault, and not the code that the loop was to guard.
///
/// The author of a kernel for lanes answers for its own loops. Those of its operators are all in attempts.
pub(super) fn end_endless_loops(program: &mut Program) {
    if !matches!(program.form, Form::Lanes(_)) {
        return count_rounds(program);
    }
    program.rewrite(&mut |program, mut statement| {
        if let Statement::Attempt(body, _) = &mut statement {
            *body = program.nested(|program| {
                program.body = std::mem::take(body);
                count_rounds(program);
            });
        }
        program.push(statement);
    });
}

fn count_rounds(program: &mut Program) {
    program.rewrite(&mut |program, mut statement| {
        if let Statement::Loop(repeated) = &mut statement
            && let Rounds::Endless(site) = repeated.rounds
        {
            let rounds = program.declare("rounds", Operand::u64(0));
            let count = program.nested(|program| {
                let before = program.get(rounds);
                let now = program.apply_constant(Add, before, 1);
                let goes_on = program.apply_constant(Ne, now, 0);
                program.set(rounds, now);
                program.push(Statement::Check(goes_on, site, vec![Operand::Var(Program::ITEM)]));
            });
            repeated.body.splice(..0, count);
        }
        program.push(statement);
    });
}

pub(super) fn lower(program: &mut Program) {
    // Inner attempts come first, so each finds only its own checks.
    program.rewrite(&mut |program, statement| match statement {
        Statement::Attempt(body, _) if !ir::any(&body, Statement::is_check) => program.body.extend(body),
        Statement::Attempt(body, handler) => program.labelled(|program, done| {
            // The site's number, and then the words of the values.
            let mut words = Vec::new();
            program.labelled(|program, failed| {
                program.body = body;
                program.rewrite(&mut |program, statement| match statement {
                    Statement::Check(holds, site, values) => program.either(
                        holds,
                        |_| {},
                        |program| {
                            let own =
                                Vec::from_iter(values.into_iter().flat_map(|value| program.split_into_words(value)));
                            for (number, word) in [Operand::u32(site)].into_iter().chain(own).enumerate() {
                                words
                                    .extend((number == words.len()).then(|| program.new_mutable("fault", Scalar::U32)));
                                program.set(words[number], word);
                            }
                            program.push(Statement::Jump(failed));
                        },
                    ),
                    other => program.push(other),
                });
                program.push(Statement::Jump(done));
            });
            report(program, &words);
            program.body.extend(handler);
        }),
        other => program.push(other),
    });
}

fn report(program: &mut Program, words: &[Var]) {
    let buffers = program.reports.unwrap_or_else(|| {
        ["latches", "mailboxes"].map(|name| program.new_memory(Memory::new(name, Space::Global(Role::Cells), 0, 4)))
    });
    program.reports = Some(buffers);
    let mut words = Vec::from_iter(words.iter().map(|&word| program.get(word)));
    let first_code = program.head(Head::Code);
    let first_code = program.cast(first_code, Scalar::U32);
    words[0] = program.apply(Add, [first_code, words[0]]);

    // A launch names its slot relative to the first word of the latches.
    let (base, relative) = (program.load(Scalar::U32, Address::of(buffers[0], 4)), program.builtin(Builtin::FaultSlot));
    let slot = program.apply(Add, [base, relative]);
    let [latch, mailbox] = buffers.map(|memory| program.element(Address::of(memory, 4), slot, 4 * SLOT_WORDS, None));
    let old = program.atomic(AtomicOperation::CompareExchange, Scalar::U32, latch, &[Operand::u32(0), words[0]]);
    let is_first = program.apply_constant(Eq, old, 0);
    program.when(is_first, |program| {
        let mailboxes = program.builtin(Builtin::Address(buffers[1]));
        let has_mailboxes = program.apply_constant(Ne, mailboxes, 0);
        let store = |program: &mut Program, slot: Address, first: usize| {
            (first..words.len()).for_each(|number| program.store(slot.plus(4 * number), words[number]));
        };
        program.either(has_mailboxes, |program| store(program, mailbox, 0), |program| store(program, latch, 1));
    });
}
