//! Every live object, under one lock. A handle is a number that is never used again, so a stale one is always caught.

use std::{
    collections::BTreeMap,
    ffi::CString,
    sync::{
        Mutex, MutexGuard,
        atomic::{AtomicUsize, Ordering},
    },
};

use level_zero_sys::*;

use crate::{
    device::Device,
    event::{Event, EventPool},
    faults::{entry_points, require, violation},
    kernel::Kernel,
    memory::Allocation,
    module::Module,
    pages::{Physical, Reservation},
    schedule::List,
};

pub(crate) type Id = usize;

pub(crate) struct Table<T> {
    kind: &'static str,
    entries: BTreeMap<Id, T>,
}

impl<T> Table<T> {
    const fn new(kind: &'static str) -> Self {
        Self { kind, entries: BTreeMap::new() }
    }

    pub(crate) fn add<H>(&mut self, object: T) -> *mut H {
        static NEXT: AtomicUsize = AtomicUsize::new(0x1_0000);
        let id = NEXT.fetch_add(16, Ordering::Relaxed);
        self.entries.insert(id, object);
        std::ptr::without_provenance_mut(id)
    }

    pub(crate) fn get(&mut self, id: Id) -> &mut T {
        self.entries.get_mut(&id).unwrap_or_else(|| violation!("{id:#x} is not a live {}", self.kind))
    }

    pub(crate) fn find(&mut self, id: Id) -> Option<&mut T> {
        self.entries.get_mut(&id)
    }

    pub(crate) fn remove(&mut self, id: Id) -> T {
        self.entries.remove(&id).unwrap_or_else(|| violation!("{id:#x} is not a live {}", self.kind))
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &T> {
        self.entries.values()
    }

    pub(crate) fn all_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.entries.values_mut()
    }
}

pub(crate) struct Context {
    devices: Vec<Device>,
}

pub(crate) struct Objects {
    pub contexts: Table<Context>,
    pub lists: Table<List>,
    pub pools: Table<EventPool>,
    pub events: Table<Event>,
    pub modules: Table<Module>,
    pub kernels: Table<Kernel>,
    pub logs: Table<CString>,
    pub physical: Table<Physical>,
    /// By address.
    pub reservations: BTreeMap<usize, Reservation>,
    /// By address.
    pub allocations: BTreeMap<usize, Allocation>,
    /// How many unfinished commands use each event, kernel and allocation.
    pub uses: BTreeMap<Id, usize>,
    /// The events that a list waits for and that no command will signal, with the place of the first such wait.
    pub shut_gates: BTreeMap<Id, u64>,
}

pub(crate) type Locked = MutexGuard<'static, Objects>;

pub(crate) fn lock() -> Locked {
    static OBJECTS: Mutex<Objects> = Mutex::new(Objects {
        contexts: Table::new("context"),
        lists: Table::new("command list"),
        pools: Table::new("event pool"),
        events: Table::new("event"),
        modules: Table::new("module"),
        kernels: Table::new("kernel"),
        logs: Table::new("build log"),
        physical: Table::new("physical memory"),
        reservations: BTreeMap::new(),
        allocations: BTreeMap::new(),
        uses: BTreeMap::new(),
        shut_gates: BTreeMap::new(),
    });
    OBJECTS.lock().unwrap()
}

impl Objects {
    pub(crate) fn require_idle(&self, id: Id, action: &str) {
        require!(!self.uses.contains_key(&id), "{action} while a command still uses it");
    }

    pub(crate) fn sees(&mut self, context: ze_context_handle_t, device: ze_device_handle_t) -> bool {
        let (devices, device) = (&self.contexts.get(context.addr()).devices, Device::of(device));
        devices.is_empty() || devices.contains(&device) || devices.contains(&Device::Root)
    }

    pub(crate) fn require_device(&mut self, context: ze_context_handle_t, device: ze_device_handle_t) {
        require!(self.sees(context, device), "the device is not in the context");
    }

    /// Counts the live objects of one context, or of all.
    pub(crate) fn census(&self, context: Option<Id>) -> [(&'static str, usize); 8] {
        let count = |owners: &mut dyn Iterator<Item = Id>| owners.filter(|&id| context.is_none_or(|c| c == id)).count();
        [
            ("allocations", count(&mut self.allocations.values().map(|allocation| allocation.context))),
            ("reservations", count(&mut self.reservations.values().map(|range| range.context))),
            ("pages", count(&mut self.physical.all().map(|page| page.context))),
            ("lists", count(&mut self.lists.all().map(|list| list.context))),
            ("pools", count(&mut self.pools.all().map(|pool| pool.context))),
            ("events", count(&mut self.events.all().map(|event| event.context))),
            ("modules", count(&mut self.modules.all().map(|module| module.context))),
            ("kernels", count(&mut self.kernels.all().map(|kernel| kernel.context))),
        ]
    }
}

/// Reads a C array that may be null when it is empty.
///
/// # Safety
/// `items` points to `count` values that outlive `'a`.
pub(crate) unsafe fn array<'a, T>(items: *const T, count: u32) -> &'a [T] {
    // SAFETY: the caller's promise.
    if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(items, count as usize) } }
}

/// The extension structure behind a `pNext`, if it is of type `stype`.
///
/// # Safety
/// `next` is null or a valid structure, in which `stype` marks a `T`.
pub(crate) unsafe fn chained<'a, T>(next: *const std::ffi::c_void, stype: ze_structure_type_t) -> Option<&'a mut T> {
    // SAFETY: the caller's promise.
    unsafe {
        let head = *next.cast::<ze_base_desc_t>().as_ref()?;
        require!(head.pNext.is_null(), "a chain of two extension structures hangs Intel's driver 22.43");
        next.cast::<T>().cast_mut().as_mut().filter(|_| head.stype == stype)
    }
}

pub(crate) fn require_stype(found: ze_structure_type_t, expected: ze_structure_type_t) {
    require!(found == expected, "a structure has stype {:#x} in place of {:#x}", found.0, expected.0);
}

entry_points! {
    call fn zeContextCreateEx(
        _driver: ze_driver_handle_t,
        desc: *const ze_context_desc_t,
        count: u32,
        devices: *mut ze_device_handle_t,
        context: *mut ze_context_handle_t,
    ) {
        require_stype((*desc).stype, ZE_STRUCTURE_TYPE_CONTEXT_DESC);
        let devices = array(devices, count).iter().map(|&device| Device::of(device)).collect();
        *context = lock().contexts.add(Context { devices });
        Ok(())
    }

    release fn zeContextDestroy(context: ze_context_handle_t) {
        let mut objects = lock();
        objects.contexts.remove(context.addr());
        let census = objects.census(Some(context.addr()));
        require!(census.iter().all(|&(_, count)| count == 0), "leak: a destroyed context still holds {census:?}");
        Ok(())
    }
}
