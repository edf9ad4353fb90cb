//! The process's one recorder, and its two threads.
//!
//! The collector asks each backend for what has finished. The writer stores the log, so that a
//! slow disk holds up neither the program nor the collector.

use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use kernscope_format::{
    Batch, Checkpoint, Command, Coverage, Identity, NoticeKind, RUN_DIR_VARIABLE, Time, Writer,
};

use crate::guard::Guard;
use crate::lifecycle;
use crate::log::{Log, MOST_EVENTS};
use crate::process::{self, PerProcess, lock};
use crate::windows::Windows;

/// CUPTI gives up a buffer on the second flush after it was begun, so a kill loses two periods.
const PERIOD: Duration = Duration::from_millis(200);
const IDLE_CHECKPOINT_PERIOD: Duration = Duration::from_secs(2);
/// After a flush for `exec`, a checkpoint would reopen the run just before the process is gone.
const PAUSE_AFTER_LEAVE: Duration = Duration::from_secs(1);
/// How long the program may be kept from ending.
const FLUSH_LIMIT: Duration = Duration::from_secs(5);
/// How long a write may take before vendors' threads stop waiting for it.
const SLOW_WRITE: Duration = Duration::from_secs(1);
const COMMAND_POLL: Duration = Duration::from_millis(100);
/// For how many periods after a command there are checkpoints, which whoever gave it waits for.
const CHECKPOINTS_AFTER_COMMAND: u64 = 5;
const POLL: Duration = Duration::from_micros(200);
const EVENTS_PER_WRITE: usize = 1 << 15;

static RECORDER: PerProcess<Recorder> = PerProcess::new();
static GUARD: Guard = Guard::new("the run");

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Flush {
    /// Takes what has finished.
    Plain,
    /// Before `_exit` or `exec`: takes everything. A failed `exec` returns, and recording goes on.
    Leave,
    /// From an exit handler: takes everything, and vendors' libraries may be gone afterwards.
    Exit,
}

/// A backend that holds records until it is asked for them.
pub trait Source: Sync {
    /// Moves finished work to the log. Returns the time up to which nothing is held back.
    fn collect(&self, flush: Flush) -> Time;
    /// It may be told the same again.
    fn switch(&self, coverage: Coverage);
}

pub struct Recorder {
    pid: u32,
    log: Mutex<Log>,
    /// Of a run that lasts as long as the process.
    directory: Option<PathBuf>,
    has_run: AtomicBool,
    writer: Mutex<Option<Writer>>,
    windows: Mutex<Windows>,
    checkpoints_owed: AtomicU64,
    started: AtomicBool,
    collector_thread: OnceLock<Thread>,
    writer_thread: OnceLock<Thread>,
    writing_since: Mutex<Option<Instant>>,
    /// Flushes are numbered. Only atomics are involved, as `_exit` may come from a signal handler.
    requested: AtomicU64,
    leave_requested: AtomicBool,
    exit_requested: AtomicBool,
    collected: AtomicU64,
    stored: AtomicU64,
    exiting: AtomicBool,
}

