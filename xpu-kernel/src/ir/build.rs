//! Appends statements to a program's body, for the recorder and the passes.

use std::collections::HashMap;

use smallvec::{SmallVec, smallvec};

use super::*;

impl Program {
    pub(crate) fn new_var(&mut self, ty: Scalar) -> Var {
        self.variables.push(Variable { name: "", ty, is_mutable: false, origin: self.here });
        Var(self.variables.len() - 1)
    }

    pub(crate) fn new_memory(&mut self, memory: Memory) -> MemoryId {
        self.memories.push(memory);
        MemoryId(self.memories.len() - 1)
    }

    pub(crate) fn new_label(&mut self) -> Label {
        self.labels += 1;
        Label(self.labels)
    }

    pub(crate) fn push(&mut self, statement: Statement) {
        self.body.push(statement);
    }

    /// Gives the block that `build` makes, in place of appending it.
    pub(crate) fn nested(&mut self, build: impl FnOnce(&mut Self)) -> Block {
        let outer = std::mem::take(&mut self.body);
        build(self);
        std::mem::replace(&mut self.body, outer)
    }

    /// Passes each statement at any depth to `replace`, which appends what is to stand for it. Inner ones come first.
    pub(crate) fn rewrite(&mut self, replace: &mut impl FnMut(&mut Self, Statement)) {
        for mut statement in std::mem::take(&mut self.body) {
            for block in statement.blocks_mut() {
                *block = self.nested(|program| {
                    program.body = std::mem::take(block);
                    program.rewrite(replace);
                });
            }
            replace(self, statement);
        }
    }

    fn compute(&mut self, ty: Scalar, expression: Expression) -> Operand {
        let var = self.new_var(ty);
        self.push(Statement::Set(var, expression));
        Operand::Var(var)
    }

    /// Gives `None` if the operands have the wrong types.
    pub(crate) fn try_apply(&mut self, operation: Operation, operands: &[Operand]) -> Option<Operand> {
        let types: SmallVec<[_; 3]> = operands.iter().map(|&operand| self.type_of(operand)).collect();
        let result = operation.result(&types)?;
        let folded = fold(operation, [types[0], result], operands);
        Some(folded.unwrap_or_else(|| self.compute(result, Expression::Apply(operation, operands.into()))))
    }

    /// For operands whose types the caller has chosen itself.
    #[track_caller]
    pub(crate) fn apply<const N: usize>(&mut self, operation: Operation, operands: [Operand; N]) -> Operand {
        self.try_apply(operation, &operands).expect("xpu applies an operation to operands of the wrong types")
    }

    /// Applies an operation whose second operand is a constant of the first one's type, or the amount of a shift.
    #[track_caller]
    pub(crate) fn apply_constant(&mut self, operation: Operation, left: Operand, right: usize) -> Operand {
        let ty = if matches!(operation, Operation::Shl | Operation::Shr) { Scalar::U32 } else { self.type_of(left) };
        self.apply(operation, [left, Operand::constant(ty, right as u64)])
    }

    /// Rust's `as`, between any two numbers, or from a `bool`.
    pub(crate) fn cast(&mut self, mut value: Operand, to: Scalar) -> Operand {
        let from = self.type_of(value);
        if from == to {
            return value;
        }
        if (from.is_half() || to.is_half()) && to != Scalar::F32 {
            value = self.cast(value, Scalar::F32);
        }
        self.apply(Operation::Cast(to), [value])
    }

    /// `left * right + sum`, which for floats rounds once.
    pub(crate) fn multiply_add(&mut self, left: Operand, right: Operand, sum: Operand) -> Operand {
        if self.type_of(sum).is_float() {
            return self.apply(Operation::MulAdd, [left, right, sum]);
        }
        let product = self.apply(Operation::Mul, [left, right]);
        self.apply(Operation::Add, [product, sum])
    }

    pub(crate) fn builtin(&mut self, builtin: Builtin) -> Operand {
        let ty = if matches!(builtin, Builtin::Address(_)) { Scalar::U64 } else { Scalar::U32 };
        self.compute(ty, Expression::Builtin(builtin))
    }

