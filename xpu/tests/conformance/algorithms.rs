//! The algorithms against std, in every style that a device can run, on views at any offset.

use std::{any::type_name, cmp::Ordering, fmt::Debug};

use fastrand::Rng;
use xpu::{
    __private::Style,
    DeviceKind, ElementIndex,
    ErrorKind::*,
    Extensions, Number, Pod, Rectangle, Result, bf16,
    bytemuck::{bytes_of, cast_slice, cast_slice_mut},
    f16,
    prelude::*,
};

use crate::support::*;

/// Anything that can be moved about.
trait Element: Pod + Debug + Send + Sync {
    fn of(integer: i64) -> Self;
}

/// Each word differs, so that an element that is torn, or shifted by a word, shows.
impl<T: Element, const N: usize> Element for [T; N] {
    fn of(integer: i64) -> Self {
        std::array::from_fn(|word| T::of(integer + 31 * word as i64))
    }
}

/// A number, with std's idea of it.
trait Sample: Element + Number + PartialEq {
    const IS_FLOAT: bool;
    fn wrapping_sum(self, other: Self) -> Self;
    fn order(&self, other: &Self) -> Ordering;
}

macro_rules! samples {
    ($is_float:literal, $add:path, $order:path, $convert:expr; $($type:ty)*) => {$(
        impl Element for $type {
            fn of(integer: i64) -> Self { ($convert)(integer) }
        }

        impl Sample for $type {
            const IS_FLOAT: bool = $is_float;
            fn wrapping_sum(self, other: Self) -> Self { $add(self, other) }
            fn order(&self, other: &Self) -> Ordering { $order(self, other) }
        }
    )*};
}
samples!(false, Self::wrapping_add, Ord::cmp, |integer| integer as Self; u8 u16 u32 u64 usize i8 i16 i32 i64);
samples!(true, std::ops::Add::add, order_of_floats, |integer| integer as Self; f32 f64);
samples!(true, std::ops::Add::add, order_of_floats, |integer| Self::from_f32(integer as f32); f16 bf16);

/// A queue whose engine has been given a style, and a seeded source of inputs.
struct Trial {
    queue: Queue,
    rng: Rng,
    /// Each type is another program, and compiling a GPU's kernels takes a CPU driver long.
    tries_more_types: bool,
}

fn is_real_gpu(device: &Device) -> bool {
    device.info().kind() == DeviceKind::Gpu && !setup().starts_with("ze-")
}

fn each_trial(test: impl Fn(&mut Trial) -> Result<()>) {
    each_style_unless(false, |queue| {
        let is_own = Style::of(queue.engine()) == Style::available(queue.device())[0];
        let tries_more_types = match interpreted_style() {
            Some(style) => style == Style::SubGroups(32),
            None => (is_own && !is_oclgrind(queue.device())) || is_real_gpu(queue.device()),
        };
        test(&mut Trial { queue: queue.clone(), rng: Rng::with_seed(8), tries_more_types })
    });
}

impl Trial {
    /// From nothing to many tiles for each group, on and beside the ends of tiles.
    fn lengths(&self) -> Vec<usize> {
        match self.queue.device() {
            device if is_oclgrind(device) => vec![0, 1, 257, 16_411],
            _ if interpreted_style().is_some() => vec![0, 1, 31, 257, 4096, 8193, 33_001],
            device if is_real_gpu(device) => {
                vec![0, 1, 2, 31, 257, 1024, 2048, 4096, 4097, 8191, 8192, 8193, 24_576, 300_007, 1_200_007]
            }
            _ => vec![0, 1, 2, 31, 257, 1024, 2048, 8191, 8192, 16_385, 150_001],
        }
    }

    fn has_f64(&self) -> bool {
        self.queue.device().info().extensions().contains(Extensions::FP64)
    }

