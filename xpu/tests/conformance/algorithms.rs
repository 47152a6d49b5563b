//! The algorithms against std, in every style that a device can run, on views at any offset.

use std::any::type_name;

use xpu::{ElementIndex, ErrorKind::*, Extensions, Result, bf16, bytemuck::cast_slice, f16, prelude::*};

use crate::{support::*, trial::*};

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
    for_types!(check: <u32>; <i64> <f32> <u8> <i16> <f64>);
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
        // A target with room for all needs no count beforehand.
        let mut roomy = trial.upload(&elements)?;
        assert_eq!(roomy.view_mut().select_from(source.view(), flags.view())?, count);
        roomy.assert_is(&[&chosen, &elements[count..]].concat());
        assert_eq!(target.view_mut().partition_from(source.view(), flags.view())?, count);
        target.assert_is(&[chosen, rest].concat());
        Ok(())
    }
    for_types!(check: <u32> <[u32; 3]>; <i8> <f64> <[u8; 3]> <[u64; 5]>);
    // So many groups have their counts scanned.
    each_trial(|trial| if is_slow(trial.queue.device()) { Ok(()) } else { check::<u32>(trial, 2_200_003) });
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
        assert_eq!(launches(&mut || keys.select_from(&values, &flags).map(drop))?, 1);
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
