//! The `nvidia` model: Intel's CPU runtime passes for a card with warps, so that the algorithms' warp kernels can run
//! with no card. A warp is a sub-group of 32, and each PTX statement becomes OpenCL C of the same meaning.
//!
//! That tests the kernels' logic. It does not test their PTX, lanes that run apart, or a GPU's weaker memory order.

use std::ffi::{CStr, c_char};

use crate::{
    Ptr,
    entry_points::forward,
    faults::count_call,
    models::{MODEL, Model},
    objects::{self, Kind},
};

const STATEMENT: &str = "__asm__(";
const GROUP_SIZE: &str = "__attribute__((reqd_work_group_size(GROUP, 1, 1)))";
/// How a kernel that was written in Rust begins.
const GENERATED_KERNEL: &str = "kernel void xpu_";
const HEADER: &str = "
#define LANES_1
#define LANES_32 __attribute__((intel_reqd_sub_group_size(32)))
#define VOTES(vote) sub_group_reduce_add((vote) ? 1u << get_sub_group_local_id() : 0u)
";
/// A statement's meaning, by the first of these words that its PTX has. `%n` is its operand, as in the PTX.
const MEANINGS: [(&str, &str); 13] = [
    ("not.b32", "%0 = ~%0"),
    ("vote.sync.any.pred", "%0 = sub_group_any(%1 != 0)"),
    ("bar.red.or.pred", "%0 = work_group_any(%1 != 0)"),
    ("shfl.sync.idx.b32", "%0 = intel_sub_group_shuffle(%0, %1 % 32)"),
    ("@!p mad.lo.s32", "%0 = VOTES(%1); if (!%1) %0 = %0 * %2 + %2"),
    ("vote.sync.ballot.b32", "%0 = VOTES(%1)"),
    ("bar.warp.sync", "sub_group_barrier(CLK_LOCAL_MEM_FENCE)"),
    ("ld.relaxed.gpu.global.u32", "%0 = *(volatile global const uint*)%1"),
    ("ld.relaxed.gpu.global.u64", "%0 = *(volatile global const ulong*)%1"),
    ("st.relaxed.gpu.global.u32", "*(volatile global uint*)%0 = %1"),
    ("st.relaxed.gpu.global.u64", "*(volatile global ulong*)%0 = %1"),
    ("ld.global.nc.L1::no_allocate.v4.u32", "%0 = %4->x, %1 = %4->y, %2 = %4->z, %3 = %4->w"),
    ("prefetch.global.L2", "(void)*(volatile global const uchar*)%0"),
];

/// Splits text that follows an opening parenthesis at the one that closes it. Strings may hold none.
fn up_to_closing(text: &str) -> (&str, &str) {
    let mut depth = 1;
    let end = text.find(|character| {
        depth += i32::from(character == '(') - i32::from(character == ')');
        depth == 0
    });
    let (inside, rest) = text.split_at(end.expect("a parenthesis is not closed"));
    (inside, &rest[1..])
}

/// Takes what stands between the parentheses of an `__asm__` statement.
fn meaning(statement: &str) -> String {
    let known = MEANINGS.iter().find(|(words, _)| statement.contains(words));
    let mut meaning = known.unwrap_or_else(|| panic!("the nvidia model lacks {statement}")).1.to_owned();
    let (mut rest, mut number) = (statement, 0);
    // An operand follows its constraint, as in `"r"(lane)`.
    while let Some((_, opened)) = rest.split_once("\"(") {
        let (operand, after) = up_to_closing(opened);
        meaning = meaning.replace(&format!("%{number}"), &format!("({operand})"));
        (rest, number) = (after, number + 1);
    }
    meaning
}

fn without_ptx(source: &str) -> String {
    let mut source = source.replace("__asm__ volatile(", STATEMENT);
    if source.contains(STATEMENT) {
        source = source.replace(GENERATED_KERNEL, &format!("LANES_32 {GENERATED_KERNEL}"));
    }
    let (mut translated, mut rest) = (HEADER.to_owned(), &*source);
    while let Some((before, opened)) = rest.split_once(STATEMENT) {
        let (statement, after) = up_to_closing(opened);
        translated += &(before.to_owned() + &meaning(statement));
        rest = after;
    }
    (translated + rest).replace(GROUP_SIZE, &format!("{GROUP_SIZE} JOIN(LANES_, LANES)"))
}

#[unsafe(no_mangle)]
unsafe extern "system" fn clCreateProgramWithSource(
    context: Ptr,
    count: u32,
    texts: *const *const c_char,
    lengths: Ptr,
    status: Option<&mut i32>,
) -> Ptr {
    if let Some(failure) = count_call("clCreateProgramWithSource") {
        status.into_iter().for_each(|status| *status = failure);
        return std::ptr::null_mut();
    }
    let (is_nvidia, mistake) = (*MODEL == Some(Model::Nvidia), std::env::var("XPU_CL_MISCOMPILES").ok());
    let translated = (is_nvidia || mistake.is_some()).then(|| {
        assert!(count == 1 && lengths.is_null(), "a source that is changed must be one text that ends in a NUL");
        // SAFETY: the caller answers for the text.
        let mut text = unsafe { CStr::from_ptr(*texts) }.to_string_lossy().into_owned();
        if let Some((right, wrong)) = mistake.as_ref().and_then(|mistake| mistake.split_once("=>")) {
            text = text.replace(right, wrong);
        }
        (if is_nvidia { without_ptx(&text) } else { text }) + "\0"
    });
    let own = translated.as_ref().map(|text| text.as_ptr().cast());
    let texts = own.as_ref().map_or(texts, |text| text);
    // SAFETY: the arguments are the caller's, or one text of ours that outlives the call.
    let program = unsafe {
        forward!(clCreateProgramWithSource(
            context: Ptr, count: u32, texts: *const *const c_char, lengths: Ptr, status: Option<&mut i32>
        ) -> Ptr)
    };
    objects::acquire(Kind::Program, program, 0);
    program
}

#[unsafe(no_mangle)]
unsafe extern "system" fn clBuildProgram(
    program: Ptr,
    count: u32,
    devices: Ptr,
    options: *const c_char,
    notify: Ptr,
    data: Ptr,
) -> i32 {
    let portable = (*MODEL == Some(Model::Nvidia) && !options.is_null()).then(|| {
        // SAFETY: the caller's options end in a NUL.
        let given = unsafe { CStr::from_ptr(options) }.to_string_lossy();
        let kept = Vec::from_iter(given.split(' ').filter(|option| !option.starts_with("-cl-nv-")));
        // A whole group's vote is in OpenCL C 2.0.
        kept.join(" ") + " -cl-std=CL2.0\0"
    });
    let options = portable.as_ref().map_or(options, |text| text.as_ptr().cast());
    // SAFETY: the arguments are the caller's, or options of ours that outlive the call.
    count_call("clBuildProgram").unwrap_or_else(|| unsafe {
        forward!(clBuildProgram(
            program: Ptr, count: u32, devices: Ptr, options: *const c_char, notify: Ptr, data: Ptr
        ) -> i32)
    })
}
