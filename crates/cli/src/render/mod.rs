//! `kernscope report`, and the summary of `kernscope run`.

mod csv;
mod sections;
mod trace;

use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::path::Path;

use anstream::stream::{AsLockedWrite, RawStream};
use anyhow::Result;
use kernscope_analysis::{Report, Selection};
use kernscope_format::{Identity, Run};
use kernscope_render::Page;

use crate::arguments::{self, Choice, Format, View};
use crate::complain;

const SUMMARY_KERNELS: usize = 15;
const SUMMARY_GAPS: usize = 3;
/// Each gap costs a search of the host's calls.
const MOST_GAPS: usize = 1000;

pub fn report(arguments: &arguments::Report) -> Result<()> {
    let run = Run::open(&arguments.directory)?;
    let (view, format, choice) = (arguments.view, arguments.format, &arguments.choice);
    if format == Format::Table && view != View::Trace {
        return table(&run, None, view, choice, io::stdout());
    }
    let selection = selection(choice, Selection::default());
    let mut out = BufWriter::new(io::stdout().lock());
    if view == View::Trace {
        trace::write(&run, &selection, format, &mut out)?;
    } else {
        let report = Report::new(&run, &selection, &Identity::of_this_process())?;
        if format == Format::Json {
            serde_json::to_writer_pretty(&mut out, &report).map_err(io::Error::from)?;
            writeln!(out)?;
        } else {
            csv::write(&report, view, &mut out)?;
            report.notices.iter().for_each(|notice| complain(&notice.message));
        }
    }
    Ok(out.flush()?)
}

/// `stored_in` is for a run that has just been made.
pub fn summary<S>(run: &Run, stored_in: Option<&Path>, choice: &Choice, stream: S) -> Result<()>
where
    S: RawStream + AsLockedWrite + AsFd,
{
    table(run, stored_in, View::Summary, choice, stream)
}

fn table<S>(
    run: &Run,
    stored_in: Option<&Path>,
    view: View,
    choice: &Choice,
    stream: S,
) -> Result<()>
where
    S: RawStream + AsLockedWrite + AsFd,
{
    let mut page = Page::for_stream(&stream);
    let mut defaults =
        Selection { name_width: sections::name_width(&page), ..Selection::default() };
    if view == View::Summary {
        (defaults.top, defaults.gaps) = (SUMMARY_KERNELS, SUMMARY_GAPS);
    }
    let selection = selection(choice, defaults);
    let report = Report::new(run, &selection, &Identity::of_this_process())?;
    sections::write(&mut page, &report, view, selection.grouping);
    if let Some(directory) = stored_in {
        sections::where_stored(&mut page, directory);
    }
    Ok(page.print(stream)?)
}

fn selection(choice: &Choice, defaults: Selection) -> Selection {
    Selection {
        top: choice.top.unwrap_or(defaults.top),
        gaps: choice.top.map_or(defaults.gaps, |top| top.min(MOST_GAPS)),
        name_width: defaults.name_width,
        ..choice.selection()
    }
}
