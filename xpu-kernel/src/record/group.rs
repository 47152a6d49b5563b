//! The closures that a group's lanes share out.
//!
//! Only inside one does a value differ between lanes. It cannot get out, since its handle ends with the closure's
//! scope, and the closure can neither write to a variable outside nor jump there. So all lanes take the same path
//! through the rest of the kernel, and reach the same barriers.

use std::rc::Rc;

use xpu_core::Result;

use super::{
    Datum, Id, Place, Recorder, Slice, Type, flow::Kind, misuse, require, tiles::element_at, unsupported,
    values::tag_of,
};
use crate::ir::{
    self, Address, AtomicOperation, Form, Operand, Operation, Outcome, Parallel, Part, Reduction, Scalar, Site,
    Statement, Tiling, Var,
};

/// A closure that is being recorded.
pub(super) struct Closure {
    number: usize,
    len: Operand,
    tile: Option<Tiling>,
    /// Its index, or its row and its column, or an operator's operands.
    inputs: Vec<Var>,
    job: Job,
}

#[allow(clippy::large_enum_variant, reason = "only one closure is open at once")]
pub(super) enum Job {
    /// It gives nothing, and this is the value of the whole call.
    Repeat(Datum),
    /// Its result is stored in this slice, which may be all of this tile. The datum is the value of the whole call.
    Write(Slice, Option<Place>, Datum),
    /// The first closure of a reduction, with the type and the scalars of the identity.
    Values(Type, Vec<Operand>, Sink),
    /// The second, after that one.
    Operator(Type, Vec<Operand>, Sink, Part),
}

/// Where a reduction's totals go.
pub(super) enum Sink {
    Total,
    /// Each element of the slice gets the total up to it.
    Prefixes(Slice),
    /// The tile gets those along this axis.
    Along(usize, Place),
}

/// An array that its closure may add to, and do nothing else with.
struct Bins(Slice);

impl Recorder {
    pub(crate) fn group(&mut self) -> Result<Id> {
        require(!matches!(self.program.form, Form::Lanes(_)), "lanes have no group")?;
        self.program.form = Form::Groups;
        let group = self.allocate("group", Type::tuple([]))?;
        Ok(self.handle(Datum::Place(group).reference()))
    }

    fn closure(&self) -> Option<&Closure> {
        self.open.iter().find_map(|scope| if let Kind::Closure(closure) = &scope.kind { Some(closure) } else { None })
    }

    pub(super) fn closure_number(&self) -> usize {
        self.closure().map_or(0, |closure| closure.number)
    }

    /// Faults if a closure is about to load these bytes, and they lie in the slice that its lanes are writing. Rust's borrows
    /// rule that out, but allow the other half of a split row.
    pub(super) fn check_apart_from_target(&mut self, address: Address, size: usize) {
        let target = match self.closure().filter(|_| !address.is_own).map(|closure| &closure.job) {
            Some(Job::Write(target, ..) | Job::Operator(_, _, Sink::Prefixes(target), _)) => target,
            _ => return,
        };
        let (Slice { first, len }, program) = (target.clone(), &mut self.program);
        let mut is_apart = program.apply(Operation::Ne, [tag_of(&address), tag_of(&first.address)]);
        if is_apart == Operand::TRUE {
            return;
        }
        let end = program.element(first.address, len, first.ty.size(), None);
        for pair in [[address.plus(size), first.address], [end, address]] {
            let offsets = pair.map(|address| program.offset(address));
            let is_before = program.apply(Operation::Le, offsets);
            is_apart = program.apply(Operation::Or, [is_apart, is_before]);
        }
        self.check_with(
            is_apart,
            Site { origin: self.here(), text: "a closure reads the row that it writes", values: None },
            &[],
        );
    }

    /// Gives the closure's index.
    fn open_closure(&mut self, len: Operand, job: Job) -> Result<Operand> {
        require(self.program.form == Form::Groups, "only a kernel with a group has closures")?;
        require(self.closure().is_none(), "a closure uses its group")?;
        let index = self.program.new_var(Scalar::U64);
        self.open(Kind::Closure(Closure { number: self.serial + 1, len, tile: None, inputs: vec![index], job }))?;
        Ok(Operand::Var(index))
    }

