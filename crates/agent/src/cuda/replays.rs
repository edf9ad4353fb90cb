//! Keeps a graph's untraced launch from spoiling the times of its last traced one.
//!
//! A traced launch tells each node where to write its end time, and an untraced one writes there
//! again. So a graph's first launch after a window waits until CUPTI has read the window's times.

use std::cell::Cell;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::Tracer;
use super::watch::drain_within;
use crate::process::lock;

/// The window's work may itself be waiting for this thread, so after one such wait there is no other.
const PATIENCE: Duration = Duration::from_secs(2);
/// Their records come within a second or so.
const MOST_SPOILT: usize = 4096;

thread_local! {
    /// `switches` at the entry of this thread's launch.
    static ENTERED: Cell<Option<u64>> = const { Cell::new(None) };
}

/// Its lock is never held over a call of CUPTI's.
#[derive(Default)]
pub struct Replays {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// Odd while tracing is on.
    switches: u64,
    is_switching: bool,
    /// One thread flushes for all.
    is_reading: bool,
    /// Launches under way that began with tracing on.
    traced: u32,
    /// The graphs whose latest launch was traced, with its correlation.
    exposed: HashMap<usize, u32>,
    has_given_up: bool,
    spoilt: HashSet<u32>,
}

fn is_on(switches: u64) -> bool {
    switches % 2 == 1
}

impl Replays {
    /// No launch begins during `switch`, and none is under way that began with tracing on.
    pub fn switch<T>(&self, on: bool, switch: impl FnOnce() -> T) -> T {
        let mut state = lock(&self.state);
        state.is_switching = true;
        drop(self.changed.wait_timeout_while(state, PATIENCE, |state| state.traced > 0));
        let result = switch();
        let mut state = lock(&self.state);
        state.switches += u64::from(on != is_on(state.switches));
        state.is_switching = false;
        self.changed.notify_all();
        result
    }

    /// This is within a callback of CUPTI's, which may hold its locks, so each wait has an end.
    pub fn enter(&self, tracer: &Tracer, graph: usize) {
        let mut state = lock(&self.state);
        loop {
            let waited = self.changed.wait_timeout_while(state, PATIENCE, |state| {
                state.is_switching || (state.is_reading && state.must_read(graph))
            });
            let (woken, wait) = waited.unwrap_or_else(PoisonError::into_inner);
            state = woken;
            state.has_given_up |= wait.timed_out();
            if !state.must_read(graph) {
                break;
            }
            let switches = state.switches;
            state.is_reading = true;
            drop(state);
            let has_read = drain_within(tracer, PATIENCE);
            state = lock(&self.state);
            state.is_reading = false;
            state.has_given_up |= !has_read;
            if has_read {
                state.delivered(switches);
            }
            self.changed.notify_all();
        }
        if is_on(state.switches) {
            state.traced += 1;
        } else if let Some(correlation) = state.exposed.remove(&graph) {
            if state.spoilt.len() >= MOST_SPOILT {
                state.spoilt.clear();
            }
            state.spoilt.insert(correlation);
        }
        ENTERED.set(Some(state.switches));
    }

    pub fn exit(&self, graph: usize, correlation: u32, succeeded: bool) {
        let (mut state, entered) = (lock(&self.state), ENTERED.take());
        if succeeded
            && (is_on(state.switches) || state.is_switching || entered != Some(state.switches))
        {
            state.exposed.insert(graph, correlation);
        }
        state.traced -= u32::from(entered.is_some_and(is_on));
        if state.is_switching {
            self.changed.notify_all();
        }
    }

    pub fn switches(&self) -> u64 {
        lock(&self.state).switches
    }

    /// CUPTI has given up all the records that it had when there had been so many `switches`.
    pub fn delivered(&self, switches: u64) {
        lock(&self.state).delivered(switches);
    }

    /// The launches whose end times may have been overwritten. Nearly always there is none.
    pub fn spoilt(&self) -> HashSet<u32> {
        lock(&self.state).spoilt.clone()
    }
}

impl State {
    fn must_read(&self, graph: usize) -> bool {
        !is_on(self.switches) && !self.has_given_up && self.exposed.contains_key(&graph)
    }

    fn delivered(&mut self, switches: u64) {
        if switches == self.switches && !is_on(switches) {
            self.exposed.clear();
        }
    }
}
