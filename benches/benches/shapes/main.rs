//! Views and tiles: on CUDA beside PyTorch and CUDA C++, and elsewhere beside `ndarray` with rayon.

#[path = "../../../xpu/examples/heat/field.rs"]
#[allow(dead_code, reason = "only its stencil is timed")]
mod field;
mod host;
mod kernels;

use benches::race::{Peer, Race};
use xpu::{BackendId, KernelArgs, Result, prelude::*};

struct Bench<'a> {
    race: Race,
    queue: &'a Queue,
    peers: Program,
    /// Uniform numbers, which PyTorch has too.
    x: UsmVec<f32>,
}

/// A function of the first elements of `x` in this shape, as it is and compiled.
fn torch<'a>(function: &str, shape: &[usize]) -> [Peer<'a, f32>; 2] {
    let call = |wrapper| format!("(lambda f, t: lambda: f(t))({wrapper}({function}), shaped(*{shape:?}))");
    [Peer::Python("PyTorch", call("")), Peer::Python("compiled", call("compiled"))]
}

fn run_peer(peer: &Kernel, queue: &Queue, blocks: usize, args: impl KernelArgs) -> Result<()> {
    // SAFETY: each caller passes the sizes that the peer was written for.
    unsafe { peer.launch_untyped(queue, NdRange::from(256 * blocks).with_local(256), args) }
}

fn first<const N: usize>(x: &UsmVec<f32>, shape: [usize; N]) -> Result<xpu::NdView<'_, f32, N>> {
    x.slice(..shape.iter().product::<usize>())?.shaped(shape)
}

