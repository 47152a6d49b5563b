//! A piece of work, timed in turns with its peers, whose results must agree with xpu's.

use std::time::Instant;

use xpu::{Numeric, Queue, Result, UsmVec};

use crate::{
    python::{Library, Python},
    turns,
};

/// One way to compute a result into a vector.
pub type Side<'a, T> = &'a dyn Fn(&mut UsmVec<T>) -> Result<()>;

/// Another's way.
pub enum Peer<'a, T> {
    /// One on xpu's queue, such as a kernel in CUDA C++.
    Native(&'a str, Side<'a, T>),
    /// A Python function that gives a tensor.
    Python(&'a str, String),
}

impl<T> std::fmt::Debug for Peer<'_, T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (Self::Native(name, _) | Self::Python(name, _)) = self;
        f.write_str(name)
    }
}

/// Prints a row of a table for each piece of work.
#[derive(Debug)]
pub struct Race {
    queue: Queue,
    /// Without it, its peers are left out.
    pub python: Option<Python>,
    /// Only work whose name has one of these words is run, if there are any.
    words: Vec<String>,
    compiles: bool,
    /// Whether calls are timed in [batches](Queue::batch), as those of PyTorch are in graphs.
    pub batches: bool,
}

impl Race {
    /// Takes words that select work from the command line. `--no-torch` and `--no-compile` leave out peers that are slow to start.
    pub fn new(queue: &Queue, definitions: &str) -> Self {
        let (options, words): (Vec<_>, _) = std::env::args().skip(1).partition(|word| word.starts_with("--"));
        let allows = |what: &str| !options.iter().any(|option| option == what);
        let python = (queue.device().info().is_discrete_gpu() && allows("--no-torch"))
            .then(|| Python::start(Library::PyTorch, definitions));
        println!("\n| Work | xpu | Peers | Speed beside the best |\n|---|---|---|---|");
        Self { queue: queue.clone(), python, words, compiles: allows("--no-compile"), batches: false }
    }

    /// Whether work of this name is to be run.
    pub fn wants(&self, name: &str) -> bool {
        self.words.is_empty() || self.words.iter().any(|word| name.contains(word))
    }

    /// The result has `len` elements, of which a sample must agree on average to this relative error. Gives the speed.
    pub fn run<T: Numeric>(
        &mut self,
        (name, len, tolerance): (&str, usize, f64),
        ours: Side<'_, T>,
        peers: &[Peer<'_, T>],
    ) -> Result<Option<f64>> {
        if !self.wants(name) {
            return Ok(None);
        }
        let (queue, step) = (&self.queue, (len / 50_000) | 1);
        let mut out = UsmVec::zeroed(queue, len)?;
        let sample = |side: Side<'_, T>| {
            let mut out = UsmVec::zeroed(queue, len)?;
            side(&mut out)?;
            Result::<_>::Ok(Vec::from_iter(
                out.shaped([len])?.step([step as isize])?.to_vec()?.into_iter().map(T::to_f64),
            ))
        };
        let is_run = |peer: &&Peer<'_, T>| match peer {
            Peer::Native(..) => true,
            Peer::Python(_, code) => self.python.is_some() && (self.compiles || !code.contains("compiled(")),
        };
        let (own, peers) = (sample(ours)?, Vec::from_iter(peers.iter().filter(is_run)));
        for (number, peer) in peers.iter().enumerate() {
            let theirs = match peer {
                Peer::Native(_, side) => sample(side)?,
                Peer::Python(_, code) => {
                    self.python.as_mut().unwrap().prepare(number, code, step).into_iter().map(f64::from).collect()
                }
            };
            let (gap, size) =
                own.iter().zip(&theirs).fold((0.0, 0.0), |(gap, size), (a, b)| (gap + (a - b).abs(), size + b.abs()));
            assert!(
                own.len() == theirs.len() && gap <= tolerance * size && size > 0.0,
                "{name}: {gap} of {size} from {peer:?}"
            );
        }
        let mut turn = |side: Side<'_, T>, calls: u32| {
            let mut all = || (0..calls).try_for_each(|_| side(&mut out));
            let mut run = || if self.batches { queue.batch(&mut all) } else { all() }.and_then(|()| queue.finish());
            run()?;
            let begun = Instant::now();
            run()?;
            Result::<_>::Ok(begun.elapsed().as_secs_f64() / f64::from(calls))
        };
        // Each side's turn takes about 4 ms, or one call.
        let mut calls_of = |side: Side<'_, T>| turn(side, 1).map(|seconds| (4e-3 / seconds).ceil() as u32);
        let their_calls =
            peers.iter().map(|peer| if let Peer::Native(_, side) = peer { calls_of(side) } else { Ok(0) });
        let (their_calls, calls) = (their_calls.collect::<Result<Vec<_>>>()?, calls_of(ours)?);
        let mut times = vec![Vec::new(); peers.len().max(1)];
        for _ in 0..if self.python.is_some() || queue.device().info().is_discrete_gpu() { 7 } else { 21 } {
            let own = turn(ours, calls)?;
            for (number, times) in times.iter_mut().enumerate() {
                times.push(match peers.get(number) {
                    Some(Peer::Native(_, side)) => [own, turn(side, their_calls[number])?],
                    Some(Peer::Python(..)) => [own, self.python.as_mut().unwrap().time(number)],
                    None => [own, f64::NAN],
                });
            }
        }
        let medians = Vec::from_iter(times.iter().map(|times| turns::medians(times)));
        let shown = Vec::from_iter(
            peers.iter().zip(&medians).map(|(peer, [_, time, _])| format!("{peer:?} {}", turns::shown(*time))),
        );
        let speed = medians.iter().map(|[.., speed]| *speed).fold(f64::NAN, f64::min);
        println!("| {name} | {} | {} | {speed:.2}× |", turns::shown(medians[0][0]), shown.join("; "));
        Ok(Some(speed))
    }
}
