//! DLPack in both directions, with structs written out here as `dlpack.h` has them.

use std::{
    ffi::c_void,
    ptr::{self, null_mut},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    thread,
};

use xpu::{
    BackendId,
    ErrorKind::{InvalidInput, Unsupported},
    MemoryKind, Result,
    alloc::Pool,
    dlpack::{Bool, DataType, DeviceType, Export, Format, Stream, Tensor},
    prelude::*,
};

use crate::{kernels::Add, support::*};

#[derive(Clone, Copy)]
#[repr(C)]
struct DlTensor {
    data: *mut c_void,
    device: [i32; 2],
    ndim: i32,
    dtype: [u8; 2],
    lanes: u16,
    shape: *mut i64,
    strides: *mut i64,
    byte_offset: u64,
}

#[repr(C)]
struct Managed {
    version: [u32; 2],
    manager_ctx: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Managed)>,
    flags: u64,
    tensor: DlTensor,
}

/// Another library's array of 2 × 3 `u32`s, which start 4 bytes into its memory, and which counts its deleter's calls.
struct Foreign {
    managed: Managed,
    words: [u32; 8],
    shape: [i64; 2],
    strides: [i64; 2],
    deletions: AtomicUsize,
}

impl Foreign {
    /// Calls `test` with the array, once `change` has had its way with it. Gives the words and the count of deletions.
    fn lend(change: impl FnOnce(&mut Self), test: impl FnOnce(Result<Tensor>, &AtomicUsize)) -> ([u32; 8], usize) {
        unsafe extern "C" fn count(managed: *mut Managed) {
            // SAFETY: the context is the counter, which outlives the test.
            unsafe { &*(*managed).manager_ctx.cast::<AtomicUsize>() }.fetch_add(1, SeqCst);
        }
        let (data, shape, strides) = (null_mut(), null_mut(), null_mut());
        let tensor =
            DlTensor { data, device: [1, 0], ndim: 2, dtype: [1, 32], lanes: 1, shape, strides, byte_offset: 4 };
        let managed = Managed { version: [1, 3], manager_ctx: null_mut(), deleter: Some(count), flags: 0, tensor };
        let mut array = Self { managed, words: [1; 8], shape: [2, 3], strides: [3, 1], deletions: 0.into() };
        change(&mut array);
        let Self { managed, words, shape, strides, deletions } = &mut array;
        (managed.tensor.shape, managed.tensor.strides) = (shape.as_mut_ptr(), strides.as_mut_ptr());
        (managed.tensor.data, managed.manager_ctx) = (words.as_mut_ptr().cast(), deletions.as_ptr().cast());
        // SAFETY: the struct describes the words, or is refused, and each test is done with them when it returns.
        test(unsafe { Tensor::from_raw(ptr::from_mut(managed).cast(), Format::Versioned) }, deletions);
        (array.words, array.deletions.into_inner())
    }
}

fn host_queue() -> Queue {
    xpu::host::device().open().unwrap().create_queue().unwrap()
}

fn bytes_in_use(queue: &Queue) -> usize {
    Pool::of(queue.engine(), MemoryKind::Device).unwrap().statistics().bytes_in_use()
}

#[test]
fn an_import_is_changed_in_place_and_deleted_once_after_its_last_use() {
    each_default_queue(|queue| {
        let is_reachable = queue.device().info().accesses_system_memory() == Some(true)
            && [BackendId::HOST, BackendId::OPENCL].contains(&queue.device().backend());
        let work = |tensor: Tensor, deletions: &AtomicUsize| {
            let mut imported = tensor.import::<u32>(queue)?;
            let (add, tens) = (Add::new(queue)?, UsmVec::filled(queue, 6, 10u32)?);
            assert_eq!(imported.shape(), [2, 3]);
            while_stalled(queue, || {
                add.run(queue, imported.view_mut()?, &tens, 100)?;
                drop(imported);
                assert_eq!(deletions.load(SeqCst), 0);
                Ok(())
            })?;
            queue.finish()
        };
        let found = Foreign::lend(
            |_| {},
            |tensor, deletions| match work(tensor.unwrap(), deletions) {
                failed if !is_reachable => refused(failed, Unsupported, &["on the CPU", "host backend"]),
                outcome => outcome.unwrap(),
            },
        );
        assert_eq!(found, (if is_reachable { [1, 111, 111, 111, 111, 111, 111, 1] } else { [1; 8] }, 1));
        Ok(())
    });
}

#[test]
fn a_tensor_tells_its_type_and_shape_before_it_is_imported_and_may_hold_bools() -> Result<()> {
    let queue = host_queue();
    let bools = |array: &mut Foreign| array.managed.tensor.dtype = [6, 8];
    Foreign::lend(bools, |tensor, _| {
        let tensor = tensor.unwrap();
        assert_eq!((tensor.data_type(), tensor.shape().unwrap()), (DataType::of::<Bool>(), vec![2, 3]));
        let found = tensor.import::<Bool>(&queue).unwrap().view().to_vec().unwrap();
        assert_eq!(found, [true, false, false, false, true, false].map(Bool::from));
        queue.finish().unwrap();
    });
    let exported = Export::from(UsmVec::filled(&queue, 2, Bool::from(true))?).finish()?;
    assert_eq!(exported.data_type().to_string(), "bool");
    Ok(())
}

