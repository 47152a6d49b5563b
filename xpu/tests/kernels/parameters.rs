//! Each form of parameter.

use xpu::{Atomic, ErrorKind, Float, Group, Numeric, bf16, f16, prelude::*};

use crate::{many, support::*, vector};

#[xpu::kernel]
fn axpy(#[item] y: &mut f32, #[item] x: f32, a: f32) {
    *y += a * x;
}

#[test]
fn items_get_their_own_elements() {
    each_style(|queue| {
        for len in [0, 1, 3, 1000, many(queue)] {
            let (x, mut y) = (vector(queue, (0..len).map(|i| i as f32)), UsmVec::filled(queue, len, 10.0f32)?);
            axpy::launch(queue, &mut y, &x, 2.0)?;
            assert!(y.to_vec()?.into_iter().eq((0..len).map(|i| 10.0 + 2.0 * i as f32)), "{len}");
        }
        Ok(())
    });
}

#[test]
fn a_kernel_is_still_a_function() {
    let mut y = 1.0;
    axpy(&mut y, 3.0, 2.0);
    assert_eq!(y, 7.0);
}

#[xpu::kernel]
fn widen_odd(#[item] wide: &mut u64, #[item] narrow: u8, #[index] i: usize, table: &[u16]) {
    if narrow % 2 == 1 {
        *wide = narrow as u64 + i as u64 + table[i] as u64;
    }
}

#[test]
fn views_start_anywhere_and_unwritten_elements_stay() {
    let test = |queue: &Queue| {
        let len = many(queue);
        let (narrow, table) =
            (vector(queue, (0..len + 16).map(|i| (i / 3) as u8)), vector(queue, (0..len + 16).map(|i| i as u16)));
        for [a, b, c] in [[0, 0, 0], [4, 16, 8], [1, 3, 5]] {
            let mut wide = UsmVec::filled(queue, len + 16, 7u64)?;
            widen_odd::launch(queue, wide.slice_mut(a..a + len)?, narrow.slice(b..b + len)?, table.slice(c..)?)?;
            let mut expected = vec![7; len + 16];
            for i in (0..len).filter(|i| (i + b) / 3 % 2 == 1) {
                expected[a + i] = ((i + b) / 3 % 256 + i + (i + c) % 65536) as u64;
            }
            assert!(wide.to_vec()? == expected, "offsets {a}, {b}, {c}");
        }
        Ok(())
    };
    each_queue(test);
    each_style(test);
}

#[xpu::kernel]
fn small_elements(#[item] byte: &mut i8, #[item] short: &mut i16, #[item] word: u32) {
    *byte -= word as i8;
    if !word.is_multiple_of(100) {
        *short = *byte as i16 * 3;
    }
}

#[test]
fn small_elements_keep_their_signs_and_places() {
    each_style(|queue| {
        let len = many(queue);
        let (mut bytes, mut shorts) = (UsmVec::filled(queue, len, 5)?, UsmVec::filled(queue, len, -9)?);
        small_elements::launch(queue, &mut bytes, &mut shorts, &vector(queue, 0..len as u32))?;
        let byte = |i: usize| 5i8.wrapping_sub(i as i8);
        assert!(bytes.to_vec()?.into_iter().eq((0..len).map(byte)));
        assert!(shorts.to_vec()?.into_iter().eq((0..len).map(|i| if i % 100 == 0 {
            -9
        } else {
            i16::from(byte(i)) * 3
        })));
        Ok(())
    });
}

#[test]
fn two_halves_of_one_vector_and_every_kind_of_memory_are_arguments() {
    each_queue(|queue| {
        let mut both = UsmVec::from_iter_in(queue, (0..14).map(|i| i as f32), Shared)?;
        let (front, back) = both.split_at_mut(7)?;
        axpy::launch(queue, back, &front, -1.0)?;
        axpy::launch(queue, both.slice_mut(..7)?, &UsmVec::filled_in(queue, 7, 1.0, Pinned)?, 0.5)?;
        assert_eq!(both.as_slice()?, [0.5, 1.5, 2.5, 3.5, 4.5, 5.5, 6.5, 7.0, 7.0, 7.0, 7.0, 7.0, 7.0, 7.0]);
        Ok(())
    });
}

