//! A snapshot of a run directory.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use crate::catalog::Definitions;
use crate::chunk::Table;
use crate::file_name::FileName;
use crate::hotspots::{Attachment, Hash};
use crate::identity::Identity;
use crate::notes::{Checkpoint, Device, Exit, Extra, Launch, Note, Notice, Recording, Sampling};
use crate::records::DeviceId;
use crate::segment::{Ending, Segment};
use crate::time::Time;
use crate::{CLEARED_ENVIRONMENT_FILE, REPLACED_INJECTION_FILE};

const ATTEMPTS: usize = 8;
/// Well within the usual limit of 1,024 descriptors.
const MOST_HELD_OPEN: usize = 256;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {path:?}")]
    Unreadable { path: PathBuf, source: io::Error },
    #[error("{path:?} holds no run; {}", where_else(.path))]
    NotARun { path: PathBuf },
    #[error("{path:?} is a file, and a run is a folder; `diff` and `html` read benchmark results")]
    NotAFolder { path: PathBuf },
    #[error("{path:?} has format version {found} and this kernscope reads {known}; upgrade it")]
    Version { path: PathBuf, found: u32, known: u32 },
}

fn where_else(directory: &Path) -> String {
    match Run::newest_within(directory) {
        Some(inner) => format!("give a folder that does, such as {inner:?}"),
        None => "make one with `kernscope run -o DIR -- COMMAND`".into(),
    }
}

/// Device work that a process recorded but could not store.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Unwritten {
    pub work: u64,
    /// Why the last write failed.
    pub errno: i32,
}

/// Everything but the events, which [`Merge`](crate::Merge) streams. Times count from the start
/// of the first launcher, except those in [`Process::identity`].
pub struct Run {
    pub directory: PathBuf,
    /// The code objects that it holds.
    pub code: Vec<Hash>,
    /// Launchers, samplers and the processes that they followed, oldest first.
    pub processes: Vec<Process>,
    /// The losses of processes that stored nothing, or not everything.
    pub unwritten: Vec<Unwritten>,
    /// Files that could not be read to their end, other than the last of a process still open.
    pub damaged: Vec<PathBuf>,
    /// Some process started a program with an environment that lacks our variables.
    pub environment_cleared: bool,
    /// Some process had another tool's CUDA injection in place of ours.
    pub injection_replaced: bool,
    pub(crate) events_read: AtomicU64,
}

#[derive(Default)]
pub struct Process {
    pub identity: Identity,
    /// Present for a launcher.
    pub launch: Option<Launch>,
    /// Present for a sampler.
    pub sampling: Option<Sampling>,
    pub exit: Option<Exit>,
    pub devices: BTreeMap<DeviceId, Device>,
    pub recordings: Vec<Recording>,
    pub notices: Vec<Notice>,
    /// Absent until the process first uses a device.
    pub checkpoint: Option<Checkpoint>,
    pub definitions: Definitions,
    pub(crate) trimmed_until: Option<Time>,
    pub(crate) segments: Vec<Segment>,
    /// From the process's clock to the run's.
    pub(crate) offset: i64,
}

/// A process's, by their number and whether they hold totals.
type Files = BTreeMap<(u32, bool), PathBuf>;

impl Run {
    pub fn open(directory: &Path) -> Result<Self, Error> {
        Self::open_latest(directory, usize::MAX)
    }

    /// With no more than so many of each process's segments.
    pub fn open_latest(directory: &Path, most: usize) -> Result<Self, Error> {
        // A cap on the run's size may remove a file between our listing it and reading it.
        let is_gone = |error: &Error| {
            matches!(error, Error::Unreadable { path, source }
            if source.kind() == io::ErrorKind::NotFound && path != directory)
        };
        let mut attempts = (0..ATTEMPTS).map(|_| Self::read(directory, most));
        attempts
            .find(|run| !run.as_ref().is_err_and(is_gone))
            .unwrap_or_else(|| Self::read(directory, most))
    }

