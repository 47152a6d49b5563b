//! Random numbers.

use xpu::{Float, Random, f16, philox, prelude::*};

use crate::{support::*, vector};

#[xpu::kernel]
fn block(#[item] words: &mut [u32; 4], #[item] key: [u32; 2]) {
    *words = philox(*words, key);
}

/// The known answers of the Random123 library, by the generator's authors.
#[test]
fn philox_gives_the_published_answers() {
    each_default_queue(|queue| {
        let mut words = vector(queue, [[0; 4], [u32::MAX; 4], [0x243f_6a88, 0x85a3_08d3, 0x1319_8a2e, 0x0370_7344]]);
        block::launch(queue, &mut words, &vector(queue, [[0; 2], [u32::MAX; 2], [0xa409_3822, 0x299f_31d0]]))?;
        let expected = [
            [0x6627_e8d5, 0xe169_c58d, 0xbc57_ac4c, 0x9b00_dbd8],
            [0x408f_276d, 0x41c8_3b0e, 0xa20b_c7c6, 0x6d54_51fd],
            [0xd16c_fe09, 0x94fd_cceb, 0x5001_e420, 0x2412_6ea1],
        ];
        assert_eq!(words.to_vec()?, expected);
        Ok(())
    });
}

#[xpu::kernel]
fn draw(#[row] words: &mut [u32], #[index] stream: usize, seed: u64) {
    let mut random = Random::new(seed, stream as u64);
    for word in words {
        *word = random.next_u32();
    }
}

#[test]
fn a_stream_counts_through_blocks() {
    each_default_queue(|queue| {
        let mut words = UsmVec::zeroed(queue, 3 * 12)?;
        draw::launch(queue, words.rows_mut(12)?, 5 << 32 | 6)?;
        assert_eq!(words.to_vec()?, Vec::from_iter((0..9).flat_map(|n| philox([n % 3, 0, n / 3, 0], [6, 5]))));
        Ok(())
    });
}

fn filled<T: Float>(queue: &Queue) -> xpu::Result<()> {
    let len = if is_oclgrind(queue.device()) { 2003 } else { 20_003 };
    let mut values = UsmVec::<T>::zeroed(queue, len + 1)?;
    values.slice_mut(1..)?.fill_uniform(3)?;
    let streams = (0..).map(|stream| Random::new(3, stream));
    let expected = Vec::from_iter(streams.flat_map(|mut random| [(); 4].map(|()| random.uniform::<T>())).take(len));
    assert!(values.slice(1..)?.to_vec()? == expected && expected.iter().all(|value| (T::ZERO..T::ONE).contains(value)));
    let moment = |values: &[T], power| values.iter().map(|value| value.to_f64().powi(power)).sum::<f64>() / len as f64;
    let error = 4.0 / (len as f64).sqrt();
    assert!((moment(&expected, 1) - 0.5).abs() < 0.3 * error && (moment(&expected, 2) - 1.0 / 3.0).abs() < 0.3 * error);

    values.fill_normal(3)?;
    let found = values.to_vec()?;
    // Each power's mean and standard deviation.
    for (power, mean, spread) in [(1, 0.0, 1.0), (2, 1.0, 1.42), (3, 0.0, 3.9), (4, 3.0, 9.8)] {
        assert!((moment(&found, power) - mean).abs() < spread * error, "power {power}");
    }
    let (own, first) = (found[4].to_f64(), Random::new(3, 1).normal::<T>().to_f64());
    assert!((own - first).abs() < 1e-5 + 4.0 * T::EPSILON.to_f64(), "{own} for {first}");
    Ok(())
}

#[test]
fn a_filled_vector_has_the_hosts_numbers_and_the_right_moments() {
    each_style(|queue| {
        filled::<f32>(queue).and(filled::<f16>(queue))?;
        if queue.device().info().extensions().contains(xpu::Extensions::FP64) || is_host(queue.device()) {
            filled::<f64>(queue)
        } else {
            Ok(())
        }
    });
}
