//! What operators and names mean. Both forms read a function through this, so they agree.

use proc_macro2::{Group, Span, TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::{Attribute, BinOp, Error, Expr, ExprPath, Ident, Member, Path, Result, Type, UnOp, ext::IdentExt};

/// The ends of the names of a method's hidden forms. They show in rustc's errors, so they read as words.
pub(crate) const HOST: &str = "in_a_kernel";
pub(crate) const SYMBOLIC: &str = "symbolic";
/// A method that is never called. Its result's type leads to the symbolic form.
pub(crate) const FINDER: &str = "on_a_device";
/// The host form and the finder of a method that has [a number's name](is_number_method).
pub(crate) const NUMBER_HOST: &str = "of_a_value";
pub(crate) const NUMBER_FINDER: &str = "of_a_value_on_a_device";

pub(crate) fn suffixed(name: &Ident, suffix: &str) -> Ident {
    format_ident!("{}_{suffix}", name.unraw(), span = name.span())
}

/// The methods that kernels give numbers, by their count of arguments.
const NUMBER_METHODS: [&str; 3] = [
    "abs acos acosh asin asinh atan atanh cbrt ceil checked_abs checked_neg cos cosh count_ones count_zeros erf exp exp2 \
     exp_m1 floor fract ilog10 ilog2 is_finite is_infinite is_nan is_negative is_positive is_power_of_two \
     is_sign_negative is_sign_positive isqrt leading_ones leading_zeros ln ln_1p log10 log2 next_power_of_two \
     overflowing_neg recip reverse_bits round round_ties_even rsqrt signum sin sin_cos sinh sqrt swap_bytes tan tanh \
     to_bits to_degrees to_f32 to_f64 to_radians trailing_ones trailing_zeros trunc unsigned_abs wrapping_abs wrapping_neg",
    "abs_diff atan2 checked_add checked_div checked_mul checked_pow checked_rem checked_shl checked_shr checked_sub copysign \
     div_ceil div_euclid hypot is_multiple_of log max min next_multiple_of overflowing_add overflowing_mul \
     overflowing_shl overflowing_shr overflowing_sub pow powf powi rem_euclid rotate_left rotate_right saturating_add \
     saturating_mul saturating_sub total_cmp wrapping_add wrapping_div wrapping_div_euclid wrapping_mul wrapping_pow \
     wrapping_rem wrapping_rem_euclid wrapping_shl wrapping_shr wrapping_sub",
    "clamp mul_add",
];
const NUMBER_FUNCTIONS: &str = "from_bits from_f32 from_f64";
const PRIMITIVES: &str = "u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize f16 bf16 f32 f64";
/// Rust's traits of which kernels have a copy, in the runtime's `ops`.
const MIRRORED: &str = "Add Sub Mul Div Rem Neg Not BitAnd BitOr BitXor Shl Shr AddAssign SubAssign MulAssign DivAssign \
    RemAssign BitAndAssign BitOrAssign BitXorAssign ShlAssign ShrAssign Index IndexMut PartialEq PartialOrd From";

pub(crate) fn is_in(list: &str, name: &Ident) -> bool {
    list.split(' ').any(|word| name == word)
}

/// The count of arguments that numbers' method of this name takes.
pub(crate) fn number_arity(name: &Ident) -> Option<usize> {
    NUMBER_METHODS.iter().position(|list| is_in(list, name))
}

/// Whether a call could be of a method of numbers. The type still decides whose method it is, but such a call needs three
/// ranks: the number's own method in Rust, the user's, and one that only kernels lend the number. Method lookup has three
/// steps for a temporary, so the receiver is copied to one.
pub(crate) fn is_number_method(name: &Ident, arguments: usize) -> bool {
    number_arity(name) == Some(arguments)
}

/// The module with the traits that give numbers this method or associated function, if there is one.
pub(crate) fn number_traits(root: &TokenStream, name: &Ident) -> Option<TokenStream> {
    let module = format_ident!("{name}_traits", span = Span::call_site());
    (number_arity(name).is_some() || is_in(NUMBER_FUNCTIONS, name)).then(|| quote!(#root::__private::numbers::#module))
}

pub(crate) fn is_primitive(name: &Ident) -> bool {
    is_in(PRIMITIVES, name)
}

/// The kernels' copy of this trait, if it is one of Rust's operators.
pub(crate) fn mirrored(root: &TokenStream, path: &Path) -> Option<TokenStream> {
    let is_rusts = path.segments.len() == 1 || is_in("std core ops cmp convert", &path.segments[0].ident);
    let last = path.segments.last().filter(|last| is_rusts && is_in(MIRRORED, &last.ident))?;
    Some(quote!(#root::__private::ops::#last))
}

/// The name that a method has in the copy of its operator's trait.
pub(crate) fn operator_method(name: &Ident) -> Ident {
    format_ident!("operator_{name}", span = name.span())
}

/// The function behind an operator, in the form with this suffix.
pub(crate) fn operator_function((owner, method): (&str, &str), suffix: &str, span: Span) -> TokenStream {
    let (owner, method) = (Ident::new(owner, span), format_ident!("operator_{method}_{suffix}", span = span));
    quote_spanned!(span=> __xpu::ops::#owner::#method)
}

pub(crate) enum Binary {
    /// Each has its trait and its method.
    Value(&'static str, &'static str),
    Assignment(&'static str, &'static str),
    Comparison(&'static str, &'static str),
    And,
    Or,
}

pub(crate) fn binary(operator: &BinOp) -> Binary {
    use Binary::{Assignment, Comparison, Value};
    match operator {
        BinOp::Add(_) => Value("Add", "add"),
        BinOp::Sub(_) => Value("Sub", "sub"),
        BinOp::Mul(_) => Value("Mul", "mul"),
        BinOp::Div(_) => Value("Div", "div"),
        BinOp::Rem(_) => Value("Rem", "rem"),
        BinOp::Shl(_) => Value("Shl", "shl"),
        BinOp::Shr(_) => Value("Shr", "shr"),
        BinOp::BitAnd(_) => Value("BitAnd", "bitand"),
        BinOp::BitOr(_) => Value("BitOr", "bitor"),
        BinOp::BitXor(_) => Value("BitXor", "bitxor"),
        BinOp::AddAssign(_) => Assignment("AddAssign", "add_assign"),
        BinOp::SubAssign(_) => Assignment("SubAssign", "sub_assign"),
        BinOp::MulAssign(_) => Assignment("MulAssign", "mul_assign"),
        BinOp::DivAssign(_) => Assignment("DivAssign", "div_assign"),
        BinOp::RemAssign(_) => Assignment("RemAssign", "rem_assign"),
        BinOp::ShlAssign(_) => Assignment("ShlAssign", "shl_assign"),
        BinOp::ShrAssign(_) => Assignment("ShrAssign", "shr_assign"),
        BinOp::BitAndAssign(_) => Assignment("BitAndAssign", "bitand_assign"),
        BinOp::BitOrAssign(_) => Assignment("BitOrAssign", "bitor_assign"),
        BinOp::BitXorAssign(_) => Assignment("BitXorAssign", "bitxor_assign"),
        BinOp::Eq(_) => Comparison("PartialEq", "eq"),
        BinOp::Ne(_) => Comparison("PartialEq", "ne"),
        BinOp::Lt(_) => Comparison("PartialOrd", "lt"),
        BinOp::Le(_) => Comparison("PartialOrd", "le"),
        BinOp::Gt(_) => Comparison("PartialOrd", "gt"),
        BinOp::Ge(_) => Comparison("PartialOrd", "ge"),
        BinOp::And(_) => Binary::And,
        _ => Binary::Or,
    }
}

/// The trait and the method of `-` or `!`.
pub(crate) fn unary(operator: &UnOp) -> (&'static str, &'static str) {
    if matches!(operator, UnOp::Neg(_)) { ("Neg", "neg") } else { ("Not", "not") }
}

/// A variable of the expansion's, which the user's code cannot see.
pub(crate) fn temporary(name: &str, number: usize) -> Ident {
    format_ident!("{name}_{number}", span = Span::mixed_site())
}

pub(crate) fn member_name(member: &Member) -> String {
    match member {
        Member::Named(name) => name.unraw().to_string(),
        Member::Unnamed(index) => index.index.to_string(),
    }
}

pub(crate) fn last_name(path: &Path) -> String {
    path.segments.last().map(|last| last.ident.unraw().to_string()).unwrap_or_default()
}

pub(crate) fn has_attribute(attributes: &[Attribute], name: &str) -> bool {
    attributes.iter().any(|attribute| attribute.path().is_ident(name))
}

/// Looks through parentheses, and the invisible ones round a macro's argument.
pub(crate) fn peel(expression: &Expr) -> &Expr {
    match expression {
        Expr::Paren(inner) => peel(&inner.expr),
        Expr::Group(inner) => peel(&inner.expr),
        other => other,
    }
}

pub(crate) fn peel_type(ty: &Type) -> &Type {
    match ty {
        Type::Paren(inner) => peel_type(&inner.elem),
        Type::Group(inner) => peel_type(&inner.elem),
        other => other,
    }
}

pub(crate) fn mentions(tokens: TokenStream, name: &str) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Ident(found) => found == name,
        TokenTree::Group(group) => mentions(group.stream(), name),
        _ => false,
    })
}

/// Replaces each identifier for which `replace` gives tokens. That is also told whether `::` follows.
pub(crate) fn replace_names(
    tokens: TokenStream,
    replace: &impl Fn(&Ident, bool) -> Option<TokenStream>,
) -> TokenStream {
    let (tokens, mut replaced) = (Vec::from_iter(tokens), TokenStream::new());
    for (at, token) in tokens.iter().enumerate() {
        let is_colon = |at: usize| matches!(tokens.get(at), Some(TokenTree::Punct(mark)) if mark.as_char() == ':');
        match token {
            TokenTree::Ident(name) => {
                replaced.extend(replace(name, is_colon(at + 1) && is_colon(at + 2)).unwrap_or(quote!(#name)))
            }
            TokenTree::Group(group) => {
                let mut inner = Group::new(group.delimiter(), replace_names(group.stream(), replace));
                inner.set_span(group.span());
                inner.to_tokens(&mut replaced);
            }
            other => other.to_tokens(&mut replaced),
        }
    }
    replaced
}

/// By Rust's conventions, whether this names a type, a constant or a variant, and so no variable or function.
pub(crate) fn is_capitalised(name: &Ident) -> bool {
    name.unraw().to_string().starts_with(char::is_uppercase)
}

/// By the same, whether it names a type or a variant.
pub(crate) fn is_camel_case(name: &Ident) -> bool {
    is_capitalised(name) && name.to_string().contains(char::is_lowercase)
}

/// Whether `as` or `-` on this is left to rustc: a literal, whose type the target decides, or an enum's variant.
pub(crate) fn is_plain_constant(expression: &Expr) -> bool {
    match peel(expression) {
        Expr::Lit(_) => true,
        Expr::Unary(unary) => !matches!(unary.op, UnOp::Deref(_)) && matches!(peel(&unary.expr), Expr::Lit(_)),
        Expr::Path(path) => path.path.segments.last().is_some_and(|last| is_camel_case(&last.ident)),
        _ => false,
    }
}

pub(crate) enum Callee {
    /// Something like `size_of::<T>()`, which is evaluated while recording.
    Constant,
    /// A tuple struct, or a variant.
    Constructor,
    /// A marked function, which has a type of its own name.
    Function(Path),
    /// A type's or a trait's function, whose forms have its name with a suffix.
    Associated(ExprPath),
    /// `From::from` of this type.
    From(TokenStream),
}

pub(crate) fn callee(root: &TokenStream, path: &ExprPath, arguments: usize) -> Result<Callee> {
    let segments = Vec::from_iter(&path.path.segments);
    let [before @ .., last] = &segments[..] else { return Ok(Callee::Constant) };
    let (name, owner) = (&last.ident, before.last().map(|owner| &owner.ident));
    let is_rusts = before.len() == 1 || before.first().is_some_and(|first| is_in("std core", &first.ident));
    let is_associated = path.qself.is_some() || owner.is_some_and(|owner| is_capitalised(owner) || is_primitive(owner));
    Ok(match owner {
        _ if arguments == 0 && is_in("size_of align_of default zeroed", name) => Callee::Constant,
        _ if is_capitalised(name) => Callee::Constructor,
        Some(owner) if is_in("Vec Box String Rc Arc HashMap VecDeque", owner) => {
            let message = format!("a device has no heap, so a kernel has no `{owner}`: use an array, or take a `&[T]`");
            return Err(Error::new_spanned(&path.path, message));
        }
        Some(owner) if is_rusts && is_in("mem array cmp", owner) && is_in("swap replace from_fn min max", name) => {
            let module = Ident::new("standard", name.span());
            Callee::Function(syn::parse_quote!(#root::__private::#module::#last))
        }
        _ if is_associated && name == "from" => Callee::From(match (&path.qself, owner) {
            (Some(qualified), _) => qualified.ty.to_token_stream(),
            (None, Some(owner)) if owner == "From" => quote!(_),
            _ => {
                let leading = path.path.leading_colon;
                quote!(#leading #(#before)::*)
            }
        }),
        _ if is_associated => Callee::Associated(ExprPath { attrs: Vec::new(), ..path.clone() }),
        _ => Callee::Function(path.path.clone()),
    })
}

/// The path of an associated function's form with this suffix, in a block that imports what numbers need for it.
pub(crate) fn associated_form(root: &TokenStream, mut path: ExprPath, suffix: &str) -> TokenStream {
    let Some(last) = path.path.segments.last_mut() else { return TokenStream::new() };
    let traits = number_traits(root, &last.ident);
    last.ident = suffixed(&last.ident, suffix);
    traits.map_or(quote!(#path), |traits| quote!(({ use #traits::*; #path })))
}

/// The form of this name of a marked function, and then `call`. The inner import hides `unmarked` only if the function has a
/// type of its own name, so one that is not marked finds that, whose error says what to do.
pub(crate) fn function_form(mut path: Path, form: &str, arguments: usize, call: TokenStream) -> TokenStream {
    let Some(last) = path.segments.last_mut() else { return TokenStream::new() };
    let (span, types) = (last.ident.span(), std::mem::replace(&mut last.arguments, syn::PathArguments::None));
    let (form, unmarked) = (Ident::new(form, span), format_ident!("Takes{}", arguments.min(12)));
    quote_spanned!(span=> ({ use __xpu::unmarked::#unmarked as __Callee; { use #path as __Callee; __Callee::#form #types #call } }))
}

/// Splits a call's arguments into those for inside a [`function_form`], and those for after it. Only inside does rustc
/// find the types of a closure's parameters, and only outside do temporaries live for as long as they should.
pub(crate) fn inside_or_after(call: &syn::ExprCall, arguments: TokenStream) -> [TokenStream; 2] {
    let is_free = |path| matches!(callee(&TokenStream::new(), path, call.args.len()), Ok(Callee::Function(_)));
    let is_function = matches!(peel(&call.func), Expr::Path(path) if path.attrs.is_empty() && is_free(path));
    let is_inside = is_function && call.args.iter().any(crate::resolve::is_closure);
    if is_inside { [arguments, TokenStream::new()] } else { [TokenStream::new(), arguments] }
}
