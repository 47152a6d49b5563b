//! Runs a lowered program on the host, lane by lane, for tests.
//!
//! It executes the forms that no CPU driver has, with sub-groups of any width. Lanes take turns in a seeded order, and a few
//! work-groups are in flight at once. It stops at the first thing that would be undefined on a device: a race, a barrier
//! or an exchange that some lanes miss, an access out of bounds or out of line, or a read of what nothing has written.
//! It is no proof of what a card does.

mod code;
mod matrices;
mod memory;

use code::{Code, Instruction};
use matrices::Pending;
pub(crate) use memory::Buffer;
use memory::{Accessor, Store};

use super::buffers;
use crate::ir::*;

/// What went wrong.
pub(crate) type Finding = String;

/// The work-groups that run at the same time.
const IN_FLIGHT: usize = 3;

pub(crate) struct Interpreter {
    code: Code,
    /// The lanes in a sub-group.
    width: usize,
    seed: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Running,
    /// For the other lanes of this scope, at its next instruction.
    Waiting(Scope),
    /// It has found that a signal has not come, and looks again in its next turn.
    Polling,
    Ended,
}

struct Lane {
    next: usize,
    state: State,
    registers: Vec<u64>,
    private: Vec<Store<'static>>,
    accessor: Accessor,
    copies: Pending,
    products: Pending,
    puts: Pending,
    /// Whether earlier kernels may still be running.
    is_early: bool,
}

struct WorkGroup {
    lanes: Vec<Lane>,
    shared: Vec<Store<'static>>,
}

struct Launch<'i, 'm> {
    code: &'i Code,
    width: usize,
    local_size: usize,
    /// By the number of their memory.
    global: Vec<Store<'m>>,
    /// By their work-group, memory and offset.
    signals: std::collections::HashMap<[usize; 3], matrices::Signal>,
    /// The state of a xorshift generator.
    random: u64,
}

impl Interpreter {
    pub(crate) fn new(program: Program, width: usize, seed: u64) -> Self {
        Self { code: Code::new(program), width, seed }
    }

    /// Runs so many work-groups of so many lanes. Gives the words of the slot in which the kernel has reported its fault.
    pub(crate) fn run(
        &self,
        [groups, local_size]: [usize; 2],
        given: Vec<Buffer<'_>>,
        arguments: &[u8],
    ) -> Result<Vec<u8>, Finding> {
        const SLOT_BYTES: usize = 4 * xpu_core::internal::FAULT_WORDS;
        let (program, mut latches) = (&self.code.program, vec![0; 2 * SLOT_BYTES]);
        let mut global = Vec::from_iter(program.memories.iter().map(|memory| match &memory.space {
            Space::Constant(bytes) => Store::of(Buffer::Read(bytes)),
            Space::Arguments => Store::of(Buffer::Read(arguments)),
            _ => Store::of(Buffer::Read(&[])),
        }));
        let reports = program.reports.map(|[memory, _]| (memory, Buffer::Write(&mut latches)));
        buffers(program).zip(given).chain(reports).for_each(|(memory, buffer)| global[memory.0] = Store::of(buffer));

        let random = (self.seed ^ groups as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1;
        let mut launch =
            Launch { code: &self.code, width: self.width, local_size, global, signals: Default::default(), random };
        let (mut waiting, mut running) = (0..groups, Vec::new());
        loop {
            running.extend(waiting.by_ref().take(IN_FLIGHT - running.len()).map(|group| launch.start(group)));
            if running.is_empty() {
                drop(launch);
                return Ok(latches.split_off(SLOT_BYTES));
            }
            let chosen = launch.below(running.len());
            if !launch.advance(&mut running[chosen])? {
                running.swap_remove(chosen);
            }
        }
    }
}

impl Launch<'_, '_> {
    fn below(&mut self, limit: usize) -> usize {
        self.random ^= self.random << 13;
        self.random ^= self.random >> 7;
        self.random ^= self.random << 17;
        (self.random >> 24) as usize % limit
    }

    fn start(&self, group: usize) -> WorkGroup {
        let stores = |sizes: &[usize], is_shared| sizes.iter().map(|&size| Store::unwritten(size, is_shared)).collect();
        let lane = |lane| Lane {
            next: 0,
            state: State::Running,
            registers: self.code.registers.clone(),
            private: stores(&self.code.private, false),
            accessor: Accessor::new(group, lane / self.width, lane),
            copies: Pending::default(),
            products: Pending::default(),
            puts: Pending::default(),
            is_early: self.code.starts_early,
        };
        WorkGroup { lanes: (0..self.local_size).map(lane).collect(), shared: stores(&self.code.shared, true) }
    }

