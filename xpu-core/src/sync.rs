//! Locking that ignores poison, for all of our crates. No critical section in them leaves its data half changed,
//! and `Drop` must not panic.

use std::sync::PoisonError;
// What orders work and memory takes these from here, so that a build for loom can swap them.
pub(crate) use std::{
    sync::{Mutex, MutexGuard, atomic},
    thread::yield_now,
};

/// Locks in spite of poison.
#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[inline]
pub(crate) fn exclusive<T>(mutex: &mut Mutex<T>) -> &mut T {
    mutex.get_mut().unwrap_or_else(PoisonError::into_inner)
}
