//! The process that reads counters for one launcher.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::Path;
use std::sync::Arc;
use std::thread::{self, Scope};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use kernscope_format::Nanos;
use kernscope_vendor::cuda::Driver;
use kernscope_vendor::cupti::metrics::{Chip, Collector};
use kernscope_vendor::cupti::standard::Standard;
use kernscope_vendor::cupti::{Cupti, Status};
use nix::sys::signal::SigSet;
use nix::sys::signal::Signal::*;
use serde::{Deserialize, Serialize};

use super::link::{Heard, Link};
use super::sampler::{Gpu, explained};
use super::{metrics, station};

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
    match (gpus(program.as_ref()), task) {
        (Err(error), _) => launcher.reply::<()>(&Err(error)),
        (Ok(gpus), Task::Check) => {
            launcher.reply(&gpus.iter().try_for_each(|gpu| check(gpu).map(drop)))
        }
        (Ok(gpus), Task::Plan { metrics }) => launcher.reply(&plan(&gpus, metrics)),
        (Ok(gpus), Task::Sample { period }) => thread::scope(|scope| {
            sample(scope, &gpus, period, &mut launcher);
            launcher.hang_up();
        }),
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

fn gpus(program: &Path) -> Result<Vec<Gpu>> {
    let driver = Driver::started().context("that takes an NVIDIA GPU and its driver")?;
    let cupti = Cupti::with_counters(driver.version.major(), Some(program)).map_err(explained)?;
    (0..driver.device_count()?).map(|ordinal| Gpu::new(driver, cupti, ordinal)).collect()
}

/// Only PM sampling can ask for the hardware without making a context.
fn check(gpu: &Gpu) -> Result<Arc<Chip>> {
    let refusals = [Status::ERROR_INSUFFICIENT_PRIVILEGES, Status::ERROR_HARDWARE_BUSY];
    match Chip::of_device(gpu.cupti, gpu.ordinal, Collector::PM_SAMPLING) {
        Err(error) if error.code().is_some_and(|code| refusals.contains(&Status(code))) => {
            Err(error)
        }
        _ => Chip::of_device(gpu.cupti, gpu.ordinal, Collector::RANGE_PROFILER),
    }
    .map_err(|error| gpu.refusal(explained(error)))
}

fn plan(gpus: &[Gpu], mut names: Vec<String>) -> Result<(Vec<String>, usize)> {
    let mut passes = 1;
    for gpu in gpus {
        let chip = check(gpu)?;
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
    let joined = joining.into_iter().zip(gpus).map(|(thread, gpu)| {
        let outcome = thread.join().unwrap_or_else(|_| Err(anyhow!("a fault in kernscope")));
        outcome.map_err(|error| gpu.refusal(error))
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
