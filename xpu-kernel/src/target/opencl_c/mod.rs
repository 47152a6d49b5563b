//! Prints a lowered program as OpenCL C 1.2.
//!
//! The program is already safe, so the printer's duty is to add nothing undefined. It writes no text of the user's apart
//! from names, each of which it makes [plain](super::plain) and ends with a number. No keyword, built-in function or macro
//! of OpenCL C, and no name of the printer's, has that form.

mod lanes;
mod operations;

use std::{collections::BTreeSet, fmt::Write};

use super::{buffers, kernel_name, plain};
use crate::{
    ir::{self, *},
    passes::Style,
};

struct Printer<'p> {
    program: &'p Program,
    style: Style,
    code: String,
    depth: usize,
    /// Functions, in the order in which they were first needed.
    definitions: Vec<String>,
}

macro_rules! emit {
    ($printer:expr, $($text:tt)*) => {{
        let text = format!($($text)*);
        $printer.line(&text)
    }};
}

/// Whether it has atomics of 64 bits, when printed in this style.
pub(crate) fn uses_wide_atomics(program: &Program, style: Style) -> bool {
    ir::any(&program.body, |statement| match statement {
        Statement::Atomic(var, operation, address, _) if *operation != AtomicOperation::Overwrite => {
            program.variable(*var).ty.size() == 8
                && (style != Style::Serial || program.space(address) != Some(&Space::Shared))
        }
        _ => false,
    })
}

pub(crate) fn print(program: &Program, style: Style) -> String {
    let mut printer = Printer { program, style, code: String::new(), depth: 1, definitions: Vec::new() };
    printer.declarations();
    printer.block(&program.body);

    let (mut text, wide_atomics) = ("#pragma OPENCL FP_CONTRACT OFF\n".to_owned(), uses_wide_atomics(program, style));
    let extensions = [
        ("fp64", program.uses(Scalar::F64)),
        ("int64_base_atomics", wide_atomics),
        ("int64_extended_atomics", wide_atomics),
    ];
    for (extension, _) in extensions.into_iter().filter(|(_, is_used)| *is_used) {
        _ = writeln!(text, "#pragma OPENCL EXTENSION cl_khr_{extension} : enable");
    }
    _ = writeln!(
        text,
        "\ntypedef struct {{ ulong words[{}]; }} Arguments;",
        program.memory(MemoryId::ARGUMENTS).size / 8
    );
    // Memory is declared as words, and accessed as whatever lies in it. Without this, a compiler could take the two apart.
    let types = ["ushort", "short", "uint", "int", "ulong", "long", "float", "double"];
    for ty in types.into_iter().filter(|ty| printer.code.contains(&format!("Any_{ty}*"))) {
        _ = writeln!(text, "typedef {ty} __attribute__((may_alias)) Any_{ty};");
    }
    printer.definitions.iter().for_each(|definition| _ = writeln!(text, "{definition}"));
    // The hint keeps Intel's CPU compiler from putting the tiles of 16 lanes on the stack, where a group has only one.
    let has_tiles = program.memories.iter().any(|memory| memory.has_tile);
    let hint = if style == Style::Serial && has_tiles { "__attribute__((vec_type_hint(uint4)))\n" } else { "" };
    let width = program.systolic_lanes().or(program.sub_group.filter(|_| !printer.has_ptx()));
    let mut hint =
        width.map_or(hint.to_owned(), |width| format!("__attribute__((intel_reqd_sub_group_size({width})))\n"));
    if let Form::Lanes(lanes) = program.form {
        _ = writeln!(hint, "__attribute__((reqd_work_group_size({lanes}, 1, 1)))");
    }
    _ = write!(
        text,
        "\n{hint}kernel void {}(\n    {})\n{{\n{}}}\n",
        kernel_name(program),
        printer.parameters().join(",\n    "),
        printer.code
    );
    text
}

impl Scalar {
    fn c_name(self) -> &'static str {
        match self {
            Self::Bool => "bool",
            Self::U8 => "uchar",
            Self::U16 | Self::F16 | Self::Bf16 => "ushort",
            Self::U32 => "uint",
            Self::U64 => "ulong",
            Self::I8 => "char",
            Self::I16 => "short",
            Self::I32 => "int",
            Self::I64 => "long",
            Self::F32 => "float",
            Self::F64 => "double",
        }
    }
}

