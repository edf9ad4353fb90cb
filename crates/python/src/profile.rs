//! A profile of part of the program.

use std::path::PathBuf;

use pyo3::prelude::*;

use crate::bench::target;
use crate::{Error, detached};

#[pyclass]
pub struct Profile(Option<kernscope::Profile>);

#[pymethods]
impl Profile {
    #[new]
    fn new(
        py: Python,
        directory: PathBuf,
        device: Option<u32>,
        queue: Option<usize>,
    ) -> PyResult<Self> {
        let target = target(device, queue)?;
        detached(py, || kernscope::Profile::start(&directory, &target)).map(Some).map(Self)
    }

    /// The run, and the profile's part of it.
    fn stop(&mut self, py: Python) -> PyResult<(PathBuf, Option<(u64, u64)>)> {
        let profile = self.0.take().ok_or_else(|| Error::new_err("the profile has ended"))?;
        let recorded = detached(py, || profile.stop())?;
        Ok((recorded.directory, recorded.part.map(|part| (part.start, part.end))))
    }
}
