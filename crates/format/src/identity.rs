//! Who wrote a segment.

use serde::{Deserialize, Serialize};

use crate::time::{Time, unix_ns};

/// A rank and the job's size, in order of precedence: `torchrun` under `srun` sets both the first
/// and the last. A batch script has `SLURM_NTASKS` too, though it is no task of a step.
const RANK_VARIABLES: [(&str, &str); 5] = [
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMIX_RANK", "SLURM_STEP_NUM_TASKS"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
];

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
    /// How many its job has.
    pub ranks: Option<u32>,
    /// When it began to record.
    pub since: Time,
    /// The same instant, in nanoseconds since 1970.
    pub since_unix_ns: u64,
}

impl Identity {
    pub fn of_this_process() -> Self {
        let line = |path| std::fs::read_to_string(path).unwrap_or_default().trim_end().to_owned();
        let pid = std::process::id();
        let number = |name| std::env::var(name).ok()?.parse().ok();
        let place =
            RANK_VARIABLES.iter().find_map(|(rank, size)| Some((number(rank)?, number(size))));
        let (since, since_unix_ns) = Time::now_with(unix_ns);
        Self {
            host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            boot: line("/proc/sys/kernel/random/boot_id"),
            pid,
            start_ticks: start_ticks_if_alive(pid),
            program: line("/proc/self/comm"),
            rank: place.map(|(rank, _)| rank),
            ranks: place.and_then(|(_, size)| size),
            since,
            since_unix_ns,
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
