//! Gives a kernel that another calls a copy that is a device function, since CUDA cannot call a kernel.
//!
//! The compiler inlines such calls, unless it is told not to optimise.

use xpu_core::Result;

use super::{
    Declaration,
    edits::Edits,
    syntax::{self, Outline, extent},
};

/// Ends the name of a kernel's copy that other kernels call.
const CALLABLE: &str = "$xpu_callable";

pub(super) fn with_callable_copies(module: &str) -> Result<String> {
    let tokens = syntax::tokens(module)?;
    let (outline, mut edits) = (Outline::of(&tokens)?, Edits::default());
    let calls = || tokens.windows(2).filter(|pair| ["call", "call.uni"].contains(&pair[0].text)).map(|pair| pair[1]);
    for kernel in outline.functions.iter().filter(|function| function.is_kernel) {
        if !calls().any(|callee| callee == kernel.name.text) {
            continue;
        }
        let (mut copy, end) = (Edits::default(), extent(kernel.all).end);
        copy.replace(0..extent(&[kernel.name]).end, format!("\n.func {}{CALLABLE}", kernel.name.text));
        copy.replace(end..module.len(), "\n");
        copy.replace(extent(kernel.directives), "");
        for tokens in kernel.parameters.iter().filter(|tokens| tokens.iter().any(|token| *token == ".ptr")) {
            copy.replace(extent(tokens), format!(".param .u64 {}", Declaration::read(tokens)?.name));
        }
        for callee in
            calls().filter(|callee| outline.functions.iter().any(|other| other.is_kernel && *callee == other.name.text))
        {
            for text in [&mut copy, &mut edits] {
                text.replace(extent(&[callee]), format!("{}{CALLABLE}", callee.text));
            }
        }
        // A declaration becomes that of the copy, since nothing else needs it.
        edits.replace(if kernel.body.is_empty() { extent(kernel.all) } else { end..end }, copy.apply(module));
    }
    Ok(edits.apply(module))
}
