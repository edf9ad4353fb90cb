//! CSV. An absent figure is an empty cell.

use std::borrow::Cow;
use std::io::{self, Write};

use kernscope_analysis::printable;
use serde::Serialize;

/// A spreadsheet would run text that starts like a formula, unless an apostrophe comes first.
pub fn inert(text: &str) -> Cow<'_, str> {
    match printable(text) {
        text if text.trim_start().starts_with(['=', '+', '-', '@']) => format!("'{text}").into(),
        text => text,
    }
}

pub struct Table<W: Write>(csv::Writer<W>);

impl<W: Write> Table<W> {
    /// `titles` are separated by spaces.
    pub fn new(out: W, titles: &str) -> io::Result<Self> {
        Self::with_titles(out, titles.split_whitespace())
    }

    pub fn with_titles(out: W, titles: impl Iterator<Item: Serialize>) -> io::Result<Self> {
        let mut table = Self(csv::WriterBuilder::new().has_headers(false).from_writer(out));
        table.row(titles.collect::<Vec<_>>())?;
        Ok(table)
    }

    pub fn row(&mut self, cells: impl Serialize) -> io::Result<()> {
        self.0.serialize(cells).map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error,
            other => io::Error::other(format!("{other:?}")),
        })
    }

    pub fn all<T: Serialize>(mut self, mut rows: impl Iterator<Item = T>) -> io::Result<()> {
        rows.try_for_each(|row| self.row(row))?;
        self.finish()
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.0.flush()
    }
}
