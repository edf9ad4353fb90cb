//! `kernscope export`.

mod folder;

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use kernscope_analysis::events::Events;
use kernscope_export::{parquet, perfetto, pprof};
use kernscope_format::Run;

use crate::arguments::Part;
use crate::output::write_file;
use crate::{complain, progress};

/// Write a run for other tools
#[derive(clap::Args)]
// Here `--to` names the format.
#[command(mut_arg("to", |it| it.visible_alias(None).long("until")))]
pub struct Arguments {
    /// The run's directory
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    /// The format. For the end of a time window, use --until
    #[arg(long = "to", alias = "format", value_enum)]
    format: Format,
    /// The file to write, or for Parquet the folder
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
    /// Replace the file, or an earlier export in the folder
    #[arg(long)]
    overwrite: bool,
    #[command(flatten)]
    part: Part,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// A timeline for ui.perfetto.dev
    Perfetto,
    /// Tables, partitioned by host and process
    Parquet,
    /// Stacks of ranges and kernels
    Pprof,
}

pub fn write(arguments: &Arguments) -> Result<()> {
    let &Arguments { format, ref output, overwrite, .. } = arguments;
    let run = Arc::new(Run::open(&arguments.directory)?);
    let events = &Events::new(run, arguments.part.selection())?;
    ensure!(
        !(output == Path::new("/dev/stdout") && io::stdout().is_terminal()),
        "an export is not text; send it to a file or a pipe"
    );
    let cannot = || format!("cannot write {output:?}");
    // Each format ends with the notices, which take a pass of their own.
    let beside_report = |write: &mut dyn FnMut() -> io::Result<()>| {
        std::thread::scope(|scope| {
            scope.spawn(|| events.report());
            write().with_context(cannot)
        })
    };
    let file = |write: fn(&Events, &mut dyn Write) -> io::Result<()>| {
        write_file(output, overwrite, |out| beside_report(&mut || write(events, out)))
    };
    progress::during(&[&events.run], "Exporting", || match format {
        Format::Perfetto => file(|events, out| perfetto::write(events, out)),
        Format::Pprof => file(|events, out| pprof::write(events, out)),
        Format::Parquet => folder::write(output, overwrite, |empty| parquet::write(events, empty)),
    })?;
    events.report().notices.iter().for_each(|notice| complain(&notice.message));
    Ok(())
}
