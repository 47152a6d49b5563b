//! Builds, binaries, SPIR-V and the cache in memory.

use xpu::{Binary, ErrorKind::*, Result, prelude::*};

use crate::{kernels, support::*};

fn run(queue: &Queue, source: impl Into<Source>) -> Result<u32> {
    let (kernel, mut out) = (queue.engine().build(source)?.kernel("answer")?, UsmVec::zeroed(queue, 1)?);
    // SAFETY: each `answer` writes element 0.
    unsafe { kernel.launch(queue, 1, (&mut out,)) }?;
    out.get(0)
}

const ANSWER: &str = "kernel void answer(global uint* out) { *out = VALUE; }";

#[test]
fn defines_and_options_reach_the_compiler_as_written() {
    each_driver_queue(|queue| {
        assert_eq!(run(queue, Source::from(ANSWER).define("VALUE", "sizeof(\"a -D b\") * 6"))?, 42);
        assert_eq!(run(queue, Source::from(ANSWER).define("VALUE", 7))?, 7);
        assert_eq!(run(queue, Source::from(ANSWER).option("-DVALUE=8"))?, 8);
        assert_eq!(run(queue, Source::from(format!("\u{feff}{ANSWER}\r\n\0")).define("VALUE", 9))?, 9);
        refused(run(queue, Source::from(ANSWER).define("VALUE", "1\n#error")), InvalidInput, &["same line"]);
        Ok(())
    });
}

#[test]
fn a_failed_build_carries_the_log_with_the_users_line_numbers() {
    each_driver_queue(|queue| {
        let source = Source::from("kernel void k() {\n\n  undeclared_name = 1;\n}").define("A", 1).define("B", 2);
        let error = queue.engine().build(source).unwrap_err();
        assert!(error.build_log().is_some_and(|log| log.contains("undeclared_name") && log.contains(":3:")), "{error}");
        refused(Err::<(), _>(error), Build, &["undeclared_name"]);
        Ok(())
    });
}

#[test]
fn a_missing_kernel_or_form_says_what_there_is() {
    each_default_queue(|queue| {
        refused(kernels::program(queue.engine())?.kernel("saxpy"), NotFound, &["`saxpy`", "add, axpy"]);
        let (source, advice) = match is_host(queue.device()) {
            true => (Source::from(ANSWER), "host_kernel"),
            false => (Source::new().host_kernel("idle", |_: &NdRange| {}), ""),
        };
        refused(queue.engine().build(source), Unsupported, &[advice]);
        Ok(())
    });
}

#[test]
fn an_exported_binary_loads_with_its_signatures() {
    each_driver_queue(|queue| {
        let stored = kernels::program(queue.engine())?.binary()?.to_bytes();
        let queue = &queue.device().open()?.create_queue()?;
        // SAFETY: this device has just exported the binary.
        let axpy =
            queue.engine().build(unsafe { Source::new().binary(Binary::from_bytes(&stored)?) })?.kernel("axpy")?;
        let (mut y, x) = (UsmVec::filled(queue, 1, 1f32)?, UsmVec::filled(queue, 1, 3f32)?);
        // SAFETY: one item touches element 0.
        unsafe {
            refused(axpy.launch(queue, 1, (&mut y, &x, 2u32)), ArgumentMismatch, &["expected float, got u32"]);
            axpy.launch(queue, 1, (&mut y, &x, 2f32))?;
        }
        assert_eq!(y.get(0)?, 7.0);
        assert!(queue.device().loads_native_binaries());
        Ok(())
    });
}

#[test]
fn an_included_file_is_read_again_for_each_build() {
    each_driver_queue(|queue| {
        let folder = tempfile::tempdir().unwrap();
        let source = Source::from(format!("#include \"value.h\"\n{ANSWER}")).include_dir(folder.path());
        for value in [1, 2] {
            std::fs::write(folder.path().join("value.h"), format!("#define VALUE {value}\n")).unwrap();
            assert_eq!(run(queue, &source)?, value);
        }
        Ok(())
    });
}

