//! `launch`, `opencl_c` and `ptx`, from the roles of a kernel's parameters.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote};
use syn::{
    Attribute, Error, Expr, GenericArgument, GenericParam, Generics, Ident, ParenthesizedGenericArguments, Pat,
    PatType, PathArguments, PathSegment, Result, ReturnType, Signature, Token, Type, Visibility, WherePredicate,
    ext::IdentExt, punctuated::Punctuated, visit::Visit, visit_mut::VisitMut,
};

use crate::{
    host,
    signature::{self, Mirror, closure_parameter, closure_type, parameters},
    vocabulary::{peel_type, temporary},
};

type Arguments = Punctuated<GenericArgument, Token![,]>;

pub(crate) fn is_role(attribute: &Attribute) -> bool {
    ["item", "row", "tile", "index", "constant"].iter().any(|role| attribute.path().is_ident(role))
}

/// A parameter's role, with the type of its elements or of its value.
#[derive(Clone, Copy)]
enum Role<'a> {
    Item(&'a Type),
    ItemMut(&'a Type),
    Row(&'a Type),
    RowMut(&'a Type),
    /// These three have the generic arguments of their type.
    Tile(&'a Arguments),
    TileMut(&'a Arguments),
    Shaped(&'a Arguments),
    Table(&'a Type),
    OptionalTable(&'a Type),
    Atomics(&'a Type),
    Value(&'a Type),
    Constant(&'a Type),
    /// These two have the type of a chain.
    Chained(&'a Type),
    Sequence(&'a Type),
    Cells(&'a Type),
    Lanes,
    Operator(&'a ParenthesizedGenericArguments),
    Index,
    /// An index with so many axes.
    Places(&'a Expr),
    Group,
}

fn last_segment<'a>(ty: &'a Type, name: &str) -> Option<&'a PathSegment> {
    let Type::Path(path) = peel_type(ty) else { return None };
    path.path.segments.last().filter(|segment| segment.ident == name)
}

/// The generic arguments of a type of this name, if it has so many.
fn arguments_of<'a>(ty: &'a Type, name: &str, count: usize) -> Option<&'a Arguments> {
    let PathArguments::AngleBracketed(arguments) = &last_segment(ty, name)?.arguments else { return None };
    Some(&arguments.args).filter(|arguments| arguments.len() == count)
}

/// The `T` of `Wrapper<T>` or of `Wrapper<'_, T>`.
fn inside<'a>(ty: &'a Type, wrapper: &str) -> Option<&'a Type> {
    let with_lifetime = arguments_of(ty, wrapper, 2).filter(|all| matches!(all[0], GenericArgument::Lifetime(_)));
    if let GenericArgument::Type(inner) = arguments_of(ty, wrapper, 1).or(with_lifetime)?.last()? {
        Some(inner)
    } else {
        None
    }
}

/// Whether it is a mutable reference, if it is a reference; what it refers to; and that one's elements.
fn taken_apart(ty: &Type) -> (Option<bool>, &Type, Option<&Type>) {
    let (mutability, target) = match peel_type(ty) {
        Type::Reference(reference) => (Some(reference.mutability.is_some()), peel_type(&reference.elem)),
        value => (None, value),
    };
    (mutability, target, if let Type::Slice(slice) = target { Some(&*slice.elem) } else { None })
}

fn has_reference(ty: &Type) -> bool {
    struct Search(bool);
    impl Visit<'_> for Search {
        fn visit_type_reference(&mut self, _: &syn::TypeReference) {
            self.0 = true;
        }
    }
    let mut search = Search(false);
    search.visit_type(ty);
    search.0
}

fn role<'a>(parameter: &'a PatType, generics: &'a Generics) -> Result<Role<'a>> {
    let mut marks = parameter.attrs.iter().filter(|attribute| is_role(attribute));
    let mark = marks.next().map(|mark| mark.meta.require_path_only()).transpose()?;
    let mark = mark.and_then(|path| path.get_ident()).map(Ident::to_string).unwrap_or_default();
    if let Some(second) = marks.next() {
        return Err(Error::new_spanned(second, "a parameter has one role"));
    }
    let (mutability, target, element) = taken_apart(&parameter.ty);
    if let ("", Some((Some(false), _, Some(element)))) = (&*mark, inside(&parameter.ty, "Option").map(taken_apart)) {
        return Ok(Role::OptionalTable(element));
    }
    match (&*mark, mutability, arguments_of(target, "Tile", 3), arguments_of(target, "NdSlice", 2), target) {
        ("tile", Some(false), Some(arguments), ..) => return Ok(Role::Tile(arguments)),
        ("tile", Some(true), Some(arguments), ..) => return Ok(Role::TileMut(arguments)),
        ("", Some(false), _, Some(arguments), _) => return Ok(Role::Shaped(arguments)),
        ("index", None, .., Type::Array(array)) => return Ok(Role::Places(&array.len)),
        _ => {}
    }
    match (&*mark, mutability, inside(target, "Chained"), inside(target, "Sequence"), inside(target, "Cells")) {
        ("item", None, Some(chain), ..) => return Ok(Role::Chained(chain)),
        ("", Some(false), _, Some(chain), _) => return Ok(Role::Sequence(chain)),
        ("", Some(false), .., Some(element)) => return Ok(Role::Cells(element)),
        ("", Some(false), ..) if last_segment(target, "Lanes").is_some() => return Ok(Role::Lanes),
        _ => {}
    }
    let advice = match (&*mark, mutability, element) {
        ("tile", ..) => "a tile is `&Tile<T, ROWS, COLUMNS>` or `&mut Tile<T, ROWS, COLUMNS>`, written out",
        _ if last_segment(target, "Tile").is_some() => "mark this `#[tile]`, and take it by reference",
        _ if last_segment(target, "NdSlice").is_some() => {
            "a table with a shape is `&NdSlice<T, N>`. To write to a view, take it as an `#[item]` or a `#[tile]`"
        }
        ("", None, _) if closure_type(generics, target).is_some() => {
            return Ok(closure_type(generics, target).map_or(Role::Index, Role::Operator));
        }
        (_, _, Some(element)) if has_reference(element) => {
            "a device's memory holds no references. Keep the elements in one vector, and pass it as `#[row]`, or beside a \
             table of offsets"
        }
        _ if has_reference(target) => {
            "a launch cannot pass references inside a value; make each slice a parameter of its own"
        }
        ("constant", None, _) => return Ok(Role::Constant(target)),
        ("constant", ..) => "a constant is a value: leave out the `&`",
        ("item", None, _) => return Ok(Role::Item(target)),
        ("item", Some(true), None) => return Ok(Role::ItemMut(target)),
        ("item", _, Some(_)) => "an item is one element; for a slice of them, write `#[row]`",
        ("item", ..) => "take an item that is only read by value: leave out the `&`",
        ("row", Some(false), Some(element)) => return Ok(Role::Row(element)),
        ("row", Some(true), Some(element)) => return Ok(Role::RowMut(element)),
        ("row", ..) => "a row is `&[T]` or `&mut [T]`; for one element, write `#[item]`",
        ("index", None, _) => return Ok(Role::Index),
        ("index", ..) => "the index is a `usize`, or an array with one for each axis",
        (_, Some(false), Some(element)) => {
            return Ok(inside(element, "Atomic").map_or(Role::Table(element), Role::Atomics));
        }
        (_, Some(true), None) if last_segment(target, "Group").is_some() => return Ok(Role::Group),
        (_, Some(true), Some(_)) => {
            "all items would write this at once. Give each its own part with `#[item] x: &mut T` or \
             `#[row] x: &mut [T]`, or share it as `&[Atomic<T>]`"
        }
        (_, Some(_), _) => "write `#[item] x: &mut T` for an element, `x: T` for a value, or `group: &mut Group`",
        (_, None, _) if matches!(target, Type::ImplTrait(_)) => {
            "give this type a name, as in `<A: Trait + xpu::Value>`"
        }
        (_, None, _) => return Ok(Role::Value(target)),
    };
    Err(Error::new_spanned(&parameter.ty, advice))
}

/// What each parameter adds to the generated functions.
#[derive(Default)]
struct Parts {
    /// The parameters of `launch`, and the statements that bind them.
    inputs: Vec<TokenStream>,
    bindings: Vec<TokenStream>,
    /// Those of them that decide the kernel's code, such as operators. Each has its name and its type.
    operators: Vec<(Ident, TokenStream)>,
    /// The parameters of `ptx` and `opencl_c`, and the statements that turn the chains among those into their code.
    printed: Vec<TokenStream>,
    chains: Vec<TokenStream>,
    has_lanes: bool,
    /// The arguments of the symbolic form.
    handles: Vec<TokenStream>,
    /// What the host takes from its chunk, and then passes for each item.
    shares: Vec<TokenStream>,
    arguments: Vec<TokenStream>,
}

impl Parts {
    fn add(&mut self, root: &TokenStream, name: &Ident, role: Role<'_>) -> Result<()> {
        let [chunk, first, len, item, list] =
            ["chunk", "first", "len", "item", "bindings"].map(|name| temporary(name, 0));
        let (share, private) = (temporary("share", self.handles.len()), quote!(#root::__private));
        let (readable, writable) = (quote!(impl #root::Readable), quote!(impl #root::Writable));
        let (function, ty, input, argument): (_, &dyn ToTokens, _, _) = match role {
            Role::Item(ty) => ("item", ty, quote!(#readable<#ty>), quote!(#share[#item])),
            Role::ItemMut(ty) => ("item_mut", ty, quote!(#writable<#ty>), quote!(&mut #share[#item])),
            Role::Row(ty) => ("row", ty, quote!(#root::Rows<'_, #ty>), quote!(#share.row(#item))),
            Role::RowMut(ty) => ("row_mut", ty, quote!(#root::RowsMut<'_, #ty>), quote!(#share.row(#item))),
            Role::Tile(all) | Role::TileMut(all) | Role::Shaped(all) => {
                let (ty, rank) = (&all[0], &all[1]);
                match role {
                    Role::Tile(_) => ("tile", all, quote!(#readable<#ty>), quote!(&#share[#item])),
                    Role::TileMut(_) => ("tile_mut", all, quote!(#writable<#ty>), quote!(&mut #share[#item])),
                    _ => ("shaped", all, quote!(#readable<#ty> + #root::Shaped<#rank>), quote!(&*#share)),
                }
            }
            Role::Table(ty) => ("table", ty, quote!(#readable<#ty>), quote!(#share)),
            Role::OptionalTable(ty) => (
                "optional_table",
                ty,
                quote!(::core::option::Option<&dyn #root::ReadableByReference<#ty>>),
                quote!(#share),
            ),
            Role::Atomics(ty) => ("atomics", ty, quote!(#writable<#ty>), quote!(#share)),
            Role::Value(ty) => ("value", ty, quote!(#ty), quote!(#share)),
            Role::Cells(ty) => ("cells", ty, quote!(#writable<#ty>), quote!(&#share)),
            Role::Constant(ty) => {
                self.decisive(name, quote!(#ty), quote!(#ty));
                self.bindings.push(quote!(#private::Binding::constant(&#name, &mut #list);));
                self.shares.push(quote!(let #share = #chunk.value::<#ty>();));
                return self.implicit(root, quote!(constant), quote!(#name), quote!(#share));
            }
            Role::Lanes => {
                self.decisive(name, quote!(::core::primitive::u32), quote!(::core::primitive::u32));
                self.bindings.push(quote!(#private::Binding::lanes(#name, &mut #list);));
                self.shares.push(quote!(let #share = #chunk.lanes();));
                self.has_lanes = true;
                return self.implicit(root, quote!(lanes), quote!(#name), quote!(&#share));
            }
            Role::Chained(chain) | Role::Sequence(chain) => {
                let is_item = matches!(role, Role::Chained(_));
                let (function, argument) = if is_item {
                    (quote!(chained), quote!(#share(#item)?))
                } else {
                    (quote!(sequence), quote!(&#share))
                };
                let binding = quote!(let #name = #private::Binding::stages(#name, #is_item, &mut #list)?;);
                self.decisive(name, quote!(&impl #root::AsStages<#chain>), quote!(#chain));
                self.bindings.push(binding.clone());
                self.chains.push(binding);
                self.shares.push(quote!(let #share = #chunk.#function(#name);));
                return self.implicit(root, function, quote!(#name), argument);
            }
            Role::Operator(closure) => return self.operator(root, name, closure),
            Role::Index => return self.implicit(root, quote!(index), quote!(), quote!(#first + #item)),
            Role::Places(rank) => {
                self.shares.push(quote!(let #share = #chunk.places::<{ #rank }>();));
                return self.implicit(root, quote!(places::<{ #rank }>), quote!(), quote!(#share(#item)));
            }
            Role::Group => return self.implicit(root, quote!(group), quote!(), quote!(&mut #root::Group::new())),
        };
        let (function, label) = (format_ident!("{function}"), name.unraw().to_string());
        let mutability =
            matches!(role, Role::ItemMut(_) | Role::RowMut(_) | Role::TileMut(_) | Role::Atomics(_) | Role::Cells(_))
                .then(|| quote!(mut));
        self.inputs.push(quote!(#mutability #name: #input));
        if matches!(role, Role::OptionalTable(_)) {
            self.bindings.push(quote!(#list.push(#private::Binding::value(&#name.is_some()));));
        }
        self.bindings.push(quote!(#list.push(#private::Binding::#function::<#ty>(&#mutability #name));));
        self.handles.push(quote!(#private::symbolic::parameter::#function::<#ty>(#label)));
        let taken = quote!(#chunk.#function::<#ty>());
        self.shares.push(match role {
            // With the same length for all, the compiler drops the checks and makes vectors.
            Role::Item(_) | Role::ItemMut(_) => quote!(let #share = &#mutability #taken[..#len];),
            _ => quote!(let #mutability #share = #taken;),
        });
        self.arguments.push(argument);
        Ok(())
    }

    /// Adds a parameter that decides the kernel's code, with the type that a caller passes and the one that the forms get.
    fn decisive(&mut self, name: &Ident, input: TokenStream, own: TokenStream) {
        self.inputs.push(quote!(#name: #input));
        self.printed.push(quote!(#name: #input));
        self.operators.push((name.clone(), own));
    }

    /// Adds the handle that a function makes of what it is `given`, and the host form's argument.
    fn implicit(
        &mut self,
        root: &TokenStream,
        function: TokenStream,
        given: TokenStream,
        argument: TokenStream,
    ) -> Result<()> {
        self.handles.push(quote!(#root::__private::symbolic::parameter::#function(#given)));
        self.arguments.push(argument);
        Ok(())
    }

    fn operator(&mut self, root: &TokenStream, name: &Ident, closure: &ParenthesizedGenericArguments) -> Result<()> {
        let ([chunk, list], private) = (["chunk", "bindings"].map(|name| temporary(name, 0)), quote!(#root::__private));
        let (share, types) =
            (temporary("share", self.handles.len()), Vec::from_iter(closure.inputs.iter().map(|input| &input.ty)));
        let (names, result) = (
            Vec::from_iter((0..types.len()).map(|at| temporary("operand", at))),
            signature::result_type(&closure.output),
        );
        let (bound, host, symbolic) = match types.iter().map(|ty| taken_apart(ty)).collect::<Vec<_>>()[..] {
            [(Some(true), target, None)] => (
                quote!(#root::InPlaceOp<#target>),
                quote!(#root::InPlaceOp::call(#name, #share, #(#names),*)),
                quote!(#root::InPlaceOp::record(#name, #share, #(#names),*)),
            ),
            _ if types.iter().any(|ty| has_reference(ty)) => {
                return Err(Error::new_spanned(
                    &closure.inputs,
                    "an operator takes values, or one `&mut T`: leave out the `&`",
                ));
            }
            _ => (
                quote!(#private::Function<(#(#types,)*), Result = #result>),
                quote!(#private::Function::apply(#name, #share, (#(#names,)*))),
                quote!(#private::Function::apply_symbolic(#name, #share, #private::symbolic::Val::of(#private::symbolic::tuple(&[#(#names.id()),*])))),
            ),
        };
        let (host, symbolic) = match self.has_lanes {
            true => (quote!(#private::host::attempted(#host)), quote!(#private::symbolic::attempted(|| #symbolic))),
            false => (host, symbolic),
        };
        self.decisive(name, quote!(impl #bound), quote!(impl #bound));
        self.bindings.push(quote!(#private::Binding::captures(&#name, &mut #list);));
        self.handles.push(quote!({ let #share = #private::declare_captures(&#name); move |#(#names),*| #symbolic }));
        self.shares.push(quote!(let #share = #chunk.captures(&#name);));
        let inlining = host::inlining();
        self.arguments.push(quote!(#inlining |#(#names),*| #host));
        Ok(())
    }
}

/// The kernel's generics, less the closures, for which `launch` takes operators.
fn without_closures(all: &Generics) -> Generics {
    let is_closure = |name: &Ident| closure_parameter(all, name).is_some();
    let mut generics = all.clone();
    generics.params = all
        .params
        .iter()
        .filter(|parameter| !matches!(parameter, GenericParam::Type(ty) if is_closure(&ty.ident)))
        .cloned()
        .collect();
    if let Some(clause) = &mut generics.where_clause {
        let is_of_closure = |predicate: &WherePredicate| matches!(predicate, WherePredicate::Type(own) if syn::parse2(own.bounded_ty.to_token_stream()).is_ok_and(|name| is_closure(&name)));
        clause.predicates = clause.predicates.iter().filter(|predicate| !is_of_closure(predicate)).cloned().collect();
    }
    generics
}

pub(crate) fn launcher(root: &TokenStream, vis: &Visibility, mut signature: Signature) -> Result<TokenStream> {
    Mirror(root).visit_generics_mut(&mut signature.generics);
    if let ReturnType::Type(_, ty) = &signature.output {
        return Err(Error::new_spanned(ty, "a kernel returns nothing; write its result to an `#[item] y: &mut T`"));
    }
    if let Some(lifetime) = signature.generics.lifetimes().next() {
        return Err(Error::new_spanned(lifetime, "a kernel's references need no lifetimes; leave this one out"));
    }
    let roles =
        parameters(&signature).map(|parameter| role(parameter, &signature.generics)).collect::<Result<Vec<_>>>()?;
    let has_tiles = roles.iter().any(|role| matches!(role, Role::Tile(_) | Role::TileMut(_)));
    let is_counted = has_tiles
        || roles.iter().any(|role| {
            matches!(role, Role::Item(_) | Role::ItemMut(_) | Role::Row(_) | Role::RowMut(_) | Role::Chained(_))
        });
    let rank = roles.iter().find_map(|role| if let Role::Places(rank) = role { Some(*rank) } else { None });
    let indexing = match (rank, roles.first()) {
        (_, Some(Role::Lanes)) => quote!(Lanes),
        (Some(rank), _) => quote!(Axes(#rank)),
        _ if has_tiles => quote!(Tiles),
        _ => quote!(Flat),
    };
    let safety = signature.safety.to_token_stream();
    let (mut parts, mut count) = (Parts::default(), None);
    for (number, (parameter, role)) in parameters(&signature).zip(roles).enumerate() {
        let advice = match role {
            Role::Cells(_) | Role::Lanes if safety.is_empty() => {
                "nothing checks how these are used, so the kernel must be an `unsafe fn`"
            }
            Role::Lanes if number > 0 => "the lanes must be the first parameter",
            _ => "",
        };
        if !advice.is_empty() {
            return Err(Error::new_spanned(&parameter.ty, advice));
        }
        if matches!(role, Role::Index | Role::Places(_)) && !is_counted && count.is_none() {
            let name = Ident::new(if rank.is_some() { "shape" } else { "count" }, Span::mixed_site());
            let number = quote!(::core::primitive::usize);
            parts.inputs.push(rank.map_or(quote!(#name: #number), |rank| quote!(#name: [#number; #rank])));
            count = Some(if rank.is_some() { quote!(&#name) } else { quote!(&[#name]) });
        }
        let name = if let Pat::Ident(pattern) = &*parameter.pat {
            pattern.ident.clone()
        } else {
            temporary("argument", number)
        };
        parts.add(root, &name, role)?;
    }
    let count = match count {
        Some(count) => quote!(::core::option::Option::Some(#count)),
        None if is_counted => quote!(::core::option::Option::None),
        None => {
            let advice = "nothing says how many items this kernel has; mark a parameter `#[item]`, `#[row]`, `#[tile]` or `#[index]`";
            return Err(Error::new(signature.ident.span(), advice));
        }
    };

    let (generics, label) = (without_closures(&signature.generics), signature.ident.unraw().to_string());
    let ([all_types, types], bounds) =
        ([&signature.generics, &generics].map(signature::generic_arguments), &generics.where_clause);
    let [chunk, first, len, item, list] = ["chunk", "first", "len", "item", "bindings"].map(|name| temporary(name, 0));
    let [queue, device] = ["queue", "device"].map(|name| Ident::new(name, Span::mixed_site()));
    let Parts { inputs, bindings, operators, printed, chains, handles, shares, arguments, .. } = parts;
    let ((operators, operator_types), private): ((Vec<_>, Vec<_>), _) =
        (operators.into_iter().unzip(), quote!(#root::__private));
    let inlining = host::inlining();
    // To print an `unsafe` kernel runs none of it.
    let definition = quote!(#safety { Self::definition #types(#(#operators),*) });
    let for_printing = quote!({ let mut #list = #private::Bindings::new(); #(#chains)* #definition });
    Ok(quote! {
        #[inline]
        #[allow(unsafe_op_in_unsafe_fn)]
        #safety fn definition #generics(#(#operators: #operator_types),*)
            -> #private::Definition<impl ::core::ops::Fn(), impl ::core::ops::Fn(#private::host::Chunk<'_>) + #private::Form>
        #bounds {
            #private::Definition::new(
                #label,
                move || _ = Self::symbolic #all_types(#(#handles),*),
                #inlining move |mut #chunk| {
                    let (#first, #len) = #chunk.items();
                    #(#shares)*
                    #chunk.each(#len, #inlining |#item| Self::host #all_types(#(#arguments),*));
                },
            )
            .indexed(#private::Indexing::#indexing)
        }

        /// Enqueues the kernel, with an item for each element, row or tile of its arguments. Does not wait, unless it prints.
        ///
        /// # Errors
        /// If the arguments' counts or shapes differ, if one belongs to another engine, or if the device cannot build the kernel.
        /// A fault is the error of the first read of each vector that it may have spoiled.
        #vis #safety fn launch #generics(#queue: &#private::Queue, #(#inputs),*) -> #private::Result<()> #bounds {
            let mut #list = #private::Bindings::new();
            #(#bindings)*
            (#definition).launch(#queue, #count, &mut #list)
        }

        /// The OpenCL C that the device would build.
        ///
        /// # Errors
        /// If the kernel is past a limit on its size.
        #vis fn opencl_c #generics(#device: &#private::Device, #(#printed),*) -> #private::Result<::std::string::String> #bounds {
            (#for_printing).opencl_c(#device)
        }

        /// The PTX that CUDA would load. For a device that is not NVIDIA's, it is that for compute capability 7.0.
        ///
        /// # Errors
        /// If the kernel is past a limit on its size.
        #vis fn ptx #generics(#device: &#private::Device, #(#printed),*) -> #private::Result<::std::string::String> #bounds {
            (#for_printing).ptx(#device)
        }
    })
}
