//! Patterns: what they test, and what they bind.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::{Ident, Pat, PatIdent, RangeLimits, Result, Type, ext::IdentExt, spanned::Spanned};

use super::{
    Lowering, Variable,
    expressions::{constant, field},
    refuse,
};
use crate::vocabulary::is_capitalised;

/// The patterns within one that takes a value apart, each with the handle of its part.
fn parts<'p>(pattern: &'p Pat, whole: &TokenStream) -> Result<Option<Vec<(&'p Pat, TokenStream)>>> {
    let (elements, is_array) = match pattern {
        Pat::Struct(fields) => {
            return Ok(Some(fields.fields.iter().map(|part| (&*part.pat, field(whole, &part.member))).collect()));
        }
        Pat::Paren(inner) => return Ok(Some(vec![(&*inner.pat, whole.clone())])),
        Pat::Tuple(tuple) => (&tuple.elems, false),
        Pat::TupleStruct(tuple) => (&tuple.elems, false),
        Pat::Slice(array) => (&array.elems, true),
        _ => return Ok(None),
    };
    let mut parts = Vec::new();
    for (number, part) in elements.iter().enumerate() {
        parts.push(match part {
            Pat::Rest(_) if number + 1 == elements.len() => break,
            Pat::Rest(_) => return refuse(part, "in a kernel, `..` can only end a pattern; write `_` for each part"),
            _ if is_array => (part, quote_spanned!(part.span()=> __xpu::array(#whole).at(__xpu::constant(#number)))),
            _ => (part, field(whole, &number.into())),
        });
    }
    Ok(Some(parts))
}

fn is_constant(pattern: &PatIdent) -> bool {
    is_capitalised(&pattern.ident) && pattern.subpat.is_none()
}

impl Lowering<'_> {
    fn introduce(&mut self, name: &Ident) -> String {
        let variable = Variable { name: name.clone(), is_table: false };
        self.scopes.last_mut().into_iter().zip([variable]).for_each(|(scope, variable)| scope.variables.push(variable));
        name.unraw().to_string()
    }

    /// `let name;`
    pub(super) fn declare(&mut self, pattern: &Pat, ty: Option<&Type>) -> Result<TokenStream> {
        let Pat::Ident(PatIdent { ident: name, .. }) = pattern else {
            return refuse(pattern, "in a kernel, a `let` with no value takes one name; write one for each");
        };
        let (label, ty) = (self.introduce(name), ty.map_or(quote!(_), ToTokens::to_token_stream));
        Ok(quote_spanned!(name.span()=> let #name = __xpu::declare::<#ty>(#label);))
    }

    /// The statements that bind a pattern's names to the parts of a value that matches it.
    pub(super) fn bind(&mut self, pattern: &Pat, value: TokenStream) -> Result<TokenStream> {
        let whole = self.temporary("whole").into_token_stream();
        let rest = match pattern {
            Pat::Type(typed) => return self.coerce(value, &typed.ty).and_then(|value| self.bind(&typed.pat, value)),
            Pat::Ident(PatIdent { by_ref: Some(keyword), .. }) => {
                return refuse(keyword, "a kernel has no `ref`; put `&` before the value");
            }
            Pat::Ident(named) if is_constant(named) => TokenStream::new(),
            Pat::Ident(PatIdent { ident: name, mutability, subpat, .. }) => {
                let inner = subpat.as_ref().map(|(_, inner)| self.bind(inner, whole.clone())).transpose()?;
                let (label, method) =
                    (self.introduce(name), if mutability.is_some() { quote!(bind_mut) } else { quote!(bind) });
                quote_spanned!(name.span()=> #inner let #name = __xpu::Handle::#method(#whole, #label);)
            }
            Pat::Reference(reference) => self.bind(&reference.pat, quote!((*#whole).value()))?,
            Pat::Or(cases) => {
                let count = |lowering: &Self| lowering.scopes.last().map(|scope| scope.variables.len());
                let before = count(self);
                cases.cases.iter().try_for_each(|case| self.bind(case, whole.clone()).map(drop))?;
                if count(self) != before {
                    return refuse(cases, "in a kernel, the cases of `|` bind no names; write `name @ (a | b)`");
                }
                TokenStream::new()
            }
            Pat::Wild(_) | Pat::Lit(_) | Pat::Range(_) | Pat::Path(_) | Pat::Const(_) => TokenStream::new(),
            // Through a reference, Rust would bind references to the parts, so `result` insists on a value.
            _ => match parts(pattern, &quote_spanned!(pattern.span()=> __xpu::result(#whole)))? {
                Some(parts) => {
                    parts.into_iter().map(|(part, handle)| self.bind(part, handle)).collect::<Result<_>>()?
                }
                None => return refuse(pattern, "a kernel cannot have this kind of pattern; write it out"),
            },
        };
        Ok(quote!(let #whole = #value; #rest))
    }

    /// A handle of whether the value matches, unless it always does.
    pub(super) fn test(&mut self, pattern: &Pat, value: &TokenStream) -> Result<Option<TokenStream>> {
        let compare = |function: TokenStream, bound: TokenStream| quote_spanned!(pattern.span()=> __xpu::#function((#value).value(), #bound));
        let tests: Vec<_> = match pattern {
            Pat::Ident(named) if is_constant(named) => vec![compare(quote!(eq), constant(&named.ident))],
            Pat::Lit(_) | Pat::Path(_) | Pat::Const(_) => vec![compare(quote!(eq), constant(pattern))],
            Pat::Ident(PatIdent { subpat: Some((_, inner)), .. }) => return self.test(inner, value),
            Pat::Reference(reference) => return self.test(&reference.pat, value),
            Pat::Range(range) => {
                let below = if matches!(range.limits, RangeLimits::Closed(_)) { quote!(le) } else { quote!(lt) };
                let start = range.start.iter().map(|start| compare(quote!(ge), constant(start)));
                start.chain(range.end.iter().map(|end| compare(below.clone(), constant(end)))).collect()
            }
            Pat::Or(cases) => {
                let tests =
                    cases.cases.iter().map(|case| self.test(case, value)).collect::<Result<Option<Vec<_>>>>()?;
                return Ok(tests.into_iter().flatten().reduce(|any, test| quote!(__xpu::bitor(#any, #test))));
            }
            _ => {
                let parts = parts(pattern, value)?.into_iter().flatten();
                parts.filter_map(|(part, handle)| self.test(part, &handle).transpose()).collect::<Result<_>>()?
            }
        };
        Ok(tests.into_iter().reduce(|all, test| quote!(__xpu::bitand(#all, #test))))
    }
}
