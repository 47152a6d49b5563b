//! Scaled dot-product attention, which never stores its scores.

mod kernels;

use kernels::Settings;
use xpu_core::{Queue, Result};
use xpu_kernel::{Float, Hardware};
use xpu_usm::{NdView, NdViewMut, UsmSlice, UsmVec};

use crate::invalid;

const MAX_HEAD_SIZE: usize = 256;

/// Which keys a query sees.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mask {
    /// All of them.
    #[default]
    None,
    /// The last query sees all, and each before it one fewer.
    Causal,
}

/// Sets `out` to `softmax(q · kᵀ / √dim) · v`, for views of the shape `[batch, heads, len, dim]` with any strides.
///
/// `k` and `v` may have another length than `q`, and fewer heads, each of which then serves so many neighbouring heads of `q`. A
/// query that sees no key gives zeros. The weights are rounded to the elements' type, and all sums are in `f32`.
///
/// # Errors
/// If the shapes do not fit each other, or if `dim` is over 256.
pub fn attention<T: Float<Sum = f32>>(
    queue: &Queue,
    out: NdViewMut<'_, T, 4>,
    q: NdView<'_, T, 4>,
    k: NdView<'_, T, 4>,
    v: NdView<'_, T, 4>,
    mask: Mask,
) -> Result<()> {
    Attention::new(out, q, k, v).mask(mask).launch(queue)
}

/// An [`attention`] with more settings.
#[derive(Debug)]
#[must_use = "nothing runs until it is launched"]
pub struct Attention<'a, T: Float> {
    out: NdViewMut<'a, T, 4>,
    queries: NdView<'a, T, 4>,
    keys: NdView<'a, T, 4>,
    values: NdView<'a, T, 4>,
    mask: Mask,
    scale: f32,
    lengths: Option<UsmSlice<'a, u32>>,
}

impl<'a, T: Float<Sum = f32>> Attention<'a, T> {
    /// Takes the views of an [`attention`].
    pub fn new(out: NdViewMut<'a, T, 4>, q: NdView<'a, T, 4>, k: NdView<'a, T, 4>, v: NdView<'a, T, 4>) -> Self {
        Self {
            out,
            queries: q,
            keys: k,
            values: v,
            mask: Mask::None,
            scale: (q.shape()[3].max(1) as f32).sqrt().recip(),
            lengths: None,
        }
    }

    /// The default is none.
    pub fn mask(self, mask: Mask) -> Self {
        Self { mask, ..self }
    }

    /// Sets the positive number that multiplies each score. The default is `1 / √dim`.
    pub fn scale(self, scale: f32) -> Self {
        Self { scale, ..self }
    }

    /// Sets how many keys each sequence of the batch has. What lies after them in `k` and `v` does not matter, and a causal mask
    /// lines up the last query with the last of them. A length past their end is a fault.
    pub fn lengths(self, lengths: impl Into<UsmSlice<'a, u32>>) -> Self {
        Self { lengths: Some(lengths.into()), ..self }
    }

    fn check(&self) -> Result<()> {
        let [out, q, k, v] = [self.out.shape(), self.queries.shape(), self.keys.shape(), self.values.shape()];
        let obstacle = match self.lengths.map(|lengths| lengths.len()) {
            _ if out != q || k != v => {
                format!("the result has {out:?} and the values {v:?}, which must be the same as those")
            }
            _ if [q[0], q[3]] != [k[0], k[3]] || !q[1].is_multiple_of(k[1]) => {
                "they need one batch and head size, and the same number of heads for each head of keys".into()
            }
            _ if q[3] > MAX_HEAD_SIZE => format!("the head size may be at most {MAX_HEAD_SIZE}"),
            _ if !(self.scale > 0.0 && self.scale.is_finite()) => {
                format!("the scale is {}, and must be positive", self.scale)
            }
            Some(count) if count != q[0] => format!("there are {count} lengths, and each sequence needs one"),
            _ => return Ok(()),
        };
        Err(invalid(format!("no attention of queries {q:?} to keys {k:?}: {obstacle}")))
    }

