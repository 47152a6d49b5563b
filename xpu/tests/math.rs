//! Products, attention and norms on every device, beside plain loops in `f64`.

#![forbid(unsafe_code)]

mod support;

use fastrand::Rng;
use ndarray::{Array, Array4, Axis};
use support::*;
use xpu::{
    __private::{Style, assume_systolic_arrays, multiplies_known_matrices, pose_as},
    ComputeCapability, ErrorKind, Float, Hardware, NdView, Numeric, Result, bf16, f16,
    math::{self, Attention, Mask, Matmul, attention, matmul},
    prelude::*,
};

/// Runs on each device, and where Hopper's instructions can run, also with those of the cards before it.
fn each_form(test: impl Fn(&Queue) -> Result<()>) {
    let [hopper, older @ ..] = [9, 8, 7].map(|major| ComputeCapability::new(major, 0));
    if interpreted_style() != Some(Style::SubGroups(32)) {
        each_default_queue(&test);
    }
    each_device(|device| {
        for card in older.into_iter().chain(interpreted_style().map(|_| hopper)) {
            let engine = open(device);
            if (is_host(device) || Hardware::of(&engine).has_tensor_cores()) && pose_as(&engine, card).is_ok() {
                println!("as {card:?}");
                test(&engine.create_queue().unwrap()).unwrap();
            }
        }
    });
}

/// The same, but not where a CPU imitates a GPU's lanes, which takes minutes. The interpreter has those forms.
fn each_quick_form(test: impl Fn(&Queue) -> Result<()>) {
    let is_imitated = devices().iter().any(is_oclgrind) || setup().starts_with("ze-");
    if is_imitated { skip("this driver is too slow") } else { each_form(test) }
}

/// How many times larger than the least a test's shapes may be.
fn scale(queue: &Queue) -> usize {
    if queue.device().info().is_discrete_gpu() && !is_slow(queue.device()) { 2 } else { 1 }
}

/// Numbers in a vector, amid NaNs or other wrong ones, and the same as an array.
struct Tensor<T> {
    vector: UsmVec<T>,
    whole: [usize; 4],
    first: usize,
    is_turned: bool,
    plain: Array4<f64>,
}

impl<T: Numeric> Tensor<T> {
    /// The low bit of the layout turns it, and the next puts its lines out of alignment.
    fn new(queue: &Queue, random: &mut Rng, shape: [usize; 4], layout: usize) -> Result<Self> {
        let size = if T::from_f32(0.5) == T::ZERO { 100.0 } else { 1.0 };
        let plain = Array::from_shape_simple_fn(shape, || T::from_f64((random.f64() * 2.0 - 1.0) * size).to_f64());
        let (is_turned, first, mut whole) = (layout & 1 == 1, layout >> 1 & 1, shape);
        if is_turned {
            whole.swap(2, 3);
        }
        whole[3] = (whole[3] + 1).next_multiple_of(16) + first;
        let at = |(a, b, line, place): (usize, usize, usize, usize)| {
            let index = if is_turned {
                [a, b, place.wrapping_sub(first), line]
            } else {
                [a, b, line, place.wrapping_sub(first)]
            };
            T::from_f64(plain.get(index).copied().unwrap_or(f64::NAN))
        };
        Ok(Self {
            vector: UsmVec::from_array(queue, &Array::from_shape_fn(whole, at))?,
            whole,
            first,
            is_turned,
            plain,
        })
    }

    fn ranges(&self) -> [std::ops::Range<usize>; 4] {
        let [a, b, lines, _] = self.whole;
        [0..a, 0..b, 0..lines, self.first..self.first + self.plain.shape()[3 - usize::from(self.is_turned)]]
    }

    fn view(&self) -> NdView<'_, T, 4> {
        let view = self.vector.shaped(self.whole).unwrap().slice(self.ranges()).unwrap();
        if self.is_turned { view.t() } else { view }
    }

    fn view_mut(&mut self) -> xpu::NdViewMut<'_, T, 4> {
        let ranges = self.ranges();
        let view = self.vector.shaped_mut(self.whole).unwrap().slice(ranges).unwrap();
        if self.is_turned { view.t() } else { view }
    }

    #[track_caller]
    fn assert_is(&self, expected: &Array4<f64>, bound: impl Fn([usize; 4], f64) -> f64, case: &str) {
        let found = self.view().to_array().unwrap().mapv(T::to_f64);
        let wrong = T::from_f64(f64::NAN).to_f64().to_bits();
        for (place, own) in self.vector.to_vec().unwrap().into_iter().enumerate() {
            let is_inside = self.ranges()[3].contains(&(place % self.whole[3]));
            assert!(
                is_inside || own.to_f64().to_bits() == wrong,
                "{case} has changed element {place}, outside its view"
            );
        }
        for ((a, b, c, d), &exact) in expected.indexed_iter() {
            let found = found[[a, b, c, d]];
            assert!(
                (found - exact).abs() <= bound([a, b, c, d], exact),
                "{found} for {exact} at {:?} of {case}",
                [a, b, c, d]
            );
        }
    }
}

