//! The host's threads.

use rayon::prelude::*;
use xpu::{Atomic, ErrorKind, Group, prelude::*};

use crate::{support::*, vector};

fn host_queue() -> Queue {
    xpu::host::device().open().unwrap().create_queue().unwrap()
}

#[xpu::kernel]
fn blend(group: &mut Group, #[item] y: &mut f32, #[row] x: &[f32], table: &[f32]) {
    *y = group.sum(x.len(), |i| x[i] * table[(x[i] * 3.0) as usize]);
}

#[xpu::kernel]
fn add_up(#[item] x: f32, total: &[Atomic<f32>]) {
    total[0].fetch_add(x);
}

/// A hash of the results of kernels and algorithms that are long enough to be shared out.
fn fingerprint() -> xpu::Result<u128> {
    let (queue, mut random) = (&host_queue(), fastrand::Rng::with_seed(1));
    let (mut x, mut y) = (vector(queue, (0..300_000).map(|_| random.f32())), UsmVec::zeroed(queue, 3000)?);
    blend::launch(queue, &mut y, x.rows(100)?, &vector(queue, [1.0, 0.1, 7.0]))?;
    add_up::launch(queue, &x, y.slice_mut(..1)?)?;
    y.push(x.sum()?)?;
    x.inclusive_scan()?;
    y.extend_from_view(&x)?;
    Ok(twox_hash::XxHash3_128::oneshot(bytemuck::cast_slice(&y.to_vec()?)))
}

#[test]
fn results_do_not_depend_on_the_number_of_threads() {
    if is_child() {
        return println!("fingerprint {:x}", fingerprint().unwrap());
    }
    if !["", "none"].contains(&&*setup()) {
        return skip("it needs no driver");
    }
    let expected = format!("fingerprint {:x}", fingerprint().unwrap());
    for threads in ["1", "7"] {
        assert!(run_child(child().env("RAYON_NUM_THREADS", threads)).contains(&expected), "{threads} threads");
    }
}

#[xpu::kernel]
fn double(#[item] x: &mut u32, #[index] i: usize, first_bad: usize) {
    assert!(i != first_bad, "the first");
    assert!(i < first_bad || !i.is_multiple_of(50_000), "a later one");
    *x *= 2;
}

#[test]
fn launches_from_every_thread_of_the_users_pool_do_not_deadlock() {
    let queue = host_queue();
    let launch = |_| {
        let mut x = UsmVec::filled(&queue, 100_000, 1).unwrap();
        double::launch(&queue, &mut x, usize::MAX).unwrap();
        x.sum().unwrap()
    };
    assert!(rayon::broadcast(|_| launch(0)).into_iter().all(|sum| sum == 200_000));
    let pool = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
    assert_eq!(pool.install(|| (0..2).into_par_iter().map(launch).sum::<u32>()), 400_000);
}

#[test]
fn the_host_reports_the_fault_of_the_first_item() {
    let queue = host_queue();
    double::launch(&queue, &mut UsmVec::filled(&queue, 200_000, 1).unwrap(), 99_999).unwrap();
    refused(queue.finish(), ErrorKind::Fault, &["the first"]);
}

#[test]
fn a_pool_takes_few_addresses_and_none_to_spare_under_a_limit() {
    if !is_child() {
        let (test, mut limited) = (child(), std::process::Command::new("sh"));
        limited.args(["-c", "ulimit -v 8000000 && exec \"$@\"", "sh"]).arg(test.get_program()).args(test.get_args());
        for (mut command, factor) in [(test, "4"), (limited, "1.5")] {
            run_child(command.env("XPU_TEST_CHILD", factor));
        }
        return;
    }
    let addresses = || {
        let status = std::fs::read_to_string("/proc/self/statm").unwrap();
        status.split(' ').next().unwrap().parse::<f64>().unwrap() * 4096.0
    };
    let queue = host_queue();
    vector(&queue, [1]).to_vec().unwrap();
    let (before, _vector) = (addresses(), UsmVec::<u8>::unfilled(&queue, 200_000_000).unwrap());
    assert!((addresses() - before) / 2e8 < std::env::var("XPU_TEST_CHILD").unwrap().parse().unwrap());
}
