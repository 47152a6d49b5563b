//! Views with a shape, compared with `ndarray`.

use fastrand::Rng;
use ndarray::{Array, Array4, ArrayView4, ArrayViewMut4, Axis, Slice, Zip};
use xpu::{ErrorKind::*, NdView, NdViewMut, Result, f16, prelude::*};

use crate::{support::*, vector};

#[xpu::kernel]
fn blur(#[item] out: &mut f32, #[index] [y, x]: [usize; 2], image: &xpu::NdSlice<f32, 2>) {
    let [_, width] = image.shape();
    *out = (image[[y, x]] + image[[y, (x + 1).min(width - 1)]]) / 2.0;
}

#[test]
fn an_image_is_cut_blurred_flipped_and_summed() {
    each_queue(|queue| {
        let (height, width) = (19, 45);
        let plain = Array::from_shape_fn((height, width), |(y, x)| (y * 100 + x * x) as f32);
        let (pixels, bias) = (UsmVec::from_array(queue, &plain)?, vector(queue, (0..width).map(|x| x as f32)));
        let (mut out, mut flipped) = (UsmVec::zeroed(queue, height * width)?, UsmVec::zeroed(queue, height * width)?);

        let image = pixels.shaped([height, width])?;
        let columns = image.t();
        let inner = image.slice([1..height - 1, 1..width - 1])?;
        let repeated = bias.shaped([1, width])?.broadcast([height, width])?;
        blur::launch(queue, out.shaped_mut([height, width])?, image)?;
        flipped.shaped_mut([width, height])?.copy_from(columns)?;
        let sums = columns.items().rows(height).reduce(0.0, xpu::op!(|a: f32, b: f32| a + b))?;

        assert_eq!(inner.to_array()?, plain.slice_each_axis(|_| Slice::new(1, Some(-1), 1)));
        assert_eq!(repeated.to_vec()?, bias.to_vec()?.repeat(height));
        let blurred = |(y, x): (usize, usize)| (plain[[y, x]] + plain[[y, (x + 1).min(width - 1)]]) / 2.0;
        assert_eq!(out.shaped([height, width])?.to_array()?, Array::from_shape_fn(plain.dim(), blurred));
        assert_eq!(flipped.shaped([width, height])?.to_array()?, plain.t());
        assert_eq!(flipped.to_vec()?, UsmVec::from_array(queue, &plain.t())?.to_vec()?);
        assert_eq!(sums.to_vec()?, plain.sum_axis(Axis(0)).to_vec());
        Ok(())
    });
}

/// A random way to cut a view of some shape from a larger array, whose axes are in another order.
#[derive(Debug)]
struct Cut {
    whole: [usize; 4],
    order: [usize; 4],
    ranges: [std::ops::Range<usize>; 4],
    steps: [isize; 4],
}

impl Cut {
    fn new(random: &mut Rng, shape: [usize; 4]) -> Self {
        let (mut order, mut whole, is_plain) = ([0, 1, 2, 3], [0; 4], random.u8(..4) == 0);
        if random.bool() {
            random.shuffle(&mut order);
        }
        let steps = shape.map(|_| if is_plain { 1 } else { [1, 1, 1, 1, 1, -1, 2, -3][random.usize(..8)] });
        let ranges = std::array::from_fn(|axis| {
            let [before, after] = [(); 2].map(|()| if is_plain { 0 } else { random.usize(..5).saturating_sub(2) });
            let len =
                (shape[axis] * isize::unsigned_abs(steps[axis])).saturating_sub(isize::unsigned_abs(steps[axis]) - 1);
            whole[order[axis]] = before + len + after;
            before..before + len
        });
        Self { whole, order, ranges, steps }
    }

    fn array<T>(&self, element: impl FnMut() -> T) -> Array4<T> {
        Array::from_shape_simple_fn(self.whole, element)
    }

    fn slice(&self, axis: Axis) -> Slice {
        Slice::from(self.ranges[axis.0].clone()).step_by(self.steps[axis.0])
    }

