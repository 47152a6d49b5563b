//! The macros of `xpu-kernel`, which re-exports and documents them.
//!
//! A macro sees no types. So from one function it makes two, which rustc checks: the `host` form, which computes, and the
//! `symbolic`, which takes a handle for each value and records each step when it runs. Both start from the same
//! resolved body. A method becomes hidden methods beside it, so that rustc finds each form by the receiver's
//! type, as it finds the method itself. Nothing here is trusted for safety.
//!
//! Each macro has a second name, for the facade, since its expansion must name the crate that the user depends on.

mod conditional;
mod derive;
mod function;
mod host;
mod kernel;
mod library;
mod messages;
mod methods;
mod operator;
mod resolve;
mod signature;
mod symbolic;
mod vocabulary;

use proc_macro::TokenStream;
use quote::quote;

macro_rules! entry_points {
    ($root:ident: $kernel:ident, $function:ident, $op:ident, $data:ident as $Data:ident, $value:ident as $Value:ident) => {
        #[allow(missing_docs, reason = "the re-export has them")]
        #[proc_macro_attribute]
        pub fn $kernel(options: TokenStream, item: TokenStream) -> TokenStream {
            function::expand(quote!(::$root), options.into(), item.into(), true).into()
        }

        #[allow(missing_docs, reason = "the re-export has them")]
        #[proc_macro_attribute]
        pub fn $function(options: TokenStream, item: TokenStream) -> TokenStream {
            function::expand(quote!(::$root), options.into(), item.into(), false).into()
        }

        #[allow(missing_docs, reason = "the re-export has them")]
        #[proc_macro]
        pub fn $op(input: TokenStream) -> TokenStream {
            or_error(operator::expand(quote!(::$root), input.into()))
        }

        #[allow(missing_docs, reason = "the re-export has them")]
        #[proc_macro_derive($Data, attributes(xpu))]
        pub fn $data(item: TokenStream) -> TokenStream {
            or_error(derive::data(quote!(::$root), item.into()))
        }

        #[allow(missing_docs, reason = "the re-export has them")]
        #[proc_macro_derive($Value, attributes(xpu))]
        pub fn $value(item: TokenStream) -> TokenStream {
            or_error(derive::value(quote!(::$root), item.into()))
        }
    };
}

entry_points!(xpu_kernel: kernel, function, op, data as Data, value as Value);
entry_points!(xpu: facade_kernel, facade_function, facade_op, facade_data as FacadeData, facade_value as FacadeValue);

fn or_error(expansion: syn::Result<proc_macro2::TokenStream>) -> TokenStream {
    expansion.unwrap_or_else(syn::Error::into_compile_error).into()
}

/// For `xpu-kernel`: gives kernels the methods of an `impl` block on one of Rust's types, through a trait of this name.
#[proc_macro_attribute]
pub fn extension(name: TokenStream, item: TokenStream) -> TokenStream {
    or_error(library::extension(name.into(), item.into()))
}

/// For `xpu-kernel`: declares or implements the kernels' own copy of one of Rust's operator traits.
#[proc_macro_attribute]
pub fn mirror(_: TokenStream, item: TokenStream) -> TokenStream {
    or_error(library::mirror(item.into()))
}

/// For `xpu-kernel`: makes a generic function a method of numbers. The options name the types that have it in Rust.
#[proc_macro_attribute]
pub fn method(types: TokenStream, item: TokenStream) -> TokenStream {
    or_error(library::method(types.into(), item.into()))
}
