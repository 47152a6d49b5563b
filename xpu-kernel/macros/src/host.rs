//! The host form: the user's body, with each operator, method and index replaced by its form that returns a fault.
//!
//! The symbolic form is made first, and reports what lies outside the language. So this pass leaves alone what it does not know.

use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::{
    Block, Expr, ExprBinary, ExprCall, ExprClosure, ExprIndex, ExprMethodCall, Ident, Pat, RangeLimits, ReturnType,
    UnOp, parse_quote,
    spanned::Spanned,
    visit_mut::{self, VisitMut},
};

use crate::{
    messages,
    resolve::{self, CLOSURE, FUNCTION},
    vocabulary::{
        self, Binary, Callee, HOST, NUMBER_HOST, is_plain_constant, operator_function, peel, suffixed, temporary,
    },
};

/// What both forms import, and the module of this one as `__xpu`.
pub(crate) fn imports(root: &TokenStream, form: &str, numbers: &[Ident]) -> TokenStream {
    let form = format_ident!("{form}");
    let traits = numbers.iter().filter_map(|name| vocabulary::number_traits(root, name));
    quote!(#[allow(unused_imports)] use {#root::__private::{#form as __xpu, methods::*} #(, #traits::*)*};)
}

/// The block of a function or closure that gives an `Outcome`, from a resolved one.
pub(crate) fn lower(root: &TokenStream, body: &Block) -> TokenStream {
    let (mut body, mut host) = (body.clone(), Host { root, numbers: Vec::new(), serial: 0 });
    host.visit_block_mut(&mut body);
    let imports = imports(root, "host", &host.numbers);
    quote!({ #imports ::core::result::Result::Ok(#body) })
}

pub(crate) fn result_type(output: &ReturnType) -> TokenStream {
    if let ReturnType::Type(_, ty) = output { ty.to_token_stream() } else { quote!(_) }
}

/// A kernel is compiled for the vector instructions of several processors. That takes all of it in one function.
pub(crate) fn inlining() -> TokenStream {
    quote!(#[cfg_attr(debug_assertions, inline)] #[cfg_attr(not(debug_assertions), inline(always))])
}

/// The value of a call that may fault. A `?` would cost two more calls in a debug build.
fn unless_fault(call: TokenStream) -> TokenStream {
    let [value, fault] = ["value", "fault"].map(|name| temporary(name, 0));
    quote_spanned! {call.span()=> (match #call {
        ::core::result::Result::Ok(#value) => #value,
        ::core::result::Result::Err(#fault) => return ::core::result::Result::Err(#fault),
    })}
}

/// The method of slices for an index that is a range, and its arguments.
pub(crate) fn slicing(range: &syn::ExprRange) -> (&'static str, Vec<Expr>) {
    let start = range.start.as_deref().cloned().unwrap_or(parse_quote!(0));
    let name = match (&range.end, range.limits) {
        (None, _) => "operator_tail",
        (_, RangeLimits::HalfOpen(_)) => "operator_range",
        (_, RangeLimits::Closed(_)) => "operator_closed_range",
    };
    (name, [start].into_iter().chain(range.end.as_deref().cloned()).collect())
}

/// The place that an index names, by way of this method.
fn element(base: &Expr, method: &Ident, arguments: &[TokenStream]) -> TokenStream {
    let reference = unless_fault(quote_spanned!(method.span()=> (#base).#method(#(#arguments),*)));
    quote_spanned!(method.span()=> (*#reference))
}

/// What a field, an element or the target of a reference is reached from.
fn base_of(place: &Expr) -> Option<&Expr> {
    match peel(place) {
        Expr::Field(field) => Some(&field.base),
        Expr::Index(index) => Some(&index.expr),
        Expr::Unary(unary) if matches!(unary.op, UnOp::Deref(_)) => Some(&unary.expr),
        _ => None,
    }
}

/// The variable or the constant in which a place lies.
fn variable_of(place: &Expr) -> Option<&Ident> {
    if let Expr::Path(path) = peel(place) {
        Some(&path.path.segments.last()?.ident)
    } else {
        variable_of(base_of(place)?)
    }
}

fn indices_of(place: &Expr) -> TokenStream {
    let path = std::iter::successors(Some(place), |place| base_of(place)).map(peel);
    path.filter_map(|step| if let Expr::Index(index) = step { Some(index.index.to_token_stream()) } else { None })
        .collect()
}

struct Host<'a> {
    root: &'a TokenStream,
    /// The methods of numbers that it may call.
    numbers: Vec<Ident>,
    serial: usize,
}

impl Host<'_> {
    fn value(&mut self, expression: &Expr) -> Expr {
        let mut rewritten = peel(expression).clone();
        self.visit_expr_mut(&mut rewritten);
        rewritten
    }

    fn arguments<'e>(&mut self, arguments: impl IntoIterator<Item = &'e Expr>) -> Vec<TokenStream> {
        let lower = |argument| {
            let attribute = matches!(peel(argument), Expr::Closure(_)).then(inlining);
            let argument = self.value(argument);
            quote!(#attribute #argument)
        };
        arguments.into_iter().map(lower).collect()
    }

    /// Rewrites a place that is written, or borrowed mutably.
    fn mutable(&mut self, place: &mut Expr) {
        // As in `a[a.len() - 1]`, an index may read the variable. It is then evaluated before that is borrowed.
        let mut indices = TokenStream::new();
        let is_read = variable_of(place).is_some_and(|name| vocabulary::mentions(indices_of(place), &name.to_string()));
        self.mutable_parts(place, is_read.then_some(&mut indices));
        if is_read {
            *place = Expr::Verbatim(quote_spanned!(place.span()=> (*({ #indices &mut #place }))));
        }
    }

    /// With `indices`, it adds a statement there for each index.
    fn mutable_parts(&mut self, place: &mut Expr, mut indices: Option<&mut TokenStream>) {
        match place {
            Expr::Index(index) => {
                self.mutable_parts(&mut index.expr, indices.as_deref_mut());
                let (method, mut arguments) = self.indexing(index, "_mut");
                if let Some(indices) = indices {
                    let names = self.index_names(arguments.len());
                    indices.extend(quote!(#(let #names = #arguments;)*));
                    arguments = names;
                }
                *place = Expr::Verbatim(element(&index.expr, &method, &arguments));
            }
            Expr::Field(field) => self.mutable_parts(&mut field.base, indices),
            Expr::Unary(unary) if matches!(unary.op, UnOp::Deref(_)) => self.mutable_parts(&mut unary.expr, indices),
            Expr::Paren(inner) => self.mutable_parts(&mut inner.expr, indices),
            Expr::Group(inner) => self.mutable_parts(&mut inner.expr, indices),
            Expr::Tuple(tuple) => tuple.elems.iter_mut().for_each(|part| self.mutable(part)),
            Expr::Array(array) => array.elems.iter_mut().for_each(|part| self.mutable(part)),
            other => self.visit_expr_mut(other),
        }
    }

    fn index_names(&mut self, count: usize) -> Vec<TokenStream> {
        self.serial += count;
        (self.serial - count..self.serial).map(|number| temporary("index", number).into_token_stream()).collect()
    }

    /// The method that an index calls, and its arguments.
    fn indexing(&mut self, index: &ExprIndex, mutability: &str) -> (Ident, Vec<TokenStream>) {
        let (name, arguments) = match peel(&index.index) {
            Expr::Range(range) => slicing(range),
            other => ("operator_index", vec![other.clone()]),
        };
        (format_ident!("{name}{mutability}_{HOST}", span = index.bracket_token.span.join()), self.arguments(&arguments))
    }

    /// A method's receiver. Only rustc knows whether the method borrows it mutably. So its indices are checked beforehand,
    /// by the statements that this adds, and it is then written with Rust's own indexing.
    fn receiver(&mut self, receiver: &Expr, checks: &mut TokenStream) -> TokenStream {
        match peel(receiver) {
            Expr::Field(field) => {
                let (base, member) = (self.receiver(&field.base, checks), &field.member);
                quote_spanned!(member.span()=> (#base).#member)
            }
            Expr::Unary(unary) if matches!(unary.op, UnOp::Deref(_)) => {
                let reference = self.receiver(&unary.expr, checks);
                quote_spanned!(unary.span()=> (*#reference))
            }
            Expr::Index(index) if variable_of(receiver).is_some() => {
                let (base, (method, arguments)) = (self.receiver(&index.expr, checks), self.indexing(index, ""));
                let names = self.index_names(arguments.len());
                let check = unless_fault(quote_spanned!(method.span()=> (#base).#method(#(#names),*)));
                checks.extend(quote!(#(let #names = #arguments;)* let _ = #check;));
                let (first, second) = (&names[0], names.get(1));
                let limits = if let Expr::Range(range) = peel(&index.index) { Some(range.limits) } else { None };
                quote_spanned!(method.span()=> (#base)[#first #limits #second])
            }
            other => {
                let value = self.value(other);
                quote_spanned!(other.span()=> (#value))
            }
        }
    }

    fn method_call(&mut self, call: &ExprMethodCall) -> TokenStream {
        let (types, span, mut checks) = (&call.turbofish, call.method.span(), TokenStream::new());
        let (receiver, name) = if vocabulary::is_number_method(&call.method, call.args.len()) {
            self.numbers.extend((!self.numbers.contains(&call.method)).then(|| call.method.clone()));
            let receiver = self.value(&call.receiver);
            (quote_spanned!(span=> (#receiver).xpu_value()), suffixed(&call.method, NUMBER_HOST))
        } else {
            (self.receiver(&call.receiver, &mut checks), suffixed(&call.method, HOST))
        };
        let arguments = self.arguments(&call.args);
        let call = unless_fault(quote_spanned!(span=> #receiver.#name #types(#(#arguments),*)));
        if checks.is_empty() { call } else { quote!(({ #checks #call })) }
    }

    fn closure(&mut self, closure: &ExprClosure) -> TokenStream {
        let (ExprClosure { capture, inputs, .. }, result, body) =
            (closure, result_type(&closure.output), self.value(&closure.body));
        quote_spanned!(closure.span()=> #capture |#inputs| -> __xpu::Outcome<#result> { ::core::result::Result::Ok(#body) })
    }

    /// The host form of a function, if it has one.
    fn function(&self, path: &syn::ExprPath, arguments: usize, call: TokenStream) -> Option<TokenStream> {
        match vocabulary::callee(self.root, path, arguments).ok()? {
            Callee::Function(path) => Some(vocabulary::function_form(path, "host", arguments, call)),
            Callee::Associated(path) => Some(vocabulary::associated_form(self.root, path, HOST)),
            Callee::From(owner) => {
                Some(quote_spanned!(path.span()=> <#owner as __xpu::ops::From<_>>::operator_from_in_a_kernel))
            }
            Callee::Constant | Callee::Constructor => None,
        }
    }

    fn call(&mut self, call: &ExprCall) -> Option<TokenStream> {
        let (span, arguments) = (call.func.span(), self.arguments(&call.args));
        let [inside, after] = vocabulary::inside_or_after(call, quote_spanned!(span=> (#(#arguments),*)));
        let function = match peel(&call.func) {
            Expr::Path(path) if path.path.is_ident(messages::FAIL) => {
                return Some(
                    quote_spanned!(span=> return ::core::result::Result::Err(__xpu::fault_with(#(#arguments),*))),
                );
            }
            Expr::Path(path) if path.path.is_ident(messages::PRINT) => {
                return Some(quote_spanned!(span=> __xpu::print(#(#arguments),*)));
            }
            Expr::Path(path) if !resolve::is(&call.func, CLOSURE) => match self.function(path, arguments.len(), inside)
            {
                Some(function) => function,
                None => return Some(quote_spanned!(span=> #path(#(#arguments),*))),
            },
            closure => {
                let closure = self.value(closure);
                quote!((#closure))
            }
        };
        Some(unless_fault(quote_spanned!(span=> #function #after)))
    }

    fn binary(&mut self, binary: &mut ExprBinary) -> Option<TokenStream> {
        let (span, kind) = (binary.op.span(), vocabulary::binary(&binary.op));
        let (Binary::Value(owner, method) | Binary::Assignment(owner, method) | Binary::Comparison(owner, method)) =
            kind
        else {
            return None;
        };
        let (function, right) = (operator_function((owner, method), HOST, span), self.value(&binary.right));
        if matches!(kind, Binary::Assignment(..)) {
            self.mutable(&mut binary.left);
            let (left, value) = (&binary.left, temporary("operand", 0));
            let call = unless_fault(quote_spanned!(span=> #function(&mut (#left), #value)));
            return Some(quote_spanned!(span=> (match (#right) { #value => #call })));
        }
        let (left, borrow) =
            (self.value(&binary.left), matches!(kind, Binary::Comparison(..)).then(|| quote_spanned!(span=> &)));
        Some(unless_fault(quote_spanned!(span=> #function(#borrow (#left), #borrow (#right)))))
    }

    /// Rewrites what a pattern is matched against.
    fn subject<'p>(&mut self, subject: &mut Expr, patterns: impl IntoIterator<Item = &'p Pat>) {
        let mut bindings = patterns.into_iter().flat_map(resolve::bindings);
        if bindings.any(|named| named.by_ref.is_some() && named.mutability.is_some()) {
            self.mutable(subject)
        } else {
            self.visit_expr_mut(subject)
        }
    }

    fn replacement(&mut self, expression: &mut Expr) -> Option<TokenStream> {
        Some(match expression {
            Expr::Path(path) if vocabulary::has_attribute(&path.attrs, FUNCTION) => self.function(path, 1, quote!())?,
            Expr::Binary(binary) => self.binary(binary)?,
            Expr::Unary(unary) if !matches!(unary.op, UnOp::Deref(_)) && !matches!(peel(&unary.expr), Expr::Lit(_)) => {
                let (span, operand) = (unary.op.span(), self.value(&unary.expr));
                let function = operator_function(vocabulary::unary(&unary.op), HOST, span);
                unless_fault(quote_spanned!(span=> #function(#operand)))
            }
            Expr::Cast(cast) if !is_plain_constant(&cast.expr) => {
                let (ty, operand) = (&cast.ty, self.value(&cast.expr));
                quote_spanned!(cast.as_token.span=> __xpu::cast::<#ty, _>(#operand))
            }
            Expr::Index(index) => {
                self.visit_expr_mut(&mut index.expr);
                let (method, arguments) = self.indexing(index, "");
                element(&index.expr, &method, &arguments)
            }
            Expr::MethodCall(call) => self.method_call(call),
            Expr::Call(call) => self.call(call)?,
            Expr::Closure(closure) => self.closure(closure),
            Expr::Return(jump) => {
                let value = jump.expr.as_ref().map_or(quote!(()), |value| self.value(value).into_token_stream());
                quote_spanned!(jump.return_token.span=> return ::core::result::Result::Ok(#value))
            }
            Expr::ForLoop(repeated) if !matches!(peel(&repeated.expr), Expr::Range(range) if range.end.is_some()) => {
                self.visit_block_mut(&mut repeated.body);
                let (items, syn::ExprForLoop { label, pat, body, .. }) = (self.value(&repeated.expr), &*repeated);
                let [rounds, stage, element] = ["rounds", "stage", "element"].map(|name| temporary(name, 0));
                let item = unless_fault(quote!(#stage(#element)));
                quote_spanned! {items.span()=> match __xpu::iterate(#items) { (#rounds, #stage) => #label for #element in #rounds {
                    if let ::core::option::Option::Some(#element) = #element { let #pat = #item; #body }
                }}}
            }
            _ => return None,
        })
    }
}

impl VisitMut for Host<'_> {
    fn visit_expr_mut(&mut self, expression: &mut Expr) {
        if let Some(replacement) = self.replacement(expression) {
            *expression = Expr::Verbatim(replacement);
            return;
        }
        match expression {
            Expr::Path(path) => path.attrs.clear(),
            Expr::Assign(assign) => {
                self.mutable(&mut assign.left);
                self.visit_expr_mut(&mut assign.right);
            }
            Expr::Reference(reference) if reference.mutability.is_some() => self.mutable(&mut reference.expr),
            Expr::Let(test) => self.subject(&mut test.expr, [&*test.pat]),
            Expr::Match(choice) => {
                self.subject(&mut choice.expr, choice.arms.iter().map(|arm| &arm.pat));
                choice.arms.iter_mut().for_each(|arm| self.visit_arm_mut(arm));
            }
            // What rustc evaluates stays as it is, here and below.
            Expr::Repeat(repeat) => self.visit_expr_mut(&mut repeat.expr),
            Expr::Const(_) => {}
            other => visit_mut::visit_expr_mut(self, other),
        }
    }

    fn visit_local_mut(&mut self, local: &mut syn::Local) {
        let Some(init) = &mut local.init else { return };
        // Copies of a closure would share its state on a device. So it is given something that cannot be copied.
        if let Expr::Closure(closure) = &mut *init.expr
            && vocabulary::has_attribute(&closure.attrs, resolve::MOVES)
        {
            let (state, body) = (temporary("state", 0), self.value(&closure.body));
            let (inputs, result) = (&closure.inputs, result_type(&closure.output));
            *init.expr = Expr::Verbatim(quote_spanned! {closure.span()=> {
                let #state = __xpu::StateOfItsOwn;
                move |#inputs| -> __xpu::Outcome<#result> { let _held = &#state; ::core::result::Result::Ok(#body) }
            }});
            return;
        }
        if let Expr::Closure(closure) = &*init.expr {
            // Only an argument can have an attribute.
            let (attribute, closure) = (inlining(), self.closure(closure));
            *init.expr = Expr::Verbatim(quote!(::core::convert::identity(#attribute #closure)));
            return;
        }
        self.subject(&mut init.expr, [&local.pat]);
        if let Some((_, otherwise)) = &mut init.diverge {
            self.visit_expr_mut(otherwise);
        }
    }

    fn visit_pat_mut(&mut self, pattern: &mut Pat) {
        if let Pat::Guard(guarded) = pattern {
            self.visit_expr_mut(&mut guarded.guard);
        }
    }

    fn visit_item_mut(&mut self, _: &mut syn::Item) {}
    fn visit_type_mut(&mut self, _: &mut syn::Type) {}
    fn visit_generic_argument_mut(&mut self, _: &mut syn::GenericArgument) {}
}
