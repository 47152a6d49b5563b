//! How an algorithm's work is shared among work-groups, and among the lanes of each.

use xpu_core::{ErrorKind, Queue, Result};
use xpu_kernel::{Hardware, Lanes, Value, function};

/// The lanes in a work-group on a GPU.
pub(super) const LANES: u32 = 256;
/// A lane that works alone takes at least so many elements, which are worth waking a thread for.
pub(super) const MIN_PART: usize = 16 << 10;

/// The work-groups that an algorithm runs in.
#[derive(Clone, Copy)]
pub(crate) struct Groups {
    /// [`LANES`], or 1.
    pub(super) lanes: u32,
    /// Whether they may wait for each other.
    pub(super) can_wait: bool,
    /// As many as keep the device busy.
    pub(super) busy: usize,
}

impl Groups {
    /// Runs an algorithm in whole work-groups. It runs with one lane in each on a CPU, and where those turn out not to fit the device.
    pub(super) fn run<R>(queue: &Queue, mut algorithm: impl FnMut(Self) -> Result<R>) -> Result<R> {
        let best = Self::of(queue);
        match algorithm(best) {
            Err(error) if error.kind() == ErrorKind::Unsupported && best.has_lanes() => algorithm(Self::ALONE),
            outcome => outcome,
        }
    }

    const ALONE: Self = Self { lanes: 1, can_wait: false, busy: 256 };

    pub(crate) fn of(queue: &Queue) -> Self {
        match Hardware::of(queue.engine()) {
            gpu if gpu.most_lanes() >= LANES && gpu.local_memory() >= 32 << 10 => {
                Self { lanes: LANES, can_wait: gpu.can_wait(), busy: 4 * gpu.units() }
            }
            _ => Self::ALONE,
        }
    }

    pub(crate) fn has_lanes(self) -> bool {
        self.lanes > 1
    }

    /// Cuts `len` elements into enough parts of whole steps. Gives the steps in a part, and the number of parts, which is not 0.
    pub(super) fn divide(self, len: usize, step: usize) -> (usize, usize) {
        self.divide_with_least(len, step, 0)
    }

    /// The same, where each part but the last is to have at least so many elements.
    pub(super) fn divide_with_least(self, len: usize, step: usize, least: usize) -> (usize, usize) {
        // A part counts its own elements in 32 bits.
        let span = len.div_ceil(self.busy).max(least).clamp(if self.has_lanes() { 1 } else { MIN_PART }, 1 << 30);
        let steps = span.div_ceil(step);
        (steps, len.div_ceil(steps * step).max(1))
    }
}

/// The elements that a lane has in flight: a vector of neighbours from each of some rows. Both are powers of two.
#[derive(Clone, Copy, Value)]
pub(super) struct Share {
    pub(super) vector: u32,
    pub(super) rows: u32,
}

impl Share {
    /// Vectors of 16 bytes of the `narrowest` element, and as many elements of `size` bytes as fit so many registers.
    pub(super) fn new(narrowest: usize, size: usize, registers: usize) -> Self {
        let len = 1 << (registers / size.div_ceil(4).max(1)).max(1).ilog2();
        let vector = len.min(1 << (16 / narrowest.max(1)).max(1).ilog2());
        Self { vector, rows: len / vector }
    }
}

#[function]
impl Share {
    pub(super) fn elements(self) -> u32 {
        self.vector * self.rows
    }

    /// How far a lane's element of this number lies from its first, if so many lanes share each row.
    pub(super) fn offset_of(self, element: u32, lanes: u32) -> u32 {
        element / self.vector * lanes * self.vector + element % self.vector
    }

    /// Calls `load` with the number and the offset of each of a lane's elements, and then `take` with its result too. So all loads are
    /// in flight at once. Only elements below the offset `left` exist, unless that is `None`.
    pub(super) fn for_each<S: Value>(
        self,
        lanes: &Lanes,
        (in_row, left): (u32, Option<i32>),
        load: impl Fn(u32, usize) -> S,
        mut take: impl FnMut(u32, usize, S),
    ) {
        let sources = lanes.private::<S>(self.elements());
        let exists = |k: u32| left.is_none_or(|left| (self.offset_of(k, in_row) as i32) < left);
        lanes.unroll(self.elements(), |k| {
            if exists(k) {
                sources.set(k as usize, load(k, self.offset_of(k, in_row) as usize));
            }
        });
        lanes.unroll(self.elements(), |k| {
            if exists(k) {
                take(k, self.offset_of(k, in_row) as usize, sources.get(k as usize));
            }
        });
    }
}

/// A lane combines so many values before it adds them to a larger total.
pub(super) const RUN: usize = 64;

/// A total of many parts. Each level combines at most [`RUN`] totals of the one below it, so that a small float is never added to a far
/// larger one.
#[derive(Clone, Copy, Value)]
pub(super) struct Tree<T> {
    levels: [T; 4],
    parts: usize,
    identity: T,
}

#[function]
impl<T: Value> Tree<T> {
    pub(super) fn new(identity: T) -> Self {
        Self { levels: [identity; 4], parts: 0, identity }
    }

    pub(super) fn push(&mut self, part: T, operator: impl Fn(T, T) -> T) {
        (self.levels[0], self.parts) = (operator(self.levels[0], part), self.parts + 1);
        for level in 1..4 {
            if self.parts.trailing_zeros() >= RUN.trailing_zeros() * level as u32 {
                (self.levels[level], self.levels[level - 1]) =
                    (operator(self.levels[level], self.levels[level - 1]), self.identity);
            }
        }
    }

    pub(super) fn total(&self, operator: impl Fn(T, T) -> T) -> T {
        let [first, second, third, fourth] = self.levels;
        if self.parts < RUN { first } else { operator(operator(operator(fourth, third), second), first) }
    }
}

/// Calls `action` with `None` if a tile is whole, and otherwise with the number of elements that are left. Each call has code of its own.
#[function]
pub(super) fn whole_or_part<R>(is_whole: bool, left: i32, mut action: impl FnMut(Option<i32>) -> R) -> R {
    if is_whole { action(None) } else { action(Some(left)) }
}
