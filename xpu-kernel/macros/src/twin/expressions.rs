//! Values, places and operators.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::{BinOp, Expr, ExprBinary, ExprIndex, Lit, Member, RangeLimits, Result, UnOp, spanned::Spanned};

use super::{Lowering, refuse};
use crate::vocabulary::{self, is_capitalised, is_plain_constant, member_name, peel, runtime};

pub(super) fn constant(value: &impl ToTokens) -> TokenStream {
    quote_spanned!(value.span()=> __xpu::constant(#value))
}

pub(super) fn field(base: &TokenStream, member: &Member) -> TokenStream {
    let (name, whole) = (member_name(member), vocabulary::temporary("whole", 0));
    quote_spanned!(member.span()=> (#base).field(#name, |#whole| &#whole.#member))
}

fn is_place(expression: &Expr) -> bool {
    match peel(expression) {
        Expr::Unary(unary) => matches!(unary.op, UnOp::Deref(_)),
        other => matches!(other, Expr::Path(_) | Expr::Field(_) | Expr::Index(_)),
    }
}

impl Lowering<'_> {
    /// A handle of the expression's value as it is now.
    pub(super) fn value(&mut self, expression: &Expr) -> Result<TokenStream> {
        let place = self.place(expression)?;
        Ok(if is_place(expression) { quote_spanned!(expression.span()=> __xpu::Handle::read(#place)) } else { place })
    }

    pub(super) fn values<'e>(&mut self, expressions: impl IntoIterator<Item = &'e Expr>) -> Result<Vec<TokenStream>> {
        expressions.into_iter().map(|expression| self.value(expression)).collect()
    }

    /// A handle of the place that the expression names, or else of its value.
    pub(super) fn place(&mut self, expression: &Expr) -> Result<TokenStream> {
        let expression = peel(expression);
        let span = expression.span();
        Ok(match expression {
            Expr::Path(path) if self.variable(expression).is_some() => path.to_token_stream(),
            Expr::Path(path)
                if self.name.is_none() && path.path.get_ident().is_some_and(|name| !is_capitalised(name)) =>
            {
                let name = &path.path.segments[0].ident;
                if name == "self" {
                    return refuse(name, "an operator cannot capture `self`; copy the field to a variable first");
                }
                self.captures.extend((!self.captures.contains(name)).then(|| name.clone()));
                name.to_token_stream()
            }
            Expr::Lit(literal) if !matches!(literal.lit, Lit::Int(_) | Lit::Float(_) | Lit::Bool(_) | Lit::Byte(_)) => {
                return refuse(literal, "a kernel has no text; use numbers, or a byte such as `b'a'`");
            }
            Expr::Path(_) | Expr::Lit(_) | Expr::Const(_) => constant(expression),
            Expr::Field(access) => field(&self.place(&access.base)?, &access.member),
            Expr::Index(index) => self.index(index)?,
            Expr::Unary(unary) if matches!(unary.op, UnOp::Deref(_)) => {
                let reference = self.place(&unary.expr)?;
                quote_spanned!(span=> (*(#reference)))
            }
            Expr::Unary(unary) if matches!(unary.op, UnOp::Neg(_)) && is_plain_constant(expression) => constant(unary),
            Expr::Unary(unary) => {
                let function =
                    runtime(if matches!(unary.op, UnOp::Neg(_)) { "negate" } else { "not" }, unary.op.span());
                let operand = self.value(&unary.expr)?;
                quote_spanned!(unary.op.span()=> #function(#operand))
            }
            Expr::Reference(reference) => {
                let mut place = self.place(&reference.expr)?;
                if reference.mutability.is_some() && !self.is_in_variable(&reference.expr)? {
                    place = quote_spanned!(span=> __xpu::Handle::bind_mut(#place, ""));
                }
                quote_spanned!(span=> __xpu::Handle::borrow(#place))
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
            Expr::Tuple(tuple) => self.positional(span, &tuple.elems, |parts| quote!((#(#parts,)*)))?,
            Expr::Array(array) => self.positional(span, &array.elems, |parts| quote!([#(#parts),*]))?,
            Expr::Repeat(repeat) => {
                let (element, len) = (self.value(&repeat.expr)?, &repeat.len);
                quote_spanned!(span=> __xpu::repeat(__xpu::result(#element), [(); #len]))
            }
            Expr::Struct(literal) => {
                let (path, members) = (&literal.path, literal.fields.iter().map(|field| &field.member));
                let parts = literal.fields.iter().map(|field| (member_name(&field.member), &field.expr));
                self.aggregate(span, parts.collect(), literal.rest.as_deref(), |parts, rest| {
                    let rest = rest.iter();
                    quote!(#path { #(#members: #parts,)* #(..#rest)* })
                })?
            }
            Expr::Call(call) => self.call(call)?,
            Expr::MethodCall(call) => self.method_call(call)?,
            Expr::Macro(call) => self.invocation(&call.mac)?,
            Expr::Closure(_) => {
                return refuse(
                    expression,
                    "a kernel has closures only as a group's arguments; write a `#[xpu::function]`",
                );
            }
            Expr::Range(_) => return refuse(expression, "a kernel has ranges only in `for`, and in `[...]`"),
            Expr::Let(_) => return refuse(expression, "a kernel has no `if let` or `while let`; write a `match`"),
            Expr::Try(_) => return refuse(expression, "a kernel has no `?`; to report a failure, write an `assert!`"),
            Expr::Unsafe(_) | Expr::RawAddr(_) => {
                return refuse(expression, "a kernel has no `unsafe` or pointers; write OpenCL C for what needs them");
            }
            _ => self.flow(expression)?,
        })
    }

    /// Whether a place that is written lies in a variable or a parameter, and not in a temporary.
    fn is_in_variable(&self, place: &Expr) -> Result<bool> {
        match peel(place) {
            Expr::Field(field) => self.is_in_variable(&field.base),
            Expr::Index(index) => self.is_in_variable(&index.expr),
            Expr::Unary(unary) if matches!(unary.op, UnOp::Deref(_)) => self.is_in_variable(&unary.expr).map(|_| true),
            root if self.variable(root).is_some_and(|variable| variable.is_table) => refuse(
                root,
                "this slice is only for reading. An item writes to its own `#[item] y: &mut T` or \
                 `#[row] y: &mut [T]`, or to a table of `&[Atomic<T>]`",
            ),
            root => Ok(self.variable(root).is_some() || matches!(root, Expr::Reference(_))),
        }
    }

    fn written(&mut self, place: &Expr) -> Result<TokenStream> {
        let is_variable = self.variable(peel(place)).is_some();
        match is_variable || self.is_in_variable(place)? {
            true => self.place(place),
            false => refuse(place, "a kernel assigns only to its variables and parameters"),
        }
    }

    /// The statements that store a value in a place, or take it apart into several.
    fn assign(&mut self, target: &Expr, value: TokenStream) -> Result<TokenStream> {
        match peel(target) {
            Expr::Infer(_) => Ok(TokenStream::new()),
            Expr::Tuple(tuple) => {
                let parts = tuple.elems.iter().enumerate();
                parts.map(|(number, part)| self.assign(part, field(&value, &number.into()))).collect()
            }
            Expr::Array(array) => {
                let parts = array.elems.iter().enumerate();
                parts.map(|(number, part)| self.assign(part, quote!((#value).at(__xpu::constant(#number))))).collect()
            }
            place => self.written(place).map(|place| quote_spanned!(target.span()=> __xpu::assign(#place, #value);)),
        }
    }

    fn index(&mut self, index: &ExprIndex) -> Result<TokenStream> {
        let (span, base) = (index.bracket_token.span.join(), self.place(&index.expr)?);
        let Expr::Range(range) = peel(&index.index) else {
            return self.value(&index.index).map(|at| quote_spanned!(span=> (#base).at(#at)));
        };
        let start = range.start.as_ref().map_or(Ok(quote!(__xpu::constant(0))), |start| self.value(start))?;
        let end = range.end.as_ref().map(|end| self.value(end)).transpose()?;
        let end = end.map_or(quote!(::core::option::Option::None), |end| quote!(::core::option::Option::Some(#end)));
        let inclusive = matches!(range.limits, RangeLimits::Closed(_));
        Ok(quote_spanned!(span=> (#base).range(#start, #end, #inclusive)))
    }

    fn binary(&mut self, binary: &ExprBinary) -> Result<TokenStream> {
        let (span, right) = (binary.op.span(), self.value(&binary.right)?);
        let Some((name, assigns)) = vocabulary::arithmetic(&binary.op).or(vocabulary::logic(&binary.op)) else {
            let left = self.value(&binary.left)?;
            return Ok(match binary.op {
                BinOp::And(_) => self.choose(left, right, constant(&false)),
                _ => self.choose(left, constant(&true), right),
            });
        };
        let function = runtime(name, span);
        if !assigns {
            return self.value(&binary.left).map(|left| quote_spanned!(span=> #function(#left, #right)));
        }
        let (left, value, place) = (self.written(&binary.left)?, self.temporary("value"), self.temporary("place"));
        Ok(quote_spanned! {span=> {
            let #value = #right;
            let #place = #left;
            __xpu::assign(#place, #function(#place.value(), #value))
        }})
    }

    pub(super) fn positional<'e>(
        &mut self,
        span: Span,
        parts: impl IntoIterator<Item = &'e Expr>,
        whole: impl FnOnce(&[TokenStream]) -> TokenStream,
    ) -> Result<TokenStream> {
        let parts = parts.into_iter().enumerate().map(|(number, part)| (number.to_string(), part));
        self.aggregate(span, parts.collect(), None, |parts, _| whole(parts))
    }

    /// `whole` writes the same literal from stand-ins for the parts, so that rustc gives it its type.
    fn aggregate(
        &mut self,
        span: Span,
        parts: Vec<(String, &Expr)>,
        rest: Option<&Expr>,
        whole: impl FnOnce(&[TokenStream], Option<TokenStream>) -> TokenStream,
    ) -> Result<TokenStream> {
        let values = self.values(parts.iter().map(|(_, part)| *part).chain(rest))?;
        let handles: Vec<_> = values.iter().map(|_| self.temporary("part")).collect();
        let mut witnesses: Vec<_> = handles.iter().map(|handle| quote!(#handle.witness())).collect();
        let (rest, rest_witness) = match rest.and(handles.last()) {
            Some(handle) => (quote!(::core::option::Option::Some(#handle.id())), witnesses.pop()),
            None => (quote!(::core::option::Option::None), None),
        };
        let whole = whole(&witnesses, rest_witness);
        let named = parts.iter().zip(&handles).map(|((name, _), handle)| quote!((#name, #handle.id())));
        Ok(quote_spanned! {span=> {
            #(let #handles = __xpu::result(#values);)*
            __xpu::aggregate(&[#(#named),*], #rest, || #whole)
        }})
    }
}
