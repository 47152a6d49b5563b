//! Calls of functions, methods and closures.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::{
    AngleBracketedGenericArguments, Expr, ExprCall, ExprClosure, ExprPath, Ident, Pat, Result, Token,
    punctuated::Punctuated, spanned::Spanned, visit_mut::VisitMut,
};

use super::{Lowering, expressions::constant, own_name, patterns, refuse, type_of};
use crate::{
    messages,
    resolve::{self, CLOSURE, FUNCTION, MOVES},
    vocabulary::{self, Callee, FINDER, NUMBER_FINDER, SYMBOLIC, last_name, peel, suffixed},
};

impl Lowering<'_> {
    /// A handle, or a closure on handles.
    pub(super) fn argument(&mut self, argument: &Expr) -> Result<TokenStream> {
        match peel(argument) {
            Expr::Reference(reference) if resolve::is_closure(argument) => self.argument(&reference.expr),
            Expr::Closure(closure) => self.closure(closure),
            Expr::Path(path) if resolve::is(argument, CLOSURE) => Ok(path.path.to_token_stream()),
            Expr::Path(path) if resolve::is(argument, FUNCTION) => {
                self.function(path, 1, quote!())?.map_or_else(|| refuse(path, "write a closure here"), Ok)
            }
            Expr::Verbatim(tokens) => Ok(tokens.clone()),
            other => self.value(other),
        }
    }

    fn arguments<'e>(&mut self, arguments: impl IntoIterator<Item = &'e Expr>) -> Result<Vec<TokenStream>> {
        arguments.into_iter().map(|argument| self.argument(argument)).collect()
    }

    /// The symbolic form of a function, if it has one.
    fn function(&mut self, path: &ExprPath, arguments: usize, call: TokenStream) -> Result<Option<TokenStream>> {
        let mut path = path.clone();
        self.lifetimes.visit_expr_path_mut(&mut path);
        Ok(match vocabulary::callee(self.root, &path, arguments)? {
            Callee::Function(path) if path.get_ident().is_some_and(|name| Some(name) == self.name) => {
                return refuse(path, "a device has no stack, so a function cannot call itself; write a loop");
            }
            Callee::Function(path) => {
                let mut bare = path.clone();
                bare.segments.last_mut().into_iter().for_each(|last| last.arguments = syn::PathArguments::None);
                let guard = vocabulary::function_form(bare, "MUST_NOT_RECURSE", 0, quote!());
                self.callees
                    .push(self.imports.iter().rev().fold(guard, |inner, imports| quote!({ #(#imports)* #inner })));
                Some(vocabulary::function_form(path, "symbolic", arguments, call))
            }
            Callee::Associated(path) => {
                // With the runtime's own conversions in scope, one from another trait makes the user's path ambiguous.
                let converts =
                    path.path.segments.last().filter(|last| vocabulary::is_in("from_f32 from_f64", &last.ident));
                let traits = converts.and_then(|last| vocabulary::number_traits(self.root, &last.ident));
                let form = vocabulary::associated_form(self.root, path.clone(), SYMBOLIC);
                Some(
                    traits.map_or(
                        form.clone(),
                        |traits| quote!(({ { use #traits::xpu_probe::*; let _ = #path; } #form })),
                    ),
                )
            }
            Callee::From(owner) => {
                Some(quote_spanned!(path.span()=> <#owner as __xpu::ops::From<_>>::operator_from_symbolic))
            }
            Callee::Constant | Callee::Constructor => None,
        })
    }

    pub(super) fn call(&mut self, call: &ExprCall) -> Result<TokenStream> {
        let span = call.func.span();
        let is_constructor =
            matches!(peel(&call.func), Expr::Path(path) if last_name(&path.path).starts_with(char::is_uppercase));
        let arguments = self.arguments(call.args.iter().filter(|_| !is_constructor))?;
        let [inside, after] = vocabulary::inside_or_after(call, quote_spanned!(span=> (#(#arguments),*)));
        let function = match peel(&call.func) {
            closure if resolve::is_closure(closure) => self.argument(closure).map(|closure| quote!((#closure)))?,
            Expr::Path(path) if path.path.is_ident(messages::FAIL) => quote_spanned!(span=> __xpu::fail_with),
            Expr::Path(path) if path.path.is_ident(messages::PRINT) => quote_spanned!(span=> __xpu::print),
            Expr::Path(path) if path.attrs.is_empty() => match self.function(path, call.args.len(), inside)? {
                Some(function) => function,
                None if !is_constructor => return Ok(constant(call)),
                // The pattern refuses a function with a capital letter, which the host form would call.
                None => {
                    let (parts, whole) = (
                        call.args.iter().enumerate().map(|(at, part)| (at.to_string(), part)),
                        self.temporary("whole"),
                    );
                    return self.aggregate(span, last_name(&path.path), parts.collect(), None, |parts, _| {
                        quote!(match #path(#(#parts),*) { #whole @ #path(..) => #whole, _ => __xpu::diverge() })
                    });
                }
            },
            other => {
                return refuse(other, "a kernel can call a function, or a closure that a `let` or a parameter names");
            }
        };
        Ok(quote_spanned!(span=> #function #after))
    }

    /// Calls the symbolic form of the method that rustc would call.
    pub(super) fn method_call<'e>(
        &mut self,
        receiver: &Expr,
        name: &Ident,
        types: Option<&AngleBracketedGenericArguments>,
        arguments: impl IntoIterator<Item = &'e Expr>,
    ) -> Result<TokenStream> {
        let (place, span, own) = (self.place(receiver)?, name.span(), self.temporary("receiver"));
        let text = |argument: &Expr| name == "expect" && matches!(peel(argument), Expr::Lit(_));
        let lower =
            |argument| if text(argument) { Ok(quote!(__xpu::text(#argument))) } else { self.argument(argument) };
        let arguments = arguments.into_iter().map(lower).collect::<Result<Vec<_>>>()?;
        let (subject, root) = (quote_spanned!(span=> (*#own.witness())), self.root);
        let (mut found, probe) = if vocabulary::is_number_method(name, arguments.len()) {
            self.numbers.extend((!self.numbers.contains(name)).then(|| name.clone()));
            let (finder, traits) = (suffixed(name, NUMBER_FINDER), vocabulary::number_traits(root, name));
            (quote_spanned!(span=> #subject.xpu_value().#finder()), Some(quote!(#traits::xpu_probe)))
        } else {
            let (finder, is_length) =
                (suffixed(name, FINDER), arguments.is_empty() && vocabulary::is_in("len is_empty", name));
            (quote_spanned!(span=> #subject.#finder()), is_length.then(|| quote!(#root::__private::length_probe)))
        };
        // A method that kernels only lend a type must not stand in for one that an unmarked trait gives it.
        if let Some(probe) = probe {
            let anything = arguments.iter().map(|_| quote!(__xpu::anything()));
            // A reference has these itself, from `Ord`, but a kernel calls those of its number.
            let value = vocabulary::is_in("min max clamp", name).then(|| quote_spanned!(span=> .xpu_value()));
            found =
                quote_spanned!(span=> __xpu::agree(#found, { use #probe::*; #subject #value.#name(#(#anything),*) }));
        }
        let (found, mut types) = (type_of(quote_spanned!(span=> __xpu::type_of(#found))), types.cloned());
        types.iter_mut().for_each(|types| self.lifetimes.visit_angle_bracketed_generic_arguments_mut(types));
        Ok(quote_spanned!(span=> ({ let #own = #place; __xpu::receive(#own, #found) }).#name #types(#(#arguments),*)))
    }

    fn closure(&mut self, closure: &ExprClosure) -> Result<TokenStream> {
        let (mut parameters, mut bindings) = (Vec::new(), Vec::new());
        for input in &closure.inputs {
            let (pattern, ty) = if let Pat::Type(typed) = input {
                (&*typed.pat, self.lifetimes.ty(&typed.ty).into_token_stream())
            } else {
                (input, quote!(_))
            };
            let name = self.temporary("parameter");
            parameters.push(quote!(#name: __xpu::Val<#ty>));
            bindings.push(self.bind(pattern, quote!(#name), None)?);
        }
        let body =
            self.body(&closure.output, super::flow::diverges(&closure.body), |lowering| lowering.value(&closure.body))?;
        let lowered = quote_spanned!(closure.span()=> move |#(#parameters),*| { #(#bindings)* #body });
        let Some(moves) = closure.attrs.iter().find(|attribute| attribute.path().is_ident(MOVES)) else {
            return Ok(lowered);
        };
        let names = moves.parse_args_with(|input: syn::parse::ParseStream<'_>| {
            Punctuated::<Ident, Token![,]>::parse_terminated_with(input, <Ident as syn::ext::IdentExt>::parse_any)
        })?;
        let copies = names.iter().map(own_name).map(|name| patterns::variable(&name, true, quote!(#name)));
        Ok(quote!({ #(#copies)* #lowered }))
    }
}
