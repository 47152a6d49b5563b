//! Matrix products beside cuBLAS, and attention beside PyTorch's backends, on random data. PyTorch makes the peers' calls.
//! On the host, the smaller products in `f32` beside NumPy.

use std::time::Instant;

use benches::{
    python::{Library, Python},
    race::{Peer, Race},
};
use xpu::{
    Float, Hardware, NdView, Result, bf16, f16,
    math::{Mask, Matmul, attention, matmul},
    prelude::*,
};

const NUMPY: &str = r#"
def view(first: int, shape: list[int], is_turned: bool) -> np.ndarray:
    own = [*shape[:-2], shape[-1], shape[-2]] if is_turned else shape
    array = x[first : first + np.prod(shape)].reshape(own)
    return array.mT if is_turned else array
"#;

const PYTORCH: &str = r#"
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right

def view(first: int, shape: list[int], is_turned: bool) -> torch.Tensor:
    own = [*shape[:-2], shape[-1], shape[-2]] if is_turned else shape
    tensor = x[first : first + torch.Size(shape).numel()].view(own)
    return tensor.mT if is_turned else tensor

def attend(backend: SDPBackend, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, is_causal: bool) -> torch.Tensor:
    with sdpa_kernel(backend):
        return F.scaled_dot_product_attention(q, k, v, is_causal=is_causal, enable_gqa=q.shape[1] != k.shape[1])
"#;

/// The elements of each factor's own stretch of `x`.
const STRETCH: usize = 1 << 26;

/// A batch, the three lengths, and whether each factor is transposed.
const PRODUCTS: [([usize; 4], &str); 32] = [
    ([1, 256, 256, 256], "NN"),
    ([1, 512, 512, 512], "NT"),
    ([1, 1024, 1024, 1024], "NN"),
    ([1, 1536, 1536, 1536], "TN"),
    ([1, 2048, 2048, 2048], "NT"),
    ([1, 3072, 3072, 3072], "TT"),
    ([1, 4096, 4096, 4096], "NN"),
    ([1, 4096, 4096, 4096], "NT"),
    ([1, 4096, 4096, 4096], "TN"),
    ([1, 4096, 4096, 4096], "TT"),
    ([1, 8192, 8192, 8192], "NT"),
    ([1, 1, 4096, 4096], "NT"),
    ([1, 1, 4096, 11_008], "NT"),
    ([1, 1, 11_008, 4096], "NN"),
    ([1, 8, 4096, 12_288], "NT"),
    ([1, 32, 11_008, 4096], "NT"),
    ([1, 64, 4096, 11_008], "NT"),
    ([1, 128, 4096, 4096], "NT"),
    ([1, 256, 11_008, 4096], "NT"),
    ([1, 512, 4096, 12_288], "NT"),
    ([1, 1024, 4096, 11_008], "NT"),
    ([1, 4096, 4096, 11_008], "NT"),
    ([1, 4096, 11_008, 4096], "NT"),
    ([1, 128, 262_144, 128], "TN"),
    ([1, 65_536, 128, 128], "NN"),
    ([4096, 32, 32, 32], "NN"),
    ([512, 128, 64, 128], "NT"),
    ([32, 1024, 128, 1024], "NT"),
    ([1, 1000, 1000, 1000], "NN"),
    ([1, 2049, 2047, 2051], "NT"),
    ([1, 4095, 4097, 4099], "NN"),
    ([1, 77, 3001, 5003], "NT"),
];

struct Bench<'a, T> {
    race: &'a mut Race,
    queue: &'a Queue,
    /// Normal numbers, which PyTorch has too.
    x: UsmVec<T>,
    name: &'a str,
}

fn view<T: Float, const N: usize>(
    x: &UsmVec<T>,
    stretch: usize,
    mut shape: [usize; N],
    is_turned: bool,
) -> Result<(NdView<'_, T, N>, String)> {
    let (first, len) = (stretch * STRETCH, shape.iter().product::<usize>());
    let python = format!("view({first}, {shape:?}, {})", u8::from(is_turned));
    shape.swap(N - 2, N - 2 + usize::from(is_turned));
    x.slice(first..first + len)?.shaped(shape).map(|view| (if is_turned { view.t() } else { view }, python))
}

