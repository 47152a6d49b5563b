//! Kernels that are written for each lane, with barriers and shuffles of their own, and cells, whose indices are not checked.
//!
//! Nothing here prevents a race, so only `unsafe` code can declare either. Its operators may be anyone's. So each step takes a
//! handle of the lanes or of the cells, which nobody else can have.

use xpu_core::Result;

use super::{Datum, Id, Place, Recorder, Slice, SubGroup, Type, flow::Kind, misuse, require, storable, unsupported};
use crate::ir::*;

/// What a kernel for lanes knows when it is recorded.
#[derive(Clone, Copy, Default)]
pub(crate) struct Layout {
    pub(crate) count: usize,
    pub(crate) width: usize,
    pub(crate) can_wait: bool,
}

impl Recorder {
    /// Makes each item a work-group of so many lanes. Their handle is that of the first parameter, which holds their carries.
    pub(crate) fn begin_lanes(&mut self, count: usize) -> Result<Id> {
        if !count.is_power_of_two() || count > 1024 {
            return Err(unsupported(format!("it is given {count} lanes, which must be a power of two, up to 1,024")));
        }
        require(self.program.parameters.is_empty() && self.program.form == Form::Items, "the lanes do not come first")?;
        (self.program.form, self.program.lanes) = (Form::Lanes(count), Some(count));
        self.parameter("carries", Role::Cells, Type::Scalar(Scalar::U64)).and_then(|carries| self.borrow(carries))
    }

    fn cells(&mut self, cells: Id) -> Result<Slice> {
        let slice = self.slice(cells)?;
        let is_unchecked = slice.first.address.memory().is_some_and(|memory| self.program.memory(memory).is_unchecked);
        if is_unchecked { Ok(slice) } else { Err(unsupported("it chooses between cells as it runs, or has none")) }
    }

    pub(crate) fn layout(&mut self, lanes: Id) -> Result<Layout> {
        let (_, Form::Lanes(count)) = (self.cells(lanes)?, self.program.form) else {
            return Err(misuse("only a kernel for lanes can do this"));
        };
        let SubGroup { width, can_wait } = self
            .variant
            .sub_group
            .filter(|own| count >= own.width.into())
            .unwrap_or(SubGroup { width: 1, can_wait: false });
        Ok(Layout { count, width: width.into(), can_wait })
    }

    /// Whether the kernel has sub-groups, which it is about to use.
    fn uses_sub_groups(&mut self, lanes: Id) -> Result<bool> {
        self.program.sub_group = Some(self.layout(lanes)?.width).filter(|&width| width > 1);
        Ok(self.program.sub_group.is_some())
    }

    /// An integer's value, which must be known.
    pub(crate) fn known(&mut self, number: Id) -> Result<usize> {
        let bits = self.operand(number)?.bits();
        bits.map(|bits| bits as usize).ok_or_else(|| unsupported("a count is not known when the kernel is built"))
    }

    pub(crate) fn lane_number(&mut self, lanes: Id) -> Result<Id> {
        let is_alone = self.layout(lanes)?.count == 1;
        let number = if is_alone { Operand::u32(0) } else { self.program.builtin(Builtin::LocalId) };
        Ok(self.scalar_handle(number))
    }

    pub(crate) fn set_residents(&mut self, lanes: Id, groups: Id) -> Result<()> {
        self.program.residents = Some(self.layout(lanes).and_then(|_| self.known(groups))?.max(1));
        Ok(())
    }

    /// New cells that the lanes share, or that each has for itself, with nothing in them yet.
    pub(crate) fn new_cells(&mut self, lanes: Id, is_shared: bool, ty: Type, len: Id) -> Result<Id> {
        let len = storable(&ty).and_then(|()| self.layout(lanes)).and_then(|_| self.known(len))?;
        let (space, alignment) =
            if is_shared { (Space::Shared, ty.alignment().max(16)) } else { (Space::Private, ty.alignment()) };
        let memory = Memory { is_unchecked: true, ..Memory::new("cells", space, len * ty.size(), alignment) };
        let first = Place { address: Address::of(self.program.new_memory(memory), alignment), ty, is_frozen: false };
        Ok(self.handle(Datum::Slice(Slice { first, len: Operand::u64(len) }).reference()))
    }

    /// The bytes of shared cells, as cells of another type.
    pub(crate) fn cast_cells(&mut self, cells: Id, ty: Type) -> Result<Id> {
        let Slice { first, len } = self.cells(cells)?;
        let len = len.bits().filter(|_| self.program.space(&first.address) == Some(&Space::Shared));
        let len = len.ok_or_else(|| unsupported("only cells in local memory can be cast"))? as usize * first.ty.size();
        let len = Operand::u64(len.checked_div(ty.size()).unwrap_or(0));
        Ok(self.handle(Datum::Slice(Slice { first: Place { ty, ..first }, len }).reference()))
    }

