//! The same memory as a vector of another type.

use std::{fmt, marker::PhantomData};

use bytemuck::Pod;
use xpu_core::Error;

use crate::{Kind, UsmVec, element::cast_len};

/// A failed [`UsmVec::cast`], with the vector. `?` turns it into an [`Error`].
#[derive(Debug)]
pub struct CastError<V>(Box<(Error, V)>);

impl<V> CastError<V> {
    /// The vector, unchanged.
    pub fn into_inner(self) -> V {
        self.0.1
    }
}

impl<V> fmt::Display for CastError<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.0.fmt(f)
    }
}

impl<V: fmt::Debug> std::error::Error for CastError<V> {}

impl<V> From<CastError<V>> for Error {
    fn from(failed: CastError<V>) -> Self {
        failed.0.0
    }
}

impl<T: Pod, K: Kind> UsmVec<T, K> {
    /// The same bytes as elements of type `U`, with no copy. They must be a whole number of those.
    pub fn cast<U: Pod>(self) -> Result<UsmVec<U, K>, CastError<Self>> {
        match cast_len::<U>(self.queue.engine(), self.len * size_of::<T>()) {
            Ok(len) => Ok(UsmVec {
                block: self.block,
                len,
                unannounced: self.unannounced,
                allocator: self.allocator,
                queue: self.queue,
                marker: PhantomData,
            }),
            Err(error) => Err(CastError(Box::new((error, self)))),
        }
    }
}
