//! Tells a signal sent to the launcher from one sent to its whole group.
//!
//! The kernel does not say which it was. So an idle process sits in the group with those signals
//! blocked, and the launcher asks whether it got the same one.

use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

/// Job schedulers signal a job's processes one after another.
const PATIENCE: Duration = Duration::from_millis(50);

pub struct Witness(Child);

impl Witness {
    pub fn start(signals: SigSet) -> io::Result<Self> {
        // Not under our name, or `pkill kernscope` would look like a signal to the group.
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0("signal")
            .arg("witness")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        // SAFETY: setting the mask is safe after a fork.
        unsafe { command.pre_exec(move || Ok(signals.thread_block()?)) }.spawn().map(Self)
    }

    pub fn saw(&mut self, signal: Signal) -> bool {
        let (Some(questions), Some(answers)) = (&mut self.0.stdin, &mut self.0.stdout) else {
            return false;
        };
        let mut answer = [0];
        questions.write_all(&[signal as u8]).and_then(|()| answers.read_exact(&mut answer)).is_ok()
            && answer == [1]
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub fn serve_as_witness() -> anyhow::Result<()> {
    for question in io::stdin().lock().bytes() {
        let signal = SigSet::from(Signal::try_from(i32::from(question?))?);
        let pending = SignalFd::with_flags(&signal, SfdFlags::SFD_NONBLOCK)?;
        let deadline = Instant::now() + PATIENCE;
        let mut seen = pending.read_signal()?;
        while seen.is_none() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
            seen = pending.read_signal()?;
        }
        io::stdout().write_all(&[seen.is_some().into()])?;
        io::stdout().flush()?;
    }
    Ok(())
}
