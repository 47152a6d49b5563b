//! Objects made with plain Level Zero. The test driver ends the process if xpu destroys one, or leaks one of its own.

use std::ptr::null_mut;

use level_zero_sys::*;
use xpu_core::{ErrorKind, MemoryKind};

use crate::{
    harness::is_child,
    setup::{Child, first_device, runs_on},
};

#[test]
fn a_callers_context_list_and_memory_are_shared_and_stay_the_callers() {
    if !runs_on("ze-cpu") {
        return;
    }
    let (ze, device) = (Loader::open().unwrap(), first_device().native());
    let ok = |status| assert_eq!(status, ZE_RESULT_SUCCESS);
    let (mut driver, mut context, mut list, mut memory) = (null_mut(), null_mut(), null_mut(), null_mut());
    // SAFETY: the calls follow the specification, and the objects are destroyed after xpu's handles to them.
    unsafe {
        let mut gpus = ze_init_driver_type_desc_t { flags: ZE_INIT_DRIVER_TYPE_FLAG_GPU, ..Default::default() };
        if ze.zeInitDrivers.is_none_or(|init| init(&mut 1, &mut driver, &mut gpus) != ZE_RESULT_SUCCESS) {
            ok(ze.zeDriverGet(&mut 1, &mut driver));
        }
        let desc = ze_context_desc_t { stype: ZE_STRUCTURE_TYPE_CONTEXT_DESC, ..Default::default() };
        ok(ze.zeContextCreateEx(driver, &desc, 0, null_mut(), &mut context));
        let desc =
            ze_command_queue_desc_t { stype: ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC, ordinal: 1, ..Default::default() };
        ok(ze.zeCommandListCreateImmediate(context, device.cast(), &desc, &mut list));
        let desc = ze_host_mem_alloc_desc_t { stype: ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC, ..Default::default() };
        ok(ze.zeMemAllocHost(context, &desc, 4, 128, &mut memory));
        let fill = |byte: u8, len| {
            ok(ze.zeCommandListAppendMemoryFill(
                list,
                memory,
                (&raw const byte).cast(),
                1,
                len,
                null_mut(),
                0,
                null_mut(),
            ));
        };

        let engine = xpu_l0::adopt_engine(device, context.cast()).unwrap();
        let queue = xpu_l0::adopt_queue(&engine, list.cast()).unwrap();
        assert_eq!((engine.native(), queue.native()), (context.cast(), list.cast()));
        for (address, len) in
            [(memory, 5), (memory, 0), (memory.wrapping_byte_add(1), 3), (null_mut(), 4), ((&raw mut driver).cast(), 4)]
        {
            assert_eq!(xpu_l0::adopt_buffer(&queue, address, len).unwrap_err().kind(), ErrorKind::InvalidInput);
        }
        let gate = queue.hold().unwrap();
        fill(1, 4);
        let mut buffer = xpu_l0::adopt_buffer(&queue, memory, 4).unwrap();
        queue.fill(buffer.span_mut().slice(0..3).unwrap(), &[2]).unwrap();
        queue.with_native((&mut buffer,), |_| fill(3, 2)).unwrap();
        queue.fill(buffer.span_mut().slice(0..1).unwrap(), &[4]).unwrap();
        gate.open().unwrap();
        assert_eq!(buffer.kind(), MemoryKind::Host);
        assert_eq!(buffer.host_bytes().unwrap(), [4, 3, 2, 1]);
        drop((buffer, queue, engine));

        ok(ze.zeMemFree(context, memory));
        ok(ze.zeCommandListDestroy(list));
        ok(ze.zeContextDestroy(context));
    }
}

#[test]
fn a_device_outside_the_context_is_refused() {
    if is_child() {
        let tiles = first_device().sub_devices().unwrap();
        let owner = tiles[0].open().unwrap();
        // SAFETY: `owner` keeps the context alive for longer than the adopted engines.
        let adopt = |device| unsafe { xpu_l0::adopt_engine(device, owner.native()) };
        assert_eq!(adopt(tiles[0].native()).unwrap().device(), &tiles[0]);
        assert_eq!(adopt(tiles[1].native()).unwrap_err().kind(), ErrorKind::InvalidInput);
        assert_eq!(adopt(null_mut()).unwrap_err().kind(), ErrorKind::NotFound);
    } else if runs_on("ze-cpu") {
        Child::run(&[("XPU_ZE_TILES", "2")]);
    }
}
