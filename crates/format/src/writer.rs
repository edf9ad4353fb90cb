//! Appends one process's records to a run directory.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use crate::catalog::Definitions;
use crate::columns::Encoder;
use crate::counters::{Metric, Sample};
use crate::file_name::{self, FileName};
use crate::hotspots::{Attachment, Hash, Hit};
use crate::identity::Identity;
use crate::notes::{Checkpoint, Note};
use crate::ranges::Edge;
use crate::records::{Call, Memory, Untimed, Work};
use crate::run::Unwritten;
use crate::time::Time;
use crate::windows::Window;

const SEGMENT_BYTES: u64 = 64 << 20;
/// A few minutes' worth, so that a live view need not read more.
const SEGMENT_WRITES: u32 = 2048;

/// Records on their way to a [`Writer`], in any order.
#[derive(Default)]
pub struct Batch {
    pub definitions: Definitions,
    pub notes: Vec<Note>,
    pub work: Vec<Work>,
    pub untimed: Vec<Untimed>,
    pub calls: Vec<Call>,
    pub memory: Vec<Memory>,
    pub edges: Vec<Edge>,
    pub samples: Vec<Sample>,
    pub metrics: Vec<Metric>,
    /// They are bounded by their source, and are not among the [`Self::events`].
    pub hits: Vec<Hit>,
    /// Nor are these.
    pub windows: Vec<Window>,
    pub code: Vec<(Hash, Vec<u8>)>,
    pub checkpoint: Option<Checkpoint>,
}

impl Batch {
    pub fn events(&self) -> usize {
        let counters = self.samples.len() + self.metrics.len();
        let of_host = self.calls.len() + self.edges.len();
        self.work.len() + self.untimed.len() + self.memory.len() + of_host + counters
    }
}

/// It keeps no file open between writes: programs close descriptors that are not theirs, and the
/// number would then belong to one of their own files.
pub struct Writer {
    directory: PathBuf,
    stem: String,
    segment_limit: u64,
    sequence: u32,
    segment_bytes: u64,
    segment_writes: u32,
    /// What the segment spent on notes and definitions at its start.
    repeated_bytes: u64,
    checkpoint: Option<Checkpoint>,
    /// Each segment repeats these, so that it can be read alone.
    notes: Vec<Note>,
    definitions: Definitions,
    notes_written: usize,
    definitions_written: [usize; 3],
    unwritten: Option<Unwritten>,
    marked: Option<Unwritten>,
    encoder: Encoder,
}

impl Writer {
    pub fn new(directory: PathBuf, identity: Identity) -> Self {
        Self {
            directory,
            stem: file_name::new_stem(&identity),
            segment_limit: SEGMENT_BYTES,
            sequence: 0,
            segment_bytes: 0,
            segment_writes: 0,
            repeated_bytes: 0,
            checkpoint: None,
            notes: vec![Note::Identity(identity)],
            definitions: Definitions::default(),
            notes_written: 0,
            definitions_written: [0; 3],
            unwritten: None,
            marked: None,
            encoder: Encoder::default(),
        }
    }

    /// Starts a new segment whenever the current one has reached `bytes`.
    pub fn with_segment_limit(self, bytes: u64) -> Self {
        Self { segment_limit: bytes, ..self }
    }

    /// One for another run of the same process, with all that it has said of its devices and names.
    pub fn continued_in(self, directory: PathBuf, identity: Identity) -> Self {
        let mut new = Self { definitions: self.definitions, ..Self::new(directory, identity) };
        new.notes.extend(
            self.notes.into_iter().filter(|it| matches!(it, Note::Device(_) | Note::Recording(_))),
        );
        new
    }

    pub fn note(&mut self, note: Note) -> io::Result<()> {
        self.write(&mut Batch { notes: vec![note], ..Batch::default() })
    }

    /// Stores and empties `batch`. If that fails, its work is counted as lost in the directory,
    /// and its notes and definitions go with the next batch.
    pub fn write(&mut self, batch: &mut Batch) -> io::Result<()> {
        self.notes.append(&mut batch.notes);
        self.definitions.append(&mut batch.definitions);
        self.segment_writes += 1;
        let is_full =
            self.segment_bytes >= self.segment_limit || self.segment_writes > SEGMENT_WRITES;
        if is_full && self.segment_bytes > 2 * self.repeated_bytes {
            self.next_segment();
        }
        for (hash, code) in batch.code.drain(..).filter(|(_, code)| is_allowed(code.len() as u64)) {
            // Samples whose code is missing say so.
            let _ = Attachment::Code(hash).store(&self.directory, &code);
        }
        self.encode(batch);
        let result = self.append();
        match &result {
            Ok(()) => {
                self.segment_bytes += self.encoder.output.len() as u64;
                self.notes_written = self.notes.len();
                self.definitions_written = self.definitions.counts();
            }
            Err(error) => {
                self.count_unwritten(batch.work.len() + batch.untimed.len(), error);
                if self.segment_bytes > 0 {
                    self.next_segment();
                }
            }
        }
        self.mark_unwritten();
        batch.work.clear();
        batch.untimed.clear();
        batch.calls.clear();
        batch.memory.clear();
        batch.edges.clear();
        batch.samples.clear();
        batch.metrics.clear();
        batch.hits.clear();
        batch.windows.clear();
        result
    }

