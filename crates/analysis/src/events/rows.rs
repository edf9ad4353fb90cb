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
    pub(super) fn new(run: &'run Run, process: usize, window: Range<Time>) -> Self {
        Self { merge: Merge::new(run, &[process], window.clone()), window, at_hand: Vec::new() }
    }
}

impl<E: Event> Iterator for Rows<'_, E> {
    type Item = E;

    #[inline]
    fn next(&mut self) -> Option<E> {
        while self.at_hand.is_empty() {
            let rows = self.merge.next_events()?.1.iter().rev();
            self.at_hand.extend(rows.filter(|row| self.window.contains(&row.start())));
        }
        self.at_hand.pop()
    }
}
