//! Chains of operators beside the built-in algorithm for the same work. Benchmarks `grid` and `host` have other peers.

use benches::time_batch;
use criterion::Criterion;
use xpu::{Result, op, prelude::*};

fn time<T>(criterion: &mut Criterion, queue: &Queue, id: String, mut work: impl FnMut() -> Result<T>) {
    // The first call builds the kernels.
    work().unwrap();
    criterion
        .bench_function(&id, |bencher| time_batch(bencher, queue, |_| drop(std::hint::black_box(work().unwrap()))));
}

fn main() -> Result<()> {
    let (mut criterion, queue) = (benches::criterion(), &benches::queue());
    let (add, is_odd) = (op!(|a: u32, b: u32| a + b), op!(|x: u32| x % 2 == 1));
    for len in [1 << 10, 1 << 19, benches::large_bytes(queue) / 4] {
        let hash =
            op!(|i: usize| ((i as u64 * 0x9e37_79b9_7f4a_7c15).rotate_left(29) * 0xbf58_476d_1ce4_e5b9 >> 32) as u32);
        let x = xpu::Items::range(queue, 0..len).map(hash).collect()?;
        let (mut y, flags) = (x.try_clone()?, x.items().map(op!(|x: u32| (x % 2) as u8)).collect()?);
        let (id, criterion) = (|name: &str| format!("items/{len}/{name}"), &mut criterion);
        let flagged =
            || x.items().zip(&flags).filter(op!(|(_, flag): (u32, u8)| flag != 0)).map(op!(|(x, _): (u32, u8)| x));
        assert_eq!(flagged().collect()?.len(), y.select_from(&x, &flags)?);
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
        time(criterion, queue, id("select/chain"), || flagged().collect());
        time(criterion, queue, id("select/built_in"), || y.select_from(&x, &flags));
    }
    Ok(())
}
