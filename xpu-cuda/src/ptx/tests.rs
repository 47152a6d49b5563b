use xpu_core::backend::AddressSpace;

use super::*;

const HEAD: &str = "// .entry comment(\n.version 9.0\n.target sm_90, texmode_independent\n.address_size 64\n";
const READ_OFFSET: &str = "{ .reg .b64 %xpu_range_8; mov.b64 %rd1, %xpu_range_8; }";

/// In the manner of NVIDIA's compiler, with one of everything.
fn sample() -> String {
    format!(
        r#"{HEAD}
.func (.param .b32 result) vprintf(.param .b64 format, .param .b64 values);
.const .align 4 .b8 table[4] = {{0, 0, 128, 63}};
.global .samplerref S = {{ filter_mode = nearest }};
.entry idle() {{ ret; }}
.entry look(.param .texref look_param_0) {{ txq.width.b32 %r1, [look_param_0]; }}
.entry k(
	.param .u64 .ptr .global .align 4 k_param_0,
	.param .u64 .ptr .shared .align 32 k_param_1,
	.param .u64 .ptr .const .align 4 k_param_2,
	.param .align 8 .b8 k_param_3[24]
)
.reqntid 8, 4
{{
	ld.param.u64 	%rd2, [k_param_1];
	{READ_OFFSET}
	ld.const.v2.f32 	{{%f1, %f2}}, [table];
	cvta.const.u64 	%rd3, %rd4;
}}
.metadata_section {{
.metadata 0 {{ "cl_kernel_arg_addr_space", "global", "local", "constant", "unknown" }}
.metadata 1 {{ "cl_kernel_arg_type", "float*", "double4*", "float*", "struct S" }}
.metadata 2 {{ "cl_kernel_arg_name", "out", "scratch", "weights", "s" }}
.metadata 3 {{ "cl_kernel_arg_info", "k", .b32 4, .metadata_index 0, .metadata_index 1, .metadata_index 2 }}
}} // end
	.file	1 "a.const.cl"
"#
    )
}

fn rewritten(module: &str) -> String {
    rewrite(module, None).unwrap().0
}

#[test]
fn a_rewritten_module_tells_a_launch_all_it_needs() {
    let kernels = entries(&rewritten(&sample())).unwrap();
    let entry = |name: &str, slots, alignments| Entry {
        name: name.into(),
        slots,
        alignments: Some(alignments),
        was_opencl_c: true,
        ..Entry::default()
    };
    let slots = vec![Slot::Bytes(8), Slot::Local { alignment: 32 }, Slot::Bytes(8), Slot::Bytes(24)];
    let k = Entry { required_block: Some([8, 4, 1]), takes_range: true, ..entry("k", slots, vec![8; 5]) };
    assert_eq!(kernels, [entry("idle", vec![], vec![]), entry("look", vec![Slot::Object], vec![8]), k]);
}

#[test]
fn each_service_of_the_opencl_driver_is_replaced() {
    let (text, signatures) = rewrite(&sample(), Some(40)).unwrap();
    for kept in [
        ".target sm_90\n",
        ".extern .shared .align 32 .b8 xpu_local[];",
        ".extern .func (.param .b32 result) vprintf",
        ".global .align 4 .b8 table[4]",
        ".maxnreg 40\n.reqntid 8, 4",
        "[k_param_1$xpu_local_32]; mov.u64 start, xpu_local; add.u64 start, start, offset; cvt.u64.u64 %rd2, start;",
        "ld.param.b64 %rd1, [xpu_range+8];",
        "ld.global.nc.v2.f32",
        "cvta.global.u64",
        "\"a.const.cl\"",
    ] {
        assert!(text.contains(kept), "no `{kept}` in:\n{text}");
    }
    for gone in [".metadata", ".ptr .shared", ".ptr .const", "ref ", "txq"] {
        assert!(!text.contains(gone), "`{gone}` is in:\n{text}");
    }
    let expected = [
        Parameter::new("out", AddressSpace::Global, "float*"),
        Parameter::new("scratch", AddressSpace::Local, "double4*"),
        Parameter::new("weights", AddressSpace::Global, "float*"),
        Parameter::new("s", AddressSpace::Private, "struct S"),
    ];
    assert_eq!(signatures["k"], expected);
}

#[test]
fn constant_memory_stays_where_no_pointer_to_it_comes_from_the_host() {
    let module = ".const .b8 table[1] = {1};\n.entry k() { ld.const.u8 %r1, [table]; }";
    let text = rewritten(&format!("{HEAD}{module}"));
    assert_eq!((text.matches(".const").count(), text.matches(".global").count()), (2, 0));
}

