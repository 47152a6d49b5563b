//! The allocators on a device without memory, whose driver counts and fails. What needs real memory and real queues is
//! in the `xpu` crate's conformance suite.

mod by_address;
mod device;
mod fits;
mod model;
mod policy;
mod threads;
#[path = "../../../xpu-cli/src/unbacked.rs"]
mod unbacked;

const MIB: usize = 1 << 20;

/// Log-uniform from 1 to `2^bits`. A third lie at or just above a power of two, where real sizes gather and where the
/// pool's rules change.
fn random_size(random: &mut fastrand::Rng, bits: u32) -> usize {
    let size = (random.f64() * f64::from(bits)).exp2() as usize;
    if random.u32(..3) == 0 { (1 << size.ilog2()) + random.usize(..3) } else { size }
}
