//! `#[derive(Data)]` and `#[derive(Value)]`

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::{Data, DeriveInput, Error, Fields, Generics, Result, parse_quote, spanned::Spanned};

use crate::{
    function::crate_path,
    vocabulary::{member_name, temporary},
};

fn root_of(input: &DeriveInput, mut root: TokenStream) -> Result<TokenStream> {
    for attribute in input.attrs.iter().filter(|attribute| attribute.path().is_ident("xpu")) {
        root = crate_path(root, attribute.meta.require_list()?.tokens.clone())?;
    }
    Ok(root)
}

fn bounded(generics: &Generics, bound: TokenStream) -> Generics {
    let mut generics = generics.clone();
    generics.type_params_mut().for_each(|parameter| parameter.bounds.push(parse_quote!(#bound)));
    generics
}

/// A slice of each field's name and type, which this function of the runtime describes.
fn described(private: &TokenStream, fields: &Fields, function: &str) -> TokenStream {
    let fields = fields.iter().zip(fields.members()).map(|(field, member)| {
        let (name, ty, function) = (member_name(&member), &field.ty, syn::Ident::new(function, field.ty.span()));
        let described = quote_spanned!(ty.span()=> #function::<#ty>());
        quote!((#name, #private::#described))
    });
    quote!(&[#(#fields),*])
}

pub(crate) fn data(root: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let input: DeriveInput = syn::parse2(item)?;
    let (root, ident) = (root_of(&input, root)?, &input.ident);
    let Data::Struct(data) = &input.data else {
        return Err(Error::new(
            ident.span(),
            "only a struct can be `Data`; an enum derives `Value`, and a vector holds its number",
        ));
    };
    if data.fields.is_empty() {
        return Err(Error::new(ident.span(), "a `Data` struct needs a field"));
    }
    for list in input.attrs.iter().filter_map(|attribute| attribute.meta.require_list().ok()) {
        if list.path.is_ident("repr") && list.tokens.clone().into_iter().any(|token| token.to_string() == "packed") {
            return Err(Error::new_spanned(list, "a device cannot read a packed struct; pad it with fields instead"));
        }
    }
    let (generics, private) = (bounded(&input.generics, quote!(#root::Data)), quote!(#root::__private));
    let (implementation, arguments, bounds) = generics.split_for_impl();
    let (fields, members) = (described(&private, &data.fields, "data_type"), data.fields.members());
    let [size, alignment] =
        [quote!(size_of), quote!(align_of)].map(|function| quote!(::core::mem::#function::<Self>()));
    Ok(quote! {
        #[automatically_derived]
        impl #implementation #private::Local for #ident #arguments #bounds {
            type Plain = Self;

            fn kernel_type() -> #private::Type {
                #private::Type::data(#fields, &[#(::core::mem::offset_of!(Self, #members)),*], #size, #alignment)
            }

            fn plain(&self) -> Self {
                *self
            }
        }

        #[automatically_derived]
        impl #implementation #root::Value for #ident #arguments #bounds {
            const LAYOUT: #private::Layout = #private::Layout::of::<Self>();

            #[inline]
            fn store_bytes(&self, bytes: &mut [::core::primitive::u8]) {
                #private::store_data(self, bytes);
            }

            #[inline]
            fn load_bytes(bytes: &[::core::primitive::u8]) -> Self {
                #private::load_data(bytes)
            }
        }

        #[automatically_derived]
        impl #implementation #root::Data for #ident #arguments #bounds {}
    })
}

pub(crate) fn value(root: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let input: DeriveInput = syn::parse2(item)?;
    let (root, ident) = (root_of(&input, root)?, &input.ident);
    let private = quote!(#root::__private);
    let (variants, ty) = match &input.data {
        Data::Struct(data) => {
            let fields = described(&private, &data.fields, "local_type");
            (vec![(quote!(Self), &data.fields)], quote!(#private::Type::structure(#fields)))
        }
        Data::Enum(data) if !data.variants.is_empty() => {
            let names = data.variants.iter().map(|variant| member_name(&variant.ident.clone().into()));
            let fields = data.variants.iter().map(|variant| described(&private, &variant.fields, "local_type"));
            let variants =
                data.variants.iter().map(|syn::Variant { ident, fields, .. }| (quote!(Self::#ident), fields));
            (variants.collect(), quote!(#private::Type::enumeration(&[#((#names, #fields)),*])))
        }
        _ => return Err(Error::new(ident.span(), "a `Value` is a struct, or an enum with a variant")),
    };
    // With references it can be a kernel's variable, but cannot be sent from or to the host.
    let borrows = input.generics.lifetimes().next().is_some();
    let generics = bounded(&input.generics, if borrows { quote!(#private::Local) } else { quote!(#root::Value) });
    let (implementation, arguments, bounds) = generics.split_for_impl();
    let (plain_type, plain) =
        if borrows { (quote!(#private::Omitted), quote!(#private::Omitted)) } else { (quote!(Self), quote!(*self)) };
    let mut expansion = quote! {
        #[automatically_derived]
        impl #implementation #private::Local for #ident #arguments #bounds {
            type Plain = #plain_type;

            fn kernel_type() -> #private::Type {
                #private::unless_recursive::<Self>(|| #ty)
            }

            fn plain(&self) -> Self::Plain {
                #plain
            }
        }
    };
    let is_enum = matches!(input.data, Data::Enum(_));
    if !borrows {
        let members = bytes(&private, &variants, is_enum);
        expansion.extend(quote!(#[automatically_derived] impl #implementation #root::Value for #ident #arguments #bounds { #members }));
    }
    if is_enum && input.generics.params.is_empty() && variants.iter().all(|(_, fields)| matches!(fields, Fields::Unit))
    {
        expansion.extend(without_fields(&private, ident, &Vec::from_iter(variants.into_iter().map(|(path, _)| path))));
    }
    Ok(expansion)
}

/// The members of `Value`. An enum is its variant's number, and then all variants' fields.
fn bytes(private: &TokenStream, variants: &[(TokenStream, &Fields)], is_enum: bool) -> TokenStream {
    let (bytes, word) = (temporary("bytes", 0), quote!(::core::primitive::u32));
    let mut before = Vec::from_iter(is_enum.then(|| word.clone()));
    let (mut stores, mut loads) = (Vec::new(), Vec::new());
    for (number, (path, fields)) in (0u32..).zip(variants) {
        let (members, names) =
            (Vec::from_iter(fields.members()), Vec::from_iter((0..fields.len()).map(|at| temporary("field", at))));
        let offsets = Vec::from_iter(fields.iter().map(|field| {
            let ty = field.ty.to_token_stream();
            let offset = quote!(const { #private::Layout::EMPTY #(.then::<#before>())* .offset_of::<#ty>() });
            before.push(ty);
            offset
        }));
        let tag = is_enum.then(|| quote!(#private::store_at(&#number, #bytes, 0);));
        stores.push(
            quote!(#path { #(#members: #names),* } => { #tag #(#private::store_at(#names, #bytes, #offsets);)* }),
        );
        let pattern = if number as usize + 1 == variants.len() { quote!(_) } else { quote!(#number) };
        loads.push(quote!(#pattern => #path { #(#members: #private::load_at(#bytes, #offsets)),* },));
    }
    let tag = if is_enum { quote!(#private::load_at::<#word>(#bytes, 0)) } else { quote!(()) };
    quote! {
        const LAYOUT: #private::Layout = #private::Layout::EMPTY #(.then::<#before>())* .padded();

        #[inline]
        #[allow(unused_variables)]
        fn store_bytes(&self, #bytes: &mut [::core::primitive::u8]) {
            match self { #(#stores)* }
        }

        #[inline]
        #[allow(unused_variables, clippy::match_single_binding, clippy::init_numbered_fields)]
        fn load_bytes(#bytes: &[::core::primitive::u8]) -> Self {
            match #tag { #(#loads)* }
        }
    }
}

/// Gives an enum with no fields `as` in kernels, and `==` if it has that in Rust.
fn without_fields(private: &TokenStream, ident: &syn::Ident, variants: &[TokenStream]) -> TokenStream {
    let (symbolic, integer) = (quote!(#private::symbolic), quote!(::core::primitive::i64));
    quote! {
        #[automatically_derived]
        impl #private::Source for #ident {
            #[inline(always)]
            fn convert_to<U: #private::Numeric>(value: Self) -> U {
                #private::host::cast(value as #integer)
            }

            fn convert_symbolic<U: #private::Numeric>(value: #symbolic::Val<Self>) -> #symbolic::Val<U> {
                #symbolic::discriminant(value, &[#(#variants as #integer),*])
            }
        }

        // The `for` keeps rustc from refusing a bound that does not hold.
        #[automatically_derived]
        impl #private::ops::PartialEq for #ident where for<'any> Self: ::core::cmp::PartialEq {
            #[inline(always)]
            fn operator_eq_in_a_kernel(&self, other: &Self) -> #private::host::Outcome<::core::primitive::bool> {
                ::core::result::Result::Ok(self == other)
            }

            fn operator_eq_symbolic(own: #symbolic::Val<&'static Self>, other: #symbolic::Val<&'static Self>) -> #symbolic::Val<::core::primitive::bool> {
                #symbolic::same_variant(own, other, &[#(#variants),*])
            }
        }
    }
}
