//! A program as a list of instructions, so that a lane can stop anywhere.

use std::collections::HashMap;

use crate::ir::{self, *};

/// A position in a lane's registers. Constants have one too.
type Register = usize;

/// Where a memory is kept, with its position there.
#[derive(Clone, Copy)]
pub(super) enum Home {
    Global(usize),
    Shared(usize),
    Private(usize),
}

pub(super) enum Effect {
    Load,
    Store,
    /// With the register for the old value.
    Atomic(AtomicOperation, Register),
}

pub(super) struct MemoryAccess {
    pub(super) effect: Effect,
    pub(super) ty: Scalar,
    /// Those that are loaded or stored, or an atomic's operands.
    pub(super) values: Vec<Register>,
    pub(super) home: Home,
    /// The start and the index.
    pub(super) position: [Register; 2],
    pub(super) stride: u64,
    pub(super) displacement: u64,
    pub(super) name: &'static str,
    pub(super) origin: Option<Origin>,
}

pub(super) enum Instruction {
    Copy(Register, Register),
    /// With the type of its first operand.
    Apply(Register, Operation, Scalar, [Register; 3]),
    Builtin(Register, Builtin),
    Access(Box<MemoryAccess>),
    JumpUnless(Register, usize),
    /// A barrier, or an exchange with its result and its operands.
    Meet(Scope, Option<(Exchange, Register, [Register; 2])>),
    Matrix(Box<Matrix>),
    AwaitKernels,
    End,
}

pub(super) struct Code {
    pub(super) program: Program,
    pub(super) instructions: Vec<Instruction>,
    /// What a lane starts with.
    pub(super) registers: Vec<u64>,
    /// Whether it may start while earlier kernels run.
    pub(super) starts_early: bool,
    /// The size of each memory of that kind.
    pub(super) private: Vec<usize>,
    pub(super) shared: Vec<usize>,
    pub(super) known: HashMap<Operand, Register>,
    pub(super) homes: HashMap<MemoryId, Home>,
    /// The jumps to each open label.
    jumps: HashMap<Label, Vec<usize>>,
}

impl Code {
    pub(super) fn new(mut program: Program) -> Self {
        let body = std::mem::take(&mut program.body);
        let (instructions, registers, private, shared, known, homes, jumps) = Default::default();
        let starts_early = ir::any(&body, |statement| matches!(statement, Statement::AwaitKernels));
        let mut code = Self { program, instructions, registers, starts_early, private, shared, known, homes, jumps };
        code.block(&body);
        code.instructions.push(Instruction::End);
        code
    }

    pub(super) fn touches_buffer(&self, instruction: usize) -> bool {
        match &self.instructions[instruction] {
            Instruction::Access(access) => {
                matches!(access.home, Home::Global(number) if matches!(self.program.memories[number].space, Space::Global(_)))
            }
            Instruction::Matrix(matrix) => {
                matches!(**matrix, Matrix::Copy { .. } | Matrix::Fetch { .. } | Matrix::Put { .. })
            }
            _ => false,
        }
    }

    fn register(&mut self, operand: Operand) -> Register {
        *self.known.entry(operand).or_insert_with(|| {
            self.registers.push(operand.bits().unwrap_or(0));
            self.registers.len() - 1
        })
    }

    fn registers<const N: usize>(&mut self, operands: &[Operand]) -> [Register; N] {
        std::array::from_fn(|at| self.register(operands.get(at).copied().unwrap_or(Operand::FALSE)))
    }

    fn apply(&mut self, result: Var, operation: Operation, operands: &[Operand]) {
        let (result, ty) = (self.register(Operand::Var(result)), self.program.type_of(operands[0]));
        let operands = self.registers(operands);
        self.instructions.push(Instruction::Apply(result, operation, ty, operands));
    }

    fn copy(&mut self, to: Var, from: Operand) {
        let [to, from] = self.registers(&[Operand::Var(to), from]);
        self.instructions.push(Instruction::Copy(to, from));
    }

    /// Gives its position, for [`land`](Self::land).
    fn jump_unless(&mut self, condition: Operand, target: usize) -> usize {
        let condition = self.register(condition);
        self.instructions.push(Instruction::JumpUnless(condition, target));
        self.instructions.len() - 1
    }

    /// Makes a jump go to the next instruction.
    fn land(&mut self, jump: usize) {
        let here = self.instructions.len();
        if let Instruction::JumpUnless(_, target) = &mut self.instructions[jump] {
            *target = here;
        }
    }

    fn home(&mut self, id: MemoryId) -> Home {
        let Memory { size, space, .. } = self.program.memory(id).clone();
        let add = |sizes: &mut Vec<usize>| {
            sizes.push(size);
            sizes.len() - 1
        };
        *self.homes.entry(id).or_insert_with(|| match space {
            Space::Private => Home::Private(add(&mut self.private)),
            Space::Shared => Home::Shared(add(&mut self.shared)),
            _ => Home::Global(id.0),
        })
    }

