//! Turns a device's timestamps, which wrap every few minutes, into the host's times.

use kernscope_format::{Nanos, Time};
use kernscope_vendor::level_zero::Ticker;
use kernscope_vendor::level_zero::tracing::Ticks;

use crate::device_clock::DeviceClock;

const READING_LIFE: Nanos = Nanos::from_millis(100);

pub struct Timer {
    per_second: u64,
    mask: u64,
    /// When it was last read, and what it read, counted on through its wraps.
    reading: Option<(Time, u128)>,
    clock: DeviceClock,
}

impl Timer {
    pub fn new(Ticker { per_second, bits }: Ticker) -> Self {
        let mask = u64::MAX >> (64 - bits.clamp(1, 64));
        Self { per_second: per_second.max(1), mask, reading: None, clock: DeviceClock::default() }
    }

    pub fn needs_reading(&self, now: Time) -> bool {
        self.reading.is_none_or(|(at, _)| now - at > READING_LIFE)
    }

    /// The timer showed `ticks` between these times.
    pub fn observe(&mut self, before: Time, ticks: u64, after: Time) {
        // It starts two wraps in, so that earlier timestamps have a place too.
        let counted = self
            .count_at(after)
            .map_or(2 * self.wrap() + u128::from(ticks & self.mask), |expected| {
                self.latest_until(expected + self.wrap() / 2, ticks)
            });
        self.reading = Some((after, counted));
        self.clock.observe(self.nanos(counted), Some(before), Some(after));
        self.clock.settle();
    }

    /// Of a command that has ended within a wrap of `now`, and began no sooner than `earliest`.
    /// `None` if it could have lasted a whole wrap longer.
    pub fn times(
        &self,
        Ticks { start, end }: Ticks,
        earliest: Time,
        now: Time,
    ) -> Option<(Time, Time)> {
        let last = self.latest_until(self.count_at(now)? + self.wrap() / 8, end);
        let length = u128::from(end.wrapping_sub(start) & self.mask);
        let end = self.clock.to_host(self.nanos(last));
        let start = Time(end.0.checked_sub(self.nanos(length))?);
        let waited = u128::from((start - earliest).0) * u128::from(self.per_second) / 1_000_000_000;
        (waited < self.wrap()).then_some((start, end))
    }

    fn wrap(&self) -> u128 {
        u128::from(self.mask) + 1
    }

    fn count_at(&self, time: Time) -> Option<u128> {
        let (at, counted) = self.reading?;
        Some(counted + u128::from((time - at).0) * u128::from(self.per_second) / 1_000_000_000)
    }

    /// The last count up to `limit` at which the timer showed `ticks`.
    fn latest_until(&self, limit: u128, ticks: u64) -> u128 {
        limit - u128::from((limit as u64).wrapping_sub(ticks) & self.mask)
    }

    /// Only differences matter, so the high bits may go.
    fn nanos(&self, ticks: u128) -> u64 {
        (ticks * 1_000_000_000 / u128::from(self.per_second)) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;
    const PER_SECOND: u64 = 19_200_000;

    fn ticks(time: u64) -> u64 {
        (u128::from(time) * u128::from(PER_SECOND) / u128::from(SECOND)) as u64 + 0xffff_0000
    }

    /// As a timer that was first read an hour before `now` gives them.
    fn times(bits: u32, launched: u64, start: u64, end: u64, now: u64) -> Option<(Time, Time)> {
        let mut timer = Timer::new(Ticker { per_second: PER_SECOND, bits });
        for at in [now - 3600 * SECOND, now] {
            timer.observe(Time(at), ticks(at), Time(at + 100));
        }
        let cut = |time| ticks(time) & (u64::MAX >> (64 - bits));
        timer.times(Ticks { start: cut(start), end: cut(end) }, Time(launched), Time(now + 100))
    }

    #[test]
    fn commands_on_either_side_of_a_wrap_and_across_it_keep_their_times() {
        for bits in [32, 36, 64] {
            for start in (4000 * SECOND..4500 * SECOND).step_by(SECOND as usize / 3) {
                let (first, last) =
                    times(bits, start - 5000, start, start + SECOND, start + 2 * SECOND).unwrap();
                assert!(first.0.abs_diff(start) < 200 && (last - first).0.abs_diff(SECOND) < 60);
            }
        }
    }

    #[test]
    fn a_command_longer_than_a_wrap_has_no_time() {
        let (start, end) = (4000 * SECOND, 4300 * SECOND);
        assert_eq!(times(32, start, start, end, end), None);
        assert!(times(36, start, start, end, end).is_some());
    }
}
