//! `kernscope run`.

mod cap;
mod directory;
mod environment;
mod rocm;
mod signals;
mod witness;

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{ErrorKind, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kernscope::Libraries;
use kernscope_format::{Capture, Exit, Identity, Launch, Note, Process, Run, Time, claim_summary};
use object::elf::{FileHeader64, PT_INTERP};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{Endianness, ReadCache};
pub use witness::serve_as_witness;

use crate::arguments::{self, Destination, Ranges, Wanted, Windows};
use crate::counters::Counting;
use crate::{complain, render};
pub use directory::is_at_work;
use directory::{RunDirectory, has_rank_at_work};
pub use rocm::try_loading as try_loading_rocm;
use signals::Relay;

/// How long to wait for processes that outlive the program.
const STRAGGLER_WAIT: Duration = Duration::from_secs(2);
const STRAGGLER_POLL: Duration = Duration::from_millis(20);
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

pub fn run(arguments: &arguments::Run) -> Result<ExitCode> {
    let is_exact = matches!(arguments.counters.wanted()?, Some(Wanted::Exact));
    ensure!(
        !(is_exact && arguments.windows.capture().has_windows()),
        "exact mode takes no windows; choose its launches with --kernel, --skip and --count"
    );
    let counting = Counting::begin(&arguments.counters, &arguments.choice, &arguments.command[0])?;
    let (status, directory) = match record(
        &arguments.command,
        &arguments.destination,
        &arguments.ranges,
        &arguments.windows,
        counting,
    ) {
        Err(error) if error.is::<CannotStart>() => {
            complain(&format!("{error:#}"));
            let cause = error.downcast_ref::<std::io::Error>();
            let is_missing = cause.is_some_and(|cause| cause.kind() == ErrorKind::NotFound);
            return Ok(ExitCode::from(if is_missing { NOT_FOUND } else { NOT_EXECUTABLE }));
        }
        outcome => outcome?,
    };
    let summarise = |directory: &Path| {
        let run = Run::open(directory)?;
        match arguments.quiet || !speaks_for_job(&run) {
            true => Ok(()),
            false => render::summary(&run, Some(directory), &arguments.choice, std::io::stderr()),
        }
    };
    // The program's status matters more than ours.
    if let Some(Err(error)) = directory.as_deref().map(summarise) {
        complain(&format!("{error:#}"));
    }
    Ok(signals::end_like(status))
}

/// Of the launchers of a job's ranks, only the last to end prints the summary.
fn speaks_for_job(run: &Run) -> bool {
    let here = Identity::of_this_process();
    let launchers: Vec<_> = run.processes.iter().filter(|it| it.launch.is_some()).collect();
    here.rank.is_none()
        || launchers.len() == 1
        || (!has_rank_at_work(run, &here) && claim_summary(&run.directory, launchers.len()))
}

pub fn print_agent() -> Result<()> {
    let path = Libraries::unpack()?.agent;
    Ok(std::io::stdout().write_all(&[path.as_os_str().as_encoded_bytes(), b"\n"].concat())?)
}

#[derive(Debug)]
struct CannotStart(OsString);

impl std::fmt::Display for CannotStart {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "cannot run {:?}", self.0)
    }
}

/// Runs `command` to its end. There is no run directory only if no disk has room for one.
pub fn record(
    command: &[OsString],
    destination: &Destination,
    ranges: &Ranges,
    windows: &Windows,
    mut counting: Option<Counting>,
) -> Result<(ExitStatus, Option<PathBuf>)> {
    let relay = Relay::start().context("cannot watch for signals")?;
    let capture = windows.capture();
    let launch = Launch {
        capture: capture.clone(),
        command: command.iter().map(|word| word.to_string_lossy().into_owned()).collect(),
        statically_linked: is_statically_linked(&command[0]).unwrap_or(false),
        extra: counting.as_ref().map(Counting::extra),
    };
    let libraries =
        Libraries::unpack().inspect_err(|error| complain(&format!("{error}; nothing is recorded")));
    let mut directory = match libraries {
        Ok(_) => RunDirectory::claim(destination, launch)?,
        Err(_) => None,
    };
    let mut program = Command::new(&command[0]);
    program.args(&command[1..]);
    if let (Some(directory), Ok(libraries)) = (&directory, &libraries) {
        environment::inject(&mut program, libraries, &directory.absolute, ranges);
        program.env(Capture::VARIABLE, serde_json::to_string(&capture)?);
        counting.iter_mut().for_each(|it| it.direct(&mut program, &directory.absolute));
    }
    let (status, _cap) = match relay.spawn(&mut program) {
        Ok(child) => {
            let cap = directory
                .as_ref()
                .zip(windows.max_disk)
                .map(|(it, bytes)| cap::Cap::start(it.absolute.clone(), bytes));
            (relay.wait(child)?, cap)
        }
        Err(error) => {
            drop(counting);
            if let Some(directory) = directory {
                directory.abandon();
            }
            return Err(error).context(CannotStart(command[0].clone()));
        }
    };
    if let Some(directory) = &mut directory {
        let exit = Exit { time: Time::now(), code: status.code(), signal: status.signal() };
        // The writer counts a failure in the run itself.
        let _ = directory.writer.note(Note::Exit(exit));
    }
    if let Some(directory) = &directory {
        wait_for_stragglers(&directory.absolute);
        if let Some(Counting::Hotspots { .. }) = counting {
            crate::source::keep_sources(&directory.absolute);
        }
    }

    Ok((status, directory.map(|directory| directory.path)))
}

fn wait_for_stragglers(directory: &Path) {
    let (here, deadline) = (Identity::of_this_process(), Instant::now() + STRAGGLER_WAIT);
    let is_at_work =
        |it: &Process| it.is_agent() && it.is_open() && it.identity.is_alive(&here) == Some(true);
    while Instant::now() < deadline
        && Run::open(directory)
            .is_ok_and(|run| !has_rank_at_work(&run, &here) && run.processes.iter().any(is_at_work))
    {
        std::thread::sleep(STRAGGLER_POLL);
    }
}

fn is_statically_linked(program: &OsStr) -> Option<bool> {
    let path = match Path::new(program) {
        path if path.components().count() > 1 => path.into(),
        name => std::env::split_paths(&std::env::var_os("PATH")?)
            .map(|folder| folder.join(name))
            .find(|path| path.is_file())?,
    };
    let file = ReadCache::new(File::open(Some(path).filter(|path| path.is_file())?).ok()?);
    let elf = FileHeader64::<Endianness>::parse(&file).ok()?;
    let endian = elf.endian().ok()?;
    Some(
        !elf.program_headers(endian, &file)
            .ok()?
            .iter()
            .any(|header| header.p_type(endian) == PT_INTERP),
    )
}
