//! `#[function]` on an `impl` or a trait.
//!
//! Each method gets its host form and its symbolic form as hidden functions beside it. The host form is a method like the original,
//! so rustc finds it in the same way. A symbolic form takes a handle, on which no method of the user's could be. So a third function,
//! the *finder*, has the original's receiver, and the symbolic form calls it in code that never runs. Its result's type names a
//! *relay*: a struct that is defined here, whose method of the original's name calls the symbolic form.

use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote};
use syn::{
    Error, GenericParam, Generics, Ident, ImplItem, ItemImpl, ItemTrait, Receiver, ReceiverKind, Result, Token,
    TraitItem, Visibility, parse_quote, visit_mut::VisitMut,
};

use crate::{
    function::Function,
    signature::{self, Mirror},
    vocabulary::{self, FINDER, HOST, NUMBER_FINDER, NUMBER_HOST, SYMBOLIC, operator_method, replace_names, suffixed},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Author {
    User,
    /// The library gives Rust's own types methods that they have already, so only the hidden forms are made.
    Library,
}

/// `None` for `self`, and otherwise whether it is `&mut self`.
pub(crate) fn borrow_of(receiver: &Receiver) -> Option<Option<Token![mut]>> {
    if let ReceiverKind::Reference(_, _, mutability) = receiver.kind { Some(mutability) } else { None }
}

/// The struct that leads from the finders of one `impl` or trait to its symbolic forms.
struct Relay {
    name: Ident,
    /// With their bounds, and with no `Self` in them.
    generics: Generics,
    /// What stands for `Self` there, and the type or trait that has the symbolic forms.
    own_type: TokenStream,
    owner: TokenStream,
    /// The relay's type, as the finders write it.
    found: TokenStream,
    methods: TokenStream,
}

fn without_self(tokens: TokenStream, own_type: &TokenStream) -> TokenStream {
    let is_name = syn::parse2::<Ident>(own_type.clone()).is_ok();
    replace_names(tokens, &|name, is_path| {
        (name == "Self").then(|| if is_path && !is_name { quote!(<#own_type>) } else { own_type.clone() })
    })
}

impl Relay {
    /// Gives the hidden functions by which a call of this method finds its forms.
    fn add(&mut self, function: &Function<'_>, outer: &Generics) -> Result<TokenStream> {
        let (Function { root, vis, sig, .. }, Some(receiver)) = (function, function.sig.receiver()) else {
            return Ok(quote!());
        };
        let (name, runtime, borrow) = (&sig.ident, quote!(#root::__private::symbolic), borrow_of(receiver));
        let (symbolic, types) =
            (signature::symbolic(root, sig, Some(outer), true), signature::generic_arguments(&sig.generics));
        let (declaration, handles) =
            (symbolic.declaration(name, quote!(self,)), symbolic.parameters.iter().map(|(.., handle)| handle));
        let (owner, symbolic_name) = (&self.owner, suffixed(name, SYMBOLIC));
        let declaration = without_self(declaration, &self.own_type);
        let call =
            without_self(quote!(#symbolic_name #types(#runtime::Val::of(self.0), #(#handles),*)), &self.own_type);
        // A trait's methods are as public as the trait, and so as its relay.
        let own_vis = if self.own_type.to_string() == "__Self" { quote!(pub) } else { quote!(#vis) };
        self.methods.extend(quote!(#[track_caller] #own_vis #declaration { #owner::#call }));

        let kind = format_ident!(
            "{}",
            borrow.map_or("ByValue", |mutability| if mutability.is_some() { "ByMut" } else { "ByRef" })
        );
        let (found, hidden) = (
            &self.found,
            quote!(#[doc(hidden)] #[allow(dead_code, private_interfaces, clippy::all, clippy::pedantic)]),
        );
        let finds = quote!(-> #runtime::Found<#found, Self, #runtime::#kind>);
        if !vocabulary::is_number_method(name, sig.inputs.len() - 1) {
            let (finder, sized) =
                (suffixed(name, FINDER), borrow.is_none().then(|| quote!(where Self: ::core::marker::Sized)));
            let borrow = borrow.map(|mutability| quote!(&#mutability));
            return Ok(quote!(#hidden #vis fn #finder(#borrow self) #finds #sized { #runtime::diverge() }));
        }
        if borrow.is_some_and(|mutability| mutability.is_some()) {
            let advice = format!(
                "numbers have a method `{name}`, so in a kernel one of that name takes `self` or `&self`; rename this one"
            );
            return Err(Error::new(name.span(), advice));
        }
        // With `&self`, these rank below the method that a number has in Rust, and above one that kernels lend it.
        let mut lent = signature::host(root, sig, suffixed(name, NUMBER_HOST));
        lent.inputs[0] = parse_quote!(&self);
        let names = Vec::from_iter((1..lent.inputs.len()).map(|number| vocabulary::temporary("argument", number)));
        for (input, name) in lent.inputs.iter_mut().skip(1).zip(&names) {
            if let syn::FnArg::Typed(typed) = input {
                *typed.pat = parse_quote!(#name);
            }
        }
        let (finder, host, own) = (
            suffixed(name, NUMBER_FINDER),
            suffixed(name, HOST),
            if borrow.is_some() { quote!(self) } else { quote!(*self) },
        );
        let owner = replace_names(owner.clone(), &|name, _| (name == "__Self").then(|| quote!(Self)));
        Ok(quote! {
            #hidden #[inline(always)] #vis #lent { #owner::#host #types(#own, #(#names),*) }
            #hidden #vis fn #finder(&self) #finds { #runtime::diverge() }
        })
    }

    fn definition(&self, root: &TokenStream, vis: TokenStream) -> TokenStream {
        let (Self { name, generics, methods, .. }, runtime) = (self, quote!(#root::__private::symbolic));
        let (mut bare, mut phantoms) = (Vec::new(), Vec::new());
        for parameter in &generics.params {
            match parameter {
                GenericParam::Type(syn::TypeParam { ident, .. }) => {
                    bare.push(quote!(#ident: ?::core::marker::Sized));
                    phantoms.push(quote!(*const #ident));
                }
                GenericParam::Lifetime(syn::LifetimeParam { lifetime, .. }) => {
                    bare.push(quote!(#lifetime));
                    phantoms.push(quote!(&#lifetime ()));
                }
                GenericParam::Const(syn::ConstParam { ident, ty, .. }) => bare.push(quote!(const #ident: #ty)),
            }
        }
        let (parameters, arguments, bounds) = generics.split_for_impl();
        quote! {
            #[doc(hidden)]
            #[allow(dead_code, missing_debug_implementations, unreachable_pub, non_camel_case_types)]
            #vis struct #name<#(#bare),*>(#runtime::Id, ::core::marker::PhantomData<(#(#phantoms,)*)>);

            impl<#(#bare),*> #runtime::Relay for #name #arguments {
                fn of(receiver: #runtime::Id) -> Self {
                    Self(receiver, ::core::marker::PhantomData)
                }
            }

            #[allow(dead_code, unused, missing_docs, unreachable_pub, private_interfaces, private_bounds, clippy::all, clippy::pedantic)]
            impl #parameters #name #arguments #bounds { #methods }
        }
    }
}

/// What an implementation of a marked trait lacks if it is not marked itself, which rustc then names.
fn marked_constant() -> Ident {
    format_ident!("THIS_IMPL_NEEDS_THE_ATTRIBUTE_XPU_FUNCTION")
}

pub(crate) fn implementation(root: &TokenStream, mut block: ItemImpl, author: Author) -> Result<TokenStream> {
    let named = block.trait_.as_ref().map(|(path, _)| path.clone());
    // A kernel evaluates `default()` as a constant, and copies whatever it clones.
    if named.as_ref().is_some_and(|path| ["Default", "Clone", "Copy", "Eq"].contains(&&*vocabulary::last_name(path))) {
        return Ok(block.into_token_stream());
    }
    if let Some(path) = named
        .as_ref()
        .filter(|path| ["Deref", "DerefMut", "Drop", "Iterator", "Sum", "Ord"].contains(&&*vocabulary::last_name(path)))
    {
        let advice = format!(
            "kernels do not use `{}`; leave this `impl` unmarked, and give kernels a method",
            vocabulary::last_name(path)
        );
        return Err(Error::new_spanned(path, advice));
    }
    if author == Author::User {
        Mirror(root).visit_generics_mut(&mut block.generics);
    }
    let mirror = named.as_ref().and_then(|path| vocabulary::mirrored(root, path));
    let ItemImpl { attrs, generics, self_ty, items, .. } = &block;
    let owner = mirror
        .clone()
        .or(named.as_ref().map(ToTokens::to_token_stream))
        .map_or(quote!(Self), |named| quote!(<Self as #named>));
    let (parameters, arguments, bounds) = generics.split_for_impl();
    let mut relay = named.is_none().then(|| {
        let own_type = signature::Static(Vec::new()).ty(self_ty).into_token_stream();
        let (own, own_bounds) = (without_self(quote!(#generics), &own_type), without_self(quote!(#bounds), &own_type));
        let generics = Generics { where_clause: parse_quote!(#own_bounds), ..parse_quote!(#own) };
        let (name, found) = (format_ident!("__Methods"), quote!(__Methods #arguments));
        Relay { name, generics, owner: quote!(<#own_type>), own_type, found, methods: quote!() }
    });

    let (mut plain, mut hidden, mut types) = (TokenStream::new(), TokenStream::new(), TokenStream::new());
    for item in items {
        let ImplItem::Fn(method) = item else {
            item.to_tokens(&mut plain);
            item.to_tokens(&mut types);
            continue;
        };
        let function = Function::new(root, &method.attrs, &method.vis, &method.sig, Some(method.block.clone()))?;
        let name = if mirror.is_some() { operator_method(&method.sig.ident) } else { method.sig.ident.clone() };
        let host = suffixed(&name, HOST);
        plain.extend(function.plain_form(quote!(#owner::#host)));
        hidden.extend(function.symbolic_form(&suffixed(&name, SYMBOLIC), Some(generics), named.is_none())?.0);
        hidden.extend(function.host_form(host));
        if let Some(relay) = &mut relay {
            hidden.extend(relay.add(&function, generics)?);
        }
    }
    let header = |named: &dyn ToTokens| quote!(#(#attrs)* impl #parameters #named for #self_ty #bounds);
    Ok(match (relay, mirror, author) {
        (Some(relay), ..) => {
            let relay = relay.definition(root, quote!(pub));
            quote!(#(#attrs)* impl #parameters #self_ty #bounds { #plain } const _: () = { impl #parameters #self_ty #bounds { #hidden } #relay };)
        }
        (_, Some(mirror), _) => {
            let (ours, rusts) = (header(&mirror), header(&named));
            let rusts = (author == Author::User).then(|| quote!(#rusts { #plain }));
            quote!(#rusts #ours { #types #hidden })
        }
        (_, None, Author::Library) => [header(&named), quote!({ #types #hidden })].into_iter().collect(),
        (_, None, Author::User) => {
            let (header, constant) = (header(&named), marked_constant());
            quote!(#header { const #constant: () = (); #plain #hidden })
        }
    })
}

pub(crate) fn declaration(root: &TokenStream, mut declared: ItemTrait, author: Author) -> Result<TokenStream> {
    if author == Author::User {
        Mirror(root).visit_generics_mut(&mut declared.generics);
        Mirror(root).bounds(&mut declared.supertraits);
    }
    let ItemTrait { attrs, vis, ident, generics, mut supertraits, items, .. } = declared;
    let (_, arguments, bounds) = generics.split_for_impl();
    let (name, own_type) = (format_ident!("__{ident}Relay"), quote!(__Self));
    let (own, own_bounds) = (without_self(quote!(#generics), &own_type), without_self(quote!(#bounds), &own_type));
    let mut own = Generics { where_clause: parse_quote!(#own_bounds), ..parse_quote!(#own) };
    own.params.push(parse_quote!(__Self: ?::core::marker::Sized + #ident #arguments));
    let found =
        replace_names(own.split_for_impl().1.into_token_stream(), &|name, _| (name == "__Self").then(|| quote!(Self)));
    let mut relay = Relay {
        found: quote!(#name #found),
        name,
        generics: own,
        own_type,
        owner: quote!(<__Self as #ident #arguments>),
        methods: quote!(),
    };

    let mut members = TokenStream::new();
    for item in items {
        let TraitItem::Fn(method) = item else {
            item.to_tokens(&mut members);
            continue;
        };
        let function = Function::new(root, &method.attrs, &Visibility::Inherited, &method.sig, method.default)?;
        let (name, host) = (&method.sig.ident, suffixed(&method.sig.ident, HOST));
        if author == Author::User {
            members.extend(function.plain_form(quote!(<Self as #ident #arguments>::#host)));
        }
        if method.sig.receiver().is_some() && vocabulary::is_number_method(name, method.sig.inputs.len() - 1) {
            supertraits.push(parse_quote!(#root::Value));
        }
        members.extend(function.symbolic_form(&suffixed(name, SYMBOLIC), Some(&generics), false)?.0);
        members.extend(function.host_form(host));
        members.extend(relay.add(&function, &generics)?);
    }
    let constant = (author == Author::User).then(marked_constant).into_iter();
    let relay = relay.definition(root, quote!(#vis));
    Ok(quote! {
        #(#attrs)*
        #vis trait #ident #generics: #supertraits #bounds {
            #(#[doc(hidden)] #[allow(dead_code)] const #constant: ();)*
            #members
        }
        #relay
    })
}