    /// Gives the closure's row and column. A kernel with tiles has a group, whether or not it names it.
    pub(super) fn open_tile_closure(&mut self, tile: Tiling, job: Job) -> Result<Vec<Operand>> {
        if self.closure().is_some() {
            return Err(unsupported(
                "a closure makes or copies a tile; do that before it, and read the elements there",
            ));
        }
        require(!matches!(self.program.form, Form::Lanes(_)), "lanes have no group")?;
        self.program.form = Form::Groups;
        let (inputs, len) = (
            self.new_vars(&vec![Operand::u64(0); 2 + usize::from(tile.depth.is_some())]),
            Operand::u64(tile.shape[0] * tile.shape[1]),
        );
        self.open(Kind::Closure(Closure {
            number: self.serial + 1,
            len,
            tile: Some(tile),
            inputs: inputs.clone(),
            job,
        }))?;
        Ok(inputs.into_iter().map(Operand::Var).collect())
    }

    pub(crate) fn set_lanes(&mut self, count: Id) -> Result<()> {
        let count = self.position(count)?.bits().filter(|count| count.is_power_of_two() && *count <= 1024);
        self.program.lanes =
            Some(count.ok_or_else(|| unsupported("the number of lanes must be a constant power of two, up to 1,024"))?
                as usize);
        Ok(())
    }

    /// Opens the closure that `open` does, unless no run comes here.
    pub(crate) fn unless_unreachable<R: Default>(&mut self, open: impl FnOnce(&mut Self) -> Result<R>) -> Result<R> {
        if self.is_unreachable { self.open(Kind::Unreachable).map(|()| R::default()) } else { open(self) }
    }

    /// Lanes step through the indices, and must not wrap round at the end. No loop lives to see the difference.
    fn bounded(&mut self, len: Id) -> Result<Operand> {
        self.position(len)
            .map(|len| self.program.apply(Operation::Min, [len, Operand::Constant(Scalar::U64, i64::MAX as u64)]))
    }

    pub(crate) fn open_for_each(&mut self, len: Id) -> Result<Id> {
        let len = self.bounded(len)?;
        self.open_closure(len, Job::Repeat(Datum::unit())).map(|index| self.position_handle(index))
    }

    fn own_element(&mut self, slice: &Slice, index: Operand) -> Place {
        self.unchecked_element(slice, index).own()
    }

    fn open_write(&mut self, target: &Slice, outcome: Datum) -> Result<Operand> {
        require(
            target.first.ty.is_plain() && target.first.ty.size() > 0,
            "lanes can write only numbers and structs of them",
        )?;
        self.open_closure(target.len, Job::Write(target.clone(), None, outcome))
    }

    /// Gives the index and the old element.
    pub(crate) fn open_update(&mut self, row: Id) -> Result<(Id, Id)> {
        let row = self.slice(row)?;
        let index = self.open_write(&row, Datum::unit())?;
        let old = self.own_element(&row, index);
        let old = self.value_of(Datum::Place(old))?;
        Ok((self.position_handle(index), self.handle(old)))
    }

    pub(crate) fn open_array(&mut self, ty: Type) -> Result<Id> {
        let array = Datum::Place(Place { is_frozen: true, ..self.allocate("", ty)? });
        let elements = self.slice_of(array.clone())?;
        self.open_write(&elements, array).map(|index| self.position_handle(index))
    }

    /// Gives the index and the bins.
    pub(crate) fn open_tally(&mut self, len: Id, ty: Type) -> Result<(Id, Id)> {
        let (len, array) = (self.bounded(len)?, Datum::Place(Place { is_frozen: true, ..self.allocate("", ty)? }));
        let bins = self.slice_of(array.clone())?;
        self.open_write(&bins, Datum::unit())?;
        let zero = self.zeros(&bins.first.ty).map(|zero| self.handle(zero))?;
        self.close_closure(zero, false)?;
        let index = self.open_closure(len, Job::Repeat(array))?;
        Ok((self.position_handle(index), self.handle(Datum::Opaque(Rc::new(Bins(bins))).reference())))
    }

