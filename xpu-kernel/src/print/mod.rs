//! Prints a recorded kernel as OpenCL C 1.2.
//!
//! The record is already safe, so the printer's duty is to add nothing undefined. It writes no text of the user's
//! apart from names, which it reduces to ASCII and numbers. A temporary that is used once is folded into its use, but
//! never moved past a store or into another block.
//!
//! The C kernel takes the user's parameters, then a `shape` of `ulong`s (see [`Shape`]), and then, if it can fault, the
//! three arguments with which core collects faults.

mod atomics;
mod group;
mod hoisting;
mod items;
mod names;
mod statements;
mod streams;
mod sweep;
mod values;

use std::fmt::Write;

pub(crate) use names::kernel_name;
use streams::Stream;

use crate::ir::{Kernel, LabelId, Role, Scalar, Storage, Type, VarId};

/// How a device runs kernels. It is public so that tests can run a GPU's form on a CPU, and may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// For CPUs: a work-item for each item, with plain loops for a group's closures.
    Serial,
    /// For any GPU: memory moves in vectors, and a work-group runs each item of a kernel with a group.
    Groups,
    /// For NVIDIA's GPUs: the same, with warp instructions, and with several short rows in a work-group.
    Warps,
}

/// The first fields of `shape`. For each vector, its offset in bytes and its extents follow.
pub(crate) struct Shape {
    /// The first item of this launch, which may be one of several.
    pub(crate) first: usize,
    pub(crate) count: usize,
    /// The lanes of a group, or else the items of a work-item.
    pub(crate) share: usize,
    /// The code of the kernel's first fault site.
    pub(crate) code: u32,
}

impl Shape {
    const FIELDS: [&str; Self::LEN] = ["first", "count", "share", "code"];
    pub(crate) const LEN: usize = 4;
    pub(crate) const COUNT_AT: usize = 1;

    pub(crate) fn words(&self) -> [u64; Self::LEN] {
        [self.first as u64, self.count as u64, self.share as u64, self.code.into()]
    }
}

pub(crate) struct Printed {
    pub(crate) text: String,
    /// Without a group: how many neighbouring items a work-item can take, to move their elements as vectors.
    pub(crate) vector_len: usize,
    /// With a group: the most lanes that it has room for.
    pub(crate) max_lanes: usize,
    /// With a group: whether groups of one warp may share a work-group.
    pub(crate) packs_warps: bool,
}

/// A label that is being printed. A block may be printed more than once, so it gets a new number each time.
struct Target {
    label: Option<LabelId>,
    number: usize,
    is_used: bool,
}

struct Printer<'a> {
    kernel: &'a Kernel,
    style: Style,
    code: String,
    depth: usize,
    types: Vec<Type>,
    /// Types, constants and functions, in the order in which they were first needed.
    definitions: Vec<String>,
    /// The types that lanes exchange through local memory.
    rooms: Vec<Type>,
    /// Temporaries that wait to be folded into their one use.
    pending: Vec<(VarId, values::Text)>,
    /// A target without a label is where a fault goes.
    targets: Vec<Target>,
    serial: usize,
    /// The labels for which C's `break` and `continue` will do.
    innermost_loop: Option<(LabelId, LabelId)>,
    /// The slices whose elements at the loop's index are in registers, and that index.
    streams: Vec<Stream>,
    streamed_index: Option<VarId>,
    hoisted: hoisting::Hoisted,
    /// Whether several lanes run this code alike, so that only one may store.
    is_shared: bool,
}

macro_rules! emit {
    ($printer:expr, $($text:tt)*) => {{
        let text = format!($($text)*);
        $printer.line(&text)
    }};
}
use emit;

pub(crate) fn print(kernel: &Kernel, style: Style) -> Printed {
    let mut printer = Printer {
        kernel,
        style,
        code: String::new(),
        depth: 1,
        types: Vec::new(),
        definitions: Vec::new(),
        rooms: Vec::new(),
        pending: Vec::new(),
        targets: Vec::new(),
        serial: 0,
        innermost_loop: None,
        streams: Vec::new(),
        streamed_index: None,
        hoisted: hoisting::Hoisted::default(),
        is_shared: false,
    };
    let packs_warps = style == Style::Warps && kernel.bytes_in(|storage| *storage == Storage::Local) == 0;
    let vector_len = if let Some(sweep) = &kernel.sweep {
        printer.sweep_kernel(sweep);
        1
    } else if kernel.has_group && style != Style::Serial {
        printer.group_kernel(packs_warps);
        1
    } else {
        printer.item_kernel()
    };
    Printed { vector_len, max_lanes: printer.max_lanes(), packs_warps, text: printer.finish() }
}

