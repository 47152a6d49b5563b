//! Prepares a body for both forms: it says what each name is, and writes out macros and `?`.
//!
//! What it finds out it leaves as attributes, which the forms read and then drop:
//!
//! | On | Attribute | Meaning |
//! |---|---|---|
//! | A path | [`VARIABLE`] | A variable, a parameter or an operator's capture |
//! | | [`TABLE`] | The same, and a `&[T]` parameter |
//! | | [`CLOSURE`] | A variable or a parameter that holds a closure |
//! | | [`FUNCTION`] | A function that is passed as an argument |
//! | A closure | [`MOVES`] | The mutable variables of which a `move` closure has copies |

use quote::{ToTokens, quote};
use syn::{
    Attribute, Block, Error, Expr, ExprMacro, Ident, Pat, Result, Stmt, parse_quote, parse_quote_spanned,
    spanned::Spanned,
    visit::Visit,
    visit_mut::{self, VisitMut},
};

use crate::{
    messages,
    vocabulary::{self, Binary, has_attribute, is_capitalised, is_primitive, peel, temporary},
};

pub(crate) const VARIABLE: &str = "xpu_variable";
pub(crate) const TABLE: &str = "xpu_table";
pub(crate) const CLOSURE: &str = "xpu_closure";
pub(crate) const FUNCTION: &str = "xpu_function";
pub(crate) const MOVES: &str = "xpu_moves";

/// Whether it is a path with this attribute.
pub(crate) fn is(expression: &Expr, mark: &str) -> bool {
    matches!(peel(expression), Expr::Path(path) if has_attribute(&path.attrs, mark))
}

/// Whether the expression gives a closure, or a reference to one.
pub(crate) fn is_closure(expression: &Expr) -> bool {
    match peel(expression) {
        Expr::Reference(reference) => is_closure(&reference.expr),
        other => matches!(other, Expr::Closure(_)) || is(other, CLOSURE) || is(other, FUNCTION),
    }
}

/// The variables that a pattern binds, each once, in the order in which they first stand.
pub(crate) fn bindings(pattern: &Pat) -> Vec<syn::PatIdent> {
    struct Search(Vec<syn::PatIdent>);
    impl Visit<'_> for Search {
        fn visit_pat_ident(&mut self, named: &syn::PatIdent) {
            let is_constant = is_capitalised(&named.ident) && named.subpat.is_none() && named.mutability.is_none();
            if !is_constant && !self.0.iter().any(|known| known.ident == named.ident) {
                self.0.push(named.clone());
            }
            syn::visit::visit_pat_ident(self, named);
        }

        fn visit_expr(&mut self, _: &Expr) {}
        fn visit_type(&mut self, _: &syn::Type) {}
    }
    let mut search = Search(Vec::new());
    search.visit_pat(pattern);
    search.0
}

struct Variable {
    name: Ident,
    mark: &'static str,
    is_mutable: bool,
}

#[derive(Default)]
pub(crate) struct Resolver {
    /// Those in scope, the latest last.
    variables: Vec<Variable>,
    /// The positions there of those that have been named.
    named: Vec<usize>,
    /// For an operator, the variables from outside that it names.
    pub(crate) captures: Option<Vec<Ident>>,
    error: Option<Error>,
}