fn product(a: &Array4<f64>, b: &Array4<f64>) -> Array4<f64> {
    let (outer, inner, m, _) = a.dim();
    let mut c = Array::zeros([outer, inner, m, b.dim().3]);
    for (i, j) in (0..outer).flat_map(|i| (0..inner).map(move |j| (i, j))) {
        let [a, b] = [a, b].map(|all| all.index_axis(Axis(0), i).index_axis_move(Axis(0), j));
        c.index_axis_mut(Axis(0), i).index_axis_mut(Axis(0), j).assign(&a.dot(&b));
    }
    c
}

/// `errors` are the relative ones of a sum's type and of the result's. Each two bits of the layouts are those of a tensor.
fn multiplies<T: Numeric, O: Numeric>(
    queue: &Queue,
    errors: [f64; 2],
    [batch, m, k, n]: [usize; 4],
    layouts: usize,
) -> Result<()> {
    let (random, case) =
        (&mut Rng::with_seed((m * n + k) as u64), format!("{batch} × {m} × {k} × {n}, layouts {layouts:06b}"));
    let (a, b) = (
        Tensor::<T>::new(queue, random, [1, batch, m, k], layouts)?,
        Tensor::<T>::new(queue, random, [1, batch, k, n], layouts >> 2)?,
    );
    let mut c = Tensor::<O>::new(queue, random, [1, batch, m, n], layouts >> 4)?;
    matmul(queue, c.view_mut(), a.view(), b.view())?;
    // Each product is at most 1 or is exact.
    c.assert_is(
        &product(&a.plain, &b.plain),
        |_, exact| errors[0] * (k * k.isqrt()) as f64 + errors[1] * exact.abs() + 1e-7,
        &case,
    );
    let first = c.vector.to_vec()?;
    matmul(queue, c.view_mut(), a.view(), b.view())?;
    assert!(
        xpu::bytemuck::cast_slice::<O, u8>(&first) == xpu::bytemuck::cast_slice::<O, u8>(&c.vector.to_vec()?),
        "{case} does not repeat"
    );
    Ok(())
}

const F32: f64 = f32::EPSILON as f64;

#[test]
fn products_of_each_type_and_layout_are_within_their_bounds() {
    each_quick_form(|queue| {
        multiplies::<f16, f16>(queue, [F32, 1e-3], [1, 70, 200, 67], 0b000100)?;
        multiplies::<bf16, f32>(queue, [F32, 0.0], [2, 3, 300, 65], 0b000001)?;
        multiplies::<f32, f32>(queue, [F32, 0.0], [1, 65, 37, 33], 0b011000)?;
        multiplies::<i8, i32>(queue, [0.0; 2], [1, 20, 50, 9], 0)?;
        multiplies::<f32, f32>(queue, [0.0; 2], [2, 3, 0, 5], 0)?;
        if is_host(queue.device()) || queue.device().info().extensions().contains(xpu::Extensions::FP64) {
            multiplies::<f64, f64>(queue, [f64::EPSILON, 0.0], [1, 17, 33, 20], 0b01)?;
        }
        Ok(())
    });
}

#[test]
fn products_of_random_shapes_are_within_their_bounds() {
    each_quick_form(|queue| {
        let (mut random, most) = (Rng::with_seed(1), scale(queue));
        // CPU drivers take long to build each new form.
        for round in 0..if is_host(queue.device()) { 5 } else { 2 * most * most } {
            let mut len = |most: usize| {
                [random.usize(1..20), random.usize(1..most), most - random.usize(..9)][random.usize(..4).min(2)]
            };
            let shape = [1 + round % 2, len(256 * most), len(140 * most), len(256 * most)];
            match round % 4 {
                3 => multiplies::<f32, f32>(queue, [F32, 0.0], shape, random.usize(..64))?,
                _ => multiplies::<f16, f16>(
                    queue,
                    [F32, 1e-3],
                    shape,
                    random.usize(..64) & if round < 3 { 0b010101 } else { 63 },
                )?,
            }
        }
        multiplies::<f16, f16>(queue, [F32, 1e-3], [1, 5, 600 * most, 40], 0b0100)
    });
}

