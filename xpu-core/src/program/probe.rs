//! Asks the compiler what the typedefs and structs in a program's signatures stand for.
//!
//! A driver gives only a type's name. So the source is built once more, with kernels added whose
//! `reqd_work_group_size` is a constant expression about each type. Every driver reports that size, and nothing is
//! launched. Compilers refuse a size beyond the device's limit, so each type has two kernels that carry a byte each.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{Program, binary::Signatures};
use crate::{
    ErrorKind, Result,
    context::Context,
    kernel::{Builtin, Class, Layout, Parameter},
};

/// An answer's low bits hold the logarithm of the alignment, up to that of 128 bytes, which every buffer has.
const ALIGNMENT_BITS: u32 = 3;
/// The other bits hold a built-in type's place in [`Builtin::all`], or this plus a struct's size in units of its
/// alignment. A struct of too many units gets 0 of them.
const FIRST_STRUCT: usize = 128;
const MAX_UNITS: usize = (1 << (16 - ALIGNMENT_BITS)) - 1 - FIRST_STRUCT;

/// `signatures` with the types learnt that `text` defines. One that the compiler will not measure stays unchecked.
pub(super) fn learn(context: &Arc<Context>, text: &str, options: &str, signatures: &Signatures) -> Result<Signatures> {
    let names: BTreeSet<_> = signatures.values().flatten().flatten().filter_map(Parameter::unknown_type).collect();
    let names = Vec::from_iter(names);
    let mut layouts = ask(context, text, options, &names)?;
    // One incomplete struct fails the whole build, and should not cost the other types their checks.
    if layouts.is_empty() && names.len() > 1 {
        for name in names.chunks(1) {
            layouts.extend(ask(context, text, options, name)?);
        }
    }
    let mut signatures = signatures.clone();
    for parameter in signatures.values_mut().flatten().flatten() {
        if let Some(name) = parameter.unknown_type() {
            parameter.learn(layouts.get(name).copied());
        }
    }
    Ok(signatures)
}

/// Gives no layouts if the compiler refuses the questions, and an error only if the device has failed.
fn ask<'a>(context: &Arc<Context>, text: &str, options: &str, names: &[&'a str]) -> Result<BTreeMap<&'a str, Layout>> {
    let answers = || {
        // The first build has shown the source's warnings already.
        let program = Program::compile(context, &format!("{text}\n\n{}", questions(names)), &format!("{options} -w"))?;
        let byte = |index: usize, part: &str| -> Result<Option<usize>> {
            let size = program.kernel(&format!("xpu_probe_{index}_{part}"))?.limits().required_local_size();
            Ok(size.and_then(|[x, ..]| x.checked_sub(1)))
        };
        let mut layouts = BTreeMap::new();
        for (index, &name) in names.iter().enumerate() {
            let answer = byte(index, "high")?.zip(byte(index, "low")?).map(|(high, low)| high << 8 | low);
            layouts.extend(answer.and_then(decode).map(|layout| (name, layout)));
        }
        Ok(layouts)
    };
    answers().or_else(|error: crate::Error| match error.kind() {
        ErrorKind::OutOfMemory | ErrorKind::DeviceLost => Err(error),
        _ => Ok(BTreeMap::new()),
    })
}

/// The OpenCL C that follows the user's source.
fn questions(names: &[&str]) -> String {
    let mut text = String::new();
    // The size is compared too, since a source may have redefined `float` or `half` as a macro.
    text += "#define XPU_IS(T, U, bytes, code) __builtin_types_compatible_p(T, U) && sizeof(U) == bytes ? code :\n";
    // Half and double types may be named only under their extensions, except for a plain `half`.
    for (group, extension) in [("CORE", None), ("FP16", Some("cl_khr_fp16")), ("FP64", Some("cl_khr_fp64"))] {
        let cases: String = (Builtin::all().enumerate())
            .filter(|(_, builtin)| extension_of(*builtin) == extension)
            .filter_map(|(code, builtin)| Some(format!(" XPU_IS(T, {}, {}, {code})", builtin.name()?, builtin.size())))
            .collect();
        let define = format!("#define XPU_{group}(T){cases}\n");
        text += &extension.map_or(define.clone(), |name| {
            format!(
                "#ifdef {name}\n#pragma OPENCL EXTENSION {name} : enable\n{define}#else\n#define XPU_{group}(T)\n#endif\n"
            )
        });
    }
    for (index, name) in names.iter().enumerate() {
        // The name is as the preprocessor left it, so a later macro must not replace it.
        text.extend(name.split_whitespace().map(|word| format!("#undef {word}\n")));
        let alignment = format!("(__alignof__({name}) < 128 ? __alignof__({name}) : 128)");
        let power: String = (0..7).map(|power| format!(" + ({alignment} > {})", 1 << power)).collect();
        let units = format!("(sizeof({name}) % {alignment} == 0) * sizeof({name}) / {alignment}");
        text += &format!(
            "enum {{ xpu_answer_{index} = ((XPU_CORE({name}) XPU_FP16({name}) XPU_FP64({name}) \
             {FIRST_STRUCT} + ({units} <= {MAX_UNITS} ? {units} : 0)) << {ALIGNMENT_BITS}){power} }};\n"
        );
        for (part, operator) in [("high", "/"), ("low", "%")] {
            // NVIDIA's compiler stumbles over a kernel without parameters.
            text += &format!(
                "__kernel __attribute__((reqd_work_group_size(xpu_answer_{index} {operator} 256 + 1, 1, 1))) \
                 void xpu_probe_{index}_{part}(int xpu_unused) {{}}\n"
            );
        }
    }
    text
}

fn extension_of(builtin: Builtin) -> Option<&'static str> {
    match (builtin.class, builtin.scalar_size, builtin.components) {
        (Class::Float, 2, 2..) => Some("cl_khr_fp16"),
        (Class::Float, 8, _) => Some("cl_khr_fp64"),
        _ => None,
    }
}

fn decode(answer: usize) -> Option<Layout> {
    let (code, alignment) = (answer >> ALIGNMENT_BITS, 1 << (answer % (1 << ALIGNMENT_BITS)));
    Some(match code.checked_sub(FIRST_STRUCT) {
        Some(units) => Layout { builtin: None, size: (units > 0).then_some(units * alignment), alignment },
        None => Layout { alignment, ..Layout::of(Builtin::all().nth(code)?) },
    })
}