#[xpu::kernel]
fn running_sums(#[row] sums: &mut [i32], #[row] x: &[i16]) {
    let mut total = 0;
    for i in 0..x.len() {
        total += x[i] as i32;
        sums[i] = total;
    }
}

#[test]
fn rows_have_a_width_and_a_stride() {
    each_queue(|queue| {
        let (x, mut sums) = (vector(queue, 0..11i16), UsmVec::filled(queue, 12, -1)?);
        running_sums::launch(queue, sums.slice_mut(1..)?.strided_rows_mut(2, 4)?, x.slice(2..)?.strided_rows(2, 3)?)?;
        assert_eq!(sums.to_vec()?, [-1, 2, 5, -1, -1, 5, 11, -1, -1, 8, 17, -1]);
        running_sums::launch(queue, sums.rows_mut(3)?, x.slice(5..)?.strided_rows(3, 1)?)?;
        assert_eq!(sums.to_vec()?, [5, 11, 18, 6, 13, 21, 7, 15, 24, 8, 17, 27]);
        running_sums::launch(queue, sums.strided_rows_mut(1, usize::MAX)?, x.slice(9..)?.strided_rows(1, usize::MAX)?)?;
        assert_eq!(sums.get(0)?, 9);
        Ok(())
    });
}

#[test]
fn counts_that_disagree_and_ragged_rows_are_refused_before_anything_runs() {
    each_default_queue(|queue| {
        let (x, mut y) = (UsmVec::filled(queue, 4, 1.0)?, UsmVec::filled(queue, 3, 1.0)?);
        refused(axpy::launch(queue, &mut y, &x, 2.0), ErrorKind::InvalidInput, &["axpy", "`y` has 3", "`x` has 4"]);
        refused(x.rows(3), ErrorKind::InvalidInput, &["4 elements", "cut short"]);
        refused(x.rows(5), ErrorKind::InvalidInput, &["cut short"]);
        refused(x.rows(0), ErrorKind::InvalidInput, &["may be 0"]);
        refused(y.strided_rows_mut(2, 1), ErrorKind::InvalidInput, &["overlap"]);
        let elsewhere = UsmVec::filled(&queue.device().open()?.create_queue()?, 3, 1.0)?;
        refused(axpy::launch(queue, &mut y, &elsewhere, 2.0), ErrorKind::InvalidInput, &["another engine"]);
        assert_eq!(y.to_vec()?, [1.0; 3]);
        Ok(())
    });
}

#[derive(Clone, Copy, Debug, PartialEq, bytemuck::Pod, bytemuck::Zeroable, xpu::Data)]
#[repr(C)]
struct Tag(u8, i8);

#[derive(Clone, Copy, Debug, PartialEq, bytemuck::Pod, bytemuck::Zeroable, xpu::Data)]
#[repr(C)]
struct Body {
    at: [f32; 3],
    mass: f16,
    tag: Tag,
    charge: [bf16; 2],
}

#[xpu::kernel]
fn drift(#[item] body: &mut Body, #[item] step: [f32; 3], other: Body, is_heavy: bool, weights: [u8; 3]) {
    for axis in 0..3 {
        body.at[axis] += step[axis] * weights[axis] as f32 + other.at[axis];
    }
    let Tag(low, high) = other.tag;
    let mass = if is_heavy { body.mass + other.mass } else { body.mass };
    *body = Body { mass, tag: Tag(high as u8, low as i8), ..*body };
    body.charge[1] = other.charge[0];
}

