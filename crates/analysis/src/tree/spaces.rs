//! The high-water mark of each Kokkos memory space, and the views that made it.

use std::cmp::Reverse;

use foldhash::HashMap;
use kernscope_format::{Edge, NameId, Process, Step};
use serde::Serialize;

use crate::names::text;

const LISTED_VIEWS: usize = 5;

/// Of the process whose peak was highest.
#[derive(Debug, Serialize)]
pub struct SpaceRow {
    pub name: String,
    pub peak_bytes: u64,
    pub pid: u32,
    pub rank: Option<u32>,
    /// At the peak, and summed by label.
    pub largest_views: Vec<ViewRow>,
}

#[derive(Debug, Serialize)]
pub struct ViewRow {
    pub name: String,
    pub bytes: u64,
}

#[derive(Default)]
struct Space {
    bytes: u64,
    peak: u64,
    views: HashMap<NameId, View>,
}

/// It notes its size at a peak only when it next changes, so that a new peak costs nothing.
#[derive(Default)]
struct View {
    bytes: u64,
    peak_seen: u64,
    bytes_then: u64,
}

impl View {
    fn bytes_at(&self, peak: u64) -> u64 {
        if self.peak_seen == peak { self.bytes_then } else { self.bytes }
    }
}

#[derive(Default)]
pub struct Spaces(HashMap<NameId, Space>);

impl Spaces {
    pub fn add(&mut self, edge: &Edge) {
        let space = self.0.entry(NameId(edge.key)).or_default();
        let view = space.views.entry(edge.name).or_default();
        (view.bytes_then, view.peak_seen) = (view.bytes_at(space.peak), space.peak);
        space.bytes = space.bytes.saturating_sub(view.bytes);
        view.bytes = match edge.step {
            Step::Allocate => view.bytes.saturating_add(edge.bytes),
            _ => view.bytes.saturating_sub(edge.bytes),
        };
        space.bytes = space.bytes.saturating_add(view.bytes);
        space.peak = space.peak.max(space.bytes);
    }

    pub fn rows(self, process: &Process) -> impl Iterator<Item = SpaceRow> {
        self.0.into_iter().filter(|(_, space)| space.peak > 0).map(
            |(name, Space { peak, views, .. })| {
                let name_of = |id| text(process.definitions.name(id));
                let mut views: Vec<_> =
                    views.iter().map(|(&name, it)| (Reverse(it.bytes_at(peak)), name)).collect();
                views.sort();
                let largest = views.into_iter().take(LISTED_VIEWS).filter(|(bytes, _)| bytes.0 > 0);
                SpaceRow {
                    name: name_of(name),
                    peak_bytes: peak,
                    pid: process.identity.pid,
                    rank: process.identity.rank,
                    largest_views: largest
                        .map(|(bytes, name)| ViewRow { name: name_of(name), bytes: bytes.0 })
                        .collect(),
                }
            },
        )
    }
}
