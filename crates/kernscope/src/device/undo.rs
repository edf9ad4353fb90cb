//! Puts a device's settings back, however the program ends short of SIGKILL or a crash.

use std::cell::UnsafeCell;
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::io::Write;
use std::mem::zeroed;
use std::ptr::{null, null_mut};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, Once};
use std::time::{Duration, Instant};

use kernscope_vendor::Error;

use crate::watch::lock;

const SIGNALS: [c_int; 4] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT];
/// How long a signal may be kept from the program.
const UNDO_LIMIT: Duration = Duration::from_secs(5);

type Undo = Box<dyn FnOnce() -> Result<(), Error> + Send>;

struct Changes {
    count: u64,
    undone_by: BTreeMap<u64, Undo>,
}

/// What a signal handler may touch.
struct Shared {
    wakes_undoer: UnsafeCell<libc::sem_t>,
    earlier_actions: [UnsafeCell<libc::sigaction>; SIGNALS.len()],
}

// SAFETY: a semaphore is made to be shared, and an action is written only while our handler is out.
unsafe impl Sync for Shared {}

static CHANGES: Mutex<Changes> = Mutex::new(Changes { count: 0, undone_by: BTreeMap::new() });
// SAFETY: both are plain C structs.
static SHARED: Shared = unsafe { zeroed() };
/// A forked child must leave its parent's settings alone.
static OWNER: AtomicU32 = AtomicU32::new(0);
static SIGNALS_SERVED: AtomicU32 = AtomicU32::new(0);

/// A changed setting. The earlier one comes back when this is dropped, when the program exits, and
/// before a SIGINT, SIGTERM, SIGHUP or SIGQUIT has its usual effect.
#[must_use = "dropping it restores the setting"]
pub struct Setting(u64);

impl Setting {
    pub(super) fn apply(
        change: impl FnOnce() -> Result<(), Error>,
        undo: impl FnOnce() -> Result<(), Error> + Send + 'static,
    ) -> Result<Self, Error> {
        static STARTED: Once = Once::new();
        with_changes(|changes| {
            STARTED.call_once(start_undoer);
            intercept_signals();
            change()?;
            changes.count += 1;
            changes.undone_by.insert(changes.count, Box::new(undo));
            Ok(Self(changes.count))
        })
    }
}

/// Later changes go first, since each remembers the state that the one before left.
impl Drop for Setting {
    fn drop(&mut self) {
        undo_from(self.0);
    }
}

/// With signals blocked, since a handler on this thread would wait for the lock that it holds.
fn with_changes<T>(body: impl FnOnce(&mut Changes) -> T) -> T {
    // SAFETY: the sets are valid, and this thread's mask is put back.
    unsafe {
        let (mut all, mut before) = (zeroed(), zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, &mut before);
        let result = body(&mut lock(&CHANGES));
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, null_mut());
        result
    }
}

fn is_owner() -> bool {
    OWNER.load(SeqCst) == std::process::id()
}

fn undo_from(first: u64) {
    let undo = |changes: &mut Changes| {
        let undos = changes.undone_by.split_off(&first).into_values().rev();
        for error in undos.filter_map(|undo| undo().err()) {
            let _ =
                writeln!(std::io::stderr(), "kernscope: a GPU setting was not restored: {error}");
        }
    };
    if is_owner() {
        with_changes(undo);
    }
}

/// NVML cannot be called in a signal handler, so a thread does that. It inherits blocked signals.
fn start_undoer() {
    extern "C" fn at_exit() {
        undo_from(0);
    }
    OWNER.store(std::process::id(), SeqCst);
    // SAFETY: the semaphore is made before anything uses it.
    unsafe {
        libc::sem_init(SHARED.wakes_undoer.get(), 0, 0);
        libc::atexit(at_exit);
        std::thread::spawn(|| {
            loop {
                if libc::sem_wait(SHARED.wakes_undoer.get()) == 0 {
                    undo_from(0);
                    SIGNALS_SERVED.fetch_add(1, SeqCst);
                }
            }
        });
    }
}

/// Even a signal with a handler: LLVM's, which OpenCL drivers install, ends the program at once.
fn intercept_signals() {
    let ours = on_signal as *const () as libc::sighandler_t;
    for (signal, earlier) in SIGNALS.into_iter().zip(&SHARED.earlier_actions) {
        // SAFETY: the actions are valid, and our handler is not installed while one is saved.
        unsafe {
            let mut action: libc::sigaction = zeroed();
            libc::sigaction(signal, null(), &mut action);
            if ![ours, libc::SIG_IGN].contains(&action.sa_sigaction) {
                *earlier.get() = action;
                action.sa_sigaction = ours;
                libc::sigaction(signal, &action, null_mut());
            }
        }
    }
}

extern "C" fn on_signal(signal: c_int) {
    let (served, began) = (SIGNALS_SERVED.load(SeqCst), Instant::now());
    // SAFETY: these calls are all safe in a handler, and the earlier action was saved.
    unsafe {
        if is_owner() && libc::sem_post(SHARED.wakes_undoer.get()) == 0 {
            while SIGNALS_SERVED.load(SeqCst) == served && began.elapsed() < UNDO_LIMIT {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
        for (_, earlier) in
            SIGNALS.iter().zip(&SHARED.earlier_actions).filter(|(its, _)| **its == signal)
        {
            libc::sigaction(signal, earlier.get(), null_mut());
        }
        libc::raise(signal);
    }
}
