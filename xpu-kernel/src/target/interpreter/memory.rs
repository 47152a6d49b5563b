//! Memory that remembers who has touched each byte, and so finds races whatever order the lanes ran in.

use std::fmt;

use super::code::{Effect, MemoryAccess};
use crate::ir::{AtomicOperation, Operation, Scalar, Scope, evaluate};

pub(crate) enum Buffer<'m> {
    Read(&'m [u8]),
    Write(&'m mut [u8]),
    Owned(Vec<u8>),
}

/// A lane, at a time between two barriers. For several lanes at once, what differs among them is [`MANY`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Accessor {
    group: u32,
    sub_group: u16,
    lane: u16,
    /// The barriers of its work-group that it has passed, and then those of its sub-group.
    barriers: [u32; 2],
}

const MANY: Accessor = Accessor { group: u32::MAX, sub_group: u16::MAX, lane: u16::MAX, barriers: [0; 2] };

impl Accessor {
    pub(super) fn new(group: usize, sub_group: usize, lane: usize) -> Self {
        Self { group: group as u32, sub_group: sub_group as u16, lane: lane as u16, barriers: [0; 2] }
    }

    /// Its work-group, and its number in that.
    pub(super) fn position(&self) -> (usize, usize) {
        (self.group as usize, self.lane.into())
    }

    pub(super) fn pass_barrier(&mut self, scope: Scope) {
        self.barriers[usize::from(scope == Scope::SubGroup)] += 1;
    }

    /// Whether its access is sure to come before a later one of that lane.
    fn precedes(&self, later: &Self) -> bool {
        let is_apart = |level: usize| self.barriers[level] < later.barriers[level];
        self.group == later.group
            && (is_apart(0) || (self.sub_group == later.sub_group && (is_apart(1) || self.lane == later.lane)))
    }

    /// What stands for both its own access and a later one.
    fn and(self, later: Self) -> Self {
        match later {
            _ if self.precedes(&later) => later,
            _ if self.group != later.group => MANY,
            _ if self.sub_group != later.sub_group => Self { sub_group: MANY.sub_group, lane: MANY.lane, ..later },
            _ => Self { lane: MANY.lane, ..later },
        }
    }
}

impl fmt::Display for Accessor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self { lane: u16::MAX, .. } => f.write_str("another lane"),
            Self { group, lane, .. } => write!(f, "lane {lane} of work-group {group}"),
        }
    }
}

/// Who has loaded a byte, who has stored it, and who has used it atomically.
type History = [Option<Accessor>; 3];

pub(super) struct Store<'m> {
    bytes: Buffer<'m>,
    /// Pages of each byte's history, made on first use. There are none if no other lane can write here.
    histories: Vec<Vec<History>>,
    /// Empty if all bytes had a value from the start.
    is_written: Vec<bool>,
}

const PAGE: usize = 1024;

impl<'m> Store<'m> {
    pub(super) fn of(bytes: Buffer<'m>) -> Self {
        let pages = if let Buffer::Write(bytes) = &bytes { bytes.len().div_ceil(PAGE) } else { 0 };
        Self { bytes, histories: vec![Vec::new(); pages], is_written: Vec::new() }
    }

    pub(super) fn unwritten(size: usize, is_shared: bool) -> Self {
        let pages = if is_shared { size.div_ceil(PAGE) } else { 0 };
        Self { bytes: Buffer::Owned(vec![0; size]), histories: vec![Vec::new(); pages], is_written: vec![false; size] }
    }

    pub(super) fn bytes(&self) -> &[u8] {
        match &self.bytes {
            Buffer::Read(bytes) => bytes,
            Buffer::Write(bytes) => bytes,
            Buffer::Owned(bytes) => bytes,
        }
    }

    pub(super) fn address(&self) -> usize {
        if self.bytes().is_empty() { 0 } else { self.bytes().as_ptr().addr() }
    }

    /// Notes an access of the kind that has this place in a [`History`].
    fn note(&mut self, byte: usize, kind: usize, accessor: &Accessor) -> Result<(), String> {
        match self.is_written.get_mut(byte) {
            Some(is_written) if kind == 1 => *is_written = true,
            Some(false) => return Err(format!("reads byte {byte}, which nothing has written")),
            _ => {}
        }
        let Some(page) = self.histories.get_mut(byte / PAGE) else { return Ok(()) };
        page.resize(PAGE, [None; 3]);
        let history = &mut page[byte % PAGE];
        for (other_kind, other) in history.iter().enumerate() {
            if let Some(other) = other.filter(|other| (other_kind != kind || kind == 1) && !other.precedes(accessor)) {
                return Err(format!("races with {other} for byte {byte}"));
            }
        }
        history[kind] = Some(history[kind].map_or(*accessor, |earlier| earlier.and(*accessor)));
        Ok(())
    }

    /// Notes an access to the first so many of 16 aligned bytes.
    fn note_piece(&mut self, offset: usize, len: usize, kind: usize, accessor: &Accessor) -> Result<(), String> {
        let first = if matches!(self.bytes, Buffer::Owned(_)) { 0 } else { self.address() };
        if offset.checked_add(len).is_none_or(|end| end > self.bytes().len()) || !(first + offset).is_multiple_of(16) {
            return Err(format!(
                "{accessor} accesses {len} bytes at {offset}, of {}, as an aligned piece",
                self.bytes().len()
            ));
        }
        (offset..offset + len)
            .try_for_each(|byte| self.note(byte, kind, accessor))
            .map_err(|what| format!("{accessor} {what}"))
    }

