//! The process's table from the code that a faulting item stores to its message.

use std::{
    collections::HashMap,
    fmt,
    sync::{Arc, LazyLock, Mutex},
};

use crate::{Error, ErrorKind, sync::lock};

/// For `xpu-kernel`: the words in which a launch reports its fault. The first is the code, and the rest are for its message.
pub const FAULT_WORDS: usize = 16;

/// For `xpu-kernel`: what is said of one kind of fault.
#[derive(Clone)]
pub struct FaultMessage {
    key: String,
    format: Arc<Format>,
}

type Format = dyn Fn(&[u32]) -> String + Send + Sync;

impl FaultMessage {
    /// Messages with equal keys say the same. `format` is given the words that follow the code.
    pub fn new(key: String, format: impl Fn(&[u32]) -> String + Send + Sync + 'static) -> Self {
        Self { key, format: Arc::new(format) }
    }
}

impl fmt::Debug for FaultMessage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.key)
    }
}

#[derive(Default)]
struct Registry {
    /// That of code `n` is at `n - 1`.
    formats: Vec<Arc<Format>>,
    first_codes: HashMap<Vec<String>, u32>,
}

static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(Mutex::default);

/// For `xpu-kernel`: gives consecutive codes to the messages of a kernel's faults, and returns the first.
pub fn register_faults(messages: Vec<FaultMessage>) -> u32 {
    let (keys, own): (Vec<_>, Vec<_>) = messages.into_iter().map(|message| (message.key, message.format)).unzip();
    let Registry { formats, first_codes } = &mut *lock(&*REGISTRY);
    *first_codes.entry(keys).or_insert_with(|| {
        let first = formats.len() as u32 + 1;
        formats.extend(own);
        first
    })
}

/// The code is not 0.
pub(super) fn error_of([code, words @ ..]: &[u32; FAULT_WORDS]) -> Error {
    let format = lock(&*REGISTRY).formats.get(*code as usize - 1).cloned();
    Error::new(
        ErrorKind::Fault,
        format.map_or_else(|| format!("a kernel faulted with the unknown code {code}"), |format| format(words)),
    )
}
