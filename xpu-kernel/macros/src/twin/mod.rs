//! The twin: the user's body over handles, with a call of the runtime for each construct. This is also where anything
//! outside the subset is refused.

mod calls;
mod expressions;
mod flow;
mod patterns;

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::{
    Block, Error, Expr, ExprMacro, Ident, Item, ItemFn, Lifetime, Local, Pat, Result, Stmt, Type, spanned::Spanned,
};

use crate::{
    function::parameters,
    vocabulary::{peel_type, temporary},
};

pub(crate) struct Twin {
    /// Its one parameter, a tuple.
    pub(crate) pattern: TokenStream,
    pub(crate) types: TokenStream,
    pub(crate) body: TokenStream,
    /// For each call, the callee's `MUST_NOT_RECURSE`.
    pub(crate) callees: Vec<TokenStream>,
}

/// What the user's code can name in one block.
#[derive(Default)]
struct Scope {
    variables: Vec<Variable>,
    imports: Vec<TokenStream>,
}

struct Variable {
    name: Ident,
    /// It is a `&[T]` parameter.
    is_table: bool,
}

/// A loop or a labelled block, and the variable that holds its handle.
struct Target {
    label: Option<Lifetime>,
    is_loop: bool,
    handle: Ident,
}

struct Lowering<'a> {
    root: &'a TokenStream,
    /// The function's name. An operator has none.
    name: Option<&'a Ident>,
    /// The variables from outside that an operator has named.
    captures: Vec<Ident>,
    scopes: Vec<Scope>,
    targets: Vec<Target>,
    /// The handle that `return` leaves, and whether anything has used it.
    exit: (Ident, bool),
    callees: Vec<TokenStream>,
    serial: usize,
}

/// An operator's twin, apart from its captures.
pub(crate) struct OperatorTwin {
    pub(crate) names: Vec<Ident>,
    pub(crate) body: TokenStream,
}

/// Gives the twin, and the variables that it captures.
pub(crate) fn lower_operator(root: &TokenStream, closure: &syn::ExprClosure) -> Result<(OperatorTwin, Vec<Ident>)> {
    let mut lowering = Lowering::new(root, None);
    let names: Vec<_> = closure.inputs.iter().map(|_| lowering.temporary("parameter")).collect();
    let body = lowering.closure_body(closure, &names)?;
    Ok((OperatorTwin { names, body }, lowering.captures))
}

