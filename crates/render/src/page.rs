//! Text for a terminal, Markdown or HTML. Everything put on a page is made inert first.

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
    markup: Markup,
}

#[derive(Clone, Copy, PartialEq)]
enum Markup {
    Terminal,
    Markdown,
    Html,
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
            markup: Markup::Terminal,
        }
    }

    pub fn markdown() -> Self {
        Self { text: String::new(), width: LEAST_WIDTH, markup: Markup::Markdown }
    }

    /// A fragment with no style of its own, as a notebook takes.
    pub fn html() -> Self {
        Self { text: String::new(), width: MOST_WIDTH, markup: Markup::Html }
    }

    pub fn unstyled(&self) -> String {
        anstream::adapter::strip_str(&self.text).to_string()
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
        let (title, remark) = (self.inert(title), self.inert(remark));
        let _ = match self.markup {
            Markup::Terminal => writeln!(self.text, "{BOLD}{title}{BOLD:#}{gap}{remark}"),
            Markup::Markdown => writeln!(self.text, "## {title}{gap}{remark}\n"),
            Markup::Html => writeln!(self.text, "<p><b>{title}</b>{gap}{remark}</p>"),
        };
    }

    /// Not for Markdown.
    pub fn line(&mut self, text: &str) {
        if self.markup == Markup::Html {
            return self.paragraph("", text);
        }
        let _ = writeln!(self.text, "{}", printable(text));
    }

    /// Wraps `text`, with `lead` before its first line and as much space before the others.
    pub fn paragraph(&mut self, lead: &str, text: &str) {
        let text = self.inert(text);
        let _ = match self.markup {
            Markup::Terminal => writeln!(self.text, "{}", self.wrapped(lead, &text)),
            Markup::Markdown => writeln!(self.text, "{text}"),
            Markup::Html => writeln!(self.text, "<p>{}{text}</p>", self.inert(lead)),
        };
    }

    fn inert(&self, text: &str) -> String {
        match self.markup {
            Markup::Terminal => printable(text).into(),
            Markup::Markdown => escaped(text),
            Markup::Html => {
                printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
            }
        }
    }

    fn wrapped(&self, lead: &str, text: &str) -> String {
        let indent = " ".repeat(lead.width());
        let options =
            textwrap::Options::new(self.width).initial_indent(lead).subsequent_indent(&indent);
        let options =
            options.break_words(false).word_splitter(textwrap::WordSplitter::NoHyphenation);
        textwrap::fill(text, options)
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
        match self.markup {
            Markup::Terminal => {}
            Markup::Markdown => return self.markdown_table(columns, rows, note),
            Markup::Html => return self.html_table(columns, rows, note),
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

    fn html_table<T>(
        &mut self,
        columns: &[Column<T>],
        rows: &[T],
        note: impl Fn(&T) -> Option<String>,
    ) {
        let line = |tag: &str, text: &dyn Fn(&Column<T>) -> String, note: Option<String>| {
            let cells = columns.iter().map(|column| (column.is_figure, text(column)));
            let cells = cells.chain(note.map(|note| (false, note))).map(|(is_figure, text)| {
                let side = if is_figure { "right" } else { "left" };
                format!(r#"<{tag} style="text-align:{side}">{}</{tag}>"#, self.inert(&text))
            });
            format!("<tr>{}</tr>\n", String::from_iter(cells))
        };
        let head = line("th", &|column| column.title.into(), None);
        let body = String::from_iter(
            rows.iter().map(|row| line("td", &|column| (column.cell)(row), note(row))),
        );
        let _ = writeln!(self.text, "<table><thead>{head}</thead><tbody>{body}</tbody></table>");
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
