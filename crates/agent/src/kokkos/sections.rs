//! Kokkos's sections: named ranges that need not nest.

use std::sync::Mutex;

use foldhash::HashMap;
use kernscope_format::KokkosSwitch;

use super::{is_on, next_tool};
use crate::process::{PerProcess, lock};
use crate::ranges::with_lane;

static SECTIONS: PerProcess<Mutex<Sections>> = PerProcess::new();

#[derive(Default)]
struct Sections {
    created: u32,
    by_id: HashMap<u32, Section>,
}

struct Section {
    name: Vec<u8>,
    /// The key of its range, while it runs.
    running: Option<u32>,
}

fn sections() -> std::sync::MutexGuard<'static, Sections> {
    lock(SECTIONS.get_or_default())
}

/// The user's tool, if it has sections, has chosen the id already.
pub fn create(name: &[u8], id: &mut u32) {
    let is_chosen = next_tool::has(c"kokkosp_create_profile_section");
    let mut sections = sections();
    if !is_chosen {
        *id = sections.created;
        sections.created = id.wrapping_add(1);
    }
    sections.by_id.insert(*id, Section { name: name.into(), running: None });
}

pub fn start(id: u32) {
    if let Some(section) = sections().by_id.get_mut(&id)
        && section.running.is_none()
        && !is_on(KokkosSwitch::NoRegions)
    {
        section.running = with_lane(|lane| {
            let name = lane.name(&section.name);
            lane.start(name)
        });
    }
}

pub fn stop(id: u32) {
    if let Some(key) = sections().by_id.get_mut(&id).and_then(|section| section.running.take()) {
        with_lane(|lane| lane.end(key));
    }
}

pub fn destroy(id: u32) {
    stop(id);
    sections().by_id.remove(&id);
}

pub fn forget() {
    SECTIONS.forget();
}
