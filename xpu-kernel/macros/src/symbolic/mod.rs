//! The symbolic form: the user's body over handles, with a call of the runtime for each construct. This is also where anything
//! outside the language is refused.
//!
//! The handle of a `T` is a `Val<T>`, for references too. Where only rustc can tell a type, as for a field or a pattern's
//! variable, the symbolic form has the user's own construct in code that [never runs](type_of). A closure has no handle: it stays a
//! closure, which takes and gives handles.

mod calls;
mod expressions;
mod flow;
mod patterns;

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::{Block, Error, Expr, Ident, Item, Lifetime, Local, Pat, Result, ReturnType, Stmt, Type, spanned::Spanned};

use crate::{
    function::Function,
    host, resolve,
    signature::{self, Static, closure_type, parameters},
    vocabulary::{peel_type, temporary},
};

/// A loop or a labelled block, and the variable that holds its handle.
struct Target {
    label: Option<Lifetime>,
    is_loop: bool,
    handle: Ident,
}

/// Where `return` goes.
struct Exit {
    handle: Ident,
    is_used: bool,
    ty: Option<Type>,
}

struct Lowering<'a> {
    root: &'a TokenStream,
    /// The name of a free function.
    name: Option<&'a Ident>,
    lifetimes: Static,
    /// The `use` items of each open block.
    imports: Vec<Vec<TokenStream>>,
    targets: Vec<Target>,
    exit: Exit,
    /// For each call of a free function, its `MUST_NOT_RECURSE`.
    callees: Vec<TokenStream>,
    /// The methods of numbers that it may call.
    numbers: Vec<Ident>,
    serial: usize,
}

/// A variable's name in the symbolic form, which has no `self`.
pub(crate) fn own_name(name: &Ident) -> Ident {
    if name == "self" { Ident::new("__xpu_self", name.span()) } else { name.clone() }
}

