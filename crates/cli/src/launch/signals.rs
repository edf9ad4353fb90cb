//! Makes the launcher transparent to signals.
//!
//! The program stays in our process group, so the terminal and job control treat it as they would
//! without us. A signal sent to the group has reached it already; one sent to us alone is passed on.

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitCode, ExitStatus};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use nix::sys::prctl;
use nix::sys::signal::Signal::{self, *};
use nix::sys::signal::{self, SigHandler, SigSet, SigmaskHow};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, getpgid, getpgrp};

use super::witness::Witness;

const RELAYED: [Signal; 11] = [
    SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGABRT, SIGXCPU, SIGURG, SIGWINCH,
];

static SIGPIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);

/// Rust's runtime ignores SIGPIPE before `main`, so what we inherited must be read earlier.
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn before_main() {
        SIGPIPE_WAS_IGNORED.store(set_ignored(SIGPIPE, true), Relaxed);
    }
    before_main
};

/// Returns whether it was ignored before.
fn set_ignored(signal: Signal, ignored: bool) -> bool {
    let handler = if ignored { SigHandler::SigIgn } else { SigHandler::SigDfl };
    // SAFETY: neither disposition runs any code.
    matches!(unsafe { signal::signal(signal, handler) }, Ok(SigHandler::SigIgn))
}

/// The signals stay blocked to the end, so that a second Ctrl-C does not lose the summary.
pub struct Relay {
    signals: SignalFd,
    inherited_mask: SigSet,
    sigchld_was_ignored: bool,
}

impl Relay {
    pub fn start() -> io::Result<Self> {
        let watched: SigSet = RELAYED.into_iter().chain([SIGCHLD]).collect();
        // Past a file size limit, a write should fail and not kill us.
        let blocked = watched | SIGXFSZ;
        Ok(Self {
            inherited_mask: blocked.thread_swap_mask(SigmaskHow::SIG_BLOCK)?,
            signals: SignalFd::with_flags(&watched, SfdFlags::SFD_CLOEXEC)?,
            sigchld_was_ignored: set_ignored(SIGCHLD, false),
        })
    }

    pub fn spawn(&self, program: &mut Command) -> io::Result<(Child, Option<Witness>)> {
        let witness = Witness::start(RELAYED.into_iter().collect()).ok();
        let (mask, sigchld_was_ignored) = (self.inherited_mask, self.sigchld_was_ignored);
        let restore = move || {
            set_ignored(SIGPIPE, SIGPIPE_WAS_IGNORED.load(Relaxed));
            set_ignored(SIGCHLD, sigchld_was_ignored);
            // SIGKILL cannot be passed on in any other way.
            prctl::set_pdeathsig(SIGKILL)?;
            Ok(mask.thread_set_mask()?)
        };
        // SAFETY: `restore` makes only system calls that are safe after a fork.
        Ok((unsafe { program.pre_exec(restore) }.spawn()?, witness))
    }

    pub fn wait(
        &self,
        (mut child, mut witness): (Child, Option<Witness>),
    ) -> io::Result<ExitStatus> {
        let pid = Pid::from_raw(child.id() as i32);
        loop {
            if let Some(status) = child.try_wait()? {
                return Ok(status);
            }
            let Some(received) = self.signals.read_signal()? else { continue };
            let signal = Signal::try_from(received.ssi_signo as i32)?;
            if signal == SIGCHLD {
                continue;
            }
            let went_to_group = witness.as_mut().is_some_and(|witness| witness.saw(signal));
            let has_it = went_to_group && getpgid(Some(pid)) == Ok(getpgrp());
            if !has_it && received.ssi_pid != child.id() {
                let _ = signal::kill(pid, signal);
            }
        }
    }
}

/// Dies of the program's signal, if it had one: a shell stops its loop only for a real death.
pub fn end_like(status: ExitStatus) -> ExitCode {
    if let Some(signal) = status.signal().and_then(|number| Signal::try_from(number).ok()) {
        let _ = prctl::set_dumpable(false);
        set_ignored(signal, false);
        let _ = SigSet::from(signal).thread_unblock().and_then(|()| signal::raise(signal));
    }
    ExitCode::from(status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)) as u8)
}
