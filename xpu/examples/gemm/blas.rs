//! A vendor's matrix product on xpu's vectors: CLBlast on OpenCL and cuBLAS on CUDA, each loaded at run time.

use std::{
    ffi::{c_int, c_void},
    ptr::null_mut,
};

use libloading::Library;
use xpu::{BackendId, Error, ErrorKind, Result, prelude::*};

type Handle = *mut c_void;

#[rustfmt::skip]
type ClBlastSgemm = unsafe extern "C" fn(
    c_int, c_int, c_int, usize, usize, usize,
    f32, Handle, usize, usize, Handle, usize, usize,
    f32, Handle, usize, usize, *mut Handle, *mut Handle,
) -> c_int;

#[rustfmt::skip]
type CublasSgemm = unsafe extern "C" fn(
    Handle, c_int, c_int, c_int, c_int, c_int,
    &f32, *const f32, c_int, *const f32, c_int,
    &f32, *mut f32, c_int,
) -> c_int;

/// The sizes of a product of `rows` × `inner` and `inner` × `columns`.
#[derive(Clone, Copy)]
pub(crate) struct Sizes {
    pub(crate) rows: usize,
    pub(crate) inner: usize,
    pub(crate) columns: usize,
}

pub(crate) struct Blas {
    queue: Queue,
    /// Never closed, since these libraries keep programs and threads of their own.
    library: &'static Library,
    /// cuBLAS's handle, which is bound to the queue's stream.
    cublas: Option<Handle>,
}

fn open(names: &[&str], advice: &str) -> Result<&'static Library> {
    // SAFETY: neither library's initialisers ask anything of us.
    let library = names.iter().find_map(|name| unsafe { Library::new(name) }.ok());
    let missing = || Error::new(ErrorKind::Unavailable, format!("{} did not open; {advice}", names[0]));
    Ok(Box::leak(Box::new(library.ok_or_else(missing)?)))
}

fn check(function: &str, status: c_int) -> Result<()> {
    if status == 0 { Ok(()) } else { Err(Error::new(ErrorKind::Driver, format!("{function} returned {status}"))) }
}

impl Blas {
    /// Fails with `Unavailable` if the library is not installed, and with `Unsupported` on other backends.
    pub(crate) fn load(queue: &Queue) -> Result<Self> {
        let library = match queue.device().backend() {
            BackendId::OPENCL => open(&["libclblast.so.1", "libclblast.so", "clblast.dll"], "install libclblast1")?,
            BackendId::CUDA => open(&["libcublas.so.13", "libcublas.so.12"], "add its folder to LD_LIBRARY_PATH")?,
            other => return Err(Error::new(ErrorKind::Unsupported, format!("it needs OpenCL or CUDA, not {other}"))),
        };
        let mut blas = Self { queue: queue.clone(), library, cublas: None };
        if queue.device().backend() == BackendId::CUDA {
            // SAFETY: these are the types of `cublas_v2.h`, and the engine's context is current in `with_native`.
            queue.with_native((), |stream| unsafe {
                let mut handle = null_mut();
                let create: unsafe extern "C" fn(&mut Handle) -> c_int = blas.function("cublasCreate_v2")?;
                check("cublasCreate", create(&mut handle))?;
                blas.cublas = Some(handle);
                let set_stream: unsafe extern "C" fn(Handle, Handle) -> c_int = blas.function("cublasSetStream_v2")?;
                check("cublasSetStream", set_stream(handle, stream))
            })??;
        }
        Ok(blas)
    }

    /// # Safety
    /// `F` is the type of a pointer to the function of this name.
    unsafe fn function<F: Copy>(&self, name: &str) -> Result<F> {
        // SAFETY: the caller's promise.
        let symbol = unsafe { self.library.get::<F>(name.as_bytes()) };
        symbol.map(|symbol| *symbol).map_err(|error| Error::new(ErrorKind::Unavailable, error.to_string()))
    }

    /// Enqueues `c = a × b`, for matrices in row-major order. It follows and precedes xpu's commands like a launch.
    pub(crate) fn multiply(
        &self,
        c: UsmSliceMut<'_, f32>,
        a: UsmSlice<'_, f32>,
        b: UsmSlice<'_, f32>,
        sizes: Sizes,
    ) -> Result<()> {
        let Sizes { rows, inner, columns } = sizes;
        let fits = |len: usize, x: usize, y: usize| {
            x.checked_mul(y) == Some(len) && c_int::try_from(len).is_ok_and(|len| len > 0)
        };
        if !(fits(a.len(), rows, inner) && fits(b.len(), inner, columns) && fits(c.len(), rows, columns)) {
            return Err(Error::new(
                ErrorKind::InvalidInput,
                "a matrix is empty, beyond 2^31 elements, or not of its sizes",
            ));
        }
        match self.cublas {
            Some(handle) => self.with_cublas(handle, c, a, b, sizes),
            None => self.with_clblast(c, a, b, sizes),
        }
    }

    fn with_clblast(
        &self,
        c: UsmSliceMut<'_, f32>,
        a: UsmSlice<'_, f32>,
        b: UsmSlice<'_, f32>,
        sizes: Sizes,
    ) -> Result<()> {
        const ROW_MAJOR: c_int = 101;
        const AS_IS: c_int = 111;
        let Sizes { rows, inner, columns } = sizes;
        let ((a_mem, a_at), (b_mem, b_at), (c_mem, c_at)) = (a.cl_mem()?, b.cl_mem()?, c.cl_mem()?);
        // SAFETY: this is the type in `clblast_c.h`, and each matrix has the sizes given.
        self.queue.with_native((c, a, b), |mut queue| unsafe {
            #[rustfmt::skip]
            let status = self.function::<ClBlastSgemm>("CLBlastSgemm")?(
                ROW_MAJOR, AS_IS, AS_IS, rows, columns, inner,
                1.0, a_mem, a_at, inner, b_mem, b_at, columns,
                0.0, c_mem, c_at, columns, &mut queue, null_mut(),
            );
            check("CLBlastSgemm", status)
        })?
    }

    fn with_cublas(
        &self,
        handle: Handle,
        c: UsmSliceMut<'_, f32>,
        a: UsmSlice<'_, f32>,
        b: UsmSlice<'_, f32>,
        sizes: Sizes,
    ) -> Result<()> {
        const AS_IS: c_int = 0;
        let [rows, inner, columns] = [sizes.rows, sizes.inner, sizes.columns].map(|size| size as c_int);
        let (a_start, b_start, c_start) = (a.pointer()?, b.pointer()?, c.pointer()?);
        // SAFETY: this is the type in `cublas_v2.h`, each matrix has the sizes given, and the handle has this stream.
        self.queue.with_native((c, a, b), |_stream| unsafe {
            // cuBLAS reads matrices by columns, so it is asked for the transpose, which is bᵀ × aᵀ.
            #[rustfmt::skip]
            let status = self.function::<CublasSgemm>("cublasSgemm_v2")?(
                handle, AS_IS, AS_IS, columns, rows, inner,
                &1.0, b_start, columns, a_start, inner,
                &0.0, c_start, columns,
            );
            check("cublasSgemm", status)
        })?
    }
}

impl Drop for Blas {
    fn drop(&mut self) {
        let Some(handle) = self.cublas else { return };
        // SAFETY: the handle is ours, and cuBLAS waits for its work. A failure has nobody to tell.
        let _ = self.queue.with_native((), |_| unsafe {
            self.function::<unsafe extern "C" fn(Handle) -> c_int>("cublasDestroy_v2").map(|destroy| destroy(handle))
        });
    }
}
