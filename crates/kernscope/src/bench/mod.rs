//! How fast is it, and is B faster than A?

mod sampler;
mod session;
mod subject;

use std::time::Duration;

use kernscope_analysis::bench::{Cache, Comparison, Measurement, Progress, Ratio, Rule, Timing};
pub use subject::{Outcome, Subject};

use crate::{Error, Target};

const MOST_TIME: Duration = Duration::from_hours(7 * 24);

/// How to measure. Change what you need of the default:
///
/// ```
/// use kernscope::{Bench, Target, Timing, Verdict};
///
/// let sleep = |millis| move || std::thread::sleep(std::time::Duration::from_millis(millis));
/// let bench = Bench { target: Target::host(), timing: Timing::HostDuration, ..Bench::default() };
/// assert_eq!(bench.compare(sleep(1), sleep(4))?.ratio.verdict, Verdict::Slower);
/// # Ok::<(), kernscope::Error>(())
/// ```
#[derive(Clone)]
pub struct Bench {
    pub target: Target,
    pub timing: Timing,
    pub cache: Cache,
    pub min_samples: usize,
    /// Sampling stops once the median's 95% interval is within this fraction of it, either way.
    pub max_noise: f64,
    /// Or after this long, even short of `min_samples`. The body's first call is not counted.
    pub timeout: Duration,
    /// Samples in this time are left out. Later ones are too, for as long as they drift.
    pub warm_up: Duration,
    /// The fraction by which two times may differ and be the same.
    pub threshold: f64,
}

impl Default for Bench {
    fn default() -> Self {
        Self {
            target: Target::current(),
            timing: Timing::KernelDuration,
            cache: Cache::Cold,
            min_samples: 10,
            max_noise: 0.005,
            timeout: Duration::from_secs(2),
            warm_up: Duration::ZERO,
            threshold: 0.01,
        }
    }
}

impl Bench {
    pub fn run<'a>(&self, subject: impl Into<Subject<'a>>) -> Result<Measurement, Error> {
        self.run_in_place(&mut [subject.into()])
    }

    pub(crate) fn run_in_place(&self, subject: &mut [Subject; 1]) -> Result<Measurement, Error> {
        self.validate()?;
        let rule = Rule { min_samples: self.min_samples, max_noise: self.max_noise };
        let [measurement] = session::measure(self, subject, |[times]| rule.judge(times))?;
        Ok(measurement)
    }

    /// Takes turns between the two, so that drift cancels, until there is a verdict on the second.
    pub fn compare<'a>(
        &self,
        first: impl Into<Subject<'a>>,
        second: impl Into<Subject<'a>>,
    ) -> Result<Comparison, Error> {
        self.validate()?;
        let ratio = |first: &[f64], second: &[f64]| {
            Ratio::of_pairs(first, second, self.threshold).expect("there is a sample of each")
        };
        let judge = |[first, second]: &[Vec<f64>; 2]| {
            let is_settled =
                first.len() >= self.min_samples && ratio(first, second).is_settled(self.max_noise);
            if is_settled { Progress::Settled } else { Progress::Unsettled }
        };
        let [first, second] = session::measure(self, &mut [first.into(), second.into()], judge)?;
        Ok(Comparison { ratio: ratio(&first.times(), &second.times()), first, second })
    }

    /// Calls the subject once and measures nothing, for a look through another profiler.
    pub fn run_once<'a>(&self, subject: impl Into<Subject<'a>>) -> Result<(), Error> {
        let _entered = self.target.enter()?;
        session::first_calls(self, &mut [subject.into()]).map(drop)
    }

    pub(crate) fn validate(&self) -> Result<(), Error> {
        let problem = if self.min_samples == 0 {
            "min_samples must be 1 or more"
        } else if ![self.max_noise, self.threshold].iter().all(|share| (0.0..=1.0).contains(share))
        {
            "max_noise and threshold must be from 0 to 100%"
        } else if self.timeout.max(self.warm_up) > MOST_TIME {
            "timeout and warm_up must be a week at most"
        } else {
            return Ok(());
        };
        Err(Error::BadOption(problem.into()))
    }
}

/// `seconds` as a [`Bench::timeout`] or [`Bench::warm_up`].
pub fn duration(seconds: f64) -> Result<Duration, Error> {
    Duration::try_from_secs_f64(seconds)
        .map_err(|_| Error::BadOption(format!("{seconds} is not a number of seconds")))
}
