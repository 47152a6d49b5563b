//! Copies between buffers, and to and from the host.

use std::iter::once;

use bytemuck::Pod;

use super::Touch;
use crate::{
    Buffer, Error, MemoryKind, Queue, Result, Span, SpanMut,
    backend::Place,
    order::{Access, Command},
    program::checks,
};

fn check_lengths(target: usize, source: usize) -> Result<()> {
    if target == source {
        return Ok(());
    }
    Err(Error::invalid(format!("cannot copy {source} bytes into {target}: the sizes must be equal")))
}

/// Where a command finds a span, once its submission is open.
fn place<'a>(span: Span<'a>, buffer: &'a Buffer) -> Result<Place<'a>> {
    match buffer.mapping() {
        Some(base) => Ok(Place::Host(base.as_ptr().wrapping_add(span.offset()))),
        None => span.region_in(buffer).map(Place::Region),
    }
}

impl Queue {
    /// Copies between two spans of this engine that have the same size. Does not wait.
    ///
    /// # Errors
    /// The sizes differ, or the command [cannot be enqueued](Queue#errors).
    pub fn copy(&self, target: SpanMut<'_>, source: Span<'_>) -> Result<()> {
        let target = target.as_span();
        check_lengths(target.len(), source.len())?;
        let (Some(to), Some(from)) = (target.buffer(), source.buffer()) else { return self.stream().check() };
        // Drivers move pinned memory fastest, and beside kernels, when they are given its mapped address.
        let pinned =
            |buffer: &Buffer, other: &Buffer| buffer.kind() == MemoryKind::Host && other.kind() != buffer.kind();
        let touches = [
            Touch { through_mapping: pinned(to, from), ..Touch::overwriting(to, target) },
            Touch { through_mapping: pinned(from, to), ..Touch::new(from, Access::Read) },
        ];
        let mut submission = self.submit(touches.into_iter())?;
        // SAFETY: both spans are in bounds and stamped, and a mutable span overlaps no other.
        let enqueued = unsafe { self.stream().driver.copy(place(target, to)?, place(source, from)?, source.len()) };
        submission.record(enqueued, || Command::Transfer("copy", source.len()))
    }

    /// Copies from a span of `owner`'s engine with no stop on the host, and waits for both queues and the copy. Gives
    /// `false`, having done nothing, if the backend cannot do that between these two engines, or if such copies go wrong.
    pub fn copy_from_peer(&self, target: SpanMut<'_>, owner: &Queue, source: Span<'_>) -> Result<bool> {
        check_lengths(target.len(), source.len())?;
        // A forked child must not reach the driver.
        self.stream().check()?;
        if source.is_empty() || !self.context().driver.connect_to(&*owner.context().driver)? {
            return Ok(false);
        }
        // An IOMMU can corrupt copies between cards that the driver calls peers. A restart may change that, so the answer
        // is not kept on disk.
        let name = || format!("a copy from {}", owner.device().id());
        let is_sound = self.device() == owner.device()
            || checks::passes(self.context(), &name(), None, || self.peer_copy_arrives(owner))?;
        if is_sound { self.copy_directly(target, owner, source).map(|()| true) } else { Ok(false) }
    }

    fn peer_copy_arrives(&self, owner: &Queue) -> Result<bool> {
        let sent = Vec::from_iter((0..1u32 << 20).map(|index| (index.wrapping_mul(0x9e37_79b9) >> 24) as u8));
        let [target, source] = [self, owner].map(|queue| Buffer::new(queue, MemoryKind::Device, sent.len()));
        let (mut target, mut source, mut arrived) = (target?, source?, vec![0; sent.len()]);
        owner.write(source.span_mut(), &sent)?;
        self.copy_directly(target.span_mut(), owner, source.span())?;
        self.read(&mut arrived, target.span()).map(|()| arrived == sent)
    }

