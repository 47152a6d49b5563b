//! Immediate command lists: the calls that check a command and hand it to `schedule`.

use std::ffi::c_void;

use level_zero_sys::*;

use crate::{
    device::{COMPUTE_GROUP, max_fill_pattern},
    faults::{Exclusive, Outcome, entry_points, require, violation},
    intel,
    objects::{Id, Objects, array, lock, require_stype},
    opencl::Argument,
    schedule::{self, Action, Command, List},
    settings::SETTINGS,
};

/// `describe` gives the action, and the allocations and kernel that it uses.
fn append(
    list: ze_command_list_handle_t,
    signal: ze_event_handle_t,
    waits: &[ze_event_handle_t],
    describe: impl FnOnce(&mut Objects, Id) -> Outcome<(Action, Vec<Id>)>,
) -> Outcome {
    let (_exclusive, mut objects) = (Exclusive::claim(list), lock());
    let context = objects.lists.get(list.addr()).context;
    let (action, mut uses) = describe(&mut objects, context)?;
    let signal = (!signal.is_null()).then(|| signal.addr());
    let waits: Vec<Id> = waits.iter().map(|event| event.addr()).collect();
    for &id in waits.iter().chain(&signal) {
        let event = objects.events.get(id);
        require!(event.context == context, "a command uses an event of another context");
        require!(
            event.scopes != 0 || !waits.contains(&id),
            "a command waits for an event that makes no memory coherent"
        );
        uses.push(id);
    }
    schedule::submit(objects, list.addr(), Command { action, waits, signal, uses });
    Ok(())
}

entry_points! {
    call fn zeCommandListCreateImmediate(
        context: ze_context_handle_t,
        device: ze_device_handle_t,
        desc: *const ze_command_queue_desc_t,
        list: *mut ze_command_list_handle_t,
    ) {
        let ze_command_queue_desc_t { stype, pNext, ordinal, index, flags, .. } = *desc;
        require_stype(stype, ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC);
        require!(ordinal == COMPUTE_GROUP && index == 0, "queue {index} of group {ordinal} cannot run kernels");
        let mut objects = lock();
        objects.require_device(context, device);
        // An old driver ignores a flag that it does not know.
        let in_order = SETTINGS.current && flags & ZE_COMMAND_QUEUE_FLAG_IN_ORDER != 0;
        intel::new_list(pNext, in_order);
        *list = objects.lists.add(List::new(context.addr(), in_order));
        schedule::start_worker((*list).addr());
        Ok(())
    }

    release fn zeCommandListDestroy(list: ze_command_list_handle_t) {
        let _exclusive = Exclusive::claim(list);
        require!(lock().lists.remove(list.addr()).is_idle(), "a command list is destroyed with commands unfinished");
        schedule::wake_all();
        Ok(())
    }

    call fn zeCommandListHostSynchronize(list: ze_command_list_handle_t, timeout: u64) {
        schedule::drain(list.addr(), timeout)
    }

    call fn zeCommandListAppendBarrier(
        list: ze_command_list_handle_t,
        signal: ze_event_handle_t,
        count: u32,
        waits: *mut ze_event_handle_t,
    ) {
        // A barrier that names events waits for those alone, and not for earlier commands.
        let action = if count == 0 { Action::Barrier } else { Action::Wait };
        append(list, signal, array(waits, count), |_, _| Ok((action, Vec::new())))
    }

    call fn zeCommandListAppendWaitOnEvents(list: ze_command_list_handle_t, count: u32, waits: *mut ze_event_handle_t) {
        append(list, std::ptr::null_mut(), array(waits, count), |_, _| Ok((Action::Wait, Vec::new())))
    }

    call fn zeCommandListAppendMemoryCopy(
        list: ze_command_list_handle_t,
        target: *mut c_void,
        source: *const c_void,
        size: usize,
        signal: ze_event_handle_t,
        count: u32,
        waits: *mut ze_event_handle_t,
    ) {
        let (target, source) = (target as usize, source as usize);
        if target.abs_diff(source) < size {
            return Err(ZE_RESULT_ERROR_OVERLAPPING_REGIONS);
        }
        intel::before_copy(list.addr(), [target, source], size, count)?;
        append(list, signal, array(waits, count), |objects, context| {
            let uses: Vec<Id> = [target, source].iter().flat_map(|&at| objects.resolve(context, at, size)).collect();
            require!(!uses.is_empty(), "neither side of a copy is a live allocation");
            Ok((Action::Copy { target, source, size }, uses))
        })
    }

    call fn zeCommandListAppendMemoryFill(
        list: ze_command_list_handle_t,
        target: *mut c_void,
        pattern: *const c_void,
        width: usize,
        size: usize,
        signal: ze_event_handle_t,
        count: u32,
        waits: *mut ze_event_handle_t,
    ) {
        let target = target as usize;
        require!(width.is_power_of_two() && width <= max_fill_pattern(), "a fill pattern of {width} bytes");
        require!(target.is_multiple_of(width) && size.is_multiple_of(width), "a fill is not aligned to its pattern");
        intel::before_fill(target, width, size);
        let pattern = std::slice::from_raw_parts(pattern.cast(), width).to_vec();
        append(list, signal, array(waits, count), |objects, context| {
            let uses = objects.resolve(context, target, size);
            require!(!uses.is_empty(), "a fill of no live allocation");
            Ok((Action::Fill { target, pattern, size }, uses))
        })
    }

    call fn zeCommandListAppendMemoryPrefetch(list: ze_command_list_handle_t, memory: *const c_void, size: usize) {
        append(list, std::ptr::null_mut(), &[], |objects, context| {
            let uses = objects.resolve(context, memory.addr(), size);
            require!(!uses.is_empty(), "a prefetch of no live allocation");
            Ok((Action::Prefetch, uses))
        })
    }

    call fn zeCommandListAppendLaunchKernel(
        list: ze_command_list_handle_t,
        kernel: ze_kernel_handle_t,
        groups: *const ze_group_count_t,
        signal: ze_event_handle_t,
        count: u32,
        waits: *mut ze_event_handle_t,
    ) {
        let groups = [(*groups).groupCountX, (*groups).groupCountY, (*groups).groupCountZ];
        append(list, signal, array(waits, count), |objects, context| {
            let mut uses = vec![kernel.addr()];
            let kernel = objects.kernels.get(kernel.addr());
            require!(kernel.context == context, "a launch of a kernel of another context");
            let launch = kernel.launch(groups)?;
            for (index, argument) in launch.arguments.iter().enumerate() {
                if let &Argument::Pointer(address @ 1..) = argument {
                    let allocation = objects.resolve(context, address, 1).pop();
                    uses.push(allocation.unwrap_or_else(|| violation!("argument {index} is in no live allocation")));
                }
            }
            Ok((Action::Launch(launch), uses))
        })
    }
}
