//! A matrix of weights, and its products.
//!
//! Its rows lie in pairs, and what follows a product in a Llama works on a pair of results: rope turns one, and the gate of one
//! scales the other. So a single token takes one kernel for both, which reads each weight once. More tokens go through
//! [`matmul`], and then through that same operator.

use xpu::{
    Data, Function, Hardware, NdView, Numeric, Result, UnaryOp, Value, bf16, f16,
    math::{matmul, rms_norm},
    prelude::*,
};

use crate::Real;

/// Two neighbouring results of a product, or the cosine and the sine of an angle.
pub(super) type Pair = [f32; 2];

/// Which of a token's pairs rope turns: those from `first` on, in heads of so many `pairs`.
#[derive(Clone, Copy, Default, Value)]
pub(super) struct Heads {
    pub(super) first: u32,
    pub(super) pairs: u32,
}

#[xpu::function]
impl Heads {
    /// `turns` has one for each pair of a head, token by token. A tile may reach past the last token.
    fn turn(self, turns: &[Pair], token: usize, pair: usize) -> Pair {
        match turns.get(token * self.pairs as usize + (pair as u32).checked_rem(self.pairs).unwrap_or(0) as usize) {
            Some(turn) if pair as u32 >= self.first => *turn,
            _ => [1.0, 0.0],
        }
    }
}

