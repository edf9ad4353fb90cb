//! `kernscope._native`. The package in `python/` gives it its types and its documentation.
//!
//! The GIL is let go while the device is waited for: a program's callbacks may need it.

mod bench;
mod device;
mod profile;
mod range;
mod run;
mod stream;
mod suite;
mod timer;

use pyo3::exceptions::{PyOSError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;

pyo3::create_exception!(kernscope, Error, PyRuntimeError, "Something could not be measured.");

/// An exception of the user's own code comes back as it was raised.
fn raised(error: kernscope::Error) -> PyErr {
    let message = error.to_string();
    match error {
        kernscope::Error::Body(failure) | kernscope::Error::Check(failure) => {
            failure.downcast::<PyErr>().map_or_else(|_| Error::new_err(message), |error| *error)
        }
        kernscope::Error::BadOption(_) => PyValueError::new_err(message),
        kernscope::Error::Write { .. } => PyOSError::new_err(message),
        _ => Error::new_err(message),
    }
}

fn detached<T: Send>(
    py: Python,
    work: impl FnOnce() -> Result<T, kernscope::Error> + Send,
) -> PyResult<T> {
    py.detach(work).map_err(raised)
}

fn parsed<T: std::str::FromStr<Err = String>>(word: &str) -> PyResult<T> {
    word.parse().map_err(PyValueError::new_err)
}

/// As dictionaries and lists.
fn plain<'py>(py: Python<'py>, value: &impl serde::Serialize) -> PyResult<Bound<'py, PyAny>> {
    Ok(pythonize::pythonize(py, value)?)
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::Error;
    #[pymodule_export]
    use super::bench::{Bench, Measurement, save};
    #[pymodule_export]
    use super::device::{Device, Setting, devices};
    #[pymodule_export]
    use super::profile::Profile;
    #[pymodule_export]
    use super::range::{Range, mark, switch_kokkos};
    #[pymodule_export]
    use super::run::Run;
    #[pymodule_export]
    use super::suite::run_suite;
    #[pymodule_export]
    use super::timer::Timer;
    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
