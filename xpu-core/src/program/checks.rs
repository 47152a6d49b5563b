//! Known-answer checks: small runs that show whether a driver can be trusted with some path.

use std::{
    collections::HashMap,
    sync::{LazyLock, Mutex},
};

use super::{Binary, DiskCache, cache::key};
use crate::{Engine, Result, context::Context, sync::lock};

/// By the key of the check and the driver.
static PASSED: LazyLock<Mutex<HashMap<u128, bool>>> = LazyLock::new(Mutex::default);

impl Engine {
    /// Whether this device and driver pass a check that tells right results from wrong ones.
    ///
    /// The answer is kept under `name` for the process, and in the [disk cache](DiskCache) for later ones. So `check`
    /// usually runs once for each version of the driver, though two threads may both run it.
    ///
    /// # Errors
    /// `check` gives an error, which is not kept.
    pub fn passes_check(&self, name: &str, check: impl FnOnce() -> Result<bool>) -> Result<bool> {
        passes(self.context(), name, DiskCache::from_env().filter(|_| DiskCache::is_enabled()), check)
    }
}

pub(crate) fn passes(
    context: &Context,
    name: &str,
    disk: Option<DiskCache>,
    check: impl FnOnce() -> Result<bool>,
) -> Result<bool> {
    let key = key(context, b"check", name.as_bytes(), env!("CARGO_PKG_VERSION"), &[]);
    if let Some(&has_passed) = lock(&*PASSED).get(&key) {
        return Ok(has_passed);
    }
    let has_passed = match disk.as_ref().and_then(|disk| disk.load(key)) {
        Some(entry) => entry.native() == [1],
        None => {
            let has_passed = check()?;
            // A cache that cannot be written only costs the next process a check.
            let _ = disk.map(|disk| disk.store(key, &Binary::from_native(vec![has_passed.into()])));
            has_passed
        }
    };
    Ok(*lock(&*PASSED).entry(key).or_insert(has_passed))
}