    fn read(directory: &Path, most: usize) -> Result<Self, Error> {
        let unreadable = |source| Error::Unreadable { path: directory.to_owned(), source };
        let mut segments = BTreeMap::<String, Files>::new();
        let mut unwritten = BTreeMap::<String, Unwritten>::new();
        if directory.is_file() {
            return Err(Error::NotAFolder { path: directory.to_owned() });
        }
        let mut code = Vec::new();
        for entry in directory.read_dir().map_err(unreadable)? {
            let entry = entry.map_err(unreadable)?;
            let name = entry.file_name();
            match FileName::parse(&name) {
                Some(FileName::Segment { stem, sequence }) => {
                    segments
                        .entry(stem.to_owned())
                        .or_default()
                        .insert((sequence, false), entry.path());
                }
                Some(FileName::Totals { stem, sequence }) => {
                    segments
                        .entry(stem.to_owned())
                        .or_default()
                        .insert((sequence, true), entry.path());
                }
                Some(FileName::Unwritten { stem, loss }) => {
                    let greatest = unwritten.entry(stem.to_owned()).or_insert(loss);
                    greatest.work = greatest.work.max(loss.work);
                }
                None => {
                    if let Some(Attachment::Code(hash)) = name.to_str().and_then(Attachment::parse)
                    {
                        code.push(hash);
                    }
                }
            }
        }
        if segments.is_empty() && unwritten.is_empty() {
            return Err(Error::NotARun { path: directory.to_owned() });
        }

        let mut run = Self {
            directory: directory.into(),
            code,
            processes: Vec::new(),
            unwritten: unwritten.into_values().collect(),
            damaged: Vec::new(),
            environment_cleared: directory.join(CLEARED_ENVIRONMENT_FILE).exists(),
            injection_replaced: directory.join(REPLACED_INJECTION_FILE).exists(),
            events_read: AtomicU64::new(0),
        };
        for paths in segments.into_values() {
            run.add_process(paths, most)?;
        }
        run.align_clocks();
        run.hold_what_a_cap_may_remove()?;
        Ok(run)
    }

    fn hold_what_a_cap_may_remove(&mut self) -> Result<(), Error> {
        let is_trimming = |it: &Process| {
            it.is_open() && it.launch.as_ref().is_some_and(|it| it.capture.segment_bytes.is_some())
        };
        if !self.processes.iter().any(is_trimming) {
            return Ok(());
        }
        let mut all = Vec::from_iter(
            self.processes.iter_mut().flat_map(|it| it.segments.iter_mut().enumerate()),
        );
        all.sort_by_key(|&(place, _)| place);
        all.into_iter().take(MOST_HELD_OPEN).try_for_each(|(_, segment)| segment.hold())
    }

    /// The subfolder with the latest run.
    pub fn newest_within(directory: &Path) -> Option<PathBuf> {
        let entries = |folder: &Path| folder.read_dir().into_iter().flatten().flatten();
        let is_run =
            |folder: &PathBuf| entries(folder).any(|it| FileName::parse(&it.file_name()).is_some());
        entries(directory)
            .map(|it| it.path())
            .filter(is_run)
            .max_by_key(|it| it.metadata().and_then(|it| it.modified()).ok())
    }

    fn add_process(&mut self, paths: Files, most: usize) -> Result<(), Error> {
        let mut process = Process::default();
        let mut definitions = Definitions::default();
        let totals = paths.keys().rposition(|&(_, is_totals)| is_totals);
        let skipped = totals.unwrap_or(0).max(paths.len().saturating_sub(most));
        let mut expected = (skipped == 0 && totals.is_none()).then_some(0);
        for ((sequence, _), path) in paths.into_iter().skip(skipped) {
            if let Some(expected_sequence) = expected.filter(|&it| it != sequence) {
                self.damaged.push(
                    path.with_extension("").with_extension(format!("{expected_sequence}.kseg")),
                );
            }
            expected = Some(sequence.saturating_add(1));
            let segment = Segment::scan(path, &mut definitions, |note| process.add(note))?;
            process.segments.push(segment);
        }
        process.definitions = definitions;
        let is_identified = process.identity != Identity::default();
        for (index, segment) in process.segments.iter().enumerate() {
            let may_be_cut =
                is_identified && process.is_open() && index + 1 == process.segments.len();
            if segment.ending == Ending::Corrupt || (segment.ending == Ending::Cut && !may_be_cut) {
                self.damaged.push(segment.path.clone());
            }
        }
        if is_identified {
            self.processes.push(process);
        }
        Ok(())
    }