#[test]
fn a_struct_has_one_layout_in_memory_and_as_a_value() {
    each_default_queue(|queue| {
        let body = |i: u8| {
            let (n, charge) = (f32::from(i), [i, i + 1].map(bf16::from));
            Body { at: [n, n + 0.25, -n], mass: f16::from_f32(n / 2.0), tag: Tag(i, -3), charge }
        };
        let (mut expected, steps): (Vec<_>, Vec<_>) = (0..9).map(|i| (body(i), [1.0, 2.0, f32::from(i)])).unzip();
        let mut bodies = vector(queue, expected.clone());
        drift::launch(
            queue,
            bodies.slice_mut(1..)?,
            vector(queue, steps.clone()).slice(1..)?,
            body(20),
            true,
            [1, 2, 3],
        )?;
        (1..9).for_each(|i| drift(&mut expected[i], steps[i], body(20), true, [1, 2, 3]));
        assert_eq!(bodies.to_vec()?, expected);
        assert_eq!((expected[2].at, expected[2].tag), ([23.0, 26.5, -16.0], Tag(253, 20)));
        Ok(())
    });
}

#[xpu::function]
fn square<T: Float>(x: T) -> T {
    x * x
}

#[xpu::kernel]
fn squares<T: Float, const TIMES: usize>(#[item] x: &mut T) {
    for _ in 0..TIMES {
        *x = square(*x) + T::ONE;
    }
}

#[test]
fn each_set_of_types_and_constants_is_a_kernel_of_its_own() {
    each_default_queue(|queue| {
        let (mut x, mut h) = (vector(queue, [2.0f32]), vector(queue, [f16::ONE]));
        squares::launch::<_, 1>(queue, &mut x)?;
        squares::launch::<_, 2>(queue, &mut x)?;
        squares::launch::<_, 2>(queue, &mut h)?;
        assert_eq!((x.get(0)?, h.get(0)?.to_f32()), (677.0, 5.0));
        Ok(())
    });
}

#[test]
fn f64_needs_a_device_that_has_it() {
    // In simulation nothing runs, but Intel's driver has devices with and without f64.
    let simulated = xpu::devices().into_iter().filter(|_| setup().starts_with("sim-"));
    let real = devices().iter().filter(|device| !is_oclgrind(device) && setup() != "cuda-stub");
    for device in simulated.chain(real.cloned()) {
        let queue = device.open().unwrap().create_queue().unwrap();
        let launched = squares::launch::<_, 1>(&queue, &mut UsmVec::<f64>::zeroed(&queue, 1).unwrap());
        match device.info().extensions().contains(xpu::Extensions::FP64) {
            true => launched.unwrap(),
            false => refused(launched, ErrorKind::Unsupported, &["squares", "f64"]),
        }
    }
}

#[xpu::kernel]
fn gather_statistics<T: xpu::Word>(#[item] x: T, #[index] i: usize, slots: &[Atomic<T>]) {
    slots[0].fetch_add(x);
    slots[1].fetch_sub(x);
    slots[2].fetch_min(x);
    slots[3].fetch_max(x);
    if i == 5 {
        slots[4].store(x);
        slots[5].store(slots[4].swap(T::ONE) + slots[6].load());
        slots[7].compare_exchange(T::ONE, T::MAX);
        slots[7].compare_exchange(slots[7].compare_exchange(T::ZERO, x), T::MAX);
    }
}

#[xpu::kernel]
fn mark_bits(#[index] i: usize, words: &[Atomic<u32>], tickets: &[Atomic<u32>]) {
    words[0].fetch_or(1 << i);
    words[1].fetch_and(!(1 << i));
    words[2].fetch_xor(i as u32);
    tickets[words[3].fetch_add(1) as usize].fetch_add(1);
}

