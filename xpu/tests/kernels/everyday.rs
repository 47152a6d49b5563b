//! Everyday workloads as a Rust programmer would write them, and printing.

use xpu::{Atomic, ErrorKind, prelude::*};

use crate::{scene, support::*, vector};

#[xpu::kernel]
fn sparse_product(#[item] y: &mut f32, #[row] bounds: &[usize], columns: &[u32], values: &[f32], x: &[f32]) {
    let (start, end) = (bounds[0], bounds[1]);
    *y = columns[start..end].iter().zip(&values[start..end]).map(|(&column, value)| value * x[column as usize]).sum();
}

#[xpu::kernel]
fn assign(#[item] nearest: &mut u32, #[row] point: &[f32], centres: &[f32], sizes: &[Atomic<u32>]) {
    let distance = |centre: &[f32]| centre.iter().zip(point).map(|(c, p)| (c - p).powi(2)).sum::<f32>();
    let distances = centres.chunks_exact(point.len()).map(distance).enumerate();
    if let Some((best, _)) = distances.min_by(|a, b| a.1.total_cmp(&b.1)) {
        *nearest = best as u32;
        sizes[best].fetch_add(1);
    }
}

#[xpu::kernel]
fn escape_times(#[item] time: &mut u32, #[item] [re, im]: [f32; 2]) {
    let mut z = (0.0, 0.0);
    let escapes = |_| {
        z = (z.0 * z.0 - z.1 * z.1 + re, 2.0 * z.0 * z.1 + im);
        z.0 * z.0 + z.1 * z.1 > 4.0
    };
    *time = (0..50).position(escapes).map_or(u32::MAX, |steps| steps as u32);
}

#[xpu::kernel]
fn median(#[item] out: &mut u8, #[item] mut values: [u8; 5]) {
    for end in (1..values.len()).rev() {
        for i in 0..end {
            if values[i] > values[i + 1] {
                values.swap(i, i + 1);
            }
        }
    }
    *out = values[2];
}

#[test]
fn they_compile_as_written_and_are_right() {
    each_style(|queue| {
        let (mut y, bounds) = (UsmVec::zeroed(queue, 3)?, vector(queue, [0, 2, 2, 3]));
        let (columns, values, x) =
            (vector(queue, [0, 2, 1]), vector(queue, [2.0, 3.0, 4.0]), vector(queue, [1.0, 10.0, 100.0]));
        sparse_product::launch(queue, &mut y, bounds.strided_rows(2, 1)?, &columns, &values, &x)?;
        assert_eq!(y.to_vec()?, [302.0, 0.0, 40.0]);

        let (mut numbers, mut sizes) = (UsmVec::zeroed(queue, 3)?, UsmVec::zeroed(queue, 2)?);
        let points = vector(queue, [0.0, 0.0, 0.3, 0.6, 2.0, 2.0]);
        assign::launch(queue, &mut numbers, points.rows(2)?, &vector(queue, [2.0, 1.0, 0.0, 1.0]), &mut sizes)?;
        assert_eq!((numbers.to_vec()?, sizes.to_vec()?), (vec![1, 1, 0], vec![1, 2]));

        escape_times::launch(queue, &mut numbers, &vector(queue, [[0.0, 0.0], [1.0, 0.0], [2.0, 2.0]]))?;
        assert_eq!(numbers.to_vec()?, [u32::MAX, 2, 0]);

        let mut middle = UsmVec::zeroed(queue, 2)?;
        median::launch(queue, &mut middle, &vector(queue, [[9, 1, 7, 3, 5], [2, 2, 8, 8, 1]]))?;
        assert_eq!(middle.to_vec()?, [5, 2]);
        Ok(())
    });
}

#[test]
fn the_ray_tracer_gives_the_picture_that_ordinary_rust_does() {
    let (spheres, camera) = (scene::spheres(), scene::Camera { width: 23, height: 13, samples: 2 });
    let mut expected = vec![[0; 3]; 23 * 13];
    expected.iter_mut().enumerate().for_each(|(number, pixel)| scene::render(pixel, number, &spheres, camera));
    assert!(std::collections::HashSet::<_>::from_iter(&expected).len() > 100);
    each_default_queue(|queue| {
        let mut pixels = UsmVec::zeroed(queue, expected.len())?;
        scene::render::launch(queue, &mut pixels, &vector(queue, spheres.clone()), camera)?;
        assert!(pixels.to_vec()? == expected);
        Ok(())
    });
}

#[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable, xpu::Data)]
#[repr(C)]
struct Point {
    at: [f32; 2],
    tag: i32,
}

#[xpu::kernel]
fn chatter(#[item] point: Point, #[index] i: usize, width: usize) {
    if i > 0 {
        println!(
            "{i}: {point:?} {:>width$.1} {:#x} {:?} {{}}",
            point.at[1],
            u64::MAX - i as u64,
            point.tag.checked_neg()
        );
    }
    assert!(point.tag < 2, "tag {} at {:?}", point.tag, point.at);
}

#[test]
fn a_kernel_prints_and_its_fault_has_its_values() {
    if !is_child() {
        let lines = [
            "1: Point { at: [0.5, 1.25], tag: 1 }   1.2 0xfffffffffffffffe Some(-1) {}",
            "2: Point { at: [0.5, 1.25], tag: 2 }   1.2 0xfffffffffffffffd Some(-2) {}",
        ];
        let said = run_child(&mut child());
        let runs = said.matches("launched").count();
        assert_eq!(said.matches(&lines.join("\n")).count(), runs, "{said}");
        return if runs == 0 {
            skip("it needs a kernel to run")
        };
    }
    each_default_queue(|queue| {
        let points = vector(queue, (0..3).map(|tag| Point { at: [0.5, 1.25], tag }));
        let outcome = chatter::launch(queue, &points, 5).and_then(|()| queue.finish());
        refused(outcome, ErrorKind::Fault, &["tag 2 at [0.5, 1.25] (item 2)"]);
        println!("launched");
        Ok(())
    });
}
