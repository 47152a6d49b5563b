//! The test driver catches what it claims to. Each test misuses it in a process of its own, through the real loader.

#[path = "../../../xpu/tests/support/harness.rs"]
mod harness;

use std::{
    ffi::c_void,
    process::Output,
    ptr::{null_mut, slice_from_raw_parts},
};

use harness::{child, is_child, setup, skip};
use level_zero_sys::*;

/// Calls the driver and expects success.
macro_rules! ze {
    ($rig:ident.$function:ident($($argument:expr),*)) => {
        // SAFETY: only the test driver is behind the loader, and it checks handles before it uses them.
        assert_eq!(unsafe { $rig.loader.$function($($argument),*) }, ZE_RESULT_SUCCESS)
    };
}

/// A context with a list that is not in order, 64 bytes of host memory and two events.
struct Rig {
    loader: &'static Loader,
    context: ze_context_handle_t,
    list: ze_command_list_handle_t,
    memory: *mut c_void,
    done: ze_event_handle_t,
    gate: ze_event_handle_t,
}

impl Rig {
    fn new() -> Self {
        let loader = Loader::open().unwrap();
        let mut rig = Self {
            loader,
            context: null_mut(),
            list: null_mut(),
            memory: null_mut(),
            done: null_mut(),
            gate: null_mut(),
        };
        let (mut driver, mut device, mut pool) = (null_mut(), null_mut(), null_mut());
        ze!(rig.zeInit(0));
        ze!(rig.zeDriverGet(&mut 1, &mut driver));
        ze!(rig.zeDeviceGet(driver, &mut 1, &mut device));
        let desc = ze_context_desc_t { stype: ZE_STRUCTURE_TYPE_CONTEXT_DESC, ..Default::default() };
        ze!(rig.zeContextCreateEx(driver, &desc, 1, &mut device, &mut rig.context));
        let desc =
            ze_command_queue_desc_t { stype: ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC, ordinal: 1, ..Default::default() };
        ze!(rig.zeCommandListCreateImmediate(rig.context, device, &desc, &mut rig.list));
        let desc = ze_host_mem_alloc_desc_t { stype: ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC, ..Default::default() };
        ze!(rig.zeMemAllocHost(rig.context, &desc, 64, 64, &mut rig.memory));
        let (stype, flags) = (ZE_STRUCTURE_TYPE_EVENT_POOL_DESC, ZE_EVENT_POOL_FLAG_HOST_VISIBLE);
        let desc = ze_event_pool_desc_t { stype, flags, count: 2, ..Default::default() };
        ze!(rig.zeEventPoolCreate(rig.context, &desc, 0, null_mut(), &mut pool));
        let (stype, signal) = (ZE_STRUCTURE_TYPE_EVENT_DESC, ZE_EVENT_SCOPE_FLAG_HOST);
        let desc = |index| ze_event_desc_t { stype, index, signal, ..Default::default() };
        ze!(rig.zeEventCreate(pool, &desc(0), &mut rig.done));
        ze!(rig.zeEventCreate(pool, &desc(1), &mut rig.gate));
        // Nothing runs before `finish`, however slow this machine is.
        ze!(rig.zeCommandListAppendWaitOnEvents(rig.list, 1, &mut rig.gate));
        rig
    }

    fn fill(&self, byte: u8, size: usize) {
        let pattern = (&raw const byte).cast();
        ze!(self.zeCommandListAppendMemoryFill(self.list, self.memory, pattern, 1, size, null_mut(), 0, null_mut()));
    }

    fn barrier(&self, signal: ze_event_handle_t) {
        ze!(self.zeCommandListAppendBarrier(self.list, signal, 0, null_mut()));
    }

    fn finish(&self) -> Vec<u8> {
        self.barrier(self.done);
        ze!(self.zeEventHostSignal(self.gate));
        ze!(self.zeEventHostSynchronize(self.done, u64::MAX));
        // SAFETY: 64 bytes of host memory, which no command uses now.
        unsafe { &*slice_from_raw_parts(self.memory.cast(), 64) }.to_vec()
    }
}

/// Runs this test again in a child process, where it performs `scenario`. Gives `None` in that child, or when skipped.
fn in_child(scenario: impl FnOnce(Rig)) -> Option<Output> {
    if !setup().starts_with("ze-cpu") {
        skip("it needs `scripts/with-driver ze-cpu`");
        return None;
    }
    if is_child() {
        scenario(Rig::new());
        return None;
    }
    Some(child().env_remove("XPU_ZE_LIVE_CONTEXTS").output().unwrap())
}

fn passes(scenario: impl FnOnce(Rig)) {
    let Some(output) = in_child(scenario) else { return };
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

fn is_caught(message: &str, scenario: impl FnOnce(Rig)) {
    let Some(output) = in_child(scenario) else { return };
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(86) && errors.contains(message), "{}: {errors}", output.status);
}

#[test]
fn commands_run_newest_first_and_fresh_memory_is_rubbish() {
    passes(|rig| {
        rig.fill(1, 32);
        rig.fill(2, 32);
        assert_eq!(rig.finish(), [[1; 32], [0xa5; 32]].concat());
    });
}

#[test]
fn barrier_keeps_commands_in_order() {
    passes(|rig| {
        rig.fill(1, 64);
        rig.barrier(null_mut());
        rig.fill(2, 64);
        assert_eq!(rig.finish(), [2; 64]);
    });
}

#[test]
fn freeing_memory_in_use_is_caught() {
    is_caught("memory is freed while", |rig| {
        rig.fill(1, 64);
        ze!(rig.zeMemFree(rig.context, rig.memory));
    });
}

#[test]
fn using_freed_memory_is_caught() {
    is_caught("no live allocation", |rig| {
        ze!(rig.zeMemFree(rig.context, rig.memory));
        rig.fill(1, 64);
    });
}

#[test]
fn fill_past_the_end_is_caught() {
    is_caught("past the end", |rig| rig.fill(1, 65));
}

#[test]
fn resetting_an_awaited_event_is_caught() {
    is_caught("an event is reset while", |rig| ze!(rig.zeEventHostReset(rig.gate)));
}

#[test]
fn using_a_destroyed_event_is_caught() {
    is_caught("not a live event", |rig| {
        ze!(rig.zeEventDestroy(rig.done));
        rig.barrier(rig.done);
    });
}

#[test]
fn destroying_a_busy_list_is_caught() {
    is_caught("commands unfinished", |rig| ze!(rig.zeCommandListDestroy(rig.list)));
}

#[test]
fn leak_within_a_context_is_caught() {
    is_caught("leak: a destroyed context", |rig| ze!(rig.zeContextDestroy(rig.context)));
}

#[test]
fn second_context_alive_at_exit_is_caught() {
    is_caught("leak: 2 contexts", |_| _ = Rig::new());
}

#[test]
fn a_shut_gate_at_exit_is_caught_as_a_current_driver_would_hang() {
    if setup() != "ze-cpu-1.3" {
        is_caught("waits for the host at exit", drop);
    }
}