    pub(crate) fn add_to_bin(&mut self, bins: Id, index: Id, value: Id) -> Result<()> {
        let bins = self.datum(bins).and_then(|bins| self.through_references(bins)).map(|bins| self.handle(bins))?;
        let (bins, index) = (self.kept::<Bins>(bins)?, self.position(index)?);
        let bin = self.checked_element(&bins.0, index);
        self.atomic_at(
            AtomicOperation::Add,
            Place { address: Address { is_own: true, ..bin.address }, ..bin },
            &[value],
        )
        .map(drop)
    }

    /// The scalars of a value of this type, or zeros where no run comes.
    pub(super) fn scalars_of(&mut self, ty: &Type, value: Id) -> Result<Vec<Operand>> {
        if self.is_unreachable {
            return Ok(ty.scalars().into_iter().map(|(_, ty)| Operand::Constant(ty, 0)).collect());
        }
        let (value, mut scalars) = (self.value(value)?, Vec::new());
        require(self.type_of(&value)? == *ty && ty.is_plain(), "a value has the wrong type")?;
        self.flatten(value, &mut scalars).map(|()| scalars)
    }

    pub(crate) fn open_reduce(&mut self, len: Id, identity: Id) -> Result<Id> {
        let (len, ty) = (self.bounded(len)?, self.type_of(&self.datum(identity)?)?);
        let identity = self.scalars_of(&ty, identity)?;
        self.open_closure(len, Job::Values(ty, identity, Sink::Total)).map(|index| self.position_handle(index))
    }

    /// Opens the operator of a scan of the row, and gives its two operands.
    pub(crate) fn open_scan(&mut self, row: Id, identity: Id) -> Result<(Id, Id)> {
        let row = self.slice(row)?;
        let identity = self.scalars_of(&row.first.ty, identity)?;
        require(row.first.ty.size() > 0, "lanes can write only numbers and structs of them")?;
        let index =
            self.open_closure(row.len, Job::Values(row.first.ty.clone(), identity, Sink::Prefixes(row.clone())))?;
        let element = Datum::Place(self.own_element(&row, index));
        let element = self.handle(element);
        self.open_operator(element)
    }

    /// The part that stores one total of the closure of this number.
    fn storing(&mut self, number: usize, ty: &Type, sink: &Sink) -> Result<Part> {
        let place = vec![Operand::u64(0); if matches!(sink, Sink::Along(..)) { 2 } else { 1 }];
        let zeros = Vec::from_iter(ty.scalars().into_iter().map(|(_, ty)| Operand::Constant(ty, 0)));
        let (place, scalars) = (self.new_vars(&place), self.new_vars(&zeros));
        let (inputs, job) = ([&place[..], &scalars].concat(), Job::Repeat(Datum::unit()));
        self.open(Kind::Closure(Closure { number, len: Operand::u64(0), tile: None, inputs, job }))?;
        let (place, total) = (Vec::from_iter(place.into_iter().map(Operand::Var)), self.assemble_vars(ty, &scalars)?);
        let target = match sink {
            Sink::Prefixes(row) => self.own_element(row, place[0]),
            Sink::Along(_, tile) => element_at(tile, &place)?.own(),
            Sink::Total => return Err(misuse("a total has no place")),
        };
        self.value(total).and_then(|total| self.store(&target, total))?;
        self.pop_closure(Id::UNIT).map(|(_, part)| part)
    }

