//! The kinds of memory as types.

use std::fmt::Debug;

use xpu_core::MemoryKind;

mod sealed {
    pub trait Sealed {}
}

/// Where a [`UsmVec`](crate::UsmVec) lives: [`OnDevice`], [`Shared`] or [`Pinned`].
pub trait Kind: sealed::Sealed + Copy + Debug + Default + Send + Sync + 'static {
    /// The same kind as a value.
    const KIND: MemoryKind;
}

/// The kinds whose elements the host can borrow as a slice.
pub trait HostVisible: Kind {}

macro_rules! kinds {
    ($($(#[$doc:meta])* $name:ident = $kind:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        pub struct $name;

        impl sealed::Sealed for $name {}

        impl Kind for $name {
            const KIND: MemoryKind = MemoryKind::$kind;
        }
    )*};
}

kinds! {
    /// The device's own memory, which is the fastest for kernels. The host reaches it by copies.
    OnDevice = Device;
    /// Memory that moves between the host and the device as they use it.
    Shared = Shared;
    /// Pinned host memory, which a device copies at the full speed of the bus while kernels run.
    Pinned = Host;
}

impl HostVisible for Shared {}
impl HostVisible for Pinned {}