    /// Any bits, so NaNs too. They may all be equal, be of a few kinds, or be of kinds whose counts follow a power law.
    fn any<T: Element>(&mut self, len: usize) -> Vec<T> {
        let mut kinds = vec![T::zeroed(); len];
        self.rng.fill(cast_slice_mut(&mut kinds));
        let (form, few) = (self.rng.u8(..6), self.rng.usize(2..20));
        let mut kind_of = |index: usize| match form {
            0 => 0,
            1 => self.rng.usize(..few.min(len)),
            2 => len / self.rng.usize(1..=len) - 1,
            _ => index,
        };
        (0..len).map(|index| kinds[kind_of(index)]).collect()
    }

    /// The same, but they may also be sorted or reversed.
    fn keys<T: Sample>(&mut self, len: usize) -> Vec<T> {
        let mut keys = self.any(len);
        match self.rng.u8(..4) {
            0 => keys.sort_by(T::order),
            1 => keys.sort_by(|a, b| b.order(a)),
            _ => {}
        }
        keys
    }

    /// Numbers whose sum does not depend on the order.
    fn addends<T: Sample>(&mut self, len: usize) -> Vec<T> {
        if T::IS_FLOAT { (0..len).map(|_| T::of(self.rng.i64(-5..9))).collect() } else { self.any(len) }
    }

    fn upload<T: Element>(&mut self, elements: &[T]) -> Result<Fenced<T>> {
        let start = if self.rng.bool() { 16 } else { self.rng.usize(1..16) };
        let all = [&vec![T::of(FENCE); start], elements, &[T::of(FENCE); 40]].concat();
        Ok(Fenced { all: UsmVec::from_slice(&self.queue, &all)?, start, len: elements.len() })
    }
}

const FENCE: i64 = 77;

/// Elements in the middle of a vector, whose ends nothing may touch.
struct Fenced<T> {
    all: UsmVec<T>,
    start: usize,
    len: usize,
}

impl<T: Element> Fenced<T> {
    fn view(&self) -> UsmSlice<'_, T> {
        self.all.slice(self.start..self.start + self.len).unwrap()
    }

    fn view_mut(&mut self) -> UsmSliceMut<'_, T> {
        self.all.slice_mut(self.start..self.start + self.len).unwrap()
    }

    #[track_caller]
    fn assert_is(&self, expected: &[T]) {
        let expected = [&vec![T::of(FENCE); self.start], expected, &[T::of(FENCE); 40]].concat();
        let (found, Self { start, len, .. }) = (self.all.to_vec().unwrap(), self);
        if cast_slice::<T, u8>(&found) != cast_slice::<T, u8>(&expected) {
            let at = found.iter().zip(&expected).position(|(a, b)| bytes_of(a) != bytes_of(b)).unwrap();
            panic!("{len} {} from {start} on: {:?} at {at}, not {:?}", type_name::<T>(), found[at], expected[at]);
        }
    }
}

/// Calls a generic check for each length: with the first types always, and the others if the trial tries more.
macro_rules! for_types {
    ($check:ident: $(<$($always:ty),+>)+; $(<$($more:ty),+>)*) => {
        each_trial(|trial| {
            for len in trial.lengths() {
                $($check::<$($always),+>(trial, len)?;)+
                if trial.tries_more_types && trial.has_f64() {
                    $($check::<$($more),+>(trial, len)?;)*
                }
            }
            Ok(())
        })
    };
}

