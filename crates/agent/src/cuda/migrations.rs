//! The records of managed memory's migrations.
//!
//! CUPTI can take 2 s to switch them off. So they stay on, and those from a pause are skipped.

use kernscope_vendor::Error;
use kernscope_vendor::cupti::{Cupti, Kind};
use std::sync::OnceLock;

#[derive(Default)]
pub struct Migrations {
    started: OnceLock<Result<(), Error>>,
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

    /// Before CUPTI is left to another client.
    pub fn stop(&self, cupti: &Cupti) {
        if let Some(Ok(())) = self.started.get() {
            let _ = cupti.set_records(Kind::UNIFIED_MEMORY_COUNTER, false);
        }
    }
}
