//! Ranges.

use kernscope::Range;
use pyo3::prelude::*;

use crate::parsed;

#[pyfunction]
pub fn push_range(name: &[u8]) {
    Range::push(name);
}

#[pyfunction]
pub fn pop_range() {
    Range::pop();
}

#[pyfunction]
pub fn mark(name: &[u8]) {
    kernscope::mark(name);
}

#[pyfunction]
pub fn switch_kokkos(name: &str, on: bool) -> PyResult<()> {
    parsed(name).map(|switch| kernscope::switch_kokkos(switch, on))
}
