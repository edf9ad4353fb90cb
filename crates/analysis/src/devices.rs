//! Matches the devices of different processes.

use foldhash::HashMap;
use kernscope_format::{DeviceId, Process, Run};

use crate::selection::{Selection, SelectionError};

pub struct Device<'run> {
    pub host: &'run str,
    pub name: &'run str,
}

/// The devices that ran work, numbered by host and then as their first process saw them.
pub struct Devices<'run> {
    pub all: Vec<Device<'run>>,
    by_key: HashMap<(&'run str, Key<'run>), usize>,
    /// The device of each queue of each process.
    pub of_queue: Vec<Vec<usize>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key<'run> {
    Described(&'run str),
    Undescribed(DeviceId),
}

fn key_of(process: &Process, id: DeviceId) -> (&str, Key<'_>) {
    let key =
        process.devices.get(&id).map_or(Key::Undescribed(id), |device| Key::Described(&device.key));
    (&process.identity.host, key)
}

impl<'run> Devices<'run> {
    pub fn new(run: &'run Run, selection: &Selection) -> Result<Self, SelectionError> {
        let mut used = Vec::new();
        for process in &run.processes {
            let mut ids: Vec<_> =
                process.definitions.queues.iter().map(|queue| queue.device).collect();
            ids.sort();
            ids.dedup();
            used.extend(ids.into_iter().map(|id| (process, id)));
        }
        used.sort_by_key(|(process, id)| (&process.identity.host, process.identity.rank, *id));
        let mut devices =
            Self { all: Vec::new(), by_key: HashMap::default(), of_queue: Vec::new() };
        for (process, id) in used {
            devices.by_key.entry(key_of(process, id)).or_insert_with(|| {
                let name = process.devices.get(&id).map_or("unknown device", |device| &device.name);
                devices.all.push(Device { host: &process.identity.host, name });
                devices.all.len() - 1
            });
        }
        for process in &run.processes {
            let queues = process.definitions.queues.iter();
            let of_queue =
                queues.map(|queue| devices.by_key[&key_of(process, queue.device)]).collect();
            devices.of_queue.push(of_queue);
        }
        match selection.device {
            Some(index) if index >= devices.all.len() => Err(SelectionError::NoSuchDevice(index)),
            _ => Ok(devices),
        }
    }

    pub fn find(&self, process: &'run Process, id: DeviceId) -> Option<usize> {
        self.by_key.get(&key_of(process, id)).copied()
    }

    /// Splits `processes` into sets that share no device, and so need no merging with each other.
    pub fn independent_sets(&self, processes: &[usize]) -> Vec<Vec<usize>> {
        let mut parents: Vec<_> = (0..self.all.len()).collect();
        fn root(parents: &[usize], device: usize) -> usize {
            std::iter::successors(Some(device), |&d| Some(parents[d]).filter(|&p| p != d))
                .last()
                .unwrap_or(device)
        }
        for &process in processes {
            for &[first, second] in self.of_queue[process].array_windows() {
                let (first, second) = (root(&parents, first), root(&parents, second));
                parents[second] = first;
            }
        }
        let mut sets = vec![Vec::new(); self.all.len() + 1];
        for &process in processes {
            let first = self.of_queue[process].first();
            sets[first.map_or(self.all.len(), |&device| root(&parents, device))].push(process);
        }
        sets.retain(|set| !set.is_empty());
        sets
    }
}
