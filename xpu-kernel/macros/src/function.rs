//! What `#[function]` and `#[kernel]` share: a function becomes its host form, and a type of its name holds its twin.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::{
    Attribute, Error, FnArg, ItemFn, PatType, Result, ReturnType, Signature, Token, parse::ParseStream, parse::Parser,
    parse_quote, visit::Visit,
};

use crate::{host, twin};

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
    let mut function: ItemFn = match syn::parse2(item.clone()) {
        Ok(function) => function,
        Err(error) => return [error.into_compile_error(), item].into_iter().collect(),
    };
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
    /// Finds a `cfg`, which the twin would not follow.
    struct Conditional<'a>(Option<&'a Attribute>);
    impl<'a> Visit<'a> for Conditional<'a> {
        fn visit_attribute(&mut self, attribute: &'a Attribute) {
            self.0 = self.0.or(attribute.path().is_ident("cfg").then_some(attribute));
        }
    }
    let (signature, mut conditional) = (&function.sig, Conditional(None));
    conditional.visit_signature(signature);
    conditional.visit_block(&function.block);
    let refusals = [
        (
            signature.constness.to_token_stream(),
            "this cannot be `const`; use a `const` item for what it should compute",
        ),
        (signature.asyncness.to_token_stream(), "this cannot be `async`"),
        (signature.safety.to_token_stream(), "this cannot be `unsafe`; write OpenCL C for what the subset lacks"),
        (signature.receiver().to_token_stream(), "this cannot be a method; write a free function that takes the value"),
        (conditional.0.to_token_stream(), "`cfg` does not work in here; put it on the function, or test a constant"),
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
    let ItemFn { vis, sig: Signature { ident: name, generics, output, .. }, .. } = function.clone();
    let result = if let ReturnType::Type(_, ty) = output { ty.into_token_stream() } else { quote!(()) };
    let bounds = &generics.where_clause;

    host::rewrite(&mut function.block);
    function.block.stmts.insert(
        0,
        parse_quote! {
            #[allow(unused_imports)]
            use #root::__private::host::{self as __xpu, Elements as _, Receiver as _};
        },
    );
    if !function.attrs.iter().any(|attribute| attribute.path().is_ident("inline")) {
        function.attrs.push(parse_quote!(#[inline]));
    }
    let description = format!("Launches the kernel [`{name}()`].");
    let documentation = if is_kernel { quote!(#[doc = #description]) } else { quote!(#[doc(hidden)]) };
    Ok(quote! {
        #[allow(unused_parens, unused_braces, clippy::double_parens, clippy::borrow_deref_ref)]
        #[allow(clippy::explicit_auto_deref, clippy::too_many_arguments, clippy::match_like_matches_macro)]
        #function

        #documentation
        #[allow(non_camel_case_types, dead_code, missing_debug_implementations, missing_copy_implementations)]
        #vis enum #name {}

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