#[test]
fn the_host_shares_long_vectors_among_its_threads() -> xpu::Result<()> {
    if !["", "none"].contains(&&*setup()) {
        skip("it needs no driver");
        return Ok(());
    }
    let (queue, len) = (&xpu::host::device().open()?.create_queue()?, 200_003);
    let keys = Vec::from_iter((0..len as u32).map(|i| (i.wrapping_mul(2_654_435_761) >> 9) as u16));
    let (mut sorted, mut order) = (UsmVec::from_slice(queue, &keys)?, UsmVec::zeroed(queue, len)?);
    let source = sorted.try_clone()?;
    assert_eq!(source.sum()?, keys.iter().fold(0u16, |sum, &key| sum.wrapping_add(key)));
    assert_eq!(source.arg_max()?, keys.iter().copied().enumerate().min_by_key(|&(_, key)| !key));
    order.iota(0u32)?;
    sorted.sort_pairs(&mut order)?;
    let mut expected = Vec::from_iter(0..len as u32);
    expected.sort_by_key(|&i| keys[i as usize]);
    assert!(order.to_vec()? == expected);

    let mut moved = UsmVec::zeroed(queue, len)?;
    moved.gather_from(&source, &order)?;
    assert!(moved.to_vec()? == sorted.to_vec()?);
    moved.scatter_from(&sorted, &order)?;
    assert!(moved.to_vec()? == keys);
    let flags = UsmVec::from_iter(queue, keys.iter().map(|key| (key % 3) as u8))?;
    let (chosen, rest): (Vec<u16>, Vec<u16>) = keys.iter().partition(|&key| key % 3 != 0);
    assert_eq!(moved.partition_from(&source, &flags)?, chosen.len());
    assert!(moved.to_vec()? == [chosen, rest].concat());
    moved.exclusive_scan_from(&source)?;
    let sums = keys.iter().scan(0u16, |sum, &key| Some(std::mem::replace(sum, sum.wrapping_add(key))));
    assert!(moved.to_vec()?.into_iter().eq(sums));
    Ok(())
}

#[test]
fn iota_counts_up_and_wraps() {
    fn check<T: Sample>(trial: &mut Trial, len: usize) -> Result<()> {
        let mut values = trial.upload(&vec![T::zeroed(); len])?;
        values.view_mut().iota(T::of(-3))?;
        values.assert_is(&(0..len as i64).map(|i| T::of(i - 3)).collect::<Vec<_>>());
        Ok(())
    }
    for_types!(check: <u32>; <i8> <f64> <bf16>);
}

#[test]
fn sums_and_scans_agree_with_a_loop() {
    fn check<T: Sample>(trial: &mut Trial, len: usize) -> Result<()> {
        let elements = trial.addends::<T>(len);
        let mut sums = vec![T::zeroed()];
        elements.iter().for_each(|&element| sums.push(sums[sums.len() - 1].wrapping_sum(element)));
        let (mut source, mut target) = (trial.upload(&elements)?, trial.upload(&elements)?);
        assert_eq!(source.view().sum()?, sums[len], "{len} {}", type_name::<T>());
        if trial.rng.bool() {
            target.view_mut().inclusive_scan_from(source.view())?;
            source.view_mut().exclusive_scan()?;
            (source, target) = (target, source);
        } else {
            target.view_mut().exclusive_scan_from(source.view())?;
            source.view_mut().inclusive_scan()?;
        }
        source.assert_is(&sums[1..]);
        target.assert_is(&sums[..len]);
        Ok(())
    }
    for_types!(check: <u32> <i64> <f32>; <u8> <i16> <f64>);
}

#[test]
fn float_sums_and_scans_repeat_bit_for_bit_at_any_offset() {
    each_trial(|trial| {
        let len = *trial.lengths().last().unwrap();
        let elements: Vec<f32> = (0..len).map(|_| trial.rng.f32() * 10f32.powi(trial.rng.i32(-3..3))).collect();
        let exact: f64 = elements.iter().copied().map(f64::from).sum();
        let mut first = UsmVec::from_slice(&trial.queue, &elements)?;
        let sum = first.sum()?;
        first.inclusive_scan()?;
        let sums = first.to_vec()?;
        assert!([sum, sums[len - 1]].iter().all(|&sum| (f64::from(sum) / exact - 1.0).abs() < 1e-5));
        for _ in 0..if is_oclgrind(trial.queue.device()) { 1 } else { 8 } {
            let mut again = trial.upload(&elements)?;
            assert_eq!(again.view().sum()?, sum);
            again.view_mut().inclusive_scan()?;
            again.assert_is(&sums);
        }

        let mut special = UsmVec::from_slice(&trial.queue, &[-0.0, f32::MAX, f32::MAX, f32::NAN, 1.0])?;
        assert!(special.sum()?.is_nan() && special.slice(..1)?.sum()?.to_bits() == 0);
        special.exclusive_scan()?;
        assert_eq!(format!("{:?}", special.to_vec()?), "[0.0, 0.0, 3.4028235e38, inf, NaN]");
        Ok(())
    });
}

