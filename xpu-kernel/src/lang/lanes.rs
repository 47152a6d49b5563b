//! Kernels that are written for each lane.

use super::{
    chain::{self, Chain, Sequence},
    host::{self, Outcome},
    symbolic::{self, Val, constant, steps},
};
use crate::{
    Cells, Data, Value, function,
    ir::{Exchange, Scope},
    record::{control, step},
};

/// One of the lanes of a work-group, in a kernel that is written for each lane. Only an `unsafe` kernel has this.
///
/// It takes `lanes: &Lanes` first, and its caller passes the number of lanes for each item: a power of two, up to
/// [`Hardware::most_lanes`](crate::Hardware::most_lanes). That is 1 on the host and on CPU drivers. Each lane runs the whole body.
/// Neighbouring lanes make up sub-groups, which exchange values without memory.
///
/// A fault in one of the kernel's operators is reported as ever. But it ends only that call, which gives zeros, so that the lane
/// still comes to the next barrier.
///
/// # Safety
/// All lanes of a work-group come to each [`barrier`](Self::barrier), and those of a sub-group to each of its exchanges. So nothing
/// but an operator faults before the last of those. Each of the kernel's own loops ends. Indices are in range, and the lanes do not
/// race, as [`Cells`] says.
///
/// ```
/// use xpu_kernel::{Cells, Lanes, kernel};
///
/// /// Sums each run of as many numbers as there are lanes.
/// ///
/// /// # Safety
/// /// There are a sum and a run for each item.
/// #[kernel]
/// unsafe fn sum_runs(lanes: &Lanes, #[index] run: usize, numbers: &[u32], sums: &Cells<u32>) {
///     let own = lanes.read(numbers, run * lanes.count() as usize + lanes.number() as usize);
///     let (_, sum) = lanes.scan(own, 0, |a, b| a + b);
///     if lanes.number() == 0 {
///         sums.set(run, sum);
///     }
/// }
/// ```
#[derive(Debug)]
pub struct Lanes(());

impl Lanes {
    pub(crate) const ALONE: Self = Self(());
}

#[track_caller]
pub(super) fn not_on_the_host<T>() -> Outcome<T> {
    host::fail("the host has no local memory, and its items cannot wait for each other")
}

#[function]
impl Lanes {
    /// The lanes in the work-group. Like the next two, it is known when the kernel is built.
    pub fn count(&self) -> u32 {
        forms!({ Ok(1) }, { constant(step(|recorder| recorder.layout(self.id())).count as u32) })
    }

    /// The lanes in a sub-group: 32 on NVIDIA's GPUs, 16 on Intel's, and otherwise 1.
    pub fn width(&self) -> u32 {
        forms!({ Ok(1) }, { constant(step(|recorder| recorder.layout(self.id())).width as u32) })
    }

    /// Whether it may wait for work-groups that have started before its own, as with 32 lanes or more on NVIDIA's GPUs.
    pub fn can_wait(&self) -> bool {
        forms!({ Ok(false) }, { constant(step(|recorder| recorder.layout(self.id())).can_wait) })
    }

    /// This lane's number in its work-group.
    pub fn number(&self) -> u32 {
        forms!({ Ok(0) }, { Val::of(steps::lane_number(self.id())) })
    }

    /// Calls `alone` if the work-group has one lane, and otherwise `together`, which is not compiled for the host.
    #[track_caller]
    pub fn either<R>(&self, mut alone: impl FnMut() -> R, together: impl FnMut() -> R) -> R {
        forms!({ alone() }, {
            if step(|recorder| recorder.layout(self.id())).count == 1 { alone() } else { together() }
        })
    }

    /// Calls `action` for each number below a count that is known when the kernel is built. Each call has code of its own, in which
    /// its number is known too.
    #[track_caller]
    pub fn unroll(&self, count: u32, action: impl FnMut(u32)) {
        forms!({ (0..count).try_for_each(action) }, {
            (0..steps::known(count.id()) as u32).for_each(|number| _ = action(constant(number)));
            symbolic::unit()
        })
    }

    /// Limits each lane's registers on NVIDIA's GPUs, so that a compute unit has room for so many work-groups.
    #[track_caller]
    pub fn set_residents(&self, groups: u32) {
        forms!({ Ok(()) }, {
            steps::set_residents(self.id(), groups.id());
            symbolic::unit()
        })
    }

