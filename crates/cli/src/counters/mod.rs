//! `kernscope run --counters`, on the launcher's side.
//!
//! All that touches the driver happens in a [`helper`] process. The launcher then has no vendor
//! threads to take its signals, no vendor crash can end the program, and a device's sampler can
//! outlive the rank that started it without holding that rank's exit back.

mod helper;
mod link;
pub mod metrics;
mod sampler;
mod station;

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
pub use helper::serve as serve_as_helper;
use helper::{Request, Task};
use kernscope_format::ExactRequest;
use link::Link;

use crate::arguments::{Choice, CounterMode, Counters};
use crate::complain;

pub const REFUSAL: &str = "cannot read counters, so the program was not run";

/// Counters that have been found to be available.
pub enum Counting {
    Sampled(Link),
    Exact(ExactRequest),
}

impl Counting {
    /// Fails if they cannot be had, before anything is run or stored.
    pub fn begin(options: &Counters, choice: &Choice, program: &OsStr) -> Result<Option<Self>> {
        let task = match options.mode()? {
            None => return Ok(None),
            Some(CounterMode::Sampled) => Task::Sample { period: options.period() },
            Some(CounterMode::Exact) => Task::Plan { metrics: options.metrics.clone() },
        };
        let (ours, theirs) = UnixStream::pair()?;
        // In a group of its own, so that it finishes the run after the job's group is killed.
        #[allow(clippy::zombie_processes)]
        Command::new("/proc/self/exe")
            .arg0("kernscope")
            .arg("counter-helper")
            .env_remove("CUDA_INJECTION64_PATH")
            .process_group(0)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .context("cannot start the counters' helper")?;
        let mut link = Link::from(ours);
        link.send(&Request { program: program.into(), task: task.clone() })?;

        if let Task::Sample { .. } = task {
            link.answer::<()>().context(REFUSAL)?;
            return Ok(Some(Self::Sampled(link)));
        }
        let (metrics, passes): (_, usize) = link.answer().context(REFUSAL)?;
        complain(&match passes {
            1 => "exact mode takes 1 pass: each chosen launch runs once, alone".into(),
            _ => format!(
                "exact mode takes {passes} passes: each chosen launch runs that often, alone"
            ),
        });
        let kernel = choice.kernel.as_ref().map(|pattern| pattern.as_str().into());
        let (skip, count) = (options.skip.unwrap_or(0), options.count);
        Ok(Some(Self::Exact(ExactRequest { kernel, skip, count, metrics })))
    }

    /// From now on the counters go to the run.
    pub fn direct(&mut self, program: &mut Command, directory: &Path) {
        let outcome = match self {
            Self::Exact(request) => {
                program.env(ExactRequest::VARIABLE, request.to_json());
                return;
            }
            Self::Sampled(link) => {
                link.send(directory.as_os_str()).and_then(|()| link.answer::<()>())
            }
        };
        if let Err(error) = outcome {
            complain(&format!("no counters are recorded: {error:#}"));
        }
    }
}

/// Returns once the samples up to now are in the run.
impl Drop for Counting {
    fn drop(&mut self) {
        if let Self::Sampled(link) = self {
            link.hang_up();
            link.wait_for_hang_up();
        }
    }
}
