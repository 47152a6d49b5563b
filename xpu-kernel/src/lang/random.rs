//! Random numbers that depend only on a seed and a counter.

use crate::{Float, Value, approx, function};

/// Philox4x32-10, of Salmon, Moraes, Dror and Shaw (2011): four random words for each counter and key.
#[function]
pub fn philox(counter: [u32; 4], key: [u32; 2]) -> [u32; 4] {
    let ([mut a, mut b, mut c, mut d], [mut low, mut high]) = (counter, key);
    for _ in 0..10 {
        let (first, second) = (a as u64 * 0xD251_1F53, c as u64 * 0xCD9E_8D57);
        (a, b, c, d) = ((second >> 32) as u32 ^ b ^ low, second as u32, (first >> 32) as u32 ^ d ^ high, first as u32);
        (low, high) = (low.wrapping_add(0x9E37_79B9), high.wrapping_add(0xBB67_AE85));
    }
    [a, b, c, d]
}

/// A stream of random numbers, by [`philox`]. Give each item a stream of its own, such as its index.
///
/// A seed and a stream give the same integers and uniform numbers on every device. Normal numbers may differ in their last bits.
/// None of them is fit for secrets.
///
/// ```
/// use xpu_kernel::{Random, kernel};
///
/// #[kernel]
/// fn dropout(#[item] x: &mut f32, #[index] i: usize, seed: u64) {
///     let mut random = Random::new(seed, i as u64);
///     *x = if random.uniform::<f32>() < 0.1 { 0.0 } else { *x / 0.9 };
/// }
/// ```
#[derive(Clone, Copy, Debug, Value)]
pub struct Random {
    seed: u64,
    stream: u64,
    /// The words that have been drawn.
    drawn: u64,
    /// Those that are left of the last four, with the next one first.
    words: [u32; 4],
}

#[function]
impl Random {
    /// The start of a stream. The seed is the key, and the stream is the upper half of the counter.
    pub fn new(seed: u64, stream: u64) -> Self {
        Self { seed, stream, drawn: 0, words: [0; 4] }
    }

    /// The next 32 bits.
    pub fn next_u32(&mut self) -> u32 {
        if self.drawn.is_multiple_of(4) {
            let Self { seed, stream, drawn, .. } = *self;
            let counter = [(drawn >> 2) as u32, (drawn >> 34) as u32, stream as u32, (stream >> 32) as u32];
            self.words = philox(counter, [seed as u32, (seed >> 32) as u32]);
        }
        let [next, second, third, fourth] = self.words;
        (self.words, self.drawn) = ([second, third, fourth, 0], self.drawn + 1);
        next
    }

    /// The next 64 bits, of which the low ones are drawn first.
    pub fn next_u64(&mut self) -> u64 {
        self.next_u32() as u64 | (self.next_u32() as u64) << 32
    }

    /// A multiple of half the type's `EPSILON`, from 0 up to but not including 1.
    pub fn uniform<T: Float>(&mut self) -> T {
        if const { size_of::<T>() == 8 } {
            return ((self.next_u64() >> 11) as f64 * (f64::EPSILON / 2.0)) as T;
        }
        let step = T::EPSILON as f32 / 2.0;
        let digits = 127 - (step.to_bits() >> 23);
        ((self.next_u32() >> (32 - digits)) as f32 * step) as T
    }

    /// Two independent numbers with a mean of 0 and a standard deviation of 1, by the method of Box and Muller.
    pub fn normal_pair<T: Float>(&mut self) -> [T; 2] {
        if const { size_of::<T>() == 8 } {
            let radius = (-2.0 * (1.0 - self.uniform::<f64>()).ln()).sqrt();
            let (sin, cos) = ((self.uniform::<f64>() - 0.5) * std::f64::consts::TAU).sin_cos();
            return [(radius * cos) as T, (radius * sin) as T];
        }
        // All 32 bits count near 0, so that the tails reach 6.7.
        let square = -2.0 * ((self.next_u32() as f32 + 0.5) * (0.5 / (1u32 << 31) as f32)).ln();
        let radius = square * approx::rsqrt(square.max(f32::MIN_POSITIVE));
        let angle = (self.uniform::<f32>() - 0.5) * std::f32::consts::TAU;
        [(radius * approx::cos(angle)) as T, (radius * approx::sin(angle)) as T]
    }

    /// The first of a [pair](Self::normal_pair).
    pub fn normal<T: Float>(&mut self) -> T {
        self.normal_pair::<T>()[0]
    }
}
