//! Reads kernels' signatures from the `.metadata_section` that `-cl-kernel-arg-info` adds to the PTX.
//!
//! The section is a numbered series of lists. One names a kernel, and refers to others that each have a text for every
//! parameter:
//!
//! ```text
//! .metadata 0 { "cl_kernel_arg_type", "float*", "uint" }
//! .metadata 5 { "cl_kernel_arg_info", "scale", .b32 2, .metadata_index 0, … }
//! ```

use std::collections::BTreeMap;

use xpu_core::{
    Result,
    backend::{AddressSpace, Parameter},
};

use super::{
    Signatures,
    syntax::{Token, bracketed, malformed},
};

struct List<'a> {
    texts: Vec<&'a str>,
    references: Vec<&'a str>,
}

pub(super) fn signatures(section: &[Token<'_>]) -> Result<Signatures> {
    let mut lists = BTreeMap::new();
    for (at, pair) in section.windows(2).enumerate().filter(|(_, pair)| pair[0] == ".metadata") {
        let tokens = bracketed(&section[at + 2..], "{", "}")?;
        let texts = tokens.iter().filter_map(|token| token.text.strip_prefix('"')?.strip_suffix('"')).collect();
        let references =
            tokens.windows(2).filter(|pair| pair[0] == ".metadata_index").map(|pair| pair[1].text).collect();
        lists.insert(pair[1].text, List { texts, references });
    }
    let mut signatures = Signatures::new();
    for list in lists.values() {
        let ["cl_kernel_arg_info", kernel] = list.texts[..] else { continue };
        let column = |title| {
            let mut columns =
                list.references.iter().filter_map(|number| lists.get(number)?.texts.strip_prefix(&[title]));
            columns.next().ok_or_else(|| malformed(format_args!("kernel `{kernel}` has no {title}")))
        };
        let (names, types) = (column("cl_kernel_arg_name")?, column("cl_kernel_arg_type")?);
        let described = names.iter().zip(types).zip(column("cl_kernel_arg_addr_space")?);
        let parameters = described.map(|((name, type_name), space)| {
            let space = match *space {
                "global" | "constant" => AddressSpace::Global,
                "local" => AddressSpace::Local,
                _ => AddressSpace::Private,
            };
            Parameter::new(name, space, type_name)
        });
        signatures.insert(kernel.to_owned(), parameters.collect());
    }
    Ok(signatures)
}
