//! Splits PTX into tokens, and those into the items at the top of a module. Instructions are not parsed.

use std::ops::Range;

use xpu_core::{Error, ErrorKind, Result};

/// A word such as `ld.param.u64` or `%rd1`, a quoted string, or one mark of punctuation.
#[derive(Clone, Copy, Debug)]
pub(super) struct Token<'a> {
    pub(super) text: &'a str,
    /// Bytes from the start of the module.
    pub(super) at: usize,
}

impl PartialEq<&str> for Token<'_> {
    fn eq(&self, text: &&str) -> bool {
        self.text == *text
    }
}

/// The bytes that some tokens cover.
pub(super) fn extent(tokens: &[Token<'_>]) -> Range<usize> {
    tokens.first().zip(tokens.last()).map_or(0..0, |(first, last)| first.at..last.at + last.text.len())
}

pub(super) fn malformed(why: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Build, format!("the program is not PTX that xpu can read: {why}"))
}

/// Leaves out white space and comments.
pub(super) fn tokens(module: &str) -> Result<Vec<Token<'_>>> {
    let is_in_word = |c: char| c.is_ascii_alphanumeric() || "_$%.".contains(c);
    let (mut tokens, mut rest) = (Vec::new(), module.trim_start());
    while let Some(first) = rest.chars().next() {
        let len = match first {
            '/' if rest.starts_with("//") => rest.find('\n').unwrap_or(rest.len()),
            '/' if rest.starts_with("/*") => {
                rest[2..].find("*/").ok_or_else(|| malformed("a comment is not closed"))? + 4
            }
            '"' => rest[1..].find('"').ok_or_else(|| malformed("a string is not closed"))? + 2,
            // Directives may follow each other with no space between, as in `.ptr.global`.
            '.' => rest[1..].find(|c| c == '.' || !is_in_word(c)).map_or(rest.len(), |len| len + 1),
            _ if is_in_word(first) => rest.find(|c| !is_in_word(c)).unwrap_or(rest.len()),
            _ => first.len_utf8(),
        };
        if first != '/' || len == 1 {
            tokens.push(Token { text: &rest[..len], at: module.len() - rest.len() });
        }
        rest = rest[len..].trim_start();
    }
    Ok(tokens)
}

/// A kernel or a device function, declared or defined.
pub(super) struct Function<'t, 'a> {
    pub(super) is_kernel: bool,
    pub(super) name: Token<'a>,
    /// The tokens of each parameter.
    pub(super) parameters: Vec<&'t [Token<'a>]>,
    /// What follows the parameters, such as `.reqntid 64, 1, 1`.
    pub(super) directives: &'t [Token<'a>],
    /// With its braces. Empty in a declaration.
    pub(super) body: &'t [Token<'a>],
    /// From `.entry` or `.func` to the end.
    pub(super) all: &'t [Token<'a>],
}

/// A module's tokens, sorted by what they belong to.
#[derive(Default)]
pub(super) struct Outline<'t, 'a> {
    pub(super) functions: Vec<Function<'t, 'a>>,
    /// From `.metadata_section` to its end. Only NVIDIA's OpenCL compiler writes one.
    pub(super) metadata: &'t [Token<'a>],
}

impl<'t, 'a> Outline<'t, 'a> {
    pub(super) fn of(mut tokens: &'t [Token<'a>]) -> Result<Self> {
        if tokens.first().is_none_or(|first| *first != ".version") {
            return Err(malformed("it does not start with .version"));
        }
        let mut outline = Self::default();
        while let Some(first) = tokens.first() {
            let len = match first.text {
                ".entry" | ".func" => {
                    let function = Function::read(tokens)?;
                    let len = function.all.len();
                    outline.functions.push(function);
                    len
                }
                ".metadata_section" => {
                    outline.metadata = &tokens[..1 + bracketed(&tokens[1..], "{", "}")?.len()];
                    outline.metadata.len()
                }
                _ => 1,
            };
            tokens = &tokens[len..];
        }
        Ok(outline)
    }
}

impl<'t, 'a> Function<'t, 'a> {
    fn read(tokens: &'t [Token<'a>]) -> Result<Self> {
        let mut rest = &tokens[1..];
        // A result and attributes come before the name.
        while rest.first().is_some_and(|token| *token == "(" || *token == ".attribute") {
            rest = &rest[bracketed(rest, "(", ")")?.len().max(1)..];
        }
        let (&name, rest) = rest.split_first().ok_or_else(|| malformed("it ends before a function's name"))?;
        let (list, rest) = rest.split_at(bracketed(rest, "(", ")")?.len());
        let inside = list.get(1..list.len().saturating_sub(1)).unwrap_or_default();
        let parameters = inside.split(|token| *token == ",").filter(|tokens| !tokens.is_empty()).collect();
        // A `.pragma "…";` may stand among the directives, and its semicolon ends no declaration.
        let is_end =
            |at: &usize| rest[*at] == "{" || (rest[*at] == ";" && !rest[at.saturating_sub(1)].text.starts_with('"'));
        let end =
            (0..rest.len()).find(is_end).ok_or_else(|| malformed(format_args!("it ends within `{}`", name.text)))?;
        let (directives, rest) = rest.split_at(end);
        let body = bracketed(rest, "{", "}")?;
        let all = &tokens[..tokens.len() - rest.len() + body.len().max(1)];
        Ok(Self { is_kernel: tokens[0] == ".entry", name, parameters, directives, body, all })
    }
}

/// The tokens from an opening bracket at the start to its partner, or none if another token is first.
pub(super) fn bracketed<'t, 'a>(tokens: &'t [Token<'a>], open: &str, close: &str) -> Result<&'t [Token<'a>]> {
    if tokens.first().is_none_or(|first| *first != open) {
        return Ok(&[]);
    }
    let mut depth = 0isize;
    let partner = tokens.iter().position(|token| {
        depth += isize::from(*token == open) - isize::from(*token == close);
        depth == 0
    });
    partner.map(|last| &tokens[..=last]).ok_or_else(|| malformed(format_args!("a `{open}` is not closed")))
}

/// An integer in decimal or hexadecimal.
pub(super) fn number(token: &Token<'_>) -> Result<usize> {
    let digits = token.text.trim_end_matches('U');
    let parsed = match digits.get(..2) {
        Some("0x" | "0X") => usize::from_str_radix(&digits[2..], 16).ok(),
        // A leading zero would make it octal.
        Some(start) if start.starts_with('0') => None,
        _ => digits.parse().ok(),
    };
    parsed.ok_or_else(|| malformed(format_args!("expected a number, not `{:.64}`", token.text)))
}
