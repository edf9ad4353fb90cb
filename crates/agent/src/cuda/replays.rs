//! Keeps a graph's untraced launch from spoiling the times of its last traced one.
//!
//! A traced launch tells each node where to write its end time, and an untraced one writes there
//! again, perhaps before CUPTI has read it. With only memsets traced, a launch gets new places and
//! makes no kernel records. So each graph's first launch after a window is made that way.

use std::cell::Cell;

use foldhash::HashSet;
use kernscope_vendor::Error;
use kernscope_vendor::cupti::{Cupti, Kind};

/// Their records come within a second or so.
const MOST_DISCARDED: usize = 4096;

thread_local! {
    /// At the entry of this thread's launch: `switches`, and whether it holds memsets on.
    static ENTERED: Cell<Option<(u64, bool)>> = const { Cell::new(None) };
}

#[derive(Default)]
pub struct Replays {
    /// Odd while tracing is on.
    switches: u64,
    /// The graphs whose latest launch was traced.
    exposed: HashSet<usize>,
    /// How many launches of those are under way.
    holders: u32,
    has_memsets: bool,
}

/// The correlations of launches outside a window whose memsets were traced: the latest, and those before.
#[derive(Default)]
pub struct Discarded([HashSet<u32>; 2]);

impl Discarded {
    pub fn add(&mut self, correlation: u32) {
        if self.0[0].len() >= MOST_DISCARDED {
            self.0 = [HashSet::default(), std::mem::take(&mut self.0[0])];
        }
        self.0[0].insert(correlation);
    }

    pub fn contains(&self, correlation: u32) -> bool {
        self.0.iter().any(|it| it.contains(&correlation))
    }
}

impl Replays {
    /// Before the other kinds of work are switched on, and after they are switched off.
    pub fn switch(&mut self, cupti: &Cupti, on: bool) -> Result<(), Error> {
        self.switches += u64::from(on != self.is_on());
        self.apply(cupti)
    }

    fn is_on(&self) -> bool {
        self.switches % 2 == 1
    }

    fn apply(&mut self, cupti: &Cupti) -> Result<(), Error> {
        let wanted = self.is_on() || self.holders > 0;
        if std::mem::replace(&mut self.has_memsets, wanted) == wanted {
            Ok(())
        } else {
            cupti.set_records(Kind::MEMSET, wanted)
        }
    }

    /// Says whether the launch is outside a window while memsets are on, by its own hold or another's.
    pub fn enter(&mut self, cupti: &Cupti, graph: usize) -> bool {
        let holds = self.exposed.contains(&graph);
        ENTERED.set(Some((self.switches, holds)));
        self.holders += u32::from(holds);
        let _ = self.apply(cupti);
        self.has_memsets && !self.is_on()
    }

    /// Says whether the launch may have been traced.
    pub fn exit(&mut self, cupti: &Cupti, graph: usize, succeeded: bool) -> bool {
        let (switches, holds) = ENTERED.take().unwrap_or((self.switches, false));
        let was_traced = self.is_on() || switches != self.switches;
        match (succeeded, was_traced) {
            (true, true) => _ = self.exposed.insert(graph),
            (true, false) => _ = self.exposed.remove(&graph),
            _ => {}
        }
        self.holders -= u32::from(holds);
        let _ = self.apply(cupti);
        was_traced
    }

    pub fn switches(&self) -> u64 {
        self.switches
    }

    /// CUPTI has given up all the records that it had when there had been so many `switches`.
    pub fn delivered(&mut self, switches: u64) {
        if switches == self.switches && !self.is_on() {
            self.exposed.clear();
        }
    }
}
