//! A marked function's signature in each form.
//!
//! The host form returns an `Outcome`, and so does each closure that it takes. The symbolic form takes and returns handles, and its
//! closures do. A handle borrows nothing, so all its lifetimes are `'static`.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::{
    Error, FnArg, GenericParam, Generics, Ident, Lifetime, ParenthesizedGenericArguments, PatType, PathArguments,
    ReceiverKind, Result, ReturnType, Signature, Token, Type, TypeParamBound, WherePredicate, parse_quote,
    punctuated::Punctuated,
    visit_mut::{self, VisitMut},
};

use crate::vocabulary::{self, peel_type, temporary};

type Bounds = Punctuated<TypeParamBound, Token![+]>;

pub(crate) fn parameters(signature: &Signature) -> impl Iterator<Item = &PatType> {
    signature.inputs.iter().filter_map(|input| if let FnArg::Typed(typed) = input { Some(typed) } else { None })
}

pub(crate) fn result_type(output: &ReturnType) -> Type {
    if let ReturnType::Type(_, ty) = output { (**ty).clone() } else { parse_quote!(()) }
}

fn is_named(ty: &Type, name: &Ident) -> bool {
    matches!(peel_type(ty), Type::Path(path) if path.qself.is_none() && path.path.is_ident(name))
}

/// What a closure takes and gives, if one of the bounds is `Fn`, `FnMut` or `FnOnce`.
fn closure_in<'b>(bounds: impl IntoIterator<Item = &'b TypeParamBound>) -> Option<&'b ParenthesizedGenericArguments> {
    bounds.into_iter().find_map(|bound| {
        let TypeParamBound::Trait(bound) = bound else { return None };
        if let PathArguments::Parenthesized(closure) = &bound.path.segments.last()?.arguments {
            Some(closure)
        } else {
            None
        }
    })
}

/// The same for the type parameter of this name.
pub(crate) fn closure_parameter<'g>(generics: &'g Generics, name: &Ident) -> Option<&'g ParenthesizedGenericArguments> {
    let own =
        generics.type_params().filter(|parameter| parameter.ident == *name).flat_map(|parameter| &parameter.bounds);
    let others =
        generics.where_clause.iter().flat_map(|clause| &clause.predicates).filter_map(|predicate| match predicate {
            WherePredicate::Type(predicate) if is_named(&predicate.bounded_ty, name) => Some(&predicate.bounds),
            _ => None,
        });
    closure_in(own.chain(others.flatten()))
}

/// The same for a parameter's type, which may be a reference.
pub(crate) fn closure_type<'s>(generics: &'s Generics, ty: &'s Type) -> Option<&'s ParenthesizedGenericArguments> {
    match peel_type(ty) {
        Type::Reference(reference) => closure_type(generics, &reference.elem),
        Type::ImplTrait(opaque) => closure_in(&opaque.bounds),
        Type::TraitObject(object) => closure_in(&object.bounds),
        Type::Path(path) => closure_parameter(generics, path.path.get_ident()?),
        _ => None,
    }
}

/// Its types and constants, as a turbofish. rustc is left to find the closures, which differ between the forms.
pub(crate) fn generic_arguments(generics: &Generics) -> TokenStream {
    let names = generics.params.iter().filter_map(|parameter| match parameter {
        GenericParam::Type(ty) if closure_parameter(generics, &ty.ident).is_some() => Some(quote!(_)),
        GenericParam::Type(ty) => Some(ty.ident.to_token_stream()),
        GenericParam::Const(constant) => Some(constant.ident.to_token_stream()),
        GenericParam::Lifetime(_) => None,
    });
    quote!(::<#(#names),*>)
}

/// Refuses what no form could be made of.
pub(crate) fn check(signature: &Signature) -> Result<()> {
    let typed_self = signature.receiver().filter(|receiver| matches!(receiver.kind, ReceiverKind::Typed(..)));
    let opaque = Some(result_type(&signature.output)).filter(|ty| matches!(ty, Type::ImplTrait(_)));
    let iterator =
        parameters(signature).map(|typed| &typed.ty).find(|ty| ty.to_token_stream().to_string().contains("Iterator"));
    let refusals = [
        (signature.asyncness.to_token_stream(), "this cannot be `async`"),
        (
            signature.safety.to_token_stream(),
            "only a kernel can be `unsafe`, and its `Lanes` and `Cells` can be passed to any function",
        ),
        (typed_self.to_token_stream(), "write `self`, `&self` or `&mut self`"),
        (
            opaque.to_token_stream(),
            "a kernel cannot return a closure or an iterator; take a closure, and call it for each item",
        ),
        (iterator.to_token_stream(), "a kernel cannot pass an iterator; take a slice, or a closure"),
    ];
    let refusal = refusals.into_iter().find(|(tokens, _)| !tokens.is_empty());
    refusal.map_or(Ok(()), |(tokens, message)| Err(Error::new_spanned(tokens, message)))
}

/// Adds the kernels' copy of each operator's trait among the bounds that it visits.
pub(crate) struct Mirror<'a>(pub(crate) &'a TokenStream);

