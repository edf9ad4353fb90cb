//! Keeps a run within `--max-disk`, by replacing its oldest segments with their totals.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Result, ensure};
use kernscope_analysis::units::bytes;
use kernscope_format::{Identity, Process, Run, Time, is_run_file};

use crate::complain;

const POLL: Duration = Duration::from_millis(200);
/// The rest is for what is written before the next look.
const FULL_PERCENT: u64 = 90;

/// It looks once more when it is dropped.
pub struct Cap(Option<(Sender<()>, JoinHandle<()>)>);

impl Cap {
    pub fn start(directory: PathBuf, most_bytes: u64) -> Self {
        let (running, stopped) = mpsc::channel();
        let watch = move || {
            let (mut is_last, mut has_complained, mut stuck_at) = (false, false, 0);
            while !is_last {
                is_last = stopped.recv_timeout(POLL) != Err(RecvTimeoutError::Timeout);
                // Reading the run is slow, and of no use until another segment may have filled.
                if (is_last || size(&directory) > stuck_at + most_bytes / 64)
                    && let Err(error) = trim(&directory, most_bytes)
                {
                    stuck_at = size(&directory);
                    if stuck_at > most_bytes && !std::mem::replace(&mut has_complained, true) {
                        complain(&format!(
                            "the run takes {}, more than --max-disk: {error:#}",
                            bytes(stuck_at)
                        ));
                    }
                } else if size(&directory) < stuck_at {
                    stuck_at = 0;
                }
            }
        };
        Self(Some((running, thread::spawn(watch))))
    }
}

impl Drop for Cap {
    fn drop(&mut self) {
        if let Some((running, thread)) = self.0.take() {
            drop(running);
            let _ = thread.join();
        }
    }
}

fn size(directory: &Path) -> u64 {
    let entries = directory.read_dir().into_iter().flatten().flatten();
    entries
        .filter(|it| is_run_file(&it.file_name()))
        .filter_map(|it| it.metadata().ok())
        .map(|it| it.len())
        .sum()
}

fn trim(directory: &Path, most_bytes: u64) -> Result<()> {
    let (turn, here) = (File::open(directory)?, Identity::of_this_process());
    // Launchers that share the directory take turns. Where they cannot, they write the same totals.
    let _ = turn.lock();
    let excess = || size(directory).checked_sub(most_bytes / 100 * FULL_PERCENT + 1);
    while let Some(mut excess) = excess() {
        let mut run = Run::open(directory)?;
        let all = run.oldest_segments(|it: &Process| it.identity.is_alive(&here) == Some(false));
        ensure!(
            !all.is_empty(),
            "all that is left is names, totals, code and each process's latest records"
        );
        // A process's next segment waits for the run to be read again, and so do all later ones.
        let mut next_end = Time::MAX;
        for oldest in all {
            if oldest.end > next_end {
                break;
            }
            next_end = oldest.next_end.unwrap_or(Time::MAX).min(next_end);
            let totals = kernscope_analysis::totals(&mut run, &oldest);
            let Some(left) = excess.checked_sub(run.replace(&oldest, totals)?) else { break };
            excess = left;
        }
    }
    Ok(())
}
