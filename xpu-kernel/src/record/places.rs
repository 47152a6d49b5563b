//! Parameters, variables, and their parts: everything that decides which bytes a kernel touches.

use xpu_core::Result;

use super::{Entry, Id, MAX_PRIVATE_BYTES, Recorder, Scope, Slice, flow::Kind, misuse, require};
use crate::ir::{
    Expression, Kernel, Parameter, Place, Role, Rounds, Scalar, Site, Statement, Step, Storage, Type, VarId,
};

impl Recorder {
    /// Adds the kernel's next parameter.
    pub(crate) fn parameter(&mut self, name: &'static str, role: Role, ty: Type) -> Result<Id> {
        let is_plain = !ty.any(&|ty| *ty == Type::BOOL);
        require(is_plain || (role == Role::Value && ty == Type::BOOL), "memory cannot hold a `bool`")?;
        let storage = if role == Role::Value { Storage::Argument } else { Storage::Memory(role) };
        let var = self.new_var(name, ty.clone(), storage)?;
        let extent_count =
            if role.is_row() { 2 } else { usize::from(matches!(role, Role::Table | Role::Atomics | Role::Scattered)) };
        let extents = (0..extent_count).map(|_| self.new_var(name, Type::USIZE, Storage::Argument));
        let extents = extents.collect::<Result<Vec<_>>>()?;
        let slice = |base, start, len| Slice { base, element: ty.clone(), start, len };
        let entry = match extents[..] {
            [len] => Entry::Slice(slice(self.whole(var), None, len)),
            [width, stride] => {
                let start = self.apply_to("mul", &[Kernel::INDEX, stride])?;
                Entry::Slice(slice(self.whole(var), Some(start), width))
            }
            _ if role == Role::Value => Entry::Place(self.whole(var)),
            _ => Entry::Place(slice(self.whole(var), None, Kernel::COUNT).at(Kernel::INDEX)),
        };
        self.kernel.parameters.push(Parameter { role, var, extents });
        Ok(self.handle(entry))
    }

    pub(crate) fn item_index(&mut self) -> Id {
        self.handle_of(Kernel::INDEX)
    }

    pub(crate) fn constant(&mut self, ty: Type, scalars: Vec<u64>) -> Result<Id> {
        if ty == Type::Unit {
            return Ok(Id::default());
        }
        require(scalars.len() == ty.scalar_count(), "a constant does not fit its type")?;
        let var = match ty.scalar() {
            Some(scalar) => self.literal(scalar, scalars[0])?,
            None => self.intern(ty, scalars)?,
        };
        Ok(self.handle_of(var))
    }

    pub(super) fn literal(&mut self, ty: Scalar, bits: u64) -> Result<VarId> {
        self.intern(Type::Scalar(ty), vec![ty.truncate(bits)])
    }

    fn intern(&mut self, ty: Type, scalars: Vec<u64>) -> Result<VarId> {
        let storage = Storage::Constant(scalars);
        match self.kernel.vars.iter().position(|var| var.storage == storage && var.ty == ty) {
            Some(known) => Ok(VarId(known)),
            None => self.new_var("", ty, storage),
        }
    }

    /// The bits of a scalar that is a constant.
    pub(super) fn known(&self, var: VarId) -> Option<u64> {
        if let Storage::Constant(scalars) = &self.kernel.var(var).storage { scalars.first().copied() } else { None }
    }

    pub(crate) fn never(&mut self, ty: Type) -> Id {
        if ty == Type::Unit { Id::default() } else { self.handle(Entry::Never(ty)) }
    }

    /// A variable that starts as zeros.
    pub(crate) fn declare(&mut self, name: &'static str, ty: Type) -> Result<Id> {
        if ty == Type::Unit {
            return Ok(Id::default());
        }
        let var = self.new_var(name, ty, Storage::Mutable)?;
        self.push(Statement::Let(var, Expression::Zero));
        Ok(self.handle_of(var))
    }

    /// Gives a temporary the name that the user gave it.
    pub(crate) fn name(&mut self, id: Id, name: &'static str) -> Result<Id> {
        if let Entry::Place(Place { root, steps, .. }) = self.entry(id)?
            && let var = &mut self.kernel.vars[root.0]
            && steps.is_empty()
            && var.name.is_empty()
        {
            var.name = name;
        }
        Ok(id)
    }

