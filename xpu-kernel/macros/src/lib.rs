//! The macros of `xpu-kernel`, which re-exports and documents them.
//!
//! A macro sees no types. So from one function it makes two, which rustc checks: the host form, which computes, and the
//! twin, which takes handles and records each step when it runs. Nothing here is trusted for safety.
//!
//! Each macro has a second name, for the facade, since its expansion must name the crate that the user depends on.

mod conditional;
mod data;
mod function;
mod host;
mod kernel;
mod operator;
mod twin;
mod vocabulary;

use proc_macro::TokenStream;
use quote::quote;

macro_rules! entry_points {
    ($root:ident: $kernel:ident, $function:ident, $op:ident, $data:ident as $derive:ident) => {
        #[allow(missing_docs, reason = "the re-export has them")]
        #[proc_macro_attribute]
        pub fn $kernel(options: TokenStream, item: TokenStream) -> TokenStream {
            function::expand(quote!(::$root), options.into(), item.into(), Some(kernel::launcher)).into()
        }

        #[allow(missing_docs, reason = "the re-export has them")]
        #[proc_macro_attribute]
        pub fn $function(options: TokenStream, item: TokenStream) -> TokenStream {
            function::expand(quote!(::$root), options.into(), item.into(), None).into()
        }

        #[allow(missing_docs, reason = "the re-export has them")]
        #[proc_macro]
        pub fn $op(input: TokenStream) -> TokenStream {
            operator::expand(quote!(::$root), input.into()).unwrap_or_else(syn::Error::into_compile_error).into()
        }

        #[allow(missing_docs, reason = "the re-export has them")]
        #[proc_macro_derive($derive, attributes(xpu))]
        pub fn $data(item: TokenStream) -> TokenStream {
            data::expand(quote!(::$root), item.into()).unwrap_or_else(syn::Error::into_compile_error).into()
        }
    };
}

entry_points!(xpu_kernel: kernel, function, op, data as Data);
entry_points!(xpu: facade_kernel, facade_function, facade_op, facade_data as FacadeData);
