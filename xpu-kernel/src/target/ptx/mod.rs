//! Prints a lowered program as PTX, which NVIDIA's driver assembles.
//!
//! Each variable is a register, and the assembler does the scheduling and the allocation. An integer of under 32 bits fills
//! a register of 32, extended by its sign if it has one. A statement that takes several instructions uses the scratch
//! registers `%w`, `%d` and `%p`, of 32 bits, 64 bits and one bit.
//!
//! The user's names are made [plain](super::plain) and end with a number. The module asks for the oldest version and card
//! that have its instructions.

mod bases;
mod matrices;
mod memory;
mod operations;

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    fmt::Write,
};

use xpu_core::ComputeCapability;

use self::bases::Bases;
use super::{buffers, kernel_name, plain};
use crate::ir::{self, *};

/// The oldest cards whose lanes may wait for each other.
pub(crate) const OLDEST: ComputeCapability = ComputeCapability::new(7, 0);
const AMPERE: ComputeCapability = ComputeCapability::new(8, 0);
/// No later card has its matrix instructions.
const HOPPER: ComputeCapability = ComputeCapability::new(9, 0);
/// About as many work-groups as a card runs at once.
const LAST_GROUPS: usize = 2048;

struct Printer<'p> {
    program: &'p Program,
    card: ComputeCapability,
    /// The oldest card that has the instructions so far.
    needed: ComputeCapability,
    code: String,
    labels: usize,
    /// Where each array lies in dynamic shared memory, if they are there.
    dynamic: HashMap<MemoryId, usize>,
    /// The elements that the open loops step through, each with the register that has its address.
    pointers: Vec<(Address, String)>,
    bases: Bases,
    /// The `u64`s that were made from a `u32`, with that.
    widened: HashMap<Operand, Operand>,
    /// Arguments and their constant multiples, which may be the steps between rows, and the sums that end with one.
    steps: HashSet<Operand>,
    sums: HashMap<Operand, [Operand; 2]>,
    /// The source files, which line information numbers from 1, and the last place that it has named.
    files: Vec<&'static str>,
    place: Option<Origin>,
}

macro_rules! emit {
    ($printer:expr, $($text:tt)*) => {{
        let text = format!($($text)*);
        $printer.instructions(&text)
    }};
}
use emit;

pub(crate) fn print(program: &Program, card: ComputeCapability) -> String {
    let mut printer = Printer {
        program,
        card,
        needed: OLDEST,
        code: String::new(),
        labels: 0,
        dynamic: HashMap::new(),
        pointers: Vec::new(),
        bases: Bases::of(program),
        widened: HashMap::new(),
        steps: HashSet::new(),
        sums: HashMap::new(),
        files: Vec::new(),
        place: None,
    };
    printer.registers();
    let constants = printer.memories();
    let overlaps = ir::any(&program.body, |statement| matches!(statement, Statement::AwaitKernels));
    if overlaps {
        // By a register of this name, the CUDA backend knows that it may start the kernel early.
        emit!(printer, ".reg .b32 %xpu_waits");
    }
    if ir::any(&program.body, |statement| matches!(statement, Statement::Exchange(_, Exchange::Alike, _))) {
        emit!(printer, ".reg .b32 %minus_one; mov.u32 %minus_one, %nctaid.y; neg.s32 %minus_one, %minus_one");
    }
    printer.hold_bases(&[]);
    printer.block(&program.body);

    let (version, target) = match printer.needed {
        HOPPER => ("8.0", "sm_90a"),
        _ if overlaps => ("7.8", "sm_90"),
        AMPERE => ("7.0", "sm_80"),
        _ => ("6.0", "sm_70"),
    };
    let mut text = format!(".version {version}\n.target {target}\n.address_size 64\n\n");
    for (number, file) in printer.files.iter().enumerate() {
        let file = file.replace('\\', "/").replace(|c: char| c == '"' || !(' '..='~').contains(&c), "?");
        _ = writeln!(text, ".file {} \"{file}\"", number + 1);
    }
    _ = writeln!(
        text,
        "{constants}\n.visible .entry {}(\n    {})",
        kernel_name(program),
        printer.parameters().join(",\n    ")
    );
    match program.form {
        _ if program.residents.is_some() => {
            _ = writeln!(
                text,
                ".maxntid {}\n.minnctapersm {}",
                program.all_lanes().unwrap_or(1),
                program.residents.unwrap_or(1)
            );
        }
        Form::Lanes(lanes) => _ = writeln!(text, ".maxntid {lanes}"),
        // It would save registers by putting loads off until they are needed. This tells it that 64 are there to be used.
        _ if ir::live_words(program) <= 96 => text += ".maxntid 1024\n.minnctapersm 1\n",
        _ => {}
    }
    text + "{\n" + &printer.code + "    ret;\n}\n"
}

