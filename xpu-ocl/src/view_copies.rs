//! Views for a driver that gets [no sub-buffers](crate::quirks::Quirks::crashes_on_sub_buffers).
//!
//! A kernel can be given only the start of a buffer. So a view that starts elsewhere is copied to a buffer of its own
//! before the launch, and back afterwards if the kernel may have written it. xpu's own kernels never need this, since they
//! take a buffer and an offset.

use std::ptr::{null, null_mut};

use cl3::ext::*;
use xpu_core::{
    Result,
    backend::{Access, RawArg},
};

use crate::{
    context::Context,
    handle::{ClMem, Handle},
    loader::{create, run},
    memory::{Memory, Storage},
};

/// A buffer of up to this size is kept for the queue's next launch. Making one costs about as much as copying this much.
const MAX_KEPT_BYTES: usize = 16 << 20;

/// One queue's buffers for copies, each with its size. The queue is in order, so each launch can use the same ones.
#[derive(Default)]
pub(crate) struct Rooms(Vec<(Handle<ClMem>, usize)>);

/// A view that is one or more of a launch's arguments.
pub(crate) struct View {
    buffer: cl_mem,
    offset: usize,
    len: usize,
    is_written: bool,
    arguments: Vec<usize>,
}

/// Those of the arguments that start inside a buffer.
#[inline]
pub(crate) fn views_among(args: &[RawArg<'_>]) -> Result<Vec<View>> {
    let mut views = Vec::<View>::new();
    for (index, arg) in args.iter().enumerate() {
        let RawArg::Memory(region, len, access) = *arg else { continue };
        let (Storage::Buffer { handle, .. }, offset @ 1..) = (&region.memory::<Memory>()?.storage, region.offset())
        else {
            continue;
        };
        let (buffer, is_written) = (handle.get(), access == Access::Write);
        // A kernel that works in place has one view as its input and its output.
        match views.iter_mut().find(|view| (view.buffer, view.offset, view.len) == (buffer, offset, len)) {
            Some(view) => {
                view.is_written |= is_written;
                view.arguments.push(index);
            }
            None => views.push(View { buffer, offset, len, is_written, arguments: vec![index] }),
        }
    }
    Ok(views)
}

impl Rooms {
    /// Calls `launch` between the copies, with the index of each argument that has a copy, and that copy.
    ///
    /// # Safety
    /// The queue is this one's, and the views' bytes stay alive until the commands have ended.
    pub(crate) unsafe fn with_copies<T>(
        &mut self,
        (context, queue): (&Context, cl_command_queue),
        views: &[View],
        launch: impl FnOnce(&[(usize, cl_mem)]) -> Result<T>,
    ) -> Result<T> {
        // SAFETY: the caller's promise, and each room has at least its view's bytes.
        let copy = |(to, to_offset), (from, from_offset), len| unsafe {
            run!(clEnqueueCopyBuffer(queue, from, to, from_offset, to_offset, len, 0, null(), null_mut()))
        };
        let launched = (|| {
            let mut copies = Vec::new();
            for (number, view) in views.iter().enumerate() {
                let room = self.room(context, number, view.len)?;
                copy((room, 0), (view.buffer, view.offset), view.len)?;
                copies.extend(view.arguments.iter().map(|&index| (index, room)));
            }
            let outcome = launch(&copies)?;
            let mut written = views.iter().zip(&self.0).filter(|(view, _)| view.is_written);
            written.try_for_each(|(view, (room, _))| copy((view.buffer, view.offset), (room.get(), 0), view.len))?;
            Ok(outcome)
        })();
        // The driver keeps a released buffer until its commands have ended.
        self.0.retain(|(_, len)| *len <= MAX_KEPT_BYTES);
        launched
    }

    /// The buffer with this number, which is at most that of the next new one, with room for `len` bytes.
    fn room(&mut self, context: &Context, number: usize, len: usize) -> Result<cl_mem> {
        if self.0.get(number).is_none_or(|(_, room)| *room < len) {
            let len = if len <= MAX_KEPT_BYTES { len.next_power_of_two() } else { len };
            // SAFETY: these flags take no host pointer, and the buffer comes with one reference.
            let room = unsafe {
                Handle::own(create!(clCreateBuffer(context.handle.get(), CL_MEM_READ_WRITE, len, null_mut()))?)
            };
            self.0.splice(number..self.0.len().min(number + 1), [(room, len)]);
        }
        Ok(self.0[number].0.get())
    }
}