#[test]
fn a_vector_times_a_contiguous_matrix_takes_a_bias_and_an_operator() {
    each_quick_form(|queue| {
        for [k, n] in [[0, 64], [3, 65], [38, 1030]] {
            let (x, w) = (|k: usize| (k % 7) as i8 - 3, |at: usize| (at % 251) as i8);
            let (vector, matrix) =
                (UsmVec::from_iter(queue, (0..k).map(x))?, UsmVec::from_iter(queue, (0..k * n).map(w))?);
            let (bias, mut y) = (UsmVec::from_iter(queue, 0..n as i32)?, UsmVec::zeroed(queue, n)?);
            Matmul::new(y.shaped_mut([1, n])?, vector.shaped([1, k])?, matrix.shaped([k, n])?)
                .bias(bias.shaped([n])?)?
                .launch_with(queue, op!(|sum: i32| -sum))?;
            let sum = |j: usize| (0..k).map(|k| i32::from(x(k)) * i32::from(w(k * n + j))).sum::<i32>();
            assert_eq!(y.to_vec()?, Vec::from_iter((0..n).map(|j| -sum(j) - j as i32)), "{k} × {n}");
        }
        Ok(())
    });
}

#[test]
fn each_form_on_the_host_is_within_its_bounds() {
    each_default_queue(|queue| {
        if !Hardware::of(queue.engine()).is_host() {
            skip("it needs the host");
            return Ok(());
        }
        for shape in [[2, 250, 130, 509], [2, 127, 130, 125], [3, 31, 30, 29], [1, 300, 130, 15], [1, 1, 37, 2000]] {
            [0, 0b010101]
                .into_iter()
                .try_for_each(|layouts| multiplies::<f32, f32>(queue, [F32, 0.0], shape, layouts))?;
        }
        multiplies::<f64, f64>(queue, [f64::EPSILON, 0.0], [1, 130, 130, 131], 0b01)?;
        multiplies::<i8, i32>(queue, [0.0; 2], [1, 130, 130, 131], 0)?;

        let (w, x) = (UsmVec::from_iter(queue, (0..111).map(|at| at as i8))?, UsmVec::filled(queue, 37, -2)?);
        let (bias, mut y) = (UsmVec::from_slice(queue, &[1, 2, 3])?, UsmVec::zeroed(queue, 6)?);
        Matmul::new(y.shaped_mut([1, 6])?.step([1, 2])?, x.shaped([1, 37])?, w.shaped([3, 37])?.t())
            .bias(bias.shaped([3])?)?
            .launch_with(queue, op!(|sum: i32| -sum))?;
        assert_eq!(y.to_vec()?, [74 * 18 - 1, 0, 74 * 55 - 2, 0, 74 * 92 - 3, 0]);
        Ok(())
    });
}

/// The kernel of the manual.
#[xpu::kernel]
fn users<const R: usize, const C: usize, const K: usize>(
    #[tile] c: &mut Tile<f32, R, C>,
    #[index] [_, _, i, j]: [usize; 4],
    a: &NdSlice<f16, 4>,
    b: &NdSlice<f16, 4>,
) {
    let mut sum = Tile::zeros();
    for k in 0..a.shape()[3].div_ceil(K) {
        sum.add_product(a.tile::<R, K>([0, 0, i, k]), b.tile::<K, C>([0, 0, k, j]));
    }
    *c = sum.map(|v| v.max(0.0));
}

fn users_product<const R: usize, const C: usize, const K: usize>(queue: &Queue, layouts: usize) -> Result<()> {
    let (random, [m, k, n]) = (&mut Rng::with_seed(2), [R + 3, 5 * K + 5, C - 1]);
    let (a, b) =
        (Tensor::new(queue, random, [1, 1, m, k], layouts)?, Tensor::new(queue, random, [1, 1, k, n], layouts >> 2)?);
    let mut c = Tensor::new(queue, random, [1, 1, m, n], 0)?;
    users::launch::<R, C, K>(queue, c.view_mut(), a.view(), b.view())?;
    c.assert_is(
        &product(&a.plain, &b.plain).mapv(|sum| sum.max(0.0)),
        |_, _| 1e-4,
        &format!("{R} × {C} × {K}, layouts {layouts:04b}"),
    );
    Ok(())
}

