//! Strided 2D copies.

use xpu::{ErrorKind::*, Rectangle, Result, bytemuck::cast_slice, prelude::*};

use crate::{support::*, trial::*};

#[test]
fn rectangles_are_copied_within_an_engine_between_engines_and_with_the_host() {
    fn check<T: Element>(trial: &mut Trial, other: &Queue, (rows, width): (usize, usize)) -> Result<()> {
        let source_stride = [0, width / 2, width, width + 1, width + 8][trial.rng.usize(..5)];
        let target_stride = width + [0, 3, 8][trial.rng.usize(..3)];
        let shape = Rectangle::new(rows, width).source_stride(source_stride).target_stride(target_stride);
        let [source, before] = [source_stride, target_stride].map(|stride| trial.any::<T>(rows * stride + width));
        let mut expected = before.clone();
        for row in 0..rows {
            expected[row * target_stride..][..width].copy_from_slice(&source[row * source_stride..][..width]);
        }
        let (near, far) = (trial.upload(&source)?, UsmVec::from_slice(other, &source)?);
        for way in 0..3 {
            let mut target = trial.upload(&before)?;
            match way {
                0 => target.view_mut().copy_rectangle_from(near.view(), shape)?,
                1 => target.view_mut().copy_rectangle_from(&far, shape)?,
                _ => target.view_mut().copy_rectangle_from_slice(&source, shape)?,
            }
            target.assert_is(&expected);
        }
        let mut downloaded = before;
        near.view().copy_rectangle_to_slice(&mut downloaded, shape)?;
        assert!(cast_slice::<T, u8>(&downloaded) == cast_slice::<T, u8>(&expected), "{shape:?}");
        Ok(())
    }
    each_trial(|trial| {
        let other = xpu::host::device().open()?.create_queue()?;
        let large: &[_] = if is_oclgrind(trial.queue.device()) { &[] } else { &[(40_001, 4), (3, 70_001), (301, 512)] };
        for &size in [(0, 5), (5, 0), (1, 7), (300, 1), (9, 8), (5, 257)].iter().chain(large) {
            check::<[u8; 3]>(trial, &other, size)?;
            check::<f32>(trial, &other, size)?;
            check::<[u64; 5]>(trial, &other, size)?;
        }
        Ok(())
    });
}

#[test]
fn a_rectangle_that_does_not_fit_is_refused() {
    each_default_queue(|queue| {
        let (mut target, source) = (UsmVec::filled(queue, 6, 1u8)?, UsmVec::filled(queue, 6, 2u8)?);
        let square = Rectangle::new(2, 2);
        for (shape, cause) in [
            (square.target_stride(1), "overlap"),
            (square.target_stride(5), "to 6 elements"),
            (square.source_stride(5), "from 6 elements"),
            (Rectangle::new(usize::MAX, usize::MAX), "overflows"),
        ] {
            refused(target.copy_rectangle_from(&source, shape), InvalidInput, &[cause]);
            refused(target.copy_rectangle_from_slice(&[2; 6], shape), InvalidInput, &[cause]);
            refused(source.copy_rectangle_to_slice(&mut [1; 6], shape), InvalidInput, &[cause]);
        }
        target.copy_rectangle_from(&source, Rectangle::new(1, 2).source_stride(usize::MAX).target_stride(0))?;
        assert_eq!(target.to_vec()?, [2, 2, 1, 1, 1, 1]);
        Ok(())
    });
}
