//! The algorithms at one size and many shapes: on a card beside CUB and PyTorch, and elsewhere beside rayon.

mod cub;

use std::cell::Cell;

use benches::race::{Peer, Race, Side};
use cub::{Call, Cub, Work};
use rayon::prelude::*;
use xpu::{Numeric, Result, op, prelude::*};

const LEN: usize = 1 << 24;

struct Bench<'a> {
    race: Race,
    queue: &'a Queue,
    cub: Option<Cub>,
    /// Uniform numbers, which PyTorch has too.
    x: &'a UsmVec<f32>,
    plain: &'a [f32],
}

/// The positions of the `k` greatest, in order.
fn greatest(row: &[f32], k: usize) -> Vec<usize> {
    let (mut positions, order) = (Vec::from_iter(0..row.len()), |a: &usize, b: &usize| row[*b].total_cmp(&row[*a]));
    positions.select_nth_unstable_by(k - 1, order);
    positions.truncate(k);
    positions.sort_unstable_by(order);
    positions
}

/// Several totals at once make vectors, and long slices are shared among threads.
fn sum(terms: &[f32]) -> f32 {
    if terms.len() > 1 << 14 {
        return terms.par_chunks(1 << 14).map(sum).sum();
    }
    let (rows, rest) = terms.as_chunks::<16>();
    let totals = rows.iter().fold([0.0; 16], |totals, row| std::array::from_fn(|i| totals[i] + row[i]));
    totals.iter().take(16 * rows.len()).chain(rest).sum()
}