impl Recorder {
    /// `None` unless the process runs under a launcher, or times itself.
    pub fn get() -> Option<&'static Self> {
        Self::existing()
            .or_else(|| Some(Self::install(Some(std::env::var_os(RUN_DIR_VARIABLE)?.into()))))
    }

    pub fn with_or_without_run() -> &'static Self {
        Self::get_or_install(None)
    }

    /// `directory` is for a process that has no recorder, and no launcher to name one.
    pub fn get_or_install(directory: Option<PathBuf>) -> &'static Self {
        Self::get().unwrap_or_else(|| Self::install(directory))
    }

    fn install(directory: Option<PathBuf>) -> &'static Self {
        let (recorder, _) = RECORDER.set(Self::new(directory));
        lifecycle::attach();
        recorder
    }

    /// Without a run, it starts no thread and stores nothing.
    pub fn has_run(&self) -> bool {
        self.has_run.load(Relaxed)
    }

    /// Whether its run lasts as long as the process.
    pub fn is_launched(&self) -> bool {
        self.directory.is_some()
    }

    /// Says no if there is a run already.
    pub fn begin_run(&'static self, directory: PathBuf) -> bool {
        let (mut writer, identity) = (lock(&self.writer), Identity::of_this_process());
        if self.has_run.swap(true, SeqCst) {
            return false;
        }
        *writer = Some(match writer.take() {
            Some(earlier) => earlier.continued_in(directory, identity),
            None => Writer::new(directory, identity),
        });
        drop(writer);
        let (mut windows, mut log) = (lock(&self.windows), self.log());
        windows.log_until(Time::now(), &mut log);
        log.begin_run();
        drop((log, windows));
        self.start();
        self.collector_thread.get().map(Thread::unpark);
        true
    }

    /// Says whether all was stored.
    pub fn end_run(&self) -> bool {
        let is_stored = !self.is_launched() && self.flush(Flush::Leave);
        self.has_run.store(self.is_launched(), SeqCst);
        self.log().keeps = self.is_launched();
        is_stored
    }

    #[inline]
    pub fn existing() -> Option<&'static Self> {
        RECORDER.get()
    }

    pub fn forget() {
        RECORDER.forget();
    }

    fn new(directory: Option<PathBuf>) -> Self {
        let identity = Identity::of_this_process();
        let windows = Windows::new(&identity, directory.as_deref());
        let mut log = Log::new(identity.since, directory.is_some());
        log.recent.switch(windows.coverage.is_recorded(), Time(0));
        let writer = |directory: &PathBuf| {
            let writer = Writer::new(directory.clone(), identity.clone());
            windows.capture.segment_bytes.into_iter().fold(writer, Writer::with_segment_limit)
        };
        Self {
            pid: identity.pid,
            log: Mutex::new(log),
            has_run: AtomicBool::new(directory.is_some()),
            writer: Mutex::new(directory.as_ref().map(writer)),
            directory,
            windows: Mutex::new(windows),
            checkpoints_owed: AtomicU64::new(0),
            started: AtomicBool::new(false),
            collector_thread: OnceLock::new(),
            writer_thread: OnceLock::new(),
            writing_since: Mutex::default(),
            requested: AtomicU64::new(0),
            leave_requested: AtomicBool::new(false),
            exit_requested: AtomicBool::new(false),
            collected: AtomicU64::new(0),
            stored: AtomicU64::new(0),
            exiting: AtomicBool::new(false),
        }
    }

    /// Never call a vendor's library while holding this, other than to read a buffer.
    #[inline]
    pub fn log(&self) -> LogGuard<'_> {
        LogGuard { log: lock(&self.log), recorder: self }
    }

    /// It is switched at once.
    pub fn add_source(&self, source: &'static dyn Source) {
        self.change_windows(|windows| {
            windows.sources.push(source);
            source.switch(windows.coverage);
        });
    }

    /// The backends have followed when it returns. Never call it with one of their locks.
    pub fn change_windows<T>(&self, change: impl FnOnce(&mut Windows) -> T) -> T {
        let mut windows = lock(&self.windows);
        let (before, result) = (windows.coverage, change(&mut windows));
        windows.update(self);
        if windows.coverage != before {
            // It keeps the time of the next change.
            self.collector_thread.get().map(Thread::unpark);
        }
        result
    }

    pub fn is_exiting(&self) -> bool {
        self.exiting.load(Relaxed)
    }

    /// Stores the notes so far from this thread, for a process that may never use a device.
    pub fn store_notes(&self) {
        if self.is_launched() && !self.started.load(SeqCst) {
            self.store(&mut Batch::default());
        }
    }

    /// Starts the threads, at the first use of a device.
    pub fn start(&'static self) {
        if !self.has_run() || self.started.swap(true, SeqCst) {
            return;
        }
        // From here on, a run that this process never closes reads as incomplete.
        self.log().batch.checkpoint = Some(Checkpoint::now(Time::now(), 0, false));
        self.store(&mut Batch::default());
        let spawn = |name, slot: &OnceLock<Thread>, body: fn(&Self)| {
            process::spawn(name, move || _ = GUARD.run(|| body(self)))
                .map(|thread| _ = slot.set(thread))
        };
        let spawned = spawn("kernscope-write", &self.writer_thread, Self::write_loop)
            .and_then(|()| spawn("kernscope-poll", &self.collector_thread, Self::collect_loop));
        if let Err(error) = spawned {
            self.log()
                .notice(NoticeKind::AgentFailed, format!("No thread could be started: {error}."));
            self.store(&mut Batch::default());
        }
    }

    /// Says whether everything was stored in time. It does nothing in the child of a `vfork`.
    pub fn flush(&self, flush: Flush) -> bool {
        let Some(collector) = self
            .collector_thread
            .get()
            .filter(|_| self.has_run() && self.pid == std::process::id())
        else {
            return false;
        };
        self.leave_requested.fetch_or(flush == Flush::Leave, SeqCst);
        self.exit_requested.fetch_or(flush == Flush::Exit, SeqCst);
        let ticket = self.requested.fetch_add(1, SeqCst) + 1;
        collector.unpark();
        let deadline = Instant::now() + FLUSH_LIMIT;
        while self.stored.load(SeqCst) < ticket {
            if Instant::now() > deadline {
                return false;
            }
            thread::sleep(POLL);
        }
        true
    }

    /// Lets a burst of records wait for a healthy writer.
    pub fn wait_for_room(&self) {
        let deadline = Instant::now() + SLOW_WRITE;
        while self.log().batch.events() > MOST_EVENTS / 2 {
            let is_slow =
                lock(&self.writing_since).is_some_and(|since| since.elapsed() > SLOW_WRITE);
            if is_slow || self.is_exiting() || Instant::now() > deadline {
                return;
            }
            thread::sleep(POLL);
        }
    }

    fn collect_loop(&self) {
        let mut due = Instant::now() + PERIOD;
        let mut last_checkpoint = Instant::now();
        let mut was_busy = false;
        loop {
            let ticket = self.requested.load(SeqCst);
            let is_requested = ticket > self.collected.load(SeqCst);
            if !is_requested && (self.is_exiting() || !self.has_run()) {
                thread::park();
                continue;
            }
            let window_lasts = lock(&self.windows).update(self);
            if !is_requested && Instant::now() < due {
                thread::park_timeout(
                    due.saturating_duration_since(Instant::now()).min(window_lasts),
                );
                continue;
            }
            let flush = match is_requested && self.leave_requested.swap(false, SeqCst) {
                _ if self.exit_requested.load(SeqCst) => Flush::Exit,
                true => Flush::Leave,
                false => Flush::Plain,
            };
            let began = Time::now();
            let sources = lock(&self.windows).sources.clone();
            let good_until =
                sources.iter().map(|source| source.collect(flush)).fold(began, Time::min);

            let (mut windows, mut log) = (lock(&self.windows), self.log());
            let is_owed =
                self.checkpoints_owed.try_update(Relaxed, Relaxed, |it| it.checked_sub(1)).is_ok();
            let is_busy = log.batch.events() + log.batch.notes.len() + log.batch.hits.len() > 0;
            let is_stale = last_checkpoint.elapsed() > IDLE_CHECKPOINT_PERIOD;
            if is_requested || is_busy || was_busy || is_stale || is_owed {
                windows.log_until(Time::now(), &mut log);
                let checkpoint = Checkpoint::now(good_until, log.dropped, flush > Flush::Plain);
                log.batch.checkpoint = Some(Checkpoint {
                    coverage: windows.coverage,
                    obeyed: windows.obeyed(),
                    ..checkpoint
                });
                last_checkpoint = Instant::now();
            }
            self.exiting.store(flush == Flush::Exit, Relaxed);
            self.collected.store(ticket, SeqCst);
            was_busy = is_busy || flush == Flush::Leave;
            due = Instant::now() + if flush == Flush::Leave { PAUSE_AFTER_LEAVE } else { PERIOD };
        }
    }

    fn write_loop(&self) {
        let (mut spare, mut last_command) = (Batch::default(), None);
        loop {
            while self.is_worth_writing(&lock(&self.log)) {
                self.store(&mut spare);
            }
            let Some(directory) = self.directory.as_ref().filter(|_| !self.is_exiting()) else {
                thread::park();
                continue;
            };
            // Only this thread may wait for the disk.
            let command = Command::read(directory);
            if command != std::mem::replace(&mut last_command, command) {
                self.change_windows(|windows| windows.obey(command));
                self.checkpoints_owed.store(CHECKPOINTS_AFTER_COMMAND, Relaxed);
                self.collector_thread.get().map(Thread::unpark);
            }
            thread::park_timeout(COMMAND_POLL);
        }
    }

    /// Once exiting, an unasked write could be cut short and leave a damaged file.
    #[inline]
    fn is_worth_writing(&self, log: &Log) -> bool {
        log.batch.checkpoint.is_some()
            || (log.batch.events() >= EVENTS_PER_WRITE && !self.is_exiting())
    }

    fn store(&self, spare: &mut Batch) {
        let mut writer = lock(&self.writer);
        let Some(writer) = writer.as_mut() else { return };
        let mut log = lock(&self.log);
        std::mem::swap(&mut log.batch, spare);
        spare.definitions = log.catalog.take_new();
        let ticket = self.collected.load(SeqCst);
        drop(log);
        *lock(&self.writing_since) = Some(Instant::now());
        // The writer counts a failure in the run itself.
        let _ = writer.write(spare);
        *lock(&self.writing_since) = None;
        self.stored.store(ticket, SeqCst);
    }
}

/// Wakes the writer when it is let go with enough to write.
pub struct LogGuard<'a> {
    log: MutexGuard<'a, Log>,
    recorder: &'a Recorder,
}

impl Deref for LogGuard<'_> {
    type Target = Log;
    #[inline]
    fn deref(&self) -> &Log {
        &self.log
    }
}

impl DerefMut for LogGuard<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Log {
        &mut self.log
    }
}

impl Drop for LogGuard<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.recorder.is_worth_writing(&self.log) {
            self.recorder.writer_thread.get().map(Thread::unpark);
        }
    }
}
