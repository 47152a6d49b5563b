//! The attributes with which `xpu-kernel` writes Rust's own methods and operators in the kernel language.
//!
//! What they make reports a fault at its caller's line.

use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote};
use syn::{Error, Ident, ImplItem, Item, ItemFn, ItemImpl, Result, TraitItem, parse_quote};

use crate::{
    function::Function,
    methods::{self, Author},
    signature::{parameters, result_type},
    vocabulary::{
        self, HOST, NUMBER_FINDER, NUMBER_HOST, SYMBOLIC, operator_method, replace_names, suffixed, temporary,
    },
};

fn root() -> TokenStream {
    quote!(::xpu_kernel)
}

fn tracking(mut block: ItemImpl) -> ItemImpl {
    for item in &mut block.items {
        if let ImplItem::Fn(method) = item {
            method.attrs.push(parse_quote!(#[track_caller]));
        }
    }
    block
}

pub(crate) fn extension(name: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let mut block = tracking(syn::parse2(item)?);
    let signatures = block.items.iter().filter_map(|item| {
        let ImplItem::Fn(method) = item else { return None };
        let mut signature = method.sig.clone();
        signature.inputs.iter_mut().enumerate().for_each(|(number, input)| match input {
            syn::FnArg::Receiver(receiver) => receiver.mutability = None,
            syn::FnArg::Typed(typed) => {
                *typed.pat = syn::Pat::Verbatim(format_ident!("argument_{number}").into_token_stream())
            }
        });
        Some(signature)
    });
    let (generics, (_, arguments, bounds)) = (&block.generics, block.generics.split_for_impl());
    let declared = methods::declaration(
        &root(),
        parse_quote!(pub trait #name #generics #bounds { #(#signatures;)* }),
        Author::Library,
    )?;
    block.trait_ = Some((parse_quote!(#name #arguments), Default::default()));
    let implemented = methods::implementation(&root(), block, Author::Library)?;
    Ok(quote!(#declared #implemented))
}

pub(crate) fn mirror(item: TokenStream) -> Result<TokenStream> {
    match syn::parse2(item)? {
        Item::Impl(block) => methods::implementation(&root(), tracking(block), Author::Library),
        Item::Trait(mut declared) => {
            for item in &mut declared.items {
                if let TraitItem::Fn(method) = item {
                    method.sig.ident = operator_method(&method.sig.ident);
                }
            }
            methods::declaration(&root(), declared, Author::Library)
        }
        other => Err(Error::new_spanned(other, "expected a trait or an `impl`")),
    }
}

/// The implementations of a trait for each class of types.
fn implementations(classes: TokenStream, name: &TokenStream, bound: &TokenStream) -> Result<TokenStream> {
    let mut all = TokenStream::new();
    for class in classes.into_iter().map(|token| token.to_string()).filter(|class| class != ",") {
        let types = match &*class {
            "unsigned" => "u8 u16 u32 u64 usize",
            "signed" => "i8 i16 i32 i64 isize",
            "floats" => "f32 f64",
            "halves" => "half::f16 half::bf16",
            // Generic code has these too, from a trait.
            "ordered" | "every" => {
                let bound = if class == "every" { bound.clone() } else { quote!(crate::Integer) };
                all.extend(quote!(impl<T: #bound> #name for T {}));
                continue;
            }
            _ => return Err(Error::new_spanned(name, format!("`{class}` is no class of numbers"))),
        };
        for ty in types.split(' ') {
            let ty: syn::Type = syn::parse_str(ty)?;
            all.extend(quote!(impl #name for #ty {}));
        }
    }
    Ok(all)
}

/// Takes a function with one type parameter `T`, and makes a module with the traits through which kernels call it.
pub(crate) fn method(classes: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let (ItemFn { mut attrs, sig, block, .. }, root) = (syn::parse2(item)?, root());
    attrs.push(parse_quote!(#[track_caller]));
    let holder = Function::new(&root, &attrs, &parse_quote!(pub), &sig, Some(*block))?.holder(quote!(), quote!())?;
    let (name, bound) =
        (&sig.ident, sig.generics.type_params().map(|parameter| &parameter.bounds).next().into_token_stream());
    if vocabulary::number_traits(&root, name).is_none() {
        return Err(Error::new(name.span(), "this is not in the macros' list of numbers' methods"));
    }
    let as_self = |tokens: TokenStream| replace_names(tokens, &|name, _| (name == "T").then(|| quote!(Self)));
    let generic_types =
        Vec::from_iter(parameters(&sig).map(|typed| crate::signature::Static(Vec::new()).ty(&typed.ty)));
    let types = Vec::from_iter(parameters(&sig).map(|typed| as_self(typed.ty.to_token_stream())));
    let names = Vec::from_iter((0..types.len()).map(|number| temporary("operand", number)));
    let (generic_result, symbolic, host) =
        (result_type(&sig.output), quote!(crate::__private::symbolic), quote!(crate::__private::host));
    let (result, [host_name, symbolic_name, method, finder]) = (
        as_self(quote!(#generic_result)),
        [HOST, SYMBOLIC, NUMBER_HOST, NUMBER_FINDER].map(|suffix| suffixed(name, suffix)),
    );
    let handle_types = generic_types.iter().map(|ty| as_self(quote!(#symbolic::Val<#ty>)));
    let mut traits = quote! {
        pub trait Function: #bound {
            #[inline(always)]
            #[track_caller]
            fn #host_name(#(#names: #types),*) -> #host::Outcome<#result> { super::#name::host::<Self>(#(#names),*) }
            #[track_caller]
            fn #symbolic_name(#(#names: #handle_types),*) -> #symbolic::Val<#result> { super::#name::symbolic::<Self>(#(#names),*) }
        }
        impl<T: #bound> Function for T {}
    };
    let (mut exports, mut probe) = (
        quote!(Function as _),
        quote!(
            pub use crate::__private::Convertible as _;
        ),
    );
    if vocabulary::number_arity(name).is_some() {
        let (names, types, generic_types) = (&names[1..], &types[1..], &generic_types[1..]);
        let methods = |receiver: TokenStream, own: TokenStream, kind: Ident| {
            quote! {
                #[inline(always)]
                #[track_caller]
                fn #method(#receiver, #(#names: #types),*) -> #host::Outcome<#result> { super::#name::host::<Self>(#own, #(#names),*) }
                fn #finder(#receiver) -> #symbolic::Found<Relay<Self>, Self, #symbolic::#kind> { #symbolic::diverge() }
            }
        };
        let own = methods(quote!(self), quote!(self), format_ident!("ByValue"));
        let lent = methods(quote!(&mut self), quote!(*self), format_ident!("Lent"));
        let is_generic = classes.to_string() == "every";
        let owners = implementations(classes, &quote!(Own), &bound)?;
        traits.extend(quote! {
            pub trait Own: #bound { #own }
            #owners
            pub trait Lent: #bound { #lent }
            impl<T: #bound> Lent for T {}
            pub trait Unclaimed: #bound { fn #name(&mut self, #(_: #types),*) -> #symbolic::Unclaimed { #symbolic::Unclaimed } }
            impl<T: #bound> Unclaimed for T {}

            pub struct Relay<T>(#symbolic::Val<T>);
            impl<T> #symbolic::Relay for Relay<T> { fn of(receiver: #symbolic::Id) -> Self { Self(#symbolic::Val::of(receiver)) } }
            impl<T: #bound> Relay<T> {
                #[track_caller]
                pub fn #name(self, #(#names: #symbolic::Val<#generic_types>),*) -> #symbolic::Val<#generic_result> {
                    super::#name::symbolic::<T>(self.0, #(#names),*)
                }
            }
        });
        exports.extend(quote!(, Own as _, Lent as _));
        if !is_generic {
            probe = quote!(
                pub use super::traits::Unclaimed as _;
            );
        }
    }
    let (module, traits) = (
        format_ident!("{name}_traits"),
        replace_names(traits, &|name, is_path| (name == "super" && is_path).then(|| quote!(super::super))),
    );
    Ok(quote! {
        #holder
        #[allow(clippy::all)]
        pub mod #module {
            mod traits { use super::super::*; #traits }
            pub use traits::{#exports};
            /// What shows whether Rust would find another method of this name.
            pub mod xpu_probe { #probe }
        }
    })
}