#[test]
fn a_users_kernel_multiplies_tiles_of_any_shape() {
    each_form(|queue| {
        users_product::<64, 48, 32>(queue, 0b0000)?;
        if Hardware::of(queue.engine()).has_tensor_cores() {
            (0..4).try_for_each(|layouts| users_product::<128, 128, 64>(queue, layouts & 1 | (layouts & 2) << 1))?;
            users_product::<128, 256, 64>(queue, 0b0100)?;
            users_product::<64, 32, 16>(queue, 0b0101)?;
            users_product::<64, 64, 64>(queue, 0b1010)?;
            users_product::<48, 32, 32>(queue, 0b0001)?;
        }
        users_product::<5, 7, 3>(queue, 0b0001)
    });
}

/// Adds two products to what `c` has. The items of the row `faulty` fault.
#[xpu::kernel]
fn twice(
    #[tile] c: &mut Tile<f16, 64, 32>,
    #[index] [_, _, i, j]: [usize; 4],
    a: &NdSlice<f16, 4>,
    b: &NdSlice<f16, 4>,
    rounds: usize,
    faulty: usize,
) {
    assert!(i != faulty, "row {i} is left out");
    let mut sum = c.cast::<f32>();
    for k in 0..rounds {
        sum.add_product(a.tile::<64, 32>([0, 0, i, k]), b.tile::<32, 32>([0, 0, k, j]));
    }
    for k in 0..i % 3 {
        sum.add_product(a.tile::<64, 16>([0, 0, i, k]), b.tile::<16, 32>([0, 0, k, j]));
    }
    *c = sum.cast();
}

/// Its reduction needs local memory that is not yet taken when the loop's stages are counted.
#[xpu::kernel]
fn less_columns<T: Float<Sum = f32>, const K: usize>(
    #[tile] c: &mut Tile<f16, 128, 128>,
    a: &NdSlice<T, 4>,
    b: &NdSlice<T, 4>,
) {
    let mut sum = Tile::zeros();
    for k in 0..a.shape()[3].div_ceil(K) {
        sum.add_product(a.tile::<128, K>([0, 0, 0, k]), b.tile::<K, 128>([0, 0, k, 0]));
    }
    let totals = sum.column_sums();
    *c = Tile::from_fn(|[row, column]| (sum[[row, column]] - totals[[0, column]] / 128.0) as f16);
}

fn with_sums_of_columns<T: Float<Sum = f32>, const K: usize>(queue: &Queue) -> Result<()> {
    let (random, [m, k, n]) = (&mut Rng::with_seed(6), [30, K, 24]);
    let (a, b) = (Tensor::<T>::new(queue, random, [1, 1, m, k], 0)?, Tensor::<T>::new(queue, random, [1, 1, k, n], 0)?);
    let (mut c, plain) = (Tensor::new(queue, random, [1, 1, m, n], 0)?, product(&a.plain, &b.plain));
    less_columns::launch::<T, K>(queue, c.view_mut(), a.view(), b.view())?;
    c.assert_is(&(&plain - plain.sum_axis(Axis(2)).insert_axis(Axis(2)) / 128.0), |_, _| 1e-2, &format!("{K} steps"));
    Ok(())
}

#[test]
fn a_group_takes_one_tile_after_another_whatever_else_its_kernel_does() {
    each_quick_form(|queue| {
        if !Hardware::of(queue.engine()).has_tensor_cores() {
            println!("it has no tensor cores, and so no pipeline to try");
            return Ok(());
        }
        with_sums_of_columns::<f16, 64>(queue).and_then(|()| with_sums_of_columns::<f32, 48>(queue))?;
        let (random, [m, k, n]) = (&mut Rng::with_seed(5), [if scale(queue) > 1 { 30_000 } else { 200 }, 40, 56]);
        let (a, b) = (Tensor::new(queue, random, [1, 1, m, k], 0)?, Tensor::new(queue, random, [1, 1, k, n], 0)?);
        for rounds in [0, 2] {
            let mut c = Tensor::<f16>::new(queue, random, [1, 1, m, n], 0)?;
            let times = |row: usize, step: usize| f64::from(u8::from(rounds > 0) + u8::from(step < row / 64 % 3 * 16));
            let weighted = Array::from_shape_fn([1, 1, m, k], |(_, _, row, step)| times(row, step)) * &a.plain;
            twice::launch(queue, c.view_mut(), a.view(), b.view(), rounds, usize::MAX)?;
            c.assert_is(&(product(&weighted, &b.plain) + &c.plain), |_, _| 2e-2, &format!("{rounds} rounds"));
            twice::launch(queue, c.view_mut(), a.view(), b.view(), rounds, 1)?;
            refused(c.vector.to_vec(), ErrorKind::Fault, &["row 1 is left out"]);
        }
        Ok(())
    });
}

