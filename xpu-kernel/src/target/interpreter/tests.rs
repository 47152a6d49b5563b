//! The interpreter finds each kind of mistake, whatever the seed, and passes the same program without it.

use super::*;

/// Runs two work-groups of 16 lanes, in sub-groups of 8. `build` is given the lane's number and a shared word.
fn findings(build: impl Fn(&mut Program, Operand, Address)) -> Vec<Option<Finding>> {
    let mut program = Program::new("test");
    let (lane, word) =
        (program.builtin(Builtin::LocalId), program.new_memory(Memory::new("word", Space::Shared, 4, 4)));
    build(&mut program, lane, Address::of(word, 4));
    let run = |seed| Interpreter::new(program.clone(), 8, seed).run([2, 16], Vec::new(), &[0; Head::BYTES]).err();
    (0..20).map(run).collect()
}

#[track_caller]
fn finds(word: &str, build: impl Fn(&mut Program, Operand, Address)) {
    for finding in findings(build) {
        assert!(
            finding.as_ref().is_some_and(|finding| word.split('|').any(|word| finding.contains(word))),
            "{finding:?}"
        );
    }
}

fn only_below(program: &mut Program, lane: Operand, limit: usize, then: impl FnOnce(&mut Program)) {
    let is_below = program.apply_constant(Operation::Lt, lane, limit);
    program.when(is_below, then);
}

/// Lane 0 stores, and so many lanes then load.
fn hand_over(barrier: Option<Scope>, readers: usize) -> impl Fn(&mut Program, Operand, Address) {
    move |program, lane, word| {
        only_below(program, lane, 1, |program| program.store(word, lane));
        program.body.extend(barrier.map(Statement::Barrier));
        only_below(program, lane, readers, |program| _ = program.load(Scalar::U32, word));
    }
}

#[test]
fn a_barrier_orders_just_the_lanes_of_its_scope() {
    for (barrier, readers) in [(None, 1), (Some(Scope::SubGroup), 8), (Some(Scope::WorkGroup), 16)] {
        assert_eq!(findings(hand_over(barrier, readers)), vec![None; 20]);
    }
    finds("races|nothing has written", hand_over(None, 2));
    finds("races|nothing has written", hand_over(Some(Scope::SubGroup), 9));
}

#[test]
fn a_store_races_with_another_lanes_store_or_earlier_load() {
    finds("races", |program, lane, word| only_below(program, lane, 2, |program| program.store(word, lane)));
    finds("races", |program, lane, word| {
        hand_over(Some(Scope::WorkGroup), 16)(program, lane, word);
        only_below(program, lane, 1, |program| program.store(word, lane));
    });
}

#[test]
fn a_barrier_or_a_shuffle_that_a_lane_misses_is_found() {
    finds("misses", |program, lane, _| {
        only_below(program, lane, 15, |program| program.push(Statement::Barrier(Scope::WorkGroup)))
    });
    finds("misses", |program, lane, _| only_below(program, lane, 4, |program| _ = program.shuffle(lane, lane)));
}

#[test]
fn an_access_past_the_end_or_to_nothing_is_found() {
    finds("4 bytes at 4, of 4", |program, lane, word| program.store(word.plus(4), lane));
    finds("nothing has written", |program, _, word| _ = program.load(Scalar::U32, word));
}
