//! How work-groups pass totals on within one launch, which makes a scan take one pass.
//!
//! They use slots of 64 bits, which the launch supplies. The first counts the turns that have been taken. The others form a tree:
//! level 0 has a node for each turn, and each further level one for every 32 nodes below it. What comes before a turn is then at most
//! 31 nodes of each level, in an order that timing does not change.
//!
//! A node has a slot for each word of its total. The slot's upper half is the launch's tag, which shows that the word is there. So
//! no fence is needed, and slots that an earlier launch has used need not be cleared.

use super::{
    lanes::not_on_the_host,
    symbolic::{self, Val, constant, steps},
};
use crate::{Atomic, Cells, Lanes, Value, function, lang::value::Local, record::step};

/// The count of turns has a cache line to itself.
const FIRST_NODE: usize = 16;

/// The slots for so many items, whose totals have so many words.
pub(crate) fn slots_for(items: usize, words: usize) -> usize {
    FIRST_NODE + (items + items.div_ceil(31)) * words
}

#[function]
fn slots(lanes: &Lanes) -> &Cells<u64> {
    forms!({ not_on_the_host() }, {
        steps::carry_tag(lanes.id(), &<()>::kernel_type());
        lanes.known_as()
    })
}

#[function]
fn item_count() -> usize {
    forms!({ not_on_the_host() }, { Val::of(step(|recorder| Ok(recorder.item_count()))) })
}

/// A node's slots, and the tag as their upper half.
fn node_of<T: Value>(lanes: Val<&'static Lanes>, node: Val<usize>) -> (Vec<Val<&'static Atomic<u64>>>, Val<u64>) {
    let (tag, words) = (Val::of(steps::carry_tag(lanes.id(), &T::kernel_type())), T::kernel_type().words());
    let first = symbolic::mul(node, constant(words));
    let slot =
        |word| Cells::<u64>::atomic_symbolic(lanes.known_as(), symbolic::add(first, constant(FIRST_NODE + word)));
    ((0..words).map(slot).collect(), symbolic::shl(tag, constant(32)))
}

#[function]
fn post<T: Value>(lanes: &Lanes, node: usize, total: T) {
    forms!({ not_on_the_host() }, {
        let (slots, tag) = node_of::<T>(lanes, node);
        for (slot, word) in slots.into_iter().zip(steps::words_of(total.id())) {
            Atomic::store_symbolic(slot, symbolic::bitor(tag, symbolic::cast::<u64, u32>(Val::of(word))));
        }
        symbolic::unit()
    })
}

/// What [`post`] has stored, and whether all of it is there.
#[function]
fn peek<T: Value>(lanes: &Lanes, node: usize) -> (T, bool) {
    forms!({ not_on_the_host() }, {
        let (slots, tag) = node_of::<T>(lanes, node);
        let found = Vec::from_iter(slots.into_iter().map(Atomic::load_symbolic));
        let words = Vec::from_iter(found.iter().map(|&slot| symbolic::cast::<u32, u64>(slot).id()));
        let is_there = |slot| symbolic::eq(symbolic::bitand(slot, constant(u64::MAX << 32)), tag);
        let are_there = found.into_iter().map(is_there).fold(constant(true), symbolic::bitand);
        symbolic::pair(Val::of(steps::of_words(T::kernel_type(), &words)), are_there)
    })
}

/// Waits for up to 32 nodes from `first` on, and gives the sub-group's first lane their totals, combined in order.
#[function]
fn await_nodes<T: Value>(lanes: &Lanes, first: usize, count: u32, identity: T, operator: impl Fn(T, T) -> T) -> T {
    let own = lanes.number() % 32;
    let (mut total, mut is_missing) = (identity, own < count);
    while lanes.any(is_missing) {
        if is_missing {
            let (found, is_there) = peek::<T>(lanes, first + own as usize);
            (total, is_missing) = (found, !is_there);
        }
    }
    lanes.reduce_teams(32, total, operator)
}

#[function]
impl Lanes {
    /// Numbers the launch's work-groups in the order in which they start, so that one may wait for any with a lower turn.
    ///
    /// The lanes must be [able to wait](Self::can_wait). It has a barrier, and each work-group calls it once.
    pub fn take_turn(&self) -> usize {
        let (taken, counter, count) = (self.shared::<u64>(1), slots(self).atomic(0), item_count() as u64);
        if self.number() == 0 {
            let turn = if count > 1 { counter.fetch_add(1) } else { 0 };
            // The last to start leaves the counter as the next launch needs it.
            if (count > 1) & (turn + 1 == count) {
                counter.store(0);
            }
            taken.set(0, turn);
        }
        self.barrier();
        taken.get(0) as usize
    }

    /// Posts this work-group's total, waits for those of all earlier [turns](Self::take_turn), and gives them combined in order. The
    /// grouping depends only on the turn, so floats repeat bit for bit.
    ///
    /// The lanes agree on the total. It has a barrier, and each work-group calls it once.
    pub fn look_back<T: Value>(&self, turn: usize, total: T, identity: T, operator: impl Fn(T, T) -> T) -> T {
        self.look_back_if(true, turn, total, identity, operator)
    }

    /// The same, but a work-group that has no need of the earlier totals gets the identity, and does not wait for most of them. The lanes
    /// agree on the need.
    pub fn look_back_if<T: Value>(
        &self,
        is_needed: bool,
        turn: usize,
        total: T,
        identity: T,
        operator: impl Fn(T, T) -> T,
    ) -> T {
        let (of_levels, sub_groups, mut before) = (self.shared::<T>(8), self.count() / 32, identity);
        if item_count() > 1 {
            // The sub-groups share out the levels. No turn reaches a level in a launch with fewer items than its nodes stand for.
            self.unroll(8u32.div_ceil(sub_groups), |round| {
                let level = round * sub_groups + self.number() / 32;
                if level >= 8 || item_count() >> (5 * level) == 0 {
                    return;
                }
                let (node, mut start, mut start_below) = (turn >> (5 * level), 0, 0);
                for depth in 0..level {
                    (start_below, start) = (start, start + (item_count() >> (5 * depth)));
                }
                if (turn + 1) & ((1 << (5 * level)) - 1) == 0 {
                    let own = if level == 0 {
                        total
                    } else {
                        await_nodes(self, start_below + 32 * node, 32, identity, &operator)
                    };
                    if self.number() % 32 == 0 {
                        post(self, start + node, own);
                    }
                }
                let earlier = if is_needed { (node % 32) as u32 } else { 0 };
                let siblings = if earlier == 0 {
                    identity
                } else {
                    await_nodes(self, start + node / 32 * 32, earlier, identity, &operator)
                };
                if self.number() % 32 == 0 {
                    of_levels.set(level as usize, siblings);
                }
            });
            self.barrier();
            self.unroll(8, |level| {
                if turn >> (5 * level) != 0 {
                    before = operator(of_levels.get(level as usize), before);
                }
            });
        }
        before
    }
}
