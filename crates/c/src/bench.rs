//! `kernscope_bench`, `kernscope_compare` and their results.

use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;

use kernscope::{CaseResult, Counts, Failure, Format, Precision, Results};

use crate::options::{Options, bench_of};
use crate::{Out, c_string, give, given, source_number, status, variant};

type Step = unsafe extern "C" fn(*mut c_void) -> c_int;

#[repr(C)]
pub struct Subject {
    body: Option<Step>,
    set_up: Option<Step>,
    check: Option<Step>,
    data: *mut c_void,
    graph_stream: *mut c_void,
    elements: u64,
    bytes: u64,
    flops: u64,
    precision: u32,
}

/// With what a [`Summary`] points to.
pub struct Measurement {
    inner: kernscope::Measurement,
    times: Vec<f64>,
    text: CString,
}

#[repr(C)]
pub struct Summary {
    /// From `median` to `share_of_peak_flops`.
    figures: [f64; 18],
    samples: *const f64,
    sample_count: usize,
    text: *const c_char,
    flag_count: u32,
    source: u32,
}

#[repr(C)]
pub struct Ratio {
    value: f64,
    low: f64,
    high: f64,
    verdict: u32,
}

fn subject_of(subject: Option<&Subject>) -> Result<kernscope::Subject<'_>, Failure> {
    let from = given(subject)?;
    let step = |name: &'static str, step: Step| {
        // SAFETY: the caller paired the function with its data.
        move || match unsafe { step(from.data) } {
            0 => Ok(()),
            code => Err(format!("the {name} returned {code}")),
        }
    };
    let mut subject = kernscope::Subject::new(step("body", given(from.body)?));
    if let Some(set_up) = from.set_up {
        subject = subject.set_up(step("set-up", set_up));
    }
    if let Some(check) = from.check {
        subject = subject.check(step("check", check));
    }
    if !from.graph_stream.is_null() {
        // SAFETY: the header asks for the body's stream.
        subject = unsafe { subject.as_graph(from.graph_stream) };
    }
    let [elements, bytes, flops] =
        [from.elements, from.bytes, from.flops].map(|n| (n > 0).then_some(n));
    let precision = flops.map(|_| variant(Precision::ALL, from.precision)).transpose()?;
    subject.counts = Counts { elements, bytes, flops, precision };
    Ok(subject)
}

fn boxed(inner: kernscope::Measurement) -> Box<Measurement> {
    Box::new(Measurement {
        times: inner.times(),
        text: c_string(&kernscope::describe(&inner)),
        inner,
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn kernscope_bench(
    subject: Option<&Subject>,
    options: Option<&Options>,
    measurement: Out<Box<Measurement>>,
) -> c_int {
    give(measurement, || Ok(boxed(bench_of(options)?.run(subject_of(subject)?)?)))
}

#[unsafe(no_mangle)]
pub extern "C" fn kernscope_compare(
    first: Option<&Subject>,
    second: Option<&Subject>,
    options: Option<&Options>,
    ratio: Out<Ratio>,
    measurements: Out<[Box<Measurement>; 2]>,
) -> c_int {
    give(ratio, || {
        let compared = bench_of(options)?.compare(subject_of(first)?, subject_of(second)?)?;
        if let Some(measurements) = measurements {
            measurements.write([compared.first, compared.second].map(boxed));
        }
        let kernscope::Ratio { value, low, high, verdict } = compared.ratio;
        Ok(Ratio { value, low, high, verdict: verdict as u32 })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn kernscope_summarise(
    measurement: Option<&Measurement>,
    summary: Out<Summary>,
) -> c_int {
    give(summary, || {
        let Measurement { inner, times, text } = given(measurement)?;
        Ok(Summary {
            figures: inner.summary().figures().map(|figure| figure.unwrap_or(f64::NAN)),
            samples: times.as_ptr(),
            sample_count: times.len(),
            text: text.as_ptr(),
            flag_count: inner.flags.len() as u32,
            source: source_number(Some(inner.source)),
        })
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn kernscope_save(
    path: *const c_char,
    format: u32,
    count: usize,
    names: *const *const c_char,
    measurements: *const Option<&Measurement>,
) -> c_int {
    // SAFETY: the header asks for strings, and for two arrays of that length.
    status(|| unsafe {
        let string = |text: *const c_char| given((!text.is_null()).then(|| CStr::from_ptr(text)));
        given((count == 0 || !(names.is_null() || measurements.is_null())).then_some(()))?;
        let case = |at| {
            let (name, measurement) = (string(*names.add(at))?, given(*measurements.add(at))?);
            Ok(CaseResult::single(name.to_string_lossy(), measurement.inner.clone()))
        };
        let results = Results::new((0..count).map(case).collect::<Result<_, Failure>>()?);
        let format = variant(&[Format::Json, Format::Csv, Format::Markdown], format)?;
        Ok(kernscope::save(&results, format, OsStr::from_bytes(string(path)?.to_bytes()).as_ref())?)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn kernscope_measurement_destroy(_: Option<Box<Measurement>>) {}
