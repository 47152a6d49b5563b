//! Lowers a kernel in which a group of lanes runs each item.
//!
//! Every lane runs the code outside the closures, with the same values, and lane 0 alone stores there. A lane that
//! faults in a closure only stops its own loop. All lanes then vote, and leave together, so none misses a barrier.

use std::{
    collections::{HashMap, HashSet},
    rc::Rc,
};

use super::{
    Division, Machine, Style, fusion, invariants, items, overlap,
    placement::{self, Placement},
    producer::Feed,
    products::{self, Unit},
    reductions::{self, Room},
    staging, tiles,
    vectors::Streams,
};
use crate::ir::{self, Operation::*, *};

/// The bytes that a lane loads at once.
const LANE_BYTES: usize = 64;

/// Lowers a kernel that was written for its lanes, and so only needs its item's number.
pub(super) fn lower_lanes(program: &mut Program, lanes: usize) -> Division {
    let body = vec![Statement::Attempt(std::mem::take(&mut program.body), Block::new())];
    let group = program.builtin(Builtin::GroupId);
    let item = item_number(program, group);
    items::run_numbered(program, body, item);
    Division::Lanes(lanes)
}

fn item_number(program: &mut Program, in_launch: Operand) -> Operand {
    let (first, in_launch) = (program.head(Head::First), program.cast(in_launch, Scalar::U64));
    program.apply(Add, [first, in_launch])
}

/// How many statements of each kind use a memory. One in a loop counts twice.
#[derive(Clone, Copy, Default)]
struct Users {
    /// Those outside the closures, which lane 0 makes.
    stores: usize,
    /// Closures, and loads outside them.
    others: usize,
}

pub(super) struct Group {
    pub(super) style: Style,
    pub(super) lane: Operand,
    pub(super) lanes: Operand,
    pub(super) is_one_sub_group: Operand,
    most_lanes: usize,
    /// Whether this lane has faulted in a closure.
    has_faulted: Var,
    /// Where lanes that have no sub-groups vote on that.
    vote: Option<Address>,
    /// The item's end.
    exit: Label,
    users: HashMap<MemoryId, Users>,
    used: HashSet<Var>,
    rooms: Vec<Room>,
    keeps_rows: bool,
    /// Given if the number of lanes is fixed.
    pub(super) placement: Option<Rc<Placement>>,
    /// The shared memory that is taken so far.
    pub(super) shared_bytes: usize,
    /// Shared memories that are free once the item's results are stored.
    pub(super) vacated: Vec<MemoryId>,
    pub(super) feed: Option<Rc<Feed>>,
    /// In a loop whose one product runs on into the next round, its sums.
    pub(super) running_sums: Option<Vec<Var>>,
}

