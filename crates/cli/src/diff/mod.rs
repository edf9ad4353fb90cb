//! `kernscope diff`, for runs and for saved benchmark results.

mod results;
mod runs;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use kernscope_analysis::bench::{Diff, DiffOptions, Outcome, Ratio};
use kernscope_analysis::diff::RunDiff;
use kernscope_analysis::units::count;
use kernscope_format::{Error, Run};
use kernscope_render::Page;
use serde::Serialize;

use crate::arguments::{self, DiffFormat};
use crate::{complain, progress};

const SLOWER: u8 = 3;
const INCONCLUSIVE: u8 = 4;
const MISSING: u8 = 5;

pub fn run(arguments: &arguments::Diff) -> Result<ExitCode> {
    let &arguments::Diff { threshold, process_noise, format, ref of_runs, .. } = arguments;
    let (before, after) = (Side::at(&arguments.before)?, Side::at(&arguments.after)?);
    let options = DiffOptions { threshold, process_noise };
    let outcome = if !before.runs.is_empty() && !after.runs.is_empty() {
        let mut selection = of_runs.selection();
        if matches!(format, DiffFormat::Table) {
            selection.name_width = runs::name_width(&Page::for_stream(&io::stdout()));
        }
        let min_share = of_runs.min_share.unwrap_or(runs::MIN_SHARE);
        let all = Vec::from_iter(before.runs.iter().chain(&after.runs));
        let diff = progress::during(&all, "Comparing", || {
            RunDiff::new([&before.runs, &after.runs], &selection, options, min_share)
        })?;
        let layout = runs::Layout { top: of_runs.top, name_width: selection.name_width };
        let table = |page: &mut Page| runs::tables(page, &diff, layout, [threshold, min_share]);
        print(format, &diff, &diff.notices, table, runs::csv)?;
        diff.outcome
    } else if !before.files.is_empty() && !after.files.is_empty() {
        let diff =
            Diff::new(&results::read(&before.files)?, &results::read(&after.files)?, options);
        ensure!(!of_runs.is_used(), "these are benchmark results, and an option given is for runs");
        let table = |page: &mut Page| results::table(page, &diff, threshold);
        print(format, &diff, &diff.notices, table, results::csv)?;
        diff.outcome
    } else {
        let paths = [&arguments.before, &arguments.after];
        let [run, other] = if after.runs.is_empty() { paths } else { [paths[1], paths[0]] };
        bail!(
            "{run:?} holds a run and {other:?} does not; compare two runs, or two benchmark results"
        );
    };
    Ok(ExitCode::from(match outcome {
        Outcome::Same | Outcome::Faster | Outcome::Added => 0,
        Outcome::Slower => SLOWER,
        Outcome::Inconclusive | Outcome::Incomparable => INCONCLUSIVE,
        Outcome::Missing => MISSING,
    }))
}

/// What a path holds.
#[derive(Default)]
struct Side {
    runs: Vec<Run>,
    /// Of results, as far as their names tell.
    files: Vec<PathBuf>,
}

impl Side {
    fn at(path: &Path) -> Result<Self> {
        let (mut side, cannot) = (Self::default(), || format!("cannot read {path:?}"));
        let ends =
            |file: &Path, end| file.extension().is_some_and(|it| it.eq_ignore_ascii_case(end));
        if !path.metadata().with_context(cannot)?.is_dir() {
            ensure!(!ends(path, "kseg"), "{path:?} is one file of a run; give its folder");
            side.files.push(path.into());
            return Ok(side);
        }
        side.runs.extend(open(path)?);
        if let Some(inner) = Run::newest_within(path).filter(|_| !side.runs.is_empty()) {
            bail!(
                "{path:?} is a run and also holds runs, such as {inner:?}; move one or the other"
            );
        }
        if side.runs.is_empty() {
            let entries = path.read_dir().with_context(cannot)?.flatten();
            let shown = entries.filter(|it| !it.file_name().as_encoded_bytes().starts_with(b"."));
            let mut paths: Vec<_> = shown.map(|entry| entry.path()).collect();
            paths.sort();
            for path in paths {
                match path.is_dir() {
                    true => side.runs.extend(open(&path)?),
                    false => side.files.extend(ends(&path, "json").then_some(path)),
                }
            }
        }
        ensure!(
            !side.runs.is_empty() || !side.files.is_empty(),
            "{path:?} holds no run, and no .json file of benchmark results"
        );
        Ok(side)
    }
}

fn open(folder: &Path) -> Result<Option<Run>> {
    match Run::open(folder) {
        Err(Error::NotARun { .. }) => Ok(None),
        Ok(run) if run.processes.is_empty() && !run.damaged.is_empty() => {
            bail!("{folder:?} is damaged: none of its segments can be read")
        }
        other => Ok(Some(other?)),
    }
}

fn print<T: Serialize>(
    format: DiffFormat,
    diff: &T,
    notices: &[String],
    table: impl Fn(&mut Page),
    csv: fn(&T) -> io::Result<()>,
) -> io::Result<()> {
    let on = |mut page: Page| {
        table(&mut page);
        for notice in notices {
            page.blank();
            page.paragraph("", notice);
        }
        page.print(io::stdout())
    };
    let printed = match format {
        DiffFormat::Table => on(Page::for_stream(&io::stdout())),
        DiffFormat::Markdown => on(Page::markdown()),
        DiffFormat::Json => writeln!(io::stdout(), "{}", serde_json::to_string_pretty(diff)?),
        DiffFormat::Csv => {
            notices.iter().for_each(|notice| complain(notice));
            csv(diff)
        }
    };
    // A reader that stops early must not turn a regression into success.
    printed.or_else(
        |error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) },
    )
}

/// How many there are of each verdict, the gravest first.
fn tally(verdicts: impl Iterator<Item: Display + Ord>) -> String {
    let mut counts = BTreeMap::<_, u64>::new();
    verdicts.for_each(|verdict| *counts.entry(verdict).or_default() += 1);
    let counts = counts.iter().rev().map(|(verdict, &times)| format!("{} {verdict}", count(times)));
    counts.reduce(|all, next| format!("{all}, {next}")).unwrap_or("Nothing was measured".into())
}

/// Three cells of CSV.
fn bounds(ratio: Option<Ratio>) -> [Option<f64>; 3] {
    ratio.map_or([None; 3], |ratio| [ratio.value, ratio.low, ratio.high].map(Some))
}
