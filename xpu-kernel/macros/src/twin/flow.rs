//! Branches, loops and jumps.

use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::{
    Block, Expr, ExprBreak, ExprForLoop, ExprMatch, Ident, Label, Lifetime, Macro, Pat, RangeLimits, Result, Stmt,
    spanned::Spanned, visit::Visit,
};

use super::{Lowering, Target, refuse};
use crate::vocabulary::{self, Assertion, Invocation, peel};

/// Whether a `break` in `body` leaves the loop or block that has it, and this label.
fn is_left(body: &Block, label: Option<&Label>, is_loop: bool) -> bool {
    struct Search<'a> {
        label: Option<&'a Lifetime>,
        is_innermost: bool,
        has_found: bool,
    }
    impl Visit<'_> for Search<'_> {
        fn visit_expr(&mut self, expression: &Expr) {
            let was_innermost = self.is_innermost;
            self.is_innermost &= !matches!(expression, Expr::Loop(_) | Expr::While(_) | Expr::ForLoop(_));
            if let Expr::Break(ExprBreak { label, .. }) = expression {
                self.has_found |= label.as_ref().map_or(self.is_innermost, |label| Some(label) == self.label);
            }
            syn::visit::visit_expr(self, expression);
            self.is_innermost = was_innermost;
        }
    }
    let mut search = Search { label: label.map(|label| &label.name), is_innermost: is_loop, has_found: false };
    search.visit_block(body);
    search.has_found
}

/// The variable that holds the handle of a label's loop or block. It has the label's span, so that rustc tells two
/// labels of one name apart as it does in the host form, when one of them is a macro's.
fn variable_of(label: &Lifetime) -> Ident {
    format_ident!("__xpu_label_{}", label.ident, span = label.ident.span())
}

fn panics(call: &Macro) -> bool {
    matches!(vocabulary::invocation(call), Ok(Invocation::Assertion(Assertion { condition: None, .. })))
}

/// Whether the expression is sure not to return, so that it may have any type.
pub(super) fn diverges(expression: &Expr) -> bool {
    match peel(expression) {
        Expr::Return(_) | Expr::Break(_) | Expr::Continue(_) => true,
        Expr::Macro(call) => panics(&call.mac),
        Expr::Loop(endless) => !is_left(&endless.body, endless.label.as_ref(), true),
        Expr::Block(block) => block_diverges(&block.block) && !is_left(&block.block, block.label.as_ref(), false),
        Expr::If(branch) => {
            block_diverges(&branch.then_branch) && branch.else_branch.as_ref().is_some_and(|(_, other)| diverges(other))
        }
        Expr::Match(choice) => choice.arms.iter().all(|arm| diverges(&arm.body)),
        _ => false,
    }
}

pub(super) fn block_diverges(block: &Block) -> bool {
    block.stmts.iter().any(|statement| match statement {
        Stmt::Expr(expression, _) => diverges(expression),
        Stmt::Macro(call) => panics(&call.mac),
        Stmt::Local(_) | Stmt::Item(_) => false,
    })
}

