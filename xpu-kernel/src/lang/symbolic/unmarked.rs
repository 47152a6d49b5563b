//! What a call finds in place of a function's forms, if that is not marked. Only the symbolic form's is an error.

#![allow(missing_docs, missing_debug_implementations, clippy::too_many_arguments, reason = "only the macros use these")]

use super::{Val, diverge};
use crate::lang::host::Outcome;

#[diagnostic::on_unimplemented(
    message = "a kernel can call only functions that are marked `#[xpu::function]`",
    label = "this one is not marked",
    note = "put `#[xpu::function]` on its definition"
)]
pub trait Marked {}

macro_rules! unmarked {
    ($name:ident: $($parameter:ident)*) => {
        pub enum $name {}

        impl $name {
            pub const MUST_NOT_RECURSE: () = ();

            pub fn host<T, $($parameter),*>($(_: $parameter),*) -> Outcome<T> {
                diverge()
            }

            pub fn symbolic<T, $($parameter),*>($(_: $parameter),*) -> Val<T> where (Val<T>, $($parameter,)*): Marked {
                diverge()
            }
        }
    };
    ($name:ident $($names:ident)*, $parameter:ident $($parameters:ident)*) => {
        unmarked!($name: $parameter $($parameters)*);
        unmarked!($($names)*, $($parameters)*);
    };
    ($name:ident,) => { unmarked!($name:); };
}

unmarked!(Takes12 Takes11 Takes10 Takes9 Takes8 Takes7 Takes6 Takes5 Takes4 Takes3 Takes2 Takes1 Takes0, A B C D E F G H I J K L);