pub(super) fn lower(program: &mut Program, machine: Machine) -> Division {
    let style = machine.style;
    program.rewrite(&mut share_out_copy);
    let width = if let Style::SubGroups(width) = style { Some(width) } else { None };
    let most = if width.is_some() { 1024 } else { 256 };
    let placement = placement::place(program, machine, [width.unwrap_or(1), most]).map(Rc::new);
    placement.is_none().then(|| fusion::run(program));
    let fixed = placement.as_ref().map(|placement| placement.lanes);
    let shared_bytes = program.bytes_in(|space| *space == Space::Shared);
    let packed = width.filter(|_| fixed.is_none() && shared_bytes == 0);
    let body = std::mem::take(&mut program.body);
    let (share, local) =
        (fixed.map_or_else(|| program.head(Head::Share), Operand::u64), program.builtin(Builtin::LocalId));
    let lanes = program.cast(share, Scalar::U32);
    let mask = program.apply_constant(Sub, lanes, 1);
    let mut group = Group {
        style,
        lane: program.apply(And, [local, mask]),
        lanes,
        is_one_sub_group: width.map_or(Operand::FALSE, |width| program.apply_constant(Eq, lanes, width)),
        most_lanes: fixed.unwrap_or(most),
        has_faulted: program.declare("has_faulted", Operand::FALSE),
        vote: None,
        exit: program.new_label(),
        users: HashMap::new(),
        used: HashSet::new(),
        rooms: Vec::new(),
        keeps_rows: false,
        placement,
        shared_bytes,
        vacated: Vec::new(),
        feed: None,
        running_sums: None,
    };
    group.count_users(&body, 1);
    ir::walk(&body, &mut |statement| statement.operands(&mut |operand| group.used.extend(operand.var())));
    group.feed = group.plan_producer(program, &body).map(Rc::new);
    let body = program.nested(|program| group.uniform(program, body, false, true));
    if let Some(vote) = group.vote {
        group.fenced(program, [false, true], |group, program| {
            group.once(program, |program| program.store(vote, Operand::u32(0)))
        });
    }

    let mut in_launch = program.builtin(Builtin::GroupId);
    if let Some(width) = packed {
        let size = program.builtin(Builtin::LocalSize);
        let [own, sub_groups] = [local, size].map(|number| program.apply_constant(Div, number, width));
        let before = program.apply(Mul, [in_launch, sub_groups]);
        let sub_group = program.apply(Add, [before, own]);
        in_launch = program.apply(Select, [group.is_one_sub_group, sub_group, in_launch]);
    }
    let (item, count) = (item_number(program, in_launch), program.head(Head::Count));
    let exists = if packed.is_some() { program.apply(Lt, [item, count]) } else { Operand::TRUE };
    let body = vec![Statement::Labelled(group.exit, vec![Statement::Attempt(body, Block::new())])];
    let has_products = group.placement.as_ref().is_some_and(|placement| placement.sum_words > 0);
    let run_turn = |program: &mut Program, body: Block, turn: Operand| {
        let run = if has_products { items::run_in_bands } else { items::run_numbered };
        run(program, overlap::after_wait(machine, body), turn);
    };
    match (&group.feed, program.producer) {
        (Some(feed), Some(Producer { persists: true, .. })) => {
            let (turns, mut body) = ([item, count, program.head(Head::Share)], body);
            body.extend(program.nested(|program| {
                program.set(group.has_faulted, Operand::FALSE);
                group.barrier(program);
            }));
            feed.run(program, body, |program, body| {
                program.counted(turns, Hint::Cold, |program, turn| run_turn(program, body, turn))
            });
        }
        (Some(feed), _) => feed.run(program, body, |program, body| run_turn(program, body, item)),
        _ => program.when(exists, |program| run_turn(program, body, item)),
    }
    group.placement.iter().for_each(|placement| staging::lay_out(program, &placement.staged));
    program
        .all_lanes()
        .filter(|_| fixed.is_some())
        .map_or(Division::Groups { most, packed, keeps_rows: group.keeps_rows }, Division::Lanes)
}

/// Makes a closure of a copy or a fill that writes to memory which the lanes share.
fn share_out_copy(program: &mut Program, mut statement: Statement) {
    if let Statement::Parallel(parallel) = &mut statement {
        // The loops in a closure are already one lane's, so the change is undone there.
        parallel.parts_mut().for_each(|part| ir::walk_mut(&mut part.body, &mut keep_in_one_lane));
    }
    let Statement::Loop(repeated) = &mut statement else { return program.push(statement) };
    let stores_privately = |statement: &Statement| match statement {
        Statement::Store(address, _) => program.space(address) == Some(&Space::Private),
        Statement::Set(var, _) => program.variable(*var).is_mutable,
        _ => false,
    };
    match repeated.rounds {
        Rounds::Counted { counter, end, .. }
            if repeated.hint == Hint::Independent && !ir::any(&repeated.body, stores_privately) =>
        {
            let mut closure =
                Part { inputs: vec![counter], body: std::mem::take(&mut repeated.body), outputs: Vec::new() };
            ir::walk_mut(&mut closure.body, &mut keep_in_one_lane);
            program.push(Statement::Parallel(Box::new(Parallel {
                number: 0,
                len: end,
                tile: None,
                closure,
                reduction: None,
            })));
        }
        _ => program.push(statement),
    }
}

fn keep_in_one_lane(statement: &mut Statement) {
    if let Statement::Parallel(inner) = statement {
        let rounds = Rounds::Counted {
            counter: inner.closure.inputs[0],
            start: Operand::u64(0),
            end: inner.len,
            step: Operand::u64(1),
        };
        *statement =
            Statement::Loop(Box::new(Loop { rounds, body: std::mem::take(&mut inner.closure.body), hint: Hint::None }));
    }
}