impl Bench<'_> {
    fn copies(&mut self) -> Result<()> {
        let (queue, x, peer) = (self.queue, &self.x, self.peers.kernel("transpose")?);
        for shape @ [rows, columns] in [[8192, 8192], [8191, 6007]] {
            let (view, blocks) = (first(x, shape)?.t(), rows.div_ceil(64) * columns.div_ceil(64));
            let [eager, compiled] = torch("lambda t: t.T.contiguous()", &shape);
            let native = |out: &mut UsmVec<f32>| run_peer(&peer, queue, blocks, (out, x, rows as i32, columns as i32));
            self.race.run(
                (&format!("Transpose of {shape:?}"), view.len(), 0.0),
                &|out| out.shaped_mut(view.shape())?.copy_from(view),
                &[Peer::Native("C++", &native), eager, compiled],
            )?;
        }
        for (shape, order) in
            [([64, 256, 56, 56], [0, 2, 3, 1]), ([16, 2047, 31, 64], [0, 2, 1, 3]), ([61, 67, 101, 131], [3, 1, 0, 2])]
        {
            let view = first(x, shape)?.permute(order)?;
            self.race.run(
                (&format!("Permutation of {shape:?} by {order:?}"), view.len(), 0.0),
                &|out| out.shaped_mut(view.shape())?.copy_from(view),
                &torch(&format!("lambda t: t.permute({order:?}).contiguous()"), &shape),
            )?;
        }
        Ok(())
    }

    fn arithmetic(&mut self) -> Result<()> {
        let (queue, x, peer) = (self.queue, &self.x, self.peers.kernel("multiply_add")?);
        for shape @ [rows, columns] in [[8192, 8192], [8191, 6007]] {
            let [factors, biases] = [[rows, 1], [1, columns]].map(|own| first(x, own)?.broadcast(shape));
            let (view, factors, biases) = (first(x, shape)?, factors?, biases?);
            let [eager, compiled] =
                torch(&format!("lambda t: torch.addcmul(x[:{columns}], t, x[:{rows}, None])"), &shape);
            let native = |out: &mut UsmVec<f32>| {
                run_peer(&peer, queue, rows * columns.div_ceil(1024), (out, x, x, x, columns as i32))
            };
            self.race.run(
                (&format!("Broadcast `x * column + row` of {shape:?}"), view.len(), 1e-6),
                &|out| kernels::multiply_add::launch(queue, out.shaped_mut(shape)?, view, factors, biases),
                &[Peer::Native("C++", &native), eager, compiled],
            )?;
        }
        for shape in [[8192, 8192], [8191, 6007], [1_000_003, 61], [4_194_304, 16], [61, 1_000_003], [16, 4_194_304]] {
            for axis in 0..2 {
                self.race.run(
                    (&format!("Sums along axis {axis} of {shape:?}"), shape[1 - axis], 1e-5),
                    &|out| first(x, shape)?.sum_along(axis).map(|sums| *out = sums),
                    &torch(&format!("lambda t: t.sum({axis})"), &shape),
                )?;
            }
        }
        for len in [1 << 26, 50_000_003] {
            // The two sides' numbers differ, and the tests check ours.
            let peer = |method| {
                [Peer::Python(
                    "PyTorch",
                    format!("(lambda t: lambda: t.{method}_())(torch.empty({len}, device='cuda'))"),
                )]
            };
            self.race.run::<f32>(
                (&format!("{len} uniform numbers"), len, 0.7),
                &|out| out.fill_uniform(1),
                &peer("uniform"),
            )?;
            self.race.run::<f32>(
                (&format!("{len} normal numbers"), len, 1.5),
                &|out| out.fill_normal(1),
                &peer("normal"),
            )?;
        }
        Ok(())
    }

    fn stencils(&mut self) -> Result<()> {
        let (queue, x) = (self.queue, &self.x);
        for shape @ [planes, rows, columns] in [[1usize, 8192, 8192], [1, 8191, 6007], [256, 512, 512], [301, 401, 503]]
        {
            let (name, own) = if planes == 1 { ("diffuse_2d", &shape[1..]) } else { ("diffuse_3d", &shape[..]) };
            let (peer, blocks) = (self.peers.kernel(name)?, planes * rows.div_ceil(16) * columns.div_ceil(128));
            let native = |out: &mut UsmVec<f32>| {
                run_peer(&peer, queue, blocks, (out, x, planes as i32, rows as i32, columns as i32))
            };
            let ([eager, compiled], flat) = (torch(name, own), [rows, columns]);
            let peers = [Peer::Native("C++", &native), eager, compiled];
            let mut run = |how: &str, ours: benches::race::Side<'_, f32>| {
                self.race.run((&format!("Stencil on {own:?}{how}"), planes * rows * columns, 1e-6), ours, &peers)
            };
            if planes == 1 {
                run("", &|out| field::diffuse::launch(queue, out.shaped_mut(flat)?, first(x, flat)?))?;
                run(", by index", &|out| {
                    kernels::diffuse_by_index::launch(queue, out.shaped_mut(flat)?, first(x, flat)?)
                })?;
            } else {
                run("", &|out| kernels::diffuse_3d::launch(queue, out.shaped_mut(shape)?, first(x, shape)?))?;
            }
        }
        Ok(())
    }

    fn bodies(&mut self) -> Result<()> {
        let (queue, peer) = (self.queue, self.peers.kernel("gravity")?);
        for count in [65_536, 50_001] {
            let bodies = self.x.slice(..4 * count)?.cast::<[f32; 4]>()?;
            let native =
                |out: &mut UsmVec<f32>| run_peer(&peer, queue, count.div_ceil(256), (out, bodies, count as i32));
            let mut run = |how: &str, ours: benches::race::Side<'_, f32>| {
                self.race.run(
                    (&format!("Gravity of {count} bodies{how}"), 3 * count, 1e-5),
                    ours,
                    &[Peer::Native("C++", &native)],
                )
            };
            run("", &|out| kernels::gravity::launch(queue, out.view_mut().cast()?, bodies, bodies.shaped([count])?))?;
            run(", by item", &|out| kernels::gravity_by_item::launch(queue, out.view_mut().cast()?, bodies, bodies))?;
        }
        Ok(())
    }

    /// PyTorch calls cuSPARSE.
    fn sparse(&mut self) -> Result<()> {
        let (queue, x, rows, mut random) = (self.queue, &self.x, 1_000_003usize, fastrand::Rng::with_seed(1));
        let even: fn(f64) -> usize = |_| 27;
        for (kind, len_of) in [("even", even), ("power-law", |draw| ((2.5 / draw.powf(0.9)) as usize).min(500_000))] {
            let (name, mut offsets, mut columns) = (format!("CSR times a vector, {kind} rows"), vec![0u32], Vec::new());
            if !self.race.wants(&name) {
                continue;
            }
            for row in 0..rows {
                let len = len_of(random.f64());
                // A row's columns ascend, within a band around the diagonal that grows with it.
                let gap = (rows / len).min(100);
                let start = row.saturating_sub(len * gap / 2).min(rows - len * gap);
                columns.extend((0..len).map(|entry| (start + entry * gap + random.usize(..gap)) as u32));
                offsets.push(columns.len() as u32);
            }
            let (len, spans) = (columns.len(), columns.len().div_ceil(kernels::SPAN));
            if let Some(torch) = &mut self.race.python {
                torch.send("offsets", "int32", &offsets);
                torch.send("columns", "int32", &columns);
            }
            let (offsets, columns, mut firsts) = (
                UsmVec::from_vec(queue, offsets)?,
                UsmVec::from_vec(queue, columns)?,
                UsmVec::zeroed(queue, spans + 1)?,
            );
            kernels::first_rows::launch(queue, &mut firsts, &offsets)?;

            let ours = |out: &mut UsmVec<f32>| {
                out.fill(0.0)?;
                kernels::sparse_product::launch(
                    queue,
                    x.slice(..len)?,
                    &columns,
                    &firsts,
                    &offsets,
                    x.slice(..rows)?,
                    out,
                )
            };
            let matrix = format!("torch.sparse_csr_tensor(offsets, columns, x[:{len}], ({rows}, {rows}))");
            self.race.run(
                (&name, rows, 1e-5),
                &ours,
                &[Peer::Python("cuSPARSE", format!("(lambda a: lambda: a @ x[:{rows}])({matrix})"))],
            )?;
        }
        Ok(())
    }
}

