//! Memory as pages in a range of addresses, for pools on backends that have virtual memory.
//!
//! Each byte of a range belongs to one [`Buffer`] if a page lies behind it, and else to one [`Hole`]. Mapping turns
//! the front of a hole into a buffer, and unmapping turns the whole pages of a buffer into a hole again, so safe code
//! never reaches an address that has no memory. A page is unmapped only after its last use has ended. Until then its
//! addresses cannot be mapped anew.

use std::{
    collections::BTreeMap,
    fmt,
    ops::Range,
    sync::{Arc, Weak},
};

use super::{Charge, segment::Segment};
use crate::{
    Buffer, Engine, Error, MemoryKind, Queue, Result,
    backend::{PageImpl, Region},
    context::Context,
    memory::Budget,
    order::{Access, Retired, Ticket, Uses, WorkOrder},
    sync::lock,
};

pub(super) struct Page {
    len: usize,
    driver: Box<dyn PageImpl>,
    charge: Option<Charge>,
}

/// The pages of one range of addresses.
#[derive(Default)]
pub(super) struct PageTable {
    /// By offset.
    mapped: BTreeMap<usize, Page>,
    /// Offsets whose pages wait for their last use to end. The token dies with those pages.
    leaving: Vec<(Range<usize>, Weak<()>)>,
}

impl PageTable {
    pub(super) fn take_all(&mut self) -> Vec<Page> {
        std::mem::take(&mut self.mapped).into_values().collect()
    }

    fn take(&mut self, offsets: Range<usize>) -> Vec<(usize, Page)> {
        let starts: Vec<usize> = self.mapped.range(offsets).map(|(start, _)| *start).collect();
        starts.into_iter().filter_map(|start| self.mapped.remove_entry(&start)).collect()
    }
}

/// Frees pages after their `uses`, and then `token`.
pub(super) fn retire_pages(context: &Context, pages: Vec<Page>, uses: Uses, token: impl Send + 'static) {
    let bytes = pages.iter().map(|page| page.len).sum();
    let (pages, charges): (Vec<_>, Vec<_>) = pages.into_iter().map(|page| (page.driver, page.charge)).unzip();
    let retired = Retired::new(Box::new((pages, token)), bytes, uses);
    context.retire(WorkOrder::retire_memory, retired.charged(charges.into_iter().flatten()));
}

/// Addresses with no memory behind them.
pub struct Hole {
    segment: Arc<Segment>,
    offset: usize,
    len: usize,
    /// The smallest page, which divides the offset and the length.
    page_size: usize,
}

/// What is left of a buffer whose whole pages have gone.
#[derive(Debug)]
pub struct Remains {
    /// The bytes before its first whole page.
    pub front: Option<Buffer>,
    /// Where the pages were.
    pub hole: Hole,
    /// The bytes after its last whole page.
    pub back: Option<Buffer>,
}

/// Pages that go back to the driver once this has been dropped and their last use has ended. The drop may wait.
pub struct Unmapped {
    pages: Vec<Page>,
    uses: Uses,
    token: Arc<()>,
    context: Arc<Context>,
}

impl Hole {
    /// The size of the smallest page and whether pools should use pages unasked, if this memory can have any.
    pub fn page_support(engine: &Engine, kind: MemoryKind) -> Option<(usize, bool)> {
        let driver = &engine.context().driver;
        let is_usable = |size: &usize| size.is_power_of_two() && *size >= driver.alignment() && driver.can_split(kind);
        driver.page_size(kind).filter(is_usable).map(|size| (size, driver.prefers_pages()))
    }

    /// Reserves a new range of at least `len` addresses.
    pub fn reserve(engine: &Engine, kind: MemoryKind, len: usize) -> Result<Self> {
        let context = engine.context();
        context.device.check_process()?;
        let (page_size, _) =
            Self::page_support(engine, kind).ok_or_else(|| Error::unsupported("there are no pages"))?;
        let len =
            len.max(1).checked_next_multiple_of(page_size).ok_or_else(|| Error::invalid("the range is too long"))?;
        let segment = Segment::paged(context.clone(), kind, context.driver.reserve_addresses(kind, len)?, len);
        Ok(Self { segment: Arc::new(segment), offset: 0, len, page_size })
    }

    /// Its size in bytes, which is 0 once all of it has been mapped.
    #[expect(clippy::len_without_is_empty, reason = "only the pool uses it")]
    pub fn len(&self) -> usize {
        self.len
    }

    /// How many bytes from its start can be mapped now. Pages that are still on their way out block the rest.
    pub fn mappable_len(&self) -> usize {
        let mut table = lock(&self.segment.pages);
        table.leaving.retain(|(_, token)| token.strong_count() > 0);
        let ahead = table.leaving.iter().filter(|(offsets, _)| offsets.end > self.offset);
        ahead.map(|(offsets, _)| offsets.start.saturating_sub(self.offset)).fold(self.len, usize::min)
    }

