//! What a benchmark's function is given.

use kernscope_analysis::bench::{AxisValue, Cache, CaseResult};

use crate::{Bench, Device, Error, Subject};

/// One point of a benchmark's axes, on one device. A CUDA device's context is current.
pub struct Case<'a> {
    /// As the flags leave it. For OpenCL, set its target to your queue.
    pub bench: Bench,
    /// Absent in a suite for the host.
    pub device: Option<&'a Device>,
    pub(super) caches: &'a [Cache],
    pub(super) only_once: bool,
    pub(super) result: CaseResult,
}

impl Case<'_> {
    pub fn axes(&self) -> &[(String, AxisValue)] {
        &self.result.axes
    }

    /// # Panics
    /// This and the other getters panic if the benchmark has no such axis.
    pub fn int<T: TryFrom<i64>>(&self, axis: &str) -> T {
        self.value(axis, "integers of that type", |value| value.as_int()?.try_into().ok())
    }

    pub fn float(&self, axis: &str) -> f64 {
        self.value(axis, "floats", |value| {
            if let AxisValue::Float(float) = value { Some(*float) } else { None }
        })
    }

    pub fn text(&self, axis: &str) -> String {
        self.value(axis, "text", |value| Some(value.plain()))
    }

    fn value<T>(&self, axis: &str, kind: &str, convert: impl Fn(&AxisValue) -> Option<T>) -> T {
        let found = self.axes().iter().find(|(name, _)| name == axis);
        found
            .and_then(|(_, value)| convert(value))
            .unwrap_or_else(|| panic!("there is no axis {axis:?} of {kind}"))
    }

    pub fn skip(&mut self, reason: impl Into<String>) {
        self.result.skipped = Some(reason.into());
    }

    /// Measures it cold and warm, unless the flags choose one.
    pub fn run<'s>(&mut self, subject: impl Into<Subject<'s>>) -> Result<(), Error> {
        if !self.result.measurements.is_empty() {
            return Err(Error::BadOption(
                "a case can run one subject; use an axis for more".into(),
            ));
        } else if self.only_once {
            self.skip("it was called once, for --profile");
            return self.bench.run_once(subject);
        }
        let mut subjects = [subject.into()];
        for &cache in self.caches {
            self.result
                .measurements
                .push(Bench { cache, ..self.bench.clone() }.run_in_place(&mut subjects)?);
        }
        Ok(())
    }
}