#[test]
fn a_function_that_was_not_inlined_finds_the_range_in_shared_memory() {
    let text = rewritten(&format!("{HEAD}.func f();\n.entry k() {{ call f; }}\n.func f() {{ {READ_OFFSET} }}"));
    assert!(text.contains("st.shared.b64 [xpu_shared_range+48]") && !text.contains(".extern"), "{text}");
    assert!(text.contains("ld.shared.b64 %rd1, [xpu_shared_range+8];") && entries(&text).unwrap()[0].takes_range);
}

#[test]
fn arrays_that_are_too_large_to_be_static_move_to_dynamic_shared_memory() {
    let module = |bytes| {
        let arrays = format!(".shared .align 4 .b8 a[{bytes}]; .shared .align 16 .b8 b[16];");
        rewritten(&format!("{HEAD}.entry k() {{ {arrays} mov.u64 %rd1, a; st.shared.u8 [b+1], 0; }}"))
    };
    assert!(module(40_004).contains("[b+1]") && module(60_004).contains("[xpu_local+60016+1]"));
    assert_eq!([40_004, 60_004].map(|bytes| entries(&module(bytes)).unwrap()[0].reserved_bytes), [0, 60_032]);
}

#[test]
fn a_kernel_that_is_called_gets_a_copy_that_is_a_function() {
    let inner = ".entry inner(.param .u64 .ptr .shared .align 4 p) .reqntid 2";
    let module = format!("{inner};\n.entry outer() {{ call.uni inner, (x); }}\n{inner} {{ ld.param.u64 %rd1, [p]; }}");
    let text = rewritten(&format!("{HEAD}{module}"));
    let copy = ".func inner$xpu_callable(.param .u64 p) ";
    for part in [&format!("{copy};"), "call.uni inner$xpu_callable,", &format!("{copy} {{ ld.param.u64 %rd1, [p]; }}")]
    {
        assert!(text.contains(part), "no `{part}` in:\n{text}");
    }
    assert_eq!(entries(&text).unwrap()[1].slots, [Slot::Local { alignment: 4 }]);
}

#[test]
fn what_the_rewrite_does_not_understand_is_refused() {
    for (module, words) in [
        (".entry k() { mov.b32 %r1, %envreg3; }", "%envreg3"),
        (".entry k(.param .u64 .ptr .shared .align 4 p) { mov.u64 %rd1, p; }", "in another way"),
        (".entry k(.param .u64 .ptr .local p) { ret; }", ".local memory"),
        (".entry k(.param .u64 .novel p) { ret; }", ".novel"),
        (".entry k() { add.u64 %rd1, %rd1, %xpu_range_0; }", "xpu's own"),
        (".func __cuda_syscall_enqueue_kernel();", "__cuda_syscall"),
        (".func nowhere();", "does not define"),
        (".address_size 32", "64 bits"),
        (".entry k() { ret;", "not closed"),
    ] {
        let error = rewrite(&format!("{HEAD}{module}"), None).unwrap_err();
        assert!(error.to_string().contains(words), "{module}: {error}");
    }
}

#[test]
fn ptx_from_elsewhere_is_read_as_it_is_written() {
    let module = "/* by hand */ .version 8.0 .target sm_75 .address_size 64
        .extern .entry other(.param .u32 n);
        .visible .func .attribute(.unified(1, 2)) (.param .b32 r) f(.param .b32 x) { ret; }
        .visible .entry a(.param.u64.ptr.global.align 16 p,.param .align 4 .b8 q[0x0c],.param .f16 h)
            .pragma \"nounroll\"; .reqntid 64 .minnctapersm 2 { ld.shared::cta.u32 %r1, [x]; { ret; } }
        .entry b { ret; }";
    let slots = vec![Slot::Bytes(8), Slot::Bytes(12), Slot::Bytes(2)];
    let a = Entry {
        name: "a".into(),
        slots,
        alignments: Some(vec![8, 4, 2]),
        required_block: Some([64, 1, 1]),
        ..Entry::default()
    };
    assert_eq!(entries(module).unwrap(), [a, Entry { name: "b".into(), alignments: Some(vec![]), ..Entry::default() }]);
    assert!(entries(&sample()).unwrap_err().to_string().contains("OpenCL driver"));
    assert!(entries("kernel void k() {}").unwrap_err().to_string().contains(".version"));
}

#[test]
fn a_damaged_module_gives_an_error_or_a_module_and_never_a_panic() {
    let (sample, mut random, mut refused) = (sample(), fastrand::Rng::with_seed(5), 0);
    for _ in 0..1000 {
        let (mut module, at) = (sample.clone(), random.usize(..sample.len()));
        let end = sample.len().min(at + random.usize(..40));
        module.replace_range(at..end, random.choice(["", "{", ")", "\"", "é", "/*", ".entry", ";", "["]).unwrap());
        refused += usize::from(rewrite(&module, None).and_then(|(text, _)| entries(&text)).is_err());
    }
    assert!((100..900).contains(&refused), "{refused}");
}
