//! `kernscope diff`, for saved benchmark results.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use kernscope_analysis::bench::{Diff, DiffOptions, DiffRow, Outcome, Results, Timing};
use kernscope_render::bench::interval;
use kernscope_render::csv::{Table, inert};
use kernscope_render::{Page, figure, words};

use crate::arguments::{self, DiffFormat};
use crate::complain;

const SLOWER: u8 = 3;
const INCONCLUSIVE: u8 = 4;
const MISSING: u8 = 5;
const MOST_FILE_BYTES: u64 = 4 << 30;

pub fn run(arguments: &arguments::Diff) -> Result<ExitCode> {
    let (before, after) = (read(&arguments.before)?, read(&arguments.after)?);
    let options =
        DiffOptions { threshold: arguments.threshold, process_noise: arguments.process_noise };
    let diff = Diff::new(&before, &after, options);
    let printed = match arguments.format {
        DiffFormat::Table => print(Page::for_stream(&io::stdout()), &diff, options),
        DiffFormat::Markdown => print(Page::markdown(), &diff, options),
        DiffFormat::Json => writeln!(io::stdout(), "{}", serde_json::to_string_pretty(&diff)?),
        DiffFormat::Csv => csv(&diff),
    };
    // A reader that stops early must not turn a regression into success.
    printed.or_else(
        |error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) },
    )?;
    Ok(ExitCode::from(match diff.outcome {
        Outcome::Same | Outcome::Faster | Outcome::Added => 0,
        Outcome::Slower => SLOWER,
        Outcome::Inconclusive | Outcome::Incomparable => INCONCLUSIVE,
        Outcome::Missing => MISSING,
    }))
}

/// One file, or a folder with a `.json` file for each process.
fn read(path: &Path) -> Result<Vec<Results>> {
    let mut files = vec![path.to_owned()];
    if path.is_dir() {
        let entries = path.read_dir().with_context(|| format!("cannot read {path:?}"))?;
        let is_json =
            |file: &PathBuf| file.extension().is_some_and(|end| end.eq_ignore_ascii_case("json"));
        let shown = entries
            .flatten()
            .filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
        files = shown.map(|entry| entry.path()).filter(is_json).collect();
        files.sort();
        ensure!(!files.is_empty(), "{path:?} holds no .json file of benchmark results");
    }
    let one = |file: &PathBuf| -> Result<Results> {
        ensure!(file.metadata()?.len() <= MOST_FILE_BYTES, "it is larger than 4 GiB");
        Ok(Results::from_json(&fs::read_to_string(file)?)?)
    };
    files.iter().map(|file| one(file).with_context(|| format!("cannot read {file:?}"))).collect()
}

fn print(mut page: Page, diff: &Diff, options: DiffOptions) -> io::Result<()> {
    let mut columns = vec![words("case", |row: &DiffRow| row.case.clone())];
    if diff.rows.iter().any(|row| row.device != 0) {
        columns.push(figure("device", |row: &DiffRow| Some(row.device.to_string())));
    }
    if diff.rows.iter().any(|row| row.timing != Timing::KernelDuration) {
        columns.push(words("timing", |row: &DiffRow| row.timing.to_string()));
    }
    columns.extend([
        words("cache", |row: &DiffRow| row.cache.to_string()),
        figure("before", |row: &DiffRow| Some(row.before?.to_string())),
        figure("after", |row: &DiffRow| Some(row.after?.to_string())),
        figure("ratio", |row: &DiffRow| Some(format!("{:.3}", row.ratio?.value))),
        figure("interval", |row: &DiffRow| interval(&row.ratio?)),
        words("verdict", |row: &DiffRow| row.outcome.to_string()),
    ]);
    page.table(&columns, &diff.rows);
    let mut counts = BTreeMap::<_, usize>::new();
    diff.rows.iter().for_each(|row| *counts.entry(row.outcome).or_default() += 1);
    let counts =
        Vec::from_iter(counts.iter().rev().map(|(outcome, count)| format!("{count} {outcome}")));
    let counts = if counts.is_empty() { "Nothing was measured".into() } else { counts.join(", ") };
    let threshold = kernscope_analysis::units::percent(options.threshold);
    for text in [&format!("{counts}. Same is within {threshold}.")].into_iter().chain(&diff.notices)
    {
        page.blank();
        page.paragraph("", text);
    }
    page.print(io::stdout())
}

fn csv(diff: &Diff) -> io::Result<()> {
    diff.notices.iter().for_each(|notice| complain(notice));
    let titles = "case device cache timing before_s after_s ratio low high verdict";
    Table::new(io::stdout(), titles)?.all(diff.rows.iter().map(|row| {
        let ratio =
            row.ratio.map_or([None; 3], |ratio| [ratio.value, ratio.low, ratio.high].map(Some));
        (
            inert(&row.case),
            row.device,
            row.cache,
            row.timing,
            row.before,
            row.after,
            ratio,
            row.outcome,
        )
    }))
}
