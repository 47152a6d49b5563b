//! `unsafe` kernels: those that are written for each lane, those with cells, and those that take a chain.

use xpu::{Cells, Chain, ErrorKind, Hardware, Lanes, Sequence, kernel, op, prelude::*};

use crate::support::*;

/// Lanes that the device has, up to so many.
fn lanes_up_to(queue: &Queue, most: u32) -> u32 {
    Hardware::of(queue.engine()).most_lanes().min(most)
}

/// Maps `x` to `a * x + b`. Such maps combine in an order that matters.
#[xpu::function]
fn then([a, b]: [u32; 2], [c, d]: [u32; 2]) -> [u32; 2] {
    [a * c, b * c + d]
}

fn maps(len: usize) -> Vec<[u32; 2]> {
    let mut random = fastrand::Rng::with_seed(3);
    (0..len).map(|_| [random.u32(..) | 1, random.u32(..)]).collect()
}

fn before_each(maps: &[[u32; 2]]) -> impl Iterator<Item = [u32; 2]> {
    maps.iter().scan([1, 0], |total, &map| Some(std::mem::replace(total, then(*total, map))))
}

/// Scans the maps of each work-group. If those can wait for each other, the scan goes through all of them.
///
/// # Safety
/// Each lane of each item has a map.
#[kernel]
unsafe fn scan(lanes: &Lanes, #[index] item: usize, maps: &Cells<[u32; 2]>) {
    let turn = if lanes.can_wait() { lanes.take_turn() } else { item };
    let own = turn * lanes.count() as usize + lanes.number() as usize;
    let (before, total) = lanes.scan(maps.get(own), [1, 0], |a, b| then(a, b));
    let carry = if lanes.can_wait() { lanes.look_back(turn, total, [1, 0], |a, b| then(a, b)) } else { [1, 0] };
    maps.set(own, then(carry, before));
}

#[test]
fn lanes_scan_in_their_order_and_look_back_where_they_can() {
    each_style(|queue| {
        for (most, groups) in [(1, 5), (32, 1100), (64, 3), (256, 1), (256, 67)] {
            let lanes = lanes_up_to(queue, most);
            let plain = maps(groups * lanes as usize);
            let mut on_device = UsmVec::from_slice(queue, &plain)?;
            // SAFETY: there is a map for each lane.
            unsafe { scan::launch(queue, lanes, groups, &mut on_device) }?;
            let span =
                if Hardware::of(queue.engine()).can_wait() && lanes >= 32 { plain.len() } else { lanes as usize };
            assert!(
                on_device.to_vec()?.into_iter().eq(plain.chunks(span).flat_map(before_each)),
                "{groups} of {lanes}"
            );
        }
        Ok(())
    });
}

/// Reverses each work-group's items, and gives 7 for one that a filter drops.
///
/// # Safety
/// Each lane of each item has an item of the chain, and a cell.
#[kernel]
unsafe fn reverse<C: Chain<Item = u32>>(
    lanes: &Lanes,
    #[index] part: usize,
    items: &Sequence<'_, C>,
    out: &Cells<u32>,
) {
    let (number, count) = (lanes.number() as usize, lanes.count() as usize);
    let own = lanes.item(items, part * count + number).unwrap_or(7);
    let theirs = lanes.either(
        || own,
        || {
            let room = lanes.shared::<u32>(lanes.count());
            room.set(number, own);
            lanes.barrier();
            room.get(count - 1 - number)
        },
    );
    out.set(part * count + number, theirs);
}

#[test]
fn lanes_take_a_chain_and_pass_their_barrier_after_a_fault() {
    each_style(|queue| {
        let (lanes, mut out) = (lanes_up_to(queue, 64), UsmVec::zeroed(queue, 192)?);
        let x = UsmVec::from_iter(queue, 0..192u32)?;
        let mut run = |pole: u32| {
            let items = x.items().filter(op!(|x: u32| x % 3 != 0)).map(op!(|x: u32| 1000 / x.abs_diff(pole)));
            // SAFETY: all three have one length.
            unsafe { reverse::launch(queue, lanes, 192 / lanes as usize, &items, &mut out) }?;
            out.to_vec()
        };
        let mut expected =
            Vec::from_iter((0..192).map(|x: u32| if x.is_multiple_of(3) { 7 } else { 1000 / x.abs_diff(99) }));
        expected.chunks_mut(lanes as usize).for_each(<[u32]>::reverse);
        assert_eq!(run(99)?, expected);
        refused(run(100), ErrorKind::Fault, &["division by zero"]);
        Ok(())
    });
}

#[test]
fn a_count_of_lanes_that_the_device_lacks_is_refused() {
    each_default_queue(|queue| {
        let mut maps = UsmVec::zeroed(queue, 4096)?;
        for lanes in [0, 3, 2 * lanes_up_to(queue, 1024)] {
            // SAFETY: there are maps enough.
            let outcome = unsafe { scan::launch(queue, lanes, 1, &mut maps) };
            assert!(outcome.is_err_and(|error| error.to_string().contains("lanes")), "{lanes}");
        }
        Ok(())
    });
}

/// # Safety
/// There is a cell for each item.
#[kernel]
unsafe fn shift_down(lanes: &Lanes, #[index] item: usize, cells: &Cells<u32>) {
    cells.set(item + lanes.number() as usize, cells.get(item + lanes.number() as usize + 1));
}

#[test]
fn the_interpreter_finds_lanes_that_race_or_leave_their_cells() {
    if interpreted_style().is_none() {
        return skip("it needs the interpreter");
    }
    for (lanes, len, words) in [(64, 65, "race"), (1, 1, "4 bytes at 4, of 4")] {
        each_default_queue(|queue| {
            let mut cells = UsmVec::zeroed(queue, len)?;
            // SAFETY: the interpreter checks each access before it makes it.
            let outcome = unsafe { shift_down::launch(queue, lanes, 1, &mut cells) }.and_then(|()| cells.to_vec());
            let said = outcome.unwrap_err().to_string();
            assert!(said.contains(words), "{said}");
            Ok(())
        });
    }
}

/// # Safety
/// There is a cell.
#[kernel]
unsafe fn apply(lanes: &Lanes, #[index] _item: usize, cells: &Cells<u32>, operator: impl Fn(u32) -> u32) {
    if lanes.number() == 0 {
        cells.set(0, operator(cells.get(0)));
    }
}

#[test]
fn an_operators_endless_loop_is_not_undefined() {
    let spin = op!(|x: u32| {
        while x == 7 {}
        x
    });
    let text = apply::opencl_c(&xpu::host::device(), 1, spin).unwrap();
    assert!(text.contains("ulong rounds_"), "{text}");
}
