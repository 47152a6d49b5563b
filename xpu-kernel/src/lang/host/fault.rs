//! Faults on the host. One is a value that each function returns to its caller, so nothing has to unwind.
//!
//! That value is empty, so that a result costs nothing. What the first fault of a run of items has to say waits in the thread.

use std::{
    cell::{Cell, RefCell},
    panic::Location,
};

use crate::{
    ir::Site,
    lang::value::{self, Local},
};

/// Says that the item has ended.
#[derive(Clone, Copy, Debug)]
pub struct Fault(());

/// What a host form gives.
pub type Outcome<T> = Result<T, Fault>;

/// A fault, as a device would report it.
pub(crate) struct Report {
    pub(crate) site: Site,
    pub(crate) item: Option<usize>,
    pub(crate) words: Vec<u32>,
}

thread_local! {
    /// `None` outside a launch.
    static FIRST: RefCell<Option<Option<Report>>> = const { RefCell::new(None) };
    /// Whether an item has ended with a fault since [`has_faulted`] cleared this.
    static IS_BLAMED: Cell<bool> = const { Cell::new(false) };
}

/// Ends the item. Where ordinary Rust has called the function, it panics instead.
#[track_caller]
fn fault(describe: impl FnOnce() -> (Site, Vec<u32>)) -> Fault {
    match FIRST.with_borrow(|launch| launch.as_ref().map(Option::is_some)) {
        Some(true) => {}
        Some(false) => {
            let (mut site, words) = describe();
            site.values = site.values.filter(|_| words.len() <= Site::MAX_WORDS);
            FIRST.set(Some(Some(Report { site, item: None, words })));
        }
        None => {
            let (site, words) = describe();
            panic!("{}", site.values.map_or(site.text.to_owned(), |(_, format)| format(&words)));
        }
    }
    Fault(())
}

#[cold]
#[inline(never)]
#[track_caller]
fn fault_of(text: &'static str) -> Fault {
    let origin = Location::caller();
    fault(|| (Site { origin, text, values: None }, Vec::new()))
}

#[inline(always)]
#[track_caller]
pub fn fail<T>(text: &'static str) -> Outcome<T> {
    Err(fault_of(text))
}

#[inline(always)]
#[track_caller]
pub(crate) fn require(holds: bool, text: &'static str) -> Outcome<()> {
    if holds { Ok(()) } else { fail(text) }
}

/// The values are copied first, so that a variable which a message shows need not be kept in memory.
#[inline(always)]
#[track_caller]
pub fn fault_with<V: Local>(values: V, text: &'static str, format: fn(V::Plain) -> String) -> Fault {
    #[cold]
    #[inline(never)]
    #[track_caller]
    fn formatted<T: crate::Value>(values: T, text: &'static str, format: fn(T) -> String) -> Fault {
        let origin = Location::caller();
        fault(|| {
            (
                Site { origin, text, values: Some((std::any::type_name::<T>(), value::formatter(format))) },
                value::to_words(&values),
            )
        })
    }
    formatted(values.plain(), text, format)
}

#[cold]
#[inline(never)]
#[track_caller]
pub(crate) fn bad_index(index: usize, len: usize) -> Fault {
    let origin = Location::caller();
    fault(|| (Site::index(origin), value::to_words(&[index as u64, len as u64])))
}

#[cold]
#[inline(never)]
#[track_caller]
pub(crate) fn bad_range(start: usize, end: usize, len: usize) -> Fault {
    let origin = Location::caller();
    fault(|| (Site::range(origin), value::to_words(&[start as u64, end as u64, len as u64])))
}

/// The result of a host form that ordinary Rust has called, which has panicked by now if it had a fault.
#[inline(always)]
#[track_caller]
pub fn or_panic<T>(outcome: Outcome<T>) -> T {
    match outcome {
        Ok(value) => value,
        Err(_) => panic!("a function that a kernel's host form has called as ordinary Rust has faulted"),
    }
}

/// Says which item has just ended with a fault.
#[cold]
#[inline(never)]
pub(super) fn blame(item: usize) {
    IS_BLAMED.set(true);
    FIRST.with_borrow_mut(|launch| launch.iter_mut().flatten().for_each(|report| _ = report.item.get_or_insert(item)));
}

/// Runs some items within a launch, and gives whether any has ended with a fault.
#[inline]
pub(crate) fn has_faulted(items: impl FnOnce()) -> bool {
    IS_BLAMED.set(false);
    items();
    IS_BLAMED.get()
}

/// Runs some items of a launch, and gives their first fault.
pub(crate) fn in_launch(items: impl FnOnce()) -> Option<Report> {
    struct Restore(Option<Option<Report>>);
    impl Drop for Restore {
        fn drop(&mut self) {
            FIRST.set(self.0.take());
        }
    }
    let _outer = Restore(FIRST.replace(Some(None)));
    items();
    FIRST.take().flatten()
}
