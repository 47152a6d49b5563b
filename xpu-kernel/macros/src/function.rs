//! What `#[function]` and `#[kernel]` share: a type of the function's name holds its host form and its twin.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::{
    Attribute, Error, FnArg, GenericParam, ItemFn, Pat, PatType, Result, ReturnType, Signature, Token,
    parse::ParseStream, parse::Parser, parse_quote, visit_mut::VisitMut,
};

use crate::{conditional, host, twin, vocabulary::temporary};

/// Makes the rest of the type's functions, and takes the attributes that it reads off the parameters.
pub(crate) type Extension = fn(&TokenStream, &mut ItemFn) -> Result<TokenStream>;

/// The crate that the expansion names: `default`, unless the options say `crate = path`.
pub(crate) fn crate_path(default: TokenStream, options: TokenStream) -> Result<TokenStream> {
    if options.is_empty() {
        return Ok(default);
    }
    let parse = |input: ParseStream<'_>| {
        input
            .parse::<Token![crate]>()
            .map_err(|error| Error::new(error.span(), "the only option is `crate = path`"))?;
        input.parse::<Token![=]>()?;
        input.parse::<syn::Path>()
    };
    parse.parse2(options).map(ToTokens::into_token_stream)
}

pub(crate) fn parameters(signature: &Signature) -> impl Iterator<Item = &PatType> {
    signature.inputs.iter().filter_map(|input| if let FnArg::Typed(typed) = input { Some(typed) } else { None })
}

