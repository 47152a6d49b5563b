//! `cfg` and `cfg_attr` inside a marked item or an operator.
//!
//! A macro cannot evaluate a condition. So it takes the first one that it finds, and expands to two calls of itself: one
//! under that condition, with the input as it is when the condition holds, and one for the opposite. rustc drops one
//! of them unexpanded. When no condition is left open, the code that is switched off is removed, and so neither the host
//! form nor the symbolic form ever sees a `cfg`.

use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::{
    Attribute, Meta, Token,
    parse::{ParseStream, Parser},
    punctuated::Punctuated,
    visit_mut::{self, VisitMut},
};

/// An attribute with a condition.
struct Conditional {
    condition: TokenStream,
    /// What a `cfg_attr` applies. A `cfg` has `None`.
    attributes: Option<Vec<Meta>>,
}

/// The condition that marks code as switched off.
fn never() -> TokenStream {
    quote!(any())
}

impl Conditional {
    /// Reads the brackets of an attribute.
    fn read(brackets: &TokenTree) -> Option<Self> {
        let TokenTree::Group(group) = brackets else { return None };
        let list: syn::MetaList =
            syn::parse2(group.stream()).ok().filter(|_| group.delimiter() == Delimiter::Bracket)?;
        let mut tokens = list.tokens.into_iter();
        let condition = tokens.by_ref().take_while(|token| token.to_string() != ",").collect();
        let attributes = Punctuated::<Meta, Token![,]>::parse_terminated.parse2(tokens.collect()).ok()?;
        match list.path.get_ident()?.to_string().as_str() {
            "cfg" => Some(Self { condition, attributes: None }),
            "cfg_attr" => Some(Self { condition, attributes: Some(Vec::from_iter(attributes)) }),
            _ => None,
        }
    }

    fn is_off(&self) -> bool {
        self.attributes.is_none() && self.condition.to_string() == never().to_string()
    }
}

/// Replaces each conditional attribute for which `replace` gives tokens.
fn replace_each(tokens: TokenStream, replace: &mut impl FnMut(Conditional) -> Option<TokenStream>) -> TokenStream {
    let (mut tokens, mut replaced) = (tokens.into_iter().peekable(), TokenStream::new());
    while let Some(token) = tokens.next() {
        let is_hash = matches!(&token, TokenTree::Punct(mark) if mark.as_char() == '#');
        if let Some(new) = tokens.peek().filter(|_| is_hash).and_then(Conditional::read).and_then(&mut *replace) {
            tokens.next();
            replaced.extend(new);
        } else if let TokenTree::Group(group) = token {
            let mut inner = Group::new(group.delimiter(), replace_each(group.stream(), replace));
            inner.set_span(group.span());
            inner.to_tokens(&mut replaced);
        } else {
            token.to_tokens(&mut replaced);
        }
    }
    replaced
}

/// If the input has an open condition, gives `again` of the input for each of its two outcomes, under a `cfg`.
pub(crate) fn split(input: &TokenStream, again: impl Fn(TokenStream) -> TokenStream) -> Option<TokenStream> {
    let mut first = None;
    replace_each(input.clone(), &mut |found| {
        first = first.take().or((!found.is_off()).then_some(found.condition));
        None
    });
    let (condition, never) = (first?, never());
    let [holds, fails] = [true, false].map(|holds| {
        again(replace_each(input.clone(), &mut |found| {
            (found.condition.to_string() == condition.to_string()).then(|| match (found.attributes, holds) {
                (Some(attributes), true) => quote!(#(#[#attributes])*),
                (None, false) => quote!(#[cfg(#never)]),
                _ => TokenStream::new(),
            })
        }))
    });
    Some(quote!(#[cfg(#condition)] #holds #[cfg(not(#condition))] #fails))
}

/// Removes the code that `split` has switched off, from every place where Rust allows a `cfg`.
pub(crate) struct Strip;

fn is_on(node: &impl ToTokens) -> bool {
    let leading = |input: ParseStream<'_>| Ok((input.call(Attribute::parse_outer)?, input.parse::<TokenStream>()?).0);
    let attributes = leading.parse2(node.to_token_stream()).unwrap_or_default();
    !attributes.iter().any(|attribute| attribute.path().is_ident("cfg"))
}

fn retain<T: ToTokens, P: Default>(list: &mut Punctuated<T, P>) {
    if !list.iter().all(is_on) {
        *list = std::mem::take(list).into_iter().filter(is_on).collect();
    }
}

macro_rules! lists {
    ($($visit:ident($node:ident.$list:ident);)*) => {$(
        fn $visit(&mut self, node: &mut syn::$node) {
            retain(&mut node.$list);
            visit_mut::$visit(self, node);
        }
    )*};
}

impl VisitMut for Strip {
    lists! {
        visit_signature_mut(Signature.inputs);
        visit_generics_mut(Generics.params);
        visit_expr_closure_mut(ExprClosure.inputs);
        visit_expr_array_mut(ExprArray.elems);
        visit_expr_tuple_mut(ExprTuple.elems);
        visit_expr_call_mut(ExprCall.args);
        visit_expr_method_call_mut(ExprMethodCall.args);
        visit_expr_struct_mut(ExprStruct.fields);
        visit_pat_struct_mut(PatStruct.fields);
    }

    fn visit_block_mut(&mut self, block: &mut syn::Block) {
        block.stmts.retain(is_on);
        visit_mut::visit_block_mut(self, block);
    }

    fn visit_item_impl_mut(&mut self, block: &mut syn::ItemImpl) {
        block.items.retain(is_on);
        visit_mut::visit_item_impl_mut(self, block);
    }

    fn visit_item_trait_mut(&mut self, declared: &mut syn::ItemTrait) {
        declared.items.retain(is_on);
        visit_mut::visit_item_trait_mut(self, declared);
    }

    fn visit_expr_match_mut(&mut self, choice: &mut syn::ExprMatch) {
        choice.arms.retain(is_on);
        visit_mut::visit_expr_match_mut(self, choice);
    }

    // The arguments of `assert!` and its kin are parsed only later.
    fn visit_macro_mut(&mut self, call: &mut syn::Macro) {
        let has_cfg = call.tokens.to_string().contains("cfg");
        if let (true, Ok(mut arguments)) =
            (has_cfg, call.parse_body_with(Punctuated::<syn::Expr, Token![,]>::parse_terminated))
        {
            arguments.iter_mut().for_each(|argument| self.visit_expr_mut(argument));
            call.tokens = arguments.into_token_stream();
        }
    }
}
