//! The by-address interface.

use std::ptr;

use xpu_alloc::{Address, AddressAllocator};
use xpu_core::{ErrorKind, NativeMemory};

use crate::{
    device::{self, Memory},
    random_size,
};

fn allocator() -> AddressAllocator {
    let (_, queue) = device::open(Memory::Splittable);
    AddressAllocator::new("test", device::pool(&queue, None), &queue)
}

#[test]
fn addresses_are_aligned_and_apart_and_resolve_to_their_last_byte() {
    let (allocator, mut random, mut live) = (allocator(), fastrand::Rng::with_seed(1), Vec::new());
    for _ in 0..1000 {
        let (alignment, bytes) = (1 << random.u32(..20), random_size(&mut random, 22) - 1);
        let address = allocator.allocate(alignment, bytes).unwrap();
        let len = allocator.allocated_size(address).unwrap();
        assert!(address.get().is_multiple_of(alignment) && len >= bytes.max(1));
        assert_eq!(allocator.requested_size(address).unwrap(), bytes);
        live.push((address, len));
        if random.bool() {
            allocator.deallocate(live.swap_remove(random.usize(..live.len())).0).unwrap();
        }
    }
    live.sort();
    assert!(live.windows(2).all(|pair| pair[0].0.get() + pair[0].1 <= pair[1].0.get()));
    for (address, len) in live {
        for offset in [0, random.usize(..len), len - 1] {
            let inside = Address::new(address.get() + offset);
            assert_eq!(allocator.with_span(inside, |span| span.len()).unwrap(), len - offset);
            let pointer = ptr::without_provenance_mut(inside.get());
            assert_eq!(allocator.resolve(inside).unwrap(), NativeMemory::Pointer(pointer));
        }
        allocator.deallocate(address).unwrap();
        assert!(allocator.resolve(Address::new(address.get() + len - 1)).is_err());
    }
    assert_eq!(allocator.statistics().bytes_in_use(), 0);
}

#[test]
fn a_wrong_free_is_an_error_and_changes_nothing() {
    let allocator = allocator();
    let [kept, freed] = [1000; 2].map(|bytes| allocator.allocate(64, bytes).unwrap());
    allocator.deallocate(freed).unwrap();
    let before = allocator.statistics();
    for address in [freed, Address::new(0), Address::new(usize::MAX), Address::new(kept.get() + 1)] {
        assert_eq!(allocator.deallocate(address).unwrap_err().kind(), ErrorKind::NotFound);
        assert_eq!(allocator.requested_size(address).unwrap_err().kind(), ErrorKind::NotFound);
    }
    for alignment in [0, 3] {
        assert_eq!(allocator.allocate(alignment, 1).unwrap_err().kind(), ErrorKind::InvalidInput);
    }
    assert_eq!(allocator.statistics(), before);
    assert_eq!(allocator.allocate(1 << 63, usize::MAX).unwrap_err().kind(), ErrorKind::OutOfMemory);
}

#[test]
fn loans_nest_unless_one_would_write_what_another_has() {
    let allocator = allocator();
    let [first, second] = [0; 2].map(|bytes| allocator.allocate(1, bytes).unwrap());
    let nested = allocator.with_span_mut(first, |_| {
        (allocator.with_span_mut(second, |_| ()).is_ok(), allocator.with_span(first, |_| ()).is_ok())
    });
    assert_eq!(nested.unwrap(), (true, false));
}
