//! Chooses and claims the run directory.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use kernscope_format::{Identity, Launch, Note, Process, Run, Writer, is_run_file};

use crate::arguments::Destination;
use crate::complain;

pub struct RunDirectory {
    /// As the user would name it.
    pub path: PathBuf,
    /// For the program, which may change its directory.
    pub absolute: PathBuf,
    pub writer: Writer,
    is_new: bool,
}

impl RunDirectory {
    /// A full or read-only disk does not stop the program: the run goes to the temporary folder,
    /// or, failing that, nowhere.
    pub fn claim(destination: &Destination, launch: Launch) -> Result<Option<Self>> {
        let identity = Identity::of_this_process();
        let begin = |(path, is_new)| Self::begin(path, is_new, &identity, &launch);
        let wanted = match &destination.output {
            Some(path) => {
                make_way(path, destination, &identity)?;
                let is_new = !path.exists();
                private().recursive(true).create(path).map(|()| (path.clone(), is_new))
            }
            None => numbered(Path::new("")),
        };
        let place = destination.output.as_deref().unwrap_or(Path::new("."));
        let error = match wanted.and_then(begin) {
            Ok(directory) => return Ok(Some(directory)),
            Err(error) if destination.output.is_none() || is_disk_fault(&error) => error,
            Err(error) => {
                return Err(error).with_context(|| format!("cannot store the run in {place:?}"));
            }
        };
        let fallback = numbered(&std::env::temp_dir()).and_then(begin).ok();
        let outcome = fallback
            .as_ref()
            .map_or("nothing is recorded".into(), |other| format!("it goes to {:?}", other.path));
        complain(&format!("cannot store the run in {place:?}: {error}; {outcome}"));
        Ok(fallback)
    }

    fn begin(
        path: PathBuf,
        is_new: bool,
        identity: &Identity,
        launch: &Launch,
    ) -> io::Result<Self> {
        let absolute = std::path::absolute(&path)?;
        let writer = Writer::new(absolute.clone(), identity.clone());
        let mut directory = Self { path, absolute, writer, is_new };
        match directory.writer.note(Note::Launch(launch.clone())) {
            Ok(()) => Ok(directory),
            Err(error) => {
                directory.abandon();
                Err(error)
            }
        }
    }

    /// Leaves no trace of a run that never began.
    pub fn abandon(self) {
        self.writer.discard();
        if self.is_new {
            let _ = fs::remove_dir(&self.path);
        }
    }
}

fn private() -> DirBuilder {
    let mut builder = DirBuilder::new();
    builder.mode(0o700);
    builder
}

fn is_disk_fault(error: &io::Error) -> bool {
    use ErrorKind::*;
    matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge | ReadOnlyFilesystem)
}

/// Makes `kernscope-N`, numbered after those in `parent`.
fn numbered(parent: &Path) -> io::Result<(PathBuf, bool)> {
    let names = Path::new(".").join(parent).read_dir()?.flatten().map(|entry| entry.file_name());
    let numbers =
        names.filter_map(|name| name.to_str()?.strip_prefix("kernscope-")?.parse::<u32>().ok());
    let mut number = numbers.max().map_or(0, u64::from);
    loop {
        number += 1;
        let path = parent.join(format!("kernscope-{number}"));
        match private().create(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            outcome => return outcome.map(|()| (path, true)),
        }
    }
}

/// Whether another rank's launcher has yet to end.
pub fn has_rank_at_work(run: &Run, own: &Identity) -> bool {
    let mut launchers = run.processes.iter().filter(|process| process.launch.is_some());
    launchers.any(|other| is_other_rank(other, own) && is_at_work(other, own))
}

pub fn is_at_work(other: &Process, own: &Identity) -> bool {
    other.is_open() && other.identity.is_alive(own) != Some(false)
}

fn is_other_rank(other: &Process, own: &Identity) -> bool {
    own.rank.zip(other.identity.rank).is_some_and(|(a, b)| a != b)
}

/// Two runs in one directory would read as one, with twice the kernels.
fn make_way(path: &Path, destination: &Destination, own: &Identity) -> Result<()> {
    let entries = path.read_dir().into_iter().flatten().flatten();
    let files: Vec<_> = entries.filter(|entry| is_run_file(&entry.file_name())).collect();
    if files.is_empty() || destination.append {
        return Ok(());
    }
    let run = Run::open(path);
    let launchers =
        || run.iter().flat_map(|run| &run.processes).filter(|process| process.launch.is_some());
    if own.ranks > Some(1) || own.rank > Some(0) || (own.rank.is_some() && !destination.overwrite) {
        // A launcher that has made its file, and has yet to write to it, does not show.
        let is_of_job = |other: &Process| is_at_work(other, own) || is_other_rank(other, own);
        // No rank can tell an earlier job's files from those of a quicker rank.
        ensure!(
            run.is_ok() && launchers().all(is_of_job),
            "{path:?} holds a run already; remove it before the job, or choose another folder"
        );
        return Ok(());
    }
    let is_running =
        |other: &Process| other.is_open() && other.identity.is_alive(own) == Some(true);
    ensure!(
        !launchers().any(is_running),
        "a program is still recording to {path:?}; choose another folder, or pass --append"
    );
    ensure!(
        destination.overwrite,
        "{path:?} holds a run already; choose another folder, or pass --overwrite or --append"
    );
    files
        .iter()
        .try_for_each(|file| fs::remove_file(file.path()))
        .with_context(|| format!("cannot empty {path:?}"))
}