#[test]
fn an_extreme_is_the_first_of_its_equals_or_the_first_nan() {
    fn check<T: Sample>(trial: &mut Trial, len: usize) -> Result<()> {
        let elements = trial.keys::<T>(len);
        let (values, indexed) = (trial.upload(&elements)?, elements.iter().copied().enumerate());
        let nan = indexed.clone().find(|(_, element)| element.ne(element));
        let least = nan.or(indexed.clone().min_by(|a, b| a.1.order(&b.1)));
        let greatest = nan.or(indexed.min_by(|a, b| b.1.order(&a.1)));
        let view = values.view();
        for (found, value, expected) in
            [(view.arg_min()?, view.min()?, least), (view.arg_max()?, view.max()?, greatest)]
        {
            assert_eq!(found.map(|found| found.0), expected.map(|expected| expected.0), "{len} {}", type_name::<T>());
            for value in [found.map(|found| found.1), value] {
                assert_eq!(
                    cast_slice::<T, u8>(value.as_slice()),
                    cast_slice::<T, u8>(expected.map(|e| e.1).as_slice())
                );
            }
        }
        Ok(())
    }
    for_types!(check: <f32>; <i8> <u64> <f16>);
}

#[test]
fn gather_and_scatter_follow_their_indices_and_refuse_bad_ones() {
    fn check<T: Element, I: Element + ElementIndex>(trial: &mut Trial, len: usize) -> Result<()> {
        let (long, mut places) = (trial.any::<T>(len + 3), (0..len + 3).collect::<Vec<_>>());
        trial.rng.shuffle(&mut places);
        places.truncate(len);
        let mut indices = trial.upload(&places.iter().map(|&place| I::of(place as i64)).collect::<Vec<_>>())?;
        let (source, mut gathered) = (trial.upload(&long)?, trial.upload(&vec![T::zeroed(); len])?);
        let (mut scattered, mut expected) = (trial.upload(&vec![T::zeroed(); len + 3])?, vec![T::zeroed(); len + 3]);
        places.iter().for_each(|&place| expected[place] = long[place]);
        gathered.view_mut().gather_from(source.view(), indices.view())?;
        scattered.view_mut().scatter_from(gathered.view(), indices.view())?;
        if len > 2 {
            indices.view_mut().set(len - 1, I::of(-1))?;
            indices.view_mut().set(len / 2, I::of(len as i64 + 3))?;
            let words = [&*format!("index {0} at position {1} is out of range for a length of {0}", len + 3, len / 2)];
            refused(gathered.view_mut().gather_from(source.view(), indices.view()), InvalidInput, &words);
            refused(scattered.view_mut().scatter_from(gathered.view(), indices.view()), InvalidInput, &words);
            refused(gathered.view_mut().gather_from(source.view().slice(..0)?, indices.view()), InvalidInput, &[]);
            let outcome =
                gathered.view_mut().slice_mut(..1)?.gather_from(source.view(), indices.view().slice(len - 1..)?);
            refused(outcome, InvalidInput, &[&format!("index {} at position 0", I::of(-1))]);
        }
        gathered.assert_is(&places.iter().map(|&place| long[place]).collect::<Vec<_>>());
        scattered.assert_is(&expected);
        Ok(())
    }
    for_types!(check: <f32, u32> <[u8; 3], i32>; <u8, u64> <[u32; 3], i64> <[u64; 5], usize>);
}

