//! The code to be measured.

use std::ffi::c_void;

use kernscope_analysis::bench::{Counts, Precision};
use kernscope_vendor::cuda::Graph;

use crate::target::Place;
use crate::{Error, Failure};

/// What a benchmark's closures may return: nothing, or any `Result`.
pub trait Outcome {
    fn into_result(self) -> Result<(), Failure>;
}

impl Outcome for () {
    fn into_result(self) -> Result<(), Failure> {
        Ok(())
    }
}

impl<T, E: Into<Failure>> Outcome for Result<T, E> {
    fn into_result(self) -> Result<(), Failure> {
        self.map(|value| drop(std::hint::black_box(value))).map_err(Into::into)
    }
}

type Step<'a> = Box<dyn FnMut() -> Result<(), Failure> + 'a>;

fn step<'a, O: Outcome>(mut code: impl FnMut() -> O + 'a) -> Step<'a> {
    Box::new(move || code().into_result())
}

/// A body that launches device work, and what goes with it. A closure alone converts to one.
pub struct Subject<'a> {
    body: Step<'a>,
    set_up: Option<Step<'a>>,
    settle: Option<Step<'a>>,
    check: Option<Step<'a>>,
    capture_on: Option<*mut c_void>,
    pub counts: Counts,
}

impl<'a, O: Outcome, F: FnMut() -> O + 'a> From<F> for Subject<'a> {
    fn from(body: F) -> Self {
        Self::new(body)
    }
}

impl<'a> Subject<'a> {
    /// The body need not wait for its work, and may use any stream or queue of the context.
    pub fn new<O: Outcome>(body: impl FnMut() -> O + 'a) -> Self {
        let (body, counts) = (step(body), Counts::default());
        Self { body, set_up: None, settle: None, check: None, capture_on: None, counts }
    }

    /// Runs, untimed, before each call: for a body that changes its own input.
    pub fn set_up<O: Outcome>(self, set_up: impl FnMut() -> O + 'a) -> Self {
        Self { set_up: Some(step(set_up)), ..self }
    }

    /// Runs after each call, to wait for other threads that launch the body's work. It does not
    /// count as the body's host time.
    pub fn settle<O: Outcome>(self, settle: impl FnMut() -> O + 'a) -> Self {
        Self { settle: Some(step(settle)), ..self }
    }

    /// Runs after the first call and after the last. An error fails the benchmark.
    pub fn check<O: Outcome>(self, check: impl FnMut() -> O + 'a) -> Self {
        Self { check: Some(step(check)), ..self }
    }

    /// After its first call, captures the body into a CUDA graph, and times that instead.
    ///
    /// # Safety
    /// `stream` must be the `CUstream` that the body launches on, and not the default one. All the
    /// memory that the body uses must stay allocated for the whole benchmark.
    pub unsafe fn as_graph(self, stream: *mut c_void) -> Self {
        Self { capture_on: Some(stream), ..self }
    }

    pub fn elements(mut self, count: u64) -> Self {
        self.counts.elements = Some(count);
        self
    }

    /// Read and written in the device's memory by one call.
    pub fn bytes(mut self, count: u64) -> Self {
        self.counts.bytes = Some(count);
        self
    }

    /// A multiply-add is two.
    pub fn flops(mut self, count: u64, precision: Precision) -> Self {
        (self.counts.flops, self.counts.precision) = (Some(count), Some(precision));
        self
    }

    pub(super) fn has_set_up(&self) -> bool {
        self.set_up.is_some()
    }

    pub(super) fn has_check(&self) -> bool {
        self.check.is_some()
    }

    pub(super) fn run_set_up(&mut self) -> Result<(), Error> {
        run(&mut self.set_up).map_err(Error::Body)
    }

    pub(super) fn run_body(&mut self) -> Result<(), Error> {
        (self.body)().map_err(Error::Body)
    }

    pub(super) fn run_settle(&mut self) -> Result<(), Error> {
        run(&mut self.settle).map_err(Error::Body)
    }

    pub(super) fn run_check(&mut self) -> Result<(), Error> {
        run(&mut self.check).map_err(Error::Check)
    }

    /// Replaces the body with its graph, if that was asked for.
    pub(super) fn capture(&mut self, place: &Place) -> Result<(), Error> {
        let Some(stream) = self.capture_on.take() else { return Ok(()) };
        let context = place.cuda("a graph")?;
        // SAFETY: the caller of `as_graph` vouches for the stream.
        let graph = unsafe { Graph::capture(context, stream, || self.run_body())? };
        (self.body, self.settle) = (step(move || graph.launch()), None);
        Ok(())
    }
}

fn run(step: &mut Option<Step>) -> Result<(), Failure> {
    step.as_mut().map_or(Ok(()), |step| step())
}
