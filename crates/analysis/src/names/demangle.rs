//! From a symbol to the name that its author wrote.

use std::fmt;

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};

use super::text::{printable, text};

/// Substitutions let a short symbol stand for an enormous name.
const MOST_BYTES: usize = 1 << 16;
const MOST_NESTING: u32 = 256;

struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, part: &str) -> fmt::Result {
        self.0.push_str(part);
        if self.0.len() > MOST_BYTES { Err(fmt::Error) } else { Ok(()) }
    }
}

/// `None` if `symbol` is not mangled.
fn demangle(symbol: &[u8], with_parameters: bool) -> Option<String> {
    let mut name = Bounded(String::new());
    let symbol_text = str::from_utf8(symbol)
        .ok()
        .filter(|text| text.starts_with("_Z") || text.starts_with("_R"))?;
    // Rust's older symbols are C++'s too, but for the hash that ends them.
    let looks_like_rust = symbol_text.starts_with("_R") || symbol_text.contains("17h");
    if let Some(rust) =
        looks_like_rust.then(|| rustc_demangle::try_demangle(symbol_text).ok()).flatten()
    {
        fmt::write(&mut name, format_args!("{rust:#}")).ok()?;
    } else {
        let options = DemangleOptions::new().no_return_type().recursion_limit(MOST_NESTING);
        let options = if with_parameters { options } else { options.no_params() };
        let parsed = Symbol::new_with_options(
            symbol,
            &ParseOptions::default().recursion_limit(MOST_NESTING),
        )
        .ok()?;
        parsed.structured_demangle(&mut name, &options).ok()?;
    }
    Some(printable(&name.0).into_owned())
}

fn as_it_is(symbol: &[u8]) -> String {
    if symbol.is_empty() { "(unnamed)".into() } else { printable(&text(symbol)).into_owned() }
}

/// The whole name, with its namespaces and parameters.
pub fn demangled(symbol: &[u8]) -> String {
    demangle(symbol, true).unwrap_or_else(|| as_it_is(symbol))
}

/// The name without namespaces and parameters: `at::native::fill<c10::Half>(int)` is `fill<Half>`.
pub fn plain_name(symbol: &[u8]) -> String {
    let plain = demangle(symbol, false).map(|name| without_qualifiers(&name));
    plain.filter(|name| !name.is_empty()).unwrap_or_else(|| as_it_is(symbol))
}

fn without_qualifiers(name: &str) -> String {
    let name = name
        .replace("(anonymous namespace)::", "")
        .replace("::operator()", "")
        .replace("{lambda", "{λ");
    let mut plain = String::new();
    let mut depth = 0usize;
    let mut chars = name.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            '(' => depth += 1,
            ')' => depth = depth.saturating_sub(1),
            _ if depth > 0 => {}
            // A function stays in front of its lambda, which has no other name.
            ':' if chars.next_if_eq(&':').is_some() => match plain
                .trim_end_matches(is_in_word)
                .len()
            {
                kept if kept < plain.len() && chars.peek() != Some(&'{') => plain.truncate(kept),
                _ => plain.push_str("::"),
            },
            '>' if plain.ends_with(' ') => plain.replace_range(plain.len() - 1.., ">"),
            _ => plain.push(c),
        }
    }
    plain.replace(" const::", "::").replace("{λ#", "λ").replace('}', "")
}

pub(super) fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}