impl Bench<'_> {
    fn run<T: Numeric>(
        &mut self,
        (name, len): (&str, usize),
        ours: &dyn Fn() -> Result<UsmVec<T>>,
        (torch, call): (&str, Option<Call<'_>>),
        rayon: &dyn Fn() -> Vec<T>,
    ) -> Result<()> {
        // Only rayon's first result is uploaded, to be compared.
        let is_first = &Cell::new(true);
        let on_host: Side<'_, T> = &|out| match (std::hint::black_box(rayon()), is_first.replace(false)) {
            (result, true) => out.copy_from_slice(&result),
            _ => Ok(()),
        };
        let with_cub = self.cub.zip(call).map(|(cub, call)| {
            // SAFETY: `out` has the length and the type of xpu's result.
            move |out: &mut UsmVec<T>| unsafe { cub.run(call, out, is_first.replace(false)) }
        });
        let mut peers = match self.queue.device().info().is_discrete_gpu() {
            true => vec![Peer::Python("PyTorch", format!("lambda: {torch}"))],
            false => vec![Peer::Native("rayon", on_host)],
        };
        peers.extend(with_cub.as_ref().map(|side| Peer::Native("CUB", side)));
        self.race.run((name, len, 1e-3), &|out| ours().map(|result| *out = result), &peers).map(drop)
    }

    fn rows(&mut self) -> Result<()> {
        let (x, plain, add) = (self.x, self.plain, op!(|a: f32, b: f32| a + b));
        for width in [1 << 23, 128_256, 4096, 61, 2] {
            let shape @ [rows, _] = [LEN / width, width];
            let (x, plain, t) = (x.slice(..rows * width)?, &plain[..rows * width], format!("shaped(*{shape:?})"));
            let cub = |work| Some(Call { work, input: x, offsets: None, count: rows });
            let each_row = || plain.par_chunks(width);
            self.run(
                (&format!("Sums of rows, {shape:?}"), rows),
                &|| x.items().rows(width).sum(),
                (&format!("{t}.sum(1)"), cub(Work::SumsOfRows)),
                &|| each_row().map(sum).collect(),
            )?;
            self.run(
                (&format!("Scans of rows, {shape:?}"), x.len()),
                &|| x.items().rows(width).inclusive_scan(0.0, add),
                (&format!("{t}.cumsum(1)"), cub(Work::ScansOfRows)),
                &|| {
                    let mut sums = vec![0.0; plain.len()];
                    sums.par_chunks_mut(width).zip(each_row()).for_each(|(sums, row)| {
                        sums.iter_mut().zip(row).fold(0.0, |before, (sum, &term)| {
                            *sum = (before + f64::from(term)) as f32;
                            before + f64::from(term)
                        });
                    });
                    sums
                },
            )?;
            let first_greatest = |row: &[f32]| (0..width).fold(0, |best, i| if row[i] > row[best] { i } else { best });
            self.run(
                (&format!("`arg_max` of rows, {shape:?}"), rows),
                &|| x.shaped(shape)?.arg_max_along(1),
                (&format!("{t}.argmax(1)"), cub(Work::ArgMaxOfRows)),
                &|| each_row().map(first_greatest).collect(),
            )?;
            let k = width.min(40);
            self.run(
                (&format!("Top {k} of rows, {shape:?}"), rows * k),
                &|| Ok(x.shaped(shape)?.top_k_along(1, k)?.1),
                (&format!("{t}.topk({k}).values"), None),
                &|| each_row().flat_map_iter(|row| greatest(row, k).into_iter().map(|i| row[i])).collect(),
            )?;
            self.run(
                (&format!("Sorts of rows, {shape:?}"), x.len()),
                &|| Ok(x.shaped(shape)?.sort_along(1)?.1),
                (&format!("{t}.sort(stable=True).values"), cub(Work::SortsOfRows)),
                &|| {
                    let mut pairs: Vec<_> =
                        plain.par_iter().enumerate().map(|(i, &x)| (x, (i % width) as u32)).collect();
                    pairs.par_chunks_mut(width).for_each(|row| row.par_sort_by(|a, b| a.0.total_cmp(&b.0)));
                    pairs.par_iter().map(|pair| pair.0).collect()
                },
            )?;
        }
        Ok(())
    }

    fn segments(&mut self) -> Result<()> {
        let (x, plain, mut random) = (self.x, self.plain, fastrand::Rng::with_seed(1));
        type Law = fn(f64) -> usize;
        let laws: [(&str, Law); 4] = [
            ("of 27", |_| 27),
            ("of 4,099", |_| 4099),
            ("by a power law", |draw| (2.5 / draw.powf(0.9)) as usize),
            ("of 3, and a few of 4 million", |draw| if draw < 1e-5 { 4_000_000 } else { 3 }),
        ];
        for (kind, len_of) in laws {
            let next = |&end: &usize| (end < LEN).then(|| end.saturating_add(len_of(random.f64())).min(LEN));
            let ends = Vec::from_iter(std::iter::successors(Some(0), next));
            if let Some(torch) = &mut self.race.python {
                torch.send("offsets", "int64", &ends);
            }
            let offsets = UsmVec::from_slice(self.queue, &ends)?;
            let cub =
                Call { work: Work::SumsOfSegments, input: x.view(), offsets: Some(&offsets), count: ends.len() - 1 };
            self.run(
                (&format!("Sums of segments {kind}"), ends.len() - 1),
                &|| x.items().segments(&offsets).sum(),
                ("torch.segment_reduce(x, 'sum', offsets=offsets, unsafe=True)", Some(cub)),
                &|| ends.par_windows(2).map(|ends| sum(&plain[ends[0]..ends[1]])).collect(),
            )?;
        }
        Ok(())
    }

    fn histograms(&mut self) -> Result<()> {
        for (bins, kind) in [16, 4096, 1 << 16, 1 << 20].into_iter().flat_map(|bins| [(bins, "even"), (bins, "equal")])
        {
            let numbers =
                Vec::from_iter(self.plain.iter().map(|x| if kind == "even" { (x * bins as f32) as u32 } else { 0 }));
            if let Some(torch) = &mut self.race.python {
                torch.send("numbers", "int32", &numbers);
            }
            let on_device = UsmVec::from_slice(self.queue, &numbers)?;
            // CUB gives each of its blocks all bins, which for a million of them takes several GiB.
            let cub = Call { work: Work::Histogram, input: on_device.view().cast()?, offsets: None, count: bins };
            let count = |part: &[u32]| {
                let mut counts = vec![0; bins];
                part.iter().for_each(|&number| counts[number as usize] += 1);
                counts
            };
            let add = |a: Vec<usize>, b: Vec<usize>| a.iter().zip(b).map(|(a, b)| a + b).collect();
            self.run(
                (&format!("Histogram of {bins} bins, {kind}"), bins),
                &|| on_device.items().histogram(bins),
                (&format!("numbers.histc({bins}, 0, {bins})"), (bins <= 1 << 16).then_some(cub)),
                &|| numbers.par_chunks(LEN.div_ceil(rayon::current_num_threads())).map(count).reduce_with(add).unwrap(),
            )?;
        }
        Ok(())
    }

    fn tops(&mut self) -> Result<()> {
        let (x, plain) = (self.x, self.plain);
        for k in [1, 40, 1000, 1 << 16] {
            let of_parts = |part| greatest(part, k).into_iter().map(|i| part[i]);
            self.run(
                (&format!("Top {k} of all"), k),
                &|| Ok(x.top_k(k)?.1),
                (&format!("x.topk({k}).values"), None),
                &|| {
                    let best: Vec<_> = plain.par_chunks(1 << 20).flat_map_iter(of_parts).collect();
                    greatest(&best, k).into_iter().map(|i| best[i]).collect()
                },
            )?;
        }
        Ok(())
    }
}

fn main() -> Result<()> {
    let queue = &benches::queue();
    let (mut race, mut x) = (Race::new(queue, include_str!("../shapes/peers.py")), UsmVec::zeroed(queue, LEN)?);
    x.fill_uniform(1)?;
    let plain = &x.to_vec()?;
    if let Some(torch) = &mut race.python {
        torch.send("x", "float32", plain);
    }
    let cub = (queue.device().backend() == xpu::BackendId::CUDA && !std::env::args().any(|word| word == "--no-cub"))
        .then(Cub::load);
    let mut bench = Bench { race, queue, cub, x: &x, plain };
    [Bench::rows, Bench::segments, Bench::histograms, Bench::tops].into_iter().try_for_each(|part| part(&mut bench))
}