pub(crate) fn lower(root: &TokenStream, function: &ItemFn) -> Result<Twin> {
    let mut lowering = Lowering::new(root, Some(&function.sig.ident));
    let (mut names, mut types, mut bindings) = (Vec::new(), Vec::new(), Vec::new());
    for parameter in parameters(&function.sig) {
        let name = lowering.temporary("argument");
        types.push(match slice_element(&parameter.ty) {
            Some(element) => quote!(impl #root::__private::twin::IntoSlice<#element>),
            None => lowering.handle_type(&parameter.ty)?,
        });
        let value = lowering.coerce(name.to_token_stream(), &parameter.ty)?;
        bindings.push(lowering.bind(&parameter.pat, value)?);
        let is_shared =
            matches!(peel_type(&parameter.ty), Type::Reference(reference) if reference.mutability.is_none());
        if let (Pat::Ident(_), Some(variable)) = (&*parameter.pat, lowering.scopes[0].variables.last_mut()) {
            variable.is_table = is_shared && slice_element(&parameter.ty).is_some();
        }
        names.push(name);
    }
    let (call, body) = (lowering.temporary("call"), lowering.body(|lowering| lowering.block(&function.block))?);
    let body = quote! {
        let ::core::option::Option::Some(#call) = __xpu::Call::enter() else { return __xpu::never() };
        #(#bindings)*
        #body
    };
    Ok(Twin { pattern: quote!((#(#names,)*)), types: quote!((#(#types,)*)), body, callees: lowering.callees })
}

fn slice_element(ty: &Type) -> Option<&Type> {
    let Type::Reference(reference) = peel_type(ty) else { return None };
    if let Type::Slice(slice) = peel_type(&reference.elem) { Some(&slice.elem) } else { None }
}

fn refuse<T>(culprit: impl ToTokens, message: &str) -> Result<T> {
    Err(Error::new_spanned(culprit, message))
}

impl<'a> Lowering<'a> {
    fn new(root: &'a TokenStream, name: Option<&'a Ident>) -> Self {
        let (scopes, exit) = (vec![Scope::default()], (temporary("exit", 0), false));
        Self { root, name, captures: Vec::new(), scopes, targets: Vec::new(), exit, callees: Vec::new(), serial: 0 }
    }

    fn temporary(&mut self, name: &str) -> Ident {
        self.serial += 1;
        temporary(name, self.serial)
    }

    fn variable(&self, expression: &Expr) -> Option<&Variable> {
        let Expr::Path(path) = expression else { return None };
        let name = path.path.get_ident().filter(|_| path.qself.is_none())?;
        self.scopes.iter().rev().flat_map(|scope| scope.variables.iter().rev()).find(|variable| variable.name == *name)
    }

    fn scoped<T>(&mut self, inside: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.scopes.push(Scope::default());
        let lowered = inside(self);
        self.scopes.pop();
        lowered
    }

    /// The type of the handle for a value of this type.
    fn handle_type(&self, ty: &Type) -> Result<TokenStream> {
        let root = self.root;
        match peel_type(ty) {
            Type::Reference(reference) => {
                let target = &reference.elem;
                Ok(quote!(#root::__private::twin::Ref<#target>))
            }
            Type::ImplTrait(_) => {
                refuse(ty, "a kernel has no `impl Trait`; write a type parameter, such as `T: Float`")
            }
            Type::Infer(_) => Ok(quote!(_)),
            _ => Ok(quote!(#root::__private::twin::Val<#ty>)),
        }
    }

    /// The handle, as one of this type.
    fn coerce(&mut self, value: TokenStream, ty: &Type) -> Result<TokenStream> {
        if let Some(element) = slice_element(ty) {
            return Ok(quote_spanned!(ty.span()=> __xpu::IntoSlice::<#element>::into_slice(#value)));
        }
        let (name, ty) = (self.temporary("typed"), self.handle_type(ty)?);
        Ok(quote!({ let #name: #ty = #value; #name }))
    }

    fn block(&mut self, block: &Block) -> Result<TokenStream> {
        self.scoped(|lowering| {
            let imports = block.stmts.iter().filter(|statement| matches!(statement, Stmt::Item(Item::Use(_))));
            lowering
                .scopes
                .last_mut()
                .into_iter()
                .for_each(|scope| scope.imports.extend(imports.clone().map(ToTokens::to_token_stream)));
            let mut lowered = Vec::new();
            for (number, statement) in block.stmts.iter().enumerate() {
                let (expression, has_semicolon) = match statement {
                    Stmt::Local(local) => {
                        lowered.push(lowering.local(local)?);
                        continue;
                    }
                    Stmt::Item(Item::Const(_) | Item::Use(_) | Item::Type(_)) => {
                        lowered.push(statement.to_token_stream());
                        continue;
                    }
                    Stmt::Item(item) => {
                        return refuse(
                            item,
                            "a kernel can hold only `const`, `type` and `use` items; move this one out",
                        );
                    }
                    Stmt::Expr(expression, semicolon) => (expression, semicolon.is_some()),
                    Stmt::Macro(call) => (
                        &Expr::Macro(ExprMacro { attrs: Vec::new(), mac: call.mac.clone() }),
                        call.semi_token.is_some(),
                    ),
                };
                let value = lowering.value(expression)?;
                if !has_semicolon && number + 1 == block.stmts.len() {
                    return Ok(quote_spanned!(expression.span()=> { #(#lowered)* (#value) }));
                }
                // Nothing else would tell rustc the type of an expression that does not return.
                let ty = (!has_semicolon || flow::diverges(expression)).then(|| quote!(: __xpu::Val<()>));
                lowered.push(quote!(let _ #ty = #value;));
            }
            let end = if flow::block_diverges(block) { quote!(__xpu::never()) } else { quote!(__xpu::unit()) };
            Ok(quote_spanned!(block.span()=> { #(#lowered)* #end }))
        })
    }

    fn local(&mut self, local: &Local) -> Result<TokenStream> {
        let (pattern, ty) =
            if let Pat::Type(typed) = &local.pat { (&*typed.pat, Some(&*typed.ty)) } else { (&local.pat, None) };
        let Some(init) = &local.init else { return self.declare(pattern, ty) };
        if let Some((keyword, _)) = &init.diverge {
            return refuse(keyword, "a kernel has no `let ... else`; write an `if` or a `match`");
        }
        let value = self.value(&init.expr)?;
        self.bind(&local.pat, value)
    }
}
