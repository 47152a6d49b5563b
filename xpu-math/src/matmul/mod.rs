//! The matrix product.

mod host;
mod kernels;
mod plan;

use kernels::Bias;
use plan::{HALVES, OTHERS, WORDS, Work};
use xpu_core::{Queue, Result};
use xpu_kernel::{Function, Hardware, Numeric, op};
use xpu_usm::{NdView, NdViewMut, UsmSlice, UsmVec};

use crate::{factor, invalid};

/// Sets `c` to the product of `a` and `b`, whose last two axes are rows and columns. Any before those are a batch.
///
/// The views may have any strides. The elements [add up](Numeric::Sum) in at least 32 bits, and the sums are then converted as by
/// `as`. An inner dimension of 0 gives zeros.
///
/// # Errors
/// If the shapes do not fit each other. To use one matrix for a whole batch, broadcast it.
pub fn matmul<T: Numeric, O: Numeric, const N: usize>(
    queue: &Queue,
    c: NdViewMut<'_, O, N>,
    a: NdView<'_, T, N>,
    b: NdView<'_, T, N>,
) -> Result<()> {
    Matmul::new(c, a, b).launch(queue)
}

/// A [`matmul`] that does more to each sum before it stores it, in the same kernel.
///
/// ```
/// # use {xpu_math::Matmul, xpu_usm::UsmVec};
/// # let queue = xpu_core::host::device().open()?.create_queue()?;
/// let (x, w) = (UsmVec::from_slice(&queue, &[1.0f32, 2.0])?, UsmVec::from_slice(&queue, &[1.0f32, 1.0, 1.0, -3.0])?);
/// let (bias, mut y) = (UsmVec::from_slice(&queue, &[0.5f32, 0.5])?, UsmVec::zeroed(&queue, 2)?);
/// Matmul::new(y.shaped_mut([1, 2])?, x.shaped([1, 2])?, w.shaped([2, 2])?.t())
///     .bias(bias.shaped([2])?)?
///     .launch_with(&queue, xpu_kernel::op!(|sum: f32| sum.max(0.0)))?;
/// assert_eq!(y.to_vec()?, [3.5, 0.0]);
/// # Ok::<(), xpu_core::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "nothing runs until it is launched"]
pub struct Matmul<'a, T: Numeric, O: Numeric, const N: usize> {
    c: NdViewMut<'a, O, N>,
    a: NdView<'a, T, N>,
    b: NdView<'a, T, N>,
    bias: Option<NdView<'a, O, N>>,
}

/// The shape with two axes for the batch.
fn folded<const N: usize>(shape: [usize; N]) -> [usize; 4] {
    [shape[..N.saturating_sub(3)].iter().product(), if N > 2 { shape[N - 3] } else { 1 }, shape[N - 2], shape[N - 1]]
}

/// The view with that shape. If that needs a copy, `room` keeps it.
fn fold<'a, T: Numeric, const N: usize>(
    view: NdView<'a, T, N>,
    room: &'a mut Option<UsmVec<T>>,
) -> Result<NdView<'a, T, 4>> {
    view.reshape(folded(view.shape())).or_else(|_| room.insert(view.to_contiguous()?).shaped(folded(view.shape())))
}

impl<'a, T: Numeric, O: Numeric, const N: usize> Matmul<'a, T, O, N> {
    /// Takes the views of a [`matmul`].
    pub fn new(c: NdViewMut<'a, O, N>, a: NdView<'a, T, N>, b: NdView<'a, T, N>) -> Self {
        const { assert!(N >= 2, "a matrix has two axes") };
        Self { c, a, b, bias: None }
    }

    /// Adds this to the product: a row, or anything else that broadcasts to its shape.
    ///
    /// # Errors
    /// If it does not.
    pub fn bias<const M: usize>(self, bias: NdView<'a, O, M>) -> Result<Self> {
        Ok(Self { bias: Some(bias.broadcast(self.c.shape())?), ..self })
    }

    /// Enqueues the product.
    ///
    /// # Errors
    /// As for [`matmul`].
    pub fn launch(self, queue: &Queue) -> Result<()> {
        self.launch_with(queue, unchanged())
    }

    /// The same, but stores the operator's result for each sum, to which the bias has been added.
    ///
    /// # Errors
    /// As for [`matmul`].
    pub fn launch_with(mut self, queue: &Queue, finish: impl Function<(T::Sum,), Result = T::Sum>) -> Result<()> {
        let [left, right, result] = [self.a.shape(), self.b.shape(), self.c.shape()];
        if left[..N - 1] != result[..N - 1]
            || right[..N - 2] != result[..N - 2]
            || right[N - 2..] != [left[N - 1], result[N - 1]]
        {
            return Err(invalid(format!(
                "the product of the shapes {left:?} and {right:?} cannot be stored in {result:?}"
            )));
        }
        if self.c.is_empty() {
            return Ok(());
        }
        let (mut rooms, mut bias_room, none) = ([None, None], None, UsmVec::new(queue)?);
        let [first, second] = &mut rooms;
        let factors = [fold(self.a.on(queue)?, first)?, fold(self.b.on(queue)?, second)?];
        let bias = self.bias.map_or_else(|| none.shaped([0; 4]), |bias| fold(bias.on(queue)?, &mut bias_room))?;
        if let Ok(c) = self.c.view_mut().reshape(folded(result)) {
            return Product { queue, c, factors, bias }.launch(finish);
        }
        let mut packed = UsmVec::unfilled(queue, self.c.len())?;
        Product { queue, c: packed.shaped_mut(folded(result))?, factors, bias }.launch(finish)?;
        self.c.on(queue)?.copy_from(packed.shaped(result)?)
    }
}