#[test]
fn a_vector_that_a_fault_has_spoiled_is_not_exported() -> Result<()> {
    let spoiled = UsmVec::filled(&host_queue(), 2, 0u32)?.items().map(xpu::op!(|x: u32| 1 / x)).collect()?;
    // SAFETY: nobody uses the tensor.
    refused(
        Export::from(spoiled).stream(unsafe { Stream::from_raw(-1) }?).finish(),
        xpu::ErrorKind::Fault,
        &["division by zero"],
    );
    Ok(())
}

#[test]
fn each_wrong_tensor_is_a_clear_error_and_is_deleted_once() {
    let queue = host_queue();
    let cases: [(fn(&mut Foreign), _, _); 10] = [
        (|array| array.managed.version = [2, 0], Unsupported, "DLPack 2.0"),
        (|array| array.managed.tensor.dtype = [2, 32], InvalidInput, "holds float32, not uint32"),
        (|array| array.managed.tensor.lanes = 4, InvalidInput, "in vectors of 4"),
        (|array| array.managed.tensor.device = [2, 1], Unsupported, "on CUDA device 1"),
        (|array| array.managed.tensor.byte_offset = 2, InvalidInput, "not aligned to 4 bytes"),
        (|array| array.managed.tensor.ndim = -1, InvalidInput, "negative"),
        (|array| array.shape[0] = -2, InvalidInput, "negative"),
        (|array| array.shape[0] = i64::MAX / 4, InvalidInput, "overflows"),
        (|array| array.strides = [1, 2], Unsupported, "contiguous"),
        (|array| array.managed.flags = 1, InvalidInput, "read-only"),
    ];
    for (change, kind, words) in cases {
        let write = |tensor: Result<Tensor>| tensor?.import::<u32>(&queue)?.view_mut()?.fill(0);
        let found = Foreign::lend(change, |tensor, _| {
            refused(write(tensor), kind, &[words]);
            queue.finish().unwrap();
        });
        assert_eq!(found, ([1; 8], 1), "{words}");
    }
}

#[test]
fn unused_strides_a_read_only_flag_and_odd_shapes_are_no_obstacle_to_reading() {
    let queue = host_queue();
    let cases: [(fn(&mut Foreign), _); 4] = [
        (|array| (array.shape, array.strides) = ([1, 3], [99, 1]), 3),
        (|array| (array.shape, array.strides) = ([0, i64::MAX], [7, 7]), 0),
        (|array| array.managed.tensor.ndim = 0, 1),
        (|array| array.managed.flags = 1, 6),
    ];
    for (change, len) in cases {
        let read = |tensor: Result<Tensor>| tensor?.import::<u32>(&queue)?.view().to_vec();
        assert_eq!(Foreign::lend(change, |tensor, _| assert_eq!(read(tensor).unwrap(), vec![1; len])).1, 1);
    }
}

#[test]
fn an_export_has_the_headers_layout_and_keeps_its_memory_until_any_thread_deletes_it() -> Result<()> {
    let queue = host_queue();
    let mut values = UsmVec::filled(&queue, 6, 0u32)?;
    let (address, _stall) = (values.pointer()?, stall(&queue));
    values.fill(7)?;
    let managed = Export::from(values).shape(&[2, 3]).finish()?.into_raw().cast::<Managed>();
    // SAFETY: the struct is live until its deleter is called, and describes six words and two dimensions.
    unsafe {
        let Managed { version, flags, tensor, deleter, .. } = managed.read();
        assert_eq!((version[0], flags, tensor.device, tensor.dtype, tensor.lanes), (1, 0, [1, 0], [1, 32], 1));
        assert_eq!((tensor.data.cast(), tensor.byte_offset, tensor.ndim), (address, 0, 2));
        assert_eq!((*tensor.shape.cast::<[i64; 2]>(), *tensor.strides.cast::<[i64; 2]>()), ([2, 3], [3, 1]));
        assert_ne!(UsmVec::filled(&queue, 6, 1u32)?.pointer()?, address);
        assert_eq!(*address.cast::<[u32; 6]>(), [7; 6]);
        let managed = managed.expose_provenance();
        thread::spawn(move || deleter.unwrap()(ptr::with_exposed_provenance_mut(managed))).join().unwrap();
    }
    assert_eq!(bytes_in_use(&queue), 0);
    Ok(())
}

