//! Timers.

use kernscope::KernelTimer;
use pyo3::prelude::*;

use crate::bench::target;
use crate::{detached, parsed, plain};

#[pyclass]
pub struct Timer(KernelTimer);

#[pymethods]
impl Timer {
    #[new]
    fn new(
        py: Python,
        timing: Option<&str>,
        device: Option<u32>,
        queue: Option<usize>,
    ) -> PyResult<Self> {
        let Some(timing) = timing.map(parsed).transpose()? else {
            return Ok(Self(KernelTimer::nothing()));
        };
        let target = target(device, queue)?;
        detached(py, || KernelTimer::new(timing, &target)).map(Self)
    }

    fn start(&mut self, py: Python) -> PyResult<()> {
        detached(py, || self.0.start())
    }

    fn stop(&mut self, py: Python) -> PyResult<()> {
        detached(py, || self.0.stop())
    }

    fn reset(&mut self, py: Python) -> PyResult<()> {
        detached(py, || self.0.reset())
    }

    fn read<'py>(&mut self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        plain(py, &detached(py, || self.0.read())?)
    }
}
