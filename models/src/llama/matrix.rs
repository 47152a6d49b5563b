//! A matrix of weights, and its products.
//!
//! Its rows lie in pairs, and what follows a product in a Llama works on a pair of results: rope turns one, and the gate of one
//! scales the other. So a single token takes one kernel for both, which reads each weight once. More tokens go through
//! [`matmul`], and then through that same operator.

use xpu::{Data, Function, Hardware, NdView, Numeric, Result, UnaryOp, bf16, f16, math::matmul, prelude::*};

use crate::Real;

/// Two neighbouring results of a product, or the cosine and the sine of an angle.
pub(super) type Pair = [f32; 2];

/// A type that weights are kept in.
pub trait Weight: Numeric {
    /// The type of the other factor, and of the cache.
    type Input: Real;

    /// Takes rows of this width, and gives the weights, and what each row of them must be multiplied by.
    fn keep(rows: UsmVec<Self::Input>, width: usize) -> Result<(UsmVec<Self>, Option<UsmVec<f32>>)>;
}

macro_rules! kept_as_they_are {
    ($($type:ty),*) => {$(
        impl Weight for $type {
            type Input = Self;

            fn keep(rows: UsmVec<Self>, _: usize) -> Result<(UsmVec<Self>, Option<UsmVec<f32>>)> {
                Ok((rows, None))
            }
        }
    )*};
}

kept_as_they_are!(f32, f16, bf16);

impl Weight for i8 {
    type Input = bf16;

    fn keep(rows: UsmVec<bf16>, width: usize) -> Result<(UsmVec<Self>, Option<UsmVec<f32>>)> {
        let queue = rows.queue();
        let (mut bytes, mut scales) =
            (UsmVec::unfilled(queue, rows.len())?, UsmVec::unfilled(queue, rows.len() / width)?);
        quantise::launch(queue, bytes.rows_mut(width)?, &mut scales, rows.rows(width)?)?;
        Ok((bytes, Some(scales)))
    }
}

#[xpu::kernel]
fn quantise(group: &mut Group, #[row] bytes: &mut [i8], #[item] scale: &mut f32, #[row] weights: &[bf16]) {
    let step = group.max(weights.len(), |i| (weights[i] as f32).abs()) / 127.0;
    // In a row of zeros each quotient is NaN, which becomes 0.
    group.update(bytes, |i, _| (weights[i] as f32 / step).round_ties_even() as i8);
    *scale = step;
}

#[xpu::kernel]
fn restore<W: Numeric, T: Real>(group: &mut Group, #[row] out: &mut [T], #[row] weights: &[W], #[item] scale: f32) {
    group.update(out, |i, _| (weights[i] as f32 * scale) as T);
}

#[xpu::kernel]
fn look_up<W: Numeric>(
    group: &mut Group,
    #[row] out: &mut [f32],
    #[item] token: u32,
    weights: &[W],
    scales: Option<&[f32]>,
) {
    let (row, scale) = (&weights[token as usize * out.len()..], scales.map_or(1.0, |scales| scales[token as usize]));
    group.update(out, |i, _| row[i] as f32 * scale);
}

#[xpu::function]
fn dot<W: Numeric, T: Real>(group: &mut Group, weights: &[W], x: &[T]) -> f32 {
    let x = &x[..weights.len()];
    group.sum(weights.len(), |i| weights[i] as f32 * x[i] as f32)
}

#[xpu::kernel]
fn multiply_one<W: Numeric, T: Real, O: Data>(
    group: &mut Group,
    #[item] out: &mut O,
    #[index] pair: usize,
    #[row] even: &[W],
    #[row] odd: &[W],
    scales: Option<&[f32]>,
    x: &[T],
    turns: Option<&[Pair]>,
    finish: impl Fn(O, Pair) -> O,
) {
    let [first, second] = scales.map_or([1.0; 2], |scales| [scales[2 * pair], scales[2 * pair + 1]]);
    let sums = [dot(group, even, x) * first, dot(group, odd, x) * second];
    *out = finish(*out, turns.map_or(sums, |turns| turned(sums, turns[pair])));
}

#[xpu::kernel]
fn finish_many<O: Data>(
    #[item] out: &mut O,
    #[index] [token, pair]: [usize; 2],
    #[item] sums: Pair,
    turns: &NdSlice<Pair, 2>,
    finish: impl Fn(O, Pair) -> O,
) {
    *out = finish(*out, turns.get([token, pair]).map_or(sums, |turn| turned(sums, *turn)));
}

#[xpu::function]
fn turned([x, y]: Pair, [cosine, sine]: Pair) -> Pair {
    [x * cosine - y * sine, y * cosine + x * sine]
}