/// The memories that lanes share, to which a statement or its blocks make such an access.
fn shared_memories(program: &Program, statement: &Statement, test: impl Fn(Access) -> bool) -> HashSet<MemoryId> {
    let mut found = HashSet::new();
    ir::walk(std::slice::from_ref(statement), &mut |statement| {
        let shared = statement
            .access()
            .filter(|(address, access)| test(*access) && program.space(address) != Some(&Space::Private));
        found.extend(shared.and_then(|(address, _)| address.memory()));
    });
    found
}

impl Group {
    fn count_users(&mut self, block: &Block, weight: usize) {
        for statement in block {
            match statement {
                Statement::Parallel(_) | Statement::Load(..) | Statement::Store(..) => {
                    let mut memories = HashSet::new();
                    ir::walk(std::slice::from_ref(statement), &mut |own| {
                        memories.extend(own.access().and_then(|(at, _)| at.memory()))
                    });
                    for memory in memories {
                        let users = self.users.entry(memory).or_default();
                        *(if matches!(statement, Statement::Store(..)) {
                            &mut users.stores
                        } else {
                            &mut users.others
                        }) += weight;
                    }
                }
                _ => statement
                    .blocks()
                    .into_iter()
                    .for_each(|block| self.count_users(block, if statement.is_loop() { 2 } else { weight })),
            }
        }
    }

    /// Comes between a lane's writes to factors and the barrier after them.
    pub(super) fn publish(&self, program: &mut Program) {
        if self.placement.as_ref().is_some_and(|placement| placement.unit == Unit::WarpGroup) {
            program.matrix(Matrix::Publish);
        }
    }

    pub(super) fn barrier(&self, program: &mut Program) {
        let [narrow, wide] = [Scope::SubGroup, Scope::WorkGroup].map(|scope| vec![Statement::Barrier(scope)]);
        // A group of one sub-group may share its work-group with others, and so must not use that one's barrier.
        program.push(Statement::If(self.is_one_sub_group, narrow, wide));
    }

    /// Puts a barrier before the statements and one after them, where each is asked for.
    fn fenced(
        &mut self,
        program: &mut Program,
        [before, after]: [bool; 2],
        inside: impl FnOnce(&mut Self, &mut Program),
    ) {
        before.then(|| self.barrier(program));
        inside(self, program);
        after.then(|| self.barrier(program));
    }

    pub(super) fn once(&self, program: &mut Program, inside: impl FnOnce(&mut Program)) {
        let is_first = program.apply_constant(Eq, self.lane, 0);
        program.when(is_first, inside);
    }

    /// Runs statements whose fault only marks this lane.
    pub(super) fn attempt(&self, program: &mut Program, inside: impl FnOnce(&mut Program)) {
        let (body, handler) =
            (program.nested(inside), program.nested(|program| program.set(self.has_faulted, Operand::TRUE)));
        program.push(Statement::Attempt(body, handler));
    }

    /// With sub-groups a room is small, so each use has its own.
    pub(super) fn room(&mut self, program: &mut Program, types: &[Scalar]) -> Room {
        if let Style::SubGroups(width) = self.style {
            return Room::new(program, types, self.most_lanes / width);
        }
        let known = self.rooms.iter().find(|room| room.holds(types)).cloned();
        known.unwrap_or_else(|| {
            self.rooms.push(Room::new(program, types, self.most_lanes));
            self.rooms[self.rooms.len() - 1].clone()
        })
    }

    /// Lowers code that all lanes run alike. `is_last` if the item ends with it.
    pub(super) fn uniform(&mut self, program: &mut Program, block: Block, is_in_loop: bool, is_last: bool) {
        let is_shared_store = |program: &Program, statement: &Statement| matches!(statement, Statement::Store(address, _) if program.space(address) != Some(&Space::Private));
        let mut rest = block.into_iter().peekable();
        while let Some(mut statement) = rest.next() {
            match statement {
                Statement::Parallel(ref parallel) if self.store_result(program, parallel).is_some() => {}
                _ if tiles::wholeness(&statement).is_some() => {
                    let mut run = vec![statement];
                    run.extend(std::iter::from_fn(|| rest.next_if(|next| tiles::can_join(program, next))));
                    let is_last = is_last && rest.peek().is_none();
                    tiles::by_wholeness(program, run, |program, run| self.uniform(program, run, is_in_loop, is_last));
                }
                Statement::Parallel(_) => {
                    self.closure(program, statement, is_in_loop, is_last && rest.peek().is_none())
                }
                Statement::Loop(ref repeated) if self.consume(program, repeated).is_some() => {}
                Statement::Loop(ref repeated) if self.pipeline(program, repeated, is_in_loop).is_some() => {}
                Statement::Atomic(result, ..) => self.atomic(program, result, statement),
                _ if is_shared_store(program, &statement) => {
                    let mut stores = vec![statement];
                    stores.extend(std::iter::from_fn(|| rest.next_if(|next| is_shared_store(program, next))));
                    let mut memories = stores.iter().filter_map(|store| store.access()?.0.memory());
                    let is_seen = memories.any(|memory| self.users[&memory].others > 0);
                    self.fenced(program, [is_seen; 2], |group, program| {
                        group.once(program, |program| program.body = stores)
                    });
                }
                _ => {
                    let is_in_loop = is_in_loop || statement.is_loop();
                    for block in statement.blocks_mut() {
                        *block =
                            program.nested(|program| self.uniform(program, std::mem::take(block), is_in_loop, false));
                    }
                    program.push(statement);
                }
            }
        }
    }

