//! The references that the caller holds.

use std::{collections::BTreeMap, ptr, sync::Mutex};

use crate::{Ptr, real};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Context,
    Queue,
    Buffer,
    Pointer,
    Event,
    Program,
    Kernel,
}

#[derive(Default)]
struct Object {
    references: usize,
    bytes: usize,
    /// A user event that has no status yet.
    is_shut: bool,
    /// The event of a command that a model has failed.
    has_failed: bool,
}

static OBJECTS: Mutex<BTreeMap<(Kind, usize), Object>> = Mutex::new(BTreeMap::new());

unsafe extern "C" {
    safe fn _exit(status: i32) -> !;
}

pub(crate) fn acquire(kind: Kind, handle: Ptr, bytes: usize) {
    if !handle.is_null() {
        let mut objects = OBJECTS.lock().unwrap();
        let object = objects.entry((kind, handle.expose_provenance())).or_default();
        object.references += 1;
        object.bytes += bytes;
    }
}

pub(crate) fn release(kind: Kind, handle: Ptr) {
    let (mut objects, key) = (OBJECTS.lock().unwrap(), (kind, handle.addr()));
    match objects.get_mut(&key) {
        Some(Object { references: references @ 2.., .. }) => *references -= 1,
        Some(_) => drop(objects.remove(&key)),
        None => violation(format_args!("{handle:?} is released, but is not a live {kind:?}")),
    }
}

pub(crate) fn violation(message: std::fmt::Arguments<'_>) -> ! {
    eprintln!("cl-test-loader: {message}");
    _exit(86)
}

pub(crate) fn set_failed(event: Ptr, has_failed: bool) {
    OBJECTS.lock().unwrap().entry((Kind::Event, event.addr())).and_modify(|event| event.has_failed = has_failed);
}

pub(crate) fn has_failed(event: Ptr) -> bool {
    OBJECTS.lock().unwrap().get(&(Kind::Event, event.addr())).is_some_and(|event| event.has_failed)
}

pub(crate) fn set_shut(event: Ptr, is_shut: bool) {
    OBJECTS.lock().unwrap().entry((Kind::Event, event.addr())).and_modify(|event| event.is_shut = is_shut);
}

/// A lost device runs nothing more. The real one cannot be stopped, so it is run to its end instead.
pub(crate) fn end_all_work() {
    let mut objects = OBJECTS.lock().unwrap();
    // SAFETY: these are the specification's signatures, and each handle is live while the table is locked.
    unsafe {
        let open: unsafe extern "system" fn(Ptr, i32) -> i32 = real("clSetUserEventStatus");
        let finish: unsafe extern "system" fn(Ptr) -> i32 = real("clFinish");
        for ((_, event), object) in objects.iter_mut().filter(|(_, object)| object.is_shut) {
            object.is_shut = false;
            open(ptr::with_exposed_provenance_mut(*event), 0);
        }
        for (_, queue) in objects.keys().filter(|(kind, _)| *kind == Kind::Queue) {
            finish(ptr::with_exposed_provenance_mut(*queue));
        }
    }
}

pub(crate) fn census() -> String {
    let objects = OBJECTS.lock().unwrap();
    let line = |(name, kind)| format!("{name} {}\n", objects.keys().filter(|key| key.0 == kind).count());
    let kinds = [
        ("contexts", Kind::Context),
        ("queues", Kind::Queue),
        ("buffers", Kind::Buffer),
        ("allocations", Kind::Pointer),
        ("events", Kind::Event),
        ("programs", Kind::Program),
        ("kernels", Kind::Kernel),
    ];
    let bytes: usize = objects.values().map(|object| object.bytes).sum();
    format!("{}bytes {bytes}\n", kinds.map(line).concat())
}