#[test]
fn an_include_folder_with_a_space_works_or_is_named_as_the_cause() {
    each_driver_queue(|queue| {
        let folder = tempfile::Builder::new().prefix("my headers").tempdir().unwrap();
        std::fs::write(folder.path().join("value.h"), "#define VALUE 7\n").unwrap();
        match run(queue, Source::from(format!("#include \"value.h\"\n{ANSWER}")).include_dir(folder.path())) {
            Ok(value) => assert_eq!(value, 7),
            failed => refused(failed, Build, &["my headers", "has a space"]),
        }
        Ok(())
    });
}

#[test]
fn a_successful_build_has_its_warnings_in_its_log() {
    each_driver_queue(|queue| {
        // PoCL's own cache has no log to give for a source that it has seen.
        let source = Source::from(format!("#warning mind the gap\n{ANSWER}")).define("VALUE", std::process::id());
        let log = queue.engine().build(source.uncached())?.build_log()?;
        let drops_warnings = setup() == "rusticl" || queue.device().info().vendor_id() == Some(xpu::VendorId::NVIDIA);
        assert!(log.contains("mind the gap") || drops_warnings, "{log}");
        Ok(())
    });
}

#[test]
fn threads_that_ask_for_one_program_share_one_build() {
    each_driver_queue(|queue| {
        let source = Source::from(ANSWER).define("VALUE", 31);
        let programs = std::thread::scope(|scope| {
            let threads: Vec<_> = (0..4).map(|_| scope.spawn(|| queue.engine().build(&source))).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).collect::<Result<Vec<_>>>()
        })?;
        assert!(programs.iter().all(|program| *program == programs[0]));
        assert_ne!(queue.engine().build(source.uncached())?, programs[0]);
        Ok(())
    });
}

#[test]
fn a_drivers_compiler_does_not_overflow_the_callers_stack() {
    each_driver_queue(|queue| {
        // A compiler recurses once for each term.
        let text = format!("kernel void answer(global uint* out) {{ *out = 42{}; }}", " + *out".repeat(500));
        let build = || queue.engine().build(Source::from(text).uncached());
        let small = std::thread::Builder::new().stack_size(128 << 10);
        let program = std::thread::scope(|scope| small.spawn_scoped(scope, build).unwrap().join().unwrap())?;
        assert_eq!(program.kernel("answer")?.name(), "answer");
        Ok(())
    });
}

#[test]
fn spirv_runs_with_constants_and_checked_arguments_and_bad_bytes_are_errors() {
    const MODULE: &[u8] = include_bytes!("../../../xpu-core/tests/data/answer.spv");
    each_driver_queue(|queue| {
        let source = Source::new().spirv(MODULE);
        if queue.engine().build(&source).is_err_and(|error| error.kind() == Unsupported) {
            assert!(setup() != "intel-cpu" && !setup().starts_with("ze-"), "this driver takes SPIR-V");
            skip("the driver takes no SPIR-V");
            return Ok(());
        }
        assert_eq!(run(queue, &source)?, 42);
        assert_eq!(run(queue, source.clone().spec_constant(7, 5u32))?, 5);
        let binary = queue.engine().build(source.clone().spec_constant(7, 6u32))?.binary()?;
        // SAFETY: this device has just exported the binary.
        assert_eq!(run(queue, unsafe { Source::new().binary(binary) })?, 6);
        refused(run(queue, source.clone().spec_constant(7, 5u8)), InvalidInput, &["4 bytes, not 1"]);
        refused(run(queue, source.clone().spec_constant(8, 5u32)), InvalidInput, &["no specialisation constant 8"]);
        refused(run(queue, Source::new().spirv(ANSWER.as_bytes())), InvalidInput, &["magic"]);
        refused(run(queue, Source::new().spirv(&MODULE[..MODULE.len() - 4])), InvalidInput, &["truncated"]);
        let (answer, mut floats) = (queue.engine().build(source)?.kernel("answer")?, UsmVec::filled(queue, 1, 0f32)?);
        // SAFETY: the launch is refused.
        refused(unsafe { answer.launch(queue, 1, (&mut floats,)) }, ArgumentMismatch, &["(`out`)", "f32"]);
        Ok(())
    });
}