#[xpu::kernel]
fn tutorial(
    #[tile] c: &mut Tile<f16, 128, 256>,
    #[index] [i, j]: [usize; 2],
    a: &NdSlice<f16, 2>,
    b: &NdSlice<f16, 2>,
) {
    let mut sum = Tile::zeros();
    for k in 0..a.shape()[1].div_ceil(64) {
        sum.add_product(a.tile::<128, 64>([i, k]), b.tile::<64, 256>([k, j]));
    }
    *c = sum.cast();
}

#[xpu::kernel]
fn tutorial_by_item(#[item] c: &mut f16, #[index] [i, j]: [usize; 2], a: &NdSlice<f16, 2>, b: &NdSlice<f16, 2>) {
    let sum = (0..a.shape()[1]).fold(0.0, |sum, k| (a[[i, k]] as f32).mul_add(b[[k, j]] as f32, sum));
    *c = sum as f16;
}

#[xpu::kernel]
fn tutorial_by_hand(
    #[tile] c: &mut Tile<f16, 64, 64>,
    #[index] [i, j]: [usize; 2],
    a: &NdSlice<f16, 2>,
    b: &NdSlice<f16, 2>,
) {
    let mut sum = Tile::<f32, 64, 64>::zeros();
    for k in 0..a.shape()[1].div_ceil(16) {
        let (left, right) = (a.tile::<64, 16>([i, k]).cast::<f32>(), b.tile::<16, 64>([k, j]).cast::<f32>());
        sum.update(|[y, x], sum| (0..16).fold(sum, |sum, k| left[[y, k]].mul_add(right[[k, x]], sum)));
    }
    *c = sum.cast();
}

impl<'a, T: Float<Sum = f32>> Bench<'a, T> {
    fn new(race: &'a mut Race, queue: &'a Queue, name: &'a str) -> Result<Self> {
        let mut x = UsmVec::zeroed(queue, 3 * STRETCH)?;
        x.fill_normal(1)?;
        if let Some(python) = &mut race.python {
            python.send("x", name, &x.to_vec()?);
        }
        Ok(Self { race, queue, x, name })
    }

    /// Those of up to so many multiplications.
    fn products(&mut self, peer: &str, most: usize) -> Result<()> {
        let (queue, tolerance, mut speeds) = (self.queue, T::EPSILON.to_f64().max(1e-5), Vec::new());
        for ([batch, m, k, n], layout) in
            PRODUCTS.into_iter().filter(|(lens, _)| lens.iter().product::<usize>() <= most)
        {
            let ((a, left), (b, right)) = (
                view(&self.x, 0, [batch, m, k], &layout[..1] == "T")?,
                view(&self.x, 1, [batch, k, n], &layout[1..] == "T")?,
            );
            let one = if batch == 1 { "[0]" } else { "" };
            speeds.extend(self.race.run::<T>(
                (&format!("{} product {batch} × {m} × {k} × {n} {layout}", self.name), batch * m * n, tolerance),
                &|c| matmul(queue, c.shaped_mut([batch, m, n])?, a, b),
                &[Peer::Python(peer, format!("(lambda a, b: lambda: a @ b)({left}{one}, {right}{one})"))],
            )?);
        }
        let mean = (speeds.iter().map(|speed| speed.ln()).sum::<f64>() / speeds.len() as f64).exp();
        println!(
            "| {}: the geometric mean of {}, and the worst | | | {mean:.2}×, {:.2}× |",
            self.name,
            speeds.len(),
            speeds.iter().copied().fold(f64::NAN, f64::min)
        );
        Ok(())
    }

    fn attention(&mut self) -> Result<()> {
        let lens = [512, 2048, 16_384]
            .into_iter()
            .flat_map(|len| [64, 128].map(|dim| ([16_384 / len, 2048 / dim, len, dim], [2048 / dim, len])));
        let cases = lens.flat_map(|case| [Mask::None, Mask::Causal].map(|mask| (case, mask)));
        let decoding = [([1, 32, 1, 128], [8, 32_768]), ([16, 32, 1, 128], [8, 4096]), ([4, 32, 1, 64], [32, 8191])];
        for ((shape @ [batch, _, _, dim], [heads, len]), mask) in cases.chain(decoding.map(|case| (case, Mask::None))) {
            let [(q, first), (k, second), (v, third)] = [0, 1, 2]
                .map(|own| view(&self.x, own, if own == 0 { shape } else { [batch, heads, len, dim] }, false).unwrap());
            let call = |backend| {
                format!(
                    "lambda: attend(SDPBackend.{backend}_ATTENTION, {first}, {second}, {third}, {})",
                    if mask == Mask::Causal { "True" } else { "False" }
                )
            };
            self.race.run::<T>(
                (&format!("Attention of {shape:?} to {heads} × {len} keys, mask {mask:?}"), q.len(), 2e-3),
                &|out| attention(self.queue, out.shaped_mut(shape)?, q, k, v, mask),
                &[Peer::Python("FlashAttention-2", call("FLASH")), Peer::Python("cuDNN", call("CUDNN"))],
            )?;
        }
        Ok(())
    }
}

