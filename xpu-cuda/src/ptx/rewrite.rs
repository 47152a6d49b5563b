//! Makes the PTX of NVIDIA's OpenCL compiler fit for CUDA.
//!
//! That PTX expects services that only the OpenCL driver gives. Each is replaced here:
//!
//! | OpenCL's driver | On CUDA |
//! |---|---|
//! | sets registers with the offset and the size of the range | a hidden last parameter has them; see `prelude.cl` |
//! | passes an address for each `local` argument | the launch passes an offset into dynamic shared memory |
//! | allows 48 KiB of local memory | a kernel's own arrays move to dynamic shared memory if they need more |
//! | binds a `constant` argument to a bank of constant memory | all constant data is global, and read through the read-only cache |
//! | binds images and samplers | a kernel that takes one is emptied, and refuses every launch |
//! | lets a kernel call another | the callee gets a copy that is a device function |
//! | links `printf` | it is declared `.extern`, as CUDA C does |
//!
//! The text is edited in place, so all else stays as the compiler wrote it. Whatever needs a service that is not in the
//! table is refused, since CUDA would run some of it and give wrong results.

use xpu_core::{Error, ErrorKind, Result};

use super::{
    Declaration, HEADING, LOCAL_MARK, OBJECT_MARK, RANGE, RESERVED_MARK, Signatures,
    calls::with_callable_copies,
    edits::Edits,
    metadata,
    syntax::{self, Function, Outline, Token, extent, number},
};
use crate::grid::Range;

/// The dynamic shared memory that holds all `local` arguments.
const LOCAL_MEMORY: &str = "xpu_local";
/// A copy of the hidden parameter in shared memory, for functions that were not inlined and so cannot see it.
const SHARED_RANGE: &str = "xpu_shared_range";
/// CUDA allows no more shared memory than this unless it is dynamic. A copy of the range may need some of it.
const MAX_STATIC_BYTES: usize = (48 << 10) - 256;
/// The start of the prelude's stand-in registers, which end in an offset into the range.
const RANGE_REGISTER: &str = "%xpu_range_";

fn refusal(what: impl std::fmt::Display) -> Error {
    Error::unsupported(format!("the CUDA backend cannot run this OpenCL C: {what}; use the `opencl` backend"))
}

/// Gives the module for CUDA, and its kernels' signatures. `max_registers` limits each work-item of each kernel.
pub(crate) fn rewrite(module: &str, max_registers: Option<u32>) -> Result<(String, Signatures)> {
    let module = &with_callable_copies(module)?;
    let tokens = syntax::tokens(module)?;
    let outline = Outline::of(&tokens)?;
    let shares_range = outline.functions.iter().any(|function| !function.is_kernel && reads_range(function));
    let mut rewrite = Rewrite { max_registers, shares_range, ..Rewrite::default() };
    rewrite.outer_arrays(&tokens, &outline)?;
    for function in &outline.functions {
        if function.body.is_empty() {
            rewrite.declaration(function, &outline)?;
        } else if function.is_kernel {
            rewrite.kernel(function)?;
        } else {
            rewrite.range_reads(function.body, "shared", SHARED_RANGE)?;
        }
    }
    rewrite.module(&tokens)?;
    rewrite.edits.replace(extent(outline.metadata), "");
    Ok((HEADING.to_owned() + &rewrite.edits.apply(module), metadata::signatures(outline.metadata)?))
}

fn reads_range(function: &Function<'_, '_>) -> bool {
    function.body.iter().any(|token| token.text.starts_with(RANGE_REGISTER))
}

/// A `local` array, and its place if it moves to dynamic shared memory.
struct Array<'t, 'a> {
    declaration: &'t [Token<'a>],
    alignment: usize,
    start: usize,
}

/// Each is such as `.shared .align 4 .b8 name[64];`.
fn declarations<'t, 'a>(tokens: &'t [Token<'a>]) -> impl Iterator<Item = &'t [Token<'a>]> {
    let marks = [(0, ".shared"), (1, ".align"), (3, ".b8"), (5, "["), (8, ";")];
    tokens.windows(9).filter(move |tokens| marks.iter().all(|&(at, text)| tokens[at] == text))
}

/// Places arrays one after another from `end` on, and gives their new end too.
fn lay_out<'t, 'a>(
    declarations: impl Iterator<Item = &'t [Token<'a>]>,
    mut end: usize,
) -> Result<(Vec<Array<'t, 'a>>, usize)> {
    let mut arrays = Vec::new();
    for declaration in declarations {
        let alignment = number(&declaration[2])?.clamp(1, MAX_STATIC_BYTES);
        let start = end.next_multiple_of(alignment);
        end = start + number(&declaration[6])?.min(u32::MAX as usize);
        arrays.push(Array { declaration, alignment, start });
    }
    Ok((arrays, end))
}

