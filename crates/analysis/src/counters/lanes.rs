//! One number for each counter. They share one set of equations, so they are solved side by side.

use std::array::from_fn;
use std::ops::{Add, AddAssign, Index, Mul, Sub};

use kernscope_format::Counter;

#[derive(Clone, Copy, Debug, Default)]
pub struct Lanes(pub [f64; Counter::COUNT]);

impl Lanes {
    pub const ZERO: Self = Self([0.0; Counter::COUNT]);

    #[inline]
    pub fn map(self, change: impl FnMut(f64) -> f64) -> Self {
        Self(self.0.map(change))
    }

    #[inline]
    pub fn zip(self, other: Self, mut join: impl FnMut(f64, f64) -> f64) -> Self {
        Self(from_fn(|lane| join(self.0[lane], other.0[lane])))
    }

    #[inline]
    pub fn times(self, other: Self) -> Self {
        self.zip(other, Mul::mul)
    }

    /// Zero where `other` is.
    pub fn over(self, other: Self) -> Self {
        self.zip(other, |a, b| if b > 0.0 { a / b } else { 0.0 })
    }

    #[inline]
    pub fn sum(self) -> f64 {
        self.0.iter().sum()
    }
}

impl Add for Lanes {
    type Output = Self;
    #[inline]
    fn add(self, other: Self) -> Self {
        self.zip(other, Add::add)
    }
}

impl AddAssign for Lanes {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for Lanes {
    type Output = Self;
    #[inline]
    fn sub(self, other: Self) -> Self {
        self.zip(other, Sub::sub)
    }
}

impl Mul<f64> for Lanes {
    type Output = Self;
    #[inline]
    fn mul(self, factor: f64) -> Self {
        self.map(|value| value * factor)
    }
}

impl Index<Counter> for Lanes {
    type Output = f64;
    fn index(&self, counter: Counter) -> &f64 {
        &self.0[counter as usize]
    }
}
