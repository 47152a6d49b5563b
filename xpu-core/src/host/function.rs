//! Rust functions as kernels: their parameters' types give the signature that launches are checked against.

use std::{fmt, slice, sync::Arc};

use bytemuck::{Pod, Zeroable};
use smallvec::SmallVec;

use super::memory::{Address, HostMemory};
use crate::{
    Error, Local, NdRange, Result,
    backend::{AddressSpace, Parameter, RawArg},
    kernel::for_each_arity,
    order::Access,
};

/// A function that can be a host kernel: `Fn(&NdRange, A, B, …)` with up to 32 parameters, each of them `&[T]`,
/// `&mut [T]`, [`Local<T>`] or a plain `T`, where `T` is `Pod`. A closure must spell out their types.
///
/// It is called once for each launch, on the queue's thread, and loops over the range itself. A slice has the length
/// of its argument, and a null pointer is an empty slice. A panic makes the queue fail. The function must not call
/// xpu on its own engine, which may wait for it.
#[diagnostic::on_unimplemented(
    message = "this function cannot be a host kernel",
    label = "expected `Fn(&NdRange, ...)` that is `Send + Sync + 'static`, and returns nothing",
    note = "its first parameter is `&NdRange`, and each other is `&[T]`, `&mut [T]`, `Local<T>` or `T`, where `T` is `Pod`",
    note = "a closure must spell out its parameters' types"
)]
pub trait HostFunction<Marker>: Sealed<Marker> {}

#[diagnostic::do_not_recommend]
impl<F: Sealed<Marker>, Marker> HostFunction<Marker> for F {}

/// A named Rust function, made by [`Source::host_kernel`](crate::Source::host_kernel).
#[derive(Clone)]
pub struct HostKernel(Arc<Shared>);

type Call = dyn Fn(&NdRange, &[HostArg]) + Send + Sync;

struct Shared {
    name: String,
    parameters: Vec<Parameter>,
    has_brief_launches: bool,
    call: Box<Call>,
}

impl HostKernel {
    pub(crate) fn new<Marker, F: HostFunction<Marker>>(name: &str, function: F) -> Self {
        let (parameters, has_brief_launches) = (function.parameters(), function.has_brief_launches());
        // SAFETY: only `HostKernel::call` calls the closure, with the same contract.
        let call = Box::new(move |range: &NdRange, args: &[HostArg]| unsafe { function.call_with(range, args) });
        Self(Arc::new(Shared { name: name.to_owned(), parameters, has_brief_launches, call }))
    }

    pub(crate) fn name(&self) -> &str {
        &self.0.name
    }

    pub(super) fn parameters(&self) -> &[Parameter] {
        &self.0.parameters
    }

    /// Whether this launch ends sooner than another thread could take it over.
    pub(super) fn is_brief(&self, range: &NdRange) -> bool {
        self.0.has_brief_launches && *range == NdRange::from(1)
    }

    /// # Safety
    /// Core has checked `args` against the parameters, and keeps their memory for this call alone.
    pub(super) unsafe fn call(&self, range: &NdRange, args: &[HostArg]) {
        let writes = |index: usize| self.0.parameters[index].takes_mutable_slice();
        let is_written = |arg: &HostArg| (0..args.len()).any(|out| args[out].overlaps(arg) && writes(out));
        let is_aliased = |index: usize| !writes(index) && is_written(&args[index]);
        if !(0..args.len()).any(is_aliased) {
            return (self.0.call)(range, args);
        }
        // A kernel that works in place reads a copy of its input, since a mutable slice may overlap no other.
        let (mut args, mut copies) = (args.to_vec(), Vec::new());
        for (_, arg) in args.iter_mut().enumerate().filter(|&(index, _)| is_aliased(index)) {
            // SAFETY: the caller keeps the memory for this call, and the copy lives until the call has returned.
            copies.push(unsafe { arg.move_to_copy() });
        }
        (self.0.call)(range, &args);
    }
}

impl fmt::Debug for HostKernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("HostKernel").field(&self.name()).finish()
    }
}

/// An argument that can wait in a queue.
#[derive(Clone, Debug)]
pub struct HostArg {
    memory: Option<Address>,
    len: usize,
    pub(super) value: SmallVec<[u8; 16]>,
}

impl HostArg {
    pub(super) fn new(arg: &RawArg<'_>) -> Result<Self, Error> {
        let (memory, len, value) = match *arg {
            RawArg::Memory(region, len, _) => (Some(Address::of(region)?), len, &[][..]),
            RawArg::Null => (None, 0, &[][..]),
            RawArg::Value(bytes) => (None, 0, bytes),
            RawArg::Local(len) => (None, len, &[][..]),
        };
        Ok(Self { memory, len, value: value.into() })
    }

    fn overlaps(&self, other: &Self) -> bool {
        let (Some(ours), Some(theirs)) = (self.memory, other.memory) else { return false };
        let (ours, theirs) = (ours.get().addr(), theirs.get().addr());
        ours < theirs + other.len && theirs < ours + self.len
    }

