//! A clock that is cheaper to read than the host's, and the way from it to that.

use kernscope_format::{Nanos, Time};

/// The rate is measured over at least this long, once the process is that old.
const BASELINE: Nanos = Nanos::from_millis(100);
/// The binary places of the nanoseconds in a tick.
const RATE_BITS: u32 = 40;
const CLOCK_SOURCE: &str = "/sys/devices/system/clocksource/clocksource0/current_clocksource";

/// The cycle counter if the kernel trusts it, and else the host's clock itself.
#[derive(Clone, Copy)]
pub struct Ticker {
    counts_cycles: bool,
}

impl Ticker {
    pub fn best() -> Self {
        Self { counts_cycles: std::fs::read(CLOCK_SOURCE).is_ok_and(|name| name == b"tsc\n") }
    }

    #[inline]
    pub fn read(self) -> u64 {
        // SAFETY: the kernel keeps its own time with this instruction.
        if self.counts_cycles { unsafe { std::arch::x86_64::_rdtsc() } } else { Time::now().0 }
    }

    fn pair(self) -> Pair {
        let (time, ticks) = Time::now_with(|| self.read());
        Pair { ticks, time }
    }
}

#[derive(Clone, Copy)]
struct Pair {
    ticks: u64,
    time: Time,
}

pub struct Converter {
    ticker: Ticker,
    older: Pair,
    newer: Pair,
}

impl Converter {
    pub fn new(ticker: Ticker) -> Self {
        let now = ticker.pair();
        Self { ticker, older: now, newer: now }
    }

    /// Converts recent ticks.
    pub fn as_of_now(&mut self) -> impl Fn(u64) -> Time + use<> {
        let now = self.ticker.pair();
        if now.time - self.newer.time > BASELINE {
            self.older = std::mem::replace(&mut self.newer, now);
        }
        let ticks = now.ticks.saturating_sub(self.older.ticks).max(1);
        let rate = (i128::from((now.time - self.older.time).0) << RATE_BITS) / i128::from(ticks);
        let rate = rate as i64;
        move |ticks| {
            let ahead = i128::from(ticks.wrapping_sub(now.ticks) as i64) * i128::from(rate);
            Time(now.time.0.wrapping_add((ahead >> RATE_BITS) as u64))
        }
    }
}
