//! How many warps of a launch shape one core can hold, and what stops it holding more.

use kernscope_format::{GridUnit, Limits, Op};
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Occupancy {
    /// Of the core's warp slots. For several shapes, the mean over their time.
    pub theoretical_percent: f64,
    /// The rest is of the shape with the most time.
    pub limiter: Limiter,
    pub blocks_per_core: u32,
    pub blocks: u64,
    pub cores: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Limiter {
    /// No further block fits in the warp slots.
    Warps,
    /// The blocks are so small that the core runs out of block slots.
    Blocks,
    Registers,
    SharedMemory,
}

impl Occupancy {
    /// `None` if the vendor does not report the kernel's resources.
    pub fn of(op: &Op, limits: &Limits) -> Option<Self> {
        if op.registers == 0 || op.grid_unit != GridUnit::Blocks {
            return None;
        }
        let product = |sizes: [u64; 3]| sizes.into_iter().fold(1, u64::saturating_mul);
        let rounded = |amount: u64, granule: u32| amount.checked_next_multiple_of(granule.into());
        let width = u64::from(limits.threads_per_warp);
        let warps = rounded(product(op.block.map(u64::from)), limits.threads_per_warp)? / width;
        let warp_registers = rounded(u64::from(op.registers) * width, limits.register_granule)?;
        let file = u64::from(limits.registers.checked_div(limits.register_files)?);
        let register_warps = file / warp_registers * u64::from(limits.register_files);
        let shared = [op.static_shared_bytes, op.dynamic_shared_bytes, limits.shared_reserve];
        let shared = rounded(shared.into_iter().map(u64::from).sum(), limits.shared_granule)?;
        // Among equals the first is named: easing a later one would gain nothing.
        let (limiter, held) = [
            (Limiter::Warps, u64::from(limits.warps).checked_div(warps)?),
            (Limiter::Blocks, limits.blocks.into()),
            (Limiter::Registers, register_warps / warps),
            (
                Limiter::SharedMemory,
                u64::from(limits.shared_bytes).checked_div(shared).unwrap_or(u64::MAX),
            ),
        ]
        .into_iter()
        .min_by_key(|&(_, held)| held)?;
        (held > 0).then(|| Self {
            theoretical_percent: 100.0 * (held * warps) as f64 / f64::from(limits.warps),
            limiter,
            blocks_per_core: held as u32,
            blocks: product(op.grid),
            cores: limits.cores,
        })
    }

    /// Of shapes with their times.
    pub fn mean(shapes: impl Iterator<Item = (Option<Self>, f64)>) -> Option<Self> {
        let (mut main, mut most, mut sum, mut total) = (None, 0.0, 0.0, 0.0);
        for (occupancy, time) in shapes.filter(|&(_, time)| time > 0.0) {
            (sum, total) = (sum + occupancy?.theoretical_percent * time, total + time);
            if time > most {
                (main, most) = (occupancy, time);
            }
        }
        // Rounded, so that shapes that agree give their own figure exactly.
        Some(Self { theoretical_percent: (sum / total * 1e6).round() / 1e6, ..main? })
    }
}