    pub(super) fn piece(&mut self, offset: usize, len: usize, accessor: &Accessor) -> Result<&[u8], String> {
        self.note_piece(offset, len, 0, accessor).map(|()| &self.bytes()[offset..][..len])
    }

    pub(super) fn set_piece(&mut self, offset: usize, piece: [u8; 16], accessor: &Accessor) -> Result<(), String> {
        self.note_piece(offset, 16, 1, accessor)?;
        if let Buffer::Owned(bytes) = &mut self.bytes {
            bytes[offset..][..16].copy_from_slice(&piece);
        }
        Ok(())
    }

    /// Stores one scalar in a buffer.
    pub(super) fn set_element(&mut self, offset: usize, element: &[u8], accessor: &Accessor) -> Result<(), String> {
        let Buffer::Write(bytes) = &mut self.bytes else {
            return Err(format!("{accessor} writes to what may only be read"));
        };
        bytes.get_mut(offset..offset + element.len()).ok_or("a box leaves its buffer")?.copy_from_slice(element);
        self.note(offset, 1, accessor).map_err(|what| format!("{accessor} {what}"))
    }

    /// Writes a piece that any lane may then use.
    pub(super) fn deliver(&mut self, offset: usize, piece: [u8; 16]) {
        if let Buffer::Owned(bytes) = &mut self.bytes {
            bytes[offset..][..16].copy_from_slice(&piece);
            self.histories[offset / PAGE].iter_mut().skip(offset % PAGE).take(16).for_each(|own| *own = [None; 3]);
        }
    }

    /// The error says what the lane has done wrong.
    pub(super) fn access(
        &mut self,
        access: &MemoryAccess,
        registers: &mut [u64],
        accessor: &Accessor,
    ) -> Result<(), String> {
        let MemoryAccess { ty, ref values, position: [start, index], .. } = *access;
        let offset = registers[start]
            .wrapping_add(registers[index].wrapping_mul(access.stride))
            .wrapping_add(access.displacement) as usize;
        let (kind, count) = match access.effect {
            Effect::Load => (0, values.len()),
            Effect::Store => (1, values.len()),
            Effect::Atomic(..) => (2, 1),
        };
        let (size, len) = (ty.size() * count, self.bytes().len());
        if offset.checked_add(size).is_none_or(|end| end > len) {
            return Err(format!("accesses {size} bytes at {offset}, of {len}"));
        }
        if !(offset + if count > 1 && !matches!(self.bytes, Buffer::Owned(_)) { self.address() } else { 0 })
            .is_multiple_of(size)
        {
            return Err(format!("accesses {size} bytes at {offset}, which is not aligned"));
        }
        // Narrow accesses to one byte of a buffer all have the same type, so the first byte stands for its scalar.
        (offset..offset + size)
            .step_by(if count > 1 || !self.is_written.is_empty() { 1 } else { size })
            .try_for_each(|byte| self.note(byte, kind, accessor))?;
        let bytes = match (&mut self.bytes, &access.effect) {
            (_, Effect::Load) => {
                let scalars = self.bytes()[offset..].chunks(ty.size());
                values.iter().zip(scalars).for_each(|(&register, bytes)| registers[register] = ty.read(bytes));
                return Ok(());
            }
            (Buffer::Read(_), _) => return Err("writes to what may only be read".to_owned()),
            (Buffer::Write(bytes), _) => &mut bytes[offset..],
            (Buffer::Owned(bytes), _) => &mut bytes[offset..],
        };
        if let Effect::Atomic(operation, result) = access.effect {
            let (old, operands) =
                (ty.read(bytes), [0, 1].map(|at| values.get(at).map_or(0, |&register| registers[register])));
            ty.write(updated(operation, ty, old, operands), bytes);
            registers[result] = old;
        } else {
            values
                .iter()
                .zip(bytes.chunks_mut(ty.size()))
                .for_each(|(&register, bytes)| ty.write(registers[register], bytes));
        }
        Ok(())
    }
}

fn updated(operation: AtomicOperation, ty: Scalar, old: u64, [first, second]: [u64; 2]) -> u64 {
    let apply = |operation, a, b| evaluate(operation, ty, [a, b, 0]).unwrap_or(0);
    let if_better = |a, b| if apply(Operation::Lt, a, b) | apply(Operation::Ne, old, old) != 0 { first } else { old };
    match operation {
        AtomicOperation::Load => old,
        AtomicOperation::Store | AtomicOperation::Overwrite | AtomicOperation::Swap => first,
        AtomicOperation::Add => apply(Operation::Add, old, first),
        AtomicOperation::Min => if_better(first, old),
        AtomicOperation::Max => if_better(old, first),
        AtomicOperation::And => old & first,
        AtomicOperation::Or => old | first,
        AtomicOperation::Xor => old ^ first,
        AtomicOperation::CompareExchange if old == first => second,
        AtomicOperation::CompareExchange => old,
    }
}
