//! Products, attention and norms on every device, beside plain loops in `f64`.

#![forbid(unsafe_code)]

#[path = "../support/mod.rs"]
mod support;

mod attention;
mod early_start;
mod intel;
mod norms;
mod products;
mod refusals;
mod tensor;
mod tile_products;

use support::*;
use xpu::{
    __private::{Style, pose_as},
    ComputeCapability, Hardware, Result,
    prelude::*,
};

/// Runs on each device, and where Hopper's instructions can run, also with those of the cards before it.
fn each_form(test: impl Fn(&Queue) -> Result<()>) {
    let [hopper, older @ ..] = [9, 8, 7].map(|major| ComputeCapability::new(major, 0));
    if interpreted_style() != Some(Style::SubGroups(32)) {
        each_default_queue(&test);
    }
    each_device(|device| {
        for card in older.into_iter().chain(interpreted_style().map(|_| hopper)) {
            let engine = open(device);
            if (is_host(device) || Hardware::of(&engine).has_tensor_cores()) && pose_as(&engine, card).is_ok() {
                println!("as {card:?}");
                test(&engine.create_queue().unwrap()).unwrap();
            }
        }
    });
}

/// The same, but not where a CPU imitates a GPU's lanes, which takes minutes. The interpreter has those forms.
fn each_quick_form(test: impl Fn(&Queue) -> Result<()>) {
    let is_imitated = devices().iter().any(is_oclgrind) || setup().starts_with("ze-");
    if is_imitated { skip("this driver is too slow") } else { each_form(test) }
}

/// How many times larger than the least a test's shapes may be.
fn scale(queue: &Queue) -> usize {
    if queue.device().info().is_discrete_gpu() && !is_slow(queue.device()) { 2 } else { 1 }
}
