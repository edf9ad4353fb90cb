//! Shows on a terminal that long work is moving.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use indicatif::{HumanCount, ProgressBar};
use kernscope_format::Run;

const PATIENCE: Duration = Duration::from_millis(500);
const REFRESH: Duration = Duration::from_millis(100);

/// Does `work`, which reads `runs` and must print nothing itself.
pub fn during<T>(runs: &[&Run], activity: &str, work: impl FnOnce() -> T) -> T {
    thread::scope(|scope| {
        let (_working, done) = mpsc::channel::<()>();
        scope.spawn(move || {
            let (spinner, mut wait) = (ProgressBar::new_spinner(), PATIENCE);
            while done.recv_timeout(wait) == Err(RecvTimeoutError::Timeout) {
                let events = HumanCount(runs.iter().map(|run| run.events_read()).sum());
                spinner.set_message(format!("{activity}: {events} events read"));
                spinner.tick();
                wait = REFRESH;
            }
            spinner.finish_and_clear();
        });
        work()
    })
}