impl Mirror<'_> {
    pub(crate) fn bounds(&self, bounds: &mut Bounds) {
        let root = self.0;
        let paths = Vec::from_iter(
            bounds
                .iter()
                .filter_map(|bound| if let TypeParamBound::Trait(bound) = bound { Some(&bound.path) } else { None }),
        );
        let names = Vec::from_iter(paths.iter().map(|path| vocabulary::last_name(path)));
        // Such a bound is mostly there for the host's sake, and a struct that derives its comparison has none in kernels.
        let compares = !names.iter().any(|name| name == "Data");
        let added = Vec::from_iter(paths.iter().zip(&names).filter_map(|(path, name)| match &**name {
            "PartialEq" | "Eq" => compares.then(|| quote!(#root::__private::ops::PartialEq)),
            "PartialOrd" | "Ord" => compares.then(|| quote!(#root::__private::ops::PartialOrd)),
            _ => vocabulary::mirrored(root, path),
        }));
        bounds.extend(added.into_iter().map(|path| -> TypeParamBound { parse_quote!(#path) }));
    }
}

impl VisitMut for Mirror<'_> {
    fn visit_type_param_mut(&mut self, parameter: &mut syn::TypeParam) {
        self.bounds(&mut parameter.bounds);
    }

    fn visit_predicate_type_mut(&mut self, predicate: &mut syn::PredicateType) {
        self.bounds(&mut predicate.bounds);
    }

    fn visit_type_impl_trait_mut(&mut self, opaque: &mut syn::TypeImplTrait) {
        self.bounds(&mut opaque.bounds);
    }
}

pub(crate) fn host(root: &TokenStream, signature: &Signature, name: Ident) -> Signature {
    struct Fallible<'a>(&'a TokenStream);
    impl VisitMut for Fallible<'_> {
        fn visit_return_type_mut(&mut self, output: &mut ReturnType) {
            let (root, ty) = (self.0, result_type(output));
            *output = parse_quote!(-> #root::__private::host::Outcome<#ty>);
        }
    }
    let mut host = Signature { ident: name, constness: None, ..signature.clone() };
    Fallible(root).visit_signature_mut(&mut host);
    host
}

/// Makes every lifetime `'static` that is left out, or is one of these.
pub(crate) struct Static(pub(crate) Vec<Ident>);

impl Static {
    pub(crate) fn of(signature: &Signature) -> Self {
        Self(signature.generics.lifetimes().map(|own| own.lifetime.ident.clone()).collect())
    }

    pub(crate) fn ty(&mut self, ty: &Type) -> Type {
        let mut ty = ty.clone();
        self.visit_type_mut(&mut ty);
        ty
    }
}

impl VisitMut for Static {
    fn visit_type_reference_mut(&mut self, reference: &mut syn::TypeReference) {
        reference.lifetime.get_or_insert_with(|| parse_quote!('static));
        visit_mut::visit_type_reference_mut(self, reference);
    }

    fn visit_lifetime_mut(&mut self, lifetime: &mut Lifetime) {
        if lifetime.ident == "_" || self.0.contains(&lifetime.ident) {
            *lifetime = parse_quote!('static);
        }
    }
}

/// Makes each closure's bound one on handles.
struct OnHandles<'a>(&'a TokenStream);

impl OnHandles<'_> {
    fn bounds(&self, bounds: &mut Bounds) {
        let (root, Some(closure)) = (self.0, closure_in(&*bounds)) else { return };
        let (inputs, output) = (closure.inputs.iter().map(|input| &input.ty), result_type(&closure.output));
        let handle = quote!(#root::__private::symbolic::Val);
        *bounds = parse_quote!(::core::ops::Fn(#(#handle<#inputs>),*) -> #handle<#output> + ::core::marker::Copy);
    }
}

impl VisitMut for OnHandles<'_> {
    fn visit_type_param_mut(&mut self, parameter: &mut syn::TypeParam) {
        self.bounds(&mut parameter.bounds);
    }

    fn visit_predicate_type_mut(&mut self, predicate: &mut syn::PredicateType) {
        self.bounds(&mut predicate.bounds);
    }

    fn visit_type_impl_trait_mut(&mut self, opaque: &mut syn::TypeImplTrait) {
        self.bounds(&mut opaque.bounds);
        opaque.bounds.push(parse_quote!('static));
    }
}

pub(crate) struct Symbolic {
    /// With its `where` clause.
    pub(crate) generics: Generics,
    /// Those after `self`. Each has its name, its type, and its handle as one of the declared type.
    pub(crate) parameters: Vec<(Ident, Type, TokenStream)>,
    pub(crate) output: TokenStream,
}

/// `outer` has the parameters of its `impl` or trait. With `coerces`, a reference may be passed as Rust would coerce it. A
/// trait's function cannot have that, since its implementations may write their types in other ways.
pub(crate) fn symbolic(root: &TokenStream, signature: &Signature, outer: Option<&Generics>, coerces: bool) -> Symbolic {
    let (runtime, mut lifetimes) = (quote!(#root::__private::symbolic), Static::of(signature));
    let mut generics = signature.generics.clone();
    generics.params =
        generics.params.into_iter().filter(|parameter| !matches!(parameter, GenericParam::Lifetime(_))).collect();
    lifetimes.visit_generics_mut(&mut generics);
    OnHandles(root).visit_generics_mut(&mut generics);
    let types = Vec::from_iter(
        outer.into_iter().chain([&signature.generics]).flat_map(Generics::type_params).map(|ty| &ty.ident),
    );
    let own = outer.map(|_| quote!(Self));
    let outliving = types.iter().map(ToTokens::to_token_stream).chain(own);
    generics
        .make_where_clause()
        .predicates
        .extend(outliving.map(|ty| -> WherePredicate { parse_quote!(#ty: 'static) }));

    let parameter = |(number, typed): (usize, &PatType)| {
        let (name, mut ty) = (temporary("argument", number), lifetimes.ty(peel_type(&typed.ty)));
        if closure_type(&signature.generics, &typed.ty).is_some() {
            while let Type::Reference(reference) = peel_type(&ty) {
                ty = peel_type(&reference.elem).clone();
            }
            if let Type::TraitObject(syn::TypeTraitObject { bounds, .. }) = &ty {
                ty = parse_quote!(impl #bounds);
            }
            OnHandles(root).visit_type_mut(&mut ty);
            return (name.clone(), ty, quote!(#name));
        }
        let is_opaque = ty.to_token_stream().to_string().contains("impl ");
        OnHandles(root).visit_type_mut(&mut ty);
        let (Type::Reference(syn::TypeReference { elem: target, .. }), true) = (&ty, coerces && !is_opaque) else {
            return (name.clone(), parse_quote!(#runtime::Val<#ty>), quote!(#name));
        };
        // Any reference reaches a type parameter, so rustc could not tell which one is meant.
        let is_parameter = types.iter().any(|name| is_named(target, name));
        let bound = if is_parameter { quote!(Target = #target) } else { quote!(Target: #runtime::Reaches<#target>) };
        (
            name.clone(),
            parse_quote!(#runtime::Val<impl #runtime::Pointer<#bound>>),
            quote!(#runtime::coerce::<#ty, _>(#name)),
        )
    };
    let parameters = parameters(signature).enumerate().map(parameter).collect();
    let output = lifetimes.ty(&result_type(&signature.output));
    Symbolic { generics, parameters, output: quote!(#runtime::Val<#output>) }
}

impl Symbolic {
    /// `first` is its `self`, with a comma.
    pub(crate) fn declaration(&self, name: &Ident, first: TokenStream) -> TokenStream {
        let (Self { generics, output, .. }, bounds) = (self, &self.generics.where_clause);
        let inputs = self.parameters.iter().map(|(name, ty, _)| quote!(#name: #ty));
        quote!(fn #name #generics(#first #(#inputs),*) -> #output #bounds)
    }
}