    /// The engines are connected, and the spans have the same size.
    fn copy_directly(&self, target: SpanMut<'_>, owner: &Queue, source: Span<'_>) -> Result<()> {
        let (target, stream) = (target.as_span(), self.stream());
        let (Some(to), Some(from)) = (target.buffer(), source.buffer()) else { return Ok(()) };
        // The source's engine cannot know of a command on this queue. So its writers end first, and the borrow then
        // keeps new ones away until the copy has ended too.
        drop(owner.submit(once(Touch::new(from, Access::Read)))?);
        owner.wait_until_idle()?;
        source.check()?;
        let mut submission = self.submit(once(Touch::overwriting(to, target)))?;
        // SAFETY: both spans are in bounds, the target is stamped, and the source stays borrowed until the wait below.
        let enqueued = unsafe { stream.driver.copy(place(target, to)?, place(source, from)?, source.len()) };
        let recorded = submission.record(enqueued, || Command::Transfer("copy", source.len()));
        drop(submission);
        self.finish_borrowing().and(recorded)
    }

    /// Copies from the host, and is done with `source` on return. That may wait for the queue's earlier commands.
    ///
    /// # Errors
    /// The sizes differ, or the command [cannot be enqueued](Queue#errors).
    pub fn write(&self, target: SpanMut<'_>, source: &[u8]) -> Result<()> {
        check_lengths(target.len(), source.len())?;
        // SAFETY: `source` has as many bytes as the span, is only read, and is borrowed for the call.
        unsafe { self.transfer(target.as_span(), Access::Write, source.as_ptr().cast_mut()) }
    }

    /// Copies to the host. Waits for the queue's earlier commands, and for the copy.
    ///
    /// # Errors
    /// The sizes differ, the source is [spoiled](Span::check), or the [queue fails](Queue#errors).
    pub fn read(&self, target: &mut [u8], source: Span<'_>) -> Result<()> {
        check_lengths(target.len(), source.len())?;
        // SAFETY: `target` has as many bytes as the span, and is borrowed mutably for the call.
        unsafe { self.transfer(source, Access::Read, target.as_mut_ptr()) }
    }

    /// Copies from a vector that the queue keeps until it is done. Does not wait.
    ///
    /// # Errors
    /// The sizes differ, or the command [cannot be enqueued](Queue#errors).
    pub fn write_owned<T: Pod + Send>(&self, target: SpanMut<'_>, source: Vec<T>) -> Result<()> {
        let (target, len) = (target.as_span(), size_of_val(&*source));
        check_lengths(target.len(), len)?;
        let Some(buffer) = target.buffer() else { return self.stream().check() };
        let mut submission = self.submit(once(Touch::overwriting(buffer, target)))?;
        let from = Place::Host(source.as_ptr().cast_mut().cast());
        // SAFETY: the span is in bounds and stamped, and the vector is retired under the same ticket.
        let enqueued = unsafe { self.stream().driver.copy(place(target, buffer)?, from, len) };
        let result = submission.record(enqueued, || Command::Transfer("upload", len));
        self.free_after(submission, Box::new(source), len);
        result
    }

    /// Hints that the device will soon use these bytes of shared memory. Does not wait.
    ///
    /// # Errors
    /// As for [any call on a queue](Queue#errors).
    pub fn prefetch(&self, span: Span<'_>) -> Result<()> {
        let Some(buffer) = span.buffer().filter(|buffer| buffer.kind() == MemoryKind::Shared) else {
            return self.stream().check();
        };
        // OpenCL allows no other access to memory while it migrates.
        let _submission = self.submit(once(Touch::new(buffer, Access::Write)))?;
        if buffer.may_be_in_download() {
            // The download's ticket does not cover it, so the migration could overlap it. A hint may be dropped.
            return Ok(());
        }
        // SAFETY: the span is in bounds and stamped.
        self.stream().poison_if_lost(unsafe { self.stream().driver.prefetch(span.region_in(buffer)?, span.len()) })
    }

