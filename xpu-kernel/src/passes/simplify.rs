//! One walk through the program that uses what is known at each point.
//!
//! It follows constants and copies, also through mutable variables, computes nothing twice, and drops the branches and
//! checks whose outcome it knows. That is what makes an `Option` or an iterator cost nothing.

use std::collections::{BTreeMap, HashMap};

use crate::ir::{self, *};

/// What some mutable variables hold. `None` where no run comes.
type Values = Option<BTreeMap<Var, Operand>>;

/// Something whose value is the same wherever it is computed.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Pure {
    Expression(Expression),
    /// From memory that does not change: one of the scalars of a load of so many.
    Load(Scalar, Address, [usize; 2]),
}

/// What must be forgotten at the end of a block.
enum Learned {
    Variable(Var),
    Replacement(Var),
    Pure(Pure),
}

#[derive(Clone, Default)]
struct Facts {
    is_visible: bool,
    replacement: Option<Operand>,
    definition: Option<(Operation, Operands)>,
    /// For an index of a closure or a loop with a constant end, the greatest that it can be.
    ceiling: Option<u64>,
    /// For a mutable variable, the reads that the walk has not come to.
    reads_left: usize,
}

pub(super) struct Simplifier<'p> {
    pub(super) program: &'p mut Program,
    facts: Vec<Facts>,
    known: HashMap<Pure, Operand>,
    learned: Vec<Learned>,
    values: Values,
    /// What holds for all jumps so far to each open label.
    arrivals: HashMap<Label, Values>,
}

pub(super) fn run(program: &mut Program) {
    let (body, mut facts) = (std::mem::take(&mut program.body), vec![Facts::default(); program.variables.len()]);
    ir::walk(&body, &mut |statement| {
        if let Statement::Set(_, Expression::Copy(Operand::Var(source))) = statement {
            facts[source.0].reads_left += 1;
        }
    });
    program.coordinates.iter().chain([&Program::ITEM]).for_each(|input| facts[input.0].is_visible = true);
    let (known, arrivals, values) = (HashMap::new(), HashMap::new(), Some(BTreeMap::new()));
    Simplifier { program, facts, known, learned: Vec::new(), values, arrivals }.statements(body);
}

fn join(first: Values, second: Values) -> Values {
    match (first, second) {
        (Some(mut first), Some(second)) => {
            first.retain(|var, value| second.get(var) == Some(value));
            Some(first)
        }
        (first, second) => first.or(second),
    }
}

/// Removes the jumps to the label that end the block anyway.
fn drop_last_jumps(block: &mut Block, label: Label) {
    match block.last_mut() {
        Some(Statement::Jump(to)) if *to == label => drop(block.pop()),
        Some(last @ (Statement::If(..) | Statement::Labelled(..))) => {
            last.blocks_mut().into_iter().for_each(|block| drop_last_jumps(block, label));
        }
        _ => {}
    }
}

