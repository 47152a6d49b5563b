//! The host form: the user's body, with whatever could overflow or panic replaced by the runtime's functions.
//!
//! The twin is made first, and reports what lies outside the subset. So this pass leaves alone what it does not know.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::{
    Block, Expr, ExprIndex, ExprMacro, Ident, RangeLimits, Stmt, UnOp,
    spanned::Spanned,
    visit_mut::{self, VisitMut},
};

use crate::vocabulary::{self, Assertion, Callee, Invocation, Method, is_plain_constant, peel, runtime, temporary};

pub(crate) fn rewrite(body: &mut Block) {
    Host.visit_block_mut(body);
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
            return quote_spanned!(span=> (*(#base).#method(#at)));
        };
        let start = range.start.as_ref().map(|start| self.value(start)).map_or(quote!(0), |start| quote!(#start));
        let end = range.end.as_ref().map(|end| self.value(end));
        let end = end.map_or(quote!(::core::option::Option::None), |end| quote!(::core::option::Option::Some(#end)));
        let (method, inclusive) = (method("range"), matches!(range.limits, RangeLimits::Closed(_)));
        quote_spanned!(span=> (*(#base).#method(#start, #end, #inclusive)))
    }

    fn replacement(&mut self, expression: &mut Expr) -> Option<TokenStream> {
        Some(match expression {
            Expr::Binary(binary) => {
                let ((name, assigns), span) = (vocabulary::arithmetic(&binary.op)?, binary.op.span());
                let (function, right) = (runtime(name, span), self.value(&binary.right));
                if !assigns {
                    let left = self.value(&binary.left);
                    return Some(quote_spanned!(span=> #function(#left, #right)));
                }
                self.mutable(&mut binary.left);
                let (left, value, place) = (&binary.left, temporary("value", 0), temporary("place", 0));
                quote_spanned!(span=> { let #value = #right; let #place = &mut #left; *#place = #function(*#place, #value); })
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
            Expr::MethodCall(call) => {
                let Ok(Method::Number(function)) = vocabulary::method(call) else { return None };
                let (receiver, arguments) = (self.value(&call.receiver), call.args.iter().map(|arg| self.value(arg)));
                quote_spanned!(call.method.span()=> #function((#receiver).xpu_value() #(, #arguments)*))
            }
            Expr::Call(call) => {
                let Expr::Path(path) = peel(&call.func) else { return None };
                let Ok(Callee::Number(function)) = vocabulary::callee(path, call.args.len()) else { return None };
                let arguments = call.args.iter().map(|argument| self.value(argument));
                quote_spanned!(path.span()=> #function(#(#arguments),*))
            }
            Expr::Macro(call) => match vocabulary::invocation(&call.mac).ok()? {
                Invocation::Expression(meaning) => {
                    let meaning = self.value(&meaning);
                    quote!((#meaning))
                }
                Invocation::Assertion(Assertion { condition, text, message }) => {
                    let span = call.mac.path.span();
                    let fail = quote_spanned! {span=> {
                        __xpu::end_item(#text);
                        ::core::panic!("{}", ::core::format_args!(#message))
                    }};
                    match condition.map(|holds| self.value(&holds)) {
                        Some(holds) => quote!(match (#holds) { true => {} false => #fail }),
                        None => fail,
                    }
                }
            },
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
                call.args[0] = Expr::Verbatim(quote_spanned!(call.method.span()=> __xpu::step(#size)));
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
