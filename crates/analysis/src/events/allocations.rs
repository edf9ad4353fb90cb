//! A process's allocations and releases of device memory, each with what it then held.

use std::collections::{BTreeMap, VecDeque};

use foldhash::HashMap;
use kernscope_format::{DeviceId, Memory, MemoryChange, Time};

use super::{Events, Rows};

#[derive(Clone, Copy)]
pub struct Allocation {
    pub time: Time,
    pub is_release: bool,
    pub is_managed: bool,
    /// Absent if the device ran nothing, and so has no number.
    pub device: Option<usize>,
    pub address: u64,
    pub bytes: u64,
    /// Afterwards, by this process on this device. Managed memory is summed apart.
    pub held_bytes: u64,
}

/// Yields them in order. The end of a context is a release of all that it held.
pub struct Allocations<'a> {
    events: &'a Events,
    process: usize,
    changes: Rows<'a, Memory>,
    live: BTreeMap<u64, Memory>,
    held: HashMap<(DeviceId, bool), u128>,
    at_hand: VecDeque<Allocation>,
}

impl<'a> Allocations<'a> {
    /// From the process's start, since what is held depends on all of them.
    pub fn new(events: &'a Events, process: usize, until: Time) -> Self {
        let changes = events.rows(process, Time(0)..until);
        let (live, held, at_hand) = Default::default();
        Self { events, process, changes, live, held, at_hand }
    }

    fn add(&mut self, change: Memory) {
        let gone = match change.change {
            MemoryChange::ContextDestroyed => {
                let in_context = self.live.values().filter(|it| it.context == change.context);
                in_context.map(|it| it.address).collect()
            }
            _ => vec![change.address],
        };
        for address in gone {
            if let Some(allocation) = self.live.remove(&address) {
                self.count(change.time, allocation, true);
            }
        }
        if matches!(change.change, MemoryChange::Allocated | MemoryChange::AllocatedManaged) {
            self.live.insert(change.address, change);
            self.count(change.time, change, false);
        }
    }

    fn count(&mut self, time: Time, allocation: Memory, is_release: bool) {
        let Memory { address, bytes, device, change, .. } = allocation;
        let is_managed = change == MemoryChange::AllocatedManaged;
        let held = self.held.entry((device, is_managed)).or_default();
        *held = if is_release { *held - u128::from(bytes) } else { *held + u128::from(bytes) };
        let held_bytes = u64::try_from(*held).unwrap_or(u64::MAX);
        let device = self.events.of_id.get(&(self.process, device)).copied();
        if self.events.selection.device.is_none_or(|only| Some(only) == device) {
            let row =
                Allocation { time, is_release, is_managed, device, address, bytes, held_bytes };
            self.at_hand.push_back(row);
        }
    }
}

impl Iterator for Allocations<'_> {
    type Item = Allocation;

    fn next(&mut self) -> Option<Allocation> {
        while self.at_hand.is_empty() {
            let change = self.changes.next()?;
            self.add(change);
        }
        self.at_hand.pop_front()
    }
}
