//! The macros that a kernel can use, each as plain code.
//!
//! A device formats nothing. It sends a message's values to the host, where a closure that has the real `format!` gets them.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::{
    Error, Expr, ExprLit, Ident, Lit, Macro, Pat, Result, Token, parse::ParseStream, parse_quote_spanned,
    punctuated::Punctuated, spanned::Spanned,
};

use crate::vocabulary::{is_capitalised, is_in, last_name, peel, temporary};

/// These stand for a fault and for printing. Each is called with the values, and then with verbatim arguments.
pub(crate) const FAIL: &str = "__xpu_fail";
pub(crate) const PRINT: &str = "__xpu_print";

/// The variables that a format string names, as in `{x}` and `{:width$}`.
fn captured_names(format: &str) -> Vec<String> {
    let (format, mut names) = (format.replace("{{", ""), Vec::new());
    for placeholder in format.split('{').skip(1).filter_map(|rest| rest.split('}').next()) {
        let (argument, options) = placeholder.split_once(':').unwrap_or((placeholder, ""));
        let counts = options.split_inclusive('$').filter_map(|piece| piece.strip_suffix('$'));
        let counts = counts.filter_map(|piece| piece.rsplit(|c: char| !c.is_alphanumeric() && c != '_').next());
        for name in counts.map(|count| count.trim_start_matches('0')).chain([argument.trim()]) {
            if name.starts_with(|c: char| c.is_alphabetic() || c == '_') && !names.iter().any(|known| known == name) {
                names.push(name.to_owned());
            }
        }
    }
    names
}

fn text_of(format: &Expr) -> Option<syn::LitStr> {
    if let Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) = peel(format) { Some(text.clone()) } else { None }
}

