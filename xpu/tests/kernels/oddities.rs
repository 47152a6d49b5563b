//! Programs within the subset on which the two forms of a kernel, or a group's lanes, could part ways.

#![allow(clippy::all, reason = "the cases are odd on purpose")]

use xpu::{Atomic, ErrorKind, Group, prelude::*};

use crate::{subset::cases, support::*, vector};

cases! {
    a_copy_of_a_borrowed_temporary_is_a_copy(n = 3) -> [3, 9] {
        let borrowed = &[n as i64, 1];
        let mut copy = *borrowed;
        copy[0] = 9;
        [borrowed[0], copy[0]]
    }

    a_part_that_is_bound_with_its_whole_is_a_copy(n = 3) -> [3, 9] {
        let mut whole @ (part, _) = ([n as i64, 1], 2);
        whole.0[0] = 9;
        [part[0], whole.0[0]]
    }

    a_range_of_all_numbers_keeps_its_last(n = 0) -> [-1, i64::MAX, 2, -1] {
        let (mut out, zero) = ([0; 4], n as u64);
        for i in (zero..=u64::MAX).rev() {
            out[0] = i as i64;
            break;
        }
        for i in (i64::MIN + n as i64..=i64::MAX).rev() {
            out[1] = i;
            break;
        }
        for i in (zero..=u64::MAX).step_by(usize::MAX) {
            (out[2], out[3]) = (out[2] + 1, i as i64);
        }
        out
    }

    an_empty_range_stays_empty(n = 5) -> [0] {
        let mut rounds = 0;
        for _ in (n..n).rev().step_by(2) { rounds += 1; }
        for _ in (n as u8..=4).step_by(3).rev() { rounds += 1; }
        for _ in (n..i32::MIN).rev() { rounds += 1; }
        [rounds]
    }
}

macro_rules! with_label {
    ($outer:tt) => {
        cases! {
            a_macros_label_does_not_hide_its_callers(n = 3) -> [1] {
                let mut rounds = 0;
                $outer: for _ in 0..n {
                    'rounds: for i in 0..n {
                        if i == 0 { continue 'rounds; }
                        rounds += 1;
                        break $outer;
                    }
                }
                [rounds]
            }
        }
    };
}
with_label!('rounds);

#[xpu::kernel]
fn message_that_panics(#[item] at: usize, table: &[u32]) {
    assert!(at < table.len(), "{} is past the end", table[at]);
}

#[test]
fn a_fault_in_a_message_is_the_one_that_is_reported() {
    each_default_queue(|queue| {
        message_that_panics::launch(queue, &vector(queue, [7]), &vector(queue, [1]))?;
        refused(queue.finish(), ErrorKind::Fault, &["the index is 7, and the length is 1"]);
        queue.finish()
    });
}

#[xpu::kernel]
fn huge_item(#[item] x: &mut u32, #[item] item: [u32; 1 << 20]) {
    *x = item[*x as usize];
}

#[test]
fn an_item_cannot_overflow_the_hosts_stack() {
    each_default_queue(|queue| {
        let (mut x, item) = (vector(queue, [7]), UsmVec::<u32>::unfilled(queue, 1 << 20)?);
        let outcome = huge_item::launch(queue, &mut x, item.view().cast::<[u32; 1 << 20]>()?);
        refused(outcome.and(queue.finish()), ErrorKind::Unsupported, &["4194304 bytes"]);
        Ok(())
    });
}

/// Each step reads what other lanes wrote in the one before, and a round may end at any of them.
#[xpu::kernel]
fn relay(group: &mut Group, #[row] row: &mut [u32], #[row] windows: &[u32], counts: &[Atomic<u32>], #[index] i: usize) {
    for round in 0..4 {
        let reversed: [u32; 40] = group.array(|k| row[39 - k] + windows[k]);
        if (reversed[round] + i as u32) % 3 == 0 {
            continue;
        }
        row[round] = reversed[5];
        let first = row[0];
        group.update(&mut row[round..], |k, old| old ^ reversed[k] + first);
        let bins: [u32; 4] = group.tally(row.len(), |k, bins| bins.add(row[k] as usize % 4, 1));
        group.for_each(bins[0] as usize, |_| _ = counts[i].fetch_add(1));
        row[39] += counts[i].load() + group.max(bins.len(), |k| bins[k]);
        if row[39] % 5 == 0 {
            return;
        }
    }
}

#[test]
fn lanes_see_each_others_stores_whichever_way_a_round_ends() {
    let (start, windows) = (Vec::from_iter((0..160).map(|k| k * k % 97)), Vec::from_iter(0..43));
    let (mut expected, counts) = (start.clone(), [0; 4].map(Atomic::new));
    for (i, row) in expected.chunks_mut(40).enumerate() {
        relay(&mut Group::new(), row, &windows[i..i + 40], &counts, i);
    }
    each_style(|queue| {
        let (mut rows, windows) = (vector(queue, start.clone()), vector(queue, windows.clone()));
        relay::launch(queue, rows.rows_mut(40)?, windows.strided_rows(40, 1)?, &mut vector(queue, [0; 4]))?;
        assert_eq!(rows.to_vec()?, expected);
        Ok(())
    });
}

#[xpu::kernel]
fn strides(#[item] out: &mut u32, #[item] first: usize, #[item] step: usize, table: &[u32]) {
    for round in 0..5 {
        *out += table[first + round * step];
    }
}

#[test]
fn an_index_that_wraps_back_into_range_at_the_loops_end_is_a_fault() {
    each_style(|queue| {
        for (first, step) in [(0, 1 << 62), (0, 1 << 63), (1, usize::MAX), (usize::MAX, 1), (3, (1 << 62) + 1)] {
            let (mut out, table) = (vector(queue, [0]), vector(queue, [1; 8]));
            strides::launch(queue, &mut out, &vector(queue, [first]), &vector(queue, [step]), &table)?;
            refused(out.to_vec(), ErrorKind::Fault, &["index out of range"]);
        }
        Ok(())
    });
}

#[derive(Clone, Copy, Debug, PartialEq, bytemuck::Pod, bytemuck::Zeroable, xpu::Data)]
#[repr(C)]
struct Tallied {
    latest: [u32; 2],
    count: u64,
}

#[xpu::kernel]
fn tally(#[item] out: &mut Tallied, #[item] earlier: Tallied, #[item] later: Tallied) {
    let mut both = earlier;
    let mut next = later;
    next.count *= 2;
    both.latest = next.latest;
    both.count += next.count;
    *out = both;
}

#[test]
fn a_copy_of_a_structs_first_field_keeps_the_others() {
    each_style(|queue| {
        let [mut out, earlier, later] = [0, 1, 2].map(|n| vector(queue, [Tallied { latest: [n, 7], count: n.into() }]));
        tally::launch(queue, &mut out, &earlier, &later)?;
        assert_eq!(out.to_vec()?, [Tallied { latest: [2, 7], count: 5 }]);
        Ok(())
    });
}
