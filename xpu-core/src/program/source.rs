//! A program before it is built: its forms and its options.

use std::{borrow::Cow, path::Path, sync::Arc};

use bytemuck::Pod;

use crate::{
    Binary, Error, ErrorKind, Result,
    backend::SpecConstant,
    host::{HostFunction, HostKernel},
};

/// A program in one or more forms, with its build options. An engine builds the first form that it can, of: a native
/// binary, PTX, CUDA C, OpenCL C, SPIR-V, host functions. A `&str` or `String` converts to OpenCL C alone.
///
/// ```
/// use xpu_core::{NdRange, Source};
///
/// let source = Source::from("kernel void scale(global float* x) { x[get_global_id(0)] *= FACTOR; }")
///     .define("FACTOR", "2.0f")
///     .option("-cl-mad-enable")
///     .host_kernel("scale", |_: &NdRange, x: &mut [f32]| x.iter_mut().for_each(|x| *x *= 2.0));
/// let program = xpu_core::host::device().open()?.build(source)?;
/// assert_eq!(program.kernel_names(), ["scale"]);
/// # Ok::<(), xpu_core::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Source {
    pub(super) binary: Option<Binary>,
    pub(super) ptx: Option<Arc<str>>,
    pub(super) cuda_c: Option<Arc<str>>,
    pub(super) opencl_c: Option<Arc<str>>,
    pub(super) spirv: Option<Arc<[u8]>>,
    pub(super) host: Vec<HostKernel>,
    pub(super) constants: Vec<SpecConstant>,
    pub(super) uncached: bool,
    defines: Vec<(String, String)>,
    options: Vec<String>,
    fault: Option<Error>,
}

impl Source {
    /// No form yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the OpenCL C form.
    pub fn opencl_c(mut self, text: &str) -> Self {
        self.opencl_c = Some(trimmed(text));
        self
    }

    /// Sets the CUDA C form, which the CUDA backend builds where NVRTC is installed. Declare kernels `extern "C"`, or
    /// they have C++'s mangled names. Launches are checked for the number and the sizes of arguments only.
    pub fn cuda_c(mut self, text: &str) -> Self {
        self.cuda_c = Some(trimmed(text));
        self
    }

    /// Sets the PTX form for the CUDA backend, as `nvcc -ptx` writes it. A cubin goes to [`binary`](Self::binary).
    /// Launches are checked for the number and the sizes of arguments only.
    pub fn ptx(mut self, text: &str) -> Self {
        self.ptx = Some(trimmed(text));
        self
    }

    /// Sets the SPIR-V form: a module for the OpenCL environment, as in a `.spv` file.
    pub fn spirv(mut self, bytes: &[u8]) -> Self {
        self.spirv = Some(bytes.into());
        self
    }

    /// Sets the native form. If the driver refuses it, another form is built.
    ///
    /// # Safety
    /// The binary is one that a driver exported, unchanged, for the kind of device that will build this source.
    /// Drivers do not check theirs, and on a CPU it is machine code.
    pub unsafe fn binary(mut self, binary: Binary) -> Self {
        self.binary = Some(binary);
        self
    }

    /// Adds a kernel for the host backend. See [`HostFunction`] for what it may take.
    pub fn host_kernel<Marker>(mut self, name: &str, function: impl HostFunction<Marker>) -> Self {
        self.host.retain(|kernel| kernel.name() != name);
        self.host.push(HostKernel::new(name, function));
        self
    }

    /// Defines a macro for the OpenCL C and CUDA C forms. The value is one line, and may hold spaces and quotes.
    pub fn define(mut self, name: &str, value: impl std::fmt::Display) -> Self {
        let value = value.to_string();
        let is_identifier = name.bytes().all(|b| b == b'_' || b.is_ascii_alphanumeric())
            && name.starts_with(|c: char| !c.is_ascii_digit());
        if !is_identifier {
            return self.refuse(format!("cannot define `{name:.64}`: a macro's name is a C identifier"));
        }
        let opens_comment = value.rfind("/*").is_some_and(|start| !value[start + 2..].contains("*/"));
        let continues = ["\\", "??/"].iter().any(|splice| value.trim_end().ends_with(splice));
        if value.contains(['\n', '\r', '\0']) || opens_comment || continues {
            return self.refuse(format!("cannot define `{name}`: its value must end on the same line"));
        }
        self.defines.retain(|(defined, _)| defined != name);
        self.defines.push((name.to_owned(), value));
        self
    }

    /// Adds compiler options as the driver takes them, such as `-cl-std=CL2.0`.
    pub fn option(mut self, option: &str) -> Self {
        if option.contains('\0') {
            return self.refuse("a build option holds a NUL".into());
        }
        self.options.push(option.to_owned());
        self
    }

    /// Adds a folder in which `#include` looks. Source that includes files is never cached.
    pub fn include_dir(self, folder: impl AsRef<Path>) -> Self {
        let folder = folder.as_ref();
        match folder.to_str().filter(|text| !text.is_empty() && !text.contains(['"', '\'', '\n'])) {
            Some(text) if text.contains(char::is_whitespace) => self.option(&format!("-I \"{text}\"")),
            Some(text) => self.option(&format!("-I {text}")),
            None => self.refuse(format!("drivers cannot take the include folder {folder:?}: use UTF-8 and no quotes")),
        }
    }

