//! Saved benchmark results.
//!
//! A file has nvbench's layout, for its scripts, and all that we read back under one more key.

use std::fmt;
use std::io::{self, Write};

use kernscope_format::Identity;
use serde::{Deserialize, Serialize};

use super::measurement::Measurement;
use super::nvbench;

const SCHEMA: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Results {
    schema: u32,
    pub environment: Environment,
    pub cases: Vec<CaseResult>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Environment {
    pub kernscope: String,
    pub command: Vec<String>,
    pub host: String,
    pub cpu: String,
    pub os: String,
    pub unix_ns: u64,
    /// The device settings that were changed for these results.
    pub settings: Vec<String>,
}

/// One benchmark at one point of its axes, on one device.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CaseResult {
    pub benchmark: String,
    pub axes: Vec<(String, AxisValue)>,
    pub device: u32,
    pub skipped: Option<String>,
    pub failed: Option<String>,
    pub measurements: Vec<Measurement>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AxisValue {
    Int(i64),
    /// Two to this power.
    Pow2(u32),
    Float(#[serde(with = "as_text")] f64),
    Text(String),
    Type(String),
}

/// JSON has no number for infinity.
mod as_text {
    use serde::{Deserialize, Deserializer, Serializer, de};

    pub fn serialize<S: Serializer>(value: &f64, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(value)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

impl AxisValue {
    pub fn as_int(&self) -> Option<i64> {
        match *self {
            Self::Int(value) => Some(value),
            Self::Pow2(exponent) => 2i64.checked_pow(exponent),
            _ => None,
        }
    }

    /// The same text however an integer was given.
    pub fn plain(&self) -> String {
        self.as_int().map_or_else(|| self.to_string(), |value| value.to_string())
    }
}

impl fmt::Display for AxisValue {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Int(value) => write!(f, "{value}"),
            Self::Pow2(exponent) => write!(f, "2^{exponent}"),
            Self::Float(value) => write!(f, "{value}"),
            Self::Text(text) | Self::Type(text) => f.write_str(text),
        }
    }
}

impl CaseResult {
    /// A measurement under a name, with no axes.
    pub fn single(benchmark: impl Into<String>, measurement: Measurement) -> Self {
        let device = measurement.device.as_ref().map_or(0, |device| device.index);
        Self {
            benchmark: benchmark.into(),
            device,
            measurements: vec![measurement],
            ..Self::default()
        }
    }

    /// Such as `copy T=f32 N=2^20`.
    pub fn label(&self) -> String {
        let axes = self.axes.iter().map(|(name, value)| format!(" {name}={value}"));
        self.benchmark.clone() + &axes.collect::<String>()
    }
}

impl Environment {
    pub fn of_this_process() -> Self {
        let read = |path| std::fs::read_to_string(path).unwrap_or_default();
        let (identity, processors) = (Identity::of_this_process(), read("/proc/cpuinfo"));
        let model =
            processors.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
        Self {
            kernscope: env!("CARGO_PKG_VERSION").into(),
            command: std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect(),
            host: identity.host,
            cpu: model.map(|(_, model)| model.into()).unwrap_or_default(),
            os: format!("Linux {}", read("/proc/sys/kernel/osrelease").trim()),
            unix_ns: identity.since_unix_ns,
            settings: Vec::new(),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ResultsError {
    #[error("it is not a file of kernscope's benchmark results ({0})")]
    Malformed(#[from] serde_json::Error),
    #[error("it has schema {0} and this kernscope reads {SCHEMA}; upgrade it")]
    Schema(u32),
}

#[derive(Serialize, Deserialize)]
struct File<T> {
    kernscope: T,
}

impl Results {
    /// In this process's environment.
    pub fn new(cases: Vec<CaseResult>) -> Self {
        Self { schema: SCHEMA, environment: Environment::of_this_process(), cases }
    }

    pub fn from_json(text: &str) -> Result<Self, ResultsError> {
        #[derive(Deserialize)]
        struct Version {
            schema: u32,
        }
        let text = text.trim_start_matches('\u{feff}');
        match serde_json::from_str::<File<Version>>(text)?.kernscope.schema {
            SCHEMA => Ok(serde_json::from_str::<File<Self>>(text)?.kernscope),
            other => Err(ResultsError::Schema(other)),
        }
    }

    pub fn write_json(&self, mut out: impl Write) -> io::Result<()> {
        #[derive(Serialize)]
        struct Both<'a> {
            #[serde(flatten)]
            theirs: serde_json::Value,
            kernscope: &'a Results,
        }
        serde_json::to_writer(&mut out, &Both { theirs: nvbench::layout(self), kernscope: self })?;
        writeln!(out)
    }

    /// The cases of each benchmark.
    pub fn benchmarks(&self) -> impl Iterator<Item = &[CaseResult]> {
        self.cases.chunk_by(|a, b| a.benchmark == b.benchmark)
    }
}