#[test]
fn a_scatter_to_one_place_leaves_one_of_the_values() {
    each_default_queue(|queue| {
        if is_oclgrind(queue.device()) {
            skip("oclgrind reports stores that meet");
            return Ok(());
        }
        let source = UsmVec::from_iter(queue, (1..=50_000).map(|n| n as f32))?;
        let mut target = UsmVec::zeroed(queue, 3)?;
        target.scatter_from(&source, &UsmVec::filled(queue, 50_000, 1u32)?)?;
        assert!(matches!(target.to_vec()?[..], [0.0, value @ 1.0..=50_000.0, 0.0] if value.fract() == 0.0));

        let (source, mut target) =
            (UsmVec::from_iter(queue, (1..=50_000).map(|n| [n; 10]))?, UsmVec::zeroed(queue, 3)?);
        target.scatter_from(&source, &UsmVec::filled(queue, 50_000, 1u32)?)?;
        let value: u32 = target.get(1)?[0];
        assert!(value != 0 && target.to_vec()? == [[0; 10], [value; 10], [0; 10]]);
        Ok(())
    });
}

#[test]
fn select_and_partition_keep_the_order() {
    fn check<T: Element>(trial: &mut Trial, len: usize) -> Result<()> {
        let (elements, share) = (trial.any::<T>(len), [0.0, 0.02, 0.5, 0.5, 0.5, 1.0][trial.rng.usize(..6)]);
        let flags: Vec<u8> = (0..len).map(|_| u8::from(trial.rng.f32() < share) << trial.rng.u8(..8)).collect();
        let mut flag = flags.iter();
        let (chosen, rest): (Vec<T>, Vec<T>) = elements.iter().partition(|_| flag.next() != Some(&0));
        let (source, flags, count) = (trial.upload(&elements)?, trial.upload(&flags)?, chosen.len());

        let mut target = trial.upload(&elements)?;
        if count > 0 {
            let outcome = target.view_mut().slice_mut(..count - 1)?.select_from(source.view(), flags.view());
            refused(outcome, InvalidInput, &["too short"]);
            target.assert_is(&elements);
        }
        assert_eq!(target.view_mut().slice_mut(..count)?.select_from(source.view(), flags.view())?, count);
        target.assert_is(&[&chosen, &elements[count..]].concat());
        assert_eq!(target.view_mut().partition_from(source.view(), flags.view())?, count);
        target.assert_is(&[chosen, rest].concat());
        Ok(())
    }
    for_types!(check: <u32> <[u32; 3]>; <i8> <f64> <[u8; 3]> <[u64; 5]>);
    // So many groups have their counts scanned.
    each_trial(|trial| if is_slow(trial.queue.device()) { Ok(()) } else { check::<u32>(trial, 2_200_003) });
}