    /// An element of a slice, for whose index the owner of these cells or lanes answers. One that is `own` may be used atomically.
    pub(crate) fn element_unchecked(&mut self, owner: Id, slice: Id, index: Id, is_own: bool) -> Result<Id> {
        let (slice, index) = (self.cells(owner).and_then(|_| self.slice(slice))?, self.operand(index)?);
        let element = self.unchecked_element(&slice, index);
        Ok(self.handle(Datum::Place(if is_own { element.own() } else { element })))
    }

    /// Makes room in the carries for a value of this type, and gives the tag that this launch's carries have.
    pub(crate) fn carry_tag(&mut self, lanes: Id, ty: &Type) -> Result<Id> {
        if !self.layout(lanes)?.can_wait {
            return Err(unsupported("its work-groups cannot wait for each other here; ask `can_wait` first"));
        }
        self.program.carry_words = self.program.carry_words.max(Some(ty.words()));
        let tag = self.program.head(Head::Share);
        Ok(self.scalar_handle(tag))
    }

    /// The `u32`s that hold a value's scalars.
    pub(crate) fn words_of(&mut self, value: Id) -> Result<Vec<Id>> {
        let (value, mut scalars) = (self.datum(value)?, Vec::new());
        self.flatten(value, &mut scalars)?;
        let words = Vec::from_iter(scalars.into_iter().flat_map(|scalar| self.program.split_into_words(scalar)));
        Ok(words.into_iter().map(|word| self.scalar_handle(word)).collect())
    }

    /// The value that has such words.
    pub(crate) fn of_words(&mut self, ty: Type, words: &[Id]) -> Result<Id> {
        let words = words.iter().map(|word| self.operand(*word)).collect::<Result<Vec<_>>>()?;
        let mut rest = &words[..];
        let join = |(_, ty): (usize, Scalar)| {
            rest.split_off(..ty.size().div_ceil(4)).map(|own| self.program.join_words(ty, own))
        };
        let scalars = Vec::from_iter(ty.scalars().into_iter().map_while(join));
        self.assemble(ty, scalars).map(|value| self.handle(value))
    }

    pub(crate) fn barrier(&mut self, lanes: Id, scope: Scope) -> Result<()> {
        if if scope == Scope::SubGroup { self.uses_sub_groups(lanes)? } else { self.layout(lanes)?.count > 1 } {
            self.program.push(Statement::Barrier(scope));
        }
        Ok(())
    }

    /// The value that another lane of the sub-group has.
    pub(crate) fn shuffle(&mut self, lanes: Id, value: Id, lane: Id) -> Result<Id> {
        if !self.uses_sub_groups(lanes)? {
            return Ok(value);
        }
        let (value, lane) = (self.value(value)?, self.operand_of(&Type::Scalar(Scalar::U32), lane)?);
        let (ty, mut scalars) = (self.type_of(&value)?, Vec::new());
        self.flatten(value, &mut scalars)?;
        let theirs = Vec::from_iter(scalars.into_iter().map(|scalar| self.program.shuffle(scalar, lane)));
        self.assemble(ty, theirs).map(|value| self.handle(value))
    }

    /// An exchange of the sub-group that takes a condition.
    pub(crate) fn vote(&mut self, lanes: Id, exchange: Exchange, condition: Id) -> Result<Id> {
        let condition = self.operand_of(&Type::BOOL, condition)?;
        let result = match (self.uses_sub_groups(lanes)?, exchange) {
            (true, _) => self.program.exchange(exchange, &[condition]),
            (false, Exchange::Alike) => Operand::u32(1),
            (false, _) => condition,
        };
        Ok(self.scalar_handle(result))
    }

    /// Opens a block that a fault only leaves, so that the lane still comes to the next barrier.
    pub(crate) fn open_attempt(&mut self) -> Result<()> {
        require(matches!(self.program.form, Form::Lanes(_)), "only a kernel for lanes can do this")?;
        self.open(Kind::Attempt)
    }

    /// With `prefetches`, each of the block's loads from a buffer only brings its bytes into a cache, and gives zeros.
    pub(crate) fn close_attempt(&mut self, prefetches: Option<Id>) -> Result<()> {
        let (kind, mut body) = self.pop()?;
        if matches!(kind, Kind::Unreachable) {
            return Ok(());
        }
        require(matches!(kind, Kind::Attempt), "a block was left open")?;
        if let Some(lanes) = prefetches {
            let is_nvidias = self.layout(lanes)?.can_wait;
            body = self.program.nested(|program| {
                program.body = if is_nvidias { body } else { Block::new() };
                program.rewrite(&mut |program, statement| match statement {
                    Statement::Load(vars, address) if matches!(program.space(&address), Some(Space::Global(_))) => {
                        program.push(Statement::Prefetch(address));
                        program.set(vars[0], Operand::Constant(program.variable(vars[0]).ty, 0));
                    }
                    other => program.push(other),
                });
            });
        }
        self.program.has_looping_operator |= crate::ir::any(&body, Statement::is_loop);
        self.program.push(Statement::Attempt(body, Block::new()));
        self.is_unreachable = false;
        Ok(())
    }
}
