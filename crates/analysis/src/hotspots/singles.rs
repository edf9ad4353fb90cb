//! Samples one by one, where the hardware gives each with its context.

use std::collections::{HashMap, HashSet};

use kernscope_format::{Hash, Hit, Merge, Place, Run};
use serde::Serialize;

use crate::devices::Devices;
use crate::names::text;
use crate::selection::{Selection, SelectionError};

#[derive(Serialize)]
pub struct Single {
    /// From the start of the run.
    pub time_ns: u64,
    pub pid: u32,
    pub device: Option<usize>,
    pub dispatch: u64,
    #[serde(flatten)]
    pub place: Place,
    pub code: Hash,
    pub offset: u64,
    pub stall: String,
}

/// By symbol, the first `most` of each in order of time.
pub fn singles(
    run: &Run,
    selection: &Selection,
    symbols: &HashSet<&str>,
    most: usize,
) -> Result<HashMap<String, Vec<Single>>, SelectionError> {
    let (window, devices) = (selection.window(run)?, Devices::new(run, selection)?);
    let mut merge = Merge::<Hit>::new(run, &selection.processes(run)?, window.clone());
    let mut found: HashMap<_, _> = symbols.iter().map(|it| (it.as_bytes(), Vec::new())).collect();
    while let Some((index, hits)) = merge.next_events() {
        let process = &run.processes[index];
        for hit in hits.iter().filter(|hit| window.contains(&hit.time)) {
            let (names, device) = (&process.definitions, devices.find(process, hit.device));
            if let (Some(place), Some(list)) = (hit.place, found.get_mut(names.name(hit.function)))
                && list.len() < most
                && selection.device.is_none_or(|only| device == Some(only))
            {
                let &Hit { time, dispatch, code, offset, reason, .. } = hit;
                let (pid, stall) = (process.identity.pid, text(names.name(reason)));
                list.push(Single {
                    time_ns: time.0,
                    pid,
                    device,
                    dispatch,
                    place,
                    code,
                    offset,
                    stall,
                });
            }
        }
    }
    Ok(found.into_iter().map(|(symbol, list)| (text(symbol), list)).collect())
}
