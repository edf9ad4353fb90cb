//! `kernscope html`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use kernscope_analysis::Selection;
use kernscope_analysis::bench::Results;
use kernscope_analysis::tracks::Tracks;
use kernscope_format::Run;
use kernscope_html::{RunPage, Timeline};

use crate::arguments::Part;
use crate::render::{self, Runs};
use crate::{output, progress, source};

const NAME_WIDTH: usize = 64;

/// Write a run, or saved benchmark results, as one self-contained page
#[derive(clap::Args)]
pub struct Arguments {
    /// A directory made by `kernscope run`, or a JSON file of benchmark results
    #[arg(value_name = "DIR")]
    first: PathBuf,
    /// A run of the same program with --hotspots, or more results to plot beside the first
    #[arg(value_name = "DIR2")]
    second: Option<PathBuf>,
    /// The page to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Replace FILE if it exists
    #[arg(long)]
    overwrite: bool,
    /// With more kernels and transfers than this, the timeline merges short ones; so too with host
    /// calls, and with ranges
    #[arg(long, value_name = "EVENTS", default_value_t = 500_000)]
    detail: usize,
    #[command(flatten)]
    part: Part,
}

pub fn write(arguments: &Arguments) -> Result<()> {
    output::write_file(&arguments.output, arguments.overwrite, |out| {
        if arguments.first.is_file() { of_results(arguments, out) } else { of_runs(arguments, out) }
    })
}

fn of_runs(arguments: &Arguments, out: &mut dyn Write) -> Result<()> {
    let (first, second) =
        (Run::open(&arguments.first)?, arguments.second.as_deref().map(Run::open).transpose()?);
    let runs @ Runs(run, sampled) = render::pair(&first, second.as_ref())?;
    let selection = Selection { name_width: NAME_WIDTH, ..arguments.part.selection() };
    let tracks = Tracks::new(run, &selection, arguments.detail)?;
    let read = || -> Result<_> {
        thread::scope(|scope| {
            let timeline = scope.spawn(|| Timeline::read(&tracks));
            let mut report = runs.report(&selection)?;
            let annotated = |spots| source::annotated(sampled.unwrap_or(run), spots);
            let sources = report.spots.take().map(annotated).unwrap_or_default();
            let timeline = timeline.join().expect("reading the timeline does not panic")?;
            Ok(RunPage { report, timeline, selection, sources, describe: render::cause })
        })
    };
    let all = Vec::from_iter([run].into_iter().chain(sampled));
    Ok(progress::during(&all, "Making the page", read)?.write(out)?)
}

fn of_results(arguments: &Arguments, out: &mut dyn Write) -> Result<()> {
    let Selection { from, to, device, pid, ranks, .. } = arguments.part.selection();
    ensure!(
        (from, to, device, pid) == (None, None, None, None) && ranks.is_empty(),
        "--from, --to, --device, --pid and --rank choose part of a run, and {:?} is not one",
        arguments.first
    );
    let read = |path: &Path| -> Result<_> {
        Ok(Results::from_json(&String::from_utf8_lossy(&fs::read(path)?))?)
    };
    let named = |path: &PathBuf| {
        let results = read(path).with_context(|| format!("cannot read {path:?}"))?;
        Ok((path.display().to_string(), results))
    };
    let files = [&arguments.first].into_iter().chain(&arguments.second).map(named);
    Ok(kernscope_html::write_results(out, &files.collect::<Result<Vec<_>>>()?)?)
}
