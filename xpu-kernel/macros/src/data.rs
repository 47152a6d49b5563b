//! `#[derive(Data)]`

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::{Data, DeriveInput, Error, Result, parse_quote, spanned::Spanned};

use crate::{function::crate_path, vocabulary::member_name};

pub(crate) fn expand(mut root: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let DeriveInput { attrs, ident, mut generics, data, .. } = syn::parse2(item)?;
    let Data::Struct(data) = data else {
        return Err(Error::new(ident.span(), "only a struct can be `Data`; for an enum, use an integer and constants"));
    };
    if data.fields.is_empty() {
        return Err(Error::new(ident.span(), "a `Data` struct needs a field"));
    }
    for attribute in &attrs {
        let Ok(list) = attribute.meta.require_list() else { continue };
        if list.path.is_ident("xpu") {
            root = crate_path(root, list.tokens.clone())?;
        }
        if list.path.is_ident("repr") && list.tokens.clone().into_iter().any(|token| token.to_string() == "packed") {
            return Err(Error::new_spanned(list, "a device cannot read a packed struct; pad it with fields instead"));
        }
    }
    for parameter in generics.type_params_mut() {
        parameter.bounds.push(parse_quote!(#root::Data));
    }
    let (implementation, arguments, bounds) = generics.split_for_impl();
    let (name, members) = (ident.to_token_stream().to_string(), data.fields.members());
    let fields = data.fields.iter().zip(data.fields.members()).map(|(field, member)| {
        let (name, ty) = (member_name(&member), &field.ty);
        let described = quote_spanned!(ty.span()=> field_type::<#ty>());
        quote!((#name, ::core::mem::offset_of!(Self, #member), #root::__private::#described))
    });
    Ok(quote! {
        #[automatically_derived]
        impl #implementation #root::Value for #ident #arguments #bounds {
            fn kernel_type() -> #root::__private::Type {
                #root::__private::Type::structure(#name, ::core::mem::size_of::<Self>(), &[#(#fields),*])
            }

            fn flatten(self, scalars: &mut ::std::vec::Vec<::core::primitive::u64>) {
                #(#root::Value::flatten(self.#members, scalars);)*
            }
        }

        #[automatically_derived]
        impl #implementation #root::Data for #ident #arguments #bounds {}
    })
}