/// Whether the bytes of a string, which start with the `=` of its declaration, have a format such as `%v4f`.
fn formats_a_vector(initialiser: &[Token<'_>]) -> bool {
    let bytes = initialiser.iter().take_while(|token| **token != ";").filter_map(|token| token.text.parse::<u8>().ok());
    let text = String::from_iter(bytes.map(char::from)).replace("%%", "");
    text.split('%')
        .skip(1)
        .any(|rest| rest.trim_start_matches(|c: char| c.is_ascii_digit() || "-+ #.".contains(c)).starts_with('v'))
}

#[derive(Default)]
struct Rewrite {
    edits: Edits,
    max_registers: Option<u32>,
    shares_range: bool,
    /// The largest that a `local` argument needs, or 0 if there is none.
    local_alignment: usize,
    /// The bytes at the start of dynamic shared memory that arrays outside any kernel have moved to.
    outer_bytes: usize,
}

impl Rewrite {
    /// The heading, the variables, and constant memory wherever it appears.
    fn module(&mut self, tokens: &[Token<'_>]) -> Result<()> {
        // Constant memory is faster, and can stay unless a pointer to it comes from the host or goes to `printf`.
        let prints = tokens.iter().any(|token| *token == "vprintf");
        let moves_constants = prints || tokens.windows(2).any(|pair| pair[0] == ".ptr" && pair[1] == ".const");
        for (at, token) in tokens.iter().enumerate() {
            let rest = &tokens[at..];
            match (token.text, rest.get(1).map_or("", |next| next.text)) {
                (",", "texmode_independent") => self.edits.replace(extent(&rest[..2]), ""),
                (".address_size", "64") => self.edits.insert(extent(&rest[..2]).end, self.variables()),
                (".address_size", _) => return Err(refusal("its addresses do not have 64 bits")),
                (".global", ".samplerref") => {
                    let len = rest.iter().position(|token| *token == ";").map_or(rest.len(), |last| last + 1);
                    self.edits.replace(extent(&rest[..len]), "");
                }
                (name, "[") if prints && name.starts_with("_$_str") && formats_a_vector(&rest[4.min(rest.len())..]) => {
                    return Err(refusal("CUDA's `printf` has no format for vectors, so print each component"));
                }
                (word, _) if word.starts_with("%envreg") => {
                    return Err(refusal(format_args!("it reads {word}, which only the OpenCL driver sets")));
                }
                (word, _)
                    if moves_constants
                        && !word.starts_with('"')
                        && word.split('.').skip(1).any(|part| part == "const") =>
                {
                    let global = if word.starts_with("ld.const.") { ".global.nc" } else { ".global" };
                    self.edits.replace(extent(&rest[..1]), word.replacen(".const", global, 1));
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn variables(&self) -> String {
        let mut text = String::new();
        if self.local_alignment > 0 {
            text += &format!("\n.extern .shared .align {} .b8 {LOCAL_MEMORY}[];", self.local_alignment.max(16));
        }
        if self.shares_range {
            text += &format!("\n.shared .align 8 .b8 {SHARED_RANGE}[{}];", Range::BYTES);
        }
        text
    }

    /// A function that is declared and never defined is one that OpenCL's driver would link.
    fn declaration(&mut self, function: &Function<'_, '_>, outline: &Outline<'_, '_>) -> Result<()> {
        let name = function.name.text;
        if function.is_kernel {
            return Err(refusal(format_args!("it enqueues `{name}` from the device")));
        }
        if outline.functions.iter().any(|other| other.name == name && !other.body.is_empty()) {
            return Ok(());
        }
        match name {
            "vprintf" => self.edits.insert(extent(function.all).start, ".extern "),
            _ if name.starts_with("__") => return Err(refusal(format_args!("it calls the OpenCL driver's `{name}`"))),
            _ => {
                return Err(Error::new(
                    ErrorKind::Build,
                    format!("the program calls `{name}`, which it does not define"),
                ));
            }
        }
        Ok(())
    }

    fn kernel(&mut self, kernel: &Function<'_, '_>) -> Result<()> {
        let declared = kernel.parameters.iter().map(|tokens| Declaration::read(tokens)).collect::<Result<Vec<_>>>()?;
        let mut parameters = Vec::new();
        for (parameter, tokens) in declared.iter().zip(&kernel.parameters) {
            let name = parameter.name;
            parameters.push(match parameter.space {
                _ if parameter.is_object => format!(".param .u64 {name}{OBJECT_MARK}"),
                Some(".shared") => format!(".param .u64 {}", self.local_parameter(parameter, kernel.body)?),
                Some(".const") => format!(".param .u64 {name}"),
                Some(".global") | None => tokens.iter().map(|token| token.text).collect::<Vec<_>>().join(" "),
                Some(space) => return Err(refusal(format_args!("`{name}` points into {space} memory"))),
            });
        }
        if reads_range(kernel) || self.shares_range {
            parameters.push(format!(".param .align 8 .b8 {RANGE}[{}]", Range::BYTES));
        }
        let body = extent(kernel.body);
        let list = extent(&[kernel.name]).end..kernel.directives.first().map_or(body.start, |first| first.at);
        let limit = self.max_registers.map_or_else(String::new, |most| format!(".maxnreg {most}\n"));
        let lines: Vec<String> = parameters.iter().map(|parameter| format!("\n\t{parameter}")).collect();
        self.edits.replace(list, format!("({}\n)\n{limit}", lines.join(",")));

        if declared.iter().any(|parameter| parameter.is_object) {
            self.edits.replace(body, "{\n\tret;\n}");
            return Ok(());
        }
        if self.shares_range {
            // Every work-item stores the same words before it reads them, so none has to wait for another.
            let copy = |at| format!(" ld.param.b64 word, [{RANGE}+{at}]; st.shared.b64 [{SHARED_RANGE}+{at}], word;");
            let copies: String = (0..Range::BYTES).step_by(8).map(copy).collect();
            self.edits.insert(body.start + 1, format!("\n\t{{ .reg .b64 word;{copies} }}"));
        }
        self.local_arrays(kernel.body)?;
        self.range_reads(kernel.body, "param", RANGE)
    }

    /// An array that a function which was not inlined uses is declared outside its kernel. If some kernel might not have
    /// room for all of those beside its own, they move to the start of every kernel's dynamic shared memory.
    fn outer_arrays(&mut self, tokens: &[Token<'_>], outline: &Outline<'_, '_>) -> Result<()> {
        let is_outer = |token: &Token<'_>| !outline.functions.iter().any(|f| extent(f.all).contains(&token.at));
        let (arrays, end) = lay_out(declarations(tokens).filter(|tokens| is_outer(&tokens[0])), 0)?;
        for function in &outline.functions {
            if !arrays.is_empty() && lay_out(declarations(function.body), end)?.1 > MAX_STATIC_BYTES {
                self.outer_bytes = end;
                self.make_dynamic(&arrays, tokens);
                break;
            }
        }
        Ok(())
    }

    /// Moves a kernel's own `local` arrays to dynamic shared memory, if they are too large to be static.
    fn local_arrays(&mut self, body: &[Token<'_>]) -> Result<()> {
        let (arrays, end) = lay_out(declarations(body), self.outer_bytes)?;
        if end > MAX_STATIC_BYTES || self.outer_bytes > 0 {
            let mark = format!("\n\t.reg .b32 {RESERVED_MARK}{};", end.min(u32::MAX as usize));
            self.edits.insert(extent(body).start + 1, mark);
            self.make_dynamic(&arrays, body);
        }
        Ok(())
    }

    fn make_dynamic(&mut self, arrays: &[Array<'_, '_>], scope: &[Token<'_>]) {
        for &Array { declaration, alignment, start } in arrays {
            self.local_alignment = self.local_alignment.max(alignment);
            self.edits.replace(extent(declaration), "");
            for mention in scope.iter().filter(|token| **token == declaration[4].text) {
                self.edits.replace(extent(&[*mention]), format!("{LOCAL_MEMORY}+{start}"));
            }
        }
    }

    /// Makes each load of a `local` parameter add the start of dynamic shared memory. Gives the parameter's new name.
    fn local_parameter(&mut self, parameter: &Declaration<'_>, body: &[Token<'_>]) -> Result<String> {
        // A `local void*` declares an alignment of 1, and may be cast to any vector that one instruction loads.
        let (old, alignment) = (parameter.name, parameter.alignment.filter(|&bytes| bytes > 1).unwrap_or(16));
        let name = format!("{old}{LOCAL_MARK}{alignment}");
        self.local_alignment = self.local_alignment.max(alignment);
        for at in (0..body.len()).filter(|&at| body[at] == old) {
            let statement = body.get(at.saturating_sub(4)..at + 3).unwrap_or_default();
            let texts: Vec<&str> = statement.iter().map(|token| token.text).collect();
            let (bits, target) = match texts[..] {
                ["ld.param.u64" | "ld.param.b64", target, ",", "[", _, "]", ";"] => (64, target),
                ["ld.param.u32" | "ld.param.b32", target, ",", "[", _, "]", ";"] => (32, target),
                _ => return Err(refusal(format_args!("it uses `{old}` in another way than by loading it"))),
            };
            let sum =
                format!("ld.param.u64 offset, [{name}]; mov.u64 start, {LOCAL_MEMORY}; add.u64 start, start, offset");
            self.edits.replace(
                extent(statement),
                format!("{{ .reg .b64 start, offset; {sum}; cvt.u{bits}.u64 {target}, start; }}"),
            );
        }
        Ok(name)
    }

    /// Turns each of the prelude's moves into a load from `variable`, which is in the state space `space`.
    fn range_reads(&mut self, body: &[Token<'_>], space: &str, variable: &str) -> Result<()> {
        for (at, token) in body.iter().enumerate() {
            let Some(offset) = token.text.strip_prefix(RANGE_REGISTER) else { continue };
            let statement = &body[at.saturating_sub(3)..=at];
            match statement.iter().map(|token| token.text).collect::<Vec<_>>()[..] {
                ["{", ".reg", _, _] => {}
                [mov @ ("mov.b32" | "mov.b64"), target, ",", _] => {
                    let bits = &mov["mov.b".len()..];
                    self.edits
                        .replace(extent(statement), format!("ld.{space}.b{bits} {target}, [{variable}+{offset}]"));
                }
                _ => return Err(refusal(format_args!("it uses {}, which is xpu's own", token.text))),
            }
        }
        Ok(())
    }
}