    fn plain<'a, T>(&self, array: &'a Array4<T>) -> ArrayView4<'a, T> {
        let mut view = array.view().permuted_axes(self.order);
        view.slice_each_axis_inplace(|own| self.slice(own.axis));
        view
    }

    fn plain_mut<'a, T>(&self, array: &'a mut Array4<T>) -> ArrayViewMut4<'a, T> {
        let mut view = array.view_mut().permuted_axes(self.order);
        view.slice_each_axis_inplace(|own| self.slice(own.axis));
        view
    }

    fn of<'a, T: xpu::Pod>(&self, vector: &'a UsmVec<T>) -> Result<NdView<'a, T, 4>> {
        vector.shaped(self.whole)?.permute(self.order)?.slice(self.ranges.clone())?.step(self.steps)
    }

    fn of_mut<'a, T: xpu::Pod>(&self, vector: &'a mut UsmVec<T>) -> Result<NdViewMut<'a, T, 4>> {
        vector.shaped_mut(self.whole)?.permute(self.order)?.slice(self.ranges.clone())?.step(self.steps)
    }
}

fn shape(random: &mut Rng, queue: &Queue) -> [usize; 4] {
    let most = if is_oclgrind(queue.device()) { 500 } else { 6000 };
    let mut draw =
        || [(); 4].map(|()| [1, 1, 2, 3, 4, 8, 13, 16, 50, 67, 130, random.usize(..300)][random.usize(..12)]);
    std::iter::repeat_with(&mut draw)
        .find(|shape| shape.iter().map(|len| *len.max(&1)).product::<usize>() < most)
        .unwrap()
}

/// Each new arrangement of strides is a build, which CPU drivers are slow at.
fn rounds(queue: &Queue, most: u64) -> std::ops::Range<u64> {
    0..if queue.device().info().kind() == xpu::DeviceKind::Cpu && !is_host(queue.device()) { most / 12 } else { most }
}

fn copies<T: xpu::Pod + PartialEq + std::fmt::Debug>(queue: &Queue, element: fn(u32) -> T) -> Result<()> {
    for seed in rounds(queue, 48) {
        let mut random = Rng::with_seed(seed + 100 * size_of::<T>() as u64);
        let shape = shape(&mut random, queue);
        let [from, to] = [(); 2].map(|()| Cut::new(&mut random, shape));
        let [source, mut expected] = [&from, &to].map(|cut| cut.array(|| element(random.u32(..))));
        let (on_device, mut target) = (UsmVec::from_array(queue, &source)?, UsmVec::from_array(queue, &expected)?);
        match seed % 4 {
            0 => to.of_mut(&mut target)?.copy_from_slice(&from.of(&on_device)?.to_vec()?)?,
            _ => to.of_mut(&mut target)?.copy_from(from.of(&on_device)?)?,
        }
        to.plain_mut(&mut expected).assign(&from.plain(&source));
        assert!(target.shaped(to.whole)?.to_array()? == expected, "{from:?} to {to:?}");
        if seed % 8 == 1 {
            to.of_mut(&mut target)?.fill(element(7))?;
            to.plain_mut(&mut expected).fill(element(7));
            assert!(target.shaped(to.whole)?.to_array()? == expected, "a fill of {to:?}");
        }
    }
    Ok(())
}

#[test]
fn copies_between_random_views_agree_with_ndarray() {
    each_style(|queue| {
        copies(queue, |bits| bits)?;
        copies(queue, |bits| bits as u8)?;
        copies(queue, |bits| [bits as u16, 1, 2])?;
        copies(queue, |bits| u64::from(bits) << 9)
    });
}

#[xpu::kernel]
fn mix(#[item] out: &mut u32, #[index] number: usize, #[item] a: u32, #[item] b: u32) {
    if a % 5 != 0 {
        *out = a * 3 + b + number as u32;
    }
}

#[xpu::kernel]
fn look_up(#[item] out: &mut u32, #[index] place: [usize; 4], table: &NdSlice<u32, 4>) {
    let [a, b, c, d] = place;
    *out += table[place] ^ table.get([a, b + 1, c, d.wrapping_sub(1)]).copied().unwrap_or(9);
}

