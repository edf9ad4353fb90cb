//! A made-up device, whose kernels have known rates.

use kernscope_analysis::Figure::*;

use super::*;

pub const US: u64 = 1000;
pub const MS: u64 = 1000 * US;

/// Resident, issuing, tensor, warps, read and written, as shares of the most.
pub type Rates = [f64; 6];
pub const STREAMING: Rates = [1.0, 0.1, 0.0, 0.8, 0.5, 0.3];
pub const COMPUTING: Rates = [1.0, 0.9, 0.0, 0.6, 0.0, 0.0];

pub struct Gpu {
    pub random: fastrand::Rng,
    pub now: u64,
    pub work: Vec<Execution>,
    /// Start, end and rates of whatever happened, with a record or without.
    pub activity: Vec<(u64, u64, Rates)>,
}

impl Gpu {
    pub fn new(seed: u64) -> Self {
        Self {
            random: fastrand::Rng::with_seed(seed),
            now: 100 * MS,
            work: vec![],
            activity: vec![],
        }
    }

    /// Its duration and rates vary by 2%, and it is half as busy in its first 2 µs.
    pub fn run(&mut self, symbol: &str, nanos: u64, rates: Rates) -> &mut Execution {
        let mut vary = || 0.98 + 0.04 * self.random.f64();
        let (start, end) = (self.now, self.now + (nanos as f64 * vary()) as u64);
        let ramp = (2 * US).min((end - start) / 2);
        let factor = (end - start) as f64 / (end - start - ramp / 2) as f64;
        let rates = rates.map(|rate| (rate * factor * vary()).min(1.0));
        self.activity.push((start, start + ramp, rates.map(|rate| rate / 2.0)));
        self.activity.push((start + ramp, end, rates));
        self.now = end + self.random.u64(US..3 * US);
        let (symbol, kind) = (symbol.into(), OpKind::Kernel);
        self.work.push_mut(Execution { symbol, kind, blocks: 1, stream: 0, start, end })
    }

    pub fn rates(&mut self) -> Rates {
        let resident = 0.1 + 0.8 * self.random.f64();
        let mut part = |most: f64| most * self.random.f64();
        [resident, part(resident), part(resident), part(resident), part(0.6), part(0.3)]
    }

    /// `clock` gives the time that the sampler reads.
    pub fn sampled(self, clock: impl Fn(u64) -> u64) -> Recording {
        let mut sums = vec![[0.0; 6]; (self.now / PERIOD + 20) as usize];
        for (start, end, rates) in self.activity {
            for index in start / PERIOD..end.div_ceil(PERIOD) {
                let overlap = end.min((index + 1) * PERIOD) - start.max(index * PERIOD);
                for (sum, rate) in sums[index as usize].iter_mut().zip(rates) {
                    *sum += rate * overlap as f64;
                }
            }
        }
        let sample = |(index, sums): (u64, Rates)| {
            let value = |c: Counter| {
                sums[c as usize] * if c.is_share() { 1.0 / PERIOD as f64 } else { PEAK }
            };
            Sample::new(Time(clock(index * PERIOD)), Nanos(PERIOD), Counter::ALL.map(value))
        };
        Recording { work: self.work, samples: (0..).zip(sums).skip(100).map(sample).collect() }
    }

    pub fn report(self) -> Report {
        self.sampled(|time| time).report()
    }
}

/// For each figure that is given: whether its interval holds the truth.
pub fn check(
    row: &KernelRow,
    [resident, issuing, tensor, warps, read, written]: Rates,
) -> Vec<bool> {
    let bytes = PEAK * row.total_ns.0 as f64 / row.calls as f64;
    let truths = [
        (Active, 100.0 * issuing),
        (Stall, 100.0 * (resident - issuing)),
        (Idle, 100.0 * (1.0 - resident)),
        (Tensor, 100.0 * tensor),
        (Occupancy, 100.0 * warps / resident),
        (Read, read * bytes),
        (Written, written * bytes),
    ];
    truths.iter().filter_map(|&(which, truth)| Some(holds(figure(row, which)?, truth))).collect()
}