fn unchanged<S: Numeric>() -> impl Function<(S,), Result = S> {
    op!(|sum: S| sum)
}

/// A product whose shapes fit each other, and whose result has elements.
struct Product<'a, T: Numeric, O: Numeric> {
    queue: &'a Queue,
    c: NdViewMut<'a, O, 4>,
    factors: [NdView<'a, T, 4>; 2],
    bias: NdView<'a, O, 4>,
}

/// Launches the product in that of these forms which suits it best.
macro_rules! in_best_form {
    ($product:expr, $hardware:expr, $work:expr, $finish:expr, $forms:ident[$($number:literal)*]) => {{
        let plan = $work.plan($hardware, &$forms);
        match plan.form {
            $($number => {
                const TILE: [usize; 3] = $forms[$number].tile;
                if const { $forms[$number].has_parts } && plan.parts > 1 {
                    $product.in_parts::<{ TILE[0] }, { TILE[1] }, { TILE[2] }>(plan.parts, $finish)
                } else {
                    $product.at_once::<{ TILE[0] }, { TILE[1] }, { TILE[2] }>($finish)
                }
            })*
            _ => Err(invalid(format!("a product has no form for {plan:?}"))),
        }
    }};
}

impl<T: Numeric, O: Numeric> Product<'_, T, O> {
    fn launch(mut self, finish: impl Function<(T::Sum,), Result = T::Sum>) -> Result<()> {
        let hardware = Hardware::of(self.queue.engine());
        if self.c.shape()[..3] == [1; 3] {
            self = self.transposed();
        }
        // A matrix times a vector needs no tiles, if both are contiguous. A GPU also needs enough rows to be busy.
        if let [1, 1, rows, 1] = self.c.shape()
            && let [Ok(matrix), Ok(x)] = self.factors.map(UsmSlice::try_from)
            && !x.is_empty()
            && (!hardware.has_lanes() || rows >= hardware.units() || x.len() <= 1 << 14)
        {
            return kernels::times_vector::launch::<T, O>(
                self.queue,
                self.c,
                matrix.rows(x.len())?,
                x,
                self.bias,
                finish,
            );
        }
        if hardware.is_host() {
            return self.on_host(hardware, finish);
        }
        // Tiles may be narrow but not flat, so the transpose of a few rows is computed.
        if self.c.shape()[2] < self.c.shape()[3].min(64) {
            self = self.transposed();
        }
        let ([outer, inner, m, n], k) = (self.c.shape(), self.factors[0].shape()[3]);
        let (mut own, mut rooms, mut is_aligned) = (Product { c: self.c, ..self }, [None, None], true);
        for ((view, room), uses) in own.factors.iter_mut().zip(&mut rooms).zip([n, m]) {
            match !hardware.has_tensor_cores() || factor::has_aligned_lines(*view) {
                true => {}
                // A copy costs less than to load each element by itself for each tile that needs it.
                false if uses > 128 && k > 64 => *view = factor::aligned(*view, room)?,
                false => is_aligned = false,
            }
        }
        let work = Work { batch: outer * inner, lens: [m, k, n], size: size_of::<T>(), is_starved: false };
        if const { size_of::<T>() == 2 } && hardware.has_tensor_cores() {
            in_best_form!(own, hardware, Work { is_starved: !is_aligned, ..work }, finish, HALVES[0 1 2 3 4 5])
        } else if const { size_of::<T>() == 4 } {
            in_best_form!(own, hardware, work, finish, WORDS[0 1 2 3 4 5])
        } else {
            in_best_form!(own, hardware, work, finish, OTHERS[0 1 2])
        }
    }

    fn transposed(self) -> Self {
        Self { c: self.c.t(), factors: [self.factors[1].t(), self.factors[0].t()], bias: self.bias.t(), ..self }
    }

    fn at_once<const R: usize, const C: usize, const K: usize>(
        self,
        finish: impl Function<(T::Sum,), Result = T::Sum>,
    ) -> Result<()> {
        let kind = match self.bias.shape()[2] {
            0 => Bias::None,
            rows if rows == 1 || self.bias.strides()[2] == 0 => Bias::Row,
            _ => Bias::Whole,
        };
        let [a, b] = self.factors;
        kernels::product::launch::<T, O, R, C, K>(self.queue, self.c, a, b, self.bias, kind, finish)
    }

    fn in_parts<const R: usize, const C: usize, const K: usize>(
        self,
        parts: usize,
        finish: impl Function<(T::Sum,), Result = T::Sum>,
    ) -> Result<()> {
        let ([a, b], tiles) = (self.factors, self.factors[0].shape()[3].div_ceil(K));
        // The parts' sums lie as the result does, so that joining them reads neighbours.
        let (run, is_turned) = (tiles.div_ceil(parts), self.c.strides()[2].abs() == 1);
        let (c, bias) = if is_turned { (self.c.t(), self.bias.t()) } else { (self.c, self.bias) };
        let ([outer, inner, rows, columns], parts) = (c.shape(), tiles.div_ceil(run));
        let (shape, mut sums) = ([parts, outer, inner, rows, columns], UsmVec::unfilled(self.queue, parts * c.len())?);
        let target = sums.shaped_mut(shape)?;
        kernels::parts_of_product::launch::<T, R, C, K>(
            self.queue,
            if is_turned { target.t() } else { target },
            a,
            b,
            run,
        )?;
        kernels::join_parts::launch(self.queue, c, sums.shaped(shape)?, bias, finish)
    }
}