#[test]
fn kernels_and_reductions_on_random_views_agree_with_ndarray() {
    each_style(|queue| {
        for seed in rounds(queue, 72) {
            let mut random = Rng::with_seed(seed);
            let shape = shape(&mut random, queue);
            let thin = shape.map(|len| if random.bool() { 1 } else { len });
            let [to, first, second] = [shape, shape, thin].map(|shape| Cut::new(&mut random, shape));
            let [mut expected, a, b] = [&to, &first, &second].map(|cut| cut.array(|| random.u32(..1000)));
            let [mut out, own_a, own_b] = [&expected, &a, &b].map(|array| UsmVec::from_array(queue, array).unwrap());
            let (own_a, own_b) = (first.of(&own_a)?, second.of(&own_b)?.broadcast(shape)?);
            let (a, b, case) = (first.plain(&a), second.plain(&b), format!("{to:?} {first:?} {second:?}"));
            let b = b.broadcast(shape).unwrap();

            mix::launch(queue, to.of_mut(&mut out)?, own_a, own_b)?;
            look_up::launch(queue, to.of_mut(&mut out)?, own_a)?;
            for (number, (out, (&a, &b))) in to.plain_mut(&mut expected).iter_mut().zip(a.iter().zip(&b)).enumerate() {
                mix(out, number, a, b);
            }
            Zip::indexed(to.plain_mut(&mut expected)).for_each(|(i, j, k, l), out| {
                *out += a[[i, j, k, l]] ^ a.get([i, j + 1, k, l.wrapping_sub(1)]).copied().unwrap_or(9);
            });
            assert!(out.shaped(to.whole)?.to_array()? == expected, "{case}");

            let axis = random.usize(..4);
            assert_eq!(own_a.sum_along(axis)?.to_vec()?, Vec::from_iter(a.sum_axis(Axis(axis))), "{axis} of {case}");
            // This operator does not commute.
            let last_odd = op!(|a: u32, b: u32| if b % 2 == 1 { b } else { a });
            let found = a.fold_axis(Axis(axis), 0, |&a, &b| if b % 2 == 1 { b } else { a });
            let ours = own_a.items().map(op!(|a: u32| a % 2 * a)).collect()?;
            assert_eq!(
                ours.shaped(shape)?.reduce_along(axis, 0, last_odd)?.to_vec()?,
                Vec::from_iter(found),
                "{axis} of {case}"
            );
            if seed % 3 == 0 {
                let (mut sums, scanned) =
                    (a.to_owned(), own_a.inclusive_scan_along(axis, 0, op!(|a: u32, b: u32| a + b))?);
                sums.accumulate_axis_inplace(Axis(axis), |before, own| *own += before);
                assert!(scanned.shaped(shape)?.to_array()? == sums, "{axis} of {case}");
                let products = own_a.items().zip(own_b).map(op!(|(a, b): (u32, u32)| a as u64 * b as u64));
                assert_eq!(products.sum()?, a.iter().zip(&b).map(|(a, b)| u64::from(a * b)).sum::<u64>(), "{case}");
            }
        }
        Ok(())
    });
}

#[test]
fn a_reshape_keeps_the_order_or_says_that_it_needs_a_copy() {
    let (queue, mut kept) = (xpu::host::device().open().unwrap().create_queue().unwrap(), 0);
    for seed in 0..300 {
        let mut random = Rng::with_seed(seed);
        let shape @ [a, b, c, d] = shape(&mut random, &queue);
        let cut = Cut::new(&mut random, shape);
        let array = cut.array(|| random.u16(..));
        let (vector, plain) = (UsmVec::from_array(&queue, &array).unwrap(), cut.plain(&array));
        let new = [[a * b, c, d], [a, b * c, d], [a, b, c * d], [d, 1, a * b * c], [b, a, c * d]][random.usize(..5)];
        match cut.of(&vector).unwrap().reshape(new) {
            Ok(view) => {
                assert_eq!(view.to_vec().unwrap(), Vec::from_iter(plain.iter().copied()), "{cut:?} as {new:?}");
                kept += 1;
            }
            Err(error) => assert!(plain.to_shape(new).unwrap().is_owned(), "{error}"),
        }
    }
    assert!((50..290).contains(&kept), "{kept}");
}

#[test]
fn long_axes_are_summed_closely() {
    each_style(|queue| {
        let long = if is_oclgrind(queue.device()) { 9001 } else { 70_001 };
        for shape in [[1, long], [long, 3], [3, long], [70, 300], [9, 1001]] {
            let plain = Array::from_shape_fn(shape, |(y, x)| 0.1 + ((y * 7 + x) % 11) as f32);
            let values = UsmVec::from_array(queue, &plain)?;
            for axis in 0..2 {
                let (found, exact) =
                    (values.shaped(shape)?.sum_along(axis)?.to_vec()?, plain.mapv(f64::from).sum_axis(Axis(axis)));
                assert_eq!(found.len(), exact.len());
                assert!(
                    found.iter().zip(exact).all(|(&found, exact)| (f64::from(found) / exact - 1.0).abs() < 2e-6),
                    "{shape:?}"
                );
            }
        }
        let ones = UsmVec::filled(queue, 1, f16::ONE)?;
        assert_eq!(ones.shaped([1])?.broadcast([4000, 2])?.sum_along(0)?.to_vec()?, [f16::from_f32(4000.0); 2]);
        Ok(())
    });
}

