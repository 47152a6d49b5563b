//! A llama-style model, and one step of decoding with it.

use xpu::{Float, Result, prelude::*};

use super::kernels::*;

#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub(crate) dim: usize,
    pub(crate) layers: usize,
    pub(crate) heads: usize,
    pub(crate) kv_heads: usize,
    pub(crate) hidden: usize,
    pub(crate) vocabulary: usize,
}

impl Shape {
    pub(crate) fn head_size(&self) -> usize {
        self.dim / self.heads
    }

    pub(crate) fn kv_size(&self) -> usize {
        self.kv_heads * self.head_size()
    }

    /// The weights that each token reads, which leaves out the embedding.
    pub(crate) fn weights_read(&self) -> usize {
        (self.layers * (2 * self.dim + 2 * self.kv_size() + 3 * self.hidden) + self.vocabulary) * self.dim
    }

    /// The cosine and sine by which rope turns a pair of a head's elements.
    pub(crate) fn turn(&self, position: usize, pair: usize) -> [f32; 2] {
        let angle = position as f64 * 10_000f64.powf(-2.0 * pair as f64 / self.head_size() as f64);
        [angle.cos() as f32, angle.sin() as f32]
    }
}

/// Each matrix has a row for each of its outputs.
pub(crate) struct Layer<T> {
    /// The rows of the values, then of the keys, then of the queries.
    pub(crate) vkq: UsmVec<T>,
    pub(crate) out: UsmVec<T>,
    pub(crate) gate: UsmVec<T>,
    pub(crate) up: UsmVec<T>,
    pub(crate) down: UsmVec<T>,
}

pub(crate) struct Model<T> {
    pub(crate) shape: Shape,
    pub(crate) embedding: UsmVec<T>,
    pub(crate) layers: Vec<Layer<T>>,
    /// Of each rmsnorm: the one before each layer's attention, the one after it, and at last the output's.
    pub(crate) gains: Vec<UsmVec<f32>>,
    pub(crate) output: UsmVec<T>,
}

/// Makes each tensor on the device, from a seed of its own.
struct Seeder<'a>(&'a Queue, u64);

impl Seeder<'_> {
    fn tensor<T: Float>(&mut self, len: usize, mean: f32) -> Result<UsmVec<T>> {
        let mut tensor = UsmVec::unfilled(self.0, len)?;
        self.1 += 1;
        randomise::launch::<T>(self.0, &mut tensor, self.1, mean).map(|()| tensor)
    }
}

impl<T: Float> Model<T> {
    pub(crate) fn seeded(queue: &Queue, shape: Shape, seed: u16) -> Result<Self> {
        let (Shape { dim, hidden, vocabulary, .. }, mut seeder) = (shape, Seeder(queue, u64::from(seed) << 16));
        let layer = |_| {
            Ok(Layer {
                vkq: seeder.tensor((2 * shape.kv_size() + dim) * dim, 0.0)?,
                out: seeder.tensor(dim * dim, 0.0)?,
                gate: seeder.tensor(hidden * dim, 0.0)?,
                up: seeder.tensor(hidden * dim, 0.0)?,
                down: seeder.tensor(dim * hidden, 0.0)?,
            })
        };
        Ok(Self {
            shape,
            layers: (0..shape.layers).map(layer).collect::<Result<_>>()?,
            embedding: seeder.tensor(vocabulary * dim, 0.0)?,
            gains: (0..=2 * shape.layers).map(|_| seeder.tensor(dim, 1.0)).collect::<Result<_>>()?,
            output: seeder.tensor(vocabulary * dim, 0.0)?,
        })
    }
}

/// One sequence that is being decoded.
pub(crate) struct Decoder<'a, T> {
    model: &'a Model<T>,
    queue: &'a Queue,
    /// For each layer, the values and keys of each position so far. The newest queries follow them, so that one kernel
    /// writes all three, and the next position overwrites those.
    caches: Vec<UsmVec<f32>>,
    turns: UsmVec<[f32; 2]>,
    max_tokens: usize,
    position: usize,
}

