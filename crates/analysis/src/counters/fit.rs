//! Solves for the unknowns by weighted, bounded least squares, and finds how wrong they may be.
//!
//! The errors are found by trial. Each trial is the change in the solution if the residuals had
//! other signs, the clocks were off by their own error, and every unknown lay as far from its
//! parent as the tree expects. What the samples cannot separate then moves freely.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::{factor, solve};
use faer::{Mat, Par};
use kernscope_format::Counter;

use super::equations::Equations;
use super::gaps::Gap;
use super::lanes::Lanes;
use super::stretches::Kept;
use super::unknowns::Unknowns;

pub const TRIALS: usize = 32;
/// The noise to expect of a period until residuals show otherwise, and the least that it can be.
const ASSUMED_NOISE: f64 = 0.03;
const LEAST_NOISE: f64 = 0.002;
/// The assumed noise counts as so many periods' evidence.
const ASSUMED_PERIODS: f64 = 2.0;
/// Neighbouring residuals are not independent, so this many keep one sign.
const BLOCK_PERIODS: usize = 16;
/// How many multiplications the search within the bounds may take.
const SEARCH_EFFORT: usize = 100_000_000;

/// Each holds, for the unknowns that calls are placed at, the mean over a call.
pub struct Fit {
    pub rates: Vec<Lanes>,
    pub trials: Vec<Vec<Lanes>>,
    /// The rates if all that their periods counted was theirs.
    pub ceilings: Vec<Lanes>,
}

pub fn normal(random: &mut fastrand::Rng) -> f64 {
    distrs::Normal::ppf(random.f64().max(1e-12), 0.0, 1.0)
}

/// The normal equations, factored.
struct Solver {
    factor: Mat<f64>,
    /// Each row's diagonal, and its other entries.
    rows: Vec<(f64, Vec<(u32, f64)>)>,
}

impl Fit {
    /// `None` if the samples' values are beyond arithmetic.
    pub fn new(kept: &Kept, unknowns: &Unknowns) -> Option<Self> {
        let equations_of = |has_phases, errors: f64| {
            let mut equations = Equations::new(unknowns.all.len());
            for (index, stretch) in kept.stretches.iter().enumerate() {
                let (line, pieces) =
                    (kept.clock.around(stretch.middle()), unknowns.pieces(kept, index, has_phases));
                equations.extend(&stretch.periods, &pieces, |at| line.at(at) + errors * line.error);
            }
            equations
        };
        let (whole, equations) = (equations_of(false, 0.0), equations_of(true, 0.0));
        let (weights, doubts) = noise(&whole, &equations.rough_residuals(60));
        let weighted = |values: &mut dyn Iterator<Item = Lanes>| {
            equations.gather(values.zip(&weights).map(|(value, &weight)| value * weight))
        };
        let solver = Solver::new(&equations, &weights, unknowns)?;
        let rates = solver.solve_within_bounds(&weighted(&mut equations.observed.iter().copied()));

        let residuals = equations.residuals(&rates);
        let shifted = equations_of(true, 1.0).residuals(&rates);
        let clock_error = weighted(&mut shifted.iter().zip(&residuals).map(|(&a, &b)| a - b));
        let mut random = fastrand::Rng::with_seed(1);
        let mut trial = || {
            let mut signs = Vec::new();
            for stretch in &kept.stretches {
                // The stretches that were left out could differ as the kept ones do.
                let block = if kept.is_thinned { usize::MAX } else { BLOCK_PERIODS };
                for block in stretch.periods.chunks(block) {
                    signs.resize(signs.len() + block.len(), if random.bool() { 1.0 } else { -1.0 });
                }
            }
            let mut noises =
                residuals.iter().zip(signs).zip(&doubts).map(|((&residual, sign), doubt)| {
                    (residual * sign)
                        .map(|value| value + if random.bool() { *doubt } else { -doubt })
                });
            let mut pull = weighted(&mut noises);
            let shift = normal(&mut random);
            for (index, unknown) in unknowns.all.iter().enumerate() {
                let near = unknown.parent.filter(|_| unknown.is_detail).map(|p| rates[p as usize]);
                let scale = near.map_or(Lanes::ZERO.map(|_| 1.0), |near| {
                    near.map(|rate| (0.15 + 2.5 * rate).min(1.25))
                });
                let apart = scale.map(|scale| scale * normal(&mut random) / unknown.spread);
                pull[index] += apart + clock_error[index] * shift;
                if let Some(parent) = unknown.parent {
                    pull[parent as usize] += apart * -1.0;
                }
            }
            pull
        };
        let trials = solver.solve(&(0..TRIALS).map(|_| trial()).collect::<Vec<_>>());

        let over_calls = |values: &Vec<Lanes>| {
            let add = |sum, (part, from, until): (u32, f64, f64)| {
                sum + values[part as usize] * (until - from)
            };
            let mean = |unknown| unknowns.parts(unknown).fold(Lanes::ZERO, add);
            (0..unknowns.all.len() as u32).map(mean).collect()
        };
        let (rates, trials) = (over_calls(&rates), trials.iter().map(over_calls).collect());
        Some(Self { rates, trials, ceilings: ceilings(&whole) })
    }
}

