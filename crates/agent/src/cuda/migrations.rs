//! The records of managed memory's migrations.
//!
//! CUPTI can take 2 s to switch them off. So they stay on, and those from a pause are skipped.

use std::ops::Range;
use std::sync::{Mutex, OnceLock};

use kernscope_format::Time;
use kernscope_vendor::Error;
use kernscope_vendor::cupti::{Cupti, Kind};

use crate::process::lock;

#[derive(Default)]
pub struct Migrations {
    started: OnceLock<Result<(), Error>>,
    latest_pause: Mutex<Range<Time>>,
}

impl Migrations {
    /// The driver must have started.
    pub fn start(&self, cupti: &Cupti) {
        self.started.get_or_init(|| {
            cupti.configure_migrations()?;
            cupti.set_records(Kind::UNIFIED_MEMORY_COUNTER, true)
        });
    }

    pub fn why_missing(&self) -> Option<&Error> {
        self.started.get()?.as_ref().err()
    }

    pub fn switch(&self, on: bool) {
        let mut pause = lock(&self.latest_pause);
        *pause = if on { pause.start..pause.end.min(Time::now()) } else { Time::now()..Time::MAX };
    }

    pub fn is_wanted(&self, start: Time) -> bool {
        !lock(&self.latest_pause).contains(&start)
    }

    /// Before CUPTI is left to another client.
    pub fn stop(&self, cupti: &Cupti) {
        if let Some(Ok(())) = self.started.get() {
            let _ = cupti.set_records(Kind::UNIFIED_MEMORY_COUNTER, false);
        }
    }
}