#[xpu::kernel]
fn after_a_while(#[item] next: &mut u32, #[index] i: usize, last: &[u32], rounds: u32) {
    let delay = (0..rounds).fold(1, |state: u32, _| state.wrapping_mul(state | 2));
    *next = last[last.len() - 1 - i] + delay % 2;
}

#[test]
fn a_kernel_that_starts_early_still_reads_what_the_last_has_written() {
    each_quick_form(|queue| {
        let (launches, delay) = if scale(queue) > 1 { (200, 20_000) } else { (2, 1) };
        let mut both = [UsmVec::zeroed(queue, 1000)?, UsmVec::zeroed(queue, 1000)?];
        let mut chain = || {
            (0..launches).try_for_each(|number| {
                both.swap(0, 1);
                let [next, last] = &mut both;
                after_a_while::launch(queue, next, &*last, number % 2 * delay)
            })
        };
        chain()?;
        (0..3).try_for_each(|_| queue.batch(&mut chain))?;
        assert_eq!(both[0].to_vec()?, [4 * launches; 1000]);
        Ok(())
    });
}

#[test]
fn intels_matrix_units_give_the_same_on_the_interpreter() -> Result<()> {
    if interpreted_style() != Some(Style::SubGroups(32)) {
        skip("it needs the set-up `interpreter`");
        return Ok(());
    }
    for lanes in [8, 16] {
        let engine = xpu::host::device().open()?;
        xpu::__private::interpret(&engine, Style::Groups, 1, |_| ())?;
        assume_systolic_arrays(&engine, lanes)?;
        let queue = &engine.create_queue()?;
        assert!(multiplies_known_matrices(&engine)?);
        [0b0000, 0b0101, 0b1010].into_iter().try_for_each(|layouts| users_product::<24, 48, 32>(queue, layouts))?;
        multiplies::<bf16, f32>(queue, [F32, 0.0], [1, 70, 40, 67], 0b000100)?;
        attends::<f16>(queue, [2, 40, 40], [1, 50], Mask::Causal)?;
    }
    Ok(())
}

#[test]
fn intels_compiler_takes_products_on_its_matrix_units_and_a_failed_check_turns_them_off() -> Result<()> {
    let Some(lanes) = [("sim-dg2", 8), ("sim-pvc", 16), ("sim-bmg", 16)]
        .into_iter()
        .find_map(|(name, lanes)| (setup() == name).then_some(lanes))
    else {
        skip("it needs a simulated Intel GPU with matrix units");
        return Ok(());
    };
    for selector in ["opencl:gpu", "level-zero:gpu"] {
        let device = xpu::find_device(&selector.parse()?)?;
        let code = users::opencl_c::<64, 48, 32>(&device)?;
        assert!(code.contains("f16_f16_matrix_mad_k16") && code.contains(&format!("sub_group_size({lanes})")));
        let (trusted, checked) = (device.open()?.create_queue()?, device.open()?.create_queue()?);
        assume_systolic_arrays(trusted.engine(), lanes)?;
        for queue in [&trusted, &checked] {
            let (x, mut y) = (UsmVec::<bf16>::zeroed(queue, 1 << 16)?, UsmVec::<bf16>::zeroed(queue, 1 << 16)?);
            matmul(queue, y.shaped_mut([256; 2])?, x.shaped([256; 2])?, x.shaped([256; 2])?.t())?;
        }
        // Nothing executes here, so the check has built its kernel and found wrong results.
        assert!(!multiplies_known_matrices(trusted.engine())?);
        assert!(!checked.engine().passes_check("products on matrix units", || unreachable!())?);
        assert!(assume_systolic_arrays(checked.engine(), lanes).is_err());
    }
    Ok(())
}

