//! Why warps wait.

use std::collections::BTreeMap;

use serde::Serialize;

/// Samples by their reason.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Stalls(pub BTreeMap<String, u64>);

impl Stalls {
    pub fn add(&mut self, reason: &str, samples: u64) {
        match self.0.get_mut(reason) {
            Some(sum) => *sum = sum.saturating_add(samples),
            None => _ = self.0.insert(reason.into(), samples),
        }
    }

    pub fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|(reason, &samples)| self.add(reason, samples));
    }

    pub fn samples(&self) -> u64 {
        self.0.values().fold(0, |sum, &samples| sum.saturating_add(samples))
    }

    /// Each reason with its share, the commonest first.
    pub fn ranked(&self) -> Vec<(&str, f64)> {
        let all = self.samples().max(1) as f64;
        let mut ranked: Vec<_> =
            self.0.iter().map(|(reason, &it)| (reason.as_str(), it as f64 / all)).collect();
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
        ranked
    }
}

pub fn explanation(reason: &str) -> Option<&'static str> {
    Some(match reason {
        "alu_dependency" => "waiting for the result of earlier arithmetic",
        "barrier" => "waiting at a barrier for the block's other warps",
        "branch_resolving" => "waiting to learn where a branch goes",
        "dispatch_stall" => "held back at dispatch, often by a conflict over registers",
        "drain" => "at its exit, waiting for its stores to finish",
        "imc_miss" => "waiting for a constant that was not in the cache",
        "internal_instruction" => "at an instruction that needs no unit, such as a no-op",
        "lg_throttle" => "the queue of global and local memory accesses is full",
        "long_scoreboard" => "waiting for a result from global or local memory, asked for earlier",
        "math_pipe_throttle" => "the arithmetic unit that it needs is busy",
        "membar" => "waiting at a memory fence",
        "mio_throttle" => {
            "the queue for shared memory and special functions is full; check for bank conflicts"
        }
        "misc" => "another cause in the hardware",
        "no_instructions" => "waiting for its next instruction to be fetched",
        "not_given" => "this GPU samples by traps, which give no reason",
        "not_selected" => "ready, but another warp was chosen; not a problem",
        "other_wait" => "waiting for another reason, such as a replayed access",
        "pipe_stall" => "chosen to issue, but the unit that it needs is busy",
        "selected" => "issuing an instruction; not a stall",
        "short_scoreboard" => "waiting for a result from shared memory or a special function",
        "sleeping" => "asleep or yielding",
        "tex_throttle" => "the queue of texture accesses is full",
        "wait" => "waiting the few fixed cycles of an earlier instruction, as in a dependent chain",
        "waitcnt" => "waiting for its earlier memory accesses to finish",
        "warpgroup_arrive" => "waiting for its warp group's tensor operations",
        _ => return None,
    })
}
