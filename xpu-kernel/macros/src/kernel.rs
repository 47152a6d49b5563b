//! `launch` and `opencl_c`, from the roles of a kernel's parameters.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote};
use syn::{
    Error, GenericArgument, Ident, ItemFn, Pat, PatType, PathArguments, PathSegment, Result, ReturnType, Type,
    ext::IdentExt,
};

use crate::{
    function::{generic_arguments, is_role, parameters, strip_roles},
    vocabulary::{peel_type, temporary},
};

/// A parameter's role, with the type of its elements or of its value.
#[derive(Clone, Copy)]
enum Role<'a> {
    Item(&'a Type),
    ItemMut(&'a Type),
    Row(&'a Type),
    RowMut(&'a Type),
    Table(&'a Type),
    Atomics(&'a Type),
    Value(&'a Type),
    Index,
    Group,
}

fn last_segment<'a>(ty: &'a Type, name: &str) -> Option<&'a PathSegment> {
    let Type::Path(path) = peel_type(ty) else { return None };
    path.path.segments.last().filter(|segment| segment.ident == name)
}

fn atomic_of(ty: &Type) -> Option<&Type> {
    let PathArguments::AngleBracketed(arguments) = &last_segment(ty, "Atomic")?.arguments else { return None };
    if let GenericArgument::Type(number) = arguments.args.first()? { Some(number) } else { None }
}

fn role(parameter: &PatType) -> Result<Role<'_>> {
    let mut marks = parameter.attrs.iter().filter(|attribute| is_role(attribute));
    let mark = marks.next().map(|mark| mark.meta.require_path_only()).transpose()?;
    let mark = mark.and_then(|path| path.get_ident()).map(Ident::to_string).unwrap_or_default();
    if let Some(second) = marks.next() {
        return Err(Error::new_spanned(second, "a parameter has one role"));
    }
    // Whether it is a mutable reference, if it is a reference; what it refers to; and that one's elements.
    let (mutability, target) = match peel_type(&parameter.ty) {
        Type::Reference(reference) => (Some(reference.mutability.is_some()), peel_type(&reference.elem)),
        value => (None, value),
    };
    let element = if let Type::Slice(slice) = target { Some(&*slice.elem) } else { None };
    let advice = match (&*mark, mutability, element) {
        ("item", None, _) => return Ok(Role::Item(target)),
        ("item", Some(true), None) => return Ok(Role::ItemMut(target)),
        ("item", _, Some(_)) => "an item is one element; for a slice of them, write `#[row]`",
        ("item", ..) => "take an item that is only read by value: leave out the `&`",
        ("row", Some(false), Some(element)) => return Ok(Role::Row(element)),
        ("row", Some(true), Some(element)) => return Ok(Role::RowMut(element)),
        ("row", ..) => "a row is `&[T]` or `&mut [T]`; for one element, write `#[item]`",
        ("index", None, _) => return Ok(Role::Index),
        ("index", ..) => "the index is a `usize`",
        (_, Some(false), Some(element)) => return Ok(atomic_of(element).map_or(Role::Table(element), Role::Atomics)),
        (_, Some(true), None) if last_segment(target, "Group").is_some() => return Ok(Role::Group),
        (_, Some(true), Some(_)) => {
            "all items would write this at once. Give each its own part with `#[item] x: &mut T` or \
             `#[row] x: &mut [T]`, or share it as `&[Atomic<T>]`"
        }
        (_, Some(_), _) => "write `#[item] x: &mut T` for an element, `x: T` for a value, or `group: &mut Group`",
        (_, None, _) => return Ok(Role::Value(target)),
    };
    Err(Error::new_spanned(&parameter.ty, advice))
}

/// What each parameter adds to the generated functions.
#[derive(Default)]
struct Parts {
    /// The parameters of `launch`, and its bindings.
    inputs: Vec<TokenStream>,
    bindings: Vec<TokenStream>,
    /// The arguments of the twin.
    handles: Vec<TokenStream>,
    /// What the host takes from its chunk, and then passes for each item.
    shares: Vec<TokenStream>,
    arguments: Vec<TokenStream>,
}

impl Parts {
    fn add(&mut self, root: &TokenStream, name: &Ident, role: Role<'_>) {
        let [chunk, first, len, item] = ["chunk", "first", "len", "item"].map(|name| temporary(name, 0));
        let (share, position) = (temporary("share", self.handles.len()), self.bindings.len());
        let (readable, writable) = (quote!(impl #root::Readable), quote!(impl #root::Writable));
        let (function, ty, input, argument) = match role {
            Role::Item(ty) => ("item", ty, quote!(#readable<#ty>), quote!(#share[#item])),
            Role::ItemMut(ty) => ("item_mut", ty, quote!(#writable<#ty>), quote!(&mut #share[#item])),
            Role::Row(ty) => ("row", ty, quote!(#root::Rows<'_, #ty>), quote!(#share.row(#item))),
            Role::RowMut(ty) => ("row_mut", ty, quote!(#root::RowsMut<'_, #ty>), quote!(#share.row(#item))),
            Role::Table(ty) => ("table", ty, quote!(#readable<#ty>), quote!(#share)),
            Role::Atomics(ty) => ("atomics", ty, quote!(#writable<#ty>), quote!(#share)),
            Role::Value(ty) => ("value", ty, quote!(#ty), quote!(#share)),
            Role::Index => return self.implicit(root, quote!(index), quote!(#first + #item)),
            Role::Group => return self.implicit(root, quote!(group), quote!(&mut #root::Group::new())),
        };
        let (function, label) = (format_ident!("{function}"), name.unraw().to_string());
        let mutability = matches!(role, Role::ItemMut(_) | Role::RowMut(_) | Role::Atomics(_)).then(|| quote!(mut));
        self.inputs.push(quote!(#mutability #name: #input));
        self.bindings.push(quote!(#root::__private::Binding::#function::<#ty>(&#mutability #name)));
        self.handles.push(quote!(#root::__private::twin::parameter::#function::<#ty>(#label)));
        let taken = quote!(#chunk.#function::<#ty>(#position));
        self.shares.push(match role {
            // With the same length for all, the compiler drops the checks and makes vectors.
            Role::Item(_) | Role::ItemMut(_) => quote!(let #share = &#mutability #taken[..#len];),
            _ => quote!(let #mutability #share = #taken;),
        });
        self.arguments.push(argument);
    }

    /// A parameter for which the caller passes nothing.
    fn implicit(&mut self, root: &TokenStream, function: TokenStream, argument: TokenStream) {
        self.handles.push(quote!(#root::__private::twin::parameter::#function()));
        self.arguments.push(argument);
    }
}

pub(crate) fn launcher(root: &TokenStream, function: &mut ItemFn) -> Result<TokenStream> {
    let (vis, signature) = (function.vis.clone(), function.sig.clone());
    let (name, generics, bounds) = (&signature.ident, &signature.generics, &signature.generics.where_clause);
    if let ReturnType::Type(_, ty) = &signature.output {
        return Err(Error::new_spanned(ty, "a kernel returns nothing; write its result to an `#[item] y: &mut T`"));
    }
    if let Some(lifetime) = generics.lifetimes().next() {
        return Err(Error::new_spanned(lifetime, "a kernel's references need no lifetimes; leave this one out"));
    }
    let roles = parameters(&signature).map(role).collect::<Result<Vec<_>>>()?;
    let is_counted =
        roles.iter().any(|role| matches!(role, Role::Item(_) | Role::ItemMut(_) | Role::Row(_) | Role::RowMut(_)));
    let (mut parts, mut count) = (Parts::default(), None);
    for (number, (parameter, role)) in parameters(&signature).zip(roles).enumerate() {
        if matches!(role, Role::Index) && !is_counted && count.is_none() {
            let name = count.insert(Ident::new("count", Span::mixed_site()));
            parts.inputs.push(quote!(#name: ::core::primitive::usize));
        }
        let name = if let Pat::Ident(pattern) = &*parameter.pat {
            pattern.ident.clone()
        } else {
            temporary("argument", number)
        };
        parts.add(root, &name, role);
    }
    let count = match count {
        Some(count) => quote!(::core::option::Option::Some(#count)),
        None if is_counted => quote!(::core::option::Option::None),
        None => {
            let advice =
                "nothing says how many items this kernel has; mark a parameter `#[item]`, `#[row]` or `#[index]`";
            return Err(Error::new(name.span(), advice));
        }
    };
    strip_roles(function);

    let (types, label) = (generic_arguments(&signature), name.unraw().to_string());
    let [chunk, first, len, item] = ["chunk", "first", "len", "item"].map(|name| temporary(name, 0));
    let [queue, device] = ["queue", "device"].map(|name| Ident::new(name, Span::mixed_site()));
    let Parts { inputs, bindings, handles, shares, arguments } = parts;
    let private = quote!(#root::__private);
    Ok(quote! {
        #[inline]
        fn definition #generics() -> #private::Definition #bounds {
            #private::Definition::new(
                || (),
                #label,
                || _ = Self::twin #types((#(#handles,)*)),
                |mut #chunk| {
                    let (#first, #len) = #chunk.items();
                    #(#shares)*
                    #chunk.each(#len, |#item| Self::host #types(#(#arguments),*));
                },
            )
        }

        /// Enqueues the kernel, with an item for each element or row of its arguments. Does not wait.
        ///
        /// # Errors
        /// If the arguments' counts differ, if one belongs to another engine, or if the device cannot build the kernel.
        /// A fault is the error of the first read of each vector that it may have spoiled.
        #vis fn launch #generics(#queue: &#private::Queue, #(#inputs),*) -> #private::Result<()> #bounds {
            Self::definition #types().launch(#queue, #count, &mut [#(#bindings),*])
        }

        /// The OpenCL C that the device would build.
        ///
        /// # Errors
        /// If the kernel is past a limit on its size.
        #vis fn opencl_c #generics(#device: &#private::Device) -> #private::Result<::std::string::String> #bounds {
            Self::definition #types().opencl_c(#device)
        }
    })
}
