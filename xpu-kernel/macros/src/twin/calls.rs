//! Calls of functions, methods, macros and a group's closures.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::{
    Expr, ExprCall, ExprClosure, ExprMethodCall, ExprPath, Ident, Macro, PathArguments, Result, ReturnType,
    parse_quote_spanned, spanned::Spanned,
};

use super::{Lowering, expressions::constant, refuse};
use crate::vocabulary::{self, Assertion, Callee, Invocation, Method, peel};

impl Lowering<'_> {
    pub(super) fn call(&mut self, call: &ExprCall) -> Result<TokenStream> {
        let callee = peel(&call.func);
        let (Expr::Path(path), None) = (callee, self.variable(callee)) else {
            return refuse(callee, "a kernel calls functions only by name; write a `#[xpu::function]`");
        };
        match vocabulary::callee(path, call.args.len())? {
            Callee::Constant => Ok(constant(call)),
            // The pattern refuses a function with a capital letter, which the host form would call.
            Callee::TupleStruct => self.positional(call.span(), &call.args, |parts| {
                let whole = vocabulary::temporary("whole", 0);
                quote!(match #path(#(#parts),*) { #whole @ #path(..) => #whole })
            }),
            Callee::Number(function, _) => {
                self.values(&call.args).map(|arguments| quote_spanned!(path.span()=> #function(#(#arguments),*)))
            }
            Callee::Function if path.path.segments.len() == 1 && Some(&path.path.segments[0].ident) == self.name => {
                refuse(path, "a device has no stack, so a function cannot call itself; write a loop")
            }
            Callee::Function => self.values(&call.args).map(|arguments| self.call_twin(path, &arguments)),
        }
    }

    /// A marked function has a type of its own name. The inner import hides the outer one only if there is such a type,
    /// so an unmarked function finds `Unmarked`, whose error says what to do.
    fn call_twin(&mut self, callee: &ExprPath, arguments: &[TokenStream]) -> TokenStream {
        let (span, mut path) = (callee.span(), callee.path.clone());
        let types = path.segments.last_mut().map(|last| std::mem::replace(&mut last.arguments, PathArguments::None));
        let with_callee = |inside| quote_spanned!(span=> { use __xpu::Unmarked as __Callee; { use #path as __Callee; __Callee::#inside } });
        let guard =
            self.scopes.iter().rev().fold(with_callee(quote_spanned!(span=> MUST_NOT_RECURSE)), |inner, scope| {
                let imports = &scope.imports;
                quote!({ #(#imports)* #inner })
            });
        self.callees.push(guard);
        with_callee(quote_spanned!(span=> twin #types((#(#arguments,)*))))
    }

    pub(super) fn method_call(&mut self, call: &ExprMethodCall) -> Result<TokenStream> {
        let (method, receiver) = (vocabulary::method(call)?, self.place(&call.receiver)?);
        let (name, types, span) = (&call.method, &call.turbofish, call.method.span());
        let arguments = match method {
            Method::Number(function) => {
                let arguments = self.values(&call.args)?;
                return Ok(quote_spanned!(span=> #function((#receiver).value() #(, #arguments)*)));
            }
            Method::Handle => self.values(&call.args)?,
            Method::Group { first, closures } => {
                let mut arguments = self.values(call.args.iter().take(first))?;
                for (closure, parameters) in call.args.iter().skip(first).zip(closures) {
                    arguments.push(self.closure(peel(closure), *parameters)?);
                }
                arguments
            }
        };
        Ok(quote_spanned!(span=> (#receiver).#name #types(#(#arguments),*)))
    }

    /// A closure, or the name of a function with so many parameters.
    fn closure(&mut self, closure: &Expr, parameters: usize) -> Result<TokenStream> {
        let names: Vec<_> = (0..parameters).map(|_| self.temporary("parameter")).collect();
        let closure = match closure {
            Expr::Closure(closure) if closure.inputs.len() == parameters => closure.clone(),
            Expr::Path(path) => parse_quote_spanned!(path.span()=> |#(#names),*| #path(#(#names),*)),
            other => {
                return refuse(
                    other,
                    &format!("write a closure of {parameters} parameters here, or a function's name"),
                );
            }
        };
        let body = self.closure_body(&closure, &names)?;
        Ok(quote_spanned!(closure.span()=> |#(#names),*| #body))
    }

    /// The body of a closure whose twin has parameters of these names.
    pub(super) fn closure_body(&mut self, closure: &ExprClosure, names: &[Ident]) -> Result<TokenStream> {
        self.scoped(|lowering| {
            let inputs = closure.inputs.iter().zip(names);
            let bindings = inputs.map(|(input, name)| lowering.bind(input, name.to_token_stream()));
            let bindings = bindings.collect::<Result<Vec<_>>>()?;
            let mut body = lowering.body(|lowering| lowering.value(&closure.body))?;
            if let ReturnType::Type(_, ty) = &closure.output {
                body = lowering.coerce(body, ty)?;
            }
            Ok(quote_spanned!(closure.span()=> { #(#bindings)* __xpu::result(#body) }))
        })
    }

    pub(super) fn invocation(&mut self, call: &Macro) -> Result<TokenStream> {
        let span = call.path.span();
        match vocabulary::invocation(call)? {
            Invocation::Expression(meaning) => self.value(&meaning),
            Invocation::Assertion(Assertion { condition: Some(holds), text, .. }) => {
                let holds = self.value(&holds)?;
                Ok(quote_spanned!(span=> __xpu::check(::core::option::Option::Some(#holds), #text)))
            }
            Invocation::Assertion(Assertion { condition: None, text, .. }) => {
                Ok(quote_spanned!(span=> { __xpu::check(::core::option::Option::None, #text); __xpu::never() }))
            }
        }
    }
}
