//! Branches, loops and jumps.

use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::{
    BinOp, Block, Expr, ExprBreak, ExprForLoop, ExprMatch, Ident, Label, Lifetime, Pat, RangeLimits, Result,
    ReturnType, Stmt, spanned::Spanned, visit::Visit, visit_mut::VisitMut,
};

use super::{Exit, Lowering, Target, refuse};
use crate::{messages, vocabulary::peel};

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

/// The conditions that `&&` joins.
fn conjuncts(condition: &Expr) -> Vec<&Expr> {
    match condition {
        Expr::Binary(both) if matches!(both.op, BinOp::And(_)) => {
            [conjuncts(&both.left), conjuncts(&both.right)].concat()
        }
        Expr::Group(inner) => conjuncts(&inner.expr),
        other => vec![other],
    }
}

/// The patterns with no `|` at any depth that together make this one, in the order in which Rust tries them.
fn cases_of(pattern: &Pat) -> Vec<Pat> {
    /// Puts the case of this number in place of the first `|`, and notes how many that had.
    struct Choose(usize, Option<usize>);
    impl VisitMut for Choose {
        fn visit_pat_mut(&mut self, pattern: &mut Pat) {
            match pattern {
                _ if self.1.is_some() => {}
                Pat::Or(either) => (self.1, *pattern) = (Some(either.cases.len()), either.cases[self.0].clone()),
                other => syn::visit_mut::visit_pat_mut(self, other),
            }
        }

        fn visit_expr_mut(&mut self, _: &mut Expr) {}
    }
    let choose = |number| {
        let (mut case, mut choose) = (pattern.clone(), Choose(number, None));
        choose.visit_pat_mut(&mut case);
        (case, choose.1)
    };
    match choose(0) {
        (_, Some(count)) => (0..count).flat_map(|number| cases_of(&choose(number).0)).collect(),
        (case, None) => vec![case],
    }
}

/// Whether the expression is sure not to return, so that it may have any type.
pub(super) fn diverges(expression: &Expr) -> bool {
    match peel(expression) {
        Expr::Return(_) | Expr::Break(_) | Expr::Continue(_) => true,
        Expr::Call(call) => matches!(&*call.func, Expr::Path(path) if path.path.is_ident(messages::FAIL)),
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
        _ => false,
    })
}

