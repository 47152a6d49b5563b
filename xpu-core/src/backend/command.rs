//! The operands of a backend's calls.

use std::{any::Any, fmt, ptr::NonNull};

use super::MemoryImpl;
use crate::{Error, Result, host::HostKernel, memory::Window};

/// A position in a backend's memory.
#[derive(Clone, Copy)]
pub struct Region<'a> {
    pub(crate) memory: &'a dyn MemoryImpl,
    pub(crate) offset: usize,
}

impl<'a> Region<'a> {
    /// The backend's own object. Core passes only the backend's own memory, so this fails only if `T` is wrong,
    /// or if this is the first use of a [window](MemoryImpl::window) and the driver refuses that.
    #[inline]
    pub fn memory<T: MemoryImpl>(&self) -> Result<&'a T> {
        match (self.memory as &dyn Any).downcast_ref() {
            Some(memory) => Ok(memory),
            None => (self.made()? as &dyn Any)
                .downcast_ref()
                .ok_or_else(|| Error::invalid("the memory is of another backend")),
        }
    }

    /// The backend's own object, and not a stand-in for a window that has yet to be made.
    pub(crate) fn made(&self) -> Result<&'a dyn MemoryImpl> {
        (self.memory as &dyn Any).downcast_ref().map_or(Ok(self.memory), Window::make)
    }

    /// Bytes from the start of the memory.
    #[inline]
    pub fn offset(&self) -> usize {
        self.offset
    }

    pub(crate) fn advanced(self, bytes: usize) -> Self {
        Self { offset: self.offset + bytes, ..self }
    }
}

impl fmt::Debug for Region<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Region").field("memory", &self.memory.native()).field("offset", &self.offset).finish()
    }
}

/// One end of a copy. At least one end is a region.
#[derive(Clone, Copy, Debug)]
pub enum Place<'a> {
    /// The backend's memory.
    Region(Region<'a>),
    /// Ordinary or mapped host memory. A source is never written.
    Host(*mut u8),
}

/// What a command does with some memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// It only reads.
    Read,
    /// It may write, and read too.
    Write,
}

/// A checked argument of a launch.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum RawArg<'a> {
    /// A pointer to this many bytes, never 0.
    Memory(Region<'a>, usize, Access),
    /// A null pointer.
    Null,
    /// A scalar, vector or struct, which is copied before the call returns.
    Value(&'a [u8]),
    /// This many bytes of local memory, never 0.
    Local(usize),
}

/// How the host reaches a piece of memory.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum HostAccess {
    /// It does not.
    None,
    /// At this address, whenever no command uses the bytes.
    Direct(NonNull<u8>),
    /// Between [`MemoryImpl::map`] and [`QueueImpl::unmap`](super::QueueImpl::unmap).
    Mapped,
}

/// Where a kernel's parameter points.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AddressSpace {
    /// `global` or `constant` memory.
    Global,
    /// `local` memory.
    Local,
    /// Nowhere: it is passed by value.
    Private,
}

/// A form that a program can take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Form {
    /// OpenCL C text, built directly or by way of [`EngineImpl::translate`](super::EngineImpl::translate).
    OpenClC,
    /// A SPIR-V module.
    SpirV,
    /// A driver's own binary.
    Native,
    /// Rust functions.
    Host,
    /// CUDA C or C++ text.
    CudaC,
    /// NVIDIA's assembly language.
    Ptx,
}

/// A program in one form.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Code<'a> {
    /// Text without a NUL, its defines already in place.
    OpenClC(&'a str),
    /// A module whose structure core has checked, and constants that exist in it with these sizes.
    SpirV(&'a [u32], &'a [SpecConstant]),
    /// Bytes, never empty, that the user vouches for.
    Native(&'a [u8]),
    /// Functions for the host backend.
    Host(&'a [HostKernel]),
    /// Text without a NUL, its defines already in place.
    CudaC(&'a str),
    /// Text without a NUL.
    Ptx(&'a str),
}

/// The value of a SPIR-V specialisation constant.
#[derive(Clone, Debug)]
pub struct SpecConstant {
    pub(crate) id: u32,
    pub(crate) value: Vec<u8>,
}

impl SpecConstant {
    /// The constant's `SpecId`.
    pub fn id(&self) -> u32 {
        self.id
    }

    /// Its 1, 2, 4 or 8 bytes, with no alignment.
    pub fn value(&self) -> &[u8] {
        &self.value
    }
}

/// What a queue has done with its batches. See [`QueueCounters`](crate::QueueCounters).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct BatchCounts {
    /// Graphs made.
    pub built: u64,
    /// Runs of an earlier graph with some nodes changed.
    pub patched: u64,
    /// Runs of an earlier graph as it was.
    pub reused: u64,
}
