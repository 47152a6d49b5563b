//! Tensors of seeded numbers in any layout, with their copies in `f64`.

use fastrand::Rng;
use ndarray::{Array, Array4, Axis};
use xpu::{NdView, Numeric, Result, prelude::*};

/// Numbers in a vector, amid NaNs or other wrong ones, and the same as an array.
pub(crate) struct Tensor<T> {
    pub(crate) vector: UsmVec<T>,
    whole: [usize; 4],
    first: usize,
    is_turned: bool,
    pub(crate) plain: Array4<f64>,
}

impl<T: Numeric> Tensor<T> {
    /// The low bit of the layout turns it, and the next puts its lines out of alignment.
    pub(crate) fn new(queue: &Queue, random: &mut Rng, shape: [usize; 4], layout: usize) -> Result<Self> {
        let size = if T::from_f32(0.5) == T::ZERO { 100.0 } else { 1.0 };
        let plain = Array::from_shape_simple_fn(shape, || T::from_f64((random.f64() * 2.0 - 1.0) * size).to_f64());
        let (is_turned, first, mut whole) = (layout & 1 == 1, layout >> 1 & 1, shape);
        if is_turned {
            whole.swap(2, 3);
        }
        whole[3] = (whole[3] + 1).next_multiple_of(16) + first;
        let at = |(a, b, line, place): (usize, usize, usize, usize)| {
            let index = if is_turned {
                [a, b, place.wrapping_sub(first), line]
            } else {
                [a, b, line, place.wrapping_sub(first)]
            };
            T::from_f64(plain.get(index).copied().unwrap_or(f64::NAN))
        };
        Ok(Self {
            vector: UsmVec::from_array(queue, &Array::from_shape_fn(whole, at))?,
            whole,
            first,
            is_turned,
            plain,
        })
    }

    fn ranges(&self) -> [std::ops::Range<usize>; 4] {
        let [a, b, lines, _] = self.whole;
        [0..a, 0..b, 0..lines, self.first..self.first + self.plain.shape()[3 - usize::from(self.is_turned)]]
    }

    pub(crate) fn view(&self) -> NdView<'_, T, 4> {
        let view = self.vector.shaped(self.whole).unwrap().slice(self.ranges()).unwrap();
        if self.is_turned { view.t() } else { view }
    }

    pub(crate) fn view_mut(&mut self) -> xpu::NdViewMut<'_, T, 4> {
        let ranges = self.ranges();
        let view = self.vector.shaped_mut(self.whole).unwrap().slice(ranges).unwrap();
        if self.is_turned { view.t() } else { view }
    }

    #[track_caller]
    pub(crate) fn assert_is(&self, expected: &Array4<f64>, bound: impl Fn([usize; 4], f64) -> f64, case: &str) {
        let found = self.view().to_array().unwrap().mapv(T::to_f64);
        let wrong = T::from_f64(f64::NAN).to_f64().to_bits();
        for (place, own) in self.vector.to_vec().unwrap().into_iter().enumerate() {
            let is_inside = self.ranges()[3].contains(&(place % self.whole[3]));
            assert!(
                is_inside || own.to_f64().to_bits() == wrong,
                "{case} has changed element {place}, outside its view"
            );
        }
        for ((a, b, c, d), &exact) in expected.indexed_iter() {
            let found = found[[a, b, c, d]];
            assert!(
                (found - exact).abs() <= bound([a, b, c, d], exact),
                "{found} for {exact} at {:?} of {case}",
                [a, b, c, d]
            );
        }
    }
}

pub(crate) fn product(a: &Array4<f64>, b: &Array4<f64>) -> Array4<f64> {
    let (outer, inner, m, _) = a.dim();
    let mut c = Array::zeros([outer, inner, m, b.dim().3]);
    for (i, j) in (0..outer).flat_map(|i| (0..inner).map(move |j| (i, j))) {
        let [a, b] = [a, b].map(|all| all.index_axis(Axis(0), i).index_axis_move(Axis(0), j));
        c.index_axis_mut(Axis(0), i).index_axis_mut(Axis(0), j).assign(&a.dot(&b));
    }
    c
}
