//! Measuring and comparing.

use std::cell::Cell;
use std::path::PathBuf;
use std::ptr::with_exposed_provenance_mut;
use std::rc::Rc;

use kernscope::{CaseResult, Counts, Failure, Format, Results, Target, duration};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::{detached, parsed, plain, raised};

/// Read from the attributes of a `kernscope.Subject`.
#[derive(FromPyObject)]
pub struct Subject {
    body: Py<PyAny>,
    setup: Option<Py<PyAny>>,
    check: Option<Py<PyAny>>,
    /// It is given what the body, or the set-up, returned.
    #[pyo3(attribute("_settle"))]
    settle: Option<Py<PyAny>>,
    #[pyo3(attribute("_stream"))]
    stream: Option<usize>,
    elements: Option<u64>,
    bytes: Option<u64>,
    flops: Option<u64>,
    #[pyo3(from_py_with = precision)]
    precision: kernscope::Precision,
}

fn precision(word: &Bound<PyAny>) -> PyResult<kernscope::Precision> {
    parsed(&word.extract::<String>()?)
}

fn call(function: &Py<PyAny>) -> PyResult<Py<PyAny>> {
    Python::attach(|py| py.check_signals().and_then(|()| function.call0(py)))
}

impl Subject {
    pub fn steps(&self) -> kernscope::Subject<'_> {
        let settle = move |returned: Option<Py<PyAny>>| {
            Python::attach(|py| {
                self.settle
                    .as_ref()
                    .zip(returned)
                    .map_or(Ok(()), |(settle, it)| settle.call1(py, (it,)).map(drop))
            })
        };
        let kept = Rc::new(Cell::new(None));
        let returned = kept.clone();
        let mut subject =
            kernscope::Subject::new(move || call(&self.body).map(|it| kept.set(Some(it))))
                .settle(move || settle(returned.take()));
        if let Some(setup) = &self.setup {
            subject = subject.set_up(move || settle(Some(call(setup)?)));
        }
        if let Some(check) = &self.check {
            subject = subject.check(move || -> Result<(), Failure> {
                let verdict = call(check)?;
                let has_passed = Python::attach(move |py| {
                    Ok::<_, PyErr>(verdict.is_none(py) || verdict.is_truthy(py)?)
                })?;
                if has_passed { Ok(()) } else { Err("it returned a false value".into()) }
            });
        }
        if let Some(stream) = self.stream {
            // SAFETY: the driver validates the stream, and the documentation asks for the rest.
            subject = unsafe { subject.as_graph(with_exposed_provenance_mut(stream)) };
        }
        let Self { elements, bytes, flops, precision, .. } = *self;
        subject.counts = Counts { elements, bytes, flops, precision: flops.map(|_| precision) };
        subject
    }
}

pub fn target(device: Option<u32>, queue: Option<usize>) -> PyResult<Target> {
    match (device, queue) {
        (None, None) => Ok(Target::current()),
        (Some(ordinal), None) => Ok(Target::gpu(ordinal)),
        (None, Some(queue)) => {
            // SAFETY: the address comes from a pyopencl queue.
            unsafe { Target::opencl(with_exposed_provenance_mut(queue)) }.map_err(raised)
        }
        (Some(_), Some(_)) => {
            Err(PyValueError::new_err("give a CUDA device or an OpenCL queue, not both"))
        }
    }
}

#[pyclass(frozen)]
pub struct Bench(pub kernscope::Bench);

#[pymethods]
impl Bench {
    /// What is `None` keeps its default.
    #[new]
    #[pyo3(signature = (*, device=None, queue=None, timing=None, cache=None, min_samples=None, max_noise=None, timeout=None, warm_up=None, threshold=None))]
    #[allow(clippy::too_many_arguments)]
    fn new(
        device: Option<u32>,
        queue: Option<usize>,
        timing: Option<&str>,
        cache: Option<&str>,
        min_samples: Option<usize>,
        max_noise: Option<f64>,
        timeout: Option<f64>,
        warm_up: Option<f64>,
        threshold: Option<f64>,
    ) -> PyResult<Self> {
        let default = kernscope::Bench::default();
        Ok(Self(kernscope::Bench {
            target: target(device, queue)?,
            timing: timing.map_or(Ok(default.timing), parsed)?,
            cache: cache.map_or(Ok(default.cache), parsed)?,
            min_samples: min_samples.unwrap_or(default.min_samples),
            max_noise: max_noise.unwrap_or(default.max_noise),
            timeout: timeout.map_or(Ok(default.timeout), duration).map_err(raised)?,
            warm_up: warm_up.map_or(Ok(default.warm_up), duration).map_err(raised)?,
            threshold: threshold.unwrap_or(default.threshold),
        }))
    }

    fn run(&self, py: Python, subject: Subject) -> PyResult<Measurement> {
        detached(py, || self.0.run(subject.steps())).map(Measurement)
    }

    /// The ratio, its description and the two measurements.
    fn compare<'py>(
        &self,
        py: Python<'py>,
        first: Subject,
        second: Subject,
    ) -> PyResult<(Bound<'py, PyAny>, String, Measurement, Measurement)> {
        let compared = detached(py, || self.0.compare(first.steps(), second.steps()))?;
        let text = kernscope::describe_comparison(&compared);
        Ok((
            plain(py, &compared.ratio)?,
            text,
            Measurement(compared.first),
            Measurement(compared.second),
        ))
    }
}

#[pyclass(frozen)]
pub struct Measurement(kernscope::Measurement);

#[pymethods]
impl Measurement {
    fn times(&self) -> Vec<f64> {
        self.0.times()
    }

    fn quantile(&self, fraction: f64) -> PyResult<f64> {
        let quantile = kernscope::quantile(self.0.times(), fraction);
        quantile.ok_or_else(|| PyValueError::new_err("a quantile must be from 0 to 1"))
    }

    fn summary<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        plain(py, &self.0.summary())
    }

    /// Its source, and its flags.
    fn caveats(&self) -> (String, Vec<(String, &str)>) {
        let flags = self.0.flags.iter().map(|flag| (flag.kind.to_string(), &*flag.message));
        (self.0.source.to_string(), flags.collect())
    }

    fn whole<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        plain(py, &self.0)
    }

    fn __str__(&self) -> String {
        kernscope::describe(&self.0)
    }
}

#[pyfunction]
pub fn save(path: PathBuf, named: Vec<(String, PyRef<Measurement>)>) -> PyResult<()> {
    let cases = named.into_iter().map(|(name, one)| CaseResult::single(name, one.0.clone()));
    let format =
        match path.extension().and_then(|end| end.to_str()).map(str::to_lowercase).as_deref() {
            Some("csv") => Format::Csv,
            Some("md") => Format::Markdown,
            _ => Format::Json,
        };
    kernscope::save(&Results::new(cases.collect()), format, &path).map_err(raised)
}
