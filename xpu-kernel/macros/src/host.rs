//! The host form: the user's body, with whatever could overflow or panic replaced by the runtime's functions. It
//! returns a fault to its caller.
//!
//! The twin is made first, and reports what lies outside the subset. So this pass leaves alone what it does not know.

use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::{
    Block, Expr, ExprCall, ExprClosure, ExprIndex, ExprMacro, ExprMethodCall, Ident, Macro, PathArguments, RangeLimits,
    ReturnType, Stmt, UnOp, parse_quote_spanned,
    spanned::Spanned,
    visit_mut::{self, VisitMut},
};

use crate::vocabulary::{self, Assertion, Callee, Invocation, Method, is_plain_constant, peel, runtime, temporary};

/// The block of a function or closure that gives an `Outcome`.
pub(crate) fn lower(root: &TokenStream, body: &Block) -> TokenStream {
    let mut body = body.clone();
    Host.visit_block_mut(&mut body);
    quote!({
        #[allow(unused_imports)]
        use #root::__private::host::{self as __xpu, Elements as _, Lanes as _, Receiver as _, names::Sequence as _};
        __xpu::Outcome::Ok(#body)
    })
}

pub(crate) fn result_type(output: &ReturnType) -> TokenStream {
    if let ReturnType::Type(_, ty) = output { ty.to_token_stream() } else { quote!(_) }
}

/// Code that never runs, and compiles only if the method `name` of `receiver` is not the user's own. See the runtime's
/// `names`. Without a `self`, the receiver only gives the type.
fn check_name(name: &Ident, receiver: TokenStream, has_self: bool, arguments: &[Ident]) -> Option<TokenStream> {
    let (class, ignored) =
        (vocabulary::providers(name)?, arguments.iter().map(|_| quote!(_: impl ::core::marker::Sized)));
    let (own, subject) = (has_self.then(|| quote!(&mut self,)), temporary("subject", 0));
    let arguments = quote!(#(__xpu::names::like(&#arguments)),*);
    let call = if has_self {
        quote!(__xpu::names::like(&#subject).#name(#arguments))
    } else {
        quote!(<#receiver>::#name(#arguments))
    };
    let value = if has_self { receiver } else { quote!(__xpu::names::any::<#receiver>()) };
    let check = quote_spanned!(name.span()=> __xpu::names::is_built_in::<__xpu::names::#class, _, _>(&#subject, #call));
    Some(quote! {
        #[allow(clippy::all, clippy::pedantic, unused)]
        if false {
            trait __Fallback {
                fn #name(#own #(#ignored),*) -> __xpu::names::Fallback { __xpu::names::Fallback }
            }
            impl<T: __xpu::names::Subject> __Fallback for T {}
            let #subject = #value;
            #check;
        }
    })
}

struct Host;

impl Host {
    fn value(&mut self, expression: &Expr) -> Expr {
        let mut rewritten = peel(expression).clone();
        self.visit_expr_mut(&mut rewritten);
        rewritten
    }

    /// Rewrites a place that is written, or borrowed mutably.
    fn mutable(&mut self, place: &mut Expr) {
        match place {
            Expr::Index(index) => *place = Expr::Verbatim(self.index(index, true)),
            Expr::Field(field) => self.mutable(&mut field.base),
            Expr::Paren(inner) => self.mutable(&mut inner.expr),
            Expr::Group(inner) => self.mutable(&mut inner.expr),
            Expr::Tuple(tuple) => tuple.elems.iter_mut().for_each(|part| self.mutable(part)),
            Expr::Array(array) => array.elems.iter_mut().for_each(|part| self.mutable(part)),
            other => self.visit_expr_mut(other),
        }
    }

    fn index(&mut self, index: &mut ExprIndex, is_mutable: bool) -> TokenStream {
        let (span, base) = (index.bracket_token.span.join(), &mut *index.expr);
        if is_mutable {
            self.mutable(base);
        } else {
            self.visit_expr_mut(base);
        }
        let method = |name: &str| Ident::new(&format!("xpu_{name}{}", if is_mutable { "_mut" } else { "" }), span);
        let Expr::Range(range) = peel(&index.index) else {
            let (method, at) = (method("at"), self.value(&index.index));
            return quote_spanned!(span=> (*(#base).#method(#at)?));
        };
        let start = range.start.as_ref().map(|start| self.value(start)).map_or(quote!(0), |start| quote!(#start));
        let end = range.end.as_ref().map(|end| self.value(end));
        let end = end.map_or(quote!(::core::option::Option::None), |end| quote!(::core::option::Option::Some(#end)));
        let (method, inclusive) = (method("range"), matches!(range.limits, RangeLimits::Closed(_)));
        quote_spanned!(span=> (*(#base).#method(#start, #end, #inclusive)?))
    }

    /// Calls the runtime's function for a method of numbers. The first operand is `self`, unless there is an `owner`.
    fn number(
        &mut self,
        name: &Ident,
        function: TokenStream,
        operands: Vec<TokenStream>,
        owner: Option<TokenStream>,
    ) -> TokenStream {
        let names: Vec<_> = (0..operands.len()).map(|number| temporary("operand", number)).collect();
        let check = match (owner, &names[..]) {
            (Some(owner), arguments) => check_name(name, owner, false, arguments),
            (None, [receiver, arguments @ ..]) => check_name(name, receiver.to_token_stream(), true, arguments),
            (None, []) => None,
        };
        let (result, question) = (temporary("result", 0), vocabulary::question_mark(&name.to_string()));
        let call = quote_spanned!(name.span()=> #function(#(#names),*) #question);
        quote!((match (#(#operands,)*) { (#(#names,)*) => { let #result = #call; #check #result } }))
    }

    fn method_call(&mut self, call: &mut ExprMethodCall) -> Option<TokenStream> {
        let (method, name, types) = (vocabulary::method(call).ok()?, &call.method, &call.turbofish);
        let (receiver, span) = (self.value(&call.receiver), name.span());
        let mut arguments = Vec::new();
        for (number, argument) in call.args.iter().enumerate() {
            arguments.push(match method {
                Method::Group { first, closures } if number >= first => {
                    self.closure(argument, closures[number - first])
                }
                _ => self.value(argument).into_token_stream(),
            });
        }
        Some(match method {
            Method::Number(function) => {
                arguments.insert(0, quote_spanned!(span=> (#receiver).xpu_value()));
                self.number(name, function, arguments, None)
            }
            Method::Handle if name == "len" || name == "is_empty" => {
                let sequence = temporary("sequence", 0);
                let check = check_name(name, quote_spanned!(span=> #sequence.xpu_receiver()), true, &[]);
                quote!((match &(#receiver) { #sequence => { #check #sequence.#name() } }))
            }
            Method::Handle if name != "add" => quote_spanned!(span=> (#receiver).#name #types(#(#arguments),*)),
            Method::Handle | Method::Group { .. } => {
                let name = format_ident!("xpu_{name}", span = span);
                quote_spanned!(span=> (#receiver).#name #types(#(#arguments),*)?)
            }
        })
    }

    /// A closure, or the name of a function with so many parameters.
    fn closure(&mut self, closure: &Expr, parameters: usize) -> TokenStream {
        let names: Vec<_> = (0..parameters).map(|number| temporary("parameter", number)).collect();
        let ExprClosure { capture, inputs, output, body, .. } = match peel(closure) {
            Expr::Closure(closure) => closure.clone(),
            path => parse_quote_spanned!(path.span()=> |#(#names),*| #path(#(#names),*)),
        };
        let (result, body) = (result_type(&output), self.value(&body));
        quote!(#capture |#inputs| -> __xpu::Outcome<#result> { __xpu::Outcome::Ok(#body) })
    }

    fn call(&mut self, call: &ExprCall) -> Option<TokenStream> {
        let Expr::Path(callee) = peel(&call.func) else { return None };
        let (kind, span) = (vocabulary::callee(callee, call.args.len()).ok()?, callee.span());
        let arguments: Vec<_> = call.args.iter().map(|argument| self.value(argument).into_token_stream()).collect();
        let mut path = callee.path.clone();
        let last = path.segments.last_mut()?;
        match kind {
            Callee::Number(function, owner) => {
                let owner = last.ident.to_string().starts_with("from").then_some(owner);
                Some(self.number(&last.ident, function, arguments, owner))
            }
            // The inner import hides the outer type only if the function is marked. If not, the twin says so.
            Callee::Function => {
                let types = std::mem::replace(&mut last.arguments, PathArguments::None);
                let ignored = arguments.iter().map(|_| quote!(_: impl ::core::marker::Sized));
                let unmarked = quote! {
                    enum __Callee {}
                    impl __Callee { fn host<T>(#(#ignored),*) -> __xpu::Outcome<T> { __xpu::names::any() } }
                };
                let function =
                    quote_spanned!(span=> { #[allow(unused_imports)] use #path as __Callee; __Callee::host #types });
                Some(quote_spanned!(span=> (({ #unmarked #function })(#(#arguments),*)?)))
            }
            Callee::Constant | Callee::TupleStruct => None,
        }
    }

    fn invocation(&mut self, call: &Macro) -> Option<TokenStream> {
        let (name, span) = (&call.path, call.path.span());
        let meaning = match vocabulary::invocation(call).ok()? {
            Invocation::Expression(meaning) => self.value(&meaning).into_token_stream(),
            Invocation::Assertion(Assertion { condition, text, message }) => {
                let fail = quote_spanned! {span=> {
                    __xpu::end_item(#text)?;
                    ::core::panic!("{}", ::core::format_args!(#message))
                }};
                match condition.map(|holds| self.value(&holds)) {
                    Some(holds) => quote!(match (#holds) { true => {} false => #fail }),
                    None => fail,
                }
            }
        };
        let operands = match &*name.segments.last()?.ident.to_string() {
            "assert" | "debug_assert" => quote!(true),
            "panic" | "unreachable" | "todo" | "unimplemented" => quote!(),
            _ => quote!((), ()),
        };
        // This does not compile if the user has a macro of the same name.
        Some(quote!(({
            #[allow(clippy::all, clippy::pedantic, clippy::restriction, unused)]
            if false { use __xpu::names::macros::*; #name!(#operands); }
            #meaning
        })))
    }

    fn replacement(&mut self, expression: &mut Expr) -> Option<TokenStream> {
        Some(match expression {
            Expr::Binary(binary) => {
                let ((name, assigns), span) = (vocabulary::arithmetic(&binary.op)?, binary.op.span());
                let (function, right) = (runtime(name, span), self.value(&binary.right));
                let question = vocabulary::question_mark(name);
                if !assigns {
                    let left = self.value(&binary.left);
                    return Some(quote_spanned!(span=> #function(#left, #right) #question));
                }
                self.mutable(&mut binary.left);
                let (left, value, place) = (&binary.left, temporary("value", 0), temporary("place", 0));
                quote_spanned!(span=> { let #value = #right; let #place = &mut #left; *#place = #function(*#place, #value) #question; })
            }
            Expr::Unary(unary) if matches!(unary.op, UnOp::Neg(_)) && !matches!(peel(&unary.expr), Expr::Lit(_)) => {
                let (span, operand) = (unary.op.span(), self.value(&unary.expr));
                quote_spanned!(span=> __xpu::negate(#operand))
            }
            Expr::Cast(cast) if !is_plain_constant(&cast.expr) => {
                let (ty, operand) = (&cast.ty, self.value(&cast.expr));
                quote_spanned!(cast.as_token.span=> __xpu::cast::<#ty, _>(#operand))
            }
            Expr::Index(index) => self.index(index, false),
            Expr::MethodCall(call) => self.method_call(call)?,
            Expr::Call(call) => self.call(call)?,
            Expr::Macro(call) => self.invocation(&call.mac)?,
            Expr::Return(jump) => {
                let value = jump.expr.as_ref().map_or(quote!(()), |value| self.value(value).into_token_stream());
                quote_spanned!(jump.return_token.span=> return __xpu::Outcome::Ok(#value))
            }
            _ => return None,
        })
    }
}

impl VisitMut for Host {
    fn visit_expr_mut(&mut self, expression: &mut Expr) {
        if let Some(replacement) = self.replacement(expression) {
            *expression = Expr::Verbatim(replacement);
            return;
        }
        match expression {
            Expr::Assign(assign) => {
                self.mutable(&mut assign.left);
                self.visit_expr_mut(&mut assign.right);
            }
            Expr::Binary(binary) if vocabulary::logic(&binary.op).is_some_and(|(_, assigns)| assigns) => {
                self.mutable(&mut binary.left);
                self.visit_expr_mut(&mut binary.right);
            }
            Expr::Reference(reference) if reference.mutability.is_some() => self.mutable(&mut reference.expr),
            Expr::MethodCall(call) if call.method == "step_by" && call.args.len() == 1 => {
                self.visit_expr_mut(&mut call.receiver);
                let size = self.value(&call.args[0]);
                call.args[0] = Expr::Verbatim(quote_spanned!(call.method.span()=> __xpu::step(#size)?));
            }
            // What rustc evaluates stays as it is, here and below.
            Expr::Repeat(repeat) => self.visit_expr_mut(&mut repeat.expr),
            Expr::Const(_) => {}
            other => visit_mut::visit_expr_mut(self, other),
        }
    }

    fn visit_stmt_mut(&mut self, statement: &mut Stmt) {
        if let Stmt::Macro(call) = statement {
            let expression = Expr::Macro(ExprMacro { attrs: Vec::new(), mac: call.mac.clone() });
            *statement = Stmt::Expr(expression, call.semi_token);
        }
        visit_mut::visit_stmt_mut(self, statement);
    }

    fn visit_pat_mut(&mut self, pattern: &mut syn::Pat) {
        if let syn::Pat::Guard(guarded) = pattern {
            self.visit_expr_mut(&mut guarded.guard);
        }
    }

    fn visit_item_mut(&mut self, _: &mut syn::Item) {}
    fn visit_type_mut(&mut self, _: &mut syn::Type) {}
    fn visit_generic_argument_mut(&mut self, _: &mut syn::GenericArgument) {}
}
