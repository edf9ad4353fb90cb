//! Persistence mode and clock locks. Nothing here runs unless the user asks for it.

use std::str::FromStr;

use kernscope_vendor::nvml::{Clock, ClockLimit, Reason, Status};

use super::{Device, Setting};
use crate::Error;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ClockLock {
    /// Unlocked.
    None,
    /// The clock that the GPU can keep under any load.
    Base,
    Maximum,
}

impl FromStr for ClockLock {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        match word {
            "none" | "reset" | "unlock" => Ok(Self::None),
            "base" | "tdp" => Ok(Self::Base),
            "max" | "maximum" => Ok(Self::Maximum),
            _ => Err(format!("{word:?} is not one of base, max, reset")),
        }
    }
}

impl Device {
    /// Keeps the driver loaded between programs, or not, until the result is dropped.
    pub fn set_persistence(&self, on: bool) -> Result<Setting, Error> {
        let change = || {
            let gpu = self.managed()?;
            let before = gpu.is_persistent()?;
            Setting::apply(|| gpu.set_persistent(on), move || gpu.set_persistent(before))
        };
        change().map_err(|error| self.refusal("set the persistence mode", &error))
    }

    /// Locks or unlocks the SM clock until the result is dropped.
    pub fn lock_clocks(&self, lock: ClockLock) -> Result<Setting, Error> {
        let change = || {
            let gpu = self.managed()?;
            // NVML does not give a lock back, but it says when one is what holds the clock down.
            let is_held =
                gpu.reasons().is_some_and(|bits| bits & Reason::ApplicationsClocksSetting.0 != 0);
            let before = is_held.then(|| gpu.megahertz(Clock::SM).map(ClockLimit)).transpose()?;
            let wanted = match lock {
                ClockLock::None => None,
                ClockLock::Base => Some(ClockLimit::TDP),
                ClockLock::Maximum => Some(ClockLimit(gpu.most_megahertz(Clock::SM)?)),
            };
            Setting::apply(|| gpu.lock_clock(wanted), move || gpu.lock_clock(before))
        };
        change().map_err(|error| self.refusal("lock the clocks", &error))
    }

    fn refusal(&self, action: &str, error: &kernscope_vendor::Error) -> Error {
        let why = match error.code().map(Status) {
            Some(Status::NO_PERMISSION) => "that takes root, and in a container CAP_SYS_ADMIN too",
            Some(Status::NOT_SUPPORTED) => "this GPU, or its hypervisor, does not allow it",
            _ => "that takes an NVIDIA GPU that NVML can manage",
        };
        Error::Unavailable(format!("cannot {action} of {}: {why} ({error})", self.facts.name))
    }
}