#[test]
fn a_bias_and_an_operator_are_fused_and_batches_have_any_strides() {
    each_quick_form(|queue| {
        for k in [40, 1100] {
            let random = &mut Rng::with_seed(3);
            let (x, w) = (
                Tensor::<f16>::new(queue, random, [2, 3, 5, k], 0)?,
                Tensor::<f16>::new(queue, random, [1, 1, k, 20], 1)?,
            );
            let (bias, mut y) =
                (Tensor::<f32>::new(queue, random, [1, 1, 1, 20], 0)?, Tensor::new(queue, random, [2, 3, 5, 20], 0)?);
            // With the batch's axes in this order, no view of four axes has the same elements.
            let order = [1, 0, 2, 3, 4];
            let (out, own) = (
                y.view_mut().reshape([2, 3, 1, 5, 20])?.permute(order)?,
                x.view().reshape([2, 3, 1, 5, k])?.permute(order)?,
            );
            let floor = -0.25;
            Matmul::new(out, own, w.view().broadcast([3, 2, 1, k, 20])?)
                .bias(bias.view())?
                .launch_with(queue, op!(move |sum: f32| sum.max(floor)))?;
            let expected = product(&x.plain, &w.plain.broadcast([2, 3, k, 20]).unwrap().to_owned()) + &bias.plain;
            y.assert_is(&expected.mapv(|sum| sum.max(-0.25)), |_, _| 1e-3, "a layer");
        }
        Ok(())
    });
}

/// `keys` are the heads of keys, and the room for them. The sequences have all of that, a few, and none.
fn attends<T: Float<Sum = f32>>(
    queue: &Queue,
    [heads, len, dim]: [usize; 3],
    keys: [usize; 2],
    mask: Mask,
) -> Result<()> {
    let (random, lengths) = (&mut Rng::with_seed(dim as u64), [keys[1], keys[1].min(len / 2 + 2), 0]);
    let [q, mut out] = [(); 2].map(|()| Tensor::<T>::new(queue, random, [3, heads, len, dim], 0).unwrap());
    let [mut k, mut v] = [(); 2].map(|()| Tensor::<T>::new(queue, random, [3, keys[0], keys[1], dim], 0).unwrap());
    for (sequence, &len) in lengths.iter().enumerate() {
        for unused in [k.view_mut(), v.view_mut()] {
            unused.slice([sequence..sequence + 1, 0..keys[0], len..keys[1], 0..dim])?.fill(T::NAN)?;
        }
    }
    let own_lengths = UsmVec::from_slice(queue, &lengths.map(|len| len as u32))?;
    Attention::new(out.view_mut(), q.view(), k.view(), v.view())
        .mask(mask)
        .scale(0.7)
        .lengths(&own_lengths)
        .launch(queue)?;

    let shared = Vec::from_iter((0..heads).map(|head| head / (heads / keys[0])));
    let mut weights = product(&q.plain, &k.plain.select(Axis(1), &shared).permuted_axes([0, 1, 3, 2]));
    for ((sequence, _, query, key), weight) in weights.indexed_iter_mut() {
        let hidden = if mask == Mask::Causal { len - 1 - query } else { 0 };
        *weight = if key + hidden < lengths[sequence] { (0.7 * *weight).exp() } else { 0.0 };
    }
    let totals = weights.sum_axis(Axis(3)).insert_axis(Axis(3)).mapv(|total| total.max(1e-300));
    let case = format!("{heads} × {len} × {dim} on {keys:?}, {mask:?}");
    out.assert_is(
        &(product(&weights, &v.plain.select(Axis(1), &shared)) / totals),
        |_, _| 2e-5 + T::EPSILON.to_f64(),
        &case,
    );
    Ok(())
}

#[test]
fn attention_agrees_with_its_formula() {
    each_quick_form(|queue| {
        attends::<f16>(queue, [2, 40, 40], [1, 150], Mask::Causal)?;
        attends::<f32>(queue, [4, 1, 128], [2, 70], Mask::Causal)?;
        if Hardware::of(queue.engine()).has_tensor_cores() || Hardware::of(queue.engine()).is_host() {
            let more = scale(queue);
            attends::<bf16>(queue, [1, 130 * more, 128], [1, 100 * more], Mask::Causal)?;
            attends::<f16>(queue, [1, 33, 200], [1, 41], Mask::None)?;
            attends::<f16>(queue, [3, 1, 128], [1, 600 * more], Mask::None)?;
            attends::<f16>(queue, [1, 7, 32], [1, 1100], Mask::Causal)?;
        }
        Ok(())
    });
}

