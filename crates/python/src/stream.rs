//! A table's batches, made by a thread one ahead of whoever reads them.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread::{self, JoinHandle};

use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_schema::{ArrowError, SchemaRef};
use kernscope_analysis::events::Events;
use kernscope_export::tables::{Part, Table};

/// Some columns of a table, in the order in which they are wanted.
pub struct Choice {
    pub events: Arc<Events>,
    pub table: Table,
    pub columns: Vec<String>,
}

pub struct Stream {
    schema: SchemaRef,
    batches: Receiver<RecordBatch>,
    /// Until the first batch is asked for, since some readers want only the schema.
    unstarted: Option<(Choice, Vec<Part>, SyncSender<RecordBatch>)>,
    thread: Option<JoinHandle<()>>,
}

impl Choice {
    pub fn schema(&self) -> SchemaRef {
        self.ordered(RecordBatch::new_empty(self.table.schema(&self.events, &|_| true))).schema()
    }

    fn ordered(&self, batch: RecordBatch) -> RecordBatch {
        let places = self.columns.iter().filter_map(|name| batch.schema_ref().index_of(name).ok());
        batch.project(&Vec::from_iter(places)).expect("the places are its own")
    }

    /// It ends early if the reader has gone.
    fn send(&self, parts: &[Part], sender: &SyncSender<RecordBatch>) {
        let wanted = |name: &str| self.columns.iter().any(|column| column == name);
        let batches = parts.iter().flat_map(|part| self.table.batches(&self.events, part, &wanted));
        let _ =
            batches.filter(|it| it.num_rows() > 0).try_for_each(|it| sender.send(self.ordered(it)));
    }
}

impl Stream {
    pub fn new(choice: Choice, parts: Vec<Part>) -> Self {
        let (sender, batches) = mpsc::sync_channel(1);
        Self {
            schema: choice.schema(),
            batches,
            unstarted: Some((choice, parts, sender)),
            thread: None,
        }
    }
}

impl Iterator for Stream {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        if let Some((choice, parts, sender)) = self.unstarted.take() {
            match thread::Builder::new().spawn(move || choice.send(&parts, &sender)) {
                Ok(thread) => self.thread = Some(thread),
                Err(error) => return Some(Err(error.into())),
            }
        }
        // A panic must not pass for the table's end.
        self.batches.recv().ok().map(Ok).or_else(|| {
            self.thread.take()?.join().err()?;
            Some(Err(ArrowError::ComputeError("kernscope failed while reading the run".into())))
        })
    }
}

impl RecordBatchReader for Stream {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}
