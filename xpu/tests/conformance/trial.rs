//! Seeded inputs for the tests of algorithms, between fences that nothing may touch.

use std::{any::type_name, cmp::Ordering, fmt::Debug};

use fastrand::Rng;
use xpu::{
    __private::Style,
    DeviceKind, Extensions, Number, Pod, Result, bf16,
    bytemuck::{bytes_of, cast_slice, cast_slice_mut},
    f16,
    prelude::*,
};

use crate::support::*;

/// Anything that can be moved about.
pub(crate) trait Element: Pod + Debug + Send + Sync {
    fn of(integer: i64) -> Self;
}

/// Each word differs, so that an element that is torn, or shifted by a word, shows.
impl<T: Element, const N: usize> Element for [T; N] {
    fn of(integer: i64) -> Self {
        std::array::from_fn(|word| T::of(integer + 31 * word as i64))
    }
}

/// A number, with std's idea of it.
pub(crate) trait Sample: Element + Number + PartialEq {
    const IS_FLOAT: bool;
    fn wrapping_sum(self, other: Self) -> Self;
    fn order(&self, other: &Self) -> Ordering;
}

macro_rules! samples {
    ($is_float:literal, $add:path, $order:path, $convert:expr; $($type:ty)*) => {$(
        impl Element for $type {
            fn of(integer: i64) -> Self { ($convert)(integer) }
        }

        impl Sample for $type {
            const IS_FLOAT: bool = $is_float;
            fn wrapping_sum(self, other: Self) -> Self { $add(self, other) }
            fn order(&self, other: &Self) -> Ordering { $order(self, other) }
        }
    )*};
}
samples!(false, Self::wrapping_add, Ord::cmp, |integer| integer as Self; u8 u16 u32 u64 usize i8 i16 i32 i64);
samples!(true, std::ops::Add::add, order_of_floats, |integer| integer as Self; f32 f64);
samples!(true, std::ops::Add::add, order_of_floats, |integer| Self::from_f32(integer as f32); f16 bf16);

/// A queue whose engine has been given a style, and a seeded source of inputs.
pub(crate) struct Trial {
    pub(crate) queue: Queue,
    pub(crate) rng: Rng,
    /// Each type is another program, which takes a CPU driver seconds to compile. So only one of those tries them all.
    pub(crate) tries_more_types: bool,
}

fn is_real_gpu(device: &Device) -> bool {
    device.info().kind() == DeviceKind::Gpu && !setup().starts_with("ze-")
}

pub(crate) fn each_trial(test: impl Fn(&mut Trial) -> Result<()>) {
    each_style_unless(false, |queue| {
        let (device, is_serial) = (queue.device(), Style::of(queue.engine()) == Style::Serial);
        let tries_more_types = match interpreted_style() {
            Some(style) => style == Style::SubGroups(32),
            None => is_host(device) || is_real_gpu(device) || (is_serial && setup() == "intel-cpu"),
        };
        test(&mut Trial { queue: queue.clone(), rng: Rng::with_seed(8), tries_more_types })
    });
}

impl Trial {
    /// From nothing to many tiles for each group, on and beside the ends of tiles.
    pub(crate) fn lengths(&self) -> Vec<usize> {
        match self.queue.device() {
            device if is_oclgrind(device) => vec![0, 1, 257, 16_411],
            _ if interpreted_style().is_some() => vec![0, 1, 31, 257, 4096, 8193, 33_001],
            device if is_real_gpu(device) => {
                vec![0, 1, 2, 31, 257, 1024, 2048, 4096, 4097, 8191, 8192, 8193, 24_576, 300_007, 1_200_007]
            }
            _ => vec![0, 1, 2, 31, 257, 1024, 2048, 8191, 8192, 16_385, 150_001],
        }
    }

    pub(crate) fn has_f64(&self) -> bool {
        self.queue.device().info().extensions().contains(Extensions::FP64)
    }

    /// Any bits, so NaNs too. They may all be equal, be of a few kinds, or be of kinds whose counts follow a power law.
    pub(crate) fn any<T: Element>(&mut self, len: usize) -> Vec<T> {
        let mut kinds = vec![T::zeroed(); len];
        self.rng.fill(cast_slice_mut(&mut kinds));
        let (form, few) = (self.rng.u8(..6), self.rng.usize(2..20));
        let mut kind_of = |index: usize| match form {
            0 => 0,
            1 => self.rng.usize(..few.min(len)),
            2 => len / self.rng.usize(1..=len) - 1,
            _ => index,
        };
        (0..len).map(|index| kinds[kind_of(index)]).collect()
    }

    /// The same, but they may also be sorted or reversed.
    pub(crate) fn keys<T: Sample>(&mut self, len: usize) -> Vec<T> {
        let mut keys = self.any(len);
        match self.rng.u8(..4) {
            0 => keys.sort_by(T::order),
            1 => keys.sort_by(|a, b| b.order(a)),
            _ => {}
        }
        keys
    }

    /// Numbers whose sum does not depend on the order.
    pub(crate) fn addends<T: Sample>(&mut self, len: usize) -> Vec<T> {
        if T::IS_FLOAT { (0..len).map(|_| T::of(self.rng.i64(-5..9))).collect() } else { self.any(len) }
    }

    pub(crate) fn upload<T: Element>(&mut self, elements: &[T]) -> Result<Fenced<T>> {
        let start = if self.rng.bool() { 16 } else { self.rng.usize(1..16) };
        let all = [&vec![T::of(FENCE); start], elements, &[T::of(FENCE); 40]].concat();
        Ok(Fenced { all: UsmVec::from_slice(&self.queue, &all)?, start, len: elements.len() })
    }
}

const FENCE: i64 = 77;

/// Elements in the middle of a vector, whose ends nothing may touch.
pub(crate) struct Fenced<T> {
    all: UsmVec<T>,
    start: usize,
    len: usize,
}

impl<T: Element> Fenced<T> {
    pub(crate) fn view(&self) -> UsmSlice<'_, T> {
        self.all.slice(self.start..self.start + self.len).unwrap()
    }

    pub(crate) fn view_mut(&mut self) -> UsmSliceMut<'_, T> {
        self.all.slice_mut(self.start..self.start + self.len).unwrap()
    }

    #[track_caller]
    pub(crate) fn assert_is(&self, expected: &[T]) {
        let expected = [&vec![T::of(FENCE); self.start], expected, &[T::of(FENCE); 40]].concat();
        let (found, Self { start, len, .. }) = (self.all.to_vec().unwrap(), self);
        if cast_slice::<T, u8>(&found) != cast_slice::<T, u8>(&expected) {
            let at = found.iter().zip(&expected).position(|(a, b)| bytes_of(a) != bytes_of(b)).unwrap();
            panic!("{len} {} from {start} on: {:?} at {at}, not {:?}", type_name::<T>(), found[at], expected[at]);
        }
    }
}
