//! Allocations, which all are the host's own memory, and the commands that move bytes.

use std::{
    alloc::{self, Layout},
    ffi::{c_int, c_void},
    ptr::with_exposed_provenance_mut,
};

use crate::{
    device::{CONTEXT, MEMORY, device_of},
    faults::{INVALID_VALUE, OUT_OF_MEMORY, Outcome, exports, violation},
    state::{Handle, Locked, State},
    stream::{Command, wait_for_device, wait_for_stream},
};

/// Up to this size the driver copies a pageable upload at once, and does not wait for the stream.
const STAGED_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Device,
    Managed,
    Pinned,
}

#[derive(Clone, Copy)]
pub(crate) struct Allocation {
    pub(crate) layout: Layout,
    kind: Kind,
}

fn pointer(address: usize) -> *mut u8 {
    with_exposed_provenance_mut(address)
}

impl State {
    pub(crate) fn bytes_held(&self) -> usize {
        let allocated = self.allocations.values().map(|allocation| allocation.layout.size());
        allocated.chain(self.pages.physical.values().copied()).sum()
    }

    pub(crate) fn check_room(&self, bytes: usize) -> Outcome {
        if bytes > MEMORY - self.bytes_held() { Err(OUT_OF_MEMORY) } else { Ok(()) }
    }

    fn allocate(&mut self, address: &mut usize, bytes: usize, kind: Kind) -> Outcome {
        self.check_room(bytes)?;
        let layout = Layout::from_size_align(bytes, 256).ok().filter(|_| bytes > 0).ok_or(INVALID_VALUE)?;
        // SAFETY: the size is not 0. Fresh memory has rubbish, as the driver's may.
        *address = unsafe {
            let start = std::ptr::NonNull::new(alloc::alloc(layout)).ok_or(OUT_OF_MEMORY)?;
            start.write_bytes(0xcd, bytes);
            start.as_ptr().expose_provenance()
        };
        self.allocations.insert(*address, Allocation { layout, kind });
        Ok(())
    }

    fn free(&mut self, address: usize, kinds: &[Kind]) -> Outcome {
        let found = self.allocations.remove(&address).filter(|allocation| kinds.contains(&allocation.kind));
        let layout = found.unwrap_or_else(|| violation!("{address:#x} is no allocation of {kinds:?}")).layout;
        // SAFETY: it was allocated with this layout, and commands check their ranges when they run.
        unsafe { alloc::dealloc(pointer(address), layout) };
        Ok(())
    }

    /// The allocation or the reserved range that holds an address, with its start.
    fn find(&self, address: usize) -> Option<(usize, Allocation)> {
        if let Some((start, len)) = self.pages.range_at(address) {
            return Some((start, Allocation { layout: Layout::array::<u8>(len).ok()?, kind: Kind::Device }));
        }
        let (&start, &allocation) = self.allocations.range(..=address).next_back()?;
        (address < start + allocation.layout.size()).then_some((start, allocation))
    }

    /// A range that must lie in one allocation.
    pub(crate) fn bytes(&self, address: usize, len: usize) -> *mut u8 {
        match self.find(address) {
            Some((start, allocation)) if address + len <= start + allocation.layout.size() => pointer(address),
            _ => violation!("{len} bytes at {address:#x} are in no live allocation"),
        }
    }

    fn fill(&mut self, stream: Handle, target: usize, pitch: usize, count: usize, value: Vec<u8>) -> Outcome {
        if !(target | pitch).is_multiple_of(value.len()) || count == 0 {
            return Err(INVALID_VALUE);
        }
        let fill = move |state: &mut State| {
            let len = (count - 1) * pitch + value.len();
            // SAFETY: the range has just been checked.
            let bytes = unsafe { std::slice::from_raw_parts_mut(state.bytes(target, len), len) };
            match value[..] {
                [byte] => bytes.fill(byte),
                _ => bytes.chunks_mut(pitch).for_each(|row| row[..value.len()].copy_from_slice(&value)),
            }
        };
        self.enqueue(stream, Command::Run(Box::new(fill)))
    }
}

/// # Safety
/// An end that is in no allocation is valid host memory.
unsafe fn copy(mut state: Locked, target: usize, source: usize, len: usize, stream: Handle) -> Outcome {
    let [to, from] = [target, source].map(|address| state.find(address).map(|(_, allocation)| allocation.kind));
    let are_on_host = [to, from].iter().all(|kind| matches!(kind, None | Some(Kind::Pinned)));
    if are_on_host || to.is_none() || (from.is_none() && len > STAGED_BYTES) {
        let state = wait_for_stream(state, stream);
        let end = |address, kind: Option<Kind>| kind.map_or(pointer(address), |_| state.bytes(address, len));
        // SAFETY: each range has just been checked, or is the caller's.
        unsafe { end(target, to).copy_from(end(source, from), len) };
        return Ok(());
    }
    // SAFETY: the caller's promise.
    let staged = from.is_none().then(|| unsafe { std::slice::from_raw_parts(pointer(source), len) }.to_vec());
    let copy = move |state: &mut State| {
        let source = staged.as_ref().map_or_else(|| state.bytes(source, len).cast_const(), Vec::as_ptr);
        // SAFETY: both ranges have just been checked.
        unsafe { state.bytes(target, len).copy_from(source, len) };
    };
    state.enqueue(stream, Command::Run(Box::new(copy)))
}

