//! A runtime's events, which time work where there are no records of it.

use std::time::Duration;

use kernscope_vendor::{cuda, hip};

use crate::Error;
use crate::target::Place;

/// The two ends of a span on one device.
pub enum Span {
    Cuda([cuda::Event; 2]),
    Hip([hip::Event; 2]),
}

impl Span {
    pub fn new(place: &Place) -> Result<Self, Error> {
        if let &Place::Hip(device) = place {
            return Ok(Self::Hip([hip::Event::new(device)?, hip::Event::new(device)?]));
        }
        let context = place.cuda("timing by events")?;
        Ok(Self::Cuda([cuda::Event::new(context)?, cuda::Event::new(context)?]))
    }

    /// What to tell the user of its times.
    pub fn notice(&self, why: &str) -> String {
        let flaw = match self {
            Self::Cuda(_) => "CUDA events, which add 3 µs or more and take in idle time",
            Self::Hip(_) => "HIP events, which take in the launch, the wait and idle time",
        };
        format!("Timed with {flaw}. {why}")
    }

    pub fn start(&self) -> Result<(), Error> {
        Ok(match self {
            Self::Cuda([start, _]) => start.record_as_start(),
            Self::Hip([start, _]) => start.record(),
        }?)
    }

    pub fn end(&self) -> Result<(), Error> {
        Ok(match self {
            Self::Cuda([_, end]) => end.record_as_end(),
            Self::Hip([_, end]) => end.record(),
        }?)
    }

    /// Its end then becomes its start.
    pub fn take_length(&mut self) -> Result<Duration, Error> {
        Ok(match self {
            Self::Cuda([start, end]) => end.since(start).inspect(|_| std::mem::swap(start, end)),
            Self::Hip([start, end]) => end.since(start).inspect(|_| std::mem::swap(start, end)),
        }?)
    }
}
