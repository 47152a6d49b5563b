//! Reads the kernels of a PTX module, and makes the PTX of NVIDIA's OpenCL compiler fit for CUDA.
//!
//! A rewritten module is ordinary PTX, and is stored as the program's binary. All that a launch must know about it is
//! in the names below, so they and the layout of [`Range`](crate::grid::Range) must stay as they are.

mod calls;
mod edits;
mod metadata;
mod rewrite;
mod syntax;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub(crate) use rewrite::rewrite;
use syntax::{Function, Outline, Token, malformed, number};
use xpu_core::{Error, ErrorKind, Result, backend::Parameter};

pub(crate) const PRELUDE: &str = include_str!("prelude.cl");

/// The first line of a rewritten module.
const HEADING: &str = "// OpenCL C, rewritten for CUDA by xpu.\n";
/// The hidden last parameter of a kernel that asks for its work-items' ids.
const RANGE: &str = "xpu_range";
/// In the name of a parameter that is an offset into dynamic shared memory. Its alignment follows.
const LOCAL_MARK: &str = "$xpu_local_";
/// Starts the name of a register that is only declared. The bytes that the kernel's own arrays take at the start of
/// dynamic shared memory follow.
const RESERVED_MARK: &str = "%xpu_reserved_";
/// The name of a register of a kernel that itself waits for the end of the one before it.
const WAITS_MARK: &str = "%xpu_waits";
/// Ends the name of a parameter that was an image or a sampler.
const OBJECT_MARK: &str = "$xpu_object";
/// Ends the name of a parameter that is a [tensor map](crate::tensor_map).
const TENSOR_MARK: &str = "$xpu_tensor";

/// Each kernel's parameters as OpenCL C declares them.
pub(crate) type Signatures = BTreeMap<String, Vec<Parameter>>;

/// What a launch puts into a parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Slot {
    /// A value of this size, or an address if that is 8.
    Bytes(usize),
    /// The offset of a `local` argument in the launch's dynamic shared memory.
    Local { alignment: usize },
    /// The tensor map that its argument describes.
    TensorMap,
    /// Nothing: the kernel cannot be launched.
    Object,
}

impl Slot {
    pub(crate) fn bytes(self) -> usize {
        match self {
            Self::Bytes(size) => size,
            Self::TensorMap => 128,
            Self::Local { .. } | Self::Object => 8,
        }
    }
}

/// What a launch must know about a kernel.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Entry {
    pub(crate) name: String,
    /// The parameters that the user passes.
    pub(crate) slots: Vec<Slot>,
    /// The alignment of each parameter, the hidden one included. `None` for machine code.
    pub(crate) alignments: Option<Vec<usize>>,
    pub(crate) required_block: Option<[usize; 3]>,
    /// Bytes of dynamic shared memory that come before those of its arguments.
    pub(crate) reserved_bytes: usize,
    /// Whether it may start while the kernel before it still runs.
    pub(crate) starts_early: bool,
    /// Whether it learns its place in the range from the hidden parameter alone, and never from the grid.
    pub(crate) was_opencl_c: bool,
    /// Whether it has that parameter.
    pub(crate) takes_range: bool,
}

/// The kernels of a module that CUDA can load.
pub(crate) fn entries(module: &str) -> Result<Vec<Entry>> {
    let tokens = syntax::tokens(module)?;
    let outline = Outline::of(&tokens)?;
    // CUDA would load some such modules, and run them with the wrong ids.
    if tokens.iter().any(|token| *token == "texmode_independent") {
        let message = "the PTX is a binary of NVIDIA's OpenCL driver, which CUDA cannot run; build its source instead";
        return Err(Error::new(ErrorKind::Build, message));
    }
    let kernels = outline.functions.iter().filter(|function| function.is_kernel && !function.body.is_empty());
    kernels.map(|kernel| Entry::read(kernel, module.starts_with(HEADING))).collect()
}