    /// Removes what it has written.
    pub fn discard(self) {
        let stem = &self.stem;
        let segments = (0..=self.sequence).map(|sequence| FileName::Segment { stem, sequence });
        for name in segments.chain(self.marked.map(|loss| FileName::Unwritten { stem, loss })) {
            let _ = fs::remove_file(self.path(name));
        }
    }

    fn next_segment(&mut self) {
        self.sequence += 1;
        self.segment_writes = 0;
        self.segment_bytes = 0;
        self.notes_written = 0;
        self.definitions_written = [0; 3];
    }

    fn encode(&mut self, batch: &mut Batch) {
        let encoder = &mut self.encoder;
        encoder.output.clear();
        if self.segment_bytes == 0 {
            encoder.preamble();
        }
        self.notes[self.notes_written..].iter().for_each(|note| encoder.note(note));
        let [names, ops, queues] = self.definitions_written;
        encoder.names(&self.definitions.names[names..]);
        encoder.definitions(&self.definitions.ops[ops..]);
        encoder.definitions(&self.definitions.queues[queues..]);
        let defined = encoder.output.len();
        encoder.events(&mut batch.windows);
        encoder.events(&mut batch.edges);
        encoder.events(&mut batch.calls);
        encoder.events(&mut batch.work);
        encoder.events(&mut batch.untimed);
        encoder.events(&mut batch.memory);
        encoder.events(&mut batch.samples);
        encoder.events(&mut batch.metrics);
        encoder.events(&mut batch.hits);
        // A segment that a full batch begins must tell how the process stands, as it may be read alone.
        let repeated = self.checkpoint.filter(|_| self.segment_bytes == 0);
        if let Some(checkpoint) = batch.checkpoint.take().or(repeated) {
            encoder.note(&Note::Checkpoint(*self.checkpoint.insert(checkpoint)));
        }
        if self.segment_bytes == 0 {
            self.repeated_bytes = defined as u64;
        }
    }

    fn append(&self) -> io::Result<()> {
        let bytes = &self.encoder.output;
        if !is_allowed(self.segment_bytes + bytes.len() as u64) {
            return Err(Errno::FBIG.into());
        }
        let path = self.path(FileName::Segment { stem: &self.stem, sequence: self.sequence });
        let is_new = self.segment_bytes == 0;
        let mut file =
            OpenOptions::new().append(true).create_new(is_new).mode(0o600).open(&path)?;
        file.write_all(bytes).inspect_err(|_| {
            // The whole batch is counted as lost, so no part of it may stay.
            let _ = if is_new { fs::remove_file(&path) } else { file.set_len(self.segment_bytes) };
        })
    }

    fn count_unwritten(&mut self, work: usize, error: &io::Error) {
        self.unwritten = Some(Unwritten {
            work: self.unwritten.map_or(0, |loss| loss.work) + work as u64,
            errno: error.raw_os_error().unwrap_or(Errno::IO.raw_os_error()),
        });
    }

    /// Tried after every write, since the directory may have been read-only for a while.
    fn mark_unwritten(&mut self) {
        let Some(loss) = self.unwritten.filter(|&loss| Some(loss) != self.marked) else { return };
        let path = |loss| self.path(FileName::Unwritten { stem: &self.stem, loss });
        let renamed = self.marked.is_some_and(|old| fs::rename(path(old), path(loss)).is_ok());
        let create = || OpenOptions::new().append(true).create(true).mode(0o600).open(path(loss));
        if renamed || create().is_ok() {
            self.marked = Some(loss);
        }
    }

    fn path(&self, name: FileName) -> PathBuf {
        self.directory.join(name.to_string())
    }
}

/// A file past the limit would raise SIGXFSZ, which kills the program.
fn is_allowed(file_bytes: u64) -> bool {
    getrlimit(Resource::Fsize).current.is_none_or(|limit| file_bytes <= limit)
}

/// Readers see all of it or none.
pub(crate) fn store_whole(path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    let part = path.with_file_name(format!(".{}-{}.part", std::process::id(), Time::now().0));
    let mut file = OpenOptions::new().write(true).create_new(true).mode(mode).open(&part)?;
    let stored = file.write_all(content).and_then(|()| fs::rename(&part, path));
    stored.inspect_err(|_| _ = fs::remove_file(&part))
}
