//! The tables as Parquet files. Those of events are partitioned by host and process, as Hive does.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, mpsc};
use std::thread;

use arrow_array::RecordBatch;
use arrow_schema::{DataType, Schema};
use kernscope_analysis::events::Events;
use kernscope_format::Time;
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, Encoding};
use parquet::errors::ParquetError;
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use crate::tables::{Part, Table};

/// A writer holds one group in memory.
const GROUP_ROWS: usize = 1 << 19;
/// Each takes two threads, and some tens of megabytes.
const MOST_FILES_AT_ONCE: usize = 4;

struct Task {
    table: Table,
    part: Part,
    /// Within the export.
    path: PathBuf,
    /// Readers take a table with no file for an error, so each has one even if that is empty.
    is_needed: bool,
}

/// Fills an empty `folder`, and returns the files' paths within it.
pub fn write(events: &Events, folder: &Path) -> io::Result<Vec<PathBuf>> {
    let tasks = Mutex::new(tasks(events).into_iter());
    let work = || {
        let mut written = Vec::new();
        while let Some(task) = tasks.lock().ok().and_then(|mut tasks| tasks.next()) {
            let has_file = write_table(events, &task, folder).inspect_err(|_| {
                tasks.lock().iter_mut().for_each(|left| **left = Default::default());
            })?;
            written.extend(has_file.then_some(task.path));
        }
        Ok(written)
    };
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let written: Result<Vec<_>, _> = thread::scope(|scope| {
        let threads: Vec<_> =
            (0..cores.min(MOST_FILES_AT_ONCE)).map(|_| scope.spawn(work)).collect();
        threads.into_iter().map(joined).collect()
    });
    let mut written = written.map_err(plain)?.concat();
    written.sort();
    Ok(written)
}

fn tasks(events: &Events) -> Vec<Task> {
    let mut tasks = Vec::new();
    for table in Table::OF_EVENTS {
        let (mut parts, mut files) = (table.parts(events), HashMap::<_, u32>::new());
        if parts.is_empty() {
            parts.push(Part { process: 0, window: Time(0)..Time(0) });
        }
        for (place, part) in parts.into_iter().enumerate() {
            let identity = &events.run.processes[part.process].identity;
            let folder =
                format!("{}/host={}/pid={}", table.name(), encoded(&identity.host), identity.pid);
            // A process that calls `exec` keeps its number.
            let number = files.entry(folder.clone()).and_modify(|it| *it += 1).or_default();
            let path = format!("{folder}/part-{number}.parquet").into();
            tasks.push(Task { table, part, path, is_needed: place == 0 });
        }
    }
    for table in Table::OF_RUN {
        let path = PathBuf::from(format!("{}.parquet", table.name()));
        let task = |part| Task { table, part, path: path.clone(), is_needed: true };
        tasks.extend(table.parts(events).into_iter().map(task));
    }
    tasks
}

/// Says whether it made a file. One thread reads while another encodes.
fn write_table(events: &Events, task: &Task, folder: &Path) -> Result<bool, ParquetError> {
    let is_partitioned = Table::OF_EVENTS.contains(&task.table);
    let wanted = |column: &str| !(is_partitioned && matches!(column, "host" | "pid"));
    let mut batches = task.table.batches(events, &task.part, &wanted).peekable();
    let Some(first) = batches.peek().filter(|first| task.is_needed || first.num_rows() > 0) else {
        return Ok(false);
    };
    let (path, schema) = (folder.join(&task.path), first.schema());
    fs::create_dir_all(path.parent().unwrap_or(folder))?;
    let properties = Some(properties(&schema));
    let mut writer = ArrowWriter::try_new(File::create_new(path)?, schema, properties)?;
    thread::scope(|scope| {
        let (sender, receiver) = mpsc::sync_channel::<RecordBatch>(1);
        let encoder = scope.spawn(move || {
            receiver.iter().try_for_each(|batch| writer.write(&batch))?;
            writer.close()
        });
        // Sending fails only if the encoder has, and that knows why.
        let _ = batches.try_for_each(move |batch| sender.send(batch));
        joined(encoder).map(|_| true)
    })
}

/// Numbers are stored as differences, which is both smaller and faster than a dictionary of them.
fn properties(schema: &Schema) -> WriterProperties {
    let mut builder = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_max_row_group_row_count(Some(GROUP_ROWS))
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true);
    for field in schema.fields() {
        let column = || field.name().as_str().into();
        if field.data_type().is_integer() {
            builder = builder
                .set_column_dictionary_enabled(column(), false)
                .set_column_encoding(column(), Encoding::DELTA_BINARY_PACKED);
        } else if matches!(field.data_type(), DataType::Dictionary(..)) {
            builder = builder.set_column_statistics_enabled(column(), EnabledStatistics::None);
        }
    }
    builder.build()
}

/// Percent-encoded, which readers undo.
fn encoded(host: &str) -> String {
    let encode = |byte: u8| match byte.is_ascii_alphanumeric() || b"-_.".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    host.bytes().map(encode).collect()
}

fn joined<T>(thread: thread::ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// A full disk is not to read as "External: ...".
fn plain(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(cause) => io::Error::other(cause),
        other => io::Error::other(other),
    }
}