impl Bench<'_, f16> {
    /// With `XPU_CACHE=off` and `CUDA_CACHE_DISABLE=1`, each of these is built from nothing.
    fn first_calls(&self) -> Result<()> {
        let (queue, [flat, by_head]) = (self.queue, [[1, 1, 4096, 4096], [1, 32, 4096, 128]]);
        let (x, mut out) = (self.x.slice(..1 << 24)?, UsmVec::<f16>::zeroed(queue, 1 << 24)?);
        let ([a, q], begun) = ([x.shaped(flat)?, x.shaped(by_head)?], queue.finish().map(|()| Instant::now())?);
        let first = matmul(queue, out.shaped_mut(flat)?, a, a).and(queue.finish()).map(|()| begun.elapsed())?;
        attention(queue, out.shaped_mut(by_head)?, q, q, q, Mask::Causal).and(queue.finish())?;
        println!("| The first call of `matmul`; of `attention` | {first:.2?}; {:.2?} | | |", begun.elapsed() - first);
        Ok(())
    }

    fn fused(&mut self) -> Result<()> {
        let (queue, shape) = (self.queue, [4096; 2]);
        let ((a, left), (b, right), bias) =
            (view(&self.x, 0, shape, false)?, view(&self.x, 1, shape, false)?, self.x.slice(..4096)?.shaped([4096])?);
        let peer = [Peer::Python("PyTorch", format!("lambda: torch.addmm(x[:4096], {left}, {right}).relu_()"))];
        let ours = |c: &mut UsmVec<f16>| {
            Matmul::new(c.shaped_mut(shape)?, a, b).bias(bias)?.launch_with(queue, op!(|sum: f32| sum.max(0.0)))
        };
        self.race.run(("A bias and a ReLU on 4,096³", a.len(), 1e-3), &ours, &peer)?;
        let peer = [Peer::Python("cuBLAS", format!("lambda: {left} @ {right}"))];
        self.race.run::<f16>(
            ("Tutorial: an item for each sum", a.len(), 1e-3),
            &|c| tutorial_by_item::launch(queue, c.shaped_mut(shape)?, a, b),
            &peer,
        )?;
        self.race.run::<f16>(
            ("Tutorial: tiles", a.len(), 1e-3),
            &|c| tutorial_by_hand::launch(queue, c.shaped_mut(shape)?, a, b),
            &peer,
        )?;
        self.race
            .run::<f16>(
                ("Tutorial: their product", a.len(), 1e-3),
                &|c| tutorial::launch(queue, c.shaped_mut(shape)?, a, b),
                &peer,
            )
            .map(drop)
    }
}

fn main() -> Result<()> {
    let queue = &benches::queue();
    if std::env::args().any(|word| word == "--ampere") {
        xpu::__private::pose_as(queue.engine(), xpu::ComputeCapability::new(8, 0))?;
    }
    let race = &mut Race::new(queue, PYTORCH);
    if Hardware::of(queue.engine()).is_host() {
        race.python = Some(Python::start(Library::NumPy, NUMPY));
        return Bench::<f32>::new(race, queue, "float32")?.products("NumPy", 1 << 35);
    }
    race.batches = true;
    let mut halves = Bench::<f16>::new(race, queue, "float16")?;
    halves.first_calls()?;
    halves.products("cuBLAS", usize::MAX).and_then(|()| halves.fused()).and_then(|()| halves.attention())?;
    drop(halves);
    if race.wants("bfloat16") {
        Bench::<bf16>::new(race, queue, "bfloat16")?.products("cuBLAS", usize::MAX)?;
    }
    if race.wants("float32") {
        Bench::<f32>::new(race, queue, "float32")?.products("cuBLAS", usize::MAX)
    } else {
        Ok(())
    }
}
