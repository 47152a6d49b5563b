//! A C library that trades tensors with Python through DLPack. `trade.py` beside this file loads it.
//!
//! A real binding would use PyO3. This one leaves the capsules to `ctypes`, so that it needs no Python to build.

use std::{
    cell::RefCell,
    ffi::{CString, c_char, c_void},
    ptr::null_mut,
    sync::{Arc, LazyLock},
};

use xpu::{
    BackendId, Result,
    dlpack::{Export, Format, Stream, Tensor},
    prelude::*,
};

#[xpu::kernel]
fn squares(#[item] value: &mut f32, #[index] i: usize) {
    *value = i as f32 * i as f32;
}

#[xpu::kernel]
fn scale(#[item] value: &mut f32, factor: f32) {
    *value *= factor;
}

/// It stays for good, since Python knows its stream.
static QUEUE: LazyLock<Result<Queue>> = LazyLock::new(xpu::default_queue);

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// Gives `None` on a failure, and keeps the message for [`trade_last_error`].
fn reporting<T>(call: impl FnOnce(&Queue) -> Result<T>) -> Option<T> {
    let outcome = QUEUE.as_ref().map_err(Clone::clone).and_then(call);
    outcome.map_err(|error| LAST_ERROR.set(CString::new(error.to_string()).unwrap_or_default())).ok()
}

fn format(is_versioned: bool) -> Format {
    if is_versioned { Format::Versioned } else { Format::Legacy }
}

/// 0, which DLPack forbids as a stream, stands for none here.
///
/// # Safety
/// As for [`Stream::from_raw`].
unsafe fn stream(number: isize) -> Result<Stream> {
    // SAFETY: the caller's contract is the same.
    if number == 0 { Ok(Stream::default()) } else { unsafe { Stream::from_raw(number) } }
}

/// Why this thread's last call failed. The text lasts until the next failure.
#[unsafe(no_mangle)]
pub extern "C" fn trade_last_error() -> *const c_char {
    LAST_ERROR.with_borrow(|message| message.as_ptr())
}

/// The stream to ask a producer for, or 0 for none.
#[unsafe(no_mangle)]
pub extern "C" fn trade_stream() -> isize {
    reporting(|queue| Ok(Stream::number_of(queue))).flatten().unwrap_or(0)
}

/// Starts a kernel that fills a matrix with squares, and gives the matrix while that runs, or null. Writes the
/// matrix's DLPack device type and index.
#[unsafe(no_mangle)]
pub extern "C" fn trade_squares(
    rows: usize,
    columns: usize,
    is_read_only: bool,
    location: &mut [i32; 2],
) -> Option<Box<Export>> {
    reporting(|queue| {
        let len = rows.saturating_mul(columns);
        // No Python library reads a `cl_mem`, but all read shared memory.
        let export = if [BackendId::HOST, BackendId::CUDA].contains(&queue.device().backend()) || is_read_only {
            let mut values = UsmVec::zeroed(queue, len)?;
            squares::launch(queue, &mut values)?;
            if is_read_only { Export::from(Arc::new(values)) } else { Export::from(values) }
        } else {
            let mut values = UsmVec::zeroed_in(queue, len, Shared)?;
            squares::launch(queue, &mut values)?;
            Export::from(values)
        };
        *location = export.location().map(|found| [found.device_type.0, found.index])?;
        Ok(Box::new(export.shape(&[rows, columns])))
    })
}

/// Makes a matrix of `rows` by `columns` the transpose of every other row of itself, from row 1 on.
#[unsafe(no_mangle)]
pub extern "C" fn trade_turn(matrix: Box<Export>, rows: usize, columns: usize) -> Box<Export> {
    Box::new(matrix.shape(&[columns, rows / 2]).strides(&[1, 2 * columns as isize], columns))
}

/// Drops a matrix that was never exported.
#[unsafe(no_mangle)]
pub extern "C" fn trade_discard(_matrix: Box<Export>) {}

/// Turns a matrix into a managed struct for a consumer on `consumer`, or gives null.
///
/// # Safety
/// `consumer` is 0, or as for [`Stream::from_raw`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn trade_export(matrix: Box<Export>, is_versioned: bool, consumer: isize) -> *mut c_void {
    // SAFETY: the caller's promise.
    let tensor = reporting(|_| matrix.format(format(is_versioned)).stream(unsafe { stream(consumer) }?).finish());
    tensor.map_or(null_mut(), Tensor::into_raw)
}

/// Calls the deleter of a struct that no consumer has taken.
///
/// # Safety
/// As for [`Tensor::from_raw`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn trade_delete(managed: *mut c_void, is_versioned: bool) {
    // SAFETY: the caller's contract is the same.
    drop(unsafe { Tensor::from_raw(managed, format(is_versioned)) });
}

/// Takes over a tensor of `float32` with any strides, scales it in place, and orders the stream of its `producer` after that.
/// Gives whether it succeeded.
///
/// # Safety
/// As for [`Tensor::from_raw`], and `producer` is 0 or as for [`Stream::from_raw`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn trade_scale(managed: *mut c_void, is_versioned: bool, factor: f32, producer: isize) -> bool {
    // SAFETY: the caller's contract is the same.
    let (tensor, producer) = unsafe { (Tensor::from_raw(managed, format(is_versioned)), stream(producer)) };
    let scaled = reporting(|queue| {
        let mut values = tensor?.import_strided::<f32, 6>(queue)?;
        scale::launch(queue, values.view_mut()?, factor)?;
        values.hand_back(producer?)
    });
    scaled.is_some()
}

/// The bytes of the default pools that are in use, or `usize::MAX` on a failure.
#[unsafe(no_mangle)]
pub extern "C" fn trade_bytes_in_use() -> usize {
    let in_use = |queue: &Queue, kind| Ok(xpu::alloc::Pool::of(queue.engine(), kind)?.statistics().bytes_in_use());
    let kinds = [xpu::MemoryKind::Device, xpu::MemoryKind::Shared];
    reporting(|queue| kinds.into_iter().map(|kind| in_use(queue, kind)).sum()).unwrap_or(usize::MAX)
}
