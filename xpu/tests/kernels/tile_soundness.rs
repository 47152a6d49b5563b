//! Attempts to make views and tiles race, leave their bounds, or differ between devices.

use xpu::{Atomic, Axes, ErrorKind, Readable, Span, SpanMut, Writable, prelude::*};

use crate::{support::*, vector};

#[xpu::kernel]
fn add_up(#[tile] total: &mut Tile<i32, 1, 1>, #[tile] x: &Tile<i32, 4, 8>) {
    *total += x.sum();
}

#[test]
fn a_tile_of_one_element_is_loaded_beside_one_that_passes_an_edge() {
    each_style(|queue| {
        let (mut totals, x) = (vector(queue, [100, 200]), vector(queue, [1; 40]));
        add_up::launch(queue, totals.shaped_mut([1, 2])?, x.shaped([4, 10])?)?;
        assert_eq!(totals.to_vec()?, [132, 208]);
        Ok(())
    });
}

/// Only its own places of `a` are read, so that may stay in registers, while `b` may not.
#[xpu::kernel]
fn choose(#[tile] out: &mut Tile<i32, 2, 4>, #[index] i: usize) {
    let (mut a, mut b) = (*out, *out * 10);
    let chosen = if i == 0 { &mut a } else { &mut b };
    chosen.update(|_, old| old + 1);
    *out = a + b[[1, 3]];
}

#[test]
fn a_tile_that_is_chosen_in_a_branch_is_updated_once() {
    each_style(|queue| {
        let mut out = vector(queue, [1; 16]);
        choose::launch(queue, out.shaped_mut([4, 4])?)?;
        assert_eq!(out.to_vec()?, [12; 16]);
        Ok(())
    });
}

#[xpu::kernel]
fn fail(#[tile] out: &mut Tile<i32, 1, 4>, #[index] i: usize) {
    assert!(i != 1);
    *out = Tile::splat(7);
    assert!(i != 2);
}

#[test]
fn an_item_that_faults_stores_no_tile() {
    each_style(|queue| {
        let mut out = vector(queue, [1; 16]);
        fail::launch(queue, &mut out)?;
        refused(out.to_vec(), ErrorKind::Fault, &["assertion failed"]);
        assert_eq!(out.to_vec()?, [[7; 4], [1; 4], [1; 4], [7; 4]].concat());
        Ok(())
    });
}

#[xpu::kernel]
fn first_point(#[item] out: &mut [f32; 3], points: &NdSlice<[f32; 3], 1>) {
    let [x, y, z] = points[[0]];
    *out = [z, y, x];
}

#[test]
fn a_wide_load_does_not_pass_the_end_of_an_aligned_view() {
    each_style(|queue| {
        let (mut out, points) = (UsmVec::zeroed(queue, 1)?, vector(queue, [[1.0, 2.0, 3.0]]));
        first_point::launch(queue, &mut out, points.shaped([1])?)?;
        assert_eq!(out.to_vec()?, [[3.0, 2.0, 1.0]]);
        Ok(())
    });
}

#[derive(Clone, Copy, Debug, PartialEq, bytemuck::Pod, bytemuck::Zeroable, xpu::Data)]
#[repr(C)]
struct Record {
    key: u32,
    counts: [u16; 2],
}

/// It keeps tiles in a tuple and an `Option`, counts its places, and may return before it writes.
#[xpu::kernel]
fn mixed<const LANES: usize>(
    group: &mut Group,
    #[tile] out: &mut Tile<Record, 3, 5>,
    #[row] row: &mut [u32],
    #[item] mode: u32,
    visits: &[Atomic<u32>],
) {
    group.set_lanes(LANES);
    let keys = out.map(|own| own.key + own.counts[mode as usize % 2] as u32);
    let mut both = (keys, keys.map(|key| key + visits[0].fetch_add(1) * 0 + 1));
    let mut kept = None;
    for round in 0..mode {
        std::mem::swap(&mut both.0, &mut both.1);
        both.0 += both.1.row_sums().broadcast::<3, 5>();
        if round == 1 {
            kept = Some(both.0);
        }
    }
    group.update(row, |i, _| both.0[[i, i]]);
    let Some(kept) = kept else { return };
    out.update(|[y, x], old| Record { key: kept[[2 - y, x]], counts: [old.counts[1], old.counts[0]] });
}

fn mixed_agrees<const LANES: usize>(queue: &Queue) -> xpu::Result<()> {
    let outcome = |queue: &Queue| -> xpu::Result<_> {
        let mut out = vector(queue, (0..28).map(|key| Record { key, counts: [3, key as u16] }));
        let (mut rows, mut visits) = (UsmVec::zeroed(queue, 8)?, UsmVec::zeroed(queue, 1)?);
        let (view, modes) = (out.shaped_mut([7, 4])?.t().step([1, -1])?, vector(queue, [3, 0, 1, 2]));
        mixed::launch::<LANES>(queue, view, rows.rows_mut(2)?, &modes, &mut visits)?;
        Ok((out.to_vec()?, rows.to_vec()?, visits.to_vec()?))
    };
    assert_eq!(outcome(queue)?, outcome(&xpu::host::device().open()?.create_queue()?)?);
    Ok(())
}

