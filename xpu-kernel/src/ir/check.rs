//! Verifies the [invariants](super) of a program, so that a mistake in the recorder or a pass is an error, and no kernel.

use super::*;

type Verdict = Result<(), String>;

/// With `is_lowered`, it checks a program for lanes, which orders its accesses with barriers. Otherwise it checks that the
/// work of one item has no access that could race.
pub(crate) fn check(program: &Program, is_lowered: bool) -> Verdict {
    let is_visible = vec![false; program.variables.len()];
    let mut checker = Checker { program, is_lowered, is_visible, defined: Vec::new(), labels: Vec::new(), closure: 0 };
    let inputs = [&[Program::ITEM], &program.coordinates[..]].concat();
    checker.scoped(if is_lowered { &[] } else { &inputs }, &program.body, &[])
}

struct Checker<'p> {
    program: &'p Program,
    is_lowered: bool,
    is_visible: Vec<bool>,
    /// The visible variables, in the order of their definitions.
    defined: Vec<Var>,
    /// The labels that a jump may go to.
    labels: Vec<Label>,
    closure: usize,
}

fn require(holds: bool, otherwise: &str) -> Verdict {
    if holds { Ok(()) } else { Err(otherwise.to_owned()) }
}

impl Checker<'_> {
    fn define(&mut self, var: Var) -> Verdict {
        self.defined.push(var);
        require(!std::mem::replace(&mut self.is_visible[var.0], true), "a fixed variable is set twice")
    }

    fn operand(&self, operand: Operand) -> Verdict {
        match operand {
            Operand::Var(var) => require(self.is_visible[var.0], "a value is used outside its block"),
            _ => Ok(()),
        }
    }

    fn scoped(&mut self, inputs: &[Var], block: &Block, outputs: &[Operand]) -> Verdict {
        let outer = self.defined.len();
        inputs.iter().try_for_each(|&var| self.define(var))?;
        block.iter().try_for_each(|statement| self.statement(statement))?;
        outputs.iter().try_for_each(|&output| self.operand(output))?;
        self.defined.drain(outer..).for_each(|var| self.is_visible[var.0] = false);
        Ok(())
    }

    fn statement(&mut self, statement: &Statement) -> Verdict {
        let program = self.program;
        let is_mutable = |var: Var| program.variable(var).is_mutable;
        match statement {
            Statement::Set(_, Expression::Copy(Operand::Var(source))) if is_mutable(*source) => {}
            Statement::Parallel(parallel) => self.parallel(parallel)?,
            _ => {
                let mut verdict = Ok(());
                statement.operands(&mut |operand| {
                    verdict = std::mem::replace(&mut verdict, Ok(())).and(self.operand(operand))
                });
                verdict?;
            }
        }
        require(self.has_right_types(statement), "an operand has the wrong type")?;
        if let Some((address, access)) = statement.access() {
            let memory = program.memory(address.memory().ok_or("a reference's memory is not known")?);
            require(!self.is_lowered || address.row.is_none(), "a tile has not been laid out")?;
            if !self.is_lowered {
                memory.permits(access, address, self.closure)?;
            }
        }
        match statement {
            Statement::Jump(label) => require(self.labels.contains(label), "a jump has no block to leave")?,
            Statement::Labelled(label, body) => {
                self.labels.push(*label);
                self.scoped(&[], body, &[])?;
                self.labels.pop();
            }
            Statement::Loop(repeated) => match repeated.rounds {
                Rounds::Counted { counter, .. } => self.scoped(&[counter], &repeated.body, &[])?,
                Rounds::Endless(_) => self.scoped(&[], &repeated.body, &[])?,
            },
            Statement::Check(..) | Statement::Attempt(..) | Statement::Parallel(_) if self.is_lowered => {
                return Err("a lowered program has a check or a closure".to_owned());
            }
            Statement::Barrier(_) | Statement::Exchange(..) => {
                require(self.is_lowered || matches!(program.form, Form::Lanes(_)), "an item has a barrier")?;
            }
            Statement::Parallel(_) => {}
            other => other.blocks().into_iter().try_for_each(|block| self.scoped(&[], block, &[]))?,
        }
        statement.results().iter().filter(|&&var| !is_mutable(var)).try_for_each(|&var| self.define(var))
    }

    fn parallel(&mut self, parallel: &Parallel) -> Verdict {
        require(self.program.form == Form::Groups && self.closure == 0, "a closure has no group of its own")?;
        parallel.settings().try_for_each(|operand| self.operand(operand))?;
        let labels = std::mem::take(&mut self.labels);
        self.closure = parallel.number;
        parallel.parts().try_for_each(|part| self.scoped(&part.inputs, &part.body, &part.outputs))?;
        (self.labels, self.closure) = (labels, 0);
        Ok(())
    }

    fn has_right_types(&self, statement: &Statement) -> bool {
        let of = |operand: &Operand| self.program.type_of(*operand);
        let (types, of_var) =
            (|operands: &[Operand]| Vec::from_iter(operands.iter().map(of)), |var: &Var| of(&Operand::Var(*var)));
        let is_offset = |operand: &Operand| of(operand) == Scalar::U64;
        let has_offsets = statement.access().is_none_or(|(address, _)| {
            of(&address.guard) == Scalar::Bool
                && is_offset(&address.start)
                && address.element.is_none_or(|element| is_offset(&element.index))
        });
        has_offsets
            && match statement {
                Statement::Set(var, Expression::Copy(source)) => of_var(var) == of(source),
                Statement::Set(var, Expression::Apply(operation, operands)) => {
                    operation.result(&types(operands)) == Some(of_var(var))
                }
                Statement::Load(vars, _) => vars.iter().all(|var| of_var(var) == of_var(&vars[0])),
                Statement::Store(_, values) => values.iter().all(|value| of(value) == of(&values[0])),
                Statement::Atomic(var, operation, _, operands) => {
                    operation.takes(of_var(var), operands.len())
                        && operands.iter().all(|value| of(value) == of_var(var))
                }
                Statement::If(condition, ..) | Statement::Check(condition, ..) => of(condition) == Scalar::Bool,
                Statement::Exchange(_, Exchange::Shuffle, operands) => types(operands) == [Scalar::U32; 2],
                Statement::Exchange(.., operands) => types(operands) == [Scalar::Bool],
                Statement::Loop(repeated) => match &repeated.rounds {
                    Rounds::Counted { counter, start, end, step } => {
                        of_var(counter).is_integer() && types(&[*start, *end, *step]) == [of_var(counter); 3]
                    }
                    Rounds::Endless(_) => true,
                },
                _ => true,
            }
    }
}