    pub(crate) fn new_mutable(&mut self, name: &'static str, ty: Scalar) -> Var {
        self.variables.push(Variable { name, ty, is_mutable: true, origin: None });
        Var(self.variables.len() - 1)
    }

    /// A mutable variable that starts as this value.
    pub(crate) fn declare(&mut self, name: &'static str, value: Operand) -> Var {
        let var = self.new_mutable(name, self.type_of(value));
        self.set(var, value);
        var
    }

    pub(crate) fn set(&mut self, var: Var, value: Operand) {
        self.push(Statement::Set(var, Expression::Copy(value)));
    }

    /// The present value of a mutable variable.
    pub(crate) fn get(&mut self, var: Var) -> Operand {
        self.compute(self.variable(var).ty, Expression::Copy(Operand::Var(var)))
    }

    pub(crate) fn load(&mut self, ty: Scalar, address: Address) -> Operand {
        let var = self.new_var(ty);
        self.push(Statement::Load(smallvec![var], Address { origin: self.here.or(address.origin), ..address }));
        Operand::Var(var)
    }

    pub(crate) fn store(&mut self, address: Address, value: Operand) {
        self.push(Statement::Store(Address { origin: self.here.or(address.origin), ..address }, smallvec![value]));
    }

    pub(crate) fn atomic(
        &mut self,
        operation: AtomicOperation,
        ty: Scalar,
        at: Address,
        operands: &[Operand],
    ) -> Operand {
        let var = self.new_var(ty);
        self.push(Statement::Atomic(var, operation, Address { origin: self.here, ..at }, operands.into()));
        Operand::Var(var)
    }

    /// The `u64` at this offset of the arguments.
    pub(crate) fn argument(&mut self, offset: usize) -> Operand {
        self.load(Scalar::U64, Address::of(MemoryId::ARGUMENTS, 8).plus(offset))
    }

    pub(crate) fn head(&mut self, word: Head) -> Operand {
        self.argument(8 * word as usize)
    }

    /// The length of an axis of the launch's shape.
    pub(crate) fn extent(&mut self, axis: usize) -> Operand {
        self.argument(8 * (Head::Across as usize + 1 + axis))
    }

    /// The address with its element's offset taken into its start.
    pub(crate) fn flattened(&mut self, address: Address) -> Address {
        let Some(Element { index, stride, .. }) = address.element else { return address };
        let offset = self.apply_constant(Operation::Mul, index, stride);
        let start = self.apply(Operation::Add, [address.start, offset]);
        Address { start, element: None, alignment: address.base_alignment(), ..address }
    }

    /// The address of an element of the array that starts at `first`.
    pub(crate) fn element(&mut self, first: Address, index: Operand, stride: usize, len: Option<Operand>) -> Address {
        if let Some(index) = index.bits() {
            return first.plus((index as usize).wrapping_mul(stride));
        }
        let index = self.cast(index, Scalar::U64);
        Address { element: Some(Element { index, stride, len }), ..self.flattened(first) }
    }

    /// An address's offset in its memory.
    pub(crate) fn offset(&mut self, address: Address) -> Operand {
        let in_row = self.flattened(address);
        let start = self.flattened(Address { element: address.row, ..in_row }).start;
        self.apply(Operation::Add, [start, Operand::Constant(Scalar::U64, address.displacement)])
    }

    pub(crate) fn when(&mut self, condition: Operand, then: impl FnOnce(&mut Self)) {
        self.either(condition, then, |_| {});
    }

    pub(crate) fn either(
        &mut self,
        condition: Operand,
        then: impl FnOnce(&mut Self),
        otherwise: impl FnOnce(&mut Self),
    ) {
        let (then, otherwise) = (self.nested(then), self.nested(otherwise));
        self.push(Statement::If(condition, then, otherwise));
    }

    pub(crate) fn labelled(&mut self, body: impl FnOnce(&mut Self, Label)) {
        let label = self.new_label();
        let body = self.nested(|program| body(program, label));
        self.push(Statement::Labelled(label, body));
    }

