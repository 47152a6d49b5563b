//! Faults on the host.

use std::{
    cell::Cell,
    fmt,
    panic::{self, AssertUnwindSafe},
};

use crate::ir::Site;

thread_local! {
    static IS_IN_LAUNCH: Cell<bool> = const { Cell::new(false) };
}

/// Ends the item, with no word on standard error. Where ordinary Rust called the function, it panics with `message`.
#[cold]
#[track_caller]
pub fn fail(what: &'static str, message: fmt::Arguments<'_>) -> ! {
    if IS_IN_LAUNCH.get() {
        panic::resume_unwind(Box::new(Site::here(what)));
    }
    panic!("{message}")
}

#[inline(always)]
#[track_caller]
pub(super) fn require(holds: bool, what: &'static str) {
    #[cold]
    #[track_caller]
    fn refuse(what: &'static str) -> ! {
        fail(what, format_args!("{what}"))
    }
    if !holds {
        refuse(what);
    }
}

/// Runs some items, and gives the fault that stopped them, if one did.
pub(crate) fn catch(items: impl FnOnce()) -> Option<Site> {
    let outer = IS_IN_LAUNCH.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(items));
    IS_IN_LAUNCH.set(outer);
    outcome.err().map(|payload| *payload.downcast().unwrap_or_else(|other| panic::resume_unwind(other)))
}
