//! The host backend's algorithms beside rayon, in turns. Each time is that of a call and the wait for it.

use std::hint::black_box;

use benches::turns::compare;
use rayon::prelude::*;
use xpu::{Result, op, prelude::*};

fn sum(numbers: &[u32]) -> u32 {
    numbers.iter().copied().fold(0, u32::wrapping_add)
}

/// A scan in two passes over blocks, since rayon has none.
fn scan_with_rayon(source: &[u32], target: &mut [u32]) {
    let block = source.len().div_ceil(rayon::current_num_threads()).max(1 << 16);
    let sums: Vec<u32> = source.par_chunks(block).map(sum).collect();
    source.par_chunks(block).zip(target.par_chunks_mut(block)).enumerate().for_each(|(number, (source, target))| {
        let mut total = sum(&sums[..number]);
        for (number, slot) in source.iter().zip(target) {
            total = total.wrapping_add(*number);
            *slot = total;
        }
    });
}

fn main() -> Result<()> {
    let queue = &xpu::host::device().open()?.create_queue()?;
    println!("device: {}, with {} threads\n", queue.device(), rayon::current_num_threads());
    println!("| u32 elements | xpu | rayon | xpu's speed |\n|---|---|---|---|");
    let (add, is_odd) = (op!(|a: u32, b: u32| a + b), op!(|x: u32| x % 2 == 1));
    for power in [10, 14, 17, 24] {
        let mut random = fastrand::Rng::with_seed(1);
        let numbers = Vec::from_iter(std::iter::repeat_with(|| random.u32(..)).take(1 << power));
        let (x, mut theirs) = (UsmVec::from_slice(queue, &numbers)?, numbers.clone());
        let (mut ours, flags) = (x.try_clone()?, x.items().map(op!(|x: u32| (x % 2) as u8)).collect()?);
        let calls = (1 << 20 >> power).clamp(1, 100);
        let row = |name: &str, ours: &mut dyn FnMut() -> Result<()>, theirs: &mut dyn FnMut()| {
            let ours = || (0..calls).try_for_each(|_| ours().and_then(|()| queue.finish()));
            compare(&format!("{name}, 2^{power}"), (21, calls), ours, || (0..calls).for_each(|_| theirs()))
        };

        let mut their_sum = || _ = black_box(numbers.par_chunks(1 << 16).map(sum).reduce(|| 0, u32::wrapping_add));
        row("Sum", &mut || x.sum().map(drop), &mut their_sum)?;
        row("Sum as a chain", &mut || x.items().sum().map(drop), &mut their_sum)?;
        assert_eq!([x.sum()?, x.items().sum()?], [sum(&numbers); 2]);

        let mut their_scan = || scan_with_rayon(&numbers, &mut theirs);
        row("Scan", &mut || ours.inclusive_scan_from(&x), &mut their_scan)?;
        row("Scan as a chain", &mut || x.items().inclusive_scan(0, add).map(drop), &mut their_scan)?;
        assert!(ours.to_vec()? == theirs && x.items().inclusive_scan(0, add)?.to_vec()? == theirs);

        let mut odd = Vec::new();
        let mut their_filter = || odd = numbers.par_iter().copied().filter(|x| x % 2 == 1).collect();
        row("Select", &mut || ours.select_from(&x, &flags).map(drop), &mut their_filter)?;
        row("Filter as a chain", &mut || x.items().filter(is_odd).collect().map(drop), &mut their_filter)?;
        assert!(ours.slice(..odd.len())?.to_vec()? == odd && x.items().filter(is_odd).collect()?.to_vec()? == odd);

        let mut their_sort = || {
            theirs.copy_from_slice(&numbers);
            theirs.par_sort_unstable();
        };
        row("Copy and sort", &mut || ours.copy_from(&x).and_then(|()| ours.sort()), &mut their_sort)?;
        assert!(ours.to_vec()? == theirs);
    }
    Ok(())
}