    /// Joins the hole that directly follows this one in the same range. Any other is handed back.
    pub fn append(&mut self, next: Self) -> Result<(), Self> {
        if !Arc::ptr_eq(&self.segment, &next.segment) || self.offset + self.len != next.offset {
            return Err(next);
        }
        self.len += next.len;
        Ok(())
    }

    /// Takes the first `len` bytes, whole pages that are [mappable](Self::mappable_len), as a hole of their own.
    pub fn split_front(&mut self, len: usize) -> Result<Self> {
        if len == 0 || len > self.mappable_len() || !len.is_multiple_of(self.page_size) {
            return Err(Error::invalid(format!("{len} bytes are no whole, free pages of {self:?}")));
        }
        let front = Self { segment: self.segment.clone(), len, ..*self };
        (self.offset, self.len) = (self.offset + len, self.len - len);
        Ok(front)
    }

    /// Puts new memory behind the first `len` bytes, and zeroes it on `queue` without waiting. Pages are as large as
    /// their alignment and `largest_page` allow. `budget` is as for [`allocate_within`](super::allocate_within). A failure changes nothing.
    pub fn map_front(
        &mut self,
        queue: &Queue,
        len: usize,
        largest_page: usize,
        budget: Option<&Budget>,
    ) -> Result<Buffer> {
        let context = queue.context();
        context.check_owns("memory", &self.segment.context)?;
        queue.stream().check()?;
        let front = self.split_front(len)?;
        let mapped = context.with_pending_frees(|| front.map(queue, largest_page, budget));
        mapped.map_err(|error| {
            (self.offset, self.len) = (front.offset, front.len + self.len);
            error.context(format_args!(
                "cannot map {len} bytes of {} memory on {}",
                self.segment.kind,
                context.device.id()
            ))
        })
    }

    fn map(&self, queue: &Queue, largest_page: usize, budget: Option<&Budget>) -> Result<Buffer> {
        let (mut pages, mut offset, end) = (Vec::new(), self.offset, self.offset + self.len);
        if self.mappable_len() < self.len {
            return Err(Error::new(crate::ErrorKind::OutOfMemory, "the pages of a failed attempt are still in use"));
        }
        // All is charged at once, so that a thread which must wait for room holds none meanwhile.
        let mut whole_charge = budget.map(|budget| queue.context().charge(budget, self.len));
        while offset < end {
            let largest = 1 << (end - offset).min(largest_page).max(self.page_size).ilog2();
            let len = 1 << (offset | largest).trailing_zeros();
            let charge = whole_charge.as_mut().map(|charge| charge.split_off(len));
            // SAFETY: these addresses are this hole's, no page is there, and `len` is a multiple of the page size.
            let driver = unsafe { self.segment.memory.add_page(offset, len) }?;
            pages.push((offset, Page { len, driver, charge }));
            offset += len;
        }
        lock(&self.segment.pages).mapped.extend(pages);
        let mut buffer = Buffer::part(self.segment.clone(), self.offset, self.len, Uses::default());
        match queue.fill(buffer.span_mut(), &[0]) {
            Ok(()) => Ok(buffer),
            Err(error) => {
                drop(buffer.unmap_pages());
                Err(error)
            }
        }
    }
}

/// What a pool does with the pages of a buffer.
pub trait Paged: Sized {
    /// The bytes that its whole pages cover, counted from its start. Empty if it has none, or is not made of pages.
    fn whole_pages(&self) -> Range<usize>;

    /// Takes away its [whole pages](Self::whole_pages). It is handed back if it has none. This calls no driver.
    fn unmap_pages(self) -> Result<(Remains, Unmapped), Self>;

    /// Waits for its uses, and then moves its [whole pages](Self::whole_pages) to `target`, a hole of just their size.
    /// Gives them as a buffer. After a failure both are handed back as they were, unless the pages could not even be
    /// put back: then `queue` fails, and the buffer with it.
    #[allow(clippy::result_large_err, reason = "the caller needs both back")]
    fn move_pages(self, queue: &Queue, target: Hole) -> Result<(Self, Remains), (Self, Hole, Error)>;
}

#[doc(hidden)]
impl Paged for Buffer {
    fn whole_pages(&self) -> Range<usize> {
        let (start, end) = (self.offset, self.offset + self.len());
        let table = lock(&self.segment.pages);
        let mut pages = table.mapped.range(start..end).map(|(offset, page)| *offset..offset + page.len);
        let first = pages.clone().next().map_or(end, |page| page.start);
        pages.rfind(|page| page.end <= end).map_or(0..0, |last| first - start..last.end - start)
    }

    fn unmap_pages(self) -> Result<(Remains, Unmapped), Self> {
        let (pages, uses) = (self.whole_pages(), self.uses().clone());
        let remains = self.cut_out(pages)?;
        let Hole { segment, offset, len, .. } = &remains.hole;
        let (token, mut table) = (Arc::new(()), lock(&segment.pages));
        table.leaving.push((*offset..offset + len, Arc::downgrade(&token)));
        let pages = table.take(*offset..offset + len).into_iter().map(|(_, page)| page).collect();
        let unmapped = Unmapped { pages, uses, token, context: segment.context.clone() };
        drop(table);
        Ok((remains, unmapped))
    }

