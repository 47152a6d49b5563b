//! Reading, writing, copying and filling, alike for vectors and views.

use bytemuck::{Zeroable, cast_slice, cast_slice_mut};
use xpu_core::{NativeMemory, Result};

use crate::{
    UsmSlice,
    element::{check_same_len, host_vec},
    fill, transfer,
    view::{for_readers, for_writers},
};

for_readers! {
    /// Downloads the elements.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let mut elements = host_vec(self.len())?;
        self.copy_to_slice(&mut elements).map(|()| elements)
    }

    /// Downloads the elements into a slice of the same length.
    pub fn copy_to_slice(&self, target: &mut [T]) -> Result<()> {
        check_same_len(target.len(), self.len())?;
        let view = self.view();
        transfer::download(view.queue, cast_slice_mut(target), view.span)
    }

    /// Downloads one element. Each call is a round trip to the device.
    pub fn get(&self, index: usize) -> Result<T> {
        let mut element = [Zeroable::zeroed()];
        self.slice(index..=index)?.copy_to_slice(&mut element).map(|()| element[0])
    }

    /// Fails if a kernel's fault has spoiled the vector, as its first read would. Waits only if that is possible.
    pub fn check(&self) -> Result<()> {
        self.view().span.check()
    }

    /// The address or `cl_mem` of the first element, valid until the vector is dropped or changes its capacity.
    /// Use it inside [`Queue::with_native`](xpu_core::Queue::with_native), so that the use is ordered.
    pub fn native(&self) -> Result<NativeMemory> {
        self.view().span.native()
    }
}

for_writers! {
    /// Uploads a slice of the same length, and is done with it on return.
    pub fn copy_from_slice(&mut self, source: &[T]) -> Result<()> {
        check_same_len(self.len(), source.len())?;
        let view = self.view_mut();
        transfer::upload(view.queue, view.span, cast_slice(source))
    }

    /// Uploads a vector of the same length, which the queue keeps until it is done. Does not wait.
    pub fn copy_from_vec(&mut self, source: Vec<T>) -> Result<()>
    where
        T: Send,
    {
        check_same_len(self.len(), source.len())?;
        let view = self.view_mut();
        view.queue.write_owned(view.span, source)
    }

    /// Copies a vector or view of the same length and any kind, on this one's queue. Does not wait, unless the source
    /// is on another engine. Such a copy goes through the host, except between CUDA engines on one card or on peers.
    pub fn copy_from<'s>(&mut self, source: impl Into<UsmSlice<'s, T>>) -> Result<()> {
        let source = source.into();
        check_same_len(self.len(), source.len())?;
        let view = self.view_mut();
        transfer::copy(view.queue, view.span, source.queue, source.span)
    }

    /// Sets one element. Does not wait.
    pub fn set(&mut self, index: usize, value: T) -> Result<()> {
        self.slice_mut(index..=index)?.fill(value)
    }

    /// Sets every element. Does not wait.
    pub fn fill(&mut self, value: T) -> Result<()> {
        let view = self.view_mut();
        fill::fill(view.queue, view.span, bytemuck::bytes_of(&value))
    }

    /// Sets every byte, as `memset` does. Does not wait.
    pub fn fill_bytes(&mut self, byte: u8) -> Result<()> {
        let view = self.view_mut();
        fill::fill(view.queue, view.span, &[byte])
    }
}