impl Kernel {
    pub(crate) fn uses_f64(&self) -> bool {
        self.vars.iter().any(|var| var.ty.any(&|ty| *ty == Type::Scalar(Scalar::F64)))
    }

    /// Whether it has atomics of 64 bits, when printed in this style.
    pub(crate) fn uses_wide_atomics(&self, style: Style) -> bool {
        let is_atomic = |root| style != Style::Serial || self.var(root).storage != Storage::Local;
        let is_wide = |statement: &_| matches!(statement, crate::ir::Statement::Atomic { place, .. } if place.ty.size() == 8 && is_atomic(place.root));
        crate::ir::count(&self.body, is_wide) > 0
    }
}

impl Printer<'_> {
    /// Adds a line, and follows its braces.
    fn line(&mut self, text: &str) {
        self.depth -= usize::from(text.starts_with('}'));
        _ = writeln!(self.code, "{:1$}{text}", "", 4 * self.depth);
        self.depth += usize::from(text.ends_with('{'));
    }

    fn define(&mut self, definition: String) {
        if !self.definitions.contains(&definition) {
            self.definitions.push(definition);
        }
    }

    fn finish(mut self) -> String {
        let kernel = self.kernel;
        let body = std::mem::take(&mut self.code);
        let (mut parameters, mut fields) = (Vec::new(), Shape::FIELDS.map(String::from).to_vec());
        for parameter in &kernel.parameters {
            let (name, ty) = (self.name(parameter.var), &kernel.var(parameter.var).ty);
            let ty = if *ty == Type::BOOL { "uchar".to_owned() } else { self.type_name(ty) };
            if parameter.role == Role::Value {
                parameters.push(format!("const {ty} {name}"));
                continue;
            }
            // With `restrict`, a compiler could keep an element in a register while another lane writes it.
            let is_shared = parameter.role == Role::Atomics || (kernel.has_group && parameter.role.is_written());
            let (constness, restrict) = (if parameter.role.is_written() { "" } else { "const " }, ["restrict ", ""]);
            parameters.push(format!("global {constness}uchar* {}{name}_buffer", restrict[usize::from(is_shared)]));
            emit!(
                self,
                "global {constness}{ty}* {name} = (global {constness}{ty}*)({name}_buffer + shape.{name}_offset);"
            );
            fields.push(format!("{name}_offset"));
            fields.extend(parameter.extents.iter().map(|extent| self.extent_name(*extent)));
        }
        parameters.push("const Shape shape".to_owned());
        for (number, var) in kernel.vars.iter().enumerate().filter(|(_, var)| var.storage == Storage::Local) {
            emit!(self, "local {} {};", self.type_name(&var.ty), self.name(VarId(number)));
        }
        for (number, ty) in std::mem::take(&mut self.rooms).into_iter().enumerate() {
            let len = if self.style == Style::Warps { self.max_lanes() / 32 } else { self.max_lanes() };
            emit!(self, "local {} room{number}[{len}];", self.type_name(&ty));
        }
        if !kernel.sites.is_empty() {
            parameters.push("global uint* latches, global uint* mailboxes, uint slot".to_owned());
            self.line("uint fault = 0;");
        }
        self.code += &body;
        if !kernel.sites.is_empty() {
            self.line("if (fault) {");
            self.line("    uint code = (uint)shape.code + fault - 1, own = latches[0] + slot;");
            self.line("    if (atomic_cmpxchg(latches + own, 0, code) == 0 && mailboxes) mailboxes[own] = code;");
            self.line("}");
        }

        let mut text = "#pragma OPENCL FP_CONTRACT OFF\n".to_owned();
        let wide_atomics = kernel.uses_wide_atomics(self.style);
        for (extension, is_used) in [
            ("fp64", kernel.uses_f64()),
            ("int64_base_atomics", wide_atomics),
            ("int64_extended_atomics", wide_atomics),
        ] {
            text.extend(is_used.then(|| format!("#pragma OPENCL EXTENSION cl_khr_{extension} : enable\n")));
        }
        _ = writeln!(text, "\ntypedef struct {{ ulong {}; }} Shape;", fields.join(", "));
        self.definitions.iter().for_each(|definition| _ = writeln!(text, "{definition}"));
        let parameters = parameters.join(",\n    ");
        _ = write!(text, "\nkernel void {}(\n    {parameters})\n{{\n{}}}\n", kernel_name(kernel), self.code);
        text
    }
}