impl Printer<'_> {
    /// Adds a line, and follows its braces.
    fn line(&mut self, text: &str) {
        self.depth -= usize::from(text.starts_with('}'));
        _ = writeln!(self.code, "{:1$}{text}", "", 4 * self.depth);
        self.depth += usize::from(text.ends_with('{'));
    }

    fn name(&self, var: Var) -> String {
        format!("{}_{}", plain(self.program.variable(var).name, "t"), var.0)
    }

    fn memory_name(&self, memory: MemoryId) -> String {
        format!("{}_m{}", plain(self.program.memory(memory).name, "array"), memory.0)
    }

    fn parameters(&self) -> Vec<String> {
        let buffer = |memory: MemoryId| {
            let Space::Global(role) = self.program.memory(memory).space else { return String::new() };
            // With `restrict`, a compiler could keep an element in a register while another lane writes it.
            let is_shared =
                matches!(role, Role::Atomics | Role::Cells) || (self.program.form != Form::Items && role.is_written());
            let (constness, restrict) =
                (if role.is_written() { "" } else { "const " }, if is_shared { "" } else { "restrict " });
            format!("global {constness}uchar* {restrict}{}", self.memory_name(memory))
        };
        let mut parameters = Vec::from_iter(buffers(self.program).map(buffer));
        parameters.push(format!("const Arguments {}", self.memory_name(MemoryId::ARGUMENTS)));
        if let Some(reports) = self.program.reports {
            parameters.extend(reports.map(buffer).into_iter().chain(["uint slot".to_owned()]));
        }
        parameters
    }

    fn declarations(&mut self) {
        for id in self.program.used_memories() {
            let (memory, name) = (self.program.memory(id), self.memory_name(id));
            let word = [Scalar::U8, Scalar::U16, Scalar::U32, Scalar::U64][memory.alignment.min(8).ilog2() as usize];
            let array = format!("{} {name}[{}]", word.c_name(), memory.size.div_ceil(word.size()).max(1));
            match &memory.space {
                Space::Private => emit!(self, "{array};"),
                Space::Shared if memory.alignment > 8 => emit!(self, "local {array} __attribute__((aligned(16)));"),
                Space::Shared => emit!(self, "local {array};"),
                Space::Constant(bytes) => {
                    let words =
                        bytes.chunks(8).map(|word| format!("{:#x}ul", Scalar::U64.read(&[word, &[0; 8]].concat())));
                    self.definitions.push(format!("constant {array} = {{{}}};", Vec::from_iter(words).join(", ")));
                }
                Space::Global(_) | Space::Arguments => {}
            }
        }
        let mut mutables = BTreeSet::new();
        ir::walk(&self.program.body, &mut |statement| {
            mutables.extend(statement.results());
            statement.operands(&mut |operand| mutables.extend(operand.var()));
        });
        for var in mutables.into_iter().filter(|&var| self.program.variable(var).is_mutable) {
            emit!(self, "{} {} = 0;", self.program.variable(var).ty.c_name(), self.name(var));
        }
    }

    fn operand(&self, operand: Operand) -> String {
        match operand {
            Operand::Var(var) => self.name(var),
            _ => operations::literal(self.program.type_of(operand), operand.bits().unwrap_or(0)),
        }
    }

    /// The address space of a memory, with `const` if that cannot change.
    fn space(&self, address: &Address) -> &'static str {
        match self.program.space(address) {
            Some(Space::Global(role)) if role.is_written() => "global",
            Some(Space::Global(_)) => "global const",
            Some(Space::Constant(_)) => "constant",
            Some(Space::Shared) => "local",
            Some(Space::Arguments) => "private const",
            Some(Space::Private) | None => "private",
        }
    }

    /// A pointer to so many scalars at the address.
    fn pointer(&self, address: &Address, ty: Scalar, count: usize) -> String {
        let (space, memory) = (self.space(address), address.memory().unwrap_or(MemoryId::ARGUMENTS));
        let mut terms = Vec::from_iter(address.start.var().map(|start| self.name(start)));
        terms.extend(address.element.map(|element| format!("{} * {}", self.operand(element.index), element.stride)));
        let constant = address.displacement.wrapping_add(address.start.bits().unwrap_or(0));
        terms.extend((constant != 0 || terms.is_empty()).then(|| format!("{constant}ul")));
        let (name, is_buffer) = (self.memory_name(memory), space.starts_with("global"));
        let bytes = match memory {
            _ if is_buffer => name,
            MemoryId::ARGUMENTS => format!("({space} uchar*){name}.words"),
            _ => format!("({space} uchar*){name}"),
        };
        let pointee = match (if ty == Scalar::Bool { Scalar::U8 } else { ty }).c_name() {
            name if count > 1 => format!("{name}{count}"),
            name if is_buffer || ty.size() == 1 => name.to_owned(),
            name => format!("Any_{name}"),
        };
        format!("({space} {pointee}*)({bytes} + ({}))", terms.join(" + "))
    }

    fn define(&mut self, var: Var, value: &str) {
        match self.program.variable(var) {
            Variable { is_mutable: true, .. } => emit!(self, "{} = {value};", self.name(var)),
            Variable { ty, .. } => emit!(self, "const {} {} = {value};", ty.c_name(), self.name(var)),
        }
    }

    /// Defines a function whose parameters are `a`, `b` and `c`, and gives the call of it with these arguments.
    fn call(&mut self, name: &str, arguments: &[(String, String)], result: &str, body: &str) -> String {
        let parameters = Vec::from_iter(arguments.iter().zip('a'..).map(|((ty, _), name)| format!("{ty} {name}")));
        let body = if body.ends_with([';', '}']) { body.to_owned() } else { format!("return {body};") };
        let definition = format!("static inline {result} {name}({}) {{ {body} }}", parameters.join(", "));
        if !self.definitions.contains(&definition) {
            self.definitions.push(definition);
        }
        format!("{name}({})", Vec::from_iter(arguments.iter().map(|(_, value)| &**value)).join(", "))
    }

    /// The type and the text of each operand.
    fn arguments(&self, operands: &[Operand]) -> Vec<(String, String)> {
        operands
            .iter()
            .map(|&operand| (self.program.type_of(operand).c_name().to_owned(), self.operand(operand)))
            .collect()
    }

    fn block(&mut self, block: &Block) {
        block.iter().for_each(|statement| self.statement(statement));
    }

    fn statement(&mut self, statement: &Statement) {
        match statement {
            Statement::Set(var, expression) => {
                let value = match expression {
                    Expression::Copy(operand) => self.operand(*operand),
                    Expression::Apply(operation, operands) => self.apply(*operation, operands),
                    Expression::Builtin(builtin) => self.builtin(*builtin),
                };
                self.define(*var, &value);
            }
            Statement::Load(vars, address) => {
                let ty = self.program.variable(vars[0]).ty;
                let loaded = match (address.memory(), address.known_offset(), ty) {
                    (Some(memory @ MemoryId::ARGUMENTS), Some(offset), Scalar::U64) => {
                        format!("{}.words[{}]", self.memory_name(memory), offset / 8)
                    }
                    _ if address.guard == Operand::TRUE => format!("*{}", self.pointer(address, ty, vars.len())),
                    _ => format!("{} ? *{} : 0", self.operand(address.guard), self.pointer(address, ty, vars.len())),
                };
                if let [var] = vars[..] {
                    return self.define(var, &loaded);
                }
                let vector = format!("{}s", self.name(vars[0]));
                emit!(self, "const {}{} {vector} = {loaded};", ty.c_name(), vars.len());
                vars.iter().enumerate().for_each(|(number, &var)| self.define(var, &format!("{vector}.s{number}")));
            }
            Statement::Store(address, values) => {
                let (ty, texts) =
                    (self.program.type_of(values[0]), Vec::from_iter(values.iter().map(|&value| self.operand(value))));
                let value = if let [one] = &texts[..] {
                    one.clone()
                } else {
                    format!("({}{})({})", ty.c_name(), texts.len(), texts.join(", "))
                };
                let guard = if address.guard == Operand::TRUE {
                    String::new()
                } else {
                    format!("if ({}) ", self.operand(address.guard))
                };
                emit!(self, "{guard}*{} = {value};", self.pointer(address, ty, values.len()));
            }
            Statement::Atomic(var, operation, address, operands) => {
                let old = self.atomic(*operation, self.program.variable(*var).ty, address, operands);
                self.define(*var, &old);
            }
            Statement::If(condition, then, otherwise) => {
                let (not, then, otherwise) =
                    if then.is_empty() { ("!", otherwise, then) } else { ("", then, otherwise) };
                emit!(self, "if ({not}{}) {{", self.operand(*condition));
                self.block(then);
                if !otherwise.is_empty() {
                    self.line("} else {");
                    self.block(otherwise);
                }
                self.line("}");
            }
            // Variables have names of their own, so the block needs no braces, of which a compiler allows only so many.
            Statement::Labelled(label, body) => {
                self.block(body);
                emit!(self, "end{}:;", label.0);
            }
            Statement::Jump(label) => emit!(self, "goto end{};", label.0),
            Statement::Loop(repeated) => self.repeat(repeated),
            Statement::Barrier(scope) => self.barrier(*scope),
            Statement::Exchange(var, exchange, operands) => {
                let value = self.exchange(*exchange, operands);
                self.define(*var, &value);
            }
            Statement::Prefetch(address) => self.prefetch(address),
            Statement::AwaitKernels => {}
            Statement::Matrix(matrix) => self.matrix(matrix),
            Statement::Check(..) | Statement::Attempt(..) | Statement::Parallel(_) => {
                self.line("#error the program is not lowered")
            }
        }
    }

    fn repeat(&mut self, repeated: &Loop) {
        match repeated.hint {
            Hint::Unroll(times) => emit!(self, "#pragma unroll {times}"),
            Hint::Cold => self.line("#pragma unroll 1"),
            Hint::None | Hint::Independent => {}
        }
        match repeated.rounds {
            Rounds::Counted { counter, start, end, step } => {
                let (ty, name) = (self.program.variable(counter).ty.c_name(), self.name(counter));
                let [start, end, step] = [start, end, step].map(|operand| self.operand(operand));
                emit!(self, "for ({ty} {name} = {start}; {name} < {end}; {name} += {step}) {{");
            }
            Rounds::Endless(_) => self.line("for (;;) {"),
        }
        self.block(&repeated.body);
        self.line("}");
    }
}