#[test]
fn shapes_that_disagree_are_errors_that_give_them() {
    each_quick_form(|queue| {
        let (x, mut y, invalid) =
            (UsmVec::filled(queue, 600, 1.0f32)?, UsmVec::filled(queue, 600, 7.0f32)?, ErrorKind::InvalidInput);
        let matrix = x.shaped([20, 30])?;
        refused(matmul(queue, y.shaped_mut([20, 30])?, matrix, matrix), invalid, &["[20, 30] and [20, 30]"]);
        refused(
            Matmul::new(y.shaped_mut([20, 30])?, matrix, matrix).bias(x.shaped([600])?),
            invalid,
            &["[600]", "[20, 30]"],
        );
        let (shape, wide) = ([1, 3, 50, 4], [1, 1, 2, 300]);
        let (q, k) = (x.shaped(shape)?, x.shaped([1, 2, 75, 4])?);
        refused(
            attention(queue, y.shaped_mut(shape)?, q, k, k, Mask::None),
            invalid,
            &["[1, 3, 50, 4]", "[1, 2, 75, 4]", "heads"],
        );
        refused(
            attention(queue, y.shaped_mut(wide)?, x.shaped(wide)?, x.shaped(wide)?, x.shaped(wide)?, Mask::None),
            invalid,
            &["at most 256"],
        );
        refused(Attention::new(y.shaped_mut(shape)?, q, q, q).scale(0.0).launch(queue), invalid, &["positive"]);
        refused(math::softmax(queue, y.rows_mut(20)?, x.rows(30)?), invalid, &["[20, 30]", "[30, 20]"]);
        refused(math::rms_norm(queue, y.rows_mut(30)?, x.rows(30)?, &x, 0.0), invalid, &["[20, 30]", "[600]"]);
        assert_eq!(y.to_vec()?, [7.0; 600]);

        let none = q.slice([0..1, 0..3, 0..0, 0..4])?;
        attention(queue, y.shaped_mut(shape)?, q, none, none, Mask::Causal)?;
        assert_eq!(y.to_vec()?, [0.0; 600]);
        Attention::new(y.shaped_mut(shape)?, q, q, q).lengths(&UsmVec::filled(queue, 1, 51)?).launch(queue)?;
        refused(y.to_vec(), ErrorKind::Fault, &["the length 51, but only 50 keys"]);
        Ok(())
    });
}

#[test]
fn softmax_and_the_norms_agree_with_their_formulas() {
    each_default_queue(|queue| {
        let (mut random, width) = (Rng::with_seed(4), 301);
        let [x, gain, bias] =
            [3, 1, 1].map(|rows| Array::from_shape_simple_fn([rows, width], || random.f32() * 4.0 + 90.0));
        let [own, own_gain, own_bias] = [&x, &gain, &bias].map(|array| UsmVec::from_array(queue, array).unwrap());
        let ([x, gain, bias], mut out) =
            ([x, gain, bias].map(|array| array.mapv(f64::from)), UsmVec::zeroed(queue, 3 * width)?);
        let mean = |of: &ndarray::Array2<f64>| of.sum_axis(Axis(1)).insert_axis(Axis(1)) / width as f64;
        let check = |out: &UsmVec<f32>, expected: ndarray::Array2<f64>, error: f64| {
            assert!(
                out.to_vec()
                    .unwrap()
                    .into_iter()
                    .zip(expected)
                    .all(|(found, exact)| (f64::from(found) - exact).abs() < error)
            );
        };
        math::softmax(queue, out.rows_mut(width)?, own.rows(width)?)?;
        check(&out, x.exp() / mean(&x.exp()) / width as f64, 1e-7);
        math::rms_norm(queue, out.rows_mut(width)?, own.rows(width)?, &own_gain, 100.0)?;
        check(&out, &x / (mean(&x.pow2()) + 100.0).sqrt() * &gain, 1e-3);
        math::layer_norm(queue, out.rows_mut(width)?, own.rows(width)?, &own_gain, &own_bias, 0.5)?;
        let centred = &x - mean(&x);
        check(&out, &centred / (mean(&centred.pow2()) + 0.5).sqrt() * gain + bias, 1e-2);
        Ok(())
    });
}
