//! A suite's tables, progress and files.

use std::fs::OpenOptions;
use std::io::{self, IsTerminal, Write};
use std::path::Path;

use kernscope_analysis::bench::{CaseResult, Results};
use kernscope_analysis::{printable, shortened};
use kernscope_render::{Page, bench};

use super::flags::Flags;
use crate::Error;

const PROGRESS_WIDTH: usize = 60;
const ERASE_LINE: &str = "\r\x1b[K";

/// How results are written to a file.
#[derive(Clone, Copy)]
pub enum Format {
    /// With all samples. `kernscope diff` and nvbench's scripts read it.
    Json,
    Csv,
    Markdown,
}

/// `path` can be `stdout`.
pub fn save(results: &Results, format: Format, path: &Path) -> Result<(), Error> {
    let mut bytes = Vec::new();
    let rendered = match format {
        Format::Json => results.write_json(&mut bytes),
        Format::Csv => bench::csv(results, &mut bytes),
        Format::Markdown => {
            let mut page = Page::markdown();
            results.benchmarks().for_each(|cases| bench::benchmark(&mut page, cases));
            bytes.write_all(page.text.as_bytes())
        }
    };
    let write = |()| {
        if is_stdout(path) { io::stdout().write_all(&bytes) } else { std::fs::write(path, &bytes) }
    };
    rendered.and_then(write).map_err(|cause| Error::Write { path: path.into(), cause })
}

fn is_stdout(path: &Path) -> bool {
    path == Path::new("stdout")
}

pub struct Output<'a> {
    files: Vec<(Format, &'a Path)>,
    shows_tables: bool,
    shows_progress: bool,
    has_shown: bool,
}

impl<'a> Output<'a> {
    /// It finds out now whether the files can be written, and leaves them as they are.
    pub fn new(flags: &'a Flags) -> Result<Self, Error> {
        let wanted =
            [(Format::Json, &flags.json), (Format::Csv, &flags.csv), (Format::Markdown, &flags.md)];
        let files: Vec<_> = wanted
            .into_iter()
            .filter_map(|(format, path)| Some((format, path.as_deref()?)))
            .collect();
        for &(_, path) in files.iter().filter(|(_, path)| !is_stdout(path)) {
            let is_new = path.symlink_metadata().is_err();
            let opened = OpenOptions::new().append(true).create(true).open(path);
            let undone =
                opened.and_then(|_| if is_new { std::fs::remove_file(path) } else { Ok(()) });
            undone.map_err(|cause| Error::Write { path: path.into(), cause })?;
        }
        let shows_tables = !flags.quiet && !files.iter().any(|(_, path)| is_stdout(path));
        let shows_progress = !flags.quiet && io::stderr().is_terminal();
        Ok(Self { files, shows_tables, shows_progress, has_shown: false })
    }

    pub fn progress(&self, number: usize, total: usize, case: &CaseResult) {
        if self.shows_progress {
            let label = case.label();
            let _ = write!(
                io::stderr(),
                "{ERASE_LINE}[{number}/{total}] {}",
                shortened(&printable(&label), PROGRESS_WIDTH)
            );
        }
    }

    /// A closed stdout is no reason to lose the files.
    pub fn table(&mut self, cases: &[CaseResult]) {
        if self.shows_progress {
            let _ = write!(io::stderr(), "{ERASE_LINE}");
        }
        if self.shows_tables {
            let mut page = Page::for_stream(&io::stdout());
            bench::benchmark(&mut page, cases);
            page.text.insert_str(
                0,
                if std::mem::replace(&mut self.has_shown, true) { "\n" } else { "" },
            );
            let _ = page.print(io::stdout());
            return;
        }
        for (case, cause) in cases.iter().filter_map(|case| Some((case, case.failed.as_ref()?))) {
            super::complain(&format!("{} failed: {cause}", case.label()));
        }
    }

    /// One file's failure does not keep the others from being written.
    pub fn save(&self, results: &Results) -> Result<(), Error> {
        Vec::from_iter(self.files.iter().map(|&(format, path)| save(results, format, path)))
            .into_iter()
            .collect()
    }
}