/// A handle of nothing, whose type is that of the expression. That is neither run nor borrow-checked.
fn type_of(expression: TokenStream) -> TokenStream {
    quote_spanned!(expression.span()=> (if false { __xpu::diverge(); #expression } else { __xpu::unknown() }))
}

/// Gives the name of its one parameter, and its body.
pub(crate) fn lower_operator(
    root: &TokenStream,
    pattern: &Pat,
    body: &Block,
    output: &ReturnType,
) -> Result<(Ident, TokenStream)> {
    let mut lowering = Lowering::new(root, None, Static(Vec::new()));
    let handle = lowering.temporary("parameter");
    let (bindings, body) = (
        lowering.bind(pattern, quote!(#handle), None)?,
        lowering.body(output, flow::block_diverges(body), |lowering| lowering.block(body))?,
    );
    let imports = host::imports(root, "symbolic", &lowering.numbers);
    Ok((handle, quote!({ #imports #bindings #body })))
}

/// Gives the symbolic form's body, and the guards of the functions that it calls.
pub(crate) fn lower(
    function: &Function<'_>,
    body: &Block,
    symbolic: &signature::Symbolic,
    is_free: bool,
) -> Result<(TokenStream, Vec<TokenStream>)> {
    let (sig, mut bindings) = (&function.sig, Vec::new());
    let mut lowering = Lowering::new(function.root, is_free.then_some(&sig.ident), Static::of(sig));
    if let Some(receiver) = sig.receiver() {
        let own = own_name(&receiver.self_token.into());
        bindings.push(patterns::variable(&own, receiver.mutability.is_some(), quote!(#own)));
    }
    for (typed, (.., handle)) in parameters(sig).zip(&symbolic.parameters) {
        let pattern = &typed.pat;
        bindings.push(match closure_type(&sig.generics, &typed.ty) {
            Some(_) => quote!(let #pattern = #handle;),
            None => lowering.bind(pattern, handle.clone(), None)?,
        });
    }
    let (call, body) = (
        lowering.temporary("call"),
        lowering.body(&sig.output, flow::block_diverges(body), |lowering| lowering.block(body))?,
    );
    let imports = host::imports(function.root, "symbolic", &lowering.numbers);
    let body = quote!({
        #imports
        let ::core::option::Option::Some(#call) = __xpu::Call::enter() else { return __xpu::never() };
        #(#bindings)*
        #body
    });
    Ok((body, lowering.callees))
}

fn refuse<T>(culprit: impl ToTokens, message: &str) -> Result<T> {
    Err(Error::new_spanned(culprit, message))
}

impl<'a> Lowering<'a> {
    fn new(root: &'a TokenStream, name: Option<&'a Ident>, lifetimes: Static) -> Self {
        let exit = Exit { handle: temporary("exit", 0), is_used: false, ty: None };
        let (imports, targets, callees, numbers) = Default::default();
        Self { root, name, lifetimes, imports, targets, exit, callees, numbers, serial: 0 }
    }

    fn temporary(&mut self, name: &str) -> Ident {
        self.serial += 1;
        temporary(name, self.serial)
    }

    /// The handle, as one of this type.
    fn coerce(&mut self, value: TokenStream, ty: &Type) -> TokenStream {
        let (name, own) = (self.temporary("typed"), self.lifetimes.ty(ty));
        match peel_type(ty) {
            Type::Reference(to) if !matches!(*to.elem, Type::Infer(_)) => {
                quote_spanned!(ty.span()=> __xpu::coerce::<#own, _>(#value))
            }
            _ => quote_spanned!(ty.span()=> { let #name: __xpu::Val<#own> = #value; #name }),
        }
    }

    fn block(&mut self, block: &Block) -> Result<TokenStream> {
        let imports = block.stmts.iter().filter(|statement| matches!(statement, Stmt::Item(Item::Use(_))));
        self.imports.push(imports.map(ToTokens::to_token_stream).collect());
        let lowered = self.statements(block);
        self.imports.pop();
        lowered
    }

    fn statements(&mut self, block: &Block) -> Result<TokenStream> {
        let mut lowered = Vec::new();
        for (number, statement) in block.stmts.iter().enumerate() {
            match statement {
                Stmt::Local(local) => lowered.push(self.local(local)?),
                Stmt::Item(Item::Const(_) | Item::Use(_) | Item::Type(_)) => lowered.push(statement.to_token_stream()),
                Stmt::Item(item) => {
                    return refuse(item, "a kernel can hold only `const`, `type` and `use` items; move this one out");
                }
                // What is verbatim is for the host form, and macros have been written out.
                Stmt::Expr(Expr::Verbatim(_), _) | Stmt::Macro(_) => {}
                Stmt::Expr(expression, None) if number + 1 == block.stmts.len() => {
                    let value = self.value(expression)?;
                    return Ok(quote_spanned!(expression.span()=> { #(#lowered)* (#value) }));
                }
                Stmt::Expr(expression, semicolon) => {
                    // Nothing else would tell rustc the type of an expression that does not return.
                    let ty = (semicolon.is_none() || flow::diverges(expression)).then(|| quote!(: __xpu::Val<()>));
                    let value = self.value(expression)?;
                    lowered.push(quote!(let _ #ty = #value;));
                }
            }
        }
        let end = if flow::block_diverges(block) { quote!(__xpu::never()) } else { quote!(__xpu::unit()) };
        Ok(quote_spanned!(block.span()=> { #(#lowered)* #end }))
    }

    fn local(&mut self, local: &Local) -> Result<TokenStream> {
        let (pattern, ty) =
            if let Pat::Type(typed) = &local.pat { (&*typed.pat, Some(&*typed.ty)) } else { (&local.pat, None) };
        let Some(init) = &local.init else { return self.declare(pattern, ty) };
        if resolve::is_closure(&init.expr) {
            let closure = self.argument(&init.expr)?;
            return Ok(quote!(let #pattern = #closure;));
        }
        let subject = self.subject(&init.expr, [&local.pat])?;
        let Some((_, otherwise)) = &init.diverge else { return self.bind(&local.pat, subject, None) };

        // The variables must outlive the block that a mismatch leaves, so they are its value.
        let ([end, mismatch], names) = (["label"; 2].map(|name| self.temporary(name)), resolve::bindings(pattern));
        let (bindings, otherwise) = (self.bind(&local.pat, subject, Some(&mismatch))?, self.value(otherwise)?);
        let (all, names_only) = (self.temporary("variables"), Vec::from_iter(names.iter().map(|named| &named.ident)));
        let tuple = type_of(quote!(__xpu::type_of((#(#names_only.ghost(),)*))));
        let tried = self.leavable(
            &mismatch,
            quote!({ #bindings #end.leave(#tuple.with(__xpu::tuple(&[#(#names_only.id()),*]))); __xpu::unit() }),
        );
        let chosen = self.leavable(&end, quote!({ #tried; let _: __xpu::Val<()> = #otherwise; __xpu::never() }));
        let variables = names.iter().enumerate().map(|(number, named)| {
            let is_mutable = named.mutability.is_some() && named.by_ref.is_none();
            patterns::variable(&named.ident, is_mutable, expressions::field(&quote!(#all), &number.into()))
        });
        Ok(quote!(let #all = #chosen; #(#variables)*))
    }
}