    /// Waits for a copy of borrowed memory. That must not outlive the borrow, so a failed wait gets a second chance.
    fn finish_borrowing(&self) -> Result<()> {
        let stream = self.stream();
        stream.poison_on_error(stream.driver.finish().inspect_err(|_| _ = stream.driver.finish()))
    }

    /// Makes an `access` to `span` from the host's bytes, and returns when it is done with those.
    ///
    /// # Safety
    /// `host` is valid for as many bytes as the span has: for writing if the span is read, and else for reading.
    /// A span that is written comes from a [`SpanMut`].
    unsafe fn transfer(&self, span: Span<'_>, access: Access, host: *mut u8) -> Result<()> {
        let (stream, len) = (self.stream(), span.len());
        let Some(buffer) = span.buffer() else { return stream.check() };
        let touch = if access == Access::Write { Touch::overwriting(buffer, span) } else { Touch::new(buffer, access) };
        if buffer.mapping().is_some() {
            self.context().check_owns("memory", buffer.context())?;
            stream.check()?;
            let verdict = buffer.wait_for(access)?;
            if access == Access::Read {
                // SAFETY: the buffer had this verdict before the wait for its writes.
                unsafe { buffer.report(verdict) }?;
            }
            let mut uses = buffer.uses();
            uses.verdict.take_if(|verdict| touch.replaces && verdict.is_reported());
            if let Some(base) = buffer.mapping() {
                let mapped = base.as_ptr().wrapping_add(span.offset());
                let (target, source) = if access == Access::Write { (mapped, host) } else { (host, mapped) };
                // SAFETY: earlier conflicting commands have ended, the span's borrow excludes new ones, and the lock
                // excludes an unmap.
                unsafe { target.copy_from_nonoverlapping(source, len) };
                return Ok(());
            }
        }

        let _download =
            (access == Access::Read && buffer.kind() == MemoryKind::Shared).then(|| buffer.begin_download());
        // Another thread may launch on a sibling meanwhile, so the verdict is taken before the ticket that covers it.
        let verdict = if access == Access::Read { buffer.uses().verdict.clone() } else { None };
        let mut submission = self.submit(once(touch))?;
        let (device, host) = (Place::Region(span.region_in(buffer)?), Place::Host(host));
        let (target, source, name) = match access {
            Access::Write => (device, host, "upload"),
            Access::Read => (host, device, "download"),
        };
        // Only an upload that the driver may finish later leaves the queue's earlier commands unawaited.
        if access == Access::Read || stream.driver.is_profiling() || span.has_sibling {
            submission.seal_latches()?;
        }
        let ticket = submission.ticket();
        if stream.driver.is_profiling() || span.has_sibling {
            // SAFETY: the span is in bounds and stamped, and both sides stay borrowed until the wait below.
            let enqueued = unsafe { stream.driver.copy(target, source, len) };
            let recorded = submission.record(enqueued, || Command::Transfer(name, len));
            drop(submission);
            self.finish_borrowing()?;
            recorded?;
        } else {
            // Blocking with the stream locked would stall every poll. The borrows exclude conflicting commands instead.
            drop(submission);
            // SAFETY: the span is in bounds, and both sides stay borrowed until the call returns.
            if let Err(error) = unsafe { stream.driver.copy_and_wait(target, source, len) } {
                self.finish_borrowing()?;
                return stream.poison_if_lost(Err(error));
            }
            if access == Access::Write {
                // The bytes may not have landed yet. A marker may have come between the first ticket and the copy, so
                // only a second one covers it.
                return stream.poison_on_error(self.submit(once(Touch::new(buffer, access))).map(drop));
            }
        }
        stream.reach(ticket.number());
        self.context().order.collect();
        // SAFETY: the download, which has ended, followed the writes that the buffer had when the verdict was taken.
        unsafe { buffer.report(verdict) }
    }
}
