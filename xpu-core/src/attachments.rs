//! One value of each type, added once and then read without a lock.

use std::{any::Any, sync::OnceLock};

#[derive(Default)]
pub(crate) struct Attachments(OnceLock<Box<(Box<dyn Any + Send + Sync>, Attachments)>>);

impl Attachments {
    #[inline]
    pub(crate) fn get_or_default<T: Any + Default + Send + Sync>(&self) -> &T {
        let mut link = self;
        loop {
            let (value, next) = &**link.0.get_or_init(|| Box::new((Box::new(T::default()), Self::default())));
            match value.downcast_ref() {
                Some(value) => return value,
                None => link = next,
            }
        }
    }
}
