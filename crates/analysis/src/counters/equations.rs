//! A sample's mean rate is the sum, over the work that overlaps it, of overlap × that work's rate.

use super::lanes::Lanes;

/// A sample. Times are nanoseconds, and rates are shares of the most that the device can do.
#[derive(Clone, Copy)]
pub struct Period {
    pub start: f64,
    pub end: f64,
    pub rates: Lanes,
}

/// A time in which the rate of one unknown applies.
#[derive(Clone, Copy)]
pub struct Piece {
    pub start: f64,
    pub end: f64,
    pub unknown: u32,
}

/// One sparse row for each period: its unknowns, each with the share of the period that it fills.
#[derive(Default)]
pub struct Equations {
    pub unknowns: usize,
    pub observed: Vec<Lanes>,
    terms: Vec<(u32, f32)>,
    ends: Vec<usize>,
    /// Each unknown's latest place in `terms`.
    places: Vec<usize>,
}

impl Equations {
    pub fn new(unknowns: usize) -> Self {
        Self { unknowns, places: vec![usize::MAX; unknowns], ..Self::default() }
    }

    /// Both are sorted by start. `offset` takes a time on the periods' clock to the pieces'.
    pub fn extend(&mut self, periods: &[Period], pieces: &[Piece], offset: impl Fn(f64) -> f64) {
        let (mut coming, mut running) = (pieces.iter().peekable(), Vec::<Piece>::new());
        for period in periods {
            let shift = offset(period.start);
            let (start, end) = (period.start + shift, period.end + shift);
            running.extend(std::iter::from_fn(|| coming.next_if(|piece| piece.start < end)));
            let (first, per_nanosecond) = (self.terms.len(), 1.0 / (end - start));
            running.retain(|piece| {
                let share = (piece.end.min(end) - piece.start.max(start)) * per_nanosecond;
                let place = &mut self.places[piece.unknown as usize];
                if share > 0.0 && (first..self.terms.len()).contains(place) {
                    self.terms[*place].1 += share as f32;
                } else if share > 0.0 {
                    *place = self.terms.len();
                    self.terms.push((piece.unknown, share as f32));
                }
                piece.end > end
            });
            self.ends.push(self.terms.len());
            self.observed.push(period.rates);
        }
    }

    pub fn rows(&self) -> impl Iterator<Item = &[(u32, f32)]> {
        let starts = [0].into_iter().chain(self.ends.iter().copied());
        starts.zip(&self.ends).map(|(start, &end)| &self.terms[start..end])
    }

    /// What each period would read, given the unknowns.
    pub fn predict(&self, rates: &[Lanes]) -> Vec<Lanes> {
        let add =
            |sum, &(unknown, share): &(u32, f32)| sum + rates[unknown as usize] * share.into();
        self.rows().map(|row| row.iter().fold(Lanes::ZERO, add)).collect()
    }

    pub fn residuals(&self, rates: &[Lanes]) -> Vec<Lanes> {
        self.observed.iter().zip(self.predict(rates)).map(|(&seen, made)| seen - made).collect()
    }

    /// Gives each unknown its shares of the periods' values.
    pub fn gather(&self, values: impl Iterator<Item = Lanes>) -> Vec<Lanes> {
        let mut sums = vec![Lanes::ZERO; self.unknowns];
        for (row, value) in self.rows().zip(values) {
            for &(unknown, share) in row {
                sums[unknown as usize] += value * share.into();
            }
        }
        sums
    }

    /// The residuals of plain least squares, after so many steps of conjugate gradients.
    pub fn rough_residuals(&self, steps: usize) -> Vec<Lanes> {
        let dot = |a: &[Lanes], b: &[Lanes]| {
            a.iter().zip(b).fold(Lanes::ZERO, |sum, (&a, &b)| sum + a.times(b))
        };
        let times = self.gather(std::iter::repeat(Lanes::ZERO.map(|_| 1.0)));
        let mut residuals = self.observed.clone();
        let (mut direction, mut last_size) = (vec![Lanes::ZERO; self.unknowns], Lanes::ZERO);
        for _ in 0..steps {
            let slope = self.gather(residuals.iter().copied());
            let scaled: Vec<_> = slope.iter().zip(&times).map(|(s, &time)| s.over(time)).collect();
            // Going on from a solution would only amplify rounding errors.
            let size = dot(&slope, &scaled).map(|size| if size < 1e-18 { 0.0 } else { size });
            let memory = size.over(std::mem::replace(&mut last_size, size));
            for (old, &new) in direction.iter_mut().zip(&scaled) {
                *old = new + old.times(memory);
            }
            let change = self.predict(&direction);
            let length = size.over(dot(&change, &change));
            for (residual, change) in residuals.iter_mut().zip(change) {
                *residual = *residual - change.times(length);
            }
        }
        residuals
    }
}
