//! The live objects. A handle is a number that is never used again, so a dead one is always noticed.

use std::{
    collections::BTreeMap,
    sync::{LazyLock, Mutex, MutexGuard},
};

use crate::{
    faults::{Faults, violation},
    graph::Graph,
    memory::Allocation,
    module::Function,
    pages::Pages,
    stream::{Point, Stream},
};

pub(crate) type Handle = usize;
pub(crate) type Locked = MutexGuard<'static, State>;

#[derive(Default)]
pub(crate) struct State {
    pub(crate) faults: Faults,
    /// References to the primary contexts.
    pub(crate) retained: usize,
    /// Whether each device's context has enabled access to the other's.
    pub(crate) reads_peer: [bool; 2],
    /// By address.
    pub(crate) allocations: BTreeMap<usize, Allocation>,
    pub(crate) pages: Pages,
    pub(crate) streams: Table<Stream>,
    pub(crate) events: Table<Option<Point>>,
    /// Links too, each with its code.
    pub(crate) modules: Table<crate::module::Owner>,
    pub(crate) functions: Table<Function>,
    pub(crate) graphs: Table<Graph>,
}

pub(crate) fn lock() -> Locked {
    static STATE: LazyLock<Mutex<State>> = LazyLock::new(Mutex::default);
    STATE.lock().unwrap()
}

impl State {
    pub(crate) fn census(&self) -> impl Iterator<Item = (&'static str, usize)> {
        let bytes = self.bytes_held();
        let (queues, events, modules) = (self.streams.len(), self.events.len(), self.modules.len());
        let (contexts, allocations) = (self.retained, self.allocations.len() + self.pages.ranges.len());
        let counts =
            [contexts, bytes, allocations, queues, events, modules, self.graphs.len(), self.pages.physical.len()];
        ["contexts", "bytes", "allocations", "queues", "events", "modules", "graphs", "pages"].into_iter().zip(counts)
    }
}

pub(crate) struct Table<T> {
    objects: BTreeMap<Handle, T>,
    made: usize,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        // The smallest handles are those of the default streams.
        Self { objects: BTreeMap::new(), made: 16 }
    }
}

impl<T> Table<T> {
    pub(crate) fn add(&mut self, object: T) -> Handle {
        self.made += 1;
        self.objects.insert(self.made, object);
        self.made
    }

    pub(crate) fn live(&mut self, handle: Handle) -> &mut T {
        self.objects
            .get_mut(&handle)
            .unwrap_or_else(|| violation!("{handle} is no live {}", std::any::type_name::<T>()))
    }

    pub(crate) fn destroy(&mut self, handle: Handle) {
        self.live(handle);
        self.objects.remove(&handle);
    }
}

impl<T> std::ops::Deref for Table<T> {
    type Target = BTreeMap<Handle, T>;

    fn deref(&self) -> &Self::Target {
        &self.objects
    }
}

impl<T> std::ops::DerefMut for Table<T> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.objects
    }
}