/// From the arguments of `format!`: nested pairs of references to the values, and a closure that formats copies of them.
fn message(format: &Expr, arguments: &[Expr], ending: &str) -> (TokenStream, TokenStream) {
    let mut named = Vec::from_iter(arguments.iter().map(|argument| match argument {
        Expr::Assign(assign) => (Some(assign.left.to_token_stream()), (*assign.right).clone()),
        value => (None, value.clone()),
    }));
    for (text, name) in
        text_of(format).iter().flat_map(|text| captured_names(&text.value()).into_iter().map(move |name| (text, name)))
    {
        if !named.iter().any(|(given, _)| given.as_ref().is_some_and(|given| given.to_string() == name)) {
            let name = Ident::new(&name, text.span());
            named.push((Some(quote!(#name)), parse_quote_spanned!(text.span()=> #name)));
        }
    }
    let (mut values, mut pattern, mut passed) = (quote!(()), quote!(()), Vec::new());
    for (number, (name, mut value)) in named.into_iter().enumerate() {
        let is_constant = match peel(&value) {
            Expr::Lit(_) | Expr::Macro(_) => true,
            Expr::Path(path) => path.path.segments.last().is_some_and(|last| is_capitalised(&last.ident)),
            _ => false,
        };
        if !is_constant {
            let copy = temporary("shown", number);
            (values, pattern) = (quote_spanned!(value.span()=> (#values, &(#value))), quote!((#pattern, #copy)));
            value = Expr::Verbatim(quote!(#copy));
        }
        let name = name.into_iter();
        passed.push(quote!(#(#name =)* #value));
    }
    (values, quote!(|#pattern| ::std::format!(#format #(, #passed)*) + #ending))
}

/// The call of [`FAIL`] or [`PRINT`].
fn call_of(function: &str, call: &Macro, values: TokenStream, rest: TokenStream) -> Expr {
    let (function, span) = (Ident::new(function, call.path.span()), call.path.span());
    let mut whole: syn::ExprCall = parse_quote_spanned!(span=> #function(#values));
    whole.args.push(Expr::Verbatim(rest));
    Expr::Call(whole)
}

/// Code that does not compile if the user has a macro of this name. Only the host form needs it.
fn name_check(call: &Macro, name: &str) -> Expr {
    let operands = match name.strip_prefix("debug_").unwrap_or(name) {
        "assert" => quote!(true),
        "assert_eq" | "assert_ne" | "matches" => quote!((), ()),
        "print" => quote!(""),
        _ => quote!(),
    };
    let path = &call.path;
    Expr::Verbatim(quote!(if false { use __xpu::macros::*; #path!(#operands); }))
}

pub(crate) fn expand(call: &Macro) -> Result<Expr> {
    let (name, span) = (last_name(&call.path), call.path.span());
    if call.path.segments.len() > 1 && !is_in("core std", &call.path.segments[0].ident) {
        return Err(Error::new_spanned(
            &call.path,
            "a kernel can use only Rust's own macros: write a `#[xpu::function]`",
        ));
    }
    let mut block: syn::ExprBlock = parse_quote_spanned!(span=> {});
    let meaning = match &*name {
        "matches" => call.parse_body_with(|input: ParseStream<'_>| {
            let (value, _, pattern) = (input.parse::<Expr>()?, input.parse::<Token![,]>()?, Pat::parse_multi(input)?);
            let guard = input.parse::<Option<Token![if]>>()?.map(|_| input.parse::<Expr>()).transpose()?.into_iter();
            input.parse::<Option<Token![,]>>()?;
            Ok(parse_quote_spanned!(span=> match #value { #pattern #(if #guard)* => true, _ => false }))
        })?,
        "cfg" => return Ok(parse_quote_spanned!(span=> const { #call })),
        "print" | "println" => {
            let (arguments, nothing) = (arguments(call)?, parse_quote_spanned!(span=> ""));
            let (format, arguments) = arguments.split_first().unwrap_or((&nothing, &[]));
            let (values, format) = message(format, arguments, if name == "println" { "\n" } else { "" });
            call_of(PRINT, call, values, format)
        }
        _ => assertion(call, &name)?,
    };
    block.block.stmts =
        vec![syn::Stmt::Expr(name_check(call, &name), Some(Default::default())), syn::Stmt::Expr(meaning, None)];
    Ok(Expr::Block(block))
}

fn arguments(call: &Macro) -> Result<Vec<Expr>> {
    call.parse_body_with(Punctuated::<Expr, Token![,]>::parse_terminated).map(Vec::from_iter)
}

/// `if condition { then }`, with a body that printing and parsing again would spoil.
fn when(condition: TokenStream, then: Expr) -> Expr {
    let mut branch: syn::ExprIf = parse_quote_spanned!(condition.span()=> if #condition {});
    branch.then_branch.stmts.push(syn::Stmt::Expr(then, Some(Default::default())));
    Expr::If(branch)
}

fn assertion(call: &Macro, name: &str) -> Result<Expr> {
    let (operands, label) = match name.strip_prefix("debug_").unwrap_or(name) {
        "assert" => (1, "assertion failed"),
        "assert_eq" | "assert_ne" => (2, "assertion failed"),
        "panic" => (0, "explicit panic"),
        "unreachable" => (0, "entered unreachable code"),
        "todo" | "unimplemented" => (0, "not implemented"),
        other => {
            let advice = match other {
                "vec" | "format" => "a device has no heap, so use an array",
                "eprint" | "eprintln" | "dbg" => "write `println!`",
                _ => "write a `#[xpu::function]`, or let the macro define the whole kernel",
            };
            return Err(Error::new_spanned(&call.path, format!("a kernel cannot use `{name}!`: {advice}")));
        }
    };
    let (arguments, span) = (arguments(call)?, call.path.span());
    let (operands, given) =
        arguments.split_at_checked(operands).ok_or_else(|| Error::new(span, "too few arguments"))?;
    let text = match given.first().and_then(text_of) {
        Some(text) => text.value(),
        None if operands.is_empty() => label.to_owned(),
        None => format!("{label}: {}", call.tokens),
    };
    let [left, right] = [0, 1].map(|side| temporary("side", side));
    let (values, format) = match (given, operands) {
        ([format, rest @ ..], _) => message(format, rest, ""),
        (_, [_, _]) => message(
            &parse_quote_spanned!(span=> "{}: {:?} and {:?}"),
            &[quote!(#text), quote!(#left), quote!(#right)].map(|part| syn::parse_quote!(#part)),
            "",
        ),
        _ => (quote!(()), quote!(|()| #text.into())),
    };
    let fail = call_of(FAIL, call, values, quote!(#text, #format));
    let check = match operands {
        [holds] => when(quote_spanned!(span=> !(#holds)), fail),
        [first, second] => {
            let fails = if name.ends_with("eq") {
                quote_spanned!(span=> !(*#left == *#right))
            } else {
                quote_spanned!(span=> *#left == *#right)
            };
            let mut both: syn::ExprMatch =
                parse_quote_spanned!(span=> match (&(#first), &(#second)) { (#left, #right) => () });
            *both.arms[0].body = when(fails, fail);
            Expr::Match(both)
        }
        _ => fail,
    };
    Ok(if name.starts_with("debug_") { when(quote!(const { ::core::cfg!(debug_assertions) }), check) } else { check })
}
