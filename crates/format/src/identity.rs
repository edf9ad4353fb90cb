//! Who wrote a segment.

use rustix::time::ClockId;
use serde::{Deserialize, Serialize};

use crate::time::{self, Time};

/// In order of precedence: `torchrun` under `srun` sets both the first and the last.
const RANK_VARIABLES: [&str; 5] =
    ["RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub host: String,
    /// Processes of one boot share a monotonic clock.
    pub boot: String,
    pub pid: u32,
    /// The process's start in clock ticks, which tells it from a later owner of its pid.
    pub start_ticks: Option<u64>,
    pub program: String,
    pub rank: Option<u32>,
    /// When it began to record.
    pub since: Time,
    /// The same instant, in nanoseconds since 1970.
    pub since_unix_ns: u64,
}

impl Identity {
    pub fn of_this_process() -> Self {
        let line = |path| std::fs::read_to_string(path).unwrap_or_default().trim_end().to_owned();
        let pid = std::process::id();
        Self {
            host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            boot: line("/proc/sys/kernel/random/boot_id"),
            pid,
            start_ticks: start_ticks_if_alive(pid),
            program: line("/proc/self/comm"),
            rank: RANK_VARIABLES.iter().find_map(|name| std::env::var(name).ok()?.parse().ok()),
            since: Time::now(),
            since_unix_ns: time::read(ClockId::Realtime),
        }
    }

    /// Whether the process still runs, if it is on the host of `here`.
    pub fn is_alive(&self, here: &Self) -> Option<bool> {
        (self.host == here.host).then(|| {
            self.boot == here.boot
                && self.start_ticks.is_some()
                && start_ticks_if_alive(self.pid) == self.start_ticks
        })
    }
}

fn start_ticks_if_alive(pid: u32) -> Option<u64> {
    let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let mut after_name = stat.rsplit_once(") ")?.1.split(' ');
    after_name.next().filter(|&state| state != "Z")?;
    after_name.nth(18)?.parse().ok()
}
