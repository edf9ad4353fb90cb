//! Samples one device for as long as any launcher wants it, and writes to each one's run.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use kernscope_format::{
    Batch, Exit, Identity, Nanos, Note, Notice, NoticeKind, Process, Run, Sampling, Time, Writer,
};
use nix::sys::socket::{getsockopt, sockopt};

use super::link::{Heard, Link};
use super::sampler::{Gpu, Sampler};

const TICK: Duration = Duration::from_millis(20);
const WRITE_PERIOD: Duration = Duration::from_millis(250);
/// How long a launcher that has ended waits for the samples to catch up.
const CATCH_UP_LIMIT: Nanos = Nanos::from_millis(300);
/// A device that the program has left alone for so long, while it used others, is let go.
const UNUSED_AFTER: Duration = Duration::from_secs(5);
const LOOK_PERIOD: Duration = Duration::from_millis(500);
const MOST_FAILURES: u32 = 3;

/// Anyone can reach a socket that has no file.
pub fn is_ours(stream: &UnixStream) -> bool {
    let peer = getsockopt(stream, sockopt::PeerCredentials);
    peer.is_ok_and(|peer| peer.uid() == rustix::process::geteuid().as_raw())
}

struct Client {
    link: Link,
    directory: Option<PathBuf>,
    ended: Option<Time>,
}

struct Destination {
    writer: Writer,
    batch: Batch,
    written: Instant,
    uses_device: bool,
    uses_others_since: Option<Instant>,
    next_look: Instant,
}

struct Station<'a> {
    gpu: &'a Gpu,
    period: Nanos,
    sampler: Option<Box<dyn Sampler>>,
    sampling: Option<Sampling>,
    failures: u32,
    clients: Vec<Client>,
    destinations: BTreeMap<PathBuf, Destination>,
}

/// The first client must have connected already.
pub fn run(listener: UnixListener, gpu: &Gpu, period: Nanos) {
    let (clients, destinations) = Default::default();
    let mut station =
        Station { gpu, period, sampler: None, sampling: None, failures: 0, clients, destinations };
    let _ = listener.set_nonblocking(true);
    loop {
        listener
            .incoming()
            .map_while(Result::ok)
            .filter(is_ours)
            .for_each(|it| station.welcome(it));
        station.listen();
        station.follow_use();
        station.read();
        let leaving = station.leaving();
        if station.clients.is_empty() {
            // The counters and the name are free before the last launcher goes on.
            station.sampler.iter_mut().for_each(|sampler| sampler.stop());
            while station.read() > 0 {}
            station.sampler = None;
            station.write(true);
            return drop(listener);
        }
        station.write(!leaving.is_empty());
        drop(leaving);
        std::thread::sleep(TICK);
    }
}