    /// Cells in local memory, which the work-group shares, with nothing in them yet. Their number must be known when the kernel is
    /// built. On the host this is a fault.
    #[track_caller]
    pub fn shared<T: Value>(&self, len: u32) -> &Cells<T> {
        forms!({ not_on_the_host() }, { Val::of(steps::new_cells(self.id(), true, T::kernel_type(), len.id())) })
    }

    /// The same, but each lane has its own. They are registers if each index is known when the kernel is built.
    #[track_caller]
    pub fn private<T: Value>(&self, len: u32) -> &Cells<T> {
        forms!({ not_on_the_host() }, {
            let cells = Val::of(steps::new_cells(self.id(), false, T::kernel_type(), len.id()));
            // A register that only some lanes set would otherwise be taken from the kernel's start on.
            let zeros =
                Val::of(steps::of_words(T::kernel_type(), &vec![constant(0u32).id(); T::kernel_type().words()]));
            (0..steps::known(len.id())).for_each(|index| _ = Cells::<T>::set_symbolic(cells, constant(index), zeros));
            cells
        })
    }

    /// An element of a table, with no check. Neighbouring elements are one load if their index is known to be aligned.
    #[track_caller]
    pub fn read<T: Data>(&self, table: &[T], index: usize) -> T {
        forms!(
            {
                // SAFETY: by the kernel's contract the index is in range.
                Ok(unsafe { *table.get_unchecked(index) })
            },
            { Val::of(steps::read(steps::element_unchecked(self.id(), table.id(), index.id(), false))) }
        )
    }

    /// Reads what a chain needs for an item, as [`read`](Self::read) does. Several such loads are in flight at once, as long as no
    /// [`finish`](Self::finish) comes between them.
    #[track_caller]
    pub fn load<C: Chain>(&self, items: &Sequence<'_, C>, index: usize) -> C::Source {
        forms!(
            {
                // SAFETY: by the kernel's contract the index is in range.
                Ok(unsafe { items.load(index) })
            },
            { chain::load_symbolic(self.id(), items, index) }
        )
    }

    /// The item that the chain's operators make of what was [loaded](Self::load) for this index, unless a filter drops it or an operator faults.
    #[track_caller]
    pub fn finish<C: Chain>(&self, items: &Sequence<'_, C>, index: usize, source: C::Source) -> Option<C::Item> {
        forms!({ host::attempted(items.finish::<true>(index, source)) }, {
            symbolic::attempted(|| chain::finish_symbolic::<C, true>(items, index, source))
        })
    }

    /// As [`finish`](Self::finish), for an item that is known to pass the filters. They are not asked, so what only they read is not loaded.
    #[track_caller]
    pub fn finish_unfiltered<C: Chain>(
        &self,
        items: &Sequence<'_, C>,
        index: usize,
        source: C::Source,
    ) -> Option<C::Item> {
        forms!({ host::attempted(items.finish::<false>(index, source)) }, {
            symbolic::attempted(|| chain::finish_symbolic::<C, false>(items, index, source))
        })
    }

    /// [`load`](Self::load) and [`finish`](Self::finish) at once.
    pub fn item<C: Chain>(&self, items: &Sequence<'_, C>, index: usize) -> Option<C::Item> {
        self.finish(items, index, self.load(items, index))
    }

    /// Brings what `load` would read from vectors into the cache, if the lanes [can wait](Self::can_wait). Its indices need not exist.
    #[track_caller]
    pub fn prefetch<T: Value>(&self, load: impl Fn() -> T) {
        forms!({ Ok(()) }, {
            control(|recorder| recorder.unless_unreachable(|recorder| recorder.open_attempt()));
            steps::words_of(load().id());
            steps::close_attempt(Some(self.id()));
            symbolic::unit()
        })
    }

    /// Waits for all lanes of the work-group, whose earlier accesses then come before this lane's later ones.
    #[track_caller]
    pub fn barrier(&self) {
        forms!({ Ok(()) }, {
            steps::barrier(self.id(), Scope::WorkGroup);
            symbolic::unit()
        })
    }

