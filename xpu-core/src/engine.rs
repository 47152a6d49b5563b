//! An open device, and what it owns beside its [`Context`]: the program cache, the default queue and the attachments.

use std::{
    any::Any,
    fmt,
    sync::{Arc, Mutex},
};

use crate::{
    Device, EngineId, Error, MemoryKind, MemoryRoute, Program, Queue, QueueOptions, Result, Source,
    attachments::Attachments, backend::EngineImpl, context::Context, program::ProgramCache, queue::WeakQueue,
    sync::lock, timeline,
};

/// How to open a [`Device`].
#[derive(Clone, Debug, Default)]
pub struct EngineOptions {
    memory_route: Option<MemoryRoute>,
}

impl EngineOptions {
    /// The defaults: the memory route that `XPU_MEMORY_ROUTE` names, or else the device's best.
    pub fn new() -> Self {
        Self::default()
    }

    /// Forces one of [`Device::memory_routes`].
    #[must_use]
    pub fn memory_route(mut self, route: MemoryRoute) -> Self {
        self.memory_route = Some(route);
        self
    }

    pub(crate) fn route_for(&self, device: &Device) -> Result<MemoryRoute> {
        let routes = device.memory_routes();
        let route = if self.memory_route.is_some() { self.memory_route } else { route_from_env(device)? };
        let route = route.or(routes.first().copied());
        route.filter(|route| routes.contains(route)).ok_or_else(|| {
            let wanted = route.map_or_else(String::new, |route| format!(" {route:?}"));
            Error::unsupported(format!("{} has no memory route{wanted}; it has {routes:?}", device.id()))
        })
    }
}

/// What `XPU_MEMORY_ROUTE` asks for. Only OpenCL has a choice, so other backends' devices take no notice.
fn route_from_env(device: &Device) -> Result<Option<MemoryRoute>> {
    let setting = std::env::var_os("XPU_MEMORY_ROUTE").filter(|_| device.backend() == crate::BackendId::OPENCL);
    let setting = setting.unwrap_or_default().to_string_lossy().into_owned();
    let route = match &*setting.trim().to_ascii_lowercase().replace(['-', '_'], "") {
        "" => return Ok(None),
        "usm" => MemoryRoute::Usm,
        "finesvm" => MemoryRoute::FineSvm,
        "coarsesvm" => MemoryRoute::CoarseSvm,
        "buffers" => MemoryRoute::Buffers,
        _ => {
            let routes = "usm, fine-svm, coarse-svm or buffers";
            return Err(Error::invalid(format!("XPU_MEMORY_ROUTE=`{setting:.64}` is not one of {routes}")));
        }
    };
    EngineOptions::new()
        .memory_route(route)
        .route_for(device)
        .map(Some)
        .map_err(|error| error.context("XPU_MEMORY_ROUTE"))
}

/// An open device. Memory, programs and queues belong to one engine. Clones are the same engine.
///
/// ```
/// let engine = xpu_core::host::device().open()?;
/// let (compute, transfer) = (engine.create_queue()?, engine.create_queue()?);
/// assert_eq!(compute.engine(), transfer.engine());
/// # Ok::<(), xpu_core::Error>(())
/// ```
#[derive(Clone)]
pub struct Engine(Arc<Shared>);

/// Buffers and kernels hold only the context, so that attachments and the cache can own them without a cycle.
struct Shared {
    attachments: Attachments,
    programs: ProgramCache,
    default_queue: Mutex<WeakQueue>,
    context: Arc<Context>,
}

impl Engine {
    pub(crate) fn new(device: Device, driver: Box<dyn EngineImpl>) -> Self {
        Self(Arc::new(Shared {
            attachments: Attachments::default(),
            programs: ProgramCache::default(),
            default_queue: Mutex::default(),
            context: Arc::new(Context::new(device, driver)),
        }))
    }

    #[inline]
    pub(crate) fn context(&self) -> &Arc<Context> {
        &self.0.context
    }

    /// The device that this engine runs on.
    #[inline]
    pub fn device(&self) -> &Device {
        &self.0.context.device
    }

    /// This engine's identity.
    #[inline]
    pub fn id(&self) -> EngineId {
        self.0.context.id
    }

