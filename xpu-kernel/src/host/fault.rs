//! Faults on the host.

use std::{
    cell::Cell,
    panic::{self, AssertUnwindSafe},
};

use crate::ir::Site;

thread_local! {
    static IS_IN_LAUNCH: Cell<bool> = const { Cell::new(false) };
}

/// Ends the item, with no word on standard error. It returns only where ordinary Rust called the function, which must
/// then panic. So a launch never evaluates the arguments of a message, as a device does not.
#[cold]
#[track_caller]
pub fn end_item(what: &'static str) {
    if IS_IN_LAUNCH.get() {
        panic::resume_unwind(Box::new(Site::here(what)));
    }
}

/// Ends the item, or panics where ordinary Rust called the function.
#[cold]
#[track_caller]
pub fn fail(what: &'static str) -> ! {
    end_item(what);
    panic!("{what}")
}

#[inline(always)]
#[track_caller]
pub(super) fn require(holds: bool, what: &'static str) {
    if !holds {
        fail(what);
    }
}

/// Runs some items, and gives the fault that stopped them, if one did.
pub(crate) fn catch(items: impl FnOnce()) -> Option<Site> {
    let outer = IS_IN_LAUNCH.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(items));
    IS_IN_LAUNCH.set(outer);
    outcome.err().map(|payload| *payload.downcast().unwrap_or_else(|other| panic::resume_unwind(other)))
}
