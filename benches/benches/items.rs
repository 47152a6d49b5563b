//! Chains of operators. On the host they run beside rayon, and on a device beside the built-in algorithm for the same
//! work, whose figures beside CUB `scripts/gpu-report` gives.

use benches::time_batch;
use criterion::Criterion;
use rayon::prelude::*;
use xpu::{BackendId, Result, op, prelude::*};

fn time<T>(criterion: &mut Criterion, queue: &Queue, id: String, mut work: impl FnMut() -> Result<T>) {
    criterion
        .bench_function(&id, |bencher| time_batch(bencher, queue, |_| drop(std::hint::black_box(work().unwrap()))));
}

/// A scan in two passes over blocks, since rayon has none.
fn scan_with_rayon(numbers: &mut [u32]) {
    let block = numbers.len().div_ceil(rayon::current_num_threads()).max(1 << 16);
    let mut carries = Vec::from_iter([0]);
    let sums: Vec<u32> =
        numbers.par_chunks(block).map(|block| block.iter().fold(0, |a, b| b.wrapping_add(a))).collect();
    sums.iter().for_each(|sum| carries.push(sum.wrapping_add(carries[carries.len() - 1])));
    numbers.par_chunks_mut(block).zip(carries).for_each(|(block, carry)| {
        block.iter_mut().fold(carry, |sum, number| {
            *number = number.wrapping_add(sum);
            *number
        });
    });
}

fn main() -> Result<()> {
    let (mut criterion, queue) = (benches::criterion(), &benches::queue());
    let is_host = queue.device().backend() == BackendId::HOST;
    let (add, is_odd) = (op!(|a: u32, b: u32| a + b), op!(|x: u32| x % 2 == 1));
    for len in if is_host { [1 << 10, 1 << 17, 1 << 24] } else { [1 << 10, 1 << 19, benches::large_bytes(queue) / 4] } {
        let hash =
            op!(|i: usize| ((i as u64 * 0x9e37_79b9_7f4a_7c15).rotate_left(29) * 0xbf58_476d_1ce4_e5b9 >> 32) as u32);
        let x = xpu::Items::range(queue, 0..len).map(hash).collect()?;
        let (mut y, flags) = (x.try_clone()?, x.items().map(op!(|x: u32| (x % 2) as u8)).collect()?);
        let (id, criterion) = (|name: &str| format!("items/{len}/{name}"), &mut criterion);
        assert_eq!(x.items().sum()?, x.sum()?);
        assert_eq!(x.items().inclusive_scan(0, add)?.get(len - 1)?, x.sum()?);
        assert_eq!(x.items().filter(is_odd).collect()?.len(), y.select_from(&x, &flags)?);

        time(criterion, queue, id("sum/chain"), || x.items().sum());
        time(criterion, queue, id("sum/built_in"), || x.sum());
        time(criterion, queue, id("reduce/chain"), || x.items().reduce(0, add));
        time(criterion, queue, id("dot/chain"), || x.items().zip(&y).map(op!(|(a, b): (u32, u32)| a * b)).sum());
        time(criterion, queue, id("scan/chain"), || x.items().inclusive_scan(0, add));
        time(criterion, queue, id("scan/built_in"), || y.inclusive_scan());
        time(criterion, queue, id("filter/chain"), || x.items().filter(is_odd).collect());
        time(criterion, queue, id("filter/built_in"), || y.select_from(&x, &flags));
        time(criterion, queue, id("sort/built_in"), || y.copy_from(&x).and(y.sort()));
        if !is_host {
            continue;
        }
        let (x, mut y) = (x.to_vec()?, y.to_vec()?);
        time(criterion, queue, id("sum/rayon"), || Ok(x.par_iter().copied().reduce(|| 0, u32::wrapping_add)));
        time(criterion, queue, id("sum/std"), || Ok(x.iter().copied().fold(0, u32::wrapping_add)));
        time(criterion, queue, id("scan/rayon"), || {
            scan_with_rayon(&mut y);
            Ok(())
        });
        time(criterion, queue, id("filter/rayon"), || {
            Ok(x.par_iter().copied().filter(|x| x % 2 == 1).collect::<Vec<_>>())
        });
        time(criterion, queue, id("sort/rayon"), || {
            y.copy_from_slice(&x);
            y.par_sort_unstable();
            Ok(())
        });
    }
    Ok(())
}
