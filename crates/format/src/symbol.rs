//! Kernels' symbols, as both an agent and a reader must understand them.

use std::fmt;

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};
use regex_lite::Regex;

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
pub fn demangle(symbol: &[u8], with_parameters: bool) -> Option<String> {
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
    Some(name.0)
}

/// Whether `pattern` is found in a symbol or in its demangled name.
pub fn symbol_matches(pattern: &Regex, symbol: &[u8]) -> bool {
    pattern.is_match(&String::from_utf8_lossy(symbol))
        || demangle(symbol, true).is_some_and(|name| pattern.is_match(&name))
}
