//! Picks the path of a transfer.

use xpu_core::{MemoryKind, Queue, Result, Span, SpanMut};

use crate::staging::{self, Plan};

/// How much of a copy between engines is on the host at once.
const RELAY_BYTES: usize = 64 << 20;

/// Staging pays only where the bytes cross a bus into the device's own memory.
fn crosses_bus(queue: &Queue, span: Span<'_>) -> bool {
    queue.device().info().is_discrete_gpu() && span.kind() == Some(MemoryKind::Device)
}

pub(crate) fn upload(queue: &Queue, target: SpanMut<'_>, source: &[u8]) -> Result<()> {
    match Plan::for_upload(source.len()).filter(|_| crosses_bus(queue, target.as_span())) {
        Some(plan) => staging::upload(queue, target, source, plan),
        None => queue.write(target, source),
    }
}

pub(crate) fn download(queue: &Queue, target: &mut [u8], source: Span<'_>) -> Result<()> {
    match Plan::for_download(target.len()).filter(|_| crosses_bus(queue, source)) {
        Some(plan) => staging::download(queue, target, source, plan),
        None => queue.read(target, source),
    }
}

pub(crate) fn copy(queue: &Queue, mut target: SpanMut<'_>, source_queue: &Queue, source: Span<'_>) -> Result<()> {
    if queue.engine() == source_queue.engine() {
        return queue.copy(target, source);
    }
    if queue.copy_from_peer(target.reborrow(), source_queue, source)? {
        return Ok(());
    }
    let mut relay = vec![0; source.len().min(RELAY_BYTES)];
    for start in (0..source.len()).step_by(RELAY_BYTES) {
        let range = start..source.len().min(start + RELAY_BYTES);
        let relay = &mut relay[..range.len()];
        download(source_queue, relay, source.slice(range.clone())?)?;
        upload(queue, target.reborrow().slice(range)?, relay)?;
    }
    Ok(())
}
