//! `kernscope run --counters` and `--hotspots`, on the launcher's side.
//!
//! All that touches the driver happens in a [`helper`] process. The launcher then has no vendor
//! threads to take its signals, no vendor crash can end the program, and a device's sampler can
//! outlive the rank that started it without holding that rank's exit back.

mod amd;
mod helper;
mod intel;
mod link;
pub mod metrics;
mod nvidia;
mod sampler;
mod station;
mod tiles;

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
pub use helper::serve as serve_as_helper;
use helper::{Request, Task};
use kernscope_format::{ExactRequest, Extra, HOTSPOTS_VARIABLE, Nanos};
use kernscope_vendor::{level_zero, rocm};
use link::Link;

use crate::arguments::{Choice, Counters, Wanted};
use crate::complain;

pub const REFUSAL: &str = "cannot use the GPU's profiling hardware, so the program was not run";

/// Counters that have been found to be available.
pub enum Counting {
    Sampled(Link),
    Exact(ExactRequest),
    /// With no period, each vendor has its usual one.
    Hotspots {
        period: Option<Nanos>,
    },
}

impl Counting {
    /// Fails if they cannot be had, before anything is run or stored.
    pub fn begin(options: &Counters, choice: &Choice, program: &OsStr) -> Result<Option<Self>> {
        let Some(wanted) = options.wanted()? else { return Ok(None) };
        let task = match wanted {
            Wanted::Sampled { period } => Task::Sample { period },
            Wanted::Exact => Task::Plan { metrics: options.metrics.clone() },
            Wanted::Hotspots { .. } => Task::Check,
        };
        let (ours, theirs) = UnixStream::pair()?;
        // In a group of its own, so that it finishes the run after the job's group is killed.
        #[allow(clippy::zombie_processes)]
        Command::new("/proc/self/exe")
            .arg0("kernscope")
            .arg("counter-helper")
            .env_remove("CUDA_INJECTION64_PATH")
            .env_remove("ROCP_TOOL_LIBRARIES")
            .envs(rocm::locate(Some(program.as_ref())).map(|path| (rocm::LIBRARY_VARIABLE, path)))
            .env(rocm::SAMPLING_VARIABLE, "1")
            .env(level_zero::METRICS_VARIABLE, "1")
            .process_group(0)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .context("cannot start the counters' helper")?;
        let mut link = Link::from(ours);
        link.send(&Request { program: program.into(), task })?;

        match wanted {
            Wanted::Sampled { .. } => {
                return link.answer().context(REFUSAL).map(|()| Some(Self::Sampled(link)));
            }
            Wanted::Hotspots { period } => {
                return link.answer().context(REFUSAL).map(|()| Some(Self::Hotspots { period }));
            }
            Wanted::Exact => {}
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
        match self {
            Self::Exact(request) => _ = program.env(ExactRequest::VARIABLE, request.to_json()),
            Self::Hotspots { period } => {
                let nanos = period.unwrap_or_default().0.to_string();
                program.env(HOTSPOTS_VARIABLE, nanos).env(rocm::SAMPLING_VARIABLE, "1");
            }
            Self::Sampled(link) => {
                program.env(rocm::counting::COUNTED_VARIABLE, "1");
                let outcome = link.send(directory.as_os_str()).and_then(|()| link.answer());
                outcome.unwrap_or_else(|error| {
                    complain(&format!("no counters are recorded: {error:#}"))
                });
            }
        }
    }

    pub fn extra(&self) -> Extra {
        if let Self::Hotspots { .. } = self { Extra::Hotspots } else { Extra::Counters }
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