    /// A loop from `start` to `end` by `step`, whose body is given the counter.
    pub(crate) fn counted(
        &mut self,
        [start, end, step]: [Operand; 3],
        hint: Hint,
        body: impl FnOnce(&mut Self, Operand),
    ) {
        let counter = self.new_var(self.type_of(start));
        let body = self.nested(|program| body(program, Operand::Var(counter)));
        self.push(Statement::Loop(Box::new(Loop {
            rounds: Rounds::Counted { counter, start, end, step },
            body,
            hint,
        })));
    }

    /// A scalar's bits as one or two `u32`s, the low one first.
    pub(crate) fn split_into_words(&mut self, value: Operand) -> SmallVec<[Operand; 2]> {
        let ty = self.type_of(value);
        let bits = if ty == Scalar::Bool { value } else { self.apply(Operation::Reinterpret(ty.unsigned()), [value]) };
        let high = (ty.size() == 8).then(|| self.apply_constant(Operation::Shr, bits, 32));
        [bits].into_iter().chain(high).map(|word| self.cast(word, Scalar::U32)).collect()
    }

    /// The scalar that the low bits of these words make.
    pub(crate) fn join_words(&mut self, ty: Scalar, words: &[Operand]) -> Operand {
        let mut bits = self.cast(words[0], ty.unsigned());
        if ty.size() == 8 {
            let high = self.cast(words[1], Scalar::U64);
            let high = self.apply_constant(Operation::Shl, high, 32);
            bits = self.apply(Operation::Or, [bits, high]);
        }
        match ty {
            Scalar::Bool => self.apply_constant(Operation::Ne, bits, 0),
            _ => self.apply(Operation::Reinterpret(ty), [bits]),
        }
    }

    pub(crate) fn matrix(&mut self, matrix: Matrix) {
        self.push(Statement::Matrix(Box::new(matrix)));
    }

    pub(crate) fn exchange(&mut self, exchange: Exchange, operands: &[Operand]) -> Operand {
        let var = self.new_var(match exchange {
            Exchange::Shuffle | Exchange::Alike => Scalar::U32,
            Exchange::Any(_) => Scalar::Bool,
        });
        self.push(Statement::Exchange(var, exchange, operands.into()));
        Operand::Var(var)
    }

    /// The value that another lane of the sub-group has.
    pub(crate) fn shuffle(&mut self, value: Operand, lane: Operand) -> Operand {
        if value.bits().is_some() {
            return value;
        }
        let words = self.split_into_words(value);
        let words = Vec::from_iter(words.into_iter().map(|word| self.exchange(Exchange::Shuffle, &[word, lane])));
        self.join_words(self.type_of(value), &words)
    }

    /// A copy of a part, with variables and labels of its own, and with these operands for its inputs.
    pub(crate) fn instance(&mut self, part: &Part, inputs: &[Operand]) -> Part {
        let mut renamed: HashMap<Var, Operand> = part.inputs.iter().copied().zip(inputs.iter().copied()).collect();
        let (mut body, mut labels) = (part.body.clone(), HashMap::new());
        walk_mut(&mut body, &mut |statement| {
            statement.definitions_mut(&mut |var| {
                if !self.variable(*var).is_mutable {
                    self.variables.push(*self.variable(*var));
                    let new = Var(self.variables.len() - 1);
                    renamed.insert(std::mem::replace(var, new), Operand::Var(new));
                }
            });
            match statement {
                Statement::Labelled(label, _) => *label = *labels.entry(*label).or_insert_with(|| self.new_label()),
                Statement::Jump(label) => *label = *labels.get(label).unwrap_or(label),
                _ => {}
            }
        });
        let mut rename =
            |operand: &mut Operand| *operand = *operand.var().and_then(|var| renamed.get(&var)).unwrap_or(operand);
        walk_mut(&mut body, &mut |statement| statement.operands_mut(&mut rename));
        let mut outputs = part.outputs.clone();
        outputs.iter_mut().for_each(rename);
        Part { inputs: Vec::new(), body, outputs }
    }

    /// Appends an [instance](Self::instance), and gives its outputs.
    pub(crate) fn inline(&mut self, part: &Part, inputs: &[Operand]) -> Vec<Operand> {
        let Part { body, outputs, .. } = self.instance(part, inputs);
        self.body.extend(body);
        outputs
    }
}