    /// Hosts are aligned by their wall clocks, read once for each boot, so that a step of the
    /// wall clock moves no process against its neighbours.
    fn align_clocks(&mut self) {
        self.processes.sort_by_key(|process| process.identity.since);
        let mut to_unix = HashMap::new();
        for process in &mut self.processes {
            let Identity { host, boot, since, since_unix_ns, .. } = &process.identity;
            let own = since_unix_ns.wrapping_sub(since.0) as i64;
            process.offset = *to_unix.entry((host.clone(), boot.clone())).or_insert(own);
        }
        self.processes.sort_by_key(|process| process.identity.since.shifted(process.offset));
        let first = self.processes.first();
        let origin = first.map_or(Time(0), |first| first.identity.since.shifted(first.offset));
        for process in &mut self.processes {
            process.move_clock(process.offset.wrapping_sub(origin.0 as i64));
        }
    }

    /// How many events all passes have decoded so far.
    pub fn events_read(&self) -> u64 {
        self.events_read.load(Ordering::Relaxed)
    }

    /// Whether a launcher asked for that.
    pub fn has(&self, extra: Extra) -> bool {
        self.processes
            .iter()
            .flat_map(|process| &process.launch)
            .any(|launch| launch.extra == Some(extra))
    }

    /// From the start of the first device work to the end of the last.
    pub fn work_bounds(&self) -> Option<(Time, Time)> {
        self.bounds(Table::Work)
    }

    /// From the first edge of a range to the last.
    pub fn range_bounds(&self) -> Option<(Time, Time)> {
        self.bounds(Table::Edge)
    }

    /// Up to when the records of any of those processes were dropped.
    pub fn trimmed_until(&self, processes: &[usize]) -> Option<Time> {
        processes.iter().filter_map(|&index| self.processes[index].trimmed_until).max()
    }

    fn bounds(&self, table: Table) -> Option<(Time, Time)> {
        let bounds = self.processes.iter().flat_map(|process| {
            let stored = process.segments.iter().filter_map(|s| s.bounds[table as usize]);
            stored.map(|(start, end)| (start.shifted(process.offset), end.shifted(process.offset)))
        });
        bounds.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
    }
}

impl Process {
    /// Whether it has yet to record its end: it still runs, or it was killed.
    pub fn is_open(&self) -> bool {
        match self.is_agent() {
            true => self.checkpoint.is_some_and(|checkpoint| !checkpoint.closed),
            false => self.exit.is_none(),
        }
    }

    /// A reading of the process's own clock, as a time of the run.
    pub fn time_in_run(&self, own: Time) -> Time {
        own.shifted(self.offset)
    }

    /// Whether it is the program's, and not a launcher or a sampler.
    pub fn is_agent(&self) -> bool {
        self.launch.is_none() && self.sampling.is_none()
    }

    fn add(&mut self, note: Note) {
        fn add_once<T: PartialEq>(all: &mut Vec<T>, one: T) {
            if !all.contains(&one) {
                all.push(one);
            }
        }
        match note {
            Note::Identity(identity) => self.identity = identity,
            Note::Launch(launch) => self.launch = Some(launch),
            Note::Sampling(sampling) => self.sampling = Some(sampling),
            Note::Exit(exit) => self.exit = Some(exit),
            Note::Trimmed { until } => self.trimmed_until = Some(until),
            Note::Device(device) => drop(self.devices.insert(device.id, device)),
            Note::Recording(recording) => add_once(&mut self.recordings, recording),
            Note::Notice(notice) => add_once(&mut self.notices, notice),
            Note::Checkpoint(checkpoint) => self.checkpoint = Some(checkpoint),
        }
    }

    fn move_clock(&mut self, offset: i64) {
        self.offset = offset;
        let times = (self.exit.iter_mut().map(|exit| &mut exit.time))
            .chain(&mut self.trimmed_until)
            .chain(self.recordings.iter_mut().map(|recording| &mut recording.time))
            .chain(self.checkpoint.iter_mut().flat_map(|c| [&mut c.time, &mut c.good_until]));
        times.for_each(|time| *time = time.shifted(offset));
    }
}
