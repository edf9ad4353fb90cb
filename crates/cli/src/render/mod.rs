//! `kernscope report`, and the summary of `kernscope run`.

mod counters;
mod csv;
mod sections;
mod teuchos;
mod trace;
mod tree;

use std::collections::HashSet;
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::path::Path;

use anstream::stream::{AsLockedWrite, RawStream};
use anyhow::{Result, ensure};
use kernscope_analysis::hotspots::Hotspots;
use kernscope_analysis::{Direction, Order, Report, Selection};
use kernscope_format::{Extra, Identity, OpKind, Run};
use kernscope_render::Page;
pub use sections::cause;
pub use tree::without_kokkos_words;

use crate::arguments::{self, Choice, Format, View};
use crate::complain;

const SUMMARY_KERNELS: usize = 15;
const SUMMARY_GAPS: usize = 3;
/// Each gap costs a search of the host's calls.
const MOST_GAPS: usize = 1000;

/// A run, and perhaps another of the same program that has its hot lines.
#[derive(Clone, Copy)]
pub struct Runs<'a>(pub &'a Run, pub Option<&'a Run>);

impl Runs<'_> {
    pub fn report(self, selection: &Selection) -> Result<Report> {
        let mut report = Report::new(self.0, selection, &Identity::of_this_process())?;
        // Times and process numbers are the first run's own.
        let by_name = Selection {
            kernel: selection.kernel.clone(),
            name_width: selection.name_width,
            ..Selection::default()
        };
        if let Some(spots) = self.1.map(|run| Hotspots::new(run, &by_name)).transpose()?.flatten() {
            report.add_hotspots(spots);
        }
        Ok(report)
    }
}

pub fn pair<'a>(first: &'a Run, second: Option<&'a Run>) -> Result<Runs<'a>> {
    let Some(second) = second else { return Ok(Runs(first, None)) };
    let (timed, sampled) =
        if first.has(Extra::Hotspots) { (second, first) } else { (first, second) };
    ensure!(
        sampled.has(Extra::Hotspots) && !timed.has(Extra::Hotspots),
        "of two runs, one must be of --hotspots and the other not"
    );
    let kernels = |run: &'a Run| {
        let all = run.processes.iter().map(|process| &process.definitions);
        all.flat_map(|all| {
            all.ops.iter().filter(|op| op.kind == OpKind::Kernel).map(|op| all.name(op.name))
        })
        .collect::<HashSet<_>>()
    };
    ensure!(
        !kernels(timed).is_disjoint(&kernels(sampled)),
        "the two runs have no kernel in common, so they are not of one program"
    );
    Ok(Runs(timed, Some(sampled)))
}

pub fn report(arguments: &arguments::Report) -> Result<()> {
    let (first, second) =
        (Run::open(&arguments.directory)?, arguments.second.as_deref().map(Run::open).transpose()?);
    let runs @ Runs(run, _) = pair(&first, second.as_ref())?;
    let (view, format, choice) = (arguments.view, arguments.format, &arguments.choice);
    if view == View::Counters || format == Format::Pti {
        let has_counters =
            run.has(Extra::Counters) || run.processes.iter().any(|it| it.sampling.is_some());
        ensure!(
            has_counters,
            "this run has no counters; record one with `kernscope run --counters`"
        );
    }
    let is_teuchos = matches!(format, Format::StackedTimer | Format::TimeMonitor);
    ensure!(
        run.range_bounds().is_some()
            || !(is_teuchos || (view == View::Tree && format != Format::Json)),
        "this run has no ranges; they come from Kokkos, NVTX and kernscope's own libraries"
    );
    if format == Format::Table && view != View::Trace {
        return table(runs, None, view, choice, io::stdout());
    }
    let has_details = matches!(format, Format::Json | Format::Pti) || view == View::Counters;
    let mut selection =
        selection(choice, view, format, Selection { has_details, ..Selection::default() });
    if let Some(tree) = selection.tree.as_mut().filter(|_| is_teuchos) {
        tree.is_chronological = true;
        tree.direction =
            if format == Format::TimeMonitor { Direction::Flat } else { tree.direction };
    }
    let mut out = BufWriter::new(io::stdout().lock());
    if view == View::Trace && matches!(format, Format::Table | Format::Json | Format::Csv) {
        trace::write(run, &selection, format, &mut out)?;
    } else {
        let report = runs.report(&selection)?;
        if format == Format::Json {
            serde_json::to_writer_pretty(&mut out, &report).map_err(io::Error::from)?;
            writeln!(out)?;
        } else {
            match format {
                Format::Pti => counters::pti(&report, &mut out)?,
                Format::StackedTimer => teuchos::stacked_timer(&report, &mut out)?,
                Format::TimeMonitor => teuchos::time_monitor(&report, &mut out)?,
                _ => csv::write(&report, view, &mut out)?,
            }
            report.notices.iter().for_each(|notice| complain(&notice.message));
            if is_teuchos && teuchos::has_launch_times(&report.tree) {
                complain(
                    "Kokkos's kernels have only their launch times here; `--view tree` has their device times.",
                );
            }
        }
    }
    Ok(out.flush()?)
}

/// `stored_in` is for a run that has just been made.
pub fn summary<S>(run: &Run, stored_in: Option<&Path>, choice: &Choice, stream: S) -> Result<()>
where
    S: RawStream + AsLockedWrite + AsFd,
{
    table(Runs(run, None), stored_in, View::Summary, choice, stream)
}

fn table<S>(
    runs: Runs,
    stored_in: Option<&Path>,
    view: View,
    choice: &Choice,
    stream: S,
) -> Result<()>
where
    S: RawStream + AsLockedWrite + AsFd,
{
    let mut page = Page::for_stream(&stream);
    let mut defaults = Selection {
        name_width: kernscope_render::report::name_width(&page, runs.0),
        has_details: matches!(view, View::Summary | View::Counters),
        ..Selection::default()
    };
    if view == View::Summary {
        (defaults.top, defaults.gaps) = (SUMMARY_KERNELS, SUMMARY_GAPS);
    }
    let selection = selection(choice, view, Format::Table, defaults);
    let report = runs.report(&selection)?;
    sections::write(&mut page, &report, view, selection.grouping);
    if let Some(directory) = stored_in {
        sections::where_stored(&mut page, directory);
    }
    Ok(page.print(stream)?)
}

/// What will not be shown is not worked out.
fn selection(choice: &Choice, view: View, format: Format, defaults: Selection) -> Selection {
    let mut chosen = choice.selection(view);
    let shows = |part| match format {
        Format::Table => view == part || view == View::Summary,
        Format::Csv => view == part || (view, part) == (View::Summary, View::Kernels),
        _ => true,
    };
    if let Some(tree) = chosen.tree.as_mut().filter(|_| !shows(View::Tree)) {
        tree.depth = Some(0);
    }
    let shows_kernels = [View::Kernels, View::Counters, View::Trace].into_iter().any(shows);
    Selection {
        top: if shows_kernels { choice.top.unwrap_or(defaults.top) } else { 0 },
        gaps: choice.top.map_or(defaults.gaps, |top| top.min(MOST_GAPS)),
        name_width: defaults.name_width,
        has_details: defaults.has_details || chosen.order == Order::Gain,
        ..chosen
    }
}
