//! `#[function]` and `#[kernel]`. A free function gets a type of its own name, which holds its host form and its symbolic form.

use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote};
use syn::{
    Attribute, Block, Error, Expr, FnArg, Generics, Ident, Item, ItemFn, Pat, Result, Signature, Stmt, Token, Type,
    Visibility,
    parse::{ParseStream, Parser},
    parse_quote,
    visit_mut::VisitMut,
};

use crate::{
    conditional, host, kernel, methods,
    resolve::{CLOSURE, Resolver, TABLE, VARIABLE},
    signature::{self, Mirror, closure_type, parameters},
    symbolic,
    vocabulary::{has_attribute, mentions, peel_type, replace_names, temporary},
};

/// The crate that the expansion names: `default`, unless the options say `crate = path`.
pub(crate) fn crate_path(default: TokenStream, options: TokenStream) -> Result<TokenStream> {
    if options.is_empty() {
        return Ok(default);
    }
    let parse = |input: ParseStream<'_>| {
        input
            .parse::<Token![crate]>()
            .map_err(|error| Error::new(error.span(), "the only option is `crate = path`"))?;
        input.parse::<Token![=]>()?;
        input.parse::<syn::Path>()
    };
    parse.parse2(options).map(ToTokens::into_token_stream)
}

pub(crate) fn expand(root: TokenStream, options: TokenStream, tokens: TokenStream, is_kernel: bool) -> TokenStream {
    let (root, mut item) =
        match crate_path(root, options).and_then(|root| Ok((root, syn::parse2::<Item>(tokens.clone())?))) {
            Ok(parsed) => parsed,
            Err(error) => return [error.into_compile_error(), tokens].into_iter().collect(),
        };
    let name = if is_kernel { quote!(kernel) } else { quote!(function) };
    if let Some(both) = conditional::split(&tokens, |tokens| quote!(#[#root::#name(crate = #root)] #tokens)) {
        return both;
    }
    conditional::Strip.visit_item_mut(&mut item);
    let expansion = match item.clone() {
        Item::Fn(function) => free_function(&root, function, is_kernel),
        Item::Impl(block) if !is_kernel => methods::implementation(&root, block, methods::Author::User),
        Item::Trait(declared) if !is_kernel => methods::declaration(&root, declared, methods::Author::User),
        _ if is_kernel => Err(Error::new(proc_macro2::Span::call_site(), "only a function can be a kernel")),
        _ => Err(Error::new(
            proc_macro2::Span::call_site(),
            "this marks a function, an `impl` or a trait; a type derives `Value` or `Data`",
        )),
    };
    expansion.unwrap_or_else(|error| {
        // The signatures stay, so that callers cause no further errors. The bodies go, with rustc's advice about them.
        Hollow.visit_item_mut(&mut item);
        let error = error.into_compile_error();
        quote!(#error #[allow(unused, clippy::all)] #item)
    })
}

struct Hollow;

impl VisitMut for Hollow {
    fn visit_block_mut(&mut self, block: &mut Block) {
        *block = parse_quote!({ loop {} });
    }

    fn visit_return_type_mut(&mut self, output: &mut syn::ReturnType) {
        if matches!(output, syn::ReturnType::Type(_, ty) if matches!(**ty, Type::ImplTrait(_))) {
            *output = syn::ReturnType::Default;
        }
    }

    fn visit_pat_type_mut(&mut self, typed: &mut syn::PatType) {
        typed.attrs.retain(|attribute| !kernel::is_role(attribute));
    }

    fn visit_expr_mut(&mut self, _: &mut Expr) {}
}

/// A function or a method, from which its forms are made.
pub(crate) struct Function<'a> {
    pub(crate) root: &'a TokenStream,
    pub(crate) attrs: Vec<Attribute>,
    pub(crate) vis: Visibility,
    pub(crate) sig: Signature,
    pub(crate) body: Option<Block>,
}

/// The library can give each form a body of its own, as `forms!({ host }, { symbolic })`.
fn separate_bodies(body: &Block) -> Option<(Block, Block)> {
    let call = match &body.stmts[..] {
        [Stmt::Macro(call)] => &call.mac,
        [Stmt::Expr(Expr::Macro(call), None)] => &call.mac,
        _ => return None,
    };
    let both = |input: ParseStream<'_>| Ok((input.parse()?, input.parse::<Token![,]>().and_then(|_| input.parse())?));
    call.path.is_ident("forms").then(|| call.parse_body_with(both).ok())?
}

impl<'a> Function<'a> {
    pub(crate) fn new(
        root: &'a TokenStream,
        attrs: &[Attribute],
        vis: &Visibility,
        sig: &Signature,
        mut body: Option<Block>,
    ) -> Result<Self> {
        signature::check(sig)?;
        if let Some(role) = parameters(sig).flat_map(|typed| &typed.attrs).find(|attribute| kernel::is_role(attribute))
        {
            return Err(Error::new_spanned(role, "only a `#[kernel]` has such parameters; pass this one as it is"));
        }
        if let Some(keyword) = sig.constness {
            return Err(Error::new_spanned(keyword, "this cannot be `const`; write constants as struct literals"));
        }
        let (mut sig, mut resolver) = (sig.clone(), Resolver::default());
        Mirror(root).visit_signature_mut(&mut sig);
        sig.receiver().into_iter().for_each(|receiver| resolver.declare_self(receiver));
        for typed in parameters(&sig) {
            let is_table = matches!(peel_type(&typed.ty), Type::Reference(to) if to.mutability.is_none() && matches!(peel_type(&to.elem), Type::Slice(_)));
            let mark = if closure_type(&sig.generics, &typed.ty).is_some() {
                CLOSURE
            } else if is_table {
                TABLE
            } else {
                VARIABLE
            };
            resolver.declare(&typed.pat, mark);
        }
        body.iter_mut().filter(|body| separate_bodies(body).is_none()).try_for_each(|body| resolver.run(body))?;
        Ok(Self { root, attrs: attrs.to_vec(), vis: vis.clone(), sig, body })
    }

    /// The attributes of a hidden form: the user's that still apply, and those that keep lints off the expansion.
    fn hidden_attributes(&self, kept: &[&str]) -> TokenStream {
        let own = self.attrs.iter().filter(|attribute| kept.iter().any(|name| attribute.path().is_ident(name)));
        // An expectation would hold for one form alone.
        let own = own
            .map(|attribute| replace_names(quote!(#attribute), &|name, _| (name == "expect").then(|| quote!(allow))));
        quote! {
            #[doc(hidden)]
            #[allow(unused_parens, unused_braces, unreachable_code, dead_code, unstable_name_collisions, unused_imports)]
            #[allow(clippy::all, clippy::pedantic, clippy::nursery, clippy::restriction)]
            #(#own)*
        }
    }

    pub(crate) fn host_form(&self, name: Ident) -> TokenStream {
        let attributes =
            self.hidden_attributes(&["allow", "expect", "warn", "deny", "forbid", "inline", "cold", "track_caller"]);
        let (vis, sig) = (&self.vis, signature::host(self.root, &self.sig, name));
        let Some(body) = &self.body else { return quote!(#attributes #sig;) };
        let inlining =
            (!has_attribute(&self.attrs, "inline") && !has_attribute(&self.attrs, "cold")).then(host::inlining);
        match separate_bodies(body) {
            Some((body, _)) => quote!(#attributes #[allow(unused_variables)] #inlining #vis #sig #body),
            None => {
                let body = host::lower(self.root, body);
                quote!(#attributes #inlining #vis #sig #body)
            }
        }
    }

    /// Gives it with the guard of each function that it calls. The arguments are as for [`signature::symbolic`].
    pub(crate) fn symbolic_form(
        &self,
        name: &Ident,
        outer: Option<&Generics>,
        coerces: bool,
    ) -> Result<(TokenStream, Vec<TokenStream>)> {
        let (root, vis, signature) = (self.root, &self.vis, signature::symbolic(self.root, &self.sig, outer, coerces));
        let receiver = self.sig.receiver().map(|receiver| {
            let (own, mutability) = (symbolic::own_name(&receiver.self_token.into()), methods::borrow_of(receiver));
            let borrow = mutability.map(|mutability| quote!(&'static #mutability));
            quote!(#own: #root::__private::symbolic::Val<#borrow Self>,)
        });
        let (attributes, declaration) =
            (self.hidden_attributes(&["track_caller"]), signature.declaration(name, quote!(#receiver)));
        let (body, callees) = match self.body.as_ref().map(|body| (body, separate_bodies(body))) {
            None => (quote!(;), Vec::new()),
            Some((_, Some((_, body)))) => {
                let (names, handles) = (
                    parameters(&self.sig).map(|typed| &typed.pat),
                    signature.parameters.iter().map(|(.., handle)| handle),
                );
                let body = replace_names(quote!(#body), &|name, is_path| {
                    (name == "self" && !is_path).then(|| symbolic::own_name(name).into_token_stream())
                });
                (quote!({ #(let #names = #handles;)* #body }), Vec::new())
            }
            Some((body, None)) => symbolic::lower(self, body, &signature, outer.is_none())?,
        };
        Ok((
            quote!(#attributes #[allow(unused, non_snake_case, overflowing_literals)] #vis #declaration #body),
            callees,
        ))
    }

    /// The function that ordinary Rust calls. It calls this host form, which then panics at a fault.
    pub(crate) fn plain_form(&self, host: TokenStream) -> TokenStream {
        let (mut sig, mut arguments, Self { root, vis, .. }) = (self.sig.clone(), Vec::new(), self);
        let attrs = self
            .attrs
            .iter()
            .filter(|attribute| !["expect", "inline"].iter().any(|name| attribute.path().is_ident(name)));
        if self.body.is_none() {
            return quote!(#(#attrs)* #sig;);
        }
        for (number, input) in sig.inputs.iter_mut().enumerate() {
            let typed = match input {
                FnArg::Typed(typed) => typed,
                FnArg::Receiver(receiver) => {
                    receiver.mutability = None;
                    arguments.push(receiver.self_token.to_token_stream());
                    continue;
                }
            };
            let name =
                if let Pat::Ident(named) = &*typed.pat { named.ident.clone() } else { temporary("argument", number) };
            let closure = closure_type(&self.sig.generics, &typed.ty);
            let mutability = closure.map(|_| quote!(mut));
            (*typed.pat, typed.attrs) = (parse_quote!(#mutability #name), Vec::new());
            arguments.push(closure.map_or(quote!(#name), |closure| {
                let names = Vec::from_iter((0..closure.inputs.len()).map(|number| temporary("operand", number)));
                let borrow = if let Type::Reference(syn::TypeReference { mutability, .. }) = peel_type(&typed.ty) {
                    Some(quote!(&#mutability))
                } else {
                    None
                };
                quote!(#borrow |#(#names),*| ::core::result::Result::Ok(#name(#(#names),*)))
            }));
        }
        let types = signature::generic_arguments(&sig.generics);
        quote! {
            // Kernels call its host form, so rustc may see no use of the function itself.
            #[inline]
            #[allow(dead_code, unused_mut, clippy::too_many_arguments, clippy::redundant_closure)]
            #(#attrs)*
            #vis #sig { #root::__private::host::or_panic(#host #types(#(#arguments),*)) }
        }
    }

    /// The type of its name, with both forms, and with `more` functions.
    pub(crate) fn holder(&self, documentation: TokenStream, more: TokenStream) -> Result<TokenStream> {
        let (Self { root, vis, .. }, name) = (self, &self.sig.ident);
        let (symbolic, callees) = self.symbolic_form(&format_ident!("symbolic"), None, true)?;
        let host = self.host_form(format_ident!("host"));
        Ok(quote! {
            #documentation
            #[allow(non_camel_case_types, dead_code, missing_debug_implementations, missing_copy_implementations)]
            #vis enum #name {}

            impl #name {
                #host
            }

            #[allow(unused, non_snake_case, clippy::all, clippy::pedantic, clippy::undocumented_unsafe_blocks)]
            impl #name {
                // A function that calls itself, by way of others, makes this constant depend on itself.
                #[doc(hidden)]
                #vis const MUST_NOT_RECURSE: () = {
                    use #root::__private::symbolic as __xpu;
                    #(#callees;)*
                };

                #symbolic
                #more
            }

            const _: () = #name::MUST_NOT_RECURSE;
        })
    }
}

fn free_function(root: &TokenStream, mut item: ItemFn, is_kernel: bool) -> Result<TokenStream> {
    if item.sig.receiver().is_some() || mentions(quote!(#item), "Self") {
        let advice = if is_kernel {
            "a kernel is a free function; move it out of the `impl`, and take the value as a parameter"
        } else {
            "put `#[xpu::function]` on the whole `impl` or trait, and not on its function"
        };
        return Err(Error::new(item.sig.ident.span(), advice));
    }
    let marked = item.sig.clone();
    if is_kernel {
        // What an `unsafe` kernel may do comes with its parameters, so its body is like any other.
        item.sig.safety = Default::default();
        Hollow.visit_signature_mut(&mut item.sig);
    }
    let launcher = is_kernel.then(|| kernel::launcher(root, &item.vis, marked)).transpose()?;
    let (function, name) =
        (Function::new(root, &item.attrs, &item.vis, &item.sig, Some(*item.block))?, &item.sig.ident);
    let description = format!("Launches the kernel [`{name}()`].");
    let documentation = if is_kernel { quote!(#[doc = #description]) } else { quote!(#[doc(hidden)]) };
    let (plain, holder) =
        (function.plain_form(quote!(#name::host)), function.holder(documentation, quote!(#launcher))?);
    Ok(quote!(#plain #holder))
}
