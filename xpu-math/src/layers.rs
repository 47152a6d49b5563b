//! The layers that work on each row by itself. Whatever the type, they compute in `f32`.

use xpu_core::{Queue, Result};
use xpu_kernel::{Float, Group, Rows, RowsMut, kernel};
use xpu_usm::UsmSlice;

use crate::invalid;

fn check_widths<T, O>(out: &RowsMut<'_, O>, x: &Rows<'_, T>, others: &[usize]) -> Result<()> {
    let (ours, theirs) = ([out.len(), out.width()], [x.len(), x.width()]);
    match others.iter().find(|&&len| len != x.width()) {
        _ if ours != theirs => Err(invalid(format!("cannot write rows of the shape {theirs:?} to {ours:?}"))),
        Some(len) => {
            Err(invalid(format!("rows of the shape {theirs:?} need a gain or a bias of their width, not [{len}]")))
        }
        None => Ok(()),
    }
}

#[kernel]
fn softmax_rows<T: Float>(group: &mut Group, #[row] out: &mut [T], #[row] x: &[T]) {
    let most = group.max(x.len(), |i| x[i] as f32);
    let scale = group.sum(x.len(), |i| (x[i] as f32 - most).exp()).recip();
    group.update(out, |i, _| ((x[i] as f32 - most).exp() * scale) as T);
}

#[kernel]
fn rms_norm_rows<T: Float, O: Float>(
    group: &mut Group,
    #[row] out: &mut [O],
    #[row] x: &[T],
    gain: &[T],
    epsilon: f32,
) {
    let scale = (group.sum(x.len(), |i| x[i] as f32 * x[i] as f32) / x.len() as f32 + epsilon).rsqrt();
    group.update(out, |i, _| (x[i] as f32 * scale * gain[i] as f32) as O);
}

#[kernel]
fn layer_norm_rows<T: Float>(
    group: &mut Group,
    #[row] out: &mut [T],
    #[row] x: &[T],
    gain: &[T],
    bias: &[T],
    epsilon: f32,
) {
    let mean = group.sum(x.len(), |i| x[i] as f32) / x.len() as f32;
    let scale =
        (group.sum(x.len(), |i| (x[i] as f32 - mean) * (x[i] as f32 - mean)) / x.len() as f32 + epsilon).rsqrt();
    group.update(out, |i, _| ((x[i] as f32 - mean) * scale).mul_add(gain[i] as f32, bias[i] as f32) as T);
}

/// Sets each row of `out` to the exponentials of that of `x`, divided by their sum.
///
/// # Errors
/// If the shapes differ.
pub fn softmax<T: Float<Sum = f32>>(queue: &Queue, out: RowsMut<'_, T>, x: Rows<'_, T>) -> Result<()> {
    check_widths(&out, &x, &[])?;
    softmax_rows::launch(queue, out, x)
}

/// Sets each row of `out` to `x / sqrt(mean(x²) + epsilon) * gain`. The result may have another type, such as a product's factor.
///
/// # Errors
/// If the shapes differ, or the gain is not as long as a row.
pub fn rms_norm<'a, T: Float<Sum = f32>, O: Float>(
    queue: &Queue,
    out: RowsMut<'_, O>,
    x: Rows<'_, T>,
    gain: impl Into<UsmSlice<'a, T>>,
    epsilon: f32,
) -> Result<()> {
    let gain = gain.into();
    check_widths(&out, &x, &[gain.len()])?;
    rms_norm_rows::launch(queue, out, x, gain, epsilon)
}

/// Sets each row of `out` to `(x - mean(x)) / sqrt(variance(x) + epsilon) * gain + bias`.
///
/// # Errors
/// If the shapes differ, or the gain or the bias is not as long as a row.
pub fn layer_norm<'a, T: Float<Sum = f32>>(
    queue: &Queue,
    out: RowsMut<'_, T>,
    x: Rows<'_, T>,
    gain: impl Into<UsmSlice<'a, T>>,
    bias: impl Into<UsmSlice<'a, T>>,
    epsilon: f32,
) -> Result<()> {
    let (gain, bias) = (gain.into(), bias.into());
    check_widths(&out, &x, &[gain.len(), bias.len()])?;
    layer_norm_rows::launch(queue, out, x, gain, bias, epsilon)
}
