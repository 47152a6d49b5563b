//! A CUDA context, and making it current for the length of a call.
//!
//! Most driver calls act on the calling thread's current context. That belongs to whoever else uses CUDA on the
//! thread, so each call here pushes ours and pops it again, which takes about 50 ns, unless ours is current already.

use std::{marker::PhantomData, ops::Deref, sync::Arc};

use xpu_core::Result;

use crate::{
    info::Properties,
    loader::{Driver, Handle},
    release::Releases,
};

/// What every stream, event, allocation and module needs, and keeps alive.
pub(crate) struct Context {
    pub(crate) handle: Handle,
    pub(crate) device: Arc<Properties>,
    pub(crate) releases: Releases,
    /// Whether this holds a reference to the primary context. Any other context is the caller's.
    is_retained: bool,
}

impl Context {
    pub(crate) fn retain_primary(device: &Arc<Properties>) -> Result<Arc<Self>> {
        let mut handle = Handle::NULL;
        // SAFETY: the driver has listed the device.
        unsafe { device.driver.cuDevicePrimaryCtxRetain(&mut handle, device.ordinal) }?;
        Self { handle, device: device.clone(), releases: Releases::default(), is_retained: true }.start()
    }

    /// # Safety
    /// `handle` is a context of `device`, and outlives the result.
    pub(crate) unsafe fn borrow(device: &Arc<Properties>, handle: Handle) -> Result<Arc<Self>> {
        Self { handle, device: device.clone(), releases: Releases::default(), is_retained: false }.start()
    }

    fn start(mut self) -> Result<Arc<Self>> {
        self.releases = Releases::new(&self)?;
        Ok(Arc::new(self))
    }

    #[inline]
    pub(crate) fn enter(&self) -> Result<Current<'_>> {
        let (driver, mut current) = (self.device.driver, Handle::NULL);
        // SAFETY: the context lives as long as the borrow.
        unsafe {
            driver.cuCtxGetCurrent(&mut current)?;
            match current == self.handle {
                true => Ok(Current { driver, has_pushed: false, on_one_thread: PhantomData }),
                false => Current::push(driver, self.handle),
            }
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        self.close_releases();
        if self.is_retained {
            // SAFETY: this gives up the one reference that was taken. A failure has nobody to tell.
            let _ = unsafe { self.device.driver.cuDevicePrimaryCtxRelease_v2(self.device.ordinal) };
        }
    }
}

/// The driver, while a context is current on this thread.
pub(crate) struct Current<'a> {
    driver: &'a Driver,
    has_pushed: bool,
    on_one_thread: PhantomData<*const ()>,
}

impl<'a> Current<'a> {
    /// # Safety
    /// The context outlives the result.
    #[inline]
    pub(crate) unsafe fn push(driver: &'a Driver, context: Handle) -> Result<Self> {
        // SAFETY: the context is live.
        unsafe { driver.cuCtxPushCurrent_v2(context) }?;
        Ok(Self { driver, has_pushed: true, on_one_thread: PhantomData })
    }
}

impl Deref for Current<'_> {
    type Target = Driver;

    #[inline]
    fn deref(&self) -> &Driver {
        self.driver
    }
}

impl Drop for Current<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.has_pushed {
            // SAFETY: it is this thread that has pushed, since the guard cannot move to another.
            let _ = unsafe { self.driver.cuCtxPopCurrent_v2(&mut Handle(std::ptr::null_mut())) };
        }
    }
}
