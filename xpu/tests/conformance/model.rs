//! Seeded random operations on a vector and on a `Vec`, which must agree.

use fastrand::Rng;
use xpu::{HostVisible, Kind, Result, prelude::*};

use crate::{kernels::Add, support::*};

type HostStep<K> = fn(&mut UsmVec<u32, K>, &mut Vec<u32>) -> Result<()>;

fn reverse_on_host<K: HostVisible>(vec: &mut UsmVec<u32, K>, model: &mut Vec<u32>) -> Result<()> {
    assert!(vec.as_slice()? == model);
    vec.as_mut_slice()?.reverse();
    model.reverse();
    Ok(())
}

fn run<K: Kind>(queue: &Queue, kind: K, seed: u64, host_step: HostStep<K>) -> Result<()> {
    let (mut random, add) = (Rng::with_seed(seed), Add::new(queue)?);
    let queues = [queue.clone(), queue.engine().create_queue()?];
    let (mut vec, mut model) = (UsmVec::new_in(queue, kind)?, Vec::<u32>::new());
    for step in 0..250 {
        let (value, len) = (random.u32(..), random.usize(..=1 << (step % 11)));
        let fresh: Vec<u32> = (0..len).map(|_| random.u32(..)).collect();
        let (start, other) = (random.usize(..=model.len()), &queues[random.usize(..2)]);
        let range = start..random.usize(start..=model.len());
        let operation = random.u8(..19);
        println!("step {step}: operation {operation}, len {len}, range {range:?}");
        match operation {
            0 => (vec.resize(len, value)?, model.resize(len, value)).0,
            1 => (vec.truncate(start), model.truncate(start)).0,
            2 => (vec.assign(&fresh)?, model = fresh).0,
            3 => (vec.extend_from_slice(&fresh)?, model.extend(fresh)).0,
            4 => (vec.push(value)?, model.push(value)).0,
            5 => assert_eq!(vec.pop()?, model.pop()),
            6 => vec.reserve(len)?,
            7 => vec.shrink_to_fit()?,
            8 => (vec.slice_mut(range.clone())?.on(other)?.fill(value)?, model[range].fill(value)).0,
            9 => assert!(vec.slice(range.clone())?.on(other)?.to_vec()? == model[range]),
            10 => (vec.resize_and_fill(len, value)?, model = vec![value; len]).0,
            11 => {
                vec.resize_unfilled(model.len() + len)?;
                vec.slice_mut(model.len()..)?.copy_from_vec(fresh.clone())?;
                model.extend(fresh);
            }
            12 => {
                let pinned = UsmVec::from_view_in(other, vec.slice(range.clone())?, Pinned)?;
                vec.extend_from_view(&pinned)?;
                model.extend_from_within(range);
            }
            13 => {
                let half = model.len() / 2;
                let (front, mut back) = vec.split_at_mut(half)?;
                back.slice_mut(..half)?.copy_from(&front)?;
                model.copy_within(..half, half);
            }
            14 => {
                let shared = UsmVec::from_view_in(queue, &vec, Shared)?;
                add.run(other, &mut vec, &shared, value)?;
                model.iter_mut().for_each(|element| *element = element.wrapping_mul(2).wrapping_add(value));
            }
            15 => vec.set_queue(other)?,
            16 => vec = vec.try_clone()?,
            17 => {
                vec.resize_discarding(len)?;
                vec.copy_from(&UsmVec::from_slice(other, &fresh)?)?;
                model = fresh;
            }
            _ => host_step(&mut vec, &mut model)?,
        }
        assert!(vec.len() == model.len() && vec.capacity() >= vec.len());
        // Reading back after every step would hide faults of ordering.
        if step % 10 == 9 {
            assert!(vec.to_vec()? == model, "seed {seed}, step {step}");
        }
    }
    Ok(())
}

#[test]
fn a_device_vector_agrees_with_vec() {
    each_queue(|queue| (1..3).try_for_each(|seed| run(queue, OnDevice, seed, |vec, _| vec.wait())));
}

#[test]
fn a_shared_vector_agrees_with_vec() {
    each_queue(|queue| (3..5).try_for_each(|seed| run(queue, Shared, seed, reverse_on_host)));
}

#[test]
fn a_pinned_vector_agrees_with_vec() {
    each_queue(|queue| (5..7).try_for_each(|seed| run(queue, Pinned, seed, reverse_on_host)));
}
