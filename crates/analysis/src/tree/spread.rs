//! How a time differs among ranks.

use kernscope_format::Nanos;
use serde::Serialize;

/// A rank with all its processes, or a process that has no rank.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Member {
    pub rank: Option<u32>,
    pub pid: u32,
}

/// Over the ranks that have the range. The others do not count as zero.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Spread {
    pub min_ns: Nanos,
    pub mean_ns: f64,
    pub max_ns: Nanos,
    /// That of a sample, as in Teuchos, and so 0 for one rank.
    pub deviation_ns: f64,
    pub slowest: Member,
    pub calls_of_fastest: u64,
    pub calls_of_slowest: u64,
    #[serde(skip)]
    squares: f64,
}

impl Spread {
    /// `count` includes this one.
    pub fn add(&mut self, count: u32, member: Member, time: Nanos, calls: u64) {
        if count == 1 || time < self.min_ns {
            (self.min_ns, self.calls_of_fastest) = (time, calls);
        }
        if count == 1 || time > self.max_ns {
            (self.max_ns, self.slowest, self.calls_of_slowest) = (time, member, calls);
        }
        let step = time.0 as f64 - self.mean_ns;
        self.mean_ns += step / f64::from(count);
        self.squares += step * (time.0 as f64 - self.mean_ns);
        self.deviation_ns = (self.squares / f64::from(count.max(2) - 1)).sqrt();
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Ranks {
    pub count: u32,
    pub host: Spread,
    pub device: Spread,
}
