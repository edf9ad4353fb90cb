//! The other end of a lane. It cuts the thread's ranges to the windows.

use std::sync::Arc;

use kernscope_format::{Edge, Step, Time};

use super::ring::Ring;
use crate::recorder::Recorder;

/// A program that never pops must not fill the memory.
const MOST_OPEN: usize = 4096;

pub struct Reader {
    /// It is freed once the thread is gone.
    pub lane: usize,
    pub thread: u32,
    ring: Arc<Ring<Edge>>,
    /// The pushes that have had no pop.
    open: Vec<Edge>,
    latest: Time,
    is_losing: bool,
}

impl Reader {
    pub fn new(lane: usize, thread: u32, ring: Arc<Ring<Edge>>) -> Self {
        Self { lane, thread, ring, open: Vec::new(), latest: Time(0), is_losing: false }
    }

    pub fn drain(&mut self, recorder: &Recorder, is_inside: bool, to_time: impl Fn(u64) -> Time) {
        let Self { ring, open, latest, is_losing, .. } = self;
        let take = |edges: &[Edge]| {
            edges.iter().for_each(|edge| follow(open, edge));
            let mut last = *latest;
            let timed = |edge: &Edge| {
                last = to_time(edge.time.0).max(Time(last.0 + 1));
                Edge { time: last, ..*edge }
            };
            // The others tell of things that last into later windows.
            let lasts = |edge: &&Edge| !matches!(edge.step, Step::Push | Step::Pop | Step::Mark);
            match is_inside {
                true => recorder.log().edges(edges.iter().map(timed), is_losing),
                false => recorder.log().edges(edges.iter().filter(lasts).map(timed), is_losing),
            }
            *latest = last;
        };
        // SAFETY: a ring has one reader.
        unsafe { ring.drain(take) };
    }

    /// Opens or closes all the ranges that the thread is in.
    pub fn cut(&mut self, recorder: &Recorder, opens: bool, now: Time) {
        let (latest, count) = (&mut self.latest, self.open.len());
        let edges = (0..count).map(|at| {
            *latest = now.max(Time(latest.0 + 1));
            let pop = Edge {
                step: Step::Pop,
                thread: self.thread,
                key: self.open[count - 1 - at].key,
                ..Edge::default()
            };
            Edge { time: *latest, ..if opens { self.open[at] } else { pop } }
        });
        recorder.log().edges(edges, &mut self.is_losing);
    }
}

#[inline]
fn follow(open: &mut Vec<Edge>, edge: &Edge) {
    match edge.step {
        Step::Push if open.len() < MOST_OPEN => open.push(*edge),
        Step::Pop => {
            _ = open.iter().rposition(|push| push.key == edge.key).map(|at| open.remove(at))
        }
        _ => {}
    }
}
