//! Suites.

use std::cell::RefCell;
use std::ffi::OsString;

use kernscope::{Api, AxisValue, Case, Failure, Suite};
use pyo3::exceptions::PyException;
use pyo3::prelude::*;

use crate::bench::{Subject, target};
use crate::parsed;

#[derive(FromPyObject, IntoPyObject)]
pub enum Value {
    Int(i64),
    Float(f64),
    Text(String),
}

/// Its name, whether it holds "values", "pow2" exponents or "types", and those.
type Axis = (String, String, Vec<Value>);

/// What a benchmark's function gives for a case.
#[derive(FromPyObject)]
enum Prepared {
    Skipped(String),
    /// With its OpenCL queue, if any.
    Ready(Subject, Option<usize>),
}

/// Each function takes the device's index and the values on its axes.
#[pyfunction]
pub fn run_suite(
    py: Python,
    api: Option<&str>,
    benchmarks: Vec<(String, Vec<Axis>, Py<PyAny>)>,
    words: Vec<OsString>,
) -> PyResult<u8> {
    let api = api.map(parsed).transpose()?;
    py.detach(|| {
        let interruption = RefCell::new(None);
        let mut suite = match api {
            Some(Api::Cuda) => Suite::cuda(),
            Some(Api::Hip) => Suite::hip(),
            Some(Api::LevelZero) => Suite::level_zero(),
            Some(Api::OpenCl) => Suite::opencl(),
            None => Suite::host(),
        };
        suite.is_interrupted = Box::new(|| interruption.borrow().is_some());
        for (name, axes, function) in benchmarks {
            let interruption = &interruption;
            let benchmark = suite.add(&name, move |case| {
                run_case(&function, case).map_err(|failure| describe(failure, interruption))
            });
            for (name, kind, values) in axes {
                benchmark.axis(
                    &name,
                    values.into_iter().map(|value| match (value, &*kind) {
                        (Value::Int(exponent), "pow2") => AxisValue::Pow2(exponent as u32),
                        (Value::Int(number), _) => AxisValue::Int(number),
                        (Value::Float(number), _) => AxisValue::Float(number),
                        (Value::Text(name), "types") => AxisValue::Type(name),
                        (Value::Text(text), _) => AxisValue::Text(text),
                    }),
                );
            }
        }
        let status = suite.run(words);
        interruption.into_inner().map_or(Ok(status), Err)
    })
}

fn run_case(function: &Py<PyAny>, case: &mut Case) -> Result<(), Failure> {
    let value = |(_, value): &(String, AxisValue)| match (value, value.as_int()) {
        (_, Some(number)) => Value::Int(number),
        (AxisValue::Float(number), _) => Value::Float(*number),
        _ => Value::Text(value.to_string()),
    };
    let arguments = (
        case.device.map_or(0, |device| device.facts.index),
        Vec::from_iter(case.axes().iter().map(value)),
    );
    match Python::attach(|py| function.call1(py, arguments)?.extract(py))? {
        Prepared::Skipped(reason) => case.skip(reason),
        Prepared::Ready(subject, queue) => {
            if queue.is_some() {
                case.bench.target = target(None, queue)?;
            }
            case.run(subject.steps()).map_err(crate::raised)?;
        }
    }
    Ok(())
}

/// Ctrl-C, and the like, end the suite rather than one case.
fn describe(failure: Failure, interruption: &RefCell<Option<PyErr>>) -> String {
    let message = failure.to_string();
    if let Ok(error) = failure.downcast::<PyErr>() {
        Python::attach(|py| match error.is_instance_of::<PyException>(py) {
            true if error.is_instance_of::<crate::Error>(py) => {}
            true => error.display(py),
            false => *interruption.borrow_mut() = Some(*error),
        });
    }
    message
}
