//! `cfg` means what it means in Rust, wherever it stands.

use super::*;

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable, xpu::Data)]
#[repr(C)]
struct Pair {
    kept: u32,
    #[cfg(not(test))]
    gone: u32,
}

#[xpu::function]
fn sum(a: u32, #[cfg(not(test))] gone: u32, #[cfg(test)] b: u32) -> u32 {
    a + b
}

#[xpu::kernel]
fn everywhere(#[cfg_attr(test, item)] x: &mut [u32; 6], #[cfg(not(test))] gone: u32) {
    let factor = 2;
    #[cfg(not(test))]
    let factor = 10;
    x[0] = factor;
    #[cfg(all(test, not(test)))]
    {
        x[0] = not_even_defined();
    }
    x[1] = match x[1] {
        #[cfg(not(test))]
        0 => 7,
        #[cfg(test)]
        0 => 8,
        _ => 9,
    };
    let Pair {
        kept,
        #[cfg(not(test))]
        gone,
    } = Pair {
        kept: 3,
        #[cfg(not(test))]
        gone: 4,
    };
    x[2] = kept;
    x[3] = [
        #[cfg(not(test))]
        1,
        5,
    ][0];
    x[4] = sum(
        1,
        #[cfg(not(test))]
        20,
        300,
    );
    #[cfg_attr(test, cfg(not(test)))]
    panic!();
    #[cfg(test)]
    if x[5] == 0 {
        x[5] = 6;
    }
}

#[test]
fn code_that_is_switched_off_does_not_run() {
    each_default_queue(|queue| {
        let mut x = UsmVec::zeroed(queue, 2)?;
        everywhere::launch(queue, &mut x)?;
        assert_eq!(x.to_vec()?, [[2, 8, 3, 5, 301, 6]; 2]);
        let (used, _unused) = (3, 4);
        let scale = xpu::op!(move |x: u32| {
            let factor = used;
            #[cfg(not(test))]
            let factor = _unused;
            x * factor
        });
        assert_eq!(UsmVec::filled(queue, 1, 5u32)?.items().map(scale).sum()?, 15);
        Ok(())
    });
}
