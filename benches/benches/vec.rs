//! Growing by 1,000 floats 2,000 times, beside exact-size regrowth with a wait at each step on the raw driver.

use benches::raw::Driver;
use criterion::SamplingMode;
use xpu::prelude::*;

const STEP: usize = 1000;
const STEPS: usize = 2000;

fn main() {
    let (mut criterion, queue) = (benches::criterion(), &benches::queue());
    let expected: Vec<f32> = (1..=STEPS).flat_map(|step| [step as f32; STEP]).collect();
    let mut group = criterion.benchmark_group("vec/grow");
    group.sample_size(10).sampling_mode(SamplingMode::Flat);

    let grow = || {
        let mut vec = UsmVec::new(queue).unwrap();
        (1..=STEPS).for_each(|step| vec.resize(step * STEP, step as f32).unwrap());
        queue.finish().unwrap();
        vec
    };
    assert!(grow().to_vec().unwrap() == expected);
    group.bench_function("xpu", |bencher| bencher.iter(grow));

    if let Some(driver) = Driver::of(queue) {
        let regrow = |old: Option<_>, step: usize| {
            let (kept, bytes) = ((step - 1) * STEP * 4, step * STEP * 4);
            let new = driver.buffer(bytes);
            old.iter().for_each(|old| driver.copy(&new, old));
            driver.fill(&new, kept..bytes, &(step as f32).to_ne_bytes());
            driver.finish();
            Some(new)
        };
        let grow = || (1..=STEPS).fold(None, regrow).unwrap();
        let mut grown = vec![0f32; expected.len()];
        driver.read(xpu::bytemuck::cast_slice_mut(&mut grown), &grow());
        assert!(grown == expected);
        group.bench_function("exact_size", |bencher| bencher.iter(grow));
    }
    group.finish();
    criterion.final_summary();
}