    /// Gives each lane a turn, and lets go of those that have all arrived. Gives whether any has not ended.
    fn advance(&mut self, group: &mut WorkGroup) -> Result<bool, Finding> {
        let (count, first, step) = (group.lanes.len(), self.below(self.local_size), self.below(self.local_size) | 1);
        for turn in 0..count {
            // An odd step meets each of a power of two of lanes once. With a producer, some miss this turn.
            let (lane, longest) = (&mut group.lanes[(first + turn * step) % count], 1 << self.below(12));
            if lane.state == State::Polling {
                lane.state = State::Running;
            }
            for _ in 0..self.below(longest) {
                if lane.state != State::Running {
                    break;
                }
                self.step(lane, &mut group.shared)?;
            }
        }
        for lanes in group.lanes.chunks_mut(self.width) {
            self.meet(lanes, Scope::SubGroup, &mut group.shared)?;
        }
        let own = count - self.code.program.producer.map_or(0, |producer| producer.lanes);
        self.meet(&mut group.lanes[..own], Scope::WorkGroup, &mut group.shared)?;
        Ok(group.lanes.iter().any(|lane| lane.state != State::Ended))
    }

    /// Carries out the barrier or the exchange that these lanes wait at, once none of them can go on.
    fn meet(&mut self, lanes: &mut [Lane], scope: Scope, shared: &mut [Store<'static>]) -> Result<(), Finding> {
        let may_come = |lane: &Lane| {
            matches!(lane.state, State::Running | State::Polling)
                || (scope, lane.state) == (Scope::WorkGroup, State::Waiting(Scope::SubGroup))
        };
        let Some(at) = lanes.iter().find(|lane| lane.state == State::Waiting(scope)).map(|lane| lane.next) else {
            return Ok(());
        };
        if lanes.iter().any(may_come) {
            return Ok(());
        }
        if let Some(absent) = lanes.iter().find(|lane| lane.state == State::Ended || lane.next != at) {
            return Err(format!("{} misses a barrier or an exchange of its {scope:?}", absent.accessor));
        }
        if let Instruction::Matrix(matrix) = &self.code.instructions[at] {
            lanes.iter_mut().for_each(|lane| (lane.next, lane.state) = (at + 1, State::Running));
            return self.matrix(matrix, lanes, shared);
        }
        let Instruction::Meet(_, exchange) = &self.code.instructions[at] else { return Ok(()) };
        if let Some((exchange, result, [first, second])) = *exchange {
            let values = Vec::from_iter(lanes.iter().map(|lane| lane.registers[first]));
            let lanes_with = |wanted| values.iter().rfold(0, |lanes, &value| lanes << 1 | u64::from(value == wanted));
            for Lane { registers, .. } in lanes.iter_mut() {
                registers[result] = match exchange {
                    Exchange::Shuffle => values[registers[second] as usize % self.width],
                    Exchange::Any(_) => values.contains(&1).into(),
                    Exchange::Alike => lanes_with(registers[first]),
                };
            }
        }
        for lane in lanes {
            (lane.next, lane.state) = (at + 1, State::Running);
            if exchange.is_none() || scope == Scope::WorkGroup {
                lane.accessor.pass_barrier(scope);
            }
        }
        Ok(())
    }

    fn step(&mut self, lane: &mut Lane, shared: &mut [Store<'static>]) -> Result<(), Finding> {
        if lane.is_early && self.code.touches_buffer(lane.next) {
            return Err(format!("{} touches a buffer while earlier kernels may run", lane.accessor));
        }
        let Lane { next, state, registers, private, accessor, .. } = lane;
        *next += 1;
        match &self.code.instructions[*next - 1] {
            Instruction::Copy(to, from) => registers[*to] = registers[*from],
            Instruction::Apply(to, operation, ty, [a, b, c]) => {
                let operands = [registers[*a], registers[*b], registers[*c]];
                registers[*to] = evaluate(*operation, *ty, operands)
                    .ok_or_else(|| format!("{operation:?} of {operands:?} is undefined"))?;
            }
            Instruction::Builtin(to, builtin) => {
                let (group, own) = accessor.position();
                registers[*to] = match builtin {
                    Builtin::LocalId => own,
                    Builtin::LocalSize => self.local_size,
                    Builtin::GroupId => group,
                    Builtin::FaultSlot => 1,
                    Builtin::Address(memory) => self.global[memory.0].address(),
                } as u64;
            }
            Instruction::Access(access) => {
                let outcome = match access.home {
                    code::Home::Global(number) => self.global[number].access(access, registers, accessor),
                    code::Home::Shared(number) => shared[number].access(access, registers, accessor),
                    code::Home::Private(number) => private[number].access(access, registers, accessor),
                };
                let origin = || access.origin.map_or_else(String::new, |origin| format!(" at {origin}"));
                outcome.map_err(|what| format!("{accessor} {what}, in `{}`{}", access.name, origin()))?;
            }
            Instruction::JumpUnless(condition, target) => {
                *next = if registers[*condition] == 0 { *target } else { *next }
            }
            Instruction::Meet(scope, _) => (*next, *state) = (*next - 1, State::Waiting(*scope)),
            Instruction::Matrix(matrix) if matrix.is_for_one_lane() => {
                self.matrix(matrix, std::slice::from_mut(lane), shared)?
            }
            Instruction::Matrix(_) => (*next, *state) = (*next - 1, State::Waiting(Scope::SubGroup)),
            Instruction::AwaitKernels => lane.is_early = false,
            Instruction::End if !lane.puts.is_empty() => return Err(format!("{accessor} ends before its puts")),
            Instruction::End => *state = State::Ended,
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
