//! The process's table from the code that a faulting item stores to its message.

use std::{
    collections::HashMap,
    sync::{LazyLock, Mutex},
};

use crate::{Error, ErrorKind, sync::lock};

#[derive(Default)]
struct Registry {
    /// The message of code `n` is at `n - 1`.
    messages: Vec<String>,
    first_codes: HashMap<Vec<String>, u32>,
}

static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(Mutex::default);

/// For `xpu-kernel`: gives consecutive codes to the messages of a kernel's faults, and returns the first.
#[doc(hidden)]
pub fn register_faults(messages: Vec<String>) -> u32 {
    let Registry { messages: all, first_codes } = &mut *lock(&*REGISTRY);
    *first_codes.entry(messages).or_insert_with_key(|messages| {
        all.extend_from_slice(messages);
        (all.len() - messages.len() + 1) as u32
    })
}

/// `code` is not 0.
pub(super) fn error_of(code: u32) -> Error {
    let message = lock(&*REGISTRY).messages.get(code as usize - 1).cloned();
    Error::new(ErrorKind::Fault, message.unwrap_or_else(|| format!("a kernel faulted with the unknown code {code}")))
}