#[test]
fn atomics_work_on_every_word() {
    fn check<T: xpu::Word + From<u8>>(queue: &Queue, minus_total: T) -> xpu::Result<()> {
        let mut slots = vector(queue, [0, 0, 99, 0, 0, 0, 30, 0].map(T::from));
        gather_statistics::launch(queue, &vector(queue, (1..=20).rev().map(T::from)), &mut slots)?;
        let mut expected = [210, 0, 1, 20, 1, 45, 30, 15].map(T::from);
        expected[1] = minus_total;
        assert_eq!(slots.to_vec()?, expected);
        Ok(())
    }
    each_default_queue(|queue| {
        check(queue, 210u32.wrapping_neg())?;
        check(queue, -210i32)?;
        check(queue, -210f32)?;
        if queue.device().info().extensions().contains(xpu::Extensions::INT64_EXTENDED_ATOMICS)
            || is_host(queue.device())
        {
            check(queue, -210i64)?;
            check(queue, 210usize.wrapping_neg())?;
            check(queue, -210f64)?;
        }
        let (mut words, mut tickets) = (vector(queue, [0, u32::MAX, 0, 0]), UsmVec::zeroed(queue, 9)?);
        mark_bits::launch(queue, 9, &mut words, &mut tickets)?;
        assert_eq!((words.to_vec()?, tickets.to_vec()?), (vec![511, !511, 8, 9], vec![1; 9]));
        Ok(())
    });
}

#[xpu::kernel]
fn mark_high_bits(#[item] byte: &mut u8, #[index] i: usize) {
    *byte = (i >> 32) as u8 * 16 + (i % 13) as u8;
}

#[xpu::kernel]
fn last_of_each<T: Numeric>(group: &mut Group, #[item] last: &mut T, #[row] x: &[T]) {
    *last = x[x.len() - 1] + group.sum(1, |_| T::ZERO);
}

#[test]
#[ignore = "it takes 4 GiB"]
fn lengths_past_32_bits_work() {
    each_default_queue(|queue| {
        let len = (1 << 32) + (1 << 20);
        if len > queue.engine().max_allocation() || is_slow(queue.device()) {
            skip("the device has no room");
            return Ok(());
        }
        let (mut bytes, mut lasts) = (UsmVec::zeroed(queue, len)?, UsmVec::zeroed(queue, len >> 20)?);
        mark_high_bits::launch(queue, &mut bytes)?;
        last_of_each::launch(queue, &mut lasts, bytes.rows(1 << 20)?)?;
        let expected = (1..=len >> 20).map(|row| (row << 20) - 1).map(|i| (i >> 32) as u8 * 16 + (i % 13) as u8);
        assert!(lasts.to_vec()?.into_iter().eq(expected));
        Ok(())
    });
}

#[test]
fn the_printed_code_is_readable() {
    let text = axpy::opencl_c(&xpu::host::device()).unwrap();
    assert!(text.contains("kernel void Rust_axpy(") && text.lines().count() < 40, "{text}");
    let words = |line: &str| line.replace(|c: char| c.is_ascii_digit() || c == '_', "");
    assert!(text.lines().any(|line| words(line).trim() == "const float t = a * x;"), "{text}");
}

#[xpu::kernel]
fn power(#[item] x: &mut f32, #[constant] (exponent, is_negated): (u64, bool), scales: Option<&[f32]>) {
    let power = (0..exponent).fold(1.0, |power, _| power * *x);
    *x = (if is_negated { -power } else { power }) * scales.map_or(1.0, |scales| scales[0]);
}

#[test]
fn a_kernel_is_built_for_each_constant_and_for_each_absent_table() {
    each_style(|queue| {
        let ten = vector(queue, [10.0f32]);
        for (constant, is_scaled, expected) in
            [((2, false), false, 9.0), ((3, false), false, 27.0), ((2, true), false, -9.0), ((2, false), true, 90.0)]
        {
            let mut x = vector(queue, [3.0f32]);
            power::launch(queue, &mut x, constant, is_scaled.then_some(&ten))?;
            assert_eq!(x.to_vec()?, [expected]);
        }
        let [once, twice] = [1, 2].map(|exponent| power::ptx(queue.device(), (exponent, false)).unwrap());
        assert!(once.matches("mul.rn.f32").count() < twice.matches("mul.rn.f32").count());
        Ok(())
    });
}
