//! For `xpu-kernel`: a host kernel that takes its arguments as bytes, and finds their types for itself.

#![allow(missing_docs, reason = "only `xpu-kernel` uses these")]

use smallvec::SmallVec;

use super::function::{HostArg, HostParameter, Sealed};
use crate::{
    NdRange,
    backend::{AddressSpace, Parameter},
};

#[derive(Clone, Copy, Debug)]
pub enum UntypedParameter {
    Read,
    Write,
    Value,
}

/// An argument's bytes. Those of a value are not aligned.
#[derive(Debug)]
pub enum Untyped<'a> {
    Read(&'a [u8]),
    Write(&'a mut [u8]),
}

#[derive(Debug)]
pub struct UntypedFunction<F> {
    pub parameters: Vec<UntypedParameter>,
    pub function: F,
    /// Whether a launch over a range of one item is so brief that it may run on the caller's thread.
    pub has_brief_launches: bool,
}

impl<F: Fn(&NdRange, &mut [Untyped<'_>]) + Send + Sync + 'static> Sealed<UntypedParameter> for UntypedFunction<F> {
    fn parameters(&self) -> Vec<Parameter> {
        let describe = |kind: &UntypedParameter| match kind {
            UntypedParameter::Read => <&[u8]>::describe(),
            UntypedParameter::Write => <&mut [u8]>::describe(),
            UntypedParameter::Value => Parameter::new("", AddressSpace::Private, "bytes"),
        };
        self.parameters.iter().map(describe).collect()
    }

    fn has_brief_launches(&self) -> bool {
        self.has_brief_launches
    }

    unsafe fn call_with(&self, range: &NdRange, args: &[HostArg]) {
        // SAFETY: the caller's contract is the same.
        let bytes = self.parameters.iter().zip(args).map(|(kind, arg)| unsafe {
            match kind {
                UntypedParameter::Read => Untyped::Read(<&[u8]>::get(arg)),
                UntypedParameter::Write => Untyped::Write(<&mut [u8]>::get(arg)),
                UntypedParameter::Value => Untyped::Read(&arg.value),
            }
        });
        (self.function)(range, &mut bytes.collect::<SmallVec<[_; 16]>>());
    }
}