#[xpu::kernel]
fn first_of(#[item] out: &mut u32, table: &[u32]) {
    *out = table[0];
}

#[xpu::kernel]
fn mark(#[index] [y, x]: [usize; 2], marks: &[xpu::Atomic<u32>]) {
    marks[3 * y + x].fetch_add(1);
}

#[test]
fn bad_shapes_are_refused_before_anything_runs() {
    each_default_queue(|queue| {
        let (source, mut target) = (vector(queue, 0..12u32), vector(queue, [7u32; 12]));
        let matrix = source.shaped([3, 4])?;
        refused(source.shaped([5, 3]), InvalidInput, &["[5, 3]", "[12]"]);
        refused(source.shaped([1 << 40, 1 << 40, 0]), InvalidInput, &["overflows"]);
        refused(matrix.reshape([5, 2]), InvalidInput, &["[5, 2]", "[3, 4]", "differ"]);
        refused(matrix.t().reshape([12]), InvalidInput, &["[12]", "[4, 3]", "copy it"]);
        refused(matrix.broadcast([3, 8]), InvalidInput, &["[3, 4]", "[3, 8]"]);
        refused(matrix.permute([1, 1]), InvalidInput, &["[1, 1]", "[3, 4]"]);
        refused(matrix.slice([0..3, 2..5]), InvalidInput, &["2..5", "[3, 4]"]);
        refused(matrix.step([1, 0]), InvalidInput, &["steps of 0"]);
        refused(matrix.sum_along(2), InvalidInput, &["no axis 2"]);
        refused(source.strided([3, 4], [5, 1], 0), InvalidInput, &["[5, 1]", "12 elements"]);
        refused(source.strided([3, 4], [-4, 1], 7), InvalidInput, &["leaves its memory"]);
        refused(source.strided([3, 2], [isize::MAX, isize::MIN], 0), InvalidInput, &["leaves its memory"]);
        for strides in [[3, 1], [0, 1], [1, 1], [2, 2]] {
            refused(target.strided_mut([3, 4], strides, 0), InvalidInput, &["overlap itself"]);
        }
        refused(target.shaped_mut([4, 3])?.copy_from(matrix), InvalidInput, &["[3, 4]", "[4, 3]"]);
        refused(mix::launch(queue, target.shaped_mut([4, 3])?, matrix, matrix), InvalidInput, &["[3, 4]", "[4, 3]"]);
        refused(
            mix::launch(queue, target.slice_mut(1..)?, matrix.t(), matrix.t()),
            InvalidInput,
            &["11 items", "12 items"],
        );
        refused(look_up::launch(queue, &mut target, source.shaped([1, 1, 3, 4])?), InvalidInput, &["4 axes", "[12]"]);
        refused(first_of::launch(queue, &mut target, matrix.t()), ArgumentMismatch, &["`table`", "NdSlice"]);
        refused(mark::launch(queue, [1 << 30, 1 << 30], &mut target), InvalidInput, &["more than"]);
        assert_eq!(target.to_vec()?, [7; 12]);

        let nothing = matrix.slice([1..1, 0..4])?;
        mix::launch(queue, target.shaped_mut([3, 4])?.slice([3..3, 0..4])?, nothing, nothing)?;
        mark::launch(queue, [5, 0], &mut target)?;
        mark::launch(queue, [2, 3], &mut target)?;
        assert_eq!((nothing.sum_along(0)?.to_vec()?, nothing.sum_along(1)?.len()), (vec![0; 4], 0));
        assert_eq!(target.to_vec()?, [[8; 6], [7; 6]].concat());

        look_up::launch(queue, target.shaped_mut([1, 1, 2, 6])?, source.shaped([1, 1, 3, 4])?)?;
        refused(target.to_vec(), Fault, &["look_up", "and the length is 4"]);
        Ok(())
    });
}

#[test]
fn a_view_is_copied_from_another_engine() {
    each_default_queue(|queue| {
        let other = xpu::host::device().open()?.create_queue()?;
        let (source, mut target) = (vector(&other, 0..6u8), vector(queue, [9u8; 8]));
        target.shaped_mut([2, 4])?.slice([0..2, 1..4])?.copy_from(source.shaped([3, 2])?.t())?;
        assert_eq!(target.to_vec()?, [9, 0, 2, 4, 9, 1, 3, 5]);
        Ok(())
    });
}