    /// Sets a specialisation constant of the SPIR-V form, by its `SpecId`. A `bool` is given as a `u8`.
    pub fn spec_constant(mut self, id: u32, value: impl Pod) -> Self {
        self.constants.retain(|constant| constant.id != id);
        self.constants.push(SpecConstant { id, value: bytemuck::bytes_of(&value).to_vec() });
        self
    }

    /// Builds it anew each time, and keeps it out of the cache.
    pub fn uncached(mut self) -> Self {
        self.uncached = true;
        self
    }

    /// Keeps the first fault for the build to report.
    fn refuse(mut self, message: String) -> Self {
        self.fault.get_or_insert_with(|| Error::invalid(message));
        self
    }

    /// Names the likely cause of a failed build, where the compiler's own words would hide it.
    pub(super) fn explain(&self, error: Error) -> Error {
        let spaced = self.options.iter().find_map(|option| option.strip_prefix("-I \"")?.strip_suffix('"'));
        // A compiler that got as far as the source says which file it lacks, or has another complaint.
        let is_other = error.build_log().is_some_and(|log| log.contains("error:") && !log.contains("not found"));
        match spaced.filter(|_| error.kind() == ErrorKind::Build && !is_other) {
            Some(folder) => error.context(format_args!(
                "the include folder `{folder}` has a space in its path, which some drivers cannot take; if the files \
                 are there, name it by a link or a relative path that has none"
            )),
            None => error,
        }
    }

    pub(super) fn checked_options(&self) -> Result<String> {
        self.fault.clone().map_or_else(|| Ok(self.options.join(" ")), Err)
    }

    /// The text with its defines in front. They are not passed as options, which each driver splits in its own way.
    pub(super) fn with_defines<'a>(&self, text: &'a str) -> Result<Cow<'a, str>> {
        check_is_text(text)?;
        let defines: String = self.defines.iter().map(|(name, value)| format!("#define {name} {value}\n")).collect();
        Ok(if defines.is_empty() { text.into() } else { format!("{defines}#line 1\n{text}").into() })
    }
}

/// Without the byte order mark that an editor may add, or the NUL that ends a C string.
fn trimmed(text: &str) -> Arc<str> {
    text.trim_start_matches('\u{feff}').trim_end_matches('\0').into()
}

pub(super) fn check_is_text(text: &str) -> Result<()> {
    match text.contains('\0') {
        true => Err(Error::invalid("the source holds a NUL; is it UTF-16, or a binary?")),
        false => Ok(()),
    }
}

impl From<&str> for Source {
    fn from(opencl_c: &str) -> Self {
        Self::new().opencl_c(opencl_c)
    }
}

impl From<String> for Source {
    fn from(opencl_c: String) -> Self {
        opencl_c.as_str().into()
    }
}

impl From<&String> for Source {
    fn from(opencl_c: &String) -> Self {
        opencl_c.as_str().into()
    }
}

impl From<&Self> for Source {
    fn from(source: &Self) -> Self {
        source.clone()
    }
}

/// Whether a build may read files. In doubt it says yes, which only costs the cache.
pub(super) fn reads_files(text: &str, options: &str) -> bool {
    let mut joined = String::with_capacity(text.len());
    for line in text.split(['\n', '\r']).filter(|line| !line.is_empty()) {
        match ["\\", "??/"].iter().find_map(|splice| line.trim_end().strip_suffix(splice)) {
            Some(continued) => joined += continued,
            None => joined.extend([line, "\n"]),
        }
    }
    // A directive follows `#`, its digraph or trigraph, or a comment. The last case is `__has_include`.
    let is_directive = |(at, _): (usize, &str)| {
        let before = joined[..at].trim_end_matches([' ', '\t', '\x0b', '\x0c']);
        ["#", "%:", "??=", "*/", "__has_"].iter().any(|start| before.ends_with(start))
    };
    let names_file = |option: &str| {
        ["-include", "--include", "--pre-include", "-imacros", "@"].iter().any(|o| option.starts_with(o))
    };
    ["include", "import", "embed"].iter().any(|word| joined.match_indices(word).any(is_directive))
        || options.split_whitespace().any(names_file)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_an_include_is_found() {
        for text in ["#include \"a\"", " #  include <a>", "#/**/include A", "#inc\\\r\nlude \"a\"", "%:include \"a\""] {
            assert!(reads_files(text, ""), "{text}");
        }
        assert!(reads_files("", "-w -include a.h"));
        assert!(!reads_files("// include this notice\nkernel void include_all() {}", "-I include"));
    }

    #[test]
    fn a_define_cannot_leave_its_line() {
        for (name, value) in [("A B", "1"), ("", "1"), ("A", "1\n#error"), ("A", "1 \\"), ("A", "/* 1")] {
            assert!(Source::new().define(name, value).checked_options().is_err(), "{name} {value}");
        }
        assert_eq!(Source::new().define("A", "1 -D \"B\"").checked_options().unwrap(), "");
    }
}
