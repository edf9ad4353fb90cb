//! Text for a terminal. Everything put on a page is made inert first.

use std::fmt::Write;
use std::os::fd::AsFd;

use anstyle::Style;
use kernscope_analysis::printable;
use unicode_width::UnicodeWidthStr;

const LEAST_WIDTH: usize = 100;
const MOST_WIDTH: usize = 160;
const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();

pub struct Page {
    pub text: String,
    pub width: usize,
}

/// A column's title, and how to fill it from a row.
pub struct Column<'a, T> {
    title: &'a str,
    is_figure: bool,
    cell: Box<dyn Fn(&T) -> String + 'a>,
}

pub fn words<'a, T>(title: &'a str, cell: impl Fn(&T) -> String + 'a) -> Column<'a, T> {
    Column { title, is_figure: false, cell: Box::new(cell) }
}

/// Aligned to the right. An absent figure is a dash.
pub fn figure<'a, T>(title: &'a str, cell: impl Fn(&T) -> Option<String> + 'a) -> Column<'a, T> {
    Column {
        title,
        is_figure: true,
        cell: Box::new(move |row| cell(row).unwrap_or_else(|| "-".into())),
    }
}

impl Page {
    pub fn for_stream(stream: &impl AsFd) -> Self {
        let columns = rustix::termios::tcgetwinsize(stream).map_or(0, |size| size.ws_col.into());
        Self { text: String::new(), width: columns.clamp(LEAST_WIDTH, MOST_WIDTH) }
    }

    pub fn blank(&mut self) {
        if !self.text.is_empty() {
            self.text.push('\n');
        }
    }

    /// A title in bold, with a remark after it.
    pub fn heading(&mut self, title: &str, remark: &str) {
        self.blank();
        let gap = if remark.is_empty() { "" } else { " " };
        let _ = writeln!(self.text, "{BOLD}{}{BOLD:#}{gap}{}", printable(title), printable(remark));
    }

    pub fn line(&mut self, text: &str) {
        let _ = writeln!(self.text, "{}", printable(text));
    }

    /// Wraps `text`, with `lead` before its first line and as much space before the others.
    pub fn paragraph(&mut self, lead: &str, text: &str) {
        let indent = " ".repeat(lead.width());
        let options =
            textwrap::Options::new(self.width).initial_indent(lead).subsequent_indent(&indent);
        let options =
            options.break_words(false).word_splitter(textwrap::WordSplitter::NoHyphenation);
        let _ = writeln!(self.text, "{}", textwrap::fill(&printable(text), options));
    }

    pub fn table<T>(&mut self, columns: &[Column<T>], rows: &[T]) {
        self.table_with_notes(columns, rows, |_| None);
    }

    /// A row's note goes on a line of its own below it.
    pub fn table_with_notes<T>(
        &mut self,
        columns: &[Column<T>],
        rows: &[T],
        note: impl Fn(&T) -> Option<String>,
    ) {
        let cells_of = |row| {
            columns.iter().map(|column| printable(&(column.cell)(row)).into_owned()).collect()
        };
        let cells: Vec<Vec<String>> = rows.iter().map(cells_of).collect();
        let titles: Vec<_> = columns.iter().map(|column| column.title.to_owned()).collect();
        let width_of =
            |index: usize| cells.iter().chain([&titles]).map(|row| row[index].width()).max();
        let widths: Vec<_> = (0..columns.len()).filter_map(width_of).collect();
        let line = |cells: &[String]| {
            let padded = cells.iter().zip(columns).zip(&widths).map(|((cell, column), width)| {
                let padding = " ".repeat(width - cell.width());
                if column.is_figure { padding + cell } else { format!("{cell}{padding}") }
            });
            padded.collect::<Vec<_>>().join("  ").trim_end().to_owned()
        };
        let _ = writeln!(self.text, "{DIM}{}{DIM:#}", line(&titles));
        for (row, cells) in rows.iter().zip(&cells) {
            let _ = writeln!(self.text, "{}", line(cells));
            if let Some(note) = note(row) {
                let _ = writeln!(self.text, "{DIM}    {}{DIM:#}", printable(&note));
            }
        }
    }
}
