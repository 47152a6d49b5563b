//! The `gbdt` example's trainer against one that tries every split on every row.

#![allow(dead_code, reason = "the example's `main` uses the rest")]

#[path = "../../examples/gbdt/data.rs"]
mod data;
#[path = "../../examples/gbdt/job.rs"]
mod job;
#[path = "../../examples/gbdt/kernels.rs"]
mod kernels;
#[path = "../../examples/gbdt/model.rs"]
mod model;
#[path = "../../examples/gbdt/trainer.rs"]
mod trainer;

use data::{Data, FEATURES};
use job::Alone;
use model::{BINS, Split, Tree, leaf_value, score};
use trainer::Trainer;
use xpu::{
    MemoryKind,
    alloc::{Allocator, Pool},
};

use crate::support::*;

fn train_in_rust(data: &Data, trees: usize, depth: u32) -> Vec<Tree> {
    let rows = data.labels.len();
    let column = |feature: u32| &data.features[feature as usize * rows..][..rows];
    let mut sorted = data.features.clone();
    sorted.chunks_mut(rows).for_each(|column| column.sort_by(f32::total_cmp));
    let goes_left = |Split { feature, bin }: Split, row: usize| match bin as usize + 1 {
        BINS => true,
        next => column(feature)[row] < sorted[feature as usize * rows + next * rows / BINS],
    };
    let mut errors: Vec<i64> = data.labels.iter().map(|&label| -i64::from(label)).collect();
    let grow = |_| {
        let sum = |node: &[usize]| node.iter().map(|&row| errors[row]).sum::<i64>();
        let (mut nodes, mut levels) = (vec![(0..rows).collect::<Vec<_>>()], Vec::new());
        for _ in 0..depth {
            let sides = |split, node: &[usize]| node.iter().partition::<Vec<usize>, _>(|&&row| goes_left(split, row));
            let best = |node: &Vec<usize>| {
                let all =
                    (0..FEATURES as u32).flat_map(|feature| (0..BINS as u32).map(move |bin| Split { feature, bin }));
                let rating = |side: Vec<usize>| score(sum(&side), side.len() as i64);
                all.min_by_key(|&split| -<[_; 2]>::from(sides(split, node)).map(rating).iter().sum::<i64>()).unwrap()
            };
            let splits: Vec<Split> = nodes.iter().map(best).collect();
            let (left, right): (Vec<_>, Vec<_>) = splits.iter().zip(&nodes).map(|(&s, node)| sides(s, node)).unzip();
            nodes = [left, right].concat();
            levels.push(splits);
        }
        let leaves: Vec<i32> = nodes.iter().map(|node| leaf_value(sum(node), node.len() as i64)).collect();
        for (node, &leaf) in nodes.iter().zip(&leaves) {
            node.iter().for_each(|&row| errors[row] += i64::from(leaf));
        }
        Tree { levels, leaves }
    };
    (0..trees).map(grow).collect()
}

#[test]
fn trees_are_those_of_a_plain_trainer() {
    each_default_queue(|queue| {
        // One row leaves most nodes empty, and the other size has several chunks in a node.
        for (rows, trees, depth) in [(1, 1, 2), if is_oclgrind(queue.device()) { (301, 2, 2) } else { (2503, 2, 3) }] {
            let data = Data::generate(rows, 0..rows, 7);
            let mut trainer = Trainer::new(queue, &data, &Alone)?;
            for expected in train_in_rust(&data, trees, depth) {
                assert_eq!(trainer.grow(depth)?, expected, "{rows} rows");
            }
        }
        Ok(())
    });
}

#[test]
fn the_loss_falls_and_the_pool_stops_growing() {
    each_default_queue(|queue| {
        if is_oclgrind(queue.device()) {
            skip("oclgrind is too slow for many trees");
            return Ok(());
        }
        let pool = Pool::of(queue.engine(), MemoryKind::Device)?;
        let mut trainer = Trainer::new(queue, &Data::generate(20_000, 0..20_000, 1), &Alone)?;
        let (mut losses, mut allocations) = (vec![trainer.loss()?], Vec::new());
        for _ in 0..10 {
            trainer.grow(4)?;
            losses.push(trainer.loss()?);
            allocations.push(pool.statistics().driver_allocations());
        }
        assert!(losses.is_sorted_by(|earlier, later| later < earlier) && losses[10] < losses[0] / 4.0, "{losses:?}");
        assert_eq!(allocations[1], allocations[9]);
        Ok(())
    });
}
