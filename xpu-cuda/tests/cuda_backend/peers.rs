//! Copies between engines.

use xpu_core::{Buffer, MemoryKind, Queue, Result, internal::Hole};

use crate::setup::*;

fn queue_on(device: usize) -> Result<Queue> {
    xpu_cuda::backend().devices()[device].open()?.create_queue()
}

fn two_pages(owner: &Queue) -> Result<Buffer> {
    let (page, _) = Hole::page_support(owner.engine(), MemoryKind::Device).expect("the card maps pages");
    Hole::reserve(owner.engine(), MemoryKind::Device, 2 * page)?.map_front(owner, 2 * page, page, None)
}

/// Copies the middle of a source whose fills are still pending on a third queue.
fn check_copy(queue: &Queue, kind: MemoryKind, owner: &Queue, source: &mut Buffer) -> Result<()> {
    let (len, writer) = (source.len(), owner.engine().create_queue()?);
    let mut target = Buffer::new(queue, kind, len - 2)?;
    writer.fill(source.span_mut(), &[7])?;
    writer.fill(source.span_mut().slice(len - 2..len)?, &[9])?;
    assert!(queue.copy_from_peer(target.span_mut(), owner, source.span().slice(1..len - 1)?)?);
    // The source is free again at once.
    writer.fill(source.span_mut(), &[0]).and_then(|()| writer.finish())?;
    assert!(contents::<u8>(queue, &target)? == [vec![7; len - 3], vec![9]].concat());
    Ok(())
}

fn check_every_kind(queue: &Queue, owner: &Queue) -> Result<()> {
    for kind in KINDS {
        for source in KINDS {
            check_copy(queue, kind, owner, &mut Buffer::new(owner, source, 1001)?)?;
        }
        check_copy(queue, kind, owner, &mut two_pages(owner)?)?;
    }
    Ok(())
}

#[test]
fn engines_on_one_card_copy_directly() {
    on_any(|queue| check_every_kind(queue, &queue_on(0)?));
}

/// The stand-in ends the process on a copy between cards that the real driver would stage on the host.
#[test]
fn peers_copy_directly_and_other_cards_do_not() {
    if !is_child() {
        return on_stub(|_| {
            ["0", "1"].iter().for_each(|are_peers| _ = run_child(child().env("XPU_CUDA_PEERS", are_peers)));
            Ok(())
        });
    }
    on_stub(|first| {
        let second = &queue_on(1)?;
        if std::env::var("XPU_CUDA_PEERS").unwrap() == "1" {
            return check_every_kind(first, second).and_then(|()| check_every_kind(second, first));
        }
        let (mut target, source) = (buffer_of(first, &[1u8])?, buffer_of(second, &[2u8])?);
        assert!(!first.copy_from_peer(target.span_mut(), second, source.span())?);
        assert_eq!(contents::<u8>(first, &target)?, [1]);
        Ok(())
    });
}