impl Scalar {
    /// The type of the instructions that compute with it.
    fn ptx_type(self) -> &'static str {
        match self {
            Self::Bool => "pred",
            Self::U8 | Self::U16 | Self::U32 => "u32",
            Self::I8 | Self::I16 | Self::I32 => "s32",
            Self::U64 => "u64",
            Self::I64 => "s64",
            Self::F16 | Self::Bf16 => "b16",
            Self::F32 => "f32",
            Self::F64 => "f64",
        }
    }

    /// The type of its register.
    fn register_type(self) -> &'static str {
        match self {
            Self::Bool | Self::F16 | Self::Bf16 => self.ptx_type(),
            _ if self.size() == 8 => "b64",
            _ => "b32",
        }
    }
}

fn literal(ty: Scalar, bits: u64) -> String {
    match ty {
        Scalar::Bool => format!("%{}", bits != 0),
        Scalar::F32 => format!("0f{bits:08X}"),
        Scalar::F64 => format!("0d{bits:016X}"),
        _ if ty.extend(bits).abs() < 1 << 31 => ty.extend(bits).to_string(),
        _ => format!("{bits:#x}"),
    }
}

impl Printer<'_> {
    /// Adds a line for each of the instructions, which semicolons part.
    fn instructions(&mut self, text: &str) {
        text.split("; ").for_each(|instruction| _ = writeln!(self.code, "    {instruction};"));
    }

    fn new_label(&mut self) -> String {
        self.labels += 1;
        format!("$L{}", self.labels)
    }

    fn place_label(&mut self, label: &str) {
        _ = writeln!(self.code, "{label}:");
    }

    fn name(&self, var: Var) -> String {
        format!("%{}_{}", plain(self.program.variable(var).name, "t"), var.0)
    }

    fn operand(&self, operand: Operand) -> String {
        operand
            .var()
            .map_or_else(|| literal(self.program.type_of(operand), operand.bits().unwrap_or(0)), |var| self.name(var))
    }

    fn parameters(&self) -> Vec<String> {
        let buffer = |memory| format!(".param .u64 .ptr .global .align 1 {}", self.memory_name(memory));
        let (mut parameters, arguments) = (Vec::from_iter(buffers(self.program).map(buffer)), MemoryId::ARGUMENTS);
        parameters.push(format!(
            ".param .align 8 .b8 {}[{}]",
            self.memory_name(arguments),
            self.program.memory(arguments).size
        ));
        parameters.extend(
            (0..self.program.maps.len()).map(|map| format!(".param .align 64 .b8 {}[128]", matrices::map_name(map))),
        );
        if let Some(reports) = self.program.reports {
            parameters.extend(reports.map(buffer).into_iter().chain([".param .u32 slot".to_owned()]));
        }
        parameters
    }

    fn registers(&mut self) {
        let mut vars = BTreeSet::new();
        ir::walk(&self.program.body, &mut |statement| {
            vars.extend(statement.results());
            statement.operands(&mut |operand| vars.extend(operand.var()));
            if let Statement::Loop(repeated) = statement
                && let Rounds::Counted { counter, .. } = repeated.rounds
            {
                vars.insert(counter);
            }
        });
        emit!(self, ".reg .pred %p, %true, %false; .reg .b32 %w<3>; .reg .b64 %d<3>");
        for ty in ["pred", "b16", "b32", "b64"] {
            let own = vars.iter().filter(|&&var| self.program.variable(var).ty.register_type() == ty);
            Vec::from_iter(own.map(|&var| self.name(var)))
                .chunks(8)
                .for_each(|names| emit!(self, ".reg .{ty} {}", names.join(", ")));
        }
        emit!(self, "mov.pred %true, 1; mov.pred %false, 0");
        for var in vars.into_iter().filter(|&var| self.program.variable(var).is_mutable) {
            self.copy(var, Operand::Constant(self.program.variable(var).ty, 0));
        }
    }

    fn copy(&mut self, var: Var, value: Operand) {
        emit!(self, "mov.{} {}, {}", self.program.variable(var).ty.ptx_type(), self.name(var), self.operand(value));
    }

    /// Says which line of Rust the next instructions come from.
    fn locate(&mut self, statement: &Statement) {
        let of_result = || statement.results().first().and_then(|&var| self.program.variable(var).origin);
        let Some(origin) = statement.access().and_then(|(address, _)| address.origin).or_else(of_result) else {
            return;
        };
        if self.place.replace(origin).is_none_or(|last| (last.file(), last.line()) != (origin.file(), origin.line())) {
            let file = self.files.iter().position(|file| *file == origin.file()).unwrap_or(self.files.len());
            self.files.extend((file == self.files.len()).then_some(origin.file()));
            _ = writeln!(self.code, "    .loc {} {} {}", file + 1, origin.line(), origin.column().min(u16::MAX.into()));
        }
    }

    fn block(&mut self, block: &Block) {
        for statement in block {
            self.statement(statement);
            self.hold_bases(statement.results());
        }
    }

    fn statement(&mut self, statement: &Statement) {
        self.locate(statement);
        self.note_steps(statement);
        match statement {
            Statement::Set(var, Expression::Copy(value)) => self.copy(*var, *value),
            Statement::Set(var, Expression::Apply(operation, operands)) => self.apply(*var, *operation, operands),
            Statement::Set(var, Expression::Builtin(builtin)) => self.builtin(*var, *builtin),
            Statement::Load(vars, address) => self.load(vars, address),
            Statement::Store(address, values) => self.store(address, values),
            Statement::Atomic(var, operation, address, operands) => self.atomic(*var, *operation, address, operands),
            Statement::AwaitKernels => self.await_kernels(),
            Statement::Prefetch(address) => {
                let (_, at) = self.address(address);
                emit!(self, "prefetch.global.L2 {at}");
            }
            Statement::Matrix(matrix) => self.matrix(matrix),
            Statement::If(condition, then, otherwise) => self.branch(*condition, then, otherwise),
            Statement::Labelled(label, body) => {
                self.block(body);
                self.place_label(&format!("$End{}", label.0));
            }
            Statement::Jump(label) => emit!(self, "bra $End{}", label.0),
            Statement::Loop(repeated) => self.repeat(repeated),
            Statement::Barrier(Scope::SubGroup) => emit!(self, "bar.warp.sync -1"),
            Statement::Barrier(Scope::WorkGroup) => emit!(self, "bar.sync {}", self.barrier()),
            Statement::Exchange(var, exchange, operands) => {
                let (result, value) = (self.name(*var), self.operand(operands[0]));
                match exchange {
                    Exchange::Shuffle => {
                        emit!(self, "shfl.sync.idx.b32 {result}, {value}, {}, 31, -1", self.operand(operands[1]))
                    }
                    // A lane whose operand is false inverts the votes. As a multiplication by a -1 that the assembler cannot
                    // see, that runs beside the logic unit, which is the bottleneck of a radix sort.
                    Exchange::Alike => emit!(
                        self,
                        "vote.sync.ballot.b32 {result}, {value}, -1; \
                         @!{value} mad.lo.s32 {result}, {result}, %minus_one, %minus_one"
                    ),
                    Exchange::Any(Scope::SubGroup) => emit!(self, "vote.sync.any.pred {result}, {value}, -1"),
                    Exchange::Any(Scope::WorkGroup) => {
                        emit!(self, "bar.red.or.pred {result}, {}, {value}", self.barrier())
                    }
                }
            }
            Statement::Check(..) | Statement::Attempt(..) | Statement::Parallel(_) => {
                emit!(self, "the program is not lowered")
            }
        }
    }

    fn await_kernels(&mut self) {
        // The assembler would move loads of read-only buffers above the wait, but not above a branch. This one is never taken.
        emit!(self, "griddepcontrol.wait; mov.u32 %xpu_waits, %nctaid.z; setp.ne.u32 %p, %xpu_waits, 1; @%p exit");
        // A work-group lets the next kernel start when it says so, or ends. To say so halves the rate at which short ones run.
        emit!(self, "mov.u32 %w0, %nctaid.x; mov.u32 %w1, %ctaid.x; sub.u32 %w0, %w0, %w1");
        emit!(self, "setp.le.u32 %p, %w0, {LAST_GROUPS}; @%p griddepcontrol.launch_dependents");
    }

    /// The number of the group's barrier, and that of its lanes if the work-group has others too.
    fn barrier(&self) -> String {
        self.program.producer.and(self.program.lanes).map_or("0".to_owned(), |lanes| format!("0, {lanes}"))
    }

    fn builtin(&mut self, var: Var, builtin: Builtin) {
        let result = self.name(var);
        match builtin {
            Builtin::LocalId => emit!(self, "mov.u32 {result}, %tid.x"),
            Builtin::LocalSize => emit!(self, "mov.u32 {result}, %ntid.x"),
            Builtin::GroupId => emit!(self, "mov.u32 {result}, %ctaid.x"),
            Builtin::FaultSlot => emit!(self, "ld.param.u32 {result}, [slot]"),
            Builtin::Address(memory) => emit!(self, "ld.param.u64 {result}, [{}]", self.memory_name(memory)),
        }
    }

    fn branch(&mut self, condition: Operand, then: &Block, otherwise: &Block) {
        let (not, then, otherwise) = if then.is_empty() { ("", otherwise, then) } else { ("!", then, otherwise) };
        let (skip, end) = (self.new_label(), self.new_label());
        emit!(self, "@{not}{} bra {skip}", self.operand(condition));
        self.block(then);
        if otherwise.is_empty() {
            return self.place_label(&skip);
        }
        emit!(self, "bra {end}");
        self.place_label(&skip);
        self.block(otherwise);
        self.place_label(&end);
    }

    fn repeat(&mut self, repeated: &Loop) {
        let (top, end, mut again) = (self.new_label(), self.new_label(), String::new());
        let outer_pointers = self.pointers.len();
        if let Rounds::Counted { counter, start, end: limit, step } = repeated.rounds {
            let (ty, name) = (self.program.variable(counter).ty.ptx_type(), self.name(counter));
            let test = format!("setp.lt.{ty} %p, {name}, {}", self.operand(limit));
            self.copy(counter, start);
            emit!(self, "{test}; @!%p bra {end}");
            again = self.step_pointers(&repeated.body, counter, step)
                + &format!("add.{ty} {name}, {name}, {}; {test}; @%p ", self.operand(step));
        }
        self.place_label(&top);
        if repeated.hint == Hint::Cold {
            emit!(self, ".pragma \"nounroll\"");
        }
        self.block(&repeated.body);
        emit!(self, "{again}bra {top}");
        self.place_label(&end);
        self.pointers.truncate(outer_pointers);
    }
}