    fn move_pages(self, queue: &Queue, target: Hole) -> Result<(Self, Remains), (Self, Hole, Error)> {
        let (pages, uses) = (self.whole_pages(), self.uses().clone());
        let is_fit = !pages.is_empty() && [target.len, target.mappable_len()] == [pages.len(); 2];
        let ready = match is_fit && self.kind() == target.segment.kind {
            true => [self.context(), &target.segment.context]
                .iter()
                .try_for_each(|c| queue.context().check_owns("memory", c)),
            false => Err(Error::invalid(format!("the pages of {self:?} do not fit {target:?}"))),
        };
        let waited = ready
            .and_then(|()| queue.stream().check())
            .and_then(|()| queue.context().order.streams.wait(&uses, Access::Write));
        if let Err(error) = waited.and_then(|()| self.move_idle_pages(queue, pages.clone(), &target)) {
            return Err((self, target, error));
        }
        let moved = Self::part(target.segment.clone(), target.offset, target.len, uses);
        match self.cut_out(pages) {
            Ok(remains) => Ok((moved, remains)),
            Err(_) => unreachable!("a buffer can be cut at the edges of its pages"),
        }
    }
}

impl Buffer {
    fn move_idle_pages(&self, queue: &Queue, pages: Range<usize>, target: &Hole) -> Result<()> {
        let (from, start) = (&*self.segment, self.offset + pages.start);
        let mut pages = lock(&from.pages).take(start..start + pages.len());
        let move_to = |page: &mut Page, segment: &Segment, offset| {
            // SAFETY: no command uses the page, whose buffer is ours. Its own addresses and the hole's have no page.
            unsafe { page.driver.move_to(Region { memory: &**segment.memory, offset }) }
        };
        let moved_offset = |offset: usize| target.offset + (offset - start);
        let mut attempts = pages.iter_mut().map(|(offset, page)| move_to(page, &target.segment, moved_offset(*offset)));
        let Some((moved, error)) = attempts.by_ref().enumerate().find_map(|(count, moved)| Some((count, moved.err()?)))
        else {
            lock(&target.segment.pages)
                .mapped
                .extend(pages.into_iter().map(|(offset, page)| (moved_offset(offset), page)));
            return Ok(());
        };
        let undone = pages[..moved].iter_mut().try_for_each(|(offset, page)| move_to(page, from, *offset));
        if queue.stream().poison_on_error(undone).is_err() {
            // A ticket that never completes keeps everyone away from the gaps, and a token that never dies from the hole.
            self.uses().stamp(Ticket::never(queue.index()), Access::Write);
            let token = std::mem::ManuallyDrop::new(Arc::new(()));
            lock(&target.segment.pages)
                .leaving
                .push((target.offset..target.offset + target.len, Arc::downgrade(&token)));
        }
        lock(&from.pages).mapped.extend(pages);
        Err(error)
    }

    /// Leaves a hole in place of `pages`, which the caller takes out of the table.
    fn cut_out(mut self, pages: Range<usize>) -> Result<Remains, Self> {
        let Some(page_size) = self.context().driver.page_size(self.kind()).filter(|_| !pages.is_empty()) else {
            return Err(self);
        };
        let uses = std::mem::take(crate::sync::exclusive(&mut self.uses));
        // Commands name the range itself, so that too must outlive them.
        lock(&self.segment.dropped_uses).absorb(uses.clone());
        let part = |bytes: Range<usize>| {
            (!bytes.is_empty())
                .then(|| Self::part(self.segment.clone(), self.offset + bytes.start, bytes.len(), uses.clone()))
        };
        let hole =
            Hole { segment: self.segment.clone(), offset: self.offset + pages.start, len: pages.len(), page_size };
        Ok(Remains { front: part(0..pages.start), hole, back: part(pages.end..self.len()) })
    }
}

impl Unmapped {
    /// Their size in bytes.
    pub fn bytes(&self) -> usize {
        self.pages.iter().map(|page| page.len).sum()
    }

    /// Waits for their last use, so that the drop frees them at once. A queue that has failed reports that itself.
    pub fn wait(&self) {
        let _ = self.context.order.streams.wait(&self.uses, Access::Write);
    }
}

impl Drop for Unmapped {
    fn drop(&mut self) {
        use std::mem::take;
        retire_pages(&self.context, take(&mut self.pages), take(&mut self.uses), take(&mut self.token));
    }
}

impl fmt::Debug for Hole {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hole").field("offset", &self.offset).field("len", &self.len).finish()
    }
}

impl fmt::Debug for Unmapped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Unmapped").field("bytes", &self.bytes()).finish()
    }
}