fn attribute(name: &str) -> Attribute {
    let name = Ident::new(name, proc_macro2::Span::call_site());
    parse_quote!(#[#name])
}

/// Whether evaluating it could change a variable.
fn may_have_effects(expression: &Expr) -> bool {
    match peel(expression) {
        Expr::Path(_) | Expr::Lit(_) => false,
        Expr::Unary(syn::ExprUnary { expr, .. }) | Expr::Cast(syn::ExprCast { expr, .. }) => may_have_effects(expr),
        Expr::Field(field) => may_have_effects(&field.base),
        Expr::Index(index) => may_have_effects(&index.expr) || may_have_effects(&index.index),
        _ => true,
    }
}

/// Whether it is a slice, or a mutable reference that a copy would move.
fn must_stay_in_place(expression: &Expr) -> bool {
    matches!(peel(expression), Expr::Index(index) if matches!(peel(&index.index), Expr::Range(_)))
}

impl Resolver {
    pub(crate) fn declare(&mut self, pattern: &Pat, mark: &'static str) {
        for named in bindings(pattern) {
            self.variables.push(Variable {
                is_mutable: named.mutability.is_some() && named.by_ref.is_none(),
                name: named.ident,
                mark,
            });
        }
    }

    pub(crate) fn declare_self(&mut self, receiver: &syn::Receiver) {
        self.variables.push(Variable {
            name: receiver.self_token.into(),
            mark: VARIABLE,
            is_mutable: receiver.mutability.is_some(),
        });
    }

    pub(crate) fn run(&mut self, body: &mut Block) -> Result<()> {
        self.visit_block_mut(body);
        self.error.take().map_or(Ok(()), Err)
    }

    fn scoped(&mut self, inside: impl FnOnce(&mut Self)) {
        let outer = self.variables.len();
        inside(self);
        self.variables.truncate(outer);
    }

    fn refuse(&mut self, error: Error) {
        self.error.get_or_insert(error);
    }

    fn find(&self, path: &syn::ExprPath) -> Option<usize> {
        let name = path.path.get_ident().filter(|_| path.qself.is_none())?;
        self.variables.iter().rposition(|variable| variable.name == *name)
    }

    fn path(&mut self, path: &mut syn::ExprPath) {
        if let Some(position) = self.find(path) {
            self.named.push(position);
            path.attrs.push(attribute(self.variables[position].mark));
        } else if let (Some(captures), Some(name)) =
            (&mut self.captures, path.path.get_ident().filter(|name| !is_capitalised(name)))
        {
            captures.extend((!captures.contains(name)).then(|| name.clone()));
            path.attrs.push(attribute(VARIABLE));
            if name == "self" {
                self.refuse(Error::new_spanned(
                    name,
                    "an operator cannot capture `self`; copy the field to a variable first",
                ));
            }
        }
    }

    /// A path that names no variable and no constant is a function.
    fn argument(&mut self, argument: &mut Expr) {
        self.visit_expr_mut(argument);
        let Expr::Path(path) = peel(argument) else { return };
        let (Some(last), true) = (path.path.segments.last(), path.attrs.is_empty()) else { return };
        let owner = path.path.segments.iter().rev().nth(1).filter(|owner| is_primitive(&owner.ident));
        let arity = if last.ident == "Some" { Some(0) } else { owner.and(vocabulary::number_arity(&last.ident)) };
        if let Some(arity) = arity {
            let names = Vec::from_iter((0..=arity).map(|number| temporary("operand", number)));
            *argument = parse_quote_spanned!(path.span()=> |#(#names),*| #path(#(#names),*));
            self.visit_expr_mut(argument);
        } else if !is_capitalised(&last.ident) {
            *argument = Expr::Path(syn::ExprPath { attrs: vec![attribute(FUNCTION)], ..path.clone() });
        }
    }

    /// `f32::abs(x)` as `x.abs()`, so that it means the number's own method whatever traits are in scope.
    fn as_method_call(call: &syn::ExprCall) -> Option<Expr> {
        let Expr::Path(path) = peel(&call.func) else { return None };
        let (mut segments, mut arguments) =
            (path.path.segments.iter().rev().map(|segment| &segment.ident), call.args.iter());
        let (name, owner, receiver) = (segments.next()?, segments.next(), arguments.next()?);
        let ty = match (&path.qself, owner) {
            (Some(qualified), None)
                if vocabulary::is_in(
                    "u8 u16 u32 u64 usize i8 i16 i32 i64 isize f32 f64",
                    &syn::parse2(qualified.ty.to_token_stream()).ok()?,
                ) =>
            {
                qualified.ty.to_token_stream()
            }
            (qualified, Some(owner)) if owner == "Ord" || owner == "Into" => {
                qualified.as_ref().map_or(quote!(_), |own| own.ty.to_token_stream())
            }
            (None, Some(owner)) if is_primitive(owner) => {
                let (leading, before) =
                    (path.path.leading_colon, path.path.segments.iter().take(path.path.segments.len() - 1));
                quote!(#leading #(#before)::*)
            }
            _ => return None,
        };
        let typed = temporary("receiver", 0);
        (vocabulary::is_number_method(name, arguments.len()) || name == "into").then(
            || parse_quote_spanned!(name.span()=> ({ let #typed: #ty = #receiver; #typed }).#name(#(#arguments),*)),
        )
    }

    fn written_out(expression: &Expr) -> Option<Result<Expr>> {
        match expression {
            Expr::Macro(call) => Some(messages::expand(&call.mac)),
            Expr::Try(attempt) => {
                let (inner, value) = (&attempt.expr, temporary("value", 0));
                Some(Ok(parse_quote_spanned! {attempt.question_token.span=> (match (#inner) {
                    ::core::option::Option::Some(#value) => #value,
                    ::core::option::Option::None => return ::core::option::Option::None,
                })}))
            }
            Expr::Call(call) => Self::as_method_call(call).map(Ok),
            _ => None,
        }
    }

    fn closure(&mut self, closure: &mut syn::ExprClosure) {
        let (outer, named) = (self.variables.len(), self.named.len());
        self.scoped(|resolver| {
            closure.inputs.iter().for_each(|input| resolver.declare(input, VARIABLE));
            resolver.visit_expr_mut(&mut closure.body);
        });
        let copied =
            std::collections::BTreeSet::from_iter(self.named[named..].iter().filter(|&&position| position < outer));
        let copied = copied.into_iter().map(|&position| &self.variables[position]);
        let names = Vec::from_iter(
            copied.filter(|variable| variable.is_mutable && variable.mark != CLOSURE).map(|variable| &variable.name),
        );
        if closure.capture.is_some() && !names.is_empty() {
            let mark = Ident::new(MOVES, closure.span());
            closure.attrs.push(parse_quote!(#[#mark(#(#names),*)]));
        }
    }
}

impl VisitMut for Resolver {
    fn visit_block_mut(&mut self, block: &mut Block) {
        self.scoped(|resolver| visit_mut::visit_block_mut(resolver, block));
    }

    fn visit_stmt_mut(&mut self, statement: &mut Stmt) {
        match statement {
            Stmt::Macro(call) => {
                *statement =
                    Stmt::Expr(Expr::Macro(ExprMacro { attrs: Vec::new(), mac: call.mac.clone() }), call.semi_token);
                self.visit_stmt_mut(statement);
            }
            Stmt::Local(local) => {
                local.init.iter_mut().for_each(|init| self.visit_local_init_mut(init));
                let holds_closure = local.init.as_ref().is_some_and(|init| is_closure(&init.expr));
                self.declare(&local.pat, if holds_closure { CLOSURE } else { VARIABLE });
            }
            Stmt::Expr(expression, _) => self.visit_expr_mut(expression),
            Stmt::Item(_) => {}
        }
    }

    fn visit_arm_mut(&mut self, arm: &mut syn::Arm) {
        self.scoped(|resolver| {
            resolver.declare(&arm.pat, VARIABLE);
            if let Pat::Guard(guarded) = &mut arm.pat {
                resolver.visit_expr_mut(&mut guarded.guard);
            }
            resolver.visit_expr_mut(&mut arm.body);
        });
    }

    fn visit_expr_mut(&mut self, expression: &mut Expr) {
        match Self::written_out(expression) {
            Some(Ok(meaning)) => *expression = meaning,
            Some(Err(error)) => return self.refuse(error),
            None => {}
        }
        match expression {
            Expr::Path(path) => self.path(path),
            Expr::Call(call) => {
                if !matches!(peel(&call.func), Expr::Path(path) if self.find(path).is_none()) {
                    self.visit_expr_mut(&mut call.func);
                }
                call.args.iter_mut().for_each(|argument| self.argument(argument));
            }
            Expr::MethodCall(call) => {
                self.visit_expr_mut(&mut call.receiver);
                call.args.iter_mut().for_each(|argument| self.argument(argument));
            }
            Expr::Closure(closure) => self.closure(closure),
            Expr::Let(test) => {
                self.visit_expr_mut(&mut test.expr);
                self.declare(&test.pat, VARIABLE);
            }
            Expr::If(branch) => {
                self.scoped(|resolver| {
                    resolver.visit_expr_mut(&mut branch.cond);
                    resolver.visit_block_mut(&mut branch.then_branch);
                });
                branch.else_branch.iter_mut().for_each(|(_, other)| self.visit_expr_mut(other));
            }
            Expr::While(repeated) => self.scoped(|resolver| visit_mut::visit_expr_while_mut(resolver, repeated)),
            Expr::ForLoop(repeated) => {
                self.visit_expr_mut(&mut repeated.expr);
                self.scoped(|resolver| {
                    resolver.declare(&repeated.pat, VARIABLE);
                    resolver.visit_block_mut(&mut repeated.body);
                });
            }
            Expr::Binary(binary) => {
                // A comparison borrows its operands, but Rust reads a number on the left before it evaluates the right.
                let is_comparison = matches!(vocabulary::binary(&binary.op), Binary::Comparison(..));
                if is_comparison && may_have_effects(&binary.right) && !must_stay_in_place(&binary.left) {
                    let left = &binary.left;
                    *binary.left = parse_quote_spanned!(left.span()=> ({ #left }));
                }
                visit_mut::visit_expr_binary_mut(self, binary);
            }
            // What rustc evaluates stays as it is, here and below.
            Expr::Repeat(repeat) => self.visit_expr_mut(&mut repeat.expr),
            Expr::Const(_) => {}
            other => visit_mut::visit_expr_mut(self, other),
        }
    }

    fn visit_type_mut(&mut self, _: &mut syn::Type) {}
    fn visit_generic_argument_mut(&mut self, _: &mut syn::GenericArgument) {}
}
