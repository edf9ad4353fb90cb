//! From a symbol to the name that its author wrote.

use super::text::{printable, text};

fn demangle(symbol: &[u8], with_parameters: bool) -> Option<String> {
    kernscope_format::demangle(symbol, with_parameters).map(|name| printable(&name).into_owned())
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
