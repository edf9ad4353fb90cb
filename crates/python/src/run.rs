//! A run directory: its report, and its tables through Arrow's PyCapsule interface.

use std::ffi::CStr;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use arrow_array::ffi_stream::FFI_ArrowArrayStream;
use arrow_schema::ffi::FFI_ArrowSchema;
use kernscope_analysis::events::Events;
use kernscope_analysis::{Report, Selection, SelectionError};
use kernscope_export::tables::{Part, Table};
use kernscope_format::{self as format, Identity, Time};
use kernscope_render::{Page, report};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::stream::{Choice, Stream};
use crate::{Error, parsed};

const PRINTED_KERNELS: usize = 30;

/// A process, and the start and end of a window.
type PlainPart = (usize, u64, u64);

#[pyclass(frozen)]
pub struct Run(Arc<Events>);

#[pymethods]
impl Run {
    #[new]
    fn new(
        py: Python,
        directory: PathBuf,
        start: Option<&str>,
        end: Option<&str>,
        pid: Option<u32>,
        ranks: Vec<u32>,
        device: Option<usize>,
    ) -> PyResult<Self> {
        let bound = |text: Option<&str>| text.map(str::parse).transpose().map_err(misselected);
        let (from, to) = (bound(start)?, bound(end)?);
        let selection = Selection { from, to, pid, ranks, device, ..Selection::default() };
        py.detach(|| {
            let run = format::Run::open(&directory).map_err(|error| match &error {
                format::Error::Unreadable { source, .. } => {
                    io::Error::new(source.kind(), format!("{error}: {source}")).into()
                }
                _ => Error::new_err(error.to_string()),
            })?;
            Ok(Self(Arc::new(Events::new(Arc::new(run), selection).map_err(misselected)?)))
        })
    }

    fn json(&self, py: Python) -> String {
        py.detach(|| serde_json::to_string(self.0.report()).expect("it is plain data"))
    }

    /// It leaves out counters and hot lines, which take long to work out.
    fn page(&self, py: Python, is_html: bool) -> PyResult<String> {
        let mut page = if is_html { Page::html() } else { Page::for_stream(&io::stdout()) };
        let selection = Selection {
            top: PRINTED_KERNELS,
            gaps: 0,
            name_width: report::name_width(&page, &self.0.run),
            has_details: false,
            ..self.0.selection.clone()
        };
        let brief =
            py.detach(|| Report::new(&self.0.run, &selection, &Identity::of_this_process()));
        let brief = brief.map_err(misselected)?;
        report::kernels(&mut page, &brief, |_| None, "; `.summary` has them all");
        report::completeness(&mut page, &brief);
        Ok(page.unstyled())
    }

    /// It is equal for two readings that number and name processes and kernels alike.
    fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        for format::Process { identity, definitions, .. } in &self.0.run.processes {
            (identity.since_unix_ns, identity.pid, &definitions.ops, &definitions.queues)
                .hash(&mut hasher);
        }
        hasher.finish()
    }

    fn columns(&self, table: &str) -> PyResult<Vec<String>> {
        let schema = parsed::<Table>(table)?.schema(&self.0, &|_| true);
        Ok(schema.fields().iter().map(|field| field.name().clone()).collect())
    }

    fn parts(&self, table: &str) -> PyResult<Vec<PlainPart>> {
        Ok(plain_parts(parsed::<Table>(table)?.parts(&self.0)))
    }

    fn split(
        &self,
        py: Python,
        table: &str,
        plain: PlainPart,
        rows: NonZeroUsize,
    ) -> PyResult<Vec<PlainPart>> {
        let table = parsed::<Table>(table)?;
        Ok(plain_parts(py.detach(|| table.split(&self.0, &part(plain), rows.get()))))
    }

    fn schema<'py>(
        &self,
        py: Python<'py>,
        table: &str,
        columns: Vec<String>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        let schema = FFI_ArrowSchema::try_from(&*self.choice(table, columns)?.schema());
        capsule(py, schema.map_err(|error| Error::new_err(error.to_string()))?, c"arrow_schema")
    }

    fn stream<'py>(
        &self,
        py: Python<'py>,
        table: &str,
        columns: Vec<String>,
        parts: Vec<PlainPart>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        let stream =
            Stream::new(self.choice(table, columns)?, parts.into_iter().map(part).collect());
        capsule(py, FFI_ArrowArrayStream::new(Box::new(stream)), c"arrow_array_stream")
    }
}

impl Run {
    fn choice(&self, table: &str, columns: Vec<String>) -> PyResult<Choice> {
        Ok(Choice { events: self.0.clone(), table: parsed(table)?, columns })
    }
}

/// Dropping `content` releases it, unless a reader has taken it.
fn capsule<'py>(
    py: Python<'py>,
    content: impl Send + 'static,
    name: &'static CStr,
) -> PyResult<Bound<'py, PyCapsule>> {
    PyCapsule::new_with_value(py, content, name)
}

fn part((process, start, end): PlainPart) -> Part {
    Part { process, window: Time(start)..Time(end) }
}

fn plain_parts(parts: Vec<Part>) -> Vec<PlainPart> {
    parts.into_iter().map(|it| (it.process, it.window.start.0, it.window.end.0)).collect()
}

fn misselected(error: SelectionError) -> PyErr {
    match error {
        SelectionError::NothingReadable(_) => Error::new_err(error.to_string()),
        _ => PyValueError::new_err(error.to_string()),
    }
}
