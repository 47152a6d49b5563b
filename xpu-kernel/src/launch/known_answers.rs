//! Forms that have never run on a GPU are used only once a driver has given known answers with them.

use xpu_core::{Engine, ErrorKind, Result};

/// Runs a check, unless the cache has its verdict under this name. Code that does not build fails it. If it is not passed, a warning
/// gives the `consequence` and the reason.
pub(super) fn are_given(engine: &Engine, name: &str, consequence: &str, check: impl FnOnce() -> Result<bool>) -> bool {
    let check = || match check() {
        Err(error) if error.kind() == ErrorKind::Build => Ok(false),
        answer => answer,
    };
    let why = match engine.passes_check(name, check) {
        Ok(true) => return true,
        Ok(false) => "they give wrong results there".into(),
        Err(error) => error.to_string(),
    };
    log::warn!("{consequence} on {}: {why}", engine.device());
    false
}