#[test]
fn rectangles_are_copied_within_an_engine_between_engines_and_with_the_host() {
    fn check<T: Element>(trial: &mut Trial, other: &Queue, (rows, width): (usize, usize)) -> Result<()> {
        let source_stride = [0, width / 2, width, width + 1, width + 8][trial.rng.usize(..5)];
        let target_stride = width + [0, 3, 8][trial.rng.usize(..3)];
        let shape = Rectangle::new(rows, width).source_stride(source_stride).target_stride(target_stride);
        let [source, before] = [source_stride, target_stride].map(|stride| trial.any::<T>(rows * stride + width));
        let mut expected = before.clone();
        for row in 0..rows {
            expected[row * target_stride..][..width].copy_from_slice(&source[row * source_stride..][..width]);
        }
        let (near, far) = (trial.upload(&source)?, UsmVec::from_slice(other, &source)?);
        for way in 0..3 {
            let mut target = trial.upload(&before)?;
            match way {
                0 => target.view_mut().copy_rectangle_from(near.view(), shape)?,
                1 => target.view_mut().copy_rectangle_from(&far, shape)?,
                _ => target.view_mut().copy_rectangle_from_slice(&source, shape)?,
            }
            target.assert_is(&expected);
        }
        let mut downloaded = before;
        near.view().copy_rectangle_to_slice(&mut downloaded, shape)?;
        assert!(cast_slice::<T, u8>(&downloaded) == cast_slice::<T, u8>(&expected), "{shape:?}");
        Ok(())
    }
    each_trial(|trial| {
        let other = xpu::host::device().open()?.create_queue()?;
        let large: &[_] = if is_oclgrind(trial.queue.device()) { &[] } else { &[(40_001, 4), (3, 70_001), (301, 512)] };
        for &size in [(0, 5), (5, 0), (1, 7), (300, 1), (9, 8), (5, 257)].iter().chain(large) {
            check::<[u8; 3]>(trial, &other, size)?;
            check::<f32>(trial, &other, size)?;
            check::<[u64; 5]>(trial, &other, size)?;
        }
        Ok(())
    });
}

#[test]
fn a_rectangle_that_does_not_fit_is_refused() {
    each_default_queue(|queue| {
        let (mut target, source) = (UsmVec::filled(queue, 6, 1u8)?, UsmVec::filled(queue, 6, 2u8)?);
        let square = Rectangle::new(2, 2);
        for (shape, cause) in [
            (square.target_stride(1), "overlap"),
            (square.target_stride(5), "to 6 elements"),
            (square.source_stride(5), "from 6 elements"),
            (Rectangle::new(usize::MAX, usize::MAX), "overflows"),
        ] {
            refused(target.copy_rectangle_from(&source, shape), InvalidInput, &[cause]);
            refused(target.copy_rectangle_from_slice(&[2; 6], shape), InvalidInput, &[cause]);
            refused(source.copy_rectangle_to_slice(&mut [1; 6], shape), InvalidInput, &[cause]);
        }
        target.copy_rectangle_from(&source, Rectangle::new(1, 2).source_stride(usize::MAX).target_stride(0))?;
        assert_eq!(target.to_vec()?, [2, 2, 1, 1, 1, 1]);
        Ok(())
    });
}

#[test]
fn short_inputs_take_few_commands() {
    each_trial(|trial| {
        let (queue, flags) = (&trial.queue, UsmVec::filled(&trial.queue, 1000, 1u8)?);
        let (mut keys, mut values) = (UsmVec::<u32>::zeroed(queue, 1000)?, UsmVec::<u32>::zeroed(queue, 1000)?);
        let launches = |call: &mut dyn FnMut() -> Result<()>| -> Result<u64> {
            // The first call may grow the pool, which clears the new memory.
            call()?;
            let before = queue.counters();
            call()?;
            assert_eq!(queue.counters().fills(), before.fills());
            Ok(queue.counters().launches() - before.launches())
        };
        assert_eq!(launches(&mut || keys.inclusive_scan())?, 1);
        assert_eq!(launches(&mut || keys.sort_pairs(&mut values))?, 1);
        assert!(launches(&mut || keys.select_from(&values, &flags).map(drop))? <= 2);
        Ok(())
    });
}

#[test]
fn keys_sort_as_std_does() {
    fn check<T: Sample>(trial: &mut Trial, len: usize) -> Result<()> {
        let mut elements = trial.keys::<T>(len);
        let mut keys = trial.upload(&elements)?;
        keys.view_mut().sort()?;
        elements.sort_by(T::order);
        keys.assert_is(&elements);
        Ok(())
    }
    for_types!(check: <i16>; <u32> <f64> <f16> <bf16>);
}

