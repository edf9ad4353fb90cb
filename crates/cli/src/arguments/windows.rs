//! The options of `run` that say when to record, and how much to keep.

use clap::Args;
use kernscope_analysis::Bound;
use kernscope_format::{Capture, Nanos, SamplePlan, Time, Trigger, unix_ns};

/// So that the open segments of many processes fit within the cap.
const SEGMENTS_IN_CAP: u64 = 64;
const MOST_SEGMENT_BYTES: u64 = 64 << 20;
const LEAST_CAP: u64 = 1_000_000;
const USUAL_WINDOW: Nanos = Nanos::from_millis(20);

#[derive(Args, Default)]
#[command(next_help_heading = "When to record")]
pub struct Windows {
    /// Begin this long after the program's start
    #[arg(long, value_name = "TIME", value_parser = length)]
    delay: Option<Nanos>,
    /// Stop after recording for this long; the program goes on
    #[arg(long, value_name = "TIME", value_parser = length)]
    duration: Option<Nanos>,
    /// Wait for `kernscope start DIR`, or for `kernscope.profile()`
    #[arg(long, conflicts_with_all = ["delay", "duration"])]
    paused: bool,
    /// Record only from cudaProfilerStart to cudaProfilerStop
    #[arg(long)]
    capture_api: bool,
    /// Record only while a range of this name is open
    #[arg(long, value_name = "NAME", conflicts_with = "capture_api")]
    capture_range: Option<String>,
    /// Record this share of the time, in short windows at random places, and scale the totals up
    #[arg(long, value_name = "PERCENT", value_parser = share, conflicts_with_all = ["counters", "hotspots"])]
    sample: Option<f64>,
    /// The length of each of those windows [default: 20ms]
    #[arg(long, value_name = "TIME", value_parser = window, requires = "sample")]
    sample_window: Option<Nanos>,
    /// Keep the run within this size, such as 500M, by dropping its oldest records. Totals are kept
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub max_disk: Option<u64>,
}

impl Windows {
    /// For a program that starts now.
    pub fn capture(&self) -> Capture {
        let window = self.sample_window.unwrap_or(USUAL_WINDOW);
        let plan =
            |share: f64| SamplePlan { window, period: Nanos((window.0 as f64 / share) as u64) };
        Capture {
            began: unix_ns(),
            delay: self.delay.unwrap_or_default(),
            duration: self.duration,
            is_paused: self.paused,
            trigger: self
                .capture_range
                .clone()
                .map(Trigger::Range)
                .or(self.capture_api.then_some(Trigger::ProfilerApi)),
            sample: self.sample.filter(|&share| share < 1.0).map(plan),
            segment_bytes: self.max_disk.map(|cap| (cap / SEGMENTS_IN_CAP).min(MOST_SEGMENT_BYTES)),
        }
    }
}

pub fn length(text: &str) -> Result<Nanos, &'static str> {
    match text.parse() {
        Ok(Bound::SinceStart(Time(nanos))) => Ok(Nanos(nanos)),
        _ => Err("give a time, such as 250us, 2.5s or 10min"),
    }
}

fn window(text: &str) -> Result<Nanos, &'static str> {
    let possible = Nanos::from_millis(1)..=Nanos::from_millis(60_000);
    length(text).ok().filter(|it| possible.contains(it)).ok_or("give a time from 1ms to 1min")
}

fn share(text: &str) -> Result<f64, &'static str> {
    let share = super::percentage(text).ok().filter(|share| (1e-4..=1.0).contains(share));
    share.ok_or("give a percentage from 0.01 to 100, such as 5%")
}

fn size(text: &str) -> Result<u64, &'static str> {
    let bytes = parse_size::parse_size(text).ok().filter(|&bytes| bytes >= LEAST_CAP);
    bytes.ok_or("give a size of 1M or more, such as 500M or 2GiB")
}