#[test]
fn tiles_in_other_values_agree_with_the_host_at_any_number_of_lanes() {
    each_style(|queue| mixed_agrees::<1>(queue).and_then(|()| mixed_agrees::<128>(queue)));
}

#[xpu::kernel]
fn far_away(#[tile] out: &mut Tile<i32, 2, 3>, #[item] corner: [i64; 2], x: &NdSlice<i32, 2>) {
    *out = x.tile_at::<2, 3>([corner[0] as isize, corner[1] as isize], -1) + x.tile::<2, 3>([usize::MAX, 0]);
}

#[test]
fn a_tile_may_lie_anywhere_in_a_view_that_is_empty_or_huge() {
    each_style(|queue| {
        let (one, mut out, last) = (vector(queue, [5]), UsmVec::zeroed(queue, 18)?, i64::MAX - 2);
        let corners = vector(queue, [[0, last], [-1, -2], [i64::MIN, i64::MAX]]);
        let huge = one.shaped([1])?.broadcast([1, isize::MAX as usize])?;
        far_away::launch(queue, out.shaped_mut([6, 3])?, &corners, huge)?;
        assert_eq!(out.to_vec()?, [[5, 5, -1, -1, -1, -1], [-1, -1, -1, -1, -1, 5], [-1; 6]].concat());
        far_away::launch(queue, out.shaped_mut([6, 3])?, &corners, huge.slice([0..1, 0..0])?)?;
        assert_eq!(out.to_vec()?, [-1; 18]);
        assert!(huge.to_vec().is_err() && huge.to_contiguous().is_err() && huge.sum_along(0).is_err());
        Ok(())
    });
}

/// Memory with whatever axes its maker claims.
struct Claimed<'a>(SpanMut<'a>, Axes);

impl Readable<i32> for Claimed<'_> {
    fn span(&self) -> Span<'_> {
        self.0.as_span()
    }

    fn laid_out(&self) -> (Span<'_>, Option<&Axes>) {
        (self.0.as_span(), Some(&self.1))
    }
}

impl Writable<i32> for Claimed<'_> {
    fn span_mut(&mut self) -> SpanMut<'_> {
        self.0.reborrow()
    }

    fn laid_out_mut(&mut self) -> (SpanMut<'_>, Option<&Axes>) {
        (self.0.reborrow(), Some(&self.1))
    }
}

#[test]
fn a_launch_checks_the_axes_that_a_type_claims() {
    each_default_queue(|queue| {
        let (mut memory, mut totals) = (vector(queue, [0; 8]), vector(queue, [0]));
        let mut view = memory.view_mut();
        for (strides, cause) in [([3, 1], "overlap"), ([0, 1], "overlap"), ([5, 1], "leaves its memory")] {
            let claimed = Claimed(Writable::<i32>::span_mut(&mut view), Axes::new(&[2, 4], &strides, 0)?);
            refused(fail::launch(queue, claimed), ErrorKind::InvalidInput, &[cause]);
        }
        let claimed = Claimed(Writable::<i32>::span_mut(&mut view), Axes::dense(&[4, 8])?);
        refused(add_up::launch(queue, totals.shaped_mut([1, 1])?, claimed), ErrorKind::InvalidInput, &["leaves"]);
        Ok(())
    });
}

#[xpu::kernel]
fn reverse(#[tile] out: &mut Tile<[u32; 20], 2, 2>, x: &NdSlice<[u32; 20], 1>) {
    let (tile, first) = (x.tile_at::<2, 2>([-1], [9; 20]), out[[0, 0]]);
    out.update(|[y, x], old| std::array::from_fn(|at| tile[[y, x]][19 - at] + old[at] + first[at]));
}

#[test]
fn a_tile_of_long_elements_keeps_to_a_view_with_one_axis() {
    each_style(|queue| {
        let (mut out, x) = (vector(queue, [[1; 20]; 3]), vector(queue, [std::array::from_fn(|at| at as u32)]));
        reverse::launch(queue, &mut out, x.shaped([1])?)?;
        assert_eq!(out.to_vec()?, [[11; 20], std::array::from_fn(|at| 21 - at as u32), [11; 20]]);
        Ok(())
    });
}

#[xpu::kernel]
fn quadruple<const R: usize>(#[tile] x: &mut Tile<u32, R, 256>) {
    *x = *x + *x + *x + *x;
}

/// A CPU driver may run a kernel on the thread that waits for it.
#[test]
fn large_tiles_fit_the_stack_of_a_cpu_driver_or_are_refused() {
    each_default_queue(|queue| {
        if queue.device().info().kind() != xpu::DeviceKind::Cpu || is_slow(queue.device()) {
            return Ok(());
        }
        let mut x = UsmVec::filled(queue, 1 << 20, 1)?;
        quadruple::launch::<64>(queue, x.shaped_mut([4096, 256])?)?;
        assert!(x.to_vec()? == [4].repeat(1 << 20));
        match quadruple::launch::<256>(queue, x.shaped_mut([4096, 256])?) {
            outcome if is_host(queue.device()) => outcome?,
            outcome => refused(outcome, ErrorKind::Unsupported, &["its tiles"]),
        }
        x.wait()
    });
}
