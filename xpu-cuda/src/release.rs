//! Gives memory and modules back to the driver without waiting for the device.
//!
//! `cuMemFree`, `cuMemFreeHost` and `cuModuleUnload` wait for every stream of the context, whether or not it uses what
//! is released, and the first two stall other threads' launches meanwhile. A drop must not wait. So device memory goes
//! through `cuMemFreeAsync` on a stream that has no other work. Managed memory, pinned memory and modules have no such
//! call, and are put off until a drop, an allocation or a wait finds all of our streams idle.
//!
//! The list of streams and the list of what is put off are never locked at once.

use std::sync::{
    Mutex,
    atomic::{AtomicBool, Ordering},
};

use xpu_core::{Result, internal::lock};

use crate::{
    context::{Context, Current},
    exclusion::{Exclusion, Side},
    loader::{Address, Handle, NON_BLOCKING},
};

/// Beyond either bound, not counting the newest entry, a drop waits for the device.
const MAX_ENTRIES: usize = 256;
const MAX_BYTES: usize = 256 << 20;

/// Something that no command uses any more.
#[derive(Clone, Copy)]
pub(crate) enum Unused {
    DeviceMemory(Address),
    ManagedMemory(Address),
    PinnedMemory(Address),
    Module(Handle),
    Library(Handle),
}

#[derive(Default)]
pub(crate) struct Releases {
    /// Where device memory is freed, if the device can do that in stream order.
    stream: Option<Handle>,
    /// The streams of the context's queues.
    watched: Mutex<Vec<Handle>>,
    /// Each with its size in bytes.
    put_off: Mutex<Vec<(Unused, usize)>>,
    /// Lets a wait skip the lock while nothing is put off.
    occupied: AtomicBool,
}

impl Releases {
    pub(crate) fn new(context: &Context) -> Result<Self> {
        if !context.device.frees_in_stream_order {
            return Ok(Self::default());
        }
        let mut stream = Handle::NULL;
        // SAFETY: the context is current.
        unsafe { context.enter()?.cuStreamCreate(&mut stream, NON_BLOCKING) }?;
        Ok(Self { stream: Some(stream), ..Self::default() })
    }

    /// The stream must stay live until it is [forgotten](Self::forget).
    pub(crate) fn watch(&self, stream: Handle) {
        lock(&self.watched).push(stream);
    }

    pub(crate) fn forget(&self, stream: Handle) {
        let mut watched = lock(&self.watched);
        // A caller's stream may be adopted twice, so only one entry goes.
        if let Some(position) = watched.iter().position(|&other| other == stream) {
            watched.swap_remove(position);
        }
    }
}

impl Context {
    /// Releases an object now if that will not wait, and else later. A failure has nobody to tell.
    ///
    /// # Safety
    /// The caller owns the object, which is of this context, and nothing uses it again.
    pub(crate) unsafe fn release(&self, unused: Unused, bytes: usize) {
        if let (Unused::DeviceMemory(address), Some(stream), Ok(cu)) = (unused, self.releases.stream, self.enter())
            // SAFETY: the caller's promise.
            && unsafe { cu.cuMemFreeAsync(address, stream) }.is_ok()
        {
            // SAFETY: the stream is live. It has only frees, which take effect at this wait.
            let _ = unsafe { cu.cuStreamSynchronize(stream) };
            return;
        }
        let mut put_off = lock(&self.releases.put_off);
        let is_full = put_off.len() > MAX_ENTRIES || put_off.iter().map(|(_, bytes)| bytes).sum::<usize>() > MAX_BYTES;
        put_off.push((unused, bytes));
        self.releases.occupied.store(true, Ordering::Relaxed);
        drop(put_off);
        if is_full {
            self.release_all();
        } else {
            self.release_if_idle();
        }
    }

    /// Releases what was put off, unless one of our streams is busy, or another engine has a gate shut.
    #[inline]
    pub(crate) fn release_if_idle(&self) {
        if self.releases.occupied.load(Ordering::Relaxed)
            && self.enter().is_ok_and(|cu| self.is_idle(&cu))
            && let Some(no_gates) = Exclusion::try_for(self.handle, Side::DeviceWait)
        {
            self.release_put_off(no_gates);
        }
    }

    fn is_idle(&self, cu: &Current<'_>) -> bool {
        // SAFETY: the lock keeps the streams live. One that has failed runs nothing more.
        lock(&self.releases.watched).iter().all(|&stream| unsafe { cu.stream_is_idle(stream) }.unwrap_or(true))
    }

    /// Releases what was put off, and waits for the device if there is any. Tells whether there was.
    pub(crate) fn release_all(&self) -> bool {
        self.releases.occupied.load(Ordering::Relaxed)
            && self.release_put_off(Exclusion::wait_for(self.handle, Side::DeviceWait))
    }

    fn release_put_off(&self, _no_gates: Exclusion) -> bool {
        let Ok(cu) = self.enter() else { return false };
        let mut put_off = lock(&self.releases.put_off);
        let all = std::mem::take(&mut *put_off);
        self.releases.occupied.store(false, Ordering::Relaxed);
        drop(put_off);
        for &(unused, _) in &all {
            // SAFETY: the owner has given the object up, and it was in the list once.
            let _ = unsafe {
                match unused {
                    Unused::DeviceMemory(address) | Unused::ManagedMemory(address) => cu.cuMemFree_v2(address),
                    Unused::PinnedMemory(address) => cu.cuMemFreeHost(address),
                    Unused::Module(module) => cu.cuModuleUnload(module),
                    Unused::Library(library) => cu.cuLibraryUnload(library),
                }
            };
        }
        !all.is_empty()
    }

    pub(crate) fn close_releases(&mut self) {
        self.release_all();
        if let (Some(stream), Ok(cu)) = (self.releases.stream.take(), self.enter()) {
            // SAFETY: the stream is ours, and is not used again.
            let _ = unsafe { cu.cuStreamDestroy_v2(stream) };
        }
    }
}
