//! The process that reads counters for one launcher.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::mem::discriminant;
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::Path;
use std::thread::{self, Scope};
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use kernscope_format::Nanos;
use kernscope_vendor::cuda::Driver;
use kernscope_vendor::cupti::standard::Standard;
use nix::sys::signal::SigSet;
use nix::sys::signal::Signal::*;
use serde::{Deserialize, Serialize};

use super::link::{Heard, Link};
use super::nvidia::explained;
use super::sampler::Gpu;
use super::{amd, metrics, nvidia, station};

/// A station may be closing just as we come.
const MOST_JOIN_ATTEMPTS: usize = 100;

#[derive(Serialize, Deserialize)]
pub struct Request {
    /// CUPTI is looked for in its environment.
    pub program: OsString,
    pub task: Task,
}

#[derive(Serialize, Deserialize)]
pub enum Task {
    /// Answered once it is known that the hardware is neither forbidden nor busy.
    Check,
    /// Answered once all devices are sampled. The run's directory follows, and is answered too.
    Sample { period: Nanos },
    /// Answered with the metrics' whole names and their number of passes.
    Plan { metrics: Vec<String> },
}

pub fn serve() -> Result<()> {
    // Schedulers signal every process of a job. This one ends with its launchers.
    SigSet::from_iter([SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU])
        .thread_block()?;
    close_inherited_files();
    let mut launcher = Link::from(UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?));
    let Heard::Message(Request { program, task }) = launcher.listen(None) else { return Ok(()) };
    let program = Path::new(&program);
    match task {
        Task::Check => launcher.reply(&check(program)),
        Task::Plan { metrics } => launcher.reply(&plan(program, metrics)),
        Task::Sample { period } => match Gpu::all(program) {
            Err(error) => launcher.reply::<()>(&Err(error)),
            Ok(gpus) => thread::scope(|scope| {
                sample(scope, &gpus, period, &mut launcher);
                launcher.hang_up();
            }),
        },
    }
    Ok(())
}

/// An MPI launcher waits for a rank's pipes to close, and this process may outlive its rank.
fn close_inherited_files() {
    let names = Path::new("/proc/self/fd").read_dir().into_iter().flatten().flatten();
    let numbers: Vec<i32> = names.filter_map(|it| it.file_name().to_str()?.parse().ok()).collect();
    for number in numbers.into_iter().filter(|&number| number > 2) {
        let _ = nix::unistd::close(number);
    }
}

/// It is enough that one vendor can sample program counters.
fn check(program: &Path) -> Result<()> {
    let of_nvidia = nvidia::free_chips(program).map(drop);
    of_nvidia.or_else(|error| amd::check_pc_sampling().unwrap_or(Err(error)))
}

fn plan(program: &Path, mut names: Vec<String>) -> Result<(Vec<String>, usize)> {
    ensure!(Driver::started().is_ok(), "exact mode takes an NVIDIA GPU and its driver");
    let mut passes = 1;
    for chip in nvidia::free_chips(program)? {
        let plan = match names.is_empty() {
            true => Standard::plan(&chip).map_err(explained)?.1,
            false => metrics::plan(&chip, &names).inspect(|plan| names = plan.metrics.clone())?,
        };
        passes = passes.max(plan.passes);
    }
    Ok((names, passes))
}

fn sample<'scope>(
    scope: &'scope Scope<'scope, '_>,
    gpus: &'scope [Gpu],
    period: Nanos,
    launcher: &mut Link,
) {
    let joining: Vec<_> =
        gpus.iter().map(|gpu| scope.spawn(move || join(scope, gpu, period))).collect();
    let joined = joining.into_iter().zip(gpus).filter_map(|(thread, gpu)| {
        let outcome = thread.join().unwrap_or_else(|_| Err(anyhow!("a fault in kernscope")));
        // A later vendor's is usually in the CPU, and unused. If it is used, the report says so.
        let is_main = discriminant(&gpu.vendor) == discriminant(&gpus[0].vendor);
        (is_main || outcome.is_ok()).then(|| outcome.map_err(|error| gpu.refusal(error)))
    });
    let mut stations = match joined.collect::<Vec<_>>().into_iter().collect::<Result<Vec<_>>>() {
        Ok(stations) => stations,
        Err(error) => return launcher.reply::<()>(&Err(error)),
    };
    launcher.reply(&Ok(()));
    while let Heard::Message(directory) = launcher.listen::<OsString>(None) {
        let sent = stations.iter_mut().try_for_each(|station| station.send(&directory));
        launcher.reply(&sent.and_then(|()| stations.iter_mut().try_for_each(Link::answer)));
    }
    stations.iter_mut().for_each(Link::hang_up);
    stations.iter_mut().for_each(Link::wait_for_hang_up);
}

/// A device has one station for all of a user's launchers. Whoever binds its name first runs it,
/// and the kernel frees the name however that process ends.
fn join<'scope>(scope: &'scope Scope<'scope, '_>, gpu: &'scope Gpu, period: Nanos) -> Result<Link> {
    let (version, user) = (env!("CARGO_PKG_VERSION"), rustix::process::geteuid().as_raw());
    let name =
        SocketAddr::from_abstract_name(format!("kernscope-{version}-{user}-{}", gpu.device.key))?;
    for _ in 0..MOST_JOIN_ATTEMPTS {
        let listener = match UnixListener::bind_addr(&name) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => None,
            outcome => Some(outcome?),
        };
        if let Ok(stream) = UnixStream::connect_addr(&name) {
            ensure!(station::is_ours(&stream), "another user's process poses as its sampler");
            listener.map(|listener| scope.spawn(move || station::run(listener, gpu, period)));
            let mut link = Link::from(stream);
            if let Some(()) = link.answer_if_any()? {
                return Ok(link);
            }
        }
        thread::sleep(Duration::from_millis(20));
    }
    bail!("its sampler does not answer")
}