impl<'a, T: Float> Decoder<'a, T> {
    pub(crate) fn new(queue: &'a Queue, model: &'a Model<T>, max_tokens: usize) -> Result<Self> {
        let (shape, pairs) = (model.shape, model.shape.head_size() / 2);
        let cache = |_| UsmVec::unfilled(queue, max_tokens * 2 * shape.kv_size() + shape.dim);
        let caches = (0..shape.layers).map(cache).collect::<Result<_>>()?;
        let turns = UsmVec::from_iter(queue, (0..max_tokens * pairs).map(|at| shape.turn(at / pairs, at % pairs)))?;
        Ok(Self { model, queue, caches, turns, max_tokens, position: 0 })
    }

    /// Takes the next token, and gives the logits of the one after it. Does not wait.
    pub(crate) fn step(&mut self, token: u32) -> Result<UsmVec<f32>> {
        let (model, queue, position, shape) = (self.model, self.queue, self.position, self.model.shape);
        let (dim, kv_size, pairs) = (shape.dim, shape.kv_size(), shape.head_size() / 2);
        let at = Attention {
            positions: position as u32 + 1,
            head_size: shape.head_size() as u32,
            kv_size: kv_size as u32,
            sharing: (shape.heads / shape.kv_heads) as u32,
        };
        // Temporaries come from the pool, with no call to the driver.
        let vector = |len| UsmVec::<f32>::unfilled(queue, len);
        let (mut x, mut gained, mut mixed) = (vector(dim)?, vector(dim)?, vector(dim)?);
        let (mut hidden, mut logits) = (vector(shape.hidden)?, vector(shape.vocabulary)?);
        let (mut scores, mut squares) =
            (vector(shape.heads * self.max_tokens)?, UsmVec::zeroed(queue, model.gains.len())?);
        scores.truncate(shape.heads * (position + 1));
        let turns = self.turns.slice(position * pairs..(position + 1) * pairs)?;

        let embedding = model.embedding.slice(token as usize * dim..(token as usize + 1) * dim)?;
        embed::launch::<T>(queue, &mut x, &mut gained, &model.gains[0], &mut squares, embedding)?;
        for ((layer, cache), norm) in model.layers.iter().zip(&mut self.caches).zip((0..).step_by(2)) {
            let newest = cache.slice_mut(position * 2 * kv_size..(position + 1) * 2 * kv_size + dim)?.cast()?;
            let (even, odd) =
                (layer.vkq.strided_rows(dim, 2 * dim)?, layer.vkq.slice(dim..)?.strided_rows(dim, 2 * dim)?);
            turned_product::launch(queue, newest, even, odd, &gained, squares.slice(norm..)?, turns, kv_size / 2)?;
            score::launch(queue, scores.rows_mut(1)?, &*cache, at)?;
            mix::launch(queue, mixed.rows_mut(1)?, &scores, &*cache, at)?;
            let (gain, sum) = (&model.gains[norm + 1], squares.slice_mut(norm + 1..)?);
            add_product::launch(queue, &mut x, &mut gained, gain, sum, layer.out.rows(dim)?, &mixed)?;

            let (gate, up) = (layer.gate.rows(dim)?, layer.up.rows(dim)?);
            swiglu::launch(queue, &mut hidden, gate, up, &gained, squares.slice(norm + 1..)?)?;
            let (gain, sum) = (&model.gains[norm + 2], squares.slice_mut(norm + 2..)?);
            add_product::launch(queue, &mut x, &mut gained, gain, sum, layer.down.rows(shape.hidden)?, &hidden)?;
        }
        product::launch(queue, &mut logits, model.output.rows(dim)?, &gained, squares.slice(2 * shape.layers..)?)?;
        self.position += 1;
        Ok(logits)
    }
}
