//! Picks a source's form, and builds each program once.

use std::{
    hash::{BuildHasher, RandomState},
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use dashmap::DashMap;
use twox_hash::XxHash3_128;

use super::{
    DiskCache, Program, Source,
    source::{check_is_text, reads_files},
};
use crate::{
    Error, ErrorKind, Result,
    backend::{Code, Form, SpecConstant},
    context::Context,
    sync::lock,
};

/// Beyond this many programs, an engine forgets those that nobody holds.
const MAX_PROGRAMS: usize = 256;

/// A slot is locked while its program builds, so other threads wait for that build and no other.
#[derive(Default)]
pub(crate) struct ProgramCache {
    slots: DashMap<u128, Arc<Mutex<Option<Program>>>>,
    /// How many programs the last sweep left. Sweeping again only at twice that keeps a hit constant in time.
    held: AtomicUsize,
}

impl ProgramCache {
    pub(crate) fn build(&self, context: &Arc<Context>, source: &Source) -> Result<Program> {
        let options = source.checked_options()?;
        let mut obstacle = None;
        let mut accepts = |form| context.driver.accepts(form).map_err(|error| obstacle.get_or_insert(error)).is_ok();

        let mut refused = None;
        if let Some(binary) = source.binary.as_ref().filter(|_| accepts(Form::Native)) {
            // SAFETY: the caller of `Source::binary` vouched for it.
            match unsafe { Program::load(context, binary, &options) } {
                Ok(program) => return Ok(program),
                Err(error) => refused = Some(error),
            }
        }
        if let Some(text) = source.ptx.as_ref().filter(|_| accepts(Form::Ptx)) {
            check_is_text(text)?;
            // SAFETY: the code is not a native binary.
            let build = || unsafe { Program::build(context, Code::Ptx(text), "", Default::default()) };
            match self.get(context, source, key(context, b"PTX", text.as_bytes(), "", &[]), (None, ""), build) {
                // The driver may be too old for it.
                Err(error) if error.kind() == ErrorKind::Unavailable => refused = Some(error),
                built => return built,
            }
        }
        if let Some(text) = source.cuda_c.as_ref().filter(|_| accepts(Form::CudaC)) {
            match self.build_cuda_c(context, source, &source.with_defines(text)?, &options) {
                // A backend opens its compiler only on a miss in the cache, and so learns late that it has none.
                Err(error) if error.kind() == ErrorKind::Unavailable => refused = Some(error),
                built => return built,
            }
        }
        if let Some(text) = source.opencl_c.as_ref().filter(|_| accepts(Form::OpenClC)) {
            let text = source.with_defines(text)?;
            if reads_files(&text, &options) {
                // Some drivers have a cache of their own that overlooks included files. A new option defeats it.
                let unique = RandomState::new().hash_one(std::time::SystemTime::now());
                let options = format!("{options} -DXPU_BUILD_{unique:x}");
                let program = Program::compile(context, &text, &options).map_err(|error| source.explain(error))?;
                // The files may have changed by the first launch, so their types are learnt now.
                let program = program.with_origin(&text, &options, None);
                program.learnt_signatures()?;
                return Ok(program);
            }
            let key = key(context, b"OpenCL C", text.as_bytes(), &options, &[]);
            let build = || Program::compile(context, &text, &options).map_err(|error| source.explain(error));
            return self.get(context, source, key, (Some(&text), &options), build);
        }
        if let Some(bytes) = source.spirv.as_ref().filter(|_| accepts(Form::SpirV)) {
            let key = key(context, b"SPIR-V", bytes, &options, &source.constants);
            let build =
                || Program::from_spirv(context, super::spirv::Module::read(bytes)?, &source.constants, &options);
            return self.get(context, source, key, (None, &options), build);
        }
        if !source.host.is_empty() && accepts(Form::Host) {
            // SAFETY: the code is not a native binary.
            return unsafe { Program::build(context, Code::Host(&source.host), "", Default::default()) };
        }
        let error = refused.or(obstacle).unwrap_or_else(|| Error::invalid("the source has no form"));
        Err(error.context(format_args!("cannot build a program on {}", context.device.id())))
    }

    fn build_cuda_c(&self, context: &Arc<Context>, source: &Source, text: &str, options: &str) -> Result<Program> {
        // SAFETY: the code is not a native binary.
        let build = || unsafe { Program::build(context, Code::CudaC(text), options, Default::default()) };
        match reads_files(text, options) {
            true => build(),
            false => self.get(
                context,
                source,
                key(context, b"CUDA C", text.as_bytes(), options, &[]),
                (None, options),
                build,
            ),
        }
    }

    /// `text` is the OpenCL C that `build` compiles, if that is the form.
    fn get(
        &self,
        context: &Arc<Context>,
        source: &Source,
        key: u128,
        (text, options): (Option<&str>, &str),
        build: impl FnOnce() -> Result<Program>,
    ) -> Result<Program> {
        let with_origin = |program: Program, entry| match text {
            Some(text) => program.with_origin(text, options, entry),
            None => program,
        };
        if source.uncached || !DiskCache::is_enabled() {
            return Ok(with_origin(build()?, None));
        }
        if !self.slots.contains_key(&key) && self.slots.len() > MAX_PROGRAMS.max(2 * self.held.load(Relaxed)) {
            self.slots.retain(|_, slot| {
                Arc::strong_count(slot) > 1 || lock(&**slot).as_ref().is_some_and(Program::is_shared)
            });
            self.held.store(self.slots.len(), Relaxed);
        }
        let slot = self.slots.entry(key).or_default().clone();
        let mut slot = lock(&*slot);
        if let Some(program) = &*slot {
            return Ok(program.clone());
        }

        let disk = DiskCache::from_env();
        let program = match &disk {
            Some(disk) => load_or_build(context, disk, key, options, build)?,
            None => build()?,
        };
        Ok(slot.insert(with_origin(program, disk.map(|disk| (disk, key)))).clone())
    }
}

fn load_or_build(
    context: &Arc<Context>,
    disk: &DiskCache,
    key: u128,
    options: &str,
    build: impl FnOnce() -> Result<Program>,
) -> Result<Program> {
    let stored = disk.load(key);
    // SAFETY: the checksum and the key show that this driver exported these bytes for this device.
    if let Some(program) = stored.as_ref().and_then(|binary| unsafe { Program::load(context, binary, options) }.ok()) {
        return Ok(program);
    }
    let program = build()?;
    if let Some(signatures_alone) = stored.filter(|binary| binary.native().is_empty()) {
        program.0.learnt.get_or_init(|| signatures_alone.signatures);
    } else if program.0.driver.is_worth_caching() {
        // A cache that cannot be written only costs the next process a build.
        let _ = program.export(&program.0.signatures).and_then(|binary| disk.store(key, &binary));
    }
    Ok(program)
}

/// Covers all that decides a build's result. Each part follows its length, so that no two lists hash alike.
pub(super) fn key(context: &Context, form: &[u8], code: &[u8], options: &str, constants: &[SpecConstant]) -> u128 {
    let (device, mut hasher) = (&context.device, XxHash3_128::new());
    let mut add = |part: &[u8]| {
        hasher.write(&(part.len() as u64).to_le_bytes());
        hasher.write(part);
    };
    let info = device.info();
    let (vendor, driver) = (info.vendor().unwrap_or_default(), info.driver_version_text().unwrap_or_default());
    for text in [device.backend().name(), info.name(), vendor, driver, options] {
        add(text.as_bytes());
    }
    add(info.extension_names().join(" ").as_bytes());
    add(&info.uuid().map_or([0; 16], |uuid| *uuid.as_bytes()));
    let ip_version = info.intel_gpu().and_then(|gpu| gpu.ip_version()).map(|version| version.raw());
    for number in [info.device_id(), info.compute_units(), ip_version] {
        add(&number.unwrap_or(0).to_le_bytes());
    }
    if let Some(version) = context.driver.compiler_version() {
        add(version.as_bytes());
    }
    add(form);
    add(code);
    for constant in constants {
        // Entries without this word may hold a module that lacks the value; see `Module::specialise`.
        add(b"default");
        add(&constant.id.to_le_bytes());
        add(&constant.value);
    }
    hasher.finish_128()
}
