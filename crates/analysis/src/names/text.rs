//! Users' bytes as text.

use std::borrow::Cow;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Bytes that are not UTF-8 become `\xNN`.
pub fn text(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

/// Escapes what would move a terminal's cursor, break a line or reorder it.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_active = |c: char| {
        c.is_control()
            || matches!(c, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(is_active) {
        return text.into();
    }
    let mut escaped = String::new();
    text.chars().for_each(|c| {
        if is_active(c) { escaped.extend(c.escape_default()) } else { escaped.push(c) }
    });
    escaped.into()
}

/// Cuts out the middle of `text` if it takes more than `width` columns.
pub fn shortened(text: &str, width: usize) -> Cow<'_, str> {
    if text.width() <= width {
        return text.into();
    }
    let fitting = |chars: &mut dyn Iterator<Item = char>, mut room: usize| -> usize {
        let fits = |c: &char| {
            room.checked_sub(c.width().unwrap_or(1).max(1)).map(|left| room = left).is_some()
        };
        chars.take_while(fits).map(char::len_utf8).sum()
    };
    let room = width.saturating_sub(1);
    let tail = fitting(&mut text.chars().rev(), room * 2 / 5);
    let head = fitting(&mut text.chars(), room - room * 2 / 5);
    format!("{}…{}", &text[..head], &text[text.len() - tail..]).into()
}