impl Station<'_> {
    fn start(&mut self) -> Result<()> {
        if self.sampler.is_none() {
            let sampler = self.sampler.insert(self.gpu.sampler(self.period)?);
            self.sampling = Some(sampler.sampling());
        }
        Ok(())
    }

    fn welcome(&mut self, stream: UnixStream) {
        let (mut link, started) = (Link::from(stream), self.start());
        link.reply(&started);
        self.clients.extend(started.ok().map(|()| Client { link, directory: None, ended: None }));
    }

    fn listen(&mut self) {
        for Client { link, directory, ended } in
            self.clients.iter_mut().filter(|it| it.ended.is_none())
        {
            match link.listen::<OsString>(Some(Duration::ZERO)) {
                Heard::Nothing => {}
                Heard::HungUp => *ended = Some(Time::now()),
                Heard::Message(path) => {
                    // Ranks may name one directory in different ways.
                    let found = Path::new(&path).canonicalize().context("cannot reach the run");
                    link.reply(&found.map(|path| {
                        let new = || Destination::new(&path, self.gpu, self.sampling.clone());
                        self.destinations.entry(path.clone()).or_insert_with(new);
                        *directory = Some(path);
                    }));
                }
            }
        }
    }

    fn follow_use(&mut self) {
        let mut is_wanted = self.clients.iter().any(|client| client.directory.is_none());
        for (path, destination) in &mut self.destinations {
            is_wanted |= destination.wants(path, self.gpu);
        }
        if !is_wanted {
            self.sampler = None;
        } else if self.failures < MOST_FAILURES
            && let Err(error) = self.start()
        {
            self.fail(&error);
        }
    }

    fn fail(&mut self, error: &anyhow::Error) {
        (self.sampler, self.failures) = (None, self.failures + 1);
        let message = format!("Sampling of GPU {} failed: {error:#}", self.gpu.ordinal);
        let notice = Note::Notice(Notice { kind: NoticeKind::CountersMissing, message });
        self.destinations.values_mut().for_each(|it| it.batch.notes.push(notice.clone()));
    }

    /// Says how many samples there were.
    fn read(&mut self) -> usize {
        let samples = match self.sampler.as_mut().map(|sampler| sampler.take()).transpose() {
            Ok(samples) => samples.unwrap_or_default(),
            Err(error) => {
                self.fail(&error);
                return 0;
            }
        };
        // A new one starts on the next tick. The gap shows in the report.
        self.sampler.take_if(|sampler| sampler.has_overflowed());
        self.destinations.values_mut().for_each(|it| it.batch.samples.extend(&samples));
        samples.len()
    }

    fn leaving(&mut self) -> Vec<Client> {
        let until = self.sampler.as_ref().map_or(Time::MAX, |sampler| sampler.until());
        let is_served = |ended| until >= ended || Time::now() - ended > CATCH_UP_LIMIT;
        self.clients.extract_if(.., |client| client.ended.is_some_and(is_served)).collect()
    }

    fn write(&mut self, at_once: bool) {
        self.destinations.retain(|path, Destination { writer, batch, written, .. }| {
            let is_open = self.clients.iter().any(|client| client.directory.as_ref() == Some(path));
            if !is_open {
                batch.notes.push(Note::Exit(Exit {
                    time: Time::now(),
                    code: Some(0),
                    signal: None,
                }));
            }
            let is_due = at_once || written.elapsed() > WRITE_PERIOD;
            if is_due && batch.events() + batch.notes.len() > 0 {
                // Samples that cannot be stored show as a gap.
                let _ = writer.write(batch);
                *written = Instant::now();
            }
            is_open
        });
    }
}

impl Destination {
    fn new(path: &Path, gpu: &Gpu, sampling: Option<Sampling>) -> Self {
        let identity = Identity { rank: None, ..Identity::of_this_process() };
        let notes =
            sampling.map(Note::Sampling).into_iter().chain([Note::Device(gpu.device.clone())]);
        Self {
            writer: Writer::new(path.into(), identity),
            batch: Batch { notes: notes.collect(), ..Batch::default() },
            written: Instant::now(),
            uses_device: false,
            uses_others_since: None,
            next_look: Instant::now() + LOOK_PERIOD,
        }
    }

    /// Which devices a program will use is not known before it does, so all are sampled at first.
    fn wants(&mut self, path: &Path, gpu: &Gpu) -> bool {
        let began = Instant::now();
        if gpu.has_others && !self.uses_device && began > self.next_look {
            let processes = Run::open(path).map_or(Vec::new(), |run| run.processes);
            let uses = |process: &Process| {
                let mut used =
                    process.definitions.queues.iter().map(|it| process.devices.get(&it.device));
                used.any(|device| device.is_some_and(|device| device.key == gpu.device.key))
            };
            self.uses_device = processes.iter().any(uses);
            if processes.iter().any(|process| !process.definitions.queues.is_empty()) {
                self.uses_others_since.get_or_insert(began);
            }
            self.next_look = Instant::now() + LOOK_PERIOD.max(20 * began.elapsed());
        }
        self.uses_device
            || self.uses_others_since.is_none_or(|since| since.elapsed() < UNUSED_AFTER)
    }
}
