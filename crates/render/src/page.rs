//! Text for a terminal, or Markdown. Everything put on a page is made inert first.

use std::fmt::Write;
use std::io::{self, Write as _};
use std::os::fd::AsFd;

use anstream::stream::{AsLockedWrite, RawStream};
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
    is_markdown: bool,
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
        Self {
            text: String::new(),
            width: columns.clamp(LEAST_WIDTH, MOST_WIDTH),
            is_markdown: false,
        }
    }

    pub fn markdown() -> Self {
        Self { text: String::new(), width: LEAST_WIDTH, is_markdown: true }
    }

    /// With styles only if `stream` is a terminal.
    pub fn print(&self, stream: impl RawStream + AsLockedWrite) -> io::Result<()> {
        anstream::AutoStream::auto(stream).write_all(self.text.as_bytes())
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
        if self.is_markdown {
            let _ = writeln!(self.text, "## {}{gap}{}\n", escaped(title), escaped(remark));
            return;
        }
        let _ = writeln!(self.text, "{BOLD}{}{BOLD:#}{gap}{}", printable(title), printable(remark));
    }

    /// Not for Markdown.
    pub fn line(&mut self, text: &str) {
        let _ = writeln!(self.text, "{}", printable(text));
    }

    /// Wraps `text`, with `lead` before its first line and as much space before the others.
    pub fn paragraph(&mut self, lead: &str, text: &str) {
        if self.is_markdown {
            let _ = writeln!(self.text, "{}", escaped(text));
            return;
        }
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
        if self.is_markdown {
            return self.markdown_table(columns, rows, note);
        }
        let cells_of = |row| {
            columns.iter().map(|column| printable(&(column.cell)(row)).into_owned()).collect()
        };
        let cells: Vec<Vec<String>> = rows.iter().map(cells_of).collect();
        let titles: Vec<_> =
            columns.iter().map(|column| printable(column.title).into_owned()).collect();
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
                let _ = write!(self.text, "{DIM}");
                self.paragraph("    ", &note);
                let _ = write!(self.text, "{DIM:#}");
            }
        }
    }

    fn markdown_table<T>(
        &mut self,
        columns: &[Column<T>],
        rows: &[T],
        note: impl Fn(&T) -> Option<String>,
    ) {
        let has_notes = rows.iter().any(|row| note(row).is_some());
        let mut line = |cell: &dyn Fn(&Column<T>) -> String, last: &str| {
            let cells = columns.iter().map(cell).chain(has_notes.then(|| last.into()));
            let _ = writeln!(self.text, "| {} |", Vec::from_iter(cells).join(" | "));
        };
        line(&|column| escaped(column.title), "note");
        line(&|column| if column.is_figure { "--:" } else { "---" }.into(), "---");
        for row in rows {
            line(&|column| escaped(&(column.cell)(row)), &escaped(&note(row).unwrap_or_default()));
        }
    }
}

fn escaped(text: &str) -> String {
    let escape = |c| "\\`*_[]<>|~&#$".contains(c).then_some('\\').into_iter().chain([c]);
    printable(text).chars().flat_map(escape).collect()
}
