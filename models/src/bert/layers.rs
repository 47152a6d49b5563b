//! The layers of a BERT, with their weights on a device.

use std::f32::consts::FRAC_1_SQRT_2;

use anyhow::Result;
use xpu::{
    math::{Matmul, layer_norm},
    prelude::*,
};

use crate::{Real, checkpoint::Tensors};

#[derive(Clone, Copy)]
pub(super) enum Activation {
    None,
    Gelu,
}

/// A product and a bias.
#[derive(Debug)]
pub(super) struct Linear<T: Real> {
    weights: UsmVec<T>,
    bias: UsmVec<T>,
}

impl<T: Real> Linear<T> {
    /// Stacks the layers of these names, each of which has so many outputs and inputs.
    pub(super) fn load(queue: &Queue, tensors: &Tensors, names: &[String], shape: [usize; 2]) -> Result<Self> {
        let stacked = |part: &str, shape: &[usize]| {
            let each = names.iter().map(|name| tensors.read(&format!("{name}.{part}"), shape));
            anyhow::Ok(UsmVec::from_slice(queue, &each.collect::<Result<Vec<Vec<T>>>>()?.concat())?)
        };
        Ok(Self { weights: stacked("weight", &shape)?, bias: stacked("bias", &shape[..1])? })
    }

    /// The outputs for each row of `x`.
    pub(super) fn apply(&self, x: &UsmVec<T>, activation: Activation) -> xpu::Result<UsmVec<T>> {
        let (queue, outputs, inputs) = (x.queue(), self.bias.len(), self.weights.len() / self.bias.len());
        let (count, weights) = (x.len() / inputs, self.weights.shaped([outputs, inputs])?);
        let mut out = UsmVec::<T>::unfilled(queue, count * outputs)?;
        let product = Matmul::new(out.shaped_mut([count, outputs])?, x.shaped([count, inputs])?, weights.t())
            .bias(self.bias.shaped([outputs])?)?;
        // Each has a kernel of its own. With the choice inside one, a short product takes as long as if it computed `erf`.
        match activation {
            Activation::None => product.launch(queue),
            Activation::Gelu => {
                product.launch_with(queue, op!(|sum: f32| 0.5 * sum * (1.0 + (sum * FRAC_1_SQRT_2).erf())))
            }
        }?;
        Ok(out)
    }
}

#[xpu::kernel]
fn add<T: Real>(#[item] sum: &mut T, #[item] x: T) {
    *sum += x;
}

/// A layer norm.
#[derive(Debug)]
pub(super) struct Norm<T: Real> {
    gain: UsmVec<T>,
    bias: UsmVec<T>,
    epsilon: f32,
}

impl<T: Real> Norm<T> {
    pub(super) fn load(queue: &Queue, tensors: &Tensors, name: &str, dim: usize, epsilon: f32) -> Result<Self> {
        // The first BERTs have TensorFlow's names.
        let names = if tensors.has(&format!("{name}.gamma")) { ["gamma", "beta"] } else { ["weight", "bias"] };
        let [gain, bias] = names.map(|part| tensors.upload(queue, &format!("{name}.{part}"), &[dim]));
        Ok(Self { gain: gain?, bias: bias?, epsilon })
    }

    pub(super) fn apply(&self, x: &UsmVec<T>) -> xpu::Result<UsmVec<T>> {
        let (mut out, dim) = (UsmVec::unfilled(x.queue(), x.len())?, self.gain.len());
        layer_norm(x.queue(), out.rows_mut(dim)?, x.rows(dim)?, &self.gain, &self.bias, self.epsilon).map(|()| out)
    }

    pub(super) fn of_sum(&self, mut x: UsmVec<T>, other: &UsmVec<T>) -> xpu::Result<UsmVec<T>> {
        add::launch::<T>(other.queue(), &mut x, other)?;
        self.apply(&x)
    }
}