    /// Lane 0 does it, and tells the others its result.
    fn atomic(&mut self, program: &mut Program, result: Var, statement: Statement) {
        let ty = program.variable(result).ty;
        let part = Part { inputs: Vec::new(), body: vec![statement], outputs: vec![Operand::Var(result)] };
        let old = program.declare("", Operand::Constant(ty, 0));
        self.fenced(program, [true; 2], |group, program| {
            group.once(program, |program| {
                let own = program.inline(&part, &[]);
                program.set(old, own[0]);
            });
        });
        if self.used.contains(&result) {
            let (room, own, zero) = (self.room(program, &[ty]), program.get(old), Operand::u32(0));
            let by_shuffle = |program: &mut Program| {
                let first = program.shuffle(own, zero);
                program.set(old, first);
            };
            program.either(self.is_one_sub_group, by_shuffle, |program| {
                self.once(program, |program| room.put(program, zero, &[own]));
                program.push(Statement::Barrier(Scope::WorkGroup));
                let first = room.take(program, zero);
                program.set(old, first[0]);
            });
        }
        program.set(result, Operand::Var(old));
    }

    fn closure(&mut self, program: &mut Program, statement: Statement, is_in_loop: bool, is_last: bool) {
        let written = shared_memories(program, &statement, |access| access == Access::Store);
        let is_seen = written.iter().map(|memory| self.users[memory]).any(|users| users.stores + users.others > 1);
        let [has_atomics, can_fault] =
            [Statement::is_atomic, Statement::is_check].map(|test| ir::any(std::slice::from_ref(&statement), test));
        let Statement::Parallel(mut parallel) = statement else { return };
        let product = self.placement.as_ref().and_then(|placement| placement.product(program, &parallel));
        if product.is_none() {
            products::as_loop(program, &mut parallel);
        }
        let writes_factor =
            self.placement.iter().any(|placement| written.iter().any(|memory| placement.staged.contains_key(memory)));
        let placement = self.placement.clone().filter(|placement| placement.covers(&parallel));
        let (mut totals, outcome) =
            (Vec::new(), parallel.reduction.as_ref().map(|reduction| (reduction, &reduction.outcome)));
        self.fenced(program, [is_seen, (is_seen || has_atomics) && !is_last], |group, program| {
            match (outcome, placement) {
                (_, Some(placement)) if product.is_some() => {
                    product.iter().for_each(|own| group.multiply(program, &placement, own))
                }
                (_, Some(placement)) if placement.load(&parallel).is_some() => {
                    group.load_at_once(program, &placement, &parallel)
                }
                (Some((_, Outcome::Along(..))), Some(placement)) => group.reduce_along(program, &placement, &parallel),
                (Some((reduction, Outcome::Prefixes(_, store))), _) => {
                    totals = group.scan(program, &parallel, reduction, store)
                }
                (_, placement) => {
                    let round;
                    (round, totals) = reductions::round(program, &parallel);
                    let rounds = program.nested(|program| match placement {
                        Some(placement) => group.deal_out(program, &placement, &parallel, &round),
                        None => group.share_out(program, &parallel, round),
                    });
                    group.attempt(program, |program| program.body = rounds);
                }
            }
            writes_factor.then(|| group.publish(program));
        });
        if let Some((reduction, Outcome::Total(_))) = outcome {
            self.combine_lanes(program, reduction, &totals, is_in_loop);
        }
        reductions::publish(program, &parallel, &totals);
        if can_fault && !is_last {
            let must_leave = self.has_any_faulted(program);
            program.when(must_leave, |program| program.push(Statement::Jump(self.exit)));
        }
    }