fn widened<T: Real>() -> impl UnaryOp<T, Output = f32> {
    op!(|x: T| x as f32)
}

/// A row for each output.
#[derive(Debug)]
pub(super) struct Matrix<W: Weight> {
    weights: UsmVec<W>,
    scales: Option<UsmVec<f32>>,
    width: usize,
}

impl<W: Weight> Matrix<W> {
    /// Takes rows of this width. An odd number of them gets one more, of zeros.
    pub(super) fn new(queue: &Queue, mut rows: Vec<W::Input>, width: usize) -> Result<Self> {
        rows.resize(rows.len().next_multiple_of(2 * width), W::Input::ZERO);
        let (weights, scales) = W::keep(UsmVec::from_slice(queue, &rows)?, width)?;
        Ok(Self { weights, scales, width })
    }

    pub(super) fn pairs(&self) -> usize {
        self.weights.len() / self.width / 2
    }

    /// The rows of these numbers.
    pub(super) fn rows(&self, queue: &Queue, numbers: &[u32]) -> Result<UsmVec<f32>> {
        let (mut rows, numbers) =
            (UsmVec::unfilled(queue, numbers.len() * self.width)?, UsmVec::from_slice(queue, numbers)?);
        look_up::launch::<W>(queue, rows.rows_mut(self.width)?, &numbers, &self.weights, self.scales())?;
        Ok(rows)
    }

    fn scales(&self) -> Option<&dyn xpu::ReadableByReference<f32>> {
        self.scales.as_ref().map(|scales| scales as _)
    }

    /// Multiplies the matrix by each row of `x`. `out` has an element for each pair of results, which becomes `finish(its old
    /// value, the pair)`. Each pair is first turned, if there are `turns`, which have a row for each of `x`.
    pub(super) fn multiply<O: Data>(
        &self,
        mut out: UsmSliceMut<'_, O>,
        x: &UsmVec<W::Input>,
        turns: Option<UsmSlice<'_, Pair>>,
        finish: impl Function<(O, Pair), Result = O>,
    ) -> Result<()> {
        let (queue, width, count, pairs) = (x.queue(), self.width, x.len() / self.width, self.pairs());
        if count == 1 {
            // A processor would spend as long to widen `x` for each row as to widen the row.
            return if const { size_of::<W::Input>() == 2 } && !Hardware::of(queue.engine()).has_lanes() {
                self.multiply_one(out, &x.items().map(widened()).collect()?, turns, finish)
            } else {
                self.multiply_one(out, x, turns, finish)
            };
        }
        let (mut sums, mut restored, none) =
            (UsmVec::<f32>::unfilled(queue, count * 2 * pairs)?, None, UsmVec::new(queue)?);
        let weights = self.as_factor(&mut restored)?;
        matmul(queue, sums.shaped_mut([count, 2 * pairs])?, x.shaped([count, width])?, weights.t())?;
        let turns = turns.map_or(none.shaped([0, 0]), |turns| turns.shaped([count, turns.len() / count]))?;
        let sums = sums.cast::<Pair>()?;
        finish_many::launch::<O>(queue, out.shaped_mut([count, pairs])?, sums.shaped([count, pairs])?, turns, finish)
    }

    fn multiply_one<T: Real, O: Data>(
        &self,
        out: UsmSliceMut<'_, O>,
        x: &UsmVec<T>,
        turns: Option<UsmSlice<'_, Pair>>,
        finish: impl Function<(O, Pair), Result = O>,
    ) -> Result<()> {
        let [even, odd] =
            [0, self.width].map(|first| self.weights.slice(first..)?.strided_rows(self.width, 2 * self.width));
        let turns = turns.as_ref().map(|turns| turns as _);
        multiply_one::launch::<W, T, O>(x.queue(), out, even?, odd?, self.scales(), x, turns, finish)
    }

    /// The weights in the type of the other factor. If that needs a copy, `copy` keeps it.
    fn as_factor<'a>(&'a self, copy: &'a mut Option<UsmVec<W::Input>>) -> Result<NdView<'a, W::Input, 2>> {
        let (queue, shape) = (self.weights.queue(), [2 * self.pairs(), self.width]);
        let Some(scales) = &self.scales else { return self.weights.view().cast()?.shaped(shape) };
        let copy = copy.insert(UsmVec::unfilled(queue, self.weights.len())?);
        restore::launch::<W, W::Input>(queue, copy.rows_mut(self.width)?, self.weights.rows(self.width)?, scales)?;
        copy.shaped(shape)
    }
}