impl Lowering<'_> {
    /// The body of a function or a closure, which `return` may leave and `break` may not.
    pub(super) fn body(&mut self, inside: impl FnOnce(&mut Self) -> Result<TokenStream>) -> Result<TokenStream> {
        let exit = (self.temporary("exit"), false);
        let (outer_exit, outer_targets) = (std::mem::replace(&mut self.exit, exit), std::mem::take(&mut self.targets));
        let body = inside(self)?;
        self.targets = outer_targets;
        Ok(match std::mem::replace(&mut self.exit, outer_exit) {
            (exit, true) => self.leavable(&exit, body),
            (_, false) => body,
        })
    }

    fn leavable(&mut self, handle: &Ident, body: TokenStream) -> TokenStream {
        let value = self.temporary("value");
        quote!({ let #handle = __xpu::Label::block(); let #value = #body; #handle.close_block(#value) })
    }

    pub(super) fn choose(&mut self, condition: TokenStream, then: TokenStream, otherwise: TokenStream) -> TokenStream {
        let branch = self.temporary("branch");
        quote_spanned! {condition.span()=> {
            let #branch = __xpu::If::open(#condition);
            #branch.otherwise(#then);
            #branch.close(#otherwise)
        }}
    }

    /// Lowers `inside` as the body of a loop or block, which is given the name of that one's handle.
    fn targeted(
        &mut self,
        label: Option<&Label>,
        is_loop: bool,
        inside: impl FnOnce(&mut Self, &Ident) -> Result<TokenStream>,
    ) -> Result<(Ident, TokenStream)> {
        let handle = self.temporary("label");
        self.targets.push(Target { label: label.map(|label| label.name.clone()), is_loop, handle: handle.clone() });
        let body = self.scoped(|lowering| inside(lowering, &handle))?;
        self.targets.pop();
        let Some(name) = label.map(|label| variable_of(&label.name)) else { return Ok((handle, body)) };
        let body = quote!({ let #name = &#handle; #body });
        Ok((handle, body))
    }

    fn target(&self, label: Option<&Lifetime>, jump: &Expr) -> Result<Ident> {
        let is_it = |target: &&Target| label.map_or(target.is_loop, |label| target.label.as_ref() == Some(label));
        let found =
            self.targets.iter().rev().find(is_it).map(|target| label.map_or(target.handle.clone(), variable_of));
        found.map_or_else(|| refuse(jump, "no loop or block is open here for this to leave"), Ok)
    }

    fn leave(&mut self, handle: Ident, value: Option<&Expr>) -> Result<TokenStream> {
        let value = value.map_or(Ok(quote!(__xpu::unit())), |value| self.value(value))?;
        Ok(quote!({ #handle.leave(#value); __xpu::never() }))
    }

    fn close_loop(&mut self, open: TokenStream, handle: &Ident, body: TokenStream) -> TokenStream {
        let value = self.temporary("body");
        quote!({ #open let #value = #body; #handle.close_loop(#value) })
    }

    pub(super) fn flow(&mut self, expression: &Expr) -> Result<TokenStream> {
        Ok(match expression {
            Expr::Block(block) if block.label.is_none() => self.block(&block.block)?,
            Expr::Block(block) => {
                let (handle, body) =
                    self.targeted(block.label.as_ref(), false, |lowering, _| lowering.block(&block.block))?;
                self.leavable(&handle, body)
            }
            Expr::If(branch) => {
                let (condition, then) = (self.value(&branch.cond)?, self.block(&branch.then_branch)?);
                let otherwise =
                    branch.else_branch.as_ref().map_or(Ok(quote!(__xpu::unit())), |(_, other)| self.value(other))?;
                self.choose(condition, then, otherwise)
            }
            Expr::Match(choice) => self.choice(choice)?,
            Expr::Loop(endless) => {
                let (handle, body) =
                    self.targeted(endless.label.as_ref(), true, |lowering, _| lowering.block(&endless.body))?;
                self.close_loop(
                    quote_spanned!(endless.loop_token.span=> let #handle = __xpu::Label::endless();),
                    &handle,
                    body,
                )
            }
            Expr::While(repeated) => {
                let (handle, body) = self.targeted(repeated.label.as_ref(), true, |lowering, handle| {
                    let (condition, leave) = (lowering.value(&repeated.cond)?, lowering.leave(handle.clone(), None)?);
                    let (test, body) =
                        (lowering.choose(condition, quote!(__xpu::unit()), leave), lowering.block(&repeated.body)?);
                    Ok(quote!({ #test; #body }))
                })?;
                self.close_loop(
                    quote_spanned!(repeated.while_token.span=> let #handle = __xpu::Label::endless();),
                    &handle,
                    body,
                )
            }
            Expr::ForLoop(counted) => self.counted(counted)?,
            Expr::Break(jump) => {
                self.target(jump.label.as_ref(), expression).and_then(|to| self.leave(to, jump.expr.as_deref()))?
            }
            Expr::Continue(jump) => {
                let handle = self.target(jump.label.as_ref(), expression)?;
                quote!({ #handle.next_round(); __xpu::never() })
            }
            Expr::Return(jump) => {
                self.exit.1 = true;
                self.leave(self.exit.0.clone(), jump.expr.as_deref())?
            }
            _ => return refuse(expression, "a kernel cannot have this kind of expression; do it on the host"),
        })
    }

    /// A range with its adaptors.
    fn numbers(&mut self, range: &Expr) -> Result<TokenStream> {
        match peel(range) {
            Expr::Range(syn::ExprRange { start: Some(start), limits, end: Some(end), .. }) => {
                let (start, end, inclusive) =
                    (self.value(start)?, self.value(end)?, matches!(limits, RangeLimits::Closed(_)));
                Ok(quote_spanned!(limits.span()=> __xpu::Numbers::new(#start, #end, #inclusive)))
            }
            Expr::MethodCall(call) if call.method == "step_by" || call.method == "rev" => {
                let (inner, name, arguments) = (self.numbers(&call.receiver)?, &call.method, self.values(&call.args)?);
                Ok(quote_spanned!(name.span()=> #inner.#name(#(#arguments),*)))
            }
            other => refuse(
                other,
                "a kernel's `for` takes `a..b` or `a..=b`, with `step_by` and `rev`; write `for i in 0..x.len()`, and index",
            ),
        }
    }

    fn counted(&mut self, counted: &ExprForLoop) -> Result<TokenStream> {
        let open = match peel(&counted.expr) {
            Expr::Range(syn::ExprRange {
                start: Some(start),
                limits: RangeLimits::HalfOpen(dots),
                end: Some(end),
                ..
            }) => {
                let (start, end) = (self.value(start)?, self.value(end)?);
                quote_spanned!(dots.span()=> __xpu::counted(#start, #end))
            }
            other => self.numbers(other).map(|numbers| quote!(#numbers.open()))?,
        };
        let number = self.temporary("number");
        let (handle, body) = self.targeted(counted.label.as_ref(), true, |lowering, _| {
            let (binding, body) =
                (lowering.bind(&counted.pat, number.to_token_stream())?, lowering.block(&counted.body)?);
            Ok(quote!({ #binding #body }))
        })?;
        Ok(self.close_loop(quote!(let (#handle, #number) = #open;), &handle, body))
    }

    /// Tries the arms in turn. rustc has checked the host form, so the last one is sure to match.
    fn choice(&mut self, choice: &ExprMatch) -> Result<TokenStream> {
        let (subject, value, end) = (self.temporary("subject"), self.value(&choice.expr)?, self.temporary("label"));
        let mut arms = Vec::new();
        for (number, arm) in choice.arms.iter().enumerate() {
            let (pattern, guard) = match &arm.pat {
                Pat::Guard(guarded) => (&*guarded.pat, Some(&guarded.guard)),
                pattern => (pattern, None),
            };
            arms.push(self.scoped(|lowering| {
                let test = lowering.test(pattern, &subject.to_token_stream())?;
                let bindings = lowering.bind(pattern, subject.to_token_stream())?;
                let guard = guard.map(|guard| lowering.value(guard)).transpose()?;
                let mut taken = lowering.value(&arm.body)?;
                if number + 1 == choice.arms.len() {
                    return Ok(quote!({ #bindings #taken }));
                }
                taken = quote!({ #end.leave(#taken); __xpu::unit() });
                if let Some(guard) = guard {
                    taken = lowering.choose(guard, taken, quote!(__xpu::unit()));
                }
                taken = quote!({ #bindings #taken });
                let tried = test.map_or(taken.clone(), |test| lowering.choose(test, taken, quote!(__xpu::unit())));
                Ok(quote!(#tried;))
            })?);
        }
        let arms = self.leavable(&end, quote!({ #(#arms)* }));
        Ok(quote!({ let #subject = #value; #arms }))
    }
}
