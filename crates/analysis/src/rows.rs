//! One table of one process, as an iterator.

use std::ops::Range;

use kernscope_format::{Event, Merge, Run, Time};

pub struct Rows<'run, E> {
    merge: Merge<'run, E>,
    window: Range<Time>,
    /// The next is the last.
    at_hand: Vec<E>,
}

impl<'run, E: Event> Rows<'run, E> {
    /// Those that start in `window`, in order.
    pub(crate) fn new(run: &'run Run, process: usize, window: Range<Time>) -> Self {
        Self { merge: Merge::new(run, &[process], window.clone()), window, at_hand: Vec::new() }
    }

    /// The next, unless it starts after `limit`. For rows one by one, it is cheaper than a merge.
    #[inline]
    pub(crate) fn next_until(&mut self, limit: Time) -> Option<E> {
        if self.at_hand.is_empty() {
            self.refill();
        }
        self.at_hand.pop_if(|row| row.start() <= limit)
    }

    pub(crate) fn unreadable(&self) -> u64 {
        self.merge.unreadable()
    }

    #[inline(never)]
    fn refill(&mut self) {
        while self.at_hand.is_empty()
            && let Some((_, rows)) = self.merge.next_events()
        {
            self.at_hand.extend(rows.iter().rev().filter(|row| self.window.contains(&row.start())));
        }
    }
}

impl<E: Event> Iterator for Rows<'_, E> {
    type Item = E;

    #[inline]
    fn next(&mut self) -> Option<E> {
        self.next_until(Time::MAX)
    }
}