    /// A variable that starts as this value.
    pub(crate) fn variable(&mut self, id: Id, name: &'static str) -> Result<Id> {
        if matches!(self.entry(id)?, Entry::Unit) {
            return Ok(id);
        }
        let place = self.place(id)?;
        let is_latest = matches!(self.scope().body.last(), Some(Statement::Let(var, _)) if *var == place.root);
        let (var, has_no_parts) = (&mut self.kernel.vars[place.root.0], id.0 + 1 == self.entries.len());
        // An array that was just made needs no copy, unless it has a name, or a later handle may be of a part of it. A
        // scalar does, since it may already be an index.
        if is_latest && has_no_parts && place.steps.is_empty() && var.name.is_empty() && var.ty.scalar().is_none() {
            (var.name, var.storage) = (name, Storage::Mutable);
            return Ok(id);
        }
        let var = self.load(place)?;
        (self.kernel.vars[var.0].name, self.kernel.vars[var.0].storage) = (name, Storage::Mutable);
        Ok(self.handle_of(var))
    }

    /// The present value of a place, which later stores do not change.
    pub(crate) fn read(&mut self, id: Id) -> Result<Id> {
        let Entry::Place(place) = self.entry(id)? else { return Ok(id) };
        let can_change = match self.kernel.var(place.root).storage {
            Storage::Mutable => true,
            Storage::Memory(role) => role.is_written(),
            _ => false,
        };
        // A device needs no copy of what cannot change. The host form makes one, so a huge one must meet the limit.
        if !can_change && place.ty.scalar().is_none() && place.ty.size() <= MAX_PRIVATE_BYTES {
            return Ok(id);
        }
        self.operand(id).map(|var| self.handle_of(var))
    }

    pub(super) fn place(&mut self, id: Id) -> Result<Place> {
        match self.entry(id)? {
            Entry::Place(place) => Ok(place),
            Entry::Never(ty) => self.compute(ty, Expression::Zero).map(|var| self.whole(var)),
            _ => Err(misuse("a slice or `()` is used as a value")),
        }
    }

    /// A variable that holds the value, and never changes.
    pub(super) fn operand(&mut self, id: Id) -> Result<VarId> {
        let place = self.place(id)?;
        match self.kernel.var(place.root).storage {
            Storage::Fixed | Storage::Constant(_) | Storage::Argument if place.steps.is_empty() => Ok(place.root),
            _ => self.load(place),
        }
    }

    pub(super) fn operand_of(&mut self, ty: &Type, id: Id) -> Result<VarId> {
        let var = self.operand(id)?;
        require(self.kernel.var(var).ty == *ty, "a value has the wrong type").map(|()| var)
    }

    fn load(&mut self, place: Place) -> Result<VarId> {
        require(self.kernel.var(place.root).storage != Storage::Memory(Role::Atomics), "an atomic is read plainly")?;
        let is_target = |kind: &Kind| matches!(kind, Kind::Closure(closure) if closure.target() == Some(place.root));
        require(!self.open.iter().any(|scope| is_target(&scope.kind)), "a closure reads the row that it writes")?;
        self.touch(&place);
        self.compute(place.ty.clone(), Expression::Load(place))
    }

    /// Notes that a statement loads or stores the place.
    pub(super) fn touch(&mut self, place: &Place) {
        let is_repeated = self.open.iter().any(|scope| matches!(scope.kind, Kind::Loop { .. }));
        self.kernel.vars[place.root.0].touches += 1 + usize::from(is_repeated);
        self.uses_parts_of(place);
    }

    pub(super) fn uses_parts_of(&mut self, place: &Place) {
        self.used(place.root);
        for step in &place.steps {
            if let Step::Index { start, index, len } = *step {
                start.into_iter().chain([index, len]).for_each(|var| _ = self.used(var));
            }
        }
    }

    pub(crate) fn assign(&mut self, target: Id, value: Id) -> Result<()> {
        if matches!((self.entry(target)?, self.entry(value)?), (Entry::Unit, Entry::Unit) | (_, Entry::Never(_))) {
            return Ok(());
        }
        let place = self.place(target)?;
        let value = self.operand_of(&place.ty, value)?;
        self.check_writable(place.root)?;
        self.touch(&place);
        self.used(value);
        self.push(Statement::Store(place, value));
        Ok(())
    }

    pub(super) fn check_writable(&self, root: VarId) -> Result<()> {
        let storage = &self.kernel.var(root).storage;
        let is_own =
            matches!(storage, Storage::Mutable | Storage::Memory(Role::ItemMut | Role::RowMut | Role::Scattered));
        require(is_own, "a write goes to something other than a variable, or the item's own element or row")?;
        let is_private = |first_var| *storage == Storage::Mutable && root >= first_var;
        let is_allowed = |scope: &Scope| is_private(scope.first_var) || *storage == Storage::Memory(Role::Scattered);
        require(self.closure().is_none_or(is_allowed), "a closure writes to what it captured")
    }