#[test]
fn device_memory_goes_round_in_both_formats_with_work_in_flight() {
    if ran_alone_for_cuda() {
        return;
    }
    each_queue(|queue| {
        let (other, backend) = (queue.engine().create_queue()?, queue.device().backend());
        for format in [Format::Versioned, Format::Legacy] {
            let (_first, mut values) = (UsmVec::filled(queue, 3, 0u32)?, UsmVec::filled(queue, 1000, 1u32)?);
            let _stall = stall(queue);
            values.slice_mut(500..)?.fill(2)?;
            // SAFETY: the stream is that of a live queue.
            let stream =
                |queue| Stream::number_of(queue).map_or(Ok(Stream::default()), |n| unsafe { Stream::from_raw(n) });
            let tensor = Export::from(values).format(format).stream(stream(&other)?).finish();
            if backend == BackendId::LEVEL_ZERO {
                refused(tensor, Unsupported, &["Shared"]);
                continue;
            }
            let tensor = tensor?;
            assert_eq!(tensor.location().device_type == DeviceType::OPENCL, backend == BackendId::OPENCL);
            // SAFETY: the struct has just been made, for `other`.
            let mut imported = unsafe { Tensor::from_raw(tensor.into_raw(), format) }?.import::<u32>(&other)?;
            imported.view_mut()?.slice_mut(..1)?.fill(3)?;
            imported.hand_back(stream(queue)?)?;
            assert_eq!(imported.view().to_vec()?, [&[3][..], &[1; 499], &[2; 500]].concat());
        }
        other.finish()?;
        queue.engine().wait_for_frees()?;
        assert_eq!(bytes_in_use(queue), 0);
        Ok(())
    });
}

#[test]
fn shared_and_pinned_memory_is_exported_to_the_cpu_from_any_backend() {
    each_queue(|queue| {
        let _stall = stall(queue);
        let (shared, pinned) = (UsmVec::filled_in(queue, 5, 7i16, Shared)?, UsmVec::filled_in(queue, 5, 7i16, Pinned)?);
        for export in [Export::from(shared), Export::from(pinned)] {
            assert_eq!(export.finish()?.import::<i16>(&host_queue())?.view().to_vec()?, [7; 5]);
        }
        Ok(())
    });
}

#[test]
fn a_shared_owner_exports_read_only_and_wrong_exports_are_errors() -> Result<()> {
    let queue = host_queue();
    let mut values = Arc::new(UsmVec::filled(&queue, 6, half::bf16::ONE)?);
    let export = || Export::from(values.clone());
    refused(export().format(Format::Legacy).finish(), Unsupported, &["read-only"]);
    refused(export().shape(&[4, 2]).finish(), InvalidInput, &["6 elements", "[4, 2]"]);
    // SAFETY: neither number is used as a stream.
    unsafe {
        refused(Stream::from_raw(0), InvalidInput, &["legacy default stream is 1"]);
        refused(export().stream(Stream::from_raw(1)?).finish(), InvalidInput, &["only for CUDA"]);
    }
    let tensor = export().finish()?;
    assert!(tensor.is_read_only() && Arc::get_mut(&mut values).is_none());
    refused(tensor.import::<half::f16>(&queue), InvalidInput, &["holds bfloat16, not float16"]);
    assert!(Arc::get_mut(&mut values).is_some());
    Ok(())
}

#[test]
fn strides_go_both_ways() {
    let queue = host_queue();
    let work = |tensor: Result<Tensor>, _: &AtomicUsize| {
        let mut imported = tensor.unwrap().import_strided::<u32, 3>(&queue).unwrap();
        imported.view_mut().unwrap().copy_from_slice(&[2, 3, 4, 5, 6, 7]).unwrap();
        assert_eq!(imported.view().shape(), [1, 2, 3]);
        drop(imported);
        queue.finish().unwrap();
    };
    assert_eq!(Foreign::lend(|array| array.strides = [-1, 3], work), ([5, 2, 1, 6, 3, 1, 7, 4], 1));
    for strides in [[i64::MIN, 1], [-1 << 59, 1], [i64::MAX, 1]] {
        let refuse = |tensor: Result<Tensor>, _: &AtomicUsize| {
            let error = tensor.unwrap().import_strided::<u32, 2>(&queue).unwrap_err().to_string();
            assert!(error.contains("[2, 3]") && error.contains("leave"), "{error}");
        };
        assert_eq!(Foreign::lend(|array| array.strides = strides, refuse).1, 1);
    }

    let export = |strides: &[isize], first| {
        Export::from(UsmVec::from_iter(&queue, 0..12u32)?).shape(&[2, 3]).strides(strides, first).finish()
    };
    let imported = export(&[-1, 4], 2).unwrap().import_strided::<u32, 2>(&queue).unwrap();
    assert_eq!(imported.view().to_vec().unwrap(), [2, 6, 10, 1, 5, 9]);
    refused(export(&[1, 6], 0), InvalidInput, &["[1, 6]", "12 elements"]);
    refused(export(&[0, 1], 0), InvalidInput, &["overlap"]);
    refused(export(&[3, 1], 0).unwrap().import_strided::<u32, 1>(&queue), InvalidInput, &["more than 1 axes"]);
}