#[test]
fn pairs_sort_stably() {
    fn check<K: Sample, V: Element>(trial: &mut Trial, len: usize) -> Result<()> {
        let (keys, values): (Vec<K>, Vec<V>) = (trial.keys(len), (0..len as i64).map(V::of).collect());
        let mut pairs: Vec<(K, V)> = keys.iter().copied().zip(values.iter().copied()).collect();
        let (mut keys, mut values) = (trial.upload(&keys)?, trial.upload(&values)?);
        keys.view_mut().sort_pairs(values.view_mut())?;
        pairs.sort_by(|a, b| a.0.order(&b.0));
        let expected: (Vec<K>, Vec<V>) = pairs.into_iter().unzip();
        keys.assert_is(&expected.0);
        values.assert_is(&expected.1);
        Ok(())
    }
    for_types!(check: <f32, u32>; <u8, usize> <i64, u16> <u8, [u8; 3]> <u8, [u32; 3]> <u8, [u64; 5]>);
}

#[test]
fn zeros_infinities_and_nans_have_their_places() {
    fn check<T: Sample + From<f32>>(trial: &mut Trial, len: usize) -> Result<()> {
        let special = [f32::NAN, -f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 0.0, -0.0, 1e-45, -1e-45];
        let mut elements = Vec::from_iter((0..len).map(|_| T::from(special[trial.rng.usize(..8)])));
        let mut keys = trial.upload(&elements)?;
        keys.view_mut().sort()?;
        elements.sort_by(T::order);
        keys.assert_is(&elements);

        let zeros = trial.upload(&[-1.0, -0.0, 0.0, -0.0, 1.0].map(T::from))?;
        let (least, greatest) = (zeros.view().slice(2..)?.arg_min()?, zeros.view().slice(..4)?.arg_max()?);
        assert_eq!(format!("{least:?} {greatest:?}"), "Some((0, 0.0)) Some((1, -0.0))");
        Ok(())
    }
    for_types!(check: <f32>; <f64>);
}

#[test]
fn every_route_and_kind_works_and_only_results_wait() {
    each_queue(|queue| {
        let (mut shared, mut pinned) = (UsmVec::zeroed_in(queue, 5, Shared)?, UsmVec::zeroed_in(queue, 5, Pinned)?);
        let mut on_device = UsmVec::from_slice(queue, &[9u32, 9, 4, 0, 2])?;
        while_stalled(queue, || {
            shared.slice_mut(1..)?.iota(1u32)?;
            on_device.slice_mut(1..)?.sort()?;
            pinned.inclusive_scan_from(&on_device)
        })?;
        assert_eq!(pinned.as_slice()?, [9, 9, 11, 15, 24]);
        assert_eq!(shared.slice(3..)?.sum()?, 7);
        let flags = UsmVec::from_slice_in(queue, &[1, 0, 1, 0], Shared)?;
        assert_eq!(pinned.slice_mut(1..)?.partition_from(shared.slice(1..)?, &flags)?, 2);
        assert_eq!(pinned.as_slice()?, [9, 1, 3, 2, 4]);
        Ok(())
    });
}

#[test]
fn unequal_lengths_and_other_engines_are_refused() {
    each_default_queue(|queue| {
        let (mut two, mut three) = (UsmVec::<u32>::zeroed(queue, 2)?, UsmVec::<u32>::zeroed(queue, 3)?);
        let flags = UsmVec::zeroed(queue, 3)?;
        refused(two.inclusive_scan_from(&three), InvalidInput, &["3 sources and 2 targets"]);
        refused(two.exclusive_scan_from(three.slice(..0)?), InvalidInput, &["0 sources and 2 targets"]);
        refused(two.gather_from(&three, &three), InvalidInput, &["3 indices and 2 targets"]);
        refused(two.scatter_from(three.slice(1..)?, &three), InvalidInput, &["3 indices and 2 sources"]);
        refused(two.partition_from(&three, &flags), InvalidInput, &["3 sources and 2 targets"]);
        refused(three.select_from(&two, &flags), InvalidInput, &["2 sources and 3 flags"]);
        refused(two.sort_pairs(&mut three), InvalidInput, &["2 keys and 3 values"]);

        let mut foreign = UsmVec::<u32>::zeroed(&xpu::host::device().open()?.create_queue()?, 2)?;
        refused(two.inclusive_scan_from(&foreign), InvalidInput, &["another engine"]);
        refused(two.sort_pairs(&mut foreign), InvalidInput, &["another engine"]);
        Ok(())
    });
}