impl Simplifier<'_> {
    fn facts(&mut self, var: Var) -> &mut Facts {
        if var.0 >= self.facts.len() {
            self.facts.resize(self.program.variables.len(), Facts::default());
        }
        &mut self.facts[var.0]
    }

    pub(super) fn definition(&self, operand: Operand) -> Option<(Operation, Operands)> {
        self.facts.get(operand.var()?.0)?.definition.clone()
    }

    pub(super) fn ceiling(&self, operand: Operand) -> Option<u64> {
        self.facts.get(operand.var()?.0)?.ceiling
    }

    /// Notes that an index stays below a limit for as long as it lives.
    fn bound(&mut self, index: Var, limit: Operand) {
        self.assume_less(Operand::Var(index), limit);
        if !self.program.type_of(limit).is_signed() {
            self.facts(index).ceiling = limit.bits().and_then(|limit| limit.checked_sub(1));
        }
    }

    /// The simplest operand that is known to have this one's value here.
    pub(super) fn resolve(&self, mut operand: Operand) -> Operand {
        while let Some(facts) = operand.var().and_then(|var| self.facts.get(var.0)) {
            operand = match (facts.replacement, &facts.definition) {
                (Some(replacement), _) => replacement,
                (None, Some((Operation::Select, operands))) => match self.resolve(operands[0]).bits() {
                    Some(holds) => operands[if holds != 0 { 1 } else { 2 }],
                    None => break,
                },
                _ => break,
            };
        }
        operand
    }

    fn define(&mut self, var: Var) {
        self.facts(var).is_visible = true;
        self.learned.push(Learned::Variable(var));
    }

    fn replace(&mut self, var: Var, value: Operand) {
        self.facts(var).replacement = Some(value);
        self.learned.push(Learned::Replacement(var));
        if let Operand::Var(kept) = value
            && self.program.variable(kept).name.is_empty()
        {
            self.program.variables[kept.0].name = self.program.variable(var).name;
        }
    }

    fn learn(&mut self, pure: Pure, value: Operand) {
        if !self.known.contains_key(&pure) {
            self.learned.push(Learned::Pure(pure.clone()));
            self.known.insert(pure, value);
        }
    }

    /// Gives the value if it is known, and otherwise appends the statement that `compute` makes for a new variable.
    fn once(&mut self, pure: Pure, ty: Scalar, compute: impl FnOnce(Var) -> Statement) -> Operand {
        if let Some(&value) = self.known.get(&pure) {
            return self.resolve(value);
        }
        let var = self.program.new_var(ty);
        self.define(var);
        if let Pure::Expression(Expression::Apply(operation, operands)) = &pure {
            self.facts(var).definition = Some((*operation, operands.clone()));
        }
        self.program.push(compute(var));
        self.learn(pure, Operand::Var(var));
        Operand::Var(var)
    }

    /// The simplest operand for an operation, whose statements are appended if it needs any.
    pub(super) fn apply(&mut self, operation: Operation, operands: &[Operand]) -> Operand {
        let mut operands: Operands = operands.iter().map(|&operand| self.resolve(operand)).collect();
        if operation.commutes() && operands[0].bits().is_some() {
            operands.swap(0, 1);
        }
        let types: smallvec::SmallVec<[_; 3]> = operands.iter().map(|&operand| self.program.type_of(operand)).collect();
        let result = operation.result(&types).unwrap_or(types[0]);
        if let Some(simpler) =
            fold(operation, [types[0], result], &operands).or_else(|| self.by_algebra(operation, &operands))
        {
            return simpler;
        }
        let expression = Expression::Apply(operation, operands);
        self.once(Pure::Expression(expression.clone()), result, |var| Statement::Set(var, expression))
    }

    /// Notes, for the rest of the block, whether a condition holds.
    fn assume(&mut self, condition: Operand, holds: bool) {
        let Operand::Var(var) = self.resolve(condition) else { return };
        self.replace(var, Operand::Constant(Scalar::Bool, holds.into()));
        let Some((operation, operands)) = self.facts(var).definition.clone() else { return };
        match (operation, holds) {
            (Operation::Not, _) => self.assume(operands[0], !holds),
            (Operation::And, true) | (Operation::Or, false) => {
                operands.iter().for_each(|&part| self.assume(part, holds))
            }
            _ if self.program.type_of(operands[0]).is_float() => {}
            (Operation::Lt, true) => self.assume_less(operands[0], operands[1]),
            (Operation::Le, false) => self.assume_less(operands[1], operands[0]),
            _ => {}
        }
    }

    fn assume_less(&mut self, small: Operand, large: Operand) {
        for (operation, operands, value) in [
            (Operation::Lt, [small, large], Operand::TRUE),
            (Operation::Le, [small, large], Operand::TRUE),
            (Operation::Le, [large, small], Operand::FALSE),
        ] {
            self.learn(Pure::Expression(Expression::Apply(operation, operands[..].into())), value);
        }
        if let Some((Operation::Min, parts)) = self.definition(large) {
            let is_new = |simplifier: &Self, part| {
                !simplifier
                    .known
                    .contains_key(&Pure::Expression(Expression::Apply(Operation::Lt, [small, part][..].into())))
            };
            for part in parts {
                if is_new(self, part) {
                    self.assume_less(small, part);
                }
            }
        }
    }

    /// Simplifies a block of its own. `begin` says what holds in it, and `end` sees its variables for the last time.
    fn block(&mut self, block: Block, begin: impl FnOnce(&mut Self), end: impl FnOnce(&mut Self)) -> Block {
        let (outer, learned) = (std::mem::take(&mut self.program.body), self.learned.len());
        begin(self);
        self.statements(block);
        end(self);
        for forgotten in self.learned.split_off(learned) {
            match forgotten {
                Learned::Variable(var) => self.facts[var.0].is_visible = false,
                Learned::Replacement(var) => self.facts[var.0].replacement = None,
                Learned::Pure(pure) => drop(self.known.remove(&pure)),
            }
        }
        self.forget_invisible();
        std::mem::replace(&mut self.program.body, outer)
    }

    fn forget_invisible(&mut self) {
        let facts = &self.facts;
        let is_of_use = |var: &Var, value: &mut Operand| {
            facts[var.0].reads_left > 0 && value.var().is_none_or(|value| facts[value.0].is_visible)
        };
        self.values.iter_mut().for_each(|values| values.retain(is_of_use));
    }

    /// Forgets the values of the variables that the block sets.
    fn forget_set_in(&mut self, block: &Block) {
        if let Some(values) = self.values.as_mut().filter(|values| !values.is_empty()) {
            ir::walk(block, &mut |statement| statement.results().iter().for_each(|var| _ = values.remove(var)));
        }
    }

    fn statements(&mut self, block: Block) {
        for statement in block {
            if self.values.is_none() {
                break;
            }
            self.statement(statement);
        }
    }

    fn get(&mut self, var: Var) -> Operand {
        if let Some(&value) = self.values.as_ref().and_then(|values| values.get(&var)) {
            return self.resolve(value);
        }
        let value = self.program.get(var);
        value.var().into_iter().for_each(|read| self.define(read));
        self.values.iter_mut().for_each(|values| _ = values.insert(var, value));
        value
    }

    fn set(&mut self, var: Var, value: Operand) {
        if self.values.as_mut().and_then(|values| values.insert(var, value)) != Some(value) {
            self.program.set(var, value);
        }
    }

    fn statement(&mut self, mut statement: Statement) {
        if !matches!(statement, Statement::Parallel(_)) {
            statement.operands_mut(&mut |operand| *operand = self.resolve(*operand));
        }
        statement.address_mut().into_iter().for_each(|address| self.simplify_address(address));
        match statement {
            Statement::Set(var, expression) => self.assignment(var, expression),
            Statement::Load(vars, address)
                if vars.len() == 1 && self.program.space(&address).is_some_and(Space::is_read_only) =>
            {
                let value = self.unchanging(self.program.variable(vars[0]).ty, address);
                self.replace(vars[0], value);
            }
            Statement::Load(vars, address) if self.program.space(&address).is_some_and(Space::is_read_only) => {
                let (ty, place) = (self.program.variable(vars[0]).ty, Address { origin: None, ..address });
                let keys = Vec::from_iter((0..vars.len()).map(|number| Pure::Load(ty, place, [number, vars.len()])));
                let is_known = self.known.contains_key(&keys[0]);
                for (&var, key) in vars.iter().zip(keys) {
                    match self.known.get(&key) {
                        Some(&value) => self.replace(var, value),
                        None => {
                            self.define(var);
                            self.learn(key, Operand::Var(var));
                        }
                    }
                }
                self.program.body.extend((!is_known).then_some(Statement::Load(vars, address)));
            }
            Statement::Check(Operand::TRUE, ..) => {}
            Statement::Check(holds, ..) => {
                self.program.push(statement);
                self.assume(holds, true);
                self.values = self.values.take().filter(|_| holds != Operand::FALSE);
            }
            Statement::If(condition, then, otherwise) => self.branch(condition, then, otherwise),
            Statement::Labelled(label, body) => self.labelled(label, body),
            Statement::Jump(label) => {
                let earlier = self.arrivals.remove(&label).flatten();
                self.arrivals.insert(label, join(earlier, self.values.take()));
                self.program.push(statement);
            }
            Statement::Loop(repeated) => self.repeat(repeated),
            Statement::Parallel(parallel) => self.parallel(parallel),
            Statement::Attempt(body, _) if !ir::any(&body, Statement::may_not_end) => self.statements(body),
            Statement::Attempt(body, handler) => {
                let before = self.values.clone();
                let body = self.block(body, |_| {}, |_| {});
                let after = std::mem::replace(&mut self.values, before);
                self.forget_set_in(&body);
                let handler = self.block(handler, |_| {}, |_| {});
                self.values = join(after, self.values.take());
                self.program.push(Statement::Attempt(body, handler));
            }
            Statement::Matrix(mut matrix) => {
                matrix.addresses_mut().into_iter().for_each(|address| self.simplify_address(address));
                let old = Vec::from_iter(matrix.results().iter().map(|var| self.values.as_mut()?.remove(var)?.bits()));
                if let Matrix::GroupProduct { adds, .. } = &mut *matrix {
                    *adds &= old.iter().any(|bits| *bits != Some(0));
                }
                matrix.results().iter().for_each(|&var| self.define(var));
                self.program.push(Statement::Matrix(matrix));
            }
            other => {
                other.results().iter().for_each(|&var| self.define(var));
                self.program.push(other);
            }
        }
    }

    fn assignment(&mut self, var: Var, expression: Expression) {
        let Variable { ty, is_mutable, origin, .. } = *self.program.variable(var);
        self.program.here = origin;
        let value = match expression {
            Expression::Copy(Operand::Var(source)) if self.program.variable(source).is_mutable => {
                let reads = &mut self.facts(source).reads_left;
                *reads = reads.saturating_sub(1);
                self.get(source)
            }
            Expression::Copy(value) => value,
            Expression::Apply(operation, operands) => self.apply(operation, &operands),
            Expression::Builtin(_) => {
                self.once(Pure::Expression(expression.clone()), ty, |var| Statement::Set(var, expression))
            }
        };
        self.program.here = None;
        if is_mutable { self.set(var, value) } else { self.replace(var, value) }
    }

    /// The value in memory that does not change.
    fn unchanging(&mut self, ty: Scalar, address: Address) -> Operand {
        if let (Some(Space::Constant(bytes)), Some(offset)) = (self.program.space(&address), address.known_offset()) {
            // A constant index past the end follows a check that fails.
            let bytes = bytes.get(offset as usize..).filter(|rest| rest.len() >= ty.size());
            return Operand::Constant(ty, bytes.map_or(0, |bytes| ty.read(bytes)));
        }
        let pure = Pure::Load(ty, Address { origin: None, ..address }, [0, 1]);
        self.once(pure, ty, |var| Statement::Load([var][..].into(), address))
    }

    /// Whether an arm may run whatever its condition, with its assignments made conditional.
    fn is_cheap(&self, arm: &Block) -> bool {
        let cost = |statement: &Statement| match statement {
            Statement::Set(_, Expression::Copy(_)) => 1,
            Statement::Set(
                _,
                Expression::Apply(Operation::Div | Operation::Rem | Operation::Sqrt | Operation::Math(_), _),
            ) => 99,
            Statement::Set(..) => 3,
            _ => 99,
        };
        arm.iter().map(cost).sum::<usize>() <= 12
    }

    fn branch(&mut self, condition: Operand, then: Block, otherwise: Block) {
        if let Some(holds) = condition.bits() {
            return self.statements(if holds != 0 { then } else { otherwise });
        }
        if self.is_cheap(&then) && self.is_cheap(&otherwise) {
            return self.without_branch(condition, [then, otherwise]);
        }
        let before = self.values.clone();
        let then = self.block(then, |own| own.assume(condition, true), |_| {});
        let after_then = std::mem::replace(&mut self.values, before);
        let otherwise = self.block(otherwise, |own| own.assume(condition, false), |_| {});
        self.program.push(Statement::If(condition, then, otherwise));
        if after_then.is_some() != self.values.is_some() {
            self.assume(condition, after_then.is_some());
        }
        self.values = join(after_then, self.values.take());
    }

    fn without_branch(&mut self, condition: Operand, arms: [Block; 2]) {
        for (arm, is_then) in arms.into_iter().zip([true, false]) {
            for statement in arm {
                let Statement::Set(var, expression) = statement else { continue };
                if !self.program.variable(var).is_mutable {
                    self.statement(Statement::Set(var, expression));
                    continue;
                }
                let new = self.program.new_var(self.program.variable(var).ty);
                self.statement(Statement::Set(new, expression));
                let (new, old) = (Operand::Var(new), self.get(var));
                let value =
                    self.apply(Operation::Select, &if is_then { [condition, new, old] } else { [condition, old, new] });
                self.set(var, value);
            }
        }
    }

    fn labelled(&mut self, label: Label, mut body: Block) {
        let jumps = |statement: &Statement| matches!(statement, Statement::Jump(to) if *to == label);
        drop_last_jumps(&mut body, label);
        // What comes before the first jump is no part of the block, and what it shows then holds afterwards too.
        let rest =
            body.split_off(body.iter().position(|one| ir::any(std::slice::from_ref(one), jumps)).unwrap_or(body.len()));
        self.statements(body);
        if rest.is_empty() || self.values.is_none() {
            return;
        }
        let body = self.block(rest, |_| {}, |_| {});
        self.values = join(self.arrivals.remove(&label).flatten(), self.values.take());
        self.forget_invisible();
        self.program.push(Statement::Labelled(label, body));
    }

    fn repeat(&mut self, mut repeated: Box<Loop>) {
        if repeated.known_rounds() == Some(0) {
            return;
        }
        self.forget_set_in(&repeated.body);
        let (before, rounds) = (self.values.clone(), repeated.rounds);
        let begin = |own: &mut Self| {
            if let Rounds::Counted { counter, end, .. } = rounds {
                own.define(counter);
                own.bound(counter, end);
            }
        };
        repeated.body = self.block(std::mem::take(&mut repeated.body), begin, |_| {});
        self.values = before.filter(|_| matches!(rounds, Rounds::Counted { .. }));
        self.program.push(Statement::Loop(repeated));
    }

    fn parallel(&mut self, mut parallel: Box<Parallel>) {
        parallel.settings_mut().for_each(|value| *value = self.resolve(*value));
        let limits = parallel
            .tile
            .map_or(vec![parallel.len], |tile| tile.shape.into_iter().chain(tile.depth).map(Operand::u64).collect());
        let places = Vec::from_iter(parallel.closure.inputs.iter().copied().zip(limits));
        for Part { inputs, body, outputs } in parallel.parts_mut() {
            self.forget_set_in(body);
            let before = self.values.clone();
            let begin = |own: &mut Self| {
                inputs.iter().for_each(|&input| own.define(input));
                places.iter().for_each(|&(index, limit)| own.bound(index, limit));
            };
            let end = |own: &mut Self| {
                let is_reached = own.values.is_some();
                for output in outputs {
                    *output = if is_reached {
                        own.resolve(*output)
                    } else {
                        Operand::Constant(own.program.type_of(*output), 0)
                    };
                }
            };
            *body = self.block(std::mem::take(body), begin, end);
            self.values = before;
        }
        let statement = Statement::Parallel(parallel);
        statement.results().iter().for_each(|&total| self.define(total));
        self.program.push(statement);
    }
}
