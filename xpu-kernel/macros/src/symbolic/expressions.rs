//! Values, places and operators.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::{Expr, ExprBinary, ExprIndex, Lit, Member, Pat, Result, UnOp, spanned::Spanned};

use super::{Lowering, own_name, refuse, type_of};
use crate::{
    host,
    resolve::{self, TABLE, VARIABLE},
    vocabulary::{
        self, Binary, SYMBOLIC, is_plain_constant, last_name, member_name, operator_function, peel, temporary,
    },
};

pub(super) fn constant(value: &impl ToTokens) -> TokenStream {
    quote_spanned!(value.span()=> __xpu::constant(#value))
}

pub(super) fn field(base: &TokenStream, member: &Member) -> TokenStream {
    let (name, whole, span) = (member_name(member), temporary("whole", 0), member.span());
    let ty = type_of(quote_spanned!(span=> __xpu::type_at(&(*#whole.witness()).#member)));
    quote_spanned!(span=> ({ let #whole = #base; #ty.with(__xpu::field(#whole.id(), #name)) }))
}

fn is_variable(expression: &Expr) -> bool {
    resolve::is(expression, VARIABLE) || resolve::is(expression, TABLE)
}

fn is_place(expression: &Expr) -> bool {
    match peel(expression) {
        Expr::Unary(unary) => matches!(unary.op, UnOp::Deref(_)),
        other => matches!(other, Expr::Field(_) | Expr::Index(_)) || is_variable(other),
    }
}

impl Lowering<'_> {
    /// A handle of the expression's value as it is now.
    pub(super) fn value(&mut self, expression: &Expr) -> Result<TokenStream> {
        let place = self.place(expression)?;
        Ok(if is_place(expression) { quote_spanned!(expression.span()=> __xpu::read(#place)) } else { place })
    }

    pub(super) fn values<'e>(&mut self, expressions: impl IntoIterator<Item = &'e Expr>) -> Result<Vec<TokenStream>> {
        expressions.into_iter().map(|expression| self.value(expression)).collect()
    }

    /// The handle of what these patterns are matched against.
    pub(super) fn subject<'p>(
        &mut self,
        subject: &Expr,
        patterns: impl IntoIterator<Item = &'p Pat>,
    ) -> Result<TokenStream> {
        let mut bindings = patterns.into_iter().flat_map(resolve::bindings);
        if bindings.any(|named| named.by_ref.is_some() && named.mutability.is_some()) {
            self.mutable(subject)
        } else {
            self.place(subject)
        }
    }

    /// A handle of the place that the expression names, or else of its value.
    pub(super) fn place(&mut self, expression: &Expr) -> Result<TokenStream> {
        let expression = peel(expression);
        let span = expression.span();
        Ok(match expression {
            Expr::Path(path) if is_variable(expression) => own_name(&path.path.segments[0].ident).into_token_stream(),
            _ if resolve::is_closure(expression) => {
                return refuse(
                    expression,
                    "a kernel can call a closure, pass it on or name it with `let`, but not keep it in a value",
                );
            }
            Expr::Lit(literal) if !matches!(literal.lit, Lit::Int(_) | Lit::Float(_) | Lit::Bool(_) | Lit::Byte(_)) => {
                return refuse(literal, "a kernel has no text; use numbers, or a byte such as `b'a'`");
            }
            Expr::Path(path) if last_name(&path.path) == "None" => {
                self.aggregate(span, "None".into(), Vec::new(), None, |_, _| quote!(#path))?
            }
            Expr::Path(_) | Expr::Lit(_) | Expr::Const(_) => constant(expression),
            Expr::Field(access) => field(&self.place(&access.base)?, &access.member),
            Expr::Index(index) => self.index(index, "")?,
            Expr::Unary(unary) if matches!(unary.op, UnOp::Deref(_)) => {
                let reference = self.place(&unary.expr)?;
                quote_spanned!(unary.op.span()=> __xpu::dereference(#reference))
            }
            Expr::Unary(unary) if matches!(peel(&unary.expr), Expr::Lit(_)) => constant(unary),
            Expr::Unary(unary) => {
                let (function, operand) = (
                    operator_function(vocabulary::unary(&unary.op), SYMBOLIC, unary.op.span()),
                    self.value(&unary.expr)?,
                );
                quote_spanned!(unary.op.span()=> #function(#operand))
            }
            Expr::Reference(reference) if reference.mutability.is_some() => {
                self.mutable(&reference.expr).map(|place| quote_spanned!(span=> __xpu::borrow_mut(#place)))?
            }
            Expr::Reference(reference) => {
                self.place(&reference.expr).map(|place| quote_spanned!(span=> __xpu::borrow(#place)))?
            }
            Expr::Cast(cast) if is_plain_constant(&cast.expr) => constant(cast),
            Expr::Cast(cast) => {
                let (ty, operand) = (&cast.ty, self.value(&cast.expr)?);
                quote_spanned!(cast.as_token.span=> __xpu::cast::<#ty, _>(#operand))
            }
            Expr::Binary(binary) => self.binary(binary)?,
            Expr::Assign(assign) => {
                let (name, value) = (self.temporary("value"), self.value(&assign.right)?);
                let stores = self.assign(&assign.left, name.to_token_stream())?;
                quote!({ let #name = #value; #stores __xpu::unit() })
            }
            Expr::Tuple(tuple) if tuple.elems.is_empty() => quote_spanned!(span=> __xpu::unit()),
            Expr::Array(array) if array.elems.is_empty() => constant(array),
            Expr::Tuple(tuple) => self.sequence(span, "tuple", &tuple.elems, |parts| quote!((#(#parts,)*)))?,
            Expr::Array(array) => self.sequence(span, "array", &array.elems, |parts| quote!([#(#parts),*]))?,
            Expr::Repeat(repeat) => {
                let (element, len) = (self.value(&repeat.expr)?, &repeat.len);
                quote_spanned!(span=> __xpu::repeat(#element, [(); #len]))
            }
            Expr::Struct(literal) => {
                let (path, members) = (&literal.path, literal.fields.iter().map(|field| &field.member));
                let parts = literal.fields.iter().map(|field| (member_name(&field.member), &field.expr));
                self.aggregate(span, last_name(path), parts.collect(), literal.rest.as_deref(), |parts, rest| {
                    let rest = rest.iter();
                    quote!(#path { #(#members: #parts,)* #(..#rest)* })
                })?
            }
            Expr::Range(syn::ExprRange { start: Some(start), limits, end, .. }) => {
                let parts = [("start", Some(&**start)), ("end", end.as_deref())]
                    .into_iter()
                    .filter_map(|(name, part)| Some((name.into(), part?)));
                self.aggregate(span, String::new(), parts.collect(), None, |parts, _| {
                    let (start, end) = (&parts[0], parts.get(1));
                    quote!(#start #limits #end)
                })?
            }
            Expr::Call(call) => self.call(call)?,
            Expr::MethodCall(call) => {
                self.method_call(&call.receiver, &call.method, call.turbofish.as_ref(), &call.args)?
            }
            Expr::Range(_) => return refuse(expression, "give this range a start"),
            Expr::Unsafe(_) | Expr::RawAddr(_) => {
                return refuse(
                    expression,
                    "a kernel has no `unsafe` blocks or pointers; an `unsafe fn` kernel can take `&Cells<T>`",
                );
            }
            _ => self.flow(expression)?,
        })
    }

    /// The handle of a place that is written, or borrowed mutably. A temporary becomes a variable for that.
    fn mutable(&mut self, place: &Expr) -> Result<TokenStream> {
        match peel(place) {
            Expr::Field(access) => Ok(field(&self.mutable(&access.base)?, &access.member)),
            Expr::Index(index) => self.index(index, "_mut"),
            other if is_place(other) => self.place(other),
            other => self.value(other).map(|value| quote_spanned!(other.span()=> __xpu::variable(#value, ""))),
        }
    }

    /// The statements that store a value in a place, or take it apart into several.
    fn assign(&mut self, target: &Expr, value: TokenStream) -> Result<TokenStream> {
        match peel(target) {
            Expr::Infer(_) => Ok(TokenStream::new()),
            Expr::Tuple(tuple) => {
                tuple.elems.iter().enumerate().map(|(at, part)| self.assign(part, field(&value, &at.into()))).collect()
            }
            Expr::Array(array) => array
                .elems
                .iter()
                .enumerate()
                .map(|(at, part)| self.assign(part, quote!((#value).at(__xpu::constant(#at)))))
                .collect(),
            place if is_place(place) => {
                self.mutable(place).map(|place| quote_spanned!(target.span()=> __xpu::assign(#place, #value);))
            }
            other => refuse(other, "a kernel assigns only to its variables and parameters"),
        }
    }

    fn index(&mut self, index: &ExprIndex, mutability: &str) -> Result<TokenStream> {
        if !mutability.is_empty() && resolve::is(&index.expr, TABLE) {
            let advice = "this slice is only for reading. An item writes to its own `#[item] y: &mut T` or \
                `#[row] y: &mut [T]`, or to a table of `&[Atomic<T>]`";
            return refuse(peel(&index.expr).to_token_stream().into_iter().last(), advice);
        }
        let (name, arguments) = match peel(&index.index) {
            Expr::Range(range) => host::slicing(range),
            other => ("operator_index", vec![other.clone()]),
        };
        let name = format_ident!("{name}{mutability}", span = index.bracket_token.span.join());
        self.method_call(&index.expr, &name, None, &arguments)
            .map(|element| quote_spanned!(name.span()=> __xpu::dereference(#element)))
    }

    fn binary(&mut self, binary: &ExprBinary) -> Result<TokenStream> {
        let (span, function) =
            (binary.op.span(), |owner, method| operator_function((owner, method), SYMBOLIC, binary.op.span()));
        Ok(match vocabulary::binary(&binary.op) {
            Binary::Value(owner, method) => {
                let (function, operands) = (function(owner, method), self.values([&*binary.left, &*binary.right])?);
                quote_spanned!(span=> #function(#(#operands),*))
            }
            Binary::Comparison(owner, method) => {
                let (function, left, right) =
                    (function(owner, method), self.place(&binary.left)?, self.place(&binary.right)?);
                quote_spanned!(span=> #function(__xpu::borrow(#left), __xpu::borrow(#right)))
            }
            Binary::Assignment(owner, method) => {
                let (function, value) = (function(owner, method), self.temporary("value"));
                let (right, left) = (self.value(&binary.right)?, self.mutable(&binary.left)?);
                quote_spanned!(span=> { let #value = #right; #function(__xpu::borrow_mut(#left), #value) })
            }
            kind => {
                let (left, right) = (self.value(&binary.left)?, self.value(&binary.right)?);
                if matches!(kind, Binary::And) {
                    self.choose(left, right, constant(&false))
                } else {
                    self.choose(left, constant(&true), right)
                }
            }
        })
    }

    /// Evaluates the parts in order. Gives those statements, the parts' handles, and stand-ins for their values.
    fn parts<'e>(
        &mut self,
        parts: impl IntoIterator<Item = &'e Expr>,
    ) -> Result<(TokenStream, Vec<TokenStream>, Vec<TokenStream>)> {
        let values = self.values(parts)?;
        let handles = Vec::from_iter(values.iter().map(|_| self.temporary("part")));
        let [ids, ghosts] =
            [quote!(id), quote!(ghost)].map(|method| handles.iter().map(|handle| quote!(#handle.#method())).collect());
        Ok((quote!(#(let #handles = #values;)*), ids, ghosts))
    }

    /// A tuple or an array, by the runtime's function of this name. `whole` writes the same literal from stand-ins.
    fn sequence<'e>(
        &mut self,
        span: Span,
        function: &str,
        parts: impl IntoIterator<Item = &'e Expr>,
        whole: impl FnOnce(&[TokenStream]) -> TokenStream,
    ) -> Result<TokenStream> {
        let ((statements, ids, ghosts), function) = (self.parts(parts)?, syn::Ident::new(function, span));
        let whole = whole(&ghosts);
        let ty = type_of(quote_spanned!(span=> __xpu::type_of(#whole)));
        Ok(quote_spanned!(span=> { #statements #ty.with(__xpu::#function(&[#(#ids),*])) }))
    }

    /// A struct, or the variant of this name, in the same way.
    pub(super) fn aggregate(
        &mut self,
        span: Span,
        name: String,
        parts: Vec<(String, &Expr)>,
        rest: Option<&Expr>,
        whole: impl FnOnce(&[TokenStream], Option<TokenStream>) -> TokenStream,
    ) -> Result<TokenStream> {
        let (statements, mut ids, mut ghosts) = self.parts(parts.iter().map(|(_, part)| *part).chain(rest))?;
        let (rest, rest_ghost) = match rest.and_then(|_| ids.pop()) {
            Some(id) => (quote!(::core::option::Option::Some(#id)), ghosts.pop()),
            None => (quote!(::core::option::Option::None), None),
        };
        let (whole, names) = (whole(&ghosts, rest_ghost), parts.iter().map(|(name, _)| name));
        let ty = type_of(quote_spanned!(span=> __xpu::type_of(#whole)));
        Ok(quote_spanned!(span=> { #statements __xpu::aggregate(#ty, #name, &[#((#names, #ids)),*], #rest) }))
    }
}
