//! Ranges.

use pyo3::prelude::*;
use pyo3::types::PyString;

use crate::parsed;

#[pyclass(frozen, subclass)]
pub struct Range(String);

#[pymethods]
impl Range {
    #[new]
    fn new(name: &Bound<PyString>) -> Self {
        Self(name.to_string_lossy().into())
    }

    fn __enter__(&self) {
        kernscope::Range::push(&self.0);
    }

    fn __exit__(&self, _kind: &Bound<PyAny>, _error: &Bound<PyAny>, _trace: &Bound<PyAny>) {
        kernscope::Range::pop();
    }
}

#[pyfunction]
pub fn mark(name: &Bound<PyString>) {
    kernscope::mark(&*name.to_string_lossy());
}

#[pyfunction]
pub fn switch_kokkos(name: &str, on: bool) -> PyResult<()> {
    parsed(name).map(|switch| kernscope::switch_kokkos(switch, on))
}