    /// Enqueues it.
    ///
    /// # Errors
    /// As for [`attention`], and if the scale is not positive, or the lengths are not as many as the sequences.
    pub fn launch(mut self, queue: &Queue) -> Result<()> {
        self.check()?;
        let ([batch, heads, len, dim], own_heads) = (self.queries.shape(), self.keys.shape()[1]);
        if self.out.is_empty() {
            return Ok(());
        }
        if len == 1 {
            // One query sees all keys, and the heads that share them become the rows of one tile.
            let shape = [batch, own_heads, heads / own_heads, dim];
            self =
                Self { out: self.out.reshape(shape)?, queries: self.queries.reshape(shape)?, mask: Mask::None, ..self };
        }
        if self.mask == Mask::Causal {
            self = Self { out: self.out.step([1, 1, -1, 1])?, queries: self.queries.step([1, 1, -1, 1])?, ..self };
        }
        let (hardware, is_few) = (Hardware::of(queue.engine()), self.queries.shape()[2] <= 32);
        if const { size_of::<T>() == 2 } && hardware.has_tensor_cores() {
            return match (dim, is_few) {
                // With fewer keys, a tile of 128 would be mostly padding, which is slow to load.
                (..=64, true) if self.keys.shape()[2] > 64 => self.in_parts::<16, 128, 64>(queue, hardware),
                (65..=128, true) => self.in_parts::<16, 64, 128>(queue, hardware),
                (129.., true) => self.in_parts::<16, 32, 256>(queue, hardware),
                (..=64, _) if self.keys.shape()[2] <= 1024 => self.at_once::<64, 64, 64>(queue),
                (..=64, _) => self.at_once::<64, 128, 64>(queue),
                (..=128, _) => self.at_once::<128, 128, 128>(queue),
                _ => self.at_once::<64, 32, 256>(queue),
            };
        }
        // These fit the local memory that every device has.
        match dim {
            ..=64 if self.queries.shape()[2] <= 8 => self.in_parts::<8, 32, 64>(queue, hardware),
            ..=64 => self.in_parts::<32, 32, 64>(queue, hardware),
            65..=128 => self.in_parts::<16, 16, 128>(queue, hardware),
            _ => self.in_parts::<8, 8, 256>(queue, hardware),
        }
    }

    fn settings(&self, run: usize) -> Settings {
        let sharing = self.queries.shape()[1] / self.keys.shape()[1];
        Settings { scale: self.scale * std::f32::consts::LOG2_E, sharing, is_causal: self.mask == Mask::Causal, run }
    }

    fn at_once<const R: usize, const C: usize, const D: usize>(self, queue: &Queue) -> Result<()> {
        let ([batch, heads, len, dim], settings) = (self.out.shape(), self.settings(self.keys.shape()[2]));
        let (mut levels, lengths) =
            (UsmVec::unfilled(queue, batch * heads * len)?, self.lengths.as_ref().map(|lengths| lengths as _));
        let (out, levels) =
            (self.out.reshape([1, batch, heads, len, dim])?, levels.shaped_mut([1, batch, heads, len, 1])?);
        kernels::attend::launch::<T, T, R, C, D>(
            queue,
            out,
            levels,
            self.queries,
            self.keys.t(),
            self.values,
            lengths,
            settings,
        )
    }

    /// Cuts the keys into parts, if there are too few queries to fill the device.
    fn in_parts<const R: usize, const C: usize, const D: usize>(self, queue: &Queue, hardware: Hardware) -> Result<()> {
        let ([batch, heads, len, dim], tiles) = (self.out.shape(), self.keys.shape()[2].div_ceil(C));
        // A compute unit needs two groups with small heads to have enough bytes in flight.
        let groups = hardware.units() * if D <= 64 { 2 } else { 1 };
        let wanted = (groups / (batch * heads * len.div_ceil(R))).min(tiles * C / (4 * C).min(256));
        if wanted < 2 {
            return self.at_once::<R, C, D>(queue);
        }
        let (settings, lengths) =
            (self.settings(tiles.div_ceil(wanted)), self.lengths.as_ref().map(|lengths| lengths as _));
        let [shape, thin] = [dim, 1].map(|dim| [tiles.div_ceil(settings.run), batch, heads, len, dim]);
        let (mut parts, mut levels) =
            (UsmVec::unfilled(queue, shape.iter().product())?, UsmVec::unfilled(queue, thin.iter().product())?);
        let (out, own_levels) = (parts.shaped_mut(shape)?, levels.shaped_mut(thin)?);
        kernels::attend::launch::<T, f32, R, C, D>(
            queue,
            out,
            own_levels,
            self.queries,
            self.keys.t(),
            self.values,
            lengths,
            settings,
        )?;
        kernels::join_parts::launch(queue, self.out, parts.shaped(shape)?, levels.shaped(thin)?)
    }
}