    /// A new in-order queue.
    ///
    /// # Errors
    /// The driver refuses, the engine has 4,096 queues already, or the file of `XPU_TIMELINE` cannot be written.
    pub fn create_queue(&self) -> Result<Queue> {
        self.create_queue_with(&QueueOptions::new())
    }

    /// A new in-order queue with options.
    ///
    /// # Errors
    /// As for [`create_queue`](Self::create_queue).
    pub fn create_queue_with(&self, options: &QueueOptions) -> Result<Queue> {
        self.device().check_process()?;
        let profiling = options.is_profiling() || timeline::get()?.is_some();
        Queue::new(self, self.0.context.driver.create_queue(profiling)?)
    }

    /// The queue that all callers of this function share. It is made anew once it has failed, or its last handle has
    /// gone.
    ///
    /// # Errors
    /// As for [`create_queue`](Self::create_queue).
    pub fn default_queue(&self) -> Result<Queue> {
        // If this becomes the last handle of a failed queue, it must be dropped after the lock.
        let present;
        let mut shared = lock(&self.0.default_queue);
        present = shared.upgrade();
        if let Some(queue) = present.as_ref().filter(|queue| queue.stream().check().is_ok()) {
            return Ok(queue.clone());
        }
        let queue = self.create_queue()?;
        *shared = queue.downgrade();
        Ok(queue)
    }

    /// Builds OpenCL C text, or the form of a [`Source`] that suits this engine, through the program cache.
    ///
    /// This blocks while the compiler runs. On CUDA, loading the result also waits for all work on the device.
    ///
    /// # Errors
    /// The source has no form that this engine takes, the compiler that it needs is missing, or it does not compile. In
    /// the last case the error has the compiler's [log](Error::build_log).
    pub fn build(&self, source: impl Into<Source>) -> Result<Program> {
        self.device().check_process()?;
        self.0.programs.build(&self.0.context, &source.into())
    }

    /// Makes sure that it can compile OpenCL C now, which Rust kernels and the algorithms need on a device.
    ///
    /// # Errors
    /// The compiler is missing or cannot run, or this is the host, which has none.
    pub fn check_compiler(&self) -> Result<()> {
        self.device().check_process()?;
        self.0.context.driver.check_compiler()
    }

    /// How this engine provides the memory kinds.
    pub fn memory_route(&self) -> MemoryRoute {
        self.0.context.driver.memory_route()
    }

    /// The alignment of every buffer in bytes, and so the step at which one can be split.
    pub fn alignment(&self) -> usize {
        self.0.context.driver.alignment()
    }

    /// The size of the largest buffer in bytes. An extension may raise it above the device's reported figure.
    pub fn max_allocation(&self) -> usize {
        self.0.context.driver.max_allocation()
    }

    /// Whether buffers of this kind can be [split](crate::Buffer::split_off) between owners.
    pub fn can_split(&self, kind: MemoryKind) -> bool {
        self.0.context.driver.can_split(kind)
    }

    /// The bytes of dropped buffers that the device may still use, and that the driver has therefore not got back.
    pub fn pending_free_bytes(&self) -> usize {
        self.0.context.order.collect()
    }

    /// Waits until the driver has got back every dropped buffer.
    ///
    /// # Errors
    /// A queue that was using one of them has [failed](Queue#errors). That memory is leaked.
    pub fn wait_for_frees(&self) -> Result<()> {
        self.0.context.order.drain()
    }

    /// This engine's one value of type `T`, made on first use. Layers above keep pools and kernels here.
    ///
    /// The value may own buffers and kernels. If it owns the engine or a queue, neither is ever dropped.
    #[inline]
    pub fn attachment<T: Any + Default + Send + Sync>(&self) -> &T {
        self.0.attachments.get_or_default()
    }

    /// The `cl_context`, `ze_context_handle_t` or `CUcontext`, valid while the engine lives. Null on the host.
    pub fn native(&self) -> *mut std::ffi::c_void {
        self.0.context.driver.native()
    }
}

impl PartialEq for Engine {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl Eq for Engine {}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine").field("device", self.device()).field("route", &self.memory_route()).finish()
    }
}