#[test]
fn intels_gpu_compiler_takes_the_kernels_and_missing_f64_is_an_error() -> Result<()> {
    if !setup().starts_with("sim-") {
        skip("it needs a simulated Intel GPU");
        return Ok(());
    }
    for selector in ["opencl:gpu", "level-zero:gpu"] {
        let device = xpu::find_device(&selector.parse()?)?;
        let queue = device.open()?.create_queue()?;
        let (mut keys, mut doubles) = (UsmVec::<u32>::zeroed(&queue, 9)?, UsmVec::<f64>::zeroed(&queue, 9)?);
        let flags = UsmVec::zeroed(&queue, 9)?;
        keys.sort_pairs(&mut doubles)?;
        // No kernel runs here, so an index or a count that comes back is whatever its memory held, and may be too large.
        if let outcome @ Err(_) = doubles.arg_max() {
            refused(outcome, InvalidInput, &["out of range"]);
        }
        if let outcome @ Err(_) = keys.partition_from(&keys.try_clone()?, &flags) {
            refused(outcome, InvalidInput, &["the target is too short"]);
        }
        for outcome in [doubles.sum().map(drop), doubles.inclusive_scan(), doubles.iota(0.0)] {
            match device.info().extensions().contains(Extensions::FP64) {
                true => outcome?,
                false => refused(outcome, Unsupported, &["no f64"]),
            }
        }
    }
    Ok(())
}

#[test]
#[ignore = "takes 13 GiB of device memory, and a release build on a CPU"]
fn lengths_past_32_bits_are_right() {
    const LEN: usize = (1 << 32) + 256 * 1001 + 3;
    const CYCLES: usize = LEN / 256;
    each_default_queue(|queue| {
        if queue.engine().max_allocation() < LEN {
            skip("the device has no allocation that large");
            return Ok(());
        }
        let (mut values, mut target) = (UsmVec::<u8>::zeroed(queue, LEN)?, UsmVec::<u8>::zeroed(queue, LEN)?);
        values.set(LEN - 2, 9)?;
        assert_eq!((values.arg_max()?, values.max()?), (Some((LEN - 2, 9)), Some(9)));
        target.slice_mut(..1)?.gather_from(&values, &UsmVec::from_slice(queue, &[LEN - 2])?)?;
        assert_eq!(target.get(0)?, 9);

        // An odd number of cycles from 0 to 255, and then 0, 1, 2.
        values.iota(0)?;
        assert_eq!(values.sum()?, 128 + 3);
        target.inclusive_scan_from(&values)?;
        assert_eq!(target.slice(LEN - 4..)?.to_vec()?, [128, 128, 129, 131]);
        let chosen = target.partition_from(&values, &values)?;
        assert_eq!((chosen, target.slice(chosen..)?.max()?), (LEN - CYCLES - 1, Some(0)));
        assert_eq!(target.slice(chosen - 4..chosen)?.to_vec()?, [254, 255, 1, 2]);
        drop(target);
        values.sort()?;
        assert_eq!(values.arg_max()?, Some((LEN - CYCLES, 255)));
        assert_eq!(values.slice(LEN - CYCLES..)?.min()?, Some(255));
        assert_eq!(values.slice(CYCLES..CYCLES + 2)?.to_vec()?, [0, 1]);
        Ok(())
    });
}