    /// Points it at a copy of its bytes, which is aligned as well as they are, and gives the copy's storage.
    ///
    /// # Safety
    /// Nothing writes to its memory meanwhile, and the storage outlives every use of the argument.
    unsafe fn move_to_copy(&mut self) -> Vec<u8> {
        let Some(source) = self.memory else { return Vec::new() };
        let mut storage = vec![0; self.len + HostMemory::ALIGNMENT];
        let lead = source.get().addr().wrapping_sub(storage.as_ptr().addr()) % HostMemory::ALIGNMENT;
        // SAFETY: the source has `len` bytes, and the storage has as many after `lead`.
        unsafe {
            let copy = storage.as_mut_ptr().add(lead);
            copy.copy_from_nonoverlapping(source.get(), self.len);
            self.memory = Some(Address::new(copy));
        }
        storage
    }

    fn count<T>(&self) -> usize {
        self.len.checked_div(size_of::<T>()).unwrap_or(0)
    }
}

/// A parameter's type. `Marker` keeps the implementation for every `Pod` apart from those for slices.
pub trait HostParameter<Marker> {
    type Borrowed<'a>;

    fn describe() -> Parameter;

    /// # Safety
    /// `arg` fits [`describe`](Self::describe), and nothing else uses its memory in a conflicting way during `'a`.
    unsafe fn get<'a>(arg: &'a HostArg) -> Self::Borrowed<'a>;
}

#[derive(Debug)]
pub struct Plain;
#[derive(Debug)]
pub struct Memory;

impl<T: Pod> HostParameter<Plain> for T {
    type Borrowed<'a> = T;

    fn describe() -> Parameter {
        Parameter::host::<T>(AddressSpace::Private, None)
    }

    unsafe fn get(arg: &HostArg) -> T {
        bytemuck::try_pod_read_unaligned(&arg.value).unwrap_or_else(|_| Zeroable::zeroed())
    }
}

impl<T: Pod> HostParameter<Memory> for &[T] {
    type Borrowed<'a> = &'a [T];

    fn describe() -> Parameter {
        Parameter::host::<T>(AddressSpace::Global, Some(Access::Read))
    }

    unsafe fn get(arg: &HostArg) -> &[T] {
        // SAFETY: the memory is initialised, aligned for `T` and not written meanwhile, and any bytes are a valid `T`.
        arg.memory.map_or(&[], |start| unsafe { slice::from_raw_parts(start.get().cast(), arg.count::<T>()) })
    }
}

impl<T: Pod> HostParameter<Memory> for &mut [T] {
    type Borrowed<'a> = &'a mut [T];

    fn describe() -> Parameter {
        Parameter::host::<T>(AddressSpace::Global, Some(Access::Write))
    }

    unsafe fn get<'a>(arg: &'a HostArg) -> Self::Borrowed<'a> {
        // SAFETY: as for `&[T]`, and the argument was a mutable borrow, which `HostKernel::call` lets overlap no other.
        arg.memory.map_or(&mut [], |start| unsafe { slice::from_raw_parts_mut(start.get().cast(), arg.count::<T>()) })
    }
}

impl<T: Pod> HostParameter<Memory> for Local<T> {
    type Borrowed<'a> = Self;

    fn describe() -> Parameter {
        Parameter::host::<T>(AddressSpace::Local, None)
    }

    unsafe fn get(arg: &HostArg) -> Self {
        Self::new(arg.count::<T>())
    }
}

pub trait Sealed<Marker>: Send + Sync + 'static {
    fn parameters(&self) -> Vec<Parameter>;

    fn has_brief_launches(&self) -> bool {
        false
    }

    /// # Safety
    /// As for [`HostParameter::get`], for each argument.
    unsafe fn call_with(&self, range: &NdRange, args: &[HostArg]);
}

macro_rules! host_function {
    ($($type:ident $marker:ident $value:ident,)*) => {
        // The first bound infers the parameters' types. The second keeps the function from holding on to a slice.
        impl<F, $($marker, $type: HostParameter<$marker>),*> Sealed<($(($marker, $type),)*)> for F
        where
            F: Fn(&NdRange, $($type),*) + for<'a> Fn(&NdRange, $($type::Borrowed<'a>),*) + Send + Sync + 'static,
        {
            fn parameters(&self) -> Vec<Parameter> {
                vec![$($type::describe()),*]
            }

            unsafe fn call_with(&self, range: &NdRange, args: &[HostArg]) {
                #[allow(clippy::too_many_arguments, reason = "one for each of the kernel's")]
                fn call<$($type),*>(function: impl Fn(&NdRange, $($type),*), range: &NdRange, $($value: $type),*) {
                    function(range, $($value),*);
                }
                if let [$($value),*] = args {
                    // SAFETY: the caller's contract is the same.
                    $(let $value = unsafe { $type::get($value) };)*
                    call(self, range, $($value),*);
                }
            }
        }
    };
}
for_each_arity!(host_function);
