//! A checked launch beside the raw calls, on the same queue and memory, and a Rust kernel's on new views and on temporaries.

use benches::{raw::Driver, time_batch};
use xpu::prelude::*;

const SOURCE: &str = "
kernel void empty() {}
kernel void four_args(global uint* sum, global const uint* a, global const uint* b, uint n) { *sum = *a + *b + n; }
";

#[xpu::kernel]
fn add(#[item] sum: &mut u32, #[item] a: u32, #[item] b: u32) {
    *sum = a + b;
}

fn in_rust(criterion: &mut criterion::Criterion, queue: &Queue) -> xpu::Result<()> {
    const LEN: usize = 4099;
    let (mut sums, ones) = (UsmVec::zeroed(queue, LEN)?, UsmVec::filled(queue, LEN + 1, 1)?);
    let on = |sum: UsmSliceMut<'_, u32>, at| add::launch(queue, sum, ones.slice(at..=at)?, ones.slice(at + 1..at + 2)?);
    criterion.bench_function("launch/rust_on_views/xpu", |bencher| {
        time_batch(bencher, queue, |i| {
            let at = i as usize % LEN;
            sums.slice_mut(at..=at).and_then(|sum| on(sum, at)).unwrap();
        });
        assert_eq!(sums.get(0).unwrap(), 2);
    });
    criterion.bench_function("launch/rust_on_a_temporary/xpu", |bencher| {
        time_batch(bencher, queue, |_| UsmVec::unfilled(queue, 1).and_then(|mut sum| on(sum.view_mut(), 0)).unwrap());
    });
    Ok(())
}

fn main() -> xpu::Result<()> {
    let (mut criterion, queue) = (benches::criterion(), &benches::queue());
    let source = Source::from(SOURCE)
        .host_kernel("empty", |_: &NdRange| {})
        .host_kernel("four_args", |_: &NdRange, sum: &mut [u32], a: &[u32], b: &[u32], n: u32| {
            sum[0] = a[0] + b[0] + n
        });
    let (program, driver) = (queue.engine().build(source)?, Driver::of(queue));

    let empty = program.kernel("empty")?;
    criterion.bench_function("launch/empty/xpu", |bencher| {
        // SAFETY: the kernel does nothing.
        time_batch(bencher, queue, |_| unsafe { empty.launch(queue, 1, ()) }.unwrap());
    });
    if let Some(driver) = &driver {
        let empty = driver.kernel(SOURCE, c"empty");
        // SAFETY: the kernel does nothing.
        criterion.bench_function("launch/empty/raw", |b| time_batch(b, queue, |_| unsafe { driver.launch(&empty, 1) }));
    }

    let (four_args, one) = (program.kernel("four_args")?, || UsmVec::filled(queue, 1, 1u32));
    let (mut sums, inputs) = ([one()?, one()?], [one()?, one()?]);
    // The scalar changes at every launch. In the second case the buffers do too, so no argument can be skipped.
    for (name, turns) in [("four_args", 1), ("four_new_args", 2)] {
        criterion.bench_function(&format!("launch/{name}/xpu"), |bencher| {
            let mut last = 0;
            time_batch(bencher, queue, |i| {
                last = i as usize;
                let args = (&mut sums[last % turns], &inputs[last % turns], &inputs[1 - last % turns], i as u32);
                // SAFETY: one item touches element 0 of each.
                unsafe { four_args.launch(queue, 1, args) }.unwrap();
            });
            assert_eq!(sums[last % turns].get(0).unwrap(), last as u32 + 2);
        });
        let Some(driver) = &driver else { continue };
        let mut four_args = driver.kernel(SOURCE, c"four_args");
        let memory = [sums[0].native()?, sums[1].native()?, inputs[0].native()?, inputs[1].native()?];
        criterion.bench_function(&format!("launch/{name}/raw"), |bencher| {
            time_batch(bencher, queue, |i| {
                let turn = i as usize % turns;
                // SAFETY: one item touches element 0 of each vector, and the batch ends with a wait.
                unsafe {
                    (0..).zip([turn, 2 + turn, 3 - turn]).for_each(|(slot, at)| four_args.set_memory(slot, memory[at]));
                    four_args.set_uint(3, i as u32);
                    driver.launch(&four_args, 1);
                }
            });
        });
    }
    in_rust(&mut criterion, queue)?;
    criterion.final_summary();
    Ok(())
}
