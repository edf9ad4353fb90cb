//! Benchmarks: whose work a record is, when to stop sampling, and what the samples say.

mod attribution;
mod comparison;
mod diff;
mod facts;
mod measurement;
mod nvbench;
mod results;
pub(crate) mod statistics;
mod stopping;

pub use attribution::{Refusal, Role, Usage, Window, attribute};
pub use comparison::{Comparison, Ratio, Verdict};
pub(crate) use diff::{DEVICE_NOISE, HOST_NOISE, LEAST_CHANGE, RISK, RISK_OF_SAME, changed};
pub use diff::{Diff, DiffOptions, DiffRow, Outcome};
pub use facts::{Api, CounterSupport, DeviceFacts, Precision};
pub use measurement::{
    Cache, Counts, Flag, FlagKind, Measurement, Rates, Sample, Source, Summary, Timing,
};
pub use results::{AxisValue, CaseResult, Environment, Results, ResultsError};
pub use statistics::{Seconds, quantile};
pub use stopping::{Progress, Rule};

/// Declares an enum whose words are the same in flags, JSON and Python.
macro_rules! words {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        pub enum $name {
            $($(#[$about])* #[serde(rename = $word)] $variant,)*
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),*];
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.pad(match self { $(Self::$variant => $word,)* })
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(word: &str) -> Result<Self, String> {
                match word {
                    $($word => Ok(Self::$variant),)*
                    _ => Err(format!("{word:?} is not one of {}", [$($word),*].join(", "))),
                }
            }
        }
    };
}
pub(crate) use words;

/// Times around `centre`, with that relative standard deviation, as a 32 ns clock reads them.
#[cfg(test)]
fn noisy(random: &mut fastrand::Rng, centre: f64, noise: f64, count: usize) -> Vec<f64> {
    let mut one = || {
        let deviation = distrs::Normal::ppf(random.f64().max(1e-12), 0.0, noise);
        (centre * deviation.exp() / 32e-9 + random.f64()).floor() * 32e-9
    };
    (0..count).map(|_| one()).collect()
}
