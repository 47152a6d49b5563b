//! Stands in for `sync.rs` under `--cfg xpu_loom`; see `scripts/model-check`.
//!
//! Code that takes `Mutex` from here gets loom's. The rest keeps the standard one, which a model must not contend for.

use std::sync::PoisonError;

pub use loom::{
    sync::{Mutex, MutexGuard, atomic},
    thread::yield_now,
};

/// Either kind of mutex.
#[allow(missing_docs)]
pub trait Lock {
    type Data;
    type Guard<'a>
    where
        Self: 'a;

    fn guard(&self) -> Self::Guard<'_>;
    fn data(&mut self) -> &mut Self::Data;
}

macro_rules! locks {
    ($($home:ident),*) => {$(
        impl<T> Lock for $home::sync::Mutex<T> {
            type Data = T;
            type Guard<'a> = $home::sync::MutexGuard<'a, T> where T: 'a;

            fn guard(&self) -> Self::Guard<'_> {
                self.lock().unwrap_or_else(PoisonError::into_inner)
            }

            fn data(&mut self) -> &mut T {
                self.get_mut().unwrap_or_else(PoisonError::into_inner)
            }
        }
    )*};
}

locks!(std, loom);

/// Locks in spite of poison.
pub fn lock<L: Lock>(mutex: &L) -> L::Guard<'_> {
    mutex.guard()
}

pub(crate) fn exclusive<L: Lock>(mutex: &mut L) -> &mut L::Data {
    mutex.data()
}
