//! `op!`

use proc_macro2::{Span, TokenStream};
use quote::quote;
use syn::{
    BinOp, Error, Expr, ExprClosure, Ident, Pat, Result, Stmt, Token, Type, parse::ParseStream, parse::Parser,
    parse_quote, visit_mut::VisitMut,
};

use crate::{
    conditional, host,
    resolve::{Resolver, VARIABLE},
    symbolic,
    vocabulary::{peel, peel_type},
};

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
    let mut closure = parse.parse2(input)?;
    let again = |closure| quote!(let operator = #root::op!(crate = #root, #closure););
    if let Some(both) = conditional::split(&quote!(#closure), again) {
        return Ok(quote!({ #both operator }));
    }
    conditional::Strip.visit_expr_closure_mut(&mut closure);
    let typed = closure.inputs.iter().map(|input| match input {
        Pat::Type(typed) => Ok((&typed.pat, peel_type(&typed.ty))),
        _ => Err(Error::new_spanned(input, "an operator's parameter needs its type, as in `|x: f32|`")),
    });
    let (patterns, types): (Vec<_>, Vec<_>) = typed.collect::<Result<Vec<_>>>()?.into_iter().unzip();
    let (kind, pattern, ty): (_, Pat, Type) = match types[..] {
        [ty @ Type::Reference(reference)] if reference.mutability.is_some() => {
            ("in_place", (**patterns[0]).clone(), ty.clone())
        }
        _ if types.iter().any(|ty| matches!(ty, Type::Reference(_))) => {
            return Err(Error::new_spanned(&closure.inputs, "an operator takes values: leave out the `&`"));
        }
        _ => ("by_value", parse_quote!((#(#patterns,)*)), parse_quote!((#(#types,)*))),
    };
    let (mut resolver, body) = (Resolver::default(), &closure.body);
    let mut body = parse_quote!({ #body });
    resolver.captures = Some(Vec::new());
    resolver.declare(&pattern, VARIABLE);
    resolver.run(&mut body)?;
    let captures = resolver.captures.iter().flatten().rev().fold(quote!(()), |rest, name| quote!((#name, #rest)));

    let (handle, symbolic) = symbolic::lower_operator(&root, &pattern, &body, &closure.output)?;
    let (kind, host) = (Ident::new(kind, Span::call_site()), host::lower(&root, &body));
    let (result, is_sum, inlining) = (host::result_type(&closure.output), is_sum(&closure), host::inlining());
    let static_type = crate::signature::Static(Vec::new()).ty(&ty);
    Ok(quote! {{
        #[allow(unused_parens, unused_braces, unused_imports, unused_variables, unreachable_code, clippy::all)]
        #[allow(unstable_name_collisions, unused_mut, overflowing_literals)]
        let operator = #root::__private::Op::<_, _, _, #is_sum>::#kind(
            #captures,
            #inlining |#captures, #pattern: #ty| -> #root::__private::host::Outcome<#result> #host,
            |#captures, #handle: #root::__private::symbolic::Val<#static_type>| #symbolic,
        );
        operator
    }})
}

/// Whether the closure just adds its two parameters.
fn is_sum(closure: &ExprClosure) -> bool {
    fn sum(body: &Expr) -> Option<[&Ident; 2]> {
        let name = |operand| if let Expr::Path(path) = peel(operand) { path.path.get_ident() } else { None };
        match peel(body) {
            Expr::Block(block) => {
                if let [Stmt::Expr(tail, None)] = &block.block.stmts[..] {
                    sum(tail)
                } else {
                    None
                }
            }
            Expr::Binary(sum) if matches!(sum.op, BinOp::Add(_)) => Some([name(&sum.left)?, name(&sum.right)?]),
            _ => None,
        }
    }
    let parameters = closure.inputs.iter().filter_map(|input| match input {
        Pat::Type(typed) => {
            if let Pat::Ident(named) = &*typed.pat {
                Some(&named.ident)
            } else {
                None
            }
        }
        _ => None,
    });
    let parameters = Vec::from_iter(parameters);
    sum(&closure.body).is_some_and(|[a, b]| parameters == [a, b] || parameters == [b, a])
}
