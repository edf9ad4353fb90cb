//! Records a part of the running program.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use kernscope_analysis::bench::Timing;
use kernscope_format::{Observed, RUN_DIR_VARIABLE, Run, Time, is_run_file};

use crate::target::Place;
use crate::watch::{Opened, Receiver, Watch};
use crate::{Agent, Error, Target};

/// All device work and ranges from its start to its end, as a run that every command reads.
/// It needs no launcher, and there may be any number, one after another.
pub struct Profile {
    place: Place,
    watch: Option<Watch<Unread>>,
    directory: PathBuf,
    /// The run is its own, and not a launcher's.
    is_own: bool,
    start: Time,
}

/// Where a profile is.
pub struct Recorded {
    pub directory: PathBuf,
    /// In a launcher's run, this process's part, in nanoseconds since that began.
    pub part: Option<std::ops::Range<u64>>,
}

#[derive(Default)]
struct Unread;

impl Receiver for Unread {
    fn receive(&mut self, _: &Observed) {}
}

impl Profile {
    /// `directory` is made if need be, and must hold no run. Under `kernscope run` the profile is a
    /// window of that run instead. Work that was launched earlier is waited for, and left out.
    pub fn start(directory: &Path, target: &Target) -> Result<Self, Error> {
        let (agent, place) = (Agent::attach()?, target.place(Timing::KernelDuration)?);
        place.finish()?;
        let launchers = std::env::var_os(RUN_DIR_VARIABLE).map(PathBuf::from);
        let is_own = launchers.is_none();
        let directory = launchers.map_or_else(|| claim(directory), Ok)?;
        let path = directory.as_os_str().as_bytes();
        // SAFETY: the pointer and length are a slice's.
        if is_own && !unsafe { (agent.0.begin_run)(path.as_ptr(), path.len()) } {
            return Err(Error::Unavailable("this process is being profiled already".into()));
        }
        crate::range::PROFILES.get_or_init(|| agent.0);
        let mut new = Self { place, watch: None, directory, is_own, start: Time::now() };
        new.watch = match Watch::open(&new.place)? {
            Opened::Watching(watch) => Some(watch),
            Opened::NoRecords(why) => return Err(Error::Unavailable(why)),
        };
        Ok(new)
    }

    /// Waits for the work that was launched, and stores it.
    pub fn stop(mut self) -> Result<Recorded, Error> {
        self.place.finish()?;
        // What is lost is counted in the run.
        let _ = self.watch.take().map(|watch| watch.drain());
        let (agent, end) = (Agent::attach()?, Time::now());
        let is_own = std::mem::take(&mut self.is_own);
        if !(if is_own { (agent.0.end_run)() } else { agent.flush() }) {
            return Err(Error::Unavailable(format!(
                "the profile could not be written to {:?} in time",
                self.directory
            )));
        }
        let part = (!is_own).then(|| {
            let run = Run::open_latest(&self.directory, 1)
                .map_err(|error| Error::Unavailable(error.to_string()))?;
            let here = kernscope_format::Identity::of_this_process();
            let own = run
                .processes
                .iter()
                .rfind(|it| (&it.identity.host, it.identity.pid) == (&here.host, here.pid));
            let own = own.ok_or_else(|| {
                Error::Unavailable(format!("nothing could be written to {:?}", self.directory))
            })?;
            Ok::<_, Error>(own.time_in_run(self.start).0..own.time_in_run(end).0)
        });
        Ok(Recorded { directory: self.directory.clone(), part: part.transpose()? })
    }
}

impl Drop for Profile {
    fn drop(&mut self) {
        self.watch = None;
        if let (true, Ok(agent)) = (self.is_own, Agent::attach()) {
            (agent.0.end_run)();
        }
    }
}

/// Gives its absolute path, since the program may change its directory.
fn claim(directory: &Path) -> Result<PathBuf, Error> {
    use std::os::unix::fs::DirBuilderExt;
    let failed = |cause| Error::Write { path: directory.into(), cause };
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(directory).map_err(failed)?;
    if directory.read_dir().map_err(failed)?.flatten().any(|entry| is_run_file(&entry.file_name()))
    {
        return Err(Error::BadOption(format!(
            "{directory:?} holds a run already; choose another folder"
        )));
    }
    std::path::absolute(directory).map_err(failed)
}