impl Entry {
    fn read(kernel: &Function<'_, '_>, was_opencl_c: bool) -> Result<Self> {
        let mut declared =
            kernel.parameters.iter().map(|tokens| Declaration::read(tokens)).collect::<Result<Vec<_>>>()?;
        let alignments = Some(declared.iter().map(Declaration::own_alignment).collect());
        let takes_range = declared
            .pop_if(|last| last.name == RANGE && last.own_alignment() == 8 && last.bytes == crate::grid::Range::BYTES)
            .is_some();
        let slot = |parameter: &Declaration<'_>| match parameter.name.rsplit_once(LOCAL_MARK) {
            Some((_, alignment)) if parameter.bytes == 8 => {
                let alignment = alignment.parse().ok().filter(|bytes: &u16| bytes.is_power_of_two());
                Ok(Slot::Local {
                    alignment: alignment.ok_or_else(|| malformed("a local parameter has no alignment"))?.into(),
                })
            }
            _ if parameter.name.ends_with(OBJECT_MARK) => Ok(Slot::Object),
            _ if parameter.name.ends_with(TENSOR_MARK) && parameter.bytes == 128 => Ok(Slot::TensorMap),
            _ => Ok(Slot::Bytes(parameter.bytes)),
        };
        let reserved = kernel.body.iter().find_map(|token| token.text.strip_prefix(RESERVED_MARK));
        Ok(Self {
            name: kernel.name.text.to_owned(),
            slots: declared.iter().map(slot).collect::<Result<_>>()?,
            alignments,
            required_block: required_block(kernel.directives)?,
            reserved_bytes: reserved.and_then(|bytes| bytes.parse::<u32>().ok()).unwrap_or(0) as usize,
            starts_early: kernel.body.iter().any(|token| *token == WAITS_MARK),
            was_opencl_c,
            takes_range,
        })
    }
}

/// The one to three sizes of `.reqntid`.
fn required_block(directives: &[Token<'_>]) -> Result<Option<[usize; 3]>> {
    let Some(at) = directives.iter().position(|token| *token == ".reqntid") else { return Ok(None) };
    let given =
        directives[at + 1..].iter().take_while(|token| !token.text.starts_with('.')).filter(|token| **token != ",");
    let mut sizes = [1; 3];
    for (size, token) in sizes.iter_mut().zip(given) {
        *size = number(token)?;
    }
    Ok(Some(sizes))
}

/// A kernel's parameter, such as `.param .u64 .ptr .shared .align 4 name` or `.param .align 8 .b8 name[24]`.
struct Declaration<'a> {
    name: &'a str,
    bytes: usize,
    /// Of what it points to if it is a pointer, and else of itself.
    alignment: Option<usize>,
    /// The state space that it points into, such as `.shared`.
    space: Option<&'a str>,
    /// Whether it is a texture, surface or sampler.
    is_object: bool,
    /// The size of its type, or of one element if it is an array.
    element_bytes: usize,
    is_pointer: bool,
}

impl<'a> Declaration<'a> {
    /// No driver takes more bytes of parameters.
    const MAX_BYTES: usize = 32 << 10;

    fn own_alignment(&self) -> usize {
        self.alignment.filter(|_| !self.is_pointer).unwrap_or(0).max(self.element_bytes)
    }

    fn read(tokens: &[Token<'a>]) -> Result<Self> {
        let (mut parameter, mut count) = (
            Self {
                name: "",
                bytes: 0,
                alignment: None,
                space: None,
                is_object: false,
                element_bytes: 0,
                is_pointer: false,
            },
            1,
        );
        let mut tokens = tokens.iter();
        while let Some(token) = tokens.next() {
            let mut operand = || tokens.next().map_or_else(|| Err(malformed("a parameter is cut short")), number);
            match token.text {
                ".param" | "]" => {}
                ".ptr" => parameter.is_pointer = true,
                ".align" => parameter.alignment = Some(operand()?),
                "[" => count = operand()?.saturating_mul(count),
                ".global" | ".const" | ".shared" | ".local" => parameter.space = Some(token.text),
                ".texref" | ".surfref" | ".samplerref" => (parameter.bytes, parameter.is_object) = (8, true),
                ".b8" | ".u8" | ".s8" => parameter.bytes = 1,
                ".b16" | ".u16" | ".s16" | ".f16" => parameter.bytes = 2,
                ".b32" | ".u32" | ".s32" | ".f32" | ".f16x2" => parameter.bytes = 4,
                ".b64" | ".u64" | ".s64" | ".f64" => parameter.bytes = 8,
                ".b128" => parameter.bytes = 16,
                name if parameter.name.is_empty() && !name.starts_with('.') => parameter.name = name,
                other => return Err(malformed(format_args!("a parameter has `{other:.64}`"))),
            }
        }
        parameter.element_bytes = parameter.bytes;
        parameter.bytes = parameter.bytes.saturating_mul(count);
        if parameter.name.is_empty() || !(1..=Self::MAX_BYTES).contains(&parameter.bytes) {
            return Err(malformed(format_args!(
                "parameter `{:.64}` needs a name, and 1 byte to 32 KiB",
                parameter.name
            )));
        }
        Ok(parameter)
    }
}
