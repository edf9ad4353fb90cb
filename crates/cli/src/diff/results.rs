//! The diff of saved benchmark results.

use std::fs;
use std::io;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use kernscope_analysis::bench::{Diff, DiffRow, Results, Timing};
use kernscope_analysis::units::percent;
use kernscope_render::bench::interval;
use kernscope_render::csv::{Table, inert};
use kernscope_render::{Page, figure, words};

use super::{bounds, tally};

const MOST_FILE_BYTES: u64 = 4 << 30;

pub fn read(files: &[PathBuf]) -> Result<Vec<Results>> {
    let one = |file: &PathBuf| -> Result<Results> {
        ensure!(file.metadata()?.len() <= MOST_FILE_BYTES, "it is larger than 4 GiB");
        Ok(Results::from_json(&fs::read_to_string(file)?)?)
    };
    files.iter().map(|file| one(file).with_context(|| format!("cannot read {file:?}"))).collect()
}

pub fn table(page: &mut Page, diff: &Diff, threshold: f64) {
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
    let counts = tally(diff.rows.iter().map(|row| row.outcome));
    page.blank();
    page.paragraph("", &format!("{counts}. Same is within {}.", percent(threshold)));
}

pub fn csv(diff: &Diff) -> io::Result<()> {
    let titles = "case device cache timing before_s after_s ratio low high verdict";
    Table::new(io::stdout(), titles)?.all(diff.rows.iter().map(|row| {
        (
            inert(&row.case),
            row.device,
            row.cache,
            row.timing,
            row.before,
            row.after,
            bounds(row.ratio),
            row.outcome,
        )
    }))
}
