//! `kernscope start` and `stop`.

use std::collections::HashMap;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kernscope_analysis::units::counted;
use kernscope_format::{Command, Identity, Nanos, Run, is_run_file, unix_ns};

use crate::launch::is_at_work;

/// How long the program's processes get to answer.
const PATIENCE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(20);

/// Begin to record in a program that runs under `kernscope run`
#[derive(clap::Args)]
pub struct Start {
    /// Its run directory
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    /// Stop again after this long, and wait for that
    #[arg(long, value_name = "TIME", value_parser = crate::arguments::length)]
    duration: Option<Nanos>,
}

/// Stop recording; the program goes on
#[derive(clap::Args)]
pub struct Stop {
    /// Its run directory
    #[arg(value_name = "DIR")]
    directory: PathBuf,
}

pub fn start(Start { directory, duration }: &Start) -> Result<()> {
    let command = give(directory, |now| duration.map_or(u64::MAX, |it| now.saturating_add(it.0)))?;
    await_obedience(directory, command, false)?;
    if duration.is_some() {
        // The processes keep the time themselves, so that an interrupted wait changes nothing.
        std::thread::sleep(Duration::from_nanos(command.until.saturating_sub(unix_ns())));
        await_obedience(directory, command, true)?;
    }
    Ok(())
}

pub fn stop(Stop { directory }: &Stop) -> Result<()> {
    await_obedience(directory, give(directory, |_| 0)?, true)
}

/// `until` gets the time now.
pub fn give(directory: &Path, until: impl FnOnce(u64) -> u64) -> Result<Command> {
    let user = rustix::process::geteuid();
    let mut files = directory
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .filter(|it| is_run_file(&it.file_name()));
    let is_foreign =
        files.any(|it| it.metadata().is_ok_and(|it| ![0, user.as_raw()].contains(&it.uid())));
    ensure!(user.is_root() || !is_foreign, "the run in {directory:?} is another user's");
    let (run, here) = (Run::open_latest(directory, 2)?, Identity::of_this_process());
    ensure!(
        run.processes.iter().any(|it| is_at_work(it, &here)),
        "the program of {directory:?} has ended"
    );
    let given = unix_ns();
    let command = Command { given, until: until(given) };
    command.give(directory).with_context(|| format!("cannot write to {directory:?}"))?;
    Ok(command)
}

/// With `has_ended`, it also waits for the window's work to be stored.
fn await_obedience(directory: &Path, command: Command, has_ended: bool) -> Result<()> {
    let (here, deadline, mut answered) =
        (Identity::of_this_process(), Instant::now() + PATIENCE, HashMap::new());
    loop {
        let run = Run::open_latest(directory, 2)?;
        let running = run.processes.iter().filter(|it| it.is_agent() && is_at_work(it, &here));
        let (mut all, mut silent, mut busy) = (0, 0, 0);
        for (identity, last) in running.filter_map(|it| Some((&it.identity, it.checkpoint?))) {
            all += 1;
            if last.obeyed < command.given || (has_ended && last.unix_ns < command.until) {
                silent += 1;
            } else {
                let since =
                    *answered.entry((identity.host.clone(), identity.pid)).or_insert(last.time);
                busy += u64::from(
                    has_ended
                        && last.good_until < since
                        && (last.time - last.good_until).0 > 5_000_000,
                );
            }
        }
        if silent + busy == 0 || Instant::now() > deadline {
            ensure!(
                silent == 0,
                "{} did not answer in time, and will follow later",
                counted(silent, "process")
            );
            let message = match (has_ended, all) {
                (true, _) if busy > 0 => {
                    "Stopped. Some work is still running, and is recorded when it ends.".into()
                }
                (true, _) => "Stopped.".into(),
                (false, 0) => "Recording begins when the program first uses a device.".into(),
                (false, all) => format!("Recording {}.", counted(all, "process")),
            };
            return Ok(writeln!(io::stderr(), "{message}")?);
        }
        std::thread::sleep(POLL);
    }
}
