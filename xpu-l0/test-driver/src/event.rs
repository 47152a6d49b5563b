//! Events and their pools.

use std::collections::BTreeSet;

use level_zero_sys::*;

use crate::{
    faults::{Exclusive, Outcome, entry_points, require},
    objects::{Id, array, lock, require_stype},
    schedule::{self, Place},
};

pub(crate) struct EventPool {
    pub context: Id,
    flags: ze_event_pool_flags_t,
    count: u32,
    taken: BTreeSet<u32>,
}

pub(crate) struct Event {
    pub context: Id,
    pool: Id,
    index: u32,
    /// The caches that its signal flushes or its wait invalidates.
    pub scopes: ze_event_scope_flags_t,
    pub signalled: bool,
    /// The unfinished command that will signal it.
    pub signaller: Option<Place>,
    /// An in-order list has signalled it. Intel's driver then never lets the host do so.
    pub is_counter_based: bool,
    pub ticks: [u64; 2],
}

fn wait(event: ze_event_handle_t, timeout: u64) -> Outcome {
    let mut objects = lock();
    let &mut Event { pool, scopes, .. } = objects.events.get(event.addr());
    require!(objects.pools.get(pool).flags & ZE_EVENT_POOL_FLAG_HOST_VISIBLE != 0, "the host cannot see this event");
    require!(
        scopes & ZE_EVENT_SCOPE_FLAG_HOST != 0,
        "the host waits for an event that leaves results in device caches"
    );
    schedule::wait_until(objects, timeout, |objects| {
        let &mut Event { signalled, signaller, .. } = objects.events.get(event.addr());
        signaller.inspect(|&place| schedule::demand(objects, place));
        signalled
    })
}

entry_points! {
    call fn zeEventPoolCreate(
        context: ze_context_handle_t,
        desc: *const ze_event_pool_desc_t,
        device_count: u32,
        devices: *mut ze_device_handle_t,
        pool: *mut ze_event_pool_handle_t,
    ) {
        let ze_event_pool_desc_t { stype, flags, count, .. } = *desc;
        require_stype(stype, ZE_STRUCTURE_TYPE_EVENT_POOL_DESC);
        require!(count > 0, "an empty event pool");
        let mut objects = lock();
        objects.contexts.get(context.addr());
        array(devices, device_count).iter().for_each(|&device| objects.require_device(context, device));
        *pool = objects.pools.add(EventPool { context: context.addr(), flags, count, taken: BTreeSet::new() });
        Ok(())
    }

    release fn zeEventPoolDestroy(pool: ze_event_pool_handle_t) {
        require!(lock().pools.remove(pool.addr()).taken.is_empty(), "an event pool is destroyed before its events");
        Ok(())
    }

    call fn zeEventCreate(pool: ze_event_pool_handle_t, desc: *const ze_event_desc_t, event: *mut ze_event_handle_t) {
        let _exclusive = Exclusive::claim(pool);
        let ze_event_desc_t { stype, index, signal, wait, .. } = *desc;
        require_stype(stype, ZE_STRUCTURE_TYPE_EVENT_DESC);
        let mut objects = lock();
        let owner = objects.pools.get(pool.addr());
        require!(index < owner.count && owner.taken.insert(index), "place {index} of an event pool is not free");
        let (context, pool, scopes) = (owner.context, pool.addr(), signal | wait);
        let (signalled, signaller, is_counter_based, ticks) = Default::default();
        *event = objects.events.add(Event { context, pool, index, scopes, signalled, signaller, is_counter_based, ticks });
        Ok(())
    }

    release fn zeEventDestroy(event: ze_event_handle_t) {
        let mut objects = lock();
        objects.require_idle(event.addr(), "an event is destroyed");
        let event = objects.events.remove(event.addr());
        objects.pools.get(event.pool).taken.remove(&event.index);
        Ok(())
    }

    call fn zeEventHostSignal(event: ze_event_handle_t) {
        let (mut objects, id) = (lock(), event.addr());
        let event = objects.events.get(id);
        require!(!event.is_counter_based, "the host signals an event that an in-order list has signalled before");
        event.signalled = true;
        objects.shut_gates.remove(&id);
        schedule::wake_all();
        Ok(())
    }

    call fn zeEventHostReset(event: ze_event_handle_t) {
        let mut objects = lock();
        objects.require_idle(event.addr(), "an event is reset");
        objects.events.get(event.addr()).signalled = false;
        Ok(())
    }

    call fn zeEventHostSynchronize(event: ze_event_handle_t, timeout: u64) {
        wait(event, timeout)
    }

    call fn zeEventQueryStatus(event: ze_event_handle_t) {
        wait(event, 0)
    }

    call fn zeEventQueryKernelTimestamp(event: ze_event_handle_t, result: *mut ze_kernel_timestamp_result_t) {
        let mut objects = lock();
        let &mut Event { pool, signalled, ticks, .. } = objects.events.get(event.addr());
        require!(objects.pools.get(pool).flags & ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP != 0, "the event has no timestamps");
        if !signalled {
            return Err(ZE_RESULT_NOT_READY);
        }
        let [kernelStart, kernelEnd] = ticks.map(|ticks| ticks % (1 << 32));
        (*result).global = ze_kernel_timestamp_data_t { kernelStart, kernelEnd };
        (*result).context = ze_kernel_timestamp_data_t { kernelStart: 0, kernelEnd: ticks[1].wrapping_sub(ticks[0]) % (1 << 32) };
        Ok(())
    }
}