/// Each period's weight, and the noise that it may have though too few residuals show it.
///
/// Noise is put down to the work in a period, never to the period's own residual: ignoring the
/// periods that fit badly would lose the bursts of a kernel that has some.
fn noise(whole: &Equations, residuals: &[Lanes]) -> (Vec<f64>, Vec<f64>) {
    let mut sums = vec![[0.0; 3]; whole.unknowns];
    for (row, residual) in whole.rows().zip(residuals) {
        let square = residual.times(*residual).sum() / Counter::COUNT as f64;
        for &(unknown, share) in row {
            let [squares, time, periods] = &mut sums[unknown as usize];
            *squares += f64::from(share) * square;
            (*time, *periods) = (*time + f64::from(share), *periods + 1.0);
        }
    }
    let of_period = |row: &[(u32, f32)]| {
        let (mut seen, mut assumed) = (LEAST_NOISE.powi(2), 0.0);
        for &(unknown, share) in row {
            let [squares, time, periods] = sums[unknown as usize];
            seen += f64::from(share) * squares / time;
            let ignorance = ASSUMED_PERIODS / (periods + ASSUMED_PERIODS);
            assumed += match Gap::ALL.get(unknown as usize) {
                Some(gap) => (f64::from(share) * gap.noise()).powi(2),
                None => f64::from(share) * ASSUMED_NOISE.powi(2) * ignorance,
            };
        }
        (1.0 / (seen + assumed), assumed.sqrt())
    };
    whole.rows().map(of_period).unzip()
}

fn ceilings(whole: &Equations) -> Vec<Lanes> {
    let mut sums = vec![(Lanes::ZERO, 0.0); whole.unknowns];
    for (row, &observed) in whole.rows().zip(&whole.observed) {
        for &(unknown, share) in row {
            sums[unknown as usize].0 += observed;
            sums[unknown as usize].1 += f64::from(share);
        }
    }
    sums.into_iter().map(|(sum, time)| sum.map(|sum| (sum / time).min(1.0))).collect()
}

impl Solver {
    fn new(equations: &Equations, weights: &[f64], unknowns: &Unknowns) -> Option<Self> {
        let size = equations.unknowns;
        let (mut lower, mut sorted) = (Mat::<f64>::zeros(size, size), Vec::new());
        for (row, weight) in equations.rows().zip(weights) {
            row.clone_into(&mut sorted);
            sorted.sort_unstable_by_key(|&(unknown, _)| unknown);
            for (at, &(unknown, share)) in sorted.iter().enumerate() {
                let (column, factor) =
                    (lower.col_as_slice_mut(unknown as usize), weight * f64::from(share));
                for &(other, share) in &sorted[at..] {
                    column[other as usize] += factor * f64::from(share);
                }
            }
        }
        for (index, unknown) in unknowns.all.iter().enumerate() {
            let stiffness = unknown.spread.powi(-2);
            lower[(index, index)] += stiffness;
            if let Some(parent) = unknown.parent.map(|parent| parent as usize) {
                lower[(parent, parent)] += stiffness;
                lower[(index, parent)] -= stiffness;
            }
        }
        let mut rows: Vec<_> = (0..size).map(|at| (lower[(at, at)], Vec::new())).collect();
        for column in 0..size {
            for (row, &entry) in lower.col_as_slice(column).iter().enumerate().skip(column + 1) {
                if entry != 0.0 {
                    rows[row].1.push((column as u32, entry));
                    rows[column].1.push((row as u32, entry));
                }
            }
        }
        let scratch = factor::cholesky_in_place_scratch::<f64>(size, Par::Seq, Default::default());
        let (plain, mut scratch) = (Default::default(), MemBuffer::new(scratch));
        let stack = MemStack::new(&mut scratch);
        factor::cholesky_in_place(lower.as_mut(), plain, Par::Seq, stack, Default::default())
            .ok()?;
        Some(Self { factor: lower, rows })
    }

    fn solve(&self, sides: &[Vec<Lanes>]) -> Vec<Vec<Lanes>> {
        let (size, lanes) = (self.rows.len(), Counter::COUNT);
        let entry = |row: usize, column: usize| sides[column / lanes][row].0[column % lanes];
        let mut all = Mat::from_fn(size, sides.len() * lanes, entry);
        solve::solve_in_place(self.factor.as_ref(), all.as_mut(), Par::Seq, MemStack::new(&mut []));
        let read = |side, row| Lanes(std::array::from_fn(|lane| all[(row, side * lanes + lane)]));
        (0..sides.len()).map(|side| (0..size).map(|row| read(side, row)).collect()).collect()
    }

    /// Coordinate descent from the free solution keeps every rate between nothing and the most.
    fn solve_within_bounds(&self, side: &[Lanes]) -> Vec<Lanes> {
        let bounded = |rates: Lanes| rates.map(|rate| rate.clamp(0.0, 1.0));
        let mut rates: Vec<_> =
            self.solve(&[side.to_vec()]).concat().into_iter().map(bounded).collect();
        let entries: usize = self.rows.iter().map(|(_, others)| others.len() + 1).sum();
        for _ in 0..(SEARCH_EFFORT / entries).clamp(10, 2000) {
            let mut change = 0.0;
            for (index, (diagonal, others)) in self.rows.iter().enumerate() {
                let less =
                    |rest, &(other, entry): &(u32, f64)| rest - rates[other as usize] * entry;
                let new = bounded(others.iter().fold(side[index], less) * diagonal.recip());
                change = (new - rates[index]).map(f64::abs).sum().max(change);
                rates[index] = new;
            }
            if change < 1e-6 {
                break;
            }
        }
        rates
    }
}