/// What a contiguous view costs beside a vector, in a launch and in a kernel.
fn plain_views(race: &mut Race, queue: &Queue, x: &UsmVec<f32>) -> Result<()> {
    for shape in [[4, 8, 8], [64, 256, 256]] {
        let len = shape.iter().product();
        let plain = x.slice(..len)?;
        race.run(
            (&format!("A launch on contiguous views of {shape:?}"), len, 0.0),
            &|out| kernels::multiply_add::launch(queue, out.shaped_mut(shape)?, plain.shaped(shape)?, plain, plain),
            &[Peer::Native("vectors", &|out| kernels::multiply_add::launch(queue, out, plain, plain, plain))],
        )?;
    }
    Ok(())
}

fn main() -> Result<()> {
    let queue = &benches::queue();
    let (mut race, is_cuda) = (Race::new(queue, include_str!("peers.py")), queue.device().backend() == BackendId::CUDA);
    let mut x = UsmVec::zeroed(queue, if is_cuda { 1 << 26 } else { 1 << 24 })?;
    x.fill_uniform(1)?;
    plain_views(&mut race, queue, &x)?;
    if !is_cuda {
        return host::run(&mut race, queue, &x);
    }
    if let Some(torch) = &mut race.python {
        torch.send("x", "float32", &x.to_vec()?);
    }
    let mut bench =
        Bench { race, queue, peers: queue.engine().build(Source::new().cuda_c(include_str!("peers.cu")))?, x };
    [Bench::copies, Bench::arithmetic, Bench::stencils, Bench::bodies, Bench::sparse]
        .into_iter()
        .try_for_each(|part| part(&mut bench))
}
