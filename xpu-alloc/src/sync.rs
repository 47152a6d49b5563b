//! The arena's locks. A build for loom swaps them for its own.

#[cfg(xpu_loom)]
pub(crate) use model::*;
#[cfg(not(xpu_loom))]
pub(crate) use real::*;

#[cfg(xpu_loom)]
mod model {
    pub(crate) use xpu_core::internal::{
        Mutex, Mutex as ShardLock, MutexGuard, MutexGuard as ShardGuard, lock, lock as lock_shard,
    };

    /// Keeps nothing, since a lock of loom's lasts for one execution of its model.
    pub(crate) struct Recycler<T>(std::marker::PhantomData<fn() -> T>);

    impl<T> Recycler<T> {
        pub(crate) const fn new() -> Self {
            Self(std::marker::PhantomData)
        }

        pub(crate) fn put(&self, _: T) {}

        pub(crate) fn take(&self) -> Option<T> {
            None
        }
    }
}

#[cfg(not(xpu_loom))]
mod real {
    pub(crate) use std::sync::{Mutex, MutexGuard};

    pub(crate) use xpu_core::internal::lock;

    /// Atomic exchanges are most of an allocation's cost, and this lock needs none to unlock. A shard is rarely
    /// contended and never held over a wait, so a thread that meets it locked only yields.
    pub(crate) type ShardLock<T> = spin::mutex::SpinMutex<T, spin::relax::Yield>;
    pub(crate) type ShardGuard<'a, T> = spin::mutex::SpinMutexGuard<'a, T, spin::relax::Yield>;

    #[inline]
    pub(crate) fn lock_shard<T>(shard: &ShardLock<T>) -> ShardGuard<'_, T> {
        shard.lock()
    }

    /// Objects that wait to be used again.
    pub(crate) struct Recycler<T>(Mutex<Vec<T>>);

    impl<T> Recycler<T> {
        pub(crate) const fn new() -> Self {
            Self(Mutex::new(Vec::new()))
        }

        pub(crate) fn put(&self, unused: T) {
            lock(&self.0).push(unused);
        }

        pub(crate) fn take(&self) -> Option<T> {
            lock(&self.0).pop()
        }
    }
}
