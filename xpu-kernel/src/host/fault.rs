//! Faults on the host. One is a value that each function returns to its caller, so nothing has to unwind.

use std::cell::Cell;

use crate::ir::Site;

/// What has ended an item.
#[derive(Clone, Copy, Debug)]
pub struct Fault(pub(crate) Site);

/// What a host form gives.
pub type Outcome<T> = Result<T, Fault>;

thread_local! {
    static IS_IN_LAUNCH: Cell<bool> = const { Cell::new(false) };
}

/// Ends the item.
#[inline(always)]
#[track_caller]
pub fn fail<T>(what: &'static str) -> Outcome<T> {
    Err(Fault(Site::here(what)))
}

#[inline(always)]
#[track_caller]
pub(super) fn require(holds: bool, what: &'static str) -> Outcome<()> {
    if holds { Ok(()) } else { fail(what) }
}

/// Ends the item. It succeeds only where ordinary Rust called the function, which must then panic with its own message.
/// So a launch never evaluates the arguments of a message, as a device does not.
#[cold]
#[track_caller]
pub fn end_item(what: &'static str) -> Outcome<()> {
    require(!IS_IN_LAUNCH.get(), what)
}

/// The result of a host form that ordinary Rust has called, where a fault is a panic.
#[inline(always)]
#[track_caller]
pub fn or_panic<T>(outcome: Outcome<T>) -> T {
    match outcome {
        Ok(value) => value,
        Err(Fault(Site { location, what })) => panic!("{what}, at {location}"),
    }
}

/// Runs some items of a launch.
pub(crate) fn in_launch(items: impl FnOnce()) {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            IS_IN_LAUNCH.set(self.0);
        }
    }
    let _outer = Restore(IS_IN_LAUNCH.replace(true));
    items();
}
