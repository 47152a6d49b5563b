//! Copies between the contexts of one card, or of two cards that can address each other's memory.

use xpu_core::{Result, backend::Region};

use crate::{
    context::{Context, Current},
    error::Status,
    memory::{Memory, Position, Residence},
    transfer::Transfers,
};

/// Whether the card of `reader` can read the memory of `owner` with no stop on the host. It enables that between two
/// cards, which lasts until either context ends, since another library may have come to rely on it too.
pub(crate) fn connect(reader: &Context, owner: &Context) -> Result<bool> {
    let (ours, theirs) = (reader.device.ordinal, owner.device.ordinal);
    if ours == theirs {
        return Ok(true);
    }
    let (cu, mut are_peers) = (reader.enter()?, 0);
    // SAFETY: the driver has listed both devices.
    unsafe { cu.cuDeviceCanAccessPeer(&mut are_peers, ours, theirs) }?;
    if are_peers == 0 {
        return Ok(false);
    }
    // SAFETY: the reader's context is current, the owner's is live, and the flags must be 0.
    match unsafe { cu.cuCtxEnablePeerAccess(owner.handle, 0) } {
        Err(error) if Status::TOO_MANY_PEERS.caused(&error) => Ok(false),
        Err(error) if !Status::PEER_ACCESS_ALREADY_ENABLED.caused(&error) => Err(error),
        _ => Ok(true),
    }
}

/// Enqueues a copy from memory of a context that the stream's own is [connected](connect) to.
///
/// # Safety
/// As for `QueueImpl::copy`.
pub(crate) unsafe fn copy(
    cu: &Current<'_>,
    transfers: &Transfers,
    target: Position,
    source: Region<'_>,
    len: usize,
) -> Result<()> {
    let (stream, memory, source) = (&transfers.stream, source.memory::<Memory>()?, Position::of(source)?);
    let (reader, owner) = (&stream.context, &memory.context);
    if let Some(addresses) = &memory.addresses {
        addresses.share(source.address..source.advanced(len).address, reader.device.ordinal)?;
    }
    // SAFETY: the caller vouches for the ranges, and each is named with its own context. Any context may use managed
    // and pinned memory.
    unsafe {
        if [target.residence, source.residence] != [Residence::Device; 2] {
            return transfers.copy(cu, target, source, len);
        }
        cu.cuMemcpyPeerAsync(target.address, reader.handle, source.address, owner.handle, len, stream.handle)
    }
}
