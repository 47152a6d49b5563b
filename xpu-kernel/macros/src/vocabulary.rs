//! What operators, methods and macros mean. Both forms read a function through this, so they agree.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::{
    BinOp, Error, Expr, ExprMethodCall, ExprPath, Ident, Lit, Macro, Member, Pat, Result, Token, Type, UnOp,
    ext::IdentExt, parse::ParseStream, parse_quote_spanned, punctuated::Punctuated, spanned::Spanned,
};

/// The methods of numbers. The runtime has a function of each name, for each form.
const NUMBERS: &str = "abs abs_diff acos acosh asin asinh atan atan2 atanh cbrt ceil clamp copysign cos cosh count_ones \
    count_zeros div_ceil div_euclid exp exp2 exp_m1 floor fract from_bits hypot ilog10 ilog2 is_finite is_infinite \
    is_multiple_of is_nan is_negative is_positive is_power_of_two is_sign_negative is_sign_positive isqrt leading_ones \
    leading_zeros ln ln_1p log log10 log2 max min mul_add next_multiple_of next_power_of_two pow powf powi recip \
    rem_euclid reverse_bits rotate_left rotate_right round round_ties_even saturating_add saturating_mul \
    saturating_sub signum sin sinh sqrt swap_bytes tan tanh to_bits to_degrees to_radians trailing_ones \
    trailing_zeros trunc unsigned_abs wrapping_shl wrapping_shr";
/// With `wrapping_` before it, each of these means just what it means in a kernel anyway.
const WRAPPING: &str = "abs add div div_euclid mul neg pow rem rem_euclid sub";
/// The runtime's functions that can fault, whose host forms give an `Outcome`.
const FALLIBLE: &str = "clamp div div_ceil div_euclid ilog10 ilog2 isqrt next_multiple_of rem rem_euclid";
const PRIMITIVES: &str = "u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize f16 bf16 f32 f64";

fn is_in(list: &str, name: &str) -> bool {
    list.split(' ').any(|word| word == name)
}

/// The `?` that follows the host form's call of this method or operator, if it can fault.
pub(crate) fn question_mark(name: &str) -> Option<TokenStream> {
    is_in(FALLIBLE, name.strip_prefix("wrapping_").unwrap_or(name)).then(|| quote!(?))
}

/// The runtime's class of the types that have this method of numbers or slices in every program.
pub(crate) fn providers(name: &Ident) -> Option<Ident> {
    let class = match &*name.to_string() {
        "from" | "into" => return None,
        "len" | "is_empty" => "Slices",
        "min" | "max" | "clamp" => "Ordered",
        "to_f32" | "to_f64" | "from_f32" | "from_f64" => "Halves",
        "abs" | "is_positive" | "is_negative" | "unsigned_abs" | "wrapping_abs" => "Signed",
        "signum" => "Signs",
        "div_ceil" => "Unsigned",
        name if name.starts_with("wrapping_") => "Integers",
        name if is_in(
            "copysign from_bits is_finite is_infinite is_nan is_sign_negative is_sign_positive to_bits",
            name,
        ) =>
        {
            "Floats"
        }
        name => is_in(NUMBERS, name).then_some("Numbers")?,
    };
    Some(Ident::new(class, name.span()))
}

