//! Prints what a kernel's `println!` has left in its [log](Log).

use xpu_core::{Buffer, MemoryKind, Queue, Result};

use super::{Binding, Bindings};
use crate::record::Log;

/// Launches with a log among the bindings, waits, and prints its entries in the order of their items. A fault is returned
/// after that. The host form prints for itself, and leaves the log empty.
pub(super) fn with_printing(
    queue: &Queue,
    log: &Log,
    bindings: &mut [Binding<'_>],
    launch: impl FnOnce(&mut [Binding<'_>]) -> Result<()>,
) -> Result<()> {
    let mut buffer = Buffer::new(queue, MemoryKind::Device, 4 * Log::WORDS)?;
    {
        let mut whole = &mut buffer;
        let mut all = Bindings::from_iter(bindings.iter_mut().map(Binding::reborrow));
        let parameters =
            all.iter().enumerate().filter(|(_, binding)| binding.is_parameter()).map(|(position, _)| position);
        let position = parameters.chain([all.len()]).nth(log.parameter).unwrap_or(all.len());
        all.insert(position, Binding::atomics::<u32>(&mut whole));
        launch(&mut all)?;
    }
    let mut words = vec![0u32; Log::WORDS];
    let mut read = || queue.read(bytemuck::cast_slice_mut(&mut words), buffer.span());
    // The first read reports the launch's fault, if it has one.
    let outcome = read();
    if outcome.is_err() {
        read()?;
    }
    let (mut rest, mut entries) = (&words[1..], Vec::new());
    while let Some((len, format)) = rest.first().and_then(|number| log.formats.get((*number as usize).wrapping_sub(1)))
        && let Some(entry) = rest.split_off(..3 + len)
    {
        entries.push(((entry[2], entry[1]), format(&entry[3..])));
    }
    entries.sort_by_key(|(item, _)| *item);
    print!("{}", String::from_iter(entries.into_iter().map(|(_, text)| text)));
    if words[0] as usize >= Log::WORDS {
        println!("[the kernel's log of {} KiB was full, and the rest is lost]", Log::WORDS >> 8);
    }
    outcome
}

impl Binding<'_> {
    fn reborrow(&mut self) -> Binding<'_> {
        match self {
            Self::Memory(memory) => Binding::Memory(memory.reborrow()),
            Self::Capture(capture) => Binding::Capture(capture.clone()),
            Self::Count(len) => Binding::Count(*len),
        }
    }
}
