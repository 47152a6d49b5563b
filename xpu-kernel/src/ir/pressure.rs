//! An estimate of the registers that a lane needs.

use std::collections::HashMap;

use super::*;

/// For each variable, the positions of the first and the last statement that need it.
type Spans = HashMap<Var, [usize; 2]>;

fn note(block: &Block, position: &mut usize, spans: &mut Spans) {
    for statement in block {
        *position += 1;
        let (start, mut vars) = (*position, statement.results().to_vec());
        statement.operands(&mut |operand| vars.extend(operand.var()));
        vars.into_iter().for_each(|var| spans.entry(var).or_insert([start; 2])[1] = start);
        statement.blocks().into_iter().for_each(|inner| note(inner, position, spans));
        if statement.is_loop() {
            // The next round needs again what came from outside.
            spans
                .values_mut()
                .filter(|[first, last]| *first < start && *last > start)
                .for_each(|span| span[1] = *position);
        }
    }
}

/// The most 32-bit words that are live at once. It counts too many, since an assembler reads arguments where they lie, and
/// recomputes what is cheap.
pub(crate) fn live_words(program: &Program) -> usize {
    let (mut spans, mut end) = (Spans::new(), 0);
    note(&program.body, &mut end, &mut spans);
    let mut changes = vec![0isize; end + 2];
    for (var, [first, last]) in spans.into_iter().filter(|(var, _)| program.variable(*var).ty != Scalar::Bool) {
        let words = program.variable(var).ty.size().div_ceil(4) as isize;
        changes[first] += words;
        changes[last + 1] -= words;
    }
    changes.into_iter().fold((0, 0), |(live, most), change| (live + change, most.max(live + change))).1 as usize
}