/// A function of the form's runtime, which the body has imported as `__xpu`. A fault in it is reported at `span`.
pub(crate) fn runtime(name: &str, span: Span) -> TokenStream {
    let name = Ident::new(name, span);
    quote_spanned!(span=> __xpu::#name)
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

/// By Rust's conventions, whether this names a type, a constant or a variant, and so no variable or function.
pub(crate) fn is_capitalised(name: &Ident) -> bool {
    name.unraw().to_string().starts_with(char::is_uppercase)
}

/// Whether `as` on this is left to rustc: a literal, whose type the target decides, or an enum's variant.
pub(crate) fn is_plain_constant(expression: &Expr) -> bool {
    let is_variant = |name: &Ident| is_capitalised(name) && name.to_string().contains(char::is_lowercase);
    match peel(expression) {
        Expr::Lit(_) => true,
        Expr::Unary(unary) => !matches!(unary.op, UnOp::Deref(_)) && matches!(peel(&unary.expr), Expr::Lit(_)),
        Expr::Path(path) => path.path.segments.last().is_some_and(|last| is_variant(&last.ident)),
        _ => false,
    }
}

/// The runtime's function for an operator that the host form replaces, and whether the operator assigns.
pub(crate) fn arithmetic(operator: &BinOp) -> Option<(&'static str, bool)> {
    Some(match operator {
        BinOp::Add(_) => ("add", false),
        BinOp::Sub(_) => ("sub", false),
        BinOp::Mul(_) => ("mul", false),
        BinOp::Div(_) => ("div", false),
        BinOp::Rem(_) => ("rem", false),
        BinOp::Shl(_) => ("shl", false),
        BinOp::Shr(_) => ("shr", false),
        BinOp::AddAssign(_) => ("add", true),
        BinOp::SubAssign(_) => ("sub", true),
        BinOp::MulAssign(_) => ("mul", true),
        BinOp::DivAssign(_) => ("div", true),
        BinOp::RemAssign(_) => ("rem", true),
        BinOp::ShlAssign(_) => ("shl", true),
        BinOp::ShrAssign(_) => ("shr", true),
        _ => return None,
    })
}

/// The same for the operators that the host form leaves as they are.
pub(crate) fn logic(operator: &BinOp) -> Option<(&'static str, bool)> {
    Some(match operator {
        BinOp::BitAnd(_) => ("bitand", false),
        BinOp::BitOr(_) => ("bitor", false),
        BinOp::BitXor(_) => ("bitxor", false),
        BinOp::BitAndAssign(_) => ("bitand", true),
        BinOp::BitOrAssign(_) => ("bitor", true),
        BinOp::BitXorAssign(_) => ("bitxor", true),
        BinOp::Eq(_) => ("eq", false),
        BinOp::Ne(_) => ("ne", false),
        BinOp::Lt(_) => ("lt", false),
        BinOp::Le(_) => ("le", false),
        BinOp::Gt(_) => ("gt", false),
        BinOp::Ge(_) => ("ge", false),
        _ => return None,
    })
}

/// The runtime's function for a method or an associated function of the number type `owner`.
fn number_function(name: &Ident, owner: TokenStream) -> Option<TokenStream> {
    let (text, span) = (name.to_string(), name.span());
    let (function, types) = match &*text {
        "to_f32" => ("cast", quote!(::core::primitive::f32, #owner)),
        "to_f64" => ("cast", quote!(::core::primitive::f64, #owner)),
        "from_f32" => ("cast", quote!(#owner, ::core::primitive::f32)),
        "from_f64" => ("cast", quote!(#owner, ::core::primitive::f64)),
        "from" => ("from", quote!(#owner, _)),
        "into" => ("from", quote!(_, #owner)),
        name if is_in(NUMBERS, name) => (name, owner),
        name => (name.strip_prefix("wrapping_").filter(|name| is_in(WRAPPING, name))?, owner),
    };
    let function = runtime(function, span);
    Some(quote_spanned!(span=> #function::<#types>))
}

pub(crate) enum Method {
    /// This function, with the receiver's value first.
    Number(TokenStream),
    /// A method of a slice, an atomic or bins, which the twin's handle has too.
    Handle,
    /// A method of a group. From `first` on, its arguments are closures with these numbers of parameters.
    Group { first: usize, closures: &'static [usize] },
}

pub(crate) fn method(call: &ExprMethodCall) -> Result<Method> {
    let name = call.method.to_string();
    let group = |first, closures| Ok(Method::Group { first, closures });
    let advice = match (&*name, call.args.len()) {
        ("sum" | "min" | "max" | "for_each", 2) => return group(1, &[1]),
        ("update" | "tally", 2) => return group(1, &[2]),
        ("reduce", 4) => return group(2, &[1, 2]),
        ("array", 1) => return group(0, &[1]),
        ("len" | "is_empty" | "load", 0) | ("store" | "swap", 1) | ("compare_exchange" | "add", 2) => {
            return Ok(Method::Handle);
        }
        ("fetch_add" | "fetch_sub" | "fetch_min" | "fetch_max" | "fetch_and" | "fetch_or" | "fetch_xor", 1) => {
            return Ok(Method::Handle);
        }
        ("load" | "store" | "compare_exchange", _) => "a kernel's atomics are relaxed, so leave the ordering out",
        (name, _) if name.starts_with("fetch_") => "a kernel's atomics are relaxed, so leave the ordering out",
        (name, _) if name.starts_with("checked_") || name.starts_with("overflowing_") => {
            "use the `wrapping_` or `saturating_` method, or compare first"
        }
        ("clone", _) => "every value there is `Copy`, so leave it out",
        ("get" | "first" | "last", _) => "compare the index with `len()`, and then index",
        ("iter" | "iter_mut" | "into_iter" | "map" | "sum" | "fold" | "for_each" | "zip" | "enumerate", _)
        | ("fill" | "swap" | "copy_from_slice" | "contains", _) => "write `for i in 0..x.len()`, and index",
        ("push" | "to_vec" | "to_string" | "collect", _) => "a device has no heap, so use an array",
        _ => "write it as a function with `#[xpu::function]`, and call that",
    };
    let refusal = || Error::new(call.method.span(), format!("a kernel has no method `{name}`: {advice}"));
    number_function(&call.method, quote!(_)).map(Method::Number).ok_or_else(refusal)
}

pub(crate) enum Callee {
    /// This function of the runtime, and the type that the call names.
    Number(TokenStream, TokenStream),
    /// Something like `size_of::<T>()`, which is evaluated while recording.
    Constant,
    TupleStruct,
    Function,
}

pub(crate) fn callee(path: &ExprPath, arguments: usize) -> Result<Callee> {
    let mut segments: Vec<_> = path.path.segments.iter().collect();
    let Some(last) = segments.pop() else { return Ok(Callee::Function) };
    let (name, leading) = (&last.ident, &path.path.leading_colon);
    if arguments == 0 && is_in("size_of align_of default zeroed", &name.to_string()) {
        return Ok(Callee::Constant);
    }
    if path.qself.is_some() && segments.last().is_some_and(|named| !is_in("Ord From Into", &named.ident.to_string())) {
        return Err(Error::new_spanned(
            path,
            "a kernel cannot call a trait's function: write a free `#[xpu::function]`",
        ));
    }
    let owner = match (&path.qself, segments.last()) {
        (Some(owner), _) => Some(owner.ty.to_token_stream()),
        (None, Some(owner)) if is_capitalised(&owner.ident) || is_in(PRIMITIVES, &owner.ident.to_string()) => {
            Some(quote!(#leading #(#segments)::*))
        }
        _ => None,
    };
    let Some(owner) = owner else {
        return Ok(if is_capitalised(name) { Callee::TupleStruct } else { Callee::Function });
    };
    let message = match segments.last() {
        Some(owner) if is_in("Vec Box String Rc Arc HashMap VecDeque", &owner.ident.to_string()) => {
            format!("a device has no heap, so a kernel has no `{}`: use an array, or take a `&[T]`", owner.ident)
        }
        _ => "a kernel can call associated functions only of numbers: write a free `#[xpu::function]`".to_owned(),
    };
    number_function(name, owner.clone())
        .map(|function| Callee::Number(function, owner))
        .ok_or_else(|| Error::new_spanned(path, message))
}

/// An `assert!`, a `panic!` or one of their kin.
pub(crate) struct Assertion {
    /// What must hold. Without it, the item always faults.
    pub(crate) condition: Option<Expr>,
    /// The fault's text. A device formats nothing, so a message keeps its braces.
    pub(crate) text: String,
    /// The arguments of `format_args!`, for a panic in ordinary Rust.
    pub(crate) message: TokenStream,
}

pub(crate) enum Invocation {
    Assertion(Assertion),
    /// It stands for this expression.
    Expression(Expr),
}

pub(crate) fn invocation(call: &Macro) -> Result<Invocation> {
    let (name, span) = (call.path.segments.last().map(|last| last.ident.to_string()).unwrap_or_default(), call.span());
    if call.path.segments.len() > 1 && !is_in("core std", &call.path.segments[0].ident.to_string()) {
        return Err(Error::new_spanned(
            &call.path,
            "a kernel can use only Rust's own macros: write a `#[xpu::function]`",
        ));
    }
    if name == "matches" {
        return call.parse_body_with(|input: ParseStream<'_>| {
            let (value, _, pattern) = (input.parse::<Expr>()?, input.parse::<Token![,]>()?, Pat::parse_multi(input)?);
            let guard = input.parse::<Option<Token![if]>>()?.map(|_| input.parse::<Expr>()).transpose()?.into_iter();
            input.parse::<Option<Token![,]>>()?;
            Ok(Invocation::Expression(
                parse_quote_spanned!(span=> match #value { #pattern #(if #guard)* => true, _ => false }),
            ))
        });
    }
    let (operands, label) = match name.strip_prefix("debug_").unwrap_or(&name) {
        "assert" => (1, "assertion failed"),
        "assert_eq" | "assert_ne" => (2, "assertion failed"),
        "panic" => (0, "explicit panic"),
        "unreachable" => (0, "entered unreachable code"),
        "todo" | "unimplemented" => (0, "not implemented"),
        other => {
            let advice = match other {
                "vec" | "format" => "a device has no heap, so use an array",
                "print" | "println" | "eprintln" | "dbg" => "write the value to a vector, and print that on the host",
                _ => "write a `#[xpu::function]`, or let the macro define the whole kernel",
            };
            return Err(Error::new_spanned(&call.path, format!("a kernel cannot use `{name}!`: {advice}")));
        }
    };
    let arguments: Vec<_> =
        call.parse_body_with(Punctuated::<Expr, Token![,]>::parse_terminated)?.into_iter().collect();
    let (operands, message) =
        arguments.split_at_checked(operands).ok_or_else(|| Error::new(span, "too few arguments"))?;
    let mut condition: Option<Expr> = match operands {
        [holds] => Some(holds.clone()),
        [left, right] if name.ends_with("eq") => Some(parse_quote_spanned!(span=> (#left) == (#right))),
        [left, right] => Some(parse_quote_spanned!(span=> (#left) != (#right))),
        _ => None,
    };
    let text = match message.first().map(peel) {
        Some(Expr::Lit(syn::ExprLit { lit: Lit::Str(text), .. })) => text.value(),
        _ if operands.is_empty() => label.to_owned(),
        _ => format!("{label}: {}", call.tokens),
    };
    if name.starts_with("debug_") {
        condition =
            condition.map(|holds| parse_quote_spanned!(span=> const { !::core::cfg!(debug_assertions) } || (#holds)));
    }
    let message = if message.is_empty() { quote!("{}", #text) } else { quote!(#(#message),*) };
    Ok(Invocation::Assertion(Assertion { condition, text, message }))
}
