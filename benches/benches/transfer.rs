//! Uploads and downloads of ordinary memory beside the driver's blocking calls, and of pinned memory for the ceiling.
//! `peers/memcpy.cu` times `cudaMemcpy`.

use std::time::Duration;

use benches::raw::Driver;
use criterion::{SamplingMode, Throughput};
use xpu::prelude::*;

fn main() -> xpu::Result<()> {
    let (mut criterion, queue) = (benches::criterion(), &benches::queue());
    let (large, driver) = (benches::large_bytes(queue), Driver::of(queue));
    let (mut source, mut target) = (vec![0; large], vec![1; large]);
    fastrand::Rng::with_seed(1).fill(&mut source);

    let sizes = [2, 12, 16, 20, 22, 23, 24, 25, 26].map(|power| 1 << power);
    for bytes in sizes.into_iter().filter(|&bytes| bytes < large).chain([large]) {
        let (source, target) = (&source[..bytes], &mut target[..bytes]);
        let mut vec = UsmVec::from_slice(queue, source)?;
        vec.copy_to_slice(target)?;
        assert!(target == source);
        let raw = driver.as_ref().map(|driver| (driver, driver.buffer(bytes)));
        let mut pinned = (bytes == large).then(|| UsmVec::from_slice_in(queue, source, Pinned)).transpose()?;

        let mut group = criterion.benchmark_group("transfer");
        group.throughput(Throughput::Bytes(bytes as u64)).sampling_mode(SamplingMode::Flat).sample_size(10);
        group.warm_up_time(Duration::from_millis(100)).measurement_time(Duration::from_millis(400));
        let mut time = |direction: &str, who: &str, call: &mut dyn FnMut()| {
            group.bench_function(format!("{direction}/{bytes}/{who}"), |bencher| bencher.iter(&mut *call));
        };
        // An upload counts until the bytes are on the device, not until the slice is free again.
        time("upload", "xpu", &mut || vec.copy_from_slice(source).and(queue.finish()).unwrap());
        time("download", "xpu", &mut || vec.copy_to_slice(target).unwrap());
        if let Some((driver, buffer)) = &raw {
            time("upload", "driver", &mut || {
                driver.write(buffer, source);
                driver.finish();
            });
            time("download", "driver", &mut || driver.read(target, buffer));
        }
        if let Some(pinned) = &mut pinned {
            time("upload", "pinned", &mut || vec.copy_from(&*pinned).and(vec.wait()).unwrap());
            time("download", "pinned", &mut || pinned.copy_from(&vec).and(pinned.wait()).unwrap());
            assert!(pinned.as_slice()? == source);
        }
        assert!(vec.to_vec()? == source);
    }
    criterion.final_summary();
    Ok(())
}