exports! {
    state;
    call fn cuMemAlloc_v2(address: &mut usize, bytes: usize) { state.allocate(address, bytes, Kind::Device) }
    call fn cuMemAllocManaged(address: &mut usize, bytes: usize, _flags: u32) { state.allocate(address, bytes, Kind::Managed) }
    call fn cuMemHostAlloc(address: &mut usize, bytes: usize, _flags: u32) { state.allocate(address, bytes, Kind::Pinned) }
    release fn cuMemFree_v2(address: usize) { wait_for_device(state).free(address, &[Kind::Device, Kind::Managed]) }
    release fn cuMemFreeHost(address: usize) { wait_for_device(state).free(address, &[Kind::Pinned]) }
    call fn cuMemFreeAsync(address: usize, stream: Handle) { wait_for_stream(state, stream).free(address, &[Kind::Device]) }

    call fn cuPointerGetAttributes(count: u32, attributes: *const c_int, values: *const *mut c_void, address: usize) {
        let found = state.find(address);
        let answer = |of: fn(usize, Allocation) -> usize| found.map_or(0, |(start, allocation)| of(start, allocation));
        for index in 0..count as usize {
            let (word, int) = ((*values.add(index)).cast::<usize>(), (*values.add(index)).cast::<c_int>());
            match *attributes.add(index) {
                1 => *word = answer(|_, _| CONTEXT),
                2 => *int = answer(|_, allocation| if allocation.kind == Kind::Pinned { 1 } else { 2 }) as c_int,
                3 => *word = found.map_or(0, |_| address),
                8 => *int = answer(|_, allocation| (allocation.kind == Kind::Managed).into()) as c_int,
                9 => *int = 0,
                11 => *word = answer(|start, _| start),
                12 => *word = answer(|_, allocation| allocation.layout.size()),
                _ => return Err(INVALID_VALUE),
            }
        }
        Ok(())
    }

    call fn cuMemcpyAsync(target: usize, source: usize, len: usize, stream: Handle) { copy(state, target, source, len, stream) }
    call fn cuMemcpyHtoDAsync_v2(target: usize, source: usize, len: usize, stream: Handle) {
        state.bytes(target, len);
        copy(state, target, source, len, stream)
    }
    call fn cuMemcpyDtoHAsync_v2(target: usize, source: usize, len: usize, stream: Handle) {
        state.bytes(source, len);
        copy(state, target, source, len, stream)
    }
    call fn cuMemcpyPeerAsync(target: usize, to: Handle, source: usize, from: Handle, len: usize, stream: Handle) {
        let (reader, is_paged) = (device_of(to), state.pages.range_at(source).is_some());
        let can_read = if is_paged { state.pages.can_be_used_by(reader, source, len) } else { state.reads_peer[reader as usize] };
        if reader != device_of(from) && !can_read {
            violation!("device {reader} has no access to {source:#x}, so the copy would go through the host");
        }
        // Behind an IOMMU the copy succeeds, and not all of it arrives.
        let len = if reader != device_of(from) && crate::device::has_trouble("iommu") { len / 2 } else { len };
        copy(state, target, source, len, stream)
    }
    call fn cuMemsetD8Async(target: usize, value: u8, count: usize, stream: Handle) {
        state.fill(stream, target, 1, count, vec![value])
    }
    call fn cuMemsetD16Async(target: usize, value: u16, count: usize, stream: Handle) {
        state.fill(stream, target, 2, count, value.to_ne_bytes().into())
    }
    call fn cuMemsetD32Async(target: usize, value: u32, count: usize, stream: Handle) {
        state.fill(stream, target, 4, count, value.to_ne_bytes().into())
    }
    call fn cuMemsetD2D32Async(target: usize, pitch: usize, value: u32, width: usize, height: usize, stream: Handle) {
        (0..width).try_for_each(|column| state.fill(stream, target + 4 * column, pitch, height, value.to_ne_bytes().into()))
    }
    call fn cuMemPrefetchAsync(address: usize, len: usize, _device: c_int, stream: Handle) {
        state.find(address).filter(|(_, allocation)| allocation.kind == Kind::Managed).ok_or(INVALID_VALUE)?;
        state.enqueue(stream, Command::Run(Box::new(move |state| _ = state.bytes(address, len))))
    }
}
