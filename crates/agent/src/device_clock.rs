//! Maps a device's clock to the host's.
//!
//! A call in which the device's clock is read, such as an OpenCL enqueue, bounds the offset between
//! the clocks. The estimate moves only as far as a bound proves it wrong, which
//! follows both drift and steps.

use kernscope_format::Time;

/// Smaller corrections wait: each one shifts later commands against earlier ones.
const TOLERANCE_NS: u64 = 20_000;

#[derive(Clone, Copy, Default)]
pub struct DeviceClock {
    estimate: Option<i64>,
    applied: Option<i64>,
}

impl DeviceClock {
    /// The device read `device_time` within these host times, as far as they are known.
    pub fn observe(&mut self, device_time: u64, not_before: Option<Time>, not_after: Option<Time>) {
        let offset_at = |host: Time| host.0.wrapping_sub(device_time) as i64;
        let (least, greatest) = (not_before.map(offset_at), not_after.map(offset_at));
        self.estimate = (self.estimate.or(least).or(greatest))
            .map(|offset| offset.max(least.unwrap_or(i64::MIN)).min(greatest.unwrap_or(i64::MAX)));
    }

    #[inline]
    pub fn is_known(&self) -> bool {
        self.estimate.is_some()
    }

    /// Takes up what has been observed.
    pub fn settle(&mut self) {
        if self.applied.zip(self.estimate).is_none_or(|(old, new)| old.abs_diff(new) > TOLERANCE_NS)
        {
            self.applied = self.estimate;
        }
    }

    /// Zero, which drivers give for "not known", stays zero.
    #[inline]
    pub fn to_host(self, device_time: u64) -> Time {
        let offset = self.applied.filter(|_| device_time != 0);
        Time(offset.map_or(0, |offset| device_time.wrapping_add_signed(offset)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(observations: &[(u64, u64, u64)]) -> DeviceClock {
        let mut clock = DeviceClock::default();
        for &(device, before, after) in observations {
            clock.observe(device, Some(Time(before)), Some(Time(after)));
        }
        clock.settle();
        clock
    }

    #[test]
    fn a_slow_first_enqueue_is_corrected_by_later_ones() {
        let clock = after(&[(5_000_000, 0, 9_000_000), (8_000_000, 9_000_000, 9_000_100)]);
        assert_eq!(clock.to_host(8_000_000), Time(9_000_000));
    }

    #[test]
    fn a_clock_that_steps_forward_is_followed() {
        let clock = after(&[(100, 1_000, 1_010), (7_000_000_200, 1_100, 1_110)]);
        assert_eq!(clock.to_host(7_000_000_200), Time(1_110));
    }
}
