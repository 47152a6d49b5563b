//! `op!`

use proc_macro2::{Span, TokenStream};
use quote::quote;
use syn::{Error, ExprClosure, Ident, Pat, Result, Token, Type, parse::ParseStream, parse::Parser, parse_quote};

use crate::{host, twin, vocabulary::peel_type};

pub(crate) fn expand(mut root: TokenStream, input: TokenStream) -> Result<TokenStream> {
    let parse = |input: ParseStream<'_>| {
        if input.parse::<Option<Token![crate]>>()?.is_some() {
            let (_, path, _) = (input.parse::<Token![=]>()?, input.parse::<syn::Path>()?, input.parse::<Token![,]>()?);
            root = quote!(#path);
        }
        let advice = |error: Error| Error::new(error.span(), "`op!` takes a closure, such as `|x: f32| x * 2.0`");
        let closure = input.parse::<ExprClosure>().map_err(advice)?;
        input.parse::<Option<Token![,]>>().map(|_| closure)
    };
    let closure = parse.parse2(input)?;
    let types = closure.inputs.iter().map(|input| match input {
        Pat::Type(typed) => Ok(peel_type(&typed.ty)),
        _ => Err(Error::new_spanned(input, "an operator's parameter needs its type, as in `|x: f32|`")),
    });
    let kind = match types.collect::<Result<Vec<_>>>()?[..] {
        [Type::Reference(reference)] if reference.mutability.is_some() => "in_place",
        [Type::Reference(_)] | [Type::Reference(_), _] | [_, Type::Reference(_)] => {
            return Err(Error::new_spanned(&closure.inputs, "an operator takes values: leave out the `&`"));
        }
        [_] => "unary",
        [_, _] => "binary",
        _ => return Err(Error::new_spanned(&closure.inputs, "an operator has one parameter, or two; zip makes pairs")),
    };
    let (twin, captures) = twin::lower_operator(&root, &closure)?;
    let captures = captures.iter().rev().fold(quote!(()), |rest, name| quote!((#name, #rest)));

    let ExprClosure { inputs, output, body, .. } = &closure;
    let (kind, mut body) = (Ident::new(kind, Span::call_site()), parse_quote!({ #body }));
    host::rewrite(&mut body);
    let twin::OperatorTwin { names, body: twin } = twin;
    Ok(quote! {{
        #[allow(unused_parens, unused_braces, unused_imports, unused_variables, clippy::all)]
        let operator = #root::__private::Op::#kind(
            #captures,
            |#captures, #inputs| #output {
                use #root::__private::host::{self as __xpu, Elements as _, Receiver as _};
                #body
            },
            |#captures, #(#names),*| {
                use #root::__private::twin as __xpu;
                #twin
            },
        );
        operator
    }})
}
