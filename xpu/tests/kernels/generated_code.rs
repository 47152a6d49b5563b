//! What the compiler makes of code that could be slow without anyone's noticing.

use xpu::{__private::Style, prelude::*};

use crate::{support::*, vector};

/// The code that a GPU with no sub-groups gets.
macro_rules! code {
    ($kernel:ident) => {
        $kernel::definition().print(Style::Groups).unwrap()
    };
}

#[xpu::kernel]
fn seventeen_steps(#[item] y: &mut f32, x: &[f32]) {
    let mut powers = [1.0; 40];
    for i in 1..40 {
        powers[i] = powers[i - 1] * *y + x[i];
    }
    *y = powers.iter().rev().take(17).sum();
}

#[test]
fn an_array_that_a_long_loop_indexes_stays_in_registers() {
    let code = code!(seventeen_steps);
    assert!(!code.contains("powers_m"), "{code}");
}

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable, xpu::Data)]
#[repr(C, align(16))]
struct Body {
    at: [f32; 3],
    mass: f32,
}

#[xpu::kernel]
fn weigh(#[item] y: &mut f32, #[item] index: usize, bodies: &[Body]) {
    let Body { at: [a, b, c], mass } = bodies[index];
    *y = (a + b + c) * mass;
}

#[test]
fn an_aligned_struct_is_one_wide_load() {
    let code = code!(weigh);
    assert!(code.contains("float4*)(bodies_m") && !code.contains("float*)(bodies_m"), "{code}");
    each_style(|queue| {
        let (mut y, bodies) =
            (vector(queue, [0.0]), vector(queue, [2.0, 3.0].map(|mass| Body { at: [1.0, 2.0, 4.0], mass })));
        weigh::launch(queue, &mut y, &vector(queue, [1]), &bodies)?;
        assert_eq!(y.to_vec()?, [21.0]);
        Ok(())
    });
}

#[xpu::kernel]
fn smooth(group: &mut Group, #[row] x: &mut [u32]) {
    let mut kept: [u32; 300] = group.array(|i| x[i]);
    for round in 0..3 {
        let before = kept;
        group.update(&mut kept, |i, old| old + before[(i + 1) % 300]);
        kept[round] += 1;
    }
    group.update(x, |i, _| kept[i]);
}

#[test]
fn a_groups_mutable_array_is_shared_by_its_lanes() {
    let code = code!(smooth);
    assert!(code.contains("local uint kept_m") && !code.contains("private uchar*)kept"), "{code}");
    each_style(|queue| {
        let (mut expected, mut x) = (Vec::from_iter(0..900), vector(queue, 0..900));
        expected.chunks_mut(300).for_each(|row| smooth(&mut Group::new(), row));
        smooth::launch(queue, x.rows_mut(300)?)?;
        assert_eq!(x.to_vec()?, expected);
        Ok(())
    });
}

#[xpu::kernel]
fn by_chain(#[item] y: &mut f32, #[row] w: &[f32], x: &[f32]) {
    *y = w.iter().zip(x).map(|(w, x)| w * x).sum();
}

#[test]
fn a_chain_is_one_loop_with_no_checks() {
    let code = code!(by_chain);
    assert!(code.matches("for (").count() == 1 && !code.contains("latches"), "{code}");
}

#[xpu::kernel]
fn index(#[item] x: &mut u32, #[index] block_0: usize) {
    *x = block_0 as u32 + 1;
}

#[xpu::kernel]
fn block_0(#[item] index: &mut u32) {
    *index *= 2;
}

#[test]
fn a_kernel_may_have_a_name_that_a_backend_uses() {
    each_default_queue(|queue| {
        let mut x = UsmVec::zeroed(queue, 2)?;
        index::launch(queue, &mut x)?;
        block_0::launch(queue, &mut x)?;
        assert_eq!(x.to_vec()?, [2, 4]);
        Ok(())
    });
}

#[xpu::kernel]
fn scale(#[item] y: &mut xpu::f16, #[item] at: u32, factors: &[f32]) {
    *y = xpu::f16::from_f32(y.to_f32() * factors[at as usize]);
}

#[xpu::kernel]
fn count_positive(group: &mut Group, #[row] x: &[[i32; 3]], total: &[xpu::Atomic<u32>]) {
    total[0].fetch_add(group.sum(x.len(), |i| (x[i][0] > 0) as u32));
}

#[xpu::kernel]
fn logistic(#[item] [x, y]: &mut [f32; 2]) {
    *y = 1.0 / (1.0 + (-*x).exp());
}

/// A change to the printer or a pass shows in review this way. With `XPU_TEST_BLESS` set, it rewrites the files.
#[test]
fn ptx_is_as_in_the_snapshots() {
    let host = &xpu::host::device();
    for (name, code, expected) in [
        ("scale", scale::ptx(host), include_str!("snapshots/scale.ptx")),
        ("count_positive", count_positive::ptx(host), include_str!("snapshots/count_positive.ptx")),
        ("logistic", logistic::ptx(host), include_str!("snapshots/logistic.ptx")),
    ] {
        let code = code.unwrap();
        assert!(code.contains(&format!(" \"{}\"", file!())) && code.contains(".loc "), "{code}");
        // Line numbers and the numbers in names change with any edit.
        let lines =
            code.lines().filter(|line| ![".loc", ".file", ".reg"].iter().any(|word| line.trim().starts_with(word)));
        let code = String::from_iter(lines.map(|line| without_numbers(line) + "\n"));
        if std::env::var_os("XPU_TEST_BLESS").is_some() {
            std::fs::write(format!("{}/tests/kernels/snapshots/{name}.ptx", env!("CARGO_MANIFEST_DIR")), code).unwrap();
        } else {
            assert!(code == expected, "{name} has changed:\n{code}");
        }
    }
}

/// Leaves out the number at the end of each register's and label's name.
fn without_numbers(line: &str) -> String {
    let words = line.split_inclusive([' ', ',', ';', ':', '+', '}']).map(|word| {
        let (name, end) = word.split_at(word.trim_end_matches([' ', ',', ';', ':', '+', '}']).len());
        let is_numbered = name.contains('$') || (name.contains('%') && name.contains('_'));
        format!("{}{end}", if is_numbered { name.trim_end_matches(|c: char| c.is_ascii_digit()) } else { name })
    });
    words.collect()
}