    /// The same for the sub-group, and for local memory.
    #[track_caller]
    pub fn sub_group_barrier(&self) {
        forms!({ Ok(()) }, {
            steps::barrier(self.id(), Scope::SubGroup);
            symbolic::unit()
        })
    }

    /// The value that another lane of the sub-group has. That lane's number counts modulo the [width](Self::width).
    #[track_caller]
    pub fn shuffle<T: Value>(&self, value: T, lane: u32) -> T {
        forms!({ Ok(value) }, { Val::of(steps::shuffle(self.id(), value.id(), lane.id())) })
    }

    /// Whether the condition holds for any lane of the sub-group.
    #[track_caller]
    pub fn any(&self, condition: bool) -> bool {
        forms!({ Ok(condition) }, { Val::of(steps::vote(self.id(), Exchange::Any(Scope::SubGroup), condition.id())) })
    }

    /// A bit for each lane of the sub-group for which the condition is the same as for this one.
    #[track_caller]
    pub fn alike(&self, condition: bool) -> u32 {
        forms!({ Ok(1) }, { Val::of(steps::vote(self.id(), Exchange::Alike, condition.id())) })
    }

    /// Gives the first of each `team` lanes their values, combined in order. `team` is a power of two, and counts as the
    /// [width](Self::width) if it is greater.
    pub fn reduce_teams<T: Value>(&self, team: u32, value: T, operator: impl Fn(T, T) -> T) -> T {
        let mut total = value;
        self.unroll(self.width().trailing_zeros(), |level| {
            if 1 << level < team {
                let later = self.shuffle(total, self.number() + (1 << level));
                if self.number() & ((2 << level) - 1) == 0 {
                    total = operator(total, later);
                }
            }
        });
        total
    }

    /// The values of the sub-group's lanes before this one, combined in order, and then those of all its lanes.
    pub fn scan_sub_group<T: Value>(&self, value: T, identity: T, operator: impl Fn(T, T) -> T) -> (T, T) {
        let (own, mut total) = (self.number() % self.width(), value);
        self.unroll(self.width().trailing_zeros(), |level| {
            let earlier = self.shuffle(total, own - (1 << level));
            if own >= 1 << level {
                total = operator(earlier, total);
            }
        });
        let before = self.shuffle(total, own - 1);
        (if own == 0 { identity } else { before }, self.shuffle(total, self.width() - 1))
    }

    /// The same across the work-group, for a value that each sub-group's lanes agree on. It has a barrier, and another must follow
    /// before the same call runs again.
    pub fn scan_across<T: Value>(&self, value: T, identity: T, operator: impl Fn(T, T) -> T) -> (T, T) {
        let (count, own) = (self.count() / self.width(), self.number() / self.width());
        // The first `before` of the `len` values from `first` on, and all of them.
        let add_up = |room: &Cells<T>, first: u32, len: u32, before: u32| {
            let mut totals = (identity, room.get(first as usize));
            self.unroll(len - 1, |done| {
                if done + 1 == before {
                    totals.0 = totals.1;
                }
                totals.1 = operator(totals.1, room.get(first as usize + done as usize + 1));
            });
            totals
        };
        self.either(
            || (identity, value),
            || {
                let room = self.shared::<T>(count + count / 16);
                if self.number() % self.width() == 0 {
                    room.set(own as usize, value);
                }
                self.barrier();
                if count <= 16 {
                    return add_up(room, 0, count, own);
                }
                // Many sub-groups are added up in bands of 16.
                let (in_band, band) = add_up(room, own / 16 * 16, 16, own % 16);
                if self.number() % (16 * self.width()) == 0 {
                    room.set((count + own / 16) as usize, band);
                }
                self.barrier();
                let (before, total) = add_up(room, count, count / 16, own / 16);
                (operator(before, in_band), total)
            },
        )
    }

    /// The values of the work-group's lanes before this one, combined in order, and then those of all its lanes. It needs barriers as
    /// [`scan_across`](Self::scan_across) does.
    pub fn scan<T: Value>(&self, value: T, identity: T, operator: impl Fn(T, T) -> T) -> (T, T) {
        let (within, own) = self.scan_sub_group(value, identity, &operator);
        let (before, total) = self.scan_across(own, identity, &operator);
        (operator(before, within), total)
    }
}
