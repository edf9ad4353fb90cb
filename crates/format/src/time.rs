//! Instants and durations, in nanoseconds.

use std::iter::Sum;
use std::ops::{Add, AddAssign, Sub};

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// A duration. Arithmetic saturates, so that no stored value can cause a panic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Nanos(pub u64);

/// An instant: on the host's monotonic clock when written, and since the run's start once read.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[repr(transparent)]
pub struct Time(pub u64);

impl Nanos {
    pub const fn from_micros(micros: u64) -> Self {
        Self(micros * 1_000)
    }

    pub const fn from_millis(millis: u64) -> Self {
        Self(millis * 1_000_000)
    }

    /// This duration as a fraction of `whole`, if that is not empty.
    pub fn share_of(self, whole: Self) -> Option<f64> {
        (whole.0 > 0).then(|| self.0 as f64 / whole.0 as f64)
    }
}

impl Time {
    pub const MAX: Self = Self(u64::MAX);

    #[inline]
    pub fn now() -> Self {
        Self(read(ClockId::Monotonic))
    }

    /// With the same instant on another clock. It is the tightest of a few tries, since any one
    /// may be interrupted.
    pub fn now_with(other: impl Fn() -> u64) -> (Self, u64) {
        let attempt = |_| {
            let (before, time, after) = (other(), Self::now(), other());
            (after.wrapping_sub(before), (time, before.midpoint(after)))
        };
        std::array::from_fn::<_, 4, _>(attempt).into_iter().min().unwrap_or_default().1
    }

    #[inline]
    pub fn shifted(self, offset: i64) -> Self {
        Self(self.0.saturating_add_signed(offset))
    }
}

/// Nanoseconds since 1970.
pub fn unix_ns() -> u64 {
    read(ClockId::Realtime)
}

fn read(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

impl Add for Nanos {
    type Output = Self;
    #[inline]
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl AddAssign for Nanos {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for Nanos {
    type Output = Self;
    #[inline]
    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Sum for Nanos {
    fn sum<I: Iterator<Item = Self>>(items: I) -> Self {
        items.fold(Self(0), Add::add)
    }
}

impl Add<Nanos> for Time {
    type Output = Self;
    #[inline]
    fn add(self, duration: Nanos) -> Self {
        Self(self.0.saturating_add(duration.0))
    }
}

impl Sub for Time {
    type Output = Nanos;
    /// The time since `earlier`, or zero if it is not earlier.
    #[inline]
    fn sub(self, earlier: Self) -> Nanos {
        Nanos(self.0.saturating_sub(earlier.0))
    }
}
