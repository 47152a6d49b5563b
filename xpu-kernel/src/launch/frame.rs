//! The shape of a launch's items, and what its kernel may take for granted about its views.

use xpu_core::{Error, ErrorKind, Result};

use super::{
    axes::{Axes, Runs, dense_strides},
    binding::{Binding, Memory},
};
use crate::{
    ir::{MAX_AXES, Role},
    record::{Stride, Variant},
};

/// With no more items than this, a lane's place cannot overflow, even in a work-group that hangs over the end.
const MAX_COUNT: usize = (u64::MAX >> 11) as usize;

/// What a kernel's signature says of the shape of its items.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Indexing {
    /// Only their order counts.
    Flat,
    /// The same, and the kernel is written for each lane.
    Lanes,
    Tiles,
    /// It takes an index with so many axes.
    Axes(usize),
}

/// The shape of the items. Its rank is 0 if each item's elements follow the one before's.
#[derive(Default)]
pub(super) struct Frame(Runs);

fn invalid(message: String) -> Error {
    Error::new(ErrorKind::InvalidInput, message)
}

fn memories<'b, 'a>(bindings: &'b [Binding<'a>]) -> impl Iterator<Item = &'b Memory<'a>> + Clone {
    bindings.iter().filter_map(|binding| if let Binding::Memory(memory) = binding { Some(memory) } else { None })
}

/// The shape that a view gives the items, if it does. That of a view in tiles is their number along each axis.
#[inline]
fn items_of(memory: &Memory<'_>) -> Option<Runs> {
    if !memory.role.is_tiled() {
        return memory.axes.filter(|_| memory.role.is_item()).map(|axes| Runs::unmerged(axes.shape()));
    }
    let mut runs = Runs::unmerged(memory.shape());
    for (len, own) in runs.shape[..runs.rank].iter_mut().rev().zip(memory.tile.into_iter().rev()) {
        *len = len.div_ceil(own.max(1) as usize);
    }
    Some(runs)
}

impl Frame {
    /// `given` is the caller's shape or count, for a kernel that has no items to give it.
    #[inline]
    pub(super) fn new(indexing: Indexing, given: Option<&[usize]>, bindings: &[Binding<'_>]) -> Result<Self> {
        let mut views = memories(bindings)
            .filter(|memory| memory.role.is_tiled() || (memory.role.is_item() && memory.axes.is_some()));
        let first = views.clone().next();
        let is_plain = |memory: &Memory<'_>| {
            memory.role.is_item() && memory.is_dense && first.map(Memory::shape) == Some(memory.shape())
        };
        if matches!(indexing, Indexing::Flat | Indexing::Lanes) && views.all(is_plain) {
            Ok(Self::default())
        } else {
            Self::shaped(indexing, given, bindings)
        }
    }

    fn shaped(indexing: Indexing, given: Option<&[usize]>, bindings: &[Binding<'_>]) -> Result<Self> {
        let mut found = None::<(Runs, &Memory<'_>)>;
        for (own, memory) in memories(bindings).filter_map(|memory| Some((items_of(memory)?, memory))) {
            let (first, other) = *found.get_or_insert((own, memory));
            if (first.rank, first.shape) != (own.rank, own.shape) {
                return Err(invalid(format!("it is given {other} and {memory}; its items must have one shape")));
            }
        }
        let runs = match (found, given) {
            (Some((runs, _)), _) => runs,
            (None, Some(shape)) => Runs::unmerged(Axes::dense(shape)?.shape()),
            (None, None) => {
                let counted = memories(bindings).find(|memory| memory.role.is_item() || memory.role.is_row());
                Runs::unmerged(&[counted.map_or(0, |memory| memory.grid.count)])
            }
        };
        let shape = &runs.shape[..runs.rank];
        if shape.iter().product::<usize>() > MAX_COUNT {
            return Err(invalid(format!("the shape {shape:?} has more than {MAX_COUNT} items")));
        }
        match indexing {
            Indexing::Axes(rank) if rank != runs.rank => {
                Err(invalid(format!("its index has {rank} axes, and its items have the shape {shape:?}")))
            }
            Indexing::Flat if !memories(bindings).any(|memory| memory.role.is_tiled()) => {
                let views =
                    || memories(bindings).filter(|memory| memory.role.is_item()).filter_map(|memory| memory.axes);
                Ok(Self(Runs::new(shape, |pair, len| views().all(|view| view.continues(pair, len)))))
            }
            _ => Ok(Self(runs)),
        }
    }

    #[inline]
    pub(super) fn shape(&self) -> &[usize] {
        &self.0.shape[..self.0.rank]
    }

    /// A memory's shape and its strides in elements, as the kernel sees them.
    #[inline]
    pub(super) fn view_of<'m>(&'m self, memory: &'m Memory<'_>) -> (&'m [usize], [isize; MAX_AXES]) {
        let (shape, is_item) = (memory.shape(), memory.role.is_item());
        match memory.axes {
            Some(axes) if is_item => (self.shape(), self.0.strides(axes)),
            None if is_item => (self.shape(), dense_strides(self.shape())),
            Some(axes) => (shape, Runs::unmerged(shape).strides(axes)),
            None => (shape, dense_strides(shape)),
        }
    }

    #[inline]
    pub(super) fn variant(&self, indexing: Indexing, bindings: &[Binding<'_>]) -> Variant {
        let mut variant = Variant::of_rank(self.0.rank);
        for (number, memory) in memories(bindings).enumerate() {
            let (is_view, size) = (memory.role == Role::Shaped || memory.role.is_tiled(), memory.size);
            if !is_view && (self.0.rank == 0 || !memory.role.is_item()) {
                let is_aligned =
                    if indexing == Indexing::Lanes { memory.offset % 16 == 0 } else { memory.has_aligned_elements() };
                variant.describe(number, Stride::of_option(memory.is_present), is_aligned);
                continue;
            }
            let (shape, strides) = self.view_of(memory);
            let steps =
                |back: usize| shape.len().checked_sub(back).filter(|&axis| shape[axis] > 1).map(|axis| strides[axis]);
            let (stride, unit) = match (steps(2), steps(1)) {
                (_, Some(1)) => (Stride::Unit, 1),
                (Some(1), _) if is_view => (Stride::Transposed, 2),
                (_, None) => (Stride::Unit, 1),
                (_, Some(0)) => (Stride::Zero, 0),
                _ => (Stride::Any, 0),
            };
            let others = (1..=shape.len()).filter(|&back| back != unit).filter_map(steps);
            let bits = others.fold(memory.offset.wrapping_add(memory.first().wrapping_mul(size)), |bits, stride| {
                bits | stride.unsigned_abs().wrapping_mul(size)
            });
            let fits = |(&len, stride): (&usize, isize)| {
                (1..1 << 30).contains(&len) && (0..1 << 40).contains(&(stride as i64).saturating_mul(size as i64))
            };
            // The copy engine writes whole pieces of 16 bytes, also at the end of a line.
            let line =
                shape.len().checked_sub(unit).and_then(|axis| shape.get(axis)).map_or(0, |len| len.wrapping_mul(size));
            let has_room = !memory.role.is_written() || line % 16 == 0;
            if is_view && has_room && bits % 16 == 0 && matches!(size, 2 | 4) && shape.iter().zip(strides).all(fits) {
                variant.allow_map(number);
            }
            variant.describe(number, stride, if is_view { bits % 16 == 0 } else { memory.has_aligned_elements() });
        }
        variant
    }
}
