//! The words through which a device tells the host of faults.
//!
//! Each launch that can fault has a slot: a few words of device memory, the latch, and as many of pinned memory, the mailbox.
//! The first item that faults sets the latch, and then fills the mailbox. Where a device cannot write to the host's memory, the
//! latches are copied to the mailboxes before a wait instead.
//!
//! A repeated batch is fastest if its launches' arguments repeat. So a launch names its slot relative to a base, which
//! is the first word of the latches, and which moves at the start of a batch.

use std::{
    ptr::NonNull,
    sync::atomic::{AtomicU32, Ordering},
};

use super::{FAULT_WORDS, Sender};
use crate::{
    MemoryKind, Result,
    backend::{Access, EngineImpl, HostAccess, MemoryImpl, Place, RawArg, Region},
};

/// The slots in a page. A queue needs a second only if so many of its launches are pending.
const SLOTS: usize = 4096;
const SLOT_BYTES: usize = size_of::<Mailbox>();
const FIRST_SLOT: usize = 1;

/// Its first word is 0 unless its launch has faulted.
pub(super) type Mailbox = [AtomicU32; FAULT_WORDS];

/// A command on a page, which the stream sends. Each has its length in bytes.
pub(in crate::order) enum LatchCommand<'a> {
    Fill(Region<'a>, usize, u32),
    Copy(Place<'a>, Place<'a>, usize),
}

#[derive(Clone, Copy)]
pub(super) struct Slot {
    page: u32,
    number: u32,
}

struct Page {
    latches: Box<dyn MemoryImpl>,
    /// Pinned memory, and its address on the host.
    mailboxes: (Box<dyn MemoryImpl>, NonNull<u8>),
    /// The host keeps the mailboxes mapped, so kernels cannot write to them.
    is_mapped: bool,
    /// What the first word of the latches holds for the next command.
    base: u32,
    /// The next slot to be taken. It returns to the first once all have been given back.
    next: usize,
    /// The slots before this one have been sealed.
    sealed: usize,
    /// How many slots have not been given back.
    taken: usize,
    /// Some latch is not 0, so all are cleared before the first slot is taken again.
    is_dirty: bool,
}

// SAFETY: the address is that of memory which the page owns, and which any thread may use.
unsafe impl Send for Page {}

impl Page {
    fn new(engine: &dyn EngineImpl) -> Result<Self> {
        let (latches, pinned) = (
            engine.allocate(MemoryKind::Device, SLOTS * SLOT_BYTES)?,
            engine.allocate(MemoryKind::Host, SLOTS * SLOT_BYTES)?,
        );
        let (address, is_mapped) = match pinned.host_access() {
            HostAccess::Direct(address) => (address, false),
            _ => (pinned.map()?, true),
        };
        // SAFETY: the memory has this many bytes, and no command has seen it.
        unsafe { address.write_bytes(0, SLOTS * SLOT_BYTES) };
        let mailboxes = (pinned, address);
        Ok(Self {
            latches,
            mailboxes,
            is_mapped,
            base: 0,
            next: FIRST_SLOT,
            sealed: FIRST_SLOT,
            taken: 0,
            is_dirty: true,
        })
    }

    fn latch(&self, number: usize) -> Region<'_> {
        Region { memory: &*self.latches, offset: number * SLOT_BYTES }
    }

    /// `number` is below [`SLOTS`].
    fn mailbox(&self, number: usize) -> NonNull<Mailbox> {
        // SAFETY: the slot lies in the page's memory.
        unsafe { self.mailboxes.1.cast().add(number) }
    }
}

#[derive(Default)]
pub(super) struct Latches {
    pages: Vec<Page>,
    current: usize,
}

impl Latches {
    /// A slot whose latch and mailbox are 0 when the next command starts.
    pub(super) fn take(&mut self, engine: &dyn EngineImpl, send: Sender<'_>) -> Result<Slot> {
        if self.pages.get(self.current).is_none_or(|page| page.next == SLOTS) {
            self.seal(send)?;
            let idle = self.pages.iter().position(|page| page.taken == 0);
            if idle.is_none() {
                self.pages.push(Page::new(engine)?);
            }
            self.current = idle.unwrap_or(self.pages.len() - 1);
        }
        let page = &mut self.pages[self.current];
        if page.is_dirty && page.next == FIRST_SLOT {
            send(LatchCommand::Fill(page.latch(0), SLOTS * SLOT_BYTES, 0))?;
            (page.is_dirty, page.base) = (false, 0);
        }
        (page.next, page.taken) = (page.next + 1, page.taken + 1);
        Ok(Slot { page: self.current as u32, number: page.next as u32 - 1 })
    }

    /// The slot's launch has ended, and nobody will read its mailbox again.
    pub(super) fn give_back(&mut self, slot: Slot) {
        let has_faulted = self.mailbox(slot)[0].load(Ordering::Relaxed) != 0;
        if has_faulted {
            self.mailbox(slot)[0].store(0, Ordering::Relaxed);
        }
        let page = &mut self.pages[slot.page as usize];
        page.is_dirty |= has_faulted;
        page.taken -= 1;
        if page.taken == 0 {
            (page.next, page.sealed) = (FIRST_SLOT, FIRST_SLOT);
        }
    }

    pub(super) fn mailbox(&self, slot: Slot) -> &Mailbox {
        // SAFETY: the slot is aligned, and the page keeps its memory.
        unsafe { self.pages[slot.page as usize].mailbox(slot.number as usize).as_ref() }
    }

    /// A kernel's last arguments: the latches, the mailboxes or a null pointer, and the slot minus the base. A host kernel
    /// gets `&mut` slices, which must not cover the words of other launches, so it gets just its own slot.
    #[inline]
    pub(super) fn arguments(&self, slot: Slot, is_host: bool) -> ([RawArg<'_>; 2], u32) {
        let page = &self.pages[slot.page as usize];
        let (first, len) = if is_host { (slot.number as usize, SLOT_BYTES) } else { (0, SLOTS * SLOT_BYTES) };
        let mailboxes = Region { memory: &*page.mailboxes.0, offset: first * SLOT_BYTES };
        let mailboxes = if page.is_mapped { RawArg::Null } else { RawArg::Memory(mailboxes, len, Access::Write) };
        ([RawArg::Memory(page.latch(first), len, Access::Write), mailboxes], slot.number.wrapping_sub(page.base))
    }

    /// Moves the base to just before the next slot.
    pub(super) fn rebase(&mut self, send: Sender<'_>) -> Result<()> {
        let Some(page) = self.pages.get_mut(self.current) else { return Ok(()) };
        let base = (page.next - FIRST_SLOT) as u32;
        if page.base != base {
            send(LatchCommand::Fill(page.latch(0), size_of::<u32>(), base))?;
            page.base = base;
        }
        Ok(())
    }

    /// Makes sure that the mailboxes of all launches so far are final once the next command has ended.
    #[inline]
    pub(super) fn seal(&mut self, send: Sender<'_>) -> Result<()> {
        let Some(page) = self.pages.get_mut(self.current).filter(|page| page.is_mapped && page.sealed < page.next)
        else {
            return Ok(());
        };
        let (mailboxes, latches) = (page.mailbox(page.sealed).as_ptr().cast(), page.latch(page.sealed));
        send(LatchCommand::Copy(
            Place::Host(mailboxes),
            Place::Region(latches),
            (page.next - page.sealed) * SLOT_BYTES,
        ))?;
        page.sealed = page.next;
        Ok(())
    }
}