    fn access(&mut self, effect: Effect, ty: Scalar, values: &[Operand], address: &Address) {
        let id = address.memory().unwrap_or(MemoryId::ARGUMENTS);
        let (home, name) = (self.home(id), self.program.memory(id).name);
        let (index, stride) =
            address.element.map_or((Operand::u64(0), 0), |element| (element.index, element.stride as u64));
        let (values, position) =
            (values.iter().map(|&value| self.register(value)).collect(), self.registers(&[address.start, index]));
        let Address { displacement, origin, .. } = *address;
        let access = MemoryAccess { effect, ty, values, home, position, stride, displacement, name, origin };
        if address.guard == Operand::TRUE {
            return self.instructions.push(Instruction::Access(Box::new(access)));
        }
        let zero = self.register(Operand::FALSE);
        let loaded = access.values.iter().filter(|_| matches!(access.effect, Effect::Load));
        self.instructions.extend(loaded.map(|&register| Instruction::Copy(register, zero)));
        let skip = self.jump_unless(address.guard, 0);
        self.instructions.push(Instruction::Access(Box::new(access)));
        self.land(skip);
    }

    fn block(&mut self, block: &Block) {
        block.iter().for_each(|statement| self.statement(statement));
    }

    fn statement(&mut self, statement: &Statement) {
        let results = Vec::from_iter(statement.results().iter().copied().map(Operand::Var));
        let [result] = self.registers(&results);
        match statement {
            Statement::Set(var, Expression::Copy(source)) => self.copy(*var, *source),
            Statement::Set(var, Expression::Apply(operation, operands)) => self.apply(*var, *operation, operands),
            Statement::Set(_, Expression::Builtin(builtin)) => {
                self.instructions.push(Instruction::Builtin(result, *builtin))
            }
            Statement::Load(_, address) => {
                self.access(Effect::Load, self.program.type_of(results[0]), &results, address)
            }
            Statement::Store(address, values) => {
                self.access(Effect::Store, self.program.type_of(values[0]), values, address)
            }
            Statement::Atomic(_, operation, address, operands) => {
                self.access(Effect::Atomic(*operation, result), self.program.type_of(results[0]), operands, address);
            }
            Statement::If(condition, then, otherwise) => {
                let to_otherwise = self.jump_unless(*condition, 0);
                self.block(then);
                let to_end = self.jump_unless(Operand::FALSE, 0);
                self.land(to_otherwise);
                self.block(otherwise);
                self.land(to_end);
            }
            Statement::Labelled(label, body) => {
                self.block(body);
                self.jumps.remove(label).into_iter().flatten().for_each(|jump| self.land(jump));
            }
            Statement::Jump(label) => {
                let jump = self.jump_unless(Operand::FALSE, 0);
                self.jumps.entry(*label).or_default().push(jump);
            }
            Statement::Loop(repeated) => self.repeat(repeated),
            Statement::Barrier(scope) => self.instructions.push(Instruction::Meet(*scope, None)),
            Statement::Exchange(_, exchange, operands) => {
                let scope = if let ir::Exchange::Any(scope) = exchange { *scope } else { Scope::SubGroup };
                let operands = self.registers(operands);
                self.instructions.push(Instruction::Meet(scope, Some((*exchange, result, operands))));
            }
            Statement::Matrix(matrix) => {
                statement.memories().for_each(|memory| _ = self.home(memory));
                statement.operands(&mut |operand| _ = self.register(operand));
                results.into_iter().for_each(|result| _ = self.register(result));
                self.instructions.push(Instruction::Matrix(matrix.clone()));
            }
            Statement::AwaitKernels => self.instructions.push(Instruction::AwaitKernels),
            Statement::Prefetch(_) | Statement::Check(..) | Statement::Attempt(..) | Statement::Parallel(_) => {}
        }
    }

    fn repeat(&mut self, repeated: &Loop) {
        let Rounds::Counted { counter, start, end, step } = repeated.rounds else {
            let top = self.instructions.len();
            self.block(&repeated.body);
            self.jump_unless(Operand::FALSE, top);
            return;
        };
        self.copy(counter, start);
        let (top, goes_on) = (self.instructions.len(), self.program.new_var(Scalar::Bool));
        self.apply(goes_on, Operation::Lt, &[Operand::Var(counter), end]);
        let exit = self.jump_unless(Operand::Var(goes_on), 0);
        self.block(&repeated.body);
        self.apply(counter, Operation::Add, &[Operand::Var(counter), step]);
        self.jump_unless(Operand::FALSE, top);
        self.land(exit);
    }
}