    /// Ends the innermost block, which must be a closure, with its result.
    fn pop_closure(&mut self, result: Id) -> Result<(Closure, Part)> {
        let Kind::Closure(closure) = &self.scope().kind else { return Err(misuse("a block was left open")) };
        let place = Vec::from_iter(closure.inputs.iter().copied().map(Operand::Var));
        let outputs = match &closure.job {
            Job::Values(ty, ..) | Job::Operator(ty, ..) => {
                let ty = ty.clone();
                self.scalars_of(&ty, result)?
            }
            Job::Write(target, tile, _) => {
                let (target, tile) = (target.clone(), tile.clone());
                if !self.is_unreachable {
                    let element =
                        tile.map_or_else(|| Ok(self.own_element(&target, place[0])), |tile| element_at(&tile, &place))?;
                    self.value(result).and_then(|value| self.store(&element.own(), value))?;
                }
                Vec::new()
            }
            Job::Repeat(_) => Vec::new(),
        };
        let (Kind::Closure(closure), body) = self.pop()? else { return Err(misuse("a block was left open")) };
        self.is_unreachable = false;
        let part = Part { inputs: closure.inputs.clone(), body, outputs };
        Ok((closure, part))
    }

    fn new_vars(&mut self, like: &[Operand]) -> Vec<Var> {
        like.iter().map(|&scalar| self.program.new_var(self.program.type_of(scalar))).collect()
    }

    fn assemble_vars(&mut self, ty: &Type, vars: &[Var]) -> Result<Id> {
        self.assemble(ty.clone(), vars.iter().copied().map(Operand::Var)).map(|value| self.handle(value))
    }

    /// Ends a reduction's first closure with its value, and gives the operator's two operands.
    pub(crate) fn open_operator(&mut self, value: Id) -> Result<(Id, Id)> {
        if matches!(self.scope().kind, Kind::Unreachable) {
            return Ok(Default::default());
        }
        let (Closure { job: Job::Values(ty, identity, sink), number, len, tile, .. }, first) =
            self.pop_closure(value)?
        else {
            return Err(misuse("an operator has no reduction"));
        };
        let (left, right) = (self.new_vars(&identity), self.new_vars(&identity));
        let (inputs, job) = ([&left[..], &right].concat(), Job::Operator(ty.clone(), identity, sink, first));
        self.open(Kind::Closure(Closure { number, len, tile, inputs, job }))?;
        Ok((self.assemble_vars(&ty, &left)?, self.assemble_vars(&ty, &right)?))
    }

    /// Ends a closure with its result, and gives the value of the group's method.
    pub(crate) fn close_closure(&mut self, result: Id, commutes: bool) -> Result<Id> {
        if matches!(self.scope().kind, Kind::Unreachable) {
            return self.close(result);
        }
        let (Closure { number, len, tile, job, .. }, part) = self.pop_closure(result)?;
        let (ty, identity, sink, closure) = match job {
            Job::Repeat(outcome) | Job::Write(.., outcome) => {
                self.program.push(Statement::Parallel(Box::new(Parallel {
                    number,
                    len,
                    tile,
                    closure: part,
                    reduction: None,
                })));
                return Ok(self.handle(outcome));
            }
            Job::Operator(ty, identity, sink, closure) => (ty, identity, sink, closure),
            Job::Values(..) => return Err(misuse("a reduction has no operator")),
        };
        // Each lane applies the operator to the last few values for itself, and all must get the same.
        require(!ir::any(&part.body, Statement::is_atomic), "the operator of `reduce` uses an atomic, or prints")?;
        let totals = self.new_vars(&identity);
        let outcome = match &sink {
            Sink::Total => Outcome::Total(totals.clone()),
            Sink::Prefixes(_) => Outcome::Prefixes(totals.clone(), self.storing(number, &ty, &sink)?),
            Sink::Along(axis, _) => Outcome::Along(*axis, self.storing(number, &ty, &sink)?),
        };
        let reduction = Some(Reduction { identity, operator: part, commutes, outcome });
        self.program.push(Statement::Parallel(Box::new(Parallel { number, len, tile, closure, reduction })));
        if let Sink::Along(_, tile) = sink {
            Ok(self.handle(Datum::Place(tile)))
        } else {
            self.assemble_vars(&ty, &totals)
        }
    }
}