    fn has_any_faulted(&mut self, program: &mut Program) -> Operand {
        let (own, any) = (program.get(self.has_faulted), program.new_mutable("", Scalar::Bool));
        if self.style != Style::Groups {
            let [narrow, wide] = [Scope::SubGroup, Scope::WorkGroup].map(|scope| {
                program.nested(|program| {
                    let found = program.exchange(Exchange::Any(scope), &[own]);
                    program.set(any, found);
                })
            });
            program.push(Statement::If(self.is_one_sub_group, narrow, wide));
            return program.get(any);
        }
        let vote = *self
            .vote
            .get_or_insert_with(|| Address::of(program.new_memory(Memory::new("vote", Space::Shared, 4, 4)), 4));
        program.when(own, |program| _ = program.atomic(AtomicOperation::Or, Scalar::U32, vote, &[Operand::u32(1)]));
        self.barrier(program);
        let votes = program.load(Scalar::U32, vote);
        self.barrier(program);
        program.apply_constant(Ne, votes, 0)
    }

    /// Runs a round for each index, on one lane or another.
    fn share_out(&mut self, program: &mut Program, parallel: &Parallel, mut round: Part) {
        let (index, len) = (round.inputs[0], parallel.len);
        let varying = invariants::hoist(program, &mut round.body, index);
        let [lane, lanes] = [self.lane, self.lanes].map(|number| program.cast(number, Scalar::U64));
        let (rounds, hint) = if parallel.reduction.as_ref().is_some_and(|reduction| !reduction.commutes) {
            // Each lane has one run, so that the values keep their order.
            let mask = program.apply_constant(Sub, self.lanes, 1);
            let shift = program.apply(CountOnes, [mask]);
            let shorter = program.apply(Shr, [len, shift]);
            let run = program.apply_constant(Add, shorter, 1);
            let start = program.apply(Mul, [lane, run]);
            let end = program.apply(Add, [start, run]);
            ([start, program.apply(Min, [end, len]), Operand::u64(1)], Hint::None)
        } else if let Some(streams) = Streams::find(program, &round.body, index, &varying) {
            let done = self.in_vectors(program, &streams, round.body.clone(), len);
            ([program.apply(Add, [done, lane]), len, lanes], Hint::Cold)
        } else {
            ([lane, len, lanes], Hint::None)
        };
        program.counted(rounds, hint, |program, index| drop(program.inline(&round, &[index])));
    }

    /// Runs the body for the indices that make whole vectors, and gives their number.
    fn in_vectors(&mut self, program: &mut Program, streams: &Streams, mut body: Block, len: Operand) -> Operand {
        streams.remove_checks(&mut body);
        let (vectors, next, most) =
            (streams.short_count(program, len), program.declare("", self.lane), streams.rounds(LANE_BYTES));
        // The start of a row that is read again stays in registers. A launch has enough lanes for that to be all of it.
        let is_read_again = streams.reads_row(program, |memory| self.users[&memory].others > 1);
        self.keeps_rows |= is_read_again;
        let run = |program: &mut Program, first: Operand, rounds: usize, limit: Option<Operand>| {
            let mut own = vec![first];
            (1..=rounds).for_each(|round| own.push(program.apply(Add, [own[round - 1], self.lanes])));
            streams.run(program, &body, &own[..rounds], limit);
            program.set(next, own[rounds]);
        };
        if is_read_again {
            run(program, self.lane, most, Some(vectors));
        }
        for rounds in [most].into_iter().filter(|&most| most > 1 && !is_read_again).chain([1]) {
            let [reach, step] = [rounds - 1, rounds].map(|times| program.apply_constant(Mul, self.lanes, times));
            let end = program.apply(Max, [vectors, reach]);
            let bounds = [program.get(next), program.apply(Sub, [end, reach]), step];
            program.counted(bounds, Hint::Cold, |program, first| run(program, first, rounds, None));
        }
        let done = program.cast(vectors, Scalar::U64);
        program.apply_constant(Mul, done, streams.len)
    }
}
