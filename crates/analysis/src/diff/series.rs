//! The durations of one kernel in their order, in bounded memory.

use kernscope_format::Nanos;

use crate::bench::statistics::Estimate;

const MOST_BLOCKS: usize = 32;

/// Sums of consecutive calls. Unlike single calls, they show drift and bursts of noise.
#[derive(Clone, Default)]
pub struct Series {
    pub calls: u64,
    pub total: Nanos,
    blocks: Vec<Nanos>,
    /// A block has two to the power of this many calls.
    shift: u32,
}

impl Series {
    #[inline]
    pub fn add(&mut self, duration: Nanos) {
        if self.calls >> self.shift == self.blocks.len() as u64 {
            if self.blocks.len() == MOST_BLOCKS {
                self.blocks = self.blocks.chunks(2).map(|pair| pair[0] + pair[1]).collect();
                self.shift += 1;
            }
            self.blocks.push(Nanos(0));
        }
        self.blocks[(self.calls >> self.shift) as usize] += duration;
        self.calls += 1;
        self.total += duration;
    }

    /// How uncertain the noise within two runs leaves the logarithm of their ratio.
    ///
    /// With as many calls in both, they are paired. So a pattern that both runs have, such as a
    /// mixture of sizes or a slow start, is not taken for noise.
    pub fn noise(before: &Self, after: &Self) -> Estimate {
        if before.calls == after.calls {
            return before.around(after.shares());
        }
        before.around(before.even_shares()).minus(after.around(after.even_shares()))
    }

    fn around(&self, expected: impl Iterator<Item = f64>) -> Estimate {
        let squares: f64 = self.shares().zip(expected).map(|(a, b)| (a - b).powi(2)).sum();
        match self.blocks.len() as f64 {
            ..2.0 => Estimate::known(0.0),
            count => Estimate {
                freedom: count - 1.0,
                ..Estimate::known(squares * count / (count - 1.0))
            },
        }
    }

    fn shares(&self) -> impl Iterator<Item = f64> {
        self.blocks.iter().map(|block| block.share_of(self.total).unwrap_or(0.0))
    }

    fn even_shares(&self) -> impl Iterator<Item = f64> {
        let size = 1 << self.shift;
        (0..self.calls)
            .step_by(size as usize)
            .map(move |first| (self.calls - first).min(size) as f64 / self.calls as f64)
    }
}