/// A type that weights are kept in.
pub(super) trait Weight: Numeric {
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

/// With a gain, it multiplies by the rmsnorm of `x`.
#[xpu::kernel]
fn multiply_one<W: Numeric, T: Real, O: Data>(
    group: &mut Group,
    #[item] out: &mut O,
    #[index] pair: usize,
    #[row] even: &[W],
    #[row] odd: &[W],
    scales: Option<&[f32]>,
    x: &[T],
    gain: Option<&[f32]>,
    epsilon: f32,
    turns: Option<&[Pair]>,
    #[constant] heads: Heads,
    finish: impl Fn(O, Pair) -> O,
) {
    let (len, odd, x) = (even.len(), &odd[..even.len()], &x[..even.len()]);
    // These are on their way while the rows are read.
    let (old, turn) = (*out, turns.map(|turns| heads.turn(turns, 0, pair)));
    let scales = scales.map_or([1.0; 2], |scales| [scales[2 * pair], scales[2 * pair + 1]]);
    let [first, second] = if let Some(gain) = gain {
        let gain = &gain[..len];
        let first = group.sum(len, |i| even[i] as f32 * (x[i] as f32 * gain[i]));
        let second = group.sum(len, |i| odd[i] as f32 * (x[i] as f32 * gain[i]));
        let scale = (group.sum(len, |i| x[i] as f32 * x[i] as f32) / len as f32 + epsilon).rsqrt();
        [first * scale, second * scale]
    } else {
        [group.sum(len, |i| even[i] as f32 * x[i] as f32), group.sum(len, |i| odd[i] as f32 * x[i] as f32)]
    };
    let sums = [first * scales[0], second * scales[1]];
    *out = finish(old, turn.map_or(sums, |turn| turned(sums, turn)));
}

#[xpu::kernel]
fn finish_many<T: Real, O: Data>(
    #[tile] out: &mut Tile<O, 4, 256>,
    #[index] [i, j]: [usize; 2],
    #[tile] sums: &Tile<[T; 2], 4, 256>,
    turns: Option<&[Pair]>,
    #[constant] heads: Heads,
    finish: impl Fn(O, Pair) -> O,
) {
    out.update(|[row, column], old| {
        let sums = [sums[[row, column]][0] as f32, sums[[row, column]][1] as f32];
        finish(old, turns.map_or(sums, |turns| turned(sums, heads.turn(turns, 4 * i + row, 256 * j + column))))
    });
}

#[xpu::function]
fn turned([x, y]: Pair, [cosine, sine]: Pair) -> Pair {
    [x * cosine - y * sine, y * cosine + x * sine]
}

fn widened<T: Real>() -> impl UnaryOp<T, Output = f32> {
    op!(|x: T| x as f32)
}

/// Up to this width, a launch of its own for a token's norm costs more than to compute that again for each pair of rows.
const MAX_FUSED_WIDTH: usize = 2048;

/// What a matrix multiplies: a row for each token.
#[derive(Clone, Copy)]
pub(super) enum Input<'a, T: Real> {
    Plain(&'a UsmVec<T>),
    /// Their rmsnorm, with a gain and an epsilon.
    Normed(UsmSlice<'a, f32>, &'a UsmVec<f32>, f32),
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
    pub(super) fn rows(&self, queue: &Queue, numbers: &UsmVec<u32>) -> Result<UsmVec<f32>> {
        let mut rows = UsmVec::unfilled(queue, numbers.len() * self.width)?;
        look_up::launch::<W>(queue, rows.rows_mut(self.width)?, numbers, &self.weights, self.scales())?;
        Ok(rows)
    }

    fn scales(&self) -> Option<&dyn xpu::ReadableByReference<f32>> {
        self.scales.as_ref().map(|scales| scales as _)
    }

    /// Multiplies the matrix by each row of `x`. `out` has an element for each pair of results, which becomes `finish(its old
    /// value, the pair)`. Each pair is first turned, if `rope` gives the turns for each row of `x`.
    pub(super) fn multiply<O: Data>(
        &self,
        mut out: UsmSliceMut<'_, O>,
        x: Input<'_, W::Input>,
        rope: Option<(UsmSlice<'_, Pair>, Heads)>,
        finish: impl Function<(O, Pair), Result = O>,
    ) -> Result<()> {
        let (queue, width, pairs, mut normed) = (self.weights.queue(), self.width, self.pairs(), None);
        let has_lanes = Hardware::of(queue.engine()).has_lanes();
        let x = match x {
            Input::Plain(x) => x,
            Input::Normed(x, gain, epsilon) if has_lanes && x.len() == width && width <= MAX_FUSED_WIDTH => {
                return self.multiply_one(out, x, Some((gain, epsilon)), rope, finish);
            }
            Input::Normed(x, gain, epsilon) => {
                let normed = normed.insert(UsmVec::unfilled(queue, x.len())?);
                rms_norm(queue, normed.rows_mut(width)?, x.rows(width)?, gain, epsilon)?;
                normed
            }
        };
        let count = x.len() / width;
        if count == 1 {
            // A processor would spend as long to widen `x` for each row as to widen the row.
            return if const { size_of::<W::Input>() == 2 } && !has_lanes {
                self.multiply_one(out, x.items().map(widened()).collect()?.view(), None, rope, finish)
            } else {
                self.multiply_one(out, x.view(), None, rope, finish)
            };
        }
        let (mut sums, mut restored) = (UsmVec::<W::Input>::unfilled(queue, count * 2 * pairs)?, None);
        let weights = self.as_factor(&mut restored)?;
        matmul(queue, sums.shaped_mut([count, 2 * pairs])?, x.shaped([count, width])?, weights.t())?;
        let (out, sums) =
            (out.shaped_mut([count, pairs])?, sums.view().cast::<[W::Input; 2]>()?.shaped([count, pairs])?);
        let (turns, heads) = rope.as_ref().map(|(turns, heads)| (turns as _, *heads)).unzip();
        finish_many::launch::<W::Input, O>(queue, out, sums, turns, heads.unwrap_or_default(), finish)
    }

    fn multiply_one<T: Real, O: Data>(
        &self,
        out: UsmSliceMut<'_, O>,
        x: UsmSlice<'_, T>,
        norm: Option<(&UsmVec<f32>, f32)>,
        rope: Option<(UsmSlice<'_, Pair>, Heads)>,
        finish: impl Function<(O, Pair), Result = O>,
    ) -> Result<()> {
        let [even, odd] =
            [0, self.width].map(|first| self.weights.slice(first..)?.strided_rows(self.width, 2 * self.width));
        let (turns, heads) = rope.as_ref().map(|(turns, heads)| (turns as _, *heads)).unzip();
        let (queue, heads) = (self.weights.queue(), heads.unwrap_or_default());
        let (gain, epsilon) = norm.map_or((None, 0.0), |(gain, epsilon)| (Some(gain as _), epsilon));
        multiply_one::launch::<W, T, O>(queue, out, even?, odd?, self.scales(), x, gain, epsilon, turns, heads, finish)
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