impl Lowering<'_> {
    /// The body of a function or a closure, which `return` may leave and `break` may not.
    pub(super) fn body(
        &mut self,
        output: &ReturnType,
        diverges: bool,
        inside: impl FnOnce(&mut Self) -> Result<TokenStream>,
    ) -> Result<TokenStream> {
        let ty = if let ReturnType::Type(_, ty) = output { Some((**ty).clone()) } else { None };
        let exit = Exit { handle: self.temporary("exit"), is_used: false, ty };
        let (outer_exit, outer_targets) = (std::mem::replace(&mut self.exit, exit), std::mem::take(&mut self.targets));
        let body = inside(self)?;
        let body = if diverges { body } else { self.returned(body) };
        self.targets = outer_targets;
        let exit = std::mem::replace(&mut self.exit, outer_exit);
        Ok(if exit.is_used { self.leavable(&exit.handle, body) } else { body })
    }

    /// The value, as one of the type that the function returns.
    fn returned(&mut self, value: TokenStream) -> TokenStream {
        match self.exit.ty.clone() {
            Some(ty) => self.coerce(value, &ty),
            None => value,
        }
    }

    pub(super) fn leavable(&mut self, handle: &Ident, body: TokenStream) -> TokenStream {
        let value = self.temporary("value");
        quote!({ let #handle = __xpu::Label::block(); let #value = #body; #handle.close_block(#value) })
    }

    /// The statements that leave a block unless a condition holds, and bind the variables of its `let`s.
    fn require(&mut self, condition: &Expr, otherwise: &Ident) -> Result<TokenStream> {
        let require = |part: &Expr| match part {
            Expr::Let(test) => self
                .subject(&test.expr, [&*test.pat])
                .and_then(|subject| self.bind(&test.pat, subject, Some(otherwise))),
            other => self.value(other).map(|holds| quote_spanned!(other.span()=> #otherwise.leave_unless(#holds);)),
        };
        conjuncts(condition).into_iter().map(require).collect()
    }

    /// A statement that leaves `end` with a value, unless `tests` leave it first, by the label that they are given.
    fn attempt(
        &mut self,
        end: &Ident,
        tests: impl FnOnce(&mut Self, &Ident) -> Result<TokenStream>,
        value: &Expr,
    ) -> Result<TokenStream> {
        let next = self.temporary("label");
        let (tests, value) = (tests(self, &next)?, self.value(value)?);
        let tried = self.leavable(&next, quote!({ #tests #end.leave(#value); __xpu::unit() }));
        Ok(quote!(#tried;))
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
        let body = inside(self, &handle)?;
        self.targets.pop();
        let Some(name) = label.map(|label| variable_of(&label.name)) else { return Ok((handle, body)) };
        let body = quote!({ let #name = #handle; #body });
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
                let otherwise = |lowering: &mut Self| {
                    branch.else_branch.as_ref().map_or(Ok(quote!(__xpu::unit())), |(_, other)| lowering.value(other))
                };
                if !conjuncts(&branch.cond).iter().any(|part| matches!(part, Expr::Let(_))) {
                    let (condition, then, otherwise) =
                        (self.value(&branch.cond)?, self.block(&branch.then_branch)?, otherwise(self)?);
                    return Ok(self.choose(condition, then, otherwise));
                }
                let then =
                    Expr::Block(syn::ExprBlock { attrs: Vec::new(), label: None, block: branch.then_branch.clone() });
                let end = self.temporary("label");
                let (then, otherwise) = (
                    self.attempt(&end, |lowering, next| lowering.require(&branch.cond, next), &then)?,
                    otherwise(self)?,
                );
                self.leavable(&end, quote!({ #then #otherwise }))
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
                    let (test, body) = (lowering.require(&repeated.cond, handle)?, lowering.block(&repeated.body)?);
                    Ok(quote!({ #test #body }))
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
                let value = jump.expr.as_ref().map_or(Ok(quote!(__xpu::unit())), |value| self.value(value))?;
                let (value, handle) = (self.returned(value), &self.exit.handle);
                let jump = quote!({ #handle.leave(#value); __xpu::never() });
                self.exit.is_used = true;
                jump
            }
            _ => return refuse(expression, "a kernel cannot have this kind of expression; do it on the host"),
        })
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
            other => self.value(other).map(|items| quote_spanned!(other.span()=> __xpu::iterate(#items)))?,
        };
        let number = self.temporary("number");
        let (handle, body) = self.targeted(counted.label.as_ref(), true, |lowering, _| {
            let (binding, body) =
                (lowering.bind(&counted.pat, number.to_token_stream(), None)?, lowering.block(&counted.body)?);
            Ok(quote!({ #binding #body }))
        })?;
        Ok(self.close_loop(quote!(let (#handle, #number) = #open;), &handle, body))
    }

    /// Tries the arms in turn. rustc has checked the host form, so the last one is sure to match.
    fn choice(&mut self, choice: &ExprMatch) -> Result<TokenStream> {
        let (subject, end, mut arms) = (self.temporary("subject"), self.temporary("label"), Vec::new());
        let value = self.subject(&choice.expr, choice.arms.iter().map(|arm| &arm.pat))?;
        for (number, arm) in choice.arms.iter().enumerate() {
            let (pattern, guard) = match &arm.pat {
                Pat::Guard(guarded) => (&*guarded.pat, Some(&guarded.guard)),
                pattern => (pattern, None),
            };
            if number + 1 == choice.arms.len() {
                let (bindings, value) = (self.bind(pattern, quote!(#subject), None)?, self.value(&arm.body)?);
                arms.push(quote!({ #bindings #value }));
                break;
            }
            // Rust tries a guard again for each case that matches.
            let cases = if guard.is_some() { cases_of(pattern) } else { vec![pattern.clone()] };
            for case in &cases {
                let tests = |lowering: &mut Self, next: &Ident| {
                    let bindings = lowering.bind(case, quote!(#subject), Some(next))?;
                    guard.map(|guard| lowering.require(guard, next)).transpose().map(|guard| quote!(#bindings #guard))
                };
                arms.push(self.attempt(&end, tests, &arm.body)?);
            }
        }
        let arms = self.leavable(&end, quote!({ #(#arms)* }));
        Ok(quote!({ let #subject = #value; #arms }))
    }
}
