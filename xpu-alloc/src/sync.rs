//! The arena's locks. A build for loom swaps them for its own.

#[cfg(not(xpu_loom))]
pub(crate) use real::*;
#[cfg(xpu_loom)]
pub(crate) use xpu_core::sync::{
    Mutex, Mutex as ShardLock, MutexGuard, MutexGuard as ShardGuard, lock, lock as lock_shard,
};

#[cfg(not(xpu_loom))]
mod real {
    use std::sync::PoisonError;
    pub(crate) use std::sync::{Mutex, MutexGuard};

    /// Atomic exchanges are most of an allocation's cost, and this lock needs none to unlock. A shard is rarely
    /// contended and never held over a wait, so a thread that meets it locked only yields.
    pub(crate) type ShardLock<T> = spin::mutex::SpinMutex<T, spin::relax::Yield>;
    pub(crate) type ShardGuard<'a, T> = spin::mutex::SpinMutexGuard<'a, T, spin::relax::Yield>;

    #[inline]
    pub(crate) fn lock_shard<T>(shard: &ShardLock<T>) -> ShardGuard<'_, T> {
        shard.lock()
    }

    /// Locks in spite of poison: no user code runs under these locks, and `Drop` must not panic.
    pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
        mutex.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
