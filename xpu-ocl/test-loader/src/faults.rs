//! Which call fails, and the two functions through which a test controls that. The Level Zero test driver has the same.

use std::sync::Mutex;

use crate::objects;

const CL_DEVICE_NOT_AVAILABLE: i32 = -2;
pub(crate) const CL_OUT_OF_HOST_MEMORY: i32 = -6;

struct Plan {
    calls: u64,
    failing: u64,
    loses_device: bool,
    failed: Option<&'static str>,
}

static PLAN: Mutex<Plan> = Mutex::new(Plan { calls: 0, failing: 0, loses_device: false, failed: None });

/// Counts a call, and gives the status that it must fail with, if any.
pub(crate) fn count_call(name: &'static str) -> Option<i32> {
    let mut plan = PLAN.lock().unwrap();
    plan.calls += 1;
    if plan.calls != plan.failing {
        return (plan.loses_device && plan.failed.is_some()).then_some(CL_DEVICE_NOT_AVAILABLE);
    }
    plan.failed = Some(name);
    if !plan.loses_device {
        return Some(CL_OUT_OF_HOST_MEMORY);
    }
    objects::end_all_work();
    Some(CL_DEVICE_NOT_AVAILABLE)
}

/// Counts calls anew from 1, and fails that of this `number`, and all later ones if it `loses_device`. 0 fails none.
#[unsafe(no_mangle)]
extern "C" fn test_fail_call(number: u64, loses_device: bool) {
    *PLAN.lock().unwrap() = Plan { calls: 0, failing: number, loses_device, failed: None };
}

/// Writes lines of `name value`, and gives their length.
#[unsafe(no_mangle)]
extern "C" fn test_report(out: &mut [u8; 1024]) -> usize {
    let plan = PLAN.lock().unwrap();
    let text = format!("calls {}\nfailed {}\n{}", plan.calls, plan.failed.unwrap_or("none"), objects::census());
    out[..text.len()].copy_from_slice(text.as_bytes());
    text.len()
}
