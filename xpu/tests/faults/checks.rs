//! Drivers that compile a kernel wrongly, and the known-answer checks that find them out.

use std::path::Path;

use xpu::{DeviceKind, Result, prelude::*};

use crate::{driver::*, support::*};

/// What the current test prints behind a loader that calls its device a GPU, and makes this change to each source.
fn with_mistake(mistake: &str, cache: &Path) -> String {
    let variables = [("XPU_CL_MODEL", "intel"), ("XPU_CL_MISCOMPILES", mistake), ("XPU_MEMORY_LIMIT", "")];
    run_child(failable_child().envs(variables).env("XPU_CACHE_DIR", cache))
}

#[test]
fn a_driver_that_gives_wrong_results_is_not_the_default_and_that_is_remembered() {
    if is_child() {
        return println!("{} {:?}", xpu::default_device().unwrap().id(), xpu::passed_over());
    } else if !["pocl", "intel-cpu"].contains(&&*setup()) {
        return skip("it needs `scripts/with-driver` with pocl or intel-cpu");
    }
    let [sound, unsound] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    assert!(with_mistake("", sound.path()).contains("opencl:gpu:0 []"));
    // The second process has a sound compiler, and must not ask it.
    for mistake in [" >> => << ", ""] {
        let said = with_mistake(mistake, unsound.path());
        assert!(said.contains("host:cpu:0 [(opencl:gpu:0") && said.contains("wrong results"), "{said}");
    }
}

#[test]
fn sub_groups_that_give_wrong_results_are_not_used() -> Result<()> {
    if is_child() {
        let queue = xpu::factory(DeviceKind::Gpu).create(0)?.create_queue()?;
        let mut ones = UsmVec::filled(&queue, 5000, 1u32)?;
        ones.exclusive_scan()?;
        assert!(ones.to_vec()?.into_iter().eq(0..5000));
        println!("passes: {}", queue.engine().passes_check("kernels with sub-groups", || unreachable!())?);
    } else if setup() != "intel-cpu" {
        skip("it needs `scripts/with-driver intel-cpu`");
    } else {
        for (mistake, verdict) in [("", "passes: true"), ("% get_max_sub_group_size()=>% 8", "passes: false")] {
            assert!(with_mistake(mistake, tempfile::tempdir().unwrap().path()).contains(verdict));
        }
    }
    Ok(())
}
