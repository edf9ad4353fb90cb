//! Devices and their settings.

use pyo3::prelude::*;

use crate::{parsed, plain, raised};

#[pyclass(frozen)]
pub struct Device(pub kernscope::Device);

#[pyfunction]
pub fn devices(py: Python) -> Vec<Device> {
    py.detach(kernscope::Device::all).into_iter().map(Device).collect()
}

#[pymethods]
impl Device {
    fn facts<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        plain(py, &self.0.facts)
    }

    fn status<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        plain(py, &self.0.status())
    }

    fn is_active(&self) -> bool {
        self.0.is_active()
    }

    fn set_active(&self) -> PyResult<()> {
        self.0.set_active().map_err(raised)
    }

    fn context(&self) -> PyResult<usize> {
        self.0.context().map(|handle| handle.expose_provenance()).map_err(raised)
    }

    fn ptx_version(&self, function: usize) -> PyResult<u32> {
        // SAFETY: the documentation asks for the address of a function.
        unsafe { self.0.ptx_version(std::ptr::with_exposed_provenance_mut(function)) }
            .map_err(raised)
    }

    fn set_persistence(&self, on: bool) -> PyResult<Setting> {
        self.0.set_persistence(on).map(Some).map(Setting).map_err(raised)
    }

    fn lock_clocks(&self, lock: &str) -> PyResult<Setting> {
        self.0.lock_clocks(parsed(lock)?).map(Some).map(Setting).map_err(raised)
    }
}

#[pyclass]
pub struct Setting(Option<kernscope::Setting>);

#[pymethods]
impl Setting {
    fn close(&mut self) {
        self.0 = None;
    }
}
