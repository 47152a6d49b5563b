//! What becomes of a lowered program. A target makes no decisions: it only says the same in its own language.
//!
//! Every target's kernel takes a buffer for each parameter that is memory, and then all other arguments as one value. If it
//! can fault, core's latches, mailboxes and slot follow.

#[cfg(feature = "interpreter")]
pub(crate) mod interpreter;
pub(crate) mod opencl_c;
pub(crate) mod ptx;

use crate::ir::{MemoryId, Program};

/// A name of the user's, reduced to small ASCII letters, digits and underscores.
fn plain(name: &str, otherwise: &str) -> String {
    let name = name.strip_prefix("r#").unwrap_or(name).to_ascii_lowercase();
    let kept: String = name.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '_').take(40).collect();
    let kept = kept.trim_matches('_');
    // Drivers define a macro for each extension, and some of those end in a number.
    let is_safe = kept.starts_with(|c: char| c.is_ascii_lowercase()) && !kept.starts_with("cl_");
    if is_safe { kept.to_owned() } else { format!("{otherwise}{kept}") }
}

/// No other name in a module starts like this: not a built-in function's, a variable's, or one that a backend adds.
pub(crate) fn kernel_name(program: &Program) -> String {
    format!("Rust_{}", plain(program.name, "kernel"))
}

/// The memories of the kernel's first parameters, in order.
fn buffers(program: &Program) -> impl Iterator<Item = MemoryId> {
    program.parameters.iter().filter_map(|parameter| Some(parameter.memory?.0))
}