pub(crate) fn expand(
    root: TokenStream,
    options: TokenStream,
    item: TokenStream,
    more: Option<Extension>,
) -> TokenStream {
    let name = if more.is_some() { quote!(kernel) } else { quote!(function) };
    let again = crate_path(root.clone(), options.clone()).map(|root| quote!(#[#root::#name(crate = #root)]));
    if let Some(both) = again.ok().and_then(|again| conditional::split(&item, |item| quote!(#again #item))) {
        return both;
    }
    let mut function: ItemFn = match syn::parse2(item.clone()) {
        Ok(function) => function,
        Err(error) => return [error.into_compile_error(), item].into_iter().collect(),
    };
    conditional::Strip.visit_item_fn_mut(&mut function);
    crate_path(root, options).and_then(|root| both_forms(&root, &mut function, more)).unwrap_or_else(|error| {
        // The signature stays, so that callers cause no further errors. The body goes, with rustc's advice about it.
        strip_roles(&mut function);
        function.block = parse_quote!({ loop {} });
        let error = error.into_compile_error();
        quote!(#error #[allow(unused, clippy::all)] #function)
    })
}

pub(crate) fn is_role(attribute: &Attribute) -> bool {
    ["item", "row", "index"].iter().any(|role| attribute.path().is_ident(role))
}

pub(crate) fn strip_roles(function: &mut ItemFn) {
    for input in &mut function.sig.inputs {
        if let FnArg::Typed(typed) = input {
            typed.attrs.retain(|attribute| !is_role(attribute));
        }
    }
}

fn check(function: &ItemFn) -> Result<()> {
    let signature = &function.sig;
    let refusals = [
        (
            signature.constness.to_token_stream(),
            "this cannot be `const`; use a `const` item for what it should compute",
        ),
        (signature.asyncness.to_token_stream(), "this cannot be `async`"),
        (signature.safety.to_token_stream(), "this cannot be `unsafe`; write OpenCL C for what the subset lacks"),
        (signature.receiver().to_token_stream(), "this cannot be a method; write a free function that takes the value"),
    ];
    let refusal = refusals.into_iter().find(|(tokens, _)| !tokens.is_empty());
    refusal.map_or(Ok(()), |(tokens, message)| Err(Error::new_spanned(tokens, message)))
}

fn both_forms(root: &TokenStream, function: &mut ItemFn, more: Option<Extension>) -> Result<TokenStream> {
    check(function)?;
    let (is_kernel, more) = (more.is_some(), more.map(|more| more(root, function)).transpose()?);
    if let Some(role) = parameters(&function.sig).flat_map(|typed| &typed.attrs).find(|attribute| is_role(attribute)) {
        return Err(Error::new_spanned(role, "only a `#[kernel]` has such parameters; pass this one as it is"));
    }
    let twin::Twin { pattern, types, body, callees } = twin::lower(root, function)?;
    let ItemFn { vis, attrs, sig: Signature { ident: name, generics, inputs, output, .. }, .. } = function.clone();
    let result = if let ReturnType::Type(_, ty) = output { ty.into_token_stream() } else { quote!(()) };
    let bounds = &generics.where_clause;

    let host = host::lower(root, &function.block);
    let is_named = |attribute: &Attribute, names: &[&str]| names.iter().any(|name| attribute.path().is_ident(name));
    let lints = ["allow", "expect", "warn", "deny", "forbid", "inline", "cold"];
    let mut host_attributes: Vec<_> = attrs.into_iter().filter(|attribute| is_named(attribute, &lints)).collect();
    if !host_attributes.iter().any(|attribute| is_named(attribute, &["inline"])) {
        host_attributes.push(parse_quote!(#[inline]));
    }
    function.attrs.retain(|attribute| !is_named(attribute, &["expect", "inline"]));
    call_host_form(root, function);
    let description = format!("Launches the kernel [`{name}()`].");
    let documentation = if is_kernel { quote!(#[doc = #description]) } else { quote!(#[doc(hidden)]) };
    Ok(quote! {
        // Kernels call its host form, so rustc may see no use of the function itself.
        #[inline]
        #[allow(dead_code, clippy::too_many_arguments)]
        #function

        #documentation
        #[allow(non_camel_case_types, dead_code, missing_debug_implementations, missing_copy_implementations)]
        #vis enum #name {}

        impl #name {
            #[doc(hidden)]
            #[allow(unused_parens, unused_braces, unreachable_code, dead_code, unstable_name_collisions)]
            #[allow(clippy::double_parens, clippy::borrow_deref_ref, clippy::explicit_auto_deref, clippy::unit_arg)]
            #[allow(clippy::too_many_arguments, clippy::match_like_matches_macro, clippy::needless_question_mark)]
            #(#host_attributes)*
            #vis fn host #generics(#inputs) -> #root::__private::host::Outcome<#result> #bounds #host
        }

        #[allow(unused, non_snake_case, clippy::all, clippy::pedantic)]
        impl #name {
            // A function that calls itself, by way of others, makes this constant depend on itself.
            #[doc(hidden)]
            #vis const MUST_NOT_RECURSE: () = {
                use #root::__private::twin as __xpu;
                #(#callees;)*
            };

            #[doc(hidden)]
            #vis fn twin #generics(#pattern: #types) -> #root::__private::twin::Val<#result> #bounds {
                use #root::__private::twin as __xpu;
                #body
            }

            #more
        }

        const _: () = #name::MUST_NOT_RECURSE;
    })
}

/// The function's types and constants, as a turbofish.
pub(crate) fn generic_arguments(signature: &Signature) -> TokenStream {
    let names = signature.generics.params.iter().filter_map(|parameter| match parameter {
        GenericParam::Type(ty) => Some(&ty.ident),
        GenericParam::Const(constant) => Some(&constant.ident),
        GenericParam::Lifetime(_) => None,
    });
    quote!(::<#(#names),*>)
}

/// Makes the function one that ordinary Rust calls, and that panics at a fault of its host form.
fn call_host_form(root: &TokenStream, function: &mut ItemFn) {
    let mut arguments = Vec::new();
    for (number, input) in function.sig.inputs.iter_mut().enumerate() {
        let FnArg::Typed(typed) = input else { continue };
        let name =
            if let Pat::Ident(named) = &*typed.pat { named.ident.clone() } else { temporary("argument", number) };
        (typed.pat, typed.attrs) = (parse_quote!(#name), Vec::new());
        arguments.push(name);
    }
    let (name, types) = (&function.sig.ident, generic_arguments(&function.sig));
    function.block = parse_quote!({ #root::__private::host::or_panic(#name::host #types(#(#arguments),*)) });
}
