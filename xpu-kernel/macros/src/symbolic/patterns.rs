//! Patterns. The recorder matches a description of one, and rustc gives its variables their types from the pattern itself.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::{Expr, Ident, Lit, Pat, PatIdent, RangeLimits, Result, Type, ext::IdentExt, spanned::Spanned};

use super::{Lowering, expressions::constant, refuse, type_of};
use crate::{
    resolve,
    vocabulary::{is_camel_case, last_name, member_name, peel},
};

/// `let name = value;`
pub(super) fn variable(name: &Ident, is_mutable: bool, value: TokenStream) -> TokenStream {
    let (label, function) =
        (name.unraw().to_string().replace("__xpu_", ""), if is_mutable { quote!(variable) } else { quote!(bind) });
    quote_spanned!(name.span()=> let #name = __xpu::#function(#value, #label);)
}

fn optional(value: Option<TokenStream>) -> TokenStream {
    value.map_or(quote!(::core::option::Option::None), |value| quote!(::core::option::Option::Some(#value)))
}

fn literal(value: &Expr) -> TokenStream {
    let number = if let Expr::Unary(negated) = peel(value) { peel(&negated.expr) } else { peel(value) };
    match number {
        Expr::Lit(syn::ExprLit { lit: Lit::Float(_), .. }) => {
            quote!(__xpu::Literal::Float((#value) as ::core::primitive::f32, (#value) as ::core::primitive::f64))
        }
        Expr::Lit(_) => quote!(__xpu::Literal::Integer((#value) as ::core::primitive::i128)),
        _ => {
            let handle = constant(value);
            quote!(__xpu::Literal::Constant(#handle.id()))
        }
    }
}

/// The patterns before a `..`, the one that has it, and those after.
fn around_rest<'p>(patterns: impl IntoIterator<Item = &'p Pat>) -> (Vec<&'p Pat>, Option<&'p Pat>, Vec<&'p Pat>) {
    let is_rest = |pattern: &&Pat| match pattern {
        Pat::Ident(PatIdent { subpat: Some((_, inner)), .. }) => matches!(**inner, Pat::Rest(_)),
        other => matches!(other, Pat::Rest(_)),
    };
    let mut first = Vec::from_iter(patterns);
    let mut last = first.split_off(first.iter().position(is_rest).unwrap_or(first.len())).into_iter();
    (first, last.next(), last.collect())
}

/// The runtime's `Pattern`. Each variable has its position among `names`.
fn describe(pattern: &Pat, names: &[PatIdent]) -> Result<TokenStream> {
    let list = |patterns: Vec<&Pat>| {
        patterns
            .into_iter()
            .map(|pattern| describe(pattern, names))
            .collect::<Result<Vec<_>>>()
            .map(|all| quote!(&[#(#all),*]))
    };
    let positional = |name: String, patterns| {
        let (first, _, last) = around_rest(patterns);
        let (first, last) = (list(first)?, list(last)?);
        Result::Ok(quote!(Positional(#name, #first, #last)))
    };
    let equal = |value: Expr| {
        let value = literal(&value);
        quote!(Equal(#value))
    };
    let variant = |name: String| quote!(Named(#name, &[]));
    let described = match pattern {
        Pat::Wild(_) | Pat::Rest(_) => quote!(Any),
        Pat::Paren(inner) => return describe(&inner.pat, names),
        Pat::Ident(named) => match names.iter().position(|known| known.ident == named.ident) {
            Some(number) => {
                let mode = if named.by_ref.is_some() {
                    quote!(Reference)
                } else if named.mutability.is_some() {
                    quote!(Value)
                } else {
                    quote!(Default)
                };
                let inner = named
                    .subpat
                    .as_ref()
                    .map_or(Ok(quote!(__xpu::Pattern::Any)), |(_, inner)| describe(inner, names))?;
                quote!(Bind(#number, __xpu::Mode::#mode, &#inner))
            }
            None if named.ident == "None" => variant("None".to_owned()),
            None => equal(Expr::Verbatim(named.ident.to_token_stream())),
        },
        Pat::Path(path) if path.path.segments.last().is_some_and(|last| is_camel_case(&last.ident)) => {
            variant(last_name(&path.path))
        }
        Pat::Path(path) => equal(Expr::Path(path.clone())),
        Pat::Const(block) => equal(Expr::Const(block.clone())),
        Pat::Lit(text) if matches!(text.lit, Lit::Str(_) | Lit::Char(_) | Lit::ByteStr(_)) => {
            return refuse(text, "a kernel has no text; use numbers, or a byte such as `b'a'`");
        }
        Pat::Lit(number) => equal(Expr::Lit(number.clone())),
        Pat::Range(range) => {
            let [start, end] = [&range.start, &range.end].map(|bound| optional(bound.as_deref().map(literal)));
            let is_inclusive = matches!(range.limits, RangeLimits::Closed(_));
            quote!(Range(#start, #end, #is_inclusive))
        }
        Pat::Reference(reference) => describe(&reference.pat, names).map(|inner| quote!(Reference(&#inner)))?,
        Pat::Or(cases) => list(cases.cases.iter().collect()).map(|cases| quote!(Either(#cases)))?,
        Pat::Tuple(tuple) => positional(String::new(), &tuple.elems)?,
        Pat::TupleStruct(tuple) => positional(last_name(&tuple.path), &tuple.elems)?,
        Pat::Struct(whole) => {
            let (name, members) = (last_name(&whole.path), whole.fields.iter().map(|field| member_name(&field.member)));
            let fields = whole.fields.iter().map(|field| describe(&field.pat, names)).collect::<Result<Vec<_>>>()?;
            quote!(Named(#name, &[#((#members, #fields)),*]))
        }
        Pat::Slice(elements) => {
            let (first, between, last) = around_rest(&elements.elems);
            let between =
                optional(between.map(|between| describe(between, names)).transpose()?.map(|between| quote!(&#between)));
            let (first, last) = (list(first)?, list(last)?);
            quote!(Elements(#first, #between, #last))
        }
        _ => return refuse(pattern, "a kernel cannot have this kind of pattern; write it out"),
    };
    Ok(quote!(__xpu::Pattern::#described))
}

impl Lowering<'_> {
    /// `let name;`
    pub(super) fn declare(&mut self, pattern: &Pat, ty: Option<&Type>) -> Result<TokenStream> {
        let Pat::Ident(PatIdent { ident: name, .. }) = pattern else {
            return refuse(pattern, "in a kernel, a `let` with no value takes one name; write one for each");
        };
        let (label, ty) =
            (name.unraw().to_string(), ty.map_or(quote!(_), |ty| self.lifetimes.ty(ty).into_token_stream()));
        Ok(quote_spanned!(name.span()=> let #name = __xpu::declare::<#ty>(#label);))
    }

    /// The statements that bind a pattern's names to the parts of a place or a value. If it may not match, `otherwise` is
    /// the block that is then left.
    pub(super) fn bind(
        &mut self,
        pattern: &Pat,
        subject: TokenStream,
        otherwise: Option<&Ident>,
    ) -> Result<TokenStream> {
        let names = resolve::bindings(pattern);
        match pattern {
            Pat::Type(typed) => {
                let subject = self.coerce(subject, &typed.ty);
                return self.bind(&typed.pat, subject, otherwise);
            }
            Pat::Wild(_) => return Ok(quote!(let _ = #subject;)),
            Pat::Ident(named @ PatIdent { by_ref: None, subpat: None, .. }) if !names.is_empty() => {
                return Ok(variable(&named.ident, named.mutability.is_some(), subject));
            }
            _ => {}
        }
        let (whole, span, described) = (self.temporary("whole"), pattern.span(), describe(pattern, &names)?);
        let (idents, otherwise) =
            (Vec::from_iter(names.iter().map(|named| &named.ident)), optional(otherwise.map(|label| quote!(#label))));
        let types = type_of(quote_spanned! {span=>
            match *#whole.witness() { #pattern => __xpu::type_of((#(#idents,)*)), _ => __xpu::diverge() }
        });
        let (ids, typed) = (Vec::from_iter(names.iter().map(|_| self.temporary("bound"))), self.temporary("types"));
        let variables = names.iter().zip(&ids).enumerate().map(|(number, (named, id))| {
            let number = syn::Index::from(number);
            let ty = type_of(quote!(__xpu::type_of(#typed.ghost().#number)));
            variable(&named.ident, named.mutability.is_some() && named.by_ref.is_none(), quote!(#ty.with(#id)))
        });
        Ok(quote_spanned! {span=>
            let #whole = #subject;
            let #typed = #types;
            let [#(#ids),*] = __xpu::destructure(#whole.id(), &#described, #otherwise);
            #(#variables)*
        })
    }
}
