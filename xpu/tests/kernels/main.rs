//! Kernels that are written in Rust, on every device, compared with plain Rust.
//!
//! The binary needs nothing beside it, so it can be copied to another machine and run there.

#![forbid(unsafe_code)]

#[path = "../support/mod.rs"]
mod support;

mod conditions;
mod differential;
mod faults;
mod groups;
mod host;
mod items;
#[rustfmt::skip]
mod nests;
mod oddities;
mod parameters;
mod soundness;
mod spoiled;
mod subset;
mod sums;

use support::*;
use xpu::{__private::Style, prelude::*};

/// Runs on a fresh engine for each form of kernel that each device can run, the GPUs' forms on CPUs too.
fn each_style(test: impl Fn(&Queue) -> xpu::Result<()>) {
    each_device(|device| {
        let styles = Style::available(device);
        // PoCL's CPU compiler is slow on barriers after branches, and gets some wrong. Its own form has none.
        let is_pocl = ["pthread-", "cpu-"].iter().any(|start| device.info().name().starts_with(start));
        for &style in if is_host(device) || is_pocl || is_repeat() { &styles[..1] } else { &styles } {
            println!("style {style:?}");
            let engine = device.open().unwrap();
            style.force(&engine).unwrap();
            test(&engine.create_queue().unwrap()).unwrap();
        }
    });
}

/// Whether another set-up has this one's compiler, so that the tests that build many kernels need not run here.
fn is_repeat() -> bool {
    setup() == "ze-cpu-1.3"
}

/// Enough items for a GPU's form to move them as vectors, and a few more than fill its tiles.
fn many(queue: &Queue) -> usize {
    queue.device().info().compute_units().unwrap_or(1) as usize * 4096 + 4099
}

fn vector<T: xpu::Pod + Send>(queue: &Queue, elements: impl IntoIterator<Item = T>) -> UsmVec<T> {
    UsmVec::from_vec(queue, elements.into_iter().collect()).unwrap()
}
