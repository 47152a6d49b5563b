//! Shared memory that moves as on Intel's discrete cards, where `XPU_ZE_MIGRATES` asks for that.
//!
//! After the device has used an allocation its pages are protected, and the host's first touch raises a signal whose
//! handler brings all of it back. A system call raises no signal, and fails with `EFAULT`.

use std::{
    ffi::{c_int, c_void},
    ops::Range,
    sync::{Mutex, Once},
};

use crate::{faults::require, objects::Id};

pub(crate) const PAGE: usize = 4096;

/// The allocations that migrate. No code touches one of them while it holds this lock.
static ALLOCATIONS: Mutex<Vec<Range<usize>>> = Mutex::new(Vec::new());

/// `pages` are whole pages that belong to one allocation alone.
pub(crate) fn add(pages: Range<usize>) {
    static HANDLER: Once = Once::new();
    // SAFETY: zeros are a valid `sigaction`, and the handler has the type that its flag asks for.
    HANDLER.call_once(|| unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (on_fault as *const () as usize, libc::SA_SIGINFO);
        libc::sigaction(libc::SIGSEGV, &action, std::ptr::null_mut());
    });
    ALLOCATIONS.lock().unwrap().push(pages);
}

pub(crate) fn remove(allocation: Id) {
    protect(allocation, libc::PROT_READ | libc::PROT_WRITE);
    ALLOCATIONS.lock().unwrap().retain(|pages| pages.start != allocation);
}

/// Does nothing for an object that does not migrate. The next command brings it back as the host would.
pub(crate) fn leave_on_device(object: Id) {
    protect(object, libc::PROT_NONE);
}

/// Gives whether the address is in an allocation that migrates.
fn protect(address: usize, access: c_int) -> bool {
    let allocations = ALLOCATIONS.lock().unwrap();
    let Some(pages) = allocations.iter().find(|pages| pages.contains(&address)) else { return false };
    // SAFETY: the pages are live, and hold nothing but the allocation.
    require!(unsafe { libc::mprotect(pages.start as *mut c_void, pages.len(), access) } == 0, "mprotect failed");
    true
}

unsafe extern "C" fn on_fault(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes the fault's record. With the default action back, another's fault ends the process.
    unsafe {
        if !protect((*info).si_addr().addr(), libc::PROT_READ | libc::PROT_WRITE) {
            libc::signal(signal, libc::SIG_DFL);
        }
    }
}