    pub(crate) fn field(&mut self, id: Id, name: &str) -> Result<Id> {
        let mut place = self.place(id)?;
        let Type::Struct(shape) = place.ty else { return Err(misuse("only a struct has fields")) };
        let number = shape.fields.iter().position(|(field, _)| *field == name);
        let number = number.ok_or_else(|| misuse("a struct has no such field"))?;
        place.steps.push(Step::Field(number));
        Ok(self.handle(Entry::Place(Place { ty: shape.fields[number].1.clone(), ..place })))
    }

    pub(super) fn slice(&mut self, id: Id) -> Result<Slice> {
        if let Entry::Slice(slice) = self.entry(id)? {
            return Ok(slice);
        }
        let base = self.place(id)?;
        self.elements_of(base)
    }

    pub(super) fn elements_of(&mut self, base: Place) -> Result<Slice> {
        let Type::Array(element, len) = base.ty.clone() else { return Err(misuse("only an array has elements")) };
        Ok(Slice { base, element: (*element).clone(), start: None, len: self.literal(Scalar::USIZE, len as u64)? })
    }

    pub(crate) fn len(&mut self, id: Id) -> Result<Id> {
        self.slice(id).map(|slice| self.handle_of(slice.len))
    }

    pub(crate) fn element(&mut self, id: Id, index: Id, site: Site) -> Result<Id> {
        let slice = self.slice(id)?;
        self.checked_element(&slice, index, site).map(|place| self.handle(Entry::Place(place)))
    }

    pub(super) fn checked_element(&mut self, slice: &Slice, index: Id, site: Site) -> Result<Place> {
        let index = self.operand_of(&Type::USIZE, index)?;
        let is_counted_to_len = self.open.iter().any(|scope| match &scope.kind {
            Kind::Loop { rounds: Rounds::Counted { counter, end, .. }, .. } => (*counter, *end) == (index, slice.len),
            Kind::Closure(closure) => closure.counts(index, slice.len),
            _ => false,
        });
        if !is_counted_to_len && self.known(index).zip(self.known(slice.len)).is_none_or(|(index, len)| index >= len) {
            let check =
                Statement::CheckIndex { index: self.used(index), len: self.used(slice.len), site: self.site(site) };
            self.push(check);
        }
        Ok(slice.at(index))
    }

    /// The elements from `start` to `end`, or to the last if there is no `end`.
    pub(crate) fn range(&mut self, id: Id, start: Id, end: Option<Id>, inclusive: bool, site: Site) -> Result<Id> {
        let (slice, first) = (self.slice(id)?, self.operand_of(&Type::USIZE, start)?);
        let mut end = end.map_or(Ok(slice.len), |end| self.operand_of(&Type::USIZE, end))?;
        self.check_that(if inclusive { "lt" } else { "le" }, end, slice.len, site)?;
        if inclusive {
            let one = self.literal(Scalar::USIZE, 1)?;
            end = self.apply_to("add", &[end, one])?;
        }
        self.check_that("le", first, end, site)?;
        let len = self.apply_to("sub", &[end, first])?;
        let start = slice.start.map_or(Ok(first), |start| self.apply_to("add", &[start, first]))?;
        Ok(self.handle(Entry::Slice(Slice { start: Some(start), len, ..slice })))
    }

    /// A struct, tuple or array of these parts. An array's have no names.
    pub(crate) fn aggregate(&mut self, ty: Type, parts: &[(&str, Id)], rest: Option<Id>) -> Result<Id> {
        let mut vars = Vec::new();
        match &ty {
            Type::Array(element, len) if *len == parts.len() => {
                for (_, part) in parts {
                    vars.push(self.operand_of(element, *part)?);
                }
            }
            Type::Struct(shape) => {
                for (name, ty) in &shape.fields {
                    let part = match parts.iter().find(|(given, _)| given == name) {
                        Some((_, part)) => *part,
                        None => self.field(rest.unwrap_or_default(), name)?,
                    };
                    vars.push(self.operand_of(ty, part)?);
                }
            }
            _ => return Err(misuse("the parts do not fit their type")),
        }
        vars.iter().for_each(|var| _ = self.used(*var));
        self.compute(ty, Expression::Aggregate(vars)).map(|var| self.handle_of(var))
    }

    pub(crate) fn repeat(&mut self, element: Id, len: usize) -> Result<Id> {
        let element = self.operand(element).map(|var| self.used(var))?;
        let ty = Type::Array(self.kernel.var(element).ty.clone().into(), len);
        self.compute(ty, Expression::Repeat(element)).map(|var| self.handle_of(var))
    }
}

impl Slice {
    /// The caller has made sure that `index` is below the length.
    pub(super) fn at(&self, index: VarId) -> Place {
        let mut steps = self.base.steps.clone();
        steps.push(Step::Index { start: self.start, index, len: self.len });
        Place { root: self.base.root, steps, ty: self.element.clone() }
    }
}
